"""Two-player games that search cannot play are refused before training, and valid games are not."""

import random
import threading
from typing import ClassVar

import gymnasium
import pytest
from gymnasium import spaces

import case_envs
import odd_envs
from helpers import load_task, run_cli_expecting_error, train_single_player
from muzero.build import runs
from muzero.errors import UserError
from muzero.tasks.gym import GamesTask


class TurnBasedGame(gymnasium.Env):
    """Base class: the players alternate for `length` moves, and `get_reward` gives the reward of the last move."""

    observation_space, action_space, length = spaces.Discrete(1000), spaces.Discrete(3), 2

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.moves, self.cards = [], self.np_random.integers(3, size=2).tolist()
        return self.get_observation(), {"to_play": 0}

    def step(self, action):
        self.moves.append(action)
        done = len(self.moves) == self.length
        return self.get_observation(), self.get_reward() if done else 0, done, False, {"to_play": len(self.moves) % 2}

    def get_observation(self):
        return len(self.moves)


class LateHiddenMove(TurnBasedGame):
    """Four open moves, then rock-paper-scissors."""

    length = 6

    def get_observation(self):
        return 81 * len(self.moves) + sum(move * 3**index for index, move in enumerate(self.moves[:4]))

    def get_reward(self):
        return (0, 1, -1)[(self.moves[5] - self.moves[4]) % 3]


class NoisyHiddenMove(TurnBasedGame):
    def get_reward(self):
        return (0, 1, -1)[(self.moves[1] - self.moves[0]) % 3] + self.np_random.normal(scale=3)


class FactoredHiddenMove(TurnBasedGame):
    action_space = spaces.Box(0, 1, (2,))

    def get_reward(self):
        return float(self.moves[1][0] - self.moves[0][0])


class PrivateCard(TurnBasedGame):
    """Each player sees one card, and the second must guess the first's."""

    def get_observation(self):
        return self.cards[len(self.moves) % 2]

    def get_reward(self):
        return 1 if self.moves[1] == self.cards[0] else -1


class FaceDownCard(PrivateCard):
    """Nobody sees the card."""

    def get_observation(self):
        return len(self.moves)


class UnequalDraws(TurnBasedGame):
    """Valid: the first move has no effect, except on how many random numbers are drawn."""

    def get_reward(self):
        return self.np_random.choice([-1, 1], size=1 + self.moves[0])[-1]


class GlobalGenerator(TurnBasedGame):
    """Valid: chance comes from a generator that copies do not control."""

    generator = random.Random(0)

    def get_reward(self):
        return self.generator.choice([-1, 1])


class UnpicklableGame(odd_envs.TicTacToe):
    def __init__(self):
        self.lock = threading.Lock()


class Misere(case_envs.FixedSideReward):
    """Valid: whoever takes the last item loses."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, -abs(reward), *rest


class FixedSideBoard(odd_envs.TicTacToe):
    """The reward is that of one side, less a step penalty."""

    def __init__(self, rewarded_side=1, penalty=0.0):
        self.rewarded_side, self.penalty = rewarded_side, penalty

    def step(self, action):
        sign = self.side * self.rewarded_side
        observation, reward, done, *rest = super().step(action)
        return observation, sign * reward - self.penalty * (not done), done, *rest


class DeclaredRewardToMover(case_envs.FixedSideReward):
    metadata: ClassVar = {"muzero.reward_to_mover": True}


class NamedCardGame(odd_envs.TicTacToe):
    metadata: ClassVar = {"name": "texas_holdem_v4"}


class Payoffs(case_envs.SharedReward):
    """After four turns, the players get `payoffs[action]` for the last action. Each earlier turn costs `penalty`."""

    def __init__(self, payoffs, penalty=0):
        super().__init__()
        self.payoffs, self.penalty = payoffs, penalty

    def step(self, action):
        super().step(action)
        rewards = self.payoffs[action] if self.turn == 4 else [-self.penalty * int(action)] * 2
        self.rewards = dict(zip(self.agents, rewards, strict=True))


def check_game(arguments):
    """Run the checks of a new run. `arguments` is an env.id, in which HERE means this module, and more overrides."""
    load_task("game", *f"env.id={arguments}".replace("HERE", __name__).split()).check_new_run()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("env.id=PettingZoo/rps_v2 algorithm=alphazero", "has hidden information"),
        ("env.id=case_envs:HiddenChoice-v0", "has hidden information"),
        ("env.id=case_envs:SharedReward", "is cooperative"),
        ("env.id=case_envs:FixedSideReward-v0", "from one fixed side"),
        (
            "env.id=case_envs:ThreePlayers-v0 task=games",
            'three players: info["to_play"] named (0, 1, 2). At most two players',
        ),
    ],
)
def test_train_refuses_an_unplayable_game_and_leaves_no_run_directory(tmp_path, capsys, arguments, expected):
    assert expected in run_cli_expecting_error(capsys, "train", "game", *arguments.split(), f"run.dir={tmp_path}/run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("HERE:LateHiddenMove", "the opponent of player 0 gets the same observation"),
        ("HERE:NoisyHiddenMove", "gets the same observation"),
        ("HERE:FactoredHiddenMove", "gets the same observation"),
        ("PettingZoo/rps_v2 env.frames=3 env.kwargs.num_actions=5", "gets the same observation"),
        ("HERE:PrivateCard", "only the opponent of player 1 observes"),
        ("HERE:FaceDownCard algorithm=alphazero", "neither player observes"),
        ("HERE:NamedCardGame", "cannot see all cards"),
        ("HERE:FixedSideBoard", "from one fixed side"),
        ("HERE:FixedSideBoard env.kwargs.rewarded_side=-1 env.kwargs.penalty=0.01", "from one fixed side"),
        ("HERE:Payoffs env.kwargs.payoffs=[[1,1],[0,0],[0,0]]", "is cooperative"),
        ("HERE:Payoffs env.kwargs.payoffs=[[3,3],[0,5],[1,1]]", "were 3 and 3 in one random episode, and 1 and 1"),
    ],
)
def test_variants_of_each_defect_are_refused(arguments, expected):
    with pytest.raises(UserError, match=expected):
        check_game(arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        "odd_envs:TicTacToe-v0 algorithm=alphazero",
        "toy_envs:Chips-v0 algorithm=alphazero env.kwargs.names=[1,-1]",
        "PettingZoo/tictactoe_v3 algorithm=alphazero",
        "PettingZoo/connect_four_v3 env.max_steps=5",
        "PettingZoo/go_v6 env.kwargs.board_size=3 algorithm=alphazero",
        "OpenSpiel/backgammon",
        "HERE:FaceDownCard",
        "HERE:UnequalDraws algorithm=alphazero",
        "HERE:GlobalGenerator",
        "HERE:UnpicklableGame",
        "HERE:Misere",
        "HERE:DeclaredRewardToMover",
        "HERE:Payoffs env.kwargs.payoffs=[[1,0],[0,1],[0.5,0.5]]",
        "HERE:Payoffs env.kwargs.payoffs=[[1,0],[0,1],[0,0]]",
        "HERE:Payoffs env.kwargs.payoffs=[[1,-1],[-1,1],[0,0]] env.kwargs.penalty=0.01",
    ],
)
@pytest.mark.slow
def test_valid_games_are_accepted(arguments):
    try:
        check_game(arguments)
    except UserError as error:
        pytest.fail(f"a valid game was refused: {error}")


def test_a_run_that_started_without_the_checks_still_resumes(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(GamesTask, "check_new_run", lambda self: None)
        train_single_player(
            tmp_path, "env.id=case_envs:HiddenChoice-v0", "train.steps=4", "eval.games=0", preset="game"
        )
    outcome = runs.resume_run(str(tmp_path), ["train.steps=8"], ["case_envs"])
    assert (outcome.exit_status, outcome.run_directory.checkpoints.find_latest().step) == (0, 8)
