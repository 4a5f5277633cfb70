"""Initial and recurrent inference in ONNX Runtime, for a CPU on which torch has no oneDNN, such as an Arm laptop's."""

import onnx
import onnxruntime
import torch
from torch import Tensor

from muzero.envs import EnvironmentSpec
from muzero.inference.export import export_onnx_models
from muzero.networks import Network


class OnnxRunner:
    """Runs a `network` that has no reward head, on observations of `spec`.

    An export takes seconds, so it happens once, and new weights replace the initializers of the exported models.
    """

    def __init__(self, network: Network, spec: EnvironmentSpec) -> None:
        self._network = network
        self._latent_shape = network.representation.get_latent_shape(spec.observation_shape)
        serialized_models = export_onnx_models(network, spec, optimize=False)
        self._models = {name: onnx.load_from_string(data) for name, data in serialized_models.items()}
        self.reload_weights()

    def reload_weights(self) -> None:
        """Create new sessions with the network's current weights."""
        weights = {f"network.{name}": tensor.numpy() for name, tensor in self._network.state_dict().items()}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3  # errors only
        self._sessions = {}
        for name, model in self._models.items():
            for initializer in model.graph.initializer:
                if initializer.name in weights:
                    initializer.CopyFrom(onnx.numpy_helper.from_array(weights[initializer.name], initializer.name))
            data = model.SerializeToString()
            self._sessions[name] = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])

    def initial_inference(self, observation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Compute `Network.initial_inference`."""
        return self._run_session("initial", observation=observation)

    def recurrent_inference(self, hidden_state: Tensor, action: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        """Compute `Network.recurrent_inference`. `memory` is returned unchanged."""
        state = hidden_state.movedim(1, -1).flatten(1)
        next_state, logits, value = self._run_session("recurrent", state=state, action=action)
        return next_state, memory, logits, value

    def _run_session(self, name: str, **inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        arrays = {key: tensor.contiguous().numpy() for key, tensor in inputs.items()}
        state, logits, value, *_ = map(torch.from_numpy, self._sessions[name].run(None, arrays))
        return state.unflatten(1, self._latent_shape).movedim(-1, 1), logits, value
