"""`Snapshots` of gymnasium environments, for rules-based search.

A snapshot omits the environment's random generators. Search would otherwise know every future random outcome.
"""

import io
import pickle
import random
from functools import cache
from types import FunctionType, ModuleType
from typing import Protocol

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle

from muzero import rng
from muzero.envs import EnvironmentSpec, StepResult, VectorEnv
from muzero.envs.gym.atari import is_atari
from muzero.envs.gym.episode import Episode
from muzero.envs.gym.settings import GymSettings
from muzero.envs.gym.sync_vector_env import StepRow, as_sync_vector_env, stack_step_rows
from muzero.errors import UserError

# Objects that never change, and that copies therefore share by reference.
_SHARED_TYPES = type, FunctionType, ModuleType, np.dtype, gymnasium.Space, EnvSpec, GymSettings, EnvironmentSpec
_GENERATOR_TYPES = np.random.Generator, np.random.RandomState, random.Random
_ELAPSED_STEPS_ATTRIBUTE = "_elapsed_steps"  # of gymnasium's TimeLimit wrapper

PickledEpisode = tuple[bytes, list[object]]  # the pickle, and the objects that it refers to by index
_EmulatorState = tuple[object, np.ndarray, int, int]  # ALE's state, the frames, the lives and the elapsed steps


class EpisodeCopier[State](Protocol):
    """A method of saving and restoring an `Episode`."""

    def seed(self, seed: int) -> None:
        """Seed the random generators that loaded episodes use."""

    def save(self, episode: Episode) -> State:
        """Return the current state of `episode`."""

    def load(self, state: State) -> Episode:
        """Return an episode in `state`. The next call may reuse the returned object."""


class PickleCopier:
    """An `EpisodeCopier` that pickles in memory. No pickle is ever written to a file.

    With `replace_generators`, copies draw from this copier's random generators instead of copies of the original's.
    """

    def __init__(self, replace_generators: bool = True) -> None:
        self._generators = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
        self._replacements: dict[type, object] = {}
        if replace_generators:
            self._replacements.update(zip(_GENERATOR_TYPES, self._generators, strict=True))

    def seed(self, seed: int) -> None:
        generator, random_state, python_generator = self._generators
        generator.bit_generator.state = np.random.PCG64(seed).state
        random_state.seed(seed)
        python_generator.seed(seed)

    def save(self, episode: Episode) -> PickledEpisode:
        buffer = io.BytesIO()
        pickler = _EpisodePickler(buffer, self._replacements)
        try:
            pickler.dump(episode)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise build_copy_error(episode.settings, str(error)) from error
        return buffer.getvalue(), pickler.shared_objects

    def load(self, state: PickledEpisode) -> Episode:
        return _EpisodeUnpickler(*state).load()


def build_copy_error(settings: GymSettings, cause: str) -> UserError:
    """Return the error for an environment that AlphaZero cannot copy, for the reason `cause`."""
    return UserError(
        f"algorithm=alphazero plans with copies of the environment, and {settings.id} cannot be copied ({cause}). "
        "Use algorithm=muzero."
    )


def _get_shared_object(index: int) -> None:
    """A placeholder in pickles, which `_EpisodeUnpickler` replaces with a look-up in its shared objects."""


def _set_attributes(instance: object, attributes: dict[str, object]) -> None:
    vars(instance).update(attributes)


@cache
def _get_pickle_strategy(object_type: type) -> str:
    """Return how to pickle instances of `object_type`. Cached, because checks against abstract classes are slow."""
    if issubclass(object_type, _SHARED_TYPES):
        return "share"
    if issubclass(object_type, EzPickle):  # its own pickle would construct a new game
        return "copy_attributes"
    return "drop" if object_type.__module__.startswith("pygame") else "pickle"


class _EpisodePickler(pickle.Pickler):
    """Shares immutable objects, replaces random generators, and drops rendering state, since copies never render."""

    def __init__(self, file: io.BytesIO, replacements: dict[type, object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.shared_objects: list[object] = []
        self._replacements = replacements

    def reducer_override(self, instance: object) -> tuple:
        if instance is _get_shared_object:
            return NotImplemented
        object_type: type = type(instance)
        strategy = _get_pickle_strategy(object_type)
        if object_type in self._replacements or strategy in ("share", "drop"):
            self.shared_objects.append(None if strategy == "drop" else self._replacements.get(object_type, instance))
            return _get_shared_object, (len(self.shared_objects) - 1,)
        attributes = getattr(instance, "__dict__", {})
        if strategy == "copy_attributes" or attributes.get("render_mode"):
            if "render_mode" in attributes:
                attributes = attributes | {"render_mode": None}
            return object.__new__, (object_type,), attributes, None, None, _set_attributes
        return NotImplemented


class _EpisodeUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared_objects: list[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared_objects = shared_objects

    def find_class(self, module: str, name: str) -> object:
        if name == _get_shared_object.__name__:
            return self._shared_objects.__getitem__
        return super().find_class(module, name)


class _EmulatorCopier:
    """An `EpisodeCopier` for Atari, which restores every state into one scratch emulator."""

    def __init__(self, settings: GymSettings) -> None:
        self._scratch_episode = Episode(settings)

    def seed(self, seed: int) -> None:
        """Do nothing: only sticky actions are random, and they use the scratch emulator's generator."""

    def save(self, episode: Episode) -> _EmulatorState:
        elapsed_steps = episode.env.get_wrapper_attr(_ELAPSED_STEPS_ATTRIBUTE) if episode.settings.max_steps else 0
        return episode.env.get_wrapper_attr("clone_state")(), episode.frames, episode.lives, elapsed_steps

    def load(self, state: _EmulatorState) -> Episode:
        episode = self._scratch_episode
        ale_state, episode.frames, episode.lives, elapsed_steps = state
        episode.env.set_wrapper_attr(_ELAPSED_STEPS_ATTRIBUTE, elapsed_steps)
        episode.env.get_wrapper_attr("restore_state")(ale_state)
        return episode


class EpisodeSnapshots:
    """The `Snapshots` of episodes that have the same settings as `example`."""

    def __init__(self, example: Episode) -> None:
        self._copier: EpisodeCopier = _EmulatorCopier(example.settings) if is_atari(example.env) else PickleCopier()
        self._slots: dict[int, object] = {}

    def clone_states(self, slots: np.ndarray, env: VectorEnv, env_indices: np.ndarray) -> None:
        sync_env = as_sync_vector_env(env)
        key = rng.derive_keys(sync_env.rng_keys[env_indices[0]], sync_env.move_number[env_indices[0]])[0]
        self._copier.seed(int(key) >> 33)
        for slot, index in zip(slots.tolist(), env_indices, strict=True):
            self._slots[slot] = self._copier.save(sync_env.episodes[index])

    def step_states(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> StepResult:
        rows = []
        for parent_slot, action, slot in zip(parent_slots.tolist(), actions.tolist(), slots.tolist(), strict=True):
            episode = self._copier.load(self._slots[parent_slot])
            rows.append(StepRow.from_episode(episode, episode.step(action)))
            if not episode.over:
                self._slots[slot] = self._copier.save(episode)
        return stack_step_rows(rows)
