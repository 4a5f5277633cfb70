"""The phases of MCTS, as kernels over a batch of trees.

A search calls `initialize_roots`, then alternates `select_leaves` with `expand_and_backpropagate`, and ends with
`compute_search_result`.
"""

import numpy as np

from muzero.jit import StructuredRecord, kernel
from muzero.search import tree, vector_math
from muzero.search.action_selection import ActionSelector
from muzero.search.interface import InferenceOutput, SearchResult
from muzero.search.tree import NONE, UNNORMALIZED, SearchTrees

_MAX_COLLISIONS_PER_LEAF = 2  # beyond this, a tree contributes a partial batch of leaves


@kernel
def reroot_trees(trees: SearchTrees, actions: np.ndarray, scratch: np.ndarray) -> None:
    """Keep the subtree below each root's entry of `actions`, or empty the tree for NONE.

    `actions` is int64 [roots], and `scratch` is int64 [capacity].
    """
    for tree_index, action in enumerate(actions):
        if action == NONE:
            trees.stats[tree_index].node_count = 0
            capacity = len(scratch)
            for node_index in range(capacity):  # reset the slots, so that nothing depends on earlier searches
                trees.slots[tree_index, node_index] = tree_index * capacity + node_index
        else:
            tree.reroot_tree(trees, tree_index, action, scratch)


@kernel
def initialize_roots(
    selector: ActionSelector,
    trees: SearchTrees,
    logits: np.ndarray,
    values: np.ndarray,
    legal_action_mask: np.ndarray,
    rng_keys: np.ndarray,
    value_bound: float,
) -> None:
    """Set the priors of each root and, unless its subtree is reused, its value.

    Args:
        selector: Adds the exploration noise.
        trees: The trees, after `reroot_trees`.
        logits: float32 [roots, actions].
        values: float32 [roots].
        legal_action_mask: bool [roots, actions].
        rng_keys: uint64 [roots], or empty for no exploration noise.
        value_bound: The range of Q starts as ±`value_bound`. With -inf, it starts empty.
    """
    for tree_index in range(len(legal_action_mask)):
        stats, root = trees.stats[tree_index], trees.nodes[tree_index, 0]
        priors, scores = trees.priors[tree_index, 0], trees.root_scores[tree_index]
        stats.min_q, stats.max_q = -value_bound, value_bound
        stats.legal_action_count = 0
        if stats.node_count == 0:
            tree.reset_node(root, NONE, NONE)
            root.raw_value = root.value_sum = values[tree_index]
            root.visits = stats.node_count = 1
        for action in range(len(priors)):
            is_legal = action < legal_action_mask.shape[1] and legal_action_mask[tree_index, action]
            logit = max(logits[tree_index, action], np.float32(-1e30)) if is_legal else -np.inf
            priors[action] = trees.root_logits[tree_index, action] = logit
            stats.legal_action_count += is_legal
        vector_math.apply_softmax(priors)
        selector.prepare_root(trees, tree_index, rng_keys)
        child_index = root.first_child
        while child_index != NONE:  # only a reused root has children
            child = trees.nodes[tree_index, child_index]
            child.prior = priors[child.action]
            priors[child.action] = 0
            child_index = child.next_sibling
        tree.update_best_unvisited_action(root, priors, scores)


@kernel
def _select_chance_outcome(nodes: np.ndarray, node: StructuredRecord, priors: np.ndarray) -> int:
    """Return the child that keeps the visit counts closest to the outcome probabilities, or NONE for a new outcome."""
    best_child = NONE
    best_score = -np.inf if node.best_unvisited_action == NONE else priors[node.best_unvisited_action]
    child_index = node.first_child
    while child_index != NONE:
        child = nodes[child_index]
        score = child.prior / (1 + child.visits + child.virtual_visits)
        if score > best_score:
            best_child, best_score = child_index, score
        child_index = child.next_sibling
    return best_child


@kernel
def _find_leaf(selector: ActionSelector, trees: SearchTrees, tree_index: int, num_actions: int) -> int:
    """Traverse from the root to a new node, a node that awaits evaluation, or a terminal node, and return its index."""
    stats, nodes = trees.stats[tree_index], trees.nodes[tree_index]
    node_index = 0
    while True:
        node = nodes[node_index]
        priors = trees.priors[tree_index, node_index]
        scores = priors if node_index else trees.root_scores[tree_index]
        if node.best_unvisited_action == UNNORMALIZED:  # most nodes stay leaves, so the softmax is computed lazily
            vector_math.apply_softmax(priors)
            tree.update_best_unvisited_action(node, priors, scores)
        any_action = node.best_unvisited_action if node.first_child == NONE else nodes[node.first_child].action
        if any_action >= num_actions:  # a chance node
            child_index = _select_chance_outcome(nodes, node, priors)
        else:
            child_index = selector.select_child(trees, tree_index, node_index)
        if child_index == NONE:
            if node.best_unvisited_action == NONE:  # the model excludes every action at this node
                return node_index
            stats.node_count += 1
            tree.add_child(nodes, node_index, stats.node_count - 1, priors, scores)
            return stats.node_count - 1
        if nodes[child_index].visits == 0 or nodes[child_index].discount == 0:
            return child_index
        node_index = child_index


@kernel
def select_leaves(
    selector: ActionSelector,
    trees: SearchTrees,
    root_count: int,
    num_simulations: int,
    leaf_batch_size: int,
    num_actions: int,
    first_outcome_index: int,
    requests: np.ndarray,
) -> int:
    """Select new leaves for the model to evaluate, in each tree that has simulations left, and return their number.

    A traversal that reaches a node which awaits evaluation is a collision. It does not count as a simulation, but it
    adds virtual loss that diverts later traversals, so that even a low-entropy policy fills a batch.

    Args:
        selector: Selects the actions.
        trees: The trees, of which the first `root_count` are searched.
        root_count: The number of trees in use.
        num_simulations: The simulation budget of each tree.
        leaf_batch_size: The maximum number of leaves from each tree.
        num_actions: The number of actions, without the chance outcomes.
        first_outcome_index: As for `tree.backpropagate`.
        requests: The output, int64 [4, max leaves]. A leaf's column receives its parent's slot, its action, its own
            slot, and its index in the flattened `trees.nodes`.
    """
    capacity = trees.nodes.shape[1]
    request_count = 0
    for tree_index in range(root_count):
        nodes = trees.nodes[tree_index]
        collision_count = 0
        while (
            nodes[0].virtual_visits < leaf_batch_size and nodes[0].visits + nodes[0].virtual_visits <= num_simulations
        ):
            leaf_index = _find_leaf(selector, trees, tree_index, num_actions)
            if nodes[leaf_index].visits:  # a terminal node needs no inference
                tree.backpropagate(trees.stats[tree_index], nodes, leaf_index, first_outcome_index)
                continue
            if nodes[leaf_index].virtual_visits:
                collision_count += 1
                if nodes[leaf_index].parent == 0 or collision_count > _MAX_COLLISIONS_PER_LEAF * leaf_batch_size:
                    break
                tree.add_virtual_loss(nodes, leaf_index, 0, 1)
                continue
            tree.add_virtual_loss(nodes, leaf_index, 1, 0)
            requests[0, request_count] = trees.slots[tree_index, nodes[leaf_index].parent]
            requests[1, request_count] = nodes[leaf_index].action
            requests[2, request_count] = trees.slots[tree_index, leaf_index]
            requests[3, request_count] = tree_index * capacity + leaf_index
            request_count += 1
    return request_count


@kernel
def expand_and_backpropagate(
    trees: SearchTrees, flat_leaf_indices: np.ndarray, output: InferenceOutput, first_outcome_index: int
) -> None:
    """Store the model's `output` in the leaves, remove their virtual loss, and back up their values.

    `flat_leaf_indices`, int64 [leaves], index the flattened `trees.nodes`. `first_outcome_index` is as for
    `tree.backpropagate`.
    """
    for row, flat_index in enumerate(flat_leaf_indices):
        tree_index, leaf_index = divmod(flat_index, trees.nodes.shape[1])
        leaf = trees.nodes[tree_index, leaf_index]
        leaf.raw_value = output.value[row]
        leaf.reward = output.reward[row]
        leaf.discount = output.discount[row]
        priors, logits = trees.priors[tree_index, leaf_index], output.logits[row]
        for action in range(len(priors)):
            priors[action] = logits[action]
        # One of the leaf's virtual visits is its simulation, and the others are collisions.
        tree.add_virtual_loss(trees.nodes[tree_index], leaf_index, -1, 1 - leaf.virtual_visits)
        tree.backpropagate(trees.stats[tree_index], trees.nodes[tree_index], leaf_index, first_outcome_index)


@kernel
def get_principal_variation(nodes: np.ndarray, variation: np.ndarray) -> int:
    """Write into `variation` the most visited path that starts with root action `variation[0]`, and return its length.

    `nodes` is one tree's row of `SearchTrees.nodes`. The length of `variation` limits the path's.
    """
    node_index = nodes[0].first_child
    while node_index != NONE and nodes[node_index].action != variation[0]:
        node_index = nodes[node_index].next_sibling
    length = 1
    while node_index != NONE and nodes[node_index].first_child != NONE and length < len(variation):
        node_index = sibling_index = nodes[node_index].first_child
        while sibling_index != NONE:
            sibling = nodes[sibling_index]
            if (sibling.visits, sibling.q) > (nodes[node_index].visits, nodes[node_index].q):
                node_index = sibling_index
            sibling_index = sibling.next_sibling
        variation[length] = nodes[node_index].action
        length += 1
    return length


@kernel
def compute_search_result(selector: ActionSelector, trees: SearchTrees, result: SearchResult) -> None:
    """Fill every field of `result` except `raw_value`.

    `result.visits` must be zero on entry, and every root must have had at least one simulation.
    """
    for tree_index in range(len(result.action)):
        nodes = trees.nodes[tree_index]
        policy, visits, q = result.policy[tree_index], result.visits[tree_index], result.q[tree_index]
        mixed_value = tree.compute_mixed_value(nodes, nodes[0], len(q))[0]
        for action in range(len(q)):
            q[action] = mixed_value
            result.prior[tree_index, action] = trees.root_logits[tree_index, action]
        vector_math.apply_softmax(result.prior[tree_index])

        most_visited_child = child_index = nodes[0].first_child
        while child_index != NONE:
            child = nodes[child_index]
            visits[child.action], q[child.action] = child.visits, child.q
            if (child.visits, child.q) > (nodes[most_visited_child].visits, nodes[most_visited_child].q):
                most_visited_child = child_index
            child_index = child.next_sibling

        selected_child = selector.compute_policy_target(trees, tree_index, most_visited_child, result)
        result.action[tree_index] = nodes[selected_child].action
        value = 0.0
        for action in range(len(q)):
            value += policy[action] * q[action]
        result.value[tree_index] = value
