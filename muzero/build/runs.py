"""The entry points that start and resume runs. Every check precedes the first write to the run directory."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from muzero import config
from muzero.build.components import train_rank
from muzero.build.run_checks import RunCheckResult, check_run
from muzero.build.run_plan import RunPlan, resolve_records_path
from muzero.build.run_resume import apply_stored_values, plan_resumed_run
from muzero.build.run_start import plan_new_run, resolve_config
from muzero.build.stored_runs import open_run_directory, read_progress
from muzero.config import Config
from muzero.errors import UserError, get_exit_status
from muzero.imports import require_trusted_modules
from muzero.messages import log_rank_zero
from muzero.runtime.cluster import open_launcher
from muzero.runtime.hooks import LightningHooks
from muzero.runtime.launcher import Launcher
from muzero.runtime.run_directory import RunDirectory
from muzero.secret_store import format_secret_option, secret_scope
from muzero.storage import expand_user_path
from muzero.tasks import get_task

__all__ = ["RunCheckResult", "RunOutcome", "check_run", "resolve_config", "resume_run", "start_run"]


class RunOutcome(NamedTuple):
    """Where a run is stored, and how its training ended."""

    run_directory: RunDirectory
    exit_status: int  # 0 unless a signal stopped the run before its budget was spent


def start_run(
    settings: Config,
    name: str,
    overrides: Sequence[str] = (),
    may_exist: bool = False,
    hooks: LightningHooks = LightningHooks(),
) -> RunOutcome:
    """Train a run until its budget is spent, or a signal or callback stops it.

    Args:
        settings: The complete config.
        name: The prefix of the new directory's name, if `run.dir` is not set.
        overrides: The `key=value` words of the command. They are only recorded: `settings` already includes them.
        may_exist: Whether to resume the run in `run.dir` if there is one, as `--continue` does.
        hooks: The user's Lightning callbacks and loggers.
    """
    hooks.validate_types()
    if may_exist:
        if not settings.run.dir:
            raise UserError("--continue needs run.dir, to know which run to continue.")
        run_directory = RunDirectory(expand_user_path(str(settings.run.dir)))
        if run_directory.config_path.is_file():
            update_config = partial(apply_stored_values, settings)
            return _execute_run(partial(plan_resumed_run, run_directory, update_config), overrides, hooks)
    return _execute_run(partial(plan_new_run, settings, name), overrides, hooks)


def resume_run(path: str, overrides: Sequence[str] = (), imports: Sequence[str] = ()) -> RunOutcome:
    """Continue the run in the directory `path` from its latest checkpoint.

    `overrides` are `key=value` changes to its config, and `imports` are the user's modules that it may import.
    """
    run_directory = open_run_directory(path)

    def update_config(stored: Config) -> Config:
        require_trusted_modules(stored.user_modules, [*imports, *config.list_named_modules(overrides)])
        return resolve_records_path(config.load_stored_config(run_directory.config_path, overrides))

    return _execute_run(partial(plan_resumed_run, run_directory, update_config), overrides)


def _execute_run(
    plan_run: Callable[[Launcher, ExitStack], RunPlan],
    overrides: Sequence[str],
    hooks: LightningHooks = LightningHooks(),
) -> RunOutcome:
    """Call `plan_run` on one rank, train on all ranks, and log the command that the user should run next."""
    with secret_scope(), open_launcher() as launcher, ExitStack() as locks:
        settings, run_directory, layout = launcher.run_once(partial(plan_run, launcher, locks))
        stop_signal = 0
        if layout:
            stop_signal = launcher.launch_ranks(partial(train_rank, settings, run_directory, overrides, hooks), layout)

        secret_keys = config.list_secret_keys(config.flatten_settings(settings))
        secret_options = "".join(f" {format_secret_option(key)}" for key in secret_keys)
        may_be_unfinished = stop_signal or hooks.callbacks
        if may_be_unfinished and not launcher.run_once(lambda: read_progress(run_directory, settings) >= 1):
            import_options = [f"--import={module}" for module in settings.user_modules]
            resume_arguments = shlex.join([str(run_directory.path), *import_options])
            log_rank_zero(f"Stopped and saved. Continue with `muzero resume {resume_arguments}{secret_options}`.")
            return RunOutcome(run_directory, get_exit_status(stop_signal))
        scoring_command = get_task(settings).get_scoring_command(str(run_directory.path))
        log_rank_zero(f"Finished. Try `{scoring_command}{secret_options}`.")
        return RunOutcome(run_directory, 0)
