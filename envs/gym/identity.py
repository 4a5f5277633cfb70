"""The check that a user's environment is an instance of the one that an agent was trained on."""

import re
import sys

import gymnasium
from gymnasium.envs.registration import load_env_creator

from muzero.envs.gym import atari
from muzero.envs.gym.make import OPENSPIEL_PREFIX, PETTINGZOO_PREFIX, is_atari_id
from muzero.envs.gym.settings import GymSettings
from muzero.errors import UserError

_STICKY_OPTION = "repeat_action_probability"


def require_same_env(env: object, settings: GymSettings) -> None:
    """Raise `UserError` unless `env` is a single instance of the environment in `settings`.

    Wrappers and constructor arguments may differ, except those that select the game or make its actions sticky.
    The module that `settings.id` names is never imported.
    """
    if hasattr(env, "num_envs") and not isinstance(env, gymnasium.Env):  # gymnasium's and Stable-Baselines3's
        raise UserError(
            f"attach() takes a single environment, and got the vector environment {type(env).__name__}. "
            "Attach each environment separately, or pass the batch of observations to agent.act()."
        )
    pettingzoo = sys.modules.get("pettingzoo")  # the caller has imported it if `env` is one of its games
    if not (isinstance(env, gymnasium.Env) or (pettingzoo and isinstance(env, pettingzoo.AECEnv))):
        raise UserError(
            f"attach() takes a gymnasium.Env or a turn-based (AEC) PettingZoo game, and got a {type(env).__name__}."
        )
    unwrapped_env = env.unwrapped
    if not _is_same_environment(unwrapped_env, settings):
        raise UserError(f"the agent was trained on {settings.id}, and this environment is {_get_name(unwrapped_env)}.")
    if isinstance(unwrapped_env, gymnasium.Env) and atari.is_atari(unwrapped_env):
        expected = (atari.get_emulator_options(settings) | settings.kwargs)[_STICKY_OPTION]
        actual = unwrapped_env.get_wrapper_attr("ale").getFloat(_STICKY_OPTION)
        if abs(actual - expected) > 1e-6:  # the emulator stores a float32
            raise UserError(
                f"the agent was trained with sticky actions {expected:g}, and this environment has {actual:g}. "
                f"Make it with {_STICKY_OPTION}={expected:g} and frameskip=1."
            )


def _is_same_environment(unwrapped_env: object, settings: GymSettings) -> bool:
    """Compare `unwrapped_env` with `settings` by registration or class. Return True if neither can be determined."""
    actual = getattr(unwrapped_env, "spec", None) if isinstance(unwrapped_env, gymnasium.Env) else None
    if settings.name.startswith(PETTINGZOO_PREFIX):
        return _strip_version(getattr(unwrapped_env, "metadata", {}).get("name", "")) == _strip_version(settings.name)
    if settings.name.startswith(OPENSPIEL_PREFIX):
        return actual is None and isinstance(unwrapped_env, gymnasium.Env)
    is_atari_id(settings)  # called for its side effect: it registers the Atari games
    expected = gymnasium.registry.get(settings.name)
    if expected is None:
        factory = getattr(sys.modules.get(settings.module), settings.name, None)
        if factory is not None:
            return _may_create(factory, unwrapped_env)
        return actual is None or _strip_version(actual.id) == _strip_version(settings.name)

    # All of ALE's games have one class, and so have MinAtar's. The argument `game` selects among them.
    expected_game = (expected.kwargs | settings.kwargs).get("game")
    actual_game = _get_game(unwrapped_env)
    if expected_game and actual_game and expected_game != actual_game:
        return False
    if actual and actual.id == expected.id:
        return True
    if actual and actual.entry_point != expected.entry_point:
        return _load_creator(actual.entry_point) is _load_creator(expected.entry_point)
    return _may_create(_load_creator(expected.entry_point), unwrapped_env)


def _load_creator(entry_point: object) -> object:
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _may_create(creator: object, unwrapped_env: object) -> bool:
    """Return whether `creator` may have made `unwrapped_env`.

    A function, or a wrapper class that forwards attributes, does not reveal the class of what it creates.
    """
    if not isinstance(creator, type) or issubclass(creator, gymnasium.Wrapper) or hasattr(creator, "__getattr__"):
        return True
    return isinstance(unwrapped_env, creator)


def _get_game(unwrapped_env: object) -> str | None:
    if isinstance(unwrapped_env, gymnasium.Env):
        if atari.is_atari(unwrapped_env):
            return str(unwrapped_env.get_wrapper_attr("_game"))
        if unwrapped_env.spec and unwrapped_env.spec.namespace == "MinAtar":
            return unwrapped_env.spec.kwargs.get("game")
    return None


def _get_name(unwrapped_env: object) -> str:
    if not isinstance(unwrapped_env, gymnasium.Env):
        return str(getattr(unwrapped_env, "metadata", {}).get("name", type(unwrapped_env).__name__))
    name = unwrapped_env.spec.id if unwrapped_env.spec else type(unwrapped_env).__name__
    game = _get_game(unwrapped_env)
    return name if game is None else f"{name} with game={game}"


def _strip_version(name: str) -> str:
    """Return tictactoe for PettingZoo/classic/tictactoe-v3 and for tictactoe_v3."""
    return re.sub(r"[-_]v\d+$", "", name.rpartition("/")[2])
