"""Starting and ending child processes, so that they stop on request and never outlive their parent."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import NoReturn

from muzero.runtime.signals import STOP_SIGNALS


def start_with_signals_ignored(*processes: BaseProcess) -> None:
    """Start `processes` so that they ignore stop signals until they install handlers, and none dies in an import."""
    previous_handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")  # otherwise each child would run the user's script again
    try:
        for process in processes:
            process.start()
    finally:
        sys.modules["__main__"] = main_module
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def exit_with_parent() -> None:
    """Make this process exit when its parent dies, so that no orphan writes to the run directory."""

    def wait_for_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def exit_without_teardown() -> NoReturn:
    """Exit without tearing the interpreter down: a gloo thread that woke during teardown would abort the process."""
    atexit._run_exitfuncs()
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(0)


def describe_exit_code(exit_code: int) -> str:
    """Return a phrase such as "was killed by SIGKILL" for a `multiprocessing` exit code."""
    return f"was killed by {signal.Signals(-exit_code).name}" if exit_code < 0 else f"ended with status {exit_code}"
