"""The contract that every `VectorEnv` must satisfy."""

from contextlib import closing

import numpy as np
import pytest

from helpers import load_task, make_rng_keys
from muzero import rng
from muzero.envs import FIRST_PLAYER, SECOND_PLAYER

TASK_ARGUMENTS = {
    "go": "go5 env.size=3",
    "control": "cartpole env.frames=2 env.max_steps=14",
    "masked-dict": "cartpole env.id=odd_envs:Jobs-v0",
    "continuous": "pendulum env.max_steps=5",
    "atari": "atari-small env.max_steps=9 env.screen=16",
    "gymnasium-game": "game env.id=odd_envs:TicTacToe-v0",
    "two-moves-in-a-row": "game env.id=toy_envs:Chips-v0 env.kwargs.names=[1,-1]",
    "pettingzoo": "game env.id=PettingZoo/connect_four_v3",
    "pettingzoo-module": "game env.id=pettingzoo.classic.tictactoe.tictactoe:env",
    "openspiel": "game env.id=OpenSpiel/dots_and_boxes env.frames=2",
    "openspiel-python": "game env.id=OpenSpiel/python_tic_tac_toe",
}
ALL_ENVS = np.arange(3)


@pytest.fixture(params=TASK_ARGUMENTS)
def env_config(request):
    return load_task(*TASK_ARGUMENTS[request.param].split()).env_config


def generate_random_actions(env):
    """Yield the indices of the unfinished environments and a legal action for each, until all are done."""
    while not env.get_done_mask(ALL_ENVS).all():
        env_indices = ALL_ENVS[~env.get_done_mask(ALL_ENVS)]
        rng_keys = rng.derive_keys(env_indices, env.move_number[env_indices])
        yield env_indices, env.spec.action_space.sample_actions(rng_keys, env.get_observations(env_indices)[1])


def test_steps_snapshots_and_scores_agree(env_config):
    with closing(env_config.make_vector_env(3)) as env:
        env.reset(ALL_ENVS, make_rng_keys(3))
        spec = env.spec
        snapshots = env.create_snapshots(6)
        score_margins = np.zeros(3)
        assert (env.to_play == FIRST_PLAYER).all() and not env.move_number.any()
        for env_indices, actions in generate_random_actions(env):
            observation, legal_mask = env.get_observations(env_indices)
            players = env.to_play[env_indices]
            assert (observation.shape, observation.dtype) == ((len(env_indices), *spec.observation_shape), spec.dtype)
            assert (legal_mask.shape, legal_mask.dtype) == ((len(env_indices), spec.actions), bool)
            assert env.format_action(env_indices[0], actions[0]) and env.render_text(env_indices[0])
            snapshots.clone_states(env_indices, env, env_indices)
            predicted = snapshots.step_states(env_indices, actions, env_indices + 3)
            np.testing.assert_equal(env.get_observations(env_indices), (observation, legal_mask))
            step = env.step(actions, env_indices)
            is_running = ~env.get_done_mask(env_indices)
            np.testing.assert_equal([part[is_running] for part in predicted], [part[is_running] for part in step])
            np.testing.assert_equal(predicted[2:4], step[2:4])
            np.testing.assert_equal(step[:2], env.get_observations(env_indices))
            assert np.array_equal(~is_running, step.terminated | step.truncated)
            expected = np.where(env.to_play[env_indices] == players, np.float32(spec.discount), -1)
            assert np.array_equal(step.discount[~step.terminated], expected[~step.terminated])
            assert [env.get_move_history(index)[-1] for index in env_indices] == list(
                zip(players, actions, strict=True)
            )
            score_margins[env_indices] += np.where(players == FIRST_PLAYER, 1, -1) * step.reward
        assert np.array_equal(np.sign(env.get_scores(ALL_ENVS)), np.sign(score_margins))
        expected_players = {FIRST_PLAYER, SECOND_PLAYER} if spec.players == 2 else {FIRST_PLAYER}
        assert {player for player, _ in env.get_move_history(0)} == expected_players
        assert env.get_ownership(ALL_ENVS).shape == (3, spec.num_ownership_points)


def test_restored_environments_continue_like_the_originals(env_config):
    with closing(env_config.make_vector_env(3)) as env, closing(env_config.make_vector_env(3)) as restored_env:
        env.reset(ALL_ENVS, make_rng_keys(3))
        env.play_random_opening(ALL_ENVS, make_rng_keys(3, 1), ALL_ENVS)
        assert env.move_number.tolist() == [0, 1, 2]
        assert not len(restored_env.load_state_dict(env.state_dict()))
        for env_indices, actions in generate_random_actions(env):
            np.testing.assert_equal(restored_env.to_play, env.to_play)
            np.testing.assert_equal(restored_env.step(actions, env_indices), env.step(actions, env_indices))
