"""Gumbel search against DeepMind's mctx, on the same model and the same noise."""

import functools

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

from helpers import make_rng_keys, run_path_search
from muzero.search import gumbel

ROOT_COUNT, ACTION_COUNT, STATE_COUNT = 32, 20, 997


@pytest.mark.parametrize(
    ("simulations", "candidates", "discount", "rescale"),
    [(16, 8, -1, False), (50, 16, -1, True), (120, 4, 0.9, True)],
)
@pytest.mark.slow
def test_visits_actions_and_policy_targets_match_mctx(simulations, candidates, discount, rescale, monkeypatch):
    generator = np.random.default_rng(simulations)
    successors = generator.integers(STATE_COUNT, size=(STATE_COUNT, ACTION_COUNT))
    logits = generator.normal(size=(STATE_COUNT, ACTION_COUNT)).astype(np.float32)
    values, rewards = generator.uniform(-0.5, 0.5, (2, STATE_COUNT)).astype(np.float32)
    legal_action_mask = generator.random((ROOT_COUNT, ACTION_COUNT)) < np.linspace(0, 1, ROOT_COUNT)[:, None]
    legal_action_mask[:, 3] = True
    noise = np.zeros((ROOT_COUNT, ACTION_COUNT), np.float32)
    for row, key in zip(noise, make_rng_keys(ROOT_COUNT), strict=True):
        gumbel.add_gumbel_noise(row, key)

    def evaluate_path(root, path):
        state = functools.reduce(lambda state, action: successors[state, action], path, root)
        return logits[state], values[state], rewards[state], discount

    sigma_settings = (
        {"c_scale": 0.1, "min_scale": 0, "min_range": 1e-8} if rescale else {"c_scale": 0, "min_scale": 0.25}
    )
    result = run_path_search(
        evaluate_path,
        legal_action_mask,
        noise=make_rng_keys(ROOT_COUNT),
        simulations=simulations,
        candidates=candidates,
        **sigma_settings,
    )

    def run_recurrent_inference(params, key, action, state):
        state = jnp.asarray(successors)[state, action]
        reward, prior_logits, value = (jnp.asarray(table)[state] for table in (rewards, logits, values))
        discounts = jnp.full(ROOT_COUNT, discount, jnp.float32)
        return mctx.RecurrentFnOutput(reward=reward, discount=discounts, prior_logits=prior_logits, value=value), state

    monkeypatch.setattr(jax.random, "gumbel", lambda *args, **kwargs: jnp.asarray(noise))
    expected = mctx.gumbel_muzero_policy(
        None,
        jax.random.key(0),
        mctx.RootFnOutput(
            prior_logits=logits[:ROOT_COUNT], value=values[:ROOT_COUNT], embedding=jnp.arange(ROOT_COUNT)
        ),
        run_recurrent_inference,
        simulations,
        invalid_actions=jnp.asarray(~legal_action_mask),
        max_num_considered_actions=candidates,
        qtransform=functools.partial(
            mctx.qtransform_completed_by_mix_value,
            value_scale=0.1 if rescale else 0.25,
            rescale_values=rescale,
        ),
    )
    np.testing.assert_array_equal(result.visits, expected.search_tree.summary().visit_counts)
    np.testing.assert_array_equal(result.action, expected.action)
    np.testing.assert_allclose(result.policy, expected.action_weights, atol=2e-5)
