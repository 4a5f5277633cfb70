"""Modules for a table with a row for each action, such as jobs to schedule or cities to visit.

All rows share the same weights, and each gives its own action's logit, so learning generalises across rows.
Hidden states are [batch, channels, rows].
"""

import torch
from torch import Tensor, nn

from muzero.envs import InputSpec
from muzero.networks.encoders import ObservationEncoder, ObservationNormalizer
from muzero.networks.heads import OutputLayer, SupportOutputLayer
from muzero.networks.layers import Conv, LatentNormRescale
from muzero.networks.network import PredictionOutput
from muzero.networks.settings import NetworkSettings

_POSITION_STD = 0.2  # 0.5 learned a coincidental table sooner, but cost 1% on one whose rows are interchangeable


class RowPooling(nn.Module):
    """Pools rows, [batch, rows, channels], into a permutation-invariant vector, [batch, width]."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.hidden = Conv(2 * channels, width, kernel=1, gain=0.7)

    def forward(self, rows: Tensor) -> Tensor:
        return self.hidden(torch.cat([rows.mean(1), rows.amax(1)], 1))


class RowBlock(nn.Module):
    """A residual block, initialised to the identity, in which every row also receives the pooled features of all."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.summary = RowPooling(channels, channels)
        self.summary_projection = nn.Linear(channels, channels, bias=False)
        self.first = Conv(channels, channels, kernel=1)
        self.second = Conv(channels, channels, kernel=1, gain=0)

    def forward(self, rows: Tensor) -> Tensor:
        pooled_bias = self.summary_projection(self.summary(rows).float())[:, None]
        return self.second(self.first(rows, pooled_bias), rows)


class RowEncoder(ObservationEncoder):
    """Maps a stack of tables, [batch, frames, rows, columns], to a hidden state with `settings.channels` per row."""

    preprocessor: ObservationNormalizer

    def __init__(self, input_spec: InputSpec, frame_count: int, settings: NetworkSettings) -> None:
        nn.Module.__init__(self)
        row_count, column_count = input_spec.shape
        channels = settings.channels
        self.output_shape = row_count, channels
        self._has_float_input = True
        statistics_dtype = torch.float64 if input_spec.kind == "float64" else torch.float32
        self.preprocessor = ObservationNormalizer(input_spec.units, statistics_dtype)
        self.first = Conv(frame_count * column_count, channels, kernel=1)
        # The order of the rows may matter. With a zero initialisation, they take hundreds of updates to differ.
        self.position_embedding = nn.Parameter(_POSITION_STD * torch.randn(row_count, channels))
        self.blocks = nn.Sequential(*(RowBlock(channels) for _ in range(settings.blocks)))

    def describe_architecture(self) -> str:
        return "layers that the rows share"

    def forward(self, observation: Tensor, addend: Tensor | None = None) -> Tensor:
        values = observation.to(self.preprocessor.mean.dtype)  # a table of 0s and 1s arrives as bytes
        rows = self.preprocessor(values).asinh().to(self.dtype).movedim(1, 2).flatten(2)
        bias = self.position_embedding if addend is None else self.position_embedding + addend.mT
        return self.blocks(self.first(rows, bias)).mT


class RowDynamics(nn.Module):
    """Dynamics that add an embedding to the selected row, and a projection of that row's features to every row."""

    def __init__(self, channels: int, block_count: int) -> None:
        super().__init__()
        self.selected_row_embedding = nn.Parameter(torch.randn(channels))
        self.action_projection = nn.Linear(channels, channels, bias=False)
        self.first = Conv(channels, channels, kernel=1, gain=0.3)
        self.blocks = nn.Sequential(*(RowBlock(channels) for _ in range(block_count)))
        self.norm_rescale = LatentNormRescale()

    def forward(self, hidden_state: Tensor, action: Tensor) -> Tensor:
        rows = hidden_state.mT
        selected_mask = (torch.arange(rows.shape[1], device=rows.device) == action[:, None])[..., None]
        action_features = self.action_projection((rows * selected_mask).sum(1, keepdim=True).float())
        addend = rows + action_features + selected_mask * self.selected_row_embedding
        return self.norm_rescale(self.blocks(self.first(rows, addend)), rows).mT


class RowFeatures(RowPooling):
    """Pools a hidden state, [batch, channels, rows], into the features that a head reads."""

    def forward(self, hidden_state: Tensor) -> Tensor:
        return super().forward(hidden_state.mT)


class RowPredictionHead(nn.Module):
    """Predicts each action's logit from its own row, and `bin_count` value logits from the pooled rows."""

    def __init__(self, channels: int, width: int, bin_count: int) -> None:
        super().__init__()
        self.features = RowFeatures(channels, width)
        self.policy = OutputLayer(channels, 1)
        self.value = SupportOutputLayer(width, bin_count)

    def forward(self, hidden_state: Tensor) -> PredictionOutput:
        return PredictionOutput(self.policy(hidden_state.mT)[..., 0], self.value(self.features(hidden_state)))
