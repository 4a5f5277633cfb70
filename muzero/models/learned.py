"""MuZero's planning model, which plans over learned hidden states and has no access to the rules."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from muzero.envs import EnvironmentSpec
from muzero.inference import FrozenNetwork, StagedCall
from muzero.replay import ReplayBuffer
from muzero.search import InferenceOutput, SearchRoots


class LearnedModel:
    """A `PlanningModel` over the network's hidden states, which stay on the network's device.

    It has no terminal states, because the network is trained past the end of an episode.

    Args:
        network: A network with dynamics.
        spec: The environment's spec.
        compiled: Whether to compile the inference functions.
        replay_buffer: If given, the roots' observations are references to this buffer's frames.
    """

    simulator_calls = 0

    def __init__(
        self,
        network: FrozenNetwork,
        spec: EnvironmentSpec,
        compiled: bool = False,
        replay_buffer: ReplayBuffer | None = None,
    ) -> None:
        self._network = network
        self._module = network.module
        self._spec = spec
        self._compiled = compiled
        self._replay_buffer = replay_buffer
        self._hidden_state_shape = self._module.representation.get_latent_shape(spec.observation_shape)
        self._initial_step, self._recurrent_step = network.get_inference_functions(spec, compiled)

    def allocate_slots(self, slot_count: int, max_roots: int, max_leaves: int) -> None:
        device, spec, reward_head = self._network.device, self._spec, self._module.reward_head
        # The padding rows of a batch read and write one extra slot.
        hidden_states = torch.zeros(slot_count + 1, *self._hidden_state_shape, dtype=self._network.dtype, device=device)
        padding_slots = np.full(max_leaves, slot_count)
        # torch copies rows element by element, so a wider dtype is faster.
        self._hidden_state_storage = hidden_states.flatten(1).view(torch.int64)
        # A root's LSTM state is never written, so it stays zero.
        self._lstm_states = torch.zeros(slot_count + 1, reward_head.memory_size if reward_head else 0, device=device)
        padding_observation = np.zeros((max_roots, *spec.observation_shape), spec.dtype)
        if self._replay_buffer is not None:
            padding_observation = self._replay_buffer.frame_reader.make_references(
                np.zeros((max_roots, spec.frames), np.int64), self._replay_buffer.added_count
            )
        make_staged_call = partial(StagedCall, device=device, compiled=self._compiled)
        weights = list(self._module.parameters())
        leaf_indices = np.arange(max_leaves)
        example_leaf_slots = slice(max_roots, max_roots + max_leaves)
        self.staged_calls = (
            make_staged_call(
                "initial inference",
                self._run_initial_step,
                (padding_observation, padding_slots[:max_roots]),
                spec.actions,
                example_inputs=(padding_observation, np.arange(max_roots)),
                read_tensors=weights,
                written_tensors=[hidden_states[:max_roots]],
            ),
            make_staged_call(
                "recurrent inference",
                self._run_recurrent_step,
                (padding_slots, np.zeros_like(padding_slots), padding_slots),
                spec.actions + self._module.chance_outcome_count,
                extra_output_defaults=(0, spec.default_edge_discount),
                example_inputs=(
                    leaf_indices % max_roots,
                    leaf_indices % spec.action_space.action_count,
                    max_roots + leaf_indices,
                ),
                read_tensors=[*weights, hidden_states[:max_roots]],
                written_tensors=[hidden_states[example_leaf_slots], self._lstm_states[example_leaf_slots]],
            ),
        )

    def initial_inference(self, roots: SearchRoots, slots: np.ndarray) -> InferenceOutput:
        """Run the representation and prediction functions, and store the hidden states in `slots`."""
        logits, values = self.staged_calls[0](roots.observation, slots)
        return InferenceOutput(logits, values, np.zeros_like(values), np.zeros_like(values))

    def recurrent_inference(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> InferenceOutput:
        """Run the dynamics and prediction functions, and store the next hidden states in `slots`."""
        return InferenceOutput(*self.staged_calls[1](parent_slots, actions, slots))

    def get_hidden_states(self, slots: np.ndarray) -> Tensor:
        """Return the hidden states in `slots`, with shape [slots, channels, ...]."""
        return self._read_hidden_states(torch.from_numpy(slots).to(self._network.device))

    def _read_hidden_states(self, slots: Tensor) -> Tensor:
        flat_states = self._hidden_state_storage.index_select(0, slots).view(self._network.dtype)
        return flat_states.view(-1, *self._hidden_state_shape).movedim(-1, 1)

    def _write_hidden_states(self, slots: Tensor, hidden_state: Tensor) -> None:
        flat_states = hidden_state.movedim(1, -1).flatten(1).contiguous()
        self._hidden_state_storage.index_copy_(0, slots, flat_states.view(torch.int64))

    def _run_initial_step(self, observation: Tensor, slots: Tensor) -> list[Tensor]:
        if self._replay_buffer is not None:
            observation = self._replay_buffer.frame_reader.read_frames(observation)
        hidden_state, *predictions = self._initial_step(observation)
        self._write_hidden_states(slots, hidden_state)
        return predictions

    def _run_recurrent_step(self, parent_slots: Tensor, actions: Tensor, slots: Tensor) -> list[Tensor]:
        has_lstm = self._lstm_states.shape[1] > 0
        lstm_state = self._lstm_states.index_select(0, parent_slots) if has_lstm else self._lstm_states
        hidden_state, lstm_state, *predictions = self._recurrent_step(
            self._read_hidden_states(parent_slots), actions, lstm_state
        )
        self._write_hidden_states(slots, hidden_state)
        if has_lstm:
            self._lstm_states.index_copy_(0, slots, lstm_state)
        return predictions
