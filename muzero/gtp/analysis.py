"""Parsing the arguments, and formatting the output, of Leela Zero's and KataGo's analysis commands."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from muzero.envs.go.position import Position
from muzero.gtp import parsing
from muzero.tasks.go.analyser import Analysis

_OPTIONAL_FIELDS = "ownership", "rootInfo", "noResultValue"
_IGNORED_FIELDS = "ownershipStdev", "movesOwnership", "movesOwnershipStdev", "pvVisits", "pvEdgeVisits"
_KATAGO_FIELDS = *_OPTIONAL_FIELDS, *_IGNORED_FIELDS


class AnalysisRequest(NamedTuple):
    """The parsed arguments of an analysis command."""

    position: Position  # with the requested colour to play
    interval_seconds: float  # between two reports
    allowed_actions: np.ndarray | None  # bool [actions], or None if every move is allowed
    is_katago: bool  # whether it is in KataGo's dialect, not Leela Zero's
    max_moves: int | None  # in one report
    optional_fields: frozenset[str]

    @classmethod
    def parse(cls, position: Position, arguments: Sequence[str], is_katago: bool) -> "AnalysisRequest":
        """Parse the `arguments` of an analysis command that is sent in `position`.

        They are an optional colour, an optional interval in centiseconds, and then any of `interval N`, `minmoves N`,
        `maxmoves N`, `avoid COLOUR MOVES DEPTH`, `allow COLOUR MOVES DEPTH` and, if `is_katago`, `FIELD true|false`.
        """
        words = list(arguments)
        centiseconds = 100
        max_moves = None
        optional_fields = set[str]()
        restrictions = defaultdict[str, list[int]](list)  # the actions of "allow" and of "avoid"
        if words and parsing.is_colour(words[0]):
            position = position.with_turn(parsing.parse_colour(words.pop(0)))
        if words and words[0].isdigit():
            centiseconds = parsing.parse_integer(words.pop(0))
        while words:
            match words:
                case ["interval", interval, *words]:
                    centiseconds = parsing.parse_integer(interval)
                case ["minmoves", count, *words]:
                    parsing.parse_integer(count)  # validated, but without effect
                case ["maxmoves", count, *words]:
                    max_moves = max(1, parsing.parse_integer(count))
                case [field, "true" | "false" as enabled, *words] if is_katago and field in _KATAGO_FIELDS:
                    if enabled == "true":
                        optional_fields.add(field)
                    else:
                        optional_fields.discard(field)
                case ["avoid" | "allow" as kind, colour, moves, depth, *words]:
                    vertices = [vertex for vertex in moves.split(",") if vertex != "resign"]
                    actions = [parsing.parse_vertex(vertex, position.size) for vertex in vertices]
                    is_for_player_to_move = parsing.parse_colour(colour) == position.to_play
                    if parsing.parse_integer(depth) > 0 and is_for_player_to_move:
                        restrictions[kind] += actions
                case _:
                    raise parsing.GtpCommandError("syntax error")
        allowed_actions = None
        if restrictions:
            all_actions = np.arange(position.size**2 + 1)
            allowed_actions = np.isin(all_actions, restrictions["allow"] or all_actions)
            allowed_actions &= ~np.isin(all_actions, restrictions["avoid"])
            legal_action_mask = position.env.get_observations()[1][0]
            if not (allowed_actions & legal_action_mask).any():
                raise parsing.GtpCommandError("no legal move is allowed")
        interval_seconds = max(centiseconds or 100, 5) / 100
        return cls(position, interval_seconds, allowed_actions, is_katago, max_moves, frozenset(optional_fields))

    def format_report(self, analysis: Analysis, compute_win_rate: Callable[[float], float]) -> str:
        """Return `analysis` as one line in the request's dialect. `compute_win_rate` maps a value to a win rate."""

        def format_probability(probability: float) -> str:
            return f"{probability:.6f}" if self.is_katago else f"{10_000 * probability:.0f}"

        def format_evaluation(value: float, lead: float | None, lead_deviation: float | None) -> str:
            text = f"winrate {format_probability(compute_win_rate(value))}"
            if self.is_katago:
                text += f" utility {value:.6f}"
                if lead is not None:
                    text += f" scoreMean {lead:.2f} scoreStdev {lead_deviation:.2f} scoreLead {lead:.2f}"
            return text

        parts = []
        for order, candidate in enumerate(analysis.candidates[: self.max_moves]):
            parts.append(f"info move {candidate.move} visits {candidate.visits}")
            parts.append(format_evaluation(candidate.value, candidate.lead, candidate.lead_deviation))
            if "noResultValue" in self.optional_fields:
                parts.append("noResultValue 0")  # the search scores every game
            # The search does not estimate its error, so the lower confidence bound assumes the largest variance.
            lower_bound = max(0, compute_win_rate(candidate.value) - max(1, candidate.visits) ** -0.5)
            parts.append(f"prior {format_probability(candidate.prior)} lcb {format_probability(lower_bound)}")
            parts.append(f"order {order} pv {' '.join(candidate.line)}")
        if "rootInfo" in self.optional_fields:
            parts.append(f"rootInfo visits {analysis.simulations}")
            parts.append(format_evaluation(analysis.value, analysis.lead, analysis.candidates[0].lead_deviation))
        # Ownership must come last, since Lizzie reads it up to the end of the line.
        if "ownership" in self.optional_fields and analysis.ownership is not None:
            parts.append(f"ownership {' '.join(f'{owner:.3f}' for owner in analysis.ownership.flat)}")
        return " ".join(parts)
