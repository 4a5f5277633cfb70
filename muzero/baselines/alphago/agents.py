"""AlphaGo's agents: a policy network without search, and the search over its networks and rollouts."""

from typing import NamedTuple

import numpy as np
import torch

from muzero import rng
from muzero.agents import AgentOutput, BaseAgent
from muzero.baselines.alphago import features, rollouts
from muzero.baselines.alphago.settings import AlphaGoSearchSettings
from muzero.baselines.playouts import PlayoutModel
from muzero.baselines.uct import PlayoutAgent, make_search_settings
from muzero.envs import VectorEnv
from muzero.envs.go import GoSettings, as_go
from muzero.envs.symmetry import apply_symmetries
from muzero.inference import FrozenNetwork

_PASS_LOGIT_OFFSET = -6.0  # relative to the best move's logit, since the policy is not trained on passes
_BATCH_SIZE_MULTIPLE = 16  # larger batches are padded to it, since oneDNN compiles a kernel for each batch size


@torch.inference_mode()
def evaluate_planes(network: FrozenNetwork, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run `network` on the input `planes`, uint8 [batch, size, size, PLANE_COUNT].

    Returns:
        The policy logits, [batch, points], which are -inf for illegal moves and those that fill an own eye, and the
        values, [batch].
    """
    batch_size = len(planes)
    padding_count = -batch_size % _BATCH_SIZE_MULTIPLE if batch_size > _BATCH_SIZE_MULTIPLE else 0
    padded_planes = torch.from_numpy(np.concatenate([planes, planes[:1].repeat(padding_count, 0)]))
    hidden_state = network.module.representation(padded_planes.to(network.device))
    outputs = network.module.predict_policy_value(hidden_state)
    logits, values = (output[:batch_size].cpu().numpy() for output in outputs)
    sensible_mask = planes[..., features.SENSIBLE_PLANE].reshape(batch_size, -1)
    return np.where(sensible_mask, logits[:, :-1], -np.inf), values


class PolicyAgent(BaseAgent):
    """Samples moves from a policy network without search, and passes when no move is sensible."""

    def __init__(self, network: FrozenNetwork, training_env_config: GoSettings) -> None:
        self.network = network
        self.training_env_config = training_env_config

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        logits, _ = evaluate_planes(self.network, features.compute_planes(as_go(env), env_indices))
        unnormalized_probs = np.exp(logits - logits.max(1, keepdims=True, initial=-1e9))
        point_weights = (2**30 * unnormalized_probs).astype(np.int64)
        pass_weights = ~point_weights.any(1)
        return AgentOutput(rng.sample_categorical(rng_keys, np.c_[point_weights, pass_weights]))


class AlphaGoNetworks(NamedTuple):
    """The trained components that the search uses."""

    policy: FrozenNetwork
    value: FrozenNetwork | None  # None if search.rollout_weight is 1
    exp_rollout_weights: np.ndarray | None  # exp of the rollout policy's weights; None if search.rollout_weight is 0


class AlphaGoModel(PlayoutModel):
    """Takes priors from the policy network, and values a leaf at (1 - λ) · value network + λ · rollout outcome."""

    def __init__(self, env_config: GoSettings, networks: AlphaGoNetworks, settings: AlphaGoSearchSettings) -> None:
        super().__init__(env_config)
        self._networks = networks
        self._settings = settings

    def evaluate_leaves(self, rng_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        networks = self._networks
        rollout_weight = self._settings.rollout_weight
        leaf_count = len(rng_keys)
        leaf_indices = np.arange(leaf_count)
        planes = features.compute_planes(self.leaf_env, leaf_indices)
        planes, action_permutations = apply_symmetries(planes, rng.derive_keys(rng_keys, 0))

        logits = np.empty((leaf_count, self.env_config.num_actions), np.float32)
        point_logits, _ = evaluate_planes(networks.policy, planes)
        logits[leaf_indices[:, None], action_permutations[:, :-1]] = point_logits / self._settings.temperature
        logits[:, -1] = logits[:, :-1].max(1, initial=-1e4) + _PASS_LOGIT_OFFSET

        values = np.zeros(leaf_count, np.float32)
        if networks.value:
            values += (1 - rollout_weight) * evaluate_planes(networks.value, planes)[1]
        if networks.exp_rollout_weights is not None:
            values += rollout_weight * rollouts.play_rollouts(self.leaf_env, rng_keys, networks.exp_rollout_weights)
        return logits, values


class AlphaGoAgent(PlayoutAgent):
    """PUCT search over an `AlphaGoModel`."""

    def __init__(
        self,
        networks: AlphaGoNetworks,
        settings: AlphaGoSearchSettings,
        training_env_config: GoSettings,
        num_threads: int,
    ) -> None:
        super().__init__(make_search_settings("puct", settings.simulations, settings.c1), num_threads)
        self._networks = networks
        self._alphago_settings = settings
        self.training_env_config = training_env_config

    def _create_model(self, env_config: GoSettings) -> AlphaGoModel:
        return AlphaGoModel(env_config, self._networks, self._alphago_settings)
