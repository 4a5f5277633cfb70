"""The description of an environment that networks and the replay buffer depend on. Every model file stores one."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from muzero.envs.action_space import ActionSpace
from muzero.formats import SPEC_FIELD_NAMES, Json, rename_from_stored, rename_to_stored

_ALIGNMENT = 8  # bytes, so that any input can be viewed in its dtype without a copy


@dataclass(frozen=True)
class FieldSpec:
    """One array or scalar in an environment's native observation, or its native action."""

    path: tuple[str | int, ...] = ()  # the keys that lead to it through nested dicts and tuples
    shape: tuple[int, ...] = ()
    choices: tuple[int, ...] = ()  # if it is discrete or discretised, the number of values of each element
    starts: tuple[int, ...] = ()  # if it is discrete, the smallest value of each element
    planes_first: bool = False  # whether it is a channels-first image
    lows: tuple[float, ...] = ()  # if it is a continuous action, the lowest of each element's evenly spaced levels
    highs: tuple[float, ...] = ()  # and the highest
    dtype: str = "int64"

    def describe_ranges(self) -> str:
        """Return the range of each element of an action, such as "action[0:6] from -1 to 1 in 7 levels".

        Indices are into the flattened action, and adjacent elements with the same range are listed together.
        """
        if self.lows:
            bounds = zip(self.lows, self.highs, self.choices, strict=True)
            ranges = [f"from {low:g} to {high:g} in {count} levels" for low, high, count in bounds]
        else:
            ranges = [f"from {low} to {low + count - 1}" for low, count in zip(self.starts, self.choices, strict=True)]
        descriptions = []
        start = 0
        for text, group in groupby(ranges):
            stop = start + len(list(group))
            if not self.shape:
                subscript = ""
            elif stop == start + 1:
                subscript = f"[{start}]"
            else:
                subscript = f"[{start}:{stop}]"
            descriptions.append(f"action{subscript} {text}")
            start = stop
        return "; ".join(descriptions)


@dataclass(frozen=True)
class InputSpec:
    """One of the arrays that the network receives in each frame."""

    name: str
    shape: tuple[int, ...]  # [height, width, planes], [actions, columns] or [features]
    kind: str  # the type of its values: "bits" (0 or 1, in a uint8), "uint8", "float32" or "float64"
    units: tuple[int, ...] = (1,)  # the trailing axes of `shape` whose elements are normalised separately
    fields: tuple[FieldSpec, ...] = ()  # the parts of the native observation that it concatenates

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.kind == "bits" else self.kind)


@dataclass(frozen=True)
class EnvironmentSpec:
    """The observations, actions, players and rewards of an environment.

    A *frame* holds the inputs of one time step. With several inputs it is the concatenation of their bytes.
    """

    inputs: tuple[InputSpec, ...]
    actions: int  # the number of actions or, with `factors`, of policy entries
    players: int = 1
    discount: float = 1.0  # per step
    frames: int = 1  # the number of frames stacked in an observation, oldest first
    stacked: bool = True  # whether an observation has a frame axis
    max_abs_return: float | None = None  # a bound on the magnitude of returns, if one is known
    terminal_reward_only: bool = False  # whether the players strictly alternate, and only the last move is rewarded
    symmetric: bool = False  # whether it is a square board with 8 symmetries, whose actions are its points and a pass
    num_ownership_points: int = 0  # points whose final owner is an auxiliary target
    action: FieldSpec = FieldSpec()  # the argument of the environment's native `step`
    mask: str = ""  # a description of the source of the legal-action mask, or empty if there is none
    factors: tuple[int, ...] = ()  # the factor sizes of a factored `ActionSpace`, or empty
    outcomes: int = 0  # the maximum number of outcomes of a chance node, if snapshots expose them

    @cached_property
    def action_space(self) -> ActionSpace:
        return ActionSpace(self.factors or (self.actions,), is_factored=bool(self.factors))

    @property
    def default_edge_discount(self) -> float:
        """The discount of a search edge unless a network predicts it. It assumes that two players alternate."""
        return self.discount if self.players == 1 else -self.discount

    @cached_property
    def input_byte_slices(self) -> list[slice]:
        """The byte range of each input in a frame that has several."""
        byte_slices = []
        start = 0
        for input_spec in self.inputs:
            stop = start + math.prod(input_spec.shape) * input_spec.dtype.itemsize
            byte_slices.append(slice(start, stop))
            start = _align_offset(stop)
        return byte_slices

    @cached_property
    def frame_spec(self) -> InputSpec:
        """The shape and type of one frame, as the replay buffer stores it."""
        if len(self.inputs) == 1:
            return self.inputs[0]
        return InputSpec("bytes", (_align_offset(self.input_byte_slices[-1].stop),), "uint8")

    @property
    def input_names(self) -> list[str]:
        """The names of the inputs of an exported network."""
        if len(self.inputs) == 1:
            return ["observation"]
        return [f"observation_{index}" for index in range(len(self.inputs))]

    def split_inputs(self, observations: np.ndarray) -> list[np.ndarray]:
        """Split `observations`, [..., *frame_spec.shape], into one array [..., *input.shape] for each input."""
        if len(self.inputs) == 1:
            return [observations]
        parts = (np.ascontiguousarray(observations[..., byte_slice]) for byte_slice in self.input_byte_slices)
        return [
            part.view(input_spec.dtype).reshape(*part.shape[:-1], *input_spec.shape)
            for input_spec, part in zip(self.inputs, parts, strict=True)
        ]

    @property
    def dtype(self) -> np.dtype:
        """The dtype of an observation."""
        return self.frame_spec.dtype

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one observation, without a batch axis."""
        return (self.frames, *self.frame_spec.shape) if self.stacked else self.frame_spec.shape

    def to_json(self) -> Json:
        """Return the fields under the names that model files store."""
        return rename_to_stored(asdict(self), SPEC_FIELD_NAMES)

    @classmethod
    def from_json(cls, stored: Json) -> "EnvironmentSpec":
        """Rebuild a spec from the result of `to_json`."""
        inputs = []
        for stored_input in stored["inputs"]:
            fields = [FieldSpec(**_convert_lists_to_tuples(field)) for field in stored_input["fields"]]
            inputs.append(InputSpec(**_convert_lists_to_tuples(stored_input | {"fields": fields})))
        action = FieldSpec(**_convert_lists_to_tuples(stored["action"]))
        values = rename_from_stored(stored, SPEC_FIELD_NAMES) | {"inputs": inputs, "action": action}
        return cls(**_convert_lists_to_tuples(values))


def _align_offset(offset: int) -> int:
    """Round a byte offset up to a multiple of `_ALIGNMENT`."""
    return offset + -offset % _ALIGNMENT


def _convert_lists_to_tuples(values: Json) -> Json:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
