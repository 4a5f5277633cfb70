"""Training and using one network for every board size, komi and handicap."""

import signal

import numpy as np
import pytest
import torch
from sgfmill import sgf

import muzero
from helpers import (
    CPU,
    TINY_GO_OVERRIDES,
    load_task,
    make_random_network,
    make_rng_keys,
    needs_int8,
    read_metrics,
    run_cli_expecting_error,
    run_cli_json,
    send_gtp_commands,
    train_go,
)
from muzero import rng
from muzero.build import runs
from muzero.build.agents import AgentOptions, load_agent
from muzero.envs.go import BLACK, WHITE, Go, GoSettings
from muzero.envs.go.randomized import RandomizedGo
from muzero.gtp import GtpServer
from muzero.inference import FrozenNetwork
from muzero.records import SgfRecord
from muzero.tasks.go.analyser import GoAnalyser
from muzero.tasks.go.ensemble import SymmetryEnsemble
from muzero.tasks.go.network import read_komi
from muzero.tasks.go.review import PositionEvaluator, review_game
from muzero.training.training_state import TrainingState

MIXED_SIZE_OVERRIDES = (
    "env.size=5",
    "env.features=komi",
    "selfplay.sizes=[3,5,4]",
    "selfplay.start_size=3",
    "selfplay.grow_until=0.3",
)


def make_randomized_env(num_envs, size=9, komi_spread=2.0, handicap_fraction=0.0):
    env = RandomizedGo(GoSettings(size, 7.5, "komi"), num_envs, komi_spread, handicap_fraction)
    env.reset(np.arange(num_envs), make_rng_keys(num_envs))
    return env


@pytest.mark.parametrize("precision", ["fp32", "bf16", pytest.param("int8", marks=needs_int8)])
@pytest.mark.parametrize("komi", [0, 0.5, -7, 7.5, 40, -63.5, 200])
def test_the_hidden_state_holds_the_exact_komi_and_dynamics_flips_its_sign(precision, komi):
    network = FrozenNetwork(make_random_network("env.features=komi")[1], CPU, precision).module
    hidden_state = network.representation(torch.from_numpy(Go(GoSettings(5, komi, "komi")).get_observations()[0]))
    for depth in range(4):
        assert read_komi(hidden_state).item() == -min(komi, 63.5) * (-1) ** depth
        hidden_state = network.apply_dynamics(hidden_state, torch.tensor([depth]))


def test_the_value_of_an_untrained_network_depends_on_the_komi():
    task = load_task("go5", "env.features=komi")
    network = FrozenNetwork(task.build_network(task.spec), CPU, "fp32")
    values = [
        network.predict_value(Go(GoSettings(5, komi, "komi")).get_observations()[0]).item() for komi in (-12.5, 0, 12.5)
    ]
    assert values == pytest.approx([np.tanh(1), 0, -np.tanh(1)])


def test_random_komi_is_centred_on_the_configured_one_with_heavy_tails():
    komi = make_randomized_env(4000).get_komi()
    assert np.median(komi) == 7.5 and (komi * 2 % 1 == 0).all() and np.abs(komi).max() <= 63.5
    assert np.mean(np.abs(komi - 7.5) <= 2.25) == pytest.approx(0.9 * 0.739 + 0.1 * 0.178, abs=0.025)
    assert komi.min() < -10 and komi.max() > 25


def test_each_game_is_rewarded_copied_and_recorded_with_its_own_komi_and_stones():
    env = make_randomized_env(200, 13, handicap_fraction=0.5)
    env_indices = np.arange(200)
    stone_counts = np.array([(env.get_board(env_index) == BLACK).sum() for env_index in env_indices])
    assert set(stone_counts) == {0, 2, 3, 4} and (env.to_play == np.where(stone_counts, WHITE, BLACK)).all()
    env.step(rng.sample_categorical(make_rng_keys(200), env.get_observations()[1][:, :-1]))
    passes = np.full(200, 169)
    env.step(passes)
    snapshots = env.create_snapshots(400)
    snapshots.clone_states(env_indices, env, env_indices)
    player_signs = np.where(env.to_play == BLACK, 1, -1)
    snapshot_step = snapshots.step_states(env_indices, passes, env_indices + 200)
    env_step = env.step(passes)
    np.testing.assert_equal(tuple(snapshot_step), tuple(env_step))
    assert (
        env_step.reward == player_signs * np.sign(np.where(stone_counts, stone_counts - 1, 169) - env.get_komi())
    ).all()
    for env_index in range(20):
        record = sgf.Sgf_game.from_string(env.get_transcript(env_index))
        assert record.get_komi() == env.get_komi()[env_index]
        assert len(record.get_root().get_setup_stones()[0]) == stone_counts[env_index]


@pytest.mark.slow
def test_sizes_alternate_once_the_board_has_grown_to_them_and_resume_exactly(tmp_path, monkeypatch):
    uninterrupted = train_go(tmp_path / "whole", *MIXED_SIZE_OVERRIDES, "train.steps=48").run_directory
    assert [row["selfplay/board_size"] for row in read_metrics(uninterrupted)] == [3, 3, 3, 3, 5, 4, 3, 5, 4, 3, 5, 4]
    with monkeypatch.context() as patch:  # stop in the first iteration on 5x5
        activate_stages = TrainingState.activate_stages

        def activate_stages_and_interrupt(training_state, *arguments):
            activate_stages(training_state, *arguments)
            if training_state.stage == 5:
                signal.raise_signal(signal.SIGINT)

        patch.setattr(TrainingState, "activate_stages", activate_stages_and_interrupt)
        interrupted = train_go(tmp_path / "stopped", *MIXED_SIZE_OVERRIDES, "train.steps=48").run_directory
    runs.resume_run(str(interrupted.path))
    torch.testing.assert_close(
        *(muzero.load(run.path).network.state_dict() for run in (uninterrupted, interrupted)), rtol=0, atol=0
    )

    assert runs.resume_run(str(uninterrupted.path), ["train.steps=56", "trainer.devices=2"]).exit_status == 0
    assert {name.split("-")[0] for name in uninterrupted.checkpoints.find_latest().get_block_paths(1)} == {
        "3x3",
        "4x4",
        "5x5",
    }
    agent = muzero.load(uninterrupted.path, simulations=2)
    assert -1 < agent.analyse(muzero.Position(4, -3)).value < 1
    with pytest.raises(muzero.MuZeroError, match="3x3 to 5x5"):
        agent.analyse(muzero.Position(6))


def test_the_curriculum_skips_sizes_that_are_not_listed():
    task = load_task("go")
    assert sorted({task.curriculum.get_stage(progress) for progress in np.linspace(0, 1, 200)}) == [5, 7, 9, 13, 19]


def test_larger_boards_have_fewer_games_and_as_many_moves_in_an_iteration(tmp_path):
    stage_settings = [load_task("go").curriculum.get_selfplay_settings(size) for size in (5, 9, 12, 13, 19)]
    assert [(settings.games, settings.moves) for settings in stage_settings] == [(128, 16)] * 3 + [(64, 32), (32, 64)]
    overrides = (
        *MIXED_SIZE_OVERRIDES,
        "selfplay.sizes=[3,5]",
        "selfplay.start_size=null",
        "selfplay.full_up_to=3",
        "train.steps=24",
    )
    run_directory = train_go(tmp_path, *overrides).run_directory
    runs.resume_run(str(run_directory.path), ["train.steps=32"])
    rows = read_metrics(run_directory)[2:]  # once both have warmed up
    assert {row["selfplay/board_size"] for row in rows} == {3, 5}
    assert len(set(np.diff([row["env_steps"] for row in rows]))) == 1


@pytest.mark.parametrize("key", ["selfplay.sizes=[2,5]", "selfplay.sizes=[2]", "selfplay.sizes=[1,3]"])
def test_sizes_must_be_from_2_to_env_size_and_include_it(capsys, key):
    assert "selfplay.sizes must be" in run_cli_expecting_error(capsys, "train", "go5", *TINY_GO_OVERRIDES, key)


def test_no_win_rate_is_shown_for_an_unsupported_size_or_komi(tmp_path, capsys):
    agent = muzero.load("go9-muzero", simulations=2)
    japanese = muzero.Ruleset.named("japanese")
    assert agent.analyse(muzero.Position(9, 6.5, rules=japanese).play("E5", "pass")).candidates
    for position in muzero.Position(9, 0.5), muzero.Position(9, 6.5), muzero.Position(19):
        with pytest.raises(muzero.MuZeroError, match=r"will misjudge.*go-muzero"):
            agent.analyse(position)

    record_path = tmp_path / "game.sgf"
    record_path.write_text("(;SZ[9]KM[0.5];B[ee])")
    assert "will misjudge" in run_cli_expecting_error(capsys, "analyze", "go9-muzero", str(record_path))
    assert list(tmp_path.iterdir()) == [record_path]
    server = GtpServer(load_agent("go9-muzero", AgentOptions(2)))
    responses = send_gtp_commands(server, "komi 40", "kata-analyze 10", "lz-genmove_analyze b", "genmove b")
    assert [response[0] for response in responses] == list("=??=") and len(server.session.position.moves) == 1


@pytest.mark.parametrize("size", [5, 9, 13, 19])
def test_the_shipped_network_responds_to_the_komi_on_every_size(size):
    """Against itself on 19x19 it wins only two games in three with a 47-point advantage, which is a value of 0.3."""
    agent = muzero.load("go-muzero", simulations=8)
    ahead, behind = (agent.analyse(muzero.Position(size, komi)) for komi in (-40, 40))
    assert ahead.value > 0.25 and behind.value < -0.25
    assert ahead.lead - behind.lead == pytest.approx(80, abs=2)


@pytest.mark.slow
def test_the_shipped_network_predicts_the_winner_at_komi_one_half(tmp_path, capsys):
    """Black has 5 points more on the board, which loses at the usual komi."""
    points = """ab ih ee fg dg gd ec fe gc fd fc ed dd de ce ef df cd dc be cf cc cb hc hb bf bg bh ag ch dh cg bd ah
        hd he ic eh di eg ee bc ad af de gf bb ci ei fi ie if id hg ac ae bg ag gh fh gi gg hi hh ai bi ia ii ga gi
        """.split()
    moves = "".join(f";{'BW'[index % 2]}[{point}]" for index, point in enumerate(points))
    final_win_rates = {}
    for komi in 0.5, 7.5:
        record_path = tmp_path / f"{komi}.sgf"
        record_path.write_text(f"(;SZ[9]KM[{komi}]RU[Chinese]{moves})")
        final_win_rates[komi] = run_cli_json(capsys, "analyze", "go-muzero", str(record_path), "--simulations=16")[
            "win_rates"
        ][-10:]
    assert max(final_win_rates[7.5]) < 0.5 < min(final_win_rates[0.5])


def test_a_review_finds_no_mistake_in_an_even_opening(tmp_path, capsys):
    """Search alone gives whoever is to move 3% too much there, which would make every move lose 6%."""
    record_path = tmp_path / "game.sgf"
    record_path.write_text("(;SZ[19]KM[7.5];B[pd];W[dp];B[pp];W[dd];B[fq];W[cn];B[jp];W[nc])")
    output = run_cli_json(capsys, "analyze", "go-muzero", str(record_path))
    assert not output["mistakes"] and np.abs(np.diff(output["win_rates"])).mean() < 0.02


def test_a_review_searches_no_position_twice(monkeypatch):
    analyser = GoAnalyser(load_agent("go9-muzero", AgentOptions(4)))
    position = muzero.Position()
    for _ in range(4):
        position = position.play(SymmetryEnsemble(analyser.agent).search_position(position).principal_variation[0])
    search_position = SymmetryEnsemble.search_position
    searched_histories = []

    def record_search(self, root_position):
        searched_histories.append(root_position.moves)
        return search_position(self, root_position)

    monkeypatch.setattr(SymmetryEnsemble, "search_position", record_search)
    monkeypatch.setattr(PositionEvaluator, "verify_mistake", lambda *_: True)
    review = review_game(analyser, SgfRecord(9, 7.5, (*position.moves, (BLACK, 0)), {}, None, "", "", "", None, 0), 7.5)
    assert len(review.win_rates) == 6 and len(searched_histories) == len(set(searched_histories)) == 8
