"""PettingZoo's turn-based games as gymnasium environments, in which one agent plays both sides."""

from collections.abc import Callable
from functools import partial

import gymnasium

from muzero.errors import UserError, suggest_name

try:
    import pettingzoo
except ImportError as error:
    raise UserError(
        "PettingZoo is an extra: install it with `pip install pettingzoo`. For a gymnasium environment, "
        "give the id that it is registered under, as in my_module:MyEnv-v0."
    ) from error


def get_registered_factory(name: str) -> Callable[..., object]:
    """Return the function that makes a registered AEC game. `name` may omit the family, and end in _v3 or -v3."""
    registered_ids = {_normalize_name(game_id): game_id for game_id in pettingzoo.aec_registry}
    short_name = _normalize_name(name)
    if short_name not in registered_ids:
        raise UserError(f"PettingZoo has no game '{name}'. {suggest_name(short_name, registered_ids)}")
    return partial(pettingzoo.make, "aec", registered_ids[short_name])


def _normalize_name(name: str) -> str:
    return name.rpartition("/")[2].replace("-v", "_v")


def to_gymnasium_env(env: object) -> gymnasium.Env:
    """Adapt an AEC game to gymnasium's interface. A gymnasium environment is returned unchanged."""
    if isinstance(env, gymnasium.Env):
        return env
    if not isinstance(env, pettingzoo.AECEnv):
        raise UserError(f"env.id gave a {type(env).__name__}, which is not a turn-based (AEC) PettingZoo game.")
    return PettingZooEnv(env)


class PettingZooEnv(gymnasium.Env):
    """A two-player AEC game.

    The observation is that of the player to move. The reward is half the difference between the reward of the player
    who has just moved and the opponent's.
    """

    aec_rewards: tuple[float, ...] = 0.0, 0.0  # each player's reward in the latest step

    def __init__(self, game: pettingzoo.AECEnv) -> None:
        self.game = game
        self._players = list(game.possible_agents)
        if len(self._players) != 2:
            raise UserError(f"{game} has {len(self._players)} players. Search needs two, who take turns.")
        first_spaces, second_spaces = (
            (game.observation_space(player), game.action_space(player)) for player in self._players
        )
        if first_spaces != second_spaces:
            raise UserError(
                f"the two players of {game} need the same observation and action spaces, "
                f"got {' '.join(f'{first_spaces} and {second_spaces}'.split())}."
            )
        self.observation_space, self.action_space = first_spaces
        self.metadata = game.metadata
        self.render_mode = getattr(game.unwrapped, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[object, dict]:
        self.game.reset(seed=seed, options=options)
        return self._get_observation_and_info()

    def step(self, action: int) -> tuple[object, float, bool, bool, dict]:
        game = self.game
        acting_player = game.agent_selection
        game.step(action)
        self.aec_rewards = tuple(float(game.rewards.get(player, 0)) for player in self._players)
        reward = sum(value if player == acting_player else -value for player, value in game.rewards.items()) / 2
        observation, info = self._get_observation_and_info()
        return observation, reward, any(game.terminations.values()), any(game.truncations.values()), info

    def _get_observation_and_info(self) -> tuple[object, dict]:
        player = self.game.agent_selection
        return self.game.observe(player), self.game.infos[player] | {"to_play": self._players.index(player)}

    def render(self) -> object:  # type: ignore[override]
        return self.game.render()

    def close(self) -> None:
        self.game.close()
