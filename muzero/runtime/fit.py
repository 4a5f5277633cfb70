"""Training one segment of a run, from a start or resume until it stops, with its outputs connected."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from lightning.pytorch.loggers import Logger, TensorBoardLogger

from muzero.formats import Json
from muzero.messages import log_rank_zero
from muzero.runtime.checkpointer import Checkpointer
from muzero.runtime.checkpoints import Checkpoint
from muzero.runtime.hooks import LightningHooks
from muzero.runtime.lightning_trainer import run_lightning
from muzero.runtime.progress import ProgressBar
from muzero.runtime.ranks import RankContext
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.settings import CheckpointSettings, WandbSettings
from muzero.runtime.tracking import WandbTracker
from muzero.storage import write_atomically
from muzero.training.selfplay_loop import SelfPlayLoop


def train_segment(
    checkpointer: Checkpointer,
    checkpoint_settings: CheckpointSettings,
    wandb_settings: WandbSettings,
    hooks: LightningHooks,
    context: RankContext,
) -> None:
    """Train `checkpointer.training_state` on this rank until the budget is spent or a stop signal arrives."""
    state, run_directory = checkpointer.training_state, checkpointer.run_directory
    start = checkpointer.checkpoint or checkpointer.save_checkpoint()
    if context.synchronize_stop_request():
        return
    with ExitStack() as stack:
        writer = _RunDirectoryWriter(checkpointer, checkpoint_settings.seconds)
        if context.rank == 0:
            _rewind_run_directory(run_directory, start)
            config = checkpointer.header["config"]
            tracker = WandbTracker(wandb_settings, run_directory, config, checkpointer.run_id)
            stack.callback(tracker.close)
            progress_bar = ProgressBar(state.learner.progress)
            stack.callback(progress_bar.close)
            loggers = list(hooks.loggers)
            for logger in loggers:
                logger.log_hyperparams(config)
            if config["run"]["tensorboard"]:  # `purge_step` drops what a killed run logged after its checkpoint
                loggers.append(
                    TensorBoardLogger(run_directory.path, "tensorboard", "", purge_step=start.logged_step + 1)
                )
            for logger in loggers:
                stack.callback(logger.finalize, "success")
            writer.sinks = _MetricSinks(tracker, progress_bar, loggers)
        loop = SelfPlayLoop(state, writer)
        if loop.run_pending_evaluation():
            run_lightning(loop, context, hooks)


def _rewind_run_directory(run_directory: RunDirectory, start: Checkpoint) -> None:
    """Remove or back up what an earlier segment wrote after the checkpoint `start`."""
    run_directory.checkpoints.remove_incomplete(start)
    for path in run_directory.back_up_later_snapshots(start.step):
        log_rank_zero(f"A snapshot that is later than the checkpoint stays as {path}.")
    run_directory.truncate_metrics(start.logged_step)


class _MetricSinks(NamedTuple):
    tracker: WandbTracker
    progress_bar: ProgressBar
    loggers: list[Logger]


@dataclass
class _RunDirectoryWriter:
    """The `RunWriter` of a run directory."""

    checkpointer: Checkpointer
    checkpoint_interval_seconds: float
    sinks: _MetricSinks | None = None  # None except on rank 0

    def is_checkpoint_due(self) -> bool:
        return perf_counter() - self.checkpointer.saved_at >= self.checkpoint_interval_seconds

    def save_checkpoint(self) -> None:
        self.checkpointer.save_checkpoint()

    def save_snapshot(self) -> None:
        """Save the model, the latest self-play game and, for W&B, an image of the self-play environments."""
        state, run_directory = self.checkpointer.training_state, self.checkpointer.run_directory
        actor, step = state.actor, state.learner.step
        self.checkpointer.save_model(run_directory.get_snapshot_path(step))
        if self.sinks is None:
            return
        if actor.latest_transcript:
            run_directory.save_sample_game(step, actor.latest_transcript)
        png = state.render_image(actor.agent, actor.env) if self.sinks.tracker.is_active else None
        if png:
            image_path = run_directory.get_image_path(step)
            image_path.parent.mkdir(exist_ok=True)
            with write_atomically(image_path) as temporary_path:
                temporary_path.write_bytes(png)

    def get_video_path(self) -> Path | None:
        """Return a path only on rank 0, and only for the run's final evaluation."""
        learner = self.checkpointer.training_state.learner
        if self.sinks is None or learner.progress < 1:
            return None
        return self.checkpointer.run_directory.get_video_path(learner.step)

    def show_warmup(self, position_count: int, target_count: int) -> None:
        if self.sinks:
            self.sinks.progress_bar.show_warmup(position_count, target_count)

    def log_metrics(self, row: Json, evaluation_summary: str | None) -> None:
        if self.sinks:
            self.checkpointer.run_directory.append_metrics(row)
            self.sinks.tracker.log_metrics(row)
            for logger in self.sinks.loggers:
                logger.log_metrics(row, row["step"])
            self.sinks.progress_bar.show_metrics(row, evaluation_summary)
