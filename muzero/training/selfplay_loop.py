"""The `TrainingLoop` of MuZero and AlphaZero: self-play, Reanalyse and updates, with periodic evaluations.

A signal pauses the run between two environment steps, Reanalyse batches or updates. A resume continues from there.
"""

import math
from collections import Counter
from collections.abc import Sequence

import lightning
import numpy as np
import torch
from torch import Tensor

from muzero import rng
from muzero.errors import UserError
from muzero.formats import Arrays, Json
from muzero.replay import HostBatch, ReplayBuffer, sample_batch
from muzero.sources import DataSource, Iteration, IterationStats, MetricAccumulator
from muzero.training import normalization
from muzero.training.evaluation import EvaluationResult, get_evaluation_score
from muzero.training.run_writer import RunWriter
from muzero.training.training_loop import TrainingLoop
from muzero.training.training_state import TrainingState


class SelfPlayLoop(TrainingLoop[IterationStats]):
    """Trains the components in `state`, and sends checkpoints, snapshots and metrics to `run_writer`."""

    def __init__(self, state: TrainingState, run_writer: RunWriter) -> None:
        selfplay, train = state.actor.settings, state.learner.settings
        update_count = max(1, round(selfplay.games * selfplay.moves * train.replay_ratio / train.batch_size))
        super().__init__(state.learner, state.communicator, run_writer, update_count)
        self._state = state
        self._run_writer = run_writer
        self._callback_metrics: dict[str, Tensor] | None = None  # where a user's callbacks read the latest metrics

    def begin_iteration(self) -> tuple[ReplayBuffer, Sequence[DataSource], Iteration]:
        state, learner = self._state, self.learner
        stats = state.iteration_stats
        state.actor.is_warming_up = learner.step == 0 and not learner.settings.init
        if learner.step == stats.first_step:  # `max_abs_target` is still the previous iteration's, over all ranks
            normalization.rescale_value_support(state.networks, stats.max_abs_target, learner.progress)
            stats.max_abs_target = 0.0
        iteration_index = learner.step // self.update_count
        self._initial_env_steps = stats.counts["env_steps"]
        if learner.step != stats.first_step and len(state.replay_buffer):  # resumed between two updates
            return state.replay_buffer, (), Iteration(iteration_index, learner.step, stats)

        # An earlier budget may have ended after this iteration's data was collected.
        needs_data = learner.step % self.update_count == 0
        if needs_data and not stats.selfplay_step_count and len(state.replay_buffer):
            self._advance_curriculum(iteration_index)
        selfplay_source, replay_buffer, reanalyser = state.active_stages[state.stage]
        actor = selfplay_source.actor
        target_network = learner.ema_network
        if state.gate:
            target_network = state.gate.select_network(
                target_network, stats.first_step, actor.env.settings, self.communicator, stats.metrics
            )
        actor.agent.network.load_weights(target_network)  # Reanalyse shares this copy
        iteration = Iteration(
            index=iteration_index,
            step=learner.step,
            stats=stats,
            network=actor.agent.network,
            position_count=actor.settings.games * actor.settings.moves if needs_data else 0,
            sample_count=self.update_count * learner.settings.batch_size if needs_data else 0,
            max_env_steps=state.get_remaining_env_steps(),
            max_seconds=learner.settings.max_seconds - learner.seconds - stats.seconds,
            max_warmup_seconds=learner.settings.max_warmup_seconds,
            get_elapsed_seconds=self.get_elapsed_seconds,
            is_stop_requested=lambda: self.communicator.is_stop_requested,
            show_warmup=self._run_writer.show_warmup,
        )
        data_sources: list[DataSource] = [selfplay_source, reanalyser]
        if state.offline_source:
            data_sources.insert(0, state.offline_source)
        return replay_buffer, data_sources, iteration

    def _advance_curriculum(self, iteration_index: int) -> None:
        """Activate the iteration's stages, unless `train.env_steps` leaves some rank without a step for a new one."""
        state = self._state
        max_env_steps = self.learner.settings.env_steps or math.inf
        if max_env_steps - state.totals.env_steps >= self.communicator.world_size:
            progress = max(self.learner.progress, state.totals.env_steps / max_env_steps)
            state.activate_stages(state.curriculum.select_stages(progress, iteration_index, state.active_stages.keys()))

    def prepare_updates(self) -> None:
        """Fit the normalisation of inputs and rewards to the collected data."""
        state = self._state
        if not len(state.replay_buffer):
            raise UserError(
                f"train.env_steps={self.learner.settings.env_steps} is spent, and rank {self.communicator.rank} "
                "has no game to learn from. Raise it, or use fewer ranks."
            )
        if self.learner.step == state.iteration_stats.first_step:
            normalization.fit_input_normalization(
                state.networks, state.replay_buffer, self.communicator, state.actor.is_warming_up
            )
            normalization.fit_reward_scale(state.networks, state.replay_buffer, self.communicator)
        self._background = self.learner.ema_network.representation.get_background()

    def sample_batch(self) -> HostBatch:
        state, learner = self._state, self.learner
        generator = np.random.default_rng(rng.derive_keys(state.seed, rng.REPLAY, self.communicator.rank, learner.step))
        host_batch = sample_batch(
            state.replay_buffer,
            learner.settings.batch_size,
            state.loss.unroll_steps,
            generator,
            learner.progress,
            state.loss.needs_target_states,
            self.communicator.all_reduce_mean,
            self._background,
        )
        targets = np.c_[host_batch.targets.value, host_batch.targets.reward.cumsum(1)]
        stats = state.iteration_stats
        stats.max_abs_target = max(stats.max_abs_target, float(np.abs(targets).max()))
        return host_batch

    def summarize_iteration(self, update_log: Arrays) -> IterationStats:
        state = self._state
        for name, rows in update_log.items():  # after a resume, `state.update_log` has the iteration's earlier rows
            state.update_log[name] = (
                np.concatenate([state.update_log[name], rows]) if name in state.update_log else rows
            )
        if not self.is_paused:
            self._consume_update_log()
        stats = state.iteration_stats
        state.local_env_steps += stats.counts["env_steps"] - self._initial_env_steps
        stats.seconds += self.get_elapsed_seconds()
        return stats

    def finish_iteration(self, summaries: Sequence[IterationStats], is_checkpoint_due: bool) -> bool:
        state, learner = self._state, self.learner
        evaluation_count = state.eval_settings.times
        previous_progress = learner.settings.get_progress(state.iteration_stats.first_step, learner.seconds)
        row = self._aggregate_stats(summaries)
        if int(learner.progress * evaluation_count) > int(previous_progress * evaluation_count):
            state.pending_metrics = row
            self._run_writer.save_checkpoint()  # first, so that no snapshot is ever ahead of the checkpoint
            return self.run_pending_evaluation()
        self._log_metrics(row, None)
        if is_checkpoint_due:
            self._run_writer.save_checkpoint()
        return True

    def run_pending_evaluation(self) -> bool:
        """Evaluate and log `pending_metrics`, if there are any, and return whether training continues."""
        state = self._state
        if state.pending_metrics:
            self._run_writer.save_snapshot()
            result = self._evaluate_target_network()
            if result is None:
                return False
            score = get_evaluation_score(result.metrics)
            if self.learner.settings.is_target_score_reached(score):
                state.reached_score = score
                state.pending_metrics["progress"] = 1.0
                self._run_writer.save_snapshot()  # again, so that its header records the score
            self._log_metrics(state.pending_metrics | result.metrics, result.summary)
            state.pending_metrics = None
            if self._is_finished:
                self._run_writer.save_checkpoint()
        return not self._is_finished

    @property
    def _is_finished(self) -> bool:
        return self.learner.settings.get_stored_progress(self._state.get_training_counters()) >= 1

    def _log_metrics(self, row: Json, evaluation_summary: str | None) -> None:
        self._run_writer.log_metrics(row, evaluation_summary)
        if self._callback_metrics is not None:
            self._callback_metrics.clear()
            self._callback_metrics.update({name: torch.tensor(value) for name, value in row.items()})

    def on_train_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self._callback_metrics = None if trainer.barebones else trainer.callback_metrics

    def on_train_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Save a run that a user's callback has stopped. In every other case the checkpoint is current."""
        if not (self.is_paused or self._is_finished or self._state.pending_metrics):
            self._run_writer.save_checkpoint()

    def _evaluate_target_network(self) -> EvaluationResult | None:
        """Return the evaluation's result, or None if a signal interrupted it."""
        state = self._state
        if not state.eval_settings.games:
            return EvaluationResult({}, "")
        state.eval_agent.network.load_weights(self.learner.ema_network)
        rng_key = rng.derive_keys(state.seed, rng.EVALUATION)
        video_path = self._run_writer.get_video_path()
        return state.evaluator(state.eval_agent, self.communicator, state.eval_settings.games, rng_key, video_path)

    def _consume_update_log(self) -> None:
        """Update the replay priorities from the value errors, and add the losses to the iteration's metrics."""
        state = self._state
        position_indices, value_errors = state.update_log.pop("numbers"), state.update_log.pop("errors")
        state.replay_buffer.update_priorities(position_indices.ravel(), value_errors.ravel())
        metrics = state.iteration_stats.metrics
        for name, losses in state.update_log.items():
            metrics.add_values(f"loss/{name}", losses)
            if losses.ndim > 1:
                for depth in range(losses.shape[1]):
                    metrics.add_values(f"loss_{name}/depth_{depth}", losses[:, depth])
        state.update_log = {}

    def _aggregate_stats(self, rank_stats: Sequence[IterationStats]) -> Json:
        """Add all ranks' statistics to the run's totals, reset them, and return the iteration's row of metrics."""
        state, learner = self._state, self.learner
        update_count = learner.step - state.iteration_stats.first_step
        seconds = max(stats.seconds for stats in rank_stats)
        selfplay_seconds = max(stats.selfplay_seconds for stats in rank_stats)
        counts = sum((stats.counts for stats in rank_stats), Counter[str]())
        learner.seconds += seconds
        for name, count in counts.items():
            setattr(state.totals, name, getattr(state.totals, name) + count)
        state.iteration_stats = IterationStats(
            learner.step,
            max_abs_target=max(stats.max_abs_target for stats in rank_stats),
            warmup_seconds=max(stats.warmup_seconds for stats in rank_stats),
        )
        return {
            **state.get_training_counters(),
            "progress": learner.progress,
            **state.curriculum.get_metrics(state.stage),
            "learning_rate": learner.optimizer.param_groups[0]["lr"],
            "throughput/simulations_per_second": counts["simulations"] / (selfplay_seconds or 1),
            "throughput/moves_per_second": counts["env_steps"] / seconds,
            "throughput/updates_per_second": update_count / seconds,
            "throughput/selfplay_share": selfplay_seconds / seconds,
            "throughput/reanalyse_share": max(stats.reanalyse_seconds for stats in rank_stats) / seconds,
            **MetricAccumulator.compute_means(stats.metrics for stats in rank_stats),
        }
