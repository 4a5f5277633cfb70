"""The replay buffer for two-player games: value targets, the window and symmetries."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import copy_replay_columns, sample_numpy_batch
from muzero.envs import EnvironmentSpec, InputSpec
from muzero.replay import ReplayBuffer, ReplaySettings, make_position_dtype

SPEC = EnvironmentSpec(
    (InputSpec("", (3, 3, 2), "bits"),),
    10,
    2,
    stacked=False,
    terminal_reward_only=True,
    symmetric=True,
    num_ownership_points=9,
)


def pack_observations(observations):
    return np.packbits(observations.reshape(len(observations), -1), axis=1)


def make_buffer(**settings):
    defaults = {"capacity": 1000, "warmup": 1, "window": 1, "td_lambda": 1, "symmetries": False}
    return ReplayBuffer(ReplaySettings(**defaults | settings), SPEC)


def make_trajectory(rewards, discount=-1.0, next_values=0.0, is_terminal=True, first_index=0):
    """Each observation encodes the position's index in binary."""
    positions = np.zeros(len(rewards), make_position_dtype(SPEC))
    positions["reward"], positions["discount"], positions["next_value"] = rewards, discount, next_values
    if is_terminal:
        positions["discount"][-1] = 0
    positions["policy"] = 0.1
    positions["frame"] = pack_observations((first_index + np.arange(len(rewards)))[:, None] >> np.arange(18) & 1)
    return positions


def sample_with_indices(buffer, num_unroll_steps=0, batch_size=500):
    batch = sample_numpy_batch(buffer, batch_size, num_unroll_steps, np.random.default_rng(0))
    return batch, batch.observation.reshape(batch_size, -1).astype(int) @ (1 << np.arange(18))


def get_value_targets(buffer, num_unroll_steps=0):
    """Return the value targets, ordered by position index."""
    batch, indices = sample_with_indices(buffer, num_unroll_steps)
    values = batch.value[np.unique(indices, return_index=True)[1]]
    return values if num_unroll_steps else values[:, 0]


@pytest.mark.parametrize(("gamma", "expected"), [(1, [1, -1, 1]), (0.5, [0.25, -0.5, 1])])
def test_value_targets_are_for_the_player_to_move(gamma, expected):
    buffer = make_buffer()
    buffer.add_trajectory(make_trajectory([0, 0, 1], -gamma))
    assert get_value_targets(buffer).tolist() == expected


def test_a_one_step_target_negates_the_opponents_value():
    buffer = make_buffer(td_steps=1)
    buffer.add_trajectory(make_trajectory([0, 0, 1], next_values=[0.4, 0, 0]))
    assert get_value_targets(buffer)[0] == pytest.approx(-0.4)


@pytest.mark.parametrize(("is_terminal", "expected"), [(False, 3.5), (True, 1.5)])
def test_truncation_bootstraps_and_termination_does_not(is_terminal, expected):
    buffer = make_buffer(td_steps=5)
    buffer.add_trajectory(make_trajectory([1, 1], 0.5, [0, 8], is_terminal))
    assert get_value_targets(buffer)[0] == expected


@given(seed=st.integers(0, 2**32), td_lambda=st.floats(0, 1), split_index=st.integers(1, 8), is_terminal=st.booleans())
def test_lambda_returns_match_the_recursion_for_any_split_of_the_episode(seed, td_lambda, split_index, is_terminal):
    rewards, values = np.random.default_rng(seed).uniform(-1, 1, (2, 9))
    episode, buffer = make_trajectory(rewards, -0.9, values, is_terminal), make_buffer(td_lambda=td_lambda)
    last_index = buffer.add_trajectory(episode[:split_index])
    buffer.add_trajectory(make_trajectory([5, 5], first_index=9))
    buffer.add_trajectory(episode[split_index:], previous_index=last_index)
    expected = [values[-1]]
    for step in reversed(range(9)):
        expected.insert(
            0, rewards[step] + episode["discount"][step] * ((1 - td_lambda) * values[step] + td_lambda * expected[0])
        )
    assert get_value_targets(buffer)[:9] == pytest.approx(expected[:9], abs=1e-5)


def test_absorbing_states_have_the_result_random_actions_and_no_policy():
    buffer = make_buffer()
    buffer.add_trajectory(make_trajectory([1]))
    batch, _ = sample_with_indices(buffer, num_unroll_steps=3)
    assert (batch.value == [1, -1, 1, -1]).all()
    assert batch.known.all()
    assert batch.policy[:, 0].all()
    assert not batch.policy[:, 1:].any()
    assert set(batch.actions[:, 0]) == {0}
    assert set(batch.actions[:, 1]) == set(range(10))


def test_only_the_bootstrap_value_is_valid_after_a_truncation():
    buffer = make_buffer()
    buffer.add_trajectory(make_trajectory([0], next_values=0.5, is_terminal=False))
    batch, _ = sample_with_indices(buffer, num_unroll_steps=3)
    assert (batch.value[:, :2] == [-0.5, 0.5]).all()
    assert (batch.known == [True, True, False, False]).all()


def test_positions_of_short_games_are_sampled_uniformly():
    buffer = make_buffer(td_steps=10)
    for first_index, length in ((0, 1), (1, 2), (3, 9)):
        buffer.add_trajectory(make_trajectory([0] * length, first_index=first_index))
    assert np.bincount(sample_with_indices(buffer, num_unroll_steps=5, batch_size=24_000)[1]) == pytest.approx(
        [2000] * 12, rel=0.08
    )


@pytest.mark.parametrize(("window", "game_count", "oldest_index"), [(0.5, 100, 350), (0.5, 400, 1800), (1, 400, 1800)])
def test_samples_come_from_the_newest_data_and_memory_is_bounded(window, game_count, oldest_index):
    buffer = make_buffer(window=window)
    for game in range(game_count):
        buffer.add_trajectory(make_trajectory([0] * 6 + [1], first_index=7 * game))
    batch, indices = sample_with_indices(buffer, batch_size=20_000)
    assert (indices.min(), indices.max()) == (oldest_index, 7 * game_count - 1)
    assert np.array_equal(batch.value[:, 0], (-1) ** (indices % 7))  # also where a game wraps around the ring buffer
    assert len(copy_replay_columns(buffer)["action"]) == min(1000, 7 * game_count)


def test_observation_policy_ownership_and_actions_get_the_same_symmetry():
    game, frames = make_trajectory([0, 0, 1]), np.zeros((3, 9, 2), np.uint8)
    frames[:, 0, 0] = frames[:, 1, 1] = 1
    game["frame"], game["action"] = pack_observations(frames), [0, 1, 9]
    game["policy"], game["ownership"] = np.eye(10)[[0, 1, 9]], [127, -127, *[0] * 7]
    buffer = make_buffer(symmetries=True)
    buffer.add_trajectory(game)
    batch = sample_numpy_batch(buffer, 600, 3, np.random.default_rng(0))
    is_first_position = batch.policy[:, 2].any(1)
    stone_points = batch.observation.reshape(-1, 9, 2).argmax(1)[is_first_position]
    assert len(np.unique(stone_points, axis=0)) == 8
    assert np.array_equal(batch.actions[is_first_position], np.c_[stone_points, np.full(len(stone_points), 9)])
    assert np.array_equal(batch.policy[is_first_position, :3].argmax(2), batch.actions[is_first_position])
    assert np.array_equal(np.c_[batch.ownership.argmax(1), batch.ownership.argmin(1)][is_first_position], stone_points)
