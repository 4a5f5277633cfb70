"""The layout of a run directory, and access to its metrics and segments."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from muzero.errors import UserError
from muzero.formats import Json
from muzero.messages import log_rank_zero
from muzero.runtime.checkpoints import CheckpointDirectory
from muzero.storage import write_text

_LOCK_FILE_NAME = ".lock"


@dataclass(frozen=True)
class RunDirectory:
    """The files of the run at `path`."""

    path: Path
    config_name: str = "config.yaml"  # an AlphaGo run uses another

    @classmethod
    def create_unique(cls, name: str) -> "RunDirectory":
        """Create an empty directory under runs/, named after `name` and the current time."""
        stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
        for attempt in count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            if not path.exists() and cls(path).create_directory(exist_ok=False):
                break
        return cls(path)

    def create_directory(self, exist_ok: bool = True) -> bool:
        """Create the directory and its parents. Return False if that fails because `path` exists."""
        try:
            self.path.mkdir(parents=True, exist_ok=exist_ok)
        except OSError as error:
            if self.path.exists():
                return False
            raise UserError(f"cannot create the run directory {self.path}: {error.strerror}.") from error
        return True

    def require_unused(self) -> None:
        """Raise `UserError` if `path` holds more than a process leaves that is killed before it writes the config."""
        ignored_names = {_LOCK_FILE_NAME, self.config_path.name + ".partial"}
        if self.path.is_file() or (self.path.exists() and {path.name for path in self.path.iterdir()} - ignored_names):
            command = f"muzero resume {shlex.quote(str(self.path))}"
            advice = f"continue it with `{command}`, or " if self.config_path.exists() else ""
            raise UserError(f"{self.path} already exists and is never overwritten: {advice}choose another run.dir.")

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Lock the directory against other processes. The operating system releases the lock if its holder dies."""
        lock = FileLock(self.path / _LOCK_FILE_NAME, timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise UserError(f"another process is using {self.path}.") from error
        try:
            yield
        finally:
            lock.release()

    @property
    def config_path(self) -> Path:
        return self.path / self.config_name

    @property
    def metrics_path(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def model_path(self) -> Path:
        return self.path / "model.safetensors"

    def get_snapshot_path(self, step: int) -> Path:
        return self.path / "snapshots" / f"step-{step}.safetensors"

    def list_snapshot_steps(self) -> list[int]:
        """Return the steps of the existing snapshots, in ascending order."""
        matches = (re.fullmatch(r"step-([0-9]+)\.safetensors", path.name) for path in self.path.glob("snapshots/*"))
        return sorted(int(match[1]) for match in matches if match)

    def back_up_later_snapshots(self, resume_step: int) -> Iterator[Path]:
        """Rename each snapshot after `resume_step`, which the resumed run would overwrite, and yield its new path."""
        for step in self.list_snapshot_steps():
            if step > resume_step:
                snapshot_path = self.get_snapshot_path(step)
                backup_paths = (snapshot_path.with_suffix(f".old-{number}.safetensors") for number in count(1))
                yield snapshot_path.rename(next(path for path in backup_paths if not path.exists()))

    def get_sample_game_path(self, step: int) -> Path:
        return self.path / "games" / f"step-{step}.sgf"

    def get_video_path(self, step: int) -> Path:
        return self.path / "games" / f"step-{step}.mp4"

    def get_image_path(self, step: int) -> Path:
        return self.path / "games" / f"step-{step}.png"

    def save_sample_game(self, step: int, sgf: str) -> None:
        path = self.get_sample_game_path(step)
        path.parent.mkdir(exist_ok=True)
        write_text(path, sgf)

    @property
    def checkpoints(self) -> CheckpointDirectory:
        return CheckpointDirectory(self.path / "checkpoints")

    def require_untrained(self) -> None:
        """Raise `UserError` if there are snapshots or metrics, which a start without a checkpoint would overwrite."""
        if self.list_snapshot_steps() or (self.metrics_path.exists() and self.metrics_path.stat().st_size):
            raise UserError(f"{self.path} has no intact checkpoint, and starting again would overwrite its model.")

    @property
    def segments_path(self) -> Path:
        return self.path / "segments.jsonl"

    def read_segments(self) -> list[Json]:
        """Return the record of each start and resume, oldest first."""
        return _read_rows(self.segments_path)

    def append_segment(self, segment: Json) -> None:
        _write_rows(self.segments_path, [*self.read_segments(), segment])

    def get_identity(self) -> tuple[str, int]:
        """Return the path and the inode. A renamed directory keeps its inode, and one restored in place its path."""
        return str(self.path.resolve()), self.path.stat().st_ino

    def has_identity(self, identity: Sequence[object] | None) -> bool:
        """Return whether `identity`, an earlier result of `get_identity` or None, matches. For a copy it does not."""
        if not identity:
            return True
        return any(stored == current for stored, current in zip(identity, self.get_identity(), strict=True))

    def append_metrics(self, row: Json) -> None:
        with self.metrics_path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def flush_metrics(self) -> None:
        """Force the appended rows of metrics to disk."""
        with self.metrics_path.open("ab") as file:
            os.fsync(file.fileno())

    def read_metrics(self, max_step: float = math.inf) -> list[Json]:
        """Return the rows of metrics up to and including `max_step`."""
        return [row for row in _read_rows(self.metrics_path) if row["step"] <= max_step]

    def truncate_metrics(self, step: int) -> None:
        """Delete the rows after `step`. A killed run logged them after its checkpoint, and will log them again."""
        _write_rows(self.metrics_path, self.read_metrics(step))


def _read_rows(path: Path) -> list[Json]:
    """Return the rows of a JSON Lines file, if it exists. Damaged lines are skipped with a warning."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    rows = []
    for line in lines:
        with suppress(ValueError, TypeError, KeyError):
            row = json.loads(line)
            if row["step"] >= 0:
                rows.append(row)
    damaged_count = sum(bool(line.strip()) for line in lines) - len(rows)
    if damaged_count:
        log_rank_zero(
            f"muzero: warning: leaving out {damaged_count} line(s) of {path}, which are cut short or damaged."
        )
    return rows


def _write_rows(path: Path, rows: list[Json]) -> None:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
