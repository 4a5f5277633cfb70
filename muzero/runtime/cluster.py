"""Ranks that torchrun or SLURM has started, perhaps on many machines. Each runs the whole command."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import NamedTuple

import torch
import torch.distributed as dist

from muzero import hardware
from muzero.errors import MuZeroError, UserError
from muzero.runtime.launcher import Launcher
from muzero.runtime.ranks import (
    COLLECTIVE_TIMEOUT,
    HEARTBEAT_TIMEOUT,
    RankContext,
    RankLayout,
    all_gather,
    get_backend,
    resolve_accelerator,
    wrap_rank_error,
)
from muzero.runtime.settings import TrainerSettings
from muzero.runtime.signals import handle_stop_signals


class RankInfo(NamedTuple):
    """This process's position among those that an external launcher has started."""

    rank: int
    world_size: int
    local_rank: int  # its index on its node
    local_world_size: int  # the ranks on each node
    core_count: int  # available to this rank

    @classmethod
    def from_environment(cls) -> "RankInfo | None":
        """Read the environment variables of torchrun or SLURM. Return None if neither has started the ranks."""
        variables = os.environ
        if "LOCAL_WORLD_SIZE" in variables:
            rank, world_size, local_rank, local_world_size = (
                int(variables[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
            )
            return cls(rank, world_size, local_rank, local_world_size, hardware.get_core_count() // local_world_size)
        world_size = int(variables.get("SLURM_STEP_NUM_TASKS", 1))
        if world_size > 1:
            rank, local_rank = int(variables["SLURM_PROCID"]), int(variables["SLURM_LOCALID"])
            local_world_size = math.ceil(world_size / int(variables["SLURM_STEP_NUM_NODES"]))
            core_count = int(variables.get("SLURM_CPUS_PER_TASK", hardware.get_core_count() // local_world_size))
            return cls(rank, world_size, local_rank, local_world_size, core_count)
        return None


class ClusterLauncher(Launcher):
    """Runs the one rank that this process is.

    A monitor thread exchanges a heartbeat with all other ranks every second, and exits the process if any has failed.
    """

    can_choose_world_size = False

    def __init__(self, rank_info: RankInfo) -> None:
        self._rank_info = rank_info
        self._stop_request = SimpleNamespace(value=0)
        self._failure: MuZeroError | None = None
        self._done = threading.Event()

    def run_once[T](self, prepare: Callable[[], T]) -> T:
        results = all_gather([prepare()] if self._rank_info.rank == 0 else [])
        return results[0][0]

    def resolve_layout(self, settings: TrainerSettings, max_world_size: int | None = None) -> RankLayout:
        """Return the external launcher's layout, and raise `UserError` if `settings` contradicts it."""
        info = self._rank_info
        accelerator = resolve_accelerator(settings)
        node_count = math.ceil(info.world_size / info.local_world_size)
        for key, configured, actual in (
            ("num_nodes", settings.num_nodes, node_count),
            ("devices", settings.devices, info.local_world_size),
        ):
            if configured not in (None, actual):
                raise UserError(
                    f"trainer.{key} is {configured}, and the launcher started {info.local_world_size} rank(s) on each "
                    f"of {node_count} node(s). Start one rank for each device, or add trainer.{key}={actual}."
                )
        if accelerator == "cuda" and not torch.cuda.is_available():
            raise UserError("trainer.accelerator=cuda needs a GPU, and PyTorch sees none.")
        return RankLayout(accelerator, info.world_size, max(1, info.core_count), node_count)

    def launch_ranks(self, worker: Callable[[RankContext], None], layout: RankLayout) -> int:
        device = layout.get_device(self._rank_info.local_rank)
        RankContext(self._rank_info.rank, layout, device, self._stop_request).run_worker(worker)
        return max(all_gather(self._stop_request.value))

    @contextmanager
    def join_process_group(self) -> Iterator[None]:
        """Connect to the other ranks and monitor them within the block. An error in any rank ends them all."""
        info = self._rank_info
        parent_pid = os.getppid()
        if "SLURM_STEP_NODELIST" in os.environ:
            from lightning.pytorch.plugins.environments import SLURMEnvironment

            root_address = SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
            os.environ.setdefault("MASTER_ADDR", root_address)
            os.environ.setdefault("MASTER_PORT", str(15_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000))
        with handle_stop_signals(self._stop_request, quiet=info.rank > 0):
            backend = get_backend(hardware.get_default_device().type)
            dist.init_process_group(backend, rank=info.rank, world_size=info.world_size, timeout=COLLECTIVE_TIMEOUT)
            heartbeat_group = dist.new_group(backend="gloo", timeout=HEARTBEAT_TIMEOUT)
            monitor = threading.Thread(target=self._monitor_ranks, args=(heartbeat_group, parent_pid), daemon=True)
            monitor.start()
            try:
                if len(set(all_gather(tuple(sys.argv[1:])))) > 1:
                    raise UserError("the launcher's tasks train one run together, so all need the same command.")
                yield
            except Exception as error:
                self._failure = wrap_rank_error(error, info.rank)
            self._done.set()
            monitor.join()
            dist.destroy_process_group()

    def _monitor_ranks(self, heartbeat_group: dist.ProcessGroup, parent_pid: int) -> None:
        while True:
            is_done = self._done.wait(1)
            if os.getppid() != parent_pid:  # the launcher has died
                self._stop_request.value = signal.SIGTERM.value
            try:
                heartbeats = all_gather((self._failure, is_done, self._stop_request.value), heartbeat_group)
            except RuntimeError:
                heartbeats = [(MuZeroError("another rank has died, or cannot be reached."), True, 0)]
            failures, done_flags, signal_numbers = zip(*heartbeats, strict=True)
            if failure := next(filter(None, failures), None):
                if self._rank_info.local_rank == 0:
                    with suppress(OSError):
                        print(f"muzero: {failure}", file=sys.stderr, flush=True)
                time.sleep(1)  # so that the other ranks receive the cause before they lose the connection
                os._exit(failure.exit_code)  # the main thread may be waiting for the rank that failed
            if all(done_flags):
                return
            if any(signal_numbers):
                self._stop_request.value = max(signal_numbers)


@contextmanager
def open_launcher() -> Iterator[Launcher]:
    """Yield a connected `ClusterLauncher` under torchrun or SLURM, and otherwise the local `Launcher`."""
    if rank_info := RankInfo.from_environment():
        launcher = ClusterLauncher(rank_info)
        with launcher.join_process_group():
            yield launcher
    else:
        yield Launcher()
