"""The plan of a run, and the planning steps that new and resumed runs share."""

from dataclasses import replace
from typing import NamedTuple

from muzero.build.placement import choose_device
from muzero.config import Config
from muzero.messages import log_rank_zero
from muzero.runtime.launcher import Launcher
from muzero.runtime.ranks import RankLayout
from muzero.runtime.run_directory import RunDirectory
from muzero.storage import expand_user_path


class RunPlan(NamedTuple):
    """A checked run that is ready to launch."""

    settings: Config
    run_directory: RunDirectory
    layout: RankLayout | None  # None if the run is already finished


def choose_layout(settings: Config, launcher: Launcher, max_world_size: int | None = None) -> RankLayout:
    """Return the device type, ranks and threads of a run, and log the reason for an automatic choice of device.

    `max_world_size` limits the number of ranks where `trainer.devices` leaves it open.
    """
    trainer = settings.trainer
    if launcher.can_choose_world_size:
        trainer, reason = choose_device(settings, max_world_size)
        if reason:
            log_rank_zero(reason)
    return launcher.resolve_layout(trainer, max_world_size)


def resolve_records_path(settings: Config) -> Config:
    """Return `settings` with an absolute `data.records`, so that a resume works from any working directory."""
    path = settings.data.records
    return replace(settings, data=replace(settings.data, records=path and str(expand_user_path(path).absolute())))
