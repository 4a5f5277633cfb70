"""Encoders for a video game's screen, nearly all of which is a static background."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from muzero import hardware
from muzero.envs import InputSpec
from muzero.networks.dense import DenseBlock, normalize_features
from muzero.networks.encoders import FittedPreprocessor, ObservationEncoder, merge_frame_channels
from muzero.networks.layers import Conv, Linear
from muzero.networks.patches import PATCH_SIZE, PIXEL_SCALE, SparseBasisProjection, extract_foreground_patches
from muzero.networks.settings import NetworkSettings

_HIDDEN_EXPANSION = 6  # the width of a patch's first layer, as a multiple of that of its second
_RMS_NORM_EPSILON = 0.01  # the mean square below which a patch's features are no longer scaled up


class BackgroundSubtractor(FittedPreprocessor):
    """Computes each frame minus the next, and the newest minus the background: the median of the first frames."""

    def __init__(self, frame_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.median = nn.Parameter(torch.zeros(frame_shape), requires_grad=False)

    def fit_statistics(self, frames: Tensor, is_first_fit: bool) -> None:
        self.median.copy_(frames[:, 0].median(0).values)

    def forward(self, frames: Tensor) -> Tensor:
        references = torch.cat([frames[:, 1:], self.median.to(frames.dtype).expand_as(frames[:, :1])], 1)
        return (frames - references).mul_(PIXEL_SCALE)


class ScreenEncoder(ObservationEncoder):
    """A convolutional encoder of frame differences, without the background."""

    preprocessor: BackgroundSubtractor

    def __init__(self, input_spec: InputSpec, frame_count: int, settings: NetworkSettings) -> None:
        super().__init__(input_spec, frame_count, settings)
        self.preprocessor = BackgroundSubtractor(input_spec.shape)

    def get_background(self) -> Tensor:
        return self.preprocessor.median

    def preprocess_observation(self, observation: Tensor) -> Tensor:
        return merge_frame_channels(self.preprocessor(observation.to(self.get_compute_dtype(observation.device))))


def _make_dct_basis(point_count: int, frequency_count: int) -> Tensor:
    """Return a DCT basis, [point_count, frequency_count], in which higher frequencies have less weight."""
    frequency = torch.arange(frequency_count)
    cosines = torch.cos((torch.arange(point_count)[:, None] + 0.5) * frequency * math.pi / point_count)
    return cosines / (1 + frequency) ** 0.5


class SparsePatchEncoder(ScreenEncoder):
    """Encodes only the patches that differ from the background, which are about a tenth if that is static.

    All patches share two layers. Their features are projected onto `settings.grid` by `settings.grid` DCT basis
    functions of the screen position. Those are smooth, so learning generalises to neighbouring positions.
    """

    dct_basis: Tensor  # [patch positions, terms]

    def __init__(self, input_spec: InputSpec, frame_count: int, settings: NetworkSettings) -> None:
        nn.Module.__init__(self)
        *spatial_shape, plane_count = input_spec.shape
        channels, width = settings.channels, settings.width
        self.output_shape = (width,)
        self._has_float_input = False
        self.preprocessor = BackgroundSubtractor(input_spec.shape)
        self._padding = 0, 0, 0, -spatial_shape[1] % PATCH_SIZE, 0, -spatial_shape[0] % PATCH_SIZE
        self.first = Conv(frame_count * PATCH_SIZE**2 * plane_count, _HIDDEN_EXPANSION * channels, kernel=1)
        self.second = Conv(_HIDDEN_EXPANSION * channels, channels, kernel=1)
        self.latent_projection = Linear(settings.grid**2 * channels, width)
        self.blocks = nn.Sequential(*(DenseBlock(width) for _ in range(settings.blocks)))
        dct_basis = torch.kron(*(_make_dct_basis(-(-size // PATCH_SIZE), settings.grid) for size in spatial_shape))
        self.register_buffer("dct_basis", dct_basis, persistent=False)

    def describe_architecture(self) -> str:
        return "layers that the patches share"

    def forward(self, observation: Tensor, addend: Tensor | None = None) -> Tensor:
        needs_static_shapes = torch.compiler.is_compiling() or hardware.has_cuda_graphs(observation.device)
        if observation.is_cpu and not needs_static_shapes:
            coefficients = self.compute_sparse_coefficients(observation)
        else:
            coefficients = self.compute_dense_coefficients(observation)
        x = coefficients.flatten(1).to(self.get_compute_dtype(coefficients.device))
        return self.blocks(normalize_features(self.latent_projection(x)))

    def compute_patch_features(self, patches: Tensor) -> Tensor:
        """Map `patches`, [..., values], to [..., channels].

        RMS normalisation gives a small or dim object as much weight as a large one.
        """
        features = self.second(self.first(patches.to(self.get_compute_dtype(patches.device)))).float()
        return features * (features.square().mean(-1, keepdim=True) + _RMS_NORM_EPSILON).rsqrt()

    def compute_dense_coefficients(self, observation: Tensor) -> Tensor:
        """Return the DCT coefficients of the patch features, [batch, channels, terms], by evaluating every patch.

        This is for devices on which arithmetic is cheap, and shapes must not depend on the data.
        """
        differences = pad(self.preprocessor(observation.float()), self._padding)
        patches = differences.unflatten(3, (-1, PATCH_SIZE)).unflatten(2, (-1, PATCH_SIZE))
        patches = patches.permute(0, 2, 4, 1, 3, 5, 6).flatten(3).flatten(1, 2)
        return (self.compute_patch_features(patches) * patches.ne(0).any(2, keepdim=True)).mT @ self.dct_basis

    def compute_sparse_coefficients(self, observation: Tensor) -> Tensor:
        """Return the result of `compute_dense_coefficients` on a CPU, by evaluating only the foreground patches."""
        background = self.preprocessor.median.to(torch.uint8)
        if any(self._padding):
            observation, background = pad(observation, self._padding), pad(background, self._padding)
        patches, patch_indices = extract_foreground_patches(observation.contiguous().numpy(), background.numpy())
        features = self.compute_patch_features(torch.from_numpy(patches))
        return SparseBasisProjection.apply(features, patch_indices, self.dct_basis, len(observation))
