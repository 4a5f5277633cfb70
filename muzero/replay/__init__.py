"""The replay buffer: a bounded store of positions, from which batches are sampled with their training targets."""

from muzero.replay.batches import sample_batch
from muzero.replay.buffer import ReplayBuffer
from muzero.replay.reanalysed_cache import NUM_NEGATIVES
from muzero.replay.reshard import reshard_buffer
from muzero.replay.settings import ReplaySettings
from muzero.replay.trajectory import (
    NO_ACTION,
    OWNERSHIP_SCALE,
    Batch,
    HostBatch,
    join_columns,
    make_position_dtype,
    make_transitions,
    split_columns,
)

__all__ = [
    "NO_ACTION",
    "NUM_NEGATIVES",
    "OWNERSHIP_SCALE",
    "Batch",
    "HostBatch",
    "ReplayBuffer",
    "ReplaySettings",
    "join_columns",
    "make_position_dtype",
    "make_transitions",
    "reshard_buffer",
    "sample_batch",
    "split_columns",
]
