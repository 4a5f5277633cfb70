"""Rendering of Go boards, images and graphs as terminal text."""

import os
import sys
from collections.abc import Collection, Sequence

import numpy as np

from muzero.envs.go import BLACK, EMPTY, WHITE
from muzero.envs.go.coordinates import COLUMN_LETTERS
from muzero.envs.go.position import Position

_BOARD_BACKGROUND = "\x1b[48;5;179m"
_LAST_MOVE_BACKGROUND = "\x1b[48;5;173m"
_HINT_BACKGROUND = "\x1b[48;5;114m"
_RESET = "\x1b[0m"
_STONE_GLYPHS = {EMPTY: "\x1b[38;5;94m·", BLACK: "\x1b[38;5;16m●", WHITE: "\x1b[38;5;231m●"}


def has_colour() -> bool:
    """Return whether stdout is a terminal and NO_COLOR is unset."""
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def sanitize_text(text: str) -> str:
    """Replace unprintable characters with `?`, so that a game record cannot send escape sequences to the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def render_board(position: Position, highlighted_points: Collection[int] = ()) -> str:
    """Return the board as text. In colour, the last move and the points `highlighted_points` are highlighted."""
    if not has_colour():
        return str(position)
    size = position.size
    backgrounds = {action: _LAST_MOVE_BACKGROUND for _, action in position.moves[-1:]}
    backgrounds |= dict.fromkeys(highlighted_points, _HINT_BACKGROUND)
    cells = [
        f"{backgrounds.get(point, _BOARD_BACKGROUND)}{_STONE_GLYPHS[stone]}{_BOARD_BACKGROUND} "
        for point, stone in enumerate(position.board.flat)
    ]
    rows = [f"{size - row:2} {_BOARD_BACKGROUND} {''.join(cells[row * size :][:size])}{_RESET}" for row in range(size)]
    return "\n".join([*rows, "    " + " ".join(COLUMN_LETTERS[:size])])


def render_image(pixels: np.ndarray, columns: int, lines: int) -> str:
    """Return the RGB image `pixels`, [height, width, 3], as at most `lines` lines of `columns` coloured characters.

    Each character shows two pixels. Area interpolation keeps objects visible that are smaller than one, such as a ball.
    """
    import cv2

    scale = min(columns / pixels.shape[1], 2 * lines / pixels.shape[0])
    width = max(1, int(pixels.shape[1] * scale))
    height = 2 * max(1, int(pixels.shape[0] * scale / 2))
    resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA).tolist()
    template = "\x1b[38;2;{};{};{};48;2;{};{};{}m▀"
    return "\n".join(
        "".join(template.format(*upper, *lower) for upper, lower in zip(*resized[row : row + 2], strict=True)) + _RESET
        for row in range(0, len(resized), 2)
    )


def render_graph(fractions: Sequence[float], errors: Sequence[float], columns: int = 70) -> str:
    """Return a text plot of `fractions`, from 0 to 1, against their index. Colons mark the band of ±`errors`."""
    indices = np.linspace(0, len(fractions) - 1, min(columns, len(fractions))).round().astype(int)
    centres, half_widths = np.array(fractions)[indices], np.array(errors)[indices]
    lows, levels, highs = (np.round(8 * (centres + sign * half_widths)) for sign in (-1, 0, 1))
    rows = []
    for level in range(8, -1, -1):
        cells = np.select([levels == level, (lows <= level) & (level <= highs)], ["*", ":"], "-" if level == 4 else " ")
        label = f"{level / 8:.0%}" if level % 4 == 0 else ""
        rows.append(f"{label:>4} |{''.join(cells).rstrip()}")
    return "\n".join([*rows, f"      0{len(fractions) - 1:>{max(2, len(indices) - 1)}}"])
