"""Play one network against itself on 9x9, with two sets of search overrides to `go`, such as "policy=puct" and ""."""

import argparse

import numpy as np
import torch

from muzero import config, rng
from muzero.agents import RESIGN, AgentOutput, BaseAgent
from muzero.arena import DEFAULT_OPENING_MOVES, compute_match_score, play_match
from muzero.build.agents import AgentOptions, build_search_agent
from muzero.build.model_names import open_model
from muzero.envs import VectorEnv
from muzero.envs.go import GoSettings

RESIGN_THRESHOLD = 0.7  # the absolute value beyond which a player considers the game decided


class ResigningAgent(BaseAgent):
    """Resigns once both players' values agree on the result, which saves the second half of most games.

    Both players share `last_values`, [games], which holds the value of the previous move's search in each game.
    """

    def __init__(self, agent: BaseAgent, last_values: np.ndarray) -> None:
        self._agent = agent
        self._last_values = last_values
        self.max_envs = agent.max_envs

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        action, search_result = self._agent.act(env, env_indices, rng_keys)
        assert search_result
        resign_mask = (search_result.value < -RESIGN_THRESHOLD) & (self._last_values[env_indices] > RESIGN_THRESHOLD)
        self._last_values[env_indices] = search_result.value
        return AgentOutput(np.where(resign_mask, RESIGN, action))

    def close(self) -> None:
        self._last_values[:] = 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs=2)
    parser.add_argument("--model", default="go-muzero")
    parser.add_argument("--games", type=int, default=256)
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = open_model(arguments.model)
    last_values = np.zeros(arguments.games)

    def build_agent(overrides: str) -> ResigningAgent:
        search_settings = config.load_config("go", [f"search.{override}" for override in overrides.split()]).search
        agent = build_search_agent(model, AgentOptions(arguments.simulations, search=search_settings))
        return ResigningAgent(agent, last_values)

    first, second = map(build_agent, arguments.keys)
    games = play_match(
        first, second, GoSettings(), range(arguments.games), rng.derive_keys(arguments.seed), DEFAULT_OPENING_MOVES
    )
    score = compute_match_score(games)
    low, high = score.elo_interval
    print(f"the first won {score.wins} of {score.game_count}: Elo {score.elo:+.0f} ({low:+.0f} to {high:+.0f})")


if __name__ == "__main__":
    main()
