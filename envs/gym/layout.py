"""Conversion of an environment's native observations, masks and actions to the network's arrays, and of actions back.

An `EnvironmentSpec` holds all that the conversion needs, so a stored agent reads observations without an environment.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from muzero.envs import EnvironmentSpec, FieldSpec, InputSpec
from muzero.envs.gym.settings import UNBOUNDED_THRESHOLD, GymSettings

MASK_KEY = "action_mask"
MAX_ENUMERATED_ACTIONS = 10_000  # a MultiDiscrete space with more combinations gets a factored policy
MAX_ACTION_COMBINATIONS = 2**62
_LEGACY_ACTION_BOUND = 3.0  # in stored runs without env.action_range, the extent of an action on an unbounded side
_BASIC_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary

KeyPath = tuple[str | int, ...]  # the keys that lead through nested dicts and tuples


def iterate_leaf_spaces(space: spaces.Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, spaces.Space]]:
    """Yield the path and space of each leaf of nested Dict and Tuple spaces. `path` is the prefix of every path."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from iterate_leaf_spaces(child, (*path, key))
    else:
        yield path, space


def has_only_basic_spaces(space: spaces.Space) -> bool:
    """Return whether every leaf of `space` is a Box, Discrete, MultiDiscrete or MultiBinary space."""
    return all(isinstance(leaf, _BASIC_SPACES) for _, leaf in iterate_leaf_spaces(space))


def get_nested(observation: object, path: KeyPath) -> object:
    """Return the part of `observation` at `path`. Raise ValueError if there is none."""
    for key in path:
        if not isinstance(observation, Mapping | Sequence | np.ndarray):
            raise ValueError(f"a {type(observation).__name__} has no part {key!r}")
        try:
            observation = observation[key]  # type: ignore[index]
        except (LookupError, TypeError) as error:
            raise ValueError(f"a {type(observation).__name__} was given that has no part {key!r}") from error
    return observation


def build_field_spec(space: spaces.Space, path: KeyPath = ()) -> FieldSpec:
    """Return the spec of the leaf `space` at `path`."""
    if isinstance(space, spaces.Discrete):
        return FieldSpec(path, (), (int(space.n),), (int(space.start),))
    if isinstance(space, spaces.MultiDiscrete):
        return FieldSpec(path, space.shape, tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist()))
    return FieldSpec(path, space.shape or ())


def find_missing_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return two flat bool arrays: the elements of `space` without a lower bound, and those without an upper bound."""
    return (
        ~space.bounded_below.ravel() | (np.abs(space.low.ravel().astype(float)) >= UNBOUNDED_THRESHOLD),
        ~space.bounded_above.ravel() | (np.abs(space.high.ravel().astype(float)) >= UNBOUNDED_THRESHOLD),
    )


def build_action_field(space: spaces.Space, level_count: int, action_range: Sequence[float] = ()) -> FieldSpec:
    """Return the spec of an action space, discretised if it is a Box.

    Args:
        space: A Discrete, MultiDiscrete, MultiBinary or Box space.
        level_count: The number of values of each element of a Box. An integer Box takes every integer in its range if
            there are fewer.
        action_range: (low, high), for the bounds that a Box lacks. If that empties a range, ValueError is raised.
    """
    if isinstance(space, spaces.MultiBinary):
        return build_field_spec(spaces.MultiDiscrete(np.full(space.shape, 2)))
    if not isinstance(space, spaces.Box):
        return replace(build_field_spec(space), dtype=np.dtype(space.dtype).name)
    is_float = space.dtype.kind == "f"
    low, high = (bound.ravel().astype(float) for bound in (space.low, space.high))
    lacks_low, lacks_high = find_missing_bounds(space)
    if action_range:
        limits = np.finfo(space.dtype) if space.dtype.kind == "f" else np.iinfo(space.dtype)
        low = np.where(lacks_low, max(action_range[0], float(limits.min)), low)
        high = np.where(lacks_high, min(action_range[1], float(limits.max)), high)
        if not is_float:
            low, high = np.ceil(low), np.floor(high)
        if ((low >= high) & (lacks_low | lacks_high)).any():
            raise ValueError(f"env.action_range={list(action_range)} leaves no range of values in {space}")
    else:
        low = np.where(lacks_low, np.minimum(0, np.where(lacks_high, 0, high)) - _LEGACY_ACTION_BOUND, low)
        high = np.where(lacks_high, np.maximum(0, low) + _LEGACY_ACTION_BOUND, high)
    choices = np.where(low == high, 1, level_count if is_float else np.minimum(level_count, high - low + 1))
    return FieldSpec(
        shape=space.shape,
        choices=tuple(choices.astype(int).tolist()),
        lows=tuple(low.tolist()),
        highs=tuple(high.tolist()),
        dtype=space.dtype.name,
    )


def build_input_specs(
    space: spaces.Space, sample: object, action_count: int, settings: GymSettings, has_plain_planes: bool = False
) -> tuple[InputSpec, ...]:
    """Group the leaves of an observation space into the network's inputs.

    The inputs are, where they exist: a table with one row per action, each image, and one vector of all other leaves.
    With two players, the first input has an extra channel for the player to move.

    Args:
        space: The observation space.
        sample: One observation. Its dtypes may be wider than those that `space` declares.
        action_count: The number of rows that marks a table as per-action, or 0 for a factored action space.
        settings: The environment's settings.
        has_plain_planes: Whether images are channels-last however many channels they have, with one normalisation.
    """
    is_typed = settings.format_features.has_typed_observations
    dtypes: dict[FieldSpec, np.dtype] = {}
    value_kinds: dict[FieldSpec, str] = {}
    for path, leaf in iterate_leaf_spaces(space):
        leaf_field = build_field_spec(leaf, path)
        dtypes[leaf_field] = np.dtype(leaf.dtype)
        value_kinds[leaf_field] = _infer_value_kind(leaf, get_nested(sample, path), is_typed)
    array_fields = [field for field in value_kinds if not field.choices and not (field.path and settings.flat)]
    nested_matrices = [field for field in array_fields if field.path and len(field.shape) == 2]
    # A square matrix, or one of single bytes, is a board and not a per-action table.
    per_action_tables = [
        field
        for field in nested_matrices
        if field.shape[0] == action_count != field.shape[1] and dtypes[field].itemsize > 1
    ]
    # In a Dict or Tuple, a matrix of floats is a table: unlike in an image, adjacent elements are unrelated.
    tables = [field for field in nested_matrices if dtypes[field].kind == "f" or field in per_action_tables]
    images = [field for field in array_fields if len(field.shape) in (2, 3) and field not in tables]
    table_fields = []
    if settings.rows and per_action_tables:
        table_fields = [field for field in array_fields if field.shape[:1] == (action_count,) and field not in images]
    vector_fields = [field for field in value_kinds if field not in images + table_fields]

    def concatenate_fields(fields: list[FieldSpec], *leading_shape: int) -> InputSpec:
        kinds = {
            "float32" if value_kinds[field] == "uint8" and field.path and settings.flat else value_kinds[field]
            for field in fields
        }
        widest_kind = next(kind for kind in ("float64", "float32", "uint8", "bits") if kind in kinds)
        size = sum(sum(field.choices) or math.prod(field.shape[len(leading_shape) :]) for field in fields)
        return InputSpec(_format_field_names(fields), (*leading_shape, size), widest_kind, fields=tuple(fields))

    def build_image_input(field: FieldSpec) -> InputSpec:
        planes_first = len(field.shape) == 3 and field.shape[0] < min(field.shape[1:]) and not has_plain_planes
        shape = (*field.shape[1:], field.shape[0]) if planes_first else (*field.shape, 1)[:3]
        fields = (replace(field, planes_first=planes_first),)
        return InputSpec(_format_field_names(fields), shape, value_kinds[field], fields=fields)

    def get_normalization_shape(input_spec: InputSpec) -> tuple[int, ...]:
        if len(input_spec.shape) < 3:
            return input_spec.shape[-1:]
        if has_plain_planes or not is_typed or "float" not in input_spec.kind:
            return (1,)
        # Each column of a matrix, or each channel of an image, is normalised separately.
        return input_spec.shape[1:] if len(input_spec.fields[0].shape) == 2 else input_spec.shape[2:]

    inputs = []
    if table_fields:
        inputs.append(concatenate_fields(table_fields, action_count))
    inputs.extend(map(build_image_input, images))
    if vector_fields:
        inputs.append(concatenate_fields(vector_fields))
    if not inputs:
        raise ValueError(f"{space} is empty")
    inputs[0] = replace(inputs[0], shape=(*inputs[0].shape[:-1], inputs[0].shape[-1] + settings.players - 1))
    return tuple(replace(input_spec, units=get_normalization_shape(input_spec)) for input_spec in inputs)


def _format_field_names(fields: Sequence[FieldSpec]) -> str:
    return ", ".join(".".join(map(str, field.path)) or "observation" for field in fields)


def _infer_value_kind(space: spaces.Space, sample: object, is_typed: bool) -> str:
    """Return the `InputSpec.kind` for a leaf space. `is_typed` is the format's `has_typed_observations`."""
    if not isinstance(space, spaces.Box) or space.dtype == bool:
        return "bits"
    if not is_typed:
        return "uint8" if space.dtype == np.uint8 else "float32"
    if space.dtype.kind in "iu" and space.low.min() == 0 and space.high.max() == 1:
        return "bits"
    if space.dtype == np.uint8:
        return "uint8"
    # float32 would lose a small change in a large number, such as a timestamp.
    fits_float32 = all(np.can_cast(dtype, np.float32) for dtype in (space.dtype, np.asarray(sample).dtype))
    return "float32" if fits_float32 else "float64"


def encode_observation(
    spec: EnvironmentSpec, observation: object, batch_shape: tuple[int, ...] = (), player_name: object = 0
) -> np.ndarray:
    """Return a native observation as a new array of frames, [*batch_shape, *spec.frame_spec.shape].

    Args:
        spec: The environment's spec. ValueError is raised if `observation` does not match it.
        observation: One native observation, or a batch whose leaves each have the leading axes `batch_shape`.
        batch_shape: The batch axes, or () for one observation.
        player_name: With two players, the info["to_play"] of each observation.
    """
    arrays: list[np.ndarray] = []
    for input_spec in spec.inputs:
        parts = [
            _encode_field(field, input_spec, get_nested(observation, field.path), batch_shape)
            for field in input_spec.fields
        ]
        if spec.players == 2 and not arrays:
            player_flags = np.expand_dims(np.asarray(player_name) == 1, tuple(range(-len(input_spec.shape), 0)))
            parts.append(np.broadcast_to(player_flags, (*parts[0].shape[:-1], 1)))
        arrays.append(np.concatenate(parts, -1, dtype=input_spec.dtype, casting="unsafe"))
        if input_spec.dtype.kind == "f" and not np.isfinite(arrays[-1]).all():
            raise ValueError(f"{input_spec.name} is not finite")
    if len(arrays) == 1:
        return arrays[0]
    frames = np.zeros((*batch_shape, *spec.frame_spec.shape), np.uint8)
    for byte_slice, array in zip(spec.input_byte_slices, arrays, strict=True):
        frames[..., byte_slice] = np.ascontiguousarray(array).reshape(*batch_shape, -1).view(np.uint8)
    return frames


def _encode_field(field: FieldSpec, input_spec: InputSpec, leaf: object, batch_shape: tuple[int, ...]) -> np.ndarray:
    """Validate `leaf`, and return it as a slice of the last axis of its input. Discrete values become one-hot."""
    value = np.asarray(leaf)
    if value.dtype.kind not in "biuf":
        raise ValueError(f"{_format_field_names([field])} is not made of numbers: it has the dtype {value.dtype}")
    expected_shape = batch_shape + field.shape
    if value.shape != expected_shape and (len(input_spec.shape) > 1 or value.size != math.prod(expected_shape)):
        raise ValueError(
            f"{_format_field_names([field])} has the shape {value.shape}, and its space has the shape {field.shape}"
        )
    if field.choices:
        indices = value.reshape(*batch_shape, -1) - np.array(field.starts)
        one_hot = np.concatenate([indices[..., [i]] == np.arange(count) for i, count in enumerate(field.choices)], -1)
        if one_hot.sum() != indices.size:
            raise ValueError(f"{_format_field_names([field])} is {value}, which is not among the values of its space")
        return one_hot
    if input_spec.dtype == np.uint8 and value.dtype != bool and (input_spec.kind == "bits" or value.dtype != np.uint8):
        max_value = 1 if input_spec.kind == "bits" else 255
        if (value.astype(np.uint8) != value).any() or value.max() > max_value:
            raise ValueError(
                f"{_format_field_names([field])} must hold whole numbers from 0 to {max_value}, as its space declares"
            )
    if field.planes_first:
        return np.moveaxis(value, -3, -1)
    return value.reshape(*batch_shape, *input_spec.shape[:-1], -1)


def build_legal_mask(spec: EnvironmentSpec, mask: object, batch_shape: tuple[int, ...] = ()) -> np.ndarray:
    """Convert a native action `mask` to bool [*batch_shape, spec.actions]. None allows every action.

    A MultiDiscrete space has one mask for each part, in a list or tuple, or concatenated. An invalid mask raises
    ValueError.
    """
    if mask is None:
        return np.ones((*batch_shape, spec.actions), bool)
    choices = spec.action.choices
    has_several_parts = len(choices) > 1
    values = np.asarray(_join_mask_parts(mask, choices, batch_shape) if spec.action.shape else mask)
    if values.dtype.kind in "if" and values.min(initial=0) < 0:  # as booleans, an additive mask would be inverted
        raise ValueError(f"the mask holds {values.min()}, expected 1 for each legal action and 0 for the others")
    entry_mask = values.astype(bool)
    if entry_mask.shape != (*batch_shape, sum(choices)):
        if has_several_parts and entry_mask.shape[len(batch_shape) :] in ((math.prod(choices),), choices):
            raise ValueError(
                f"it is a joint mask over the {math.prod(choices)} combinations of a MultiDiscrete space, which "
                f"is not supported. Give one mask for each part, with {list(choices)} entries, or use "
                f"Discrete({math.prod(choices)}) as the action space"
            )
        raise ValueError(
            f"the mask has the shape {entry_mask.shape}, and needs an entry for each of the {sum(choices)} actions"
        )
    if spec.action_space.is_factored:  # no action is legal unless each factor has a legal value
        return spec.action_space.restrict_mask(entry_mask)
    if not has_several_parts:
        return entry_mask
    joint_mask = np.ones((*batch_shape, 1), bool)
    for part_mask in np.split(entry_mask, np.cumsum(choices)[:-1], -1):
        joint_mask = (joint_mask[..., None] & part_mask[..., None, :]).reshape(*batch_shape, -1)
    return joint_mask


def flatten_mask_parts(mask: object) -> list[object]:
    """Return the arrays in nested lists and tuples, in order. A list of numbers counts as one array."""
    if isinstance(mask, list | tuple) and mask and not np.isscalar(mask[0]):
        return [part for child in mask for part in flatten_mask_parts(child)]
    return [mask]


def _join_mask_parts(mask: object, choices: tuple[int, ...], batch_shape: tuple[int, ...]) -> object:
    """Concatenate a list or tuple with a mask for each part. Any other mask is returned unchanged."""
    if isinstance(mask, np.ndarray) and mask.dtype == object:  # as a vector environment stacks lists
        mask = list(mask)
    if batch_shape and isinstance(mask, list) and len(mask) == batch_shape[0]:
        return [_join_mask_parts(row, choices, ()) for row in mask]
    parts = list(mask) if batch_shape and isinstance(mask, list | tuple) else flatten_mask_parts(mask)
    if len(parts) != len(choices):
        return mask
    arrays = [np.asarray(part) for part in parts]
    if [array.shape[-1:] for array in arrays] != [(count,) for count in choices]:
        raise ValueError(f"its parts have the shapes {[array.shape for array in arrays]}, and need {choices} entries")
    return np.concatenate(arrays, -1)


def encode_batch(
    spec: EnvironmentSpec, observations: object, masks: object, player_names: object
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Encode one native observation or a batch of them, with their masks.

    Args:
        spec: The environment's spec. ValueError is raised if the other arguments do not match it.
        observations: One observation, a list of them, or a batch stacked leaf by leaf as by a vector environment.
        masks: The native action masks. With None, those inside the observations are used, if any.
        player_names: With two players, the info["to_play"] of each observation.

    Returns:
        The frames and the legal-action masks, both with a batch axis, and whether `observations` was a batch.
    """
    first_field = spec.inputs[0].fields[0]
    if first_field.path and isinstance(observations, list):
        observations = _stack_observations(observations)
    shape = np.shape(np.asarray(get_nested(observations, first_field.path)))
    batch_shape = shape[:1] if len(shape) == len(first_field.shape) + 1 else ()
    if masks is None and isinstance(observations, Mapping):
        masks = observations.get(MASK_KEY)
    if masks is None and spec.mask:
        raise ValueError(f"the agent was trained with the mask in {spec.mask}, so it needs one")
    frames = encode_observation(spec, observations, batch_shape, player_names)
    legal_mask = build_legal_mask(spec, masks, batch_shape)
    if not legal_mask.any(-1).all():
        raise ValueError("every mask must allow one action")
    if batch_shape:
        return frames, legal_mask, True
    return frames[None], legal_mask[None], False


def _stack_observations(observations: Sequence[object]) -> object:
    """Stack nested observations leaf by leaf, along a new first axis."""
    if observations and isinstance(observations[0], Mapping):
        return {key: _stack_leaves(observations, key) for key in observations[0]}
    if observations and isinstance(observations[0], tuple):
        return tuple(_stack_leaves(observations, index) for index in range(len(observations[0])))
    return np.array(observations)


def _stack_leaves(observations: Sequence[object], key: str | int) -> object:
    return _stack_observations([get_nested(observation, (key,)) for observation in observations])


def to_env_actions(field: FieldSpec, action_indices: np.ndarray) -> np.ndarray:
    """Convert the search's `action_indices`, int [batch], to native actions, [batch, *field.shape]."""
    digits = np.stack(np.unravel_index(action_indices, field.choices), -1)
    if field.lows:
        fraction = digits / np.maximum(1, np.array(field.choices) - 1)
        values = np.clip((1 - fraction) * field.lows + fraction * field.highs, field.lows, field.highs)
        if "float" not in field.dtype:
            values = values.round()
    else:
        values = digits + field.starts
    return values.astype(field.dtype).reshape(len(action_indices), *field.shape)


def to_env_action(field: FieldSpec, action_index: int) -> int | np.ndarray:
    """Convert one action index to a native action. That of a Discrete space is a Python int."""
    if field.shape or field.lows:
        return to_env_actions(field, np.array([action_index]))[0]
    return field.starts[0] + int(action_index)


def to_action_indices(field: FieldSpec, env_actions: object, batch_size: int) -> np.ndarray:
    """Convert `batch_size` native actions to action indices. A continuous action is rounded to the nearest level.

    This is the inverse of `to_env_actions`. It raises ValueError for actions that are not in the space of `field`.
    """
    values = np.asarray(env_actions)
    allowed_dtype_kinds = "biuf" if field.lows else "biu"
    if values.size != batch_size * len(field.choices) or values.dtype.kind not in allowed_dtype_kinds:
        raise ValueError("its actions are of another space")
    values = values.reshape(batch_size, -1)
    max_digits = np.array(field.choices) - 1
    if field.lows:
        ranges = np.maximum(1e-300, np.subtract(field.highs, field.lows))
        fraction = (np.asarray_chkfinite(values) - field.lows) / ranges
        digits = (fraction.clip(0, 1) * max_digits).round().astype(int)
    else:
        digits = values - np.array(field.starts)
        if (digits < 0).any() or (digits > max_digits).any():
            raise ValueError("an action is outside its space")
    return np.ravel_multi_index(tuple(digits.T), field.choices)
