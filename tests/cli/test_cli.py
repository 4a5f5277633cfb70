"""The command line: its error messages, and the output of its commands."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file
from sgfmill import sgf_grammar

from helpers import SINGLE_PLAYER_OVERRIDES, TINY_GO_OVERRIDES, needs_gnugo, run_cli_expecting_error, run_cli_json
from muzero import config, rng, storage
from muzero.arena import play_episodes
from muzero.build.agents import AgentOptions, build_search_agent, load_agent
from muzero.build.model_files import load_model
from muzero.build.model_names import find_model
from muzero.cli import main
from muzero.schema import RETIRED_KEYS


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train go55", "Did you mean 'go5'?"),
        ("train missing.yaml", "cannot read missing.yaml"),
        ("train go5 search.simulatons=3", "Did you mean 'search.simulations'?"),
        ("train go5 komi=3", "Did you mean 'env.komi'?"),
        ("train go5 algorithm=alphazeero", "Did you mean 'alphazero'?"),
        ("train go5 env.size=20", "env.size must be a number from 2 to 19"),
        ("train go5 env.size=5.5", "env.size cannot be '5.5'"),
        ("train go5 env.size=null", "env.size cannot be"),
        ("train go5 train.minutes=nan", "train.minutes must be"),
        ("train go5 train.minutes=null", "must be set"),
        ("train go5 train.steps=5 train.minutes=1", "not both"),
        ("train go5 network.channels=30", "multiple of 8"),
        ("train go5 seed", "key=value"),
        ("train go5 env.komi=25.5", "one side can never win"),
        ("train go5 env.komi=-25", "one side can never win"),
        ("train go5 search.policy=puct search.simulations=1", "search.simulations must be at least 2"),
        ("train go5 replay.capacity=1e12", "GB of memory"),
        ("train go5 trainer.accelerator=cuda trainer.devices=999", "999 GPU(s)"),
        ("train go5 eval.opponent=gtp:ls", "cannot be a gtp: command"),
        ("train go5 eval.opponent=gnogo", "Did you mean 'gnugo'?"),
        ("train go5 wandb.name=\\${b", "wandb.name"),
        ("resume ~nobody-at-all/run", "not a run directory"),
        ("train go5 trainer.num_nodes=2", "needs torchrun or srun"),
        ("train go5 --continue", "needs run.dir"),
        ("sync nowhere", "not a run directory"),
        ("resume nowhere", "not a run directory"),
        ("match random nobody", "no run directory, model file or agent 'nobody'"),
        ("match random .", "holds no model.safetensors"),
        ("match random gtp:", "needs a command"),
        ("match random random --games 0", "must be from 1"),
        ("match random random --komi nan", "komi must be"),
        ("match random random --sgf .", "needs a new file"),
        ("match random random extra", "unrecognised"),
        ("train cartpole env.id=Pendulum-v1 env.levels=1", "env.levels must be"),
        ("train cartpole env.id=CartPol-v1", "CartPole"),
        ("train cartpole env.id=no_such_module:Env-v0", "no_such_module"),
        ("train cartpole env.id=../x:Env-v0", "of the form my_module:MyEnv-v0"),
        ("train cartpole env.id=toy_envs:Resets-v0 algorithm=alphazero", "cannot be copied"),
        ("train cartpole env.id=toy_envs:Locked-v0 algorithm=alphazero", "cannot be copied"),
        ("train cartpole env.id=toy_envs:Old-v0", "must return (observation, info)"),
        ("train atari-small env.id=ALE/Backgammon-v5", "NOOP"),
        ("train minatar env.sticky=0.25", "only for Atari"),
        ("train cartpole env.size=5", "env.size is only for Go"),
        ("train cartpole selfplay.precision=int8", "without an int8 kernel"),
        ("train cartpole train.init=go9-muzero", "train.init cannot be"),
        ("train go5 env.id=CartPole-v1", "start from cartpole"),
        ("train go5 network.value_prefix=true", "only for Atari and single players"),
        ("train atari-100k replay.search_value_from=0.25 reanalyse.ratio=0", "needs reanalyse.ratio above 0"),
        ("train atari-muzero", "GB of"),
        ("eval go9-muzero", "muzero match"),
        ("report nowhere --ladder 1,x", "must be integers"),
        ("dance", "invalid choice"),
    ],
)
@pytest.mark.slow
def test_invalid_command_prints_one_message_and_creates_no_file(capsys, tmp_path, command, message):
    assert message in run_cli_expecting_error(capsys, *command.split())
    assert not list(tmp_path.iterdir())


class PicklePayload:
    def __reduce__(self):
        return open, ("executed", "w")


def test_corrupt_model_file_is_reported_and_never_executed(capsys, tmp_path, finished_run, monkeypatch):
    weights, header = storage.load_arrays(finished_run.model_path)
    name, path = next(iter(weights)), tmp_path / "bad.safetensors"

    def is_refused_with(message):
        text = run_cli_expecting_error(capsys, "match", str(path), "random")
        return message in text and path.name in text

    model_bytes = finished_run.model_path.read_bytes()
    for content in (
        b"",
        model_bytes[:-9],
        model_bytes[:-9] + bytes([model_bytes[-9] ^ 1]) + model_bytes[-8:],
        pickle.dumps(PicklePayload()),
    ):
        path.write_bytes(content)
        assert is_refused_with("damaged")
    assert not (tmp_path / "executed").exists()
    save_file(weights, path)
    assert is_refused_with("not written by muzero")
    storage.save_arrays(path, weights | {name: np.full_like(weights[name], np.nan)}, **header)
    assert is_refused_with("not finite")
    storage.save_arrays(path, weights | {name: np.zeros(1, np.float32)}, **header)
    assert is_refused_with("do not fit")
    storage.save_arrays(path, weights, config={"env": {"size": "${oc.env:HOME}"}})
    assert is_refused_with("env.size")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        storage.save_arrays(path, weights, **header)
    assert is_refused_with("Upgrade muzero")
    assert "It has: 12, 20" in run_cli_expecting_error(capsys, "gtp", f"{finished_run.path}@13")


def test_a_match_between_snapshots(capsys, tmp_path, finished_run):
    result = run_cli_json(
        capsys, "match", f"{finished_run.path}@12", str(finished_run.model_path), "--games=30", "--sgf=g.sgf"
    )
    assert result["wins"] + result["losses"] + result["draws"] == 30
    assert result["elo_low"] < result["elo"] < result["elo_high"]
    assert (result["size"], result["komi"]) == (3, 0.5)
    assert result["distinct_games"] > 10
    assert len(sgf_grammar.parse_sgf_collection((tmp_path / "g.sgf").read_bytes())) == 30


@pytest.mark.parametrize("name", ["go9-muzero", "go9-alphazero"])
@pytest.mark.slow
def test_shipped_weights_beat_random_play(capsys, name):
    assert run_cli_json(capsys, "match", name, "random", "--games=8", "--simulations=8", "--komi=7.5")["wins"] == 8


@needs_gnugo
def test_the_demo_plays_gnu_go(capsys):
    assert main(["demo", *TINY_GO_OVERRIDES]) == 0
    stdout = capsys.readouterr().out
    assert "against gnugo" in stdout
    assert "of 20 as Black" in stdout


def test_demo_without_gnu_go_prints_install_advice_and_plays_random(capsys, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *arguments, **options: None)
    assert "apt-get install gnugo" in run_cli_expecting_error(capsys, "match", "random", "gnugo")
    assert main(["demo", *TINY_GO_OVERRIDES]) == 0
    stdout, stderr = capsys.readouterr()
    assert "apt-get install gnugo" in stderr
    assert "against random" in stdout


def test_presets_are_listed(capsys):
    assert {"go5", "go7", "go9", "go9-gpu", "go19-gpu"} <= set(run_cli_json(capsys, "presets"))


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_presets_command_imports_no_heavy_library(options):
    script = (
        "import sys; from muzero.cli import main; assert main(sys.argv[1:]) == 0; print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, "presets", *options]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    module_names = set(process.stderr.split())
    assert "cartpole" in process.stdout and "muzero.presets" in module_names
    assert not module_names & {"torch", "numba", "omegaconf", "numpy"}


def test_presets_command_lists_keys_as_json(capsys):
    descriptions = run_cli_json(capsys, "presets", "--keys")
    assert set(descriptions) == set(config.KEY_TYPES) - set(RETIRED_KEYS)
    assert descriptions["env.id"] == {
        "default": "go",
        "help": "The environment: `go`, or a gymnasium id or a game.",
        "is_resumable": False,
        "is_per_rank": False,
    }


def test_presets_command_lists_keys_as_text(capsys):
    assert main(["presets", "--keys"]) == 0
    stdout = capsys.readouterr().out
    assert "\nseed=0\n    The seed of " in stdout
    assert "\ntrain.steps=null  (may change on resume)\n" in stdout
    assert "\ntrain.batch_size=128  (per rank, unless trainer.split is set)\n" in stdout


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
def test_bench_measures_every_component(capsys, algorithm):
    result = run_cli_json(capsys, "bench", "--seconds=0", *TINY_GO_OVERRIDES, f"algorithm={algorithm}")
    components = {name.split("_")[0] for name, value in result.items() if name.endswith("per_second") and value > 0}
    assert components >= {"simulator", "tree", "network", "search", "learner"}
    assert result["search_vs_network"] > 0


@pytest.mark.parametrize("preset", ["cartpole", "game", "atari"])
@pytest.mark.slow
def test_bench_reports_the_bottleneck_for_every_task(capsys, preset):
    result = run_cli_json(capsys, "bench", preset, "--seconds=0", *SINGLE_PLAYER_OVERRIDES)
    assert sum(
        result[f"{component}_share"] for component in ("environment", "search", "reanalyse", "learner")
    ) == pytest.approx(1)
    assert 0 < result["network_share"] < 1 and (result["waiting"] == "host") == (result["network_share"] >= 0.5)
    assert main(["bench", preset, "--seconds=0", *SINGLE_PLAYER_OVERRIDES]) == 0
    assert "waits for" in capsys.readouterr().out


@pytest.mark.slow
def test_heavy_libraries_load_only_where_they_are_needed():
    script = (
        "import sys, muzero.cli; assert not {'torch', 'numba'} & set(sys.modules); "
        "import muzero.cli.play, muzero.cli.train; assert not {'lightning', 'wandb'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_windows_path_in_an_engines_command_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    agent = load_agent(r'gtp:C:\katago\katago.exe gtp -model "D:\my nets\b6.gz"')
    assert agent._make_command_line(0) == [r"C:\katago\katago.exe", "gtp", "-model", r"D:\my nets\b6.gz"]


@pytest.mark.parametrize(("name", "min_score"), [("pong-muzero", 1), ("breakout-muzero", 8)])
@pytest.mark.slow
def test_shipped_atari_weights_score_from_the_start(name, min_score):
    """In 500 steps, random play scores about -11 and 2."""
    model = load_model(find_model(name))
    episodes = play_episodes(
        build_search_agent(model, AgentOptions(8)),
        replace(model.task.env_config, max_steps=500),
        range(3),
        rng.derive_keys(0),
    )
    assert sum(episode.score for episode in episodes) / 3 >= min_score
