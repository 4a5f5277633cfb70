"""Early stopping, selecting a run's best snapshot, and a user's callbacks and loggers."""

import csv
import json
import shutil

import pytest
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import muzero
from helpers import (
    CPU,
    SINGLE_PLAYER_OVERRIDES,
    TINY_GO_OVERRIDES,
    get_checkpoint_step,
    read_metrics,
    run_cli_expecting_error,
    run_cli_json,
    train_go,
    train_single_player,
)
from muzero import config, hardware
from muzero.arena.elo import compute_elo
from muzero.build import runs
from muzero.build.model_files import load_model
from muzero.build.model_names import find_model
from muzero.inference import FrozenNetwork
from muzero.runtime.run_directory import RunDirectory
from muzero.training.evaluation import compute_checksum, get_evaluation_score


def train_with_hooks(path, *extra_overrides, **hooks):
    overrides = dict(
        override.split("=") for override in (*SINGLE_PLAYER_OVERRIDES, *extra_overrides, f"run.dir={path}")
    )
    return RunDirectory(muzero.train("cartpole", overrides, **hooks))


def test_a_run_finishes_at_its_target_score_and_resumes_for_a_higher_one(tmp_path, capsys):
    run_directory = train_single_player(tmp_path / "run", "train.stop_at=5")
    assert get_checkpoint_step(run_directory) == 12 and read_metrics(run_directory)[-1]["eval/return"] >= 5
    assert (
        runs.resume_run(str(run_directory.path), ["train.steps=24"]).exit_status == 0
        and get_checkpoint_step(run_directory) == 12
    )
    assert "has reached its score" in capsys.readouterr().err
    output = run_cli_json(
        capsys, "report", str(run_directory.path), "--games", "2", "--simulations", "2", "--ladder", "2"
    )
    assert output["runs"][0]["progress"] == 1
    runs.resume_run(str(run_directory.path), ["train.stop_at=13"])
    assert get_checkpoint_step(run_directory) == 20


def test_a_reached_target_score_does_not_apply_to_another_opponent(tmp_path, finished_run):
    run_directory = train_go(tmp_path / "run", "train.stop_at=0", "eval.times=5").run_directory
    runs.resume_run(str(run_directory.path), ["eval.simulations=2"])
    assert get_checkpoint_step(run_directory) == 4
    original_settings = config.load_stored_config(run_directory.config_path)
    runs.resume_run(str(run_directory.path), [f"eval.opponent={finished_run.path}"])
    assert get_checkpoint_step(run_directory) == 8
    resumed_settings = config.load_stored_config(run_directory.config_path)
    assert config.get_experiment_values(original_settings) != config.get_experiment_values(
        resumed_settings
    )  # so they are two arms


def test_an_unreachable_target_score_is_refused(tmp_path, capsys):
    directory_override = f"run.dir={tmp_path / 'run'}"
    assert "eval.games cannot be 0" in run_cli_expecting_error(
        capsys, "train", "cartpole", *SINGLE_PLAYER_OVERRIDES, "train.stop_at=1", "eval.games=0", directory_override
    )
    assert "from 0 to 1" in run_cli_expecting_error(
        capsys, "train", "go5", *TINY_GO_OVERRIDES, "train.stop_at=75", directory_override
    )


def test_the_best_snapshot_has_the_highest_score_and_then_the_highest_elo(tmp_path, capsys):
    run_directory = train_go(tmp_path / "run", "eval.times=3").run_directory
    evaluated_rows = [row for row in read_metrics(run_directory) if "eval/score" in row]
    elo_gains = [compute_elo(min(max(row["eval/score_against_previous"], 1 / 8), 7 / 8)) for row in evaluated_rows[1:]]
    assert [row["eval/self_elo"] for row in evaluated_rows] == pytest.approx([0, elo_gains[0], sum(elo_gains)])

    for scores, best_index in ([(0.5, 9), (1, 0), (0.7, 9)], 1), ([(1, 9), (1, 5), (1, 0)], 0), ([(1, 0)] * 3, 2):
        rows = (
            row | {"eval/score": score, "eval/self_elo": elo}
            for row, (score, elo) in zip(evaluated_rows, scores, strict=True)
        )
        run_directory.metrics_path.write_text("\n".join(map(json.dumps, rows)))
        assert find_model(f"{run_directory.path}@best") == run_directory.get_snapshot_path(
            evaluated_rows[best_index]["step"]
        )
    run_directory.metrics_path.unlink()
    capsys.readouterr()
    assert "no snapshot that was evaluated" in run_cli_expecting_error(
        capsys, "match", f"{run_directory.path}@best", "random"
    )


def set_scores(run_directory, scores):
    """Replace the scores of the run's evaluations, and return their steps."""
    rows = [row for row in read_metrics(run_directory) if get_evaluation_score(row) is not None]
    name = "eval/score" if "eval/score" in rows[0] else "eval/return"
    run_directory.metrics_path.write_text(
        "".join(json.dumps(row | {name: score}) + "\n" for row, score in zip(rows, scores, strict=True))
    )
    return [row["step"] for row in rows]


@pytest.mark.parametrize(
    ("override", "is_same_protocol"),
    [
        ("eval.opponent={run}", False),
        ("eval.games=2", False),
        ("selfplay.precision=fp32", False),
        ("eval.simulations=2", True),
    ],
)
@pytest.mark.slow
def test_the_best_snapshot_is_chosen_under_the_latest_protocol(
    tmp_path, capsys, finished_run, override, is_same_protocol
):
    run_directory = RunDirectory(shutil.copytree(finished_run.path, tmp_path / "run"))
    runs.resume_run(str(run_directory.path), [override.format(run=finished_run.path), "train.steps=28", "eval.times=7"])
    steps = set_scores(run_directory, [0.47, 0.4, 0.34, 0.3])
    assert find_model(f"{run_directory.path}@best") == run_directory.get_snapshot_path(
        steps[0 if is_same_protocol else 2]
    )
    assert (f"another {override.partition('=')[0]} than" in capsys.readouterr().err) != is_same_protocol


def test_an_opponent_with_new_weights_under_the_same_name_is_another_opponent(tmp_path, finished_run):
    opponent = shutil.copy(finished_run.get_snapshot_path(12), tmp_path / "opponent.safetensors")
    run_directory = train_go(tmp_path / "run", f"eval.opponent={opponent}", "train.steps=4").run_directory
    runs.resume_run(str(run_directory.path), ["train.steps=8"])
    steps = set_scores(run_directory, [0.9, 0.1])
    assert find_model(f"{run_directory.path}@best") == run_directory.get_snapshot_path(steps[0])
    shutil.copy(finished_run.model_path, opponent)
    runs.resume_run(str(run_directory.path), ["train.steps=12"])
    steps = set_scores(run_directory, [0.9, 0.8, 0.1])
    assert find_model(f"{run_directory.path}@best") == run_directory.get_snapshot_path(steps[2])


def test_an_opponents_checksum_does_not_depend_on_its_precision(finished_run):
    network = load_model(finished_run.model_path).network
    precisions = ["fp32", "bf16"]
    if hardware.has_int8(CPU):
        precisions.append("int8")
    assert len({compute_checksum(FrozenNetwork(network, CPU, precision).module) for precision in precisions}) == 1


class StopAtStepSix(Callback):
    def on_train_batch_end(self, trainer, learner, *arguments):
        trainer.should_stop = trainer.global_step == 6


def test_loggers_and_tensorboard_get_every_row_and_a_callbacks_stop_loses_nothing(tmp_path):
    logger = CSVLogger(tmp_path, "csv", "")
    run_directory = train_with_hooks(
        tmp_path / "run", "run.tensorboard=true", callbacks=[StopAtStepSix()], loggers=[logger]
    )
    assert get_checkpoint_step(run_directory) == 6
    logged_rows = csv.DictReader((tmp_path / "csv/metrics.csv").read_text().splitlines())
    assert [float(row["loss/total"]) for row in logged_rows] == [
        row["loss/total"] for row in read_metrics(run_directory)
    ]

    runs.resume_run(str(run_directory.path))
    events = EventAccumulator(str(run_directory.path / "tensorboard")).Reload().Scalars("loss/total")
    assert (
        [event.step for event in events]
        == [row["step"] for row in read_metrics(run_directory)]
        == [4, 6, 8, 12, 16, 20]
    )


def test_early_stopping_sees_each_evaluation_once(tmp_path):
    early_stopping = EarlyStopping("eval/return", min_delta=100, patience=1, mode="max", strict=False)
    assert (
        get_checkpoint_step(
            train_with_hooks(tmp_path / "run", "train.steps=48", "eval.times=4", callbacks=[early_stopping])
        )
        == 24
    )


@pytest.mark.parametrize(
    "hooks", [{"callbacks": [print]}, {"loggers": "tensorboard"}, {"callbacks": [ModelCheckpoint()]}]
)
def test_invalid_callbacks_and_loggers_are_refused_before_the_run(tmp_path, hooks):
    with pytest.raises(muzero.MuZeroError, match=r"must be a list|saves itself"):
        train_with_hooks(tmp_path / "run", **hooks)
    assert not (tmp_path / "run").exists()


def test_numbers_in_the_final_info_and_truncated_episodes_are_logged(tmp_path, capsys):
    run_directory = train_single_player(tmp_path / "run", "env.id=toy_envs:Reporting-v0", "env.max_steps=3")
    row = read_metrics(run_directory)[-1]
    assert {name: value for name, value in row.items() if "/info/" in name} == {
        f"{stage}/info/{name}": value for stage in ("selfplay", "eval") for name, value in (("is_success", 1), ("t", 3))
    }
    output = run_cli_json(capsys, "eval", str(run_directory.path), "--episodes=5", "--import=toy_envs")
    assert (row["eval/capped_episodes"], output["capped_episodes"]) == (4, 5)
