"""Gumbel and PUCT search over small synthetic models."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import PathModel, make_random_evaluator, make_rng_keys, run_path_search
from muzero.errors import MuZeroError
from muzero.search import Search, SearchRoots, SearchSettings
from reference.mcts import compute_puct_visits

for_gumbel_and_puct = pytest.mark.parametrize("policy", ["gumbel", "puct"])
WINNING_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def evaluate_tic_tac_toe(root, path):
    moves = (*root, *path)
    has_won = any(set(line) <= set(moves[::-2]) for line in WINNING_LINES)
    return [-np.inf if cell in moves else 0 for cell in range(9)], 0, has_won, 0 if has_won or len(moves) == 9 else -1


@for_gumbel_and_puct
@pytest.mark.parametrize("leaves", [1, 8])
@pytest.mark.parametrize(
    ("moves", "expected_action"),
    [((0, 3, 1, 4), 2), ((0, 3, 1, 4, 8), 5), ((0, 4, 8, 1), 7), ((0, 4, 1), 2)],
    ids=["x-wins", "o-wins", "x-blocks", "o-blocks"],
)
def test_selects_an_immediate_win_and_blocks_an_immediate_loss(policy, leaves, moves, expected_action):
    legal_action_mask = [cell not in moves for cell in range(9)]
    result = run_path_search(
        evaluate_tic_tac_toe, legal_action_mask, [moves], policy=policy, simulations=400, leaves=leaves
    )
    assert (result.action[0], result.policy[0].argmax(), result.visits.sum()) == (expected_action, expected_action, 400)


@for_gumbel_and_puct
@pytest.mark.parametrize("simulations", [8, 200])
@pytest.mark.parametrize("is_terminal_known", [True, False], ids=["rules", "learned"])
def test_winning_terminal_move_has_q_of_one_at_any_depth(policy, simulations, is_terminal_known):
    def evaluate_path(root, path):
        if path[:1] != (0,):
            return [0, 0], 0, 0, -1
        return ([0, 0], 0.3, 1, 0) if is_terminal_known else ([0, 0], (-1) ** len(path), 0, -1)

    result = run_path_search(evaluate_path, [1, 1], policy=policy, simulations=simulations)
    assert (result.action[0], result.q[0, 0]) == (0, 1)


@pytest.mark.parametrize("optimistic", [False, True])
@given(seed=st.integers(0, 2**32), num_actions=st.integers(2, 12), discount=st.sampled_from([-1.0, 0.5]))
def test_puct_matches_the_reference_implementation(optimistic, seed, num_actions, discount):
    model = make_random_evaluator(num_actions, discount=discount)
    settings = {"simulations": 60, "optimistic": optimistic}
    result = run_path_search(model, [1] * num_actions, [seed], policy="puct", value_bound=0, **settings)
    assert result.visits[0].tolist() == compute_puct_visits(functools.partial(model, seed), **settings)


@pytest.mark.parametrize("optimistic", [False, True])
def test_only_optimistic_puct_finds_a_win_with_a_low_prior(optimistic):
    def evaluate_path(root, path):
        return [0, 0, -3], 0, path == (2,), 0 if path == (2,) else -1

    result = run_path_search(evaluate_path, [1] * 3, policy="puct", simulations=100, optimistic=optimistic)
    assert (result.action[0] == 2) == optimistic


@for_gumbel_and_puct
def test_scaling_rewards_and_values_leaves_visits_unchanged(policy):
    settings = {"policy": policy, "simulations": 40, "value_bound": 0, "min_scale": 0, "min_range": 1e-8}
    unscaled_result, scaled_result = (
        run_path_search(make_random_evaluator(6, scale, 0.9), np.ones((8, 6)), **settings) for scale in (1, 100)
    )
    assert np.array_equal(unscaled_result.visits, scaled_result.visits)


@for_gumbel_and_puct
def test_equal_values_give_finite_results(policy):
    settings = {"policy": policy, "simulations": 12, "value_bound": 0, "min_range": 1e-8}
    result = run_path_search(lambda *_: ([0] * 3, 0, 0, -1), [1] * 3, **settings)
    assert all(np.isfinite(field).all() for field in result)
    assert result.visits.sum() == 12


@for_gumbel_and_puct
def test_first_simulation_visits_the_highest_prior(policy):
    result = run_path_search(lambda *_: (np.log([0.1, 0.1, 0.8]), 0, 0, -1), [1] * 3, policy=policy, simulations=1)
    assert result.visits.tolist() == [[0, 0, 1]]


@for_gumbel_and_puct
def test_result_is_independent_of_batch_composition_and_order(policy):
    def search_visits(roots):
        legal_action_mask = np.ones((len(roots), 10))
        return run_path_search(
            make_random_evaluator(10), legal_action_mask, roots, make_rng_keys(64)[roots], policy=policy
        ).visits

    order = np.random.default_rng(0).permutation(64)
    batch_visits = search_visits(np.arange(64))
    assert np.array_equal(search_visits(order), batch_visits[order])
    assert np.array_equal(search_visits(np.array([37])), batch_visits[[37]])


def test_gumbel_policy_target_completes_q_with_the_mixed_value():
    def evaluate_path(root, path):
        return [0, 0, 0], {(): 0.2, (0,): 0.5, (1,): -0.5}[path[:1]], 0, 1

    result = run_path_search(
        evaluate_path, [1] * 3, simulations=3, candidates=2, c_scale=0.1, min_scale=0, min_range=1e-8
    )
    assert result.visits.tolist() == [[2, 1, 0]]
    assert result.q[0] == pytest.approx([0.5, -0.5, 0.05])
    assert result.policy[0] == pytest.approx([0.90757, 0.00501, 0.08742], abs=1e-5)


@pytest.mark.parametrize(("value_gap", "scale"), [(1.0, 0.25), (0.1, 1.0), (0.01, 0.1 / 0.03)])
def test_sigma_scale_grows_as_the_q_range_shrinks(value_gap, scale):
    result = run_path_search(lambda _, path: ([0, 0], value_gap * (path == (0,)), 0, 1), [1, 1], simulations=2)
    assert np.log(result.policy[0, 0] / result.policy[0, 1]) == pytest.approx(51 * scale * value_gap, rel=1e-4)


@pytest.mark.parametrize(
    ("candidates", "simulations", "expected"),
    [(16, 16, [1] * 16), (4, 16, [6, 6, 2, 2]), (16, 32, [4] * 4 + [2] * 4 + [1] * 8), (1, 5, [5])],
)
@pytest.mark.parametrize("leaves", [1, 16])
def test_sequential_halving_visit_counts(candidates, simulations, expected, leaves):
    result = run_path_search(
        make_random_evaluator(20), [1] * 20, candidates=candidates, simulations=simulations, leaves=leaves
    )
    assert sorted(result.visits[result.visits > 0], reverse=True) == expected


@for_gumbel_and_puct
@pytest.mark.parametrize("legal_count", [1, 2, 3])
def test_illegal_actions_get_no_visits_or_probability_despite_high_logits(policy, legal_count):
    legal_action_mask = np.arange(20) >= 20 - legal_count

    def evaluate_path(root, path):
        return np.where(legal_action_mask, -100, 100), 0.1, 0, -1

    result = run_path_search(evaluate_path, legal_action_mask, noise=make_rng_keys(1), policy=policy, candidates=16)
    assert legal_action_mask[result.action[0]]
    assert not (
        result.policy[0, ~legal_action_mask].any()
        or result.visits[0, ~legal_action_mask].any()
        or result.prior[0, ~legal_action_mask].any()
    )
    assert result.policy.sum() == pytest.approx(1)


def test_gumbel_noise_samples_the_prior():
    prior = [0.1, 0.2, 0.7]
    result = run_path_search(
        lambda *_: (np.log(prior), 0, 0, -1), np.ones((4000, 3)), noise=make_rng_keys(4000), simulations=1
    )
    assert np.bincount(result.action) / 4000 == pytest.approx(prior, abs=0.025)


def test_dirichlet_noise_varies_puct_visit_counts():
    run_search = functools.partial(run_path_search, make_random_evaluator(9), np.ones((16, 9)), [0] * 16, policy="puct")
    assert len(np.unique(run_search(None).visits, axis=0)) == 1
    assert len(np.unique(run_search(make_rng_keys(16)).visits, axis=0)) > 4


@for_gumbel_and_puct
def test_leaf_batching_fills_a_batch_from_one_root(policy):
    model = PathModel(make_random_evaluator(30))
    search = Search(SearchSettings(policy=policy, simulations=128, leaves=8, candidates=16), model, 1, 30)
    assert search.run(SearchRoots([0], np.ones((1, 30), bool))).visits.sum() == sum(model.batch_sizes) == 128
    assert max(model.batch_sizes) == 8
    assert len(model.batch_sizes) < 50


@for_gumbel_and_puct
def test_search_ends_early_when_should_stop_returns_true(policy):
    model = PathModel(make_random_evaluator(5))
    search = Search(SearchSettings(policy=policy, simulations=100), model, 1, 5)
    result = search.run(SearchRoots([0], np.ones((1, 5), bool)), should_stop=lambda: len(model.batch_sizes) == 3)
    assert result.visits.sum() == 3
    assert result.visits[0, result.action[0]] > 0


@for_gumbel_and_puct
def test_invalid_model_output_raises_an_error(policy):
    with pytest.raises(MuZeroError, match="not finite"):
        run_path_search(lambda _, path: ([0, 0], np.nan if path else 0, 0, -1), [1, 1], policy=policy)
    with pytest.raises(ValueError, match="3 actions"):
        run_path_search(lambda *_: ([0, 0], 0, 0, -1), [1, 1, 1], policy=policy)


@pytest.mark.parametrize(("prior_range", "expected"), [(None, 0), (4, 1)])
def test_prior_range_lets_search_override_a_confident_wrong_policy(prior_range, expected):
    def evaluate_path(root, path):
        return [30, 0, 99], 0, float(path == (1,)), 0

    result = run_path_search(evaluate_path, [1, 1, 0], simulations=2, min_scale=0, prior_range=prior_range)
    assert (result.action[0], result.policy[0, 2]) == (expected, 0)


def test_explore_scale_applies_only_to_searches_with_noise():
    def compute_log_odds(rng_keys, **settings):
        model = PathModel(lambda root, path: ([0, 0], 0, 0.1 * (path == (0,)), 0 if path else 1))
        search = Search(SearchSettings(simulations=2, **settings), model, 1, 2)
        policy = search.run(SearchRoots(np.zeros(1), np.ones((1, 2), bool)), rng_keys).policy[0]
        return np.log(policy[0] / policy[1])

    assert (
        compute_log_odds(None, explore_scale=0.5)
        == compute_log_odds(None)
        == compute_log_odds(make_rng_keys(1))
        == pytest.approx(51 * 0.1, rel=1e-4)
    )
    assert compute_log_odds(make_rng_keys(1), explore_scale=0.5) == pytest.approx(51 * 0.1 / 2, rel=1e-4)
