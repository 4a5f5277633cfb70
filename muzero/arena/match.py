"""Batched games between two agents."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.agents import RESIGN, BaseAgent
from muzero.arena.elo import MatchScore
from muzero.envs import FIRST_PLAYER, SECOND_PLAYER, EnvConfig, VectorEnv

DEFAULT_OPENING_MOVES = 2  # random moves, without which most pairs of agents would repeat a few games

_MOVE_STREAM, _OPENING_STREAM = range(2)  # folded into the match's RNG key


class PlayedGame(NamedTuple):
    """The moves and the result of a finished game."""

    moves: tuple[tuple[int, int], ...]  # the (player, action) of each move
    score: float  # the score margin of the player who moved first; infinite after a resignation


class MatchGame(NamedTuple):
    """A game of a match, with the side that the match's first agent played."""

    colour: int  # FIRST_PLAYER or SECOND_PLAYER
    record: PlayedGame

    @property
    def score_margin(self) -> float:
        """The score margin of the match's first agent."""
        return self.record.score if self.colour == FIRST_PLAYER else -self.record.score


def play_match(
    first_agent: BaseAgent,
    second_agent: BaseAgent,
    env_config: EnvConfig,
    game_indices: Sequence[int],
    rng_key: np.ndarray,
    opening: int = 0,
    colour: int | None = None,
    on_finish: Callable[[int], object] = lambda count: None,
) -> list[MatchGame]:
    """Play one game between two agents for each of `game_indices`, and return the games in that order.

    Args:
        first_agent: The agent from whose side results are reported.
        second_agent: Its opponent.
        env_config: The game.
        game_indices: Each game depends only on its index and `rng_key`, so a match can be sharded.
        rng_key: The match's key, uint64 [1].
        opening: The number of random moves at the start of each game.
        colour: The side of `first_agent`, FIRST_PLAYER or SECOND_PLAYER. With None, it moves first in each game with
            an even index, and second from the same opening in the next.
        on_finish: Called after each batched move with the number of games that it ended.
    """
    games: list[MatchGame] = []
    batch_size = min(first_agent.max_envs, second_agent.max_envs)
    for start in range(0, len(game_indices), batch_size):
        batch = np.array(game_indices[start : start + batch_size])
        if colour is None:
            colours = np.where(batch % 2, SECOND_PLAYER, FIRST_PLAYER)
            opening_indices = batch // 2
        else:
            colours = np.full(len(batch), colour)
            opening_indices = batch
        agent_indices = np.stack([colours != FIRST_PLAYER, colours == FIRST_PLAYER], 1).astype(int)
        opening_keys = rng.derive_keys(rng_key, _OPENING_STREAM, opening_indices)
        move_keys = rng.derive_keys(rng_key, _MOVE_STREAM, batch)
        with closing(make_env_with_openings(env_config, opening_keys, opening)) as env:
            records = play_games([first_agent, second_agent], agent_indices, env, move_keys, on_finish)
        games += map(MatchGame, colours.tolist(), records)
    return games


def make_env_with_openings(env_config: EnvConfig, rng_keys: np.ndarray, move_count: int) -> VectorEnv:
    """Return one environment for each of `rng_keys`, reset with its key and advanced by `move_count` random moves."""
    env = env_config.make_vector_env(len(rng_keys))
    env_indices = np.arange(len(rng_keys))
    env.reset(env_indices, rng_keys)
    env.play_random_opening(env_indices, rng_keys, move_count)
    return env


def play_games(
    agents: Sequence[BaseAgent],
    agent_indices: np.ndarray,
    env: VectorEnv,
    rng_keys: np.ndarray,
    on_finish: Callable[[int], object] = lambda count: None,
) -> list[PlayedGame]:
    """Play every game of `env` to its end, then close the agents. Each agent moves in all its games in one batch.

    Args:
        agents: The participants.
        agent_indices: int [num_envs, 2], the index in `agents` of each game's first and second player.
        env: The games, in their starting positions.
        rng_keys: uint64 [num_envs], from which the key of each move is derived.
        on_finish: Called after each batched move with the number of games that it ended.
    """
    all_indices = np.arange(len(env))
    resigned = np.zeros(len(env), bool)
    done = env.get_done_mask(all_indices)
    try:
        while not done.all():
            for agent_index, agent in enumerate(agents):
                agent_to_play = np.where(env.to_play == FIRST_PLAYER, *agent_indices.T)
                env_indices = np.flatnonzero(~done & (agent_to_play == agent_index))
                if not len(env_indices):
                    continue
                move_keys = rng.derive_keys(rng_keys[env_indices], env.move_number[env_indices])
                actions = agent.act(env, env_indices, move_keys).action
                resigned[env_indices] = actions == RESIGN
                is_move = actions != RESIGN
                if is_move.any():
                    env.step(actions[is_move], env_indices[is_move])
                done[env_indices] = resigned[env_indices] | env.get_done_mask(env_indices)
                on_finish(int(done[env_indices].sum()))
    finally:
        for agent in agents:
            agent.close()
    resignation_scores = np.where(env.to_play == FIRST_PLAYER, -np.inf, np.inf)
    scores = np.where(resigned, resignation_scores, env.get_scores(all_indices)).tolist()
    return [PlayedGame(tuple(env.get_move_history(index)), score) for index, score in enumerate(scores)]


def compute_match_score(games: Sequence[MatchGame]) -> MatchScore:
    """Return the wins, losses and draws of the match's first agent."""
    return MatchScore(
        wins=sum(game.score_margin > 0 for game in games),
        losses=sum(game.score_margin < 0 for game in games),
        draws=sum(game.score_margin == 0 for game in games),
        distinct_games=len({(game.colour, game.record.moves) for game in games}),
    )
