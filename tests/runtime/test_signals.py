"""A run whose environment hangs can still be stopped."""

import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

import case_envs
from helpers import SINGLE_PLAYER_OVERRIDES, get_checkpoint_step
from muzero.cli import main
from muzero.errors import EXIT_INTERRUPTED, EXIT_PREEMPTED
from muzero.runtime import signals
from muzero.runtime.run_directory import RunDirectory

# The second lock call of one thread blocks forever in native code, where Python runs no signal handler.
NATIVE_DEADLOCK = """
import ctypes, types
from muzero.runtime import signals
signals.STOP_TIMEOUT_SECONDS = signals._UNWIND_TIMEOUT_SECONDS = 0.3
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
with signals.handle_stop_signals(types.SimpleNamespace(value=0)):
    signals.stop_timeout_enabled.set()
    libc.pthread_mutex_lock(mutex)
    print("ready", flush=True)
    libc.pthread_mutex_lock(mutex)
"""


@pytest.mark.parametrize(
    ("signal_numbers", "expected_status", "expected_cause"),
    [
        ([signal.SIGINT] * 2, EXIT_INTERRUPTED, "a second Ctrl-C"),
        ([signal.SIGTERM], EXIT_PREEMPTED, "respond to SIGTERM"),
    ],
)
@pytest.mark.slow
def test_a_hung_run_stops_and_resumes(tmp_path, monkeypatch, capsys, signal_numbers, expected_status, expected_cause):
    def send_signals_and_block(seconds):
        for signal_number in signal_numbers:
            signal.raise_signal(signal_number)
            time.sleep(0.7)
        threading.Event().wait(60)

    monkeypatch.setattr(signals, "STOP_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(case_envs, "time", SimpleNamespace(sleep=send_signals_and_block))
    monkeypatch.setattr(case_envs.Faulty, "step_count", 0)
    overrides = "env.id=case_envs:Faulty-v0", "env.kwargs.fault=hang", "eval.games=0", "train.steps=80", "eval.times=8"
    assert main(["train", "cartpole", *SINGLE_PLAYER_OVERRIDES, *overrides, f"run.dir={tmp_path}"]) == expected_status
    assert expected_cause in capsys.readouterr().err.splitlines()[-1]
    assert 0 < get_checkpoint_step(RunDirectory(tmp_path)) < 80

    monkeypatch.setattr(case_envs.Faulty, "step_count", -(10**6))
    assert main(["resume", str(tmp_path), "--import=case_envs"]) == 0
    assert get_checkpoint_step(RunDirectory(tmp_path)) == 80


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's mutexes")
@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGINT, EXIT_INTERRUPTED), (signal.SIGTERM, EXIT_PREEMPTED)]
)
def test_a_deadlock_in_native_code_is_stopped(signal_number, expected_status):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", NATIVE_DEADLOCK], **pipes) as process:
        try:
            process.stdout.readline()
            for _ in range(2):
                time.sleep(0.7)
                process.send_signal(signal_number)
            assert process.wait(30) == expected_status
            assert "The last checkpoint is intact" in process.stderr.read()
        finally:
            process.kill()


def test_neither_a_duplicated_ctrl_c_nor_a_long_save_forces_the_stop(monkeypatch):
    monkeypatch.setattr(signals, "STOP_TIMEOUT_SECONDS", 0.1)
    stop_request = SimpleNamespace(value=0)
    with signals.handle_stop_signals(stop_request, quiet=True):
        for signal_number in signal.SIGINT, signal.SIGINT, signal.SIGTERM:
            os.kill(os.getpid(), signal_number)
        time.sleep(0.7)
    assert stop_request.value in (signal.SIGINT, signal.SIGTERM)
