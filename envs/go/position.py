"""An immutable Go position, for the Python API, GTP and game records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from muzero.envs.go.coordinates import COLOUR_NAMES, format_board, format_vertex, parse_vertex
from muzero.envs.go.games import MAX_KOMI, Go, GoSettings
from muzero.envs.go.regions import find_adjacent_points, flood_fill
from muzero.envs.go.rules import BLACK, EMPTY, WHITE
from muzero.envs.go.rulesets import Ruleset
from muzero.errors import UserError

Move = tuple[int, int]  # colour and action


class IllegalMoveError(UserError):
    """A move breaks the rules."""

    move_number: int  # in the position's moves, from 1
    move: str  # its colour and vertex, such as "Black E5"
    reason: str


@dataclass(frozen=True)
class Position:
    """A Go position with its move history. A move returns a new position, so an error changes nothing.

    There is no move limit, and either colour may move at any time.
    """

    size: int = 9
    komi: float = 7.5
    setup: tuple[Move, ...] = ()  # the stones on the initial board
    moves: tuple[Move, ...] = ()
    turn: int | None = None  # the colour to move; by default, the one that did not move last
    rules: Ruleset = Ruleset()
    handicap: int = 0  # the number of handicap stones, for which the rules may compensate White
    prisoners: int = 0  # Black's prisoners minus White's, from before `setup`

    def __post_init__(self) -> None:
        if not isinstance(self.rules, Ruleset):
            raise UserError(f"rules must be a Ruleset, such as Ruleset.named('japanese'), got {self.rules!r}.")
        self.env  # noqa: B018  # replaying the moves validates them

    @cached_property
    def env(self) -> Go:
        """An environment with this one game, which must not be modified.

        It is scored by area, with the komi that gives the same result as `rules`.
        """
        env, played_count = self._replay_moves(self.moves)
        if played_count < len(self.moves):
            raise _build_illegal_move_error(env, played_count + 1, *self.moves[played_count])
        if self.turn:
            env.set_player_to_move(0, self.turn)
        parity_correction = 0.0
        if self.rules.scoring == "territory":
            # The player to move will play one more stone than the opponent with probability 1/2.
            parity_correction = 0.5 if env.to_play[0] == BLACK else -0.5
        komi = min(MAX_KOMI, max(-MAX_KOMI, self._area_komi + parity_correction))
        return env.view_with_settings(replace(env.settings, komi=komi))

    @property
    def _area_komi(self) -> float:
        """The komi under which area scoring gives the score of `rules`.

        A player's territory plus prisoners equals the area, less one point for every stone that the player has played.
        """
        stone_difference = self._played_stone_difference if self.rules.scoring == "territory" else 0
        compensation = self.rules.get_handicap_compensation(self.handicap or self._handicap_move_count)
        return self.komi + compensation + stone_difference

    @property
    def _handicap_move_count(self) -> int:
        """The number of handicap stones that were placed as consecutive moves by Black on an empty board, or 0.

        Some clients and servers send a handicap in that way. If White then also moves twice, it is a problem's setup.
        """
        count = len(list(takewhile(lambda move: move[0] == BLACK and move[1] < self.size**2, self.moves)))
        is_problem = [colour for colour, _ in self.moves[count : count + 2]] == [WHITE, WHITE]
        return 0 if self.setup or count < 2 or is_problem else count

    @property
    def _played_stone_difference(self) -> int:
        """The number of stones that Black has played, minus the number that White has."""
        colours = [colour for colour, action in (*self.setup, *self.moves) if action < self.size**2]
        return colours.count(BLACK) - colours.count(WHITE) - self.prisoners

    def _replay_moves(self, moves: Sequence[Move]) -> tuple[Go, int]:
        """Play `moves` from `setup` until one is illegal, and return the environment and the number played."""
        env = Go(GoSettings(self.size, self.komi), has_move_limit=False, ko=self.rules.ko)
        if self.setup:
            board = np.zeros((self.size, self.size), np.uint8)
            for colour, action in self.setup:
                board.flat[action] = colour
            for colour in BLACK, WHITE:
                stones = board == colour
                if (flood_fill(find_adjacent_points(board == EMPTY), stones) != stones).any():
                    raise UserError("a setup stone has no liberty.")
            env.reset(setup=board)
        return env, env.replay_moves(0, moves)

    @property
    def initial_env_config(self) -> GoSettings:
        """The board size and komi that a network observes at the start of the game.

        Under territory scoring this differs from `env.settings`, since passes change the equivalent komi.
        """
        if self.rules.scoring != "territory" or not self.moves:
            return self.env.settings
        handicap_count = self._handicap_move_count
        first_colour = WHITE if handicap_count else self.moves[0][0]
        return replace(self, moves=self.moves[:handicap_count], turn=first_colour).env.settings

    @property
    def to_play(self) -> int:
        """The colour to move: BLACK or WHITE."""
        return int(self.env.to_play[0])

    @property
    def board(self) -> np.ndarray:
        """A copy of the board, as uint8 [size, size] of EMPTY, BLACK and WHITE with the top row first."""
        return self.env.get_board(0)

    @property
    def over(self) -> bool:
        """Whether the game is done, which is after two consecutive passes."""
        return bool(self.env.get_done_mask()[0])

    def legal_moves(self) -> list[str]:
        """Return the vertices that the player to move may play, with `pass` last."""
        legal_mask = self.env.get_observations()[1][0]
        return [format_vertex(action, self.size) for action in np.flatnonzero(legal_mask).tolist()]

    def play(self, *moves: str | int) -> "Position":
        """Return the position after `moves`, with alternating colours.

        Each move is a vertex such as E5, `pass`, or an action.
        """
        try:
            actions = [parse_vertex(move, self.size) if isinstance(move, str) else int(move) for move in moves]
        except ValueError as error:
            raise UserError(f"{error}.") from error
        return replace(self, moves=self._extend_moves(actions), turn=None if moves else self.turn)

    def undo(self) -> "Position":
        """Return the position before the last move."""
        if not self.moves:
            raise UserError("there is no move to take back.")
        return replace(self, moves=self.moves[:-1], turn=self.moves[-1][0])

    def with_turn(self, colour: int) -> "Position":
        """Return this position with `colour` to move."""
        return self if colour == self.to_play else replace(self, turn=colour)

    def with_stones(self, stones: Iterable[Move] = ()) -> "Position":
        """Return this board, with `stones` added, as a position without a move history. EMPTY removes a stone."""
        board = self.board.ravel()
        prisoners = int((board == BLACK).sum() - (board == WHITE).sum()) - self._played_stone_difference
        for colour, action in stones:
            board[action] = colour
        setup = tuple((int(board[action]), int(action)) for action in np.flatnonzero(board))
        handicap = self.handicap or self._handicap_move_count
        return replace(self, setup=setup, moves=(), turn=self.to_play, prisoners=prisoners, handicap=handicap)

    def with_handicap(self, points: Sequence[int]) -> "Position":
        """Return this position with handicap stones on `points`, which are actions, and White to move."""
        return replace(self.with_stones((BLACK, point) for point in points), turn=WHITE, handicap=len(points))

    def truncate_variation(self, actions: Sequence[int]) -> list[int]:
        """Return the prefix of `actions` that ends before an illegal move, or with a second consecutive pass."""
        legal_count = self._replay_moves(self._extend_moves(actions))[1] - len(self.moves)
        variation = list(actions[:legal_count])
        pass_action = self.size**2
        previous_action = self.moves[-1][1] if self.moves else None
        for index, action in enumerate(variation):
            if action == previous_action == pass_action:
                return variation[: index + 1]
            previous_action = action
        return variation

    def score(self, dead: Iterable[int] = ()) -> float:
        """Return Black's lead under `rules`, after removing the stones on the points `dead`, which are actions."""
        return float(self.with_stones((EMPTY, action) for action in dead).env.get_ownership().sum() - self._area_komi)

    def _extend_moves(self, actions: Sequence[int]) -> tuple[Move, ...]:
        colours = self.to_play, BLACK + WHITE - self.to_play
        return (*self.moves, *((colours[index % 2], action) for index, action in enumerate(actions)))

    def __str__(self) -> str:
        return format_board(self.board)


def _build_illegal_move_error(env: Go, move_number: int, colour: int, action: int) -> IllegalMoveError:
    """Return the error for an `action` that is illegal in the one game of `env`. This overwrites that game."""
    size = env.settings.size
    board = env.get_board(0)
    if not 0 <= action < size**2:
        move = f"action {action}"
        reason = "it is not on the board"
    else:
        move = format_vertex(action, size)
        env.reset(setup=board)  # without its history, so that the ko rule forbids nothing
        if board.flat[action] != EMPTY:
            reason = "the point is taken"
        elif env.replay_moves(0, [(colour, action)]):
            reason = "it repeats an earlier position"
        else:
            reason = "it is suicide"
    error = IllegalMoveError(f"{COLOUR_NAMES[colour]} cannot play {move}: {reason}.")
    error.move_number = move_number
    error.move = f"{COLOUR_NAMES[colour]} {move}"
    error.reason = reason
    return error
