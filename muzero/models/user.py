"""Adapts a user's PyTorch model to `PlanningModel`, for `muzero.plan`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from muzero.search import InferenceOutput, SearchRoots
from muzero.torch_internals import tree_map

# A State is a tensor [batch, ...], or nested tuples, lists and dicts of such tensors.
type RootOutput[State] = tuple[State, Tensor, Tensor]  # state, logits [batch, actions] and value [batch]
# From a state and actions to the next state, logits, value, reward and discount.
type RecurrentFunction[State] = Callable[[State, Tensor], tuple[State, Tensor, Tensor, Tensor | float, Tensor | float]]


class UserModel[State]:
    """A `PlanningModel` made of a precomputed root output and a recurrent function. States stay on their device."""

    def __init__(self, root_output: RootOutput[State], recurrent_function: RecurrentFunction[State]) -> None:
        self._root_output = root_output
        self._recurrent_function = recurrent_function
        self._device = root_output[1].device

    def allocate_slots(self, slot_count: int, max_roots: int, max_leaves: int) -> None:
        root_state = self._root_output[0]
        self._state_storage = tree_map(lambda tensor: tensor.new_empty(slot_count, *tensor.shape[1:]), root_state)

    def initial_inference(self, roots: SearchRoots, slots: np.ndarray) -> InferenceOutput:
        return self._store_output(slots, *self._root_output, 0, 0)

    def recurrent_inference(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> InferenceOutput:
        states = tree_map(lambda storage: storage[torch.tensor(parent_slots)], self._state_storage)
        return self._store_output(slots, *self._recurrent_function(states, torch.tensor(actions, device=self._device)))

    def _store_output(
        self, slots: np.ndarray, state: State, logits: Tensor, *scalars: Tensor | float
    ) -> InferenceOutput:
        """Store `state` in `slots`, and convert `logits` and `scalars` (value, reward and discount) to numpy."""

        def write_slots(storage: Tensor, tensor: Tensor) -> Tensor:
            return storage.index_copy_(0, torch.tensor(slots, device=storage.device), tensor)

        tree_map(write_slots, self._state_storage, state)
        columns = (torch.as_tensor(scalar).reshape(-1).expand(len(slots)) for scalar in scalars)
        return InferenceOutput(*(tensor.float().contiguous().numpy(force=True) for tensor in (logits, *columns)))
