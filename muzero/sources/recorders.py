"""Recording the actor's positions in the replay buffer: step by step, or by episode with its final targets."""

from typing import NamedTuple, Protocol

import numpy as np

from muzero import replay
from muzero.envs import StepResult, VectorEnv
from muzero.formats import Arrays
from muzero.inference import FrozenNetwork
from muzero.storage import add_key_prefix, select_by_key_prefix


class ActorStep(NamedTuple):
    """One step in each of the first n environments."""

    positions: np.ndarray  # [n]: the positions before the step, with their actions and targets
    player_signs: np.ndarray  # [n]: 1 where the first player moved, and -1 where the second did
    env_step: StepResult
    finished_indices: np.ndarray  # the environments that report the end of their episode
    stopped_indices: np.ndarray  # those whose episode `EarlyTermination` has ended


class TrajectoryRecorder(Protocol):
    """Passes the actor's positions to the replay buffer, linked into trajectories."""

    def reset_envs(self, env_indices: np.ndarray) -> None:
        """Start a new trajectory for each of `env_indices`."""

    def record_step(self, actor_step: ActorStep, replay_buffer: replay.ReplayBuffer) -> None:
        """Record `actor_step`, and add every position whose targets are complete to `replay_buffer`."""

    def state_dict(self) -> Arrays: ...

    def load_state_dict(self, state: Arrays) -> None: ...


class StepRecorder:
    """Adds each position to the replay buffer as soon as it is played."""

    def __init__(self, env: VectorEnv, network: FrozenNetwork) -> None:
        self._network = network
        # The replay buffer's index of each episode's newest position, or -1.
        self._last_position_ids = np.full(len(env), -1)

    def reset_envs(self, env_indices: np.ndarray) -> None:
        self._last_position_ids[env_indices] = -1

    def record_step(self, actor_step: ActorStep, replay_buffer: replay.ReplayBuffer) -> None:
        env_indices = np.arange(len(actor_step.positions))
        step = actor_step.env_step
        self._append_positions(env_indices, actor_step.positions, replay_buffer)
        if step.truncated.any():  # the final observation is stored only for its bootstrap value
            observation, legal_mask = step.observation[step.truncated], step.legal_mask[step.truncated]
            value = self._network.predict_value(observation)
            final_positions = replay.make_transitions(
                replay_buffer.spec, observation, legal_mask, action=replay.NO_ACTION, value=value
            )
            self._append_positions(env_indices[step.truncated], final_positions, replay_buffer)
        self.reset_envs(env_indices[step.terminated])

    def _append_positions(
        self, env_indices: np.ndarray, positions: np.ndarray, replay_buffer: replay.ReplayBuffer
    ) -> None:
        previous_ids = self._last_position_ids[env_indices]
        self._last_position_ids[env_indices] = replay_buffer.add_positions(positions, previous_ids)
        replay_buffer.update_targets(self._last_position_ids[env_indices], positions["value"])

    def state_dict(self) -> Arrays:
        return {"last": self._last_position_ids}

    def load_state_dict(self, state: Arrays) -> None:
        self._last_position_ids[:] = state["last"]


class EpisodeRecorder:
    """Holds each episode until it ends, since every position's ownership target is the final ownership.

    An episode that is terminated early uses the network's prediction instead. The players must strictly alternate.
    """

    def __init__(self, env: VectorEnv, network: FrozenNetwork) -> None:
        self._env = env
        self._network = network
        self._positions = np.zeros((len(env), 16), replay.make_position_dtype(env.spec))
        self._lengths = np.zeros(len(env), np.int64)  # in recorded positions, which exclude a random opening

    def reset_envs(self, env_indices: np.ndarray) -> None:
        self._lengths[env_indices] = 0

    def record_step(self, actor_step: ActorStep, replay_buffer: replay.ReplayBuffer) -> None:
        positions, player_signs, step, finished_indices, stopped_indices = actor_step
        env_indices = np.arange(len(positions))
        ongoing_indices = np.flatnonzero(self._lengths[env_indices])
        previous_steps = self._lengths[ongoing_indices] - 1
        self._positions["next_value"][ongoing_indices, previous_steps] = positions["value"][ongoing_indices]
        self._ensure_capacity(int(self._lengths.max()) + 1)
        self._positions[env_indices, self._lengths[env_indices]] = positions
        self._lengths[env_indices] += 1
        if len(finished_indices):
            ownership = player_signs[finished_indices, None] * self._env.get_ownership(finished_indices)
            self._append_episodes(finished_indices, ownership, replay_buffer)
        if len(stopped_indices):
            point_count = replay_buffer.spec.num_ownership_points
            ownership = -self._network.predict_ownership(step.observation[stopped_indices], point_count)
            self._append_episodes(stopped_indices, ownership, replay_buffer)

    def _append_episodes(
        self, env_indices: np.ndarray, ownership: np.ndarray, replay_buffer: replay.ReplayBuffer
    ) -> None:
        """Add the episodes of `env_indices`. `ownership` is [episodes, points], for the player who moved last."""
        lengths = self._lengths[env_indices]
        # These four have one entry for each position of the concatenated episodes.
        episode_indices = np.repeat(np.arange(len(env_indices)), lengths)
        offsets = np.arange(len(episode_indices))
        remaining_steps = np.cumsum(lengths)[episode_indices] - 1 - offsets
        step_indices = lengths[episode_indices] - 1 - remaining_steps
        flat_indices = env_indices[episode_indices] * self._positions.shape[1] + step_indices
        positions = self._positions.reshape(-1).take(flat_indices)
        quantized = np.round(ownership * replay.OWNERSHIP_SCALE).astype(np.int8)
        positions["ownership"] = np.stack([quantized, -quantized], 1)[episode_indices, remaining_steps % 2]
        previous_ids = np.where(step_indices, replay_buffer.added_count + offsets - 1, -1)
        replay_buffer.add_positions(positions, previous_ids)

    def _ensure_capacity(self, length: int) -> None:
        capacity = self._positions.shape[1]
        if length > capacity:
            resized = np.zeros((len(self._lengths), max(length, capacity * 3 // 2)), self._positions.dtype)
            resized[:, :capacity] = self._positions
            self._positions = resized

    def _get_recorded_mask(self) -> np.ndarray:
        return np.arange(self._positions.shape[1]) < self._lengths[:, None]

    def state_dict(self) -> Arrays:
        columns = replay.split_columns(self._positions[self._get_recorded_mask()])
        return {"lengths": self._lengths} | add_key_prefix("positions", columns)

    def load_state_dict(self, state: Arrays) -> None:
        self._lengths[:] = state["lengths"]
        self._ensure_capacity(int(self._lengths.max()))
        columns = select_by_key_prefix("positions", state)
        self._positions[self._get_recorded_mask()] = replay.join_columns(columns, self._positions.dtype)
