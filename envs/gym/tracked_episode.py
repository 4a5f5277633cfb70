"""An episode over a user's environment instance, which detects direct calls to that instance's `step` and `reset`."""

from collections.abc import Callable
from functools import cache, wraps

import gymnasium

from muzero.envs import EnvironmentSpec
from muzero.envs.gym.episode import Episode
from muzero.envs.gym.settings import GymSettings
from muzero.errors import UserError

_CALL_COUNT_ATTRIBUTE = "_muzero_calls"


@cache
def _make_counting_subclass(env_class: type) -> type:
    """Return a subclass that counts calls to `step` and `reset`. Its copies and pickles have the class `env_class`."""

    def count_calls(method: Callable[..., object]) -> Callable[..., object]:
        @wraps(method)
        def call_method(self: object, *args: object, **kwargs: object) -> object:
            vars(self)[_CALL_COUNT_ATTRIBUTE] = vars(self).get(_CALL_COUNT_ATTRIBUTE, 0) + 1
            return method(self, *args, **kwargs)

        return call_method

    def reduce_as_base_class(self: object, protocol: int) -> object:
        self.__class__ = env_class
        try:
            return self.__reduce_ex__(min(protocol, 1))  # later protocols require the class to be the object's own
        finally:
            self.__class__ = subclass

    methods = {name: count_calls(getattr(env_class, name)) for name in ("step", "reset")}
    attributes = {"__reduce_ex__": reduce_as_base_class, "__module__": env_class.__module__, _CALL_COUNT_ATTRIBUTE: 0}
    subclass = type(env_class.__name__, (env_class,), methods | attributes)
    return subclass


class TrackedEpisode(Episode):
    """An `Episode` that counts the calls on `unwrapped_env`, the innermost environment, which every step reaches."""

    def __init__(
        self,
        settings: GymSettings,
        env: gymnasium.Env,
        unwrapped_env: object,
        trained_spec: EnvironmentSpec,
        seed: int | None,
        options: dict | None,
    ) -> None:
        self._unwrapped_env = unwrapped_env
        env_class = type(unwrapped_env)
        if _CALL_COUNT_ATTRIBUTE not in vars(env_class):
            unwrapped_env.__class__ = _make_counting_subclass(env_class)  # type: ignore[arg-type]
        super().__init__(settings, env=env, trained_spec=trained_spec, seed=seed, options=options)

    def _update_observation(self, observation: object, info: dict, reset_stack: bool) -> None:
        super()._update_observation(observation, info, reset_stack)
        self._observed_call_count = vars(self._unwrapped_env).get(_CALL_COUNT_ATTRIBUTE)

    def require_up_to_date(self) -> None:
        """Raise `UserError` if the environment has been stepped or reset other than through this episode."""
        if vars(self._unwrapped_env).get(_CALL_COUNT_ATTRIBUTE) != self._observed_call_count:
            raise UserError(
                "the environment has been stepped or reset directly, so the agent has not observed its current state. "
                "Use the player's own step and reset."
            )
