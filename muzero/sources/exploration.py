"""Temporally extended epsilon-greedy (ez-greedy) exploration (Dabney et al. 2021).

It repeats one random action for a random number of steps. The search's noise alone rarely reaches a sparse reward.
"""

import numpy as np

from muzero import rng
from muzero.envs import EnvironmentSpec
from muzero.formats import Arrays
from muzero.sources.settings import (
    EPSILON_STREAM,
    REPEAT_ACTION_STREAM,
    REPEAT_LENGTH_STREAM,
    REPEAT_START_STREAM,
    SelfPlaySettings,
)


class EzGreedyExploration:
    """Replaces the fraction `selfplay.excursions` of the search's actions with repeated random actions."""

    def __init__(self, settings: SelfPlaySettings, env_count: int, spec: EnvironmentSpec) -> None:
        self._spec = spec
        self._epsilon = settings.excursions
        self._max_action_repeat = settings.longest_excursion
        self._repeated_action = np.zeros(env_count, np.int64)
        self._repeat_steps_left = np.zeros(env_count, np.int64)

    def reset_envs(self, env_indices: np.ndarray) -> None:
        """End the action repeats of the environments that start a new episode."""
        self._repeat_steps_left[env_indices] = 0

    def override_actions(
        self,
        actions: np.ndarray,
        legal_mask: np.ndarray,
        episode_keys: np.ndarray,
        move_numbers: np.ndarray,
        always_explore: bool,
    ) -> np.ndarray:
        """Return `actions`, with the repeated random action substituted in each environment that is exploring.

        Args:
            actions: [n], the search's choices for the first n environments.
            legal_mask: [n, actions]. A repeat ends when its action becomes illegal.
            episode_keys: [n], the RNG key of each episode.
            move_numbers: [n], the steps taken so far in each episode.
            always_explore: Use an epsilon of 1, so that every action is replaced.
        """
        if not self._epsilon:
            return actions
        action_space = self._spec.action_space
        repeated_action = self._repeated_action[: len(actions)]  # views, which are updated in place
        steps_left = self._repeat_steps_left[: len(actions)]
        # Each episode has its own epsilon, which is small in most episodes and large in a few.
        epsilon = (
            1.0 if always_explore else rng.sample_uniform_batch(episode_keys, EPSILON_STREAM) ** (1 / self._epsilon - 1)
        )
        mean_length = self._max_action_repeat / np.log(self._max_action_repeat + 1)  # lengths are log-uniform
        start_probability = epsilon / (epsilon + (1 - epsilon) * mean_length)
        steps_left *= action_space.gather_entries(legal_mask, repeated_action).all(1)
        start_samples = rng.sample_uniform_batch(episode_keys, REPEAT_START_STREAM, move_numbers)
        start_mask = (steps_left == 0) & (start_samples < start_probability)
        start_keys, start_move_numbers = episode_keys[start_mask], move_numbers[start_mask]
        action_keys = rng.derive_keys(start_keys, REPEAT_ACTION_STREAM, start_move_numbers)
        repeated_action[start_mask] = action_space.sample_actions(action_keys, legal_mask[start_mask])
        length_samples = rng.sample_uniform_batch(start_keys, REPEAT_LENGTH_STREAM, start_move_numbers)
        steps_left[start_mask] = (self._max_action_repeat + 1) ** length_samples
        exploring_mask = steps_left > 0
        steps_left -= exploring_mask
        return np.where(exploring_mask, repeated_action, actions)

    def get_state_arrays(self) -> Arrays:
        """Return the arrays that a checkpoint holds, by stored name. The actor restores them in place."""
        return {"held": self._repeated_action, "holding": self._repeat_steps_left} if self._epsilon else {}
