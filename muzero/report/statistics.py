"""Estimates over training seeds, with 95% intervals. The summaries over games follow Agarwal et al. (2021)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from muzero.arena.elo import Z_95

SAMPLE_COUNT = 2000


class Estimate(NamedTuple):
    """A point estimate with its 95% interval."""

    value: float
    low: float | None  # None if there are too few samples for an interval
    high: float | None


def choose_digits(estimate: Estimate, min_digits: int) -> int:
    """Return a number of decimal places, at least `min_digits`, at which the ends of the interval differ."""
    _, low, high = estimate[:3]
    if low is None or high is None or low >= high:
        return min_digits
    return max(min_digits, math.ceil(-math.log10((high - low) / 2)))


def compute_iqm_weights(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weight of each of `scores`, [samples, runs], in their interquartile mean.

    `weights`, [runs], are the weights in the plain mean, and sum to 1.
    """
    order = scores.argsort(1)
    sorted_weights = 2 * np.diff(weights[order].cumsum(1).clip(0.25, 0.75), prepend=0.25)
    return np.take_along_axis(sorted_weights, order.argsort(1), 1)


def compute_summaries(games: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the mean, median and iqm (interquartile mean) over `games`, each as [samples].

    Each game's scores are [samples, runs]. Every game has the same weight.
    """
    means = np.stack([game.mean(1) for game in games], 1)
    scores = np.concatenate(games, 1)
    weights = np.concatenate([np.full(game.shape[1], 1 / (game.shape[1] * len(games))) for game in games])
    iqm = (compute_iqm_weights(scores, weights) * scores).sum(1)
    return {"mean": means.mean(1), "median": np.median(means, 1), "iqm": iqm}


def combine_intervals(first: Estimate, second: Estimate) -> Estimate:
    """Combine two independent errors of `first.value`, by adding the distances to each end in quadrature."""
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return Estimate(first.value, None, None)
    lower_radius = math.hypot(first.value - first.low, second.value - second.low)
    upper_radius = math.hypot(first.high - first.value, second.high - second.value)
    return Estimate(first.value, first.value - lower_radius, first.value + upper_radius)


def estimate_over_seeds(scores: Sequence[float], statistic: str = "mean") -> Estimate:
    """Estimate the `statistic` ("mean" or "iqm") of `scores`, which has one value per seed.

    Bootstrap samples of a few seeds cannot leave their range, so a percentile interval would be far too narrow.
    The interval is Student's t interval for the bootstrap variance instead.
    """
    value, variance = _bootstrap_statistic(scores, statistic)
    return compute_student_interval(value, variance, len(scores) - 1)


def estimate_difference(first: Sequence[float], second: Sequence[float], statistic: str = "mean") -> Estimate:
    """Estimate the `statistic` of `first` minus that of `second`, each with one value per seed, by Welch's t."""
    first_value, first_variance = _bootstrap_statistic(first, statistic)
    second_value, second_variance = _bootstrap_statistic(second, statistic)
    if min(len(first), len(second)) < 2:
        return Estimate(first_value - second_value, None, None)
    degrees_of_freedom = _compute_welch_freedom([first_variance, second_variance], [len(first), len(second)])
    return compute_student_interval(first_value - second_value, first_variance + second_variance, degrees_of_freedom)


def add_measurement_error(estimate: Estimate, first: np.ndarray, second: np.ndarray | None = None) -> Estimate:
    """Widen `estimate` by the measurement error that is common to an arm's seeds, which their variance cannot show.

    `first` has an arm's error samples, [seeds, samples]. For a difference, `second` has those of the subtracted arm.
    """
    value, low, high = estimate
    if low is None or high is None:
        return estimate
    arms = [first] if second is None else [first, -second]
    independent_variance = sum(arm.var(0, ddof=1).mean() / len(arm) for arm in arms)
    total_variance = float(np.var(sum(arm.mean(0) for arm in arms)))
    common_variance = max(0.0, total_variance - independent_variance)
    # Seeds can agree by chance, so the total measurement error is a lower bound on the radius.
    radius = max(math.hypot(high - value, Z_95 * common_variance**0.5), Z_95 * total_variance**0.5)
    return Estimate(value, value - radius, value + radius)


def _bootstrap_statistic(scores: Sequence[float], statistic: str) -> tuple[float, float]:
    """Return the `statistic` of `scores`, and its bootstrap variance with Bessel's correction."""
    runs = np.asarray(scores, float)
    value = float(compute_summaries([runs[None]])[statistic][0])
    resampled = compute_summaries([np.random.default_rng(0).choice(runs, (SAMPLE_COUNT, len(runs)))])[statistic]
    return value, float(resampled.var()) * len(runs) / max(1, len(runs) - 1)


def compute_student_interval(value: float, variance: float, degrees_of_freedom: float) -> Estimate:
    """Return Student's t interval for `value` with this `variance`, or no interval with 0 degrees of freedom."""
    if not degrees_of_freedom:
        return Estimate(value, None, None)
    radius = float(stdtrit(degrees_of_freedom, 0.975)) * variance**0.5
    return Estimate(value, value - radius, value + radius)


def _compute_welch_freedom(variances: Sequence[float], sizes: Sequence[int]) -> float:
    """Return the degrees of freedom of a sum of `variances`, each estimated from a sample of that size."""
    denominator = sum(variance**2 / (size - 1) for variance, size in zip(variances, sizes, strict=True))
    return sum(variances) ** 2 / denominator if denominator else 1


def estimate_over_games(games: Sequence[Sequence[float]]) -> dict[str, Estimate]:
    """Estimate the mean, median and iqm over `games`, which each have one score per run.

    The intervals cover only the variation between runs. The bootstrap is stratified by game, and its variance gives
    a Student's t interval, as in `estimate_over_seeds`.
    """
    generator = np.random.default_rng(0)
    scores = [np.asarray(runs, float) for runs in games]
    values = {name: float(value[0]) for name, value in compute_summaries([runs[None] for runs in scores]).items()}
    sizes = [len(runs) for runs in scores]
    if min(sizes) < 2:
        return {name: Estimate(value, None, None) for name, value in values.items()}
    unbiased = [runs.mean() + (runs - runs.mean()) * math.sqrt(len(runs) / (len(runs) - 1)) for runs in scores]
    resampled = compute_summaries([generator.choice(runs, (SAMPLE_COUNT, len(runs))) for runs in unbiased])
    degrees_of_freedom = _compute_welch_freedom([float(runs.var()) / len(runs) for runs in unbiased], sizes)
    return {
        name: compute_student_interval(value, float(resampled[name].var()), degrees_of_freedom)
        for name, value in values.items()
    }
