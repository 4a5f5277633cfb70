"""Errors that the command line reports in one message, without a traceback."""

import signal
from collections.abc import Iterable
from difflib import get_close_matches

EXIT_INTERRUPTED = 130  # the exit status after Ctrl-C
EXIT_PREEMPTED = 75  # the exit status after SIGTERM or SIGUSR1: the run is saved, and should be requeued


class MuZeroError(Exception):
    """A failure that its message explains fully, so that the user needs no traceback."""

    exit_code = 1


class UserError(MuZeroError):
    """An invalid argument, config or input file."""

    exit_code = 2


class CorruptFileError(UserError):
    """A stored file is missing, truncated or altered."""


def get_exit_status(stop_signal: int) -> int:
    """Return the exit status of a run that was stopped by the signal number `stop_signal`, or by none if that is 0."""
    if not stop_signal:
        return 0
    return EXIT_INTERRUPTED if stop_signal == signal.SIGINT else EXIT_PREEMPTED


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known_names` to `name`, or lists them all if none is close."""
    sorted_names = sorted(known_names)
    matches = get_close_matches(name.lower(), sorted_names, n=1)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(sorted_names)}."
