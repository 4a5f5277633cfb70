"""Trains a study's cells concurrently, each in its own process with an allocation of cores, GPUs and memory."""

import math
import multiprocessing
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import NamedTuple

import psutil
import torch

from muzero import hardware
from muzero.build import runs
from muzero.errors import EXIT_INTERRUPTED, EXIT_PREEMPTED, MuZeroError, get_exit_status
from muzero.messages import log_rank_zero
from muzero.runtime.child_processes import describe_exit_code, exit_with_parent, start_with_signals_ignored
from muzero.runtime.ranks import resolve_accelerator
from muzero.runtime.signals import handle_stop_signals
from muzero.study.grid import GridCell

# Environment variables that a launcher or a W&B sweep sets for one process. Cells that inherited them would all
# identify as the same run.
_LAUNCHER_VARIABLE_PREFIXES = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_"),
    *("TORCHELASTIC_", "SLURM_", "WANDB_RUN_ID", "WANDB_SWEEP_"),
)
_MAX_GPU_MEMORY_FRACTION = 0.7  # the limit on the summed memory estimates of the cells on one GPU


class ResourceAllocation(NamedTuple):
    cores: tuple[int, ...]  # core ids
    gpus: tuple[str, ...]  # entries of CUDA_VISIBLE_DEVICES
    memory: float  # bytes of host memory


@dataclass(frozen=True)
class MachineResources:
    """The resources of a machine, and the policy that allocates them to cells."""

    total: ResourceAllocation
    gpu_memory: float = 0.0  # bytes per GPU
    cells_per_gpu: int = 1

    @classmethod
    def detect(cls) -> "MachineResources":
        """Return the resources that are visible to this process."""
        gpu_count = torch.cuda.device_count()
        visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible_devices.split(",")[:gpu_count] if visible_devices else map(str, range(gpu_count))
        devices = [torch.device("cuda", index) for index in range(gpu_count)]
        gpu_memory = min(map(hardware.get_gpu_memory_bytes, devices), default=0)
        total = ResourceAllocation(tuple(hardware.get_core_ids()), tuple(gpus), psutil.virtual_memory().total)
        return cls(total, gpu_memory)

    def pack_cells(self, cells: Sequence[GridCell]) -> "MachineResources":
        """Return a copy with the largest `cells_per_gpu` that fits and that divides the number of `cells`.

        With a divisor, every cell shares its GPU with the same number of others.
        """
        total = self.total
        trainers = [cell.settings.trainer for cell in cells]
        if not total.gpus or any(
            resolve_accelerator(trainer) != "cuda" or trainer.devices != 1 for trainer in trainers
        ):
            return self
        max_cells_per_gpu = min(
            len(total.cores) // len(total.gpus) // max(cell.settings.selfplay.groups for cell in cells),
            _MAX_GPU_MEMORY_FRACTION * self.gpu_memory // max(cell.validation.memory.gpu for cell in cells),
            total.memory / len(total.gpus) // max(cell.validation.memory.host for cell in cells),
            math.ceil(len(cells) / len(total.gpus)),
        )
        divisors = [count for count in range(1, int(max_cells_per_gpu) + 1) if len(cells) % count == 0]
        return replace(self, cells_per_gpu=max(divisors, default=1))

    def allocate_resources(self, cell: GridCell, in_use: Sequence[ResourceAllocation]) -> ResourceAllocation | None:
        """Return an allocation for `cell` beside those `in_use`, or None if it must wait.

        Each slot on a GPU includes an equal number of cores.
        """
        total = self.total
        device_count = cell.settings.trainer.devices or 1
        if resolve_accelerator(cell.settings.trainer) == "cuda":
            gpu_count = device_count
            cores_per_device = len(total.cores) // len(total.gpus) // self.cells_per_gpu
        else:
            gpu_count = 0
            cores_per_device = 1
        core_count = min(len(total.cores), device_count * cores_per_device)
        free_cores = tuple(core for core in total.cores if not any(core in other.cores for other in in_use))
        free_gpus = tuple(gpu for gpu in total.gpus if sum(gpu in other.gpus for other in in_use) < self.cells_per_gpu)
        memory = cell.validation.memory.host
        fits_in_memory = memory + sum(other.memory for other in in_use) <= total.memory
        if not fits_in_memory or len(free_cores) < core_count or len(free_gpus) < gpu_count:
            return None
        return ResourceAllocation(free_cores[:core_count], free_gpus[:gpu_count], memory)

    def estimate_minutes(self, cells: Sequence[GridCell]) -> float:
        """Simulate the schedule, and return the minutes until all `cells` finish. Their budgets must be in minutes."""
        current_time = 0.0
        running: list[tuple[float, ResourceAllocation]] = []  # each with its end time
        for cell in cells:
            while not (allocation := self.allocate_resources(cell, [in_use for _, in_use in running])):
                current_time, _ = running.pop(running.index(min(running)))
            remaining_minutes = (cell.settings.train.minutes or 0) * (1 - cell.read_progress())
            running.append((current_time + remaining_minutes, allocation))
        return max((end_time for end_time, _ in running), default=0.0)


class StudyOutcome(NamedTuple):
    failures: dict[str, str]  # the cause of each failure, by the name of the cell's run directory
    exit_status: int  # 0 unless a signal stopped the study


def train_cells(cells: Sequence[GridCell], all_cells: Sequence[GridCell] = ()) -> StudyOutcome:
    """Train `cells` in child processes, in order, as resources become free. A failed cell does not stop the others.

    `all_cells` is the whole grid, which determines how many cells share a GPU. If it is empty, the cell is one job of
    a job array, and keeps the devices that the cluster's scheduler gave that job.
    """
    machine = MachineResources.detect()
    if all_cells:
        machine = machine.pack_cells(all_cells)
    pending = list(cells)
    running: dict[BaseProcess, tuple[GridCell, ResourceAllocation]] = {}
    failures: dict[str, str] = {}
    stop_signal = SimpleNamespace(value=0)
    with handle_stop_signals(stop_signal):
        while running or (pending and not stop_signal.value):
            while pending and not stop_signal.value:
                allocation = machine.allocate_resources(pending[0], [in_use for _, in_use in running.values()])
                if allocation is None:
                    break
                cell = pending.pop(0)
                process: BaseProcess = multiprocessing.get_context("spawn").Process(
                    target=_train_cell, args=(cell, allocation if all_cells else None)
                )
                start_with_signals_ignored(process)
                running[process] = cell, allocation
                log_rank_zero(
                    f"Training {cell.run_directory.path.name}, with {len(pending)} waiting. Its log is {cell.log_path}"
                )
            wait([process.sentinel for process in running], timeout=1)
            for process in list(running):
                if process.exitcode is None and stop_signal.value:
                    # The signal is repeated because a cell ignores signals during startup. It is SIGTERM because a
                    # second SIGINT would stop the cell without a checkpoint.
                    os.kill(process.pid or 0, signal.SIGTERM)
                elif process.exitcode is not None:
                    cell, _ = running.pop(process)
                    was_stopped = stop_signal.value and process.exitcode in (EXIT_INTERRUPTED, EXIT_PREEMPTED)
                    if process.exitcode and not was_stopped:
                        name = cell.run_directory.path.name
                        failures[name] = _describe_failure(cell, process.exitcode)
                        log_rank_zero(f"muzero: {name} failed: {failures[name]}")
    return StudyOutcome(failures, get_exit_status(stop_signal.value))


def _describe_failure(cell: GridCell, exit_code: int) -> str:
    """Return the last line of the cell's log, or describe `exit_code` if a signal killed it or there is no output."""
    if exit_code > 0 and cell.log_path.exists():
        lines = cell.log_path.read_text("utf-8", "replace").splitlines()
        if lines:
            return lines[-1]
    return f"it {describe_exit_code(exit_code)}."


def _train_cell(cell: GridCell, allocation: ResourceAllocation | None) -> None:
    """Train `cell` in this child process, restricted to `allocation` if there is one."""
    exit_with_parent()
    with cell.log_path.open("ab") as log_file:
        os.dup2(log_file.fileno(), sys.stdout.fileno())
        os.dup2(log_file.fileno(), sys.stderr.fileno())
    for name in list(os.environ):
        if name.startswith(_LAUNCHER_VARIABLE_PREFIXES):
            del os.environ[name]
    if allocation:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(allocation.gpus)
        hardware.set_cpu_affinity(allocation.cores)
    try:
        outcome = runs.start_run(cell.settings, cell.run_directory.path.name, cell.overrides, may_exist=True)
    except (MuZeroError, OSError) as error:
        sys.exit(str(error))
    sys.exit(outcome.exit_status)
