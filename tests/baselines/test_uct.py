"""UCT, and the playouts of UCT and AlphaGo."""

import math
import subprocess
import sys

import numpy as np
import pytest

from helpers import make_midgame_env, make_rng_keys, run_path_search
from muzero import rng
from muzero.agents import RandomAgent
from muzero.arena import compute_match_score, play_match
from muzero.baselines import playouts
from muzero.baselines.alphago import rollouts
from muzero.build.agents import AgentOptions, load_agent
from muzero.envs.go import Go, GoSettings
from muzero.envs.go.position import Position

ENV_CONFIG = GoSettings(5, 0.5)


def test_ucb1_visit_counts_match_a_reference_bandit():
    rewards = [0.3, -0.5, 0.6, 0.55]
    counts = [1] * 4
    for total in range(5, 201):
        scores = [
            (reward + 1) / 2 + 0.7 * math.sqrt(math.log(total) / count)
            for reward, count in zip(rewards, counts, strict=True)
        ]
        counts[np.argmax(scores)] += 1

    def evaluate_path(root, path):
        return [9, 0, -9, 0], 0, rewards[path[0]] if path else 0, 0

    assert run_path_search(evaluate_path, [1] * 4, policy="ucb", simulations=200, c1=0.7).visits[0].tolist() == counts


def is_eye_reference(moves, action):
    """A plain implementation of `is_eye`, for the player to move after `moves`."""
    position = Position(5, moves=tuple(moves))
    board = np.pad(position.board, 1, constant_values=3)
    colour = position.to_play
    row, column = divmod(action, 5)
    neighbourhood = board[row : row + 3, column : column + 3].ravel()
    sides, corners = neighbourhood[1::2], neighbourhood[[0, 2, 6, 8]]
    if not np.isin(sides, (colour, 3)).all() or (corners == 3 - colour).sum() + (3 in sides) >= 2:
        return False
    opponent_legal_mask = position.with_turn(3 - colour).env.get_observations()[1][0]
    return action not in np.flatnonzero(opponent_legal_mask)  # legal for the opponent only if it captures


@pytest.mark.parametrize("use_rollout_policy", [False, True])
def test_a_playout_is_legal_fills_no_eye_and_passes_only_without_a_sensible_move(use_rollout_policy):
    env = make_midgame_env(ENV_CONFIG, 6, 3)
    env.reserve_history(200)
    if use_rollout_policy:
        exp_weights = np.random.default_rng(0).lognormal(size=rollouts.WEIGHT_COUNT).astype("f4")
        outcomes = rollouts.play_rollouts(env, make_rng_keys(6), exp_weights)
    else:
        outcomes = np.empty(6, np.float32)
        playouts.play_random_playouts(
            env.states, env.histories, make_rng_keys(6), 0.5, np.empty(26, int), np.empty(25, "i1"), outcomes
        )
    np.testing.assert_equal(outcomes, -np.sign(env.get_scores()))
    for moves in map(env.get_move_history, range(6)):
        assert Position(5, moves=tuple(moves)).over or len(moves) == 3 + 75
        for move_index, (_, action) in list(enumerate(moves))[3:]:
            legal_actions = np.flatnonzero(
                Position(5, moves=tuple(moves[:move_index])).env.get_observations()[1][0, :-1]
            )
            if action < 25:
                assert not is_eye_reference(moves[:move_index], action)
            else:
                assert all(is_eye_reference(moves[:move_index], legal_action) for legal_action in legal_actions)


def test_uct_beats_random_play_and_itself_with_fewer_playouts():
    strong, weak = load_agent("uct", AgentOptions(400)), load_agent("uct", AgentOptions(30))
    assert compute_match_score(play_match(strong, RandomAgent(), ENV_CONFIG, range(10), rng.derive_keys(0))).wins == 10
    assert compute_match_score(play_match(strong, weak, ENV_CONFIG, range(20), rng.derive_keys(0))).wins >= 15


def test_uct_stops_when_should_stop_returns_true():
    agent = load_agent("uct")
    call_indices = iter(range(100))
    agent.should_stop = lambda: next(call_indices) == 9
    assert 10 <= agent.act(Go(ENV_CONFIG), np.array([0]), make_rng_keys(1)).search_result.visits.sum() <= 160


@pytest.mark.slow
def test_the_main_commands_import_no_baseline():
    code = "import sys, muzero.api, muzero.cli.train, muzero.cli.study, muzero.cli.gtp, muzero.runtime.fit\n"
    code += "assert not [name for name in sys.modules if 'baselines' in name or 'spiel' in name]"
    subprocess.run([sys.executable, "-c", code], check=True)
