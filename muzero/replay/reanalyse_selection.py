"""Selects the positions of the replay buffer that Reanalyse searches again."""

import numpy as np

from muzero.replay.buffer import ReplayBuffer
from muzero.replay.trajectory import NO_ACTION


def get_next_reanalyse_indices(buffer: ReplayBuffer, position_count: int) -> np.ndarray:
    """Return the next `position_count` indices of a cyclic sweep over the window, and advance the buffer's cursor."""
    offsets = max(0, buffer.reanalyse_cursor - buffer.oldest_index) + np.arange(position_count)
    indices = buffer.oldest_index + offsets % buffer.window_size
    buffer.reanalyse_cursor = int(indices[-1]) + 1
    return indices


def sample_sequences(
    buffer: ReplayBuffer,
    position_count: int,
    sequence_length: int,
    generator: np.random.Generator,
    reward_sequence_fraction: float = 0.0,
) -> np.ndarray:
    """Return `position_count` indices, as sequences of `sequence_length` consecutive positions from random starts.

    A sequence that reaches the end of its trajectory continues at the start of a random one, so that all positions
    are equally likely. If the expected fraction of sequences with a nonzero reward is below
    `reward_sequence_fraction`, the shortfall is made up with sequences that lead up to a reward.
    """
    storage = buffer.storage
    window_rows = np.arange(buffer.oldest_index, buffer.added_count) % buffer.settings.capacity
    action_rows = window_rows[storage["action"][window_rows] != NO_ACTION]
    is_trajectory_start = np.isin(action_rows, storage["successor"][action_rows], invert=True, kind="table")
    trajectory_start_rows = action_rows[is_trajectory_start]

    sequence_count = -(-position_count // sequence_length)
    first_rows = buffer.sample_uniform_rows(sequence_count, generator)
    reward_rows = action_rows[storage["reward"][action_rows] != 0] if reward_sequence_fraction else action_rows[:0]
    if len(reward_rows):
        expected_fraction = sequence_length * len(reward_rows) / len(action_rows)
        missing_count = round(sequence_count * (reward_sequence_fraction - expected_fraction))
        if missing_count > 0:
            steps_before_reward = generator.integers(sequence_length // 2, sequence_length, missing_count)
            sampled_reward_rows = generator.choice(reward_rows, missing_count)
            first_rows[:missing_count] = _get_earlier_rows(buffer, sampled_reward_rows, steps_before_reward)

    rows_by_step = [first_rows]
    for _ in range(sequence_length - 1):
        successor_rows = storage["successor"][rows_by_step[-1]]
        restart_rows = generator.choice(trajectory_start_rows, len(successor_rows))
        rows_by_step.append(np.where(successor_rows >= 0, successor_rows, restart_rows))
    return buffer.get_indices(np.stack(rows_by_step, 1).ravel()[:position_count])


def _get_earlier_rows(buffer: ReplayBuffer, rows: np.ndarray, step_counts: np.ndarray) -> np.ndarray:
    """Return the rows `step_counts` steps before `rows`, or the earliest rows of their episodes in the window."""
    for step in range(step_counts.max()):
        previous_indices = buffer.storage["previous"][rows]
        previous_rows = previous_indices % buffer.settings.capacity
        is_valid = (previous_indices >= buffer.oldest_index) & (buffer.storage["action"][previous_rows] != NO_ACTION)
        rows = np.where(is_valid & (step < step_counts), previous_rows, rows)
    return rows
