"""Data augmentation by symmetries and random shifts. The host samples the parameters, and the device applies them."""

import numpy as np
import torch
from torch import Tensor

from muzero.replay.trajectory import Batch


def make_symmetry_tables(permutations: np.ndarray, device: torch.device) -> Tensor:
    """Return each of `permutations` with its inverse, as a tensor [symmetries, 2, actions] on `device`.

    `permutations`, [symmetries, actions], permute the points of the grid and leave the last action, a pass, fixed.
    """
    return torch.tensor(np.stack([permutations, np.argsort(permutations, axis=1)], 1), device=device)


def apply_symmetry_to_targets(batch: Batch[Tensor], symmetries: Tensor) -> Batch[Tensor]:
    """Transform the actions, policy targets and ownership targets of each sample by its symmetry.

    `symmetries`, [batch, 2, actions], has one row of `make_symmetry_tables` for each sample.
    """
    permutations, inverses = symmetries.unbind(1)
    return batch._replace(
        actions=inverses.gather(1, batch.actions),
        policy=batch.policy.gather(2, permutations[:, None].expand_as(batch.policy)),
        ownership=batch.ownership.gather(1, permutations[:, :-1]),
    )


def apply_symmetry_to_frames(frames: Tensor, symmetries: Tensor) -> Tensor:
    """Transform `frames`, [batch, size, size, planes], by `symmetries`, as for `apply_symmetry_to_targets`."""
    permutations = symmetries[:, 0, :-1]
    flat_indices = permutations + permutations.shape[1] * torch.arange(len(frames), device=frames.device)[:, None]
    return frames.flatten(0, 2).index_select(0, flat_indices.flatten()).view(frames.shape)


def shift_frames(frames: Tensor, crop_offsets: Tensor, max_shift: int, background: Tensor | None = None) -> Tensor:
    """Translate each sample by up to `max_shift` pixels, by padding it with its edge pixels and cropping it.

    Args:
        frames: [batch, frames, height, width, planes].
        crop_offsets: int64 [batch, 2], the top left corner of each crop, from 0 to 2 * `max_shift`.
        max_shift: The padding on each side.
        background: [height, width, planes]. If given, it stays fixed, and only the difference from it is shifted.
    """
    shifted_frames = _pad_and_crop(frames, crop_offsets, max_shift)
    if background is None:
        return shifted_frames
    fixed_background = background.to(torch.uint8).expand(len(frames), 1, *background.shape)
    shifted_background = _pad_and_crop(fixed_background, crop_offsets, max_shift)
    # Add the difference of the two backgrounds with saturation in uint8. Wider dtypes take several times as long.
    minimum = torch.minimum(fixed_background, shifted_background)
    decrement, increment = shifted_background - minimum, fixed_background - minimum
    return shifted_frames.clamp_(decrement, 255 - increment).add_(increment - decrement)


def _pad_and_crop(frames: Tensor, crop_offsets: Tensor, padding: int) -> Tensor:
    batch_size, frame_count, height, width, plane_count = frames.shape
    padded = frames.new_empty(batch_size, frame_count, height + 2 * padding, width + 2 * padding, plane_count)
    inner_rows = padded[:, :, padding:-padding]
    inner_rows[:, :, :, padding:-padding] = frames
    inner_rows[:, :, :, :padding] = frames[:, :, :, :1]
    inner_rows[:, :, :, -padding:] = frames[:, :, :, -1:]
    padded[:, :, :padding] = inner_rows[:, :, :1]
    padded[:, :, -padding:] = inner_rows[:, :, -1:]
    # The flat offset of its first element determines a crop, so each crop is one slice of a strided view.
    # Indexing by pixel is far slower.
    sample_stride, *inner_strides = padded.stride()
    row_stride, column_stride = inner_strides[1:3]
    crop_count = (batch_size - 1) * sample_stride + 2 * padding * (row_stride + column_stride) + 1
    crops = padded.as_strided((crop_count, *frames.shape[1:]), (1, *inner_strides))
    sample_offsets = torch.arange(batch_size, device=frames.device) * sample_stride
    return crops.index_select(0, sample_offsets + crop_offsets[:, 0] * row_stride + crop_offsets[:, 1] * column_stride)
