"""MuZero and AlphaZero: one search over a learned model or over the rules.

`load` returns a trained `Agent`, `train` runs a preset or a config file, `plan` searches a model of your own, and
`read_sgf` reads a Go `Position`. `dir(muzero)` lists the whole API, which is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

from muzero.process_setup import limit_openmp_spinning

__version__ = "0.4.0"

limit_openmp_spinning()

if TYPE_CHECKING:
    from muzero.api import *  # noqa: F403
else:
    _API_NAMES = """BLACK WHITE Agent Analysis Batch Episode MuZeroError Player Position Ruleset SearchResult Shapes
        load plan read_sgf train"""
    __all__ = _API_NAMES.split()

    def __getattr__(name: str) -> object:
        """Import the API lazily: it imports torch, which the command line's `--help` must not wait for."""
        if name not in __all__:
            raise AttributeError(f"module 'muzero' has no attribute '{name}'")
        return getattr(importlib.import_module("muzero.api"), name)

    def __dir__() -> list[str]:
        """List the API and the module's dunder attributes, without importing the API."""
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
