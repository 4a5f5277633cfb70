"""Time controls: a player's remaining time, and the time budget of a move."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from muzero.gtp import parsing

TIME_CONTROLS = "none", "absolute", "byoyomi", "canadian", "fischer", "fischer-capped"

_LAG_SECONDS = 0.15  # reserved in each move for the client and the network
_MIN_REMAINING_MOVES = 12  # the remaining main time is divided by at least this number


@dataclass(frozen=True)
class GameClock:
    """A player's clock: main time, then overtime of `period_seconds` for every `stones_per_period` moves.

    Japanese byo-yomi has one stone in each period.
    """

    seconds_left: float  # of main time, or in overtime of the current period
    period_seconds: float = 0
    stones_per_period: int = 0  # 0 if there is no overtime
    stones_left: int = 0  # in the current period; 0 in main time
    is_japanese: bool = False
    increment: float = 0  # Fischer increment: seconds that are added to the main time after each move
    main_time_limit: float = math.inf  # increments do not raise the main time above this
    move_time_limit: float = math.inf

    def with_time_left(self, seconds: float, stones: int) -> "GameClock":
        """Return this clock set to the arguments of GTP's `time_left`.

        In Japanese byo-yomi, `stones` counts periods. It is capped at 1, so that no period is used up on purpose.
        """
        return replace(self, seconds_left=seconds, stones_left=min(stones, 1) if self.is_japanese else stones)

    def compute_move_budget(self, empty_point_count: int) -> float:
        """Return the seconds that the next move may take. `empty_point_count` estimates the length of the game."""
        if self.stones_left:
            budget = self.seconds_left / self.stones_left
        else:
            remaining_move_count = max(_MIN_REMAINING_MOVES, empty_point_count / 2)
            budget = self.seconds_left / remaining_move_count + self.period_seconds / max(1, self.stones_per_period)
        if self.increment:  # it is added only after the move
            budget = min(budget + self.increment, self.seconds_left)
        budget = min(budget, self.move_time_limit)
        return max(0.0, 0.9 * budget - min(_LAG_SECONDS, budget / 2))

    def charge_move(self, elapsed_seconds: float) -> "GameClock":
        """Return this clock after a move that took `elapsed_seconds`. Some clients never send `time_left`."""
        seconds_left = self.seconds_left - elapsed_seconds
        if not self.stones_per_period or (seconds_left >= 0 and not self.stones_left):
            return replace(self, seconds_left=min(self.main_time_limit, max(0.0, seconds_left) + self.increment))
        if self.stones_left:
            stones_left = self.stones_left - 1
        else:  # the main time has run out during this move
            seconds_left += self.period_seconds
            stones_left = self.stones_per_period - 1
        if stones_left:
            return self.with_time_left(max(0.0, seconds_left), stones_left)
        return self.with_time_left(self.period_seconds, self.stones_per_period)


def parse_time_control(words: Sequence[str]) -> GameClock | None:
    """Return the clock for the arguments of `kata-time_settings` or `kgs-time_settings`, or None for no time limit."""
    match [word.lower() for word in words]:
        case ["none"]:
            return None
        case ["absolute", main]:
            clock = GameClock(parsing.parse_seconds(main))
        case ["canadian" | "byoyomi" | "byo-yomi" as kind, main, period, count]:
            is_japanese = kind != "canadian"
            period_seconds = parsing.parse_seconds(period)
            stone_count = parsing.parse_integer(count)  # in Japanese byo-yomi, the number of periods
            main_seconds = parsing.parse_seconds(main)
            if period_seconds and stone_count:
                stones_per_period = 1 if is_japanese else stone_count
                clock = GameClock(main_seconds, period_seconds, stones_per_period, is_japanese=is_japanese)
            elif period_seconds and not is_japanese:  # in GTP, a period without stones means no time limit
                return None
            else:
                clock = GameClock(main_seconds, is_japanese=is_japanese)
        case ["fischer", main, increment]:
            clock = GameClock(parsing.parse_seconds(main), increment=parsing.parse_seconds(increment))
        case ["fischer-capped", main, increment, *limits] if len(limits) == 2:
            main_limit, move_limit = (
                math.inf if parsing.parse_float(limit) < 0 else parsing.parse_seconds(limit) for limit in limits
            )
            if main_limit < parsing.parse_seconds(main):
                raise parsing.GtpCommandError(f"the main time limit is {main_limit:g}, and must be at least {main}")
            clock = GameClock(parsing.parse_seconds(main), increment=parsing.parse_seconds(increment))
            clock = replace(clock, main_time_limit=main_limit, move_time_limit=move_limit)
        case _:
            raise parsing.GtpCommandError("syntax error")
    return clock if clock.seconds_left or clock.period_seconds or clock.increment else None
