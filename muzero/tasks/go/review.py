"""Review of a game: the win rate after every move, with error bands, and the mistakes that exceed those errors."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from muzero.envs.go import BLACK
from muzero.envs.go.coordinates import format_vertex
from muzero.envs.go.position import IllegalMoveError, Move, Position
from muzero.records import SgfRecord
from muzero.tasks.go import uncertainty
from muzero.tasks.go.analyser import GoAnalyser
from muzero.tasks.go.ensemble import SYMMETRY_COUNT, SymmetryEnsemble

MIN_WIN_RATE_LOSS = 0.05  # for a move to count as a mistake
_VERIFICATION_DEPTH = 8  # moves of the agent's own play, throughout which a mistake's loss must persist
_MAX_CANDIDATES = 20  # only the largest losses are verified, which bounds the time


class Mistake(NamedTuple):
    """A move that lost more win rate than the agent's error. Win rates are those of the player who made it."""

    move_number: int  # from 1
    colour: int
    move: str
    win_rate_before: float
    win_rate_after: float
    loss_error: float  # the sum of the errors before and after the move
    preferred_variation: tuple[str, ...]  # the agent's principal variation instead of the move, as vertices
    preferred_moves: tuple[Move, ...]  # the same, as colours and actions

    @property
    def loss(self) -> float:
        return self.win_rate_before - self.win_rate_after


class GameReview(NamedTuple):
    """The result of `review_game`. Its curves are Black's, with one entry at the start and one after each move."""

    win_rates: list[float]
    win_rate_errors: list[float]  # the half-widths of the error bands
    leads: list[float | None]  # in points. None where the lead is uninformative, or the network predicts none
    lead_errors: list[float | None]  # None only if the network predicts no lead
    ownership: np.ndarray | None  # [size, size] at the end, with 1 for Black
    is_scored: bool  # whether the game ends with two passes, and so was scored
    mistakes: list[Mistake]  # the largest first
    stop_reason: str | None  # why the review ends before the record does


class PositionEvaluation(NamedTuple):
    """The evaluation of one position, from Black's perspective."""

    win_rates: np.ndarray  # [symmetries]
    principal_variation: tuple[str, ...]  # empty if the game is over
    ownership: np.ndarray | None = None  # [points]
    lead: float | None = None
    lead_error: float | None = None


class PositionEvaluator:
    """Evaluates positions with the agent of `analyser`, under all symmetries."""

    def __init__(self, analyser: GoAnalyser) -> None:
        self._analyser = analyser
        # Where the preferred move was played, the position after it has just been searched.
        self._search = lru_cache(maxsize=1)(SymmetryEnsemble(analyser.agent).search_position)

    def evaluate_position(self, position: Position) -> PositionEvaluation:
        """Return the mean of a search of `position` and a search after its preferred move.

        Search is biased towards the player to move, so on its own it would find a loss in every move of both players.
        """
        evaluation = self._search_or_score(position)
        if position.over:
            return evaluation
        next_position = position.play(evaluation.principal_variation[0])
        if next_position.over:
            return evaluation
        next_evaluation = self._search_or_score(next_position)
        evaluation = evaluation._replace(win_rates=(evaluation.win_rates + next_evaluation.win_rates) / 2)
        if evaluation.ownership is None or next_evaluation.ownership is None:
            return evaluation
        komi = (position.env.settings.komi + next_position.env.settings.komi) / 2
        return _with_ownership(evaluation, (evaluation.ownership + next_evaluation.ownership) / 2, komi)

    def verify_mistake(self, position: Position, mistake: Mistake) -> bool:
        """Return whether the preferred move in `position` stays better than the played one as the agent continues."""
        sign = 1 if mistake.colour == BLACK else -1
        preferred_win_rates = self._generate_win_rates(position.play(mistake.preferred_variation[0]))
        played_win_rates = self._generate_win_rates(position.play(mistake.move))
        pairs = islice(zip(preferred_win_rates, played_win_rates, strict=True), _VERIFICATION_DEPTH)
        return all(sign * (preferred - played) >= MIN_WIN_RATE_LOSS for preferred, played in pairs)

    def _generate_win_rates(self, position: Position) -> Iterator[float]:
        """Yield Black's win rate now and after each of the agent's moves. Once the game is over, its result repeats."""
        while True:
            evaluation = self._search_or_score(position)
            yield float(evaluation.win_rates.mean())
            while position.over:
                yield float(evaluation.win_rates.mean())
            position = position.play(evaluation.principal_variation[0])

    def _search_or_score(self, position: Position) -> PositionEvaluation:
        if position.over:  # humans leave dead stones on the board, which the network would count as alive
            scoring = self._analyser.score_position(position)
            win_rates = np.full(SYMMETRY_COUNT, 0.5 + 0.5 * np.sign(scoring.score))
            return PositionEvaluation(win_rates, (), scoring.area.ravel(), scoring.score, 0.0)
        principal_variation, values, ownership = self._search(replace(position, turn=position.to_play))
        win_rates = np.array([self._analyser.compute_win_rate(value) for value in values.tolist()])
        evaluation = PositionEvaluation(win_rates, principal_variation)
        if ownership is None:
            return evaluation
        return _with_ownership(evaluation, ownership.mean(0), position.env.settings.komi)


def _with_ownership(evaluation: PositionEvaluation, ownership: np.ndarray, komi: float) -> PositionEvaluation:
    lead = float(ownership.sum()) - komi
    return evaluation._replace(ownership=ownership, lead=lead, lead_error=uncertainty.compute_lead_error(ownership))


def review_game(
    analyser: GoAnalyser, record: SgfRecord, komi: float, on_move: Callable[[], object] = lambda: None
) -> GameReview:
    """Evaluate the main line of `record`, up to any illegal move, and find its mistakes.

    `komi` is used if the record's is unknown. `on_move` is called after each move is evaluated.
    """
    evaluator = PositionEvaluator(analyser)
    position = record.get_position(0, komi)
    evaluations = [evaluator.evaluate_position(position)]
    stop_reason = None
    for move_number in range(1, len(record.moves) + 1):
        try:
            position = record.get_position(move_number, komi)
        except IllegalMoveError as error:
            stop_reason = str(error)
            break
        evaluations.append(evaluator.evaluate_position(position))
        on_move()

    moves = [(colour, format_vertex(action, record.size)) for colour, action in record.moves[: len(evaluations) - 1]]
    signs = np.array([1 if colour == BLACK else -1 for colour, _ in moves])
    variations = [evaluation.principal_variation for evaluation in evaluations]
    is_preferred = np.array([variations[index][:1] == (move,) for index, (_, move) in enumerate(moves)], bool)
    is_scored = np.array([not variation for variation in variations])
    samples = np.array([evaluation.win_rates for evaluation in evaluations])
    win_rates = samples.mean(1)
    errors = uncertainty.compute_win_rate_errors(samples, signs, is_preferred, is_scored)

    losses = -signs * np.diff(win_rates)
    loss_errors = errors[:-1] + errors[1:]
    is_candidate = (losses >= MIN_WIN_RATE_LOSS) & (losses > loss_errors) & ~is_preferred & ~is_scored[:-1]
    mistakes = []
    for index in sorted(np.flatnonzero(is_candidate).tolist(), key=lambda index: -losses[index])[:_MAX_CANDIDATES]:
        colour, move = moves[index]
        variation = variations[index]
        previous_position = record.get_position(index, komi)
        before, after = (rate if colour == BLACK else 1 - rate for rate in win_rates[index : index + 2].tolist())
        preferred_moves = previous_position.play(*variation).moves[len(previous_position.moves) :]
        mistake = Mistake(index + 1, colour, move, before, after, float(loss_errors[index]), variation, preferred_moves)
        if evaluator.verify_mistake(previous_position, mistake):
            mistakes.append(mistake)

    final_ownership = evaluations[-1].ownership
    return GameReview(
        win_rates=win_rates.tolist(),
        win_rate_errors=errors.tolist(),
        leads=list(map(_select_lead, evaluations, win_rates.tolist(), errors.tolist())),
        lead_errors=[evaluation.lead_error for evaluation in evaluations],
        ownership=None if final_ownership is None else final_ownership.reshape(record.size, record.size),
        is_scored=position.over,
        mistakes=mistakes,
        stop_reason=stop_reason,
    )


def _select_lead(evaluation: PositionEvaluation, win_rate: float, win_rate_error: float) -> float | None:
    """Return the lead of `evaluation` if it is informative, and otherwise None."""
    lead, lead_error = evaluation.lead, evaluation.lead_error
    if lead is None or lead_error is None:
        return None
    return lead if uncertainty.is_lead_informative(lead, lead_error, win_rate, win_rate_error) else None
