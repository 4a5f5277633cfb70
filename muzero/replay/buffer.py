"""The replay buffer: a ring buffer of positions, with optional priorities."""

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from muzero.envs import EnvironmentSpec
from muzero.envs.symmetry import get_symmetry_table
from muzero.formats import Arrays
from muzero.replay import augment
from muzero.replay.column_storage import ColumnStorage
from muzero.replay.frames import FrameReader
from muzero.replay.priorities import SumTree
from muzero.replay.reanalysed_cache import ReanalysedCache
from muzero.replay.settings import ReplaySettings
from muzero.replay.trajectory import NO_ACTION, make_position_dtype, split_columns
from muzero.storage import add_key_prefix, select_by_key_prefix

_MIN_PRIORITY = 1e-3


class ReplayBuffer:
    """A ring buffer of positions, which stores each frame once.

    A position's *index* counts the positions that were added before it. Index n is stored in *row* n % capacity.
    The *window* is the range of the newest indices, which may be sampled.
    """

    def __init__(self, settings: ReplaySettings, spec: EnvironmentSpec) -> None:
        self.settings = settings
        self.spec = spec
        capacity = settings.capacity
        columns = split_columns(np.zeros(1, make_position_dtype(spec)))
        columns["previous"] = np.zeros(1, np.int64)  # the predecessor's index, or -1 at the start of an episode
        columns["successor"] = np.zeros(1, np.int64)  # a row, or -1. The successor is newer, so it is evicted later
        columns["priority"] = np.zeros(1)  # the row's weight in `priority_tree`
        columns["trace_cut_weight"] = np.zeros(1, np.float32)  # see `targets.TransitionColumns`
        self.storage = ColumnStorage(capacity, columns)
        self.reanalysed_cache = ReanalysedCache(capacity)
        self.set_device(torch.device("cpu"), mirrored=False)
        self.priority_tree = SumTree(capacity) if settings.priority_alpha else None
        self.added_count = 0
        self.evicted_count = 0  # positions played before index 0, which count towards the size of the window
        self.oldest_index = 0  # the start of the window
        self._max_link_distance = 0  # the largest difference so far between a position's index and its predecessor's
        self.reanalyse_cursor = 0  # the next index to reanalyse
        self._initial_priority = 1.0  # of new positions

    def __len__(self) -> int:
        return min(self.added_count, self.settings.capacity)

    def set_device(self, device: torch.device, mirrored: bool) -> None:
        """Set the device on which batches are assembled. If `mirrored`, it keeps a copy of all frames."""
        self.placement = device, mirrored
        self.reanalysed_cache.hidden_states = self.reanalysed_cache.hidden_states.to(device)
        self.frame_reader = FrameReader(self.storage["frame"], self.spec, device if mirrored else None)
        self.symmetry_tables: Tensor | None = None
        if self.spec.symmetric and self.settings.symmetries:
            permutations = get_symmetry_table(self.spec.frame_spec.shape[0])
            self.symmetry_tables = augment.make_symmetry_tables(permutations, device)

    def add_trajectory(self, trajectory: np.ndarray, previous_index: int = -1) -> int:
        """Store consecutive positions, and return the index of the last one.

        To continue the episode, pass that result as `previous_index`. The default, -1, starts a new episode.
        """
        previous_indices = np.r_[previous_index, self.added_count + np.arange(len(trajectory) - 1)]
        return int(self.add_positions(trajectory, previous_indices)[-1])

    def add_positions(self, positions: np.ndarray, previous_indices: np.ndarray) -> np.ndarray:
        """Store `positions`, from `make_transitions`, and return their indices.

        `previous_indices` has the index of each position's predecessor, or -1 at the start of an episode.
        """
        settings = self.settings
        self.reanalysed_cache.clear()
        indices = self.added_count + np.arange(len(positions))
        rows = indices % settings.capacity
        has_action = positions["action"] != NO_ACTION
        self.added_count += len(positions)
        self.storage.write_rows(
            rows, **split_columns(positions), previous=previous_indices, successor=-1, trace_cut_weight=0
        )
        is_linked = self._is_stored(previous_indices) & has_action
        self.storage.write_rows(previous_indices[is_linked] % settings.capacity, successor=rows[is_linked])

        link_distances = indices - previous_indices
        self._max_link_distance = int(link_distances.max(initial=self._max_link_distance, where=previous_indices >= 0))
        # A truncation adds rows without actions, and the window must extend past them.
        window_size = max(
            settings.warmup, int(settings.window * (self.evicted_count + self.added_count)), self._max_link_distance + 1
        )
        # The oldest rows are used only as history in the frame stacks of later rows.
        history_row_count = self._max_link_distance * (self.spec.frames - 1)
        window_size = min(window_size, settings.capacity - history_row_count)
        oldest_index = max(self.oldest_index, self.added_count - window_size)
        if self.priority_tree:
            expired_rows = np.arange(self.oldest_index, oldest_index) % settings.capacity
            self._set_priorities(expired_rows, np.zeros(len(expired_rows)))
            can_be_sampled = has_action & (indices >= oldest_index)
            self._set_priorities(rows, np.where(can_be_sampled, self._initial_priority**settings.priority_alpha, 0.0))
        self.oldest_index = oldest_index
        return indices

    def _is_stored(self, indices: np.ndarray) -> np.ndarray:
        return indices >= self.added_count - len(self)

    def get_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of the position that each of `rows` currently holds."""
        return self.added_count - 1 - (self.added_count - 1 - rows) % self.settings.capacity

    def sample_rows(
        self, sample_count: int, generator: np.random.Generator, progress: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample rows with replacement, and return them with their unnormalised importance weights.

        The rows come from `reanalysed_cache` unless it is empty. `progress`, the fraction of the training budget that
        has been used, anneals the exponent of the weights from `settings.priority_beta` to 1.
        """
        cache = self.reanalysed_cache
        if self.priority_tree:
            if cache:
                weights = self.priority_tree.weights[cache.rows]
                rows = generator.choice(cache.rows, sample_count, p=weights / weights.sum())
            else:
                rows = self.priority_tree.sample_rows(sample_count, generator)
            beta = self.settings.priority_beta + (1 - self.settings.priority_beta) * progress
            # A single buffer for all ranks would sample from this shard in proportion to its total weight.
            return rows, self.priority_tree.total_weight * self.priority_tree.weights[rows] ** -beta
        if cache:
            return cache.rows[generator.integers(len(cache), size=sample_count)], np.ones(sample_count)
        return self.sample_uniform_rows(sample_count, generator), np.ones(sample_count)

    def sample_uniform_rows(self, sample_count: int, generator: np.random.Generator) -> np.ndarray:
        """Sample rows uniformly from the window, rejecting those without an action."""
        rows = np.empty(sample_count, np.int64)
        pending_samples = np.arange(sample_count)
        while len(pending_samples):
            indices = generator.integers(self.oldest_index, self.added_count, len(pending_samples))
            rows[pending_samples] = indices % self.settings.capacity
            pending_samples = pending_samples[self.storage["action"][rows[pending_samples]] == NO_ACTION]
        return rows

    def get_stack_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows of the frame stack of each of `rows`, as [rows, frames], oldest first.

        An episode's first frame is repeated in place of the frames before it.
        """
        stack_rows = [rows]
        for _ in range(self.spec.frames - 1):
            previous_indices = self.storage["previous"][stack_rows[-1]]
            stack_rows.append(
                np.where(previous_indices >= 0, previous_indices % self.settings.capacity, stack_rows[-1])
            )
        return np.stack(stack_rows[::-1], axis=1)

    def read_frames(self, references: np.ndarray) -> Tensor:
        """Return, on the buffer's device, the observations for `references` from `get_observations`."""
        device, _ = self.placement
        return self.frame_reader.read_frames(torch.from_numpy(references).to(device))

    def get_evenly_spaced_frames(self, frame_count: int) -> np.ndarray:
        """Return `frame_count` single frames, evenly spaced over all stored rows."""
        rows = np.linspace(0, len(self) - 1, frame_count, dtype=np.int64)[:, None]
        return self.read_frames(self.frame_reader.make_references(rows, self.added_count)).cpu().numpy()

    @property
    def window_size(self) -> int:
        """The number of positions in the window."""
        return self.added_count - self.oldest_index

    def get_observations(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return references to the actor's observations at the positions `indices`, and their legal action masks."""
        rows = indices % self.settings.capacity
        legal_action_mask = np.unpackbits(self.storage["legal"][rows], axis=1, count=self.spec.actions).view(bool)
        return self.frame_reader.make_references(self.get_stack_rows(rows), self.added_count), legal_action_mask

    def update_targets(self, indices: np.ndarray, bootstrap_values: np.ndarray, **columns: np.ndarray) -> None:
        """Replace the stored targets of positions, as Reanalyse does. Evicted positions are ignored.

        Args:
            indices: int64 [positions].
            bootstrap_values: [positions], the values from which the positions' predecessors bootstrap.
            columns: Optionally a new `policy`, [positions, actions], and a new search `value`, [positions].
        """
        is_stored = self._is_stored(indices)
        rows = indices[is_stored] % self.settings.capacity
        self.storage.write_rows(rows, **{name: values[is_stored] for name, values in columns.items()})
        if "policy" in columns and self.settings.doubt_below:
            self._update_trace_cut_weights(rows, columns["policy"][is_stored])
        previous_indices = self.storage["previous"][rows]
        is_linked = self._is_stored(previous_indices)
        previous_rows = previous_indices[is_linked] % self.settings.capacity
        self.storage.write_rows(previous_rows, next_value=bootstrap_values[is_stored][is_linked])

    def _update_trace_cut_weights(self, rows: np.ndarray, policy: np.ndarray) -> None:
        """Cut the trace where `policy` gives the played action less than `doubt_below` of the maximum probability."""
        action_space = self.spec.action_space
        played_probs = action_space.gather_entries(policy, np.maximum(0, self.storage["action"][rows]))
        probability_ratios = (played_probs / np.maximum.reduceat(policy, action_space.factor_offsets, 1)).mean(1)
        self.storage.write_rows(
            rows, trace_cut_weight=1 - np.minimum(1, probability_ratios / self.settings.doubt_below)
        )

    def update_priorities(self, indices: np.ndarray, value_errors: np.ndarray) -> None:
        """Set the priorities of the positions `indices` to their `value_errors`, unless they have left the window.

        Positions that are added afterwards get the largest of these priorities.
        """
        is_in_window = indices >= self.oldest_index
        if self.priority_tree and is_in_window.any():
            priorities = np.maximum(value_errors[is_in_window], _MIN_PRIORITY)
            rows = indices[is_in_window] % self.settings.capacity
            self._set_priorities(rows, priorities**self.settings.priority_alpha)
            self._initial_priority = float(priorities.max())

    def _set_priorities(self, rows: np.ndarray, weights: np.ndarray) -> None:
        assert self.priority_tree
        self.storage.write_rows(rows, priority=weights)
        self.priority_tree.set_weights(rows, weights)

    # The attribute for each counter's stored name.
    _COUNTER_ATTRIBUTES: ClassVar = {
        "added": "added_count",
        "forgotten": "evicted_count",
        "oldest": "oldest_index",
        "gap": "_max_link_distance",
        "swept": "reanalyse_cursor",
        "new_priority": "_initial_priority",
    }

    def state_dict(self) -> Arrays:
        """Return the buffer's state except for `storage`, which is saved in blocks."""
        state = {name: np.array(getattr(self, attribute)) for name, attribute in self._COUNTER_ATTRIBUTES.items()}
        state["capacity"] = np.array(self.settings.capacity)
        return state | add_key_prefix("pool", self.reanalysed_cache.state_dict())

    @classmethod
    def from_state_dict(
        cls, settings: ReplaySettings, spec: EnvironmentSpec, state: Arrays, blocks: Iterable[tuple[str, Arrays | None]]
    ) -> "ReplayBuffer":
        """Restore a buffer, with its stored capacity, from its `state_dict` and the named `blocks` of its storage.

        None marks a lost block. The result is then valid only as input to `reshard_buffer`, which drops those rows.
        """
        capacity = int(state["capacity"])
        buffer = cls(replace(settings, capacity=capacity, warmup=min(settings.warmup, capacity)), spec)
        for name, attribute in cls._COUNTER_ATTRIBUTES.items():
            setattr(buffer, attribute, state[name].item())
        for name, block in blocks:
            buffer.storage.load_block(name, block)
        if cache_state := select_by_key_prefix("pool", state):
            buffer.reanalysed_cache.add_rows(cache_state["rows"], torch.tensor(cache_state["latents"]))
        if buffer.priority_tree:
            buffer.priority_tree.set_weights(np.arange(len(buffer)), buffer.storage["priority"][: len(buffer)])
        return buffer
