"""Unrolling the model along the actions of a batch. AlphaZero's unroll has depth 0 only."""

from typing import NamedTuple

import torch
from torch import Tensor

from muzero.networks import Network, PredictionOutput, RewardOutput
from muzero.networks.network import ChanceStep
from muzero.replay import NUM_NEGATIVES, Batch

_DYNAMICS_GRADIENT_SCALE = 0.5  # the paper's gradient scaling at the input of the dynamics function


class ChanceOutputs(NamedTuple):
    """What Stochastic MuZero predicts at the K afterstates."""

    afterstate_value: Tensor  # [K, batch, ...], as the network's value support reads it
    log_prior: Tensor  # [K, batch, codes], from the afterstate alone
    log_posterior: Tensor  # [K, batch, codes], given the observed transition
    first_code: Tensor  # [batch, codes]: the one-hot sample at depth 0


class Unroll(NamedTuple):
    """The hidden states and every head's outputs. K is the number of unroll steps, and depth comes before batch."""

    network: Network
    hidden_states: list[Tensor]  # K + 1 tensors of [batch, channels, ...]
    flat_hidden_states: Tensor  # the same, concatenated: [(K + 1) * batch, channels, ...]
    log_policy: Tensor  # [K + 1, batch, actions]
    value: Tensor  # [K + 1, batch, ...], as the network's value support reads it
    ownership: Tensor | None  # [K + 1, batch, points], before the tanh
    reward: Tensor | None  # [K, batch, ...], as the value support reads it
    same_player_logit: Tensor | None  # [K, batch]
    target_states: Tensor | None  # [K + 1 + negatives, batch, ...]: encodings of the real observations
    chance: ChanceOutputs | None


def scale_gradient(tensor: Tensor, scale: float) -> Tensor:
    """Return `tensor`, with the gradient that flows back through it multiplied by `scale`."""
    return torch.lerp(tensor, tensor.detach(), 1 - scale)


def unroll_model(network: Network, batch: Batch[Tensor], unroll_steps: int, needs_target_states: bool) -> Unroll:
    """Encode the batch's observations, apply the dynamics `unroll_steps` times, and run every head on every state.

    With `needs_target_states` it also encodes the real observations, for the consistency loss or the chance encoder.
    """
    batch_size = len(batch.value)
    hidden_states = [network.representation(batch.observation)]
    target_states = _compute_target_states(network, batch, hidden_states[0]) if needs_target_states else None
    chance_steps = []
    for depth in range(unroll_steps):
        state = scale_gradient(hidden_states[-1], _DYNAMICS_GRADIENT_SCALE) if depth else hidden_states[0]
        state = network.apply_dynamics(state, batch.actions[:, depth])
        if network.chance is not None and target_states is not None:  # `state` is an afterstate
            has_next_state = batch.played[:, depth + 1].view(-1, *[1] * (state.ndim - 1))
            next_state = torch.where(has_next_state, target_states[depth + 1], 0)
            reward = network.value_support.normalize_value(batch.reward[:, depth])
            chance_steps.append(network.chance.sample_step(state, next_state, reward, batch.discount[:, depth]))
            state = network.apply_dynamics(state, chance_steps[-1].code)
        hidden_states.append(state)
    flat_hidden_states = torch.cat(hidden_states)

    def split_depths(tensor: Tensor) -> Tensor:
        return tensor.unflatten(0, (-1, batch_size))

    def split_optional_depths(tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else split_depths(tensor)

    prediction: PredictionOutput = network.prediction(flat_hidden_states)
    reward_output: RewardOutput | None = None
    if network.reward_head is not None:
        reward_output = network.reward_head(flat_hidden_states[batch_size:])
    return Unroll(
        network=network,
        hidden_states=hidden_states,
        flat_hidden_states=flat_hidden_states,
        log_policy=split_depths(prediction.logits).log_softmax(2),
        value=split_depths(prediction.value),
        ownership=split_optional_depths(prediction.ownership),
        reward=None if reward_output is None else split_depths(reward_output.reward),
        same_player_logit=None if reward_output is None else split_optional_depths(reward_output.same_player_logit),
        target_states=target_states,
        chance=_predict_chance(network, chance_steps) if chance_steps else None,
    )


def _predict_chance(network: Network, steps: list[ChanceStep]) -> ChanceOutputs:
    assert network.chance is not None
    afterstates = torch.cat([step.afterstate for step in steps])
    shape = (len(steps), -1)
    return ChanceOutputs(
        afterstate_value=network.prediction(afterstates).value.unflatten(0, shape),
        log_prior=network.chance(afterstates).unflatten(0, shape).log_softmax(2),
        log_posterior=torch.stack([step.posterior_logits for step in steps]).log_softmax(2),
        first_code=steps[0].code,
    )


@torch.no_grad()
def _compute_target_states(network: Network, batch: Batch[Tensor], root_state: Tensor) -> Tensor:
    """Return the target states that Reanalyse has cached, or else encode them, with other samples as negatives."""
    if batch.latents.numel():
        return batch.latents.transpose(0, 1).float()
    frame_count, unroll_steps = batch.observation.shape[1], batch.actions.shape[1]
    future_states = [
        network.representation(batch.future[:, depth : depth + frame_count]) for depth in range(unroll_steps)
    ]
    negatives = [root_state.roll(shift, 0) for shift in range(1, min(NUM_NEGATIVES + 1, len(root_state)))]
    return torch.stack([root_state, *future_states, *negatives])
