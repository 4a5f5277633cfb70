"""The probes of a learned model, the readout of stones, and the costs of training and of a move."""

import copy

import numpy as np
import pytest
import torch

from helpers import train_go
from muzero.build.flop_counts import FlopCounts
from muzero.build.model_files import load_model
from muzero.build.model_names import find_model
from muzero.study import probes, readout
from muzero.study.costs import compute_training_costs, measure_move_times
from muzero.study.players import RatedPlayer, StudyRun
from muzero.tasks.go.agent import GoAgent


@pytest.fixture(scope="module")
def pretrained():
    """The pretrained 9x9 model, and two held-out games."""
    model = load_model(find_model("go9-muzero"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probes, "_GAME_COUNT", 2)
        return model, probes.play_held_out_games(model)


@torch.no_grad()
def compute_reference_errors(network, trajectories, depth):
    """Return the mean value, policy, illegal-move and reward errors at `depth`, from an unbatched unroll."""
    reward_head = network.reward_head
    errors = []
    for trajectory in trajectories:
        for start in range(len(trajectory.observation) - depth - trajectory.terminated):
            hidden_state = network.representation(trajectory.observation[start, None])
            memory = torch.zeros(1, reward_head.memory_size if reward_head else 0)
            reward = 0
            for action in trajectory.action[start : start + depth]:
                hidden_state = network.dynamics(hidden_state, action[None])
                if reward_head:
                    reward, _, memory = reward_head.predict_reward(hidden_state, memory, network.value_support)
            logits, value = network.predict_policy_value(hidden_state)
            target_state = network.representation(trajectory.observation[start + depth, None])
            target_logits, target_value = network.predict_policy_value(target_state)
            legal_mask = trajectory.legal_action_mask[start + depth]
            target_policy, policy = target_logits[0, legal_mask].softmax(0), logits[0, legal_mask].softmax(0)
            errors.append(
                [
                    float((value - target_value).abs()),
                    float((target_policy * (target_policy / policy).log()).sum()),
                    float(logits[0].softmax(0)[~legal_mask].sum()),
                    abs(float(reward - trajectory.reward[start + depth - 1])),
                ]
            )
    return np.mean(errors, 0)


@pytest.mark.slow
def test_the_probes_agree_with_an_unbatched_unroll_beyond_the_trained_depth(pretrained):
    model, trajectories = pretrained
    errors = probes.measure_unroll_errors(model, trajectories[:1])
    names = "value_error", "policy_divergence", "illegal_probability"
    expected = compute_reference_errors(model.network, trajectories[:1], 5)[:3]
    np.testing.assert_allclose([errors[name][5] for name in names], expected, rtol=1e-3)
    assert errors["value_error"][0] == errors["policy_divergence"][0] == 0
    assert errors["illegal_probability"][0] < errors["illegal_probability"][10]
    assert errors["reward_error"][1] < 0.5


def test_a_value_prefix_is_probed_with_its_memory(single_run):
    model = load_model(single_run.model_path)
    trajectories = [trajectory._replace(terminated=False) for trajectory in probes.play_held_out_games(model)[:2]]
    reward_error = probes.measure_unroll_errors(model, trajectories)["reward_error"][4]
    assert reward_error == pytest.approx(compute_reference_errors(model.network, trajectories, 4)[3], rel=1e-3)


def test_the_readout_decodes_the_stones_without_modifying_the_network(pretrained):
    model, (train_trajectory, test_trajectory) = pretrained
    weights_before = copy.deepcopy(model.network.state_dict())
    stone_readout = readout.fit_readout(model, [train_trajectory])
    torch.testing.assert_close(model.network.state_dict(), weights_before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.network.parameters())
    assert readout.measure_readout_errors(model, stone_readout, [test_trajectory])["points_misread"][0] < 0.15

    rollout = readout.decode_rollout(model, stone_readout, [test_trajectory])
    board, next_board = (np.array(rollout["frames"][rollout["capture_depth"] - offset]["real"]) for offset in (1, 0))
    assert rollout["captured"] == ((board > 0) & (next_board == 0)).sum() > 0
    for frame in rollout["frames"][:2]:  # one with each colour to move
        assert (np.argmax(frame["imagined"], 2) == frame["real"]).mean() > 0.75


def test_a_move_is_timed_with_one_search_whatever_the_policy(finished_run, tmp_path, monkeypatch):
    run = StudyRun.from_directory("run", finished_run, tmp_path, [])
    monkeypatch.setattr(GoAgent, "capture_before_passing", lambda *arguments: pytest.fail("searched again"))
    player = RatedPlayer.from_snapshot(run.final_snapshot, run.settings.search)
    ((fixed_seconds, simulation_seconds),) = measure_move_times({"run": (player, run.settings)}).values()
    assert 0 < simulation_seconds < fixed_seconds + 20 * simulation_seconds


def test_the_flop_count_follows_the_board_size_curriculum(tmp_path):
    run_directory = train_go(
        tmp_path, "env.size=5", "selfplay.start_size=3", "selfplay.grow_until=0.5", "eval.games=0"
    ).run_directory
    settings, spec, network, counters = load_model(run_directory.model_path)
    flop_counts = FlopCounts.from_network(network, settings, spec)
    expected_root_flops = 2 * 25 * (9 * 16 * 8 + 2 * 9 * 8 * 8 + 8 * 8 + 8 * 2) + 2 * (8 * 8 + 8 * 16 + 16 * 3)
    assert flop_counts.root == expected_root_flops
    full_size_flops = counters["env_steps"] * (flop_counts.root + 4 * flop_counts.leaf) + 20 * 8 * 3 * (
        flop_counts.root + 3 * flop_counts.leaf
    )
    costs = compute_training_costs(StudyRun.from_directory("run", run_directory, tmp_path, []))
    assert 9 / 25 * full_size_flops < costs["costs"][-1].flops < 0.95 * full_size_flops
    assert costs["targets"] == 8 * 4
