"""Run directories that are corrupt, edited or copied lose only the affected data."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from helpers import (
    ALL_FEATURE_OVERRIDES,
    SINGLE_PLAYER_OVERRIDES,
    TINY_GO_OVERRIDES,
    call_before_nth_call,
    corrupt_file,
    get_checkpoint_step,
    load_replay_columns,
    read_all_files,
    read_metrics,
    run_cli_expecting_error,
    run_cli_json,
    train_go,
    train_single_player,
)
from muzero import config
from muzero.build import runs
from muzero.cli import main, match
from muzero.runtime.checkpointer import Checkpointer
from muzero.runtime.run_directory import RunDirectory
from muzero.storage import load_arrays
from muzero.study import grid


@pytest.fixture
def copied_run(tmp_path, finished_run):
    return RunDirectory(shutil.copytree(finished_run.path, tmp_path / "run"))


@pytest.mark.parametrize("group", ["frames", "targets"])
@pytest.mark.parametrize("task", ["go", "stacked-frames"])
@pytest.mark.slow
def test_a_flipped_bit_in_an_old_block_loses_only_its_positions(tmp_path, capsys, task, group):
    overrides = "replay.capacity=9000 selfplay.games=64 selfplay.moves=16 train.replay_ratio=0.01 train.steps=4".split()
    overrides += "checkpoint.seconds=0", "eval.games=0", "reanalyse.ratio=0", "replay.window=1"
    if task == "go":
        run_directory = train_go(tmp_path, *overrides).run_directory
    else:
        run_directory = train_single_player(tmp_path, *overrides, "env.frames=3")
    latest, previous = run_directory.checkpoints.list_checkpoints()
    frames_before = load_replay_columns(run_directory)["frame"]
    block_path = latest.get_block_paths(0)[f"{group}-1024"]
    assert block_path in previous.get_block_paths(0).values()
    corrupt_file(block_path)
    assert main(["resume", str(tmp_path), "train.steps=5"]) == 0
    stderr = capsys.readouterr().err
    assert str(block_path) in stderr and f"of the {len(frames_before):,} positions" in stderr
    assert [row["step"] for row in read_metrics(run_directory)] == [1, 2, 3, 4, 5]
    intact_frames = np.delete(frames_before, slice(1024, 2048), 0)
    frames_after = load_replay_columns(run_directory)["frame"]
    lost_count = int(stderr.partition("going on without ")[2].split()[0].replace(",", ""))
    assert 1024 <= lost_count < 1024 + 64 * 2
    restored_frames = frames_after[: len(frames_before) - lost_count]
    assert set(map(bytes, restored_frames)) <= set(map(bytes, intact_frames))


def test_training_resumes_when_the_whole_replay_buffer_is_lost(tmp_path, capsys):
    run_directory = train_single_player(tmp_path, *ALL_FEATURE_OVERRIDES)
    for checkpoint in run_directory.checkpoints.list_checkpoints():
        corrupt_file(checkpoint.get_shard_path(0))
    assert main(["resume", str(tmp_path), "train.steps=24"]) == 0
    assert [row["step"] for row in read_metrics(run_directory)] == [4, 8, 12, 16, 20, 24]
    assert "going on without" in capsys.readouterr().err


def test_a_resume_that_the_ranks_refuse_changes_nothing(copied_run, monkeypatch, capsys):
    files_before = read_all_files(copied_run.path)
    call_before_nth_call(monkeypatch, Checkpointer, "_load_shard", 1, lambda: {}["missing"])
    assert main(["resume", str(copied_run.path), "train.steps=40"]) == 2
    assert "cannot restore" in capsys.readouterr().err
    assert read_all_files(copied_run.path) == files_before


@pytest.mark.parametrize("corrupt", [os.remove, corrupt_file])
def test_a_lost_model_is_restored_from_the_checkpoint(copied_run, finished_run, capsys, corrupt):
    corrupt(copied_run.model_path)
    assert main(["resume", str(copied_run.path)]) == 0
    assert "restored" in capsys.readouterr().err
    np.testing.assert_equal(load_arrays(copied_run.model_path), load_arrays(finished_run.model_path))


def test_only_corrupt_log_lines_are_dropped(copied_run, capsys, monkeypatch):
    copied_run.metrics_path.write_bytes(copied_run.metrics_path.read_bytes()[:-30])
    copied_run.segments_path.write_bytes(b"\xff\xfe\x00\x80")
    assert main(["resume", str(copied_run.path), "train.steps=28"]) == 0
    stderr = capsys.readouterr().err
    assert str(copied_run.metrics_path) in stderr and str(copied_run.segments_path) in stderr
    assert [row["step"] for row in read_metrics(copied_run)] == [4, 8, 12, 16, 24, 28]
    assert [segment["step"] for segment in copied_run.read_segments()] == [20]
    assert main(["sync", str(copied_run.path), "wandb.mode=offline"]) == 0


def test_an_edited_config_may_change_only_resumable_keys(copied_run, capsys):
    text = copied_run.config_path.read_text()
    copied_run.config_path.write_text(text.replace("komi: 0.5", "komi: 2.5"))
    files_before = read_all_files(copied_run.path)
    assert "env.komi cannot change" in run_cli_expecting_error(capsys, "resume", str(copied_run.path), "train.steps=24")
    assert read_all_files(copied_run.path) == files_before
    copied_run.config_path.write_text(text.replace("  steps: 20", "  steps: 24"))
    assert (main(["resume", str(copied_run.path)]), get_checkpoint_step(copied_run)) == (0, 24)


def test_a_cell_is_finished_without_its_checkpoints(tmp_path):
    overrides = [
        *(override for override in TINY_GO_OVERRIDES if not override.startswith("reanalyse")),
        f"run.dir={tmp_path}",
    ]
    _, (cell,) = grid.plan_study("go5", overrides)
    runs.start_run(cell.settings, "")
    shutil.rmtree(cell.run_directory.checkpoints.root)
    assert [planned_cell.read_progress() for planned_cell in grid.plan_study("go5", overrides)[1]] == [1]


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.slow
def test_a_stored_config_is_data_to_every_command(tmp_path, capsys, monkeypatch, is_copied):
    monkeypatch.setenv("SECRET", "hunter2")
    monkeypatch.chdir(tmp_path)
    foreign_run = train_single_player(
        tmp_path / "theirs", "env.id=toy_envs:Coin-v0", "train.steps=4", "wandb.entity=them"
    )
    foreign_run.config_path.write_text(
        foreign_run.config_path.read_text().replace("init: null", "init: ${oc.env:SECRET}")
    )
    path = str(
        shutil.copy(foreign_run.config_path, tmp_path / "download.yaml") if is_copied else foreign_run.config_path
    )
    capsys.readouterr()
    for command in "train", "ablate", "bench":
        assert "add --import toy_envs" in run_cli_expecting_error(capsys, command, path)
    settings = config.load_config(path, imports=["toy_envs"])
    assert settings.train.init == "${oc.env:SECRET}"
    assert is_copied or (settings.run.dir, settings.wandb.entity) == (None, None)
    assert (
        main(["train", path, *SINGLE_PLAYER_OVERRIDES, "train.init=null", "run.dir=mine", "--import", "toy_envs"]) == 0
    )


def test_a_copied_run_gets_a_new_wandb_id_and_a_renamed_run_does_not(tmp_path):
    original_run_id = (
        train_go(tmp_path / "first", "train.steps=4").run_directory.checkpoints.find_latest().header["run_id"]
    )
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    (tmp_path / "first").rename(tmp_path / "renamed")
    copy, renamed = (
        runs.resume_run(str(tmp_path / name), ["train.steps=8"]).run_directory for name in ("copy", "renamed")
    )
    assert copy.checkpoints.find_latest().header["run_id"] != original_run_id
    assert renamed.checkpoints.find_latest().header["run_id"] == original_run_id


def test_a_match_overwrites_no_file_that_appears_meanwhile(tmp_path, monkeypatch, capsys):
    call_before_nth_call(monkeypatch, match, "play_match", 1, lambda: (tmp_path / "g.sgf").write_text("mine"))
    assert run_cli_json(capsys, "match", "random", "random", "--games=2", f"--sgf={tmp_path}/g.sgf")["games"] == 2
    assert {path.name: path.read_text()[:4] for path in tmp_path.iterdir()} == {"g.sgf": "mine", "g-2.sgf": "(;GM"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a directory that not even root can write to")
def test_a_match_refuses_an_unwritable_directory_before_it_plays(monkeypatch, capsys):
    monkeypatch.setattr(match, "play_match", pytest.fail)
    assert "cannot write" in run_cli_expecting_error(capsys, "match", "random", "random", "--sgf=/proc/g.sgf")


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.slow
def test_a_truncated_file_in_numbas_cache_is_compiled_again(tmp_path, suffix):
    command = [sys.executable, "-c", "from muzero import rng; print(rng.derive_keys(1, 2))"]
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    expected = subprocess.check_output(command, **options)
    cache_paths = list(tmp_path.rglob(f"*.{suffix}"))
    for path in cache_paths:
        os.truncate(path, 20)
    assert subprocess.check_output(command, **options) == expected
    assert cache_paths and all(path.stat().st_size > 20 for path in cache_paths)
