"""Time recurrent inference on one thread: in ONNX Runtime, and in torch with and without oneDNN, as on an Arm Mac."""

import argparse
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np
import onnxruntime
import torch

from muzero.build.model_names import open_model
from muzero.inference import FrozenNetwork
from muzero.inference.export import export_onnx_models


@torch.inference_mode()
def run_recurrent_step(network: FrozenNetwork, hidden_state: torch.Tensor, use_onednn: bool) -> None:
    """Apply the dynamics and prediction functions to `hidden_state`, with action 0."""
    with torch.backends.mkldnn.flags(use_onednn, allow_tf32=None):
        actions = torch.zeros(len(hidden_state), dtype=torch.int64)
        network.module.predict_policy_value(network.module.apply_dynamics(hidden_state, actions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="go9-muzero")
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 128])
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = open_model(arguments.agent)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(export_onnx_models(model.network, model.spec)["recurrent"], options)
    fp32_network = FrozenNetwork(model.network, torch.device("cpu"), "fp32")
    auto_network = FrozenNetwork(model.network, torch.device("cpu"), "auto")
    for batch_size in arguments.batches:
        observation = torch.from_numpy(np.zeros((batch_size, *model.spec.observation_shape), model.spec.dtype))
        hidden_state = fp32_network.module.representation(observation)
        inputs = {"state": hidden_state.movedim(1, -1).flatten(1).numpy(), "action": np.zeros(batch_size, np.int64)}
        calls: dict[str, Callable[[], object]] = {
            "torch without oneDNN": partial(run_recurrent_step, fp32_network, hidden_state, False),
            "torch fp32": partial(run_recurrent_step, fp32_network, hidden_state, True),
            f"ours, {auto_network.precision}": partial(
                run_recurrent_step, auto_network, auto_network.module.representation(observation), True
            ),
            "ONNX Runtime": partial(session.run, None, inputs),
        }
        min_seconds = dict.fromkeys(calls, np.inf)
        for _ in range(arguments.repeats):  # interleaved, so that other load affects all equally
            for name, call in calls.items():
                start_time = perf_counter()
                call()
                min_seconds[name] = min(min_seconds[name], perf_counter() - start_time)
        rates = "; ".join(f"{name} {batch_size / seconds:,.0f}" for name, seconds in min_seconds.items())
        print(f"batch {batch_size}, steps/s: {rates}")


if __name__ == "__main__":
    main()
