"""The dynamics function and the policy, value and reward heads, for any action space."""

import math

import torch
from torch import Tensor, nn

from muzero.networks.encoders import flatten_latent
from muzero.networks.layers import Conv, LatentNormRescale, ResidualTower
from muzero.networks.network import PredictionOutput, RewardHead, RewardOutput
from muzero.networks.value_support import ValueSupport

_HEAD_CHANNELS = 16
_INITIAL_SAME_PLAYER_LOGIT = -3.0  # an untrained network expects the players to alternate


class ResidualDynamics(nn.Module):
    """Maps a hidden state and an action to the next hidden state, as a residual. Each action adds a learned bias."""

    def __init__(self, latent_shape: tuple[int, ...], action_embedding: nn.Module, block_count: int) -> None:
        super().__init__()
        channels = latent_shape[-1]
        self.action_embedding = action_embedding
        self.tower = ResidualTower(channels, channels, block_count, gain=0.3, kernel=3 if len(latent_shape) > 1 else 1)
        self.norm_rescale = LatentNormRescale()

    def forward(self, hidden_state: Tensor, action: Tensor) -> Tensor:
        bias = self.action_embedding(action).to(hidden_state.dtype)
        addend = hidden_state + bias.view(*bias.shape, *[1] * (hidden_state.ndim - 2))
        return self.norm_rescale(self.tower(hidden_state, addend), hidden_state)


class HeadFeatures(nn.Module):
    """Maps a hidden state of `latent_shape` (channels last) to the `width` features that a head reads."""

    def __init__(self, latent_shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        is_spatial = len(latent_shape) > 1
        self.bottleneck = Conv(latent_shape[-1], _HEAD_CHANNELS, kernel=1) if is_spatial else nn.Identity()
        in_features = math.prod(latent_shape[:-1]) * _HEAD_CHANNELS if is_spatial else latent_shape[0]
        self.hidden = Conv(in_features, width, kernel=1)

    def forward(self, hidden_state: Tensor) -> Tensor:
        return self.hidden(flatten_latent(self.bottleneck(hidden_state)))


class OutputLayer(nn.Linear):
    """A head's last layer, which is initialised to zero and always runs in fp32."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, features: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(features.device.type):  # entering the context costs more than a small layer
            return super().forward(features.float())
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())


class SupportOutputLayer(OutputLayer):
    """An output layer with logits over the bins of the value support, which a change of its unit invalidates."""


class PredictionHead(nn.Module):
    """Maps a hidden state to `action_count` policy logits and `bin_count` value logits."""

    def __init__(self, latent_shape: tuple[int, ...], width: int, action_count: int, bin_count: int) -> None:
        super().__init__()
        self.features = HeadFeatures(latent_shape, width)
        self.policy = OutputLayer(width, action_count)
        self.value = SupportOutputLayer(width, bin_count)

    def forward(self, hidden_state: Tensor) -> PredictionOutput:
        features = self.features(hidden_state).float()
        return PredictionOutput(self.policy(features), self.value(features))


class StepRewardHead(RewardHead):
    """Predicts the reward of one transition and, with `predicts_turns`, whether the same player moves again."""

    def __init__(self, features: nn.Module, width: int, bin_count: int, predicts_turns: bool) -> None:
        super().__init__()
        self.features = features
        self.output = SupportOutputLayer(width, bin_count)
        self.same_player_logit = OutputLayer(width, 1) if predicts_turns else None

    def forward(self, hidden_states: Tensor) -> RewardOutput:
        features = self.features(hidden_states).float()
        reward = self.output(features)
        if self.same_player_logit is None:
            return RewardOutput(reward, None)
        return RewardOutput(reward, self.same_player_logit(features)[:, 0] + _INITIAL_SAME_PLAYER_LOGIT)

    def predict_reward(
        self, hidden_state: Tensor, memory: Tensor, value_support: ValueSupport
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        reward, same_player_logit = self.forward(hidden_state)
        return value_support.decode_value(reward), same_player_logit, memory


class ValuePrefixHead(RewardHead):
    """EfficientZero's value prefix: an LSTM predicts the sum of the rewards since its last reset.

    That is easier than predicting the exact step of each reward. The LSTM is reset every `unroll_steps` steps.
    """

    is_cumulative = True

    def __init__(self, features: nn.Module, width: int, bin_count: int, unroll_steps: int) -> None:
        super().__init__()
        self.features = features
        self.output = SupportOutputLayer(width, bin_count)
        self.lstm = nn.LSTMCell(width, width)
        self.memory_size = 2 * width + 2  # the LSTM's state, the value prefix, and the step count since the reset
        self._unroll_steps = unroll_steps

    def forward(self, hidden_states: Tensor) -> RewardOutput:
        lstm_state, outputs = None, []
        for step_features in self.features(hidden_states).chunk(self._unroll_steps):
            lstm_state = self.lstm(step_features, lstm_state)
            outputs.append(lstm_state[0])
        return RewardOutput(self.output(torch.cat(outputs)), None)

    def predict_reward(
        self, hidden_state: Tensor, memory: Tensor, value_support: ValueSupport
    ) -> tuple[Tensor, None, Tensor]:
        lstm_hidden, lstm_cell, previous_prefix, step_count = memory.split([self.lstm.hidden_size] * 2 + [1, 1], 1)
        lstm_hidden, lstm_cell = self.lstm(self.features(hidden_state).float(), (lstm_hidden, lstm_cell))
        value_prefix = value_support.decode_value(self.output(lstm_hidden))[:, None]
        keep_mask = step_count + 1 < self._unroll_steps
        memory = torch.cat([lstm_hidden, lstm_cell, value_prefix, step_count + 1], 1) * keep_mask
        return (value_prefix - previous_prefix)[:, 0], None, memory
