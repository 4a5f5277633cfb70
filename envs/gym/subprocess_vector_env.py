"""A `VectorEnv` that steps gymnasium environments in worker processes, on the cores that a GPU leaves idle.

The parent sends pickled requests (method name, keyword arguments, changed indices) to a worker's stdin. The worker
calls that method of its `SyncVectorEnv`, and responds with the result and the new status of the changed environments.
"""

import ctypes
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from contextlib import closing, suppress
from io import BufferedReader, BufferedWriter
from typing import NamedTuple, NoReturn, cast

import numpy as np
import psutil

from muzero.envs import StepResult
from muzero.envs.gym.failures import EnvError
from muzero.envs.gym.settings import GymSettings
from muzero.envs.gym.sync_vector_env import SyncVectorEnv
from muzero.errors import MuZeroError
from muzero.formats import Arrays
from muzero.jit import StructuredRecord
from muzero.secret_store import secret_scope

_WORKER_SCRIPT = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "import {module}; {module}.run_worker({parent_pid})"
)
_EXIT_TIMEOUT = 2.0  # seconds
_PARENT_POLL_INTERVAL = 0.5  # seconds
_PR_SET_PDEATHSIG = 1  # from linux/prctl.h


class _EnvStatus(NamedTuple):
    """The readable state of some environments. The parent caches it, so reading it needs no request."""

    observation: np.ndarray
    legal_mask: np.ndarray
    to_play: np.ndarray
    move_number: np.ndarray
    done: np.ndarray
    score: np.ndarray

    @classmethod
    def from_env(cls, env: SyncVectorEnv, env_indices: np.ndarray) -> "_EnvStatus":
        return cls(
            *env.get_observations(env_indices),
            env.to_play[env_indices],
            env.move_number[env_indices],
            env.get_done_mask(env_indices),
            env.get_scores(env_indices),
        )


class _Worker:
    """The parent's handle on one worker process, which owns `num_envs` environments."""

    def __init__(self, settings: GymSettings, num_envs: int, worker_index: int) -> None:
        command = [sys.executable, "-c", _WORKER_SCRIPT.format(module=__name__, parent_pid=os.getpid())]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._requests = cast(BufferedWriter, self.process.stdin)
        self._responses = cast(BufferedReader, self.process.stdout)
        self._name = f"environment worker {worker_index} (pid {self.process.pid}) for {settings.id}"
        self.send(sys.path)
        self.send((settings, num_envs))

    def send(self, message: object) -> None:
        try:
            pickle.dump(message, self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()
        except BrokenPipeError as error:
            raise self._build_exit_error() from error

    def receive(self) -> StructuredRecord:
        try:
            response = pickle.load(self._responses)
        except (EOFError, pickle.UnpicklingError) as error:
            raise self._build_exit_error() from error
        if isinstance(response, MuZeroError):
            raise response
        return response

    def close_pipes(self) -> None:
        """Ask the worker to exit. The buffers are bypassed, since flushing to a worker that hangs would block."""
        self._requests.raw.close()
        self._responses.raw.close()

    def wait_for_exit(self, timeout: float) -> int | None:
        """Return the exit code, or None if the worker still runs after `timeout` seconds."""
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(timeout)
        return None

    def _build_exit_error(self) -> EnvError:
        code = self.wait_for_exit(_EXIT_TIMEOUT)
        if code is None:
            return EnvError(f"{self._name} closed its pipe.")
        if code >= 0:
            return EnvError(f"{self._name} exited with status {code}.")
        hint = " The system may have run out of memory." if -code == signal.SIGKILL else ""
        return EnvError(f"{self._name} was killed by signal {-code} ({signal.strsignal(-code)}).{hint}")


class SubprocessVectorEnv:
    """A `VectorEnv` with the same results as `SyncVectorEnv`, sharded over at most `num_workers` processes.

    It has no snapshots, so rules-based search cannot use it. On Linux the workers exit with the thread that constructs
    this object.
    """

    def __init__(self, settings: GymSettings, num_envs: int, num_workers: int) -> None:
        self.settings = settings
        self._shards = np.array_split(np.arange(num_envs), min(num_workers, num_envs))  # each worker's env indices
        self._workers = [_Worker(settings, len(shard), index) for index, shard in enumerate(self._shards)]
        self._worker_indices = np.repeat(np.arange(len(self._shards)), [len(shard) for shard in self._shards])
        try:
            specs, statuses = zip(*(worker.receive() for worker in self._workers), strict=True)
        except BaseException:
            self.close()
            raise
        self.spec = specs[0]
        self._status = _EnvStatus(*map(np.concatenate, zip(*statuses, strict=True)))
        self.to_play = self._status.to_play
        self.move_number = self._status.move_number

    def __len__(self) -> int:
        return len(self._worker_indices)

    def _call_workers(
        self, method: str, env_indices: np.ndarray, **batched_arguments: np.ndarray
    ) -> list[tuple[np.ndarray, StructuredRecord]]:
        """Call `method` concurrently in each worker that owns some of `env_indices`.

        Each of `batched_arguments` has one row for each index. Return each worker's rows and its result.
        """
        worker_indices = self._worker_indices[env_indices]
        assignments = [(index, np.flatnonzero(worker_indices == index)) for index in np.unique(worker_indices)]
        for worker_index, rows in assignments:
            local_indices = env_indices[rows] - self._shards[worker_index][0]
            arguments = {name: values[rows] for name, values in batched_arguments.items()}
            self._workers[worker_index].send((method, {"env_indices": local_indices} | arguments, local_indices))
        return [(rows, self._receive_result(worker_index, env_indices[rows])) for worker_index, rows in assignments]

    def _receive_result(self, worker_index: int, env_indices: np.ndarray) -> StructuredRecord:
        """Return a worker's next result, and cache the status of `env_indices` if the response has one."""
        result, status = self._workers[worker_index].receive()
        if status is not None:
            for cached_values, values in zip(self._status, status, strict=True):
                cached_values[env_indices] = values
        return result

    def _query_env(self, method: str, env_index: int, **arguments: object) -> StructuredRecord:
        """Return the result of the read-only `method` for one environment."""
        worker_index = self._worker_indices[env_index]
        shard = self._shards[worker_index]
        self._workers[worker_index].send((method, {"env_index": env_index - shard[0]} | arguments, None))
        return self._receive_result(worker_index, shard)

    def reset(self, env_indices: np.ndarray, rng_keys: np.ndarray) -> None:
        self._call_workers("reset", env_indices, rng_keys=rng_keys)

    def play_random_opening(self, env_indices: np.ndarray, rng_keys: np.ndarray, move_counts: np.ndarray | int) -> None:
        move_counts = np.broadcast_to(move_counts, len(env_indices))
        self._call_workers("play_random_opening", env_indices, rng_keys=rng_keys, move_counts=move_counts)

    def step(self, actions: np.ndarray, env_indices: np.ndarray) -> StepResult:
        rows, results = zip(*self._call_workers("step", env_indices, actions=actions), strict=True)
        order = np.argsort(np.concatenate(rows))
        reward, discount, truncated = (np.concatenate(column)[order] for column in zip(*results, strict=True))
        return StepResult(*self.get_observations(env_indices), reward, discount, truncated)

    def get_observations(self, env_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._status.observation[env_indices], self._status.legal_mask[env_indices]

    def get_done_mask(self, env_indices: np.ndarray) -> np.ndarray:
        return self._status.done[env_indices]

    def get_scores(self, env_indices: np.ndarray) -> np.ndarray:
        return self._status.score[env_indices]

    def get_ownership(self, env_indices: np.ndarray) -> np.ndarray:
        return np.zeros((len(env_indices), 0), np.int8)

    def get_move_history(self, env_index: int) -> list[tuple[int, int]]:
        return self._query_env("get_move_history", env_index)

    def create_snapshots(self, slot_count: int) -> NoReturn:
        raise ValueError("environments in worker processes cannot be copied")

    def render_text(self, env_index: int) -> str:
        return self._query_env("render_text", env_index)

    def format_action(self, env_index: int, action: int) -> str:
        return self._query_env("format_action", env_index, action=action)

    def get_info(self, env_index: int) -> dict[str, float]:
        return self._query_env("get_info", env_index)

    def get_transcript(self, env_index: int) -> None:
        return None

    def state_dict(self) -> Arrays:
        for worker in self._workers:
            worker.send(("state_dict", {}, None))
        states = [self._receive_result(worker_index, shard) for worker_index, shard in enumerate(self._shards)]
        return {name: np.concatenate([state[name] for state in states]) for name in states[0]}

    def load_state_dict(self, state: Arrays) -> np.ndarray:
        action_worker_indices = np.repeat(self._worker_indices, state["lengths"])
        for worker_index, shard in enumerate(self._shards):
            shard_state = {name: state[name][shard] for name in ("keys", "lengths", "frames")}
            shard_state["actions"] = state["actions"][action_worker_indices == worker_index]
            self._workers[worker_index].send(("load_state_dict", {"state": shard_state}, shard - shard[0]))
        return np.concatenate(
            [shard[self._receive_result(worker_index, shard)] for worker_index, shard in enumerate(self._shards)]
        )

    def close(self) -> None:
        """Stop the workers, and kill those that have not exited after a timeout."""
        workers, self._workers = self._workers, []
        try:
            for worker in workers:
                worker.close_pipes()
            deadline = time.monotonic() + _EXIT_TIMEOUT
            for worker in workers:
                worker.wait_for_exit(max(0, deadline - time.monotonic()))
        finally:
            for worker in workers:
                worker.process.kill()
        for worker in workers:
            worker.wait_for_exit(_EXIT_TIMEOUT)


def _exit_with_parent(parent_pid: int) -> None:
    """End this process when its parent ends, even while the environment blocks the main thread."""
    if sys.platform == "linux":  # the kernel's signal also ends native code that holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

    def poll_parent() -> None:
        """Cover other systems, and a parent that ended before the prctl call."""
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_PARENT_POLL_INTERVAL)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def run_worker(parent_pid: int) -> None:
    """Serve requests from stdin until it is closed. This is the entry point of a worker process.

    Stop signals are ignored: the parent handles them, and must save these environments first.
    """
    _exit_with_parent(parent_pid)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    response_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what an environment prints must not corrupt the responses
    with suppress(EOFError, BrokenPipeError), response_pipe, closing(_generate_responses()) as responses:
        for response in responses:
            pickle.dump(response, response_pipe, pickle.HIGHEST_PROTOCOL)
            response_pipe.flush()


def _generate_responses() -> Generator[object, None, None]:
    try:
        settings, num_envs = pickle.load(sys.stdin.buffer)
        with closing(settings.make_vector_env(num_envs)) as env:
            yield env.spec, _EnvStatus.from_env(env, np.arange(num_envs))
            while True:
                method, arguments, changed_indices = pickle.load(sys.stdin.buffer)
                with secret_scope():  # redacts secrets from a traceback, which would go straight to stderr
                    result = getattr(env, method)(**arguments)
                if isinstance(result, StepResult):  # the status has the observation and the mask
                    result = result.reward, result.discount, result.truncated
                yield result, None if changed_indices is None else _EnvStatus.from_env(env, changed_indices)
    except MuZeroError as error:
        yield error
