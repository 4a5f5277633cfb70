"""The terms of the loss. `LossTerm` gives the shapes that these functions return."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from muzero.networks.value_support import compute_tanh_loss
from muzero.replay import Batch
from muzero.training.unroll import Unroll

_SCATTER_PRIME = 2**61 - 1  # spreads neighbouring position indices over all the factors of an action


def compute_value_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor:
    """Return the loss of each hidden state's value against the value target."""
    return unroll.network.value_support.compute_loss(unroll.value, batch.value.T) * batch.known.T


def compute_ownership_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor | None:
    """Return the loss against each point's final owner. In games with ownership the players strictly alternate."""
    if unroll.ownership is None:
        return None
    signs = 1 - 2 * (torch.arange(len(unroll.ownership), device=unroll.ownership.device) % 2)
    return compute_tanh_loss(unroll.ownership, signs[:, None, None] * batch.ownership).mean(2) * batch.known.T


def compute_policy_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor:
    """Return the cross-entropy of the policy against the search policy."""
    return -(batch.policy.transpose(0, 1) * unroll.log_policy).sum(2)


def compute_entropy_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor:
    """Return the negative entropy of the policy."""
    return (unroll.log_policy.exp() * unroll.log_policy).sum(2) * batch.played.T


def compute_behaviour_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor | None:
    """Return the action filter's loss against the recorded action. The batch has no action for the last depth."""
    if unroll.network.action_filter is None:
        return None
    batch_size = len(batch.value)
    losses = unroll.network.action_filter.compute_loss(
        unroll.flat_hidden_states[:-batch_size], batch.actions.T.flatten()
    )
    return pad(losses.unflatten(0, (-1, batch_size)) * batch.played.T[:-1], (0, 0, 0, 1))


def compute_reward_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor | None:
    """Return the loss against each transition's reward or, with a value prefix, the sum of the rewards so far."""
    if unroll.reward is None or unroll.network.reward_head is None:
        return None
    targets = batch.reward.cumsum(1) if unroll.network.reward_head.is_cumulative else batch.reward
    return unroll.network.value_support.compute_loss(unroll.reward, targets.T) * batch.known.T[1:]


def compute_same_player_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor | None:
    """Return the binary cross-entropy of whether the same player moves again, for non-terminal transitions."""
    if unroll.same_player_logit is None:
        return None
    targets = (batch.discount.T > 0).float()
    losses = binary_cross_entropy_with_logits(unroll.same_player_logit, targets, reduction="none")
    return losses * (batch.discount.T != 0)


def compute_consistency_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor | None:
    """Return the consistency loss between each predicted hidden state and the encoding of the real observation.

    At depth 1, the hidden state after an action that was not played is a further negative.
    """
    network = unroll.network
    if network.consistency_loss is None or unroll.target_states is None:
        return None
    other_actions = batch.actions[:, 0] + 1 + batch.number * _SCATTER_PRIME % max(1, network.action_count - 1)
    negative_state = network.apply_dynamics(unroll.hidden_states[0], other_actions % network.action_count)
    if unroll.chance is not None:
        negative_state = network.apply_dynamics(negative_state, unroll.chance.first_code.detach())
    batch_size = len(batch.value)
    predicted_states = unroll.flat_hidden_states[batch_size:].unflatten(0, (-1, batch_size))
    losses = network.consistency_loss(predicted_states, unroll.target_states, negative_state)
    return losses * (batch.played.T[1:] & _get_target_state_mask(unroll))


def compute_afterstate_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor | None:
    """Return the loss of each afterstate's value against the played action's return, even where the trace is cut."""
    if unroll.chance is None:
        return None
    returns = batch.reward + batch.discount * batch.value[:, 1:]
    return unroll.network.value_support.compute_loss(unroll.chance.afterstate_value, returns.T) * batch.known.T[1:]


def compute_chance_prior_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor | None:
    """Return the cross-entropy of an afterstate's prior over chance codes against the encoder's posterior."""
    chance = unroll.chance
    if chance is None:
        return None
    return -(chance.log_posterior.detach().exp() * chance.log_prior).sum(2) * _get_chance_mask(unroll, batch)


def compute_chance_kl_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor | None:
    """Return KL(posterior || prior), so that a code carries only what the afterstate cannot predict."""
    chance = unroll.chance
    if chance is None:
        return None
    divergence = (chance.log_posterior.exp() * (chance.log_posterior - chance.log_prior.detach())).sum(2)
    return divergence * _get_chance_mask(unroll, batch)


def compute_custom_loss(unroll: Unroll, batch: Batch[Tensor]) -> Tensor | None:
    """Return the scalar that the user's `custom.loss` computes from the hidden states."""
    if unroll.network.custom_loss is None:
        return None
    return unroll.network.custom_loss(torch.stack(unroll.hidden_states), batch)


def _get_target_state_mask(unroll: Unroll) -> Tensor:
    """Return [K, batch]: where a target state exists. Reanalyse leaves none beyond the end of a sequence."""
    assert unroll.target_states is not None
    return unroll.target_states[1 : len(unroll.hidden_states)].flatten(2).any(2)


def _get_chance_mask(unroll: Unroll, batch: Batch[Tensor]) -> Tensor:
    """Return [K, batch]: where the chance encoder's input is valid, as a target state or the end of the episode."""
    return batch.known.T[1:] & (_get_target_state_mask(unroll) | ~batch.played.T[1:])
