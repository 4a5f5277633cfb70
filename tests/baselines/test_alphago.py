"""AlphaGo's features, datasets, losses, training stages and run directories."""

import os
import shutil
import signal
import subprocess
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import MUZERO_COMMAND, call_at_step, make_midgame_env, make_rng_keys, run_cli_expecting_error, run_cli_json
from muzero import config, rng
from muzero.arena import play_match
from muzero.baselines.alphago import features, rollouts
from muzero.baselines.alphago.dataset import CHUNK_SIZE, DatasetChunks, FeatureSet, PositionDataset
from muzero.baselines.alphago.learning import RolloutPolicy, compute_reinforce_loss, create_network
from muzero.baselines.alphago.settings import STAGES, AlphaGoSettings
from muzero.build.agents import AgentOptions, load_agent
from muzero.cli import main
from muzero.envs.go import BLACK, WHITE, GoSettings
from muzero.envs.go.coordinates import parse_vertex
from muzero.envs.go.position import Position
from muzero.envs.go.regions import find_adjacent_points, find_connected_components
from muzero.envs.go.sgf import GameRecord
from muzero.replay import ReplayBuffer, ReplaySettings, sample_batch
from muzero.sources import OfflineDataSource
from muzero.storage import load_arrays

ENV_CONFIG = GoSettings(5, 0.5)
SMALL_RUN_OVERRIDES = """size=5 komi=0.5 held_out=0.2 network.channels=8 network.blocks=1
    trainer.devices=1 trainer.accelerator=cpu
    policy.steps=60 policy.batch_size=64 policy.learning_rate=0.02 rollout.steps=20 rollout.batch_size=64
    reinforce.steps=12 reinforce.games=8 reinforce.batch_size=16 reinforce.pool_rounds=1
    value.steps=10 value.games=100 value.batch_size=16 search.simulations=8""".split()


def compute_point_planes(position):
    return features.compute_planes(position.env, np.array([0]))[0].reshape(position.size**2, -1)


def measure_chain(board, action):
    """Return the size and the liberty count of the chain at `action`."""
    chain = next(chain for chain in find_connected_components(board == board.flat[action]) if chain.flat[action])
    return chain.sum(), (find_adjacent_points(chain) & (board == 0)).sum()


@pytest.mark.parametrize("move_count", [0, 12, 31, 60])
@pytest.mark.slow
def test_planes_match_counts_after_playing_each_move(move_count):
    position = Position(6, moves=tuple(make_midgame_env(GoSettings(6), 1, move_count).get_move_history(0)))
    board = position.board
    actions_by_age = [action for _, action in reversed(position.moves)]
    for action, planes in enumerate(compute_point_planes(position)):
        expected = {3, 2 if not board.flat[action] else int(board.flat[action] != position.to_play)}
        if position.to_play == BLACK:
            expected.add(48)
        if board.flat[action]:
            expected |= {4 + min(7, actions_by_age.index(action)), 11 + min(8, measure_chain(board, action)[1])}
        elif position.env.get_observations()[1][0, action]:
            next_board = position.play(action).board
            chain_size, liberty_count = measure_chain(next_board, action)
            capture_count = (board > 0).sum() + 1 - (next_board > 0).sum()
            expected |= {20 + min(7, capture_count), 35 + min(8, liberty_count)}
            if liberty_count == 1:
                expected.add(27 + min(8, chain_size))
        assert set(np.flatnonzero(planes)) - {44, 45, 46} == expected


@pytest.mark.parametrize(("extra_stone", "is_captured"), [("", True), ("Q16", False), ("Q4", True)])
def test_ladder_planes_detect_a_distant_ladder_breaker(extra_stone, is_captured):
    black, white = ["C4", "D3", "E3"], ["D4", *extra_stone.split()]
    stones = [
        (colour, parse_vertex(vertex, 19))
        for colour, vertices in ((BLACK, black), (WHITE, white))
        for vertex in vertices
    ]
    position = Position(19, setup=tuple(stones))
    assert compute_point_planes(position)[parse_vertex("D5", 19), 44] == is_captured
    assert not compute_point_planes(position)[parse_vertex("E4", 19), 44] or is_captured
    assert compute_point_planes(position.play("D5"))[parse_vertex("E4", 19), 45] != is_captured


@pytest.mark.slow
def test_rollouts_sample_from_the_rollout_policy_softmax():
    network = RolloutPolicy()
    env = make_midgame_env(ENV_CONFIG, 1, 9)
    torch.nn.init.normal_(network.weights, std=0.5, generator=torch.Generator().manual_seed(0))
    expected = network(torch.from_numpy(rollouts.compute_features(env, 1))).softmax(1)[0].detach().numpy()
    copies = make_midgame_env(ENV_CONFIG, 4000, 0)
    copies.copy_games(np.arange(4000), env, np.zeros(4000, int))
    rollouts.play_rollouts(copies, make_rng_keys(4000), network.weights.detach().exp().numpy())
    frequencies = np.bincount(copies.histories["action"][:, 10], minlength=25) / 4000
    np.testing.assert_allclose(frequencies, expected, atol=0.025)


def make_finished_env(count):
    env = make_midgame_env(ENV_CONFIG, count, 3)
    rollouts.play_rollouts(env, make_rng_keys(count), np.ones(rollouts.WEIGHT_COUNT, np.float32))
    return env


def sample_transitions(transitions, count):
    """Return `count` samples of `transitions` from a replay buffer, without symmetries."""
    replay_buffer = ReplayBuffer(ReplaySettings(window=1, symmetries=False), FeatureSet.create_planes(ENV_CONFIG).spec)
    replay_buffer.add_trajectory(transitions)
    host_batch = sample_batch(replay_buffer, count, 0, np.random.default_rng(0))
    return host_batch.assemble(*map(torch.from_numpy, host_batch.arrays))


def test_symmetries_transform_inputs_and_targets_together_and_the_split_is_by_game():
    env = make_finished_env(40)
    position_indices = [(game, move_index) for game in range(40) for move_index in range(5)]
    dataset = PositionDataset.from_games(list(map(env.get_move_history, range(40))), position_indices, env)
    dataset = PositionDataset.concatenate([dataset, dataset])
    train_set, validation_set = dataset.split_train_validation(0.3)
    assert not set(train_set.position_indices[:, 0] % 40) & set(validation_set.position_indices[:, 0] % 40)
    batch = sample_transitions(
        dataset.make_transitions(FeatureSet.create_planes(ENV_CONFIG), np.full(8, 203), np.arange(8)), 200
    )
    point_values = torch.stack(
        [batch.observation[..., 0].flatten(1), batch.policy[:, 0, :-1], batch.ownership], 2
    ).numpy()
    boards = point_values.reshape(-1, 5, 5, 3)
    symmetric_boards = {
        np.rot90(board, k).tobytes() for board in (boards[0], boards[0].swapaxes(0, 1)) for k in range(4)
    }
    assert {board.tobytes() for board in boards} == symmetric_boards
    assert (batch.value == -np.sign(env.get_scores()[0])).all()
    assert (batch.ownership[batch.number == 0].numpy() == -env.get_ownership()[0]).all()


def test_an_epoch_of_chunks_has_each_position_once_and_each_chunk_spans_all_games():
    env = make_finished_env(100)
    dataset = PositionDataset.from_games(list(map(env.get_move_history, range(100))), np.ndindex(100, 7), env)
    dataset = dataset._replace(results=np.arange(100, dtype=np.float32))  # so that a reward identifies its game
    chunks = DatasetChunks(dataset, FeatureSet.create_patterns(ENV_CONFIG), np.random.default_rng(0))
    source = OfflineDataSource(chunks, 1, 0, 1, rng.derive_keys(0))
    epoch = list(islice(source.iterate_trajectories(len(chunks)), len(chunks)))
    chunk_game_indices = [np.abs(chunk["reward"]).astype(int) for chunk in epoch]
    assert (np.bincount(np.concatenate(chunk_game_indices)) == 7).all()
    assert all(len(set(game_indices)) == 100 and len(game_indices) <= CHUNK_SIZE for game_indices in chunk_game_indices)


@pytest.mark.parametrize("outcome", [1, -1])
def test_reinforce_moves_the_played_logit_in_the_direction_of_the_outcome(outcome):
    env = make_finished_env(1)
    dataset = PositionDataset.from_games([env.get_move_history(0)], [(0, 4)], env)
    dataset = dataset._replace(results=np.float32([outcome]))
    batch = sample_transitions(dataset.make_transitions(FeatureSet.create_planes(ENV_CONFIG), np.array([0])), 1)
    network = create_network(AlphaGoSettings())
    terms = compute_reinforce_loss(network, batch).terms
    terms["value"].sum().backward(retain_graph=True)
    assert all(weight.grad is None for weight in network.representation.parameters())
    terms["policy"].sum().backward()
    with torch.no_grad():
        network.prediction.point_output.weight -= 0.01 * network.prediction.point_output.weight.grad
        logits = network.predict_policy_value(network.representation(batch.observation))[0][0, :-1]
    sensible_mask = batch.observation[0, ..., features.SENSIBLE_PLANE].flatten().bool()
    assert (logits[env.get_move_history(0)[4][1]] - logits[sensible_mask].mean()).sign() == outcome


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """The path of an SGF file with 60 games of UCT against itself."""
    path = tmp_path_factory.mktemp("records") / "games.sgf"
    agent = load_agent("uct", AgentOptions(500))
    match_games = play_match(agent, agent, ENV_CONFIG, range(60), rng.derive_keys(0), 1)
    path.write_text(
        "".join(GameRecord(ENV_CONFIG.size, ENV_CONFIG.komi, *game.record).format_sgf("", "") for game in match_games)
    )
    return str(path)


@pytest.mark.slow
def test_all_stages_learn_resume_bit_for_bit_and_load_as_agents(records, tmp_path, capsys, monkeypatch):
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    metrics = run_cli_json(capsys, "alphago", records, *SMALL_RUN_OVERRIDES, f"run.dir={uninterrupted}")
    assert metrics["policy"]["accuracy"] > 0.2 < metrics["rollout"]["accuracy"]  # random guesses get about 0.12
    assert "needs the stage 'policy'" in run_cli_expecting_error(
        capsys, "alphago", f"run.dir={resumed}", records, *SMALL_RUN_OVERRIDES, "--stage", "reinforce"
    )
    assert list(
        run_cli_json(capsys, "alphago", records, *SMALL_RUN_OVERRIDES, f"run.dir={resumed}", "--stage", "policy")
    ) == ["policy"]
    with monkeypatch.context() as patch:
        call_at_step(patch, 6, lambda learner: os.kill(os.getpid(), signal.SIGTERM))
        for _ in STAGES[1:]:
            main(["alphago", f"run.dir={resumed}"])
    assert main(["alphago", f"run.dir={resumed}"]) == 0
    assert sorted(path.name for path in resumed.iterdir()) == sorted(path.name for path in uninterrupted.iterdir())
    for stage in STAGES:
        np.testing.assert_equal(*(load_arrays(path / f"{stage}.safetensors")[0] for path in (uninterrupted, resumed)))
    capsys.readouterr()
    assert "policy.steps cannot change" in run_cli_expecting_error(
        capsys, "alphago", f"run.dir={resumed}", "policy.steps=99"
    )
    init_command = (
        "alphago",
        records,
        *SMALL_RUN_OVERRIDES,
        f"run.dir={tmp_path}/initialised",
        "policy.steps=1",
        f"policy.init={uninterrupted}",
    )
    for invalid_override, message in (
        ("held_out=0.3", "at most"),
        ("network.blocks=2", "same"),
        ("policy.init=x", "holds no"),
    ):
        assert message in run_cli_expecting_error(capsys, *init_command, invalid_override)
    init_metrics = run_cli_json(capsys, *init_command, "--stage", "policy")["policy"]
    assert init_metrics["accuracy"] == pytest.approx(metrics["policy"]["accuracy"], abs=0.03)
    for variant in "", "@lambda=0", "@lambda=1", "@policy":
        assert run_cli_json(capsys, "match", f"{uninterrupted}{variant}", "random", "--games", "10")["wins"] >= 7


@pytest.mark.slow
def test_two_ranks_train_every_stage_and_shard_the_value_games(records, tmp_path):
    command = [
        *MUZERO_COMMAND,
        "alphago",
        records,
        *SMALL_RUN_OVERRIDES,
        "trainer.devices=2",
        "value.games=1100",
        f"run.dir={tmp_path}",
    ]
    subprocess.run(command, check=True, timeout=600)
    metrics = {stage: load_arrays(tmp_path / f"{stage}.safetensors")[1]["figures"] for stage in STAGES}
    assert metrics["policy"]["accuracy"] > 0.2 and metrics["value"]["positions"] > 500


def test_a_stopped_run_in_format_1_resumes_and_plays(tmp_path, capsys, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/alphago-format-1.tar.xz", tmp_path)
    run_directory = tmp_path / "run"
    loss_functions = []
    call_at_step(monkeypatch, 6, lambda learner: loss_functions.append(learner.loss))
    assert run_cli_json(capsys, "alphago", f"run.dir={run_directory}")["policy"]["accuracy"] == pytest.approx(100 / 309)
    # The REINFORCE stage was stopped at step 8, so only the value stage reaches step 6.
    assert len(loss_functions) == 1 and compute_reinforce_loss not in loss_functions
    assert run_cli_json(capsys, "match", str(run_directory), "random", "--games", "10")["wins"] >= 7


def test_records_of_another_board_size_are_reported(records, tmp_path, capsys):
    assert main(["alphago", records, f"run.dir={tmp_path}/a"]) == 2
    error_line, rejection_line = capsys.readouterr().err.splitlines()
    assert (
        "hold no game" in error_line
        and "60 left out, since the board is 5x5, and this run's size is 9" in rejection_line
    )
    assert not list(tmp_path.iterdir())


def test_unusable_records_are_counted_and_reported(records, tmp_path, capsys):
    unusable_path = tmp_path / "unusable.sgf"
    unusable_path.write_text("(;SZ[5]AB[aa]AW[ab][ba];B[cc])(;SZ[7];B[cc])(;SZ[5];B[zz])")
    arguments = *SMALL_RUN_OVERRIDES, "policy.steps=1", f"run.dir={tmp_path}/a", "--stage", "policy"
    assert main(["alphago", records, str(unusable_path), *arguments]) == 0
    stderr = capsys.readouterr().err
    assert f"1 left out, since a setup stone has no liberty: {unusable_path} game 1" in stderr
    assert f"1 left out, since the board is 7x7, and this run's size is 5: {unusable_path} game 2" in stderr
    assert stderr.count("1 left out") == 3


def test_the_paper_preset_has_at_least_eleven_192_channel_convolutions():
    network = create_network(config.load_settings(AlphaGoSettings, config.resolve_config_path("paper", "alphago")))
    assert sum(weight.shape == (192, 192, 3, 3) for weight in network.parameters()) >= 11
