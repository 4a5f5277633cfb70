"""Interpretation of the main line of an SGF game, in the dialects that programs and servers write."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from sgfmill import sgf_grammar

from muzero.envs.go import BLACK, EMPTY, WHITE, handicap
from muzero.envs.go.coordinates import format_sgf_point
from muzero.envs.go.games import MAX_KOMI
from muzero.envs.go.position import IllegalMoveError, Move, Position
from muzero.envs.go.rules import MAX_SIZE
from muzero.envs.go.rulesets import Ruleset, UnsupportedRuleError
from muzero.errors import UserError
from muzero.records.result import contradicts_komi, parse_result

MAX_MOVES = 10_000

Node = dict[str, list[bytes]]  # raw values in UTF-8, by property name

_MOVE_COLOURS = {"B": BLACK, "W": WHITE}
_SETUP_COLOURS = {"AE": EMPTY, "AB": BLACK, "AW": WHITE}
_PLAYER_COLOURS = {"B": BLACK, "1": BLACK, "W": WHITE, "2": WHITE}  # by the value of PL


class SetupRectangle(NamedTuple):
    """Points that are set to `colour`. They are not listed, since 7 bytes of a file can name the whole board."""

    colour: int  # EMPTY removes stones
    first_corner: int  # an action
    last_corner: int  # the action of the opposite corner


@dataclass(frozen=True)
class SgfRecord:
    """The main line of an SGF game and its game information. Its moves have not been checked for legality."""

    size: int
    komi: float | None  # None if the record has none, or contradicts itself
    moves: tuple[Move, ...]  # including passes
    setups: dict[int, list[SetupRectangle]]  # stones added or removed, by the number of preceding moves
    final_player_to_move: int | None  # the colour that the record names to play after its last move
    result: str  # the text of RE
    black: str  # the player's name
    white: str
    rules: Ruleset | None  # None if the record names no known rules
    handicap: int
    komi_conflict: str | None = None  # why the komi in KM was discarded
    rules_error: str | None = None  # names a rule in RU that is not supported. `get_position` raises it

    @classmethod
    def from_tree(cls, tree: sgf_grammar.Coarse_game_tree) -> "SgfRecord":
        """Interpret the main line of `tree`. Raise `UserError` if it is not a valid record of a Go game."""
        nodes = list(sgf_grammar.main_sequence_iter(tree))
        first_move_index = next((index for index, node in enumerate(nodes) if _MOVE_COLOURS.keys() & node), len(nodes))
        # In reverse, so that the earliest value of each property takes precedence.
        properties = {
            name: _decode_text(values[0]) for node in nodes[first_move_index::-1] for name, values in node.items()
        }
        if properties.get("GM", "1") not in ("", "1"):
            raise UserError(f"GM[{properties['GM'][:20]}] is a game other than Go.")
        size = _parse_size(properties.get("SZ") or "19")
        moves, setups, player_to_move = _parse_main_line(nodes, size)

        stone_count = int(properties["HA"]) if re.fullmatch("[0-9]{1,3}", properties.get("HA", "")) else 0
        if stone_count > 1 and 0 not in setups and (not moves or moves[0][0] == WHITE):  # old servers omit the stones
            points = handicap.get_fixed_points(size, stone_count)
            setups = {0: [SetupRectangle(BLACK, point, point) for point in points]} | setups
        elif "HA" not in properties and 0 in setups and moves and moves[0][0] == WHITE:  # others omit HA
            colours = [colour for colour, _ in _expand_rectangles(setups[0], size)]
            stone_count = len(colours) if set(colours) == {BLACK} else 0
        if not player_to_move and stone_count > 1 and not moves:
            player_to_move = WHITE

        is_from_fox = any(b"foxwq" in value.lower() for value in nodes[0].get("AP", ()))
        result = properties.get("RE", "")
        komi = _parse_komi(properties.get("KM", ""), is_from_fox)
        rules, rules_error = _parse_rules(properties.get("RU", ""))
        komi_conflict = None
        if komi is not None and not rules_error and contradicts_komi(parse_result(result), komi):
            komi = None
            komi_conflict = f"KM[{properties['KM'][:20]}] contradicts RE[{result[:20]}]"
        return cls(
            size=size,
            komi=komi,
            moves=tuple(moves),
            setups=setups,
            final_player_to_move=player_to_move,
            result=result,
            black=properties.get("PB", ""),
            white=properties.get("PW", ""),
            rules=rules,
            handicap=stone_count if stone_count > 1 else 0,
            komi_conflict=komi_conflict,
            rules_error=rules_error,
        )

    def with_rules(self, rules: Ruleset | None) -> "SgfRecord":
        """Return this record with `rules` in place of those that it names, supported or not."""
        return replace(self, rules=rules, rules_error=None)

    def get_position(self, move_count: int | None = None, komi: float = 7.5, rules: Ruleset = Ruleset()) -> Position:
        """Return the position after `move_count` moves, or after all, with the player of the next move to play.

        `komi` and `rules` are defaults, for a record in which they are unknown.
        """
        if self.rules_error:
            raise UnsupportedRuleError(self.rules_error)
        end = len(self.moves) if move_count is None else min(move_count, len(self.moves))
        komi = komi if self.komi is None else self.komi
        position = Position(self.size, komi, rules=self.rules or rules, handicap=self.handicap)
        start = 0  # the number of moves before the latest setup, at which the position's history restarts
        try:
            for setup_index, rectangles in self.setups.items():
                if setup_index > end:
                    continue
                if setup_index:
                    position = replace(position, moves=self.moves[start:setup_index], turn=None)
                position = position.with_stones(_expand_rectangles(rectangles, self.size))
                start = setup_index
            turn = self.moves[end][0] if end < len(self.moves) else self.final_player_to_move
            if not turn and start == end:
                turn = position.turn
            return replace(position, moves=self.moves[start:end], turn=turn)
        except IllegalMoveError as error:
            error.move_number += start
            error.args = (f"move {error.move_number}, {error.move}, is illegal: {error.reason}.",)
            raise


def _parse_main_line(nodes: list[Node], size: int) -> tuple[list[Move], dict[int, list[SetupRectangle]], int | None]:
    """Return the moves, the setups by the number of preceding moves, and the colour in any PL after the last move."""
    moves: list[Move] = []
    setups: dict[int, list[SetupRectangle]] = {}
    player_to_move = None
    for node in nodes:
        node_properties = sorted(node.items()) if len(node) > 1 else node.items()
        for name, values in node_properties:
            if name in _MOVE_COLOURS:
                moves += [(_MOVE_COLOURS[name], _parse_action(name, value, size, len(moves))) for value in values]
                player_to_move = None
            elif name in _SETUP_COLOURS:
                setups.setdefault(len(moves), []).extend(_parse_rectangles(name, values, size))
            elif name == "PL":
                player_to_move = _PLAYER_COLOURS.get(_decode_text(values[0]).upper())
        if len(moves) > MAX_MOVES:
            raise UserError(f"it has more than {MAX_MOVES:,} moves, which is the limit.")
    return moves, setups, player_to_move


def _decode_text(value: bytes) -> str:
    return str(sgf_grammar.simpletext_value(value).decode(errors="replace").strip())


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,3})(?:\s*[:xX]\s*\1)?", text)
    if not match or not 2 <= int(match[1]) <= MAX_SIZE:
        raise UserError(f"SZ[{text[:20]}] is not a square board from 2x2 to {MAX_SIZE}x{MAX_SIZE}.")
    return int(match[1])


def _parse_rules(text: str) -> tuple[Ruleset | None, str | None]:
    """Return the rules that RU names, if they are known, and the error message if they are not supported."""
    try:
        return Ruleset.named(text), None
    except UnsupportedRuleError as error:
        return None, str(error)
    except UserError:
        return None, None


def _parse_komi(text: str, is_from_fox: bool) -> float | None:
    """Return the komi in KM, in points, or None if it is empty.

    The Fox server writes hundredths: of points or, below 400, of stones, which are worth two points each.
    """
    if not text:
        return None
    try:
        komi = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        komi = math.nan
    if komi % 25 == 0 and (is_from_fox or abs(komi) > 150):
        komi /= 50 if abs(komi) < 400 else 100
    if not abs(komi) <= MAX_KOMI:
        raise UserError(f"KM[{text[:20]}] is not a komi.")
    return komi


@cache
def _get_action_table(size: int) -> dict[bytes, int]:
    """Return the action of each SGF point on a board of side `size`, and of each spelling of a pass."""
    pass_action = size**2
    table = {format_sgf_point(action, size).encode(): action for action in range(pass_action + 1)}
    return table | {b"tt": pass_action, b"pass": pass_action}


def _parse_action(name: str, value: bytes, size: int, move_index: int) -> int:
    action = _get_action_table(size).get(value.strip().lower())
    if action is None:
        raise UserError(f"move {move_index + 1}, {name}[{_decode_text(value)[:20]}], is not on a {size}x{size} board.")
    return action


def _parse_rectangles(name: str, values: Iterable[bytes], size: int) -> Iterator[SetupRectangle]:
    """Yield the rectangles in the `values` of the setup property `name`.

    A value is a point or two corners joined by a colon. Some programs list several in one value, with commas.
    """
    for value in values:
        normalized = re.sub(rb"\s*+:\s*+", b":", b" ".join(value.lower().split()))
        for item in normalized.replace(b",", b" ").split():
            corners = [_get_action_table(size).get(point, size**2) for point in item.split(b":")]
            if size**2 in corners or len(corners) > 2:
                raise UserError(f"{name}[{_decode_text(value)[:20]}] is not on a {size}x{size} board.")
            yield SetupRectangle(_SETUP_COLOURS[name], corners[0], corners[-1])


def _expand_rectangles(rectangles: Iterable[SetupRectangle], size: int) -> list[Move]:
    """Return each point that `rectangles` cover, once, with the colour that the last of them gives it."""
    board = np.full((size, size), -1)
    for colour, first_corner, last_corner in rectangles:
        top, bottom = sorted((first_corner // size, last_corner // size))
        left, right = sorted((first_corner % size, last_corner % size))
        board[top : bottom + 1, left : right + 1] = colour
    return [(colour, point) for point, colour in enumerate(board.ravel().tolist()) if colour >= 0]
