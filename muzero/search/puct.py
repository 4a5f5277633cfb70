"""PUCT action selection, as in AlphaZero and MuZero."""

import math
from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.search.interface import SearchResult, SearchSettings
from muzero.search.tree import NONE, SearchTrees


class PuctSelector(NamedTuple):
    """The `ActionSelector` of AlphaZero and MuZero. `SearchSettings` describes the constants."""

    c1: float
    c2: float
    dirichlet_alpha: float
    dirichlet_fraction: float
    optimistic: bool

    @classmethod
    def from_settings(
        cls, settings: SearchSettings, num_actions: int, num_simulations: int, value_unit: float
    ) -> "PuctSelector":
        """Build the selector, which depends only on `settings`."""
        return cls(
            c1=float(settings.c1),
            c2=float(settings.c2),
            dirichlet_alpha=float(settings.dirichlet_alpha),
            dirichlet_fraction=float(settings.dirichlet_fraction),
            optimistic=bool(settings.optimistic),
        )

    def prepare_root(self, trees: SearchTrees, tree_index: int, rng_keys: np.ndarray) -> None:
        """Mix Dirichlet noise into the priors of the legal actions, unless `rng_keys` is empty, and score by prior."""
        priors, scores = trees.priors[tree_index, 0], trees.root_scores[tree_index]
        if len(rng_keys):
            gamma_sum = 0.0
            for action in range(len(priors)):
                scores[action] = 0  # used as scratch space for the gamma samples
                if priors[action] > 0:
                    action_key = rng.fold_in(rng_keys[tree_index], action)
                    scores[action] = max(1e-30, rng.sample_gamma(action_key, self.dirichlet_alpha))
                    gamma_sum += scores[action]
            for action in range(len(priors)):
                noise = scores[action] / gamma_sum
                priors[action] = (1 - self.dirichlet_fraction) * priors[action] + self.dirichlet_fraction * noise
        for action in range(len(priors)):
            scores[action] = priors[action]

    def select_child(self, trees: SearchTrees, tree_index: int, node_index: int) -> int:
        """Return the child with the highest PUCT score, with Q min-max normalised over the tree.

        Virtual visits count as losses. An unvisited action counts as a loss or, if `optimistic`, as the node's value.
        """
        stats, nodes, node = trees.stats[tree_index], trees.nodes[tree_index], trees.nodes[tree_index, node_index]
        if node.first_child == NONE:
            return NONE
        parent_visits = node.visits + node.virtual_visits
        exploration = math.sqrt(parent_visits) * (self.c1 + math.log((parent_visits + self.c2 + 1) / self.c2))
        q_range = stats.max_q - stats.min_q
        unvisited_q = 0.0
        if self.optimistic:
            unvisited_q = (node.value_sum / node.visits - stats.min_q) / q_range if q_range > 0 else 0.5
        best_child, best_score = NONE, -np.inf
        if node.best_unvisited_action != NONE:
            best_score = unvisited_q + exploration * trees.priors[tree_index, node_index, node.best_unvisited_action]
        child_index = node.first_child
        while child_index != NONE:
            child = nodes[child_index]
            child_visits = child.visits + child.virtual_visits
            normalized_q = (child.q - stats.min_q) / q_range if q_range > 0 else 0.5
            score = normalized_q * child.visits / child_visits + exploration * child.prior / (1 + child_visits)
            if score > best_score:
                best_child, best_score = child_index, score
            child_index = child.next_sibling
        return best_child

    def compute_policy_target(
        self, trees: SearchTrees, tree_index: int, most_visited_child: int, result: SearchResult
    ) -> int:
        """Write the root's normalised visit counts, and return `most_visited_child`."""
        simulation_count = trees.nodes[tree_index, 0].visits - 1
        for action in range(result.policy.shape[1]):
            result.policy[tree_index, action] = result.visits[tree_index, action] / simulation_count
        return most_visited_child
