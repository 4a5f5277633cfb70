"""The values of constructor arguments that came from environment variables.

A config holds only a placeholder for such an argument, so nothing that prints or stores a config can leak the value.
The values are kept here, and `reveal_secrets` substitutes them where the constructor is called. The store is one
environment variable, so ranks, workers and a study's cells inherit it. It contains only what the caller has supplied:
a placeholder in a stored file cannot read any other variable.
"""

import json
import os
import re
import shlex
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from muzero.errors import MuZeroError, UserError

_STORE_VARIABLE = "_MUZERO_SECRETS"
_PLACEHOLDER_PREFIX = "<secret from "
_MIN_SUBSTRING_LENGTH = 8  # a shorter value, such as 5, is redacted only as a whole word


def make_placeholder(interpolation: str) -> str:
    """Return the text that replaces the value of `interpolation`, such as `${oc.env:TOKEN}`, in a config."""
    return _PLACEHOLDER_PREFIX + re.sub(r"\$\{|\}", "", interpolation) + ">"


def is_placeholder(value: object) -> bool:
    """Return whether the config value `value` replaces a secret."""
    return isinstance(value, str) and value.startswith(_PLACEHOLDER_PREFIX)


def format_secret_option(key: str) -> str:
    """Return the shell-quoted option that supplies the dotted config `key` from an environment variable."""
    return "--secret " + shlex.quote(key + "=${oc.env:VARIABLE}")


def _read_store() -> dict[str, Any]:
    return json.loads(os.environ.get(_STORE_VARIABLE, "{}"))


def add_secret(key: str, value: object, variable_values: Iterable[str] = (), placeholder: str = "") -> None:
    """Supply `value` for the dotted config `key`, until the enclosing `secret_scope` ends.

    `variable_values` are the values of the environment variables that it was built from, which are redacted too.
    With a `placeholder`, it applies only where `key` has that one: the cells of a study may use different variables.
    """
    try:
        entry = {"value": value, "redacted": [str(value), *variable_values]}
        os.environ[_STORE_VARIABLE] = json.dumps(_read_store() | {key + placeholder: entry})
    except TypeError:
        raise UserError(f"the secret {key} must be JSON-serialisable, and is a {type(value).__name__}.") from None


def reveal_secrets(section: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword `arguments` of the config's `section`, such as `env.kwargs`, with the secrets substituted."""
    revealed = dict(arguments)
    for name, value in arguments.items():
        key = f"{section}.{name}"
        if isinstance(value, Mapping):
            revealed[name] = reveal_secrets(key, value)
        elif is_placeholder(value):
            store = _read_store()
            entry = store.get(key) or store.get(key + value)
            if not entry:
                raise UserError(
                    f"this run needs {key}, which is not stored: it was {value}. Add {format_secret_option(key)} "
                    f"to the command or, in Python, secrets={{{key!r}: ...}}."
                )
            revealed[name] = entry["value"]
    return revealed


def redact_secrets(text: str) -> str:
    """Return `text` without any supplied value, whether verbatim, escaped by `repr`, URL-encoded or on one line."""
    values = {value for entry in _read_store().values() for value in entry["redacted"] if value.strip()}
    spellings = {form for value in values for form in (value, repr(value)[1:-1], " ".join(value.split()))}
    spellings |= {quote(value, safe, errors="replace") for value in values for safe in ("", "/")}
    patterns = [
        re.escape(spelling) if len(spelling) >= _MIN_SUBSTRING_LENGTH else rf"(?<!\w){re.escape(spelling)}(?!\w)"
        for spelling in sorted(spellings, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), "<secret>", text) if patterns else text


@contextmanager
def secret_scope(secrets: Mapping[str, object] | None = None) -> Iterator[None]:
    """Supply `secrets`, by dotted config key, inside the block, and discard on exit all that were added in it.

    An exception that quotes a secret is replaced by a `MuZeroError` that does not. gymnasium, for one, appends all
    keyword arguments to the message of a constructor's `TypeError`.
    """
    previous_store = os.environ.get(_STORE_VARIABLE)
    try:
        for key, value in (secrets or {}).items():
            add_secret(key, value)
        yield
    except Exception as error:
        report = "".join(traceback.format_exception(error)).rstrip()  # with the chained exceptions
        if (redacted_report := redact_secrets(report)) == report:
            raise
        if isinstance(error, MuZeroError):
            raise type(error)(redact_secrets(str(error))) from None
        raise MuZeroError(redacted_report) from None
    finally:
        if previous_store is None:
            os.environ.pop(_STORE_VARIABLE, None)
        else:
            os.environ[_STORE_VARIABLE] = previous_store
