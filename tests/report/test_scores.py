"""Evaluation episodes, statistics over games, and `muzero eval`."""

import re
import shutil
from dataclasses import replace

import imageio_ffmpeg
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import trim_mean, ttest_1samp

from helpers import ALL_FEATURE_OVERRIDES, run_cli_expecting_error, run_cli_json, train_single_player
from muzero import rng
from muzero.agents import RandomAgent
from muzero.agents.base import AgentOutput
from muzero.arena import count_distinct_episodes, play_episodes
from muzero.cli import main
from muzero.envs.gym import GymSettings
from muzero.report.atari import ATARI_100K, compute_human_normalised_score, get_game_name
from muzero.report.returns import estimate_mean, infer_return_range
from muzero.report.scores import RunScore, SuiteScore
from muzero.report.statistics import estimate_over_games


def test_short_episodes_are_not_favoured_and_any_subset_of_episodes_is_reproducible():
    env_config = GymSettings("toy_envs:Counter-v0", clip_rewards=True)
    rng_key = rng.derive_keys(0)
    episodes = play_episodes(RandomAgent(), env_config, range(70), rng_key)
    is_long = (rng.derive_keys(rng_key, np.arange(70)) >> np.uint64(33)) % 2
    assert [episode.score for episode in episodes] == np.where(is_long, 300, 3).tolist()
    assert play_episodes(RandomAgent(), env_config, [69, 4], rng_key) == [episodes[69], episodes[4]]


class ConstantActionAgent(RandomAgent):
    def act(self, env, env_indices, rng_keys):
        return AgentOutput(np.full(len(env_indices), 2), None)


@pytest.mark.slow
def test_on_atari_a_few_actions_are_random_and_no_ops_alone_do_not_make_episodes_distinct(monkeypatch):
    env_config = GymSettings("ALE/Pong-v5", screen=16, grey=True, max_steps=200)
    monkeypatch.setattr("muzero.envs.gym.atari.EVALUATION_EPSILON", 0)
    assert count_distinct_episodes(play_episodes(ConstantActionAgent(), env_config, range(6), rng.derive_keys(0))) <= 2
    asterix = replace(env_config, id="ALE/Asterix-v5", noops=0)
    assert count_distinct_episodes(play_episodes(ConstantActionAgent(), asterix, range(6), rng.derive_keys(0))) == 1
    monkeypatch.setattr("muzero.envs.gym.atari.EVALUATION_EPSILON", 0.5)
    assert count_distinct_episodes(play_episodes(ConstantActionAgent(), asterix, range(6), rng.derive_keys(0))) >= 5


def test_other_episodes_are_distinct_if_their_observations_differ():
    frozen_lake = GymSettings("FrozenLake-v1", kwargs={"is_slippery": False})
    assert count_distinct_episodes(play_episodes(ConstantActionAgent(), frozen_lake, range(8), rng.derive_keys(0))) == 1
    cartpole = GymSettings("CartPole-v1")
    assert count_distinct_episodes(play_episodes(RandomAgent(), cartpole, range(8), rng.derive_keys(0))) == 8


def test_reference_scores():
    assert [get_game_name(name) for name in ("ALE/UpNDown-v5", "PongNoFrameskip-v4", "Taxi-v4")] == [
        "UpNDown",
        "Pong",
        "Taxi-v4",
    ]
    assert [compute_human_normalised_score("Pong", score) for score in (-20.7, 14.6)] == [0, 1]
    assert len(ATARI_100K) == 26


@given(seed=st.integers(0, 2**32), game_count=st.integers(1, 9))
def test_summaries_match_numpy_and_scipy(seed, game_count):
    scores = np.random.default_rng(seed).lognormal(size=(game_count, 4))
    actual = {name: estimate.value for name, estimate in estimate_over_games(scores).items()}
    expected = {"mean": scores.mean(), "median": np.median(scores.mean(1)), "iqm": trim_mean(scores.ravel(), 0.25)}
    assert actual == pytest.approx(expected)


def test_intervals_resample_within_games_and_more_runs_give_a_game_no_more_weight():
    assert estimate_over_games([[0, 0], [1] * 9])["iqm"] == pytest.approx((0.5, 0.5, 0.5))
    student = ttest_1samp([0.5, 1.5], 0).confidence_interval()
    assert estimate_over_games([[0, 2], [1, 1]])["mean"] == pytest.approx((1, *student), rel=0.05)
    assert estimate_over_games([[0, 2], [1]])["mean"] == (1, None, None)


def test_the_interval_of_a_mean_has_the_theoretical_width():
    values = np.random.default_rng(0).normal(size=400)
    _, low, high = estimate_mean(values, infer_return_range([values]))
    extra_observations = np.ptp(values) / 401  # one at each end of the range
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20 + extra_observations, rel=0.03)


def test_a_suite_names_its_missing_games_and_pools_only_normalised_scores():
    game_scores = [("ALE/Pong-v5", 14.6), ("ALE/Pong-v5", -20.7), ("ALE/Boxing-v5", 24.1), ("CartPole-v1", 500)]
    suite = SuiteScore([RunScore("run", name, "", 0, 1, [score], 1) for name, score in game_scores], [0, 0, 1, 2])
    output = suite.to_dict()
    assert output["human_normalised"]["mean"]["value"] == pytest.approx((0.5 + 2) / 2)
    assert output["games"]["Pong"]["runs"] == 2
    assert set(output["missing_games"]) == set(ATARI_100K) - {"Pong", "Boxing"}
    assert "Missing from the 26 games of Atari 100k: Alien, Amidar" in suite.to_text()


def test_eval_scores_the_final_weights_and_records_the_first_episode(capsys, tmp_path, single_run):
    run = str(single_run.path)
    video = tmp_path / "-a b.mp4"
    output = run_cli_json(capsys, "eval", run, "--episodes=5", f"--video={video}")
    assert output["mean_return"] == np.mean(output["returns"])
    assert output["returns"] == run_cli_json(capsys, "eval", f"{run}@20", "--episodes=5")["returns"]
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] == output["returns"][0] + 1
    assert "a new .mp4 file" in run_cli_expecting_error(capsys, "eval", run, f"--video={video}")
    assert "scored only there" in run_cli_expecting_error(capsys, "eval", run, "env.id=Acrobot-v1")
    assert main(["eval", f"{run}@12"]) == 0
    stdout, stderr = capsys.readouterr()
    assert "at most 12 steps" in stdout
    assert "from 60% of" in stderr


def test_no_video_is_written_if_the_scored_episode_cannot_be_reproduced(tmp_path, capsys):
    play_episodes(RandomAgent(), GymSettings("toy_envs:Unseeded-v0"), [0], rng.derive_keys(0), tmp_path / "a.mp4")
    assert not list(tmp_path.iterdir())
    assert "does not repeat itself" in capsys.readouterr().err


def test_a_machine_that_cannot_render_trains_and_scores_without_the_video(tmp_path, capsys):
    run = train_single_player(tmp_path / "run", "env.id=toy_envs:Screenless-v0", "train.steps=4")
    assert "eval/return" in run.read_metrics()[-1]
    assert "no video, since toy_envs:Screenless-v0 cannot draw here (no screen)." in capsys.readouterr().err
    for command in "eval", "play":
        arguments = [command, str(run.path), "--import=toy_envs", f"--video={tmp_path / 'a.mp4'}"]
        assert "cannot draw here" in run_cli_expecting_error(capsys, *arguments)
    assert not list(tmp_path.rglob("*.mp4"))


def test_eval_never_pools_different_protocols(capsys, tmp_path, single_run):
    first_run, second_run = (
        str(train_single_player(tmp_path / f"{value}", f"env.max_steps={value}", "train.steps=4").path)
        for value in (12, 13)
    )
    capsys.readouterr()
    assert "different protocols" in run_cli_expecting_error(capsys, "eval", first_run, second_run)
    assert "only once" in run_cli_expecting_error(capsys, "eval", first_run, first_run)


def test_eval_never_compares_scores_under_different_searches(capsys, tmp_path):
    paths = [
        str(
            train_single_player(
                tmp_path / f"{value}", f"eval.simulations={value}", f"seed={value}", "train.steps=4"
            ).path
        )
        for value in (2, 8)
    ]
    capsys.readouterr()
    assert "eval.simulations=2" in run_cli_expecting_error(capsys, "eval", *paths)
    assert run_cli_json(capsys, "eval", *paths, "--simulations=2", "--episodes=2")["games"]["CartPole-v1"]["runs"] == 2


def test_eval_of_an_agent_that_never_succeeds_gives_the_exact_binomial_interval(capsys, tmp_path, monkeypatch):
    run = train_single_player(tmp_path / "run", "env.id=case_envs:Sokoban-v0", "train.steps=4", "eval.games=0")
    # The agent is replaced by one that repeats a single action, and the random player stays as it is.
    agent = ConstantActionAgent()
    agent.num_simulations = 1
    monkeypatch.setattr("muzero.cli.eval.build_search_agent", lambda model, options: agent)
    output = run_cli_json(capsys, "eval", str(run.path), "--import=case_envs", "--episodes=16")
    assert output["returns"] == [0] * 16
    assert (output["mean_low"], output["mean_high"]) == pytest.approx((0, 0.206), abs=0.015)


@pytest.mark.slow
def test_eval_pools_only_the_seeds_of_one_config(capsys, tmp_path, single_run):
    run = str(single_run.path)
    second_seed = str(train_single_player(tmp_path / "seed", *ALL_FEATURE_OVERRIDES, "seed=5").path)
    alphazero_run = str(train_single_player(tmp_path / "zero", "algorithm=alphazero").path)
    run_copy = shutil.copytree(run, tmp_path / "copy")
    assert run_cli_json(capsys, "eval", run, second_seed, "--episodes=2")["games"]["CartPole-v1"]["runs"] == 2

    others = [alphazero_run, f"{run}@12", f"{run}@0", f"{run}@rules", str(run_copy)]
    output = run_cli_json(capsys, "eval", run, *others, "--episodes=4")
    assert [arm["games"]["CartPole-v1"]["runs"] for arm in output["arms"]] == [1] * 6 and not output["games"]
    assert [(row["first"], row["second"]) for row in output["differences"]] == [(other, run) for other in others]
    leads = [run_output["mean_return"] - output["runs"][0]["mean_return"] for run_output in output["runs"][1:]]
    assert [row["lead"] for row in output["differences"]] == pytest.approx(leads)
    assert output["runs"][3]["env_steps"] == 0


def test_a_difference_is_paired_by_episode_unless_both_arms_have_seeds():
    def make_scores(*shifts):
        return [RunScore(f"r{shift}", "Lake-v0", "", 0, 1, [shift, shift + 50, shift + 100], 3) for shift in shifts]

    paired = SuiteScore(make_scores(0, 2), [0, 1])
    assert re.search(r"On Lake-v0, r2 less r0: 2.00 \(95% interval .*\), over episodes", paired.to_text())
    returns = np.random.default_rng(0).normal(0, 100, (2, 32))
    correlated = [
        RunScore("r", "Lake-v0", "", 0, 1, list(values), 32)
        for values in (returns[0], returns[0] + 2 + returns[1] / 100)
    ]
    (row,) = SuiteScore(correlated, [0, 1]).to_dict()["differences"]
    assert row["over"] == "episodes" and 1 < row["low"] < row["lead"] < row["high"] < 3
    (row,) = SuiteScore(make_scores(0, 4, 2, 6), [0, 0, 1, 1]).to_dict()["differences"]
    assert row["over"] == "seeds" and row["low"] < 0 < row["lead"] == 2
