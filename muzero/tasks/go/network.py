"""The representation, dynamics and prediction networks for Go. No weight depends on the board size.

A network with the komi as an input carries it in the last two channels of its hidden states, in half points: what the
player to move receives, and what that player gives. Only the prediction network reads it, so what the residual towers
learn holds for every komi.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from muzero.envs.go.features import PLANE_COUNTS
from muzero.networks import Network, NetworkSettings, PredictionOutput, Representation
from muzero.networks.layers import ACTIVATION_MAX, Conv, ResidualTower, compute_spatial_mean
from muzero.networks.value_support import TanhValue

_INITIAL_AREA_WEIGHT = 2.0  # of the predicted area in the value, before any training
_BOARD_PLANE_COUNT = PLANE_COUNTS["reading"]  # the planes that precede those of the komi
_KOMI_PLANE_COUNT = PLANE_COUNTS["komi"] - _BOARD_PLANE_COUNT
_HALF_POINT_ACTIVATION = ACTIVATION_MAX / 255  # one quantisation step, so that int8 holds the komi exactly


def write_komi(hidden_state: Tensor, komi: Tensor) -> Tensor:
    """Return `hidden_state` with its last two channels set to `komi`, [batch, 2] in the units of a hidden state.

    The write is in place, unless a gradient may need the old values.
    """
    if hidden_state.requires_grad:
        hidden_state = hidden_state.clone()
    hidden_state[:, -2:] = komi[:, :, None, None]
    return hidden_state


def read_komi(hidden_state: Tensor) -> Tensor:
    """Return the points of komi that the player to move receives, as float32 [batch]."""
    half_points = hidden_state[:, -2:, 0, 0].detach().float()
    if hidden_state.dtype != torch.uint8:
        half_points = (half_points / _HALF_POINT_ACTIVATION).round()
    return (half_points[:, 0] - half_points[:, 1]) / 2


class GoRepresentation(Representation):
    """Maps observations, uint8 [batch, size, size, planes], to hidden states [batch, channels, size, size]."""

    is_quantizable = True
    komi_bit_values: Tensor  # [7]: the half points that each komi plane stands for

    def __init__(self, plane_count: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.has_komi_input = plane_count == PLANE_COUNTS["komi"]
        self._channels = settings.channels
        self.register_buffer("komi_bit_values", 2 ** torch.arange(7), persistent=False)
        input_count = _BOARD_PLANE_COUNT if self.has_komi_input else plane_count
        self.tower = ResidualTower(input_count, settings.channels, settings.blocks)
        self.tower.first.has_binary_input = True
        has_reading_planes = plane_count >= PLANE_COUNTS["reading"]
        self.tower.first.inheritable_input_count = PLANE_COUNTS["tactical"] if has_reading_planes else 0

    def get_latent_shape(self, observation_shape: tuple[int, ...]) -> tuple[int, ...]:
        return *observation_shape[:2], self._channels

    def remove_score_offset(self, observation: Tensor) -> Tensor:
        """Return `observation` with a komi of 0."""
        if not self.has_komi_input:
            return observation
        return pad(observation[..., :_BOARD_PLANE_COUNT], (0, _KOMI_PLANE_COUNT))

    def forward(self, observation: Tensor) -> Tensor:
        if not self.has_komi_input:
            return self.tower(observation.permute(0, 3, 1, 2).to(self.dtype))
        board_planes = observation[..., :_BOARD_PLANE_COUNT]
        komi_bits = observation[:, 0, 0, _BOARD_PLANE_COUNT:]
        hidden_state = self.tower(board_planes.contiguous().permute(0, 3, 1, 2).to(self.dtype))
        half_points = (komi_bits[:, :-1] * self.komi_bit_values).sum(1)
        gives_komi = komi_bits[:, -1]
        komi = torch.stack([half_points * (1 - gives_komi), half_points * gives_komi], 1)
        return write_komi(hidden_state, komi if hidden_state.dtype == torch.uint8 else komi * _HALF_POINT_ACTIVATION)


class GoDynamics(nn.Module):
    """Maps a hidden state [batch, channels, size, size] and an action, int64 [batch], to the next hidden state."""

    def __init__(self, settings: NetworkSettings, has_komi_input: bool = False) -> None:
        super().__init__()
        self.has_komi_input = has_komi_input
        self.tower = ResidualTower(settings.channels, settings.channels, settings.dynamics_blocks, gain=0.7)

    def encode_action(self, hidden_state: Tensor, action: Tensor) -> Tensor:
        """Return a copy of `hidden_state` with `action` in its last two channels.

        One channel marks the point played, and a pass fills the other. Overwriting avoids a concatenation, and a
        channel count that the kernels would have to pad.
        """
        batch_size, _, height, width = hidden_state.shape
        max_activation = 255 if hidden_state.dtype == torch.uint8 else ACTIVATION_MAX
        one_hot = hidden_state.new_zeros(batch_size, height * width + 1).scatter_(1, action[:, None], max_activation)
        encoded = hidden_state.clone(memory_format=torch.channels_last)
        encoded[:, -2] = one_hot[:, :-1].view(batch_size, height, width)
        encoded[:, -1] = one_hot[:, -1, None, None]
        return encoded

    def forward(self, hidden_state: Tensor, action: Tensor) -> Tensor:
        next_hidden_state = self.tower(self.encode_action(hidden_state, action))
        if not self.has_komi_input:
            return next_hidden_state
        # The other player is to move, so the komi received and the komi given swap channels.
        return write_komi(next_hidden_state, hidden_state[:, -2:, 0, 0].detach().flip(1))


class GoPrediction(nn.Module):
    """Maps a hidden state to policy logits [batch, actions], value [batch] and ownership [batch, points] or None.

    Value and ownership are returned before their tanh. All are fp32: search multiplies differences in
    value by up to 200, which would magnify the rounding of bf16.

    The value includes a learned multiple of the predicted area. Ownership has a target at every
    point, so search can rank moves long before it could from wins and losses alone.
    """

    def __init__(self, settings: NetworkSettings, has_komi_input: bool = False) -> None:
        super().__init__()
        self.has_komi_input = has_komi_input
        channels = settings.channels
        ownership_output_count = int(settings.ownership)
        self.features = Conv(channels, channels, kernel=1)
        self.features.has_float_output = True
        self.point_output = nn.Linear(channels, 1 + ownership_output_count)  # the move's logit, and ownership
        self.hidden = nn.Linear(channels, 2 * channels)
        # The pass logit, the value, and the weight of the area in the value.
        self.global_output = nn.Linear(2 * channels, 2 + ownership_output_count)
        for parameter in (*self.point_output.parameters(), *self.global_output.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, hidden_state: Tensor) -> PredictionOutput:
        features = self.features(hidden_state).permute(0, 2, 3, 1).flatten(1, 2).float()  # [batch, points, channels]
        with torch.autocast(hidden_state.device.type, enabled=False):
            global_outputs = self.global_output(self.hidden(compute_spatial_mean(features)).relu())
            point_outputs = torch.addmm(
                self.point_output.bias[:, None], self.point_output.weight, features.flatten(0, 1).T
            )
        point_outputs = point_outputs.view(-1, *features.shape[:2])  # [outputs, batch, points]
        logits = torch.cat([point_outputs[0], global_outputs[:, :1]], 1)
        value = global_outputs[:, 1]
        if len(point_outputs) == 1:
            return PredictionOutput(logits, value)
        lead = point_outputs[1].tanh().mean(1)  # as a fraction of the board
        if self.has_komi_input:
            lead = lead + read_komi(hidden_state) / features.shape[1]
        return PredictionOutput(logits, value + (_INITIAL_AREA_WEIGHT + global_outputs[:, 2]) * lead, point_outputs[1])


def build_go_network(settings: NetworkSettings, plane_count: int, dynamics: bool) -> Network:
    """Build a network for observations of `plane_count` planes: MuZero's if `dynamics`, and otherwise AlphaZero's."""
    representation = GoRepresentation(plane_count, settings)
    has_komi_input = representation.has_komi_input
    prediction = GoPrediction(settings, has_komi_input)
    return Network(representation, prediction, TanhValue(), GoDynamics(settings, has_komi_input) if dynamics else None)
