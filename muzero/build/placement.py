"""The choices that depend on a run's hardware: the device, compilation and the number of environment workers."""

from dataclasses import replace
from typing import NamedTuple

import torch

from muzero import hardware
from muzero.build.flop_counts import FlopCounts
from muzero.build.networks import build_network
from muzero.config import Config
from muzero.runtime.ranks import MAX_CPU_RANKS, resolve_accelerator
from muzero.runtime.settings import TrainerSettings
from muzero.tasks import get_task

_CPU_CORE_FLOPS = 30e9  # per second, on small layers
_HOST_SECONDS_PER_SIMULATION = 0.5e-6  # a lower bound
_MIN_ENVS_PER_WORKER = 4  # with fewer, the communication costs more than the worker saves


class DeviceChoice(NamedTuple):
    """The trainer's settings after the choice between CPU and GPU."""

    trainer: TrainerSettings
    reason: str = ""  # a sentence for the log; empty if there was no choice


def choose_device(settings: Config, max_ranks: int | None = None) -> DeviceChoice:
    """Choose between CPU and GPU for `trainer.accelerator=auto`, given at most `max_ranks` CPU ranks.

    A GPU rank has one core for its search trees, whereas the CPU has a rank on every core. So the CPU is chosen if its
    ranks would be faster even than GPUs on which the network cost nothing. The cost is a FLOP count and not a timing,
    so that all seeds of an experiment get the same device.
    """
    trainer = settings.trainer
    if trainer.accelerator != "auto" or trainer.devices or resolve_accelerator(trainer) == "cpu":
        return DeviceChoice(trainer)
    if get_task(settings).has_slow_steps:
        return DeviceChoice(trainer, "Choosing the GPU: the games' steps will keep the cores busy.")
    cpu_rank_count = min(hardware.get_core_count(), max_ranks or MAX_CPU_RANKS)
    flops, simulation_count = estimate_cost_per_move(settings)
    network_to_host_time_ratio = flops / _CPU_CORE_FLOPS / (simulation_count * _HOST_SECONDS_PER_SIMULATION)
    cpu_speedup = cpu_rank_count / torch.cuda.device_count() / (1 + network_to_host_time_ratio)
    cost = f"a move costs about {flops / 1e6:,.0f} MFLOP with its share of the learning"
    if cpu_speedup > 1:
        reason = (
            f"Choosing the CPU: {cost}, so {cpu_rank_count} cores should outrun a GPU. "
            "trainer.accelerator overrules that."
        )
        return DeviceChoice(replace(trainer, accelerator="cpu"), reason)
    return DeviceChoice(trainer, f"Choosing the GPU: {cost}.")


def estimate_cost_per_move(settings: Config) -> tuple[float, float]:
    """Return the FLOPs and the simulations per self-play move, including those of Reanalyse and of the updates."""
    spec = get_task(settings).spec
    samples_per_move = settings.train.replay_ratio
    simulation_count = settings.search.simulations
    flops = FlopCounts.from_network(build_network(settings, spec).eval(), settings, spec)
    searches_per_move = 1.0
    if settings.unroll_steps:  # AlphaZero's Reanalyse does not search
        searches_per_move += settings.reanalyse.ratio * samples_per_move
    total_flops = searches_per_move * (flops.root + simulation_count * flops.leaf) + samples_per_move * flops.sample
    return total_flops, searches_per_move * simulation_count


def is_compiled(settings: Config, device: torch.device) -> bool:
    """Return whether the run uses `torch.compile`: as `trainer.compile` says, and by default on a GPU."""
    return device.type == "cuda" if settings.trainer.compile is None else settings.trainer.compile


def get_env_worker_count(settings: Config, device: torch.device, core_count: int) -> int:
    """Return how many processes or threads step the environments of a rank with `core_count` cores.

    0 means that the rank steps them itself.
    """
    if not settings.unroll_steps:
        return 0
    if settings.selfplay.workers is not None:
        return settings.selfplay.workers
    worker_count = min(core_count - settings.selfplay.groups, settings.selfplay.games // _MIN_ENVS_PER_WORKER)
    task = get_task(settings)
    if device.type == "cuda" and (task.has_slow_steps or task.has_thread_workers) and worker_count > 1:
        return worker_count
    return 0
