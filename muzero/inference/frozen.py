"""A copy of the network for inference: without gradients, and in the fastest precision that the device has."""

import copy
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import torch

from muzero import hardware
from muzero.acceleration import maybe_compile
from muzero.envs import EnvironmentSpec
from muzero.errors import UserError
from muzero.inference.int8 import Int8Backend
from muzero.networks import Network, PredictionOutput
from muzero.networks.custom import has_custom_inference_part

if TYPE_CHECKING:
    from muzero.inference.onnx_runner import OnnxRunner


class InferenceFunctions(NamedTuple):
    """The two functions that search calls, with the signatures of the `Network` methods of the same names."""

    initial_inference: Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor, torch.Tensor]]
    recurrent_inference: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], tuple[torch.Tensor, ...]]


class InferenceBackend(Protocol):
    """Converts a network's weights to one precision."""

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the hidden states."""

    def load_weights(self, frozen: Network, source: Network) -> None:
        """Load the current weights of `source` into `frozen`, which was created as a copy of it."""


class FloatBackend:
    """Runs the trunk in `dtype`. Weights are copied in place, which keeps CUDA graphs valid."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def load_weights(self, frozen: Network, source: Network) -> None:
        for module in frozen.get_trunk_modules():
            module.to(self.dtype)
        frozen.load_state_dict(source.state_dict())


BACKENDS: dict[str, InferenceBackend] = {
    "fp32": FloatBackend(torch.float32),
    "bf16": FloatBackend(torch.bfloat16),
    "int8": Int8Backend(),
}
BACKENDS["onnx"] = BACKENDS["fp32"]  # only the `InferenceFunctions` run in ONNX Runtime


def select_inference_precision(
    network: Network, device: torch.device, requested: str = "auto", is_long_running: bool = False
) -> str:
    """Return the precision, a key of `BACKENDS`, in which `network` runs inference on `device`.

    Args:
        network: The network, whose layers limit the choice.
        device: The device on which it runs.
        requested: A precision, which raises `UserError` if it is unsupported, or "auto" for the fastest.
        is_long_running: Whether "auto" may select "onnx", whose export takes seconds.
    """
    if has_custom_inference_part(network):
        if requested not in ("auto", "fp32"):
            raise UserError(f"the precision cannot be {requested}: a network with a custom class acts in fp32.")
        return "fp32"
    is_quantizable = network.representation.is_quantizable
    is_exportable = is_quantizable and device.type == "cpu"
    if requested == "int8" and not is_quantizable:
        raise UserError(
            "the precision cannot be int8: this task's network has layers without an int8 kernel. "
            "Choose auto, fp32 or bf16."
        )
    if requested == "int8" and not hardware.has_int8(device):
        raise UserError("int8 runs only on x86 CPUs with AVX2, and not on GPUs. Choose auto, fp32 or bf16.")
    if requested == "onnx" and not is_exportable:
        reason = f"it needs a CPU, not {device}" if is_quantizable else "this task's network does not support it"
        raise UserError(f"the precision cannot be onnx: {reason}. Choose auto, fp32 or bf16.")
    if requested == "onnx" and not _has_onnx_runtime():
        raise UserError("the precision onnx needs `pip install onnxscript onnxruntime`.")
    if requested != "auto":
        return requested
    if is_long_running and is_exportable and not hardware.has_onednn() and _has_onnx_runtime():
        return "onnx"
    if is_quantizable and hardware.has_int8(device):
        return "int8"
    return hardware.select_training_precision(device)


def _has_onnx_runtime() -> bool:
    return all(map(find_spec, ("onnxruntime", "onnxscript")))


class FrozenNetwork:
    """A copy of `network` on `device`, for inference in `precision`. It changes only in `load_weights`."""

    def __init__(self, network: Network, device: torch.device, precision: str = "auto") -> None:
        hardware.activate_device(device)
        self.device = device
        self.precision = select_inference_precision(network, device, precision)
        self._backend = BACKENDS[self.precision]
        self.module = copy.deepcopy(network).requires_grad_(False).eval().to(device)
        self.dtype = self.module.representation.dtype = self._backend.dtype
        self._onnx_runners: dict[tuple[int, ...], OnnxRunner] = {}  # by observation shape
        self.load_weights(network)

    def get_inference_functions(self, spec: EnvironmentSpec, compiled: bool) -> InferenceFunctions:
        """Return the functions that search calls for observations of `spec`, through torch.compile if `compiled`."""
        if self.precision != "onnx":
            return InferenceFunctions(
                maybe_compile(self.module.initial_inference, compiled),
                maybe_compile(self.module.recurrent_inference, compiled),
            )
        from muzero.inference.onnx_runner import OnnxRunner

        if spec.observation_shape not in self._onnx_runners:
            self._onnx_runners[spec.observation_shape] = OnnxRunner(self.module, spec)
        runner = self._onnx_runners[spec.observation_shape]
        return InferenceFunctions(runner.initial_inference, runner.recurrent_inference)

    @torch.no_grad()
    def load_weights(self, network: Network) -> None:
        """Copy the current weights of `network`, which has the same architecture."""
        self._backend.load_weights(self.module, network)
        self.unit_size = network.value_support.get_unit_size()
        for runner in self._onnx_runners.values():
            runner.reload_weights()

    @torch.inference_mode()
    def predict_value(self, observation: np.ndarray | torch.Tensor) -> np.ndarray:
        """Return the value of each observation for the player to move, float32 [batch]."""
        return self.module.value_support.decode_value(self._run_prediction(observation).value).cpu().numpy()

    @torch.inference_mode()
    def predict_policy(self, observation: np.ndarray, legal_mask: np.ndarray) -> np.ndarray:
        """Return the policy's probabilities over the actions that `legal_mask`, bool [batch, actions], allows."""
        logits = self._run_prediction(observation).logits.cpu()
        return logits.masked_fill(~torch.from_numpy(legal_mask), -torch.inf).softmax(1).numpy()

    @torch.inference_mode()
    def predict_ownership(self, observation: np.ndarray, point_count: int) -> np.ndarray:
        """Return float32 [batch, point_count] from -1 to 1, for the player to move. It is 0 without an ownership head.

        The gradient of the value loss reaches that head, which therefore learns a bias that follows the score offset.
        With an offset in its input, the predicted lead and the targets of truncated games would count the offset twice.
        """
        neutral_observation = self.module.representation.remove_score_offset(torch.as_tensor(observation))
        ownership = self._run_prediction(neutral_observation).ownership
        if ownership is None:
            return np.zeros((len(observation), point_count), np.float32)
        return ownership.tanh().cpu().numpy()

    def _run_prediction(self, observation: np.ndarray | torch.Tensor) -> PredictionOutput:
        return self.module.prediction(self.module.representation(torch.as_tensor(observation, device=self.device)))
