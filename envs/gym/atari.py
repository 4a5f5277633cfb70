"""Atari: the emulator's options, the preprocessing of its screen, and its evaluation protocol."""

from typing import SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from muzero.envs.gym.metadata import DISTINCT_BY_REWARDS_KEY, EVALUATION_EPSILON_KEY, FRAME_RATE_KEY
from muzero.envs.gym.settings import GymSettings
from muzero.errors import UserError
from muzero.formats import Json

# The probability of a random action in evaluation. The emulator is deterministic and most games ignore the initial
# no-ops, so episodes need this noise to differ. At the usual 0.001, half of them repeat another.
EVALUATION_EPSILON = 0.005
_FRAME_RATE = 15  # steps per second: the console's 60 frames, at the usual frame skip of 4
_FULL_ACTION_COUNT = 18


def register_ale_envs() -> None:
    """Add ALE's games to gymnasium's registry, and silence its log messages below errors."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_atari(env: gymnasium.Env) -> bool:
    """Return whether `env` wraps an ALE environment, without importing ALE."""
    return any(base.__module__.startswith("ale_py") for base in type(env.unwrapped).__mro__)


def get_emulator_options(settings: GymSettings) -> Json:
    """Return ALE's constructor arguments. All are explicit, since the defaults differ between the versions of an id."""
    return {
        "frameskip": 1,
        "repeat_action_probability": settings.sticky,
        "full_action_space": False,
        "max_num_frames_per_episode": settings.max_frames,
        "obs_type": "grayscale" if settings.grey else "rgb",
    }


def add_preprocessing(env: gymnasium.Env, settings: GymSettings) -> gymnasium.Env:
    """Wrap the ALE environment `env` in the preprocessing of `settings`, and declare its evaluation protocol."""
    frame_skip = env.get_wrapper_attr("_frameskip")
    if frame_skip != 1:
        raise UserError(
            f"the Atari environment has frameskip={frame_skip}, and the run skips frames itself. "
            "Make it with frameskip=1."
        )
    if settings.noops and env.get_wrapper_attr("get_action_meanings")()[0] != "NOOP":
        raise UserError(f"{settings.id} has no action NOOP, which env.noops={settings.noops} needs. Add env.noops=0.")
    env = wrappers.AtariPreprocessing(
        env,
        noop_max=settings.noops,
        frame_skip=settings.frame_skip,
        screen_size=settings.screen,
        terminal_on_life_loss=False,
        grayscale_obs=settings.grey,
        grayscale_newaxis=True,
    )
    env.metadata = env.metadata | {
        EVALUATION_EPSILON_KEY: EVALUATION_EPSILON,
        DISTINCT_BY_REWARDS_KEY: True,  # a few more no-ops change the observations, but do not make a new game
        FRAME_RATE_KEY: _FRAME_RATE,
    }
    if settings.centre_rows:
        env = wrappers.TransformObservation(env, _centre_rows, None)
    if settings.max_steps:
        env = wrappers.TimeLimit(env, settings.max_steps)
    if settings.action_planes:
        env = _ActionPlaneWrapper(env)
    return env


def describe_preprocessing(settings: GymSettings) -> list[str]:
    """Return a phrase for each Atari setting that affects a score."""
    return [
        f"frame skip {settings.frame_skip}",
        f"sticky actions {settings.sticky:g}",
        f"up to {settings.noops} no-ops",
        f"1 action in {1 / EVALUATION_EPSILON:,.0f} random when scoring",
        f"at most {settings.max_frames:,} frames",
        f"a lost life {'ends' if settings.life_loss else 'does not end'} a training episode",
    ]


def _centre_rows(frame: np.ndarray) -> np.ndarray:
    """Shift each row's median to mid-grey. The console draws its background by rows, so mostly objects remain."""
    median_index = frame.shape[1] // 2
    median = np.partition(frame, median_index, axis=1)[:, median_index, None]
    return (frame + (128 - median.astype(np.int16))).clip(0, 255).astype(np.uint8)


class _ActionPlaneWrapper(gymnasium.Wrapper):
    """Adds to each frame a plane that holds the action that led to it, as in the MuZero paper."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        *spatial_shape, plane_count = env.observation_space.shape or ()
        self.observation_space = spaces.Box(0, 255, (*spatial_shape, plane_count + 1), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        frame, info = self.env.reset(seed=seed, options=options)
        return self._append_action_plane(frame, 0), info

    def step(self, action: int) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict]:
        frame, reward, terminated, truncated, info = self.env.step(action)
        return self._append_action_plane(frame, action), reward, terminated, truncated, info

    @staticmethod
    def _append_action_plane(frame: np.ndarray, action: int) -> np.ndarray:
        return np.pad(frame, ((0, 0), (0, 0), (0, 1)), constant_values=action * 255 // _FULL_ACTION_COUNT)
