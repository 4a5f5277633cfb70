"""Calls from numpy into a network and back, through staging buffers at fixed addresses."""

from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from muzero import hardware
from muzero.acceleration import AcceleratedFunction

_OUTPUT_NAMES = "the policy logits", "the value", "the reward", "the discount"
_BATCH_SIZE_MULTIPLE = 16  # oneDNN compiles a kernel for each batch size, so larger sizes are rounded up to a multiple


class StagedCall:
    """Runs `function` on numpy batches of any size up to a maximum.

    On a GPU, or if the function is `compiled`, every batch is padded to the maximum size. On a GPU, the function and
    the copies from and to pinned buffers are one CUDA graph on its own stream. While one thread waits for that, another
    can work on its search trees.

    Args:
        name: What the function computes, for the fallback message.
        function: Takes one tensor for each input. Returns the policy logits, [batch, action_count], the value, [batch],
            and optionally further outputs of shape [batch].
        padding_inputs: One array for each input, which gives its dtype, its shape at the maximum batch size, and
            harmless values for the padding rows.
        action_count: The number of policy logits.
        device: Where the function runs.
        extra_output_defaults: The value of each further output, for a function that does not return it.
        compiled: Whether the function calls one from `maybe_compile`.
        example_inputs: The inputs of the self-check. By default, the `padding_inputs`.
        read_tensors: As for `AcceleratedFunction`.
        written_tensors: As for `AcceleratedFunction`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Sequence[Tensor]],
        padding_inputs: Sequence[np.ndarray],
        action_count: int,
        device: torch.device,
        extra_output_defaults: Sequence[float] = (),
        compiled: bool = False,
        example_inputs: Sequence[np.ndarray] = (),
        read_tensors: Sequence[Tensor] = (),
        written_tensors: Sequence[Tensor] = (),
    ) -> None:
        self.evaluation_count = 0
        self.elapsed_seconds = 0.0
        self._function = function
        self._padding_inputs = padding_inputs
        self._device = device
        self._max_batch_size = len(padding_inputs[0])
        has_cuda_graphs = hardware.has_cuda_graphs(device)
        self._has_fixed_batch_size = has_cuda_graphs or compiled
        outputs = (
            np.zeros((self._max_batch_size, action_count), np.float32),
            *(np.full(self._max_batch_size, default, np.float32) for default in (0, *extra_output_defaults)),
        )
        buffers = [torch.tensor(array) for array in (*(example_inputs or padding_inputs), *outputs)]
        if has_cuda_graphs:
            buffers = [buffer.pin_memory() for buffer in buffers]
        self._inputs, self._outputs = buffers[: len(padding_inputs)], buffers[len(padding_inputs) :]
        self._arrays = [buffer.numpy() for buffer in buffers]
        self._accelerated = AcceleratedFunction(
            name,
            self._run_full_batch,
            device,
            compiled=compiled,
            read_tensors=[*self._inputs, *read_tensors],
            written_tensors=written_tensors,
        )
        self._accelerated.run_self_check()  # now, while no other thread uses the network

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the outputs for `inputs`, as views of the staging buffers, which the next call overwrites."""
        row_count = len(inputs[0])
        if self._has_fixed_batch_size:
            batch_size = self._max_batch_size
        elif row_count < _BATCH_SIZE_MULTIPLE:
            batch_size = row_count
        else:
            batch_size = min(self._max_batch_size, row_count + -row_count % _BATCH_SIZE_MULTIPLE)
        for buffer, values, padding in zip(self._arrays, inputs, self._padding_inputs, strict=False):
            buffer[:row_count] = values
            buffer[row_count:batch_size] = padding[row_count:batch_size]
        start_time = perf_counter()
        self._execute_batch(batch_size)
        self.elapsed_seconds += perf_counter() - start_time
        self.evaluation_count += row_count
        return [buffer[:row_count] for buffer in self._arrays[len(inputs) :]]

    def _execute_batch(self, batch_size: int) -> None:
        stream = self._accelerated.stream
        if stream is None:
            self._run_function(batch_size)
            return
        stream.wait_stream(torch.cuda.current_stream(self._device))  # on which new weights and frames arrive
        with torch.cuda.stream(stream):
            self._accelerated()
        stream.synchronize()

    def _run_full_batch(self) -> dict[str, Tensor]:
        self._run_function(self._max_batch_size)
        return dict(zip(_OUTPUT_NAMES, self._outputs, strict=False))

    @torch.inference_mode()
    def _run_function(self, batch_size: int) -> None:
        results = self._function(*(x[:batch_size].to(self._device, non_blocking=True) for x in self._inputs))
        for output, result in zip(self._outputs, results, strict=False):
            output[:batch_size].copy_(result, non_blocking=True)
