"""Kill runs at random times, every second one during a checkpoint, and compare them with uninterrupted runs."""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from muzero.runtime.run_directory import RunDirectory
from muzero.storage import load_arrays

SMALL_OVERRIDES = """network.channels=8 network.blocks=1 search.simulations=4 selfplay.games=8 selfplay.moves=4
    replay.warmup=64 replay.capacity=2100 train.batch_size=8 train.replay_ratio=1 reanalyse.ratio=0.5 eval.times=20
    eval.games=2 checkpoint.seconds=0 wandb.mode=disabled trainer.accelerator=cpu""".split()  # noqa: SIM905
CASES = {
    "go-1": ["go5", *SMALL_OVERRIDES, "trainer.devices=1"],
    "go-2": ["go5", *SMALL_OVERRIDES, "trainer.devices=2"],
    "atari-1": ["atari-small", *SMALL_OVERRIDES, "trainer.devices=1", "env.max_steps=60", "replay.priority_alpha=1"],
}


def build_command(case: str, steps: int, run_directory: RunDirectory) -> list[str]:
    """Return the command line that starts or continues the run of `case`."""
    overrides = f"train.steps={steps}", f"run.dir={run_directory.path}"
    return [sys.executable, "-m", "muzero", "train", *CASES[case], *overrides, "--continue"]


def kill_run(case: str, steps: int, run_directory: RunDirectory, generator: random.Random, during_save: bool) -> bool:
    """Continue the run, kill it after it begins a new checkpoint, and return whether the newest one is incomplete."""
    checkpoints = run_directory.checkpoints
    previous_newest = checkpoints.list_checkpoints()[:1]
    command = build_command(case, steps, run_directory)
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and checkpoints.list_checkpoints()[:1] == previous_newest:
            time.sleep(0.02)
        time.sleep(generator.uniform(0, 0.5))
        while during_save and process.poll() is None and checkpoints.list_checkpoints()[0].learner_path.exists():
            time.sleep(0.001)
        time.sleep(generator.uniform(0, 0.005))
        if process.poll() is not None:
            sys.exit(f"{case} ended with status {process.returncode} before it could be killed.")
        os.killpg(process.pid, signal.SIGKILL)
    return not checkpoints.list_checkpoints()[0].learner_path.exists()


def load_final_state(run_directory: RunDirectory) -> dict[str, np.ndarray]:
    """Return the learner's arrays from the newest checkpoint."""
    return load_arrays(run_directory.checkpoints.list_checkpoints()[0].learner_path)[0]


def read_logged_steps(run_directory: RunDirectory) -> list[float]:
    """Return the step of each metrics row."""
    return [row["step"] for row in run_directory.read_metrics()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--steps", type=int, default=1500, help="the run must outlast the kills")
    arguments = parser.parse_args()
    generator = random.Random(0)
    failure_count = 0
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as root:
            reference_run, killed_run = RunDirectory(Path(root, "reference")), RunDirectory(Path(root, "killed"))
            interrupted_save_count = sum(
                kill_run(case, arguments.steps, killed_run, generator, during_save=index % 2 == 1)
                for index in range(arguments.kills)
            )
            for run_directory in (reference_run, killed_run):
                command = build_command(case, arguments.steps, run_directory)
                subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
            expected, actual = load_final_state(reference_run), load_final_state(killed_run)
            has_same_weights = all(np.array_equal(expected[name], actual[name]) for name in expected)
            has_same_rows = read_logged_steps(reference_run) == read_logged_steps(killed_run)
            print(
                f"{case}: {arguments.kills} kills, {interrupted_save_count} in a save; "
                f"same weights: {has_same_weights}; same rows: {has_same_rows}"
            )
            if not (has_same_weights and has_same_rows):
                failure_count += 1
    return failure_count


if __name__ == "__main__":
    sys.exit(main())
