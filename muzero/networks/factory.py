"""Builds a network for an environment's observation and action spaces."""

import math
from collections.abc import Callable

from torch import nn

from muzero.envs import EnvironmentSpec
from muzero.errors import UserError
from muzero.networks import heads, rows
from muzero.networks.actions import build_action_embedding
from muzero.networks.chance import ChanceEncoder
from muzero.networks.dense import DenseDynamics
from muzero.networks.encoders import MultiInputEncoder, ObservationEncoder
from muzero.networks.network import Network, RewardHead
from muzero.networks.settings import NetworkSettings
from muzero.networks.value_support import CategoricalSupport


def build_general_network(
    settings: NetworkSettings,
    spec: EnvironmentSpec,
    unroll_steps: int,
    predicts_turns: bool,
    encoder_class: type[ObservationEncoder] = ObservationEncoder,
    build_consistency_loss: Callable[[int, int], nn.Module] | None = None,
) -> Network:
    """Build a randomly initialised network for the spaces of `spec`.

    Args:
        settings: The sizes and types of the modules.
        spec: The environment's observation and action spaces.
        unroll_steps: The length of a training unroll. With 0, the network is AlphaZero's, and has no dynamics.
        predicts_turns: Whether the reward head also predicts which player moves next.
        encoder_class: The encoder of every input other than a table with a row for each action.
        build_consistency_loss: Builds that loss from the element count of a hidden state and `settings.width`.
    """
    has_action_rows = len(spec.inputs[0].shape) == 2
    width, code_count = settings.width, settings.codes
    main_encoder_class = rows.RowEncoder if has_action_rows else encoder_class
    main_encoder = main_encoder_class(spec.inputs[0], spec.frames, settings)
    encoder = main_encoder if len(spec.inputs) == 1 else MultiInputEncoder(main_encoder, encoder_class, spec, settings)
    latent_shape = main_encoder.output_shape
    channels = latent_shape[-1]

    support = CategoricalSupport.from_settings(settings.bins, settings.support, settings.knee, spec.max_abs_return)
    support.hl_gauss_sigma = settings.blur
    prediction: nn.Module
    if has_action_rows:
        prediction = rows.RowPredictionHead(channels, width, support.bin_count)
    else:
        prediction = heads.PredictionHead(latent_shape, width, spec.actions, support.bin_count)
    if not unroll_steps:
        return Network(encoder, prediction, support)

    if code_count and (has_action_rows or spec.action_space.is_factored):
        actual = "a table with a row for each action" if has_action_rows else "a continuous or factored action space"
        raise UserError(
            "network.codes needs a plain Discrete or MultiDiscrete action space, and network.rows=false. "
            f"Got network.codes={code_count} with {actual}."
        )
    dynamics = _build_dynamics(settings, spec, latent_shape, has_action_rows)
    features = rows.RowFeatures(channels, width) if has_action_rows else heads.HeadFeatures(latent_shape, width)
    consistency_loss = build_consistency_loss(math.prod(latent_shape), width) if build_consistency_loss else None
    reward_head: RewardHead
    if settings.value_prefix:
        reward_head = heads.ValuePrefixHead(features, width, support.bin_count, unroll_steps)
    else:
        reward_head = heads.StepRewardHead(features, width, support.bin_count, predicts_turns)
    network = Network(encoder, prediction, support, dynamics, reward_head, consistency_loss)
    network.action_count = spec.action_space.action_count
    if code_count:
        network.add_chance_model(ChanceEncoder(latent_shape, width, code_count, spec.discount), code_count)
    return network


def _build_dynamics(
    settings: NetworkSettings, spec: EnvironmentSpec, latent_shape: tuple[int, ...], has_action_rows: bool
) -> nn.Module:
    if has_action_rows:
        return rows.RowDynamics(latent_shape[-1], settings.dynamics_blocks)
    if settings.sprites or (settings.gated and len(latent_shape) == 1):
        action_embedding = build_action_embedding(spec, 2 * settings.width, settings.codes)
        return DenseDynamics(settings.width, action_embedding, settings.dynamics_blocks)
    action_embedding = build_action_embedding(spec, latent_shape[-1], settings.codes)
    return heads.ResidualDynamics(latent_shape, action_embedding, settings.dynamics_blocks)
