"""The actor: its trajectories, RNG streams, early termination and metrics."""

import numpy as np
import pytest

from helpers import CPU, SINGLE_PLAYER_OVERRIDES, TINY_GO_OVERRIDES, make_random_network
from muzero import config
from muzero.benchmark import build_randomized_network
from muzero.build.components import build_selfplay
from muzero.envs.go import BLACK, Go
from muzero.search import SearchResult
from muzero.sources import MetricAccumulator


def run_selfplay(*overrides, rank=0, step_count=40, favour_black=False):
    """Return the actor, the trajectories that it stored, and the means of its metrics."""
    settings, network = make_random_network(
        *TINY_GO_OVERRIDES, "selfplay.opening=0", "selfplay.settled_value=null", *overrides
    )
    selfplay, replay_buffer, _ = build_selfplay(settings, network, CPU, rank)
    actor = selfplay.actor
    if favour_black:
        original_search = actor.agent.search_from_observation

        def search_with_black_winning(env, *arguments):
            result = original_search(env, *arguments)
            result.value[:] = np.where(env.to_play == BLACK, 0.99, -0.99)
            return result

        actor.agent.search_from_observation = search_with_black_winning
    trajectories = []
    metrics = MetricAccumulator()

    def record_trajectories(positions, previous_ids):
        assert ((previous_ids == -1) | (previous_ids == np.arange(len(previous_ids)) - 1)).all()
        trajectories.extend(np.split(positions, np.flatnonzero(previous_ids < 0)[1:]))

    replay_buffer.add_positions = record_trajectories
    for _ in range(step_count):
        actor.step_envs(replay_buffer, metrics)
    return actor, trajectories, MetricAccumulator.compute_means([metrics])


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
def test_trajectories_match_a_replay_of_their_actions(algorithm):
    actor, trajectories, means = run_selfplay(f"algorithm={algorithm}")
    assert means["selfplay/game_length"] == pytest.approx(np.mean([len(trajectory) for trajectory in trajectories]))
    black_wins = []
    for trajectory in trajectories:
        env = Go(actor.env.settings)
        for position in trajectory:
            observation, legal_mask = env.get_observations()
            step = env.step([position["action"]])
            assert np.array_equal(position["frame"], np.packbits(observation))
            assert np.array_equal(position["legal"], np.packbits(legal_mask))
            assert not position["policy"][~legal_mask[0]].any()
            assert (position["reward"], position["discount"]) == (
                step.reward[0],
                0 if step.terminated[0] else -1,
            )
        assert step.terminated[0]
        player_signs = (-1) ** np.arange(len(trajectory))[:, None]
        assert np.array_equal(trajectory["ownership"], 127 * player_signs * env.get_ownership())
        black_wins.append(env.get_scores()[0] > 0)
    assert means["selfplay/black_wins"] == pytest.approx(np.mean(black_wins))


def test_every_rank_and_game_has_an_independent_rng_stream():
    def get_action_sequences(rank):
        return [
            tuple(trajectory["action"])
            for trajectory in run_selfplay("env.size=5", rank=rank, step_count=60)[1]
            if len(trajectory) > 6
        ]

    rank_0_games, rank_1_games = get_action_sequences(0), get_action_sequences(1)
    assert rank_0_games == get_action_sequences(0)
    assert len(set(rank_0_games + rank_1_games)) == len(rank_0_games + rank_1_games) > 8


def test_games_are_adjudicated_except_for_a_fraction_that_measures_the_error_rate():
    overrides = "env.size=5", "selfplay.settled_value=0.9", "selfplay.played_out=0.5", "selfplay.games=32"
    _, trajectories, means = run_selfplay(*overrides, step_count=100, favour_black=True)
    adjudicated = [trajectory for trajectory in trajectories if trajectory["discount"][-1] != 0]
    assert {len(trajectory) for trajectory in adjudicated} == {25 // 3}
    assert all(np.allclose(trajectory["next_value"][:3], [-0.99, 0.99, -0.99]) for trajectory in adjudicated)
    assert means["selfplay/settled"] == pytest.approx(len(adjudicated) / len(trajectories))
    played_out = [
        trajectory for trajectory in trajectories if trajectory["discount"][-1] == 0 and len(trajectory) >= 25 // 3
    ]
    white_won = [trajectory["ownership"][0].sum() / 127 < 0.5 for trajectory in played_out]
    assert 0 < means["selfplay/wrongly_settled"] == pytest.approx(np.mean(white_won))


def test_episodes_are_truncated_except_for_a_fraction_that_measures_the_return():
    overrides = (
        "env.id=Pendulum-v1 env.max_steps=12 selfplay.games=64 selfplay.restart_after=4 selfplay.played_out=0.25"
    )
    settings = config.load_config("pendulum", [*SINGLE_PLAYER_OVERRIDES, *overrides.split()])
    selfplay, replay_buffer, _ = build_selfplay(settings, build_randomized_network(settings), CPU)
    actor = selfplay.actor
    metrics = MetricAccumulator()
    move_numbers = []
    for _ in range(5):
        actor.step_envs(replay_buffer, metrics)
        move_numbers.append(actor.env.move_number.copy())
    assert set(move_numbers[2]) == {3} and set(move_numbers[4]) == {1, 5} and 8 < (move_numbers[4] == 5).sum() < 26
    fourth_step = slice(3 * 64, 4 * 64)
    assert ((replay_buffer.storage["successor"][fourth_step] >= 0) == (move_numbers[4] == 5)).all()
    assert (replay_buffer.storage["discount"][fourth_step] > 0).all()  # truncated, not terminated
    assert "selfplay/return" not in MetricAccumulator.compute_means([metrics])
    for _ in range(7):
        actor.step_envs(replay_buffer, metrics)
    assert MetricAccumulator.compute_means([metrics])["selfplay/return"] < 0


def test_random_opening_moves_are_played_but_not_recorded():
    _, trajectories, _ = run_selfplay("env.size=5", "selfplay.opening=2", "selfplay.games=32", step_count=60)
    first_frames = np.unpackbits([trajectory["frame"][0] for trajectory in trajectories]).reshape(-1, 25, 16)
    assert set(first_frames[:, :, 8:10].sum((1, 2))) == {0, 1, 2}


def test_search_metrics_are_split_by_move_number():
    prior, policy = np.full((2, 4), 0.25), np.array([[0.25] * 4, [1, 0, 0, 0]])
    metrics = MetricAccumulator()
    metrics.add_search_metrics(
        SearchResult(None, policy, np.array([0, -0.8]), prior, None, None, None), np.array([3, 16])
    )
    means = MetricAccumulator.compute_means([metrics, MetricAccumulator()])
    assert (means["kl/moves_1_to_4"], means["abs_value/moves_1_to_4"]) == (0, 0)
    assert means["kl/moves_17_to_64"] == means["search/policy_entropy"] == pytest.approx(np.log(4))
    assert means["abs_value/moves_17_to_64"] == 0.8


def test_each_position_is_observed_once(monkeypatch):
    """Reading ladders costs more than a search's trees."""
    actor, *_ = run_selfplay("env.size=9", step_count=1)
    batch_sizes = []
    get_observations = Go.get_observations
    monkeypatch.setattr(
        Go,
        "get_observations",
        lambda env, env_indices: batch_sizes.append(len(env_indices)) or get_observations(env, env_indices),
    )
    assert actor.step_envs(None, MetricAccumulator()) == 0
    assert batch_sizes == [len(actor.env)]
