"""Redistributes the replay shards of a checkpoint over a different number of ranks.

The old shards are concatenated, and the result is split into equal parts. No episode is split, so every position keeps
its frame stack and its targets.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.replay.buffer import ReplayBuffer
from muzero.replay.settings import ReplaySettings
from muzero.replay.trajectory import NO_ACTION, make_position_dtype


class _ShardSlice(NamedTuple):
    """A subset of a shard's episodes, oldest position first."""

    positions: np.ndarray
    previous: np.ndarray  # the predecessor's index into `positions`, or -1
    priority: np.ndarray
    age: np.ndarray  # as a fraction of the shard's size
    evicted_count: int  # the slice's proportional part of the positions that the shard had evicted


def reshard_buffer(
    load_shard: Callable[[int], ReplayBuffer],
    old_world_size: int,
    new_world_size: int,
    rank: int,
    settings: ReplaySettings,
) -> ReplayBuffer:
    """Return the replay shard of `rank` among `new_world_size` ranks.

    `load_shard(old_rank)` returns one of the `old_world_size` stored shards. The result's capacity exceeds
    `settings.capacity` if its positions would not otherwise fit.
    """
    first_old_rank = rank * old_world_size // new_world_size
    end_old_rank = -(-(rank + 1) * old_world_size // new_world_size)
    slices = []
    for old_rank in range(first_old_rank, end_old_rank):
        shard = load_shard(old_rank)
        start_fraction = rank * old_world_size / new_world_size - old_rank
        end_fraction = (rank + 1) * old_world_size / new_world_size - old_rank
        slices.append(_slice_shard(shard, start_fraction, end_fraction))
    offsets = np.cumsum([0, *(len(shard_slice.positions) for shard_slice in slices)])
    links = [
        np.where(shard_slice.previous < 0, -1, shard_slice.previous + offset)
        for shard_slice, offset in zip(slices, offsets[:-1], strict=True)
    ]
    order = np.argsort(-np.concatenate([shard_slice.age for shard_slice in slices]), kind="stable")
    previous_indices = _reindex_links(np.concatenate(links), order)

    max_link_distance = (np.arange(len(order)) - previous_indices).max(initial=0, where=previous_indices >= 0)
    required_capacity = len(order) + int(max_link_distance) * (shard.spec.frames - 1)
    buffer = ReplayBuffer(replace(settings, capacity=max(settings.capacity, required_capacity)), shard.spec)
    buffer.evicted_count = sum(shard_slice.evicted_count for shard_slice in slices)
    positions = np.concatenate([shard_slice.positions for shard_slice in slices])[order]
    indices = buffer.add_positions(positions, previous_indices)
    weights = np.concatenate([shard_slice.priority for shard_slice in slices])[order]
    buffer.update_priorities(indices[weights > 0], weights[weights > 0] ** (1 / (settings.priority_alpha or 1)))
    return buffer


def _slice_shard(shard: ReplayBuffer, start_fraction: float, end_fraction: float) -> _ShardSlice:
    """Shuffle the episodes over the interval [0, 1), and return those with a midpoint between the two fractions."""
    position_count = len(shard)
    first_index = shard.added_count - position_count
    local_indices = np.arange(position_count)  # relative to `first_index`
    rows = (first_index + local_indices) % shard.settings.capacity
    is_lost = shard.storage.lost_row_mask[rows]
    links = np.where(is_lost, -1, shard.storage["previous"][rows])
    local_previous = np.maximum(-1, links - first_index)
    local_previous[is_lost[local_previous]] = -1

    # Identify each episode by the local index of its first position, which pointer jumping finds.
    episode_ids = parents = np.where(local_previous < 0, local_indices, local_previous)
    while not np.array_equal(episode_ids, episode_ids[episode_ids]):
        episode_ids = episode_ids[episode_ids]
    # A position whose stack needs a missing frame cannot be sampled. It remains as history for later stacks.
    has_incomplete_stack = np.zeros(position_count, bool)
    for _ in range(shard.spec.frames - 1):
        has_incomplete_stack = has_incomplete_stack[parents] | ((links >= 0) & (local_previous < 0))
    actions = np.where(has_incomplete_stack | is_lost, NO_ACTION, shard.storage["action"][rows])

    shuffled_ids = np.argsort(rng.derive_keys(0, local_indices))
    episode_lengths = np.bincount(episode_ids, minlength=position_count)[shuffled_ids]
    midpoints = np.empty(position_count)
    midpoints[shuffled_ids] = (episode_lengths.cumsum() - episode_lengths / 2) / position_count
    can_be_sampled = np.bincount(episode_ids, actions != NO_ACTION, position_count) > 0
    is_episode_selected = (start_fraction <= midpoints) & (midpoints < end_fraction) & can_be_sampled
    selected_indices = np.flatnonzero(is_episode_selected[episode_ids])

    positions = np.zeros(len(selected_indices), make_position_dtype(shard.spec))
    for name in positions.dtype.names or ():
        positions[name] = shard.storage[name][rows[selected_indices]]
    positions["action"] = actions[selected_indices]
    return _ShardSlice(
        positions=positions,
        previous=_reindex_links(local_previous, selected_indices),
        priority=shard.storage["priority"][rows[selected_indices]],
        age=1 - selected_indices / position_count,
        evicted_count=(first_index + shard.evicted_count) * len(selected_indices) // max(1, position_count),
    )


def _reindex_links(previous_indices: np.ndarray, selected_indices: np.ndarray) -> np.ndarray:
    """Return the predecessor links of the selected positions, as indices into `selected_indices`, or -1."""
    new_indices = np.full(len(previous_indices) + 1, -1)  # a link of -1 indexes the extra last entry
    new_indices[selected_indices] = np.arange(len(selected_indices))
    return new_indices[previous_indices[selected_indices]]
