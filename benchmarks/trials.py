"""Test many changes to a Go preset in one fractional factorial experiment.

Every run has about half of the changes, and then plays one fixed opponent. The design is a set of columns of a Hadamard
matrix, so each effect is estimated from all runs, with the other changes balanced. The residual degrees of freedom give
the standard error, which includes the variance between seeds.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy.linalg import hadamard

import muzero
from muzero import rng
from muzero.arena import compute_match_score, play_match
from muzero.build.agents import AgentOptions, load_agent
from muzero.search import SearchSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", nargs="+", help="each KEY=VALUE, or several in quotes")
    parser.add_argument("--preset", default="go9")
    parser.add_argument("--common", default="train.minutes=3", help="for all runs. A train.init makes them less noisy")
    parser.add_argument("--opponent", default="go9-muzero")
    parser.add_argument("--games", type=int, default=512)
    parser.add_argument("--simulations", type=int, default=16)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    agent_options = AgentOptions(arguments.simulations, search=SearchSettings())
    opponent = load_agent(arguments.opponent, agent_options)
    change_count = len(arguments.changes)
    run_count = 2 ** (change_count + 2).bit_length()
    # Columns with an odd number of bits are not the product of two others of them, so they come first.
    columns = sorted(range(1, run_count), key=lambda column: column.bit_count() % 2 == 0)[:change_count]
    design = -hadamard(run_count)[:, columns]

    elos = np.zeros(run_count)
    for seed, signs in enumerate(design):
        active_changes = [change for change, sign in zip(arguments.changes, signs, strict=True) if sign > 0]
        overrides = dict(override.split("=", 1) for override in " ".join([arguments.common, *active_changes]).split())
        with tempfile.TemporaryDirectory() as directory:
            defaults = {"seed": seed, "eval.games": 0, "wandb.mode": "disabled", "run.dir": Path(directory, "run")}
            agent = load_agent(str(muzero.train(arguments.preset, defaults | overrides)), agent_options)
        assert agent.training_env_config
        games = play_match(agent, opponent, agent.training_env_config, range(arguments.games), rng.derive_keys(0), 2)
        elos[seed] = compute_match_score(games).elo
        print(f"{elos[seed]:+.0f} Elo with {' '.join(active_changes) or 'no change'}", flush=True)

    coefficients = design.T @ elos / run_count  # each is half of an effect, since the levels are -1 and +1
    residuals = elos - elos.mean() - design @ coefficients
    standard_error = 2 * np.sqrt((residuals**2).sum() / (run_count - 1 - change_count) / run_count)
    for change, coefficient in zip(arguments.changes, coefficients, strict=True):
        print(f"{change}: {2 * coefficient:+.0f} Elo, with a standard error of {standard_error:.0f}")


if __name__ == "__main__":
    main()
