"""Checkpoints after signals, crashes and file corruption, in runs of a single process."""

import errno
import os
import signal
from pathlib import Path

import pytest

from helpers import (
    ALL_FEATURE_OVERRIDES,
    assert_same_state,
    call_at_step,
    call_before_nth_call,
    corrupt_file,
    get_checkpoint_step,
    read_all_files,
    read_metrics,
    run_cli_expecting_error,
    train_go,
    train_single_player,
)
from muzero import storage
from muzero.build import runs
from muzero.build.agents import load_agent
from muzero.cli import main
from muzero.envs.gym import SyncVectorEnv
from muzero.errors import MuZeroError
from muzero.runtime.run_directory import RunDirectory
from muzero.sources import Actor, Reanalyser
from muzero.training.learner import Learner


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGINT, 130), (signal.SIGTERM, 75), (signal.SIGUSR1, 75)]
)
@pytest.mark.slow
def test_a_signal_saves_and_resuming_is_exact(tmp_path, monkeypatch, finished_run, signal_number, expected_status):
    call_at_step(monkeypatch, 2, lambda learner: os.kill(os.getpid(), signal_number))
    run_directory, exit_status = train_go(tmp_path)
    assert (exit_status, get_checkpoint_step(run_directory)) == (expected_status, 2)
    assert runs.resume_run(str(tmp_path)).exit_status == 0
    assert_same_state(run_directory, finished_run)


@pytest.mark.parametrize(
    ("owner", "name", "call_number", "step", "env_steps"),
    [
        pytest.param(Actor, "step_envs", 1, 0, 8, id="warm-up"),
        pytest.param(Actor, "step_envs", 6, 4, 48, id="self-play"),
        pytest.param(Reanalyser, "reanalyse_batch", 3, 4, 64, id="reanalyse"),
        pytest.param(Learner, "training_step", 3, 3, 32, id="updates"),
        pytest.param(SyncVectorEnv, "step", 14, 12, 96, id="evaluation"),
    ],
)
@pytest.mark.slow
def test_a_signal_stops_any_phase_immediately(
    tmp_path, monkeypatch, single_run, owner, name, call_number, step, env_steps
):
    call_before_nth_call(monkeypatch, owner, name, call_number, lambda: os.kill(os.getpid(), signal.SIGTERM))
    run_directory = train_single_player(tmp_path, *ALL_FEATURE_OVERRIDES)
    assert get_checkpoint_step(run_directory) == step
    assert run_directory.checkpoints.find_latest().header["ranks"][0]["steps"] == env_steps
    assert not any("eval/return" in row for row in read_metrics(run_directory))
    runs.resume_run(str(tmp_path))
    assert_same_state(run_directory, single_run)


def test_a_run_stopped_in_its_last_evaluation_is_not_finished(tmp_path, monkeypatch):
    call_at_step(monkeypatch, 20, lambda learner: os.kill(os.getpid(), signal.SIGTERM))
    run_directory, exit_status = train_go(tmp_path)
    assert (exit_status, read_metrics(run_directory)[-1]["step"]) == (75, 16)
    assert runs.resume_run(str(tmp_path)).exit_status == 0
    assert "eval/score" in read_metrics(run_directory)[-1]


@pytest.mark.parametrize("fsync_number", range(3, 48, 4))
@pytest.mark.slow
def test_a_full_disk_at_any_write_stops_the_run_and_loses_nothing(
    tmp_path, monkeypatch, capsys, finished_run, fsync_number
):
    def raise_disk_full():
        raise OSError(errno.ENOSPC, "No space left on device")

    call_before_nth_call(monkeypatch, os, "fsync", fsync_number, raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        train_go(tmp_path, "checkpoint.seconds=0")
    assert main(["resume", str(tmp_path)]) == 0
    assert_same_state(RunDirectory(tmp_path), finished_run)
    assert not list(tmp_path.rglob("*.partial"))


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    call_at_step(monkeypatch, 10, lambda learner: next(learner.network.parameters()).data.fill_(float("nan")))
    with pytest.raises(MuZeroError, match="diverged"):
        train_go(tmp_path, "checkpoint.seconds=0")
    assert get_checkpoint_step(RunDirectory(tmp_path)) == 8
    assert load_agent(str(tmp_path)).training_env_config.size == 3


@pytest.mark.parametrize("corrupt", [corrupt_file, Path.unlink, lambda path: os.truncate(path, 99)])
@pytest.mark.parametrize("file_kind", ["learner", "shard", "block"])
@pytest.mark.slow
def test_a_corrupt_checkpoint_is_reported_and_the_previous_one_is_used(
    tmp_path, monkeypatch, capsys, finished_run, corrupt, file_kind
):
    with monkeypatch.context() as patch:
        call_at_step(patch, 16, lambda learner: os.kill(os.getpid(), signal.SIGTERM))
        run_directory, _ = train_go(tmp_path)
    latest = run_directory.checkpoints.find_latest()
    block_path = latest.get_block_paths(0)["frames-0"]
    path = {"learner": latest.learner_path, "shard": latest.get_shard_path(0), "block": block_path}[file_kind]
    corrupt(path)
    runs.resume_run(str(tmp_path))
    assert str(path) in capsys.readouterr().err
    assert_same_state(run_directory, finished_run)


@pytest.mark.slow
def test_fallback_to_an_earlier_checkpoint_backs_up_the_final_snapshot(tmp_path, capsys):
    run_directory, _ = train_go(tmp_path)
    final_snapshot_bytes = run_directory.get_snapshot_path(20).read_bytes()
    corrupt_file(run_directory.checkpoints.find_latest().get_shard_path(0))
    runs.resume_run(str(tmp_path), ["train.steps=40"])
    backup_path = tmp_path / "snapshots/step-20.old-1.safetensors"
    assert str(backup_path) in capsys.readouterr().err
    assert backup_path.read_bytes() == final_snapshot_bytes != run_directory.get_snapshot_path(20).read_bytes()


def test_with_no_intact_checkpoint_or_a_newer_format_nothing_is_lost(tmp_path, monkeypatch, capsys):
    run_directory, _ = train_go(tmp_path)
    latest, previous = run_directory.checkpoints.list_checkpoints()
    for checkpoint in (latest, previous):
        corrupt_file(checkpoint.learner_path)
    files_before = read_all_files(tmp_path)
    model_bytes = run_directory.model_path.read_bytes()
    rows = read_metrics(run_directory)
    assert main(["resume", str(tmp_path), "train.steps=40"]) == 2
    assert "no intact checkpoint" in capsys.readouterr().err
    assert read_all_files(tmp_path) == files_before
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        storage.save_arrays(latest.learner_path, {})
    assert "Upgrade muzero" in run_cli_expecting_error(capsys, "resume", str(tmp_path), "train.steps=40")
    assert run_directory.model_path.read_bytes() == model_bytes
    assert read_metrics(run_directory) == rows
    assert run_directory.checkpoints.list_checkpoints() == [latest, previous]


def test_checkpoints_share_unchanged_replay_blocks_and_unused_blocks_are_deleted(tmp_path):
    overrides = "replay.capacity=9000", "selfplay.games=64", "selfplay.moves=16", "train.replay_ratio=0.01"
    run_directory, _ = train_go(tmp_path, *overrides, "train.steps=6", "checkpoint.seconds=0")
    latest, previous = (
        set(checkpoint.get_block_paths(0).values()) for checkpoint in run_directory.checkpoints.list_checkpoints()
    )
    assert len(latest - previous) <= 4 < len(latest & previous)
    assert set(tmp_path.glob("checkpoints/replay/*")) == latest | previous
