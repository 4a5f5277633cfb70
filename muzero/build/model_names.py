"""Resolving an agent's name, such as RUN@STEP or shipped weights, to a model."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from importlib.resources import files
from pathlib import Path

from muzero.build.evaluation_protocol import find_best_step
from muzero.build.model_files import LoadedModel, load_model
from muzero.build.networks import build_network
from muzero.config import Config
from muzero.envs import EnvironmentSpec
from muzero.errors import UserError, suggest_name
from muzero.imports import require_trusted_modules
from muzero.networks.pretrained import load_pretrained_weights
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.tracking import fetch_model
from muzero.storage import expand_user_path, is_safetensors
from muzero.tasks import get_task

_BUILT_IN_AGENTS = "random", "uct", "gnugo"


def build_pretrained_model(settings: Config, spec: EnvironmentSpec, name: str) -> LoadedModel:
    """Build the network of `settings` and `spec`, and initialise it with the weights of the agent `name`.

    The result has the new network, with the config, spec and counters of that agent.
    """
    network = build_network(settings, spec)
    source = load_model(find_model(name), settings.user_modules)
    try:
        if not network.value_support.is_compatible_with(source.network.value_support):
            raise UserError("its value support differs from this run's, so its values have another scale")
        has_custom_modules = settings.custom.get_module_names() or source.settings.custom.get_module_names()
        width_ratio = Fraction(1)
        if get_task(settings).supports_widening and not has_custom_modules:
            width_ratio = max(Fraction(settings.network.channels, source.settings.network.channels), width_ratio)
        load_pretrained_weights(network, source.network, width_ratio)
    except UserError as error:
        raise UserError(f"train.init cannot be {name}: {error}.") from error
    return source._replace(network=network)


def open_model(name: str, imports: Sequence[str] = ()) -> LoadedModel:
    """Load the model of the agent `name`. `imports` are the user's modules that it may import.

    Besides the names of `find_model`, RUN@0 has the initial weights of the run's seed, and AGENT@rules has no
    dynamics network, so that it searches with the environment's rules.
    """
    base_name, _, suffix = name.rpartition("@")
    if base_name and suffix == "rules" and not expand_user_path(name).exists():
        model = open_model(base_name, imports)
        network = model.network
        network.dynamics = network.reward_head = network.consistency_loss = network.chance = None
        require_trusted_modules([model.settings.env.module], imports)
        model.task.require_state_cloning()
        return model
    if base_name and suffix == "0" and expand_user_path(base_name).is_dir() and not expand_user_path(name).exists():
        model = load_model(find_model(base_name), imports)
        settings = replace(model.settings, custom=replace(model.settings.custom, loss=None))
        counters = dict.fromkeys(model.counters.keys() - {"reached"}, 0)
        return model._replace(network=build_network(settings, model.spec).eval(), counters=counters)
    return load_model(find_model(name), imports)


def list_shipped_weights() -> dict[str, Path]:
    """Return the path of each model file that is installed with the package, by its name."""
    return {path.stem: path for path in Path(str(files("muzero") / "weights")).glob("*.safetensors")}


def is_built_in(name: str) -> bool:
    """Return whether `name` is a built-in agent or a GTP engine, which has no network of ours."""
    return name in _BUILT_IN_AGENTS or name.startswith(("gtp:", "katago:"))


def find_model(name: str) -> Path:
    """Return the model file of a run directory, RUN@STEP, RUN@best, a path, wandb:ARTIFACT or shipped weights."""
    path = expand_user_path(name)
    if path.is_dir():
        return _find_final_model(RunDirectory(path), name)
    if path.exists():
        if path.suffix != ".safetensors" and not is_safetensors(path):
            raise UserError(f"{name} is not a model. Name a run directory, a .safetensors file or shipped weights.")
        return path
    if name.startswith("wandb:"):
        return fetch_model(name.removeprefix("wandb:"))
    if name in list_shipped_weights():
        return list_shipped_weights()[name]
    run_path, _, step = str(path).rpartition("@")
    if run_path and Path(run_path).is_dir():
        return _find_snapshot(run_path, step)
    if is_built_in(name):
        example = f"muzero match {shlex.quote(name)} AGENT"
        raise UserError(f"{name} has no network, and only plays games for two, as in `{example}`.")
    known_names = [*_BUILT_IN_AGENTS, "katago:NETWORK@VISITS", "gtp:COMMAND", *list_shipped_weights()]
    raise UserError(f"there is no run directory, model file or agent '{name}'. {suggest_name(name, known_names)}")


def _find_final_model(run_directory: RunDirectory, name: str) -> Path:
    if not run_directory.model_path.exists():
        has_checkpoint = bool(run_directory.checkpoints.list_checkpoints())
        advice = f"`muzero resume {shlex.quote(name)}` restores it." if has_checkpoint else "Is it a run directory?"
        raise UserError(f"{name} holds no {run_directory.model_path.name}. {advice}")
    return run_directory.model_path


def _find_snapshot(run_path: str, step: str) -> Path:
    """Return the snapshot of the run in `run_path` at `step`, which is a number or `best`."""
    run_directory = RunDirectory(Path(run_path))
    if step == "best":
        return run_directory.get_snapshot_path(find_best_step(run_directory))
    snapshot_steps = list(map(str, run_directory.list_snapshot_steps()))
    if step not in snapshot_steps:
        raise UserError(
            f"{run_path} has no snapshot at step {step}. It has: {', '.join(snapshot_steps) or 'none yet'}."
        )
    return run_directory.get_snapshot_path(int(step))
