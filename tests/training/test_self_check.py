"""The comparison of compiled and captured functions with eager ones, and the fallback when it fails."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import pytest
import torch

import rank_work
from fake_cuda_graphs import FakeCudaGraph, install_fakes
from helpers import CPU, TINY_GO_OVERRIDES, assert_same_state, read_metrics, train_go
from muzero import config
from muzero.acceleration import AcceleratedFunction, cuda_graphs, execution_mode, maybe_compile
from muzero.acceleration.self_check import compute_relative_error
from muzero.runtime.launcher import Launcher
from muzero.runtime.ranks import RankLayout
from muzero.runtime.run_directory import RunDirectory

OVERRIDES = "trainer.precision=fp32", "selfplay.precision=fp32", "eval.games=0", "train.steps=8"
CAPTURE_ORDER = "initial inference", "recurrent inference", "the loss", "the optimizer step", "the weights' EMA"


@pytest.fixture(scope="module")
def eager_run(tmp_path_factory):
    """A reference run that pads its batches, as a run with CUDA graphs does, and never starts a self-check."""
    with pytest.MonkeyPatch.context() as patch:
        install_fakes(patch)
        patch.setattr(AcceleratedFunction, "run_self_check", lambda self: None)
        return train_go(tmp_path_factory.mktemp("runs") / "eager", *OVERRIDES).run_directory


@pytest.mark.falls_back
@pytest.mark.parametrize("failure", ["raised RuntimeError: replay failed", "has a relative error"])
@pytest.mark.parametrize("name", CAPTURE_ORDER)
@pytest.mark.slow
def test_a_faulty_graph_gives_the_eager_run_and_a_reason(tmp_path, monkeypatch, capsys, eager_run, name, failure):
    install_fakes(monkeypatch)
    replay = FakeCudaGraph.replay

    def replay_with_fault(graph):
        """For the graph of `name`, either raise or leave stale outputs."""
        if FakeCudaGraph.capture_count != CAPTURE_ORDER.index(name) + 1:
            replay(graph)
        elif failure.startswith("raised"):
            raise RuntimeError("replay failed")

    monkeypatch.setattr(FakeCudaGraph, "replay", replay_with_fault)
    assert_same_state(eager_run, train_go(tmp_path / "run", *OVERRIDES).run_directory)
    (warning,) = (line for line in capsys.readouterr().err.splitlines() if "eager execution" in line)
    assert name in warning and failure in warning


def test_a_passed_self_check_leaves_the_run_unchanged(tmp_path, monkeypatch, eager_run):
    install_fakes(monkeypatch)
    assert_same_state(eager_run, train_go(tmp_path / "run", *OVERRIDES).run_directory)
    assert FakeCudaGraph.capture_count == len(CAPTURE_ORDER)


@pytest.mark.falls_back
@pytest.mark.parametrize("failure", ["raised", "has a relative error"])
def test_faulty_compiled_code_gives_an_eager_run_and_a_reason(tmp_path, monkeypatch, capsys, failure):
    def compile_with_fault(function, **options):
        def call_function(*arguments):
            if failure == "raised":
                raise OSError("no C compiler")
            return tuple(2 * output for output in function(*arguments))

        return call_function

    monkeypatch.setattr(torch, "compile", compile_with_fault)
    run_directory = train_go(tmp_path / "run", *OVERRIDES, "trainer.compile=true").run_directory
    assert read_metrics(run_directory)[-1]["step"] == 8
    assert f"initial inference {failure}" in capsys.readouterr().err


@pytest.mark.slow
def test_a_failure_on_one_rank_makes_every_rank_eager(tmp_path, capfd):
    run_directory = RunDirectory(tmp_path)
    run_directory.config_path.touch()
    settings = config.load_config("go5", [*TINY_GO_OVERRIDES, *OVERRIDES])
    Launcher().launch_ranks(
        partial(rank_work.fail_capture_on_last_rank, settings, run_directory), RankLayout("cpu", 2, 1)
    )
    torch.testing.assert_close(*(torch.load(tmp_path / f"weights-{rank}") for rank in range(2)), rtol=0, atol=0)
    assert capfd.readouterr().err.count("capture is unsupported") == 1


@pytest.mark.falls_back
def test_fault_masked_by_zero_initialised_weights_is_detected(monkeypatch):
    install_fakes(monkeypatch)
    monkeypatch.setattr(cuda_graphs, "capture_graph", lambda *arguments: lambda: {"output": -100 * weight})
    weight = torch.zeros(8)
    AcceleratedFunction("scaling", lambda: {"output": 100 * weight}, CPU, read_tensors=[weight]).run_self_check()
    assert "relative error of 2 in output" in execution_mode.fallback_reason and not weight.any()


def test_error_in_the_eager_function_propagates_without_fallback():
    with pytest.raises(ZeroDivisionError):
        AcceleratedFunction("division", lambda: 1 / 0, CPU, compiled=True)()


@pytest.mark.parametrize(
    ("actual", "expected_error"),
    [([3, 4, -math.inf], 0), ([3, 5, -math.inf], 0.2), ([3, 4, 0], math.inf), ([math.nan, 4, -math.inf], math.nan)],
)
def test_relative_error_handles_masked_logits_and_nans(actual, expected_error):
    error = compute_relative_error(torch.tensor(actual).float(), torch.tensor([3, 4, -math.inf]), 0)
    assert error == pytest.approx(expected_error, nan_ok=True)


def test_compiler_settings_reach_other_threads(monkeypatch):
    def read_settings():
        dynamo, functorch = import_module("torch._dynamo.config"), import_module("torch._functorch.config")
        return dynamo.recompile_limit, functorch.backward_pass_autocast

    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(maybe_compile(read_settings)).result() == (64, "off")
