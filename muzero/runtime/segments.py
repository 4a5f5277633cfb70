"""The record of each segment of a run. Every start and every resume begins a segment."""

import platform
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import torch

from muzero import __version__, hardware
from muzero.runtime.checkpoints import Checkpoint
from muzero.runtime.ranks import RankContext
from muzero.runtime.run_directory import RunDirectory


def record_segment(
    run_directory: RunDirectory, start: Checkpoint | None, overrides: Sequence[str], context: RankContext
) -> None:
    """Append this segment's overrides, versions and hardware to segments.jsonl. All ranks call this together.

    `start` is the checkpoint that the segment resumes from, or None for a new run.
    """
    device_counts = Counter(context.all_gather(hardware.get_device_name(context.device)))
    if context.rank != 0:
        return
    layout = context.layout
    run_directory.append_segment(
        {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "step": start.step if start else 0,
            "overrides": list(overrides),
            "versions": {
                "muzero": __version__,
                "python": platform.python_version(),
                "torch": torch.__version__,
                **{name: version(name) for name in ("lightning", "numba", "numpy", "gymnasium")},
            },
            "hardware": {
                "accelerator": layout.accelerator,
                "ranks": layout.world_size,
                "threads": layout.thread_count,
                "nodes": layout.node_count,
                "devices": device_counts,
                "system": platform.system(),
            },
        }
    )
