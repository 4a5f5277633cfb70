"""Offline data as a source for the replay buffer, as in MuZero Unplugged (Schrittwieser et al. 2021)."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from torch import Tensor

from muzero import rng
from muzero.errors import UserError
from muzero.formats import Arrays
from muzero.replay import NO_ACTION, ReplayBuffer
from muzero.settings import Settings, make_range_field
from muzero.sources.data_source import Iteration

DEFAULT_MIN_SUPPORT = 0.1
_MAX_CAUSE_COUNT = 10  # causes of rejection that a summary lists
_MAX_EXAMPLE_COUNT = 3  # names that it lists for each cause


@dataclass(frozen=True)
class DataSettings(Settings):
    records: str | None = None
    """Offline data for two players: [recorded play](own-problem.md#recorded-play) as SGF."""
    episodes: str | None = None
    """Offline data for one player: [recorded play](own-problem.md#recorded-play) as a Minari dataset."""
    share: float = make_range_field(1.0, 0.01, 1)
    """The offline fraction of the positions that enter the replay buffer. Self-play supplies the rest."""
    # A new run sets it to DEFAULT_MIN_SUPPORT. It is None in a run that was stored without it.
    min_support: float | None = make_range_field(None, 0, 1)
    """MuZero on `data.episodes` alone: search considers an action only if the behaviour policy's predicted probability
    for it is at least this fraction of the most probable action's. 0 allows all actions, and 1 imitates."""

    @property
    def name(self) -> str | None:
        """The path or id of the offline dataset, or None if the run has none."""
        return self.records or self.episodes


@dataclass
class RejectionLog:
    """The names of the trajectories that cannot be used, grouped by cause."""

    names_by_cause: dict[str, list[str]] = field(default_factory=dict)

    def add_rejection(self, name: str, cause: str) -> None:
        self.names_by_cause.setdefault(cause, []).append(name)

    def format_lines(self) -> list[str]:
        """Return a line for each of the most frequent causes, with its count and example names."""
        counts = Counter({cause: len(names) for cause, names in self.names_by_cause.items()}).most_common()
        lines = []
        for cause, count in counts[:_MAX_CAUSE_COUNT]:
            examples = ", ".join(self.names_by_cause[cause][:_MAX_EXAMPLE_COUNT])
            if count > _MAX_EXAMPLE_COUNT:
                examples += " and others"
            lines.append(f"  {count:,} left out, since {cause.rstrip('.')}: {examples}")
        if len(counts) > _MAX_CAUSE_COUNT:
            remaining_count = sum(count for _, count in counts[_MAX_CAUSE_COUNT:])
            lines.append(f"  {remaining_count:,} left out for other causes")
        return lines


class TrajectoryDataset(Protocol):
    """Recorded trajectories, whose policy targets are the actions that were played."""

    def __len__(self) -> int: ...

    def get_trajectory(self, index: int) -> np.ndarray:
        """Return the positions of trajectory `index`, as `muzero.replay.make_transitions` lays them out."""


class OfflineDataset(TrajectoryDataset, Protocol):
    """The usable trajectories of a user's dataset, and the log of those that were rejected."""

    rejections: RejectionLog


def summarize_dataset(dataset: OfflineDataset, name: str) -> str:
    """Return the size and the rejections of the dataset called `name`, as text. Raise `UserError` if it is empty."""
    rejection_lines = dataset.rejections.format_lines()
    if not len(dataset):
        raise UserError("\n".join([f"{name} holds no game that this run can use.", *rejection_lines]))
    return "\n".join([f"Learning from {len(dataset):,} game(s) in {name}.", *rejection_lines])


class OfflineDataSource:
    """Feeds one rank's shard of `dataset` to the replay buffer, reshuffled in each epoch.

    `fraction` is the part of each iteration's new positions that it supplies.
    """

    def __init__(
        self, dataset: TrajectoryDataset, fraction: float, rank: int, world_size: int, rng_key: np.ndarray
    ) -> None:
        self.fraction = fraction
        self._dataset = dataset
        self._rng_key = rng_key
        self._local_indices: Sequence[int] = range(rank % len(dataset), len(dataset), world_size)
        # The trajectories consumed, the positions that remain to be added, and the last iteration that was filled.
        self._counters = np.array([0, 0, -1])

    def iterate_trajectories(self, consumed_count: int) -> Iterator[np.ndarray]:
        """Yield this rank's trajectories endlessly, skipping the first `consumed_count`."""
        first_epoch, start = divmod(consumed_count, len(self._local_indices))
        for epoch in itertools.count(first_epoch):
            order = np.random.default_rng(rng.derive_keys(self._rng_key, epoch)).permutation(self._local_indices)
            for index in order[start:].tolist():
                yield fill_returns(self._dataset.get_trajectory(index))
            start = 0

    def fill_buffer(self, replay_buffer: ReplayBuffer, iteration: Iteration) -> None:
        """Add this source's fraction of the iteration's new positions."""
        assert iteration.network is not None
        self.add_trajectories(replay_buffer, iteration.position_count, iteration.index, iteration.network.predict_value)

    def add_trajectories(
        self,
        replay_buffer: ReplayBuffer,
        position_count: int,
        iteration_index: int,
        predict_value: Callable[[Tensor], np.ndarray],
    ) -> None:
        """Add whole trajectories until they cover `fraction` of `position_count`. Any excess carries over.

        Args:
            replay_buffer: If it is empty, it gets at least `fraction` of `replay.warmup` positions.
            position_count: The iteration's new positions, from all sources.
            iteration_index: A second call for the same iteration, after a resume, adds nothing.
            predict_value: Maps observations to the bootstrap values of truncated trajectories.
        """
        consumed_count, remaining_position_count, last_iteration_index = self._counters.tolist()
        if last_iteration_index == iteration_index and len(replay_buffer):
            return
        remaining_position_count += round(self.fraction * position_count)
        if not len(replay_buffer):
            warmup_count = math.ceil(self.fraction * replay_buffer.settings.warmup)
            remaining_position_count = max(remaining_position_count, warmup_count)
        trajectories = self.iterate_trajectories(consumed_count)
        while remaining_position_count > 0:
            trajectory = next(trajectories)[: replay_buffer.settings.capacity // 2]
            last_index = np.array([replay_buffer.add_trajectory(trajectory)])
            if trajectory["discount"][-1] or trajectory["action"][-1] == NO_ACTION:  # truncated
                frame_references, _ = replay_buffer.get_observations(last_index)
                replay_buffer.update_targets(last_index, predict_value(replay_buffer.read_frames(frame_references)))
            consumed_count += 1
            remaining_position_count -= len(trajectory)
        self._counters[:] = consumed_count, remaining_position_count, iteration_index

    def state_dict(self) -> Arrays:
        return {"counters": self._counters}

    def load_state_dict(self, state: Arrays) -> None:
        """Restore the counters. `state` is empty if the run had no offline data before this resume."""
        if state:
            self._counters[:] = state["counters"]


def fill_returns(trajectory: np.ndarray) -> np.ndarray:
    """Set the values of `trajectory` in place to its Monte Carlo returns, until Reanalyse replaces them. Return it."""
    returns = [0.0]
    for reward, discount, action in reversed(trajectory[["reward", "discount", "action"]].tolist()):
        returns.append(0.0 if action == NO_ACTION else reward + discount * returns[-1])
    trajectory["value"] = returns[:0:-1]
    trajectory["next_value"] = returns[-2::-1]
    return trajectory
