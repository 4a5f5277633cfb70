"""A `VectorEnv` that steps gymnasium environments one after another, in this process."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from numbers import Real
from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.envs import SINGLE_ENV, Snapshots, StepResult, VectorEnv
from muzero.envs.gym import layout
from muzero.envs.gym.atari import is_atari
from muzero.envs.gym.episode import Episode, StepOutcome
from muzero.envs.gym.make import OPENSPIEL_PREFIX
from muzero.envs.gym.metadata import DISTINCT_BY_REWARDS_KEY, EVALUATION_EPSILON_KEY
from muzero.formats import Arrays

_MAX_INFO_ENTRIES = 32  # scalars of an info dict that are logged
_PLANE_SYMBOLS = "XO#*"


class StepRow(NamedTuple):
    """One environment's row of a `StepResult`."""

    frames: np.ndarray
    legal_mask: np.ndarray
    reward: float
    discount: float
    truncated: bool

    @classmethod
    def from_episode(cls, episode: Episode, outcome: StepOutcome) -> "StepRow":
        """Return the row for the step of `episode` that has just returned `outcome`."""
        reward, _, truncated = outcome
        return cls(episode.frames, episode.legal_mask, reward, episode.discount, truncated)


def stack_step_rows(rows: Sequence[StepRow]) -> StepResult:
    """Stack `rows` along a new batch axis."""
    frames, legal_masks, rewards, discounts, truncated = zip(*rows, strict=True)
    reward, discount = np.array([rewards, discounts], np.float32)
    return StepResult(np.array(frames), np.array(legal_masks), reward, discount, np.array(truncated))


class SyncVectorEnv:
    """A `VectorEnv` over `episodes`, which must have equal settings. The protocol documents its common methods."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        self.episodes = episodes
        self.settings = episodes[0].settings
        self.spec = episodes[0].spec
        self.rng_keys = np.zeros(len(episodes), np.uint64)  # of each environment's latest reset
        self.move_number = np.zeros(len(episodes), np.int64)
        self._move_histories: list[list[tuple[int, int]]] = [[] for _ in episodes]

    def __len__(self) -> int:
        return len(self.episodes)

    @property
    def to_play(self) -> np.ndarray:
        return np.array([episode.to_play for episode in self.episodes])

    @property
    def evaluation_epsilon(self) -> float:
        """The probability with which an evaluation must replace the agent's action by a random one."""
        return self.episodes[0].env.metadata.get(EVALUATION_EPSILON_KEY, 0.0)

    @property
    def is_distinct_by_rewards(self) -> bool:
        """Whether episodes count as distinct by their rewards and their timing, instead of by their observations."""
        return self.episodes[0].env.metadata.get(DISTINCT_BY_REWARDS_KEY, False)

    def reset(self, env_indices: np.ndarray, rng_keys: np.ndarray) -> None:
        self.rng_keys[env_indices] = rng_keys
        self.move_number[env_indices] = 0
        for index, key in zip(env_indices, rng_keys, strict=True):
            self.episodes[index].reset(int(key) >> 33)  # some environments accept only 31-bit seeds
            self._move_histories[index] = []

    def play_random_opening(self, env_indices: np.ndarray, rng_keys: np.ndarray, move_counts: int | np.ndarray) -> None:
        for move in range(np.max(move_counts, initial=0)):
            is_active = ~self.get_done_mask(env_indices) & (move < move_counts)
            if is_active.any():
                _, legal_mask = self.get_observations(env_indices[is_active])
                actions = self.spec.action_space.sample_actions(rng.derive_keys(rng_keys[is_active], move), legal_mask)
                self.step(actions, env_indices[is_active])

    def get_observations(self, env_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        episodes = [self.episodes[index] for index in env_indices.tolist()]
        frames = np.array([episode.frames for episode in episodes])
        return frames, np.array([episode.legal_mask for episode in episodes])

    def step(self, actions: np.ndarray, env_indices: np.ndarray) -> StepResult:
        self.move_number[env_indices] += 1
        rows = []
        for index, action in zip(env_indices.tolist(), actions.tolist(), strict=True):
            episode = self.episodes[index]
            self._move_histories[index].append((episode.to_play, action))
            rows.append(StepRow.from_episode(episode, episode.step(action)))
        return stack_step_rows(rows)

    def replay_actions(self, env_index: int, actions: Iterable[int]) -> Iterator[StepResult]:
        """Step one environment through recorded `actions`, until its episode is over or an action is illegal."""
        episode, action_space = self.episodes[env_index], self.spec.action_space
        for action in actions:
            if episode.over or not episode.legal_mask[action_space.encode_actions(np.array(action))].all():
                return
            yield self.step(np.array([action]), np.array([env_index]))

    def make_rendering_env(self, env_index: int, render_mode: str) -> "SyncVectorEnv":
        """Return a new environment with `render_mode`, at the start of the episode of environment `env_index`.

        Rendering needs a separate instance, because search cannot copy an environment that renders.
        """
        rendering_env = self.settings.make_vector_env(1, render_mode)
        rendering_env.reset(SINGLE_ENV, self.rng_keys[env_index : env_index + 1])
        return rendering_env

    def get_done_mask(self, env_indices: np.ndarray) -> np.ndarray:
        return np.array([self.episodes[index].over for index in env_indices.tolist()], bool)

    def get_scores(self, env_indices: np.ndarray) -> np.ndarray:
        return np.array([self.episodes[index].score for index in env_indices.tolist()])

    def get_ownership(self, env_indices: np.ndarray) -> np.ndarray:
        return np.zeros((len(env_indices), 0), np.int8)

    def get_move_history(self, env_index: int) -> list[tuple[int, int]]:
        return list(self._move_histories[env_index])

    def create_snapshots(self, slot_count: int) -> Snapshots:
        from muzero.envs.gym.snapshots import EpisodeSnapshots

        if not self.settings.name.startswith(OPENSPIEL_PREFIX):
            return EpisodeSnapshots(self.episodes[0])
        from muzero.envs.gym.openspiel_env import OpenSpielSnapshots

        return OpenSpielSnapshots()

    def render_text(self, env_index: int) -> str:
        """Return the environment's "ansi" rendering if it has one, or else the observation of the player to move."""
        episode = self.episodes[env_index]
        if "ansi" in episode.env.metadata.get("render_modes", ()):
            with closing(self.make_rendering_env(env_index, "ansi")) as rendering_env:
                list(rendering_env.replay_actions(0, (action for _, action in self._move_histories[env_index])))
                (replayed_episode,) = rendering_env.episodes
                if np.array_equal(replayed_episode.frames, episode.frames):
                    return str(replayed_episode.env.render())
        observation, _ = episode.observation_and_info
        return "\n".join(
            _format_array(np.asarray(layout.get_nested(observation, field.path)))
            for input_spec in self.spec.inputs
            for field in input_spec.fields
            if field.path != (layout.MASK_KEY,)
        )

    def format_action(self, env_index: int, action: int) -> str:
        episode = self.episodes[env_index]
        env_action = episode.get_env_action(action)
        if episode.env.has_wrapper_attr("action_to_string"):
            return str(episode.env.get_wrapper_attr("action_to_string")(env_action))
        return str(env_action)

    def get_info(self, env_index: int) -> dict[str, float]:
        episode = self.episodes[env_index]
        if is_atari(episode.env):  # the emulator's counters do not measure the agent's play
            return {}
        _, info = episode.observation_and_info
        scalars = (
            (name, value) for name, value in info.items() if isinstance(value, Real | np.bool_) and name != "to_play"
        )
        return {
            str(name): float(value) for name, value in islice(scalars, _MAX_INFO_ENTRIES) if abs(float(value)) < 1e30
        }

    def get_transcript(self, env_index: int) -> None:
        return None

    def state_dict(self) -> Arrays:
        """Return each episode's key and actions, and its current frames, against which a replay is verified."""
        actions = np.array([action for history in self._move_histories for _, action in history], np.int64)
        frames, _ = self.get_observations(np.arange(len(self)))
        return {"actions": actions, "keys": self.rng_keys, "lengths": self.move_number, "frames": frames}

    def load_state_dict(self, state: Arrays) -> np.ndarray:
        """Replay each episode from its seed, and return the indices of those that were not reproduced."""
        self.reset(np.arange(len(self)), state["keys"])
        is_reproduced = []
        for index, actions in enumerate(np.split(state["actions"], state["lengths"].cumsum()[:-1])):
            episode = self.episodes[index]
            step_count = sum(1 for _ in self.replay_actions(index, actions))
            is_reproduced.append(
                step_count == len(actions)
                and not episode.over
                and np.array_equal(episode.frames, state["frames"][index])
            )
        return np.flatnonzero(np.logical_not(is_reproduced))

    def close(self) -> None:
        for episode in self.episodes:
            episode.env.close()


def as_sync_vector_env(env: VectorEnv) -> SyncVectorEnv:
    """Narrow the type of `env`, for code that supports only a `SyncVectorEnv`."""
    assert isinstance(env, SyncVectorEnv)
    return env


def _format_array(array: np.ndarray) -> str:
    """Return `array` as text. Mutually exclusive binary planes become one board, with a symbol for each plane."""
    has_few_planes = array.ndim == 3 and array.shape[2] <= len(_PLANE_SYMBOLS)
    if has_few_planes and np.isin(array, (0, 1)).all() and array.sum(2).max() <= 1:
        symbol_indices = (array * np.arange(1, 1 + array.shape[2])).sum(2).astype(int)
        rows = np.array([".", *_PLANE_SYMBOLS])[symbol_indices]
        return "\n".join([*map(" ".join, rows), "(as the player to move sees it, with X for the first plane)"])
    return np.array2string(array, precision=3)
