"""Measure the host's time and transfers for an update of `atari-100k` and its Reanalyse, with zero device time.

    python benchmarks/host.py [key=value ...]

It is a real run on one core, with a full replay buffer. Each captured function runs once, and then returns its cached
result, as if a GPU had replayed it. The network and the screen are tiny, since neither changes the host's work.
"""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, nullcontext
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

from muzero import benchmark, config, hardware
from muzero.acceleration import AcceleratedFunction
from muzero.build import components, runs
from muzero.replay import ReplayBuffer, make_transitions
from muzero.training import training_loop

OVERRIDES = """env.id=ALE/Boxing-v5 env.screen=12 network.channels=8 network.width=8 train.steps=960 eval.games=0
    trainer.accelerator=cpu trainer.devices=1 trainer.frames=device trainer.precision=fp32 wandb.mode=disabled"""
transfer_sizes: list[int] = []  # in bytes


def cache_first_result(function: AcceleratedFunction) -> None:
    """Replace the self-check: call `function` once, and make every later call return that result."""
    function._accelerated = cache(function._function)
    function._needs_check = False
    function()


def record_transfer(tensor: torch.Tensor) -> torch.Tensor:
    """Replace `Tensor.pin_memory`: record the size of `tensor`, and copy it."""
    transfer_sizes.append(tensor.nbytes)
    return tensor.clone()


def fill_replay_buffer(replay_buffer: ReplayBuffer) -> None:
    """Add 100,000 transitions with random frames."""
    spec, generator = replay_buffer.spec, np.random.default_rng(0)
    for _ in range(100):
        frames = generator.integers(256, size=(1000, *spec.observation_shape), dtype=np.uint8)
        replay_buffer.add_trajectory(
            make_transitions(spec, frames, np.ones((1000, spec.actions), bool), discount=0.99, reward=1, policy=1 / 18)
        )


def main() -> None:
    torch.set_num_threads(1)
    build_selfplay = components.build_selfplay

    def build_filled_selfplay(*arguments: object) -> object:
        selfplay_parts = build_selfplay(*arguments)  # type: ignore[arg-type]
        fill_replay_buffer(selfplay_parts[1])
        return selfplay_parts

    def do_nothing(*arguments: object) -> None:
        pass

    fake_stream = SimpleNamespace(synchronize=do_nothing, wait_stream=do_nothing, record=do_nothing)
    with ExitStack() as stack:
        for owner, name, value in (
            *((torch.cuda, name, lambda *arguments: fake_stream) for name in ("Stream", "Event", "current_stream")),
            (torch.cuda, "stream", nullcontext),
            (torch.Tensor, "pin_memory", record_transfer),
            (hardware, "has_cuda_graphs", lambda device: True),
            (hardware, "get_core_count", lambda: 1),
            (AcceleratedFunction, "run_self_check", cache_first_result),
            (components, "build_selfplay", build_filled_selfplay),
            (components, "build_network", lambda settings, spec: benchmark.build_randomized_network(settings)),
            (training_loop, "perf_counter", time.process_time),
        ):
            stack.enter_context(patch.object(owner, name, value))
        directory_override = f"run.dir={stack.enter_context(tempfile.TemporaryDirectory())}"
        settings = config.load_config("atari-100k", [*OVERRIDES.split(), directory_override, *sys.argv[1:]])
        rows = runs.start_run(settings, "").run_directory.read_metrics()

    def get_update_milliseconds(fraction_metric: str | None = None) -> float:
        """Return the median time per update, or the part of it that `fraction_metric` reports."""
        seconds = (
            (row[fraction_metric] if fraction_metric else 1) / row["throughput/updates_per_second"] for row in rows
        )
        return 1000 * statistics.median(seconds)

    selfplay_ms = get_update_milliseconds("throughput/selfplay_share")
    reanalyse_ms = get_update_milliseconds("throughput/reanalyse_share")
    update_ms = get_update_milliseconds() - selfplay_ms - reanalyse_ms
    print(f"On {hardware.get_device_name(torch.device('cpu'))}, for each update:")
    print(f"  {sum(transfer_sizes) / rows[-1]['step'] / 1e3:.0f} kB sent, with Boxing's 18 actions")
    print(
        f"  {update_ms + reanalyse_ms:.2f} ms: {update_ms:.2f} for the update and {reanalyse_ms:.2f} for its Reanalyse"
    )
    print(f"  {selfplay_ms:.2f} ms more for its real step, with that search and the emulator")


if __name__ == "__main__":
    main()
