"""Counting the floating-point operations of a network's calls, which unlike timings are reproducible."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from muzero import rng
from muzero.arena.match import make_env_with_openings
from muzero.config import Config
from muzero.envs import EnvironmentSpec
from muzero.networks import Network
from muzero.tasks import get_task

_RANDOM_MOVE_COUNT = 50  # played to reach a typical observation
_SAMPLE_OBSERVATION_COUNT = 4


class FlopCounts(NamedTuple):
    """Floating-point operations of a network's calls. A multiply-add counts as two."""

    root: float  # initial inference: representation and prediction
    leaf: float  # the inference of one simulation
    sample: float  # the forward and backward pass of one training sample, along its unroll

    @classmethod
    @torch.no_grad()
    def from_network(cls, network: Network, settings: Config, spec: EnvironmentSpec) -> "FlopCounts":
        """Count the operations of `network`, which must be on the CPU, for one observation of `spec`."""
        action = torch.zeros(1, dtype=torch.int64)
        observations = _sample_observations(network, settings, spec)
        hidden_state = network.representation(observations[:1])

        def run_recurrent_inference() -> None:
            network.predict_policy_value(network.apply_dynamics(hidden_state, action))
            if network.reward_head:
                memory = torch.zeros(1, network.reward_head.memory_size)
                network.reward_head.predict_reward(hidden_state, memory, network.value_support)

        representation_flops = _count_flops(lambda: network.representation(observations)) / len(observations)
        root_flops = representation_flops + _count_flops(lambda: network.predict_policy_value(hidden_state))
        leaf_flops = _count_flops(run_recurrent_inference) if settings.unroll_steps else root_flops
        consistency_flops = 0.0
        if settings.unroll_steps and settings.train.consistency_weight:
            has_cached_targets = settings.reanalyse.ratio and settings.reanalyse.run_length
            target_flops = 0 if has_cached_targets else representation_flops * settings.unroll_steps
            consistency_flops = 3 * _count_flops(lambda: network.apply_dynamics(hidden_state, action)) + target_flops
        return cls(root_flops, leaf_flops, 3 * (root_flops + settings.unroll_steps * leaf_flops) + consistency_flops)


def _count_flops(function: Callable[[], object]) -> int:
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def _sample_observations(network: Network, settings: Config, spec: EnvironmentSpec) -> torch.Tensor:
    """Return a batch of observations: real ones if the encoder's cost may depend on the foreground, or else zeros."""
    if network.representation.get_background() is None:
        return torch.from_numpy(np.zeros((1, *spec.observation_shape), spec.dtype))
    env_indices = np.arange(_SAMPLE_OBSERVATION_COUNT)
    rng_keys = rng.derive_keys(0, env_indices)
    with closing(make_env_with_openings(get_task(settings).env_config, rng_keys, _RANDOM_MOVE_COUNT)) as env:
        return torch.from_numpy(env.get_observations(env_indices)[0])
