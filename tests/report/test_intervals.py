"""The coverage and the bounds of intervals for returns, on simulated episodes with a known mean."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from muzero.report.comparisons import format_interval, is_significant
from muzero.report.returns import (
    estimate_mean,
    estimate_paired_difference,
    estimate_return,
    estimate_return_difference,
    estimate_suite,
    infer_return_range,
)
from muzero.report.statistics import Estimate

BINARY_RANGE = infer_return_range([[0, 1], [0, 1]])


def is_covered(estimate, true_value):
    return estimate.low <= true_value <= estimate.high


@pytest.mark.parametrize("episode_count", [4, 16, 32])
def test_successes_get_clopper_and_pearsons_interval_which_covers_every_rate(episode_count):
    counts = np.arange(episode_count + 1)
    estimates = [estimate_mean(np.arange(episode_count) < count, BINARY_RANGE) for count in counts]
    if episode_count >= 16:
        expected = [stats.binomtest(count, episode_count).proportion_ci() for count in counts]
        np.testing.assert_allclose([estimate[1:] for estimate in estimates], expected, atol=0.01)
    for rate in 0.001, 0.01, 0.03, 0.1, 0.2, 0.5, 0.9, 0.99:
        coverage = stats.binom.pmf(counts, episode_count, rate) @ [is_covered(estimate, rate) for estimate in estimates]
        assert coverage >= 0.945  # the quantiles are sampled


@pytest.mark.parametrize(("failure", "success"), [(0, 1), (0, 1000), (-200, -90), (10, 500)])
@pytest.mark.parametrize("rate", [0.02, 0.1, 0.97])
def test_rare_outcomes_are_covered_at_any_scale_that_the_random_player_reaches(failure, success, rate):
    coverage = 0
    for count in range(17):
        returns = [success] * count + [failure] * (16 - count)
        estimate = estimate_mean(returns, infer_return_range([returns, [failure, success]]))
        assert failure <= estimate.low < estimate.high <= success
        coverage += stats.binom.pmf(count, 16, rate) * is_covered(estimate, failure + rate * (success - failure))
    assert coverage >= 0.95


@pytest.mark.parametrize("episode_count", [2, 5, 32])
def test_continuous_returns_are_covered_at_about_the_nominal_rate(episode_count):
    samples = np.random.default_rng(0).normal(size=(200, episode_count))
    assert (
        0.92
        <= np.mean([is_covered(estimate_mean(sample, infer_return_range([sample])), 0) for sample in samples])
        <= 0.99
    )


@pytest.mark.parametrize("statistic", ["mean", "iqm"])
@pytest.mark.parametrize("rates", [(0.02, 0.02), (0.15, 0.03), (0.6, 0.4)])
@pytest.mark.slow
def test_arms_and_differences_cover_seeds_and_episodes_and_stay_within_possible_returns(statistic, rates):
    generator = np.random.default_rng(1)
    covered = []
    for _ in range(60):
        # The seeds of an arm solve nearly the same episodes, so their variance does not show the episodes' error.
        difficulties = generator.random((2, 1, 32))
        first, second = difficulties < np.reshape(rates, (2, 1, 1)) * generator.uniform(0.9, 1.1, (2, 3, 1))
        arm = estimate_return(first, BINARY_RANGE, statistic)
        lead = estimate_return_difference(first, second, BINARY_RANGE, statistic)
        paired_lead = estimate_paired_difference(first, second, BINARY_RANGE, statistic)
        assert 0 <= arm.low < arm.high <= 1
        assert -1 <= lead.low <= paired_lead.low + 1e-9 and paired_lead.high - 1e-9 <= lead.high <= 1
        covered.append([is_covered(arm, rates[0]), is_covered(lead, rates[0] - rates[1])])
    assert np.mean(covered, 0).min() >= 0.93


def test_seed_variance_is_covered_and_a_large_lead_is_still_significant():
    generator = np.random.default_rng(2)
    covered, significant = [], []
    for _ in range(100):
        arms = generator.normal(size=(2, 3, 1)) + generator.normal(size=32) + generator.normal(size=(2, 3, 32))
        arms[0] += 5
        lead = estimate_return_difference(*arms, infer_return_range(arms.reshape(6, 32)))
        covered.append(is_covered(lead, 5))
        significant.append(is_significant(lead))
    assert np.mean(covered) >= 0.92 and np.mean(significant) >= 0.8


def test_summaries_over_games_cover_seeds_and_episodes():
    generator = np.random.default_rng(3)
    means = np.arange(3.0)
    covered = []
    for _ in range(60):
        games = [mean + generator.normal(0, 0.1, (3, 1)) + generator.normal(0, 0.5, 16) for mean in means]
        summaries = estimate_suite(games, [infer_return_range([game.ravel()]) for game in games])
        covered.append([is_covered(estimate, 1) for estimate in summaries.values()])
    assert np.mean(covered, 0).min() >= 0.9


@given(
    values=st.lists(st.sampled_from([-200, -1, 0, 0.1, 1, 500]), min_size=1, max_size=2),
    seed=st.integers(0, 2**32),
    episode_count=st.integers(2, 8),
    statistic=st.sampled_from(["mean", "iqm"]),
)
def test_no_interval_has_zero_width(values, seed, episode_count, statistic):
    first, second = np.random.default_rng(seed).choice(np.array(values, float), (2, 3, episode_count))
    return_range = infer_return_range([*first, *second])
    for value, low, high in (
        estimate_mean(first[0], return_range),
        estimate_return(first, return_range, statistic),
        estimate_return_difference(first, second, return_range, statistic),
        estimate_return_difference(first, first, return_range, statistic),
        *estimate_suite([first, second], [return_range] * 2).values(),
    ):
        assert low <= value <= high and high - low > 1e-3


def test_bounds_are_inferred_only_from_repeated_extremes_signs_or_a_declaration():
    assert infer_return_range([[3, 3], [5, 5], [7, 7]])[2:] == (0, np.inf)
    assert infer_return_range([[-3, 500], [9, 500]])[2:] == (-np.inf, 500)
    assert infer_return_range([[-900, -150], [-800, -140]])[2:] == (-np.inf, 0)
    assert infer_return_range([[0, 0], [0, 0]])[2:] == (-np.inf, np.inf)
    assert infer_return_range([[0, 0], [0, 0]], declared_bound=1)[2:] == (-1, 1)


def test_a_narrow_interval_is_not_rounded_to_zero_width():
    assert format_interval(Estimate(0.0, 0.0, 0.0036), "return") == "0.000 (0.000 to 0.004)"
