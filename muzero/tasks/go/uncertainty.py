"""Estimates of a Go agent's error. `benchmarks/review_errors.py` checks them against public games."""

import numpy as np

_DEVIATIONS = 2  # standard deviations in the half-width of an error band
_WINDOW_RADIUS = 3  # moves on each side whose inconsistencies count towards a position's error
_LEAD_DEVIATION_PER_POINT = 0.25  # for each undecided point. Measured at the ends of 9x9 and 19x19 games, on both alike
_SMALL_LEAD_ERROR = 5.0  # points: up to this error, a lead is informative even if its sign is uncertain
_SMALL_LEAD = 1.0  # points: up to this size, a lead may favour the other player than the win rate does


def compute_win_rate_errors(
    samples: np.ndarray, signs: np.ndarray, is_preferred: np.ndarray, is_scored: np.ndarray
) -> np.ndarray:
    """Return the half-width of the error band at each position, as float [moves + 1].

    It combines the spread between symmetries with the changes nearby that a correct evaluation would rarely show: a
    gain for the mover, any change after the agent's preferred move, and a change that the next move reverses. The first
    two are certainly errors, so the band is nowhere narrower than the largest of them in the game.

    Args:
        samples: [moves + 1, symmetries]: Black's win rates.
        signs: [moves]: 1 for a move by Black and -1 for one by White.
        is_preferred: bool [moves]: the moves that the agent would have played itself.
        is_scored: bool [moves + 1]: the positions that were scored after two passes, and have no error.
    """
    changes = np.where(is_scored[:-1] | is_scored[1:], 0, np.diff(samples.mean(1)))
    magnitudes = np.abs(changes)
    impossible_changes = np.append(0, np.where(is_preferred | (signs * changes > 0), magnitudes, 0))
    reversals = np.zeros(len(samples))
    reversals[1:-1] = np.where(changes[:-1] * changes[1:] < 0, np.minimum(magnitudes[:-1], magnitudes[1:]), 0)
    padded = np.pad(np.maximum(impossible_changes, reversals) ** 2, _WINDOW_RADIUS, constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _WINDOW_RADIUS + 1)
    errors = np.sqrt(_DEVIATIONS**2 * samples.var(1, ddof=1) + np.nanmean(windows, axis=1))
    return np.where(is_scored, 0, np.maximum(errors, impossible_changes.max() / 2))


def compute_lead_deviation(ownership: np.ndarray) -> float:
    """Return the RMS error, in points, of the lead that is the sum of `ownership`, [points] from -1 to 1.

    Points change owner in whole groups, so it grows with the number of undecided points and not with its square root.
    The spread between symmetries is no measure of it: that is ten times too small.
    """
    return _LEAD_DEVIATION_PER_POINT * float((1 - ownership**2).sum())


def compute_lead_error(ownership: np.ndarray) -> float:
    """Return the half-width of the lead's error band, in points, for `ownership` as in `compute_lead_deviation`."""
    return _DEVIATIONS * compute_lead_deviation(ownership)


def is_lead_informative(lead: float, lead_error: float, win_rate: float, win_rate_error: float) -> bool:
    """Return whether Black's `lead` is large or precise enough to show, and agrees with Black's `win_rate`."""
    advantage = float(np.sign(lead)) * (win_rate - 0.5)  # of the player who leads
    if abs(lead) > max(lead_error, _SMALL_LEAD_ERROR):
        return advantage > win_rate_error
    return lead_error <= _SMALL_LEAD_ERROR and (advantage >= 0 or abs(lead) <= _SMALL_LEAD)
