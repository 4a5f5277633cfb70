"""Representation functions for general observations: vectors, images, and several inputs together."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from muzero.envs import EnvironmentSpec, InputSpec
from muzero.networks.dense import DenseTower
from muzero.networks.layers import ResidualTower
from muzero.networks.network import Representation
from muzero.networks.settings import NetworkSettings

# A feature that begins to vary after the first fit keeps the scale with which the network has been trained, unless its
# standard deviation differs from 1 by more than this factor.
_MAX_UNSCALED_STD_RATIO = 100


class FittedPreprocessor(nn.Module):
    """A preprocessing step whose constants are fitted to frames of the first episodes."""

    def fit_statistics(self, frames: Tensor, is_first_fit: bool) -> None:
        """Fit the constants to `frames`, [count, 1, ...]. `is_first_fit` is true if they have never been fitted."""
        raise NotImplementedError


class ObservationNormalizer(FittedPreprocessor):
    """Normalises each feature along the last axes, of `feature_shape`, or all features together if that is (1,)."""

    def __init__(self, feature_shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(feature_shape, dtype=dtype), requires_grad=False)
        # The reciprocal of the standard deviation, or 1 until the feature varies.
        self.scale = nn.Parameter(torch.ones(feature_shape, dtype=dtype), requires_grad=False)

    def fit_statistics(self, frames: Tensor, is_first_fit: bool) -> None:
        values = frames.reshape(-1, *self.mean.shape).double()
        std, mean = torch.std_mean(values, 0, correction=0)
        update_mask = values.amax(0) > values.amin(0)
        if not is_first_fit:
            update_mask &= (self.scale == 1) & (std.log().abs() > math.log(_MAX_UNSCALED_STD_RATIO))
        self.mean.copy_(torch.where(update_mask | is_first_fit, mean, self.mean))
        self.scale.copy_(torch.where(update_mask, 1 / std, self.scale))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x.dtype)).mul_(self.scale.to(x.dtype))


class ObservationEncoder(Representation):
    """Maps a stack of `frame_count` frames of one input to a hidden state of `output_shape` (channels last).

    Strided convolutions halve an image until no side exceeds `settings.grid`.
    """

    def __init__(self, input_spec: InputSpec, frame_count: int, settings: NetworkSettings) -> None:
        super().__init__()
        *spatial_shape, feature_count = input_spec.shape
        self._has_float_input = input_spec.dtype.kind == "f"
        statistics_dtype = torch.float64 if input_spec.kind == "float64" else torch.float32
        self.preprocessor: FittedPreprocessor | None = (
            None if input_spec.kind == "bits" else ObservationNormalizer(input_spec.units, statistics_dtype)
        )
        feature_count *= frame_count
        self.stem = nn.Sequential()
        while spatial_shape and max(spatial_shape) > settings.grid:
            spatial_shape = [(side + 1) // 2 for side in spatial_shape]
            is_first_of_several = not self.stem and max(spatial_shape) > settings.grid
            channels = settings.channels // 2 if is_first_of_several else settings.channels
            self.stem.append(ResidualTower(feature_count, channels, settings.stem_blocks, stride=2))
            feature_count = channels
        if spatial_shape and settings.latent == "grid":
            self.output_shape: tuple[int, ...] = *spatial_shape, settings.channels
            self.tower: nn.Module = ResidualTower(feature_count, settings.channels, settings.blocks)
            return
        if spatial_shape and not self.stem:
            self.stem.append(ResidualTower(feature_count, settings.channels, settings.stem_blocks))
            feature_count = settings.channels
        self.output_shape = (settings.width,)
        build_tower = DenseTower if settings.gated else partial(ResidualTower, kernel=1)
        self.tower = build_tower(math.prod(spatial_shape) * feature_count, settings.width, settings.blocks)

    def get_latent_shape(self, observation_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.output_shape

    def describe_architecture(self) -> str:
        """Return the type of layers that encode this input, for the summary at the start of a run."""
        return "convolutions" if self.stem or len(self.output_shape) > 1 else "dense layers"

    def has_unfitted_features(self) -> bool:
        """Return whether the normaliser still has a scale of 1 for some float feature."""
        return (
            self._has_float_input
            and isinstance(self.preprocessor, ObservationNormalizer)
            and bool((self.preprocessor.scale == 1).any())
        )

    def fit_statistics(self, frames: Tensor, is_first_fit: bool) -> None:
        """Fit the preprocessor to `frames`, [count, 1, ...]. After the first fit, only unfitted features may change."""
        if self.preprocessor and (is_first_fit or self.has_unfitted_features()):
            self.preprocessor.fit_statistics(frames, is_first_fit)

    def forward(self, observation: Tensor, addend: Tensor | None = None) -> Tensor:
        """Encode `observation`, [batch, frames, ...]. `addend` is added in the first layer of the last tower."""
        x = self.preprocess_observation(observation)
        x = self.stem(x.movedim(-1, 1)) if x.ndim == 4 else x.flatten(1)
        return self.tower(flatten_latent(x) if len(self.output_shape) == 1 else x, addend)

    def preprocess_observation(self, observation: Tensor) -> Tensor:
        """Return the first layer's input, [batch, ..., features]. An image's frames are merged into its channels."""
        dtype = self.get_compute_dtype(observation.device)
        x = observation if self._has_float_input else merge_frame_channels(observation).to(dtype)
        x = self.preprocessor(x) if self.preprocessor else x
        # With asinh, floats far outside the range of the first episodes grow only logarithmically.
        return merge_frame_channels(x.float().asinh().to(dtype)) if self._has_float_input else x

    def get_compute_dtype(self, device: torch.device) -> torch.dtype:
        """Return the dtype of the activations on `device`: that of autocast if it is enabled, or else `self.dtype`."""
        return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else self.dtype


class MultiInputEncoder(Representation):
    """Encodes an observation with several inputs.

    `main_encoder` encodes the first input, and determines the shape of the hidden state. Each other input has a shallow
    `encoder_class`, and contributes to a bias inside the main encoder.
    """

    def __init__(
        self,
        main_encoder: ObservationEncoder,
        encoder_class: type[ObservationEncoder],
        spec: EnvironmentSpec,
        settings: NetworkSettings,
    ) -> None:
        super().__init__()
        self._spec = spec
        shallow_settings = replace(settings, latent="vector", blocks=0)
        other_encoders = [encoder_class(input_spec, spec.frames, shallow_settings) for input_spec in spec.inputs[1:]]
        self.encoders = [main_encoder, *other_encoders]
        self.encoder_modules = nn.ModuleList(self.encoders)
        self.bias_projection = nn.Linear(len(other_encoders) * settings.width, main_encoder.output_shape[-1])

    def get_latent_shape(self, observation_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.encoders[0].output_shape

    def has_unfitted_features(self) -> bool:
        """Return whether any input's normaliser still has a scale of 1 for some float feature."""
        return any(encoder.has_unfitted_features() for encoder in self.encoders)

    def fit_statistics(self, frames: Tensor, is_first_fit: bool) -> None:
        """Fit each input's preprocessor to its part of `frames`, uint8 [count, 1, bytes of all inputs]."""
        for encoder, input_frames in zip(self.encoders, self._split_inputs(frames), strict=True):
            encoder.fit_statistics(input_frames, is_first_fit)

    def forward(self, observation: Tensor | Sequence[Tensor]) -> Tensor:
        """Encode `observation`: either the concatenated bytes of all inputs, or one tensor for each input."""
        for encoder in self.encoders:
            encoder.dtype = self.dtype
        main_encoder, *other_encoders = self.encoders
        main_input, *other_inputs = self._split_inputs(observation) if isinstance(observation, Tensor) else observation
        features = [encoder(x) for encoder, x in zip(other_encoders, other_inputs, strict=True)]
        bias = self.bias_projection(torch.cat(features, 1).float())
        return main_encoder(main_input, bias.view(*bias.shape, *[1] * (len(main_encoder.output_shape) - 1)))

    def _split_inputs(self, frames: Tensor) -> list[Tensor]:
        inputs = []
        for input_spec, byte_slice in zip(self._spec.inputs, self._spec.input_byte_slices, strict=True):
            dtype = getattr(torch, input_spec.dtype.name)
            inputs.append(frames[..., byte_slice].contiguous().view(dtype).unflatten(-1, input_spec.shape))
        return inputs


def merge_frame_channels(frames: Tensor) -> Tensor:
    """Turn [batch, frames, height, width, planes] into [batch, height, width, frames * planes]. Other ranks pass."""
    return frames.movedim(1, 3).flatten(3) if frames.ndim == 5 else frames


def flatten_latent(hidden_state: Tensor) -> Tensor:
    """Flatten `hidden_state`, [batch, channels, ...], to [batch, features], in channels-last order."""
    return hidden_state.movedim(1, -1).flatten(1)
