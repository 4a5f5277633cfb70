"""Ranks that a scheduler starts. All of them communicate over the loopback interface."""

import os
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from helpers import (
    ALL_FEATURE_OVERRIDES,
    SINGLE_PLAYER_OVERRIDES,
    get_checkpoint_step,
    load_replay_columns,
    read_metrics,
    train_single_player,
)
from muzero.errors import UserError
from muzero.runtime.cluster import ClusterLauncher, RankInfo
from muzero.runtime.ranks import RankLayout
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.settings import TrainerSettings
from processes import assert_exit_status, start_training

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
TESTS_DIRECTORY = Path(__file__).parents[1]
LOOPBACK_VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(TESTS_DIRECTORY)}
FAILING_ENV_OVERRIDE = "env.id=toy_envs:Breaks-v0"

# It starts a task on each of two nodes, and returns the highest status.
FAKE_SRUN_SCRIPT = """#!/usr/bin/env bash
[ "$2" = --cpus-per-task=1 ] || exit 9
shift 2
export SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2 SLURM_LOCALID=0 SLURM_STEP_NODELIST=127.0.0.1
SLURM_PROCID=1 "$@" & other=$!
SLURM_PROCID=0 "$@"; first=$?
wait $other; second=$?
exit $((first > second ? first : second))
"""


def find_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return str(probe_socket.getsockname()[1])


def make_torchrun_commands(*arguments):
    options = "--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={find_free_port()}"
    torchrun = sys.executable, "-m", "torch.distributed.run", *options
    return [[*torchrun, f"--node-rank={node}", "-m", "muzero", *arguments] for node in (0, 1)]


@pytest.mark.slow
def test_two_torchrun_nodes_train_fail_together_and_resume(tmp_path):
    run_directory = RunDirectory(tmp_path)
    overrides = (
        *SINGLE_PLAYER_OVERRIDES,
        FAILING_ENV_OVERRIDE,
        "trainer.num_nodes=2",
        "checkpoint.seconds=0",
        "eval.games=0",
        f"run.dir={tmp_path}",
    )
    first_command, second_command = make_torchrun_commands("train", "cartpole", *overrides)
    with start_training(
        run_directory, first_command, ["env", "BREAK_AT=70", *second_command], **LOOPBACK_VARIABLES
    ) as nodes:
        messages = [assert_exit_status(node, 1) for node in nodes]
    assert "2 CPU rank(s) on 2 nodes" in messages[0]
    assert all("rank 1 failed" in text and "OverflowError: the environment broke" in text for text in messages)
    assert get_checkpoint_step(run_directory) == 8

    with start_training(
        run_directory, *make_torchrun_commands("resume", str(tmp_path), FAILING_ENV_OVERRIDE), **LOOPBACK_VARIABLES
    ) as nodes:
        assert ["Finished" in assert_exit_status(node, 0) for node in nodes] == [True, False]
    assert [(row["step"], row["env_steps"]) for row in read_metrics(run_directory)] == [
        (4 * iteration, 64 * iteration) for iteration in range(1, 6)
    ]


@pytest.mark.slow
def test_the_batch_script_requeues_after_preemption_and_not_after_a_crash(tmp_path):
    for name, text in {
        "srun": FAKE_SRUN_SCRIPT,
        "scontrol": f'#!/bin/sh\necho "$@" >> {tmp_path}/scontrol.log\n',
    }.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    run_directory = train_single_player(tmp_path / "run", *ALL_FEATURE_OVERRIDES)  # on one rank
    initial_position_count = len(load_replay_columns(run_directory)["action"])
    command = [
        "bash",
        TESTS_DIRECTORY.parent / "scripts/train.sbatch",
        "cartpole",
        *SINGLE_PLAYER_OVERRIDES,
        *ALL_FEATURE_OVERRIDES,
    ]
    command += ["train.steps=1e6", f"run.dir={run_directory.path}"]

    def run_until_signal(signal_number, expected_status):
        with start_training(
            run_directory,
            command,
            PATH=path,
            SLURM_JOB_ID="7",
            SLURM_CPUS_PER_TASK="1",
            MASTER_PORT=find_free_port(),
            **LOOPBACK_VARIABLES,
        ) as (job,):
            tasks = [
                task for task in psutil.Process(job.pid).children(True) if task.environ().get("SLURM_PROCID") == "1"
            ]
            tasks[0].send_signal(signal_number)
            return assert_exit_status(job, expected_status)

    assert "replay of 1 rank(s) is dealt out to 2" in run_until_signal(signal.SIGUSR1, 75)
    shard_sizes = [len(load_replay_columns(run_directory, rank)["action"]) for rank in (0, 1)]
    assert min(shard_sizes) > initial_position_count / 2
    assert sum(shard_sizes) >= read_metrics(run_directory)[-1]["env_steps"]
    step = get_checkpoint_step(run_directory)
    assert "another rank has died" in run_until_signal(signal.SIGKILL, 137)
    assert get_checkpoint_step(run_directory) == step > 20
    assert (tmp_path / "scontrol.log").read_text() == "requeue 7\n"


def test_the_config_must_agree_with_the_launcher():
    cluster = ClusterLauncher(RankInfo(rank=0, world_size=6, local_rank=0, local_world_size=2, core_count=4))
    assert (
        cluster.resolve_layout(TrainerSettings("cpu"))
        == cluster.resolve_layout(TrainerSettings("cpu", 2, 3))
        == RankLayout("cpu", 6, 4, 3)
    )
    for settings, advice in ((TrainerSettings(devices=6), "devices=2"), (TrainerSettings(num_nodes=2), "num_nodes=3")):
        with pytest.raises(UserError, match=advice):
            cluster.resolve_layout(settings)
