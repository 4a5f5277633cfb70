"""A trained agent refuses environments and arguments that do not match the environment that it was trained on."""

import shlex

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv

import muzero
from helpers import train_single_player
from muzero.build.model_names import find_model
from muzero.envs.gym import GymSettings, atari
from muzero.envs.gym.identity import require_same_env
from muzero.errors import UserError


@pytest.fixture(scope="module")
def tictactoe_agent(tmp_path_factory):
    overrides = "env.id=PettingZoo/tictactoe_v3", "train.steps=4", "eval.games=0"
    return muzero.load(train_single_player(tmp_path_factory.mktemp("tictactoe"), *overrides, preset="game").path, 4)


def test_attach_refuses_another_atari_game_and_other_sticky_actions():
    atari.register_ale_envs()
    agent = muzero.load("pong-muzero", simulations=2)
    with pytest.raises(UserError, match=r"trained on ALE/Pong-v5.*ALE/SpaceInvaders-v5"):
        agent.attach(gymnasium.make("ALE/SpaceInvaders-v5", frameskip=1, repeat_action_probability=0))
    with pytest.raises(UserError, match=r"sticky actions 0, and this environment has 0\.25"):
        agent.attach(gymnasium.make("ALE/Pong-v5", frameskip=1))
    player = agent.attach(gymnasium.make("PongNoFrameskip-v4", difficulty=1))
    player.reset(seed=0)
    assert player.act() in player.action_space


def test_attach_refuses_other_environments_and_accepts_other_arguments_and_wrappers(single_run):
    agent = muzero.load(single_run.path, simulations=2)
    for env, message in (
        (gymnasium.make_vec("CartPole-v1", 2), "vector environment CartPoleVectorEnv"),
        (gymnasium.make_vec("CartPole-v1", 2, "sync"), "vector environment SyncVectorEnv"),
        ("CartPole-v1", "got a str"),
        (gymnasium.make("Acrobot-v1"), "trained on CartPole-v1, and this environment is Acrobot-v1"),
        (AcrobotEnv(), "this environment is AcrobotEnv"),
    ):
        with pytest.raises(UserError, match=message):
            agent.attach(env)
    wrapped = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1", sutton_barto_reward=True))
    for env in wrapped, CartPoleEnv(), agent.new_episode().env:
        player = agent.attach(env)
        player.reset(seed=0)
        assert player.act() in (0, 1)


def test_another_id_of_the_same_class_is_accepted_unless_it_selects_another_game():
    require_same_env(gymnasium.make("FrozenLake8x8-v1"), GymSettings("FrozenLake-v1"))
    minatar = pytest.importorskip("minatar.gym")
    if "MinAtar/Breakout-v1" not in gymnasium.registry:
        minatar.register_envs()
    require_same_env(gymnasium.make("MinAtar/Breakout-v0"), GymSettings("MinAtar/Breakout-v1"))
    with pytest.raises(UserError, match="MinAtar/Asterix-v0"):
        require_same_env(gymnasium.make("MinAtar/Asterix-v0"), GymSettings("MinAtar/Breakout-v0"))


def test_attach_refuses_another_pettingzoo_game(tictactoe_agent):
    import pettingzoo

    with pytest.raises(UserError, match="this environment is connect_four_v3"):
        tictactoe_agent.attach(pettingzoo.make("aec", "classic/connect_four-v3"))
    for env in pettingzoo.make("aec", "classic/tictactoe-v3"), tictactoe_agent.new_episode().env:
        player = tictactoe_agent.attach(env)
        player.reset()
        assert player.act() in range(9)


def test_act_refuses_a_player_or_a_mask_that_is_not_0_or_1(tictactoe_agent):
    legal_mask = np.arange(9) == 4
    observation = {"observation": np.zeros((3, 3, 2), np.int8), "action_mask": legal_mask.astype(np.int8)}
    assert tictactoe_agent.act(observation, to_play=1) == tictactoe_agent.act(observation, legal_mask * 1.0, False) == 4
    for to_play in 7, -1, 0.5, "player_1", [0, 2]:
        with pytest.raises(UserError, match="to_play must hold only 0 and 1"):
            tictactoe_agent.act([observation] * 2, to_play=to_play)
    with pytest.raises(UserError, match="cannot act"):
        tictactoe_agent.act([observation] * 2, to_play=[0, 1, 0])
    for illegal_value in -np.inf, -1e9, np.nan:
        mask = np.where(legal_mask, 0, illegal_value)
        for arguments in (
            (observation, mask),
            (observation, mask.tolist()),
            ([observation | {"action_mask": mask}], None),
        ):
            with pytest.raises(UserError, match="masks must hold only 0 and 1"):
                tictactoe_agent.act(*arguments, to_play=0)


def test_suggested_commands_quote_the_run_directory(tmp_path):
    run_directory = train_single_player(tmp_path / "run", "train.steps=4", "eval.games=0")
    run_directory = type(run_directory)(run_directory.path.rename(tmp_path / "g]o;$(x)"))
    run_directory.model_path.unlink()
    for call, expected in (
        (lambda: find_model(str(run_directory.path)), ["resume", str(run_directory.path)]),
        (run_directory.require_unused, ["resume", str(run_directory.path)]),
        (lambda: find_model("gtp:engine;$(x) -v"), ["match", "gtp:engine;$(x) -v", "AGENT"]),
    ):
        with pytest.raises(UserError) as error:
            call()
        lexer = shlex.shlex(str(error.value).split("`")[1], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        assert list(lexer) == ["muzero", *expected]
