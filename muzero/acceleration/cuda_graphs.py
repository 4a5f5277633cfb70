"""CUDA graphs, which save the host a kernel launch for every operation.

A captured function reads and writes tensors at fixed addresses, never synchronizes with the device, and has no shape
or branch that depends on data. Any Python value that it reads is frozen at capture time.
"""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

from muzero import torch_internals

_WARMUP_CALL_COUNT = 3  # before a capture, in which the libraries select their kernels and allocate their workspaces


def autotune_convolutions() -> AbstractContextManager[None]:
    """Return a context in which cuDNN selects kernels by timing. It caches the first selection for each shape."""
    return torch.backends.cudnn.flags(enabled=True, benchmark=True)


def capture_graph[T](function: Callable[[], T], stream: torch.cuda.Stream, device: torch.device) -> Callable[[], T]:
    """Call `function` several times on `stream`, capture it, and return a function that replays it.

    Each replay runs on the caller's current stream, and returns the same tensors with new contents.
    """
    torch.cuda.synchronize(device)
    # The outer stream context restores the current stream even if a failed capture skips torch's own cleanup.
    with autotune_convolutions(), torch.cuda.stream(stream):
        for _ in range(_WARMUP_CALL_COUNT):
            function()
        torch.cuda.synchronize(device)
        gc.collect()  # freeing an earlier graph during the capture would invalidate it
        graph = torch.cuda.CUDAGraph()
        # cuBLAS must allocate its workspace from this graph's own pool, and not keep it. A shared workspace is freed
        # when Lightning starts, or when another graph that was captured on the same stream is freed.
        torch_internals.clear_cublas_workspaces()
        try:
            # thread_local: NCCL's watchdog thread makes CUDA calls of its own during the capture.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = function()
        except Exception:
            if device.type == "cuda":  # torch 2.11 leaves the generator in capture mode, where eager draws raise
                generator = torch.cuda.default_generators[device.index or 0]
                generator.graphsafe_set_state(generator.clone_state())
            raise
        finally:
            torch_internals.clear_cublas_workspaces()

    def replay_graph() -> T:
        graph.replay()
        return outputs

    replay_graph()  # the first replay uploads the graph to the device
    return replay_graph
