"""Runs of several processes."""

import os
import signal
import subprocess
from datetime import timedelta
from functools import partial

import numpy as np
import psutil
import pytest
import torch

import rank_work
from helpers import MUZERO_COMMAND, TINY_GO_OVERRIDES, assert_same_state, get_checkpoint_step, load_replay_columns
from muzero import config, hardware
from muzero.build import runs
from muzero.errors import MuZeroError
from muzero.runtime.launcher import Launcher
from muzero.runtime.ranks import RankLayout
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.settings import TrainerSettings
from muzero.storage import load_arrays
from processes import assert_exit_status, start_training

TWO_CPU_RANKS = RankLayout("cpu", world_size=2, thread_count=1)


@pytest.mark.parametrize(
    ("core_count", "devices", "expected"),
    [(1, None, (1, 1)), (2, None, (2, 1)), (64, None, (16, 4)), (8, 2, (2, 4))],
)
def test_every_core_is_used(monkeypatch, core_count, devices, expected):
    monkeypatch.setattr(hardware, "get_core_count", lambda: core_count)
    assert RankLayout.from_settings(TrainerSettings("cpu", devices)) == RankLayout("cpu", *expected)


@pytest.mark.skipif(os.name != "posix", reason="signals a process group")
@pytest.mark.slow
def test_two_ranks_resume_exactly_after_signals_and_kills_and_reshard_to_one(tmp_path):
    reference_run, interrupted_run = RunDirectory(tmp_path / "whole"), RunDirectory(tmp_path / "broken")
    command = [
        *MUZERO_COMMAND,
        "train",
        "go5",
        *TINY_GO_OVERRIDES,
        "trainer.devices=2",
        "train.steps=240",
        "checkpoint.seconds=0.1",
    ]
    subprocess.run([*command, f"run.dir={reference_run.path}"], check=True, timeout=600)

    command += [f"run.dir={interrupted_run.path}", "--continue"]
    with start_training(interrupted_run, command) as (process,):
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        stderr = assert_exit_status(process, 130)
    assert "2 CPU rank(s)" in stderr
    assert "muzero resume" in stderr
    assert 0 < get_checkpoint_step(interrupted_run) < 240
    with start_training(interrupted_run, command, rounds=8) as (process,):
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        assert_exit_status(process, -signal.SIGKILL)
    assert len(descendants) >= 2
    assert all(orphan.status() == psutil.STATUS_ZOMBIE for orphan in psutil.wait_procs(descendants, 1)[1])
    subprocess.run(command, check=True, timeout=600)
    assert_same_state(interrupted_run, reference_run)

    shards = [load_replay_columns(reference_run, rank)["action"] for rank in (0, 1)]
    assert not np.array_equal(shards[0][:50], shards[1][:50])
    runs.resume_run(str(reference_run.path), ["trainer.devices=1", "train.steps=241"])
    resharded_actions = load_replay_columns(reference_run)["action"]
    assert len(resharded_actions) == sum(map(len, shards)) > 1100  # more than replay.capacity


@pytest.mark.slow
def test_ranks_with_very_different_games_end_with_equal_weights_and_a_nan_on_one_stops_both(tmp_path):
    run_directory = RunDirectory(tmp_path)
    run_directory.config_path.touch()
    settings = config.load_config("go5", [*TINY_GO_OVERRIDES, "env.size=7", "checkpoint.seconds=0"])
    with pytest.raises(MuZeroError, match="diverged before step 16"):
        Launcher().launch_ranks(
            partial(rank_work.train_with_uneven_games_then_nan, settings, run_directory), TWO_CPU_RANKS
        )
    first_weights, second_weights = (torch.load(tmp_path / f"weights-{rank}") for rank in (0, 1))
    torch.testing.assert_close(first_weights, second_weights, rtol=0, atol=0)
    assert get_checkpoint_step(run_directory) == 12
    assert all(
        np.isfinite(array).all()
        for array in load_arrays(run_directory.checkpoints.find_latest().learner_path)[0].values()
    )


@pytest.mark.slow
def test_training_limits_each_rank_to_its_thread_count(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    run_directory = RunDirectory(tmp_path)
    run_directory.config_path.touch()
    Launcher().launch_ranks(
        partial(
            rank_work.train_and_record_thread_count,
            config.load_config("go5", [*TINY_GO_OVERRIDES, "train.steps=4"]),
            run_directory,
        ),
        TWO_CPU_RANKS,
    )
    assert [(tmp_path / f"threads-{rank}").read_text() for rank in (0, 1)] == ["1", "1"]


@pytest.mark.slow
def test_a_crashed_rank_terminates_the_others(tmp_path):
    with pytest.raises(MuZeroError, match="rank 1 ended with status 9"):
        Launcher().launch_ranks(partial(rank_work.exit_on_rank_one, tmp_path), TWO_CPU_RANKS)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
def test_a_suspended_rank_exceeds_the_heartbeat_timeout(monkeypatch):
    monkeypatch.setattr("muzero.runtime.launcher.HEARTBEAT_TIMEOUT", timedelta(seconds=4))
    with pytest.raises(MuZeroError, match="rank 1 has been frozen"):
        Launcher().launch_ranks(rank_work.suspend_rank_one, TWO_CPU_RANKS)


def test_off_linux_only_physical_cores_count(monkeypatch):
    monkeypatch.setattr(hardware, "_HAS_CPU_AFFINITY", False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: 16 if logical else 8)
    assert len(hardware.get_core_ids()) == 8
