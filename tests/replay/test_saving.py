"""Saving the replay buffer in blocks, and resharding it for a different number of ranks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from helpers import copy_replay_columns, sample_numpy_batch
from muzero.envs import EnvironmentSpec, InputSpec
from muzero.replay import NO_ACTION, ReplayBuffer, ReplaySettings, make_transitions, reshard_buffer

SPEC = EnvironmentSpec((InputSpec("", (1,), "float32"),), 2, frames=3)
ENV_COUNT = 8


def add_random_steps(buffer, generator, step_count, frame_offset=0):
    """Add interleaved episodes that end at random. Every position has a unique frame."""
    previous_indices = np.full(ENV_COUNT, -1)
    for _ in range(step_count):
        labels = frame_offset + buffer.added_count + np.arange(ENV_COUNT, dtype=np.float32)
        frames = labels[:, None, None].repeat(3, 1)
        is_terminal = generator.random(ENV_COUNT) < 0.1
        reward, value = generator.random(ENV_COUNT), generator.random(ENV_COUNT)
        fields = {"discount": 0.9 * ~is_terminal, "reward": reward, "next_value": value}
        positions = make_transitions(SPEC, frames, np.ones((ENV_COUNT, 2), bool), **fields)
        previous_indices = np.where(is_terminal, -1, buffer.add_positions(positions, previous_indices))


def copy_blocks(blocks):
    return {name: {column: rows.copy() for column, rows in block.items()} for name, block in blocks.items()}


@given(
    st.lists(st.sampled_from(["add_positions", "update_targets", "update_priorities", "save"]), max_size=12),
    st.integers(0, 99),
)
def test_incrementally_saved_blocks_restore_the_whole_buffer(operations, seed):
    settings, generator = ReplaySettings(capacity=3100, warmup=1, priority_alpha=0.6), np.random.default_rng(seed)
    buffer, saved_blocks = ReplayBuffer(settings, SPEC), {}
    for operation in ["add_positions", *operations, "save"]:
        indices = generator.integers(max(1, buffer.added_count), size=2)
        if operation == "add_positions":
            add_random_steps(buffer, generator, generator.integers(1, 200))
        elif operation == "update_targets":
            buffer.update_targets(indices, generator.random(2), value=generator.random(2))
        elif operation == "update_priorities":
            buffer.update_priorities(indices, generator.random(2))
        else:
            saved_blocks |= copy_blocks(buffer.storage.pop_dirty_blocks(len(buffer)))
    restored = ReplayBuffer.from_state_dict(settings, SPEC, buffer.state_dict(), saved_blocks.items())
    np.testing.assert_equal(copy_replay_columns(restored), copy_replay_columns(buffer))
    np.testing.assert_equal(
        *(sample_numpy_batch(source, 50, 2, np.random.default_rng(0)) for source in (restored, buffer))
    )
    assert not restored.storage.pop_dirty_blocks(len(buffer))


def test_updating_targets_rewrites_no_frames():
    buffer = ReplayBuffer(ReplaySettings(capacity=3100, warmup=1), SPEC)
    add_random_steps(buffer, np.random.default_rng(0), 300)
    buffer.storage.pop_dirty_blocks(len(buffer))
    buffer.update_targets(np.array([1500]), np.ones(1), value=np.ones(1))
    assert list(buffer.storage.pop_dirty_blocks(len(buffer))) == ["targets-1024"]


def get_samples_by_frame(buffer):
    """Return each position's frame stack, targets and priority, keyed by its newest frame."""
    rows = np.flatnonzero(buffer.storage["priority"])
    buffer.sample_rows = lambda *arguments: (rows, np.ones(len(rows)))
    batch = sample_numpy_batch(buffer, len(rows), 2, np.random.default_rng(0))
    samples = np.c_[batch.observation[:, :, 0], batch.value, batch.reward, buffer.storage["priority"][rows].round(9)]
    return {row[2]: row.tolist() for row in samples}


@given(
    old_world_size=st.integers(1, 4),
    new_world_size=st.integers(1, 5),
    step_count=st.sampled_from([3, 60, 190]),
    seed=st.integers(0, 99),
)
def test_resharding_keeps_every_position_with_its_frames_targets_and_priority(
    old_world_size, new_world_size, step_count, seed
):
    settings, generator = ReplaySettings(1000, warmup=1, window=1, priority_alpha=0.5), np.random.default_rng(seed)
    old_shards = [ReplayBuffer(settings, SPEC) for _ in range(old_world_size)]
    for rank, buffer in enumerate(old_shards):
        add_random_steps(buffer, generator, step_count, frame_offset=10_000 * rank)
        buffer.update_priorities(np.arange(buffer.added_count), generator.random(buffer.added_count))
    new_shards = [
        reshard_buffer(old_shards.__getitem__, old_world_size, new_world_size, rank, settings)
        for rank in range(new_world_size)
    ]
    expected_samples, actual_samples = (
        {frame: row for buffer in shards for frame, row in get_samples_by_frame(buffer).items()}
        for shards in (old_shards, new_shards)
    )
    assert {frame: actual_samples[frame] for frame in expected_samples} == expected_samples
    assert len(actual_samples) == sum(
        (copy_replay_columns(buffer)["action"] != NO_ACTION).sum() for buffer in new_shards
    )
    # The oldest positions were outside the window, as history for frame stacks.
    assert len(actual_samples) <= len(expected_samples) + old_world_size * 2 * ENV_COUNT
    assert np.ptp([len(buffer) for buffer in new_shards]) <= 2 * min(step_count, 100)


def test_window_counts_positions_played_before_resharding():
    settings = ReplaySettings(capacity=1000, warmup=1, window=0.5)
    buffer = ReplayBuffer(settings, EnvironmentSpec((InputSpec("", (1,), "float32"),), 2))
    for _ in range(160):
        buffer.add_trajectory(make_transitions(buffer.spec, np.zeros((10, 1, 1), np.float32), np.ones((10, 2), bool)))
    assert (
        [reshard_buffer(lambda rank: buffer, 1, 2, rank, settings).window_size for rank in (0, 1)]
        == [400, 400]
        == [buffer.window_size / 2] * 2
    )
