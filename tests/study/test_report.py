"""`muzero report`: its tables, its page, its cache, and its handling of damaged or unfinished runs."""

import csv
import html
import io
import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from xml.etree import ElementTree

import pytest

from helpers import call_at_step, run_cli_expecting_error, run_cli_json, train_go, train_single_player
from muzero import hardware
from muzero.cli import main
from muzero.study import cache, evaluation, league, measure

QUICK_REPORT_OPTIONS = "--games 4 --simulations 2 --ladder 1,2,8".split()
UNSAFE_NAME = '=1+<img src=x onerror="document.title=1">&$a_$'


@pytest.fixture(scope="module", autouse=True)
def without_gnugo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluation, "find_gnugo", lambda: None)
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory, finished_run, without_gnugo):
    """A directory of four runs with a report, and that report's JSON output."""
    path = tmp_path_factory.mktemp("study")
    shutil.copytree(finished_run.path, path / UNSAFE_NAME)
    train_go(path / "second", "seed=1", "eval.games=0")
    train_go(path / "rules", "algorithm=alphazero", f"train.init={path / UNSAFE_NAME}", "eval.games=0")
    train_go(path / "other-komi", "env.komi=2.5", "algorithm=alphazero", "eval.games=0")
    with redirect_stdout(io.StringIO()) as stdout:
        assert main(["report", str(path), *QUICK_REPORT_OPTIONS, "--json"]) == 0
    return path, json.loads(stdout.getvalue(), parse_constant=pytest.fail)


@pytest.mark.slow
def test_seeds_are_pooled_and_different_rules_are_not(study):
    _, output = study
    arms = {(arm["task"], arm["arm"].partition(",")[0]): arm for arm in output["arms"]}
    assert {key: arm["seeds"] for key, arm in arms.items()} == {
        ("3x3 Go, komi 0.5", "muzero"): 2,
        ("3x3 Go, komi 0.5", "alphazero"): 1,
        ("3x3 Go, komi 2.5", "alphazero"): 1,
    }
    assert len(output["comparisons"]) == 1 and not output["comparisons"][0]["seeds_tell_apart"]
    muzero = arms["3x3 Go, komi 0.5", "muzero"]
    seed_strengths = [run["strength"] for run in output["runs"] if run["arm"] == muzero["arm"]]
    assert muzero["strength"] == pytest.approx(sum(seed_strengths) / 2)
    assert muzero["strength_low"] < min(seed_strengths) and muzero["targets_per_update"] == 32


def test_a_second_report_uses_only_the_cache_and_gives_the_same_output(study, capsys, monkeypatch):
    path, output = study
    for module, name in (league, "_play_pairs"), (measure, "_analyse_run"), (measure, "measure_move_times"):
        monkeypatch.setattr(module, name, lambda *arguments: pytest.fail("measured again"))
    assert run_cli_json(capsys, "report", *map(str, sorted(path.glob("*"))), *QUICK_REPORT_OPTIONS) == output


@pytest.mark.parametrize("run_fixture", ["finished_run", "single_run"])
@pytest.mark.slow
def test_results_do_not_depend_on_the_core_count_and_progress_is_shown(
    run_fixture, request, tmp_path, capsys, monkeypatch
):
    run = request.getfixturevalue(run_fixture)
    outputs, worker_counts = [], []

    class ReversedExecutor(ThreadPoolExecutor):
        """Replaces the process pool, which takes seconds to start."""

        _processes = {}  # noqa: RUF012

        def __init__(self, worker_count, *arguments):
            worker_counts.append(worker_count)
            super().__init__(1)

    monkeypatch.setattr(cache, "ProcessPoolExecutor", ReversedExecutor)
    monkeypatch.setattr(cache, "as_completed", reversed)
    monkeypatch.setattr(cache, "_WORKER_MEMORY", 1)
    monkeypatch.setattr(
        "muzero.report.page.write_report", lambda report, output_directory, figure_format: "report.html"
    )
    game_count = 40 if run_fixture == "single_run" else 24  # enough for several jobs
    for core_count in 1, 24:
        monkeypatch.setattr(hardware, "get_core_count", lambda core_count=core_count: core_count)
        options = (
            f"--games={game_count}",
            "--simulations=2",
            "--ladder=4",
            f"--out={tmp_path / str(core_count)}",
            "--json",
        )
        assert main(["report", str(run.path), *options]) == 0
        stdout, stderr = capsys.readouterr()
        assert re.search(r"(Rating|Scoring): 100%", stderr)
        outputs.append(json.loads(stdout))
    assert worker_counts == [24] and outputs[0] == outputs[1]
    assert outputs[0]["runs"][0]["distinct_episodes"] == (40 if run_fixture == "single_run" else None)


def test_names_and_values_are_escaped_in_html_csv_and_svg(study):
    path, _ = study
    page = (path / "report.html").read_text()
    assert "<img src=x" not in page and UNSAFE_NAME in html.unescape(page)
    assert not re.search(r"""(src|href)=["']?(https?:|//)""", page)
    assert "'" + UNSAFE_NAME in [
        row["run"] for row in csv.DictReader((path / "report/runs.csv").read_text().splitlines())
    ]
    assert "&$a_$" in "".join(ElementTree.parse(path / "report/strength-task-1.svg").getroot().itertext())


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_draws_its_figures_and_steps_through_the_game_in_a_browser(study, tmp_path):
    check_script = """<script>onload = () => {
        const countStones = () => document.querySelector(".stage").querySelectorAll(".stone").length;
        const counts = [countStones()];
        for (const name of [".back", ".next", ".next", ".back"]) {
            document.querySelector(name).click();
            counts.push(countStones());
        }
        const widths = [...document.images].map(image => image.naturalWidth);
        document.body.textContent = JSON.stringify({counts, widths, title: document.title});
    }</script>"""
    page = tmp_path / "page.html"
    page.write_text((study[0] / "report.html").read_text() + check_script)
    options = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags = [*options.split(), "host-resolver-rules=MAP * ~NOTFOUND", f"user-data-dir={tmp_path}", "dump-dom"]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    dom = subprocess.run(["chromium", *(f"--{flag}" for flag in flags), page.as_uri()], capture_output=True, text=True)
    page_state = json.loads(re.search(r"<body>(.*)</body>", dom.stdout, re.DOTALL)[1])
    assert page_state["counts"] == [0, 0, 1, 2, 1]
    assert len(page_state["widths"]) == 8 and min(page_state["widths"]) > 500
    assert page_state["title"].endswith("muzero report")


@pytest.mark.slow
def test_a_damaged_snapshot_or_run_is_excluded_and_the_rest_is_reported(finished_run, tmp_path, capsys):
    for name, step in ("a", 12), ("b", 20):
        file = shutil.copytree(finished_run.path, tmp_path / name) / f"snapshots/step-{step}.safetensors"
        file.write_bytes(file.read_bytes()[:-8] + b"12345678")
    output = run_cli_json(capsys, "report", str(tmp_path), "--games", "2", "--simulations", "2", "--ladder", "2")
    assert [(point["run"], point["step"]) for point in output["curves"]] == [("a", 20)]
    assert [note.partition(":")[0] for note in output["notes"]] == ["A snapshot of a is left out", "b is left out"]


@pytest.mark.slow
def test_an_unfinished_run_is_rated_on_its_latest_weights_and_marked(tmp_path, capsys, monkeypatch):
    call_at_step(monkeypatch, 6, lambda learner: os.kill(os.getpid(), signal.SIGTERM))
    run_directory = train_go(tmp_path / "run", "algorithm=alphazero").run_directory
    with run_directory.metrics_path.open("a") as file:
        file.write('{"step": ')
    output = run_cli_json(capsys, "report", str(run_directory.path), *QUICK_REPORT_OPTIONS)
    assert "has finished" in output["results"][0]
    assert [point["step"] for point in output["curves"]] == [run_directory.checkpoints.find_latest().step]
    assert (run_directory.path / "report.html").exists()


def test_a_report_neither_overwrites_user_files_nor_imports_untrusted_modules(finished_run, tmp_path, capsys):
    (tmp_path / "report.html").write_text("mine")
    assert "never overwritten" in run_cli_expecting_error(
        capsys, "report", str(finished_run.path), "--out", str(tmp_path)
    )
    assert "not a run directory" in run_cli_expecting_error(capsys, "report", str(tmp_path))
    run_directory = train_single_player(tmp_path / "run", "env.id=toy_envs:Coin-v0", "train.steps=4")
    assert main(["report", str(run_directory.path)]) == 2
    assert "never causes an import" in capsys.readouterr().err


@pytest.mark.slow
def test_figures_accept_a_size_and_arm_names_and_are_written_as_pdf(study, capsys, tmp_path):
    path = shutil.copytree(study[0], tmp_path / "study")
    label = next(arm["arm"] for arm in study[1]["arms"] if arm["seeds"] == 2)
    output = run_cli_json(
        capsys, "report", str(path), *QUICK_REPORT_OPTIONS, "--pdf", "--size", "5x4", "--name", label, "λ=1"
    )
    figures = [ElementTree.parse(file).getroot() for file in path.glob("report/losses-*.svg")]
    assert {figure.get("width") for figure in figures} == {"360pt"}
    assert any("λ=1" in "".join(figure.itertext()) for figure in figures)
    assert (path / "report/strength-task-1.pdf").read_bytes().startswith(b"%PDF")
    assert {row["loss"] for row in output["losses"] if row["arm"] == "λ=1"} == {"policy", "value", "ownership"}
    assert main(["report", str(path), *QUICK_REPORT_OPTIONS, "--name", "nobody", "x"]) == 2
    assert "no arm is called 'nobody'" in capsys.readouterr().err
