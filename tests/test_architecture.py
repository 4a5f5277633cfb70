"""Rules of the design that import-linter cannot check."""

import ast
import pkgutil
import re
from functools import reduce
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
SOURCE_PATHS = sorted([*ROOT.glob("muzero/**/*.py"), *ROOT.glob("envs/**/*.py")])
TASK_INDEPENDENT_PACKAGES = "runtime training sources arena agents models inference search networks replay".split()
RELEASED_METRIC_NAMES = "selfplay/boards"
TASK_WORDS = re.compile(r"\bGo\b|\bGo[A-Z]|(?i:komi|atari|(?<!tensor)(?<!key)board)")
PRIVATE_TORCH_API = re.compile(r"\btorch(\.\w+)*\.(_[^_]|ops\.)")
FORMAT_COMPARISON = re.compile(r"(\bformat\b|format_version|FORMAT_VERSION)[\"\]) ]* (==|!=|<|>|<=|>=) ")


def find_matches(pattern, paths):
    return [
        f"{path.relative_to(ROOT)}:{line_number}: {line.strip()}"
        for path in paths
        for line_number, line in enumerate(path.read_text("utf-8").splitlines(), 1)
        if pattern.search(line.replace(RELEASED_METRIC_NAMES, ""))
    ]


def list_private_torch_names():
    tree = ast.parse((ROOT / "muzero/torch_internals.py").read_text("utf-8"))
    names = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    return sorted(name for name in names if PRIVATE_TORCH_API.match(name))


@pytest.mark.parametrize("package", TASK_INDEPENDENT_PACKAGES)
def test_nothing_below_the_tasks_names_a_game(package):
    paths = sorted((ROOT / "muzero" / package).glob("*.py"))
    assert paths and find_matches(TASK_WORDS, paths) == []


def test_private_torch_apis_are_used_in_one_module():
    assert {line.split(":")[0] for line in find_matches(PRIVATE_TORCH_API, SOURCE_PATHS)} == {
        "muzero/torch_internals.py"
    }


@pytest.mark.parametrize("name", list_private_torch_names())
def test_private_torch_api_exists(name):
    if "cuda" in name and not torch.backends.cuda.is_built():
        pytest.skip("torch was built without CUDA")
    if name.startswith("torch.ops"):
        assert reduce(getattr, name.split(".")[1:], torch) is not None
    else:
        assert pkgutil.resolve_name(name) is not None


def test_format_versions_are_compared_in_one_module():
    assert find_matches(FORMAT_COMPARISON, [path for path in SOURCE_PATHS if path.name != "formats.py"]) == []
