"""UCB1 action selection (Auer et al. 2002), whose scores ignore the prior."""

import math
from typing import NamedTuple

import numpy as np

from muzero.search.interface import SearchResult, SearchSettings
from muzero.search.puct import PuctSelector
from muzero.search.tree import NONE, SearchTrees


class UcbSelector(NamedTuple):
    """The `ActionSelector` of UCT."""

    puct: PuctSelector  # holds the constant c1, orders the first visits, and computes the policy target

    @classmethod
    def from_settings(
        cls, settings: SearchSettings, num_actions: int, num_simulations: int, value_unit: float
    ) -> "UcbSelector":
        """Build the selector, which depends only on `settings`."""
        return cls(PuctSelector.from_settings(settings, num_actions, num_simulations, value_unit))

    def prepare_root(self, trees: SearchTrees, tree_index: int, rng_keys: np.ndarray) -> None:
        """Order the first visits as PUCT does."""
        self.puct.prepare_root(trees, tree_index, rng_keys)

    def select_child(self, trees: SearchTrees, tree_index: int, node_index: int) -> int:
        """Visit every action once, and then the child with the highest UCB1 score. Virtual visits count as losses."""
        stats, nodes, node = trees.stats[tree_index], trees.nodes[tree_index], trees.nodes[tree_index, node_index]
        best_child, best_score = NONE, -np.inf
        q_range = stats.max_q - stats.min_q
        child_index = node.first_child if node.best_unvisited_action == NONE else NONE
        exploration = self.puct.c1 * math.sqrt(math.log(node.visits + node.virtual_visits))
        while child_index != NONE:
            child = nodes[child_index]
            child_visits = child.visits + child.virtual_visits
            normalized_q = (child.q - stats.min_q) / q_range if q_range > 0 else 0.5
            score = normalized_q * child.visits / child_visits + exploration / math.sqrt(child_visits)
            if score > best_score:
                best_child, best_score = child_index, score
            child_index = child.next_sibling
        return best_child

    def compute_policy_target(
        self, trees: SearchTrees, tree_index: int, most_visited_child: int, result: SearchResult
    ) -> int:
        """Write the root's normalised visit counts, and return `most_visited_child`."""
        return self.puct.compute_policy_target(trees, tree_index, most_visited_child, result)
