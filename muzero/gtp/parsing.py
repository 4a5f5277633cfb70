"""Reading GTP command lines, and parsing their arguments."""

import json
import math
import re
import threading
from collections.abc import Iterable, Iterator
from queue import Queue
from typing import BinaryIO

from muzero.envs.go import BLACK, WHITE, coordinates

MAX_LINE_LENGTH = 65_536

_COLOURS = {"b": BLACK, "black": BLACK, "w": WHITE, "white": WHITE}


class GtpCommandError(Exception):
    """A failed command, which gets a `?` response. It is raised before the session is modified."""


def read_lines(stream: BinaryIO) -> Iterator[str]:
    """Yield the lines of `stream`. One that exceeds `MAX_LINE_LENGTH` bytes is truncated, but still exceeds it."""
    while line := stream.readline(MAX_LINE_LENGTH + 1):
        remainder = line
        while remainder and not remainder.endswith(b"\n"):
            remainder = stream.readline(MAX_LINE_LENGTH)
        yield line.decode("utf-8-sig", "replace").ljust(len(line))  # padded, since the limit is in bytes


class InputQueue:
    """Reads `lines` ahead in a thread, so that a running analysis can detect the next command."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._queue = Queue[str | None](100)
        threading.Thread(target=self._enqueue_lines, args=(lines,), daemon=True).start()

    def __iter__(self) -> Iterator[str]:
        return iter(self._queue.get, None)

    def has_pending_line(self) -> bool:
        """Return whether another line, or the end of the input, has arrived."""
        return not self._queue.empty()

    def _enqueue_lines(self, lines: Iterable[str]) -> None:
        try:
            for line in lines:
                self._queue.put(line)
        finally:
            self._queue.put(None)


def parse_line(line: str) -> tuple[str, list[str]] | None:
    """Return the command ID of `line`, which may be empty, and its words. A line without a command gives None."""
    without_control_characters = re.sub(r"[\x00-\x08\x0a-\x1f\x7f]", "", line)
    words = without_control_characters.partition("#")[0].split()
    if not words:
        return None
    command_id = words.pop(0) if re.fullmatch("[0-9]+", words[0]) else ""
    return command_id, words


def is_colour(word: str) -> bool:
    """Return whether `word` is `b`, `black`, `w` or `white`, in any case."""
    return word.lower() in _COLOURS


def parse_colour(word: str) -> int:
    """Return the colour that `word` names, `BLACK` or `WHITE`."""
    if not is_colour(word):
        raise GtpCommandError("syntax error")
    return _COLOURS[word.lower()]


def parse_vertex(word: str, size: int) -> int:
    """Return the action for a vertex such as `C3` or `pass` on a board of `size`."""
    try:
        return coordinates.parse_vertex(word, size)
    except ValueError as error:
        raise GtpCommandError("invalid coordinate") from error


def parse_integer(word: str) -> int:
    """Parse a non-negative decimal integer of at most 10 digits."""
    if not re.fullmatch("[0-9]{1,10}", word):
        raise GtpCommandError("syntax error")
    return int(word)


def parse_float(word: str) -> float:
    """Parse a finite decimal number."""
    if not re.fullmatch(r"[-+]?([0-9]++\.?[0-9]*+|\.[0-9]+)([eE][-+]?[0-9]+)?", word) or not math.isfinite(float(word)):
        raise GtpCommandError("syntax error")
    return float(word)


def parse_seconds(word: str) -> float:
    """Parse a duration, which must be at least 0 and below 2**31."""
    if not 0 <= parse_float(word) < 2**31:
        raise GtpCommandError("syntax error")
    return float(word)


def parse_json_object(text: str) -> dict[str, str]:
    """Return the members of the JSON object in `text`, with each value as a string."""
    try:
        members = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GtpCommandError("syntax error") from error
    if not isinstance(members, dict):
        raise GtpCommandError("syntax error")
    return {name: str(value) for name, value in members.items()}
