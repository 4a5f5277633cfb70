"""Expands `key=a,b` overrides into the cells of a study, validates each cell, and assigns it a run directory."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import product
from pathlib import Path

from muzero import config
from muzero.build import runs
from muzero.build.stored_runs import read_progress
from muzero.config import Config
from muzero.config.effects import BOOKKEEPING_PREFIXES
from muzero.errors import UserError
from muzero.formats import is_earlier_format
from muzero.report.atari import ATARI_SUITE_ENV_IDS, ATARI_SUITE_ID
from muzero.runtime.ranks import RankLayout
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.tracking import apply_wandb_variables
from muzero.storage import expand_user_path
from muzero.study.cache import compute_digest

MAX_CELLS = 1000
_TOP_LEVEL_COMMA_PATTERN = r",(?![^\[{(]*[\]})])"  # a comma outside brackets


@dataclass(frozen=True)
class GridCell:
    """One combination of a grid's values, which is trained as one run."""

    label: str  # the values of the varied keys, as key=value
    overrides: Sequence[str]
    settings: Config
    validation: runs.RunCheckResult

    @property
    def run_directory(self) -> RunDirectory:
        return RunDirectory(Path(str(self.settings.run.dir)))

    @property
    def log_path(self) -> Path:
        return self.run_directory.path.with_name(self.run_directory.path.name + ".log")

    def read_progress(self) -> float:
        """Return the fraction of the training budget that is spent. It is 1 only if the run has no work left."""
        return read_progress(self.run_directory, self.settings)


def plan_study(
    config_source: str, overrides: Sequence[str], imports: Sequence[str] = (), is_job_array: bool = False
) -> tuple[Path, list[GridCell]]:
    """Return the study's directory and its validated cells, without writing any file.

    Seeds vary slowest, so adding seeds does not change the index of an existing cell.

    Args:
        config_source: A preset or a config file.
        overrides: Each is `key=value`, or `key=a,b` for an axis of the grid.
        imports: The user modules that may be imported.
        is_job_array: Whether separate jobs train the cells. They must agree on the directory, so `run.dir` is required.
    """
    axes = _parse_axes(overrides)
    varied_keys = [key for key, values in axes.items() if len(values) > 1]
    load_config = partial(_load_cell_config, config_source, imports, varied_keys)
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    study_directory = _resolve_study_directory(load_config(points[0]).run.dir, is_job_array)

    cells_by_digest: dict[str, GridCell] = {}
    validation_by_arm: dict[str, runs.RunCheckResult] = {}
    unused_keys_by_point: list[dict[str, str]] = []
    for point in points:
        settings = load_config(point)
        label = _format_label(point, varied_keys)
        try:
            settings = _apply_study_defaults(settings, study_directory)
            arm_digest = compute_digest(config.get_experiment_values(settings))
            if arm_digest not in validation_by_arm:
                layout = RankLayout.from_settings(settings.trainer)
                validation_by_arm[arm_digest] = runs.check_run(settings, layout, study_directory)
            validation = validation_by_arm[arm_digest]
            unused_keys = config.find_unused_keys(settings, validation.spec)
        except UserError as error:
            raise UserError(f"in the cell {label}: {error}" if label else str(error)) from error
        unused_keys_by_point.append(unused_keys)
        used_values = {key: value for key, value in point.items() if config.get_schema_key(key) not in unused_keys}
        if used_values != point:
            settings = _apply_study_defaults(load_config(used_values), study_directory)
        cell = GridCell(_format_label(used_values, varied_keys), _format_overrides(used_values), settings, validation)
        cells_by_digest.setdefault(_compute_config_digest(settings), cell)

    _validate_axes_used(list(axes), unused_keys_by_point)
    return study_directory, list(_assign_run_directories(cells_by_digest, study_directory))


def _resolve_study_directory(run_dir: str | None, is_job_array: bool) -> Path:
    """Return the study's directory. `run_dir` is the value of the key `run.dir`."""
    if not run_dir and is_job_array:
        raise UserError("--cell needs run.dir, so that all the jobs train in one study directory.")
    path = expand_user_path(run_dir or f"runs/study-{datetime.now():%Y%m%d-%H%M%S}")
    if path.is_file() or RunDirectory(path).config_path.exists():
        raise UserError(
            f"run.dir must be a study directory, which holds one run per cell, but {path} is a file or a single run."
        )
    return path


def _validate_axes_used(keys: Sequence[str], unused_keys_by_point: Sequence[dict[str, str]]) -> None:
    """Reject the `keys` that are unused at every grid point. Each point maps its unused keys to the reason."""
    messages = []
    for key in keys:
        schema_key = config.get_schema_key(key)
        if all(schema_key in unused_keys for unused_keys in unused_keys_by_point):
            messages.append(f"{key} affects no cell: {unused_keys_by_point[0][schema_key]}.")
    if messages:
        raise UserError(" ".join(messages))


def _parse_axes(overrides: Sequence[str]) -> dict[str, list[str]]:
    """Return the distinct values of each key, with `seed` first."""
    axes: dict[str, list[str]] = {}
    for override in overrides:
        key, separator, text = override.partition("=")
        if not separator:
            raise UserError(f"'{override}' is not of the form key=value or key=a,b.")
        if key in axes:
            raise UserError(f"{key} is given twice. Give all its values at once, as in {key}=a,b.")
        if key.startswith(("run.", "wandb.")):  # a directory name or a list of tags may contain commas
            values = [text]
        else:
            values = [value.strip() for value in re.split(_TOP_LEVEL_COMMA_PATTERN, text)]
        if "" in values:
            raise UserError(f"'{override}' has an empty value. Leave no space after a comma.")
        if key == "env.id":
            values = [env_id for value in values for env_id in _expand_env_id(value)]
        if len(values) > 1 and key.startswith(BOOKKEEPING_PREFIXES) and key in config.KEY_TYPES:
            raise UserError(f"{key} affects no cell's training, so it takes a single value, got {text}.")
        axes[key] = list(dict.fromkeys(values))
    cell_count = math.prod(map(len, axes.values()))
    if cell_count > MAX_CELLS:
        raise UserError(f"this grid has {cell_count:,} cells, and the limit is {MAX_CELLS:,}.")
    return dict(sorted(axes.items(), key=lambda axis: axis[0] != "seed"))


def _expand_env_id(env_id: str) -> list[str]:
    return ATARI_SUITE_ENV_IDS if env_id == ATARI_SUITE_ID else [env_id]


def _format_overrides(point: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in point.items()]


def _format_label(point: dict[str, str], varied_keys: Sequence[str]) -> str:
    """Format the `varied_keys` of `point` as key=value, with `seed` last."""
    keys = sorted(point, key=lambda key: key == "seed")
    return " ".join(f"{key}={point[key]}" for key in keys if key in varied_keys)


def _load_cell_config(
    config_source: str, imports: Sequence[str], varied_keys: Sequence[str], point: dict[str, str]
) -> Config:
    try:
        return config.load_config(config_source, _format_overrides(point), imports)
    except UserError as error:
        label = _format_label(point, varied_keys)
        raise UserError(f"in the cell {label}: {error}" if varied_keys else str(error)) from error


def _apply_study_defaults(settings: Config, study_directory: Path) -> Config:
    """Resolve `settings`, and default to one device and to the study's W&B group.

    With one device per cell, a minute of training buys the same compute in a grid of any size.
    """
    if (settings.trainer.num_nodes or 1) > 1:
        raise UserError(
            f"trainer.num_nodes must be 1 in a study, got {settings.trainer.num_nodes}: a cell trains on one machine. "
            "Start larger runs with `muzero train`, then `muzero report`."
        )
    resolved = runs.resolve_config(settings)
    group = apply_wandb_variables(settings.wandb).group or study_directory.resolve().name
    return replace(
        resolved,
        trainer=replace(settings.trainer, devices=settings.trainer.devices or 1),
        wandb=replace(settings.wandb, group=group),
    )


def _compute_config_digest(settings: Config) -> str:
    return compute_digest(settings.seed, config.get_experiment_values(settings))


def _assign_run_directories(cells_by_digest: dict[str, GridCell], study_directory: Path) -> Iterator[GridCell]:
    """Yield each cell with its `run.dir` set. A stored run with the cell's config is reused, whatever its name."""
    config_paths = sorted(study_directory.glob("*/config.yaml"), reverse=True)
    stored_configs = {path.parent: config.load_stored_config(path) for path in config_paths}
    directory_by_digest = {_compute_config_digest(stored): directory for directory, stored in stored_configs.items()}
    names = {digest: _make_directory_name(cell.label) for digest, cell in cells_by_digest.items()}
    name_counts = Counter(names.values())
    for digest, cell in cells_by_digest.items():
        directory = study_directory / names[digest]
        settings = cell.settings
        earlier_format_digests = (
            _compute_config_digest(config.convert_to_stored_format(cell.settings, stored))
            for stored in stored_configs.values()
            if is_earlier_format(stored.format, cell.settings.format)
        )
        stored_directory = directory_by_digest.get(digest)
        if stored_directory is None:
            stored_directory = next(filter(None, map(directory_by_digest.get, earlier_format_digests)), None)
        if stored_directory is not None:
            directory = stored_directory
            settings = replace(
                stored_configs[directory], wandb=settings.wandb, checkpoint=settings.checkpoint, eval=settings.eval
            )
        elif directory in stored_configs or name_counts[names[digest]] > 1:
            directory = study_directory / f"{names[digest]}-{digest[:6]}"
        run_settings = replace(cell.settings.run, dir=str(directory.absolute()))
        yield replace(cell, settings=replace(settings, run=run_settings))


def _make_directory_name(label: str) -> str:
    """Shorten a cell's `label`: "algorithm=muzero train.unroll=5 seed=1" becomes "muzero-unroll-5-seed-1"."""
    short_label = re.sub(r"(algorithm|search\.policy|env\.id)=|\b[a-z]+\.(?=\w+=)", "", label)
    name = re.sub(r"[^a-z0-9_.]+", "-", short_label.lower())[-100:].strip("-.")
    return name if name and name != "report" else "run"
