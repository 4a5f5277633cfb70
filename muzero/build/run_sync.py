"""Uploading a stored run's metrics to W&B."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from muzero import config
from muzero.build.stored_runs import open_run_directory
from muzero.errors import MuZeroError, UserError
from muzero.runtime.tracking import WandbRun, resolve_wandb_mode


def sync_run(path: str, overrides: Sequence[str]) -> int:
    """Log the metrics of the run in `path` that W&B lacks, up to the latest checkpoint, and return the row count.

    `overrides` are `key=value` changes to the `wandb` section.
    """
    run_directory = open_run_directory(path)
    for override in overrides:
        if not override.startswith("wandb."):
            raise UserError(f"`muzero sync` takes only wandb.* keys, got {override.partition('=')[0]}.")
    settings = config.load_stored_config(run_directory.config_path, ["wandb.mode=null", *overrides])
    mode = resolve_wandb_mode(settings.wandb, "online")
    if mode == "disabled":
        raise UserError("W&B is disabled. `muzero sync` needs wandb.mode=online or offline.")
    checkpoint = run_directory.checkpoints.find_latest()
    if not checkpoint:
        raise UserError(f"{path} has no checkpoint.")
    rows = run_directory.read_metrics(checkpoint.logged_step)  # a resume may replace later rows
    try:
        wandb_settings = replace(settings.wandb, mode=mode)
        run_id = checkpoint.header["run_id"]
        with closing(WandbRun(wandb_settings, run_directory, config.to_stored_dict(settings), run_id)) as wandb_run:
            return sum(map(wandb_run.log_metrics, rows))
    except Exception as error:
        raise MuZeroError(f"W&B failed: {error}") from error
