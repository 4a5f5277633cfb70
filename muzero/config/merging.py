"""Merging layers into settings that are validated against their schema. A layer is a dict of values by dotted key."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import cast, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from muzero.config.yaml_parsing import check_reference_limits, parse_untyped_value, read_yaml
from muzero.errors import UserError, suggest_name
from muzero.formats import Json
from muzero.schema import KEY_TYPES, KWARGS_KEYS, get_schema_key, iterate_key_types
from muzero.settings import Settings

BUDGET_KEYS = "train.steps", "train.minutes"


def to_yaml(tree: Json) -> str:
    """Return the nested dicts `tree` as YAML."""
    return OmegaConf.to_yaml(tree)


def flatten_settings(settings: Settings) -> Json:
    """Return the values of `settings` by dotted key."""
    return flatten_mapping(asdict(settings))


def read_layer(path: Path, key_types: Json = KEY_TYPES) -> Json:
    """Return the values in the YAML file `path` by dotted key. `key_types` has the type of each key in the schema."""
    tree = read_yaml(path, key_types)
    if not tree:
        raise UserError(f"{path} holds no settings.")
    return flatten_mapping(tree)


def flatten_mapping(tree: object, prefix: str = "") -> Json:
    """Return the leaves of the nested mapping `tree` by dotted key. Each key starts with `prefix`."""
    if not isinstance(tree, Mapping):
        raise UserError(f"a config must hold keys and values, such as `seed: 1`, got {type(tree).__name__}.")
    values: Json = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if prefix.startswith("env.kwargs.") and not isinstance(name, str):
            raise UserError(f"{prefix[:-1]} has the key {name}, and a run can store only keys that are text.")
        is_keyword_argument = key not in KWARGS_KEYS and get_schema_key(key) in KWARGS_KEYS
        # YAML reads a section as null if all its lines are commented out.
        is_empty_section = value is None and (_list_section_keys(key) or key in KWARGS_KEYS)
        if value == {} and is_keyword_argument:
            values[key] = value
        elif isinstance(value, Mapping) and (key not in KEY_TYPES or key in KWARGS_KEYS):
            values |= flatten_mapping(value, key + ".")
        elif not is_empty_section:
            values[key] = value
    return values


def _list_section_keys(section: str, key_types: Json = KEY_TYPES) -> list[str]:
    return [key for key in key_types if key.startswith(section + ".")]


def parse_overrides(overrides: Sequence[str], key_types: Json = KEY_TYPES) -> Json:
    """Return the layer for the `key=value` words `overrides`. `key_types` has the type of each key in the schema."""
    values: Json = {}
    for override in overrides:
        key, separator, text = override.partition("=")
        if not separator:
            raise UserError(f"'{override}' is not of the form key=value.")
        if key_types.get(key) in (str, str | None) and text != "null":
            values[key] = text  # YAML would turn 007 into 7, and off into False
        elif key.startswith(KWARGS_KEYS):  # the keyword arguments of a user's class have no schema
            values |= flatten_mapping({key: parse_untyped_value(key, text)})
        elif key_types.get(key) in (list[str], list[int], list[float]):
            values[key] = [item.strip(" '\"") for item in text.strip("[]").split(",") if item.strip()]
        else:
            values[key] = None if text == "null" else text  # the schema converts it
    return values


def merge_layers[S: Settings](layers: Sequence[Json], schema: type[S], resolve: bool = False) -> S:
    """Return the validated `schema` with `layers` applied in order. `resolve` enables `${...}` interpolation."""
    values = convert_layers(layers, schema, resolve)
    for name, section_class in get_type_hints(schema).items():
        if isinstance(values[name], dict):
            try:
                values[name] = section_class(**values[name])
            except UserError as error:
                raise UserError(f"{name}.{error}") from error
    return schema(**values)


def convert_layers(layers: Sequence[Json], schema: type[Settings], resolve: bool) -> Json:
    """Apply `layers` in order to the defaults of `schema`, and return nested dicts whose values have its types.

    Ranges are not checked yet. `resolve` enables `${...}` interpolation.
    """
    tree = pickle.loads(_serialise_defaults(cast(type, schema)))
    key_types = dict(iterate_key_types(schema))
    sections = [tree[name] for name in tree if name not in key_types]
    for node in (tree, *sections):
        OmegaConf.set_readonly(node, False)
    for layer in layers:
        if any(layer.get(key) is not None for key in BUDGET_KEYS):  # setting one budget clears the other
            layer = dict.fromkeys(BUDGET_KEYS) | layer
        for key, value in layer.items():
            _check_key(key, key_types)
            is_integer_key = key_types.get(key) in (int, int | None)
            try:
                OmegaConf.update(tree, key, _coerce_integer(value) if is_integer_key else value, merge=False)
            except (OmegaConfBaseException, TypeError, ValueError) as error:
                raise UserError(f"{key} cannot be '{value}': {str(error).splitlines()[0]}.") from error
    try:
        if resolve:
            check_reference_limits(flatten_mapping(OmegaConf.to_container(tree)))
        return cast(Json, OmegaConf.to_container(tree, resolve=resolve, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}.") from error


@cache
def _serialise_defaults(schema: type) -> bytes:
    """Return the pickled defaults of `schema`. Unpickling is several times as fast as building or copying the tree."""
    return pickle.dumps(OmegaConf.structured(schema))


def _check_key(key: str, key_types: Json) -> None:
    schema_key = get_schema_key(key)
    if key in key_types or (schema_key in KWARGS_KEYS and schema_key in key_types):
        return
    if section_keys := _list_section_keys(key, key_types):
        raise UserError(f"'{key}' is a section. Set one of its keys: {', '.join(section_keys)}.")
    field_name = key.rpartition(".")[2]
    keys_with_same_name = [known_key for known_key in key_types if known_key.rpartition(".")[2] == field_name]
    raise UserError(f"unknown key '{key}'. {suggest_name(key, keys_with_same_name or key_types)}")


def _coerce_integer(value: str | float) -> str | float:
    """Return a whole number in float notation, such as `1e5`, as an int. Any other `value` is returned unchanged."""
    if value is True or str(value).isdigit():  # a long string of digits would lose precision as a float
        return value
    try:
        number = float(value)
    except (TypeError, ValueError):
        return value
    return int(number) if number.is_integer() else value
