"""Helpers for tests that train in subprocesses."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def start_training(run_directory, *commands, rounds=1, **variables):
    """Start `commands`, and yield their processes once the run has logged `rounds` more iterations or one has exited.

    `variables` are added to their environment.
    """

    def count_logged_rows():
        return run_directory.metrics_path.read_bytes().count(b"\n") if run_directory.metrics_path.exists() else 0

    def kill_process_group(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    options = {"start_new_session": True, "stderr": subprocess.PIPE, "text": True, "env": os.environ | variables}
    with ExitStack() as stack:
        expected_row_count = count_logged_rows() + rounds
        processes = []
        for command in commands:
            processes.append(stack.enter_context(subprocess.Popen(command, **options)))
            stack.callback(kill_process_group, processes[-1])
        while all(process.poll() is None for process in processes) and count_logged_rows() < expected_row_count:
            time.sleep(0.01)
        yield processes


def assert_exit_status(process, expected_status):
    """Check the exit status of `process` and return its stderr, which closes once all its descendants have exited."""
    stderr = process.communicate(timeout=600)[1]
    assert process.returncode == expected_status, stderr
    return stderr
