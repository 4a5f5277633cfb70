"""Checks that a Minari dataset was recorded in the run's environment, and stored without loss."""

from typing import TYPE_CHECKING

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from muzero.envs.gym import layout
from muzero.errors import UserError

if TYPE_CHECKING:
    from minari import MinariDataset

_UNBOUNDED = 1e30  # environments use both infinity and the largest float32 for a side without a bound


def check_dataset(dataset: "MinariDataset", name: str, env: gymnasium.Env, env_id: str) -> None:
    """Raise `UserError` unless `dataset` fits the preprocessed `env`. `name` and `env_id` are for the message."""
    from minari.dataset.minari_storage import is_image_space

    for space_name, recorded, accepted in (
        ("observation", dataset.observation_space, [env.observation_space]),
        ("action", dataset.action_space, [env.action_space, env.unwrapped.action_space]),
    ):
        if not any(_is_compatible_space(recorded, expected) for expected in accepted):
            raise UserError(
                f"data.episodes={name} has the {space_name} space {_format_space(recorded)}, and env.id={env_id} has "
                f"{_format_space(accepted[0])}. The dataset must be recorded in that environment, as the run "
                "preprocesses it."
            )
    if dataset.env_spec and env.spec and not _is_same_environment(dataset.env_spec, env.spec):
        raise UserError(f"data.episodes={name} was recorded in {dataset.env_spec.id}, and env.id is {env_id}.")
    if dataset.storage.jpeg_encoding and any(
        is_image_space(leaf) for _, leaf in layout.iterate_leaf_spaces(dataset.observation_space)
    ):
        raise UserError(
            f"data.episodes={name} stores its frames as lossy JPEG, so they differ from those of env.id={env_id}. "
            "Record it with minari.DataCollector(env, jpeg_encoding=False)."
        )


def _format_space(space: spaces.Space) -> str:
    return " ".join(str(space).split())


def _is_same_environment(recorded: EnvSpec, expected: EnvSpec) -> bool:
    """Return whether two specs differ at most in version, or in the id of one class.

    All Atari games share one class, so they are compared by `game`.
    """
    if "game" in recorded.kwargs and "game" in expected.kwargs:
        return bool(recorded.kwargs["game"] == expected.kwargs["game"])
    return recorded.name == expected.name or _get_class_name(recorded) == _get_class_name(expected)


def _get_class_name(spec: EnvSpec) -> str:
    return str(getattr(spec.entry_point, "__name__", spec.entry_point)).rpartition(":")[2]


def _is_compatible_space(recorded: spaces.Space, expected: spaces.Space) -> bool:
    """Return whether `recorded` has every leaf of `expected`. Its further leaves in a Dict or Tuple are ignored."""
    recorded_leaves = dict(layout.iterate_leaf_spaces(recorded))
    return all(
        path in recorded_leaves and _is_compatible_leaf(recorded_leaves[path], leaf)
        for path, leaf in layout.iterate_leaf_spaces(expected)
    )


def _is_compatible_leaf(recorded: spaces.Space, expected: spaces.Space) -> bool:
    """Return whether two leaf spaces match. Dtypes may differ, and a grey frame may lack its channel axis."""
    if not (isinstance(recorded, spaces.Box) and isinstance(expected, spaces.Box)):
        return type(recorded).__name__ == type(expected).__name__ and (
            layout.build_field_spec(recorded) == layout.build_field_spec(expected)
        )
    if expected.shape not in (recorded.shape, (*recorded.shape, 1)):
        return False
    return np.allclose(_get_bounds(recorded), _get_bounds(expected))


def _get_bounds(box: spaces.Box) -> np.ndarray:
    return np.array([box.low, box.high], float).clip(-_UNBOUNDED, _UNBOUNDED).ravel()
