"""Matches, Elo ratings, and the evaluation protocol that an environment declares."""

from contextlib import closing

import numpy as np
import pytest

from muzero import rng
from muzero.agents import RESIGN, AgentOutput, BaseAgent, RandomAgent
from muzero.arena import MatchScore, compute_match_score, play_match
from muzero.arena.video import get_frame_rate
from muzero.envs.go import BLACK, WHITE, GoSettings
from muzero.envs.gym import GymSettings

GO_CONFIG = GoSettings(size=5, komi=0.5)
RNG_KEY = rng.derive_keys(0)


class ConstantAgent(BaseAgent):
    def __init__(self, action):
        self.action = action

    def act(self, env, env_indices, rng_keys):
        return AgentOutput(np.full(len(env_indices), self.action))


class FirstLegalAgent(BaseAgent):
    def act(self, env, env_indices, rng_keys):
        return AgentOutput(env.get_observations(env_indices)[1].argmax(1))


def test_elo_of_a_score_rate_of_three_quarters():
    assert MatchScore(75, 25, 0, 100).elo == MatchScore(50, 0, 50, 100).elo == pytest.approx(190.8, abs=0.05)


def test_winning_every_game_gives_a_finite_lower_bound():
    low, high = MatchScore(10, 0, 0, 10).elo_interval
    assert low == pytest.approx(166.2, abs=0.1)
    assert low < MatchScore(10, 0, 0, 10).elo < high
    assert MatchScore(0, 10, 0, 10).elo_interval == pytest.approx((-high, -low))


def test_the_interval_has_95_percent_coverage():
    wins = np.random.default_rng(0).binomial(60, 0.75, 2000)
    intervals = np.array([MatchScore(win_count, 60 - win_count, 0, 60).elo_interval for win_count in wins])
    assert 0.93 < np.mean((intervals[:, 0] < 190.8) & (intervals[:, 1] > 190.8)) < 0.97


def test_repeated_games_are_counted_and_do_not_narrow_the_interval():
    score = compute_match_score(play_match(FirstLegalAgent(), FirstLegalAgent(), GO_CONFIG, range(40), RNG_KEY))
    assert (score.wins, score.losses, score.distinct_games) == (20, 20, 2)
    assert score.elo_interval == MatchScore(1, 1, 0, 2).elo_interval


def test_colours_alternate_over_shared_openings():
    games = play_match(FirstLegalAgent(), FirstLegalAgent(), GO_CONFIG, range(8), RNG_KEY, opening=2)
    assert [game.colour for game in games] == [BLACK, WHITE] * 4
    openings = [game.record.moves[:2] for game in games]
    assert openings[::2] == openings[1::2]
    assert len(set(openings)) == 4


def test_results_are_the_first_agents_with_either_colour():
    assert compute_match_score(play_match(RandomAgent(), ConstantAgent(RESIGN), GO_CONFIG, range(6), RNG_KEY)).wins == 6
    assert (
        compute_match_score(
            play_match(ConstantAgent(25), ConstantAgent(25), GO_CONFIG, range(6), RNG_KEY, colour=WHITE)
        ).wins
        == 6
    )
    assert (
        compute_match_score(
            play_match(ConstantAgent(25), ConstantAgent(25), GoSettings(size=5, komi=0), range(6), RNG_KEY)
        ).draws
        == 6
    )


def test_a_match_can_be_sharded_without_changing_its_games():
    small_batch_agent = RandomAgent()
    small_batch_agent.max_envs = 3
    all_games = play_match(RandomAgent(), RandomAgent(), GO_CONFIG, range(10), RNG_KEY, opening=2)
    assert play_match(small_batch_agent, RandomAgent(), GO_CONFIG, range(3, 10), RNG_KEY, opening=2) == all_games[3:]


def test_losing_every_game_is_rated_by_the_distinct_games():
    assert MatchScore(0, 20, 0, distinct_games=4).elo == MatchScore(0, 4, 0, 4).elo == pytest.approx(-338, abs=1)


@pytest.mark.parametrize(
    ("env_config", "expected"),
    [
        (GymSettings("CartPole-v1"), (0, False, 50)),
        (GymSettings("ALE/Pong-v5", screen=16), (0.005, True, 15)),
        (GymSettings("ALE/Pong-v5", screen=16, max_steps=5, centre_rows=True, action_planes=True), (0.005, True, 15)),
    ],
)
def test_the_environment_declares_its_evaluation_protocol(env_config, expected):
    with closing(env_config.make_vector_env(1)) as env:
        assert (env.evaluation_epsilon, env.is_distinct_by_rewards, get_frame_rate(env.episodes[0].env)) == expected
