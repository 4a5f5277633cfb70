"""Embeddings of actions and chance outcomes, which the dynamics function adds as a learned bias."""

import math

import torch
from torch import Tensor, nn

from muzero.envs import EnvironmentSpec


class ActionEmbedding(nn.Embedding):
    """An embedding with one row for each action, followed by one row for each chance code, if there are any."""

    def forward(self, action: Tensor) -> Tensor:
        """Embed int64 indices, [batch], or one-hot chance codes, [batch, codes], which are floats for the gradient."""
        if action.is_floating_point():
            return action @ self.weight[-action.shape[1] :]
        return super().forward(action)


class FactoredActionEmbedding(nn.Embedding):
    """Embeds a factored action as the sum of the embeddings of its factors.

    The levels of a continuous factor share a linear term, so that adjacent levels generalise to each other.
    """

    factor_layout: Tensor  # [3, factors]: each factor's stride in the action index, its size, and its first row
    levels: Tensor  # [rows]: each row's level within its factor, from -1 to 1

    def __init__(self, spec: EnvironmentSpec, width: int) -> None:
        super().__init__(spec.actions, width)
        sizes = spec.action_space.factor_sizes
        layout = [(math.prod(sizes[index + 1 :]), size, sum(sizes[:index])) for index, size in enumerate(sizes)]
        self.register_buffer("factor_layout", torch.tensor(layout).T, persistent=False)
        self.register_buffer("levels", torch.cat([torch.linspace(-1, 1, size) for size in sizes]), persistent=False)
        is_continuous = bool(spec.action.lows)
        self.slopes = nn.Parameter(torch.randn(len(sizes), width)) if is_continuous else None
        if is_continuous:
            self.weight.data *= 0

    def forward(self, action: Tensor) -> Tensor:
        strides, sizes, first_rows = self.factor_layout
        rows = action[:, None] // strides % sizes + first_rows
        bias = super().forward(rows).sum(1)
        if self.slopes is not None:
            bias = bias + self.levels[rows] @ self.slopes
        return bias / len(sizes) ** 0.5


def build_action_embedding(spec: EnvironmentSpec, width: int, code_count: int = 0) -> nn.Embedding:
    """Return an embedding of `width` features for the actions of `spec` and for `code_count` chance codes."""
    embedding: nn.Embedding
    if spec.action_space.is_factored:
        embedding = FactoredActionEmbedding(spec, width)
    else:
        embedding = ActionEmbedding(spec.actions + code_count, width)
    embedding.weight.data *= 0.5
    return embedding
