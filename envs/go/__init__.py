"""The game of Go, with suicide forbidden.

Training uses area scoring and positional superko. A `Position` can have other rules.
"""

from muzero.envs.go.games import Go, GoSettings, as_go
from muzero.envs.go.rules import BLACK, EMPTY, WHITE

__all__ = ["BLACK", "EMPTY", "WHITE", "Go", "GoSettings", "as_go"]
