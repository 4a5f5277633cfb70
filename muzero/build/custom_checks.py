"""One trial update with a user's custom classes, which reports their errors before a run starts."""

import traceback
from pathlib import Path

import numpy as np
import torch

from muzero.build.components import build_loss
from muzero.build.networks import build_network
from muzero.config import Config
from muzero.envs import EnvironmentSpec
from muzero.errors import UserError
from muzero.replay import Batch
from muzero.tasks import get_task

_BATCH_SIZE = 3


def check_custom_modules(settings: Config, spec: EnvironmentSpec) -> None:
    """Raise `UserError` unless the classes in `custom.*` complete an update, at the curriculum's smallest stage too."""
    curriculum = get_task(settings).curriculum
    _run_trial_update(settings, spec, spec)
    min_size = min([curriculum.get_stage(0), *settings.selfplay.sizes])
    if min_size < curriculum.get_stage(1):
        try:
            _run_trial_update(settings, spec, curriculum.get_env_config(min_size).make_vector_env(1).spec)
        except UserError as error:
            raise UserError(
                f"training starts on {min_size}x{min_size}, and there {error} "
                "If the class needs the full board, add selfplay.start_size=null."
            ) from error


def _run_trial_update(settings: Config, network_spec: EnvironmentSpec, batch_spec: EnvironmentSpec) -> None:
    """Build a network for `network_spec`, and backpropagate the loss of a dummy batch of `batch_spec`."""
    loss = build_loss(settings)
    batch = _make_dummy_batch(batch_spec, settings.unroll_steps, loss.needs_target_states)
    try:
        network = build_network(settings, network_spec)
        loss(network, Batch(*map(torch.from_numpy, batch))).total.backward()
    except UserError:
        raise
    except Exception as error:
        frame = _find_last_frame_outside_torch(error)
        raise UserError(f"a custom class failed at {frame.filename}:{frame.lineno}: {error!r}.") from error
    unused_names = [name for name, weight in network.named_parameters() if weight.requires_grad and weight.grad is None]
    if unused_names:
        raise UserError(f"no loss reaches {', '.join(unused_names)}. Remove such weights, or set requires_grad=False.")


def _make_dummy_batch(spec: EnvironmentSpec, unroll_steps: int, has_future_frames: bool) -> Batch:
    frame_count, *frame_shape = spec.observation_shape
    future_frame_count = frame_count - 1 + unroll_steps if has_future_frames else 0
    actions = np.array([[action] * unroll_steps for action in (0, 1, spec.actions - 1)], np.int64) % spec.actions
    return Batch(
        observation=np.zeros((_BATCH_SIZE, *spec.observation_shape), spec.dtype),
        actions=actions,
        played=np.ones((_BATCH_SIZE, unroll_steps + 1), bool),
        policy=np.full((_BATCH_SIZE, unroll_steps + 1, spec.actions), 1 / spec.actions, np.float32),
        value=np.zeros((_BATCH_SIZE, unroll_steps + 1), np.float32),
        reward=np.zeros((_BATCH_SIZE, unroll_steps), np.float32),
        known=np.ones((_BATCH_SIZE, unroll_steps + 1), bool),
        ownership=np.zeros((_BATCH_SIZE, spec.num_ownership_points), np.float32),
        weight=np.ones(_BATCH_SIZE, np.float32),
        number=np.arange(_BATCH_SIZE),
        discount=np.ones((_BATCH_SIZE, unroll_steps), np.float32),
        future=np.zeros((_BATCH_SIZE, future_frame_count, *frame_shape), spec.dtype),
        latents=np.zeros((_BATCH_SIZE, 0), np.float16),
    )


def _find_last_frame_outside_torch(error: Exception) -> traceback.FrameSummary:
    frames = traceback.extract_tb(error.__traceback__)
    torch_directory = Path(torch.__file__).parent
    outside_frames = [frame for frame in frames if not Path(frame.filename).is_relative_to(torch_directory)]
    return (outside_frames or frames)[-1]
