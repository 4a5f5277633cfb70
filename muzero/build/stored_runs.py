"""Reading a stored run's config and progress from whichever of its files are intact, and restoring its model."""

from contextlib import suppress
from dataclasses import replace

from muzero import config
from muzero.build.components import build_model_header
from muzero.build.evaluation_protocol import get_valid_counters
from muzero.config import Config
from muzero.errors import CorruptFileError, UserError
from muzero.formats import migrate_weights
from muzero.messages import log_rank_zero
from muzero.runtime.run_directory import RunDirectory
from muzero.storage import expand_user_path, load_arrays, save_arrays
from muzero.tasks import get_task

_EMA_WEIGHT_PREFIX = "weights/average."  # the stored name of the EMA network in a learner's file


def open_run_directory(path: str) -> RunDirectory:
    """Return the existing run directory at `path`, or raise `UserError` if that holds no run."""
    run_directory = RunDirectory(expand_user_path(path))
    if not run_directory.config_path.is_file():
        raise UserError(f"{path} is not a run directory: it has no {run_directory.config_path.name}.")
    return run_directory


def read_trained_config(run_directory: RunDirectory) -> Config | None:
    """Return the config in the header of the run's latest intact weights, or None if there are none.

    Unlike config.yaml, that copy has a checksum, and so cannot have been edited.
    """
    snapshot_paths = [run_directory.get_snapshot_path(step) for step in run_directory.list_snapshot_steps()[::-1]]
    learner_paths = [checkpoint.learner_path for checkpoint in run_directory.checkpoints.list_checkpoints()]
    for path in (run_directory.model_path, *learner_paths, *snapshot_paths):
        with suppress(CorruptFileError, KeyError):
            return config.from_dict(load_arrays(path)[1]["config"])
    return None


def check_config_unedited(run_directory: RunDirectory, settings: Config) -> None:
    """Raise `UserError` if `settings`, read from config.yaml, change a key that an override could not change."""
    if trained_config := read_trained_config(run_directory):
        try:
            config.check_resumable(replace(trained_config, run=settings.run), settings)
        except UserError as error:
            raise UserError(f"{run_directory.config_path} was edited, and {error}") from error


def read_progress(run_directory: RunDirectory, settings: Config) -> float:
    """Return the fraction of the budget in `settings` that the run has spent.

    It is 1 only once the last evaluation is done too. If the checkpoints were deleted, it comes from the model file.
    """
    if checkpoint := run_directory.checkpoints.find_latest():
        counters = get_valid_counters(checkpoint.header, settings)
        has_pending_metrics = bool(checkpoint.header["unlogged"])
    else:
        try:
            counters = get_valid_counters(load_arrays(run_directory.model_path)[1], settings)
        except (CorruptFileError, KeyError):
            return 0.0
        has_pending_metrics = False
    return min(settings.train.get_stored_progress(counters), 0.99 if has_pending_metrics else 1.0)


def restore_model_file(run_directory: RunDirectory, settings: Config) -> None:
    """Rewrite a missing or corrupt model file from the EMA weights in the latest checkpoint, if there is one."""
    try:
        load_arrays(run_directory.model_path)
    except CorruptFileError as error:
        checkpoint = run_directory.checkpoints.find_latest()
        if not checkpoint:
            return
        learner_state, learner_header = load_arrays(checkpoint.learner_path)
        weights = {
            name.removeprefix(_EMA_WEIGHT_PREFIX): array
            for name, array in migrate_weights(learner_state, learner_header).items()
            if name.startswith(_EMA_WEIGHT_PREFIX)
        }
        counters = get_valid_counters(learner_header, settings)
        model_header = build_model_header(settings, get_task(settings).spec)
        save_arrays(run_directory.model_path, weights, **model_header, stamp=counters)
        log_rank_zero(f"muzero: warning: {error} It has been restored from {checkpoint.path}.")
