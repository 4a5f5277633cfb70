"""Modules that only runs and models from before format 3 use."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from muzero.envs import InputSpec
from muzero.networks.encoders import ObservationEncoder, ObservationNormalizer, flatten_latent
from muzero.networks.settings import NetworkSettings

_DAMPING_EXPONENT = 0.7  # the cosine of frequency k has the weight 1 / (1 + k) ** _DAMPING_EXPONENT


class DctPreprocessor(ObservationNormalizer):
    """Maps frames to their lowest `frequency_count` by `frequency_count` DCT coefficients.

    The output has those of the newest frame, and then those of each difference between consecutive frames.
    """

    vertical_basis: Tensor
    horizontal_basis: Tensor

    def __init__(self, height: int, width: int, plane_count: int, frequency_count: int) -> None:
        super().__init__((frequency_count * frequency_count * plane_count,))
        frequency = torch.arange(frequency_count)[:, None]

        def make_basis(size: int) -> Tensor:
            cosines = torch.cos(frequency * (torch.arange(size) + 0.5) * math.pi / size)
            return cosines / (1 + frequency) ** _DAMPING_EXPONENT

        self.register_buffer("vertical_basis", make_basis(height), persistent=False)
        horizontal_basis = torch.kron(make_basis(width), torch.eye(plane_count)).T
        self.register_buffer("horizontal_basis", horizontal_basis, persistent=False)

    def _compute_coefficients(self, frames: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, enabled=False):  # in bf16, the background would mask small changes
            return (self.vertical_basis @ (frames.flatten(3).float() @ self.horizontal_basis)).flatten(2)

    def fit_statistics(self, frames: Tensor, is_first_fit: bool) -> None:
        coefficients = self._compute_coefficients(frames)[:, 0]
        self.mean.copy_(coefficients.mean(0))
        self.scale.fill_(1 / ((coefficients - self.mean).std().item() or 1))

    def forward(self, frames: Tensor) -> Tensor:
        coefficients = super().forward(self._compute_coefficients(frames))
        return torch.cat([coefficients[:, -1:], 2 * coefficients.diff(dim=1)], 1)


class DctEncoder(ObservationEncoder):
    """Feeds an image's DCT coefficients to dense layers, if `settings.cosines` is set."""

    def __init__(self, input_spec: InputSpec, frame_count: int, settings: NetworkSettings) -> None:
        *spatial_shape, plane_count = input_spec.shape
        if spatial_shape and settings.cosines:
            coefficient_spec = replace(input_spec, shape=(settings.cosines**2 * plane_count,), kind="bits")
            super().__init__(coefficient_spec, frame_count, settings)
            self.preprocessor = DctPreprocessor(spatial_shape[0], spatial_shape[1], plane_count, settings.cosines)
        else:
            super().__init__(input_spec, frame_count, settings)

    def preprocess_observation(self, observation: Tensor) -> Tensor:
        if not isinstance(self.preprocessor, DctPreprocessor):
            return super().preprocess_observation(observation)
        return self.preprocessor(observation).to(self.get_compute_dtype(observation.device))


class SimSiamLoss(nn.Module):
    """SimSiam's consistency loss. Its two heads use batch statistics, and never run during inference."""

    def __init__(self, latent_size: int, width: int) -> None:
        super().__init__()

        def build_layer(in_features: int, out_features: int) -> list[nn.Module]:
            linear = nn.Linear(in_features, out_features, bias=False)
            return [linear, nn.BatchNorm1d(out_features, track_running_stats=False)]

        self.project = nn.Sequential(*build_layer(latent_size, width), nn.ReLU(), *build_layer(width, width))
        self.predict = nn.Sequential(*build_layer(width, width // 2), nn.ReLU(), nn.Linear(width // 2, width))

    def forward(self, predicted_states: Tensor, target_states: Tensor, negative_action_state: Tensor) -> Tensor:
        """Return one minus the cosine similarity of the projections, [unroll, batch].

        The arguments are those of `InfoNCELoss`. No gradient reaches `target_states`, and the last argument is unused.
        """
        with torch.no_grad():
            target = self.project(flatten_latent(target_states[1 : 1 + len(predicted_states)].flatten(0, 1)))
        prediction = self.predict(self.project(flatten_latent(predicted_states.flatten(0, 1))))
        return 1 - torch.cosine_similarity(prediction.float(), target.float()).view(predicted_states.shape[:2])
