"""Parsing YAML files and override values, with limits on the expansion of aliases and references.

The value of a key in the schema remains a string, which the schema converts: YAML would read 0100 as 64, and `off` as
False.
"""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from muzero.errors import UserError

_MAX_BYTES = 100_000  # of a file, and of the expansion of its references
_MAX_VALUES = 10_000  # after aliases are expanded
_MAX_REFERENCES = 100
_TAG_PREFIX = "tag:yaml.org,2002:"
_UNRESOLVABLE_REFERENCE = "${not_measured_yet:}"  # no such resolver exists, so reading it raises
_PROBE_KEY = "trial_"


def read_yaml(path: Path, schema_keys: Container[str]) -> object:
    """Return the YAML file at `path` as nested dicts. The values of the dotted `schema_keys` remain strings."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UserError(f"{path} is too large for a config: the limit is {_MAX_BYTES:,} bytes.")
        with _translate_yaml_errors(f"{path} is not valid YAML"):
            return _ConfigLoader(path.read_bytes(), str(path), schema_keys).read_document()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from error


def parse_untyped_value(key: str, text: str) -> object:
    """Parse `text`, the command line's value for a `key` that has no type in the schema, as YAML."""
    with _translate_yaml_errors(f"{key} cannot be '{text}': it is not valid YAML"):
        return _ConfigLoader(text, key, ()).read_document()


@contextmanager
def _translate_yaml_errors(message_prefix: str) -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{message_prefix}: {' '.join(str(error).split())}") from error


class _ConfigLoader(yaml.SafeLoader):
    """A YAML loader that limits the number of values, refuses duplicate keys and reads numbers as decimal."""

    def __init__(self, text: bytes | str, source_name: str, schema_keys: Container[str]) -> None:
        super().__init__(text)
        self.name = source_name  # PyYAML quotes this attribute in its errors
        self._schema_keys = schema_keys
        self._value_count = 0

    def read_document(self) -> object:
        node = self.get_single_node()
        return None if node is None else self._convert_node(node, "")

    def _convert_node(self, node: yaml.Node, key: str) -> object:
        self._value_count += 1
        if self._value_count > _MAX_VALUES:
            raise UserError(f"{self.name} is too large for a config: the limit is {_MAX_VALUES:,} values.")
        if node.tag == _TAG_PREFIX + "seq":
            return [self._convert_node(item, key) for item in node.value]
        if node.tag == _TAG_PREFIX + "map":
            return self._convert_mapping(node, key)
        value = self.construct_object(node)
        if not isinstance(node, yaml.ScalarNode):
            raise ValueError(f"the tag {node.tag} is not supported")
        if value is None:
            return None
        if node.style or key in self._schema_keys:  # a quoted string, or a value that the schema converts
            return node.value
        if re.fullmatch("[-+]?[0-9]+", node.value):
            return int(node.value)
        if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+", node.value):
            return float(node.value)
        # YAML would read 1:30 as a number in base 60.
        return value if isinstance(value, int | float) and ":" not in node.value else node.value

    def _convert_mapping(self, node: yaml.Node, key: str) -> dict[object, object]:
        merged_items: dict[object, object] = {}
        explicit_items: dict[object, object] = {}
        for key_node, value_node in node.value:
            line_number = key_node.start_mark.line + 1
            if key_node.tag == _TAG_PREFIX + "merge":
                source_nodes = value_node.value if value_node.tag == _TAG_PREFIX + "seq" else [value_node]
                for source_node in source_nodes:
                    source = self._convert_node(source_node, key)
                    if not isinstance(source, dict):
                        raise ValueError(f"line {line_number} merges a value that is not a mapping")
                    merged_items = source | merged_items
                continue
            name = self._convert_node(key_node, "")
            if not isinstance(name, str | int | float) or name in explicit_items:
                raise ValueError(f"line {line_number} has an unusable or duplicate key, {name}")
            explicit_items[name] = self._convert_node(value_node, f"{key}.{name}" if key else str(name))
        return merged_items | explicit_items


def check_reference_limits(values: dict[str, object]) -> None:
    """Raise `UserError` if the `${...}` references in the layer `values` are too many, too large or unresolvable.

    References can grow exponentially, so a value is expanded only after all that it refers to has been measured.
    """
    pending = {key: value for key, value in values.items() if "${" in str(value)}
    if sum(str(value).count("${") for value in pending.values()) > _MAX_REFERENCES:
        raise UserError(f"the config has too many ${{...}} references: the limit is {_MAX_REFERENCES}.")
    if not pending:
        return
    tree = OmegaConf.create()
    for key, value in values.items():
        OmegaConf.update(tree, key, _UNRESOLVABLE_REFERENCE if key in pending else value)
    expanded_size = 0
    while pending:  # most files refer only to earlier keys, and need one pass
        pending_count = len(pending)
        for key, value in list(pending.items()):
            section, _, name = key.rpartition(".")
            parent = OmegaConf.select(tree, section) if section else tree
            parent[_PROBE_KEY] = value  # a sibling of the key, so that relative references resolve
            try:
                expanded = parent.pop(_PROBE_KEY)
                if OmegaConf.is_config(expanded):
                    expanded = OmegaConf.to_container(expanded, resolve=True)
                parent[name] = expanded
            except OmegaConfBaseException:
                parent[_PROBE_KEY] = None
                continue
            del pending[key]
            expanded_size += len(str(expanded))
            if expanded_size > _MAX_BYTES:
                raise UserError(f"the ${{...}} references expand too far at {key}: the limit is {_MAX_BYTES:,} bytes.")
        if len(pending) == pending_count:
            raise UserError(f"{next(iter(pending))} has a ${{...}} reference to something unknown, or to itself.")
