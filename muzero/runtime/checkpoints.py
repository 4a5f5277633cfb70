"""The files of checkpoints: their layout, verification and deletion. `checkpointer` writes their contents.

Every rank writes its files, and then rank 0 writes the learner file, which lists them: a checkpoint is complete once
that file exists. Replay buffers are stored in blocks beside the checkpoints, which share any unchanged block.
No file of an existing checkpoint is ever rewritten.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from muzero.errors import CorruptFileError
from muzero.formats import Json
from muzero.messages import log_rank_zero
from muzero.runtime.ranks import RankContext
from muzero.storage import fsync_directory, load_arrays


@dataclass(frozen=True, order=True)
class Checkpoint:
    """The paths of one checkpoint's files. Checkpoints sort from oldest to newest."""

    sequence_number: int  # increases with every save, whereas the step may not
    step: int
    root: Path
    damaged_paths: frozenset[Path] = field(default=frozenset(), compare=False)  # among its shards and replay blocks

    @property
    def path(self) -> Path:
        return self.root / f"{self.sequence_number}-step-{self.step}"

    @property
    def learner_path(self) -> Path:
        return self.path / "learner.safetensors"

    def get_shard_path(self, rank: int) -> Path:
        """Return the file with the state of `rank`'s data sources."""
        return self.path / f"rank-{rank}.safetensors"

    def get_block_path(self, rank: int, name: str, sequence_number: int) -> Path:
        """Return the file of `rank`'s replay block `name`, as the checkpoint with `sequence_number` wrote it."""
        return self.root / "replay" / f"{sequence_number}-rank-{rank}-{name}.safetensors"

    @cached_property
    def header(self) -> Json:
        return load_arrays(self.learner_path)[1]

    @property
    def world_size(self) -> int:
        """The number of ranks that wrote it."""
        return len(self.header["ranks"])

    @property
    def logged_step(self) -> int:
        """The last step whose row of metrics can have been logged before this checkpoint was saved."""
        return self.step - 1 if self.header["unlogged"] else self.step

    def get_block_paths(self, rank: int) -> dict[str, Path]:
        """Return the file of each replay block of `rank`, by the block's name."""
        return {
            name: self.get_block_path(rank, name, sequence_number)
            for name, sequence_number in self.header["ranks"][rank]["blocks"].items()
        }


@dataclass(frozen=True)
class CheckpointDirectory:
    """Finds, creates and deletes the checkpoints under `root`."""

    root: Path

    def list_checkpoints(self) -> list[Checkpoint]:
        """Return all checkpoints, newest first, including incomplete and damaged ones."""
        matches = (re.fullmatch("([0-9]+)-step-([0-9]+)", path.name) for path in self.root.glob("*"))
        return sorted((Checkpoint(int(match[1]), int(match[2]), self.root) for match in matches if match), reverse=True)

    def _iterate_readable(self) -> Iterator[Checkpoint]:
        for checkpoint in self.list_checkpoints():
            with suppress(CorruptFileError):
                if checkpoint.header:
                    yield checkpoint

    def find_latest(self) -> Checkpoint | None:
        """Return the newest checkpoint whose learner file is readable. Its other files are not checked."""
        return next(self._iterate_readable(), None)

    def find_resumable(self, context: RankContext) -> Checkpoint | None:
        """Return the newest intact checkpoint or, if there is none, the newest whose learner file is intact.

        All ranks call this together, and each verifies a part of the files.
        """
        damaged_checkpoints: list[tuple[Checkpoint, dict[Path, str]]] = []
        for checkpoint in context.all_gather(self.list_checkpoints())[0]:
            errors = _verify_checkpoint(checkpoint, context)
            if not errors:
                for newer, newer_errors in damaged_checkpoints:
                    causes = " ".join(newer_errors.values())
                    log_rank_zero(f"muzero: warning: skipping the checkpoint {newer.path}: {causes}")
                return checkpoint
            damaged_checkpoints.append((checkpoint, errors))
        for checkpoint, errors in damaged_checkpoints:
            log_rank_zero(f"muzero: warning: {' '.join(errors.values())}")
            if checkpoint.learner_path not in errors:
                return replace(checkpoint, damaged_paths=frozenset(errors))
        return None

    def create_checkpoint(self, step: int) -> Checkpoint:
        """Create the empty directory of the next checkpoint, for the learner's `step`."""
        last_number = max((checkpoint.sequence_number for checkpoint in self.list_checkpoints()), default=0)
        checkpoint = Checkpoint(last_number + 1, step, self.root)
        checkpoint.path.mkdir(parents=True)
        (self.root / "replay").mkdir(exist_ok=True)
        fsync_directory(self.root)
        return checkpoint

    def remove_incomplete(self, start: Checkpoint) -> None:
        """Delete the files of failed saves after `start`, which may be what has filled the disk.

        Replay blocks up to those of `start` may be in use, and are kept.
        """
        for checkpoint in self.list_checkpoints():
            if checkpoint > start and not checkpoint.learner_path.exists():
                for path in self.root.glob(f"replay/{checkpoint.sequence_number}-*"):
                    path.unlink()
                shutil.rmtree(checkpoint.path)

    def prune_checkpoints(self, latest: Checkpoint, parent: Checkpoint | None) -> None:
        """Delete all checkpoints but `latest` and one from an earlier step, a fallback in case `latest` is damaged.

        `parent` is the checkpoint that the run last saved or resumed from. The fallback is no newer than that.
        """
        retained = [latest]
        if parent:
            for checkpoint in self._iterate_readable():
                if checkpoint <= parent and checkpoint.step < latest.step:
                    retained.append(checkpoint)
                    break
        for checkpoint in self.list_checkpoints():
            if checkpoint not in retained:
                checkpoint.learner_path.unlink(missing_ok=True)
                shutil.rmtree(checkpoint.path)
        referenced_paths = {
            path
            for checkpoint in retained
            for rank in range(checkpoint.world_size)
            for path in checkpoint.get_block_paths(rank).values()
        }
        for path in set((self.root / "replay").iterdir()) - referenced_paths:
            path.unlink()


def _verify_checkpoint(checkpoint: Checkpoint, context: RankContext) -> dict[Path, str]:
    """Return the error message of each damaged file of `checkpoint`. All ranks get the same result."""
    local_errors = _find_damaged_files([checkpoint.learner_path])
    if not local_errors:
        for rank in range(context.rank, checkpoint.world_size, context.world_size):
            paths = [checkpoint.get_shard_path(rank), *checkpoint.get_block_paths(rank).values()]
            local_errors |= _find_damaged_files(paths)
    return {path: message for errors in context.all_gather(local_errors) for path, message in errors.items()}


def _find_damaged_files(paths: Iterable[Path]) -> dict[Path, str]:
    errors = {}
    for path in paths:
        try:
            load_arrays(path)
        except CorruptFileError as error:
            errors[path] = str(error)
    return errors
