"""The storage of the search trees, and the operations that all action selectors share, such as the backup.

Statistics are stored per node, and a node's children form a linked list. The actions without a child differ only in
their prior, so each node caches the best of them in `best_unvisited_action`. The cost of a selection is therefore
proportional to the number of children, and not to the number of actions.

In this module, `nodes` is one tree's row of `SearchTrees.nodes`, and `stats` is its entry of `SearchTrees.stats`.
"""

from typing import NamedTuple

import numpy as np

from muzero.jit import StructuredRecord, kernel
from muzero.search import vector_math

NONE = -1  # no node, or no action
UNNORMALIZED = -2  # as `best_unvisited_action`: the node's row of `priors` still holds logits

# Checkpoints store these fields, under the names that `formats.NODE_FIELD_NAMES` gives.
NODE_DTYPE = np.dtype(
    [
        ("value_sum", "f8"),  # of the returns backed up through the node
        ("q", "f8"),  # reward + discount * mean return: the action value of the edge into the node
        ("prior", "f4"),
        ("raw_value", "f4"),  # the model's prediction
        ("reward", "f4"),
        ("discount", "f4"),
        ("unvisited_prior_mass", "f4"),  # the total prior of the actions without a child
        ("best_unvisited_action", "i4"),  # NONE once every allowed action has a child
        ("visits", "i4"),  # includes the node's own evaluation, so it is 0 until the model has evaluated the node
        ("virtual_visits", "i4"),  # simulations that have passed through the node and are not yet backed up
        ("action", "i4"),
        ("parent", "i4"),
        ("first_child", "i4"),
        ("next_sibling", "i4"),
    ],
    align=True,
)

TREE_STATS_DTYPE = np.dtype(
    [
        ("min_q", "f8"),  # `min_q` and `max_q` bound every Q seen in the tree, like MuZero's MinMaxStats
        ("max_q", "f8"),
        ("node_count", "i4"),
        ("legal_action_count", "i4"),  # at the root
    ],
    align=True,
)


class SearchTrees(NamedTuple):
    """A batch of preallocated trees. Node 0 of each tree is its root, and a node's index exceeds its parent's."""

    stats: np.ndarray  # TREE_STATS_DTYPE [trees]
    nodes: np.ndarray  # NODE_DTYPE [trees, capacity]
    priors: np.ndarray  # float32 [trees, capacity, actions]; 0 where the action is illegal or already has a child
    root_logits: np.ndarray  # float32 [trees, actions]; -inf where the action is illegal
    root_scores: np.ndarray  # float32 [trees, actions]: root actions get their first visit in descending order of these
    slots: np.ndarray  # int64 [trees, capacity]: the slot in which the model stores each node's state

    @classmethod
    def allocate_trees(cls, tree_count: int, capacity: int, num_actions: int) -> "SearchTrees":
        """Allocate `tree_count` empty trees, each for up to `capacity` nodes."""
        return cls(
            stats=np.zeros(tree_count, TREE_STATS_DTYPE),
            nodes=np.zeros((tree_count, capacity), NODE_DTYPE),
            priors=np.zeros((tree_count, capacity, num_actions), np.float32),
            root_logits=np.zeros((tree_count, num_actions), np.float32),
            root_scores=np.zeros((tree_count, num_actions), np.float32),
            slots=np.arange(tree_count * capacity).reshape(tree_count, capacity),
        )


@kernel
def reset_node(node: StructuredRecord, parent_index: int, action: int) -> None:
    """Make `node` an unevaluated leaf that `action` leads to from the node at `parent_index`."""
    node.parent, node.action = parent_index, action
    node.first_child = node.next_sibling = NONE
    node.best_unvisited_action = UNNORMALIZED
    node.visits = node.virtual_visits = 0
    node.value_sum = node.q = 0.0


@kernel
def update_best_unvisited_action(node: StructuredRecord, priors: np.ndarray, scores: np.ndarray) -> None:
    """Cache in `node` the action without a child that has the highest of `scores`, and the prior mass of all such.

    `priors` is the node's row of `SearchTrees.priors`, and `scores` is float32 [actions].
    """
    node.best_unvisited_action = vector_math.find_masked_argmax(scores, priors)
    node.unvisited_prior_mass = vector_math.compute_sum(priors)


@kernel
def add_child(nodes: np.ndarray, parent_index: int, child_index: int, priors: np.ndarray, scores: np.ndarray) -> None:
    """Make the node at `child_index` the child for the parent's best unvisited action.

    `priors` and `scores` are the parent's, as for `update_best_unvisited_action`.
    """
    parent = nodes[parent_index]
    reset_node(nodes[child_index], parent_index, parent.best_unvisited_action)
    nodes[child_index].prior = priors[parent.best_unvisited_action]
    nodes[child_index].next_sibling = parent.first_child
    parent.first_child = child_index
    priors[parent.best_unvisited_action] = 0
    update_best_unvisited_action(parent, priors, scores)


@kernel
def compute_mixed_value(nodes: np.ndarray, node: StructuredRecord, num_actions: int) -> tuple[float, float, float, int]:
    """Return the mixed value of `node`, its minimum and maximum completed Q, and its children's maximum visit count.

    The mixed value (Gumbel MuZero's v_mix) interpolates between the node's raw value and the prior-weighted mean Q of
    its visited children. It is the completed Q of every unvisited action.
    """
    visited_child_count = total_visits = max_visit_count = 0
    visited_prior_mass = weighted_q_sum = 0.0
    min_q, max_q = np.inf, -np.inf
    child_index = node.first_child
    while child_index != NONE:
        child = nodes[child_index]
        if child.visits:
            visited_child_count += 1
            total_visits += child.visits
            max_visit_count = max(max_visit_count, child.visits)
            visited_prior_mass += child.prior
            weighted_q_sum += child.prior * child.q
            min_q, max_q = min(min_q, child.q), max(max_q, child.q)
        child_index = child.next_sibling
    child_value_sum = total_visits * weighted_q_sum / visited_prior_mass if total_visits else 0.0
    mixed_value = (node.raw_value + child_value_sum) / (1 + total_visits)
    if visited_child_count < num_actions:
        min_q, max_q = min(min_q, mixed_value), max(max_q, mixed_value)
    return mixed_value, min_q, max_q, max_visit_count


@kernel
def reroot_tree(trees: SearchTrees, tree_index: int, action: int, new_indices: np.ndarray) -> None:
    """Make the root's child for `action` the new root, and compact its subtree.

    If there is no such child, or it is terminal, the tree becomes empty. `new_indices` is scratch, int64 [capacity].
    """
    nodes, slots = trees.nodes[tree_index], trees.slots[tree_index]
    kept_count = 0
    new_root = NONE
    for old_index in range(trees.stats[tree_index].node_count):
        node = nodes[old_index]
        if node.parent == 0 and node.action == action and node.discount != 0:
            new_root = old_index
        is_kept = old_index == new_root or (node.parent > 0 and new_indices[node.parent] != NONE)
        new_indices[old_index] = kept_count if is_kept else NONE
        kept_count += is_kept
    for old_index in range(trees.stats[tree_index].node_count):
        new_index = new_indices[old_index]
        if new_index != NONE:
            nodes[new_index] = nodes[old_index]
            slots[new_index], slots[old_index] = slots[old_index], slots[new_index]
            moved_node = nodes[new_index]
            moved_node.parent = new_indices[moved_node.parent]
            moved_node.first_child = NONE if moved_node.first_child == NONE else new_indices[moved_node.first_child]
            moved_node.next_sibling = NONE if moved_node.next_sibling == NONE else new_indices[moved_node.next_sibling]
            for column in range(trees.priors.shape[2]):
                trees.priors[tree_index, new_index, column] = trees.priors[tree_index, old_index, column]
    trees.stats[tree_index].node_count = kept_count


@kernel
def _compute_afterstate_value(nodes: np.ndarray, node: StructuredRecord) -> float:
    """Return an afterstate's raw value, plus search's correction to each visited outcome, weighted by its probability.

    A mean over a few visits would be biased towards the likeliest outcomes, and would miss a rare large loss.
    """
    value = np.float64(node.raw_value)
    child_index = node.first_child
    while child_index != NONE:
        child = nodes[child_index]
        if child.visits:
            value += child.prior * (child.q - child.reward - child.discount * child.raw_value)
        child_index = child.next_sibling
    return value


@kernel
def backpropagate(stats: StructuredRecord, nodes: np.ndarray, node_index: int, first_outcome_index: int) -> None:
    """The backup: add the raw value of the node at `node_index` to the statistics of every node up to the root.

    Actions from `first_outcome_index` on are the chance outcomes of an afterstate, whose mean value is set by
    `_compute_afterstate_value` instead.
    """
    value = np.float64(nodes[node_index].raw_value)
    while node_index != NONE:
        node = nodes[node_index]
        node.visits += 1
        if node.first_child != NONE and nodes[node.first_child].action >= first_outcome_index:
            value = node.visits * _compute_afterstate_value(nodes, node) - node.value_sum
        node.value_sum += value
        if node_index > 0:
            node.q = node.reward + node.discount * node.value_sum / node.visits
            stats.min_q, stats.max_q = min(stats.min_q, node.q), max(stats.max_q, node.q)
            value = node.reward + node.discount * value
        node_index = node.parent


@kernel
def add_virtual_loss(nodes: np.ndarray, node_index: int, simulation_count: int, collision_count: int) -> None:
    """Add virtual visits to the node at `node_index` and its ancestors. Negative counts remove them.

    The root and its children receive only `simulation_count`, because their counts track the simulation budget and
    the halving schedule. Deeper nodes also receive `collision_count`.
    """
    while node_index != NONE:
        parent_index = nodes[node_index].parent
        nodes[node_index].virtual_visits += simulation_count + (collision_count if parent_index > 0 else 0)
        node_index = parent_index
