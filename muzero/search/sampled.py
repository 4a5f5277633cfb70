"""Sampled MuZero (Hubert et al. 2021), for action spaces too large to enumerate: each node samples a few actions.

The tree sees only the indices of the samples. Their prior is uniform, because sampling from the policy has already
weighted them. An *entry* is one value of one factor of the action space, as in `ActionSpace`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from muzero import rng
from muzero.envs import ActionSpace
from muzero.jit import kernel
from muzero.search import vector_math
from muzero.search.interface import InferenceOutput, PlanningModel, SearchResult, SearchRoots, SearchSettings
from muzero.search.root_prior import compute_root_logits
from muzero.search.search import Search

_SAMPLING_KEY_OFFSET = 2**40  # folded into a root's key; it is far above the counters of the exploration noise


@kernel
def _sample_action(
    logits: np.ndarray,
    factor_sizes: np.ndarray,
    rng_key: np.uint64,
    sample_index: int,
    sample_count: int,
    scratch: np.ndarray,
) -> int:
    """Return sample `sample_index` of `sample_count` from the policy `logits`, [entries], or for -1 the greedy action.

    This is Latin hypercube sampling: each factor is stratified, with its own random order of the strata. The samples'
    frequencies therefore match the policy, and a search that finds equal Q values leaves the policy unchanged.
    """
    action = offset = 0
    for factor, factor_size in enumerate(factor_sizes):
        probs = scratch[:factor_size]
        factor_key = rng.fold_in(rng_key, factor)
        for digit in range(factor_size):
            probs[digit] = logits[offset + digit]
        vector_math.apply_softmax(probs)
        selected_digit = vector_math.find_masked_argmax(probs, probs)
        if sample_index >= 0:
            sample_key = rng.fold_in(factor_key, sample_index)
            stratum = 0  # the rank of `sample_key` among the keys of all samples
            for other_index in range(sample_count):
                stratum += rng.fold_in(factor_key, other_index) < sample_key
            remaining_mass = (stratum + rng.sample_uniform(sample_key, 0)) / sample_count
            for digit in range(factor_size):
                selected_digit = digit if remaining_mass >= 0 and probs[digit] > 0 else selected_digit
                remaining_mass -= probs[digit]
        action = action * factor_size + max(selected_digit, 0)
        offset += factor_size
    return action


@kernel
def _sample_actions(
    logits: np.ndarray,
    rng_keys: np.ndarray,
    first_sample_is_greedy: np.ndarray,
    factor_sizes: np.ndarray,
    slots: np.ndarray,
    sample_indices: np.ndarray,
    sample_count: int,
    scratch: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Fill `actions`, one for each of `slots` and `sample_indices`. The first three arguments are indexed by slot."""
    for row, slot in enumerate(slots):
        sample_index = -1 if first_sample_is_greedy[slot] and sample_indices[row] == 0 else sample_indices[row]
        actions[row] = _sample_action(logits[slot], factor_sizes, rng_keys[slot], sample_index, sample_count, scratch)


class _SampledActionModel:
    """A `PlanningModel` whose actions are sample indices. It wraps a model that takes the environment's actions."""

    def __init__(self, model: PlanningModel, settings: SearchSettings, action_space: ActionSpace) -> None:
        self._model = model
        self._settings = settings
        self._action_space = action_space
        self._factor_sizes = np.array(action_space.factor_sizes)
        self._scratch = np.empty(self._factor_sizes.max(), np.float32)

    def allocate_slots(self, slot_count: int, max_roots: int, max_leaves: int) -> None:
        self._model.allocate_slots(slot_count, max_roots, max_leaves)
        self._logits = np.zeros((slot_count, self._action_space.entry_count), np.float32)
        self._rng_keys = np.zeros(slot_count, np.uint64)
        self._first_sample_is_greedy = np.ones(slot_count, bool)
        self._uniform_logits = np.zeros((max(max_roots, max_leaves), self._settings.samples), np.float32)

    def set_roots(self, roots: SearchRoots, rng_keys: np.ndarray | None) -> None:
        """Set the roots of the next search, with their masks over entries, and their keys (None for no noise)."""
        self._roots = roots
        self._root_rng_keys = rng_keys

    def initial_inference(self, roots: SearchRoots, slots: np.ndarray) -> InferenceOutput:
        action_space = self._action_space
        output = self._model.initial_inference(self._roots, slots)
        logits, legal_action_mask = compute_root_logits(
            output.logits, self._roots.legal_action_mask, self._settings, action_space
        )
        logits = np.where(legal_action_mask, logits, -np.inf)
        logits = logits - action_space.reduce_factors(np.maximum, logits)
        self._logits[slots] = logits
        weights = np.exp(logits)
        self.root_prior = weights / action_space.reduce_factors(np.add, weights) / action_space.factor_count
        root_keys = 0 if self._root_rng_keys is None else self._root_rng_keys
        self._rng_keys[slots] = rng.derive_keys(root_keys, _SAMPLING_KEY_OFFSET)
        self._first_sample_is_greedy[slots] = self._root_rng_keys is None
        return output._replace(logits=self._uniform_logits[: len(slots)])

    def recurrent_inference(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> InferenceOutput:
        output = self._model.recurrent_inference(parent_slots, self.get_sampled_actions(parent_slots, actions), slots)
        self._logits[slots] = output.logits
        self._first_sample_is_greedy[slots] = True
        self._rng_keys[slots] = rng.derive_keys(self._rng_keys[parent_slots], _SAMPLING_KEY_OFFSET + actions)
        return output._replace(logits=self._uniform_logits[: len(slots)])

    def get_sampled_actions(self, slots: np.ndarray, sample_indices: np.ndarray) -> np.ndarray:
        """Return the environment's action for each of `sample_indices`, at the state in the same row of `slots`."""
        actions = np.empty(len(slots), np.int64)
        _sample_actions(
            self._logits,
            self._rng_keys,
            self._first_sample_is_greedy,
            self._factor_sizes,
            slots,
            sample_indices,
            self._settings.samples,
            self._scratch,
            actions,
        )
        return actions


class SampledSearch(Search):
    """Search over `settings.samples` sampled actions at each node of a factored `action_space`.

    The legal action masks and the results have one column for each entry. Every factor has an equal fraction of a
    policy's probability mass.
    """

    def __init__(
        self, settings: SearchSettings, model: PlanningModel, max_roots: int, action_space: ActionSpace
    ) -> None:
        self._action_space = action_space
        self._sampled_model = _SampledActionModel(model, settings, action_space)
        super().__init__(replace(settings, prior_range=None), self._sampled_model, max_roots, settings.samples)

    def run(
        self,
        roots: SearchRoots,
        rng_keys: np.ndarray | None = None,
        num_simulations: int | None = None,
        should_stop: Callable[[], bool] | None = None,
        value_unit: float = 1.0,
    ) -> SearchResult:
        """As `Search.run`. Without `rng_keys`, the root's first sample is the greedy action."""
        self._sampled_model.set_roots(roots, rng_keys)
        sample_mask = np.ones((len(roots.legal_action_mask), self.settings.samples), bool)
        sample_roots = roots._replace(legal_action_mask=sample_mask)
        return super().run(sample_roots, rng_keys, num_simulations, should_stop, value_unit)

    def get_principal_variation(self, root_index: int, action: int) -> list[int]:
        """Return only `action`, because the tree's edges hold sample indices instead of actions."""
        return [action]

    def compute_result(self) -> SearchResult:
        """Return the result by entry. An entry's Q is the mean over the sampled actions that contain it."""
        action_space = self._action_space
        result = super().compute_result()
        root_count, sample_count = result.policy.shape
        slots = self.get_root_slots(root_count).repeat(sample_count)
        sample_indices = np.tile(np.arange(sample_count), root_count)
        actions = self._sampled_model.get_sampled_actions(slots, sample_indices).reshape(root_count, sample_count)
        root_offsets = action_space.entry_count * np.arange(root_count)[:, None, None]
        flat_entry_indices = (action_space.encode_actions(actions) + root_offsets).ravel()

        def sum_by_entry(values: np.ndarray) -> np.ndarray:
            weights = values.repeat(action_space.factor_count)
            sums = np.bincount(flat_entry_indices, weights, root_count * action_space.entry_count)
            return sums.reshape(root_count, -1).astype(np.float32)

        entry_counts = sum_by_entry(np.ones_like(result.q))
        entry_q = sum_by_entry(result.q) / np.maximum(1, entry_counts)
        return result._replace(
            action=actions[np.arange(root_count), result.action],
            policy=sum_by_entry(result.policy) / action_space.factor_count,
            prior=self._sampled_model.root_prior,
            visits=sum_by_entry(result.visits).astype(np.int32),
            q=np.where(entry_counts > 0, entry_q, result.q.mean(1, keepdims=True)),
        )
