"""Stopping on a signal: gracefully at first, and by force if the run does not respond."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Protocol

from muzero.errors import MuZeroError, get_exit_status

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
STOP_TIMEOUT_SECONDS = 45  # from SIGTERM or SIGUSR1 until the ranks agree to save. Saving itself has no timeout
_UNWIND_TIMEOUT_SECONDS = 5  # for the main thread to leave a forced stop, after which the process exits at once
_DEBOUNCE_SECONDS = 0.5  # wrappers such as `timeout` deliver one Ctrl-C twice
_POLL_SECONDS = 0.2

# Set while a rank in this process runs code that could hang, and has not yet agreed to stop.
stop_timeout_enabled = threading.Event()


class StopRequest(Protocol):
    value: int  # the signal that asked the run to stop, or 0


class ForcedStopError(MuZeroError):
    """The run was stopped without a new checkpoint."""


class _ForcedStop(BaseException):
    """Unwinds the main thread. It is no `Exception`, so that a retry loop in an environment does not catch it."""


class _Watchdog(threading.Thread):
    """Decides on a forced stop. It reads signals from the wakeup socket, so it works while native code blocks."""

    def __init__(self, request: StopRequest, wakeup_socket: socket.socket, quiet: bool) -> None:
        super().__init__(daemon=True)
        self.error: ForcedStopError | None = None
        self.finished = threading.Event()
        self._request = request
        self._socket = wakeup_socket
        self._quiet = quiet

    def run(self) -> None:
        cause = self._wait_for_cause()
        if not cause:
            return
        error = ForcedStopError(f"stopped without saving, {cause}. The last checkpoint is intact.")
        error.exit_code = get_exit_status(self._request.value)
        self.error = error
        if hasattr(signal, "pthread_kill"):  # unlike raise_signal, it interrupts the main thread's system call
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        if not self.finished.wait(_UNWIND_TIMEOUT_SECONDS):
            if not self._quiet:
                _write_stderr(f"muzero: {error}\n")
            os._exit(error.exit_code)

    def _wait_for_cause(self) -> str | None:
        """Return why the stop must be forced, or None once the run has finished."""
        self._socket.settimeout(_POLL_SECONDS)
        first_interrupt_time = None
        timed_signal = 0  # SIGTERM or SIGUSR1, whose timeout a later Ctrl-C does not cancel
        waited_seconds = 0.0
        while not self.finished.is_set():
            try:
                signal_numbers = self._socket.recv(64)
            except TimeoutError:
                signal_numbers = b""
                # Polls are counted, not timed, so that the time for which a job is suspended does not count.
                if timed_signal and stop_timeout_enabled.is_set():
                    waited_seconds += _POLL_SECONDS
            for number in set(signal_numbers) & set(STOP_SIGNALS):
                self._request.value = number
            for number in {self._request.value, *signal_numbers} & set(STOP_SIGNALS) - {signal.SIGINT}:
                timed_signal = number
            if signal.SIGINT in signal_numbers:
                first_interrupt_time = first_interrupt_time or time.monotonic()
                if time.monotonic() - first_interrupt_time > _DEBOUNCE_SECONDS:
                    return "after a second Ctrl-C"
            if waited_seconds > STOP_TIMEOUT_SECONDS:
                name = signal.Signals(timed_signal).name
                return f"since the run did not respond to {name} within {STOP_TIMEOUT_SECONDS} seconds"
        return None


@contextmanager
def handle_stop_signals(request: StopRequest, quiet: bool = False) -> Iterator[None]:
    """Record a stop signal in `request`, and raise `ForcedStopError` on a second Ctrl-C or after the timeout.

    With `quiet`, this process prints no message about the signal.
    """
    reader, writer = socket.socketpair()
    watchdog = _Watchdog(request, reader, quiet)
    is_unwinding = False

    def handle_signal(number: int, frame: object) -> None:
        nonlocal is_unwinding, quiet
        if watchdog.error is None:
            request.value = number
            if not quiet:
                quiet = True
                _write_stderr("\nSaving and stopping. Another Ctrl-C stops without saving.\n")
        elif not is_unwinding and not watchdog.finished.is_set():
            is_unwinding = True
            raise _ForcedStop

    with closing(reader), closing(writer):
        writer.setblocking(False)
        previous_handlers = {number: signal.signal(number, handle_signal) for number in STOP_SIGNALS}
        previous_wakeup_fd = signal.set_wakeup_fd(writer.fileno())
        watchdog.start()
        try:
            yield
        except _ForcedStop:
            assert watchdog.error is not None
            raise watchdog.error from None
        finally:
            watchdog.finished.set()
            writer.send(b"\0")  # ends the watchdog's poll
            watchdog.join()
            signal.set_wakeup_fd(previous_wakeup_fd)
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)


def _write_stderr(text: str) -> None:
    with suppress(OSError):  # Ctrl-C also ends a `tee` that was reading this
        os.write(2, text.encode())
