"""Logging a run's status messages."""

import sys
from contextlib import suppress

import torch.distributed as dist


def log_rank_zero(message: str) -> None:
    """Print `message` to stderr on rank 0 only, so that it appears once however many ranks call this."""
    if not dist.is_initialized() or dist.get_rank() == 0:
        with suppress(OSError):  # a closed stderr must not prevent the checkpoint that follows
            print(message, file=sys.stderr, flush=True)
