"""Normalising observations and rewards, so that no environment needs settings for its scale.

All ranks fit the statistics to the same gathered data. `networks` is the trained network followed by its copies,
which all change alike.
"""

import numpy as np
import torch

from muzero.errors import MuZeroError
from muzero.messages import log_rank_zero
from muzero.networks import Network
from muzero.networks.custom import CustomModuleAdapter
from muzero.networks.encoders import MultiInputEncoder, ObservationEncoder
from muzero.networks.heads import SupportOutputLayer
from muzero.networks.value_support import CategoricalSupport
from muzero.replay import ReplayBuffer
from muzero.training.distributed import Communicator

_FRAME_SAMPLE_SIZE = 512  # over all ranks
_REWARD_SAMPLE_SIZE = 10_000  # on each rank
_MAX_RESCALE_PROGRESS = 0.9  # beyond this fraction of the budget, too few updates remain to relearn the values


def fit_input_normalization(
    networks: list[Network], replay_buffer: ReplayBuffer, communicator: Communicator, is_first_fit: bool
) -> None:
    """Fit the observation statistics of `networks` to frames from every rank's replay buffer.

    The first fit covers every input feature. Later ones cover only those that had been constant until then.
    """
    encoders = [
        network.representation
        for network in networks
        if isinstance(network.representation, ObservationEncoder | MultiInputEncoder)
    ]
    if encoders and (is_first_fit or encoders[0].has_unfitted_features()):
        local_frames = replay_buffer.get_evenly_spaced_frames(1 + _FRAME_SAMPLE_SIZE // communicator.world_size)
        frames = torch.from_numpy(np.concatenate(communicator.all_gather(local_frames)))
        for encoder in encoders:
            encoder.fit_statistics(frames.to(next(encoder.parameters()).device), is_first_fit)


def fit_reward_scale(networks: list[Network], replay_buffer: ReplayBuffer, communicator: Communicator) -> None:
    """Set the unit of the value support to the typical magnitude of the first non-zero rewards, once there are any.

    Until then the unit is 0, and so is every predicted value.
    """
    support = networks[0].value_support
    if not isinstance(support, CategoricalSupport) or support.get_unit_size():
        return
    rewards = np.abs(replay_buffer.storage["reward"][: len(replay_buffer)])
    magnitudes = np.concatenate(communicator.all_gather(rewards[rewards > 0][-_REWARD_SAMPLE_SIZE:]))
    if len(magnitudes):
        _set_reward_scale(networks, max(float(np.median(magnitudes)), float(magnitudes.max()) / support.max_value**0.5))


def rescale_value_support(networks: list[Network], max_abs_target: float, progress: float) -> None:
    """Enlarge the unit of the value support once `max_abs_target` exceeds half of its range.

    This resets the output layers for value and reward, so it is skipped if `progress`, the spent fraction of the
    budget, exceeds `_MAX_RESCALE_PROGRESS`.
    """
    support = networks[0].value_support
    if not isinstance(support, CategoricalSupport) or support.is_bounded:
        return
    max_abs_value = support.max_value * support.get_unit_size()
    if not max_abs_target > max_abs_value / 2 > 0:
        return
    overflows = max_abs_target > max_abs_value
    overflow_message = (
        f"returns of {max_abs_target:.3g} no longer fit the value's bins, which end at {max_abs_value:.3g}."
    )
    if isinstance(networks[0].prediction, CustomModuleAdapter):
        if overflows:
            raise MuZeroError(f"{overflow_message} Raise network.support.")
        return
    if progress > _MAX_RESCALE_PROGRESS:
        if overflows:
            log_rank_zero(f"muzero: warning: {overflow_message} A longer budget would let the run rescale them.")
        return
    unit = max(2 * support.get_unit_size(), max_abs_target / support.max_value**0.5)
    log_rank_zero(f"Returns have grown to {max_abs_target:.3g}, so values are learned anew in units of {unit:.3g}.")
    _set_reward_scale(networks, unit)
    for network in networks:
        for module in network.modules():
            if isinstance(module, SupportOutputLayer):
                module.reset_parameters()


def _set_reward_scale(networks: list[Network], unit: float) -> None:
    for network in networks:
        assert isinstance(network.value_support, CategoricalSupport)
        network.value_support.unit.fill_(unit)
