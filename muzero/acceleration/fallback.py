"""The process-wide switch between accelerated and eager execution."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from muzero.messages import log_rank_zero


@dataclass
class ExecutionMode:
    """Whether compiled and captured functions are in use in this process."""

    is_eager: bool = False
    fallback_reason: str | None = None  # why a self-check failed, if one did
    setup_seconds: float = 0.0  # spent so far on compilation, capture and self-checks

    def fall_back(self, reason: str) -> None:
        """Run every function eagerly from now on, and log the first `reason`."""
        if self.fallback_reason is None:
            self.is_eager, self.fallback_reason = True, reason
            log_rank_zero(f"muzero: warning: falling back to eager execution, which is slower: {reason}")

    def reset(self) -> None:
        """Allow acceleration again, at the start of another run in the same process."""
        self.is_eager, self.fallback_reason = False, None

    @contextmanager
    def force_eager(self) -> Iterator[None]:
        """Bypass compilation inside the context, to compute a reference result."""
        previous, self.is_eager = self.is_eager, True
        try:
            yield
        finally:
            self.is_eager = previous


execution_mode = ExecutionMode()
