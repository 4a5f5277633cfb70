"""The discrete action space that search, the networks and the replay buffer share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from muzero import rng


@dataclass(frozen=True)
class ActionSpace:
    """Actions that consist of one or more factors, such as one level for each joint of a robot.

    An action is one integer, whose digits in the mixed radix `factor_sizes` are the factors' values. A policy or a
    mask has an *entry* for each value of each factor, and not for each action. A plain space has a single factor.
    """

    factor_sizes: tuple[int, ...]
    is_factored: bool = False  # whether search samples actions from the factors instead of enumerating them

    @property
    def action_count(self) -> int:
        """The number of combinations of the factors' values."""
        return math.prod(self.factor_sizes)

    @property
    def entry_count(self) -> int:
        """The length of a policy or a mask."""
        return sum(self.factor_sizes)

    @property
    def factor_count(self) -> int:
        """The number of factors, which is 1 for a plain discrete space."""
        return len(self.factor_sizes)

    @cached_property
    def factor_offsets(self) -> np.ndarray:
        """The index of each factor's first entry."""
        return np.cumsum([0, *self.factor_sizes[:-1]])

    def encode_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return the entry that each of `actions` selects in each factor, shaped [*actions.shape, factor_count]."""
        if not self.is_factored:
            return actions[..., None]
        return np.stack(np.unravel_index(actions, self.factor_sizes), -1) + self.factor_offsets

    def gather_entries(self, values: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return [batch, factor_count]: the entries of `values`, [batch, entry_count], that `actions` select."""
        return values[np.arange(len(actions))[:, None], self.encode_actions(actions)]

    def reduce_factors(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce `values`, [..., entry_count], within each factor. The result broadcasts against `values`."""
        if not self.is_factored:
            return reduction.reduce(values, axis=-1, keepdims=True)
        return reduction.reduceat(values, self.factor_offsets, axis=-1).repeat(self.factor_sizes, -1)

    def restrict_mask(self, legal_mask: np.ndarray) -> np.ndarray:
        """Return `legal_mask`, [..., entry_count], with no legal entry wherever some factor has no legal value."""
        return legal_mask & self.reduce_factors(np.logical_or, legal_mask).all(-1, keepdims=True)

    def make_uniform_policy(self, legal_mask: np.ndarray) -> np.ndarray:
        """Return a float32 policy that gives each factor an equal mass, spread evenly over its legal values."""
        weights = legal_mask.astype(np.float32)
        return weights / self.reduce_factors(np.add, weights) / self.factor_count

    def sample_actions(self, rng_keys: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sample an action for each row of `weights`, [batch, entry_count], which are integers or booleans."""
        if not self.is_factored:
            return rng.sample_categorical(rng_keys, weights)
        digits = [
            rng.sample_categorical(rng.derive_keys(rng_keys, factor), np.ascontiguousarray(factor_weights))
            for factor, factor_weights in enumerate(np.split(weights, self.factor_offsets[1:], 1))
        ]
        return np.ravel_multi_index(digits, self.factor_sizes)
