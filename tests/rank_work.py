"""The workers that multi-rank tests launch. They are in a separate module because spawned processes must import it."""

import os
import signal
import time

import pytest
import torch

import fake_cuda_graphs
from muzero.acceleration import cuda_graphs, execution_mode
from muzero.build.components import train_rank
from muzero.inference import StagedCall
from muzero.runtime.hooks import LightningHooks
from muzero.runtime.ranks import get_backend
from muzero.tasks.go.agent import GoAgent


def train_with_uneven_games_then_nan(settings, run_directory, context):
    from muzero.training.learner import Learner

    original_act = GoAgent.act
    original_on_train_batch_end = Learner.on_train_batch_end

    def always_pass(self, env, env_indices, rng_keys):
        output = original_act(self, env, env_indices, rng_keys)
        output.action[:] = env.settings.num_points
        return output

    def save_weights_or_inject_nan(self, *arguments):
        original_on_train_batch_end(self, *arguments)
        if self.step == 12:
            torch.save(self.state_dict(), run_directory.path / f"weights-{context.rank}")
        if self.step == 16 and context.rank == 1:
            next(self.network.parameters()).data.fill_(float("nan"))

    if context.rank == 0:
        GoAgent.act = always_pass
    Learner.on_train_batch_end = save_weights_or_inject_nan
    train_rank(settings, run_directory, [], LightningHooks(), context)


def train_and_record_thread_count(settings, run_directory, context):
    train_rank(settings, run_directory, [], LightningHooks(), context)
    (run_directory.path / f"threads-{context.rank}").write_text(str(torch.get_num_threads()))


def exit_on_rank_one(path, context):
    if context.rank == 0:
        (path / "pid").write_text(str(os.getpid()))
    context.all_gather(None)
    if context.rank == 1:
        os._exit(9)
    time.sleep(600)


def train_in_single_rank_group(settings, run_directory, context):
    torch.distributed.init_process_group(get_backend("cuda"), store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        train_rank(settings, run_directory, [], LightningHooks(), context)
    finally:
        torch.distributed.destroy_process_group()


def suspend_rank_one(context):
    context.all_gather(None)
    if context.rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    context.all_gather(None)


def train_and_save_weights(settings, run_directory, context):
    from muzero.training.learner import Learner

    Learner.on_fit_end = lambda self: torch.save(self.state_dict(), run_directory.path / f"weights-{context.rank}")
    train_rank(settings, run_directory, [], LightningHooks(), context)
    assert execution_mode.fallback_reason is None, execution_mode.fallback_reason


def fail_capture_on_last_rank(settings, run_directory, context):
    """Inference passes its self-check everywhere, and the update fails it on one rank."""
    from muzero.training.learner import Learner

    patch = pytest.MonkeyPatch()
    capture_graph = cuda_graphs.capture_graph
    fake_cuda_graphs.install_fakes(patch)

    def capture_inference_only(function, stream, device):
        if not isinstance(getattr(function, "__self__", None), StagedCall):
            raise RuntimeError("capture is unsupported")
        return capture_graph(function, stream, device)

    if context.rank == context.world_size - 1:
        patch.setattr(cuda_graphs, "capture_graph", capture_inference_only)
    Learner.on_fit_end = lambda self: torch.save(self.state_dict(), run_directory.path / f"weights-{context.rank}")
    train_rank(settings, run_directory, [], LightningHooks(), context)
    assert execution_mode.is_eager
