"""95% intervals for mean returns, which cover the sampling of both training seeds and episodes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from muzero.arena.elo import Z_95
from muzero.report.statistics import (
    SAMPLE_COUNT,
    Estimate,
    combine_intervals,
    compute_iqm_weights,
    compute_student_interval,
    compute_summaries,
    estimate_difference,
    estimate_over_games,
    estimate_over_seeds,
)

_BOOTSTRAP_SIZE = 10_000  # samples
_MAX_CHUNK_SIZE = 2**22  # Dirichlet weights in memory at once


class ReturnRange(NamedTuple):
    """The observed range of an environment's returns, and the bounds on its possible returns (infinite if unknown)."""

    minimum: float
    maximum: float
    lower_bound: float = -math.inf
    upper_bound: float = math.inf

    def get_difference_range(self) -> "ReturnRange":
        """Return the range of a difference between two returns."""
        observed, possible = self.maximum - self.minimum, self.upper_bound - self.lower_bound
        return ReturnRange(-observed, observed, -possible, possible)

    def clip_interval(self, estimate: Estimate) -> Estimate:
        """Limit the interval to the bounds. A bound that `estimate.value` contradicts is ignored."""
        value, low, high = estimate
        if low is None or high is None:
            return estimate
        tolerance = 1e-9 * abs(value)  # the mean of equal returns can differ from them by rounding
        if value >= self.lower_bound - tolerance:
            low = min(value, max(low, self.lower_bound))
        if value <= self.upper_bound + tolerance:
            high = max(value, min(high, self.upper_bound))
        return Estimate(value, low, high)


def infer_return_range(
    returns_by_player: Sequence[Sequence[float]], declared_bound: float | None = None
) -> ReturnRange:
    """Infer the range from the episode returns of several independent players in one environment.

    An extreme that two players reach exactly is a bound, as is 0 if no two returns have opposite signs.
    `declared_bound` is the largest absolute return that the environment declares, if any.
    """
    minima = [float(min(returns)) for returns in returns_by_player if len(returns)]
    maxima = [float(max(returns)) for returns in returns_by_player if len(returns)]
    minimum, maximum = min(minima), max(maxima)
    upper_bound = math.inf if declared_bound is None else declared_bound
    lower_bound = -upper_bound
    if minimum < maximum:  # identical returns do not show on which side the others lie
        if minima.count(minimum) > 1:
            lower_bound = minimum
        elif minimum >= 0:
            lower_bound = 0.0
        if maxima.count(maximum) > 1:
            upper_bound = maximum
        elif maximum <= 0:
            upper_bound = 0.0
    return ReturnRange(minimum, maximum, lower_bound, upper_bound)


def is_saturated(values: ArrayLike) -> bool:
    """Return whether most `values` are equal, so that the error of their mean depends on rare other outcomes."""
    counts = np.unique(values, return_counts=True)[1]
    return bool(2 * counts.max() > counts.sum())


def estimate_mean(values: ArrayLike, return_range: ReturnRange) -> Estimate:
    """Estimate the mean of `values`, which has one number for each independent episode.

    The interval is Gaffke's: a Bayesian bootstrap with one extra observation at the low or the high end of the
    support. For successes and failures it equals Clopper and Pearson's. The support is the range of `values` or,
    if they are saturated, `return_range`. Student's t widens the interval for a small sample of continuous values.
    """
    sample = np.asarray(values, float)
    mean = float(sample.mean())
    sample_size = len(sample)
    if sample_size < 2:
        return Estimate(mean, None, None)
    unique_values, counts = np.unique(sample, return_counts=True)
    minimum, maximum = unique_values[0], unique_values[-1]
    if is_saturated(sample):
        minimum, maximum = min(minimum, return_range.minimum), max(maximum, return_range.maximum)
    if math.isclose(minimum, maximum):  # no player has shown the scale of the other outcomes
        scale = max(1.0, abs(mean))
        minimum, maximum = mean - scale, mean + scale

    generator = np.random.default_rng(0)
    chunk_count = math.ceil(_BOOTSTRAP_SIZE * len(unique_values) / _MAX_CHUNK_SIZE)
    samples = []
    for chunk in np.array_split(np.arange(_BOOTSTRAP_SIZE), chunk_count):
        weights = generator.dirichlet([*counts, 1], len(chunk))
        samples.append((weights[:, :-1] @ unique_values)[:, None] + weights[:, -1:] * [minimum, maximum])
    lower_samples, upper_samples = np.concatenate(samples).T
    low, high = min(mean, np.percentile(lower_samples, 2.5)), max(mean, np.percentile(upper_samples, 97.5))

    _, student_low, student_high = compute_student_interval(
        mean, float(sample.var(ddof=1)) / sample_size, sample_size - 1
    )
    assert student_low is not None and student_high is not None
    # Continuous values do not repeat, so a repeated extreme is an end of the support.
    if counts[0] == 1:
        low = min(low, student_low)
    if counts[-1] == 1:
        high = max(high, student_high)
    return return_range.clip_interval(Estimate(mean, float(low), float(high)))


def _average_seeds(returns: np.ndarray, statistic: str) -> np.ndarray:
    """Return a value for each episode, whose mean is the `statistic` of the seeds' mean returns."""
    weights = np.full(len(returns), 1 / len(returns))
    if statistic == "iqm":
        weights = compute_iqm_weights(returns.mean(1)[None], weights)[0]
    return (weights[:, None] * returns).sum(0)


def estimate_return(returns: ArrayLike, return_range: ReturnRange, statistic: str = "mean") -> Estimate:
    """Estimate an arm's return from `returns`, [seeds, episodes]. All seeds have played the same episodes.

    `statistic`, which is "mean" or "iqm", aggregates the seeds. A single seed gives no interval.
    """
    matrix = np.asarray(returns, float)
    across_seeds = estimate_over_seeds(matrix.mean(1).tolist(), statistic)
    across_episodes = estimate_mean(_average_seeds(matrix, statistic), return_range)
    return return_range.clip_interval(combine_intervals(across_seeds, across_episodes))


def estimate_paired_difference(
    first: ArrayLike, second: ArrayLike, return_range: ReturnRange, statistic: str = "mean"
) -> Estimate:
    """Estimate `first` minus `second`, each [seeds, episodes], with an interval that covers the episodes alone."""
    minuend, subtrahend = (_average_seeds(np.asarray(arm, float), statistic) for arm in (first, second))
    return estimate_mean(minuend - subtrahend, return_range.get_difference_range())


def estimate_return_difference(
    first: ArrayLike, second: ArrayLike, return_range: ReturnRange, statistic: str = "mean"
) -> Estimate:
    """Estimate `first` minus `second`, each [seeds, episodes], with an interval that covers seeds and episodes."""
    first_means, second_means = (np.asarray(arm, float).mean(1).tolist() for arm in (first, second))
    across_seeds = estimate_difference(first_means, second_means, statistic)
    across_episodes = estimate_paired_difference(first, second, return_range, statistic)
    return return_range.get_difference_range().clip_interval(combine_intervals(across_seeds, across_episodes))


def estimate_suite(games: Sequence[np.ndarray], ranges: Sequence[ReturnRange]) -> dict[str, Estimate]:
    """Estimate the mean, median and iqm over `games`, which each hold normalised returns as [seeds, episodes].

    `ranges` has each game's range, on the same scale.
    """
    scores = [game.mean(1) for game in games]
    across_seeds = estimate_over_games([game.tolist() for game in scores])
    generator = np.random.default_rng(0)
    perturbed_scores = []
    for game, game_scores, return_range in zip(games, scores, ranges, strict=True):
        mean, low, high = estimate_mean(game.mean(0), return_range)
        if low is None or high is None:
            return {name: Estimate(estimate.value, None, None) for name, estimate in across_seeds.items()}
        noise = generator.normal(size=(SAMPLE_COUNT, 1)) / Z_95
        perturbed_scores.append(game_scores + noise * np.where(noise < 0, mean - low, high - mean))

    # Every summary is monotone in the scores, so its bounds are the summary of the games' bounds.
    infinity = 1e300  # a true infinity times a weight of 0 is NaN
    game_bounds = [[[return_range.lower_bound], [return_range.upper_bound]] for return_range in ranges]
    bounds = compute_summaries([np.clip(pair, -infinity, infinity) for pair in game_bounds])
    estimates = {}
    for name, samples in compute_summaries(perturbed_scores).items():
        value = across_seeds[name].value
        low, high = np.percentile(samples, [2.5, 97.5]).tolist()
        combined = combine_intervals(across_seeds[name], Estimate(value, min(value, low), max(value, high)))
        estimates[name] = ReturnRange(value, value, *bounds[name].tolist()).clip_interval(combined)
    return estimates
