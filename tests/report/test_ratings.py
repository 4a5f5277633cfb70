"""Bradley-Terry ratings and intervals over seeds, compared with known values and with scipy."""

import numpy as np
import pytest
from scipy import optimize, stats

from muzero.report import ratings
from muzero.report.comparisons import is_significant
from muzero.report.statistics import add_measurement_error, estimate_difference, estimate_over_seeds


def simulate_tournament(true_elo, game_count, generator, neighbour_count=3):
    """Return the points after each player has played `game_count` games against the next `neighbour_count`."""
    points = np.zeros((len(true_elo), len(true_elo)))
    for i in range(len(true_elo)):
        for j in range(i + 1, min(len(true_elo), i + 1 + neighbour_count)):
            points[i, j] = generator.binomial(game_count, 1 / (1 + 10 ** ((true_elo[j] - true_elo[i]) / 400)))
            points[j, i] = game_count - points[i, j]
    return points


def test_known_ratings_are_recovered_as_by_a_general_optimiser():
    true_elo = np.array([0, 150, 200, 480, 700.0])
    points = simulate_tournament(true_elo, 20_000, np.random.default_rng(0))

    def compute_loss(free_ratings):
        elo = np.r_[0, 100 * free_ratings]
        return (points * np.log1p(10 ** ((elo - elo[:, None]) / 400))).sum() / points.sum()

    fitted_elo = ratings.fit_ratings(points).elo
    np.testing.assert_allclose(fitted_elo, true_elo, atol=8)
    np.testing.assert_allclose(fitted_elo[1:], 100 * optimize.minimize(compute_loss, np.zeros(4), tol=1e-9).x, atol=0.3)
    np.testing.assert_allclose(ratings.fit_ratings(points, anchor=3).elo, fitted_elo - fitted_elo[3], atol=1e-3)


@pytest.mark.parametrize(("player_count", "elo_range", "game_count"), [(6, 500, 40), (12, 1500, 16), (30, 2000, 8)])
@pytest.mark.slow
def test_the_intervals_cover_the_true_elo_in_90_to_99_percent_of_trials(player_count, elo_range, game_count):
    generator = np.random.default_rng(1)
    covered = []
    for _ in range(300):
        true_elo = np.sort(generator.uniform(0, elo_range, player_count))
        anchor = player_count // 2
        elo, radius, _ = ratings.fit_ratings(simulate_tournament(true_elo, game_count, generator), anchor)
        covered += list(np.delete(np.abs(elo - true_elo + true_elo[anchor]) <= radius, anchor))
    assert 0.90 <= np.mean(covered) <= 0.99


def test_an_unbeaten_player_has_a_finite_rating_that_increases_with_its_wins():
    few_wins, many_wins = (ratings.fit_ratings(np.array([[0, 5, 0], [5, 0, 0], [0, wins, 0.0]])) for wins in (10, 1000))
    assert 200 < few_wins.elo[2] < many_wins.elo[2] < 2000
    assert np.isfinite(many_wins.radius).all()


def test_the_mean_over_seeds_agrees_with_student_and_welch():
    first, second = [10, 14, 21.0], [3, 4, 9, 5.0]
    expected = stats.ttest_1samp(first, 0).confidence_interval()
    np.testing.assert_allclose(estimate_over_seeds(first), [15, *expected], atol=0.5)
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    np.testing.assert_allclose(estimate_difference(first, second), [9.75, *expected], atol=0.5)
    assert estimate_over_seeds([0, 1, 2, 3, 4, 5, 6, 1000], "iqm").value == pytest.approx(3.5)
    assert estimate_difference([5], [1, 2]) == (3.5, None, None)


@pytest.mark.parametrize("statistic", ["mean", "iqm"])
def test_three_seeds_give_few_false_positives_and_detect_a_large_difference(statistic):
    trials = np.random.default_rng(2).normal(size=(300, 2, 3))
    assert np.mean([is_significant(estimate_difference(first, second, statistic)) for first, second in trials]) < 0.07
    assert (
        np.mean([is_significant(estimate_difference(first + 5, second, statistic)) for first, second in trials[:50]])
        > 0.8
    )


def test_seeds_that_agree_by_chance_keep_the_rating_error():
    error_samples = 50 * np.random.default_rng(0).normal(size=(3, 1000))
    _, low, high = add_measurement_error(estimate_over_seeds([100.0] * 3), error_samples)
    assert (high - low) / 2 == pytest.approx(1.96 * 50 / 3**0.5, rel=0.1)


def test_a_difference_from_few_games_between_arms_is_not_significant_even_if_seeds_agree():
    def estimate_lead(loss_count):
        points = np.kron(np.eye(2), 500 * (1 - np.eye(3)))
        points[0, 3], points[3, 0] = 3 * loss_count, loss_count
        elo, _, error_samples = ratings.fit_ratings(points)
        return add_measurement_error(estimate_difference(elo[:3], elo[3:]), error_samples[:3], error_samples[3:])

    assert not is_significant(estimate_lead(1))
    assert is_significant(estimate_lead(50))
