"""Checks, by random play, that a two-player game has the rewards that search assumes: zero-sum, and to the mover."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from muzero.envs.gym.env_checker import generate_random_actions, step_with_mask_hint
from muzero.envs.gym.episode import Episode
from muzero.envs.gym.metadata import REWARD_TO_MOVER_KEY
from muzero.errors import UserError

_MAX_STEPS = 2000
_MAX_EPISODES = 64
# With this many rewards for each player, a game whose signs are random looks fixed-side with probability 2**-15.
_MIN_REWARD_COUNT = 8
# Gains of both players below this fraction of the range of returns, such as from a step penalty, are ignored.
_COMMON_GAIN_TOLERANCE = 0.1


class _Transition(NamedTuple):
    player_name: Hashable  # as in info["to_play"]
    player_order: int  # FIRST_PLAYER or SECOND_PLAYER
    reward: float
    done: bool


def check_rewards(episode: Episode) -> None:
    """Raise `UserError` if the rewards of this two-player game cannot be learned. This resets and steps `episode`."""
    if hasattr(episode.env.unwrapped, "aec_rewards"):
        _check_zero_sum(episode)
    elif not episode.env.metadata.get(REWARD_TO_MOVER_KEY):
        _check_reward_side(episode)


def _generate_random_transitions(episode: Episode) -> Iterator[_Transition]:
    episode.reset(0)
    episode_count = 0
    for action in generate_random_actions(episode, _MAX_STEPS):
        player_name, player_order = episode.player_name, episode.to_play
        step_with_mask_hint(episode, action)
        yield _Transition(player_name, player_order, episode.raw_reward, episode.over)
        episode_count += episode.over
        if episode_count == _MAX_EPISODES:
            return


def _check_zero_sum(episode: Episode) -> None:
    """Raise `UserError` if a PettingZoo game is cooperative or general-sum.

    Search maximises the difference of the two returns, which cancels any gain that both players share. A constant sum
    passes, and so does 1 for a win with 0 otherwise: no result there is better for both.
    """
    advice = "Search needs a zero-sum game, in which one player gains what the other loses."
    returns = np.zeros((0, 2))  # [episodes, players]
    current_return = np.zeros(2)
    always_equal = True
    has_intermediate_reward = False
    for transition in _generate_random_transitions(episode):
        rewards = episode.env.get_wrapper_attr("aec_rewards")
        current_return += rewards
        always_equal &= rewards[0] == rewards[1]
        has_intermediate_reward |= any(rewards) and not transition.done
        if transition.done:
            returns = np.vstack([returns, current_return])
            current_return = np.zeros(2)
            decisive_count = np.count_nonzero(returns[:, 0] != returns[:, 1])
            if decisive_count >= _MIN_REWARD_COUNT and not returns.sum(1).any():
                return
    common_gains = (returns[:, None] - returns[None]).min(2)  # [episodes, episodes]
    has_common_gain = len(returns) and common_gains.max() > _COMMON_GAIN_TOLERANCE * np.ptp(returns)
    if always_equal and (has_intermediate_reward or has_common_gain):
        raise UserError(
            f"{episode.settings.id} is cooperative: both players got the same reward at every step of random play. "
            f"{advice} Train it as a single-player environment."
        )
    if has_common_gain:
        better, worse = returns[list(np.unravel_index(common_gains.argmax(), common_gains.shape))]
        raise UserError(
            f"{episode.settings.id} is not zero-sum: the players' returns were {better[0]:g} and {better[1]:g} in one "
            f"random episode, and {worse[0]:g} and {worse[1]:g} in another. {advice}"
        )


def _check_reward_side(episode: Episode) -> None:
    """Raise `UserError` if the reward is always that of one fixed side, instead of the player who has just moved.

    Such a reward is positive after one player's moves and negative after the other's. The fixed side may be a name in
    info["to_play"] or whoever moves first. Final rewards are also tested alone, since a step penalty would hide their
    pattern.
    """
    # Maps (only final rewards count, the field that identifies players) to the signs of each player's rewards.
    groups: dict[tuple[bool, str], dict[Hashable, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for transition in _generate_random_transitions(episode):
        if not transition.reward:
            continue
        for final_only in {False, transition.done}:
            for identity in "player_name", "player_order":
                groups[final_only, identity][getattr(transition, identity)].append(transition.reward > 0)
        if len(groups) == 4 and not any(map(_may_be_fixed_side, groups.values())):
            return
    for signs in groups.values():
        counts = [len(player_signs) for player_signs in signs.values()]
        if len(counts) == 2 and min(counts) >= _MIN_REWARD_COUNT and _may_be_fixed_side(signs):
            raise UserError(
                f"{episode.settings.id} seems to pay its reward from one fixed side: in random play, {sum(counts)} "
                "rewards were all positive after one player's moves and all negative after the other's. step() must "
                "return the reward of the player who has just moved, so negate it for the other player. "
                f'If it already does, set metadata["{REWARD_TO_MOVER_KEY}"] = True.'
            )


def _may_be_fixed_side(signs: dict[Hashable, list[bool]]) -> bool:
    """Return whether each player's rewards have one sign, which no other player's have."""
    distinct_signs = [sign for player_signs in signs.values() for sign in set(player_signs)]
    return len(distinct_signs) == len(signs) == len(set(distinct_signs))
