"""Parsing of SGF's RE property, the game's result, in the forms that programs and people write."""

import re
from typing import NamedTuple

_WIN = re.compile(r"(B|W)(?:LACK|HITE)?(?:\+|WINS|WON)(?:BY)?(.*)")
_MARGIN = re.compile(r"([0-9]{0,4}[.,]?[0-9]{1,4})(?:POINTS?|PTS?|MOKU|目|집)?")
_WITHOUT_MARGIN = re.compile(r"|R|RES|RESIGN(?:ED|ATION)?|SCORE|[0-9]+/[24]|[0-9.]+(?:子|STONES?)")
_DRAWS = "0", "DRAW", "JIGO"


class GameResult(NamedTuple):
    """The outcome of a game that ended by counting or resignation."""

    winner: int  # 1 for Black, -1 for White and 0 for a draw
    margin: float | None = None  # in points, if the record gives one


def parse_result(text: str) -> GameResult | None:
    """Return the result that `text` gives, if the game ended by counting or resignation.

    Any other reason, such as a timeout, a forfeit or an illegal move, gives None, and so does an unknown one.
    """
    text = "".join(text.upper().split()).removesuffix(".")
    if text in _DRAWS:
        return GameResult(0)
    win_match = _WIN.fullmatch(text)
    if not win_match:
        return None
    winner = 1 if win_match[1] == "B" else -1
    if margin := _MARGIN.fullmatch(win_match[2]):
        return GameResult(winner, float(margin[1].replace(",", ".")) or None)
    return GameResult(winner) if _WITHOUT_MARGIN.fullmatch(win_match[2]) else None


def contradicts_komi(result: GameResult | None, komi: float) -> bool:
    """Return whether no whole number of points on the board gives the margin of `result` under `komi`.

    Quarters are exempt: those are Chinese counts, in stones of two points each.
    """
    if result is None or result.margin is None or komi % 0.5 or result.margin % 0.5:
        return False
    return (result.margin - komi) % 1 != 0
