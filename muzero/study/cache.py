"""An on-disk cache of measurements, keyed by a digest of their inputs, and the process pool that computes them."""

import hashlib
import json
import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from tqdm import tqdm

from muzero import hardware
from muzero.errors import CorruptFileError, MuZeroError
from muzero.formats import Json
from muzero.runtime.child_processes import exit_with_parent
from muzero.storage import write_text

_WORKER_MEMORY = 1e9  # bytes of host memory per worker
_WORKER_GPU_MEMORY = 4e9  # bytes of GPU memory per worker, including its CUDA context
_LOG_INTERVAL = 10.0  # seconds between updates of the progress bar, if stderr is not a terminal


def compute_digest(*values: object) -> str:
    """Return 16 hexadecimal digits that identify the JSON-serialisable `values`. Stored file names depend on it."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


class MeasurementJob[Result](NamedTuple):
    key: str  # the stem of the result's file name
    function: Callable[[], Result]  # picklable, with a JSON-serialisable result


@dataclass
class MeasurementCache:
    """Stores each result as `directory/KEY.json`. Results are always returned as read back from that file."""

    directory: Path
    _pool: ProcessPoolExecutor | None = None

    @property
    def worker_count(self) -> int:
        """The size of the process pool: one worker per core, limited by host and GPU memory."""
        limits = [hardware.get_core_count(), psutil.virtual_memory().available // _WORKER_MEMORY]
        device = hardware.get_default_device()
        if device.type == "cuda":
            limits.append(hardware.get_gpu_memory_bytes(device) // _WORKER_GPU_MEMORY)
        return max(1, int(min(limits)))

    def get_or_compute[Result](self, key: str, function: Callable[[], Result]) -> Result:
        """Return the result cached under `key`. On a miss, call `function` in this process, with the pool idle."""
        if not self._get_path(key).exists():
            self._write_result(key, _call_with_stdout_redirected(function))
        return self._read_result(self._get_path(key))

    def run_jobs[Result](self, title: str, jobs: Sequence[MeasurementJob[Result]]) -> list[Result]:
        """Return the results of `jobs` in order, computing the uncached ones in parallel under a progress bar `title`.

        Each result is written as soon as it completes, so an interruption loses only the running jobs.
        """
        uncached = {key: function for key, function in jobs if not self._get_path(key).exists()}
        interval = 0.1 if sys.stderr.isatty() else _LOG_INTERVAL
        with tqdm(desc=title, total=len(uncached), unit="batch", mininterval=interval, disable=not uncached) as bar:
            for key, result in self._execute_jobs(uncached):
                self._write_result(key, result)
                bar.update()
        return [self._read_result(self._get_path(job.key)) for job in jobs]

    def read_by_prefix(self, prefix: str) -> list[list[Json]]:
        """Return every cached result whose key starts with `prefix`, sorted by key."""
        return [self._read_result(path) for path in sorted(self.directory.glob(f"{prefix}*.json"))]

    def close(self) -> None:
        """Kill the workers and cancel the pending jobs."""
        if self._pool:
            for process in list(self._pool._processes.values()):  # shutdown alone would wait for the running jobs
                process.kill()
            self._pool.shutdown(cancel_futures=True)

    def _execute_jobs[Result](self, functions: dict[str, Callable[[], Result]]) -> Iterator[tuple[str, Result]]:
        """Yield each key of `functions` with its result, in order of completion."""
        if min(self.worker_count, len(functions)) < 2:
            for key, function in functions.items():
                yield key, _call_with_stdout_redirected(function)
            return
        if self._pool is None:
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self.worker_count, context, _initialize_worker)
        keys = {self._pool.submit(_call_with_stdout_redirected, function): key for key, function in functions.items()}
        try:
            for future in as_completed(keys):
                yield keys[future], future.result()
        except BrokenProcessPool as error:
            raise MuZeroError(
                f"a rating worker process exited unexpectedly. Completed measurements are cached in {self.directory}."
            ) from error

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}.json"

    def _write_result(self, key: str, result: object) -> None:
        write_text(self._get_path(key), json.dumps(result, separators=(",", ":")))

    def _read_result[Result](self, path: Path) -> Result:  # type: ignore[type-var]
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise CorruptFileError(
                f"{path} is damaged: expected valid JSON. Delete it, and it will be measured again."
            ) from error


def _call_with_stdout_redirected[Result](function: Callable[[], Result]) -> Result:
    with redirect_stdout(sys.stderr):  # an environment may print
        return function()


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent()
    torch.set_num_threads(1)
