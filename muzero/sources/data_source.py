"""The interface between the training loop and the data sources that fill its replay buffer."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from muzero.formats import ITERATION_STATS_FIELD_NAMES, Arrays, Json, rename_from_stored, rename_to_stored
from muzero.inference import FrozenNetwork
from muzero.replay import ReplayBuffer
from muzero.sources.metrics import MetricAccumulator


@dataclass
class IterationStats:
    """One rank's statistics for the iteration in progress. Checkpoints hold them, so a run can stop within one."""

    first_step: int  # the learner's step at the start of the iteration
    selfplay_step_count: int = 0  # self-play steps of the vector environment
    counts: Counter[str] = field(default_factory=Counter)  # increments of the fields of `TrainingTotals`
    metrics: MetricAccumulator = field(default_factory=MetricAccumulator)
    max_abs_target: float = 0.0  # the largest absolute value target or sum of rewards
    selfplay_seconds: float = 0.0
    reanalyse_seconds: float = 0.0
    warmup_seconds: float = 0.0  # of self-play with fewer than `replay.warmup` positions, over the whole run
    seconds: float = 0.0

    def to_json(self) -> Json:
        """Return the fields under their stored names, for a checkpoint's header."""
        return rename_to_stored(vars(self) | {"metrics": self.metrics.totals}, ITERATION_STATS_FIELD_NAMES)

    @classmethod
    def from_json(cls, stored: Json) -> "IterationStats":
        """Rebuild the statistics from the result of `to_json`."""
        fields = rename_from_stored(stored, ITERATION_STATS_FIELD_NAMES)
        return replace(cls(**fields), counts=Counter(fields["counts"]), metrics=MetricAccumulator(fields["metrics"]))


@dataclass(frozen=True)
class Iteration:
    """What one iteration of the training loop asks of the data sources on one rank."""

    index: int
    step: int  # the learner's update count
    stats: IterationStats  # which the sources add to
    network: FrozenNetwork | None = None  # with the target network's weights
    position_count: int = 0  # new positions to collect. 0 if the iteration's updates began before a resume
    sample_count: int = 0  # positions that the updates will sample. 0 in the same case
    max_env_steps: int = 2**62  # that remain of this rank's part of `train.env_steps`
    max_seconds: float = math.inf  # that remain of `train.minutes`, on the clock of `get_elapsed_seconds`
    max_warmup_seconds: float = math.inf  # the limit on `stats.warmup_seconds`
    get_elapsed_seconds: Callable[[], float] = float  # since the iteration began or was resumed
    is_stop_requested: Callable[[], bool] = bool
    show_warmup: Callable[[int, int], None] = lambda position_count, target_count: None


class DataSource(Protocol):
    """A source of positions or targets for the replay buffer: self-play, offline data or Reanalyse."""

    def fill_buffer(self, replay_buffer: ReplayBuffer, iteration: Iteration) -> None:
        """Add positions to `replay_buffer`, or refresh its targets.

        It may return early if a stop is requested. After the resume it is called again, for the remaining work.
        """

    def state_dict(self) -> Arrays:
        """Return what a checkpoint must hold for an exact resume."""

    def load_state_dict(self, state: Arrays) -> None:
        """Restore the result of `state_dict`."""
