"""Environments that raise or hang, worker processes that die, and MuJoCo's warnings."""

import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import case_envs
from helpers import SINGLE_PLAYER_OVERRIDES, make_rng_keys, run_cli_expecting_error
from muzero.cli import main
from muzero.envs import SINGLE_ENV
from muzero.envs.gym import GymSettings
from muzero.envs.gym.subprocess_vector_env import SubprocessVectorEnv
from muzero.errors import MuZeroError

FAULTY_ENV_ID = "case_envs:Faulty-v0"
HANGING_ENV_SOURCE = """
import ctypes, sys, time
from gymnasium.envs.classic_control import CartPoleEnv

class Hanging(CartPoleEnv):
    def __init__(self, holds_gil):
        super().__init__()
        self.holds_gil = holds_gil

    def step(self, action):
        print("blocked", file=sys.stderr, flush=True)
        ctypes.PyDLL(None).sleep(1000) if self.holds_gil else time.sleep(1000)
"""
PARENT_SCRIPT = """
import sys
import numpy as np
from muzero.envs.gym import GymSettings
from muzero.envs.gym.subprocess_vector_env import SubprocessVectorEnv

settings = GymSettings("hanging:Hanging", {"holds_gil": sys.argv[1] == "True"})
SubprocessVectorEnv(settings, 1, 1).step(np.array([0]), np.array([0]))
"""


def start_python(directory, script, *arguments):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(directory), *map(os.path.abspath, sys.path)])}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, cwd=directory, env=variables, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("worker_count", [0, 1])
@pytest.mark.parametrize(
    ("fault", "call", "cause"),
    [
        ("oserror", "on the action", "OSError: [Errno 5] Input/output error."),
        ("reset", "in reset()", "ValueError: the simulator's licence has expired."),
    ],
)
def test_a_failure_during_a_run_names_the_environment_and_the_cause(
    tmp_path, capsys, monkeypatch, fault, call, cause, worker_count
):
    monkeypatch.setattr(case_envs.Faulty, "step_count", 0)
    overrides = (
        f"env.id={FAULTY_ENV_ID}",
        f"env.kwargs.fault={fault}",
        f"selfplay.workers={worker_count}",
        "eval.games=0",
    )
    overrides += "selfplay.moves=100", f"run.dir={tmp_path}"
    assert main(["train", "cartpole", *SINGLE_PLAYER_OVERRIDES, *overrides]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith(f"muzero: the environment {FAULTY_ENV_ID} failed {call}")
    assert f"{Path(case_envs.__file__)}:" in message and message.endswith(cause)


@pytest.mark.parametrize(("fault", "cause"), [("oserror", "Input/output error.\n"), ("reset", "has expired.\n")])
def test_a_failure_before_a_run_is_a_user_error(tmp_path, capsys, monkeypatch, fault, cause):
    monkeypatch.setattr(case_envs.Faulty, "step_count", 601)
    overrides = f"env.id={FAULTY_ENV_ID}", f"env.kwargs.fault={fault}", f"run.dir={tmp_path}/run"
    assert run_cli_expecting_error(capsys, "train", "cartpole", *overrides).endswith(cause)
    assert not list(tmp_path.iterdir())


def test_a_killed_worker_is_named_with_its_signal():
    with closing(SubprocessVectorEnv(GymSettings("ALE/Pong-v5", screen=16), 2, 2)) as env:
        env.reset(np.arange(2), make_rng_keys(2))
        processes = [worker.process for worker in env._workers]
        processes[1].kill()
        for _ in range(2):  # the first request may be written before the worker is gone, and the second cannot be
            with pytest.raises(MuZeroError, match=r"worker 1 \(pid \d+\) for ALE/Pong-v5 was killed by signal 9"):
                env.step(SINGLE_ENV, SINGLE_ENV + 1)
    assert [process.returncode for process in processes] == [0, -signal.SIGKILL]


def test_close_kills_a_worker_that_is_blocked_in_step(tmp_path, monkeypatch):
    (tmp_path / "hanging.py").write_text(HANGING_ENV_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("muzero.envs.gym.subprocess_vector_env._EXIT_TIMEOUT", 0.5)
    with closing(SubprocessVectorEnv(GymSettings("hanging:Hanging", {"holds_gil": False}), 1, 1)) as env:
        (worker,) = env._workers
        worker.send(("step", {"actions": SINGLE_ENV, "env_indices": SINGLE_ENV}, SINGLE_ENV))
    assert worker.process.wait(60) == -signal.SIGKILL


@pytest.mark.parametrize("holds_gil", [False, *([True] if sys.platform == "linux" else [])])
def test_a_blocked_worker_ends_when_its_parent_is_killed(tmp_path, holds_gil):
    (tmp_path / "hanging.py").write_text(HANGING_ENV_SOURCE)
    with start_python(tmp_path, PARENT_SCRIPT, str(holds_gil)) as parent:
        assert parent.stderr.readline() == "blocked\n"
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
        try:
            assert parent.communicate(timeout=60)[1] == ""  # this returns once the worker has closed stderr too
        finally:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


def test_mujoco_writes_no_log_file_and_shows_only_runtime_warnings(tmp_path):
    pytest.importorskip("mujoco")
    script = """
from muzero.envs.gym import GymSettings

episode = GymSettings("HalfCheetah-v5").make_vector_env(2).episodes[0]
episode.env.unwrapped.data.qvel[:] = float("nan")
episode.step(0)
"""
    with start_python(tmp_path, script) as process:
        messages = process.communicate(timeout=120)[1]
    assert process.returncode == 0, messages
    assert "deprecated" not in messages and "RuntimeWarning: MuJoCo: Nan, Inf or huge value" in messages
    assert not list(tmp_path.iterdir())
