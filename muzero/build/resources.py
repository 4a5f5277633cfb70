"""Estimating a run's memory and disk space, to refuse a run that cannot fit this machine before it starts."""

import math
import shutil
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from muzero import hardware
from muzero.build.networks import build_network
from muzero.build.placement import get_env_worker_count
from muzero.config import Config
from muzero.envs import EnvironmentSpec
from muzero.errors import UserError
from muzero.inference.frozen import BACKENDS, select_inference_precision
from muzero.networks import Network
from muzero.networks.layers import Conv
from muzero.replay import make_position_dtype
from muzero.runtime.ranks import RankLayout
from muzero.search import Search
from muzero.tasks import get_task

_PROCESS_BYTES = 500e6  # Python, torch, numba and Lightning
_WORKER_BYTES = 150e6  # of one environment worker process
_CUDA_BYTES = 1e9  # a process's context, kernels and workspaces
_MAX_FRAME_MEMORY_FRACTION = 0.7  # of the GPU memory that is estimated to be free
_POSITION_OVERHEAD_BYTES = 40  # the replay buffer's bookkeeping for each position


class MemoryEstimate(NamedTuple):
    """A run's estimated peak memory, in bytes."""

    host: float  # the total over all ranks on this machine
    gpu: float  # of each rank


def check_resources(
    settings: Config, spec: EnvironmentSpec, layout: RankLayout, path: Path, restored_position_count: int = 0
) -> MemoryEstimate:
    """Estimate a run's memory, and raise `UserError` if it exceeds this machine's memory, GPU memory or disk space.

    Args:
        settings: The config of one rank.
        spec: The environment's spec.
        layout: The ranks that will train.
        path: The run directory or its parent. It need not exist.
        restored_position_count: The peak number of positions that a rank holds while it loads a checkpoint.
    """
    device = layout.get_device(0)
    local_world_size = layout.world_size // layout.node_count
    host_memory_name = f"memory over {local_world_size} rank(s)"
    weight_bytes = _get_weight_bytes(settings, spec)
    # This comes first, since the other estimates allocate a network.
    _require_capacity(host_memory_name, local_world_size * weight_bytes, psutil.virtual_memory().total)

    position_bytes = make_position_dtype(spec).itemsize + _POSITION_OVERHEAD_BYTES
    replay_bytes = _estimate_replay_bytes(settings, spec, position_bytes)
    peak_replay_bytes = max(replay_bytes, position_bytes * restored_position_count)
    host_bytes = _PROCESS_BYTES + 1.1 * peak_replay_bytes + _estimate_tree_bytes(settings, spec)
    if not get_task(settings).has_thread_workers:
        host_bytes += _WORKER_BYTES * get_env_worker_count(settings, device, layout.thread_count)
    device_bytes = _estimate_device_bytes(settings, spec, device)
    if has_frames_on_device(settings, spec, device):
        device_bytes += get_frame_bytes(settings, spec)

    if device.type == "cuda":
        memory = MemoryEstimate(local_world_size * host_bytes, device_bytes + _CUDA_BYTES)
        _require_capacity("GPU memory", memory.gpu, hardware.get_gpu_memory_bytes(device))
    else:
        memory = MemoryEstimate(local_world_size * (host_bytes + device_bytes), 0)
    _require_capacity(host_memory_name, memory.host, psutil.virtual_memory().total)

    # The disk holds two checkpoints, and a third while it is being written.
    disk_bytes = 3 * layout.world_size * replay_bytes + (settings.eval.times + 14) * weight_bytes
    _require_capacity("disk space", disk_bytes, _get_available_disk_bytes(path))
    return memory


def get_frame_bytes(settings: Config, spec: EnvironmentSpec) -> int:
    """Return the size of the frames in a full replay buffer."""
    return settings.replay.capacity * make_position_dtype(spec)["frame"].itemsize


def has_frames_on_device(settings: Config, spec: EnvironmentSpec, device: torch.device) -> bool:
    """Return whether `device` holds a copy of the replay buffer's frames, which resolves `trainer.frames=auto`.

    The other uses of GPU memory are only estimated, so the frames may take only a fraction of what those leave.
    """
    if settings.trainer.frames != "auto" or device.type != "cuda":
        return settings.trainer.frames == "device"
    free_bytes = hardware.get_gpu_memory_bytes(device) - _CUDA_BYTES - _estimate_device_bytes(settings, spec, device)
    return get_frame_bytes(settings, spec) < _MAX_FRAME_MEMORY_FRACTION * free_bytes


def _get_weight_bytes(settings: Config, spec: EnvironmentSpec) -> int:
    with torch.device("meta"):
        return 4 * sum(weight.numel() for weight in build_network(settings, spec).parameters())


def _get_available_disk_bytes(path: Path) -> int:
    """Return the free space at `path`, plus the size of any checkpoints there, which new ones will replace."""
    existing_directory = next(parent for parent in (path.absolute(), *path.absolute().parents) if parent.exists())
    checkpoint_bytes = sum(file.stat().st_size for file in path.glob("checkpoints/*/*"))
    return shutil.disk_usage(existing_directory).free + checkpoint_bytes


def _count_search_roots(settings: Config) -> int:
    reanalyse_root_count = settings.reanalyse.batch_size if settings.reanalyse.ratio > 0 else 0
    return settings.selfplay.games + reanalyse_root_count


def _estimate_replay_bytes(settings: Config, spec: EnvironmentSpec, position_bytes: int) -> float:
    stored_count = min(settings.replay.capacity, 2 * (settings.train.env_steps or math.inf))
    # Episodes with ownership targets are buffered outside the replay buffer until they end.
    pending_count = settings.selfplay.games * 2 * spec.num_ownership_points
    # Each of selfplay.sizes has its own replay buffer.
    buffer_scale = sum(size**2 / spec.num_ownership_points for size in set(settings.selfplay.sizes)) or 1
    return position_bytes * (stored_count + pending_count) * buffer_scale


def _estimate_tree_bytes(settings: Config, spec: EnvironmentSpec) -> int:
    snapshot_bytes = 0 if settings.unroll_steps else get_task(settings).get_snapshot_bytes()
    node_bytes = Search.get_bytes_per_node(spec.actions + settings.network.codes + spec.outcomes) + snapshot_bytes
    return _count_search_roots(settings) * (settings.search.simulations + 1) * node_bytes


def _estimate_device_bytes(settings: Config, spec: EnvironmentSpec, device: torch.device) -> float:
    """Return the bytes of the weights and their copies, the hidden states of search and Reanalyse, and one update."""
    search, train, selfplay = settings.search, settings.train, settings.selfplay
    network = build_network(settings, spec).eval()
    hidden_state_size, activation_count = _count_activations(network, settings.unroll_steps, spec)

    inference_dtype = BACKENDS[select_inference_precision(network, device, selfplay.precision)].dtype
    states_per_root = 4 * min(search.leaves, search.simulations)
    if settings.unroll_steps:
        states_per_root += search.simulations + 1
    search_bytes = _count_search_roots(settings) * states_per_root * hidden_state_size * inference_dtype.itemsize

    cache_bytes = 0.0
    if settings.reanalyse.run_length:
        reanalysed_count = settings.reanalyse.ratio * train.replay_ratio * selfplay.games * selfplay.moves
        cache_bytes = 4 * hidden_state_size * min(reanalysed_count, settings.replay.capacity)

    update_bytes = 8 * train.batch_size * (activation_count + math.prod(spec.observation_shape))
    return 7 * _get_weight_bytes(settings, spec) + search_bytes + cache_bytes + update_bytes


@torch.no_grad()
def _count_activations(network: Network, unroll_steps: int, spec: EnvironmentSpec) -> tuple[int, int]:
    """Return the number of elements in a hidden state, and in the convolutions' outputs along one sample's unroll."""
    output_sizes = []
    for module in network.modules():
        if isinstance(module, Conv | torch.nn.Conv2d):
            module.register_forward_hook(lambda module, inputs, output: output_sizes.append(output.numel()))
    observation = torch.zeros(1, *spec.observation_shape, dtype=getattr(torch, spec.dtype.name))
    hidden_state = network.representation(observation)
    representation_count = sum(output_sizes)
    action = torch.zeros(1, dtype=torch.int64)
    network.predict_policy_value(network.apply_dynamics(hidden_state, action) if unroll_steps else hidden_state)
    count_per_step = sum(output_sizes) - representation_count
    return hidden_state.numel(), representation_count + count_per_step * max(1, unroll_steps)


def _require_capacity(resource_name: str, required_bytes: float, available_bytes: float) -> None:
    if required_bytes > available_bytes:
        raise UserError(
            f"this run needs about {required_bytes / 1e9:,.1f} GB of {resource_name}, "
            f"and there are {available_bytes / 1e9:,.1f} GB. "
            "Lower replay.capacity, selfplay.games, search.simulations, train.batch_size or trainer.devices."
        )
