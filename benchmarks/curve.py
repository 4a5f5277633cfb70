"""Plot Elo against training time for runs on one board size: every snapshot plays one fixed opponent."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch

from muzero import rng
from muzero.arena import compute_match_score, play_match
from muzero.build.agents import AgentOptions, load_agent
from muzero.runtime.run_directory import RunDirectory
from muzero.storage import load_arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--opponent", default="go9-muzero")
    parser.add_argument("--games", type=int, default=128)
    parser.add_argument("--simulations", type=int, default=16)
    parser.add_argument("--out", type=Path, default=Path("curve.svg"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    agent_options = AgentOptions(arguments.simulations)
    opponent = load_agent(arguments.opponent, agent_options)

    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for run_directory in map(RunDirectory, arguments.runs):
        points = []
        for step in run_directory.list_snapshot_steps():
            snapshot_path = run_directory.get_snapshot_path(step)
            agent = load_agent(str(snapshot_path), agent_options)
            counters = load_arrays(snapshot_path)[1]["stamp"]
            assert agent.training_env_config
            score = compute_match_score(
                play_match(agent, opponent, agent.training_env_config, range(arguments.games), rng.derive_keys(0), 2)
            )
            row = {"run": run_directory.path.name, **counters, "wins": score.wins, "elo": score.elo}
            print(json.dumps(row), flush=True)
            if score.wins and score.losses:  # otherwise the Elo estimate is unbounded
                points.append((counters["seconds"] / 60, score.elo, *score.elo_interval))
        minutes, elo, low, high = np.reshape(points, (-1, 4)).T
        axes.plot(minutes, elo, marker="o", label=run_directory.path.name)
        axes.fill_between(minutes, low, high, alpha=0.15)
    axes.set(xlabel="minutes of training", ylabel=f"Elo against {arguments.opponent}", xlim=0)
    axes.set_title(
        f"{arguments.games} games a point at {arguments.simulations} simulations, with 95% intervals", size=10
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    plt.rcParams["svg.fonttype"] = "none"
    figure.savefig(arguments.out)


if __name__ == "__main__":
    main()
