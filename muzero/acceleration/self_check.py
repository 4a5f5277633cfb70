"""Functions that are compiled or captured only if they then compute what the eager function does."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter

import torch
from torch import Tensor

from muzero import hardware
from muzero.acceleration import cuda_graphs
from muzero.acceleration.fallback import execution_mode

# Fused kernels round less often than eager bf16 ones. A stale input or a miscompiled kernel gives an error near 1.
MAX_RELATIVE_ERROR = 0.2
_MIN_OUTPUT_RMS = 0.01  # outputs that are smaller than this are compared in absolute terms
_NOISE_STD = 0.01
_MAX_REASON_LENGTH = 600

type Outputs = Mapping[str, Tensor] | None


class AcceleratedFunction[T: Outputs]:
    """Calls `function` as a CUDA graph or as compiled code, once a self-check has passed, and otherwise eagerly.

    Args:
        name: What the function computes, for the fallback message.
        function: Takes no arguments, and returns named tensors or None.
        device: Where it runs.
        capture: Whether to capture it, on a device that has CUDA graphs.
        compiled: Whether it calls a function from `maybe_compile`.
        read_tensors: Weights and inputs that it reads. The check fills those that are all zero with noise, since
            zero-initialised layers and blank inputs would hide an error.
        written_tensors: State that it updates in place. The check compares the updates.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[], T],
        device: torch.device,
        *,
        capture: bool = True,
        compiled: bool = False,
        read_tensors: Sequence[Tensor] = (),
        written_tensors: Sequence[Tensor] = (),
    ) -> None:
        self.stream = torch.cuda.Stream(device) if capture and hardware.has_cuda_graphs(device) else None
        self._name, self._device = name, device
        self._function = self._accelerated = function
        self._read_tensors, self._written_tensors = read_tensors, written_tensors
        self._needs_check = compiled or self.stream is not None

    def __call__(self) -> T:
        if self._needs_check:
            self.run_self_check()
        return self._function() if execution_mode.is_eager else self._accelerated()

    def run_self_check(self) -> None:
        """Compile, capture and verify the function, unless that is done. Tensors and RNG state are left unchanged.

        No other thread may use the function's tensors meanwhile.
        """
        needs_check, self._needs_check = self._needs_check, False
        if not needs_check or execution_mode.is_eager:
            return
        start_time = perf_counter()
        with execution_mode.force_eager(), cuda_graphs.autotune_convolutions():
            expected = self._compute_results(self._function)
        try:
            accelerated = self._function
            if self.stream is not None:
                with self._preserve_state():
                    accelerated = cuda_graphs.capture_graph(self._function, self.stream, self._device)
            failure = self._describe_mismatch(self._compute_results(accelerated), expected)
        except Exception as error:
            failure = "raised " + " ".join("".join(traceback.format_exception_only(error)).split())
        if failure:
            execution_mode.fall_back(f"when compiled or captured, {self._name} {failure[:_MAX_REASON_LENGTH]}")
        else:
            self._accelerated = accelerated
        execution_mode.setup_seconds += perf_counter() - start_time

    @contextmanager
    def _preserve_state(self) -> Iterator[None]:
        tensors = [tensor.detach() for tensor in (*self._read_tensors, *self._written_tensors)]
        originals = [tensor.clone() for tensor in tensors]
        try:
            with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
                yield
        finally:
            self._synchronize()
            for tensor, original in zip(tensors, originals, strict=True):
                tensor.copy_(original)

    def _synchronize(self) -> None:
        """Asynchronous copies from and to pinned memory must finish before the host touches it."""
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def _compute_results(self, function: Callable[[], T]) -> dict[str, tuple[Tensor, float]]:
        """Return each output and each state update of one call, with the smallest RMS that its error is relative to."""
        with self._preserve_state():
            hardware.seed_generators(0, self._device)
            for tensor in self._read_tensors:
                _randomize_if_zero(tensor.detach())
            initial_state = [tensor.detach().clone() for tensor in self._written_tensors]
            outputs: Outputs = function()
            self._synchronize()
            results = {name: (tensor.float().clone(), _MIN_OUTPUT_RMS) for name, tensor in (outputs or {}).items()}
            for index, (tensor, initial) in enumerate(zip(self._written_tensors, initial_state, strict=True)):
                results[f"the update of state tensor {index}"] = tensor.detach().float() - initial.float(), 0.0
            return results

    @staticmethod
    def _describe_mismatch(
        actual: Mapping[str, tuple[Tensor, float]], expected: Mapping[str, tuple[Tensor, float]]
    ) -> str | None:
        for name, (reference, min_rms) in expected.items():
            error = compute_relative_error(actual[name][0], reference, min_rms)
            if not error <= MAX_RELATIVE_ERROR:
                return f"has a relative error of {error:.3g} in {name}, expected at most {MAX_RELATIVE_ERROR}."
        return None


def compute_relative_error(actual: Tensor, expected: Tensor, min_rms: float) -> float:
    """Return the norm of the difference over that of `expected`, whose RMS counts as at least `min_rms`.

    Equal infinities and NaNs, such as masked logits, count as no difference. Unequal ones give inf or NaN.
    """
    is_equal = torch.isclose(actual, expected, rtol=0, atol=0, equal_nan=True)
    if is_equal.all():
        return 0.0
    scale = expected.nan_to_num(0, 0, 0).norm().clamp_min(min_rms * expected.numel() ** 0.5)
    return float((actual - expected).masked_fill(is_equal, 0).norm() / scale)


def _randomize_if_zero(tensor: Tensor) -> None:
    if tensor.any():
        return
    if tensor.is_floating_point():
        tensor.normal_(std=_NOISE_STD)
    elif tensor.dtype == torch.uint8:  # observations; other integers are indices
        tensor.random_(2)
