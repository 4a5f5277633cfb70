"""Play a model in its fastest precision against the same weights in fp32."""

import argparse

import torch

from muzero import rng
from muzero.arena import compute_match_score, play_match
from muzero.build.agents import AgentOptions, load_agent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="go9-muzero")
    parser.add_argument("--games", type=int, default=600)
    parser.add_argument("--simulations", type=int, default=16)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    agent = load_agent(arguments.model, AgentOptions(arguments.simulations, precision="auto"))
    fp32_agent = load_agent(arguments.model, AgentOptions(arguments.simulations, precision="fp32"))
    env_config = agent.training_env_config
    assert env_config
    games = play_match(agent, fp32_agent, env_config, range(arguments.games), rng.derive_keys(0), opening=2)
    score = compute_match_score(games)
    low, high = score.elo_interval
    print(f"won {score.wins} of {score.game_count} against fp32: Elo {score.elo:+.0f} ({low:+.0f} to {high:+.0f})")


if __name__ == "__main__":
    main()
