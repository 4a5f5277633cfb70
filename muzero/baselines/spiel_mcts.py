"""OpenSpiel's MCTS, as an opponent in OpenSpiel's games."""

import numpy as np

from muzero.agents import AgentOutput, BaseAgent
from muzero.envs import VectorEnv
from muzero.envs.gym.openspiel_env import get_openspiel_env, pyspiel


class SpielMctsAgent(BaseAgent):
    """`pyspiel.MCTSBot` with the settings of OpenSpiel's example: c = 2, one random rollout a leaf, and its solver."""

    def __init__(self, simulations: int) -> None:
        self.simulations = simulations

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        actions = []
        for env_index, rng_key in zip(env_indices, rng_keys, strict=True):
            spiel_env = get_openspiel_env(env, env_index)
            seed = int(rng_key) >> 33
            evaluator = pyspiel.RandomRolloutEvaluator(1, seed)
            bot = pyspiel.MCTSBot(spiel_env.game, evaluator, 2.0, self.simulations, 1000, True, seed, False)
            actions.append(bot.step(spiel_env.state))
        return AgentOutput(np.array(actions))
