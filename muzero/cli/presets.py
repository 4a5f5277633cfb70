"""`muzero presets`. Only `--keys` imports the config's schema, and with it torch, numba and OmegaConf."""

import json
import re
import textwrap
from argparse import Namespace

from muzero.presets import list_presets

_MARKDOWN_LINK = re.compile(r"\[([^\[\]]+)\]\([^()]+\)")
_HELP_WIDTH = 100


def run_presets(arguments: Namespace) -> None:
    """Print each preset with its description or, with `--keys`, each config key with its default and help."""
    if arguments.keys:
        _print_keys(arguments.json)
    elif arguments.json:
        print(json.dumps(list_presets()))
    else:
        print("\n".join(f"{name:21}{description}" for name, description in list_presets().items()))


def _print_keys(as_json: bool) -> None:
    from muzero.config.key_help import describe_keys, format_default

    descriptions = {
        key: description._replace(help=_MARKDOWN_LINK.sub(r"\1", description.help))
        for key, description in describe_keys().items()
    }
    if as_json:
        print(json.dumps({key: description._asdict() for key, description in descriptions.items()}))
        return
    lines = ["These defaults are Go's. Other tasks and the presets override some of them.", ""]
    for key, description in descriptions.items():
        notes = []
        if description.is_resumable:
            notes.append("may change on resume")
        if description.is_per_rank:
            notes.append("per rank, unless trainer.split is set")
        assignment = f"{key}={format_default(description.default)}"
        lines.append(f"{assignment}  ({'; '.join(notes)})" if notes else assignment)
        lines += [f"    {line}" for line in textwrap.wrap(description.help, _HELP_WIDTH, break_on_hyphens=False)]
    print("\n".join(lines))
