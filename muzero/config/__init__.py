"""Loading, validating and storing a run's config."""

from muzero.config.effects import (
    check_resumable,
    check_unchanged_keys,
    convert_to_stored_format,
    find_unused_keys,
    get_experiment_values,
    to_stored_dict,
)
from muzero.config.loading import (
    from_dict,
    list_named_modules,
    load_config,
    load_settings,
    load_stored_config,
    resolve_config_path,
)
from muzero.config.merging import flatten_settings, to_yaml
from muzero.config.secrets import list_secret_keys, supply_secrets
from muzero.presets import list_presets
from muzero.schema import KEY_TYPES, Config, get_schema_key

__all__ = [
    "KEY_TYPES",
    "Config",
    "check_resumable",
    "check_unchanged_keys",
    "convert_to_stored_format",
    "find_unused_keys",
    "flatten_settings",
    "from_dict",
    "get_experiment_values",
    "get_schema_key",
    "list_named_modules",
    "list_presets",
    "list_secret_keys",
    "load_config",
    "load_settings",
    "load_stored_config",
    "resolve_config_path",
    "supply_secrets",
    "to_stored_dict",
    "to_yaml",
]
