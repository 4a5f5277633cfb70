"""The checks of a run's config, environment, opponent and resources that precede training."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from muzero.build.agents import load_opponent
from muzero.build.custom_checks import check_custom_modules
from muzero.build.resources import MemoryEstimate, check_resources
from muzero.config import Config
from muzero.envs import EnvironmentSpec
from muzero.errors import UserError
from muzero.runtime.checkpoints import Checkpoint
from muzero.runtime.ranks import RankLayout
from muzero.runtime.tracking import resolve_wandb_mode
from muzero.sources.offline import summarize_dataset
from muzero.tasks import get_task


class RunCheckResult(NamedTuple):
    """What `check_run` determined about a valid run."""

    task_description: str
    spec: EnvironmentSpec
    memory: MemoryEstimate
    dataset_summary: str  # empty without an offline dataset


def check_run(settings: Config, layout: RankLayout, path: Path, checkpoint: Checkpoint | None = None) -> RunCheckResult:
    """Raise `UserError` if a run cannot train. This creates its environment, and writes nothing.

    Args:
        settings: The config of the whole run, not that of one rank.
        layout: The ranks that will train it.
        path: The run directory or its parent, for the check of disk space. It need not exist.
        checkpoint: The checkpoint to resume from, or None for a new run.
    """
    _check_settings(settings, layout.world_size)
    task = get_task(settings)
    task_description = task.check_env()
    spec = task.spec
    if checkpoint is None:
        task.check_new_run()
    if task.player_count == 2:
        load_opponent(settings, torch.device("cpu"))
    if settings.custom.get_module_names():
        check_custom_modules(settings, spec)
    restored_position_count = _count_restored_positions(checkpoint, layout.world_size) if checkpoint else 0
    memory = check_resources(settings.get_rank_config(layout.world_size), spec, layout, path, restored_position_count)
    dataset = task.open_archive()
    dataset_summary = "" if dataset is None else summarize_dataset(dataset, str(settings.data.name))
    return RunCheckResult(task_description, spec, memory, dataset_summary)


def _check_settings(settings: Config, world_size: int) -> None:
    resolve_wandb_mode(settings.wandb)
    env_steps, target_score = settings.train.env_steps, settings.train.stop_at
    if env_steps and env_steps < world_size:
        raise UserError(f"train.env_steps must allow each of the {world_size} ranks a step, got {env_steps}.")
    if settings.run.tensorboard and not find_spec("tensorboard"):
        raise UserError("run.tensorboard needs TensorBoard, an extra. Install it with `pip install tensorboard`.")
    if target_score is not None and not settings.eval.games:
        raise UserError("train.stop_at is a score in the run's evaluations, so eval.games cannot be 0.")
    if target_score is not None and get_task(settings).player_count == 2 and not 0 <= target_score <= 1:
        raise UserError(
            "for two players, train.stop_at is the fraction of the points against eval.opponent, from 0 to 1, "
            f"got {target_score:g}."
        )


def _count_restored_positions(checkpoint: Checkpoint, world_size: int) -> int:
    """Return the peak number of positions that one of `world_size` ranks holds while it loads `checkpoint`."""
    shard_sizes: list[int] = [rank_header["positions"] for rank_header in checkpoint.header["ranks"]]
    if len(shard_sizes) == world_size:
        return max(shard_sizes)
    # Resharding holds a whole old shard, and three copies of the new one.
    return max(shard_sizes) + 3 * sum(shard_sizes) // world_size
