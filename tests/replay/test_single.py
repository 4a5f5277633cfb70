"""The replay buffer for a single player: frame stacks, rewards, priorities and updated targets."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import copy_replay_columns, sample_numpy_batch
from muzero.envs import EnvironmentSpec, InputSpec
from muzero.replay import NO_ACTION, ReplayBuffer, ReplaySettings, augment, make_transitions
from muzero.replay.priorities import SumTree
from muzero.replay.reanalyse_selection import get_next_reanalyse_indices


def make_buffer(frames=1, **settings):
    defaults = {"capacity": 1000, "warmup": 1, "window": 1, "td_lambda": 1}
    return ReplayBuffer(
        ReplaySettings(**defaults | settings), EnvironmentSpec((InputSpec("", (1,), "float32"),), 2, frames=frames)
    )


def make_positions(buffer, labels, **fields):
    """Return positions whose frame is their label."""
    observation = np.repeat(np.array(labels, np.float32)[:, None, None], buffer.spec.frames, 1)
    fields = {"discount": 0.5, "policy": 0.5} | fields
    return make_transitions(buffer.spec, observation, np.ones((len(labels), 2), bool), **fields)


def sample_seeded_batch(buffer, num_unroll_steps=0, batch_size=2000, **options):
    return sample_numpy_batch(buffer, batch_size, num_unroll_steps, np.random.default_rng(0), **options)


def get_field_by_index(batch, field):
    return getattr(batch, field)[np.unique(batch.number, return_index=True)[1]]


def test_rewards_align_with_depths_and_are_zero_after_termination():
    buffer = make_buffer()
    buffer.add_trajectory(make_positions(buffer, [0, 1], reward=[2, 4], discount=[0.5, 0]))
    batch = sample_seeded_batch(buffer, num_unroll_steps=3)
    assert get_field_by_index(batch, "reward").tolist() == [[2, 4, 0], [4, 0, 0]]
    assert get_field_by_index(batch, "value").tolist() == [[4, 4, 0, 0], [4, 0, 0, 0]]
    assert batch.known.all()


@pytest.mark.parametrize("alpha", [0, 1])
def test_final_observation_of_a_truncated_episode_is_bootstrapped_but_never_sampled(alpha):
    buffer = make_buffer(td_steps=5, priority_alpha=alpha)
    buffer.add_trajectory(make_positions(buffer, [0, 1, 2], reward=1, action=[0, 1, NO_ACTION]))
    buffer.update_targets(np.array([2]), np.array([8.0]))
    batch = sample_seeded_batch(buffer, num_unroll_steps=3)
    assert get_field_by_index(batch, "value")[:, 0].tolist() == [3.5, 5]
    assert get_field_by_index(batch, "known").sum(1).tolist() == [3, 2]


@given(seed=st.integers(0, 2**32), alpha=st.sampled_from([0, 1]), step_count=st.integers(5, 500))
def test_frame_stacks_match_a_reference_for_interleaved_episodes_after_wraparound(seed, alpha, step_count):
    generator, buffer = np.random.default_rng(seed), make_buffer(frames=4, priority_alpha=alpha)
    previous_indices, stacks, successors = np.full(5, -1), {}, {}
    for step in range(step_count):
        indices = 5 * step + np.arange(5)
        for index, previous_index in zip(indices, previous_indices, strict=True):
            stacks[index] = [*stacks[previous_index][1:], index] if previous_index >= 0 else [index] * 4
            successors[previous_index] = index
        is_terminal = generator.random(5) < 0.1
        previous_indices = np.where(
            is_terminal,
            -1,
            buffer.add_positions(make_positions(buffer, indices, discount=0.5 * ~is_terminal), previous_indices),
        )
    batch = sample_seeded_batch(buffer, num_unroll_steps=1, include_future=True)
    assert batch.observation[..., 0].tolist() == [stacks[index] for index in batch.number]
    assert batch.played[:, 1].tolist() == [index in successors for index in batch.number]
    has_successor = batch.played[:, 1]
    assert batch.future[has_successor, :, 0].tolist() == [
        stacks[successors[index]] for index in batch.number[has_successor]
    ]


def test_priorities_set_sampling_probabilities_and_importance_weights_correct_them():
    buffer = make_buffer(priority_alpha=1)
    buffer.add_trajectory(make_positions(buffer, [0, 1]))
    buffer.update_priorities(np.array([0, 1]), np.array([1.0, 3.0]))
    batch = sample_seeded_batch(buffer, batch_size=20_000)
    assert np.bincount(batch.number) / 20_000 == pytest.approx([0.25, 0.75], abs=0.01)
    assert get_field_by_index(batch, "weight") == pytest.approx([2, 2 / 3], rel=0.02)


@pytest.mark.parametrize("beta", [0.4, 1])
def test_importance_weights_of_shards_match_a_single_buffer(beta):
    priorities, shards, means = np.array([1.0, 3, 20, 50]), [], []
    for shard_priorities in priorities[:2], priorities[2:]:
        buffer = make_buffer(priority_alpha=1, priority_beta=beta)
        shards.append(buffer)
        buffer.add_trajectory(make_positions(buffer, [0, 1]))
        buffer.update_priorities(np.array([0, 1]), shard_priorities)
        sample_seeded_batch(buffer, batch_size=40_000, mean_over_ranks=lambda mean: means.append(mean) or 1)
    batches = [
        sample_seeded_batch(buffer, batch_size=40_000, mean_over_ranks=lambda mean: np.mean(means)) for buffer in shards
    ]
    fractions = np.concatenate([np.bincount(batch.number, batch.weight) for batch in batches]) / 80_000
    assert fractions == pytest.approx(priorities ** (1 - beta) / (priorities ** (1 - beta)).sum(), rel=0.04)


def test_beta_is_annealed_to_one_over_the_budget():
    buffer = make_buffer(priority_alpha=0.5, priority_beta=0)
    buffer.add_trajectory(make_positions(buffer, [0, 1]))
    buffer.update_priorities(np.array([0, 1]), np.array([1.0, 16.0]))
    weights = [sample_seeded_batch(buffer, progress=progress).weight for progress in (0, 0.5, 1)]
    assert [weight.min() / weight.max() for weight in weights] == pytest.approx([1, 0.5, 0.25])


def test_an_update_to_an_evicted_position_is_ignored():
    buffer = make_buffer(priority_alpha=1)
    for first_index in (0, 600):
        buffer.add_trajectory(make_positions(buffer, first_index + np.arange(600)))
    expected_columns = copy_replay_columns(buffer)
    buffer.update_priorities(np.array([5]), np.array([1e6]))
    buffer.update_targets(np.array([5]), np.array([9.0]), value=np.array([9.0]))
    buffer.update_targets(np.array([200]), np.array([9.0]))  # its predecessor has been evicted
    np.testing.assert_equal(copy_replay_columns(buffer), expected_columns)


@given(st.lists(st.sampled_from([0, 1e-9, 1, 7]), min_size=2, max_size=37).filter(any))
def test_sum_tree_samples_proportionally_and_never_a_zero_weight_row(weights):
    tree, weights = SumTree(len(weights)), np.array(weights)
    tree.set_weights(np.arange(len(weights)), weights)
    fractions = np.bincount(tree.sample_rows(20_000, np.random.default_rng(0)), minlength=len(weights)) / 20_000
    assert fractions == pytest.approx(weights / weights.sum(), abs=0.015)
    assert not fractions[weights == 0].any()


def test_td_horizon_shrinks_with_age():
    buffer = make_buffer(td_steps=3, horizon_age=10)
    buffer.add_trajectory(make_positions(buffer, range(40), reward=1, discount=1))
    assert get_field_by_index(sample_seeded_batch(buffer), "value")[:38, 0].tolist() == [1] * 20 + [2] * 10 + [3] * 8


def test_old_positions_use_the_search_value_after_search_value_from():
    buffer = make_buffer(td_steps=1, search_value_from=0.5, search_value_age=2)
    buffer.add_trajectory(make_positions(buffer, range(4), reward=1, value=7))
    assert get_field_by_index(sample_seeded_batch(buffer, progress=0.4), "value")[:, 0].tolist() == [1, 1, 1, 1]
    assert get_field_by_index(sample_seeded_batch(buffer, progress=0.5), "value")[:, 0].tolist() == [7, 7, 1, 1]


def test_reanalyse_sweep_visits_every_position_cyclically():
    buffer = make_buffer()
    buffer.add_trajectory(make_positions(buffer, range(5)))
    assert [get_next_reanalyse_indices(buffer, position_count).tolist() for position_count in (3, 3, 5)] == [
        [0, 1, 2],
        [3, 4, 0],
        [1, 2, 3, 4, 0],
    ]


@given(seed=st.integers(0, 2**32), max_shift=st.integers(1, 7), plane_count=st.integers(1, 3))
def test_a_shift_is_a_crop_of_the_padded_frames(seed, max_shift, plane_count):
    frames = np.random.default_rng(seed).integers(256, size=(6, 2, 5, 6, plane_count), dtype=np.uint8)
    padded = np.pad(frames, ((0, 0), (0, 0), (max_shift, max_shift), (max_shift, max_shift), (0, 0)), "edge")
    crop_offsets = max_shift + np.random.default_rng(seed).integers(-max_shift, max_shift + 1, (6, 2))
    expected = [sample[:, y : y + 5, x : x + 6] for sample, (y, x) in zip(padded, crop_offsets, strict=True)]
    assert np.array_equal(
        augment.shift_frames(torch.tensor(frames), torch.tensor(crop_offsets), max_shift), np.array(expected)
    )


def test_frames_are_stored_once_and_memory_is_constant_at_capacity():
    spec = EnvironmentSpec((InputSpec("", (96, 96, 3), "uint8"),), 18, frames=4)
    positions = make_transitions(spec, np.zeros((50, *spec.observation_shape), np.uint8), np.ones((50, 18), bool))
    settings = ReplaySettings(capacity=1000, warmup=1, priority_alpha=1)
    ReplayBuffer(settings, spec).add_trajectory(positions)  # compiles the kernels before tracing starts
    tracemalloc.start()
    buffer, traced_bytes = ReplayBuffer(settings, spec), []
    for _ in range(100):
        buffer.add_trajectory(positions)
        traced_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(traced_bytes) < 1.02 * 1000 * 96 * 96 * 3
    assert traced_bytes[-1] - traced_bytes[20] < 20_000


def test_smallest_window_contains_a_position_with_an_action():
    buffer = make_buffer(window=0.001)
    previous_indices = buffer.add_positions(make_positions(buffer, range(3)), np.full(3, -1))
    buffer.add_positions(make_positions(buffer, range(3), action=NO_ACTION), previous_indices)
    assert set(sample_seeded_batch(buffer).number) == {2}
