"""The `TrainingLoop` of an AlphaGo stage, whose checkpoint is a single file.

Each iteration has its own replay buffer, which is a function of the iteration's index and the weights. No checkpoint
therefore stores one.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.envs import EnvironmentSpec
from muzero.formats import Arrays
from muzero.messages import log_rank_zero
from muzero.replay import HostBatch, ReplayBuffer, ReplaySettings, sample_batch
from muzero.runtime.ranks import RankContext
from muzero.sources import DataSource, Iteration, IterationStats
from muzero.storage import load_arrays, save_arrays
from muzero.training.learner import Learner
from muzero.training.training_loop import TrainingLoop

_CHECKPOINT_INTERVAL_SECONDS = 60


class StageData(NamedTuple):
    """The training data of a stage."""

    spec: EnvironmentSpec
    updates_per_iteration: int
    # Given the learner and the RNG key of its current iteration, returns that iteration's transitions.
    generate_transitions: Callable[[Learner, np.ndarray], np.ndarray]
    # On-policy data is not augmented, and cannot be regenerated once an update has changed the weights.
    on_policy: bool = False


class _PrecomputedSource(NamedTuple):
    """A data source for transitions that are generated in advance, since their count sets the buffer's capacity."""

    transitions: np.ndarray

    def fill_buffer(self, replay_buffer: ReplayBuffer, iteration: Iteration) -> None:
        replay_buffer.add_trajectory(self.transitions)

    def state_dict(self) -> Arrays:
        return {}

    def load_state_dict(self, state: Arrays) -> None:
        pass


class StageLoop(TrainingLoop[float]):
    """Trains the stage `stage_name`, from `checkpoint_path` if that exists. A rank's summary is its training time."""

    def __init__(
        self,
        stage_name: str,
        learner: Learner,
        stage_data: StageData,
        rank_context: RankContext,
        checkpoint_path: Path,
        rng_key: np.ndarray,
    ) -> None:
        super().__init__(learner, rank_context, self, stage_data.updates_per_iteration)
        self.config_section = stage_name
        self.can_pause_between_updates = not stage_data.on_policy
        self._stage_data = stage_data
        self._device = rank_context.device
        self._checkpoint_path = checkpoint_path
        self._rng_key = rng_key
        self._losses: list[float] = []  # since the last checkpoint
        self._last_save_time = perf_counter()
        if checkpoint_path.exists():
            arrays, header = load_arrays(checkpoint_path)
            learner.restore_state(arrays)
            learner.step, learner.seconds = header["step"], header["seconds"]

    def begin_iteration(self) -> tuple[ReplayBuffer, Sequence[DataSource], Iteration]:
        stage_data = self._stage_data
        first_step = self.learner.step - self.learner.step % self.update_count
        iteration_key = rng.derive_keys(self._rng_key, rng.SELFPLAY, first_step)
        transitions = stage_data.generate_transitions(self.learner, iteration_key)
        capacity = max(1000, len(transitions))
        replay_settings = ReplaySettings(capacity, 1, window=1, symmetries=not stage_data.on_policy)
        self._replay_buffer = ReplayBuffer(replay_settings, stage_data.spec)
        self._replay_buffer.set_device(self._device, mirrored=False)
        iteration = Iteration(first_step // self.update_count, self.learner.step, IterationStats(first_step))
        return self._replay_buffer, [_PrecomputedSource(transitions)], iteration

    def sample_batch(self) -> HostBatch:
        generator = np.random.default_rng(rng.derive_keys(self._rng_key, rng.REPLAY, self.learner.step))
        return sample_batch(self._replay_buffer, self.learner.settings.batch_size, 0, generator)

    def summarize_iteration(self, update_log: Arrays) -> float:
        self._losses.extend(update_log.get("total", ()))
        self.learner.seconds += self.get_elapsed_seconds()
        return self.learner.seconds

    def finish_iteration(self, summaries: Sequence[float], is_checkpoint_due: bool) -> bool:
        self.learner.seconds = max(summaries)
        should_stop = self.communicator.synchronize_stop_request() or self.learner.progress >= 1
        if should_stop or is_checkpoint_due:
            self.save_checkpoint()
        return not should_stop

    def is_checkpoint_due(self) -> bool:
        """Return whether the checkpoint interval has elapsed on this rank."""
        return perf_counter() - self._last_save_time > _CHECKPOINT_INTERVAL_SECONDS

    def save_checkpoint(self) -> None:
        """Write the learner's state on rank 0, and log the mean loss since the last checkpoint."""
        learner = self.learner
        if self.communicator.rank == 0:
            save_arrays(self._checkpoint_path, learner.export_state(), step=learner.step, seconds=learner.seconds)
        if self._losses:
            log_rank_zero(
                f"{self.config_section}: {learner.progress:4.0%}, step {learner.step}, loss {np.mean(self._losses):.3f}"
            )
        self._losses = []
        self._last_save_time = perf_counter()
