"""Complete training runs, in this process."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from sgfmill import sgf

from helpers import (
    TINY_GO_OVERRIDES,
    assert_same_state,
    call_at_step,
    load_replay_columns,
    make_midgame_env,
    make_rng_keys,
    read_metrics,
    run_cli_expecting_error,
    train_go,
    train_single_player,
)
from muzero import config, rng
from muzero.agents import RandomAgent
from muzero.arena import compute_match_score, play_match
from muzero.build import runs
from muzero.build.agents import AgentOptions, load_agent
from muzero.cli import main
from muzero.envs.go import GoSettings
from muzero.errors import UserError
from muzero.runtime.run_directory import RunDirectory
from muzero.storage import load_arrays
from muzero.training.learner import Learner


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
@pytest.mark.slow
def test_learns_to_beat_random_play(tmp_path, algorithm):
    size_overrides = "network.channels=16", "selfplay.games=64", "train.batch_size=64", "replay.capacity=9000"
    run_directory, _ = train_go(
        tmp_path, f"algorithm={algorithm}", "env.size=4", "train.steps=600", "search.simulations=8", *size_overrides
    )
    agent = load_agent(str(run_directory.path), AgentOptions(simulations=1))  # the policy alone: no help from the rules
    match_games = play_match(agent, RandomAgent(), agent.training_env_config, range(100), rng.derive_keys(0))
    assert compute_match_score(match_games).wins >= 85


def test_the_run_directory_holds_metrics_snapshots_and_checkpoints(finished_run):
    rows = read_metrics(finished_run)
    assert [row["step"] for row in rows] == [4, 8, 12, 16, 20]
    assert [row["step"] for row in rows if "eval/score" in row] == finished_run.list_snapshot_steps() == [12, 20]
    assert set(np.diff([row["env_steps"] for row in rows])) == {32}  # the config fixes the moves per update
    assert config.load_config(str(finished_run.config_path)).env.size == 3
    assert sgf.Sgf_game.from_bytes(finished_run.get_sample_game_path(20).read_bytes()).get_size() == 3
    assert [checkpoint.step for checkpoint in finished_run.checkpoints.list_checkpoints()] == [20, 12]
    counters = load_arrays(finished_run.get_snapshot_path(12))[1]["stamp"]
    assert counters == {key: rows[2][key] for key in counters}
    assert counters["network_evaluations"] == 5 * counters["env_steps"]


def test_the_docs_explain_every_metric(finished_run, single_run, tmp_path):
    two_player_run = train_single_player(tmp_path, "env.id=toy_envs:Chips-v0", "selfplay.resign=0.1")
    page = (Path(__file__).parents[2] / "docs/metrics.md").read_text(encoding="utf-8")
    names = {
        re.sub(r"depth_\d+", "depth_K", re.sub(r"/moves_\d.*", "/moves_*", name))
        for row in read_metrics(finished_run) + read_metrics(single_run) + read_metrics(two_player_run)
        for name in row
    }
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.slow
def test_the_board_size_curriculum_resumes_exactly(tmp_path, monkeypatch):
    curriculum_overrides = "env.size=7", "selfplay.start_size=3", "selfplay.grow_until=0.8"
    uninterrupted, _ = train_go(tmp_path / "uninterrupted", *curriculum_overrides)
    assert [row["selfplay/board_size"] for row in read_metrics(uninterrupted)] == [3, 3, 5, 5, 7]
    call_at_step(monkeypatch, 10, lambda learner: os.kill(os.getpid(), signal.SIGINT))
    interrupted, _ = train_go(tmp_path / "interrupted", *curriculum_overrides)
    runs.resume_run(str(interrupted.path))
    assert_same_state(interrupted, uninterrupted)
    runs.resume_run(str(interrupted.path), ["train.steps=44"])  # a longer budget never shrinks it
    assert {row["selfplay/board_size"] for row in read_metrics(interrupted)[4:]} == {7}


def test_a_longer_budget_resumes_within_an_iteration(tmp_path, capsys):
    run_directory, _ = train_go(tmp_path, "train.steps=10")
    original_bytes = run_directory.model_path.read_bytes()
    assert runs.resume_run(str(tmp_path)).exit_status == 0
    assert run_directory.model_path.read_bytes() == original_bytes
    runs.resume_run(str(tmp_path), ["train.steps=16"])
    rows = read_metrics(run_directory)
    assert [row["step"] for row in rows] == [4, 8, 10, 12, 16]
    assert rows[2]["env_steps"] == rows[3]["env_steps"]
    assert load_arrays(run_directory.get_snapshot_path(10))[1]["stamp"]["step"] == 10
    assert (
        f"stays as {tmp_path}@10.\nAt step 10 the learning rate goes from 0.000138 to 0.0021."
        in capsys.readouterr().err
    )
    first, second = map(json.loads, run_directory.segments_path.read_text().splitlines())
    assert [(segment["step"], segment["overrides"]) for segment in (first, second)] == [
        (0, ["train.steps=10"]),
        (10, ["train.steps=16"]),
    ]
    assert second["versions"]["torch"] == torch.__version__
    assert second["hardware"]["ranks"] == 1


def test_one_command_starts_continues_and_reports_a_run(tmp_path, monkeypatch, capsys, finished_run):
    command = ["train", "go5", *TINY_GO_OVERRIDES, "--continue", f"run.dir={tmp_path}"]
    (tmp_path / "config.yaml.partial").touch()  # an earlier start was killed here
    call_at_step(monkeypatch, 6, lambda learner: os.kill(os.getpid(), signal.SIGUSR1))
    assert [main(command) for _ in range(3)] == [75, 0, 0]
    assert capsys.readouterr().err.count("has spent its budget") == 1
    assert_same_state(RunDirectory(tmp_path), finished_run)
    assert "seed cannot change" in run_cli_expecting_error(capsys, *command, "seed=2")


def test_training_time_accumulates_across_resumes_and_drives_the_schedule(tmp_path, monkeypatch):
    clock = [0]
    training_step = Learner.training_step

    def advance_clock_and_update(self, batch):
        clock[0] += 5
        return training_step(self, batch)

    monkeypatch.setattr(Learner, "training_step", advance_clock_and_update)
    monkeypatch.setattr("muzero.training.training_loop.perf_counter", lambda: clock[0])
    run_directory, _ = train_go(tmp_path, "train.steps=null", "train.minutes=1")
    runs.resume_run(str(tmp_path), ["train.minutes=2"])
    rows = read_metrics(run_directory)
    assert [row["seconds"] for row in rows] == [20, 40, 60, 80, 100, 120]
    assert [row["progress"] for row in rows] == pytest.approx([1 / 3, 2 / 3, 1, 4 / 6, 5 / 6, 1])
    assert rows[5]["learning_rate"] < rows[4]["learning_rate"]


def test_a_run_starts_from_pretrained_weights_on_at_least_their_board_size(tmp_path, finished_run):
    overrides = "network.blocks=4", "network.dynamics_blocks=2", "env.size=5", "selfplay.start_size=2"
    run_directory, _ = train_go(
        tmp_path / "a", f"train.init={finished_run.path}", *overrides, "train.learning_rate=1e-8"
    )
    assert read_metrics(run_directory)[0]["selfplay/board_size"] == 3
    env = make_midgame_env(GoSettings(size=5), 8)
    original_agent, new_agent = (
        load_agent(str(run.path), AgentOptions(8, precision="fp32")) for run in (finished_run, run_directory)
    )
    np.testing.assert_allclose(
        *(agent.act(env, np.arange(8), make_rng_keys(8)).search_result.q for agent in (original_agent, new_agent)),
        atol=1e-4,
    )
    for override in ("network.ownership=false", "network.blocks=0", "env.features=history"):
        with pytest.raises(UserError, match="another shape"):
            train_go(tmp_path / "b", f"train.init={finished_run.path}", override)
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [("network.channels=16", "network.channels cannot change"), ("trainer.num_nodes=2", "needs torchrun")],
)
def test_a_refused_resume_leaves_the_config_unchanged(finished_run, override, message):
    original_bytes = finished_run.config_path.read_bytes()
    with pytest.raises(UserError, match=message):
        runs.resume_run(str(finished_run.path), ["train.steps=40", override])
    assert finished_run.config_path.read_bytes() == original_bytes


def test_nothing_is_overwritten(tmp_path, finished_run):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (finished_run.path, tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(UserError, match="never overwritten"):
            train_go(path)
    with finished_run.hold_lock(), pytest.raises(UserError, match="another process"):
        runs.resume_run(str(finished_run.path), ["train.steps=40"])
    shutil.copytree(finished_run.path, tmp_path / "copy", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(UserError, match="no intact checkpoint"):
        runs.resume_run(str(tmp_path / "copy"), ["train.steps=40"])


def test_default_run_directories_never_collide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({RunDirectory.create_unique("go5").path for _ in range(3)} & set(Path("runs").iterdir())) == 3


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
def test_reanalyse_refreshes_the_targets_of_go(tmp_path, algorithm):
    overrides = f"algorithm={algorithm}", "replay.window=1"
    baseline_run, reanalysed_run = (
        train_go(tmp_path / f"{ratio}", *overrides, f"reanalyse.ratio={ratio}")[0] for ratio in (0, 8)
    )
    assert read_metrics(baseline_run)[-1]["reanalysed"] == 0 < read_metrics(reanalysed_run)[-1]["reanalysed"]
    baseline, reanalysed = load_replay_columns(baseline_run), load_replay_columns(reanalysed_run)
    assert np.array_equal(baseline["frame"][:16], reanalysed["frame"][:16])
    assert not np.array_equal(baseline["next_value"][:16], reanalysed["next_value"][:16])
    assert np.array_equal(baseline["policy"][:16], reanalysed["policy"][:16]) == (algorithm == "alphazero")
    assert not reanalysed["policy"][np.unpackbits(reanalysed["legal"], axis=1, count=10) == 0].any()


def test_env_steps_caps_the_moves_of_go_exactly(tmp_path):
    assert read_metrics(train_go(tmp_path / "a", "train.env_steps=101")[0])[-1]["env_steps"] == 101
    with pytest.raises(UserError, match="has no game to learn from"):
        train_go(tmp_path / "b", "train.env_steps=3")


def test_the_papers_settings_are_reachable(tmp_path):
    paper_overrides = (
        "search.policy=puct env.features=history network.ownership=false train.unroll=5 replay.td_lambda=1"
    )
    row = read_metrics(train_go(tmp_path, *paper_overrides.split(), "train.optimizer=adamw")[0])[-1]
    assert "loss_value/depth_5" in row
    assert "loss/ownership" not in row
