"""The settings, inputs and outputs of search, and the interface that it requires of a model.

Value belongs to the player to move and reward to the player who has just moved. Each edge has a discount: gamma if the
same player moves again, -1 if the opponent does, and 0 at a known terminal state. So Q = reward + discount * V.

In a stochastic model, the logits of `recurrent_inference` cover the actions and then the chance outcomes. A state in
which only outcomes have finite logits is a chance node, and its value belongs to the player who moved last.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from muzero.envs import VectorEnv
from muzero.settings import Settings, make_choice_field, make_range_field


@dataclass(frozen=True)
class SearchSettings(Settings):
    """The `search.*` config keys, which are also keywords of `muzero.plan`.

    Gumbel search transforms Q values by
    sigma(Q) = (c_visit + max visit count) * max(min_scale, c_scale / max(range of completed Q, min_range)) * Q.
    """

    policy: str = make_choice_field("gumbel", "puct", "ucb")
    """The search algorithm: `gumbel`, `puct`, or `ucb` (UCB1), which ignores the prior."""
    simulations: int = make_range_field(16, 1, 100_000)
    """The number of simulations for each move of self-play."""
    leaves: int = make_range_field(1, 1, 1024)
    """The leaf batch size: the maximum number of leaves that one tree adds to one inference batch."""
    samples: int = make_range_field(8, 2, 256)
    """Continuous or factored actions: the number of actions sampled from the policy at each node."""
    prior_range: float | None = make_range_field(None, 0)
    """The maximum logit gap: raise the root's logits to within this of the largest, so search can override them."""
    root_temperature: float = make_range_field(1.0, 0.01, 100)
    """The temperature that divides the root's logits. Above 1, a preference decays unless search keeps
    confirming it."""
    candidates: int = make_range_field(8, 1, 362)
    """Gumbel: the maximum number of actions considered at the root."""
    c_visit: float = make_range_field(50.0, 0)
    """Gumbel: the constant that is added to the maximum visit count in the Q transform sigma(Q)."""
    c_scale: float = make_range_field(0.1, 0)
    """Gumbel: the scale of sigma(Q), before division by the range of the completed Q values."""
    min_scale: float = make_range_field(0.25, 0)
    """Gumbel: the lower bound on the scale of sigma(Q), after division by the range of the completed Q values."""
    min_range: float = make_range_field(0.03, 1e-12)
    """Gumbel: the lower bound on the range of the completed Q values in sigma(Q)."""
    tree_range: bool = False
    """Gumbel: normalise Q by its range over the whole tree instead of over the siblings, which amplifies noise more;
    true for a single player."""
    explore_scale: float = make_range_field(1.0, 0.01, 100)
    """Gumbel: a factor of sigma in self-play and Reanalyse, but not in matches. Below 1, policy targets are softer."""
    c1: float = make_range_field(1.25, 0)
    """PUCT: MuZero's exploration constant c1 (`pb_c_init`). It is also UCB1's exploration constant."""
    c2: float = make_range_field(19652.0, 1)
    """PUCT: MuZero's exploration constant c2 (`pb_c_base`)."""
    value_bound: float = make_range_field(1.0, 0)
    """PUCT: min-max normalisation of Q starts from ± this and widens to the tree's Q values; 0 uses only the tree's."""
    dirichlet_alpha: float = make_range_field(0.3, 0.01)
    """PUCT: the concentration of the Dirichlet noise at the root."""
    dirichlet_fraction: float = make_range_field(0.25, 0, 1)
    """PUCT: the weight of the Dirichlet noise in the root's prior."""
    temperature_moves: int | None = make_range_field(8, 0)
    """PUCT: the number of moves at the start of a game that are sampled in proportion to visit counts; null for all."""
    reuse: bool = False
    """Tree reuse, for two-player AlphaZero with PUCT and without chance: within an iteration, self-play keeps the
    subtree of the played move, and its visits count towards the simulation budget."""
    optimistic: bool = False
    """PUCT: first-play urgency. An unvisited action has its parent's value instead of a loss. Otherwise, with few
    simulations, actions with a low prior are never visited."""

    @cached_property
    def exploration_settings(self) -> "SearchSettings":
        """The settings of a search with exploration noise, in which sigma is multiplied by `explore_scale`."""
        return replace(self, c_scale=self.c_scale * self.explore_scale, min_scale=self.min_scale * self.explore_scale)

    @property
    def sampled_move_count(self) -> float:
        """The number of moves at the start of a self-play game that are sampled in proportion to visit counts."""
        if self.policy == "gumbel":  # Gumbel noise has already made the selected action a sample
            return 0
        return np.inf if self.temperature_moves is None else self.temperature_moves


class SearchRoots(NamedTuple):
    """A batch of positions to search from."""

    observation: np.ndarray  # [roots, ...]
    legal_action_mask: np.ndarray  # bool [roots, actions]
    env: VectorEnv | None = None  # the real environments, which only a rules-based model reads
    env_indices: np.ndarray | None = None  # int64 [roots]: the index of each root in `env`

    def select_rows(self, rows: np.ndarray | slice) -> "SearchRoots":
        """Return the subset of the roots that `rows` indexes."""
        env_indices = None if self.env_indices is None else self.env_indices[rows]
        return SearchRoots(self.observation[rows], self.legal_action_mask[rows], self.env, env_indices)


class InferenceOutput(NamedTuple):
    """A model's predictions for a batch of states. The arrays need to stay valid only until the model's next call."""

    logits: np.ndarray  # float32 [batch, actions]; -inf excludes an action
    value: np.ndarray  # float32 [batch]
    reward: np.ndarray  # float32 [batch], of the edge into the state
    discount: np.ndarray  # float32 [batch], of the edge into the state


class PlanningModel(Protocol):
    """A model that search plans with. It stores its states in numbered slots, and search handles only the indices."""

    def allocate_slots(self, slot_count: int, max_roots: int, max_leaves: int) -> None:
        """Allocate the model's storage.

        Args:
            slot_count: The number of states to store.
            max_roots: The largest batch that `initial_inference` will receive.
            max_leaves: The largest batch that `recurrent_inference` will receive.
        """

    def initial_inference(self, roots: SearchRoots, slots: np.ndarray) -> InferenceOutput:
        """Store the states of `roots` in `slots`, int64 [roots], and return their policy logits and values.

        Search ignores the output's reward and discount.
        """

    def recurrent_inference(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> InferenceOutput:
        """Apply `actions` to the states in `parent_slots`, store the results in `slots`, and return their predictions.

        Each argument is int64 [batch].
        """


class SearchResult(NamedTuple):
    """The selected action and the statistics at each root."""

    action: np.ndarray  # int64 [roots]
    policy: np.ndarray  # float32 [roots, actions]: the improved policy, which is the policy target
    value: np.ndarray  # float32 [roots]: the mean of `q` under `policy`
    prior: np.ndarray  # float32 [roots, actions]: the model's policy over the legal actions, without noise
    visits: np.ndarray  # int32 [roots, actions]
    q: np.ndarray  # float32 [roots, actions]; unvisited actions hold an estimate of the root's value
    raw_value: np.ndarray  # float32 [roots]: the model's value, before any search
