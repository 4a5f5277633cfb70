"""OpenSpiel's games: the adapter, its snapshots, and training on them."""

import numpy as np
import pytest

from helpers import (
    SINGLE_PLAYER_OVERRIDES,
    load_replay_columns,
    load_task,
    make_rng_keys,
    read_metrics,
    run_cli_expecting_error,
    run_cli_json,
    train_single_player,
)
from muzero import rng
from muzero.agents import RandomAgent
from muzero.arena import play_match
from muzero.arena.match import make_env_with_openings
from muzero.build.agents import AgentOptions, load_agent
from muzero.envs import SINGLE_ENV

pyspiel = pytest.importorskip("pyspiel")
TIC_TAC_TOE_OVERRIDES = "env.id=OpenSpiel/tic_tac_toe", "train.steps=4", "replay.warmup=100", "eval.times=1"


@pytest.mark.parametrize("name", ["connect_four", "othello", "hex(board_size=3)", "nim", "dots_and_boxes"])
def test_results_agree_with_openspiels_own(name):
    env_config = load_task("connect4", f"env.id=OpenSpiel/{name}").env_config
    for game in play_match(RandomAgent(), RandomAgent(), env_config, range(8), rng.derive_keys(0), 2):
        state = pyspiel.load_game(name).new_initial_state()
        for _, action in game.record.moves:
            state.apply_action(action)
        assert state.is_terminal() and game.record.score == state.returns()[0]


@pytest.mark.parametrize(("name", "frames"), [("tic_tac_toe", 1), ("tic_tac_toe", 3), ("nim", 2), ("chess", 1)])
def test_snapshots_match_the_environment_and_openspiels_observations(name, frames):
    env_config = load_task(
        "connect4", f"env.id=OpenSpiel/{name}", f"env.frames={frames}", "env.max_steps=12"
    ).env_config
    env = make_env_with_openings(env_config, make_rng_keys(6), 1)
    env_indices = np.arange(6)
    snapshots = env.create_snapshots(6)
    snapshots.clone_states(env_indices, env, env_indices)
    while len(env_indices):
        actions = rng.sample_categorical(
            rng.derive_keys(env.move_number[env_indices], env_indices), env.get_observations(env_indices)[1]
        )
        predicted, actual = snapshots.step_states(env_indices, actions, env_indices), env.step(actions, env_indices)
        np.testing.assert_equal(predicted[2:], actual[2:])
        is_running = ~actual.terminated
        env_indices = env_indices[is_running]
        np.testing.assert_equal(*([part[is_running] for part in step] for step in (predicted, actual)))
        for env_index, frame in zip(env_indices, predicted.observation[is_running, -1], strict=True):
            state = env.episodes[env_index].env.state
            assert np.moveaxis(frame[..., :-1], -1, 0).ravel().tolist() == state.observation_tensor()
            assert (frame[..., -1] == state.current_player()).all()


@pytest.mark.parametrize("name", ["backgammon", "pig", "chess"])
def test_max_steps_counts_player_moves_and_not_dice_rolls(name):
    env = make_env_with_openings(
        load_task("game", f"env.id=OpenSpiel/{name}", "env.max_steps=20").env_config, make_rng_keys(1), 0
    )
    snapshots = env.create_snapshots(2)
    while not env.get_done_mask(SINGLE_ENV)[0]:
        action = rng.sample_categorical(rng.derive_keys(env.move_number), env.get_observations(SINGLE_ENV)[1])
        snapshots.clone_states(SINGLE_ENV, env, SINGLE_ENV)
        predicted = snapshots.step_states(SINGLE_ENV, action, SINGLE_ENV + 1)
        terminated = env.step(action, SINGLE_ENV).terminated
        assert predicted.terminated == terminated
        if env.spec.outcomes and (probabilities := snapshots.get_outcome_probs(SINGLE_ENV + 1)).any():
            outcome = env.spec.actions + probabilities.argmax(1)
            assert snapshots.step_states(SINGLE_ENV + 1, outcome, SINGLE_ENV).terminated == terminated
    assert (env.move_number[0], env.get_scores(SINGLE_ENV)[0]) == (20, 0)


def test_self_play_starts_from_random_openings_that_have_not_ended_the_game(tmp_path, capsys):
    columns = load_replay_columns(
        train_single_player(tmp_path, *TIC_TAC_TOE_OVERRIDES, "selfplay.opening=20", preset="connect4")
    )
    first_frames = columns["frame"][columns["previous"] == -1].reshape(-1, 9, 4)
    assert (
        len(set(first_frames[..., 0].sum(1))) > 5 and first_frames[..., 0].any(1).all()
    )  # the plane of the empty cells
    capsys.readouterr()
    assert "only for Go and games for two" in run_cli_expecting_error(capsys, "train", "cartpole", "selfplay.opening=2")


@pytest.mark.parametrize("algorithm", ["alphazero", "muzero"])
@pytest.mark.slow
def test_both_algorithms_train_with_the_signs_of_two_players_and_play_matches(tmp_path, capsys, algorithm):
    run_directory = train_single_player(tmp_path, *TIC_TAC_TOE_OVERRIDES, f"algorithm={algorithm}", preset="connect4")
    columns = load_replay_columns(run_directory)
    assert set(columns["discount"]) == {0, -1} and set(columns["reward"][columns["discount"] == 0]) <= {0, 1}
    assert "eval/score" in read_metrics(run_directory)[-1]
    score = run_cli_json(capsys, "match", f"{tmp_path}@0", "openspiel-mcts:5000", "--games", "8", "--opening", "0")
    assert score["wins"] == 0
    assert "does not play OpenSpiel" in run_cli_expecting_error(capsys, "match", str(tmp_path), "go9-muzero")
    assert "muzero match" in run_cli_expecting_error(capsys, "eval", str(tmp_path))
    if algorithm == "muzero":
        report = run_cli_json(capsys, "report", str(tmp_path), "--games", "4", "--simulations", "2", "--ladder", "2")
        assert (report["arms"][0]["task"], report["arms"][0]["unit"]) == ("OpenSpiel/tic_tac_toe", "Elo")
        return
    agent = load_agent(str(tmp_path), AgentOptions(200), any_game=True)
    for moves, best_action in (
        ([0, 3, 1, 4], 2),
        ([0, 4, 1], 2),
        ([0, 3, 1, 4, 8], 5),
    ):  # win, block, and win as the second player
        env = make_env_with_openings(agent.training_env_config, make_rng_keys(1), 0)
        list(env.replay_actions(0, moves))
        assert agent.act(env, SINGLE_ENV, make_rng_keys(1)).action == best_action


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pig(players=3)", "not a zero-sum game for two"),
        ("kuhn_poker", "hidden information"),
        ("conect_four", "Did you mean"),
    ],
)
def test_unsupported_games_are_refused(capsys, tmp_path, name, message):
    assert message in run_cli_expecting_error(
        capsys, "train", "connect4", *SINGLE_PLAYER_OVERRIDES, f"env.id=OpenSpiel/{name}", f"run.dir={tmp_path}"
    )
