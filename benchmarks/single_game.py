"""Measure search in one game: its speed against batched search, and what leaf batching gains at equal time."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np
import torch

from muzero import rng
from muzero.agents import BaseAgent
from muzero.agents.search import get_leaf_batch_size
from muzero.arena import compute_match_score, play_match
from muzero.arena.match import make_env_with_openings
from muzero.build.agents import AgentOptions, build_search_agent
from muzero.build.model_files import load_model
from muzero.build.model_names import find_model
from muzero.envs import VectorEnv
from muzero.envs.go.position import Position


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", nargs="?", default="go9-muzero")
    parser.add_argument("--simulations", type=int, default=800)
    parser.add_argument("--leaves", type=int)
    parser.add_argument("--games", type=int, default=100)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = load_model(find_model(arguments.agent))
    env_config, simulations = model.settings.env, arguments.simulations
    leaf_count = arguments.leaves or get_leaf_batch_size(simulations)

    def build_agent(simulations: int, leaf_count: int) -> BaseAgent:
        search_settings = replace(model.settings.search, leaves=leaf_count)
        return build_search_agent(model, AgentOptions(simulations, search=search_settings))

    fast_agent = build_agent(16, 1)
    sample_games = play_match(fast_agent, fast_agent, env_config, range(0, 16, 2), rng.derive_keys(1), 2)
    single_envs = []
    for index, game in enumerate(sample_games):  # each from a later stage of its game
        moves = game.record.moves
        single_envs.append(Position(env_config.size, env_config.komi, moves=moves[: index * len(moves) // 9]).env)
    batched_env = make_env_with_openings(env_config, rng.derive_keys(0, np.arange(64)), 10)
    cases: dict[str, tuple[BaseAgent, Sequence[VectorEnv]]] = {
        "a batch of 64 games": (build_agent(64, 1), [batched_env]),
        "one game, one leaf": (build_agent(simulations, 1), single_envs[::2]),
        f"one game, {leaf_count} leaves": (build_agent(simulations, leaf_count), single_envs),
    }
    rates = dict.fromkeys(cases, 0.0)
    for _ in range(3):  # interleaved, so that other load affects all equally
        for name, (agent, envs) in cases.items():
            start_time = perf_counter()
            simulation_count = 0
            for env in envs:
                env_indices = np.arange(len(env))
                search_result = agent.act(env, env_indices, rng.derive_keys(0, env_indices)).search_result
                assert search_result
                simulation_count += search_result.visits.sum()
            rates[name] = max(rates[name], simulation_count / (perf_counter() - start_time))
    batched_rate, single_leaf_rate, multi_leaf_rate = rates.values()
    for name, rate in rates.items():
        print(f"{name:24}{rate:8,.0f} simulations/s, {rate / batched_rate:.2f} of the batch's", flush=True)

    if arguments.games:  # they are played in one batch, with the simulations that each would get alone
        single_leaf_simulations = round(simulations * single_leaf_rate / multi_leaf_rate)
        agent, opponent = build_agent(simulations, leaf_count), build_agent(single_leaf_simulations, 1)
        games = play_match(agent, opponent, env_config, range(arguments.games), rng.derive_keys(0), 2)
        score = compute_match_score(games)
        low, high = score.elo_interval
        print(
            f"{simulations} simulations against {single_leaf_simulations} with one leaf: "
            f"won {score.wins} of {score.game_count}, {score.elo:+.0f} Elo ({low:+.0f} to {high:+.0f})"
        )


if __name__ == "__main__":
    main()
