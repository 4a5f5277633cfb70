"""Creation of a preprocessed gymnasium environment, with a time limit, from an `env.id`."""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import load_env_creator

from muzero.envs.gym import atari
from muzero.envs.gym.mujoco_warnings import install_warning_handler
from muzero.envs.gym.settings import GymKeys, GymSettings
from muzero.errors import UserError
from muzero.imports import import_user_module, is_module_name
from muzero.secret_store import reveal_secrets

DEFAULT_STEP_LIMIT = 10_000  # for an environment that has no time limit of its own
OPENSPIEL_PREFIX = "OpenSpiel/"
PETTINGZOO_PREFIX = "PettingZoo/"
# pygame only renders into arrays here. It needs no display or audio device, and must not print on stdout.
_PYGAME_VARIABLES = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}


def make_gym_env(settings: GymSettings, render_mode: str | None = None) -> gymnasium.Env:
    """Return a new, preprocessed environment. `render_mode` is used only if the environment supports it."""
    try:
        factory = _get_env_factory(replace(settings, kwargs=reveal_secrets("env.kwargs", settings.kwargs)))
        install_warning_handler()
        env = factory()
        if render_mode in env.metadata.get("render_modes", ()) and env.render_mode != render_mode:
            env.close()
            env = factory(render_mode=render_mode)
        return wrap_env(env, settings)
    except UserError:
        raise
    except Exception as error:  # a user's module or constructor may raise anything
        message = f"cannot make env.id={settings.id}: {' '.join(str(error).split())}"
        if isinstance(error, gymnasium.error.UnregisteredEnv) and not settings.module:
            message += f" If a module of yours registers it, write env.id=my_module:{settings.id}."
        raise UserError(message) from error


def wrap_env(env: gymnasium.Env, settings: GymSettings) -> gymnasium.Env:
    """Return `env` with the preprocessing wrappers that `settings` specifies."""
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise UserError(f"{settings.id} has no {name}. Give its class one, from gymnasium.spaces.")
    if atari.is_atari(env):
        return atari.add_preprocessing(env, settings)
    return _MinAtarResetWrapper(env) if settings.name.startswith("MinAtar/") else env


def is_atari_id(settings: GymKeys) -> bool:
    """Return whether `settings.id` names an ALE game, and register ALE's games if needed.

    Only the registry is consulted, so an id from a user's module counts only once that module has been imported.
    """
    if settings.name not in gymnasium.registry or "ale_py" in sys.modules:
        atari.register_ale_envs()
    registration = gymnasium.registry.get(settings.name)
    return settings.name.startswith("ALE/") or bool(registration and str(registration.entry_point).startswith("ale_py"))


def _get_env_factory(settings: GymSettings) -> Callable[..., gymnasium.Env]:
    """Import what `settings.id` needs, and return a function that makes the environment, without preprocessing."""
    for name, value in _PYGAME_VARIABLES.items():
        os.environ.setdefault(name, value)
    if settings.module and not is_module_name(settings.module):
        raise UserError(f"env.id={settings.id} must be of the form my_module:MyEnv-v0.")
    user_module = import_user_module(settings.module) if settings.module else None
    if settings.name.startswith(OPENSPIEL_PREFIX):
        from muzero.envs.gym.openspiel_env import OpenSpielEnv

        game_name = settings.name.removeprefix(OPENSPIEL_PREFIX)
        return partial(OpenSpielEnv, game_name, settings.kwargs, settings.max_steps, settings.discount)
    user_factory = getattr(user_module, settings.name, None) if settings.name not in gymnasium.registry else None
    if settings.name.startswith(PETTINGZOO_PREFIX) or callable(user_factory):
        from muzero.envs.gym import pettingzoo_env

        factory = user_factory or pettingzoo_env.get_registered_factory(settings.name.removeprefix(PETTINGZOO_PREFIX))
        return lambda **options: wrappers.TimeLimit(
            pettingzoo_env.to_gymnasium_env(factory(**settings.kwargs | options)),
            settings.max_steps or DEFAULT_STEP_LIMIT,
        )
    return _get_gymnasium_factory(settings)


def _get_gymnasium_factory(settings: GymSettings) -> Callable[..., gymnasium.Env]:
    """Return the factory for an id in gymnasium's registry."""
    if settings.name.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        try:
            importlib.import_module("minatar.gym").register_envs()
        except ImportError as error:
            raise UserError("MinAtar is an extra. Install it with `pip install minatar`.") from error
    is_atari = is_atari_id(settings)
    registration = gymnasium.spec(settings.name)
    step_limit = None if is_atari else settings.max_steps or registration.max_episode_steps or DEFAULT_STEP_LIMIT
    options = atari.get_emulator_options(settings) if is_atari else {}
    if registration.entry_point == "ale_py.env:AtariEnv":
        registration = replace(registration, entry_point="muzero.envs.gym.emulator:Emulator")
    elif isinstance(registration.entry_point, str):
        load_env_creator(registration.entry_point)  # this imports MuJoCo, if it is used, before a model is compiled
    return partial(gymnasium.make, registration, step_limit, disable_env_checker=True, **options | settings.kwargs)


def describe_protocol(settings: GymSettings, env: gymnasium.Env) -> str:
    """Return the evaluation protocol of `env`, which was made from `settings`, as text to print beside a score."""
    phrases = atari.describe_preprocessing(settings) if atari.is_atari(env) else []
    step_limit = settings.max_steps or (env.spec and env.spec.max_episode_steps)
    if step_limit:
        phrases.append(f"at most {step_limit:,} steps")
    phrases.append(f"training rewards {'clipped' if settings.clip_rewards else 'not clipped'}")
    return ", ".join(phrases) + "; raw scores of whole games"


class _MinAtarResetWrapper(gymnasium.Wrapper):
    """Clears MinAtar's sticky action, which survives a reset and would make an episode depend on the previous one."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[object, dict]:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)
