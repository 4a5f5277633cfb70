"""Queries and settings of this machine's processors and GPUs, and the choice of the fastest precision."""

import ctypes
import platform
import sys
from collections.abc import Sequence

import psutil
import torch

from muzero import torch_internals

_HAS_CPU_AFFINITY = sys.platform == "linux"
_max_core_count = 0  # set by `set_cpu_affinity`; 0 for no limit


def get_core_ids() -> list[int]:
    """Return the IDs of the cores that this process may use. Without CPU affinity, only physical cores count."""
    if _HAS_CPU_AFFINITY:
        return sorted(psutil.Process().cpu_affinity())
    return list(range(_max_core_count or psutil.cpu_count(logical=False) or 1))


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return len(get_core_ids())


def set_cpu_affinity(core_ids: Sequence[int]) -> None:
    """Restrict this process to `core_ids`. On systems other than Linux, only the reported core count changes."""
    global _max_core_count
    _max_core_count = len(core_ids)
    if _HAS_CPU_AFFINITY:
        psutil.Process().cpu_affinity(list(core_ids))


def disable_malloc_trimming() -> None:
    """Stop glibc from returning each update's activations to the system, which causes page faults in the next one."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def has_cpu_feature(*features: str) -> bool:
    """Return whether the processor has any of `features`, which are keys of `torch.cpu.get_capabilities()`."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(feature) for feature in features)


def get_default_device() -> torch.device:
    """Return the first GPU if there is one, or else the CPU."""
    return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def activate_device(device: torch.device) -> None:
    """Make `device` this thread's current GPU, if it is one, so that no CUDA context is created on another."""
    if not has_onednn():
        torch.backends.nnpack.set_flags(False)  # it is slower than torch's plain convolutions on inputs this small
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the generators of the CPU and `device`. `torch.manual_seed` formats a stack trace for absent devices."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def get_device_name(device: torch.device) -> str:
    """Return the model name of the GPU or processor."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def get_gpu_memory_bytes(device: torch.device) -> int:
    """Return the total memory of the GPU `device`."""
    return int(torch.cuda.get_device_properties(device).total_memory)


def has_cuda_graphs(device: torch.device) -> bool:
    """Return whether functions on `device` can be captured as CUDA graphs."""
    return device.type == "cuda"


def has_onednn() -> bool:
    """Return whether torch has oneDNN, and has it enabled."""
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def has_int8(device: torch.device) -> bool:
    """Return whether oneDNN's int8 convolutions run on `device`."""
    return device.type == "cpu" and has_onednn() and has_cpu_feature("avx2")


def select_training_precision(device: torch.device, requested: str = "auto") -> str:
    """Return the `requested` precision or, for "auto", the faster of "bf16" and "fp32" on `device`.

    Emulated bf16 is ten times slower than fp32. Intel's AVX-512 bf16 has about half the speed of fp32, so an Intel
    processor needs AMX. SSE4a identifies an AMD processor.
    """
    if requested != "auto":
        return requested
    if device.type == "cuda":
        is_bf16_faster = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_fast_bf16 = has_cpu_feature("amx_bf16") or (has_cpu_feature("avx512_bf16") and has_cpu_feature("sse4a"))
        is_bf16_faster = has_onednn() and has_fast_bf16 and torch_internals.is_onednn_bf16_supported()
    return "bf16" if is_bf16_faster else "fp32"
