"""Checks, by random play, that both players of a game observe everything that determines its result.

Two states that look the same to the player to move are copied, and played on with the same actions and the same random
numbers. If their results differ, the player lacked information.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muzero import rng
from muzero.envs import FIRST_PLAYER, SECOND_PLAYER
from muzero.envs.gym.env_checker import generate_random_actions, step_with_mask_hint
from muzero.envs.gym.episode import Episode
from muzero.envs.gym.snapshots import PickleCopier, PickledEpisode
from muzero.errors import UserError

_FORK_COUNT = 64  # states in which two different actions are tried
_OPENING_COUNT, _OPENING_LENGTH = 32, 4  # episodes whose first moves are compared with each other
_ACTION_SEQUENCE_COUNT = 4  # those episodes share this many action sequences, so that only chance separates them
_ROLLOUT_LENGTH = 32
_ROLLOUT_BUDGET = 256  # steps of pairs of copies, in each of the two checks
# A sign test, over rollouts with different random numbers: a difference that is only chance has either sign.
_MIN_SAME_SIGN_COUNT, _MAX_REPEATS = 16, 64
# PettingZoo's card games, by the start of metadata["name"]. Most have too many hands for random play to repeat one.
_CARD_GAMES = "texas_holdem", "leduc_holdem", "hanabi"
_ADVICE = "Search needs two players who take turns and observe the whole state."


class _ObservedStep(NamedTuple):
    """A step from the point of view of one player, the observer."""

    reward: float
    done: bool
    to_play: int
    legal_mask: bytes
    observation: bytes  # empty unless the observer is to move


class _CopyError(Exception):
    """The environment cannot be copied, or a copy cannot be stepped."""


class _StateComparer:
    """Steps pairs of copies in lockstep, until its step budget is exhausted."""

    def __init__(self) -> None:
        self.remaining_steps = _ROLLOUT_BUDGET
        self._copier = PickleCopier()

    def save_state(self, episode: Episode) -> PickledEpisode:
        try:
            return self._copier.save(episode)
        except Exception as error:
            raise _CopyError from error

    def has_hidden_difference(
        self, snapshots: Sequence[PickledEpisode], observer: int, first_actions: Sequence[int] = ()
    ) -> bool:
        """Return whether two states give different results after a turn at which `observer` could not tell them apart.

        `first_actions`, if given, has one action for each state. All later actions are the same in both.
        """
        if self.remaining_steps <= 0:
            return False
        action_seed = self.remaining_steps
        signs = []
        for repeat in range(_MAX_REPEATS):
            try:
                sign = self._compare_rollouts(snapshots, observer, first_actions, action_seed, repeat)
            except Exception as error:  # whether copies work is checked elsewhere, for the runs that need them
                raise _CopyError from error
            if sign:
                signs.append(sign)
            if len(set(signs)) != 1:
                return False
            if len(signs) == _MIN_SAME_SIGN_COUNT:
                return True
        return False

    def _compare_rollouts(
        self,
        snapshots: Sequence[PickledEpisode],
        observer: int,
        first_actions: Sequence[int],
        action_seed: int,
        repeat: int,
    ) -> int:
        """Return the order of the first results that differ, as 1 or -1, or 0 if none do after `observer` moves."""
        copies = [self._copier.load(snapshot) for snapshot in snapshots]
        observer_has_moved = False
        for step in range(_ROLLOUT_LENGTH):
            self.remaining_steps -= 1
            observer_has_moved |= copies[0].to_play == observer
            if first_actions and step == 0:
                actions = first_actions
            else:
                actions = [_choose_action(copies[0], action_seed, step)] * 2
            chance_seed = int(rng.derive_keys(action_seed, repeat, step)[0]) >> 33
            results = []
            for copy, action in zip(copies, actions, strict=True):
                self._copier.seed(chance_seed)  # at every step, since two actions may draw unequal counts of numbers
                copy.step(action)
                observation = copy.frames[-1].tobytes() if copy.to_play == observer and not copy.over else b""
                results.append(
                    _ObservedStep(copy.raw_reward, copy.over, copy.to_play, copy.legal_mask.tobytes(), observation)
                )
            if results[0] != results[1]:
                if not observer_has_moved:
                    return 0
                return 1 if results[0] > results[1] else -1
            if copies[0].over:
                break
        return 0


def check_perfect_information(episode: Episode, plans_with_copies: bool) -> None:
    """Raise `UserError` if this two-player game is found to have hidden information. This resets and steps `episode`.

    State that neither player observes, such as a shuffled deck, is chance to a learned model. It is refused only if
    search `plans_with_copies` of the environment, which contain it. A game that cannot be copied passes unchecked.
    """
    if str(episode.env.metadata.get("name")).startswith(_CARD_GAMES):
        raise UserError(f"{episode.settings.id} has hidden information: a player cannot see all cards. {_ADVICE}")
    try:
        cause = _find_hidden_move(episode) or _find_hidden_state(episode, plans_with_copies)
    except _CopyError:
        return
    if cause:
        raise UserError(f"{episode.settings.id} has hidden information: {cause}")


def _choose_action(episode: Episode, *seeds: int, mask: np.ndarray | None = None) -> int:
    """Return a random action, determined by `seeds`, among those in `mask` or by default among the legal ones."""
    if mask is None:
        mask = episode.legal_mask
    return int(episode.spec.action_space.sample_actions(rng.derive_keys(*seeds), mask[None])[0])


def _find_hidden_move(episode: Episode) -> str | None:
    """Return a description of two actions that the opponent cannot distinguish although they matter, or None."""
    comparer = _StateComparer()
    episode.reset(0)
    for index, action in enumerate(generate_random_actions(episode, _FORK_COUNT)):
        alternatives_mask = episode.legal_mask.copy()
        if not episode.spec.action_space.is_factored:
            alternatives_mask[action] = False
        alternative = _choose_action(episode, index, 1, mask=alternatives_mask) if alternatives_mask.any() else action
        if alternative != action:
            opponent = SECOND_PLAYER if episode.to_play == FIRST_PLAYER else FIRST_PLAYER
            if comparer.has_hidden_difference([comparer.save_state(episode)] * 2, opponent, (action, alternative)):
                first, second = episode.get_env_action(action), episode.get_env_action(alternative)
                return (
                    f"the opponent of player {episode.player_name} gets the same observation after the actions {first} "
                    f"and {second}, although they lead to different results. {_ADVICE}"
                )
        step_with_mask_hint(episode, action)
    return None


def _find_hidden_state(episode: Episode, plans_with_copies: bool) -> str | None:
    """Return a description of state that affects the result and is hidden from the player to move, or None."""
    comparer = _StateComparer()
    # Maps the information set of the player to move to both players' observations and the state.
    visited: dict[tuple[object, ...], tuple[list[tuple[object, bytes]], PickledEpisode]] = {}
    for seed in range(_OPENING_COUNT):
        episode.reset(seed)
        history: list[tuple[object, bytes]] = []
        public_history: list[object] = []
        while len(history) < _OPENING_LENGTH and not episode.over:
            mover = episode.player_name
            history = [*history, (mover, episode.frames[-1].tobytes() + episode.legal_mask.tobytes())]
            key = *public_history, *(view if player == mover else None for player, view in history), mover
            is_private = key in visited and visited[key][0] != history
            if key not in visited:
                visited[key] = history, comparer.save_state(episode)
            elif is_private or (plans_with_copies and len(history) == 1):
                pair = visited[key][1], comparer.save_state(episode)
                if comparer.has_hidden_difference(pair, episode.to_play):
                    if is_private:
                        return f"the result depends on what only the opponent of player {mover} observes. {_ADVICE}"
                    return (
                        "the result depends on state that reset() draws and neither player observes, which "
                        "algorithm=alphazero would read in its copies. Draw it in step(), or use algorithm=muzero."
                    )
            action = _choose_action(episode, seed % _ACTION_SEQUENCE_COUNT, len(history))
            step_with_mask_hint(episode, action)
            public_history.append((action, episode.raw_reward))
    return None
