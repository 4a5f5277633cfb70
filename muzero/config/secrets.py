"""Finding the constructor arguments that read environment variables, and moving their values to the secret store."""

import re
from collections.abc import Sequence
from contextvars import ContextVar

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from muzero.config.merging import convert_layers, flatten_mapping
from muzero.config.yaml_parsing import check_reference_limits
from muzero.errors import UserError
from muzero.formats import Json
from muzero.schema import KWARGS_KEYS, Config, get_schema_key
from muzero.secret_store import add_secret, format_secret_option, is_placeholder, make_placeholder

_ENV_RESOLVER = re.compile(r"(?<!\\)((?:\\\\)*)\$\{\s*oc\.env\s*:")  # an odd number of backslashes escapes it
_variable_values: ContextVar[list[str]] = ContextVar("variable_values")


def _read_and_record_variable(name: str, *default: object) -> str | None:
    """`oc.env`, which also records the value: an argument may read a variable indirectly, through another key."""
    value = oc.env(name, *default)
    _variable_values.get().append(value or "")
    return value


OmegaConf.register_resolver("muzero.recorded_env", _read_and_record_variable, replace=True)


def _substitute_recording_resolver(value: object) -> object:
    if isinstance(value, dict):
        return {name: _substitute_recording_resolver(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_substitute_recording_resolver(item) for item in value]
    return _ENV_RESOLVER.sub(r"\1${muzero.recorded_env:", value) if isinstance(value, str) else value


def _resolve_key(tree: DictConfig, key: str) -> tuple[object, list[str]]:
    """Return the value of the dotted `key`, and the values of the environment variables that resolving it has read."""
    variable_values: list[str] = []
    _variable_values.set(variable_values)
    value = OmegaConf.select(tree, key, throw_on_missing=True)
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value, variable_values


def extract_secrets(layers: Sequence[Json]) -> Json:
    """Store the constructor arguments in `layers` that read the environment, and return a layer of placeholders."""
    if "oc.env" not in str(layers):
        return {}
    unresolved = convert_layers(layers, Config, resolve=False)
    values = flatten_mapping(unresolved)
    placeholders: Json = {}
    check_reference_limits(values)
    tree = OmegaConf.create({section: _substitute_recording_resolver(keys) for section, keys in unresolved.items()})
    for key, interpolation in values.items():
        if get_schema_key(key) in KWARGS_KEYS and "${" in str(interpolation):
            value, variable_values = _resolve_key(tree, key)
            if not variable_values:
                continue
            placeholder = make_placeholder(str(interpolation))
            if key in KWARGS_KEYS and isinstance(value, dict):  # one interpolation gives all the arguments
                placeholders[key] = dict.fromkeys(value, placeholder)
                for name, argument in value.items():
                    add_secret(f"{key}.{name}", argument, variable_values, placeholder)
            else:
                placeholders[key] = placeholder
                add_secret(key, value, variable_values, placeholder)
    return placeholders


def supply_secrets(options: Sequence[str]) -> None:
    """Store the value of each `--secret` option in `options`, which has the form `KEY=${oc.env:VARIABLE}`.

    A literal value is refused, since W&B stores the command line. No message quotes a value.
    """
    for option in options:
        key, _, interpolation = option.partition("=")
        if get_schema_key(key) not in KWARGS_KEYS or key in KWARGS_KEYS or not _ENV_RESOLVER.search(interpolation):
            raise UserError(
                "--secret needs a constructor argument's key and an environment variable, in single quotes, as in "
                f"{format_secret_option('env.kwargs.api_key')}."
            )
        try:
            tree = OmegaConf.create({"value": _substitute_recording_resolver(interpolation)})
            value, variable_values = _resolve_key(tree, "value")
            add_secret(key, value, variable_values)
        except OmegaConfBaseException:
            raise UserError(f"--secret {key} names a variable that is not set, or has an invalid ${{...}}.") from None


def refuse_secret_overrides(stored: Json, overrides: Json) -> None:
    """Refuse `overrides` of the keys that have placeholders in the `stored` config: a run stores its overrides."""
    for key in overrides:
        if is_placeholder(stored.get(key)):
            raise UserError(f"{key} is a secret, and an override would be stored. Use {format_secret_option(key)}.")


def list_secret_keys(values: Json) -> list[str]:
    """Return the dotted keys in the flattened config `values` that have placeholders."""
    return [key for key, value in values.items() if is_placeholder(value)]
