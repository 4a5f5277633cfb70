"""Planning a new run: resolving its config, checking it, and creating its directory."""

from contextlib import ExitStack
from dataclasses import replace

from muzero import config
from muzero.build.model_names import build_pretrained_model
from muzero.build.run_checks import check_run
from muzero.build.run_plan import RunPlan, choose_layout, resolve_records_path
from muzero.build.run_summary import log_run_summary
from muzero.config import Config
from muzero.runtime.launcher import Launcher
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.tracking import apply_wandb_variables
from muzero.storage import expand_user_path, write_text
from muzero.tasks import get_task


def resolve_config(settings: Config) -> Config:
    """Return `settings` as a new run stores them.

    `data.records` becomes absolute. With `train.init`, `selfplay.start_size` is raised to the board size of the
    pretrained weights, which have nothing to learn on smaller boards.
    """
    settings = resolve_records_path(settings)
    if not settings.train.init:
        return settings
    pretrained_size = build_pretrained_model(settings, get_task(settings).spec, settings.train.init).settings.env.size
    start_size = settings.selfplay.start_size
    if start_size:
        start_size = max(start_size, pretrained_size)
    return replace(settings, selfplay=replace(settings.selfplay, start_size=start_size))


def plan_new_run(settings: Config, name: str, launcher: Launcher, locks: ExitStack) -> RunPlan:
    """Check a new run, then create its directory and write its config.

    `name` is the prefix of the directory's name if `run.dir` is not set. The directory's lock is added to `locks`.
    """
    settings.custom.require_classes()
    settings = replace(resolve_config(settings), wandb=apply_wandb_variables(settings.wandb))
    layout = choose_layout(settings, launcher)
    check_result = check_run(settings, layout, expand_user_path(settings.run.dir or "runs"))

    if settings.run.dir:
        run_directory = RunDirectory(expand_user_path(settings.run.dir))
    else:
        run_directory = RunDirectory.create_unique(name)
    run_directory.require_unused()
    run_directory.create_directory()
    locks.enter_context(run_directory.hold_lock())
    run_directory.require_unused()  # another process may have used it before the lock was acquired
    write_text(run_directory.config_path, config.to_yaml(config.to_stored_dict(settings, check_result.spec)))
    log_run_summary(settings, run_directory, layout, check_result)
    return RunPlan(settings, run_directory, layout)
