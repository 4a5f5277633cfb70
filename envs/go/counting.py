"""Scoring of a game that ends as human games do, with dead stones left on the board."""

from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.envs.go import playouts
from muzero.envs.go.games import Go, GoSettings
from muzero.envs.go.position import Position
from muzero.envs.go.regions import find_adjacent_points, find_connected_components, flood_fill
from muzero.envs.go.rules import BLACK, EMPTY, STATE, WHITE

_PLAYOUT_COUNT = 256
_SETTLED_OWNERSHIP = 0.5  # the ownership above which a point is no longer worth a move

Chains = list[list[int]]  # each chain is a list of its stones' actions


class ScoringResult(NamedTuple):
    """The life-and-death status of a position's stones, and the score that follows from it."""

    dead_chains: Chains
    seki_chains: Chains  # these are alive
    area: np.ndarray  # int8 [size, size] without the dead stones: 1 for Black, -1 for White and 0 for neither
    score: float  # Black's lead
    is_settled: bool  # whether no point is expected to change its owner

    @property
    def dead_points(self) -> list[int]:
        return [point for chain in self.dead_chains for point in chain]


def find_chains(board: np.ndarray) -> Chains:
    """Return the chains on `board`, [size, size] of colours, with Black's first."""
    return [
        np.flatnonzero(chain).tolist()
        for colour in (BLACK, WHITE)
        for chain in find_connected_components(board == colour)
    ]


def score_position(position: Position, predicted_ownership: np.ndarray | None = None) -> ScoringResult:
    """Find the dead stones and sekis in `position`, and score it under its rules.

    Ownership is estimated by playouts, averaged with a network's `predicted_ownership`, [points] with 1 for Black, if
    that is given. A chain is dead if the opponent owns it, and it lies in the opponent's area once all such chains are
    removed.
    """
    board = position.board
    samples = sample_final_ownership(position.board)
    stone_signs = np.array([0, 1, -1])[board.ravel()]
    ownership = samples.mean(0)
    shared_liberties = ((samples == 0).mean(0) > 0.5).reshape(board.shape)  # neither player can fill these safely
    if predicted_ownership is not None:
        is_near_seki = find_adjacent_points(shared_liberties).ravel() | shared_liberties.ravel()
        ownership = np.where(is_near_seki, ownership, (ownership + predicted_ownership) / 2)
    candidate_chains = [chain for chain in find_chains(board) if (ownership * stone_signs)[chain].mean() < 0]
    area = _compute_area(position, candidate_chains)
    dead_chains = [chain for chain in candidate_chains if (area.ravel() * stone_signs)[chain[0]] < 0]
    area = _compute_area(position, dead_chains)

    dead_points = [point for chain in dead_chains for point in chain]
    board.flat[dead_points] = EMPTY
    seki_liberties = shared_liberties & (area == 0)
    in_seki = np.logical_or(*(flood_fill(find_adjacent_points(seki_liberties), area == sign) for sign in (1, -1)))
    seki_tax = area[in_seki & (board == EMPTY)].sum() if position.rules.tax == "seki" else 0
    score = position.score(dead_points) - float(seki_tax)
    is_settled = (ownership * area.ravel() > _SETTLED_OWNERSHIP) | seki_liberties.ravel()
    return ScoringResult(dead_chains, find_chains(board * in_seki), area, score, bool(is_settled.all()))


def _compute_area(position: Position, dead_chains: Chains) -> np.ndarray:
    cleared = position.with_stones((EMPTY, point) for chain in dead_chains for point in chain)
    return cleared.env.get_ownership().reshape(position.size, position.size)


def sample_final_ownership(board: np.ndarray, playout_count: int = _PLAYOUT_COUNT) -> np.ndarray:
    """Return the ownership after each playout from `board`, as int8 [playout_count, points] with 1 for Black."""
    env = Go(GoSettings(len(board)))
    env.reset(setup=board)
    env.reserve_history((1 + playouts.CORNER_COUNT) * (playouts.MAX_MOVES_PER_POINT * board.size + 2))
    rng_keys = rng.derive_keys(0, np.arange(playout_count))
    scratch = np.empty(board.size, np.int64), np.empty(2, STATE)
    ownership = np.empty((playout_count, board.size), np.int8)
    playouts.write_final_ownership(env.states, env.histories[0], rng_keys, *scratch, ownership)
    return ownership
