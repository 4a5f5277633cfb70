"""The training loop: the paper's `run_selfplay` and `train_network`, which here alternate on each rank.

    while the budget is not spent:                  # one iteration, which is one Lightning epoch
        # 1. Collect data: `on_train_epoch_start`
        for source in data_sources:                 # offline data, self-play (`Actor.step_envs`), Reanalyse
            source.fill_buffer(replay_buffer)       # with the target network, `Learner.ema_network`

        # 2. Update the weights: Lightning iterates over `__iter__`
        for _ in range(update_count):
            batch = sample_batch(replay_buffer)     # with `compute_value_targets`, the paper's `make_target`
            learner.training_step(batch)            # the paper's `update_weights`
            learner.on_train_batch_end()            # the target network's EMA update

        # 3. Log, evaluate and save: `on_train_epoch_end`

Each rank has its own actor and replay buffer, and the learners average their gradients. Ranks decide to save or stop
only from values that they have exchanged, so they always decide alike.

The other classes:
    SelfPlayLoop     fills in this loop's abstract methods for MuZero and AlphaZero
    TrainingState    one rank's learner, data sources, replay buffers and counters
    Communicator     collective operations between the ranks
    RunWriter        the loop's outputs: metrics, snapshots and checkpoints
    Checkpointer     writes a `TrainingState` to a checkpoint's files, and restores it
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from time import perf_counter

import lightning
import numpy as np

from muzero.acceleration import execution_mode
from muzero.errors import MuZeroError
from muzero.formats import Arrays
from muzero.replay import HostBatch, ReplayBuffer
from muzero.sources import DataSource, Iteration
from muzero.training.distributed import Communicator
from muzero.training.learner import Learner
from muzero.training.run_writer import SupportsCheckpointing

_POLL_INTERVAL_SECONDS = 2  # of updates, between two checks of the other ranks for a stop request


class TrainingLoop[Summary](lightning.Callback, ABC):
    """Alternates between collecting data and `update_count` updates of `learner`.

    It is both a callback and the data loader of Lightning's Trainer. A `Summary` is one rank's report of an iteration.
    """

    config_section = "train"  # the section that has the learning rate, for error messages
    can_pause_between_updates = True

    def __init__(
        self, learner: Learner, communicator: Communicator, writer: SupportsCheckpointing, update_count: int
    ) -> None:
        self.learner = learner
        self.communicator = communicator
        self.update_count = update_count
        self._writer = writer
        self.is_paused = False  # whether a signal has stopped the run within an iteration
        self._updates_per_poll = 1
        self._initial_setup_seconds: float | None = execution_mode.setup_seconds  # None after the first iteration

    def on_train_epoch_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Phase 1: let each data source fill the replay buffer."""
        self._start_time = perf_counter()
        self._start_step = self.learner.step
        replay_buffer, data_sources, iteration = self.begin_iteration()
        for source in data_sources:
            source.fill_buffer(replay_buffer, iteration)
        self._synchronize_ranks()
        if not self.is_paused:
            self.prepare_updates()

    def __iter__(self) -> Iterator[HostBatch]:
        """Phase 2: yield a batch for each remaining update. Lightning passes it to `Learner.training_step`."""
        for update_index in range(self.update_count - self.learner.step % self.update_count):
            is_poll_due = update_index > 0 and update_index % self._updates_per_poll == 0
            if is_poll_due and self.can_pause_between_updates and self.learner.progress < 1:
                self._synchronize_ranks()
            if self.is_paused or self.learner.progress >= 1:
                return
            yield self.sample_batch()

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Phase 3: gather every rank's summary, then log, evaluate and save."""
        learner = self.learner
        update_log = learner.pop_update_log()
        is_finite = learner.has_finite_weights() and all(np.isfinite(rows).all() for rows in update_log.values())
        summary = self.summarize_iteration(update_log) if is_finite else None
        local_report = (summary, self.get_elapsed_seconds(), self._writer.is_checkpoint_due())
        summaries, rank_seconds, checkpoint_votes = zip(*self.communicator.all_gather(local_report), strict=True)
        self._initial_setup_seconds = None
        if None in summaries:
            raise MuZeroError(
                f"training diverged before step {learner.step}: the loss or the weights are not finite. "
                f"The last checkpoint is intact. A lower {self.config_section}.learning_rate may help."
            )
        if self.is_paused:
            self._writer.save_checkpoint()
            trainer.should_stop = True
        else:
            updates_per_second = (learner.step - self._start_step) / max(rank_seconds)
            self._updates_per_poll = max(1, int(_POLL_INTERVAL_SECONDS * updates_per_second))
            trainer.should_stop |= not self.finish_iteration(summaries, any(checkpoint_votes))

    @abstractmethod
    def begin_iteration(self) -> tuple[ReplayBuffer, Sequence[DataSource], Iteration]:
        """Return the iteration's replay buffer, the sources that still have to fill it, and what is asked of them."""

    def prepare_updates(self) -> None:
        """Run between phases 1 and 2, once every rank has its data, unless the run is stopping."""

    @abstractmethod
    def sample_batch(self) -> HostBatch:
        """Return the batch for the learner's current step."""

    @abstractmethod
    def summarize_iteration(self, update_log: Arrays) -> Summary:
        """Return this rank's summary, given one row for each update. The iteration is unfinished if `is_paused`."""

    @abstractmethod
    def finish_iteration(self, summaries: Sequence[Summary], is_checkpoint_due: bool) -> bool:
        """Conclude an iteration from the summaries of all ranks, and return whether training continues."""

    def __len__(self) -> int:
        """Return the updates in an iteration. Without it, Lightning would prefetch a batch from an empty buffer."""
        return self.update_count

    def get_elapsed_seconds(self) -> float:
        """Return the time since the iteration began or was resumed. In the first, compilation counts as start-up."""
        seconds = perf_counter() - self._start_time
        if self._initial_setup_seconds is not None:
            seconds -= execution_mode.setup_seconds - self._initial_setup_seconds
        return seconds

    def _synchronize_ranks(self) -> None:
        """Pause if any rank has been asked to stop, and run eagerly if any rank's self-check has failed."""
        self.is_paused = self.communicator.synchronize_stop_request()
        for reason in filter(None, self.communicator.all_gather(execution_mode.fallback_reason)):
            execution_mode.fall_back(reason)
