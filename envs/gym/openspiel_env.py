"""OpenSpiel's games as gymnasium environments, in which one agent plays every side."""

import importlib
import math
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from muzero import rng
from muzero.envs import StepResult, VectorEnv
from muzero.envs.gym.layout import encode_observation
from muzero.envs.gym.metadata import CHANCE_OUTCOMES_KEY, PLAIN_PLANES_KEY, RETURN_BOUND_KEY
from muzero.envs.gym.sync_vector_env import as_sync_vector_env
from muzero.errors import UserError, suggest_name
from muzero.formats import Json

try:
    import pyspiel
    from open_spiel.python.observation import make_observation
except ImportError as error:
    raise UserError("OpenSpiel is an extra. Install it with `pip install open-spiel`.") from error

_TILE_VALUES = 2.0 ** np.arange(1, 17)[:, None, None]


def _encode_2048_tiles(tensors: np.ndarray, players: Sequence[int]) -> np.ndarray:
    """Return one plane per tile value, marking the tiles at least that large, so that near values encode similarly."""
    return tensors.reshape(-1, 1, 4, 4) >= _TILE_VALUES


def _encode_pig_points(tensors: np.ndarray, players: Sequence[int]) -> np.ndarray:
    """Return the points at stake, the player's and the opponent's. OpenSpiel's one-hot rows lose their order."""
    points = tensors.reshape(len(tensors), 3, -1).argmax(2).astype(np.float32)
    return np.where(np.equal(players, 1)[:, None], points[:, [0, 2, 1]], points)


# By game, a function that re-encodes a batch of OpenSpiel's observation tensors.
_OBSERVATION_ENCODERS = {"2048": _encode_2048_tiles, "pig": _encode_pig_points}


def _load_game(name: str, parameters: Json) -> pyspiel.Game:
    """Load a game whose `name` may include parameters, as in hex(board_size=3). Refuse one that search cannot play."""
    short_name = name.partition("(")[0]
    if short_name not in pyspiel.registered_names() and name.startswith("python_"):
        importlib.import_module("open_spiel.python.games")
    if short_name not in pyspiel.registered_names():
        raise UserError(f"OpenSpiel has no game '{short_name}'. {suggest_name(short_name, pyspiel.registered_names())}")
    try:
        game = pyspiel.load_game(
            pyspiel.game_parameters_to_string(pyspiel.game_parameters_from_string(name) | parameters)
        )
    except pyspiel.SpielError as error:
        raise UserError(f"cannot load {name}: {str(error).splitlines()[0]}") from error
    game_type = game.get_type()
    max_players = 2 if game_type.utility == pyspiel.GameType.Utility.ZERO_SUM else 1
    for is_unsupported, reason in (
        (game_type.information != pyspiel.GameType.Information.PERFECT_INFORMATION, "has hidden information"),
        (game_type.chance_mode == pyspiel.GameType.ChanceMode.SAMPLED_STOCHASTIC, "has no explicit chance nodes"),
        (game_type.dynamics != pyspiel.GameType.Dynamics.SEQUENTIAL, "is not played in turns"),
        (game.num_players() > max_players, "is not a zero-sum game for two"),
        (not game_type.provides_observation_tensor, "provides no observation tensor"),
    ):
        if is_unsupported:
            raise UserError(f"{name} {reason}. Search needs one player, or two in turn, who observe the whole state.")
    return game


class OpenSpielNode(NamedTuple):
    """A decision node or chance node of the game tree."""

    state: pyspiel.State
    player: int  # the player to move or, at a chance node, the player who moved last
    previous_return: float = 0.0  # at a chance node, a single player's return before that last move
    move_count: int = 0  # by the players. OpenSpiel's move_number() also counts chance nodes


class OpenSpielEnv(gymnasium.Env):
    """An OpenSpiel game whose chance nodes are sampled within `step`.

    With two players the only reward is the result, and a game that reaches `max_moves` is a draw.
    """

    render_mode = "ansi"

    def __init__(self, name: str, parameters: Json, max_moves: int | None, discount: float = 1.0) -> None:
        self.game = _load_game(name, parameters)
        self._max_moves = max_moves or math.inf
        self._is_single_player = self.game.num_players() == 1
        self.max_chance_outcomes = self.game.max_chance_outcomes()
        self._discount = discount if self._is_single_player else 1.0
        self.metadata = {
            "render_modes": ["ansi"],
            PLAIN_PLANES_KEY: True,
            RETURN_BOUND_KEY: None if self._is_single_player else 1.0,
            CHANCE_OUTCOMES_KEY: self.max_chance_outcomes,
        }
        self._observer = make_observation(self.game)
        self._observation_encoder = _OBSERVATION_ENCODERS.get(self.game.get_type().short_name)
        shape = self.game.observation_tensor_shape()
        self._tensor_shape = shape if len(shape) == 3 else [self._observer.tensor.size]
        example = self._encode_tensors(np.zeros((1, self._observer.tensor.size), np.float32), [0])[0]
        low, high = (0, 1) if example.dtype == bool else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, example.shape, example.dtype.type)
        self.action_space = spaces.Discrete(self.game.num_distinct_actions())

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self._resolve_chance(self.game.new_initial_state(), self.np_random)
        self._move_count = 0
        player = self.state.current_player()
        observation, legal_mask = self._observe_states([self.state], [player])
        return observation[0], {"action_mask": legal_mask[0], "to_play": player}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        _, (node,), step = self.step_nodes([self.get_node()], [action], self.np_random)
        self.state = node.state
        self._move_count = node.move_count
        truncated = self._is_single_player and self._move_count >= self._max_moves
        info = {"action_mask": step.legal_mask[0], "to_play": node.player}
        return step.observation[0], step.reward[0], step.terminated[0], truncated, info

    def get_node(self) -> OpenSpielNode:
        """Return the current state, which is a decision node."""
        return OpenSpielNode(self.state, self.state.current_player(), move_count=self._move_count)

    def render(self) -> str:
        return str(self.state)

    def action_to_string(self, action: int) -> str:
        """Return OpenSpiel's name for `action` in the current state."""
        return str(self.state.action_to_string(self.state.current_player(), action))

    def step_nodes(
        self, nodes: Sequence[OpenSpielNode], actions: Sequence[int], generator: np.random.Generator
    ) -> tuple[list[OpenSpielNode], list[OpenSpielNode], StepResult]:
        """Apply one of `actions` to each of `nodes`, which are not modified. `generator` samples chance outcomes.

        Returns:
            The direct children, which may be chance nodes; the nodes after all chance has been resolved; and the
            observations, rewards and discounts of the steps to those resolved nodes.
        """
        children, resolved_nodes, rewards, discounts = [], [], [], []
        for (state, player, previous_return, move_count), action in zip(nodes, actions, strict=True):
            child_state = state.child(action)
            resolved_state = self._resolve_chance(child_state, generator)
            is_terminal = resolved_state.is_terminal()
            if not state.is_chance_node():
                move_count += 1
                if self._is_single_player:
                    previous_return = state.returns()[0]
            if is_terminal:
                next_player = 0 if self._is_single_player else 1 - player
            else:
                next_player = resolved_state.current_player()
            resolved_node = OpenSpielNode(resolved_state, next_player, move_count=move_count)
            resolved_nodes.append(resolved_node)
            if resolved_state is child_state:
                children.append(resolved_node)
            else:
                children.append(OpenSpielNode(child_state, player, previous_return, move_count))
            if self._is_single_player:
                rewards.append(resolved_state.returns()[0] - previous_return)
            else:
                rewards.append(np.sign(resolved_state.returns()[player]) if is_terminal else 0)
                is_terminal |= move_count >= self._max_moves
            if is_terminal:
                discounts.append(0.0)
            else:
                discounts.append(self._discount if next_player == player else -1.0)
        observation, legal_mask = self._observe_states(
            [node.state for node in resolved_nodes], [node.player for node in resolved_nodes]
        )
        reward, discount = np.array([rewards, discounts], np.float32)
        step = StepResult(observation, legal_mask, reward, discount, np.zeros(len(nodes), bool))
        return children, resolved_nodes, step

    def _resolve_chance(self, state: pyspiel.State, generator: np.random.Generator) -> pyspiel.State:
        """Sample outcomes from `state` until it is not a chance node. Any other state is returned unchanged."""
        while self.max_chance_outcomes and state.is_chance_node():
            outcomes, probs = zip(*state.chance_outcomes(), strict=True)
            index = bisect(list(accumulate(probs)), generator.random())
            state = state.child(outcomes[min(index, len(probs) - 1)])
        return state

    def _observe_states(self, states: Sequence[pyspiel.State], players: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the observation of `players[i]` in `states[i]`, and the legal-action masks."""
        tensors = np.empty((len(states), self._observer.tensor.size), np.float32)
        legal_mask = np.zeros((len(states), self.game.num_distinct_actions()), bool)
        for row, (state, player) in enumerate(zip(states, players, strict=True)):
            self._observer.set_from(state, player)
            tensors[row] = self._observer.tensor
            legal_mask[row].put(() if state.is_terminal() else state.legal_actions(), True)
        return self._encode_tensors(tensors, players), legal_mask

    def _encode_tensors(self, tensors: np.ndarray, players: Sequence[int]) -> np.ndarray:
        """Convert flat observation tensors, [batch, size], to channels-last observations."""
        if self._observation_encoder:
            channels_first = self._observation_encoder(tensors, players)
        else:
            channels_first = tensors.reshape(-1, *self._tensor_shape)
        return np.moveaxis(channels_first, 1, -1)


def get_openspiel_env(env: VectorEnv, env_index: int) -> OpenSpielEnv:
    """Return environment `env_index` of `env`, which must be a `SyncVectorEnv` of OpenSpiel games."""
    openspiel_env = as_sync_vector_env(env).episodes[env_index].env
    assert isinstance(openspiel_env, OpenSpielEnv)
    return openspiel_env


class OpenSpielSnapshots:
    """The `StochasticSnapshots` of OpenSpiel games, which step a whole batch at once.

    Each slot holds a node, and the frames that precede the newest one in the observation of that node's children.
    """

    def __init__(self) -> None:
        self._slots: dict[int, tuple[OpenSpielNode, np.ndarray]] = {}

    def clone_states(self, slots: np.ndarray, env: VectorEnv, env_indices: np.ndarray) -> None:
        sync_env = as_sync_vector_env(env)
        self._env = get_openspiel_env(env, 0)
        self._spec = env.spec
        seed = rng.derive_keys(sync_env.rng_keys[env_indices[0]], sync_env.move_number[env_indices[0]])
        self._generator = np.random.default_rng(seed)
        for slot, index in zip(slots.tolist(), env_indices, strict=True):
            self._slots[slot] = get_openspiel_env(env, index).get_node(), sync_env.episodes[index].frames[1:]

    def step_states(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> StepResult:
        nodes, parent_histories = zip(*(self._slots[slot] for slot in parent_slots.tolist()), strict=True)
        env_actions = np.where(actions < self._spec.actions, actions, actions - self._spec.actions)
        children, resolved_nodes, step = self._env.step_nodes(nodes, env_actions.tolist(), self._generator)
        players = [node.player for node in resolved_nodes]
        newest_frames = encode_observation(self._spec, step.observation, (len(slots),), players)
        frames = np.concatenate([np.array(parent_histories), newest_frames[:, None]], 1)
        for slot, child, resolved_node, parent_history, next_history in zip(
            slots.tolist(), children, resolved_nodes, parent_histories, frames[:, 1:].copy(), strict=True
        ):
            # A chance node adds no frame.
            self._slots[slot] = child, next_history if child is resolved_node else parent_history
        return step._replace(observation=frames)

    def get_outcome_probs(self, slots: np.ndarray) -> np.ndarray:
        outcome_probs = np.zeros((len(slots), self._spec.outcomes), np.float32)
        for row, slot in zip(outcome_probs, slots.tolist(), strict=True):
            state = self._slots[slot][0].state
            if state.is_chance_node():
                outcomes, probs = zip(*state.chance_outcomes(), strict=True)
                row.put(outcomes, probs)
        return outcome_probs
