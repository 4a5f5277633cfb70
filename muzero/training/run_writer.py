"""The outputs of the training loop: checkpoints, snapshots and metrics. `muzero.runtime.fit` implements them."""

from pathlib import Path
from typing import Protocol

from muzero.formats import Json


class SupportsCheckpointing(Protocol):
    """The only output that every `TrainingLoop` needs."""

    def is_checkpoint_due(self) -> bool:
        """Return whether the checkpoint interval has elapsed on this rank's clock."""

    def save_checkpoint(self) -> None:
        """Save everything that a resume needs. All ranks call this together."""


class RunWriter(SupportsCheckpointing, Protocol):
    """The outputs of a `SelfPlayLoop`."""

    def save_snapshot(self) -> None:
        """Save the target network's weights in a file that, unlike a checkpoint, is never pruned."""

    def get_video_path(self) -> Path | None:
        """Return where this rank records the current evaluation, or None if it records no video."""

    def show_warmup(self, position_count: int, target_count: int) -> None:
        """Show how many of the `replay.warmup` positions this rank has collected."""

    def log_metrics(self, row: Json, evaluation_summary: str | None) -> None:
        """Log an iteration's metrics. `evaluation_summary` is None unless the iteration ended with an evaluation."""
