"""Self-play, exploration and Reanalyse in single-player environments."""

import numpy as np
import pytest

from helpers import CPU, SINGLE_PLAYER_OVERRIDES, copy_replay_columns, read_observations, sample_numpy_batch
from muzero import config
from muzero.benchmark import build_randomized_network
from muzero.build.components import build_selfplay
from muzero.replay import NO_ACTION
from muzero.sources import MetricAccumulator


def build_components(*overrides, step_count=0):
    """Return the actor, the replay buffer and the reanalyser, after `step_count` steps of self-play."""
    settings = config.load_config("cartpole", [*SINGLE_PLAYER_OVERRIDES, *overrides])
    selfplay, replay_buffer, reanalyser = build_selfplay(settings, build_randomized_network(settings), CPU)
    actor = selfplay.actor
    for _ in range(step_count):
        actor.step_envs(replay_buffer, MetricAccumulator())
    return actor, replay_buffer, reanalyser


def test_two_truncated_episodes_give_six_transitions_and_no_frame_stack_spans_both():
    actor, replay_buffer, _ = build_components("env.max_steps=3", "env.frames=4", "selfplay.games=1")
    observations = []
    for _ in range(6):
        observations.append(actor.env.get_observations(np.array([0]))[0][0])
        actor.step_envs(replay_buffer, MetricAccumulator())
    columns = copy_replay_columns(replay_buffer)
    action_rows = np.flatnonzero(columns["action"] != NO_ACTION)
    assert action_rows.tolist() == [0, 1, 2, 4, 5, 6]
    assert np.array_equal(read_observations(replay_buffer, action_rows)[0], observations)
    assert (observations[3] == observations[3][0]).all()
    assert columns["discount"][action_rows] == pytest.approx([0.99] * 6)  # truncated, not terminated
    assert np.array_equal(columns["next_value"][action_rows], columns["value"][action_rows + 1])


def test_positions_can_be_sampled_before_any_episode_ends():
    _, replay_buffer, _ = build_components(step_count=2)
    assert len(np.unique(sample_numpy_batch(replay_buffer, 500, 3, np.random.default_rng(0)).number)) == 16


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
@pytest.mark.parametrize("policy", ["gumbel", "puct"])
def test_masked_actions_are_never_played_and_have_no_policy_target(algorithm, policy):
    overrides = (
        f"algorithm={algorithm}",
        f"search.policy={policy}",
        "selfplay.excursions=0.5",
        "reanalyse.batch_size=99",
    )
    _, replay_buffer, reanalyser = build_components("env.id=toy_envs:Counter-v0", *overrides, step_count=11)
    assert reanalyser.reanalyse_batch(replay_buffer, reanalyser.get_quota(replay_buffer, 1000), step=0) == 88
    columns = copy_replay_columns(replay_buffer)
    masked_actions = columns["frame"][:, 1].astype(int) % 3
    assert (columns["action"] != masked_actions).all()
    assert not columns["policy"][np.arange(88), masked_actions].any()


def test_alphazero_bootstraps_at_a_truncation_and_never_steps_past_it():
    actor, replay_buffer, _ = build_components(
        "env.id=toy_envs:Tape-v0", "algorithm=alphazero", "selfplay.games=1", step_count=3
    )
    value = actor.agent.network.predict_value(read_observations(replay_buffer, np.array([3]))[0])[0]
    assert abs(value) > 0.1
    assert copy_replay_columns(replay_buffer)["value"][2] == pytest.approx(3 + 0.99 * value, rel=1e-4)


def test_ez_greedy_explores_for_about_epsilon_of_the_steps_and_repeats_its_action():
    overrides = "selfplay.games=200", "selfplay.excursions=0.25", "selfplay.longest_excursion=8"
    actor, replay_buffer, _ = build_components("env.id=toy_envs:Discrete-v0", "env.max_steps=60", *overrides)
    actions = []
    for move_number in range(60):
        actions.append(
            actor._exploration.override_actions(
                np.full(200, -1), np.ones((200, 2), bool), actor._episode_keys, np.full(200, move_number), False
            )
        )
    actions = np.array(actions)
    assert (actions >= 0).mean() == pytest.approx(0.25, abs=0.06)
    is_exploring_twice = (actions[1:] >= 0) & (actions[:-1] >= 0)
    assert (actions[1:] == actions[:-1])[is_exploring_twice].mean() > 0.8
    assert not len(replay_buffer)


@pytest.mark.parametrize("bootstrap", ["search", "network"])
def test_reanalyse_takes_its_targets_from_the_latest_target_network(bootstrap):
    _, replay_buffer, reanalyser = build_components(
        f"reanalyse.bootstrap={bootstrap}", "selfplay.games=1", step_count=5
    )
    original_policy = copy_replay_columns(replay_buffer)["policy"]
    network = reanalyser.agent.network
    network.module.prediction.value.bias.data[-1] += 9
    network.module.prediction.policy.bias.data[0] += 2
    reanalyser.reanalyse_batch(replay_buffer, 5, step=0)
    columns = copy_replay_columns(replay_buffer)
    raw_values = network.predict_value(read_observations(replay_buffer, np.arange(1, 5))[0])
    assert columns["next_value"][:4] == pytest.approx(
        columns["value"][1:] if bootstrap == "search" else raw_values, rel=1e-4
    )
    assert columns["value"].min() > 1000
    assert not np.array_equal(columns["policy"], original_policy)


@pytest.mark.parametrize(("name", "is_restored"), [("Counter", True), ("Unseeded", False)])
def test_an_episode_continues_after_a_restore_unless_it_cannot_be_replayed(name, is_restored):
    actor, _, _ = build_components(f"env.id=toy_envs:{name}-v0", step_count=5)
    restored_actor, _, _ = build_components(f"env.id=toy_envs:{name}-v0")
    restored_actor.load_state_dict(actor.state_dict())
    assert actor.state_dict()["lengths"].any()
    assert np.array_equal(restored_actor.state_dict()["lengths"], actor.state_dict()["lengths"] * is_restored)
    assert is_restored or (restored_actor.state_dict()["last"] == -1).all()
