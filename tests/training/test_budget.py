"""A budget in minutes bounds the run. The clock is simulated: it advances only when the actor or the learner works."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import SMALL_OVERRIDES, load_replay_columns, read_metrics, train_single_player
from muzero import config
from muzero.agents import SearchAgent
from muzero.build import runs
from muzero.sources import Actor
from muzero.training import training_loop
from muzero.training.learner import Learner

OVERRIDES = [override for override in SMALL_OVERRIDES if not override.startswith("train.steps")]
MOVE_SECONDS = 1.0
UPDATE_SECONDS = 0.25


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(training_loop, "perf_counter", lambda: clock.seconds)
    for owner, name, seconds in (Actor, "step_envs", MOVE_SECONDS), (Learner, "compute_gradients", UPDATE_SECONDS):

        def call_and_advance(*arguments, method=getattr(owner, name), seconds=seconds):  # noqa: B008
            clock.seconds += seconds
            return method(*arguments)

        monkeypatch.setattr(owner, name, call_and_advance)
    return clock


def train_for_a_minute(path, preset, *overrides):
    overrides = [*OVERRIDES, "train.minutes=1", "eval.games=0", "replay.warmup=1000", f"run.dir={path}", *overrides]
    return read_metrics(runs.start_run(config.load_config(preset, overrides), "").run_directory)


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
def test_the_warmup_takes_a_fifth_of_the_budget_and_shows_progress(tmp_path, capsys, clock, algorithm):
    rows = train_for_a_minute(tmp_path, "puzzle", "env.id=case_envs:Sokoban-v0", f"algorithm={algorithm}")
    assert rows[0]["seconds"] == 12 + rows[0]["step"] * UPDATE_SECONDS
    assert 60 <= rows[-1]["seconds"] == clock.seconds <= 60 + rows[0]["step"] * UPDATE_SECONDS
    assert "warm-up: 8 of 1,000 positions" in capsys.readouterr().err


def test_the_warmups_of_all_board_sizes_total_a_fifth_of_the_budget(tmp_path, clock):
    rows = train_for_a_minute(tmp_path, "go5", "selfplay.start_size=3", "selfplay.grow_until=0.5", "selfplay.games=4")
    previous, first = next(pair for pair in pairwise(rows) if pair[1]["selfplay/board_size"] == 5)
    assert rows[0]["seconds"] == 12.5
    assert first["games"] - previous["games"] == 1  # the minimum that an update needs


def test_the_budget_ends_a_long_iteration_of_selfplay(tmp_path, clock):
    rows = train_for_a_minute(tmp_path, "cartpole", "selfplay.moves=500", "train.replay_ratio=0.01", "replay.warmup=8")
    assert rows[-1]["seconds"] == 60 + rows[-1]["step"] * UPDATE_SECONDS


@pytest.mark.parametrize("preset", ["cartpole", "pendulum"])
def test_random_warmup_moves_are_not_searched(tmp_path, monkeypatch, preset):
    run_search = SearchAgent.run_search
    calls = []
    monkeypatch.setattr(SearchAgent, "run_search", lambda *arguments: calls.append(1) or run_search(*arguments))
    overrides = "replay.warmup=200", "reanalyse.ratio=0", "train.steps=4", "eval.games=0", "env.max_steps=100"
    run_directory = train_single_player(tmp_path, *overrides, preset=preset)
    (row,) = read_metrics(run_directory)
    assert (len(calls), row["simulations"]) == (1, 0)  # one search compiles the kernels before the clock starts
    policy = load_replay_columns(run_directory)["policy"][: row["env_steps"]]
    np.testing.assert_allclose(policy, 1 / policy.shape[1], rtol=1e-3)
