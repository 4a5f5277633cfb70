"""Learning from SGF records and Minari datasets."""

import signal
import warnings

import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

from helpers import (
    SINGLE_PLAYER_OVERRIDES,
    TINY_GO_OVERRIDES,
    assert_same_state,
    call_at_step,
    call_before_nth_call,
    load_replay_columns,
    load_task,
    make_rng_keys,
    read_metrics,
    run_cli_expecting_error,
    train_go,
    train_single_player,
    train_with_interruption,
)
from muzero.cli import main
from muzero.envs.go import GoSettings
from muzero.replay import NO_ACTION, ReplayBuffer, ReplaySettings, make_position_dtype
from muzero.sources import Actor
from muzero.sources.offline import OfflineDataSource, fill_returns, summarize_dataset
from muzero.tasks.go.archive import GoArchive

WALL_MOVES = ";B[ca];W[da];B[cb];W[db];B[cc];W[dc];B[cd];W[dd];B[ce];W[de]"
GO5_SETTINGS = GoSettings(5, 0.5)


def create_archive(tmp_path, *games, env_config=GO5_SETTINGS):
    """Write the SGF `games` to games.sgf in `tmp_path`, and open that file as a dataset."""
    (tmp_path / "games.sgf").write_text("".join(f"(;{game})" for game in games))
    return GoArchive(tmp_path / "games.sgf", env_config)


@pytest.mark.parametrize(("result", "sign"), [("B+4.5", 1), ("W+Resign", -1), ("0", 0)])
def test_each_move_is_the_policy_target_and_the_result_the_value_target(tmp_path, result, sign):
    game = fill_returns(create_archive(tmp_path, f"SZ[5]KM[0.5]RE[{result}]{WALL_MOVES}").get_trajectory(0))
    assert game["action"].tolist() == game["policy"].argmax(1).tolist() == [2, 3, 7, 8, 12, 13, 17, 18, 22, 23]
    assert game["value"].tolist() == [sign, -sign] * 5 and game["discount"].tolist() == [-1] * 9 + [0]
    assert (game["ownership"][0] == -game["ownership"][1]).all() and game["ownership"][0, 12] > 60
    stones = np.unpackbits(game["frame"], axis=1).reshape(10, 25, 16)[..., 8:10].sum(1)
    assert stones.tolist() == [[move // 2, (move + 1) // 2] for move in range(10)]


def test_passes_are_learned_only_once_the_dead_stones_are_captured(tmp_path):
    setup_stones = "AB[ba:be][ac][ca:ce]AW[da:de][eb][ed]"
    archive = create_archive(
        tmp_path, *(f"SZ[5]KM[0.5]RE[B+4.5]{setup_stones};W[{last_move}];B[];W[]" for last_move in ("ea", "aa"))
    )
    assert [len(archive.get_trajectory(index)) for index in range(2)] == [3, 1]


def test_unusable_records_are_counted_and_named(tmp_path):
    games = [
        f"SZ[5]KM[1]RE[B+R]{WALL_MOVES}",
        *[f"SZ[9]KM[0.5]RE[B+R]{WALL_MOVES}"] * 5,
        f"SZ[5]KM[7.5]RE[B+R]{WALL_MOVES}",
        f"SZ[5]RE[B+Time]{WALL_MOVES}",
        f"SZ[5]{WALL_MOVES}",
        "SZ[5]KM[0.5]RE[B+R];B[aa];W[aa]",
        "SZ[5]RE[B+R];B[aa];B[bb]",
        "SZ[5]RE[B+R];B[zz]",
    ]
    lines = (
        summarize_dataset(create_archive(tmp_path, *games), "them").replace(f"{tmp_path}/games.sgf ", "").splitlines()
    )
    assert lines[:3] == [
        "Learning from 1 game(s) in them.",
        "  5 left out, since the board is 9x9, and this run's size is 5: game 2, game 3, game 4 and others",
        "  2 left out, since the result is unknown, or was not decided on the board: game 8, game 9",
    ]
    assert sum(int(line.split()[0]) for line in lines[1:]) == 11
    assert len(create_archive(tmp_path, *games, env_config=GoSettings(5, 0.5, "komi"))) == 2


class NumberedDataset:
    """A dataset in which game n has n + 1 moves, each with the reward n."""

    def __len__(self):
        return 7

    def get_trajectory(self, index):
        positions = np.zeros(index + 1, make_position_dtype(GO5_SETTINGS.spec))
        positions["reward"] = index
        return positions


def test_games_are_sharded_over_ranks_and_each_iteration_gets_its_fraction():
    for rank, expected in (0, {0, 2, 4, 6}), (1, {1, 3, 5}):
        replay_buffer = ReplayBuffer(ReplaySettings(warmup=1), GO5_SETTINGS.spec)
        source = OfflineDataSource(NumberedDataset(), 0.25, rank, 2, make_rng_keys(1))
        for iteration in 0, 1, 1, 2, 3, 4:
            source.add_trajectories(replay_buffer, 40, iteration, None)
            assert 0 <= len(replay_buffer) - 10 * (iteration + 1) < 7
        assert set(replay_buffer.storage["reward"][: len(replay_buffer)]) == expected


def test_a_game_longer_than_one_iterations_quota_is_amortised_over_several():
    replay_buffer = ReplayBuffer(ReplaySettings(warmup=1), GO5_SETTINGS.spec)
    source = OfflineDataSource(NumberedDataset(), 0.1, 0, 1, make_rng_keys(1))
    for iteration in range(100):
        source.add_trajectories(replay_buffer, 10, iteration, None)
    assert 100 <= len(replay_buffer) < 107


@pytest.mark.parametrize("offline_fraction", [1, 0.5])
@pytest.mark.slow
def test_records_train_alone_or_mixed_and_resume_exactly(tmp_path, offline_fraction):
    create_archive(tmp_path, f"SZ[5]KM[0.5]RE[B+R]{WALL_MOVES}", f"SZ[5]KM[0.5]RE[W+R]{WALL_MOVES};B[aa]")
    overrides = (
        "env.size=5",
        f"data.records={tmp_path / 'games.sgf'}",
        f"data.share={offline_fraction}",
        "reanalyse.ratio=1",
    )
    run_directory = train_go(tmp_path / "a", *overrides).run_directory
    assert (read_metrics(run_directory)[-1]["env_steps"] == 0) == (offline_fraction == 1) and read_metrics(
        run_directory
    )[-1]["reanalysed"] > 0
    assert_same_state(run_directory, train_with_interruption(tmp_path / "b", "go5", *overrides, base=TINY_GO_OVERRIDES))


@pytest.mark.parametrize("stopped_in", ["learning", "self-play"])
def test_a_self_play_run_resumes_with_records_from_a_relative_path(tmp_path, monkeypatch, stopped_in):
    create_archive(tmp_path, f"SZ[5]KM[0.5]RE[B+R]{WALL_MOVES}")
    overrides = "env.size=5", "selfplay.start_size=3", "selfplay.grow_until=0.9", "eval.games=0"
    with monkeypatch.context() as patch:
        if stopped_in == "learning":
            call_at_step(patch, 2, lambda learner: signal.raise_signal(signal.SIGINT))
        else:
            call_before_nth_call(patch, Actor, "step_envs", 2, lambda: signal.raise_signal(signal.SIGINT))
        run_directory = train_go(tmp_path / "run", *overrides).run_directory
    assert run_directory.checkpoints.find_latest().header["size"] == 3
    monkeypatch.chdir(tmp_path)
    assert main(["resume", "run", "data.records=games.sgf"]) == 0
    monkeypatch.chdir(run_directory.path)
    assert main(["resume", ".", "train.steps=28"]) == 0
    assert set(load_replay_columns(run_directory)["action"].tolist()) == {2, 3, 7, 8, 12, 13, 17, 18, 22, 23}


def test_records_that_are_missing_or_unusable_leave_no_run(tmp_path, capsys):
    create_archive(tmp_path, f"SZ[9]RE[B+R]{WALL_MOVES}")
    for name, cause in ("games.sgf", "this run's size is 3"), ("none.zip", "no such file"):
        overrides = f"data.records={tmp_path / name}", f"run.dir={tmp_path / 'run'}"
        assert main(["train", "go5", *TINY_GO_OVERRIDES, *overrides]) == 2
        assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """CartPole: a terminated episode, a truncated one, and one whose observations are not finite."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    frames = np.arange(16, dtype=np.float32).reshape(4, 4) / 100
    episodes = [
        EpisodeBuffer(
            observations=observations,
            actions=np.array([1, 0, 1]),
            rewards=[1.0, 2.0, 4.0],
            terminations=[False, False, terminated],
            truncations=[False, False, not terminated],
        )
        for observations, terminated in ((frames, True), (frames, False), (frames * np.nan, True))
    ]
    with warnings.catch_warnings(action="ignore"):  # Minari asks for an author
        minari.create_dataset_from_buffers("test/poles-v0", episodes, gymnasium.make("CartPole-v1"))
    return "data.episodes=test/poles-v0"


def test_a_datasets_episodes_are_terminated_or_truncated_as_recorded(dataset):
    archive = load_task("offline", dataset, "env.discount=0.5", "env.frames=2").open_archive()
    terminated, truncated = (fill_returns(archive.get_trajectory(index)) for index in range(len(archive)))
    assert (terminated["action"].tolist(), truncated["action"].tolist()) == ([1, 0, 1], [1, 0, 1, NO_ACTION])
    assert (terminated["discount"].tolist(), truncated["discount"][:3].tolist()) == ([0.5, 0.5, 0], [0.5] * 3)
    assert terminated["value"].tolist() == [3, 4, 4] and truncated["frame"][:, 0] == pytest.approx(
        [0, 0.04, 0.08, 0.12]
    )
    assert archive.rejections.format_lines() == ["  1 left out, since observation is not finite: episode 2"]


def test_a_truncated_episode_is_bootstrapped_from_the_networks_value(dataset):
    task = load_task("offline", dataset)
    replay_buffer = ReplayBuffer(ReplaySettings(warmup=7), task.spec)
    OfflineDataSource(task.open_archive(), 1, 0, 1, make_rng_keys(1)).add_trajectories(
        replay_buffer, 0, 0, lambda observations: 100 * observations[:, -1, 0].numpy()
    )
    assert sorted(replay_buffer.storage["next_value"][:7][replay_buffer.storage["reward"][:7] == 4]) == pytest.approx(
        [0, 12]
    )


@pytest.mark.slow
def test_a_dataset_trains_on_two_ranks_and_is_reanalysed(tmp_path, dataset):
    run_directory = train_single_player(
        tmp_path / "run", dataset, "trainer.devices=2", "eval.games=0", preset="offline"
    )
    assert read_metrics(run_directory)[-1]["env_steps"] == 0
    assert [(load_replay_columns(run_directory, rank)["action"] == NO_ACTION).any() for rank in range(2)] == [
        False,
        True,
    ]
    assert (load_replay_columns(run_directory)["policy"].max(1) < 1).any()


def test_a_dataset_that_is_absent_or_of_another_environment_is_rejected(dataset, capsys):
    assert "cannot read the local Minari" in run_cli_expecting_error(
        capsys, "train", "offline", *SINGLE_PLAYER_OVERRIDES, "data.episodes=test/none-v0"
    )
    message = run_cli_expecting_error(
        capsys, "train", "offline", *SINGLE_PLAYER_OVERRIDES, dataset, "env.id=Acrobot-v1"
    )
    assert "(4,), float32), and env.id=Acrobot-v1 has Box(" in message and "(6,)" in message
