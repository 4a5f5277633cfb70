"""The loss: one unroll of the model, and a weighted sum of named terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from muzero.networks import Network
from muzero.replay import Batch
from muzero.training import loss_terms
from muzero.training.settings import TrainSettings
from muzero.training.unroll import Unroll, unroll_model

CHANCE_KL_WEIGHT = 0.02


class LossOutput(NamedTuple):
    """The loss of one batch. K is the number of unroll steps."""

    total: Tensor
    terms: dict[str, Tensor]  # by name: [K + 1], with a mean for each depth, or a scalar
    value_errors: Tensor  # [batch]: of the value at depth 0, for the priorities


@dataclass(frozen=True)
class LossTerm:
    """One term, which is logged as `loss/NAME`.

    `compute_loss` returns a loss for each depth and sample, shaped [K + 1, batch], or [K, batch] if depth 0 has none.
    It may instead return a scalar that it has reduced itself, or None if the network lacks the head that it trains.
    """

    name: str
    weight: float
    compute_loss: Callable[[Unroll, Batch[Tensor]], Tensor | None]


def build_loss_terms(settings: TrainSettings, custom_weight: float) -> list[LossTerm]:
    """Return every term of the loss. `custom_weight` is the weight of the user's `custom.loss`."""
    entropy = LossTerm("entropy", settings.entropy_weight, loss_terms.compute_entropy_loss)
    return [
        LossTerm("value", settings.value_weight, loss_terms.compute_value_loss),
        LossTerm("ownership", settings.ownership_weight, loss_terms.compute_ownership_loss),
        LossTerm("policy", 1, loss_terms.compute_policy_loss),
        *([entropy] if entropy.weight else []),
        LossTerm("behaviour", 1, loss_terms.compute_behaviour_loss),
        LossTerm("reward", 1, loss_terms.compute_reward_loss),
        LossTerm("turn", 1, loss_terms.compute_same_player_loss),
        LossTerm("consistency", settings.consistency_weight, loss_terms.compute_consistency_loss),
        LossTerm("afterstate", settings.value_weight, loss_terms.compute_afterstate_loss),
        LossTerm("odds", 1, loss_terms.compute_chance_prior_loss),
        LossTerm("surprise", CHANCE_KL_WEIGHT, loss_terms.compute_chance_kl_loss),
        LossTerm("custom", custom_weight, loss_terms.compute_custom_loss),
    ]


class UnrolledLoss:
    """MuZero's loss over `unroll_steps` applications of the dynamics. With 0 steps it is AlphaZero's.

    `custom_weight` is the weight of the user's `custom.loss`. `has_chance_model` is set for Stochastic MuZero.
    """

    def __init__(
        self, settings: TrainSettings, unroll_steps: int, custom_weight: float = 1.0, has_chance_model: bool = False
    ) -> None:
        self.unroll_steps = unroll_steps
        self.root_weight = settings.root_weight if unroll_steps else 1
        self.terms: Sequence[LossTerm] = build_loss_terms(settings, custom_weight)
        # Whether batches must hold the frames or the target states along the unroll.
        self.needs_target_states = bool(unroll_steps and (settings.consistency_weight or has_chance_model))

    def __call__(self, network: Network, batch: Batch[Tensor]) -> LossOutput:
        """Unroll `network` along the actions of `batch`, and sum the weighted terms."""
        unroll = unroll_model(network, batch, self.unroll_steps, self.needs_target_states)
        logged_terms, scalar_losses = {}, []
        loss_by_depth = torch.zeros(self.unroll_steps + 1, device=unroll.value.device)
        for term in self.terms:
            loss = term.compute_loss(unroll, batch)
            if loss is None:
                continue
            if loss.ndim == 0:
                scalar_losses.append(term.weight * loss)
            else:
                loss = pad((loss * batch.weight).mean(1), (self.unroll_steps + 1 - len(loss), 0))
                loss_by_depth = loss_by_depth + term.weight * loss
            logged_terms[term.name] = loss
        # The paper's gradient scaling by 1 / K: depths 1 to K have a total weight of 1.
        total = self.root_weight * loss_by_depth[0] + loss_by_depth[1:].sum() / max(1, self.unroll_steps)
        value_errors = network.value_support.compute_error(unroll.value[0].detach(), batch.value[:, 0])
        return LossOutput(sum(scalar_losses, total), logged_terms, value_errors)
