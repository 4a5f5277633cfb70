"""The interface of an action selection rule, such as Gumbel, PUCT or UCB1.

A selector is a NamedTuple of its constants. numba compiles its methods, and specialises the kernels for each selector.
"""

from typing import Protocol

import numpy as np

from muzero.jit import StructuredRecord, register_compiled_method
from muzero.search.interface import SearchResult
from muzero.search.tree import SearchTrees


class ActionSelector(Protocol):
    """An action selection rule. Each method works on the tree at `tree_index` in `trees`."""

    def prepare_root(self, trees: SearchTrees, tree_index: int, rng_keys: np.ndarray) -> None:
        """Write `trees.root_scores[tree_index]`, which orders the first visits of the root's actions.

        Exploration noise is drawn from `rng_keys[tree_index]`, unless `rng_keys` is empty.
        """

    def select_child(self, trees: SearchTrees, tree_index: int, node_index: int) -> int:
        """Return the index of the child of `node_index` to visit, or NONE to expand its best unvisited action."""

    def compute_policy_target(
        self, trees: SearchTrees, tree_index: int, most_visited_child: int, result: SearchResult
    ) -> int:
        """Write `result.policy[tree_index]` from `result.visits` and `result.q`, and return the child to play.

        `most_visited_child` and the return value are node indices of children of the root.
        """


# These overloads let kernels call the three methods. At compile time, `self` is the numba type of the selector.


@register_compiled_method
def prepare_root(self: StructuredRecord, trees: SearchTrees, tree_index: int, rng_keys: np.ndarray) -> object:
    return self.instance_class.prepare_root


@register_compiled_method
def select_child(self: StructuredRecord, trees: SearchTrees, tree_index: int, node_index: int) -> object:
    return self.instance_class.select_child


@register_compiled_method
def compute_policy_target(
    self: StructuredRecord, trees: SearchTrees, tree_index: int, most_visited_child: int, result: SearchResult
) -> object:
    return self.instance_class.compute_policy_target
