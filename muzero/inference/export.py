"""Exports a network's initial and recurrent inference as ONNX models, in fp32 and with a dynamic batch size."""

import copy
import logging
import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from muzero.envs import EnvironmentSpec
from muzero.networks import Network

_OUTPUT_NAMES = "logits", "value", "reward", "discount"


class _InferenceModule(nn.Module):
    """The base of the exported modules, whose state is one row: the hidden state, then the reward head's memory."""

    def __init__(self, network: Network, spec: EnvironmentSpec) -> None:
        super().__init__()
        self.network = network
        self.latent_shape = network.representation.get_latent_shape(spec.observation_shape)
        self.memory_size = network.reward_head.memory_size if network.reward_head else 0
        self.discount = spec.default_edge_discount

    def pack_state(self, hidden_state: Tensor, memory: Tensor) -> Tensor:
        state = hidden_state.movedim(1, -1).flatten(1)
        return torch.cat([state, memory], 1) if self.memory_size else state


class _InitialInference(_InferenceModule):
    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        observation = inputs if len(inputs) > 1 else inputs[0]
        hidden_state, logits, value = self.network.initial_inference(observation)  # type: ignore[arg-type]
        memory = hidden_state.new_zeros(hidden_state.shape[0], self.memory_size)
        return self.pack_state(hidden_state, memory), logits, value


class _RecurrentInference(_InferenceModule):
    def forward(self, state: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        latent_size = math.prod(self.latent_shape)
        hidden_state = state[:, :latent_size].unflatten(1, self.latent_shape).movedim(-1, 1)
        outputs = self.network.recurrent_inference(hidden_state, action, state[:, latent_size:])
        hidden_state, memory, logits, value, *edge_outputs = outputs
        edge_defaults = [torch.zeros_like(value), torch.full_like(value, self.discount)]  # reward and discount
        return self.pack_state(hidden_state, memory), logits, value, *edge_outputs, *edge_defaults[len(edge_outputs) :]


def export_onnx_models(network: Network, spec: EnvironmentSpec, optimize: bool = True) -> dict[str, bytes]:
    """Return the serialised ONNX models "initial" and, if `network` has dynamics, "recurrent".

    `spec` gives the observation's shape. With `optimize`, the exporter may merge and rename the weights.
    """
    network = copy.deepcopy(network).to(memory_format=torch.contiguous_format).requires_grad_(False).eval()
    leading_shape = (2, spec.frames) if spec.stacked else (2,)
    observations = [
        torch.zeros(*leading_shape, *input_spec.shape, dtype=getattr(torch, input_spec.dtype.name))
        for input_spec in spec.inputs
    ]
    initial = _InitialInference(network, spec)
    output_names = ["state", *_OUTPUT_NAMES[:2]]
    models = {"initial": _export_module(initial, observations, spec.input_names, output_names, optimize)}
    if network.dynamics:
        example_inputs = initial(*observations)[0], torch.zeros(2, dtype=torch.int64)
        recurrent = _RecurrentInference(network, spec)
        output_names = ["next_state", *_OUTPUT_NAMES]
        models["recurrent"] = _export_module(recurrent, example_inputs, ["state", "action"], output_names, optimize)
    return models


def _export_module(
    module: _InferenceModule,
    example_inputs: Sequence[Tensor],
    input_names: Sequence[str],
    output_names: Sequence[str],
    optimize: bool,
) -> bytes:
    dynamic_shapes = torch.export.ShapesCollection()
    for tensor in example_inputs:
        dynamic_shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # torch warns about its own internals
        program = torch.export.export(module.eval(), tuple(example_inputs), dynamic_shapes=dynamic_shapes)
        model = torch.onnx.export(
            program, input_names=input_names, output_names=output_names, verbose=False, optimize=optimize
        )
    assert model
    return bytes(model.model_proto.SerializeToString())
