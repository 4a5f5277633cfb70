"""The MCTS loop: select leaves in every tree, evaluate them in one batch, back up their values, and repeat."""

from collections.abc import Callable
from itertools import takewhile

import numpy as np

from muzero.envs import ActionSpace
from muzero.errors import MuZeroError
from muzero.formats import NODE_FIELD_NAMES, Arrays, rename_from_stored, rename_to_stored
from muzero.search import simulation
from muzero.search.action_selection import ActionSelector
from muzero.search.gumbel import GumbelSelector
from muzero.search.interface import InferenceOutput, PlanningModel, SearchResult, SearchRoots, SearchSettings
from muzero.search.puct import PuctSelector
from muzero.search.root_prior import compute_root_logits
from muzero.search.tree import NODE_DTYPE, NONE, SearchTrees
from muzero.search.ucb import UcbSelector

# For each value of `search.policy`, a factory that takes the settings, num_actions, num_simulations and value_unit.
ACTION_SELECTORS: dict[str, Callable[[SearchSettings, int, int, float], ActionSelector]] = {
    "gumbel": GumbelSelector.from_settings,
    "puct": PuctSelector.from_settings,
    "ucb": UcbSelector.from_settings,
}

_NO_NOISE = np.empty(0, np.uint64)
_MAX_VARIATION_LENGTH = 20
_NODE_KEY_PREFIX = "nodes."  # in the state dict


class Search:
    """Batched MCTS over a planning model. The constructor allocates all memory of the trees and of the model.

    Args:
        settings: The search settings. `settings.simulations` sets the capacity of the trees.
        model: The model to plan with.
        max_roots: The maximum number of positions in one `run`.
        num_actions: The number of actions.
        num_outcomes: The number of chance outcomes, whose logits follow those of the actions.
        use_afterstate_value: Whether the model's value at a chance node is the expectation over the outcomes, as
            opposed to a sample.
    """

    def __init__(
        self,
        settings: SearchSettings,
        model: PlanningModel,
        max_roots: int,
        num_actions: int,
        num_outcomes: int = 0,
        use_afterstate_value: bool = False,
    ) -> None:
        self.settings = settings
        self.model = model
        self.reused_tree_count = 0  # the next run continues these trees, if it has the same number of roots
        self._num_actions = num_actions
        self._num_actions_and_outcomes = num_actions + num_outcomes
        # Without afterstate values, no action reaches this index, so chance nodes get the ordinary backup.
        self._first_outcome_index = num_actions if use_afterstate_value else self._num_actions_and_outcomes
        self._root_action_space = ActionSpace((num_actions,))
        capacity = settings.simulations + 1
        self._trees = SearchTrees.allocate_trees(max_roots, capacity, self._num_actions_and_outcomes)
        self._scratch = np.zeros(capacity, np.int64)
        max_leaves = max_roots * min(settings.leaves, settings.simulations)
        self._requests = np.zeros((4, max_leaves), np.int64)
        model.allocate_slots(max_roots * capacity, max_roots, max_leaves)

    @staticmethod
    def get_bytes_per_node(num_actions: int) -> int:
        """Return the memory of one node and its priors, without the model's state. `num_actions` includes outcomes."""
        return NODE_DTYPE.itemsize + 4 * num_actions

    def run(
        self,
        roots: SearchRoots,
        rng_keys: np.ndarray | None = None,
        num_simulations: int | None = None,
        should_stop: Callable[[], bool] | None = None,
        value_unit: float = 1.0,
    ) -> SearchResult:
        """Search from every root, and return the selected actions and the root statistics.

        Args:
            roots: The positions to search from.
            rng_keys: uint64 [roots], the keys of the exploration noise, or None for no noise.
            num_simulations: A lower budget than `settings.simulations`. The visits of a reused subtree count towards
                the budget.
            should_stop: Called after each batch of leaves. The search ends early when it returns true.
            value_unit: The model's value that corresponds to a value of 1 in the settings.
        """
        settings = self.settings if rng_keys is None else self.settings.exploration_settings
        trees = self._trees
        root_count, num_actions = roots.legal_action_mask.shape
        self._root_count = root_count
        num_simulations = min(num_simulations or settings.simulations, settings.simulations)
        rng_keys = _NO_NOISE if rng_keys is None else rng_keys
        self._validate_roots(roots.legal_action_mask, len(rng_keys))
        selector = ACTION_SELECTORS[settings.policy](settings, num_actions, num_simulations, value_unit)
        self._selector = selector

        if self.reused_tree_count != root_count:
            self.reroot_trees(np.full(root_count, NONE))
        self.reused_tree_count = 0
        root_output = self.model.initial_inference(roots, self.get_root_slots(root_count))
        _validate_output(root_output, root_count, num_actions)
        logits, legal_action_mask = compute_root_logits(
            root_output.logits, roots.legal_action_mask, settings, self._root_action_space
        )
        value_bound = float(settings.value_bound * value_unit or -np.inf)
        simulation.initialize_roots(
            selector, trees, logits, root_output.value, legal_action_mask, rng_keys, value_bound
        )

        while request_count := simulation.select_leaves(
            selector,
            trees,
            root_count,
            num_simulations,
            settings.leaves,
            num_actions,
            self._first_outcome_index,
            self._requests,
        ):
            parent_slots, actions, slots, flat_leaf_indices = self._requests[:, :request_count]
            output = self.model.recurrent_inference(parent_slots, actions, slots)
            _validate_output(output, request_count, self._num_actions_and_outcomes)
            simulation.expand_and_backpropagate(trees, flat_leaf_indices, output, self._first_outcome_index)
            if should_stop and should_stop():
                break
        return self.compute_result()

    def _validate_roots(self, legal_action_mask: np.ndarray, key_count: int) -> None:
        root_count, num_actions = legal_action_mask.shape
        max_roots = len(self._trees.stats)
        if root_count > max_roots or num_actions != self._num_actions or key_count not in (0, root_count):
            raise ValueError(
                f"expected legal_action_mask of shape (at most {max_roots}, {self._num_actions}) and 0 or {root_count}"
                f" rng_keys, got shape {legal_action_mask.shape} and {key_count} keys"
            )
        has_legal_action = legal_action_mask.any(axis=1)
        if not has_legal_action.all():
            raise ValueError(
                f"every root needs a legal move, but row {has_legal_action.argmin()} of legal_action_mask is all false"
            )

    def get_root_slots(self, root_count: int) -> np.ndarray:
        """Return the model's slots of the first `root_count` roots."""
        return self._trees.slots[:root_count, 0].copy()

    def reroot_trees(self, actions: np.ndarray) -> None:
        """Keep for the next run the subtree below each root's entry of `actions`, int64 [roots]. -1 keeps nothing."""
        simulation.reroot_trees(self._trees, actions, self._scratch)
        self.reused_tree_count = len(actions)

    def state_dict(self) -> Arrays:
        """Return the subtrees that are kept for reuse, without the model's states."""
        trees = self._trees
        node_counts = trees.stats["node_count"][: self.reused_tree_count]
        used_indices = self._get_used_indices(node_counts)
        node_fields = {name: trees.nodes[name][used_indices] for name in NODE_DTYPE.names or ()}
        stored_fields = rename_to_stored(node_fields, NODE_FIELD_NAMES)
        return {
            "sizes": node_counts,
            "slots": trees.slots[: self.reused_tree_count],
            "priors": trees.priors[used_indices],
            **{_NODE_KEY_PREFIX + name: values for name, values in stored_fields.items()},
        }

    def load_state_dict(self, state: Arrays, roots: SearchRoots) -> None:
        """Restore the subtrees in `state`, and recompute the model's states by replaying every edge from `roots`."""
        trees = self._trees
        node_counts = state["sizes"]
        self.reused_tree_count = tree_count = len(node_counts)
        used_indices = self._get_used_indices(node_counts)
        trees.stats["node_count"][:tree_count] = node_counts
        trees.slots[:tree_count] = state["slots"]
        trees.priors[used_indices] = state["priors"]
        stored_fields = {key.removeprefix(_NODE_KEY_PREFIX): values for key, values in state.items()}
        node_fields = rename_from_stored(stored_fields, NODE_FIELD_NAMES)
        for name in NODE_DTYPE.names or ():
            trees.nodes[name][used_indices] = node_fields[name]
        self.model.initial_inference(roots, self.get_root_slots(tree_count))
        for node_index in range(1, node_counts.max()):
            tree_indices = np.flatnonzero(node_counts > node_index)
            nodes = trees.nodes[tree_indices, node_index]
            parent_slots = trees.slots[tree_indices, nodes["parent"]]
            self.model.recurrent_inference(parent_slots, nodes["action"], trees.slots[tree_indices, node_index])

    def _get_used_indices(self, node_counts: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the tree indices and node indices of the first `node_counts[i]` nodes of each tree i."""
        return np.nonzero(np.arange(self._trees.nodes.shape[1]) < node_counts[:, None])

    def get_principal_variation(self, root_index: int, action: int) -> list[int]:
        """Return the most visited action sequence that starts with a root's `action`, up to the first chance node."""
        variation = np.full(_MAX_VARIATION_LENGTH, action)
        length = simulation.get_principal_variation(self._trees.nodes[root_index], variation)
        return list(takewhile(lambda entry: entry < self._num_actions, variation[:length].tolist()))

    def compute_result(self) -> SearchResult:
        """Return the result of the latest run, which may still be in progress."""
        trees, root_count = self._trees, self._root_count
        shape = root_count, self._num_actions_and_outcomes
        result = SearchResult(
            action=np.empty(root_count, np.int64),
            policy=np.empty(shape, np.float32),
            value=np.empty(root_count, np.float32),
            prior=np.empty(shape, np.float32),
            visits=np.zeros(shape, np.int32),
            q=np.empty(shape, np.float32),
            raw_value=trees.nodes["raw_value"][:root_count, 0].copy(),
        )
        simulation.compute_search_result(self._selector, trees, result)
        return SearchResult(*(field[:, : self._num_actions] if field.ndim > 1 else field for field in result))


def _validate_output(output: InferenceOutput, batch_size: int, num_actions: int) -> None:
    """Check the shapes, because the kernels check no bounds, and the values, because a NaN breaks their comparisons."""
    logits, value, reward, discount = output
    if logits.shape != (batch_size, num_actions) or not value.shape == reward.shape == discount.shape == (batch_size,):
        raise ValueError(
            f"the model must predict {batch_size} states with {num_actions} actions, got the shapes"
            f" logits={logits.shape}, value={value.shape}, reward={reward.shape} and discount={discount.shape}"
        )
    is_finite = np.isfinite(reward + discount * value)
    if not is_finite.all():
        row = is_finite.argmin()
        raise MuZeroError(
            "the model predicted a value that is not finite:"
            f" got value={value[row]}, reward={reward[row]} and discount={discount[row]}."
        )
