"""Planning a resumed run: validating the changes to its config, and logging their effects."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from muzero import config
from muzero.build.run_checks import check_run
from muzero.build.run_plan import RunPlan, choose_layout, resolve_records_path
from muzero.build.run_summary import log_run_summary
from muzero.build.stored_runs import check_config_unedited, read_progress, restore_model_file
from muzero.config import Config
from muzero.formats import is_earlier_format
from muzero.messages import log_rank_zero
from muzero.runtime.checkpoints import Checkpoint
from muzero.runtime.launcher import Launcher
from muzero.runtime.ranks import RankLayout
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.tracking import WANDB_VARIABLES


def apply_stored_values(settings: Config, stored: Config) -> Config:
    """Return `settings`, from a `--continue` command, with the values that `stored` resolved when the run started."""
    start_size = stored.selfplay.start_size if settings.train.init else settings.selfplay.start_size
    wandb_values = {name: getattr(settings.wandb, name) or getattr(stored.wandb, name) for name in WANDB_VARIABLES}
    wandb = replace(settings.wandb, **wandb_values)
    if is_earlier_format(stored.format, settings.format):  # an unchanged command keeps the run's original behaviour
        settings = config.convert_to_stored_format(settings, stored)
    if stored.data.min_support is None:  # the stored network has no behaviour policy
        settings = replace(settings, data=replace(settings.data, min_support=None))
    return replace(
        resolve_records_path(settings),
        run=replace(settings.run, dir=stored.run.dir),
        wandb=wandb,
        selfplay=replace(settings.selfplay, start_size=start_size),
    )


def plan_resumed_run(
    run_directory: RunDirectory, update_config: Callable[[Config], Config], launcher: Launcher, locks: ExitStack
) -> RunPlan:
    """Check that the run in `run_directory` can continue, and return its plan.

    `update_config` maps the stored config to the one to continue with. The directory's lock is added to `locks`.
    """
    locks.enter_context(run_directory.hold_lock())
    stored = config.load_stored_config(run_directory.config_path)
    settings = update_config(stored)
    checkpoint = run_directory.checkpoints.find_latest()
    check_config_unedited(run_directory, stored)
    config.check_resumable(stored, settings)
    if read_progress(run_directory, settings) >= 1:
        restore_model_file(run_directory, settings)
        _log_already_finished(settings, run_directory)
        return RunPlan(settings, run_directory, None)

    layout = choose_layout(settings, launcher, checkpoint.world_size if checkpoint else None)
    check_result = check_run(settings, layout, run_directory.path, checkpoint)
    if checkpoint:
        _log_resume_changes(stored, settings, run_directory, checkpoint, layout)
    else:
        run_directory.require_untrained()
    log_run_summary(settings, run_directory, layout, check_result)
    return RunPlan(settings, run_directory, layout)


def _log_already_finished(settings: Config, run_directory: RunDirectory) -> None:
    without_target_score = replace(settings, train=replace(settings.train, stop_at=None))
    if read_progress(run_directory, without_target_score) < 1:
        reason, keys = "reached its score", "train.stop_at"
    else:
        reason, keys = "spent its budget", "train.steps or train.minutes"
    log_rank_zero(f"{run_directory.path} has {reason}. To go on, give it a larger {keys}.")


def _log_resume_changes(
    stored: Config, updated: Config, run_directory: RunDirectory, checkpoint: Checkpoint, layout: RankLayout
) -> None:
    step, seconds = checkpoint.step, checkpoint.header["stamp"]["seconds"]
    if read_progress(run_directory, stored) >= 1:
        log_rank_zero(f"The finished model stays as {run_directory.path}@{step}.")
    if stored.train != updated.train:
        old_rate, new_rate = (settings.train.get_learning_rate(step, seconds) for settings in (stored, updated))
        log_rank_zero(f"At step {step} the learning rate goes from {old_rate:.3g} to {new_rate:.3g}.")
    if checkpoint.world_size != layout.world_size:
        old_batch_size, new_batch_size = (
            world_size * updated.get_rank_config(world_size).train.batch_size
            for world_size in (checkpoint.world_size, layout.world_size)
        )
        log_rank_zero(
            f"The replay of {checkpoint.world_size} rank(s) is dealt out to {layout.world_size}, and games in progress "
            f"start afresh. An update takes {new_batch_size} positions, where it took {old_batch_size}."
        )
