"""Measure the speedup from a second rank, a long run's stability and a checkpoint's cost. Needs Linux and 2 cores."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from muzero import config
from muzero.build.components import build_training_state
from muzero.replay import make_position_dtype
from muzero.runtime.launcher import Launcher
from muzero.runtime.ranks import RankContext, RankLayout
from muzero.runtime.run_directory import RunDirectory

COMMON_OVERRIDES = "eval.games=0", "eval.times=1", "wandb.mode=disabled", "trainer.accelerator=cpu"
TINY_OVERRIDES = "network.channels=8", "search.simulations=2", "replay.warmup=100"


def run_training(run_directory: RunDirectory, core_count: int, *arguments: str) -> list[dict[str, float]]:
    """Run `muzero train` with `arguments`, and return its metrics rows.

    Each row gains "megabytes": the resident memory of the run's first process when the row appeared.
    """
    core_list = ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))
    command = ["taskset", "-c", core_list, sys.executable, "-m", "muzero", "train", *arguments, *COMMON_OVERRIDES]
    metrics_path = run_directory.metrics_path
    megabytes: list[float] = []
    with psutil.Popen([*command, f"run.dir={run_directory.path}"], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            row_count = metrics_path.read_bytes().count(b"\n") if metrics_path.exists() else 0
            megabytes += [process.memory_info().rss / 1e6] * (row_count - len(megabytes))
            time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed with exit status {process.returncode}.")
    rows = run_directory.read_metrics()
    return [row | {"megabytes": megabytes[min(index, len(megabytes) - 1)]} for index, row in enumerate(rows)]


def measure_rank_scaling(root: Path, is_tiny: bool) -> None:
    """Print the throughput of `go9` with one rank and with two."""
    overrides = ["selfplay.start_size=null", "train.steps=128"]
    if is_tiny:
        overrides += [*TINY_OVERRIDES, "env.size=4"]
    rates = []
    for rank_count in (1, 2):
        first_row, *rows = run_training(RunDirectory(root / str(rank_count)), rank_count, "go9", *overrides)
        seconds, move_count, update_count = (
            rows[-1][name] - first_row[name] for name in ("seconds", "env_steps", "step")
        )
        selfplay_seconds = seconds * np.mean([row["throughput/selfplay_share"] for row in rows])
        rates.append(move_count / seconds)
        print(
            f"go9, {rank_count} rank(s): {rates[-1]:,.0f} moves/s; "
            f"a rank takes {1e3 * selfplay_seconds * rank_count / move_count:.2f} ms a move "
            f"and {1e3 * (seconds - selfplay_seconds) / update_count:.0f} ms an update"
        )
    print(f"ratio: {rates[1] / rates[0]:.2f}")


def measure_steady_state(root: Path, is_tiny: bool) -> None:
    """Print the memory and speed of `go5` while it fills its replay buffer for the second and for the tenth time."""
    capacity = 2048 if is_tiny else 10_240
    overrides = [f"replay.capacity={capacity}", f"train.steps={11 * capacity // 128}"]  # 128 moves for each update
    if is_tiny:
        overrides += TINY_OVERRIDES
    rows = run_training(RunDirectory(root), 1, "go5", *overrides)
    for cycle in (2, 10):
        cycle_rows = [row for row in rows if (cycle - 1) * capacity < row["env_steps"] <= cycle * capacity]
        update_rate = np.median([row["throughput/updates_per_second"] for row in cycle_rows])
        megabytes = np.median([row["megabytes"] for row in cycle_rows])
        print(f"go5, filling replay for time number {cycle}: {megabytes:.0f} MB, {1e3 / update_rate:.0f} ms a step")


def measure_checkpoint_time(root: Path, is_tiny: bool) -> None:
    """Print the time of a checkpoint of `atari-100k`: with a wholly new replay buffer, and after one interval.

    A run of an hour plays a twelfth of its steps between two checkpoints, and updates all targets.
    """
    overrides = [*COMMON_OVERRIDES, "env.screen=8"] if is_tiny else list(COMMON_OVERRIDES)
    settings = config.load_config("atari-100k", overrides)
    generator = np.random.default_rng(0)

    def time_checkpoints(rank: RankContext) -> None:
        checkpointer = build_training_state(settings, RunDirectory(root), rank, None)
        learner, replay_buffer = checkpointer.training_state.learner, checkpointer.training_state.replay_buffer
        for weight in learner.network.parameters():
            weight.grad = torch.zeros_like(weight)
        learner.optimizer.step()  # creates the optimizer state that a checkpoint holds
        positions = np.zeros(100, make_position_dtype(replay_buffer.spec))
        positions["frame"] = generator.integers(256, size=positions["frame"].shape)
        for label, step_count in (("the whole buffer", settings.replay.capacity), ("a twelfth of a run", 8400)):
            for _ in range(step_count // 100):
                replay_buffer.add_trajectory(positions)
            position_count = replay_buffer.added_count
            replay_buffer.update_priorities(np.arange(position_count), generator.random(position_count))
            start_time = time.perf_counter()
            checkpointer.save_checkpoint()
            seconds = time.perf_counter() - start_time
            print(
                f"atari-100k, {label} new: {seconds:.2f} s, {seconds / settings.checkpoint.seconds:.2%} of the interval"
            )

    Launcher().launch_ranks(time_checkpoints, RankLayout("cpu", 1, 1))


def main() -> None:
    parts = {"ranks": measure_rank_scaling, "flat": measure_steady_state, "checkpoint": measure_checkpoint_time}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as root:
            parts[name](Path(root), arguments.tiny)


if __name__ == "__main__":
    main()
