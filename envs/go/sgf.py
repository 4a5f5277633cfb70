"""Writing of game records as SGF. `muzero.records` reads them."""

import math
from dataclasses import dataclass

from muzero.envs.go.coordinates import COLOUR_LETTERS, format_sgf_point


def format_result(score: float) -> str:
    """Return the SGF result, such as B+0.5, W+7 or 0, for Black's lead `score`. An infinite lead is a resignation."""
    margin = "R" if abs(score) == float("inf") else f"{abs(score):g}"
    return f"{'B' if score > 0 else 'W'}+{margin}" if score else "0"


def _escape_text(text: str) -> str:
    return text.replace("\\", "\\\\").replace("]", "\\]")


@dataclass(frozen=True)
class GameRecord:
    """A game to be written as SGF."""

    size: int
    komi: float
    moves: tuple[tuple[int, int], ...]  # (colour, action)
    score: float  # Black's lead, or NaN if the game is unfinished
    setup: tuple[tuple[int, int], ...] = ()  # the handicap stones, as (colour, action)
    rules: str = "Chinese"

    def format_sgf(self, black: str, white: str) -> str:
        """Return the game as SGF text, with `black` and `white` as the names of the players."""
        moves = "".join(
            f";{COLOUR_LETTERS[colour]}[{format_sgf_point(action, self.size)}]" for colour, action in self.moves
        )
        stones = "".join(f"[{format_sgf_point(action, self.size)}]" for _, action in self.setup)
        handicap = f"HA[{len(self.setup)}]AB{stones}" if stones else ""
        result = "" if math.isnan(self.score) else f"RE[{format_result(self.score)}]"
        return (
            f"(;GM[1]FF[4]CA[UTF-8]SZ[{self.size}]KM[{self.komi:g}]RU[{self.rules}]"
            f"PB[{_escape_text(black)}]PW[{_escape_text(white)}]{result}{handicap}\n{moves})\n"
        )
