"""Gymnasium environments: their observations, Atari preprocessing, snapshots and validation."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from helpers import load_task, make_rng_keys
from muzero.envs import SINGLE_ENV
from muzero.envs.gym import Episode, GymSettings, atari, layout
from muzero.envs.gym.env_checker import check_env
from muzero.envs.gym.make import describe_protocol, make_gym_env, wrap_env
from muzero.errors import UserError

BREAKOUT = GymSettings("ALE/Breakout-v5", frames=2, screen=32, grey=True, life_loss=True, clip_rewards=True)


def make_single_env(settings):
    env = settings.make_vector_env(1)
    env.reset(SINGLE_ENV, make_rng_keys(1))
    return env


@pytest.mark.parametrize(
    ("name", "shape", "kind"),
    [
        ("CartPole-v1", (4,), "float32"),
        ("Blackjack-v1", (45,), "bits"),
        ("MinAtar/Breakout-v1", (10, 10, 4), "bits"),
        ("toy_envs:Discrete-v0", (5,), "bits"),
        ("toy_envs:Mixed-v0", (5,), "float64"),
        ("toy_envs:Grey-v0", (30, 21, 1), "uint8"),
        ("toy_envs:PlanesFirst-v0", (12, 12, 3), "float32"),
    ],
)
def test_observations_become_one_array(name, shape, kind):
    episode = Episode(GymSettings(name, frames=3))
    assert (episode.spec.frame_spec.shape, episode.spec.frame_spec.kind) == (shape, kind)
    assert episode.frames.shape == (3, *shape)


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "PongNoFrameskip-v4", "Pong-v0"])
def test_the_config_and_not_the_id_sets_the_atari_protocol(name):
    episode = Episode(GymSettings(name, frame_skip=3, noops=0, max_frames=30))
    ale = episode.env.unwrapped.ale
    assert ale.getFloat("repeat_action_probability") == 0
    assert episode.spec.actions == 6
    outcomes = [episode.step(0) for _ in range(10)]
    assert ale.getEpisodeFrameNumber() == 30
    assert outcomes[-2:] == [(0, False, False), (0, False, True)]
    assert (
        "frame skip 3, sticky actions 0, up to 0 no-ops, 1 action in 200 random when scoring, at most 30 frames"
        in describe_protocol(episode.settings, episode.env)
    )


@pytest.mark.parametrize("game", ["Pong", "Breakout", "Qbert", "Assault"])
@pytest.mark.parametrize("sticky", [0, 0.25])
@pytest.mark.slow
def test_the_optimized_emulator_matches_ales_own(game, sticky):
    settings = GymSettings(f"ALE/{game}-v5", screen=32, sticky=sticky)
    optimized = make_gym_env(settings)
    reference = wrap_env(gymnasium.make(settings.id, **atari.get_emulator_options(settings)), settings)
    assert type(optimized.unwrapped) is not type(reference.unwrapped)
    for seed in 1, 2:
        np.testing.assert_equal(optimized.reset(seed=seed)[0], reference.reset(seed=seed)[0])
        for action in np.random.default_rng(seed).integers(4, size=120):
            np.testing.assert_equal(optimized.step(action)[:4], reference.step(action)[:4])


def test_centring_rows_leaves_only_what_differs_from_the_background():
    reference, centred = (
        Episode(GymSettings("ALE/Pong-v5", grey=True, centre_rows=enabled)) for enabled in (False, True)
    )
    for _ in range(30):
        reference.step(0)
        centred.step(0)
    background = np.median(reference.frames, axis=2, keepdims=True)
    assert np.array_equal(centred.frames, np.clip(reference.frames - background + 128, 0, 255))
    assert 0 < (centred.frames != 128).mean() < 0.05


def test_a_lost_life_is_terminal_for_learning_but_does_not_end_the_game():
    episode = Episode(BREAKOUT)
    termination_count = 0
    while not episode.over:
        terminated = episode.step(1)[1]
        termination_count += terminated
        assert not terminated or np.array_equal(*episode.frames)
    assert termination_count == 5


def test_clipping_leaves_the_score_raw():
    episode = Episode(GymSettings("toy_envs:Counter-v0", clip_rewards=True))
    assert (episode.step(1), episode.score) == ((1, True, False), 3)


def test_an_episode_does_not_depend_on_the_previous_one():
    episode = Episode(GymSettings("MinAtar/Breakout-v1"))
    runs = []
    for last_action in (1, 2):
        frames = []
        for seed in range(60):
            episode.reset(0)
            for _ in range(3):
                episode.step(last_action)
            episode.reset(seed)
            episode.step(0)
            frames.append(episode.frames)
        runs.append(frames)
    assert np.array_equal(*runs)


@pytest.mark.parametrize(
    "settings", [BREAKOUT, replace(BREAKOUT, grey=False, action_planes=True), GymSettings("CartPole-v1", frames=2)]
)
def test_snapshots_predict_the_real_steps_and_do_not_modify_the_environment(settings):
    env = make_single_env(settings)
    actions = np.array([1, 0] * 4)[:, None]
    snapshots = env.create_snapshots(11)
    snapshots.clone_states(SINGLE_ENV, env, SINGLE_ENV)
    predicted = []
    for slot, action in enumerate(actions):
        snapshots.step_states(
            np.array([slot]), 1 - action, np.array([10])
        )  # stepping a sibling must have no side effect
        predicted.append(snapshots.step_states(np.array([slot]), action, np.array([slot + 1])))
    np.testing.assert_equal([env.step(action, SINGLE_ENV) for action in actions], predicted)


def test_snapshots_do_not_copy_the_random_generator():
    env = make_single_env(GymSettings("toy_envs:Coin-v0"))
    match_count = 0
    snapshots = env.create_snapshots(2)
    check_env(Episode(env.settings), check_copies=True)
    for _ in range(200):
        snapshots.clone_states(SINGLE_ENV, env, SINGLE_ENV)
        match_count += (
            snapshots.step_states(SINGLE_ENV, SINGLE_ENV, SINGLE_ENV + 1).reward[0]
            == env.step(SINGLE_ENV, SINGLE_ENV).reward[0]
        )
    assert 70 < match_count < 130


@pytest.mark.parametrize(
    ("step_result", "message"),
    [
        (([0, 0], np.nan, False, False, {}), "reward of nan"),
        (([0, np.inf], 0, False, False, {}), "not finite"),
        (([0, 0], 0, False, False, {"action_mask": [0, 0, 0]}), "must allow one"),
        (([0, 0], 0, False, False, {"action_mask": [1, 1]}), "each of the 3 actions"),
    ],
)
def test_an_invalid_step_result_is_reported(monkeypatch, step_result, message):
    episode = Episode(GymSettings("toy_envs:Counter-v0"))
    monkeypatch.setattr(type(episode.env.unwrapped), "step", lambda self, action: step_result)
    with pytest.raises(UserError, match=message):
        episode.step(1)


def test_steps_match_the_plain_gymnasium_environment():
    episode = Episode(GymSettings("Acrobot-v1", max_steps=5))
    reference = gymnasium.make("Acrobot-v1", max_episode_steps=5)
    episode.reset(7)
    reference.reset(seed=7)
    for action in (0, 2, 1, 1, 0):
        observation, *outcome, _ = reference.step(action)
        assert list(episode.step(action)) == outcome
        assert np.array_equal(episode.frames[0], observation)


def test_an_additive_mask_is_refused_and_not_inverted():
    spec = load_task("cartpole").spec
    assert layout.build_legal_mask(spec, [1.0, 0.0]).tolist() == [True, False]
    with pytest.raises(ValueError, match="holds -inf"):
        layout.build_legal_mask(spec, [0, -np.inf])
