"""Sampled MuZero, for continuous and factored actions."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import muzero
from helpers import (
    SINGLE_PLAYER_OVERRIDES,
    PathModel,
    assert_same_state,
    load_task,
    make_rng_keys,
    run_cli_expecting_error,
    run_cli_json,
    train_single_player,
    train_with_interruption,
)
from muzero.envs import EnvironmentSpec, InputSpec
from muzero.envs.gym import layout
from muzero.search import SampledSearch, SearchRoots, SearchSettings

SPEC = EnvironmentSpec((InputSpec("", (1,), "float32"),), 9, factors=(2, 4, 3))
PRIOR_PROBS = np.array([1 / 4, 3 / 4, 1 / 8, 1 / 8, 1 / 4, 1 / 2, 1 / 2, 1 / 4, 1 / 4])


def run_sampled_search(
    compute_reward, root_count=1, legal_action_mask=True, use_noise=True, first_key_index=0, **settings
):
    def evaluate_path(root, path):
        return np.log(PRIOR_PROBS), 0, compute_reward(*np.unravel_index(path[-1], SPEC.factors)) if path else 0, 0

    roots = SearchRoots(np.arange(root_count), np.broadcast_to(np.array(legal_action_mask, bool), (root_count, 9)))
    search = SampledSearch(
        SearchSettings(simulations=8, **settings), PathModel(evaluate_path), root_count, SPEC.action_space
    )
    return search.run(roots, make_rng_keys(first_key_index + root_count)[first_key_index:] if use_noise else None)


def test_equal_q_values_leave_the_policy_unchanged():
    result = run_sampled_search(lambda *digits: 0, 20)
    np.testing.assert_allclose(3 * result.policy, np.tile(PRIOR_PROBS, (20, 1)), atol=1e-6)
    np.testing.assert_allclose(result.prior, result.policy, atol=1e-6)


def test_factors_are_sampled_independently():
    digits = np.stack(np.unravel_index(run_sampled_search(lambda *digits: 0, 3000).action, SPEC.factors))
    joint_probs = np.histogramdd(digits.T, SPEC.factors)[0] / 3000
    np.testing.assert_allclose(joint_probs, np.einsum("a,b,c->abc", *np.split(PRIOR_PROBS, [2, 6])), atol=0.02)


def test_policy_shifts_to_the_rewarded_entry_independently_of_the_batch():
    def compute_reward(a, b, c):
        return float(b == 1)

    result = run_sampled_search(compute_reward, 20)
    assert (np.unravel_index(result.action, SPEC.factors)[1] == 1).all() and (3 * result.policy[:, 3] > 0.99).all()
    assert result.q[:, 2:6].tolist() == [[0, 1, 0, 0]] * 20
    np.testing.assert_equal(
        [field[7:8] for field in result], list(run_sampled_search(compute_reward, first_key_index=7))
    )


def test_factor_masks_apply_and_the_greedy_action_is_sampled_without_noise():
    result = run_sampled_search(lambda a, b, c: a + b, 20, [1, 0, 1, 0, 1, 0, 1, 1, 1], prior_range=1)
    assert not result.policy[:, [1, 3, 5]].any() and set(result.action) <= {6, 7, 8}
    greedy_result = run_sampled_search(lambda *digits: float(digits == (1, 3, 0)), use_noise=False, samples=2)
    assert np.unravel_index(greedy_result.action[0], SPEC.factors) == (1, 3, 0)


@given(
    low=st.sampled_from([-np.inf, -1e6, -0.1, 0, 3]),
    width=st.sampled_from([0, 0.3, 2, 1000, np.inf]),
    dtype=st.sampled_from([np.float32, np.float64]),
    shape=st.sampled_from([(), (1,), (2, 1)]),
)
def test_discretized_actions_lie_in_the_box_reach_its_bounds_and_round_trip(low, width, dtype, shape):
    space = spaces.Box(dtype(low), dtype(max(low, -5) + width), shape, dtype)
    field = layout.build_action_field(space, 5)
    action_indices = np.arange(np.prod(field.choices))
    actions = layout.to_env_actions(field, action_indices)
    assert all(np.asarray(action) in space for action in actions) and np.isfinite(actions).all()
    for extreme, bound in (actions.min(), space.low.min()), (actions.max(), space.high.max()):
        assert extreme == bound or np.isinf(bound)
    assert layout.to_action_indices(field, actions, len(action_indices)).tolist() == action_indices.tolist()


def test_small_integer_box_keeps_every_value():
    field = layout.build_action_field(spaces.Box(-1, 2, (1,), np.int8), 7)
    assert layout.to_env_actions(field, np.arange(field.choices[0])).tolist() == [[-1], [0], [1], [2]]


class ManyJointsEnv(gymnasium.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, joints=20):
        self.action_space = spaces.Box(-1, 1, (joints,))

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert action in self.action_space
        return 0, float(action[0] - action[-1]), True, False, {}


gymnasium.register("Wide-v0", ManyJointsEnv)


def test_twenty_joints_are_learned_and_thirty_are_rejected(tmp_path, capsys):
    overrides = (
        "train.steps=200",
        "train.batch_size=64",
        "train.replay_ratio=8",
        "search.simulations=8",
        "train.unroll=1",
    )
    run_directory = train_single_player(
        tmp_path / "run", "env.id=Wide-v0", *overrides, "reanalyse.ratio=0", preset="pendulum"
    )
    assert muzero.load(run_directory.path).act(0)[[0, -1]].tolist() == [1, -1]
    capsys.readouterr()
    assert "Lower env.levels" in run_cli_expecting_error(
        capsys, "train", "pendulum", *SINGLE_PLAYER_OVERRIDES, "env.id=Wide-v0", "env.kwargs.joints=30"
    )


def test_only_large_or_named_spaces_are_factored():
    enumerated, factored = (load_task(preset, "env.id=odd_envs:Dials-v0").spec for preset in ("cartpole", "pendulum"))
    assert (enumerated.actions, enumerated.factors, factored.actions, factored.factors) == (6, (), 5, (2, 3))
    assert not load_task("pendulum", "env.id=CartPole-v1").spec.factors


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
def test_pendulum_resumes_exactly_and_acts_in_a_wrapped_env(tmp_path, capsys, algorithm):
    run_directory = train_single_player(tmp_path / "run", f"algorithm={algorithm}", "eval.games=0", preset="pendulum")
    assert_same_state(
        run_directory, train_with_interruption(tmp_path / "other", "pendulum", f"algorithm={algorithm}", "eval.games=0")
    )
    assert len(set(run_cli_json(capsys, "eval", str(run_directory.path), "--episodes=3")["returns"])) == 3
    env = gymnasium.make("Pendulum-v1")
    wrapped_env = muzero.load(run_directory.path).attach(env)
    wrapped_env.reset(seed=0)
    assert wrapped_env.act() in env.action_space
    wrapped_env.step(np.float32([0.123]))
    assert env.unwrapped.last_u == np.float32(0.123)
