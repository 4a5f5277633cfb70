"""Error messages for exceptions that an environment's own methods raise."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from muzero.envs.gym.settings import GymSettings
from muzero.errors import MuZeroError, UserError

CONTRACTS = {
    "reset": "Its reset(seed, options) must return (observation, info), where info is a dict.",
    "step": "It must return (observation, reward, terminated, truncated, info), where info is a dict.",
}
# Modules that only forward a call and unpack its result.
_FORWARDING_MODULES = "gymnasium.core", "gymnasium.wrappers", "muzero.envs.gym.episode"


class EnvError(MuZeroError):
    """The environment raised an exception, which is this one's `__cause__`."""


def build_contract_error(settings: GymSettings, method: str, cause: str) -> UserError:
    """Return the error for a `method`, "reset" or "step", whose signature or result is not gymnasium's."""
    return UserError(f"the {method} of {settings.id} failed ({cause}). {CONTRACTS[method]}")


def build_env_error(settings: GymSettings, method: str, error: Exception, action: object = None) -> MuZeroError:
    """Return a one-line error that names the environment, the call, the source line and the exception.

    `error` was raised by the environment's `method`. `action` is the argument of `step`.
    """
    frame, line_number = list(traceback.walk_tb(error.__traceback__))[-1]
    is_forwarded = frame.f_globals.get("__name__", "").startswith(_FORWARDING_MODULES)
    if method in CONTRACTS and is_forwarded and isinstance(error, TypeError | ValueError):
        return build_contract_error(settings, method, str(error))
    call = f"in {method}()" if action is None else f"on the action {action}"
    cause = f"{type(error).__name__}: {error}".rstrip(": .")
    message = f"the environment {settings.id} failed {call}, at {frame.f_code.co_filename}:{line_number}: {cause}."
    return EnvError(" ".join(message.split()))


@contextmanager
def raise_as_user_error() -> Iterator[None]:
    """Convert `EnvError` to `UserError`: an environment that fails before a run starts is bad input."""
    try:
        yield
    except EnvError as error:
        raise UserError(str(error)) from error.__cause__
