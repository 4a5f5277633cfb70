"""The public Python API, and the examples in docs/python.md."""

import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
import torch

import muzero
from helpers import TINY_GO_OVERRIDES, make_random_evaluator, run_path_search
from muzero import api

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/python.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("example_index", range(4))
def test_the_examples_in_the_docs(example_index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(EXAMPLES) == 4 and "assert" in EXAMPLES[example_index]
    exec(EXAMPLES[example_index], {})


def test_the_package_exports_the_api_lazily():
    assert muzero.__all__ == api.__all__
    subprocess.run([sys.executable, "-c", "import muzero.cli, sys; assert 'numpy' not in sys.modules"], check=True)


def test_dir_lists_the_api_without_importing_torch():
    script = "import muzero, sys; print(*dir(muzero)); assert 'torch' not in sys.modules"
    names = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    assert [name for name in names if not name.startswith("__")] == sorted(api.__all__)
    assert "__version__" in names


@pytest.mark.parametrize("name", [name for name in api.__all__ if callable(getattr(api, name))])
def test_every_exported_name_and_public_member_has_a_docstring(name):
    exported = getattr(api, name)
    # Dataclasses and named tuples get their signature as a default docstring.
    assert exported.__doc__ and not exported.__doc__.startswith(f"{name}(")
    undocumented_members = [
        member_name
        for member_name, member in vars(exported).items()
        if not member_name.startswith("_")
        and isinstance(member, FunctionType | property | cached_property | classmethod | staticmethod)
        and not member.__doc__
    ]
    assert undocumented_members == []


@pytest.mark.slow
def test_a_script_without_a_main_guard_trains_on_two_ranks_once(tmp_path):
    overrides = dict(override.split("=") for override in TINY_GO_OVERRIDES) | {
        "trainer.devices": 2,
        "train.steps": 4,
        "eval.games": 0,
    }
    (tmp_path / "script.py").write_text(f"import muzero\nprint(muzero.train('go5', {overrides}))")
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    assert [tmp_path / line for line in process.stdout.splitlines()] == list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize("policy", ["gumbel", "puct"])
def test_plan_is_the_same_search_with_states_of_any_structure(policy):
    evaluate = make_random_evaluator(4)

    def predict(state):
        paths = [path[:depth].tolist() for path, depth in zip(*state["trajectory"], strict=True)]
        columns = zip(*map(evaluate, state["root"].tolist(), paths), strict=True)
        return [torch.tensor(np.array(column)) for column in columns]

    def recurrent(state, action):
        path, depth = state["trajectory"]
        state = {"root": state["root"], "trajectory": (path.scatter(1, depth[:, None], action[:, None]), depth + 1)}
        return state, *predict(state)

    state = {
        "root": torch.arange(3),
        "trajectory": (torch.zeros(3, 30, dtype=torch.int64), torch.zeros(3, dtype=torch.int64)),
    }
    legal = np.array([[1, 1, 0, 1]] * 3)
    settings = {"policy": policy, "simulations": 24}
    actual = muzero.plan((state, *predict(state)[:2]), recurrent, legal, **settings)
    expected = run_path_search(evaluate, legal, min_scale=0, min_range=1e-8, value_bound=0, **settings)
    np.testing.assert_equal(actual, expected)


def test_plan_refuses_an_additive_mask():
    root = torch.zeros(1), torch.zeros(1, 2), torch.zeros(1)
    with pytest.raises(muzero.MuZeroError, match=r"legal must hold only 0 and 1.*-inf"):
        muzero.plan(root, None, torch.tensor([[0, -torch.inf]]))


def test_an_agent_refuses_other_rules_and_the_wrong_kind_of_state(single_run):
    agent = muzero.load("go9-alphazero", simulations=4)
    with pytest.raises(muzero.MuZeroError, match=r"komi 0\.5"):
        agent.analyse(muzero.Position(9, 0.5))
    with pytest.raises(muzero.MuZeroError, match="takes a Position"):
        muzero.load(single_run.path).analyse(agent.new_game())
    with pytest.raises(muzero.MuZeroError, match="simulations must be"):
        muzero.load("go9-muzero", simulations=-1)
