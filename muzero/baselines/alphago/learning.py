"""The networks and losses of AlphaGo's stages, which MuZero's `Learner` trains."""

import torch
from torch import Tensor, nn

from muzero.baselines.alphago import features, rollouts
from muzero.baselines.alphago.settings import AlphaGoSettings
from muzero.networks import Network, PredictionOutput
from muzero.networks.value_support import compute_tanh_loss
from muzero.replay import Batch
from muzero.tasks.go.network import build_go_network
from muzero.training.loss import LossOutput

_MASKED_LOGIT = -1e4


def create_network(settings: AlphaGoSettings) -> Network:
    """Return a policy and value network initialised from `settings.seed`. The global torch RNG is not advanced."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        return build_go_network(settings.network.network_settings, features.PLANE_COUNT, dynamics=False)


class RolloutPolicy(nn.Module):
    """The trainable form of the linear softmax policy in `rollouts`."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(rollouts.WEIGHT_COUNT))

    def forward(self, weight_indices: Tensor) -> Tensor:
        """Return logits, [batch, points], for the result of `rollouts.compute_features`, [batch, points, tables]."""
        sensible_mask = weight_indices[..., 0] >= 0
        indices = weight_indices[sensible_mask]
        logits = self.weights.index_select(0, indices.flatten()).view_as(indices).sum(1)
        return logits.new_full(sensible_mask.shape, _MASKED_LOGIT).masked_scatter(sensible_mask, logits)


def compute_rollout_loss(network: RolloutPolicy, batch: Batch[Tensor]) -> LossOutput:
    """Return the cross-entropy of the rollout policy against the recorded moves."""
    # Human players sometimes fill their own eyes. The policy masks those moves, so they are no targets.
    target = batch.policy[:, 0, :-1] * (batch.observation[..., 0] >= 0)
    losses = -(target * network(batch.observation).log_softmax(1)).sum(1)
    return LossOutput(losses.mean(), {"policy": losses.mean()[None]}, losses.detach())


def compute_reinforce_loss(network: Network, batch: Batch[Tensor]) -> LossOutput:
    """Return the REINFORCE loss, plus the losses of the value baseline and of the ownership head.

    The policy term is minus each move's log-probability among the sensible moves, from which it was sampled, times its
    advantage: the game's outcome minus the baseline.

    The value and ownership heads get a detached hidden state. Their gradient has a lower variance than the policy's, so
    it would dominate the shared tower and degrade the policy.
    """
    hidden_state = network.representation(batch.observation)
    logits, baseline = network.predict_policy_value(hidden_state)
    advantage = batch.value[:, 0] - baseline.detach()
    heads = PredictionOutput(*network.prediction(hidden_state.detach()))
    sensible_mask = batch.observation[..., features.SENSIBLE_PLANE].flatten(1).bool()
    log_probs = logits[:, :-1].masked_fill(~sensible_mask, _MASKED_LOGIT).log_softmax(1)
    action_log_prob = (log_probs * batch.policy[:, 0, :-1]).sum(1)
    losses = {"value": compute_tanh_loss(heads.value, batch.value[:, 0]), "policy": -advantage * action_log_prob}
    if heads.ownership is not None:
        losses["ownership"] = compute_tanh_loss(heads.ownership, batch.ownership).mean(1)
    terms = {name: loss.mean()[None] for name, loss in losses.items()}
    return LossOutput(torch.stack(list(terms.values())).sum(), terms, advantage.abs())
