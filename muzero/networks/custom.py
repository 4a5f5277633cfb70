"""Adapters that install a user's `torch.nn.Module` classes as parts of a network, or as an extra loss."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from muzero.envs import EnvironmentSpec
from muzero.errors import UserError
from muzero.formats import Json
from muzero.imports import import_user_module, is_module_name
from muzero.networks.network import Network, PredictionOutput, Representation
from muzero.networks.value_support import CategoricalSupport
from muzero.secret_store import reveal_secrets
from muzero.settings import Settings, make_range_field

CUSTOM_PARTS = "representation", "dynamics", "prediction", "loss"


@dataclass(frozen=True)
class CustomSettings(Settings):
    """The `custom` section of a config: a user's classes, and their keyword arguments."""

    representation: str | None = None
    """A class that replaces the built-in representation function, as `my_package.module:MyClass`."""
    representation_settings: Json = field(default_factory=dict)
    """Keyword arguments for `custom.representation`."""
    dynamics: str | None = None
    """A class that replaces the built-in dynamics function, as `my_package.module:MyClass`."""
    dynamics_settings: Json = field(default_factory=dict)
    """Keyword arguments for `custom.dynamics`."""
    prediction: str | None = None
    """A class that replaces the built-in prediction function, as `my_package.module:MyClass`."""
    prediction_settings: Json = field(default_factory=dict)
    """Keyword arguments for `custom.prediction`."""
    loss: str | None = None
    """A class that computes an extra loss term, as `my_package.module:MyClass`."""
    loss_settings: Json = field(default_factory=dict)
    """Keyword arguments for `custom.loss`, as in `custom.loss_settings.power=1`."""
    loss_weight: float = make_range_field(1.0, 0)
    """Weight of `custom.loss` in the total loss."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for part in CUSTOM_PARTS:
            class_path = getattr(self, part)
            if class_path is None:
                continue
            module_name, _, class_name = class_path.partition(":")
            if not (is_module_name(module_name) and class_name.isidentifier()):
                raise UserError(f"{part} must be of the form my_package.module:MyClass, not '{class_path}'.")

    def require_classes(self) -> None:
        """Raise `UserError` if keyword arguments are set for a part that has no class."""
        for part in CUSTOM_PARTS:
            if getattr(self, f"{part}_settings") and not getattr(self, part):
                raise UserError(f"custom.{part}_settings would have no effect, since custom.{part} is not set.")

    def get_module_names(self) -> list[str]:
        """Return the name of the Python module of each class that is set."""
        class_paths = [getattr(self, part) for part in CUSTOM_PARTS]
        return [class_path.partition(":")[0] for class_path in class_paths if class_path]


class Shapes(NamedTuple):
    """The first argument of a custom class's constructor. No shape includes the batch axis.

    Attributes:
        observation: [frames, ...] with any planes last. A task without frame stacking has [planes, size, size].
        latent: The shape of a hidden state, [channels, height, width] or [width].
        actions: The number of policy logits.
        bins: The number of value logits, or 0 where the value is one number before its tanh.
    """

    observation: tuple[int, ...]
    latent: tuple[int, ...]
    actions: int
    bins: int


class CustomModuleAdapter(nn.Module):
    """Builds the user's class for `part`, passes it contiguous float32 tensors, and validates its outputs."""

    def __init__(self, part: str, settings: CustomSettings, shapes: Shapes) -> None:
        super().__init__()
        class_path = getattr(settings, part)
        self.shapes = shapes
        self._name = f"custom.{part}={class_path}"
        module_name, _, class_name = class_path.partition(":")
        options = reveal_secrets(f"custom.{part}_settings", getattr(settings, f"{part}_settings"))
        try:
            user_class = getattr(import_user_module(module_name), class_name)
            if not (isinstance(user_class, type) and issubclass(user_class, nn.Module)):
                raise TypeError("it is not a subclass of torch.nn.Module")
            inspect.signature(user_class).bind(shapes, **options)
        except (ImportError, AttributeError, TypeError) as error:
            raise UserError(f"cannot build {self._name}: {error}.") from error
        self.user_module = user_class(shapes, **options)

    def _validate_output(self, description: str, output: object, expected_shape: Sequence[int]) -> Tensor:
        if not isinstance(output, Tensor) or output.shape != tuple(expected_shape):
            actual = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise UserError(
                f"{self._name} must return {description} of shape {list(expected_shape)}, and returned {actual}."
            )
        return output.float()


class _RepresentationAdapter(CustomModuleAdapter, Representation):
    def get_latent_shape(self, observation_shape: tuple[int, ...]) -> tuple[int, ...]:
        channels, *spatial_shape = self.shapes.latent
        return *(spatial_shape if self.shapes.bins else observation_shape[:2]), channels

    def forward(self, observation: Tensor) -> Tensor:
        latent_shape = self.shapes.latent
        if not self.shapes.bins:  # the hidden state has the observation's height and width, which may vary in a run
            latent_shape = latent_shape[0], *observation.shape[1:3]
            observation = observation.permute(0, 3, 1, 2)
        x = observation.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        return self._validate_output("a latent", self.user_module(x), (len(x), *latent_shape))


class _DynamicsAdapter(CustomModuleAdapter):
    def forward(self, hidden_state: Tensor, action: Tensor) -> Tensor:
        next_state = self.user_module(hidden_state.float().contiguous(), action)
        return self._validate_output("a latent", next_state, hidden_state.shape)


class _PredictionAdapter(CustomModuleAdapter):
    def forward(self, hidden_state: Tensor) -> PredictionOutput:
        outputs = self.user_module(hidden_state.float().contiguous())
        batch_size, bin_count = len(hidden_state), self.shapes.bins
        output_counts = (2,) if bin_count else (2, 3)  # the third output is ownership
        if not isinstance(outputs, tuple | list) or len(outputs) not in output_counts:
            actual = f"{len(outputs)} outputs" if isinstance(outputs, tuple | list) else f"a {type(outputs).__name__}"
            raise UserError(f"{self._name} must return the policy's logits and the value, and returned {actual}.")
        action_count = self.shapes.actions if bin_count else hidden_state[0, 0].numel() + 1
        logits = self._validate_output("logits", outputs[0], (batch_size, action_count))
        if bin_count:
            return PredictionOutput(logits, self._validate_output("a value", outputs[1], (batch_size, bin_count)))
        ownership = None
        if len(outputs) == 3:
            ownership = self._validate_output("ownership", outputs[2], (batch_size, action_count - 1))
        return PredictionOutput(logits, self._validate_output("a value", outputs[1], (batch_size,)), ownership)


class _LossAdapter(CustomModuleAdapter):
    def forward(self, hidden_states: Tensor, batch: object) -> Tensor:
        return self._validate_output("one number,", self.user_module(hidden_states.float(), batch), ())


def install_custom_parts(network: Network, settings: CustomSettings, spec: EnvironmentSpec) -> None:
    """Replace each part of `network` for which `settings` names a class, and add any custom loss, in place."""
    observation_shape = spec.observation_shape
    *spatial_shape, channels = network.representation.get_latent_shape(observation_shape)
    if not spec.stacked:
        observation_shape = observation_shape[-1], *observation_shape[:-1]
    bin_count = network.value_support.bin_count if isinstance(network.value_support, CategoricalSupport) else 0
    shapes = Shapes(observation_shape, (channels, *spatial_shape), spec.actions, bin_count)
    if settings.representation:
        network.representation = _RepresentationAdapter("representation", settings, shapes)
    if settings.dynamics and network.dynamics is not None:
        if spec.action_space.factor_count > 1:
            raise UserError(
                "custom.dynamics takes an action as one number, so it cannot have several factors. "
                f"This action space has {spec.action_space.factor_count}."
            )
        network.dynamics = _DynamicsAdapter("dynamics", settings, shapes)
    if settings.prediction:
        network.prediction = _PredictionAdapter("prediction", settings, shapes)
    if settings.loss:
        network.custom_loss = _LossAdapter("loss", settings, shapes)


def has_custom_inference_part(network: Network) -> bool:
    """Return whether the representation, dynamics or prediction function of `network` is a user's class."""
    parts = network.representation, network.dynamics, network.prediction
    return any(isinstance(part, CustomModuleAdapter) for part in parts)
