"""Conversion of wins, losses and draws to an Elo difference with a 95% confidence interval."""

import math
from dataclasses import dataclass

ELO_LIMIT = 2000.0  # represents an unbounded difference, since JSON has no infinity
Z_95 = 1.959964  # the half-width of a 95% normal interval, in standard deviations


def compute_elo(score_rate: float) -> float:
    """Return the Elo difference at which a player's expected fraction of the points is `score_rate`."""
    if not 0 < score_rate < 1:
        return math.copysign(ELO_LIMIT, score_rate - 0.5)
    return max(-ELO_LIMIT, min(ELO_LIMIT, 400 * math.log10(score_rate / (1 - score_rate))))


@dataclass(frozen=True)
class MatchScore:
    """One player's results in a match. `distinct_games` counts games with the same colours and moves once."""

    wins: int
    losses: int
    draws: int
    distinct_games: int

    @property
    def game_count(self) -> int:
        return self.wins + self.losses + self.draws

    @property
    def score_rate(self) -> float:
        """The fraction of the points, with half a point for a draw."""
        return (self.wins + self.draws / 2) / self.game_count

    @property
    def elo(self) -> float:
        """The Elo difference. A score rate of 0 or 1 is moved inwards by half a distinct game, to keep it finite."""
        margin = 0.5 / self.distinct_games
        return compute_elo(min(max(self.score_rate, margin), 1 - margin))

    @property
    def elo_interval(self) -> tuple[float, float]:
        """The 95% Wilson interval, in Elo. A repeated game is not new evidence, so only distinct games narrow it."""
        n, rate = self.distinct_games, self.score_rate
        centre = rate + Z_95**2 / (2 * n)
        radius = Z_95 * math.sqrt(rate * (1 - rate) / n + Z_95**2 / (4 * n**2))
        denominator = 1 + Z_95**2 / n
        return compute_elo((centre - radius) / denominator), compute_elo((centre + radius) / denominator)
