"""A sum tree for prioritised replay, which samples rows in proportion to their weights in logarithmic time."""

import numpy as np

from muzero.jit import kernel


@kernel
def _set_leaf_weights(sums: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
    for i in range(len(rows)):
        node = len(sums) // 2 + rows[i]
        sums[node] = weights[i]
        while node > 1:
            node //= 2
            sums[node] = sums[2 * node] + sums[2 * node + 1]


@kernel
def _find_prefix_sum_rows(sums: np.ndarray, fractions: np.ndarray, rows: np.ndarray) -> None:
    """Fill `rows` with the leaf at which the cumulative weight reaches each of `fractions` of the total."""
    for i in range(len(rows)):
        node = 1
        remaining_weight = fractions[i] * sums[1]
        while node < len(sums) // 2:
            node *= 2
            # The second condition keeps rounding errors from selecting a row of weight 0.
            if remaining_weight >= sums[node] and sums[node + 1] > 0:
                remaining_weight -= sums[node]
                node += 1
        rows[i] = node - len(sums) // 2


class SumTree:
    """A binary tree in an array. Node n is the sum of nodes 2n and 2n + 1, and the second half holds the weights."""

    def __init__(self, row_count: int) -> None:
        self._sums = np.zeros(2 * row_count)
        self.weights = self._sums[row_count:]

    @property
    def total_weight(self) -> float:
        return float(self._sums[1])

    def set_weights(self, rows: np.ndarray, weights: np.ndarray) -> None:
        """Assign `weights` to `rows`, and update the sums above them."""
        _set_leaf_weights(self._sums, rows, weights.astype(np.float64))

    def sample_rows(self, sample_count: int, generator: np.random.Generator) -> np.ndarray:
        """Sample rows with replacement, in proportion to their weights."""
        rows = np.empty(sample_count, np.int64)
        _find_prefix_sum_rows(self._sums, generator.random(sample_count), rows)
        return rows
