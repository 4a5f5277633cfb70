"""The protocols through which the rest of the package uses any environment.

Value belongs to the player to move, and reward to the player who has just moved. Each step has a discount: gamma if
the same player moves again, -1 if the other does, and 0 on termination. So Q = reward + discount * V holds everywhere.
"""

from typing import NamedTuple, Protocol

import numpy as np

from muzero.envs.spec import EnvironmentSpec
from muzero.formats import Arrays

# The players, in the order of their first moves. A single player is always FIRST_PLAYER.
FIRST_PLAYER, SECOND_PLAYER = 1, 2
SINGLE_ENV = np.array([0])  # the `env_indices` of a vector environment of size 1


class StepResult(NamedTuple):
    """The result of one step in each of a batch of environments."""

    observation: np.ndarray  # [batch, *spec.observation_shape]
    legal_mask: np.ndarray  # bool [batch, spec.actions]
    reward: np.ndarray  # float32 [batch]
    discount: np.ndarray  # float32 [batch]
    truncated: np.ndarray  # bool [batch]: a time limit ended the episode in a non-terminal state

    @property
    def terminated(self) -> np.ndarray:
        """Whether each step reached a terminal state, as bool [batch]."""
        return self.discount == 0


class Snapshots(Protocol):
    """Cloned environment states in numbered slots, which rules-based search steps without affecting the originals."""

    def clone_states(self, slots: np.ndarray, env: "VectorEnv", env_indices: np.ndarray) -> None:
        """Copy the state of environment `env_indices[i]` of `env` into slot `slots[i]`."""

    def step_states(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> StepResult:
        """Apply `actions[i]` to a copy of slot `parent_slots[i]`, and store the next state in slot `slots[i]`."""


class StochasticSnapshots(Snapshots, Protocol):
    """Snapshots of a game with explicit chance nodes (`spec.outcomes > 0`). Action `spec.actions + n` is outcome n.

    If a step leads to a chance node, its slot holds that node, and its `StepResult` shows one sampled outcome.
    """

    def get_outcome_probs(self, slots: np.ndarray) -> np.ndarray:
        """Return the outcome probabilities, float32 [len(slots), spec.outcomes]. A decision node's are all 0."""


class VectorEnv(Protocol):
    """A batch of environments, none of which resets automatically.

    Methods act on the environments in `env_indices`, an int array, and take and return one row for each index.
    """

    @property
    def settings(self) -> "EnvConfig":
        """The config from which the environments were made."""

    @property
    def spec(self) -> EnvironmentSpec:
        """The observations, actions and players of each environment."""

    @property
    def to_play(self) -> np.ndarray:
        """The player to move, FIRST_PLAYER or SECOND_PLAYER, as int [num_envs]."""

    @property
    def move_number(self) -> np.ndarray:
        """The number of moves since the last reset, as int [num_envs]."""

    def __len__(self) -> int:
        """Return the number of environments."""

    def reset(self, env_indices: np.ndarray, rng_keys: np.ndarray) -> None:
        """Start new episodes. Each is determined by its uint64 key in `rng_keys` and by its actions."""

    def play_random_opening(self, env_indices: np.ndarray, rng_keys: np.ndarray, move_counts: np.ndarray | int) -> None:
        """Play `move_counts` random moves in each environment, or fewer if its episode ends."""

    def get_observations(self, env_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the current observations and legal-action masks, shaped as in `StepResult`."""

    def step(self, actions: np.ndarray, env_indices: np.ndarray) -> StepResult:
        """Apply `actions[i]`, an index into `spec.action_space`, to environment `env_indices[i]`."""

    def get_done_mask(self, env_indices: np.ndarray) -> np.ndarray:
        """Return whether each whole game is over. A lost life may terminate an episode for learning before that."""

    def get_scores(self, env_indices: np.ndarray) -> np.ndarray:
        """Return each unclipped, undiscounted return or, with two players, the first player's score margin."""

    def get_ownership(self, env_indices: np.ndarray) -> np.ndarray:
        """Return int8 [batch, spec.num_ownership_points]: 1 for the first player's points, and -1 for the second's."""

    def get_move_history(self, env_index: int) -> list[tuple[int, int]]:
        """Return the (player, action) of each move since the last reset."""

    def create_snapshots(self, slot_count: int) -> Snapshots:
        """Return storage for `slot_count` cloned states of these environments."""

    def render_text(self, env_index: int) -> str:
        """Return the current state as text for a terminal."""

    def format_action(self, env_index: int, action: int) -> str:
        """Return the readable name of `action` in the current state."""

    def get_info(self, env_index: int) -> dict[str, float]:
        """Return the scalars that the environment reported for its latest step. They are logged when a game ends."""

    def get_transcript(self, env_index: int) -> str | None:
        """Return the game as SGF, or None if it has no such format."""

    def state_dict(self) -> Arrays:
        """Return the state of all environments as arrays, for a checkpoint."""

    def load_state_dict(self, state: Arrays) -> np.ndarray:
        """Restore a `state_dict`. Return the indices of the environments that were not reproduced and need a reset."""

    def close(self) -> None:
        """Release the environments' resources."""


class EnvConfig(Protocol):
    """The settings of an environment, as an immutable value that can be compared and pickled."""

    @property
    def title(self) -> str:
        """The environment's display name."""

    @property
    def comparison_key(self) -> tuple[object, ...]:
        """The settings that affect scores. Results can be pooled only if their keys are equal."""

    def is_compatible_with(self, trained_on: "EnvConfig") -> bool:
        """Return whether an agent that was trained with the config `trained_on` can act in this environment."""

    def make_vector_env(self, num_envs: int) -> VectorEnv:
        """Return a batch of `num_envs` new environments."""
