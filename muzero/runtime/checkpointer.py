"""Saving a `TrainingState` to a checkpoint, and restoring it.

The header's keys are stored data. `stamp` holds the training counters, `unlogged` the pending metrics, `home` the run
directory's identity, `size` the current stage, `resting` the other active stages, and `round` the `IterationStats`.
"""

from functools import partial
from pathlib import Path
from time import perf_counter

from muzero.errors import UserError
from muzero.formats import Json, migrate_weights
from muzero.messages import log_rank_zero
from muzero.networks.weights import export_weights
from muzero.replay import ReplayBuffer, reshard_buffer
from muzero.runtime.checkpoints import Checkpoint
from muzero.runtime.run_directory import RunDirectory
from muzero.runtime.tracking import generate_run_id
from muzero.sources import IterationStats
from muzero.storage import add_key_prefix, load_arrays, save_arrays, select_by_key_prefix
from muzero.training.curriculum import StageSelection
from muzero.training.training_state import TrainingState, TrainingTotals


class Checkpointer:
    """Saves `training_state` in `run_directory`, and restores it. All ranks call each method together.

    `header` is stored in every model and checkpoint, and holds the config and the environment's spec.
    """

    def __init__(self, training_state: TrainingState, run_directory: RunDirectory, header: Json) -> None:
        self.training_state = training_state
        self.run_directory = run_directory
        self.header = header
        self.run_id = generate_run_id()
        self.saved_at = perf_counter()
        self.checkpoint: Checkpoint | None = None  # the one that was last saved or loaded
        # By stage prefix: the replay buffer, and the sequence number of the checkpoint that last wrote each block.
        self._written_blocks: dict[str, tuple[ReplayBuffer, dict[str, int]]] = {}

    def save_model(self, path: Path) -> None:
        """Write the target network's weights to `path`, on rank 0 only."""
        state = self.training_state
        if state.communicator.rank == 0:
            path.parent.mkdir(exist_ok=True)
            weights = export_weights(state.learner.ema_network)
            save_arrays(path, weights, **self.header, stamp=state.get_training_counters())

    def save_checkpoint(self) -> Checkpoint:
        """Write a new checkpoint and the run's model file, and delete the checkpoints that are no longer needed."""
        state, checkpoints = self.training_state, self.run_directory.checkpoints
        communicator = state.communicator
        new_checkpoint = checkpoints.create_checkpoint(state.learner.step) if communicator.rank == 0 else None
        checkpoint = communicator.all_gather(new_checkpoint)[0]
        assert checkpoint
        rank_headers = communicator.all_gather(self._save_shard(checkpoint))
        if communicator.rank == 0:
            self.save_model(self.run_directory.model_path)
            self.run_directory.flush_metrics()
            header: Json = {
                "stamp": state.get_training_counters(),
                "unlogged": state.pending_metrics,
                "run_id": self.run_id,
                "home": self.run_directory.get_identity(),
                "size": state.stage,
                "resting": sorted(state.active_stages.keys() - {state.stage}),
                "ranks": rank_headers,
            }
            save_arrays(checkpoint.learner_path, state.learner.export_state(), **header, **self.header)
            checkpoints.prune_checkpoints(checkpoint, self.checkpoint)
        self.checkpoint = checkpoint
        self.saved_at = perf_counter()
        return checkpoint

    def _save_shard(self, checkpoint: Checkpoint) -> Json:
        """Write this rank's shard and its changed replay blocks, and return its entry in the checkpoint's header."""
        state = self.training_state
        rank = state.communicator.rank
        shard = add_key_prefix("log", state.update_log)
        written_blocks = {}
        started_episode_count = 0
        for prefix, stage in state.get_prefixed_stages():
            replay_buffer = stage.replay_buffer
            previous_buffer, block_numbers = self._written_blocks.get(prefix, (None, {}))
            if previous_buffer is not replay_buffer:
                block_numbers = {}
            written_blocks[prefix] = replay_buffer, block_numbers
            for name, block in replay_buffer.storage.pop_dirty_blocks(len(replay_buffer)).items():
                save_arrays(checkpoint.get_block_path(rank, prefix + name, checkpoint.sequence_number), block)
                block_numbers[prefix + name] = checkpoint.sequence_number
            shard |= add_key_prefix(f"{prefix}actor", stage.selfplay.state_dict())
            shard |= add_key_prefix(f"{prefix}replay", replay_buffer.state_dict())
            started_episode_count = max(started_episode_count, int(shard[f"{prefix}actor/started"]))
        self._written_blocks = written_blocks
        if state.offline_source:
            shard |= add_key_prefix("recorded", state.offline_source.state_dict())
        save_arrays(checkpoint.get_shard_path(rank), shard)
        return {
            "blocks": {name: number for _, numbers in written_blocks.values() for name, number in numbers.items()},
            "positions": sum(len(replay_buffer) for replay_buffer, _ in written_blocks.values()),
            "steps": state.local_env_steps,
            "games": started_episode_count,
            "round": state.iteration_stats.to_json(),
        }

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Restore the training state from `checkpoint`, which may have another world size or damaged shards."""
        state = self.training_state
        learner_arrays, header = load_arrays(checkpoint.learner_path)
        self.checkpoint = checkpoint
        state.pending_metrics = header["unlogged"]
        if self.run_directory.has_identity(header.get("home")):
            self.run_id = header["run_id"]
        else:
            log_rank_zero(f"{self.run_directory.path} is a copy, and goes on as a W&B run of its own.")
        counters = header["stamp"]
        state.learner.step = counters.pop("step")
        state.learner.seconds = counters.pop("seconds")
        counters.pop("reached", None)  # a run that has reached its `train.stop_at` resumes only with another value
        state.totals = TrainingTotals(**counters)
        state.activate_stages(StageSelection(header["size"], header.get("resting", ())))
        try:
            state.learner.restore_state(migrate_weights(learner_arrays, header))
            if checkpoint.world_size == state.communicator.world_size and not checkpoint.damaged_paths:
                self._load_shard(checkpoint)
            else:
                self._reshard_replay(checkpoint)
        except (KeyError, ValueError, IndexError, RuntimeError) as error:
            raise UserError(
                f"cannot restore {checkpoint.path}. Has the environment changed? The cause: {error!r}"
            ) from error
        if checkpoint.damaged_paths:
            saved_count = sum(rank_header["positions"] for rank_header in header["ranks"])
            local_count = sum(len(stage.replay_buffer) for stage in state.active_stages.values())
            lost_count = saved_count - sum(state.communicator.all_gather(local_count))
            log_rank_zero(
                f"muzero: warning: going on without {lost_count:,} of the {saved_count:,} positions in replay."
            )
        if state.offline_source and state.learner.step == state.iteration_stats.first_step:
            # Offline data that this resume adds is of the final stage, which the curriculum may not have reached.
            state.activate_stages(StageSelection(state.curriculum.get_stage(1)))

    def _load_shard(self, checkpoint: Checkpoint) -> None:
        """Restore this rank's data sources and replay buffers exactly as they were saved."""
        state = self.training_state
        rank = state.communicator.rank
        rank_header = checkpoint.header["ranks"][rank]
        shard, _ = load_arrays(checkpoint.get_shard_path(rank))
        state.local_env_steps = rank_header["steps"]
        state.iteration_stats = IterationStats.from_json(rank_header["round"])
        state.update_log = select_by_key_prefix("log", shard)
        if state.offline_source:
            state.offline_source.load_state_dict(select_by_key_prefix("recorded", shard))
        for prefix, stage in state.get_prefixed_stages():
            stage.selfplay.load_state_dict(select_by_key_prefix(f"{prefix}actor", shard))
            replay_buffer = _load_replay_buffer(checkpoint, prefix, stage.replay_buffer, rank)
            state.replace_replay_buffer(stage.replay_buffer, replay_buffer)
            block_numbers = {name: number for name, number in rank_header["blocks"].items() if name.startswith(prefix)}
            self._written_blocks[prefix] = replay_buffer, block_numbers

    def _reshard_replay(self, checkpoint: Checkpoint) -> None:
        """Redistribute the saved replay buffers, for another world size or around damaged files.

        Every episode restarts, and the iteration in progress keeps only its time and its counts.
        """
        state = self.training_state
        rank, world_size = state.communicator.rank, state.communicator.world_size
        rank_headers = checkpoint.header["ranks"]
        state.iteration_stats = IterationStats(
            rank_headers[0]["round"]["first_step"], seconds=max(header["round"]["seconds"] for header in rank_headers)
        )
        for header in rank_headers[rank::world_size]:
            state.iteration_stats.counts.update(header["round"]["counts"])
        state.local_env_steps = state.get_local_count(sum(header["steps"] for header in rank_headers))
        for prefix, stage in state.get_prefixed_stages():
            stage.selfplay.actor.restart_episodes(max(header["games"] for header in rank_headers))
            load_buffer = partial(_load_replay_buffer, checkpoint, prefix, stage.replay_buffer)
            replay_buffer = reshard_buffer(
                load_buffer, len(rank_headers), world_size, rank, stage.replay_buffer.settings
            )
            state.replace_replay_buffer(stage.replay_buffer, replay_buffer)


def _load_replay_buffer(checkpoint: Checkpoint, prefix: str, empty_buffer: ReplayBuffer, rank: int) -> ReplayBuffer:
    """Return the buffer that `rank` saved under the stage's `prefix`, or `empty_buffer` if its shard is damaged."""
    damaged_paths = checkpoint.damaged_paths
    if checkpoint.get_shard_path(rank) in damaged_paths:
        return empty_buffer
    state = select_by_key_prefix(f"{prefix}replay", load_arrays(checkpoint.get_shard_path(rank))[0])
    blocks = (
        (name.removeprefix(prefix), None if path in damaged_paths else load_arrays(path)[0])
        for name, path in checkpoint.get_block_paths(rank).items()
        if name.startswith(prefix)
    )
    return ReplayBuffer.from_state_dict(empty_buffer.settings, empty_buffer.spec, state, blocks)
