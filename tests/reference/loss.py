"""MuZero's loss, computed one unroll depth at a time, as the papers state it."""

import torch


class HalfGradient(torch.autograd.Function):
    """MuZero's gradient scaling: the identity, with the gradient multiplied by 1/2."""

    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient / 2


def compute_outcome_loss(output, target):
    """Return the binary cross-entropy of tanh(`output`) against `target`, both on the scale from -1 to 1."""
    win_probability = (1 + output.tanh()) / 2
    return -((1 + target) * win_probability.log() + (1 - target) * (1 - win_probability).log()) / 2


def compute_two_hot_loss(logits, target, bin_centers):
    """Return the cross-entropy against the transformed `target`, interpolated linearly between two adjacent bins."""
    transformed = (target.sign() * ((target.abs() + 1).sqrt() - 1) + 0.001 * target)[:, None]
    bin_widths = bin_centers.diff()
    left_ramp = (transformed - bin_centers) / torch.cat([bin_widths[:1], bin_widths]) + 1
    right_ramp = (bin_centers - transformed) / torch.cat([bin_widths, bin_widths[-1:]]) + 1
    return -(torch.minimum(left_ramp, right_ramp).clamp_min(0) * logits.log_softmax(1)).sum(1)


def compute_unrolled_loss(network, batch, train_settings, num_unroll_steps):
    """Return the total loss of `batch`, with the loss weights in `train_settings`."""
    hidden_state = network.representation(batch.observation)
    total_loss = 0
    for depth in range(num_unroll_steps + 1):
        value_mask, value_target = batch.known[:, depth], batch.value[:, depth]
        outputs = network.prediction(hidden_state)
        policy = outputs[0].softmax(1)
        loss = -(batch.policy[:, depth] * policy.log()).sum(1)
        entropy = -(policy * policy.log()).sum(1)
        loss = loss - train_settings.entropy_weight * entropy * batch.played[:, depth]
        if outputs.ownership is not None:
            loss = loss + train_settings.value_weight * value_mask * compute_outcome_loss(outputs[1], value_target)
            ownership_loss = compute_outcome_loss(outputs[2], batch.ownership * (-1) ** depth).mean(1)
            loss = loss + train_settings.ownership_weight * value_mask * ownership_loss
        else:
            bin_centers = network.value_support.bin_centers
            value_loss = compute_two_hot_loss(outputs[1], value_target, bin_centers)
            loss = loss + train_settings.value_weight * value_mask * value_loss
            if depth:
                reward_logits, same_player_logit = network.reward_head(hidden_state)
                loss = loss + value_mask * compute_two_hot_loss(reward_logits, batch.reward[:, depth - 1], bin_centers)
                if same_player_logit is not None:
                    discount = batch.discount[:, depth - 1]
                    loss = loss - (discount > 0) * same_player_logit.sigmoid().log()
                    loss = loss - (discount < 0) * (-same_player_logit).sigmoid().log()
        if depth:
            divisor = num_unroll_steps
        elif num_unroll_steps:
            divisor = 1 / train_settings.root_weight
        else:
            divisor = 1
        total_loss = total_loss + (loss * batch.weight).mean() / divisor
        if depth < num_unroll_steps:
            dynamics_input = HalfGradient.apply(hidden_state) if depth else hidden_state
            hidden_state = network.dynamics(dynamics_input, batch.actions[:, depth])
    return total_loss
