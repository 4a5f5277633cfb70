"""Transfers the replay buffer's frames to the device, and unpacks them there."""

import math

import numpy as np
import torch
from torch import Tensor

from muzero.envs import EnvironmentSpec

_BIT_SHIFT_RANGE = 7, -1, -1  # arguments of arange: numpy packs the first value into the most significant bit


class FrameReader:
    """Makes references to frames on the host, and resolves them on the device.

    With a `mirror_device`, that device holds a copy of `host_frames`, and references are row numbers. Otherwise they
    are the frames themselves, still packed.
    """

    def __init__(
        self, host_frames: np.ndarray, spec: EnvironmentSpec, mirror_device: torch.device | None = None
    ) -> None:
        self._host_frames = host_frames
        self._spec = spec
        self._mirror_device = mirror_device
        self._device_frames: Tensor | None = None
        self._copied_count = 0  # the mirror is up to date for the position indices below this

    def make_references(self, rows: np.ndarray, added_count: int) -> np.ndarray:
        """Return references to the frames in `rows`, [batch, frames], and update the mirror if there is one.

        `added_count` is the number of positions that have been added to the buffer. Index n is in row n % capacity.
        """
        if self._mirror_device is None:
            return self._host_frames.take(rows, axis=0)
        host_frames = torch.from_numpy(self._host_frames)
        capacity = len(self._host_frames)
        if self._device_frames is None:  # allocated lazily, because a resumed run discards its initial empty buffer
            self._device_frames = torch.zeros_like(host_frames, device=self._mirror_device)
        self._copied_count = max(self._copied_count, added_count - capacity)
        while self._copied_count < added_count:
            start = self._copied_count % capacity
            row_count = min(added_count - self._copied_count, capacity - start)
            self._device_frames[start : start + row_count].copy_(host_frames[start : start + row_count])
            self._copied_count += row_count
        return rows

    def read_frames(self, references: Tensor) -> Tensor:
        """Return the unpacked frames, [batch, frames, ...]. The frames axis is omitted if observations have none."""
        spec = self._spec
        frames = references
        if self._device_frames is not None:
            frames = self._device_frames.index_select(0, references.flatten()).unflatten(0, references.shape)
        if spec.frame_spec.kind == "bits":
            bit_shifts = torch.arange(*_BIT_SHIFT_RANGE, dtype=torch.uint8, device=frames.device)
            frames = (frames[..., None] >> bit_shifts & 1).flatten(2)[..., : math.prod(spec.frame_spec.shape)]
        leading_shape = references.shape[:2] if spec.stacked else references.shape[:1]
        return frames.reshape(*leading_shape, *spec.frame_spec.shape)
