"""Bradley-Terry ratings on the Elo scale."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from muzero.arena.elo import Z_95

_ELO_PER_LOGIT = 400 / math.log(10)
_ERROR_SAMPLE_COUNT = 1000
_PRIOR_GAMES = 0.5
_MAX_NEWTON_STEPS = 200


class Ratings(NamedTuple):
    elo: np.ndarray  # [players]
    radius: np.ndarray  # [players]: of the 95% interval for the difference from the anchor
    error_samples: np.ndarray  # [players, samples]: of the fit's error, which is correlated between neighbours


class PlannedPair(NamedTuple):
    first: int  # a player's index
    second: int
    radius: float  # the expected radius of the target's 95% interval after their games


def fit_ratings(points: np.ndarray, anchor: int = 0) -> Ratings:
    """Fit Bradley-Terry ratings by Newton's method.

    The prior is half a drawn game per player, spread over its opponents, so an unbeaten player has a finite rating.

    Args:
        points: [players, players]. `points[i, j]` is the number of wins of i against j, with a draw as half. The
            graph of games must be connected.
        anchor: The index of the player that is rated 0.
    """
    game_counts = points + points.T
    prior_games = _PRIOR_GAMES * game_counts / np.maximum(game_counts.sum(1, keepdims=True), 1)
    points = points + (prior_games + prior_games.T) / 4
    game_counts = points + points.T
    is_free = np.arange(len(points)) != anchor
    logits = np.zeros(len(points))
    for _ in range(_MAX_NEWTON_STEPS):
        win_probs = expit(logits[:, None] - logits)
        weights = game_counts * win_probs * win_probs.T
        information = (np.diag(weights.sum(1)) - weights)[np.ix_(is_free, is_free)]
        step = np.linalg.solve(information, (points - game_counts * win_probs).sum(1)[is_free])
        logits[is_free] += step / max(1, np.abs(step).max(initial=0) / 2)
        if np.abs(step).max(initial=0) < 1e-6:
            break
    cholesky_factor = np.zeros((len(points), is_free.sum()))
    cholesky_factor[is_free] = _ELO_PER_LOGIT * np.linalg.cholesky(np.linalg.inv(information))
    error_samples = cholesky_factor @ np.random.default_rng(0).normal(size=(is_free.sum(), _ERROR_SAMPLE_COUNT))
    return Ratings(_ELO_PER_LOGIT * logits, Z_95 * np.linalg.norm(cholesky_factor, axis=1), error_samples)


def select_informative_pairs(
    elo: np.ndarray, error_samples: np.ndarray, target_errors: np.ndarray, available: np.ndarray
) -> Iterator[PlannedPair]:
    """Greedily yield the pair of players whose next two games would most reduce the variance of a target quantity.

    Args:
        elo: [players], the current ratings.
        error_samples: [players, samples], as in `Ratings`.
        target_errors: [samples], the corresponding errors of the target.
        available: [players], a mask of those that can be selected. The caller may update it between pairs.
    """
    covariance = np.cov(np.vstack([error_samples, target_errors]))  # the target is the last row and column
    win_probs = expit((elo[:, None] - elo) / _ELO_PER_LOGIT)
    # The variance with which two games measure an Elo difference.
    noise_variance = _ELO_PER_LOGIT**2 / np.maximum(2 * win_probs * win_probs.T, 1e-9)
    while available.sum() > 1:
        variance, target_covariance = np.diag(covariance)[:-1], covariance[-1, :-1]
        outcome_variance = variance[:, None] + variance - 2 * covariance[:-1, :-1] + noise_variance
        pair_mask = np.outer(available, available) & ~np.eye(len(elo), dtype=bool)
        gain = np.where(pair_mask, (target_covariance[:, None] - target_covariance) ** 2 / outcome_variance, -1)
        first, second = divmod(int(gain.argmax()), len(elo))
        outcome_covariance = covariance[first] - covariance[second]
        covariance -= np.outer(outcome_covariance, outcome_covariance) / outcome_variance[first, second]
        yield PlannedPair(first, second, Z_95 * max(0.0, covariance[-1, -1]) ** 0.5)
