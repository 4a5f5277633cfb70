"""Conversion of SGF records to trajectories for offline training."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muzero import replay
from muzero.envs.go import BLACK, Go, GoSettings
from muzero.envs.go.batched import compute_terminal_reward
from muzero.envs.go.counting import sample_final_ownership
from muzero.envs.go.position import IllegalMoveError, Position
from muzero.errors import UserError
from muzero.records import ReadFailure, SgfRecord, read_games
from muzero.records.result import parse_result
from muzero.sources.offline import RejectionLog

_PLAYOUT_COUNT = 8  # from the final position of a game, to estimate its ownership target


class _RecordedGame(NamedTuple):
    setup: np.ndarray  # the initial board
    moves: np.ndarray  # int16 [moves, 2]: colours and actions
    komi: float  # for area scoring
    winner: int  # 1 for Black, -1 for White and 0 for a draw


def convert_records[T](
    path: Path, size: int, convert: Callable[[SgfRecord], T], rejections: RejectionLog
) -> Iterator[T]:
    """Yield `convert(record)` for each record at `path` whose board has side `size`.

    Unreadable records, those of another size, and those for which `convert` raises `UserError` go to `rejections`.
    """
    for game in read_games(path):
        if isinstance(game, ReadFailure):
            rejections.add_rejection(game.file, game.cause)
            continue
        try:
            record_size = game.record.size
            if record_size != size:
                raise UserError(f"the board is {record_size}x{record_size}, and this run's size is {size}")
            yield convert(game.record)
        except UserError as error:
            cause = "a move is illegal" if isinstance(error, IllegalMoveError) else str(error)
            rejections.add_rejection(f"{game.file} game {game.number}", cause)


class GoArchive:
    """The `OfflineDataset` of the SGF records at `path` that can be trained on with `env_config`."""

    def __init__(self, path: Path, env_config: GoSettings) -> None:
        self._env_config = env_config
        self.rejections = RejectionLog()
        self._games = list(convert_records(path, env_config.size, self._convert_record, self.rejections))

    def __len__(self) -> int:
        return len(self._games)

    def _convert_record(self, record: SgfRecord) -> _RecordedGame:
        """Return the game in `record`, or raise `UserError` with the reason why it cannot be trained on."""
        env_config = self._env_config
        moves = np.array(record.moves, np.int16).reshape(-1, 2)
        result = parse_result(record.result)
        if not result:  # a win on time, for example, is no value target for the position
            raise UserError("the result is unknown, or was not decided on the board")
        if not (moves[:, 1] < env_config.num_points).any():
            raise UserError("no stone was played")
        if any(record.setups.keys() - {0}) or (np.diff(moves[:, 0]) == 0).any():
            raise UserError("the players do not take turns")
        if record.komi_conflict:
            raise UserError("the komi (KM) contradicts the result (RE)")
        if record.komi is None:
            raise UserError("the komi (KM) is missing")
        initial_position = record.get_position(0)
        komi = initial_position.env.settings.komi
        if not env_config.supports_komi(komi):
            raise UserError(f"the komi is too far from {env_config.komi:g}")
        # This raises if a move is illegal under the rules of training.
        Position(env_config.size, setup=initial_position.setup, moves=record.moves)
        return _RecordedGame(initial_position.board, moves, komi, result.winner)

    def get_trajectory(self, index: int) -> np.ndarray:
        """Return the transitions of game `index`, with each played move as the policy target.

        Humans pass with dead stones on the board. The agent must capture them first, so such final passes are dropped.
        """
        env_config = self._env_config
        setup, moves, komi, winner = self._games[index]
        move_count = len(moves)
        env = Go(env_config, move_count + 1, has_move_limit=False)  # game k holds the position after k moves
        env.reset(setup=setup)
        env.states["extra_komi"] = komi - env_config.komi
        env.set_player_to_move(0, int(moves[0, 0]))
        for move_number in range(1, move_count + 1):
            env.replay_moves(move_number, moves[:move_number])
        ownership = sample_final_ownership(env.get_board(move_count), _PLAYOUT_COUNT).mean(0)
        has_dead_stones = (np.abs(ownership - env.get_ownership(np.array([move_count]))[0]) > 1).any()
        if has_dead_stones:
            move_count = int(np.flatnonzero(moves[:, 1] < env_config.num_points)[-1]) + 1
        player_signs = np.where(moves[:move_count, 0] == BLACK, 1, -1)
        is_last = np.arange(move_count) == move_count - 1
        black_lead = winner * max(0.5, winner * float(ownership.sum() - komi))
        black_reward = compute_terminal_reward(black_lead, env_config.size, env_config.score_weight)
        return replay.make_transitions(
            env_config.spec,
            *env.get_observations(np.arange(move_count)),
            action=moves[:move_count, 1],
            policy=np.arange(env_config.num_actions) == moves[:move_count, 1:],
            reward=is_last * player_signs * black_reward,
            discount=np.where(is_last, 0, -1),
            ownership=np.round(player_signs[:, None] * ownership * replay.OWNERSHIP_SCALE),
        )
