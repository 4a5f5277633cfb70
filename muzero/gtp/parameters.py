"""The search limits that a client reads and sets with KataGo's parameter commands."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from muzero.gtp import parsing

# The values with which KataGo reports that there is no limit.
_UNLIMITED_COUNT = 2**50
_UNLIMITED_SECONDS = 1e20
# Clients read and write these. Each accepts only the value that describes this search.
_FIXED_PARAMETERS = {
    "analysisWideRootNoise": 0.0,
    "playoutDoublingAdvantage": 0.0,
    "numSearchThreads": 1,
    "ponderingEnabled": False,
}


@dataclass(frozen=True)
class SearchLimits:
    """Limits on the search for each generated move. None means that it has not been set."""

    max_visits: int | None = None
    max_playouts: int | None = None  # the same as visits, since no tree is kept between moves
    max_seconds: float | None = None

    @property
    def simulations(self) -> int | None:
        """The smaller of the visit limit and the playout limit, or None if neither is set."""
        return min(filter(None, (self.max_visits, self.max_playouts)), default=None)

    def get_parameters(self, default_visits: int | None) -> dict[str, float]:
        """Return all parameters by KataGo's names. `default_visits` is the agent's simulation count, if it has one."""
        return _FIXED_PARAMETERS | {
            "maxVisits": self.max_visits or default_visits or _UNLIMITED_COUNT,
            "maxPlayouts": self.max_playouts or _UNLIMITED_COUNT,
            "maxTime": _UNLIMITED_SECONDS if self.max_seconds is None else self.max_seconds,
        }

    def with_parameter(self, name: str, text: str) -> "SearchLimits":
        """Return these limits with the parameter `name` set to the value parsed from `text`."""
        if name in ("maxVisits", "maxPlayouts"):
            number = parsing.parse_float(text)
            if number < 1 or number % 1:
                raise parsing.GtpCommandError(f"{name} must be a positive integer, not {text[:20]}")
            if name == "maxVisits":
                return replace(self, max_visits=int(number))
            return replace(self, max_playouts=int(number) if number < _UNLIMITED_COUNT else None)
        if name == "maxTime":
            seconds = parsing.parse_float(text)
            if seconds < 0:
                raise parsing.GtpCommandError(f"maxTime must be at least 0 seconds, not {text[:20]}")
            return replace(self, max_seconds=seconds if seconds < _UNLIMITED_SECONDS else None)
        expected = format_parameter(_FIXED_PARAMETERS, name)
        if text.lower() != expected and (text.isalpha() or parsing.parse_float(text) != _FIXED_PARAMETERS[name]):
            raise parsing.GtpCommandError(f"{name} can only be {expected}, not {text[:20]}")
        return self


def format_parameter(parameters: Mapping[str, float], name: str) -> str:
    """Return the value of `name` in `parameters`, as JSON."""
    if name not in parameters:
        raise parsing.GtpCommandError(f"unknown parameter {name[:40]}; kata-list-params lists them")
    return json.dumps(parameters[name])
