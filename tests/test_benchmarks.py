"""A tiny run of every script in benchmarks/."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from helpers import SINGLE_PLAYER_OVERRIDES, SMALL_OVERRIDES, needs_gnugo, train_single_player
from muzero.cli import main

ROOT = Path(__file__).parents[1]
CPU_OVERRIDES = "trainer.accelerator=cpu trainer.devices=1 train.minutes=null"
GO_OVERRIDES = " ".join([*SMALL_OVERRIDES, "selfplay.start_size=null", "eval.games=0", CPU_OVERRIDES])
ATARI_OVERRIDES = " ".join([*SINGLE_PLAYER_OVERRIDES, "env.screen=24", "eval.games=0", CPU_OVERRIDES])
SCRIPT_CASES = [  # a command line, and a pattern that its output must match
    ("convolution.py --preset go5 --seconds 0", r"Winograd: \d.* times torch"),
    (
        "trials.py search.simulations=2 --preset {go}/config.yaml --common train.steps=2 --opponent random --games 2",
        r"(?s)Elo with no change.*simulations=2: [-+]\d+ Elo, with a standard error",
    ),
    ("curve.py {go} --opponent random --games 8 --simulations 2 --out {tmp}/curve.svg", r'"step": 20, .*"wins": \d'),
    ("host.py train.steps=96 reanalyse.ratio=0.1", r"(?s)1\d\d kB sent.*ms: \d"),
    ("kills.py --cases go-1 --kills 1 --steps 200", "same weights: True; same rows: True"),
    pytest.param("lineage.py {alphago} --games 1 --seconds 0.001", r"\| go9-muzero \| [-+]\d", marks=needs_gnugo),
    ("peers.py --seconds 0 --sizes 9 --simulations 4", r"(?s)OpenSpiel.*pgx.*mctx.*eager fp32"),
    ("playouts.py {alphago} --playouts 50", r"(?s)ratio \d.*µs a move"),
    ("precision.py --games 2 --simulations 2", r"won \d of 2"),
    (
        "problems.py {tmp}/TicTacToe {tmp}/Jobs {tmp}/CartPole {tmp}/pig {tmp}/lake --count 2 --simulations 2",
        r"(?s)lost \d.*optimum.*µs each.*of 2 against.*goal in 0\.\d",
    ),
    ("race.py --games Breakout --minutes 0.01 --episodes 1", r"(?s)muzero: mean return \d.*ppo: mean.*dqn: mean"),
    ("race.py --games Pendulum-v1 --minutes 0.01 --episodes 1", r"(?s)muzero: mean return -\d.*sac: mean"),
    ("recorded.py train.steps=4 trainer.devices=1 replay.warmup=200", r"(?s)Unplugged: mean return \d.*cloning: mean"),
    ("review_errors.py {tmp}/game.sgf --simulations 8 --reviews 0", r"margin in \d of 1 games"),
    ("runtimes.py --agent {go} --repeats 1", r"batch 128.*ONNX Runtime \d"),
    ("scaling.py --tiny", r"(?s)ratio: \d.*time number 10.*of the interval"),
    ("scoring.py {tmp}/game.sgf", "winner in 1 of 1 games"),
    ("searches.py policy=puct candidates=4 --games 2 --simulations 4", r"the first won \d of 2"),
    ("single_game.py --simulations 50 --games 2", r"won \d of 2"),
    (f"gpu.sh train {GO_OVERRIDES}", r"(?s)train: exit status 0.*20 updates"),
    (f"gpu.sh 100k {ATARI_OVERRIDES}", r"(?s)mean_return.*updates_per_second"),
    ("sabaki.js {go} 3 0.5", "reports of analysis"),
]


@pytest.mark.slow
def test_failed_gpu_jobs_do_not_stop_others_and_all_logs_are_archived(tmp_path):
    """The overrides include a key that is only for Go, which the two Atari jobs reject."""
    command = ["bash", ROOT / "benchmarks/gpu.sh", "all", *GO_OVERRIDES.split(), "selfplay.sizes=[]", "env.size=5"]
    variables = {"OUT": str(tmp_path), "PYTHON": sys.executable}
    process = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    expected = dict.fromkeys(["tests", "go9-gpu", "go-gpu", "timing", "profile"], "0")
    expected |= {"atari": "2", "atari-100k": "2"}
    assert (process.returncode, dict(re.findall(r"(\S+): exit status (\S+)", process.stdout))) == (1, expected)
    assert "function calls" in (tmp_path / "summary.txt").read_text()
    with tarfile.open(tmp_path / "logs.tar.gz") as archive:
        assert {f"logs/{name}.log" for name in expected} <= set(archive.getnames())


def test_every_script_has_a_test_case():
    script_names = {getattr(case, "values", case)[0].split()[0] for case in SCRIPT_CASES}
    assert script_names | {"gpu_summary.py"} == {
        path.name for path in (ROOT / "benchmarks").iterdir() if path.is_file()
    }


@pytest.mark.slow
@pytest.mark.parametrize(("command", "expected"), SCRIPT_CASES, ids=lambda text: " ".join(text.split()[:2]))
def test_script_prints_the_expected_output(tmp_path, finished_run, command, expected):
    if command.startswith("sabaki") and not (ROOT / ".venv/node_modules/@sabaki").exists():
        pytest.skip("needs Node.js, and `npm install --prefix .venv @sabaki/gtp`")
    alphago_directory = tmp_path / "run"
    if "{alphago}" in command:
        shutil.unpack_archive(ROOT / "tests/stored/alphago-format-1.tar.xz", tmp_path)
        assert main(["alphago", f"run.dir={alphago_directory}"]) == 0
    if command.startswith("problems"):
        for env_id in ("odd_envs:TicTacToe-v0", "odd_envs:Jobs-v0", "CartPole-v1"):
            run_name = env_id.rpartition(":")[2][:-3]
            train_single_player(tmp_path / run_name, f"env.id={env_id}", "train.steps=4")
        train_single_player(tmp_path / "pig", "env.id=OpenSpiel/pig", "train.steps=4", "eval.games=0", preset="chance")
        train_single_player(tmp_path / "lake", "train.steps=4", "eval.games=0", preset="chance")
    (tmp_path / "game.sgf").write_text("(;SZ[9]KM[7.5]RE[B+73.5];B[ee];W[];B[])")
    script, *arguments = command.format(go=finished_run.path, tmp=tmp_path, alphago=alphago_directory).split()
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {"PATH": search_path, "OUT": str(tmp_path), "NODE_PATH": str(ROOT / ".venv/node_modules")}
    variables |= {"PYTHONPATH": str(ROOT / "tests"), "RUN": str(tmp_path / "staged")}
    program = {"py": sys.executable, "sh": "bash", "js": "node"}[script.rpartition(".")[2]]
    output = subprocess.check_output([program, ROOT / "benchmarks" / script, *arguments], env=os.environ | variables)
    assert re.search(expected, output.decode())
