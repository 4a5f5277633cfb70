"""Regenerate the key tables of docs/configuration.md from the docstrings of the settings' fields. Run `make docs`."""

import re
from collections import defaultdict
from pathlib import Path

from muzero.config.key_help import KeyDescription, describe_keys, format_default
from muzero.tasks import TASK_KEYS, TASKS

PAGE_PATH = Path(__file__).parents[1] / "docs/configuration.md"
_TABLE_PATTERN = re.compile(r"(<!-- begin keys: (\S+) -->\n).*?(<!-- end keys -->)", re.DOTALL)
_TABLE_HEADER = "| key | default | meaning |\n|---|---|---|\n"
_TABLES_BY_SECTION = {
    "network": "network",
    "custom": "custom",
    "search": "search",
    "selfplay": "selfplay",
    "data": "replay",
    "replay": "replay",
    "reanalyse": "replay",
    "train": "learning",
    "trainer": "learning",
    "eval": "evaluation",
    "wandb": "evaluation",
}


def get_table_name(key: str) -> str:
    """Return the name of the table that lists the dotted `key`: by the tasks that have it, or else by its section."""
    section = key.partition(".")[0]
    if key in TASK_KEYS and section != "data":  # the keys of recorded play are listed together
        task_names = [name for name, task in TASKS.items() if key in task.keys]
        if task_names == ["go"]:
            return "go"
        if "go" not in task_names:
            return "other-tasks"
    return _TABLES_BY_SECTION.get(section, "general")


def format_row(key: str, description: KeyDescription) -> str:
    """Return the Markdown table row of `key`."""
    label = f"`{key}`"
    if description.is_resumable:
        label += " †"
    if description.is_per_rank:
        label += " ‡"
    escaped_help = description.help.replace("|", r"\|")
    return f"| {label} | {format_default(description.default)} | {escaped_help} |\n"


def render_page(page: str) -> str:
    """Return the Markdown text `page` with the current table between each pair of marker comments."""
    tables: dict[str, str] = defaultdict(lambda: _TABLE_HEADER)
    for key, description in describe_keys().items():
        tables[get_table_name(key)] += format_row(key, description)
    marker_names = sorted(match[2] for match in _TABLE_PATTERN.finditer(page))
    if marker_names != sorted(tables):
        raise ValueError(f"expected one pair of markers for each of the tables {sorted(tables)}, got {marker_names}")
    return _TABLE_PATTERN.sub(lambda match: f"{match[1]}\n{tables[match[2]]}\n{match[3]}", page)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(PAGE_PATH.read_text("utf-8")), "utf-8", newline="\n")
