"""The features of AlphaGo Zero: tree reuse, random symmetries, resignation and gating."""

import os
import signal

import numpy as np
import pytest

from helpers import (
    CPU,
    SMALL_OVERRIDES,
    PathModel,
    assert_same_state,
    call_at_step,
    call_before_nth_call,
    load_run_state,
    make_midgame_env,
    make_random_evaluator,
    make_random_network,
    read_metrics,
)
from muzero import config, rng
from muzero.build import runs
from muzero.envs.symmetry import get_symmetry_table
from muzero.inference import FrozenNetwork
from muzero.models import RulesModel
from muzero.replay import ReplayBuffer
from muzero.search import Search, SearchRoots, SearchSettings
from muzero.sources import Actor, MetricAccumulator, early_termination
from muzero.tasks.go.agent import GoAgent


def test_a_reused_subtree_gives_the_result_of_a_new_search_with_fewer_evaluations():
    evaluate = make_random_evaluator(3, scale=0.2)
    settings = SearchSettings("puct", 60)
    model = PathModel(lambda root, path: evaluate(0, (*root, *path)))
    legal_mask = np.ones((1, 3), bool)
    action_path = ()
    search = Search(settings, model, 1, 3)
    result = search.run(SearchRoots([action_path], legal_mask))
    for _ in range(5):
        action_path = (*action_path, int(result.action[0]))
        reused_visits = result.visits.max()
        model.batch_sizes.clear()
        search.reroot_trees(result.action)
        result = search.run(SearchRoots([action_path], legal_mask))
        expected = Search(settings, PathModel(model.evaluate), 1, 3).run(SearchRoots([action_path], legal_mask))
        np.testing.assert_equal(result.visits, expected.visits)
        np.testing.assert_allclose(result.q, expected.q, atol=1e-6)
        assert sum(model.batch_sizes) == 60 - (reused_visits - 1) < 50


def test_a_leaf_is_evaluated_under_one_of_8_symmetries_and_its_policy_is_mapped_back():
    settings, network = make_random_network("algorithm=alphazero")
    frozen = FrozenNetwork(network, CPU, "fp32")
    env_config = settings.env
    plain_model, symmetric_model = (RulesModel(frozen, env_config.spec, lambda slots: None) for _ in range(2))
    symmetric_model.symmetry_key = rng.derive_keys(0)
    for model in plain_model, symmetric_model:
        model.allocate_slots(64, 64, 64)
    observation = make_midgame_env(env_config, 1).get_observations()[0]
    expected = []
    for permutation in get_symmetry_table(5):
        transformed = observation.reshape(25, -1)[permutation[:-1]].reshape(observation.shape)
        logits = plain_model.predict_policy_value(transformed, None)[0][0]
        expected.append(logits[np.argsort(permutation)])
    logits = symmetric_model.predict_policy_value(observation.repeat(64, 0), np.arange(64))[0]
    distances = np.abs(logits[:, None] - np.array(expected)).max(2)
    assert distances.min(1).max() < 1e-3 and len(set(distances.argmin(1))) == 8


@pytest.mark.slow
def test_resignation_starts_after_calibration_and_keeps_to_its_false_positive_rate(monkeypatch):
    monkeypatch.setattr(early_termination, "_RESIGN_HISTORY_LENGTH", 100)
    monkeypatch.setattr(early_termination, "_MAX_RESIGN_THRESHOLD", 1)  # a random network's values stay above it
    overrides = "algorithm=alphazero env.size=3 selfplay.resign=0.2 selfplay.played_out=0.5 search.simulations=8"
    settings, network = make_random_network(*overrides.split())
    agent = GoAgent(FrozenNetwork(network, CPU), settings.env, settings.search, True)
    actor = Actor(settings.selfplay, settings.env.make_vector_env(settings.selfplay.games), agent, rng.derive_keys(0))
    resignation = actor._early_termination
    replay_buffer = ReplayBuffer(settings.replay, settings.env.spec)
    early_metrics, late_metrics = MetricAccumulator(), MetricAccumulator()
    for step in range(200):
        if step < 6:
            metrics = early_metrics
        elif step > 50:
            metrics = late_metrics
        else:
            metrics = MetricAccumulator()
        actor.step_envs(replay_buffer, metrics)
    assert not MetricAccumulator.compute_means([early_metrics]).get("selfplay/settled")
    assert MetricAccumulator.compute_means([late_metrics])["selfplay/settled"] > 0.1 and resignation.threshold > -1
    assert 0.1 < (resignation._winner_min_values < resignation.threshold).mean() <= 0.2
    monkeypatch.undo()
    resignation._winner_min_values[:] = 0.9
    assert resignation.threshold == -0.5


def train_alphago_zero(path, *overrides):
    base_overrides = "env.size=3 selfplay.gate_games=8 selfplay.gate_steps=8 train.steps=24 eval.games=0".split()
    settings = config.load_config(
        "go5-alphago-zero", [*SMALL_OVERRIDES, *base_overrides, f"run.dir={path}", *overrides]
    )
    return runs.start_run(settings, "").run_directory


@pytest.mark.parametrize("gate", [0, 0.99])
def test_self_play_takes_new_weights_only_through_the_gate(tmp_path, gate):
    run_directory = train_alphago_zero(tmp_path, f"selfplay.gate={gate}")
    assert [row["gate/passed"] for row in read_metrics(run_directory) if "gate/passed" in row] == [gate == 0] * 2
    assert load_run_state(run_directory)[0]["weights/gate.best.prediction.points.weight"].any() == (gate == 0)


def test_a_crashed_run_resumes_bit_for_bit(tmp_path, monkeypatch):
    uninterrupted = train_alphago_zero(tmp_path / "uninterrupted", "checkpoint.seconds=0")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        call_at_step(patch, 14, lambda learner: 1 / 0)
        train_alphago_zero(tmp_path / "interrupted", "checkpoint.seconds=0")
    assert_same_state(uninterrupted, runs.resume_run(str(tmp_path / "interrupted")).run_directory)


@pytest.mark.slow
def test_reused_subtrees_survive_a_signal_during_self_play(tmp_path, monkeypatch):
    overrides = "search.simulations=24", "selfplay.games=40", "selfplay.groups=2", "train.replay_ratio=0.2"
    uninterrupted = train_alphago_zero(tmp_path / "uninterrupted", *overrides)
    call_before_nth_call(monkeypatch, Actor, "step_envs", 14, lambda: os.kill(os.getpid(), signal.SIGTERM))
    interrupted = train_alphago_zero(tmp_path / "interrupted", *overrides)
    assert load_run_state(interrupted)[2][0][0]["actor/trees/1/sizes"].max() > 3
    assert_same_state(uninterrupted, runs.resume_run(str(interrupted.path)).run_directory)


def test_the_gate_builds_its_models_once(tmp_path, monkeypatch):
    allocations = []
    allocate_slots = RulesModel.allocate_slots
    monkeypatch.setattr(
        RulesModel, "allocate_slots", lambda self, *sizes: allocations.append(sizes) or allocate_slots(self, *sizes)
    )
    rows = read_metrics(train_alphago_zero(tmp_path, "selfplay.gate_steps=4", "selfplay.gate_games=6"))
    assert sum("gate/score" in row for row in rows) == 5
    assert [max_roots for _, max_roots, _ in allocations].count(6) == 2
