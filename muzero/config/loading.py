"""Loading a validated `Config` from presets, YAML files, `key=value` overrides and stored runs."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from operator import attrgetter
from pathlib import Path

from omegaconf import MISSING

from muzero.config.merging import (
    convert_layers,
    flatten_mapping,
    flatten_settings,
    merge_layers,
    parse_overrides,
    read_layer,
)
from muzero.config.secrets import extract_secrets, refuse_secret_overrides
from muzero.envs.gym import GymKeys, GymSettings
from muzero.envs.gym.make import OPENSPIEL_PREFIX
from muzero.errors import UserError, suggest_name
from muzero.formats import FIRST_FORMAT_VERSION, Json
from muzero.imports import require_trusted_modules
from muzero.presets import get_preset_path, list_presets
from muzero.report.atari import ATARI_SUITE_ID
from muzero.schema import RETIRED_KEYS, Config, get_schema_key, iterate_key_types
from muzero.settings import Settings
from muzero.sources.offline import DEFAULT_MIN_SUPPORT
from muzero.tasks import TASK_KEYS, TASKS, Task, detect_task, find_task_by_env_id, get_task
from muzero.tasks.gym import AtariTask, ControlTask, GamesTask

_RUN_FILES = "segments.jsonl", "metrics.jsonl", "model.safetensors"  # any of them identifies a run directory
# Together, these keys identify a run's config that has been copied out of its directory.
_ALWAYS_STORED_KEYS = "algorithm", "seed", "run.dir", "checkpoint.seconds", "trainer.split", "wandb.tags"
_DEFAULT_PRESETS = {"go": None, "ALE": "atari", "MinAtar": "minatar", "OpenSpiel": "connect4"}  # by env.id's namespace


def load_config(
    source: str, overrides: Sequence[str] = (), imports: Sequence[str] = (), is_continued: bool = False
) -> Config:
    """Return the validated config from the task's defaults, then a preset or a YAML file, then the overrides.

    A run's stored config is data, wherever the file is: `${...}` in it is not resolved, and it may import only
    `imports` and the modules that `overrides` name.

    Args:
        source: A preset's name, or the path of a YAML file, which may name a `preset` to start from.
        overrides: `key=value` words.
        imports: The user's modules that a stored config may import.
        is_continued: Whether a config.yaml in a run directory is loaded to continue that run. Otherwise its `run`
            and `wandb` sections are dropped, so that the new run is stored and tracked separately.
    """
    path = Path(source)
    override_layer = parse_overrides(overrides)
    if not _is_file_source(source):
        return _build_new_config(_load_preset_layers(source), {}, override_layer)

    file_layer = read_layer(path)
    is_in_run_directory = path.name == "config.yaml" and any(path.with_name(name).exists() for name in _RUN_FILES)
    has_stored_keys = "preset" not in file_layer and all(key in file_layer for key in _ALWAYS_STORED_KEYS)
    if not (is_in_run_directory or has_stored_keys):
        namespace = str((file_layer | override_layer).get("env.id", "go")).partition("/")[0]
        preset_name = file_layer.pop("preset", _DEFAULT_PRESETS.get(namespace, "cartpole"))
        preset_layers = [] if preset_name is None else _load_preset_layers(str(preset_name))
        return _build_new_config(preset_layers, file_layer, override_layer)

    if is_in_run_directory and is_continued:
        file_layer["run.dir"] = str(path.parent)
    elif is_in_run_directory:
        file_layer = {key: value for key, value in file_layer.items() if not key.startswith(("run.", "wandb."))}
    settings = _build_stored_config(file_layer, override_layer)
    require_trusted_modules(settings.user_modules, [*imports, *list_named_modules(overrides)])
    return settings


def load_settings[S: Settings](schema: type[S], path: Path, overrides: Sequence[str] = ()) -> S:
    """Load a `schema` other than `Config` from the YAML file `path` and `overrides`. `${...}` is not resolved."""
    key_types = dict(iterate_key_types(schema))
    return merge_layers([read_layer(path, key_types), parse_overrides(overrides, key_types)], schema)


def load_stored_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    """Load a run's config.yaml from `path`, and apply `overrides`. It is data, so `${...}` in it is not resolved."""
    return _build_stored_config(read_layer(path), parse_overrides(overrides))


def from_dict(stored: object) -> Config:
    """Return the config for `stored`, the nested dicts in the header of a model or checkpoint."""
    return _build_stored_config(flatten_mapping(stored), {})


def list_named_modules(overrides: Sequence[str]) -> list[str]:
    """Return the modules that `overrides` name in `env.id` or `custom.*`. They are trusted, as with --import."""
    values = (override.partition("=")[2] for override in overrides if override.startswith(("env.id=", "custom.")))
    return [value.rpartition(":")[0] for value in values if ":" in value]


def _refuse_format_key(layer: Json) -> None:
    if "format" in layer:
        raise UserError("format says which version of muzero began a run, and cannot be set.")


def _build_new_config(preset_layers: list[Json], file_layer: Json, override_layer: Json) -> Config:
    _refuse_format_key(file_layer | override_layer)
    required_keys = [key for layer in preset_layers for key, value in layer.items() if value == MISSING]
    preset_layers = [{key: value for key, value in layer.items() if value != MISSING} for layer in preset_layers]
    layers = [*preset_layers, file_layer, override_layer]

    env = _build_env_settings([*layers, extract_secrets(layers)], resolve=True)
    if env.id == ATARI_SUITE_ID:
        raise UserError(
            f"env.id={env.id} is 26 games, and a run learns one. Try `muzero ablate atari env.id={env.id}`."
        )
    task_name = next((layer["task"] for layer in reversed(layers) if layer.get("task")), "")
    task = TASKS.get(task_name) or detect_task(env)
    # A single-player preset keeps the defaults of its own task with the id of another single-player task.
    preset_task = find_task_by_env_id(_build_env_settings(preset_layers)) or ControlTask
    defaults = preset_task.defaults if preset_task.player_count == task.player_count == 1 else task.defaults

    layers = [defaults, {"task": task.name}, *layers]
    # The secrets are extracted again, since one may refer to a task's default.
    settings = merge_layers([*layers, extract_secrets(layers)], Config, resolve=True)
    for key in required_keys:
        if not attrgetter(key)(settings):
            raise UserError(f"this preset needs {key}, which is not set. Add {key}=NAME.")
    if settings.is_offline_muzero and not any("data.min_support" in layer for layer in layers):
        settings = replace(settings, data=replace(settings.data, min_support=DEFAULT_MIN_SUPPORT))

    default_values = flatten_settings(merge_layers([task.defaults], Config))
    explicit_keys = [
        key
        for key, value in flatten_settings(settings).items()
        if key in override_layer or key not in default_values or value != default_values[key]
    ]
    _refuse_other_task_keys(task, env, explicit_keys)
    # This round trip refuses a value now that could not be read back from the stored config.
    return _validate_config(merge_layers([flatten_mapping(asdict(settings))], Config))


def _build_stored_config(stored_layer: Json, override_layer: Json) -> Config:
    _refuse_format_key(override_layer)
    refuse_secret_overrides(stored_layer, override_layer)
    if "format" not in stored_layer:
        stored_layer = _migrate_format_1_config(stored_layer)
    task = TASKS.get(str(stored_layer.get("task")), ControlTask)
    features = merge_layers([{"format": stored_layer["format"]}], Config).format_features
    defaults = task.defaults if features.uses_task_defaults else {}
    settings = merge_layers([defaults, stored_layer, override_layer], Config)
    _refuse_other_task_keys(task, settings.env, list(override_layer))
    return _validate_config(settings)


def _migrate_format_1_config(stored_layer: Json) -> Json:
    """Add `format` and `task` to a config of format 1, which had the keys of every task and did not name its own."""
    env = _build_env_settings([stored_layer])
    atari_fields = [key.removeprefix("env.") for key in AtariTask.keys - ControlTask.keys if key.startswith("env.")]
    has_atari_settings = any(getattr(env, name) != getattr(GymKeys, name) for name in atari_fields)
    fallback_task: type[Task] = ControlTask
    if env.name.startswith(OPENSPIEL_PREFIX):
        fallback_task = GamesTask
    elif has_atari_settings and env.module:
        fallback_task = AtariTask
    return stored_layer | {"format": FIRST_FORMAT_VERSION, "task": (find_task_by_env_id(env) or fallback_task).name}


def _build_env_settings(layers: Sequence[Json], resolve: bool = False) -> GymSettings:
    """Return the `env` section of `layers`, which is needed to determine the task."""
    env_values = convert_layers(layers, Config, resolve)["env"]
    try:
        return GymSettings(**{field.name: env_values[field.name] for field in fields(GymKeys)})
    except UserError as error:
        raise UserError(f"env.{error}") from error


def _refuse_other_task_keys(task: type[Task], env: GymKeys, keys: Sequence[str]) -> None:
    for key in map(get_schema_key, keys):
        if key in TASK_KEYS - task.keys:
            task_titles = [other_task.title for other_task in TASKS.values() if key in other_task.keys]
            raise UserError(
                f"{key} is only for {' and '.join(task_titles)}, and env.id is {env.id}. "
                f"Leave it out, or start from {task.default_preset}."
            )


def _validate_config(settings: Config) -> Config:
    for key in RETIRED_KEYS:
        if settings.format_features.has_screen_encoders and attrgetter(key)(settings):
            raise UserError(f"{key} is only for runs that began with it. Leave it out: `atari` has a better encoder.")
    if task := find_task_by_env_id(GymSettings(settings.env.id)):
        task_names = [task.name]
    else:
        task_names = [ControlTask.name, GamesTask.name]
        if settings.env.module:  # the user's module may wrap the emulator
            task_names.append(AtariTask.name)
    if settings.task not in task_names:
        raise UserError(f"task cannot be {settings.task} for env.id={settings.env.id}. {suggest_name('', task_names)}")
    get_task(settings).validate_settings()
    return settings


def _load_preset_layers(name: str) -> list[Json]:
    """Return the layers of the preset `name`, after those of the presets that it is based on."""
    layer = read_layer(_find_preset(name))
    base_layers = _load_preset_layers(layer.pop("preset")) if "preset" in layer else []
    return [*base_layers, layer]


def resolve_config_path(source: str, family: str = "") -> Path:
    """Return the YAML file that `source` names: a preset of `family` (see `list_presets`), or else a path."""
    return Path(source) if _is_file_source(source, family) else _find_preset(source, family)


def _is_file_source(source: str, family: str = "") -> bool:
    """Return whether `source` is a file's path. A preset's name takes precedence."""
    return source not in list_presets(family) and (Path(source).is_file() or source.lower().endswith((".yaml", ".yml")))


def _find_preset(name: str, family: str = "") -> Path:
    if name not in list_presets(family):
        raise UserError(f"there is no preset or file '{name}'. {suggest_name(name, list_presets(family))}")
    return get_preset_path(name, family)
