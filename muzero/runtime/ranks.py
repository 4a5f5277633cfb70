"""The ranks of a run: their layout, and the collective operations between them."""

import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from muzero import hardware
from muzero.acceleration import execution_mode
from muzero.envs.gym.failures import EnvError
from muzero.errors import MuZeroError, UserError
from muzero.runtime.settings import TrainerSettings
from muzero.runtime.signals import StopRequest, stop_timeout_enabled

# The timeout of collective operations must exceed the longest evaluation. `HEARTBEAT_TIMEOUT` detects dead ranks.
COLLECTIVE_TIMEOUT = timedelta(days=1)
HEARTBEAT_TIMEOUT = timedelta(seconds=45)
MAX_CPU_RANKS = 16  # further cores become threads, since every rank costs memory and enlarges the batch


@dataclass(frozen=True)
class RankLayout:
    """How a run is distributed over processes, threads and machines."""

    accelerator: str
    world_size: int  # the ranks on all nodes
    thread_count: int  # of each rank
    node_count: int = 1

    @classmethod
    def from_settings(cls, settings: TrainerSettings, max_world_size: int | None = None) -> "RankLayout":
        """Return a layout for this machine alone. `max_world_size` applies unless `settings.devices` is set."""
        if (settings.num_nodes or 1) > 1:
            raise UserError(
                f"trainer.num_nodes={settings.num_nodes} needs torchrun or srun to start the ranks. "
                "To use this machine alone, add trainer.num_nodes=1."
            )
        accelerator = resolve_accelerator(settings)
        core_count = hardware.get_core_count()
        gpu_count = torch.cuda.device_count()
        if accelerator == "cuda":
            if (settings.devices or 1) > gpu_count:
                raise UserError(f"the config asks for {settings.devices or 1} GPU(s), and PyTorch sees {gpu_count}.")
            default_world_size = gpu_count
        else:
            default_world_size = core_count // math.ceil(core_count / MAX_CPU_RANKS)
        world_size = settings.devices or min(default_world_size, max_world_size or default_world_size)
        return cls(accelerator, world_size, max(1, core_count // world_size))

    def get_device(self, local_rank: int) -> torch.device:
        """Return the device of the rank with index `local_rank` on its node."""
        if self.accelerator == "cuda":  # a scheduler may expose only its own GPU to each rank
            return torch.device("cuda", local_rank % torch.cuda.device_count())
        return torch.device("cpu")


def resolve_accelerator(settings: TrainerSettings) -> str:
    """Return "cpu" or "cuda": `settings.accelerator`, or the default device's type if that is "auto"."""
    return hardware.get_default_device().type if settings.accelerator == "auto" else settings.accelerator


@dataclass(frozen=True)
class RankContext:
    """One process of a run: its rank, its device and its collective operations. It implements `Communicator`."""

    rank: int
    layout: RankLayout
    device: torch.device
    stop_request: StopRequest

    @property
    def world_size(self) -> int:
        return self.layout.world_size

    @property
    def is_stop_requested(self) -> bool:
        return bool(self.stop_request.value)

    def all_gather[T](self, value: T) -> list[T]:
        """Return every rank's `value`, in rank order. It is also a barrier."""
        return all_gather(value)

    def all_reduce_mean(self, value: float) -> float:
        """Return the mean of `value` over the ranks."""
        total = torch.tensor(value, dtype=torch.float64)
        if dist.is_initialized():
            dist.all_reduce(total)
        return total.item() / self.layout.world_size

    def synchronize_stop_request(self) -> bool:
        """Return whether any rank has received a stop signal.

        Ranks receive a signal at different times, so they must call this before they act on it together.
        """
        signal_number = max(self.all_gather(self.stop_request.value))
        if signal_number:
            self.stop_request.value = signal_number
            stop_timeout_enabled.clear()  # no rank is blocked, and saving may take long
        return bool(signal_number)

    def run_worker(self, worker: Callable[["RankContext"], None]) -> None:
        """Configure this process's threads, allocator and device, and call `worker` with this context."""
        torch.set_num_threads(self.layout.thread_count)
        hardware.disable_malloc_trimming()
        hardware.activate_device(self.device)
        execution_mode.reset()
        stop_timeout_enabled.set()
        try:
            worker(self)
        finally:
            stop_timeout_enabled.clear()


def get_backend(accelerator: str) -> str:
    """Return the torch.distributed backend. Only gradients use NCCL, so no other collective waits for a GPU."""
    return "cpu:gloo,cuda:nccl" if accelerator == "cuda" else "gloo"


def all_gather[T](value: T, group: dist.ProcessGroup | None = None) -> list[T]:
    """Return the picklable `value` of every rank in `group`, or `[value]` if there is no process group."""
    if not dist.is_initialized():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value, group)
    return values


def wrap_rank_error(error: BaseException, rank: int) -> MuZeroError:
    """Return the error to report for `error` in `rank`. Only an unexpected type of error includes its traceback."""
    if isinstance(error, OSError | EnvError):
        return MuZeroError(f"rank {rank} failed: {error}")
    if isinstance(error, MuZeroError):
        return error
    return MuZeroError(f"rank {rank} failed:\n{''.join(traceback.format_exception(error)).rstrip()}")
