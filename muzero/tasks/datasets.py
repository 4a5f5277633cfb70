"""Reading a local Minari dataset as trajectories for the replay buffer."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from muzero import replay
from muzero.envs import EnvironmentSpec, FieldSpec
from muzero.envs.gym import GymSettings, layout
from muzero.errors import UserError
from muzero.sources.offline import RejectionLog
from muzero.tasks.dataset_checks import check_dataset

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset


class MinariArchive:
    """The valid episodes of a local Minari dataset. They are read from disk on demand, and never downloaded."""

    def __init__(self, name: str, env_config: GymSettings, spec: EnvironmentSpec) -> None:
        """Open the dataset `name`, and check it against the environment of `env_config` and `spec`."""
        self._dataset = _load_dataset(name)
        with closing(env_config.make_vector_env(1)) as vector_env:
            check_dataset(self._dataset, name, vector_env.episodes[0].env, env_config.id)
        self._env_config = env_config
        self._spec = replace(spec, frames=1)
        self._usable_indices: list[int] = []
        self.rejections = RejectionLog()
        for index in range(len(self._dataset)):
            try:
                self._read_episode(index)
                self._usable_indices.append(index)
            except (OSError, ValueError, LookupError) as error:
                self.rejections.add_rejection(f"episode {index}", str(error))

    def __len__(self) -> int:
        return len(self._usable_indices)

    def get_trajectory(self, index: int) -> np.ndarray:
        """Return the transitions of the valid episode `index`."""
        return self._read_episode(self._usable_indices[index])

    def _read_episode(self, index: int) -> np.ndarray:
        """Return the transitions of the dataset's episode `index`, or raise `ValueError` if it is invalid.

        If the episode did not terminate, its last observation is kept as a position without an action, from which
        the value targets bootstrap.
        """
        spec = self._spec
        episode = self._dataset[index]
        step_count = len(episode)
        rewards = np.asarray(episode.rewards, np.float32)
        if not step_count or not np.isfinite(rewards).all():
            raise ValueError("it is empty, or a reward is not finite")
        legal_mask = _read_legal_mask(spec, episode)
        actions = layout.to_action_indices(spec.action, episode.actions, step_count)
        if spec.action.lows:
            _check_action_range(spec.action, np.reshape(episode.actions, (step_count, -1)))
        if not spec.action_space.gather_entries(legal_mask, actions).all():
            raise ValueError("its mask forbids one of its actions")

        policy = np.zeros(legal_mask.shape)
        policy_indices = spec.action_space.encode_actions(actions)
        np.put_along_axis(policy[:-1], policy_indices, 1 / policy_indices.shape[1], 1)
        observations = episode.observations
        first_field = spec.inputs[0].fields[0]
        if isinstance(observations, np.ndarray) and first_field.shape == (*observations.shape[1:], 1):
            observations = observations[..., None]  # gymnasium's AtariPreprocessing gives grey frames no channel axis
        is_terminated = bool(episode.terminations[-1])
        last_discount = 0.0 if is_terminated else spec.discount
        transitions = replay.make_transitions(
            spec,
            layout.encode_observation(spec, observations, (step_count + 1,)),
            legal_mask,
            action=np.r_[actions, replay.NO_ACTION],
            policy=policy,
            reward=np.r_[np.sign(rewards) if self._env_config.clip_rewards else rewards, 0],
            discount=np.r_[np.full(step_count - 1, spec.discount), last_discount, 0],
        )
        return transitions[:step_count] if is_terminated else transitions


def _load_dataset(name: str) -> "MinariDataset":
    try:
        import minari
        from minari.dataset.minari_storage import MinariStorage
        from minari.storage import get_dataset_path

        metadata = MinariStorage.read_raw_metadata(get_dataset_path(name) / "data")
        if "observation_space" not in metadata or "action_space" not in metadata:
            raise ValueError("it does not give its spaces, and Minari would run its code to find them")
        return minari.load_dataset(name)
    except ImportError as error:
        raise UserError(
            f'Minari is an extra. Install it with `pip install "minari[hdf5]" pillow` ({error}).'
        ) from error
    except (OSError, ValueError, LookupError, AssertionError) as error:
        raise UserError(f"cannot read the local Minari dataset {name}: {error}") from error


def _read_legal_mask(spec: EnvironmentSpec, episode: "EpisodeData") -> np.ndarray:
    """Return the legal action mask of each observation in `episode`, as [steps + 1, policy size]."""
    mappings = [source for source in (episode.infos, episode.observations) if isinstance(source, Mapping)]
    recorded_mask = next((mapping[layout.MASK_KEY] for mapping in mappings if layout.MASK_KEY in mapping), None)
    if recorded_mask is None and spec.mask:
        raise ValueError(
            f'it lacks the mask in {spec.mask}, which minari.DataCollector stores from info["{layout.MASK_KEY}"] '
            "only with record_infos=True"
        )
    legal_mask = layout.build_legal_mask(spec, recorded_mask, (len(episode) + 1,))
    if not legal_mask[-1].any():  # the last observation may have no legal action
        legal_mask[-1] = True
    return legal_mask


def _check_action_range(field: FieldSpec, actions: np.ndarray) -> None:
    """Raise `ValueError` if most of the continuous `actions`, [steps, dimensions], are far outside `field`'s bounds.

    An unclipped Gaussian policy exceeds the bounds at times, and those actions are clipped, as environments do.
    """
    lows, highs = np.array(field.lows), np.array(field.highs)
    if (np.maximum(lows - actions, actions - highs) > highs - lows).mean() > 0.5:
        raise ValueError(f"most of its actions are far outside the action space, {lows.min():g} to {highs.max():g}")
