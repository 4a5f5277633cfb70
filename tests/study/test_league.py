"""The league's ratings for simulated players of known strength, with the real schedule and budgets."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from muzero import config
from muzero.search import SearchSettings
from muzero.study import evaluation, league, measure
from muzero.study.players import ModelSnapshot, RatedPlayer

SEARCH = SearchSettings()


class InMemoryCache(dict):
    """Replaces `MeasurementCache`."""

    def read_by_prefix(self, prefix):
        return list(self.values())

    def run_jobs(self, title, jobs):
        return [self.setdefault(key, function()) for key, function in jobs]


@pytest.fixture
def rate_study(monkeypatch):
    """A function that rates two arms whose final weights are about `final_elo` from GNU Go. `random` is at -1,500.

    It returns the `RatingResult`, and the strength and the true Elo of each run's final weights.
    """
    true_elo = {}
    state = SimpleNamespace(trial=None)
    settings = [config.load_config("go5", [f"seed={seed}"]) for seed in range(6)]

    def simulate_pairs(env_config, pairs, seed):
        generator = np.random.default_rng([seed, state.trial])
        games = []
        for black, white in (matchup for pair in pairs for matchup in (pair, pair[::-1])):
            lead = true_elo[black.source] - true_elo[white.source] + 30  # the first player's advantage
            lead += 50 * np.log2((black.simulations or 16) / (white.simulations or 16))
            score = 1 if generator.random() < 1 / (1 + 10 ** (-lead / 400)) else -1
            games.append({"black": black.id, "white": white.id, "score": score, "actions": [generator.random()]})
        return games

    monkeypatch.setattr(league, "_play_pairs", simulate_pairs)
    monkeypatch.setattr(evaluation, "find_gnugo", lambda: "gnugo")
    monkeypatch.setattr(evaluation, "_render_sample_game", lambda *arguments: {})

    def rate_arms(trial, final_elo, seed_count, training_seconds, cache=None, equal_time_simulations=(16, 16)):
        state.trial = trial
        true_elo.update(gnugo=0, random=-1500)
        generator = np.random.default_rng(trial)
        runs = []
        for run_index in range(2 * seed_count):
            run_elo = final_elo + generator.normal(0, 80)
            names = [f"{trial}-{run_index}-{snapshot_index}" for snapshot_index in range(5)]
            true_elo.update(zip(names, run_elo - (run_elo + 1500) * np.array([0.6, 0.35, 0.18, 0.07, 0]), strict=True))
            snapshots = [ModelSnapshot(name, name, {"seconds": training_seconds}, ()) for name in names]
            runs.append(
                SimpleNamespace(settings=settings[run_index], snapshots=snapshots, final_snapshot=snapshots[-1])
            )
        arms = [runs[:seed_count], runs[seed_count:]]
        requests = measure.make_rating_requests(arms, measure.RatingBudget(), SEARCH, equal_time_simulations)
        final_players = {RatedPlayer.from_snapshot(run.final_snapshot, SEARCH): run.final_snapshot.id for run in runs}
        rating = evaluation.evaluate_two_player(requests, final_players, InMemoryCache() if cache is None else cache)
        (reference,) = (player for player, strength in rating.strengths.items() if strength.low is None)
        return rating, [
            (rating.strengths[player], true_elo[player.source] - true_elo[reference.source])
            for player in final_players
            if player != reference
        ]

    return rate_arms


@pytest.mark.slow
def test_intervals_cover_the_true_elo_and_the_error_relative_to_the_reference_is_small(rate_study):
    cases = [(-240, 2, 5), (150, 1, 60), (400, 3, 300), (-900, 2, 5)]
    results = [pair for trial in range(60) for pair in rate_study(trial, *cases[trial % 4])[1]]
    assert 0.90 <= np.mean([strength.low <= true_elo <= strength.high for strength, true_elo in results]) <= 0.99
    assert np.median([abs(strength.value - true_elo) for strength, true_elo in results]) < 100


@pytest.mark.parametrize(
    ("final_elo", "expected_reference"), [(-240, "GNU Go"), (-1100, "the random player"), (3000, "snapshot")]
)
def test_gnu_go_is_the_reference_only_if_it_can_be_calibrated(rate_study, final_elo, expected_reference):
    cache = InMemoryCache()
    rating, _ = rate_study(0, final_elo, 2, 5, cache)
    assert rating.reference_name.startswith(expected_reference)
    assert ("too far" in rating.method_description) == (expected_reference != "GNU Go")
    assert rating.anchors["gnugo"].game_count in (range(20, 100) if expected_reference == "GNU Go" else range(60))
    batch_count = len(cache)
    second_rating, _ = rate_study(0, final_elo, 2, 5, cache)
    assert second_rating.reference_name == rating.reference_name and len(cache) == batch_count


def test_the_timing_of_moves_affects_only_the_ratings_at_equal_time(rate_study):
    first, second = (rate_study(0, 150, 2, 60, equal_time_simulations=(16, count))[0] for count in (23, 64))
    assert first.equal_time_strengths.keys() != second.equal_time_strengths.keys()
    assert {player: strength[:4] for player, strength in first.strengths.items()} == {
        player: strength[:4] for player, strength in second.strengths.items()
    }


def test_a_round_is_split_into_batches_of_similar_cost():
    cheap, costly = (
        [RatedPlayer(f"{count}-{index}", "", SearchSettings(simulations=count)) for index in range(4)]
        for count in (16, 64)
    )
    pairs = [tuple(cheap[:2])] * 400 + [tuple(costly[:2])] * 100 + [(league.GNUGO_PLAYER, cheap[0])] * 3
    batches = league._split_into_batches(pairs)
    assert Counter(pair for batch in batches for pair in batch) == Counter(pairs)
    assert max(map(league._count_nodes, batches)) < league._count_nodes(pairs) / 12


def test_a_single_player_is_scored_on_the_same_episodes_throughout():
    snapshots = [ModelSnapshot(name, name, {"seconds": 1}, ()) for name in "abc"]
    settings = config.load_config("cartpole", [])
    run = SimpleNamespace(settings=settings, snapshots=snapshots, final_snapshot=snapshots[-1])
    requests = measure.make_rating_requests([[run]], measure.RatingBudget(), SEARCH, [16])
    assert {request.game_count for request in requests} == {32}
