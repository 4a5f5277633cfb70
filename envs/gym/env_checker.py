"""Checks of an environment by a few random steps before a run: its number of players, and its API contract."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from muzero import rng
from muzero.envs.gym import layout
from muzero.envs.gym.atari import is_atari
from muzero.envs.gym.episode import Episode, StepOutcome, UnexpectedPlayerError
from muzero.envs.gym.failures import EnvError, raise_as_user_error
from muzero.envs.gym.make import OPENSPIEL_PREFIX, make_gym_env
from muzero.envs.gym.settings import GymSettings
from muzero.envs.gym.snapshots import PickleCopier, build_copy_error
from muzero.errors import UserError

_CHECK_STEP_COUNT = 30
_TURN_DETECTION_STEP_COUNT = 500  # only for an environment whose info has "to_play"


@raise_as_user_error()
def count_players(settings: GymSettings) -> int:
    """Return the number of players: 2 if info["to_play"] changes within a random episode. OpenSpiel declares it."""
    if settings.name.startswith(OPENSPIEL_PREFIX):
        with closing(make_gym_env(settings)) as env:
            return int(env.get_wrapper_attr("game").num_players())
    with closing(replace(settings, players=1).make_vector_env(1)) as vector_env:
        (episode,) = vector_env.episodes
        _, info = episode.observation_and_info
        step_count = _TURN_DETECTION_STEP_COUNT if "to_play" in info else 0
        try:
            for action in generate_random_actions(episode, step_count):
                step_with_mask_hint(episode, action)
        except UnexpectedPlayerError:
            return 2
    return 1


@raise_as_user_error()
def check_env(episode: Episode, check_copies: bool) -> None:
    """Step `episode` randomly, and raise `UserError` if its environment violates gymnasium's API.

    With `check_copies`, a pickled copy must also reproduce each step, as rules-based search requires.
    """
    settings = episode.settings
    copier = PickleCopier(replace_generators=False)
    has_native_snapshots = is_atari(episode.env) or settings.name.startswith(OPENSPIEL_PREFIX)
    for action in generate_random_actions(episode, _CHECK_STEP_COUNT):
        _check_bounds(episode)
        if has_native_snapshots or not check_copies:
            step_with_mask_hint(episode, action)
            continue
        saved_state = copier.save(episode)
        outcome = step_with_mask_hint(episode, action)
        try:
            copy = copier.load(saved_state)
            is_reproduced = copy.step(action) == outcome and np.array_equal(copy.frames, episode.frames)
        except Exception:
            is_reproduced = False
        if not is_reproduced:
            raise build_copy_error(settings, "a copy does not behave as the original does")


def check_action_range(episode: Episode) -> None:
    """Raise `UserError` unless env.action_range is set if and only if the action space lacks a bound."""
    space, settings = episode.env.action_space, episode.settings
    is_unbounded = isinstance(space, spaces.Box) and np.any(layout.find_missing_bounds(space))
    description = " ".join(str(space).split())
    if is_unbounded and not settings.action_range:
        raise UserError(
            f"{settings.id} has the unbounded action space {description}, and search needs a finite range. "
            "Give the missing bounds with env.action_range=[LOW,HIGH]."
        )
    if settings.action_range and not is_unbounded:
        raise UserError(
            f"env.action_range={settings.action_range} is only for a Box action that lacks a bound, and {settings.id} "
            f"has {description}. Leave it out."
        )


def generate_random_actions(episode: Episode, step_count: int) -> Iterator[int]:
    """Yield `step_count` seeded legal actions, for the caller to step. `episode` is reset whenever it is over."""
    for step in range(step_count):
        if episode.over:
            episode.reset(step)
        yield int(episode.spec.action_space.sample_actions(rng.derive_keys(step), episode.legal_mask[None])[0])


def step_with_mask_hint(episode: Episode, action: int) -> StepOutcome:
    """Step `episode`. If it fails on a discrete action and has no mask, the error suggests one."""
    try:
        return episode.step(action)
    except EnvError as error:
        if episode.spec.mask or episode.spec.action.lows or isinstance(error.__cause__, OSError):
            raise
        hint = f'If that action is illegal, exclude it with a mask, such as info["{layout.MASK_KEY}"].'
        raise EnvError(f"{error} {hint}") from error.__cause__


def _check_bounds(episode: Episode) -> None:
    """Raise `UserError` if a Box part of the current observation is out of bounds. Its dtype may differ.

    `Episode` itself checks shapes and discrete values at every step.
    """
    observation, _ = episode.observation_and_info
    for path, space in layout.iterate_leaf_spaces(episode.env.observation_space):
        if isinstance(space, spaces.Box) and episode.settings.format_features.has_typed_observations:
            values = np.reshape(np.asarray(layout.get_nested(observation, path)), space.shape)
            rounded_values = values.astype(space.dtype) if space.dtype.kind == "f" else values
            is_outside = (rounded_values < space.low) | (rounded_values > space.high)
            if is_outside.any():
                raise UserError(
                    f"{episode.settings.id} gave an observation outside its observation_space: "
                    f"{values[is_outside][0]} is not from {space.low[is_outside][0]} to {space.high[is_outside][0]}."
                )
