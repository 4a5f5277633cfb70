"""The collective operations that training needs, which `muzero.runtime.ranks.RankContext` implements."""

from collections.abc import Callable
from typing import Protocol


class Communicator(Protocol):
    """One rank's view of the process group. Its methods are collective, so all ranks must call them together."""

    @property
    def rank(self) -> int: ...

    @property
    def world_size(self) -> int: ...

    @property
    def is_stop_requested(self) -> bool:
        """Whether this rank has received a stop signal. The other ranks may not have yet."""

    def all_gather[T](self, value: T) -> list[T]:
        """Return every rank's `value`, in rank order."""

    def all_reduce_mean(self, value: float) -> float:
        """Return the mean of `value` over the ranks."""

    def synchronize_stop_request(self) -> bool:
        """Return whether any rank has received a stop signal. The result is the same on all ranks."""


class _StopRequestedError(Exception):
    pass


def play_distributed[T](
    communicator: Communicator, game_count: int, play_games: Callable[[range, Callable[..., None]], list[T]]
) -> list[T] | None:
    """Divide `game_count` games between the ranks, and return all results, or None if a signal stopped any rank.

    `play_games` takes the indices of this rank's games, and a function that it must call after each move.
    """

    def check_stop(*ignored: object) -> None:
        if communicator.is_stop_requested:
            raise _StopRequestedError

    start, end = (
        -(-game_count * rank // communicator.world_size) for rank in (communicator.rank, communicator.rank + 1)
    )
    try:
        local_results = play_games(range(start, end), check_stop)
    except _StopRequestedError:
        local_results = None
    all_results: list[T] = []
    for rank_results in communicator.all_gather(local_results):
        if rank_results is None:
            return None
        all_results += rank_results
    return all_results
