"""Conversion between a `Ruleset` and the arguments of KataGo's and KGS's rule commands."""

import json
from dataclasses import asdict, replace

from muzero.envs.go.rulesets import Ruleset
from muzero.gtp.parsing import GtpCommandError, parse_json_object

_RULESET_FIELDS = {"ko": "ko", "scoring": "scoring", "tax": "tax", "whiteHandicapBonus": "compensation"}
# KataGo's flags that have no effect here, with the values that are accepted.
_IGNORED_FLAGS = {"suicide": ("false", "true"), "friendlyPassOk": ("false", "true"), "hasButton": ("false",)}


def parse_rules(text: str) -> Ruleset:
    """Parse the argument of `kata-set-rules`: a name, or a JSON object whose omitted keys take the training rules."""
    if not text.startswith("{"):
        return Ruleset.named(text)
    rules = Ruleset()
    for key, value in parse_json_object(text).items():
        rules = replace_rule(rules, key, value)
    return rules


def replace_rule(rules: Ruleset, key: str, value: str) -> Ruleset:
    """Return `rules` with KataGo's rule `key` set to `value`."""
    if key in _RULESET_FIELDS:
        return replace(rules, **{_RULESET_FIELDS[key]: value.lower()})
    if value.lower() not in _IGNORED_FLAGS.get(key, ()):
        raise GtpCommandError(f"unsupported rule: {key[:40]} {value[:40]}")
    return rules


def parse_kgs_rules(name: str) -> Ruleset:
    """Parse the argument of `kgs-rules`. KGS enforces the superko rule that Chinese rules have only nominally."""
    return Ruleset.named("chinese-kgs" if name.lower() == "chinese" else name)


def format_rules(rules: Ruleset) -> str:
    """Return `rules` as the JSON object of `kata-get-rules`."""
    values = {key: asdict(rules)[name].upper() for key, name in _RULESET_FIELDS.items()}
    return json.dumps(values | dict.fromkeys(_IGNORED_FLAGS, False), separators=(",", ":"), sort_keys=True)
