"""Settings and fixtures for all tests."""

import os

import pytest
import torch
from hypothesis import settings

from helpers import ALL_FEATURE_OVERRIDES, TINY_GO_OVERRIDES, train_single_player
from muzero import config, hardware
from muzero.acceleration import execution_mode
from muzero.build import runs
from muzero.process_setup import tune_garbage_collector

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")

# Tests run in parallel, and torch's threads are very slow when the cores are oversubscribed.
torch.set_num_threads(1)
hardware.get_core_count = lambda: 1
os.environ["OMP_WAIT_POLICY"] = "passive"
tune_garbage_collector()


def pytest_addoption(parser):
    parser.addoption("--oracle-games", type=int, default=150, help="random games to check with GNU Go and sgfmill")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def forbid_eager_fallback(request):
    """A failed self-check would otherwise hide a fault in a compiled or captured function."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("falls_back"):
            patch.setattr(execution_mode, "fall_back", pytest.fail)
        yield
    execution_mode.reset()


@pytest.fixture
def few_random_episodes(monkeypatch):
    """With `env.max_steps=12`, Atari returns are all equal, so `eval` would load the game for 256 random episodes."""
    monkeypatch.setattr("muzero.arena.episodes._MAX_RANDOM_EPISODES", 8)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A tiny MuZero run of 20 steps, which tests must not modify."""
    path = tmp_path_factory.mktemp("runs") / "tiny"
    return runs.start_run(config.load_config("go5", [*TINY_GO_OVERRIDES, f"run.dir={path}"]), "tiny").run_directory


@pytest.fixture(scope="session")
def single_run(tmp_path_factory):
    """A tiny CartPole run with all optional features enabled, which tests must not modify."""
    return train_single_player(tmp_path_factory.mktemp("runs") / "single", *ALL_FEATURE_OVERRIDES)
