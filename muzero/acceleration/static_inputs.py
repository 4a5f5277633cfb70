"""Passing host arrays to an accelerated function, through device tensors at fixed addresses."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from muzero import hardware
from muzero.acceleration.self_check import AcceleratedFunction, Outputs


class _CacheEntry[T: Outputs](NamedTuple):
    version: Hashable
    inputs: list[Tensor]
    function: AcceleratedFunction[T]


class StaticInputRunner[T: Outputs]:
    """Keeps one `AcceleratedFunction`, whose arguments it shares, for each set of input shapes."""

    def __init__(
        self,
        name: str,
        device: torch.device,
        *,
        capture: bool,
        compiled: bool,
        read_tensors: Sequence[Tensor],
        written_tensors: Sequence[Tensor],
    ) -> None:
        self._device = device
        self._accelerate = partial(
            AcceleratedFunction[T],
            name,
            device=device,
            capture=capture,
            compiled=compiled,
            read_tensors=read_tensors,
            written_tensors=written_tensors,
        )
        self._cache: dict[Hashable, _CacheEntry[T]] = {}
        self._copy_event = torch.cuda.Event() if capture and hardware.has_cuda_graphs(device) else None
        self._is_accelerated = compiled or self._copy_event is not None

    def __call__(self, function: Callable[..., T], arrays: Sequence[np.ndarray], version: Hashable) -> T:
        """Call `function` with `arrays` as tensors on the device.

        It must do the same as the last time that the arrays had these shapes, unless `version` differs.
        """
        tensors = [torch.from_numpy(array) for array in arrays]
        if not self._is_accelerated:
            return function(*(tensor.to(self._device) for tensor in tensors))
        shapes = tuple((array.shape, array.dtype) for array in arrays)
        if shapes not in self._cache or self._cache[shapes].version != version:
            inputs = [torch.empty(tensor.shape, dtype=tensor.dtype, device=self._device) for tensor in tensors]
            self._cache[shapes] = _CacheEntry(version, inputs, self._accelerate(partial(function, *inputs)))
        self._copy_inputs(tensors, self._cache[shapes].inputs)
        return self._cache[shapes].function()

    def clear_cache(self) -> None:
        """Release the captured graphs, and the tensors that they keep alive."""
        self._cache.clear()

    def _copy_inputs(self, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        event = self._copy_event
        if event is not None:
            event.synchronize()  # the host stays one batch ahead of the device, or pinned copies would accumulate
        for source, target in zip(sources, targets, strict=True):
            if source.numel():
                target.copy_(source if event is None else source.pin_memory(), non_blocking=True)
        if event is not None:
            event.record()
