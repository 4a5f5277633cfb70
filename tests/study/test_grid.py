"""The expansion and validation of a grid, and the allocation of resources to its cells."""

import math
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from helpers import (
    SINGLE_PLAYER_OVERRIDES,
    TINY_GO_OVERRIDES,
    load_run_state,
    run_cli_expecting_error,
    run_cli_json,
    train_go,
)
from muzero import config
from muzero.build.resources import MemoryEstimate
from muzero.runtime.tracking import generate_run_id
from muzero.study import grid
from muzero.study.schedule import MachineResources, ResourceAllocation


def make_overrides(path, *overrides, base=TINY_GO_OVERRIDES):
    """Return the overrides for a study in `path`: `overrides`, and those of `base` for other keys but Reanalyse's."""
    keys = {override.partition("=")[0] for override in overrides}
    defaults = [
        override for override in base if override.partition("=")[0] not in keys and not override.startswith("reanalyse")
    ]
    return [*defaults, *overrides, f"run.dir={path}"]


def test_a_dry_run_lists_the_cells_and_writes_nothing(tmp_path, capsys):
    axes = "algorithm=muzero,alphazero", "train.unroll=2,5", "seed=1,2", "train.minutes=3"
    overrides = [
        override for override in make_overrides(tmp_path / "a,b", *axes) if not override.startswith("train.steps")
    ]
    output = run_cli_json(capsys, "ablate", "go5", *overrides, "wandb.tags=[x,y]", "--dry-run")
    assert [cell["values"] for cell in output["cells"]] == [
        f"algorithm={arm} seed={seed}"
        for seed in (1, 2)
        for arm in ("muzero train.unroll=2", "muzero train.unroll=5", "alphazero")
    ]
    assert output["minutes"] == 3 * math.ceil(6 / len(MachineResources.detect().total.cores))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algorithm=alphazero train.unroll=2,3", "train.unroll affects no cell: AlphaZero"),
        ("search.c1=1,2 seed=1,2", "search.c1 affects no cell"),
        ("search.policy=puct search.candidates=4", "search.candidates affects no cell"),
        ("eval.games=2,4", "affects no cell's training"),
        ("env.discount=0.997", "env.discount is only for"),
        ("search.policy=gumbel,puct search.simulations=4,1", "in the cell search.policy=puct search.simulations=1"),
        ("algorithm=muzero,alfazero", "Did you mean 'alphazero'"),
        ("serch.policy=gumbel,puct", "unknown key"),
        ("seed=1 seed=2", "given twice"),
        ("seed=1, 2", "no space after a comma"),
        ("replay.capacity=1100,100000000000", "in the cell replay.capacity=100000000000: this run needs"),
        ("trainer.num_nodes=2", "one machine"),
        (f"seed={','.join(map(str, range(1001)))}", "the limit is 1,000"),
        ("seed=1,2 --cell 2", "from 0 to 1"),
    ],
)
def test_every_cell_is_checked_before_any_trains(tmp_path, capsys, overrides, message):
    assert message in run_cli_expecting_error(
        capsys, "ablate", "go5", *make_overrides(tmp_path / "study", *overrides.split())
    )
    assert not list(tmp_path.iterdir())


def test_image_keys_are_rejected_for_vector_observations(tmp_path, capsys):
    overrides = make_overrides(tmp_path, "network.channels=8,16", base=SINGLE_PLAYER_OVERRIDES)
    assert "not images" in run_cli_expecting_error(capsys, "ablate", "cartpole", *overrides)


def test_a_job_array_requires_run_dir(capsys):
    assert "needs run.dir" in run_cli_expecting_error(capsys, "ablate", "go5", "seed=1,2", "--cell", "0")


def test_keys_reported_as_unused_do_not_change_the_weights(tmp_path):
    changes = """train.unroll=2 network.dynamics_blocks=3 reanalyse.bootstrap=network reanalyse.batch_size=7
        search.candidates=2 search.c_visit=1 search.c_scale=3 search.min_scale=2 search.min_range=1
        selfplay.played_out=1 selfplay.grow_until=0.5 replay.priority_beta=0 replay.search_value_age=1""".split()
    base = "algorithm=alphazero", "search.policy=puct", "eval.games=0"
    baseline_run = train_go(tmp_path / "a", *base).run_directory
    changed_run = train_go(tmp_path / "b", *base, *changes).run_directory
    assert {override.partition("=")[0] for override in changes} <= set(
        config.find_unused_keys(config.load_stored_config(baseline_run.config_path))
    )
    weights = [load_run_state(run_directory)[1] for run_directory in (baseline_run, changed_run)]
    assert all((weights[0][name] == weights[1][name]).all() for name in weights[0])


def test_a_finished_run_is_reused_only_by_cells_with_its_config(tmp_path):
    _, (first,) = grid.plan_study("go5", make_overrides(tmp_path, "seed=1"))
    train_go(first.run_directory.path, "seed=1")
    _, cells = grid.plan_study("go5", make_overrides(tmp_path, "seed=1,2", "algorithm=muzero,alphazero"))
    assert [cell.read_progress() for cell in cells] == [1, 0, 0, 0]
    assert len({cell.run_directory for cell in cells}) == 4
    assert {cell.settings.wandb.group for cell in cells} == {tmp_path.name}
    _, (longer,) = grid.plan_study("go5", make_overrides(tmp_path, "seed=1", "train.steps=40"))
    assert longer.run_directory != first.run_directory


def test_cells_get_separate_devices_and_wait_for_memory(tmp_path):
    _, (cell,) = grid.plan_study("go5", make_overrides(tmp_path))
    two_gpu_trainer = replace(cell.settings.trainer, accelerator="cuda", devices=2)
    two_gpu_cell = replace(cell, settings=replace(cell.settings, trainer=two_gpu_trainer))
    machine = MachineResources(
        ResourceAllocation(tuple(range(10)), ("4", "5", "6", "7", "9"), 100 * cell.validation.memory.host)
    )
    first = machine.allocate_resources(two_gpu_cell, [])
    second = machine.allocate_resources(two_gpu_cell, [first])
    assert (first[:2], second[:2]) == (((0, 1, 2, 3), ("4", "5")), ((4, 5, 6, 7), ("6", "7")))
    assert machine.allocate_resources(two_gpu_cell, [first, second]) is None
    assert machine.allocate_resources(cell, [first, second])[:2] == ((8,), ())
    assert machine.allocate_resources(cell, [ResourceAllocation((), (), 99.5 * cell.validation.memory.host)]) is None


@pytest.mark.parametrize(
    ("cell_count", "gpu_count", "gigabytes", "expected"),
    [(6, 1, 5, 6), (6, 1, 12, 3), (7, 1, 12, 1), (6, 2, 5, 3), (2, 4, 5, 1)],
)
def test_cells_share_a_gpu_equally(tmp_path, cell_count, gpu_count, gigabytes, expected):
    _, (cell,) = grid.plan_study("go5", make_overrides(tmp_path))
    settings = replace(cell.settings, trainer=replace(cell.settings.trainer, accelerator="cuda"))
    validation = cell.validation._replace(memory=MemoryEstimate(1e9, gigabytes * 1e9))
    cells = [replace(cell, settings=settings, validation=validation)] * cell_count
    total = ResourceAllocation(tuple(range(16)), tuple("0123"[:gpu_count]), 1e11)
    machine = MachineResources(total, 80e9).pack_cells(cells)
    allocations = []
    while len(allocations) < cell_count and (allocation := machine.allocate_resources(cells[0], allocations)):
        allocations.append(allocation)
    assert set(Counter(allocation.gpus for allocation in allocations).values()) == {expected}
    cores = [core for allocation in allocations for core in allocation.cores]
    assert len(set(cores)) == len(cores) == len(allocations) * (16 // gpu_count // expected)


def test_the_sweep_example_is_a_valid_command_that_logs_to_the_sweeps_run(monkeypatch):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    sweep = yaml.safe_load((Path(__file__).parents[2] / "examples/sweep.yaml").read_text())
    trial = {key: {"value": space.get("min") or space["values"][0]} for key, space in sweep["parameters"].items()}
    _, command, preset, *fixed_overrides, macro = sweep["command"]
    settings = config.load_config(
        preset, fixed_overrides + create_sweep_command_args({"args": trial})[re.sub(r"[${}]", "", macro)]
    )
    assert (command, settings.train.learning_rate, settings.search.simulations) == ("train", 0.001, 8)
    monkeypatch.setattr(os, "environ", {"WANDB_RUN_ID": "abc"})
    assert generate_run_id() != "abc"
    os.environ["WANDB_SWEEP_ID"] = "sweep"
    assert generate_run_id() == "abc"
