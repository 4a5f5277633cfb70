"""The record format of positions, shared by the actor, the replay buffer and checkpoints, and the batch types.

A trajectory is a structured array of consecutive positions. It ends its episode if its last discount is 0.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from muzero.envs import EnvironmentSpec
from muzero.formats import Arrays

OWNERSHIP_SCALE = 127  # ownership in [-1, 1] is quantised to int8
NO_ACTION = -1  # marks the final position of a truncated episode, which is stored only for its bootstrap value


class Batch[Array](NamedTuple):
    """Sampled positions, each with the K actions that followed it and the targets at depths 0 to K.

    K is the number of unroll steps. Value and ownership targets are for the player to move at their depth, and a reward
    is for the player who took the action.
    """

    observation: Array
    """[batch, *observation_shape], in the dtype that the replay buffer stores: the observation at depth 0."""
    actions: Array
    """int64 [batch, K]: the action taken at depths 0 to K - 1. It is uniformly random where `played` is false."""
    played: Array
    """bool [batch, K + 1]: true at the depths that have a stored position, and therefore a policy target."""
    policy: Array
    """float32 [batch, K + 1, actions]: the policy targets. They are 0 where `played` is false."""
    value: Array
    """float32 [batch, K + 1]: the value targets."""
    reward: Array
    """float32 [batch, K]: the reward of each of `actions`. It is 0 where the action is random."""
    known: Array
    """bool [batch, K + 1]: true at the depths whose value target is valid, along with the reward that leads there."""
    ownership: Array
    """float32 [batch, points]: the final ownership, from -1 to 1, at depth 0. `points` is 0 if the task has none."""
    weight: Array
    """float32 [batch]: the importance weights of prioritised replay. Their mean over all ranks is 1."""
    number: Array
    """int64 [batch]: each position's index in the replay buffer, for `ReplayBuffer.update_priorities`."""
    discount: Array
    """float32 [batch, K]: the discount of each of `actions`. It is 0 where the action is random or ends the episode."""
    future: Array
    """[batch, frames - 1 + K, *frame_shape], in the dtype of `observation`: the frames of the stacks at depths 1 to K.

    It is float32 [batch, 0] without a consistency loss or `network.codes`, and when `latents` is filled instead.
    """
    latents: Array
    """float16 [batch, K + 1 + NUM_NEGATIVES, *hidden_state_shape]: the target network's hidden states from Reanalyse.

    Those of depths 0 to K, which are 0 where Reanalyse has none, are followed by 16 negatives for the contrastive loss.
    It is float32 [batch, 0] unless `reanalyse.run_length` is set, with a consistency loss or `network.codes`.
    """


class HostBatch(NamedTuple):
    """A batch on the host. Only `arrays` are copied to the device, where `assemble(*arrays)` builds the `Batch`."""

    targets: Batch[np.ndarray]  # with references in place of frames and hidden states
    augmentation_parameters: Sequence[np.ndarray] = ()
    assemble: Callable[..., Batch[Tensor]] = Batch
    version: Hashable = None  # batches with equal versions have equivalent `assemble` functions

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return *self.augmentation_parameters, *self.targets


def make_position_dtype(spec: EnvironmentSpec) -> np.dtype:
    """Return the structured dtype of one position and the transition from it. Checkpoints store these field names."""
    frame_size = math.prod(spec.frame_spec.shape)
    return np.dtype(
        [
            ("reward", "f4"),  # of `action`, for the player who took it
            ("discount", "f4"),  # of the edge of `action`
            ("value", "f4"),  # the search value
            ("next_value", "f4"),  # the bootstrap value of the next position
            ("action", "i8" if spec.action_space.is_factored else "i4"),
            ("policy", "f2", (spec.actions,)),
            ("legal", "u1", (math.ceil(spec.actions / 8),)),  # the legal action mask, as packed bits
            # The ownership at the end of the game, for the player to move, times OWNERSHIP_SCALE.
            ("ownership", "i1", (spec.num_ownership_points,)),
            ("frame", spec.dtype, (math.ceil(frame_size / 8) if spec.frame_spec.kind == "bits" else frame_size,)),
        ],
        align=True,
    )


def make_transitions(
    spec: EnvironmentSpec, observation: np.ndarray, legal_action_mask: np.ndarray, **fields: ArrayLike
) -> np.ndarray:
    """Pack a batch of positions into an array of `make_position_dtype(spec)`.

    Args:
        spec: The environment's spec.
        observation: [batch, *observation_shape]. Only the newest frame of each stack is kept, and bits are packed.
        legal_action_mask: bool [batch, actions].
        fields: Values for other fields of the dtype. Omitted fields are 0.
    """
    batch_size = len(legal_action_mask)
    positions = np.zeros(batch_size, make_position_dtype(spec))
    frames = observation.reshape(batch_size, spec.frames, -1)[:, -1]
    positions["frame"] = np.packbits(frames, axis=1) if spec.frame_spec.kind == "bits" else frames
    positions["legal"] = np.packbits(legal_action_mask, axis=1)
    for name, values in fields.items():
        positions[name] = values
    return positions


def split_columns(positions: np.ndarray) -> Arrays:
    """Return a view of each field of the structured array `positions`, by name."""
    return {name: positions[name] for name in positions.dtype.names or ()}


def join_columns(columns: Arrays, dtype: np.dtype) -> np.ndarray:
    """Return a structured array of `dtype` with the fields in `columns`. This is the inverse of `split_columns`."""
    positions = np.zeros(len(columns["action"]), dtype)
    for name in dtype.names or ():
        positions[name] = columns[name]
    return positions
