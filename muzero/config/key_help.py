"""The default and help text of every config key, for `muzero presets --keys` and docs/configuration.md.

A key's help is the attribute docstring below its field. Python discards those, so they are parsed from the source.
"""

import ast
import inspect
import json
import textwrap
from dataclasses import replace
from functools import cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from muzero.config.effects import is_resumable_key
from muzero.config.merging import flatten_settings
from muzero.schema import KEY_TYPES, RETIRED_KEYS, Config
from muzero.settings import Settings
from muzero.sources.offline import DEFAULT_MIN_SUPPORT

# These fields are None in the schema, and `load_config` sets them in the new runs to which they apply.
_DEFERRED_DEFAULTS = {"data.min_support": DEFAULT_MIN_SUPPORT}


class KeyDescription(NamedTuple):
    """The documentation of one config key."""

    default: object  # for Go; other tasks override some defaults
    help: str  # one line of Markdown; empty if the field has no docstring
    is_resumable: bool  # whether `muzero resume` may change it
    is_per_rank: bool  # whether it is a size for each rank, which `trainer.split` divides between the ranks


def describe_keys() -> dict[str, KeyDescription]:
    """Return the description of every dotted key that a new run can have, in the order of the schema."""
    defaults = Config()
    per_rank_keys = _find_per_rank_keys(defaults)
    descriptions = {}
    for key in KEY_TYPES:
        if key in RETIRED_KEYS:
            continue
        section_name, _, field_name = key.rpartition(".")
        section = getattr(defaults, section_name) if section_name else defaults
        descriptions[key] = KeyDescription(
            default=_DEFERRED_DEFAULTS.get(key, attrgetter(key)(defaults)),
            help=get_field_help(type(section), field_name),
            is_resumable=is_resumable_key(key),
            is_per_rank=key in per_rank_keys,
        )
    return descriptions


def format_default(value: object) -> str:
    """Return the config value `value` as it is written in an override, such as `null`, `true` or `300`."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value)


def get_field_help(settings_class: type[Settings], field_name: str) -> str:
    """Return the attribute docstring of a field of `settings_class` on one line, or '' if it has none.

    A field that is redefined without a docstring inherits that of a base class.
    """
    for base in settings_class.__mro__:
        if Settings in base.__mro__ and (docstring := _parse_attribute_docstrings(base).get(field_name)):
            return docstring
    return ""


@cache
def _parse_attribute_docstrings(settings_class: type) -> dict[str, str]:
    try:
        source = textwrap.dedent(inspect.getsource(settings_class))
    except OSError:  # the package was installed without its source files
        return {}
    (class_definition,) = ast.parse(source).body
    assert isinstance(class_definition, ast.ClassDef)
    docstrings = {}
    for statements in pairwise(class_definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                docstrings[name] = " ".join(docstring.split())
    return docstrings


def _find_per_rank_keys(settings: Config) -> set[str]:
    """Return the keys whose value on one of two ranks depends on `trainer.split`."""
    split_values, unsplit_values = (
        flatten_settings(replace(settings, trainer=replace(settings.trainer, split=split)).get_rank_config(2))
        for split in (True, False)
    )
    return {key for key, value in split_values.items() if value != unsplit_values[key]} - {"trainer.split"}
