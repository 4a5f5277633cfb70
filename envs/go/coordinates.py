"""Conversions between actions and their GTP and SGF names.

Action 0 is the top left corner, and `size * size` is a pass.
"""

import re

import numpy as np

from muzero.envs.go.rules import BLACK, WHITE

COLUMN_LETTERS = "ABCDEFGHJKLMNOPQRST"
COLOUR_LETTERS = {BLACK: "B", WHITE: "W"}
COLOUR_NAMES = {BLACK: "Black", WHITE: "White"}


def format_vertex(action: int, size: int) -> str:
    """Return the GTP vertex of `action`, such as Q16 or pass."""
    row, column = divmod(action, size)
    return "pass" if row == size else f"{COLUMN_LETTERS[column]}{size - row}"


def parse_vertex(vertex: str, size: int) -> int:
    """Return the action of a GTP vertex, in either case. Raise `ValueError` if it is not on the board."""
    if vertex.lower() == "pass":
        return size * size
    match = re.fullmatch(f"([{COLUMN_LETTERS[:size]}])([0-9]{{1,2}})", vertex.upper())
    if not match or not 1 <= int(match[2]) <= size:
        raise ValueError(f"'{vertex}' is not a point of a {size}x{size} board")
    return (size - int(match[2])) * size + COLUMN_LETTERS.index(match[1])


def format_sgf_point(action: int, size: int) -> str:
    """Return the SGF point of `action`, such as pd. A pass is the empty string."""
    row, column = divmod(action, size)
    return "" if row == size else chr(ord("a") + column) + chr(ord("a") + row)


def format_board(board: np.ndarray) -> str:
    """Return `board`, [size, size] of colours, as a text diagram with X for Black and O for White."""
    size = len(board)
    rows = [f"{size - row:2} " + " ".join(".XO"[colour] for colour in board[row]) for row in range(size)]
    return "\n".join([*rows, "   " + " ".join(COLUMN_LETTERS[:size])])
