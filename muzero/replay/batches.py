"""Training batches: sampled on the host with their targets, and assembled on the device."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from muzero.replay import augment, targets
from muzero.replay.buffer import ReplayBuffer
from muzero.replay.trajectory import OWNERSHIP_SCALE, Batch, HostBatch

_MIN_WEIGHT_FRACTION = 0.1  # of the largest importance weight, so that a few samples never dominate the batch


def sample_batch(
    buffer: ReplayBuffer,
    batch_size: int,
    num_unroll_steps: int,
    generator: np.random.Generator,
    progress: float = 0.0,
    include_future: bool = False,
    mean_over_ranks: Callable[[float], float] = float,
    background: Tensor | None = None,
) -> HostBatch:
    """Sample positions from `buffer`, and compute the value, reward and policy targets along their unrolls.

    Args:
        buffer: This rank's replay buffer.
        batch_size: The number of positions.
        num_unroll_steps: The number of actions that follow each position (MuZero's K).
        generator: The source of all randomness, including that of the augmentation.
        progress: The fraction of the training budget that has been used.
        include_future: Whether to fill `Batch.future` or `Batch.latents`, for the consistency loss.
        mean_over_ranks: Averages a scalar over all ranks that sample together, so that their importance weights
            have a joint mean of 1.
        background: A frame that random shifts leave fixed, as for `augment.shift_frames`.
    """
    settings, spec, storage, cache = buffer.settings, buffer.spec, buffer.storage, buffer.reanalysed_cache
    rows = np.empty((batch_size, num_unroll_steps + 1), np.int64)
    rows[:, 0], weight = buffer.sample_rows(batch_size, generator, progress)
    if buffer.priority_tree:
        weight = np.maximum(weight, _MIN_WEIGHT_FRACTION * weight.max())
        weight /= mean_over_ranks(weight.mean())
    position_indices = buffer.get_indices(rows[:, 0])

    age = buffer.added_count - 1 - position_indices
    td_steps = np.maximum(1, settings.td_steps - age // (settings.horizon_age or settings.capacity))
    value, value_mask = np.empty(rows.shape, np.float32), np.empty(rows.shape, bool)
    transitions = targets.TransitionColumns(*(storage[name] for name in targets.TransitionColumns._fields))
    absorbing_factor = -float(spec.terminal_reward_only)
    targets.compute_value_targets(
        transitions, cache.reanalysed_flags, td_steps, settings.td_lambda, absorbing_factor, rows, value, value_mask
    )
    policy_mask = rows >= 0
    if settings.search_value_from is not None and progress >= settings.search_value_from:
        value = np.where(policy_mask & (age >= settings.search_value_age)[:, None], storage["value"][rows], value)

    stack_rows = buffer.get_stack_rows(rows[:, 0])
    observation = buffer.frame_reader.make_references(stack_rows, buffer.added_count)
    future = latents = np.empty((batch_size, 0), np.float32)
    if include_future and cache:
        latents = cache.get_consistency_slots(rows)
    elif include_future:
        future_rows = np.c_[stack_rows[:, 1:], np.maximum(0, rows[:, 1:])]
        future = buffer.frame_reader.make_references(future_rows, buffer.added_count)

    random_actions = generator.integers(spec.action_space.action_count, size=(batch_size, num_unroll_steps))
    policy = storage["policy"][rows]
    policy[~policy_mask] = 0
    action_rows, action_mask = rows[:, :-1], policy_mask[:, :-1]
    batch = Batch(
        observation=observation,
        actions=np.where(action_mask, storage["action"][action_rows], random_actions),
        played=policy_mask,
        policy=policy,
        value=value,
        reward=storage["reward"][action_rows] * action_mask,
        known=value_mask,
        ownership=storage["ownership"][rows[:, 0]] / np.float32(OWNERSHIP_SCALE),
        weight=weight.astype(np.float32),
        number=position_indices,
        discount=storage["discount"][action_rows] * action_mask,
        future=future,
        latents=latents,
    )

    symmetry_indices = crop_offsets = np.empty(0, np.int64)
    if buffer.symmetry_tables is not None:
        symmetry_indices = generator.integers(len(buffer.symmetry_tables), size=(batch_size,))
    if settings.shift and len(spec.frame_spec.shape) == 3:
        # The future frames get independent shifts. Otherwise a model could match them by copying the shift.
        crop_offsets = generator.integers(2 * settings.shift + 1, size=(2, batch_size, 2))
    version = buffer.frame_reader, len(cache.hidden_states)  # the hidden states are reallocated only when they grow
    return HostBatch(batch, (symmetry_indices, crop_offsets), partial(assemble_batch, buffer, background), version)


def assemble_batch(
    buffer: ReplayBuffer, background: Tensor | None, symmetry_indices: Tensor, crop_offsets: Tensor, *fields: Tensor
) -> Batch[Tensor]:
    """Complete the result of `sample_batch` on the device: read its frames and hidden states, and augment it.

    Args:
        buffer: The buffer that the batch was sampled from.
        background: As for `sample_batch`.
        symmetry_indices: int64 [batch], rows of `buffer.symmetry_tables`. It is empty without symmetries.
        crop_offsets: int64 [2, batch, 2], for the observation and for the future frames. It is empty without shifts.
        fields: The fields of `HostBatch.targets`.
    """
    symmetries = None if buffer.symmetry_tables is None else buffer.symmetry_tables.index_select(0, symmetry_indices)

    def read_augmented_frames(references: Tensor, offsets_index: int) -> Tensor:
        frames = buffer.frame_reader.read_frames(references)
        if crop_offsets.numel():
            frames = augment.shift_frames(frames, crop_offsets[offsets_index], buffer.settings.shift, background)
        return frames if symmetries is None else augment.apply_symmetry_to_frames(frames, symmetries)

    batch = Batch(*fields)
    if symmetries is not None:
        batch = augment.apply_symmetry_to_targets(batch, symmetries)
    if batch.latents.numel():
        hidden_states = buffer.reanalysed_cache.hidden_states.index_select(0, batch.latents.flatten())
        batch = batch._replace(latents=hidden_states.unflatten(0, batch.latents.shape))
    future = read_augmented_frames(batch.future, 1) if batch.future.numel() else batch.future
    observation = read_augmented_frames(batch.observation, 0)
    return batch._replace(observation=observation, policy=batch.policy.float(), future=future)
