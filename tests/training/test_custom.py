"""A user's networks and losses. Most of the classes come from examples/my_lab, a package outside `muzero`."""

import os
import signal
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
from torch import nn

import muzero
from helpers import (
    TINY_GO_OVERRIDES,
    assert_same_state,
    call_at_step,
    load_run_state,
    read_metrics,
    run_cli_expecting_error,
    run_cli_json,
    train_go,
    train_single_player,
)
from muzero import config
from muzero.build import runs
from muzero.cli import main

ALL_CUSTOM_OVERRIDES = """custom.representation=my_lab.parts:NormalisedRepresentation
    custom.representation_settings.layers=1
    custom.dynamics=my_lab.parts:GatedDynamics custom.dynamics_settings.dropout=1e-1
    custom.prediction=my_lab.parts:LinearPrediction custom.loss=my_lab.parts:Smoothness""".split()


@pytest.fixture(autouse=True)
def my_lab(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")


@pytest.fixture
def register_class(monkeypatch):
    """A decorator that makes a class importable as user_module:Name."""
    module = ModuleType("user_module")
    monkeypatch.setitem(sys.modules, "user_module", module)

    def add_class(module_class):
        setattr(module, module_class.__name__, module_class)
        return module_class

    return add_class


def test_custom_parts_resume_bit_for_bit_and_play_only_when_trusted(tmp_path, monkeypatch, capsys):
    uninterrupted = train_go(tmp_path / "uninterrupted", *ALL_CUSTOM_OVERRIDES).run_directory
    with monkeypatch.context() as patch:
        call_at_step(patch, 6, lambda learner: os.kill(os.getpid(), signal.SIGTERM))
        interrupted, exit_status = train_go(tmp_path / "interrupted", *ALL_CUSTOM_OVERRIDES)
    assert exit_status == 75 and "--import=my_lab.parts" in capsys.readouterr().err
    for command in (
        ("resume", str(interrupted.path)),
        ("match", str(uninterrupted.path), "random"),
        ("gtp", str(uninterrupted.path)),
    ):
        assert "add --import my_lab.parts" in run_cli_expecting_error(capsys, *command, "--import", "my_la")
    with pytest.raises(muzero.MuZeroError, match="dropout cannot change"):
        runs.resume_run(str(interrupted.path), ["custom.dynamics_settings.dropout=0"], ["my_lab"])
    assert main(["resume", str(interrupted.path), "--import", "my_lab"]) == 0
    assert_same_state(uninterrupted, interrupted)
    assert (
        run_cli_json(capsys, "match", str(uninterrupted.path), "random", "--games", "4", "--import", "my_lab")["games"]
        == 4
    )
    assert muzero.load(uninterrupted.path, imports=["my_lab"]).network.dynamics.user_module.dropout.p == 0.1


def test_a_custom_loss_sees_every_latent_trains_its_own_weights_and_is_not_needed_to_play(
    tmp_path, register_class, monkeypatch
):
    latent_shapes = set()

    @register_class
    class WeightPenalty(nn.Module):
        def __init__(self, shapes, target):
            super().__init__()
            self.target = target
            self.weight = nn.Parameter(torch.zeros(()))

        def forward(self, latents, batch):
            latent_shapes.add(tuple(latents.shape))
            return (self.weight - self.target) ** 2 + latents.mean()

    overrides = "custom.loss=user_module:WeightPenalty", "custom.loss_settings={target: -3}", "eval.games=0"
    weighted, unweighted = (
        train_go(tmp_path / weight, *overrides, f"custom.loss_weight={weight}").run_directory for weight in "90"
    )
    assert (4, 8, 8, 3, 3) in latent_shapes
    assert (
        load_run_state(weighted)[1]["custom_loss.own.weight"]
        < -0.01
        < load_run_state(unweighted)[1]["custom_loss.own.weight"]
    )
    assert read_metrics(weighted)[-1]["loss/custom"] < read_metrics(unweighted)[-1]["loss/custom"]
    monkeypatch.delitem(sys.modules, "user_module")
    assert muzero.load(weighted.path).analyse(muzero.Position(3, 0.5)).move


def test_a_single_players_parts_may_hold_running_statistics(tmp_path, register_class, capsys):
    @register_class
    class BatchNormEncoder(nn.Sequential):
        def __init__(self, shapes):
            super().__init__(nn.Flatten(), nn.Linear(4, *shapes.latent), nn.BatchNorm1d(*shapes.latent))

    @register_class
    class LinearHeads(nn.Linear):
        def __init__(self, shapes):
            super().__init__(*shapes.latent, shapes.actions + shapes.bins)

        def forward(self, latent):
            return super().forward(latent).tensor_split([2], 1)

    run_directory = train_single_player(
        tmp_path, "custom.representation=user_module:BatchNormEncoder", "custom.prediction=user_module:LinearHeads"
    )
    assert load_run_state(run_directory)[1]["representation.own.2.num_batches_tracked"] == 20
    assert (
        len(
            run_cli_json(capsys, "eval", str(run_directory.path), "--episodes", "1", "--import", "user_module")[
                "returns"
            ]
        )
        == 1
    )


@pytest.mark.slow
def test_a_grid_over_custom_settings_trains_on_two_ranks_and_is_reported(tmp_path, capsys):
    base_overrides = [
        override
        for override in TINY_GO_OVERRIDES
        if not override.startswith(("reanalyse", "network.dynamics", "trainer.devices"))
    ]
    overrides = "custom.dynamics=my_lab.parts:GatedDynamics", "trainer.devices=2", f"run.dir={tmp_path}"
    output = run_cli_json(
        capsys, "ablate", "go5", *base_overrides, *overrides, "custom.dynamics_settings.layers=1,2", "--dry-run"
    )
    assert [cell["values"] for cell in output["cells"]] == [
        f"custom.dynamics_settings.layers={layer_count}" for layer_count in (1, 2)
    ]
    report_flags = "--games 2 --simulations 2 --ladder 2".split()
    output = run_cli_json(
        capsys, "ablate", "go5", *base_overrides, *overrides, "custom.loss=my_lab.parts:Smoothness", *report_flags
    )
    assert output["arms"][0]["targets_per_update"] == 2 * 8 * 4
    assert main(["report", str(tmp_path)])
    assert "never causes an import" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("custom.loss=Smoothness", "of the form my_package.module:MyClass"),
        ("custom.loss=my_lab.nothing:X", "No module named"),
        ("custom.loss=my_lab.parts:Tensor", "not a subclass of torch.nn.Module"),
        ("custom.loss=my_lab.parts:Smoothness custom.loss_settings.powr=1", "unexpected keyword argument 'powr'"),
        ("custom.loss_settings.power=1", "custom.loss is not set"),
        ("custom.representation=my_lab.parts:LinearPrediction", "failed at"),
        ("custom.prediction=user_module:UnusedWeight", "must return the policy's logits and the value"),
        (
            "custom.representation=user_module:UnusedWeight",
            "a latent of shape [3, 8, 3, 3], and returned [3, 16, 3, 3]",
        ),
        ("custom.dynamics=user_module:UnusedWeight", "no loss reaches dynamics.user_module.weight"),
        ("custom.dynamics=user_module:FixedSize selfplay.start_size=2", "add selfplay.start_size=null"),
        ("custom.dynamics=user_module:FixedSize selfplay.precision=bf16", "acts in fp32"),
    ],
)
def test_an_error_in_a_class_is_reported_before_the_run_begins(tmp_path, register_class, capsys, overrides, message):
    @register_class
    class UnusedWeight(nn.Module):
        def __init__(self, shapes):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(shapes.latent))

        def forward(self, inputs, *arguments):
            return inputs

    @register_class
    class FixedSize(UnusedWeight):
        def forward(self, inputs, *arguments):
            return inputs * self.weight

    assert message in run_cli_expecting_error(
        capsys, "train", "go5", *TINY_GO_OVERRIDES, *overrides.split(), f"run.dir={tmp_path}/run"
    )
    assert not list(tmp_path.iterdir())


def test_settings_in_a_file_merge_with_the_command_line_and_survive_storage(tmp_path):
    (tmp_path / "c.yaml").write_text("custom: {loss: 'a:B', loss_settings: {x: 1, deep: {y: [1, 2], z: text}}}")
    settings = config.load_config(
        str(tmp_path / "c.yaml"), ["custom.loss_settings.deep.z=1e-3", "custom.loss_settings.n=null"]
    )
    assert settings.custom.loss_settings == {"x": 1, "deep": {"y": [1, 2], "z": 0.001}, "n": None}
    (tmp_path / "c.yaml").write_text(config.to_yaml(config.to_stored_dict(settings)))
    assert config.load_stored_config(tmp_path / "c.yaml") == settings
