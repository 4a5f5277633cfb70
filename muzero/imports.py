"""Importing a user's modules. A stored file may name one, but never causes its import."""

import importlib
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

from muzero.errors import UserError


def is_module_name(name: str) -> bool:
    """Return whether `name` is a dotted sequence of Python identifiers."""
    return all(part.isidentifier() for part in name.split("."))


def import_user_module(name: str) -> ModuleType:
    """Import the module `name`, which is installed or in the working directory."""
    if str(Path.cwd()) not in sys.path:
        # An editable install puts the checkout on the path, whose `envs` and `configs` must not shadow the user's.
        checkout = Path(__file__).parents[1]
        is_editable = str(checkout) in sys.path and (checkout / "envs").is_dir()
        index = sys.path.index(str(checkout)) if is_editable else len(sys.path)
        sys.path.insert(index, str(Path.cwd()))
    return importlib.import_module(name)


def require_trusted_modules(modules: Iterable[str], trusted_names: Sequence[str]) -> None:
    """Raise `UserError` unless each non-empty name in `modules` is in `trusted_names`, or in a package that is."""
    for module in filter(None, modules):
        if not any(f"{module}.".startswith(f"{name}.") for name in trusted_names):
            raise UserError(
                f"this run needs the module {module!r}, and a stored file never causes an import. "
                f"If you trust that module, add --import {shlex.quote(module)} to the command."
            )
