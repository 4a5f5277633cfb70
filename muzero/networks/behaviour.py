"""A model of the recorded player's policy, which limits search to the actions that a dataset supports.

The dynamics get no training signal for an action that is never recorded in a state, so its predicted Q is arbitrary,
and search selects it whenever the error is positive. Without self-play, nothing corrects that error. The action filter
is that of discrete BCQ (Fujimoto et al. 2019).
"""

import math

import torch
from torch import Tensor, nn

from muzero.envs import EnvironmentSpec
from muzero.networks.heads import HeadFeatures, OutputLayer
from muzero.networks.network import ActionFilter


class BehaviourPolicy(ActionFilter):
    """Predicts the recorded action from a hidden state of `latent_shape` (channels last), through `width` features.

    An action is supported if its probability is at least `min_support` times that of the most probable action.
    The factors of a factored action are filtered separately.
    """

    def __init__(self, latent_shape: tuple[int, ...], width: int, spec: EnvironmentSpec, min_support: float) -> None:
        super().__init__()
        self._factor_sizes = list(spec.action_space.factor_sizes)
        self._log_min_support = math.log(min_support)
        self._has_action_rows = len(spec.inputs[0].shape) == 2
        self.head = (
            OutputLayer(latent_shape[-1], 1)
            if self._has_action_rows
            else nn.Sequential(HeadFeatures(latent_shape, width), OutputLayer(width, spec.actions))
        )

    def _compute_factor_logits(self, hidden_state: Tensor) -> list[Tensor]:
        logits = self.head(hidden_state.mT)[..., 0] if self._has_action_rows else self.head(hidden_state)
        return list(logits.split(self._factor_sizes, 1))

    def mask_logits(self, hidden_state: Tensor, policy_logits: Tensor) -> Tensor:
        log_ratios = [logits - logits.amax(1, keepdim=True) for logits in self._compute_factor_logits(hidden_state)]
        return policy_logits.masked_fill(torch.cat(log_ratios, 1) < self._log_min_support, -torch.inf)

    def compute_loss(self, hidden_state: Tensor, action: Tensor) -> Tensor:
        losses = []
        # The last factor is the least significant digit of the action index.
        for logits in reversed(self._compute_factor_logits(hidden_state)):
            losses.append(nn.functional.cross_entropy(logits, action % logits.shape[1], reduction="none"))
            action = action // logits.shape[1]
        return torch.stack(losses).mean(0)
