"""Fake CUDA graphs for a CPU. Like real ones, they keep the tensors and scalars of the capture, and rerun no Python."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from muzero import hardware
from muzero.networks import winograd

_SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class FakeCudaGraph(TorchDispatchMode):
    """Records the torch operations of a capture, and replays them on the same tensors."""

    capture_count = 0
    replay_count = 0

    def __init__(self):
        super().__init__()
        self._operations = []
        self._is_first_replay = True
        FakeCudaGraph.capture_count += 1

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        is_integer_indexing = operation is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in arguments[1]
        )
        synchronizes = not is_integer_indexing and _SYNCHRONIZING_TAGS & set(operation.tags)
        assert not synchronizes, f"{operation} would synchronize with the device"
        result = operation(*arguments, **(options or {}))
        if torch.Tag.inplace_view not in operation.tags:
            self._operations.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        FakeCudaGraph.replay_count += 1
        if self._is_first_replay:  # a real capture executes nothing, but this one did, so it counts as the first replay
            self._is_first_replay = False
            return
        with torch.inference_mode():
            for operation, arguments, options, captured_result in self._operations:
                result = operation(*arguments, **options)
                for target, source in zip(tree_leaves(captured_result), tree_leaves(result), strict=False):
                    if isinstance(target, torch.Tensor) and target.data_ptr() != source.data_ptr():
                        target.copy_(source)


@contextmanager
def _record_graph(graph, **options):
    with graph:
        yield


def install_fakes(monkeypatch):
    """Make every device appear to have CUDA graphs, and reset the counters of `FakeCudaGraph`."""
    FakeCudaGraph.capture_count = FakeCudaGraph.replay_count = 0
    monkeypatch.setattr(hardware, "has_cuda_graphs", lambda device: True)
    # Winograd's convolution is off, as on a GPU, since a fake graph cannot record numba kernels.
    monkeypatch.setattr(winograd, "supports_input", lambda x, weight: False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self.clone())
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
    fakes = {name: Mock() for name in ("Stream", "Event", "synchronize", "current_stream")}
    fakes |= {"CUDAGraph": FakeCudaGraph, "graph": _record_graph, "stream": nullcontext}
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
