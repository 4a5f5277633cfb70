"""Settings of the interpreter and of OpenMP that must be made before torch is imported."""

import gc
import os

_GC_THRESHOLD = 50_000  # net allocations between two collections of the youngest generation
_OPENMP_SPIN_COUNT = 100  # at 3,000, two threads beside a busy process still took twice the time of one


def tune_garbage_collector() -> None:
    """Collect less often. At the default threshold, collections take a seventh of the time to import torch."""
    gc.set_threshold(_GC_THRESHOLD)


def limit_openmp_spinning() -> None:
    """Make idle OpenMP threads sleep soon, unless the user has chosen how they wait.

    By default they spin for milliseconds. Beside other work, that keeps the core from the thread that they wait for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_OPENMP_SPIN_COUNT))
