"""Accumulating the means of metrics over steps, episodes and ranks."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from muzero.search import SearchResult

_PHASE_ENDS = (4, 16, 64)  # in moves
_PHASE_NAMES = ("moves_1_to_4", "moves_5_to_16", "moves_17_to_64", "moves_65_on")


@dataclass
class MetricAccumulator:
    """A sum and a count for each metric name, from which means can be merged across ranks."""

    totals: dict[str, tuple[float, int]] = field(default_factory=dict)

    def add_values(self, name: str, values: ArrayLike) -> None:
        """Add every element of `values` to the metric `name`."""
        array = np.asarray(values)
        self._add_total(name, float(array.sum()), array.size)

    def add_search_metrics(self, result: SearchResult, move_numbers: np.ndarray) -> None:
        """Add the statistics that reveal stalled learning, both overall and by the phase of the episode.

        `move_numbers` has the number of moves played before each root of `result`.
        """
        log_prior, log_policy = (np.log(np.maximum(probs, 1e-30)) for probs in (result.prior, result.policy))
        phase_indices = np.searchsorted(_PHASE_ENDS, move_numbers, side="right")
        statistics = {
            "policy_entropy": -(result.prior * log_prior).sum(axis=1),
            "kl": (result.policy * (log_policy - log_prior)).sum(axis=1),
            "abs_value": np.abs(result.value),
        }
        for name, values in statistics.items():
            self.add_values(f"search/{name}", values)
            for phase_index, phase_name in enumerate(_PHASE_NAMES):
                self.add_values(f"{name}/{phase_name}", values[phase_indices == phase_index])

    def _add_total(self, name: str, total: float, count: int) -> None:
        old_total, old_count = self.totals.get(name, (0.0, 0))
        self.totals[name] = old_total + total, old_count + count

    @staticmethod
    def compute_means(accumulators: Iterable["MetricAccumulator"]) -> dict[str, float]:
        """Return the mean of each metric over all `accumulators`. A metric without values is omitted."""
        merged = MetricAccumulator()
        for accumulator in accumulators:
            for name, (total, count) in accumulator.totals.items():
                merged._add_total(name, total, count)
        return {name: total / count for name, (total, count) in merged.totals.items() if count}
