"""Reanalyse's sequences, the cache of their hidden states, and the inputs of the consistency loss."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from helpers import (
    CPU,
    SINGLE_PLAYER_OVERRIDES,
    make_rng_keys,
    read_observations,
    sample_numpy_batch,
    sample_tensor_batch,
)
from muzero import config
from muzero.benchmark import build_randomized_network
from muzero.build.components import build_loss, build_selfplay
from muzero.envs import EnvironmentSpec, InputSpec
from muzero.replay import NO_ACTION, ReplayBuffer, ReplaySettings, augment, make_transitions
from muzero.replay.reanalyse_selection import sample_sequences
from muzero.search import InferenceOutput, Search, SearchRoots
from muzero.sources import MetricAccumulator, Reanalyser


def make_buffer(spec, episodes, **settings):
    """Return a replay buffer that holds `episodes`, each of which is a list of frames."""
    buffer = ReplayBuffer(ReplaySettings(**{"capacity": 1000, "warmup": 1, "window": 1} | settings), spec)
    for frames in episodes:
        observation = np.repeat(np.array(frames, spec.dtype).reshape(-1, 1, *spec.frame_spec.shape), spec.frames, 1)
        is_last = np.arange(len(frames)) == len(frames) - 1
        buffer.add_trajectory(
            make_transitions(spec, observation, np.ones((len(frames), 2), bool), discount=0.5 * ~is_last)
        )
    return buffer


SCALAR_SPEC = EnvironmentSpec((InputSpec("", (1,), "float32"),), 2)


def test_sequences_follow_trajectories_and_cover_positions_uniformly():
    buffer = make_buffer(SCALAR_SPEC, [range(1), range(2), range(9), range(30)])
    sequences = sample_sequences(buffer, 400_000, 8, np.random.default_rng(0)).reshape(-1, 8)
    is_end, is_start = np.isin(sequences[:, :-1], [0, 2, 11, 41]), np.isin(sequences[:, 1:], [0, 1, 3, 12])
    assert np.where(is_end, is_start, np.diff(sequences) == 1).all()
    assert np.bincount(sequences.ravel()) / sequences.size == pytest.approx(np.full(42, 1 / 42), rel=0.05)


def test_reward_sequences_are_added_only_when_rewards_are_rare():
    buffer = make_buffer(SCALAR_SPEC, [range(500), range(400)])

    def sample_sequence_indices(reward_sequence_fraction):
        return sample_sequences(buffer, 8000, 8, np.random.default_rng(0), reward_sequence_fraction).reshape(-1, 8)

    for rewards in (np.arange(900) % 20 == 0, 0):
        buffer.storage.write_rows(np.arange(900), reward=rewards)
        assert (sample_sequence_indices(0.3) == sample_sequence_indices(0)).all()

    buffer.storage.write_rows(np.array([300, 502]), reward=np.array([-1, 1]))
    assert np.isin(sample_sequence_indices(0.3), [300, 502]).any(1).mean() == pytest.approx(0.3, abs=0.02)
    # No sequence starts before its episode.
    assert set(sample_sequence_indices(0.3)[:250, 0]) == {293, 294, 295, 296, 500}


def test_sequences_stay_in_the_window_and_skip_positions_without_an_action():
    buffer = make_buffer(SCALAR_SPEC, [range(700), range(700)], window=0.6)
    truncated_trajectory = make_transitions(
        SCALAR_SPEC, np.zeros((2, 1, 1), np.float32), np.ones((2, 2), bool), action=[0, NO_ACTION], discount=0.5
    )
    buffer.add_trajectory(truncated_trajectory)
    indices = sample_sequences(buffer, 100_001, 16, np.random.default_rng(0))
    assert set(indices) == set(range(1402 - buffer.window_size, 1401))


def test_sequences_restart_after_history_only_frames():
    """Resharding produces such frames when an episode's start has been evicted."""
    buffer, frames = make_buffer(SCALAR_SPEC, []), np.zeros((5, 1, 1), np.float32)
    buffer.add_trajectory(
        make_transitions(
            SCALAR_SPEC, frames, np.ones((5, 2), bool), action=[NO_ACTION, NO_ACTION, 0, 0, 0], discount=0.5
        )
    )
    assert np.bincount(sample_sequences(buffer, 300, 6, np.random.default_rng(0))).tolist() == [0, 0, 100, 100, 100]


@pytest.mark.parametrize("alpha", [0, 1])
def test_batches_come_from_the_reanalysed_cache_until_positions_are_added(alpha):
    buffer = make_buffer(SCALAR_SPEC, [range(20)], priority_alpha=alpha)
    buffer.reanalysed_cache.add_rows(np.array([4, 5, 19]), torch.tensor([[4], [5], [19]]))
    batch = sample_numpy_batch(buffer, 100, 2, np.random.default_rng(0), include_future=True)
    assert dict(zip(batch.number, batch.latents[:, :3, 0].tolist(), strict=True)) == {
        4: [4, 5, 0],
        5: [5, 0, 0],
        19: [19, 0, 0],
    }
    buffer.add_trajectory(make_transitions(SCALAR_SPEC, np.zeros((1, 1, 1), np.float32), np.ones((1, 2), bool)))
    assert len(set(sample_numpy_batch(buffer, 1000, 2, np.random.default_rng(0)).number)) == 21


def test_cached_hidden_states_match_the_representation_network():
    overrides = "env.frames=2", "train.consistency_weight=1", "reanalyse.run_length=4", "reanalyse.batch_size=40"
    settings = config.load_config("cartpole", [*SINGLE_PLAYER_OVERRIDES, *overrides, "selfplay.groups=2"])
    network, loss_function = build_randomized_network(settings), build_loss(settings)
    selfplay, buffer, reanalyser = build_selfplay(settings, network, CPU)
    actor = selfplay.actor
    for _ in range(5):
        actor.step_envs(buffer, MetricAccumulator())
    for reanalysed_count in range(0, 800, 40):
        reanalyser.reanalyse_batch(buffer, 40, 0, reanalysed_count)
    assert len(buffer.reanalysed_cache) == 800
    batch = sample_tensor_batch(buffer, 32, 3, np.random.default_rng(0), include_future=True)
    for depth in range(4):
        rows = batch.played[:, depth]
        expected = network.representation(
            torch.from_numpy(read_observations(buffer, batch.number[rows].numpy() + 8 * depth)[0])
        )
        torch.testing.assert_close(batch.latents[rows, depth].float(), expected, atol=0.01, rtol=0)
    assert loss_function(network, batch).terms["consistency"][1:].min() > 0
    assert not loss_function(network, batch._replace(latents=0 * batch.latents)).terms["consistency"].any()


def test_negatives_are_the_positions_just_before_and_after_an_unroll():
    buffer = make_buffer(SCALAR_SPEC, [range(100)])
    buffer.reanalysed_cache.add_rows(np.arange(100), torch.arange(100)[:, None])
    slots = buffer.reanalysed_cache.get_consistency_slots(np.array([[50, 51, 52]]))[0]
    assert sorted(buffer.reanalysed_cache.hidden_states[slots, 0]) == list(range(42, 61))


def test_trace_cut_replaces_part_of_the_return_with_the_search_value():
    buffer = make_buffer(SCALAR_SPEC, [], td_lambda=1, doubt_below=0.5)
    frames, legal_action_mask = np.zeros((3, 1, 1), np.float32), np.ones((3, 2), bool)
    buffer.add_trajectory(
        make_transitions(SCALAR_SPEC, frames, legal_action_mask, reward=[0, 0, 8], discount=[0.5, 0.5, 0])
    )
    policy = np.array([[0.4, 0.6], [1 / 9, 8 / 9], [1, 0]])  # the trace cut weights of action 0 are 0, 3/4 and 0
    buffer.update_targets(np.arange(3), np.zeros(3), policy=policy, value=np.array([100.0, 20, 100]))
    batch = sample_numpy_batch(buffer, 100, 0, np.random.default_rng(0))
    assert batch.value[np.unique(batch.number, return_index=True)[1], 0] == pytest.approx([8, 16, 8])


def test_targets_do_not_use_stale_values_beyond_a_reanalysed_sequence():
    buffer = make_buffer(SCALAR_SPEC, [], td_lambda=1)
    buffer.add_trajectory(
        make_transitions(SCALAR_SPEC, np.zeros((6, 1, 1), np.float32), np.ones((6, 2), bool), reward=1, discount=0.5)
    )
    buffer.update_targets(np.arange(6), np.full(6, 1000.0), value=np.full(6, 1000.0))
    sequence = np.arange(1, 4)
    buffer.update_targets(sequence, np.array([4.0, 8, 16]), value=np.array([4.0, 8, 16]))
    buffer.reanalysed_cache.add_rows(sequence, torch.ones(3, 1))
    batch = sample_numpy_batch(buffer, 100, 2, np.random.default_rng(0))
    first_occurrences = np.unique(batch.number, return_index=True)[1]
    assert (batch.value * batch.known)[first_occurrences].tolist() == [[5.5, 9, 16], [9, 16, 0], [16, 0, 0]]
    assert (batch.known == batch.played).all()


class NoisyValueModel:
    """A planning model whose true values are all 0, and whose predicted values are Gaussian noise."""

    def __init__(self):
        self.generator = np.random.default_rng(0)

    def allocate_slots(self, slot_count, max_roots, max_leaves):
        pass

    def initial_inference(self, roots, slots):
        return self.recurrent_inference(None, None, slots)

    def recurrent_inference(self, parent_slots, actions, slots):
        zeros, values = np.zeros(len(slots), np.float32), self.generator.normal(0, 0.05, len(slots))
        return InferenceOutput(np.zeros((len(slots), 4), np.float32), values.astype(np.float32), zeros, zeros + 0.99)


SINGLE_PLAYER_PRESETS = "cartpole minatar atari atari-small atari-100k atari-efficientzero".split()


@pytest.mark.parametrize("preset", SINGLE_PLAYER_PRESETS)
def test_value_noise_does_not_bias_bootstrap_values_upward(preset):
    settings, spec = config.load_config(preset, ["reanalyse.batch_size=1000"]), replace(SCALAR_SPEC, actions=4)
    search, biases = Search(settings.search, NoisyValueModel(), 1000, 4), []
    agent = Mock(run_search=search.run, get_root_hidden_states=lambda root_count: np.zeros((root_count, 1), np.float16))
    for reanalyse_settings in settings.reanalyse, replace(settings.reanalyse, bootstrap="search"):
        buffer = ReplayBuffer(ReplaySettings(capacity=1000, warmup=1, window=1), spec)
        buffer.add_trajectory(
            make_transitions(spec, np.zeros((1000, 1, 1), np.float32), np.ones((1000, 4), bool), discount=1)
        )
        reanalyser = Reanalyser(replace(reanalyse_settings, run_length=None), agent, make_rng_keys(1))
        reanalyser.reanalyse_batch(buffer, 1000, 0)
        biases.append(buffer.storage["next_value"].mean() / 0.05)
    assert -0.25 < biases[0] < 0.05  # only overestimated actions get a second visit, which biases slightly low
    assert biases[1] > 0.15 or settings.search.policy == "puct"


@pytest.mark.parametrize("preset", SINGLE_PLAYER_PRESETS[:-1])
def test_value_noise_does_not_sharpen_policy_targets(preset):
    def compute_mean_max_probability(settings):
        roots = SearchRoots(np.zeros(1000), np.ones((1000, 4), bool))
        return Search(settings, NoisyValueModel(), 1000, 4).run(roots, make_rng_keys(1000)).policy.max(1).mean()

    settings = config.load_config(preset).search
    sibling_range_settings = replace(settings, c_scale=0.1, min_scale=0, tree_range=False)
    assert compute_mean_max_probability(settings) < compute_mean_max_probability(sibling_range_settings) - 0.1


def test_observation_and_future_frames_get_independent_shifts():
    frame = np.zeros((9, 9, 1), np.uint8)
    frame[4, 4] = 1
    buffer = make_buffer(EnvironmentSpec((InputSpec("", (9, 9, 1), "uint8"),), 2, frames=2), [[frame] * 50], shift=1)
    batch = sample_numpy_batch(buffer, 4000, 2, np.random.default_rng(0), include_future=True)
    observation_pixels, future_pixels = (
        frames.reshape(4000, -1, 81).argmax(2) for frames in (batch.observation, batch.future)
    )
    assert (observation_pixels == observation_pixels[:, :1]).all() and (future_pixels == future_pixels[:, :1]).all()
    assert (observation_pixels[:, 0] == future_pixels[:, 0]).mean() == pytest.approx(1 / 9, abs=0.02)


def test_shift_moves_the_foreground_and_keeps_the_background_fixed():
    generator = np.random.default_rng(0)
    background = torch.tensor(generator.integers(256, size=(7, 6, 2), dtype=np.uint8))
    frames = torch.tensor(generator.integers(256, size=(20, 3, 7, 6, 2), dtype=np.uint8))
    crop_offsets = torch.tensor(generator.integers(5, size=(20, 2)))
    expected = background + augment.shift_frames(frames.int() - background, crop_offsets, 2)
    assert torch.equal(augment.shift_frames(frames, crop_offsets, 2, background), expected.clamp(0, 255).byte())


def test_clipped_importance_weights_keep_the_effective_batch_size_above_half():
    """Without clipping, these priorities would give an effective batch size of about 30."""
    buffer = make_buffer(SCALAR_SPEC, [range(1000)], priority_alpha=1)
    buffer.update_priorities(np.arange(1000), np.random.default_rng(0).lognormal(-2, 1.7, 1000))
    weights = [sample_numpy_batch(buffer, 256, 0, np.random.default_rng(seed)).weight for seed in range(20)]
    assert min(weight.min() / weight.max() for weight in weights) == pytest.approx(0.1)
    assert min(weight.sum() ** 2 / (weight**2).sum() for weight in weights) > 128
