"""AlphaZero's planning model, which steps copies of the environment and uses the network only for policy and value."""

from collections.abc import Callable
from typing import cast

import numpy as np
from torch import Tensor

from muzero import rng
from muzero.envs import EnvironmentSpec, Snapshots, StochasticSnapshots
from muzero.envs.symmetry import apply_symmetries
from muzero.inference import FrozenNetwork, StagedCall
from muzero.search import InferenceOutput, SearchRoots


class RulesModel:
    """A `PlanningModel` over cloned environment states. `make_snapshots(slot_count)` allocates their storage."""

    def __init__(
        self,
        network: FrozenNetwork,
        spec: EnvironmentSpec,
        make_snapshots: Callable[[int], Snapshots],
        compiled: bool = False,
    ) -> None:
        self.simulator_calls = 0
        self.symmetry_key: np.ndarray | None = None  # if set, the RNG key from which each leaf gets a random symmetry
        self._network = network
        self._spec = spec
        self._make_snapshots = make_snapshots
        self._compiled = compiled
        self._initial_step = network.get_inference_functions(spec, compiled).initial_inference

    def allocate_slots(self, slot_count: int, max_roots: int, max_leaves: int) -> None:
        self._snapshots = self._make_snapshots(slot_count)
        padding_observation = np.zeros((max_leaves, *self._spec.observation_shape), self._spec.dtype)
        self.staged_calls = (
            StagedCall(
                "leaf evaluation",
                self._run_network,
                (padding_observation,),
                self._spec.actions,
                self._network.device,
                compiled=self._compiled,
                read_tensors=list(self._network.module.parameters()),
            ),
        )

    def initial_inference(self, roots: SearchRoots, slots: np.ndarray) -> InferenceOutput:
        """Clone the roots' environment states into `slots`, and evaluate their observations."""
        assert roots.env is not None and roots.env_indices is not None
        self._snapshots.clone_states(slots, roots.env, roots.env_indices)
        logits, values = self.predict_policy_value(roots.observation, slots)
        return InferenceOutput(logits, values, np.zeros_like(values), np.zeros_like(values))

    def recurrent_inference(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> InferenceOutput:
        """Step copies of the states in `parent_slots` into `slots`, and evaluate the resulting observations."""
        step = self._snapshots.step_states(parent_slots, actions, slots)
        self.simulator_calls += len(slots)
        logits, values = self.predict_policy_value(step.observation, slots)
        rewards, discounts = step.reward, step.discount
        if step.truncated.any():
            # A truncated state cannot be stepped, so it becomes terminal, with its bootstrap value added to the reward.
            rewards = rewards + discounts * values * step.truncated
            discounts = discounts * ~step.truncated
        output = InferenceOutput(np.where(step.legal_mask, logits, -np.inf), values, rewards, discounts)
        if not self._spec.outcomes:
            return output
        return _append_chance_outcomes(output, cast(StochasticSnapshots, self._snapshots).get_outcome_probs(slots))

    def predict_policy_value(self, observation: np.ndarray, slots: np.ndarray) -> list[np.ndarray]:
        """Return the policy logits and the values of a batch. With a `symmetry_key`, `slots` select the symmetries."""
        if self.symmetry_key is None:
            return self.staged_calls[0](observation)
        transformed, permutations = apply_symmetries(observation, rng.derive_keys(self.symmetry_key, slots))
        logits, values = self.staged_calls[0](transformed)
        np.put_along_axis(logits, permutations, logits.copy(), 1)
        return [logits, values]

    def _run_network(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        return self._initial_step(observation)[1:]


def _append_chance_outcomes(output: InferenceOutput, outcome_probs: np.ndarray) -> InferenceOutput:
    """Append the logits of the chance outcomes. `outcome_probs`, [batch, outcomes], is zero except at chance nodes.

    The network is never trained on chance nodes. At one, `output` describes a sampled outcome, whose Q is used as the
    node's value.
    """
    logits, value, reward, discount = output
    is_chance_node = outcome_probs.any(1)
    outcome_logits = np.log(outcome_probs, np.full_like(outcome_probs, -np.inf), where=outcome_probs > 0)
    return InferenceOutput(
        np.concatenate([np.where(np.expand_dims(is_chance_node, 1), -np.inf, logits), outcome_logits], 1),
        np.where(is_chance_node, reward + discount * value, value),
        np.where(is_chance_node, 0, reward),
        np.where(is_chance_node, 1, discount),
    )
