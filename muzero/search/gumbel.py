"""Gumbel action selection (Danihelka et al. 2022): sequential halving at the root, and a deterministic rule below it.

The selection functions return a child's node index, or NONE for the node's best unvisited action.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.jit import StructuredRecord, kernel
from muzero.search.interface import SearchResult, SearchSettings
from muzero.search.tree import NONE, SearchTrees, compute_mixed_value
from muzero.search.vector_math import apply_softmax


class GumbelSelector(NamedTuple):
    """The `ActionSelector` of Gumbel MuZero. `SearchSettings` describes the constants."""

    schedule: np.ndarray  # from `make_halving_schedule`
    c_visit: float
    c_scale: float
    min_scale: float
    min_range: float
    tree_range: bool

    @classmethod
    def from_settings(
        cls, settings: SearchSettings, num_actions: int, num_simulations: int, value_unit: float
    ) -> "GumbelSelector":
        """Build the selector for one search. `min_scale` and `min_range` are converted from units of `value_unit`."""
        return cls(
            schedule=make_halving_schedule(min(settings.candidates, num_actions), num_simulations),
            c_visit=float(settings.c_visit),
            c_scale=float(settings.c_scale),
            min_scale=settings.min_scale / (value_unit or 1.0),
            min_range=settings.min_range * max(value_unit, 1e-25),
            tree_range=settings.tree_range,
        )

    def prepare_root(self, trees: SearchTrees, tree_index: int, rng_keys: np.ndarray) -> None:
        """Score each root action by its logit, plus Gumbel noise unless `rng_keys` is empty."""
        scores = trees.root_scores[tree_index]
        for action in range(len(scores)):
            scores[action] = trees.root_logits[tree_index, action]
        if len(rng_keys):
            add_gumbel_noise(scores, rng_keys[tree_index])

    def select_child(self, trees: SearchTrees, tree_index: int, node_index: int) -> int:
        """Select by sequential halving at the root, and by the improved policy at an interior node."""
        nodes, stats = trees.nodes[tree_index], trees.stats[tree_index]
        if node_index > 0:
            return select_interior_child(self, stats, nodes, nodes[node_index], trees.priors[tree_index, node_index])
        candidate_count = min(stats.legal_action_count, len(self.schedule) - 1)
        required_visits = self.schedule[candidate_count, nodes[0].visits + nodes[0].virtual_visits - 1]
        return select_root_child(self, stats, nodes, trees.root_scores[tree_index], required_visits)

    def compute_policy_target(
        self, trees: SearchTrees, tree_index: int, most_visited_child: int, result: SearchResult
    ) -> int:
        """Write softmax(logits + sigma(completed Q)), and return the best of the most visited children."""
        nodes, stats, policy = trees.nodes[tree_index], trees.stats[tree_index], result.policy[tree_index]
        _, max_q, sigma_scale = compute_q_transform(self, stats, nodes, nodes[0], len(policy))
        for action in range(len(policy)):
            sigma = sigma_scale * (result.q[tree_index, action] - np.float32(max_q))
            policy[action] = trees.root_logits[tree_index, action] + sigma
        apply_softmax(policy)
        return select_root_child(self, stats, nodes, trees.root_scores[tree_index], nodes[most_visited_child].visits)


@functools.lru_cache(maxsize=8)
def make_halving_schedule(max_candidates: int, num_simulations: int) -> np.ndarray:
    """Return the sequential halving schedule, int32 [max_candidates + 1, num_simulations].

    Entry [m, i] is the visit count that the root action of simulation i must already have, at a root with m candidates.
    """
    schedule = np.tile(np.arange(num_simulations, dtype=np.int32), (max_candidates + 1, 1))
    for candidate_count in range(2, max_candidates + 1):
        phase_count = math.ceil(math.log2(candidate_count))
        remaining_count = candidate_count
        sweep_sizes: list[int] = []  # a sweep visits each remaining candidate once
        while sum(sweep_sizes) < num_simulations:
            sweep_sizes += [remaining_count] * max(1, num_simulations // (phase_count * remaining_count))
            remaining_count = max(2, remaining_count // 2)
        schedule[candidate_count] = np.repeat(np.arange(len(sweep_sizes)), sweep_sizes)[:num_simulations]
    return schedule


@kernel
def add_gumbel_noise(scores: np.ndarray, rng_key: np.uint64) -> None:
    """Add Gumbel(0, 1) noise in place to each entry of `scores`, float32 [actions], that is not -inf."""
    for action in range(len(scores)):
        if scores[action] > -np.inf:
            scores[action] -= math.log(-math.log(rng.sample_uniform(rng_key, action)))


@kernel
def compute_q_transform(
    selector: GumbelSelector, stats: StructuredRecord, nodes: np.ndarray, node: StructuredRecord, num_actions: int
) -> tuple[float, float, float]:
    """Return the mixed value of `node`, its maximum completed Q, and the scale in sigma(Q) = scale * Q.

    `stats` and `nodes` are those of the node's tree. The mixed value is the completed Q of every unvisited action.
    """
    mixed_value, min_q, max_q, max_visit_count = compute_mixed_value(nodes, node, num_actions)
    q_range = max(max_q, stats.max_q) - min(min_q, stats.min_q) if selector.tree_range else max_q - min_q
    scale = max(selector.min_scale, selector.c_scale / max(q_range, selector.min_range))
    return mixed_value, max_q, (selector.c_visit + max_visit_count) * scale


@kernel
def select_root_child(
    selector: GumbelSelector, stats: StructuredRecord, nodes: np.ndarray, root_scores: np.ndarray, required_visits: int
) -> int:
    """Return the root's child that maximises `root_scores` + sigma(Q) among those with exactly `required_visits`.

    Virtual visits count as visits. If `required_visits` is 0, the result is NONE.
    """
    best_child, best_score = NONE, -np.inf
    if required_visits > 0:
        mixed_value, _, sigma_scale = compute_q_transform(selector, stats, nodes, nodes[0], len(root_scores))
        child_index = nodes[0].first_child
        while child_index != NONE:
            child = nodes[child_index]
            score = root_scores[child.action] + sigma_scale * (child.q if child.visits else mixed_value)
            if child.visits + child.virtual_visits == required_visits and score >= best_score:
                best_child, best_score = child_index, score
            child_index = child.next_sibling
    return best_child


@kernel
def select_interior_child(
    selector: GumbelSelector, stats: StructuredRecord, nodes: np.ndarray, node: StructuredRecord, priors: np.ndarray
) -> int:
    """Return the child of `node` whose fraction of the visits is furthest below its improved policy probability.

    `priors` is the node's row of `SearchTrees.priors`.
    """
    if node.first_child == NONE:
        return NONE
    # The improved policy is proportional to prior * weight, where weight = exp(sigma(Q - max_q)).
    mixed_value, max_q, sigma_scale = compute_q_transform(selector, stats, nodes, node, len(priors))
    unvisited_weight = math.exp(sigma_scale * min(0.0, mixed_value - max_q))
    normalizer = node.unvisited_prior_mass * unvisited_weight
    total_visits = 1
    child_index = node.first_child
    while child_index != NONE:
        child = nodes[child_index]
        normalizer += child.prior * (math.exp(sigma_scale * (child.q - max_q)) if child.visits else unvisited_weight)
        total_visits += child.visits + child.virtual_visits
        child_index = child.next_sibling

    best_child = NONE
    unvisited_action = node.best_unvisited_action
    best_score = -np.inf if unvisited_action == NONE else priors[unvisited_action] * unvisited_weight / normalizer
    child_index = node.first_child
    while child_index != NONE:
        child = nodes[child_index]
        weight = math.exp(sigma_scale * (child.q - max_q)) if child.visits else unvisited_weight
        score = child.prior * weight / normalizer - (child.visits + child.virtual_visits) / total_visits
        if score > best_score:
            best_child, best_score = child_index, score
        child_index = child.next_sibling
    return best_child
