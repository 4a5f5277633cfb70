"""`muzero ablate` and `muzero report` from end to end."""

import json
import os
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest

from helpers import (
    MUZERO_COMMAND,
    SINGLE_PLAYER_OVERRIDES,
    TINY_GO_OVERRIDES,
    run_cli_expecting_error,
    run_cli_json,
    train_single_player,
)
from muzero.build import runs
from muzero.report.atari import ATARI_100K, compute_human_normalised_score
from muzero.runtime.run_directory import RunDirectory
from muzero.study import grid, measure

QUICK_REPORT_OPTIONS = "--games 4 --simulations 2 --ladder 2 --json".split()


def make_ablate_command(preset, base_overrides, path, *overrides):
    """Return the command for a study in `path`, without the `base_overrides` that are replaced or have no effect."""
    skipped_prefixes = ["reanalyse", *(override.partition("=")[0] for override in overrides)]
    if preset == "cartpole":
        skipped_prefixes.append("network.channels")
    defaults = [override for override in base_overrides if not override.startswith(tuple(skipped_prefixes))]
    return [*MUZERO_COMMAND, "ablate", preset, *defaults, *overrides, f"run.dir={path}", *QUICK_REPORT_OPTIONS]


@pytest.mark.slow
def test_a_study_survives_a_signal_reports_a_failed_cell_and_reuses_finished_ones(tmp_path):
    command = make_ablate_command(
        "go5", TINY_GO_OVERRIDES, tmp_path, "train.learning_rate=0.005,0.004", "train.steps=150", "checkpoint.seconds=0"
    )
    valid_run, failing_run = (RunDirectory(tmp_path / f"learning_rate-{rate}") for rate in (0.005, 0.004))
    failing_run.path.mkdir()
    (failing_run.path / "notes.txt").write_text("mine")
    # A cell that inherited these launcher variables would wait for three more ranks.
    env = os.environ | {"RANK": "0", "WORLD_SIZE": "4", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "4"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        while not (valid_run.metrics_path.exists() and valid_run.metrics_path.stat().st_size):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 75
    assert valid_run.checkpoints.find_latest().step > 0

    completed = subprocess.run(command, capture_output=True, text=True)
    output = json.loads(completed.stdout)
    assert completed.returncode == 1
    assert [run["progress"] for run in output["runs"]] == [1]
    assert "learning_rate-0.004 failed" in output["notes"][0] and "never overwritten" in output["notes"][0]
    assert (failing_run.path / "notes.txt").read_text() == "mine"
    assert [row["step"] for row in valid_run.read_metrics()] == [*range(4, 150, 4), 150]

    segments_before = valid_run.segments_path.read_text()
    subprocess.run([*command, "--cell", "0"], check=True)
    assert valid_run.segments_path.read_text() == segments_before


@pytest.mark.slow
def test_single_players_are_compared_by_their_returns(tmp_path):
    command = make_ablate_command(
        "cartpole", SINGLE_PLAYER_OVERRIDES, tmp_path, "algorithm=muzero,alphazero", "eval.games=0"
    )
    output = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    final_rows = {row["arm"]: row for row in output["curves"]}
    assert final_rows["muzero"]["simulator_calls"] == final_rows["muzero"]["env_steps"]
    assert final_rows["alphazero"]["simulator_calls"] == pytest.approx(
        5 * final_rows["alphazero"]["env_steps"], rel=0.3
    )
    assert all(arm["unit"] == "return" and 8 <= arm["strength"] <= 12 for arm in output["arms"])
    assert "a single seed or episode cannot tell" in output["results"][0]
    assert {row["run"] for row in output["probes"]} == {"muzero"}


@pytest.mark.slow
def test_the_atari_suite_expands_to_a_cell_per_game_and_is_rejected_by_train(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(runs, "check_run", lambda *arguments: SimpleNamespace(spec=None))
    _, cells = grid.plan_study("atari", ["env.id=atari-26", "seed=1,2", f"run.dir={tmp_path}"])
    assert [cell.settings.env.id for cell in cells] == 2 * [f"ALE/{game}-v5" for game in ATARI_100K]
    assert "muzero ablate atari env.id=atari-26" in run_cli_expecting_error(capsys, "train", "atari", "env.id=atari-26")


@pytest.mark.slow
def test_games_of_atari_get_one_table_and_a_curve_each(tmp_path, capsys, monkeypatch):
    overrides = "selfplay.games=2", "selfplay.moves=16", "eval.games=0", "env.screen=16", "train.steps=8"
    for game, ratio in ("Pong", 1), ("Boxing", 1), ("Pong", 2):
        game_overrides = *overrides, f"env.id=ALE/{game}-v5", f"train.replay_ratio={ratio}"
        train_single_player(tmp_path / f"{game}-{ratio}", *game_overrides, preset="atari")
    monkeypatch.setattr(measure, "_MAX_DETAILED_GAMES", 1)
    output = run_cli_json(capsys, "report", str(tmp_path), "--games=2")
    games = {(row["arm"], row["game"]): row for row in output["games"]}
    first, second = "train.replay_ratio=1.0", "train.replay_ratio=2.0"
    assert set(games) == {(first, "Pong"), (first, "Boxing"), (second, "Pong")}
    assert [games[arm, "Pong"]["env_steps"] for arm in (first, second)] == [64, 32]
    expected = [compute_human_normalised_score(game, games[first, game]["mean_return"]) for game in ("Pong", "Boxing")]
    assert output["suite"][0]["mean"] == pytest.approx(sum(expected) / 2)
    assert not output["simulations"] and output["runs"][0]["distinct_episodes"] == 1
    assert all(f">{game}<" in (tmp_path / "report/games.svg").read_text() for game in ("Pong", "Boxing"))
    assert "2 games of Atari" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["pendulum", "chance"])
def test_sampled_and_stochastic_models_are_scored_and_probed(tmp_path, capsys, preset):
    train_single_player(tmp_path / "run", "eval.games=0", "train.steps=8", preset=preset)
    output = run_cli_json(capsys, "report", str(tmp_path), *QUICK_REPORT_OPTIONS[:-1])
    assert [arm["unit"] for arm in output["arms"]] == ["return"]
    assert {row["depth"] for row in output["probes"]} >= {1, 2}
