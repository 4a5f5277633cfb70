"""CPU kernels for sparse screens: extracting the patches that differ from the background, and projecting only those."""

import numpy as np
import torch
from torch import Tensor

from muzero.jit import StructuredRecord, kernel, reordering_kernel

PATCH_SIZE = 4  # the side of a patch, in pixels
PIXEL_SCALE = 1 / 64  # converts a difference in brightness to a network input


@kernel
def _mark_foreground_patches(
    frames: np.ndarray, background: np.ndarray, changed_bits: np.ndarray, patch_mask: np.ndarray
) -> None:
    """Set `patch_mask`, [batch, rows, columns], where some frame differs from `background`, [values].

    `frames` is [batch, frames, values], and `changed_bits` is scratch space for one frame.
    """
    row_count, column_count = patch_mask.shape[1:]
    line_length = len(background) // (row_count * PATCH_SIZE)
    patch_line_length = line_length // column_count
    for sample in range(len(frames)):
        for k in range(len(changed_bits)):
            changed_bits[k] = 0
        for frame_index in range(frames.shape[1]):
            frame = frames[sample, frame_index]
            for k in range(len(changed_bits)):
                changed_bits[k] |= frame[k] ^ background[k]
        for row in range(row_count):
            first_line = changed_bits[row * PATCH_SIZE * line_length :]
            for y in range(1, PATCH_SIZE):
                line = first_line[y * line_length :]
                for k in range(line_length):
                    first_line[k] |= line[k]
            for column in range(column_count):
                patch_bits = 0
                for k in range(patch_line_length):
                    patch_bits |= first_line[np.uint64(column * patch_line_length + k)]
                patch_mask[sample, row, column] = patch_bits != 0


@kernel
def _gather_patch_differences(
    frames: np.ndarray, background: np.ndarray, origins: np.ndarray, offsets: np.ndarray, output: np.ndarray
) -> None:
    """Fill `output`, [patches, frames, values], with each frame minus the next, and the newest minus `background`.

    `origins`, [2, patches], holds each patch's sample index and the index of its first value. `offsets`, [values], are
    the positions of its values relative to the first.
    """
    newest_index = frames.shape[1] - 1
    for patch in range(len(output)):
        sample, start = origins[0, patch], np.uint64(origins[1, patch])
        for frame_index in range(newest_index + 1):
            frame = frames[sample, frame_index]
            reference = background if frame_index == newest_index else frames[sample, frame_index + 1]
            target = output[patch, frame_index]
            for k in range(len(offsets)):
                index = start + offsets[k]
                target[k] = np.float32(np.int32(frame[index]) - np.int32(reference[index])) * np.float32(PIXEL_SCALE)


def extract_foreground_patches(frame_stacks: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extract the frame differences of the patches in which some frame differs from the background.

    Args:
        frame_stacks: uint8 [batch, frames, height, width, planes]. Height and width are multiples of `PATCH_SIZE`.
        background: uint8 [height, width, planes].

    Returns:
        The patches, float32 [patches + padding, values], and their flat indices into [batch, rows, columns].
    """
    batch_size, frame_count, height, width, plane_count = frame_stacks.shape
    frames, background = frame_stacks.reshape(batch_size, frame_count, -1), background.ravel()
    patch_mask = np.empty((batch_size, height // PATCH_SIZE, width // PATCH_SIZE), bool)
    _mark_foreground_patches(frames, background, np.empty_like(background), patch_mask)
    patch_indices = np.flatnonzero(patch_mask)
    patch_count = len(patch_indices)

    sample, row, column = np.unravel_index(patch_indices, patch_mask.shape)
    origins = np.stack([sample, (row * width + column) * PATCH_SIZE * plane_count])
    line_offsets = width * plane_count * np.arange(PATCH_SIZE)[:, None]
    offsets = (line_offsets + np.arange(PATCH_SIZE * plane_count)).ravel().astype(np.uint64)
    row_multiple = 1 << max(0, patch_count.bit_length() - 5)  # oneDNN compiles a kernel for each number of rows
    patches = np.empty((patch_count + -patch_count % row_multiple, frame_count * len(offsets)), np.float32)
    patches[patch_count:] = 0
    output = patches[:patch_count].reshape(patch_count, frame_count, len(offsets))
    _gather_patch_differences(frames, background, origins, offsets, output)
    return patches, patch_indices


@kernel
def _accumulate_coefficients(
    features: np.ndarray, patch_indices: np.ndarray, basis: np.ndarray, coefficients: np.ndarray
) -> None:
    for patch in range(len(patch_indices)):
        sample, basis_row = patch_indices[patch] // len(basis), basis[patch_indices[patch] % len(basis)]
        for channel in range(features.shape[1]):
            feature, target = features[patch, channel], coefficients[sample, channel]
            for k in range(len(basis_row)):
                target[k] += feature * basis_row[k]


@reordering_kernel
def _compute_feature_gradients(
    feature_gradients: np.ndarray, patch_indices: np.ndarray, basis: np.ndarray, coefficient_gradients: np.ndarray
) -> None:
    """Fill `feature_gradients` from `coefficient_gradients`: the transpose of `_accumulate_coefficients`."""
    for patch in range(len(patch_indices)):
        sample, basis_row = patch_indices[patch] // len(basis), basis[patch_indices[patch] % len(basis)]
        for channel in range(feature_gradients.shape[1]):
            total, source = np.float32(0), coefficient_gradients[sample, channel]
            for k in range(len(basis_row)):
                total += source[k] * basis_row[k]
            feature_gradients[patch, channel] = total


class SparseBasisProjection(torch.autograd.Function):
    """Projects the `features`, [patches, channels], of some patches onto a spatial `basis`, [points, terms].

    `patch_indices` are flat indices into [batch, points], and rows of `features` beyond them are padding. The result is
    [batch, channels, terms].
    """

    @staticmethod
    def forward(
        context: StructuredRecord, features: Tensor, patch_indices: np.ndarray, basis: Tensor, batch_size: int
    ) -> Tensor:
        context.feature_shape = features.shape
        context.patch_indices = patch_indices
        context.basis = basis.numpy()
        coefficients = torch.zeros(batch_size, features.shape[1], basis.shape[1])
        _accumulate_coefficients(features.detach().numpy(), patch_indices, context.basis, coefficients.numpy())
        return coefficients

    @staticmethod
    def backward(context: StructuredRecord, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        feature_gradients = torch.zeros(context.feature_shape)
        _compute_feature_gradients(
            feature_gradients.numpy(), context.patch_indices, context.basis, gradient.contiguous().numpy()
        )
        return feature_gradients, None, None, None
