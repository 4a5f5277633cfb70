"""Evaluation of a single-player agent over complete episodes."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.agents import BaseAgent, RandomAgent, SearchAgent
from muzero.arena.video import has_rgb_render_mode, record_video
from muzero.envs import SINGLE_ENV, StepResult
from muzero.envs.gym import GymSettings, SyncVectorEnv

_MAX_BATCH_SIZE = 32
_RANDOM_BATCH_SIZE = 8
_MAX_RANDOM_EPISODES = 256
_MAX_RANDOM_STEPS = 20_000
_NOISE_STREAM, _RANDOM_ACTION_STREAM = range(2)  # folded into a move's RNG key


class EpisodeResult(NamedTuple):
    """The result of one evaluation episode."""

    score: float  # the unclipped return of the whole game
    checksum: int  # equal for episodes that count as the same
    truncated: bool  # whether it reached the time limit
    info: dict[str, float]  # the scalars in its last info dict


def count_distinct_episodes(episodes: Sequence[EpisodeResult]) -> int:
    """Return the number of `episodes` that are not repeats of one another."""
    return len({(episode.score, episode.checksum) for episode in episodes})


def _select_actions(agent: BaseAgent, env: SyncVectorEnv, env_indices: np.ndarray) -> np.ndarray:
    """Return the agent's actions, each replaced by a random one with probability `env.evaluation_epsilon`."""
    rng_keys = rng.derive_keys(env.rng_keys[env_indices], env.move_number[env_indices])
    actions = agent.act(env, env_indices, rng_keys).action
    if env.evaluation_epsilon:
        is_random = rng.sample_uniform_batch(rng_keys, _NOISE_STREAM) < env.evaluation_epsilon
        if is_random.any():
            _, legal_mask = env.get_observations(env_indices[is_random])
            action_keys = rng.derive_keys(rng_keys[is_random], _RANDOM_ACTION_STREAM)
            actions[is_random] = env.spec.action_space.sample_actions(action_keys, legal_mask)
    return actions


class _EpisodeChecksums:
    """A running checksum of each environment's observations.

    If `env.is_distinct_by_rewards`, it covers the nonzero rewards and the intervals between them instead.
    """

    def __init__(self, env: SyncVectorEnv) -> None:
        self.checksums = [0] * len(env)
        self._env = env
        self._rewards_only = env.is_distinct_by_rewards
        self._last_reward_steps = np.zeros(len(env), np.int64)

    def add_step(self, env_indices: np.ndarray, step: StepResult) -> None:
        for index, frames, reward in zip(env_indices.tolist(), step.observation, step.reward, strict=True):
            if not self._rewards_only:
                self.checksums[index] = zlib.crc32(frames.tobytes(), self.checksums[index])
            elif reward:
                current_step = self._env.move_number[index]
                last_reward_step = self._last_reward_steps[index]
                event = np.array([reward, current_step - last_reward_step if last_reward_step else 0])
                self.checksums[index] = zlib.crc32(event.tobytes(), self.checksums[index])
                self._last_reward_steps[index] = current_step


def play_episodes(
    agent: BaseAgent,
    env_config: GymSettings,
    episode_indices: Sequence[int],
    rng_key: np.ndarray,
    video_path: Path | None = None,
    on_step: Callable[[], object] = lambda: None,
) -> list[EpisodeResult]:
    """Play one episode for each of `episode_indices`, and return their results in that order.

    Every episode that starts is played to its end, so short ones are not over-represented.

    Args:
        agent: The agent to evaluate.
        env_config: The environment.
        episode_indices: Each episode depends only on its index and `rng_key`, so an evaluation can be sharded.
        rng_key: The evaluation's key, uint64 [1].
        video_path: Where to write a video of the first episode, if the environment can render.
        on_step: Called after each batched step, and each video frame.
    """
    results: list[EpisodeResult] = []
    batch_size = min(_MAX_BATCH_SIZE, agent.max_envs, len(episode_indices))
    if not batch_size:
        return results
    with closing(env_config.make_vector_env(batch_size)) as env:
        for start in range(0, len(episode_indices), batch_size):
            results += _play_batch(agent, env, episode_indices[start : start + batch_size], rng_key, on_step)
            if video_path and start == 0 and has_rgb_render_mode(env.episodes[0].env):
                record_video(video_path, env, on_step)
    return results


def _play_batch(
    agent: BaseAgent,
    env: SyncVectorEnv,
    episode_indices: Sequence[int],
    rng_key: np.ndarray,
    on_step: Callable[[], object],
) -> list[EpisodeResult]:
    """Play one episode for each of `episode_indices` in the first environments of `env`."""
    env_indices = np.arange(len(episode_indices))
    env.reset(env_indices, rng.derive_keys(rng_key, np.array(episode_indices)))
    tracker = _EpisodeChecksums(env)
    active_indices = env_indices
    while len(active_indices):
        tracker.add_step(active_indices, env.step(_select_actions(agent, env, active_indices), active_indices))
        active_indices = active_indices[~env.get_done_mask(active_indices)]
        on_step()
    results = []
    for index, score in enumerate(env.get_scores(env_indices).tolist()):
        terminated, _ = env.episodes[index].done_flags
        results.append(EpisodeResult(score, tracker.checksums[index], not terminated, env.get_info(index)))
    return results


def sample_random_returns(env_config: GymSettings, rng_key: np.ndarray, known_returns: Sequence[float]) -> list[float]:
    """Return the returns of a random agent, which show the outcomes that a consistent agent never has.

    It plays batches until these and `known_returns` are not all equal, or up to a limit on episodes and steps.
    """
    returns: list[float] = []
    step_count = 0

    def count_steps() -> None:
        nonlocal step_count
        step_count += _RANDOM_BATCH_SIZE

    with closing(env_config.make_vector_env(_RANDOM_BATCH_SIZE)) as env:
        for start in range(0, _MAX_RANDOM_EPISODES, _RANDOM_BATCH_SIZE):
            results = _play_batch(RandomAgent(), env, range(start, start + _RANDOM_BATCH_SIZE), rng_key, count_steps)
            returns += [result.score for result in results]
            if len({*returns, *known_returns}) > 1 or step_count >= _MAX_RANDOM_STEPS:
                break
    return returns


def generate_rendered_episode(
    agent: SearchAgent, env_config: GymSettings, rng_key: np.ndarray
) -> Iterator[SyncVectorEnv]:
    """Play one episode, and yield an environment with the render mode rgb_array after the reset and after each step.

    Rules-based search cannot copy an environment that renders, so it plans in a second instance.
    """
    with (
        closing(env_config.make_vector_env(1)) as copyable_env,
        closing(env_config.make_vector_env(1, "rgb_array")) as rendering_env,
    ):
        copyable_env.reset(SINGLE_ENV, rng_key)
        rendering_env.reset(SINGLE_ENV, rng_key)
        yield rendering_env
        search_env = rendering_env if agent.uses_learned_model else copyable_env
        while not (rendering_env.get_done_mask(SINGLE_ENV) | search_env.get_done_mask(SINGLE_ENV))[0]:
            action = _select_actions(agent, search_env, SINGLE_ENV)
            rendering_env.step(action, SINGLE_ENV)
            if search_env is not rendering_env:
                search_env.step(action, SINGLE_ENV)
            yield rendering_env
