"""The bandit methods and `muzero bandit`."""

import numpy as np
import pytest

from helpers import run_cli_expecting_error, run_cli_json
from muzero.baselines import bandits
from muzero.baselines.bandits import BanditMethod


def test_the_default_testbed_reproduces_the_textbook_ranking_and_rewards(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bandit.svg").write_text("existing")
    result = run_cli_json(capsys, "bandit")
    rewards = {name: row["reward"] for name, row in result["methods"].items()}
    assert rewards["ucb:2"] > rewards["epsilon:0.1"] > rewards["greedy"] == pytest.approx(1.02, abs=0.05)
    for row in result["methods"].values():  # the best of 10 normal means is 1.539 on average
        assert row["reward"] + row["regret"] / 1000 == pytest.approx(1.539, abs=0.04)
    assert (tmp_path / "bandit.svg").read_text() == "existing" and "total regret" in (
        tmp_path / result["plot"]
    ).read_text()


def test_a_constant_step_size_tracks_drifting_arms_better_than_sample_averages():
    testbed = bandits.Testbed(run_count=200, step_count=2000, drift=0.05)
    averaged, constant = (
        bandits.simulate_bandit(BanditMethod.parse(text), testbed) for text in ("epsilon:0.1", "epsilon:0.1@0.1")
    )
    assert constant.optimal_fraction[-500:].mean() > averaged.optimal_fraction[-500:].mean() + 0.1


def test_ucb_tries_every_arm_once_first_and_epsilon_1_is_uniform():
    testbed = bandits.Testbed(step_count=10)
    assert bandits.simulate_bandit(BanditMethod.parse("ucb"), testbed).optimal_fraction.sum() == pytest.approx(1)
    np.testing.assert_allclose(
        bandits.simulate_bandit(BanditMethod.parse("epsilon:1"), testbed).optimal_fraction, 0.1, atol=0.025
    )


@pytest.mark.parametrize("text", ["softmax", "epsilon:2", "greedy:1", "ucb@0"])
def test_an_invalid_method_is_named_in_the_error(capsys, text):
    assert text in run_cli_expecting_error(capsys, "bandit", text)
