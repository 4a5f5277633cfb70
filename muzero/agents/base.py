"""The base class of every agent, and the random agent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from muzero.envs import EnvConfig, VectorEnv
from muzero.search import SearchResult

RESIGN = -1


class AgentOutput(NamedTuple):
    """The selected actions and, if the agent searches, the search's statistics."""

    action: np.ndarray  # int64 [envs]; an external engine may return RESIGN
    search_result: SearchResult | None = None


class BaseAgent:
    """An agent that selects actions in a batch of environments."""

    max_envs = 256  # the maximum number of environments that it should play in at once
    training_env_config: EnvConfig | None = None
    should_stop: Callable[[], bool] | None = None  # a search ends early when this returns true

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        """Select an action for each environment in `env_indices`.

        All randomness comes from `rng_keys`, which has one uint64 key for each index.
        """
        raise NotImplementedError

    def get_mismatch_warning(self, env_config: EnvConfig) -> str | None:
        """Return a warning, to follow the agent's name, if the agent was not trained for `env_config`."""
        if self.training_env_config is None or self.training_env_config.title == env_config.title:
            return None
        return f"was trained on {self.training_env_config.title}, and will misjudge {env_config.title}"

    def close(self) -> None:
        """Release the resources of the current games. The agent remains usable for other games."""


class RandomAgent(BaseAgent):
    """Samples uniformly from the legal actions, including a pass."""

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        _, legal_action_mask = env.get_observations(env_indices)
        return AgentOutput(env.spec.action_space.sample_actions(rng_keys, legal_action_mask))
