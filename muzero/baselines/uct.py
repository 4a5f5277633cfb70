"""UCT (Kocsis and Szepesvári 2006): the common tree search with UCB1 selection and random playouts."""

from functools import partial

import numpy as np

from muzero.agents import AgentOutput
from muzero.agents.search import TreeSearchAgent, get_leaf_batch_size
from muzero.baselines import playouts
from muzero.envs import VectorEnv
from muzero.envs.go import GoSettings, as_go
from muzero.search import SearchRoots, SearchSettings

_DEFAULT_SIMULATIONS = 5000
_EXPLORATION_CONSTANT = 0.4  # for values from 0 to 1
_MAX_LEAF_BATCH_SIZE = 16


class PlayoutAgent(TreeSearchAgent[playouts.PlayoutModel]):
    """Searches the sensible moves over a `PlayoutModel`, whose playouts are seeded by each move's RNG keys."""

    def _create_model(self, env_config: GoSettings) -> playouts.PlayoutModel:
        return playouts.PlayoutModel(env_config)

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        env = as_go(env)
        num_actions = env.settings.num_actions
        root_count = self.max_batch_size or len(env)
        self.allocate_searches(env.settings, root_count, num_actions, partial(self._create_model, env.settings))
        for model in self.models:
            model.root_keys = np.zeros(len(env), np.uint64)
            model.root_keys[env_indices] = rng_keys
        sensible_mask = np.empty((len(env_indices), num_actions), bool)
        playouts.write_sensible_mask(env.states, env_indices, sensible_mask)
        result = self.run_search(SearchRoots(env_indices, sensible_mask, env, env_indices), None)
        return AgentOutput(result.action, result)


def make_search_settings(algorithm: str, num_simulations: int, exploration_constant: float) -> SearchSettings:
    """Return the search settings of a `PlayoutAgent`. `algorithm` is a value of `search.policy`."""
    leaf_batch_size = min(_MAX_LEAF_BATCH_SIZE, get_leaf_batch_size(num_simulations))
    return SearchSettings(algorithm, num_simulations, leaf_batch_size, c1=exploration_constant)


def create_uct_agent(num_simulations: int | None = None, num_threads: int = 1) -> PlayoutAgent:
    """Return the agent `uct`, with `num_simulations` for each move, or by default 5,000."""
    settings = make_search_settings("ucb", num_simulations or _DEFAULT_SIMULATIONS, _EXPLORATION_CONSTANT)
    return PlayoutAgent(settings, num_threads)
