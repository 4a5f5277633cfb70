"""Loading and validating a model file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from muzero import config
from muzero.build.networks import build_network
from muzero.config import Config
from muzero.envs import EnvironmentSpec, InputSpec
from muzero.errors import UserError
from muzero.formats import Json, migrate_weights
from muzero.imports import require_trusted_modules
from muzero.networks import Network
from muzero.networks.weights import get_weight_shapes, import_weights
from muzero.storage import load_arrays
from muzero.tasks import Task, get_task


class LoadedModel(NamedTuple):
    """The contents of a model file: a network, with the config and environment spec that it was trained with."""

    settings: Config
    spec: EnvironmentSpec
    network: Network
    counters: Json  # the cost of its training, such as `step`, `seconds` and `env_steps`

    @property
    def task(self) -> Task:
        return get_task(self.settings)

    def require_matching_spec(self, spec: EnvironmentSpec, name: str) -> None:
        """Raise `UserError` unless `spec` has the inputs and actions of training. `name` is the agent's name."""
        expected, actual = _describe_spec(self.spec), _describe_spec(spec)
        if expected != actual:
            raise UserError(f"{name} was trained with {expected}, and this environment has {actual}.")


def _describe_spec(spec: EnvironmentSpec) -> str:
    inputs = " and ".join(f"{list(input_spec.shape)} {input_spec.kind}" for input_spec in spec.inputs)
    return f"{inputs} and {spec.action_space.action_count} actions"


def _read_spec(header: Json, settings: Config) -> EnvironmentSpec:
    task = get_task(settings)
    if task.derives_spec_from_config:
        return task.spec
    stored_spec = header["spec"]
    if "inputs" in stored_spec:
        return EnvironmentSpec.from_json(stored_spec)
    # Format 1 had one input, and did not store its fields.
    shape = tuple(stored_spec["shape"])
    input_spec = InputSpec("observation", shape, stored_spec["kind"], shape if len(shape) == 1 else (1,))
    discount, max_abs_return = (settings.env.discount, None) if task.player_count == 1 else (1.0, 1.0)
    action_count, frame_count = stored_spec["actions"], stored_spec["frames"]
    return EnvironmentSpec(
        (input_spec,), action_count, task.player_count, discount, frame_count, max_abs_return=max_abs_return
    )


def load_model(path: Path, imports: Sequence[str] = ()) -> LoadedModel:
    """Load and validate the model file at `path`. The network is on the CPU, in evaluation mode.

    `imports` are the user's modules that its custom classes may come from. A custom loss plays no part in inference,
    so it is neither imported nor loaded.
    """
    weights, header = load_arrays(path)
    if "config" not in header:
        raise UserError(f"{path} is not a model: its header has no config.")
    try:
        settings = config.from_dict(header["config"])
    except UserError as error:
        raise UserError(f"the config in {path} is damaged: {error}") from error
    weights = migrate_weights(weights, header)
    inference_settings = replace(settings, custom=replace(settings.custom, loss=None))
    require_trusted_modules(inference_settings.custom.get_module_names(), imports)
    weights = {name: array for name, array in weights.items() if not name.startswith("custom_loss.")}
    if not all(name in header.get("stamp", ()) for name in ("step", "seconds", "env_steps")):
        raise UserError(f"{path} is damaged: its header lacks the training counters step, seconds and env_steps.")
    try:
        spec = _read_spec(header, settings)
        with torch.device("meta"):  # allocates nothing until the weights have confirmed the header's sizes
            expected_shapes = get_weight_shapes(build_network(inference_settings, spec))
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} is damaged: its header has no valid environment spec.") from error
    if expected_shapes != {name: array.shape for name, array in weights.items()}:
        if inference_settings.custom.get_module_names():
            raise UserError(f"the weights in {path} do not fit its custom classes. Have those changed since?")
        raise UserError(f"{path} is damaged: its weights do not fit its config.")
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise UserError(f"{path} is damaged: some weights are not finite.")
    network = build_network(inference_settings, spec).eval()
    import_weights(network, weights)
    return LoadedModel(settings, spec, network, header["stamp"])
