"""Unbounded actions, narrow dtypes, and the forms of a MultiDiscrete mask."""

import numpy as np
import pytest
from gymnasium import spaces

import muzero
from helpers import load_task, run_cli_expecting_error, run_cli_json, train_single_player
from muzero.build import runs
from muzero.envs import EnvironmentSpec
from muzero.envs.gym import layout
from muzero.tasks.gym import ControlTask

UNBOUNDED_ENV = "env.id=case_envs:UnboundedAction-v0"
FAST_OVERRIDES = "selfplay.games=32 train.batch_size=32 train.unroll=1 train.learning_rate=0.01 eval.games=0".split()


def evaluate_returns(capsys, run_directory):
    return run_cli_json(capsys, "eval", str(run_directory.path), "--import=case_envs", "--episodes=16")["returns"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (UNBOUNDED_ENV, "env.action_range=[LOW,HIGH]"),
        (f"{UNBOUNDED_ENV} env.action_range=[3,-3]", "env.action_range must be [LOW,HIGH]"),
        (f"{UNBOUNDED_ENV} env.action_range=[3]", "not [3.0]"),
        (f"{UNBOUNDED_ENV} env.action_range=[0,inf]", "two finite numbers"),
        (f"{UNBOUNDED_ENV} env.action_range=[nan,1]", "two finite numbers"),
        (f"{UNBOUNDED_ENV} env.action_range=[a,b]", "env.action_range cannot be"),
        ("env.action_range=[-1,1]", "only for a Box action that lacks a bound"),
        ("env.id=case_envs:JointMask-v0", "joint mask over the 9 combinations"),
        ("env.id=case_envs:HybridAction-v0", "Dict and Tuple actions, such as a hybrid"),
    ],
)
def test_unsupported_actions_are_refused(tmp_path, capsys, overrides, expected):
    assert expected in run_cli_expecting_error(
        capsys, "train", "pendulum", *overrides.split(), f"run.dir={tmp_path}/run"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_unbounded_action_is_learned_within_action_range(tmp_path, capsys):
    overrides = (
        UNBOUNDED_ENV,
        "env.action_range=[-8,12]",
        "env.levels=4",
        "train.steps=200",
        "search.simulations=8",
        "replay.warmup=500",
        "replay.capacity=5000",
    )
    run_directory = train_single_player(tmp_path, *FAST_OVERRIDES, *overrides, preset="pendulum")
    assert "action[0] from -8 to 12 in 4 levels" in capsys.readouterr().err
    actions = muzero.load(run_directory.path).act([0, 1, 2])
    np.testing.assert_allclose(actions[:, 0], [-8, 16 / 3, 12], rtol=1e-6)  # the levels nearest to -8, 5 and 12


def test_a_run_stored_without_action_range_keeps_its_range(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(ControlTask, "check_new_run", lambda self: None)
        train_single_player(tmp_path, UNBOUNDED_ENV, "train.steps=4", "eval.games=0", preset="pendulum")
    capsys.readouterr()
    run_directory, exit_status = runs.resume_run(str(tmp_path), ["train.steps=8"], ["case_envs"])
    assert exit_status == 0 and "action[0] from -3 to 3 in 7 levels" in capsys.readouterr().err
    assert set(evaluate_returns(capsys, run_directory)) <= set(
        -np.abs(np.subtract.outer([-8, 5, 12], range(-3, 4))).ravel()
    )


def test_action_range_supplies_only_missing_bounds():
    largest = np.finfo(np.float32).max
    space = spaces.Box(np.float32([-1, -1, 0, -np.inf, -largest]), np.float32([1, 1, np.inf, 2, largest]))
    assert layout.build_action_field(space, 3, [-10, 20]).describe_ranges().replace(" in 3 levels", "") == (
        "action[0:2] from -1 to 1; action[2] from 0 to 20; action[3] from -10 to 2; action[4] from -10 to 20"
    )
    integer_field = layout.build_action_field(spaces.Box(-np.inf, np.inf, (1,), np.int8), 3, [-2.5, 1000])
    assert (integer_field.lows, integer_field.highs) == ((-2,), (127,))
    with pytest.raises(ValueError, match="leaves no range"):
        layout.build_action_field(space, 3, [5, 20])


def test_discrete_ranges_are_described():
    assert layout.build_action_field(spaces.Discrete(3, start=1), 7).describe_ranges() == "action from 1 to 3"
    assert load_task("go5").spec.action.describe_ranges() == ""


@pytest.mark.parametrize("name", ["NarrowDtype", "ListMask"])
@pytest.mark.slow
def test_multi_discrete_cases_reach_the_best_return(tmp_path, capsys, name):
    run_directory = train_single_player(tmp_path, *FAST_OVERRIDES, f"env.id=case_envs:{name}-v0", "train.steps=100")
    assert evaluate_returns(capsys, run_directory) == [4] * 16


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_actions_have_the_dtype_of_their_space(dtype):
    for space in spaces.MultiDiscrete([[3, 2], [2, 4]], dtype=dtype), spaces.Discrete(48, dtype=dtype):
        field = layout.build_action_field(space, 7)
        actions = layout.to_env_actions(field, np.arange(48))
        assert actions.dtype == dtype and all(action in space for action in actions)
        assert layout.to_action_indices(field, actions, 48).tolist() == list(range(48))


@pytest.mark.parametrize("parts", [([1, 1, 0, 1], [0, 1, 1]), ([1, 0, 1], [0, 1, 1]), ([1, 0], [1, 1])])
def test_every_form_of_a_mask_gives_the_same_legal_actions(parts):
    expected = np.outer(*parts).ravel() > 0
    spec = EnvironmentSpec(
        (), len(expected), action=layout.build_action_field(spaces.MultiDiscrete(list(map(len, parts))), 7)
    )
    arrays = [np.array(part) for part in parts]
    for mask in parts, list(parts), arrays, tuple(arrays), np.concatenate(parts), [*parts[0], *parts[1]]:
        np.testing.assert_equal(layout.build_legal_mask(spec, mask), expected)
        for batch_size in 2, 3:
            np.testing.assert_equal(
                layout.build_legal_mask(spec, [mask] * batch_size, (batch_size,)), [expected] * batch_size
            )
    stacked = tuple(np.tile(part, (2, 1)) for part in parts)
    np.testing.assert_equal(layout.build_legal_mask(spec, stacked, (2,)), [expected] * 2)
    with pytest.raises(ValueError, match="its parts have the shapes"):
        layout.build_legal_mask(spec, [arrays[0][:-1], np.r_[arrays[1], 1]])
