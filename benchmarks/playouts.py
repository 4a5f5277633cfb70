"""Time UCT's playouts against OpenSpiel's, and time one move of AlphaGo's rollout policy."""

import argparse
from pathlib import Path
from time import perf_counter

import numpy as np
import pyspiel

from muzero import rng
from muzero.baselines.alphago import rollouts
from muzero.baselines.uct import create_uct_agent
from muzero.build.alphago import open_run
from muzero.envs.go import Go, GoSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", type=Path, help="an AlphaGo run with a rollout policy")
    parser.add_argument("--playouts", type=int, default=5000)
    arguments = parser.parse_args()
    playout_count = arguments.playouts
    game = pyspiel.load_game("go(board_size=9,komi=7.5)")
    agent = create_uct_agent(playout_count)
    bot = pyspiel.MCTSBot(game, pyspiel.RandomRolloutEvaluator(1, 0), 2.0, playout_count, 1000, False, 0, False)
    searches = {
        "muzero": lambda: agent.act(Go(GoSettings()), np.array([0]), rng.derive_keys(0)),
        "OpenSpiel": lambda: bot.step(game.new_initial_state()),
    }
    rates = dict.fromkeys(searches, 0.0)
    for _ in range(4):  # interleaved, so that other load affects both equally
        for name, search in searches.items():
            start_time = perf_counter()
            search()
            rates[name] = max(rates[name], playout_count / (perf_counter() - start_time))
    muzero_rate, openspiel_rate = rates.values()
    print(
        f"From the empty 9x9 board: {muzero_rate:,.0f} playouts/s, OpenSpiel {openspiel_rate:,.0f}, "
        f"ratio {muzero_rate / openspiel_rate:.1f}"
    )

    if arguments.run:
        run = open_run(arguments.run)
        exp_weights = np.exp(run.read_arrays("rollout")["weights"])
        seconds_per_move = []
        for seed in range(4):
            env = Go(run.env_config, 200)
            start_time = perf_counter()
            rollouts.play_rollouts(env, rng.derive_keys(seed, np.arange(200)), exp_weights)
            seconds_per_move.append((perf_counter() - start_time) / env.move_number.sum())
        size = run.env_config.size
        print(f"The rollout policy on {size}x{size}: {1e6 * min(seconds_per_move):.1f} µs a move, over whole games")


if __name__ == "__main__":
    main()
