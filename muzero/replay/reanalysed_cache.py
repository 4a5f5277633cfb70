"""The positions that Reanalyse has just updated, from which the iteration's batches are then sampled."""

import numpy as np
import torch
from torch import Tensor

from muzero.formats import Arrays

NUM_NEGATIVES = 16  # hidden states of other positions, from which the consistency loss must distinguish its target


class ReanalysedCache:
    """Rows of the replay buffer and, with a learned model, the target network's hidden state for each.

    `hidden_states` stays on the device, and is reallocated only to grow. Its first slot is zero, and stands for every
    row that is not in the cache.
    """

    def __init__(self, capacity: int) -> None:
        self._slot_by_row = np.zeros(capacity, np.int32)  # indices into `hidden_states`
        self.rows = np.empty(0, np.int64)
        self.hidden_states = torch.zeros(0, dtype=torch.float16)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def reanalysed_flags(self) -> np.ndarray:
        """int32 [capacity]: nonzero for each row that has a new search value. It is empty if no row has one."""
        return self._slot_by_row if len(self) and self.hidden_states.numel() else self._slot_by_row[:0]

    def clear(self) -> None:
        """Remove every row, and keep the allocation of `hidden_states`."""
        self._slot_by_row[self.rows] = 0
        self.rows = self.rows[:0]

    def add_rows(self, rows: np.ndarray, hidden_states: Tensor) -> None:
        """Append `rows` with their `hidden_states`, [rows, ...], which are [rows, 0] without a learned model."""
        start = 1 + len(self)
        end = start + len(rows)
        old_states = self.hidden_states
        if end > len(old_states):
            slot_count = max(end, 2 * len(old_states))
            self.hidden_states = hidden_states.new_zeros(slot_count, *hidden_states.shape[1:], dtype=old_states.dtype)
            if len(old_states):
                self.hidden_states[: len(old_states)] = old_states
        self.hidden_states[start:end] = hidden_states
        self._slot_by_row[rows] = np.arange(start, end)
        self.rows = np.concatenate([self.rows, rows])

    def get_consistency_slots(self, rows: np.ndarray) -> np.ndarray:
        """Return indices into `hidden_states`, int32 [batch, depths + NUM_NEGATIVES], for the consistency loss.

        The first are those of `rows`, [batch, depths], where a row of -1 gets the zero slot. The negatives follow:
        the positions just before and after the unroll. These share its slowly changing features, such as the score,
        so the model must represent moving objects to distinguish them.
        """
        slots = np.where(rows >= 0, self._slot_by_row[rows], 0)
        depth_count = rows.shape[1]
        negative_offsets = np.r_[-NUM_NEGATIVES // 2 : 0, depth_count : depth_count + NUM_NEGATIVES // 2]
        negative_slots = 1 + (slots[:, :1] - 1 + negative_offsets) % len(self)
        return np.concatenate([slots, negative_slots], 1, dtype=np.int32)

    def state_dict(self) -> Arrays:
        """Return the cached rows and their hidden states, or an empty dict if there are none."""
        if not len(self):
            return {}
        return {"rows": self.rows, "latents": self.hidden_states[1 : 1 + len(self)].cpu().numpy()}
