"""Weights & Biases (W&B): a run that mirrors metrics.jsonl, models as artifacts, and a study's report."""

import os
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import platformdirs

from muzero.errors import UserError
from muzero.formats import Json
from muzero.messages import log_rank_zero
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.settings import WandbSettings

if TYPE_CHECKING:
    from wandb import Run

_TIMEOUT_SECONDS = 15  # for which training waits for W&B to start or to finish
_TIMEOUT_OPTIONS = {
    "login_timeout": _TIMEOUT_SECONDS,
    "init_timeout": _TIMEOUT_SECONDS,
    "finish_timeout": _TIMEOUT_SECONDS,
    "finish_timeout_raises": True,
}
_MODEL_FILE_NAME = "model.safetensors"  # in an artifact
_MODES = {"offline": "offline", "dryrun": "offline", "online": "online", "run": "online", "disabled": "disabled"}
# The environment variable that supplies each field of `WandbSettings`.
WANDB_VARIABLES = {
    "project": "WANDB_PROJECT",
    "entity": "WANDB_ENTITY",
    "name": "WANDB_NAME",
    "group": "WANDB_RUN_GROUP",
}


def generate_run_id() -> str:
    """Return a random W&B run id or, in a sweep, the id that the sweep's agent has chosen."""
    return (os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")) or secrets.token_hex(6)


def resolve_wandb_mode(settings: WandbSettings, default: str = "offline") -> str:
    """Return "offline", "online" or "disabled", from `settings.mode`, else WANDB_MODE, else `default`."""
    mode = settings.mode or os.environ.get("WANDB_MODE") or default
    if mode not in _MODES:
        raise UserError(f"WANDB_MODE cannot be '{mode}'. Choose offline, online or disabled.")
    return _MODES[mode]


def apply_wandb_variables(settings: WandbSettings) -> WandbSettings:
    """Return `settings` with unset fields filled from W&B's variables, so that a resume without them finds the run.

    A sweep's project and entity override even fields that are set, as they do in W&B itself.
    """
    for name, variable in WANDB_VARIABLES.items():
        is_set_by_sweep = os.environ.get("WANDB_SWEEP_ID") and name in ("project", "entity")
        if os.environ.get(variable) and (is_set_by_sweep or not getattr(settings, name)):
            settings = replace(settings, **{name: os.environ[variable]})  # type: ignore[arg-type]
    return settings


def _import_wandb() -> ModuleType:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # it would send telemetry even when offline
    import wandb

    return wandb


def _start_run(
    settings: WandbSettings, directory: Path, run_id: str, config: Json, options: Mapping[str, float]
) -> "Run":
    wandb = _import_wandb()
    settings = apply_wandb_variables(settings)
    is_online = resolve_wandb_mode(settings) == "online"
    return wandb.init(
        id=run_id,
        dir=directory.absolute(),  # W&B's service keeps the working directory that it started in
        mode="online" if is_online else "offline",
        resume="allow" if is_online else None,
        project=settings.project or "muzero",
        entity=settings.entity,
        name=settings.name or directory.resolve().name,
        group=settings.group,
        tags=settings.tags or None,
        config=config,
        allow_val_change=True,
        settings=wandb.Settings.model_validate({"console": "off", "silent": not is_online, **options}),
    )


def fetch_model(name: str) -> Path:
    """Download the artifact `name`, ENTITY/PROJECT/NAME:ALIAS, to the user's cache, and return its model file."""
    try:
        artifact = _import_wandb().Api().artifact(name, type="model")
        cache_directory = platformdirs.user_cache_path("muzero") / "wandb" / artifact.digest
        return Path(artifact.download(cache_directory), _MODEL_FILE_NAME)
    except Exception as error:
        raise UserError(f"cannot fetch {name} from W&B: {' '.join(str(error).split())}") from error


def log_report(settings: WandbSettings, report_directory: Path, tables: Mapping[str, Sequence[Json]]) -> None:
    """Log a study's `tables` and the SVG figures in `report_directory`, as a separate run in the study's group."""
    if resolve_wandb_mode(settings) == "disabled":
        return
    try:
        wandb = _import_wandb()
        report_settings = replace(settings, name=f"{settings.group}-report")
        with _start_run(report_settings, report_directory, secrets.token_hex(6), {}, _TIMEOUT_OPTIONS) as run:
            for name, rows in tables.items():
                if rows:
                    data = [list(row.values()) for row in rows]
                    run.summary[f"tables/{name}"] = wandb.Table(list(rows[0]), data, allow_mixed_types=True)
            for figure in report_directory.glob("*.svg"):
                run.summary[f"figures/{figure.stem}"] = wandb.Html(figure.read_text("utf-8"), data_is_not_path=True)
    except Exception as error:
        log_rank_zero(f"muzero: warning: the report is not in W&B, which failed: {error}")


class WandbRun:
    """The W&B run that mirrors `run_directory`. Every segment and every sync logs under the same `run_id`.

    `options` are passed to `wandb.Settings`.
    """

    def __init__(
        self, settings: WandbSettings, run_directory: RunDirectory, config: Json, run_id: str, **options: float
    ) -> None:
        self._run_directory = run_directory
        self._run_id = run_id
        self._run = _start_run(settings, run_directory.path, run_id, config, options)
        self._run.define_metric("*", step_metric="step")
        self._next_step = self._run.step

    def log_metrics(self, row: Json) -> bool:
        """Log `row` with the media and the final model of its step. Return False if W&B already has that step."""
        step = row["step"]
        if step < self._next_step:
            return False
        wandb, run_directory = _import_wandb(), self._run_directory
        media: Json = {}
        game_path = run_directory.get_sample_game_path(step)
        if game_path.exists():
            media["selfplay/sample_sgf"] = game_path.read_text(encoding="utf-8")
        video_path = run_directory.get_video_path(step)
        if video_path.exists():
            media["eval/video"] = wandb.Video(str(video_path), format="mp4")
        image_path = run_directory.get_image_path(step)
        if image_path.exists():
            media["selfplay/boards"] = wandb.Image(str(image_path))
        snapshot_path = run_directory.get_snapshot_path(step)
        if row["progress"] >= 1 and snapshot_path.exists():
            artifact = wandb.Artifact(f"model-{self._run_id}", "model", metadata={"step": step})
            artifact.add_file(str(snapshot_path), _MODEL_FILE_NAME, skip_cache=True, policy="immutable")  # no copy
            self._run.log_artifact(artifact)
        self._run.log(row | media, step=step, commit=True)
        return True

    def close(self) -> None:
        self._run.finish()


class WandbTracker:
    """Rank 0's `WandbRun` during training. After an error in W&B it warns and stops logging. Training continues."""

    def __init__(self, settings: WandbSettings, run_directory: RunDirectory, config: Json, run_id: str) -> None:
        self._run_directory = run_directory
        self._run: WandbRun | None = None
        if resolve_wandb_mode(settings) == "disabled":
            return
        with self._suppress_wandb_errors():
            self._run = WandbRun(settings, run_directory, config, run_id, **_TIMEOUT_OPTIONS)
            if resolve_wandb_mode(settings) == "online":  # a killed segment may not have sent its last rows
                for row in run_directory.read_metrics():
                    self._run.log_metrics(row)

    @property
    def is_active(self) -> bool:
        """Whether W&B is enabled and has not failed."""
        return self._run is not None

    def log_metrics(self, row: Json) -> None:
        if self._run:
            with self._suppress_wandb_errors():
                self._run.log_metrics(row)

    def close(self) -> None:
        if self._run:
            with self._suppress_wandb_errors():
                self._run.close()

    @contextmanager
    def _suppress_wandb_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None  # later rows would leave a gap that could never be filled
            log_rank_zero(
                f"muzero: warning: going on without W&B, which failed: {error}\n"
                f"`muzero sync {shlex.quote(str(self._run_directory.path))}` sends it what it has missed."
            )
