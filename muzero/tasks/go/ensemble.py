"""Search of one position under all 8 symmetries of the board, whose disagreement measures the agent's error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from muzero.agents.search import get_leaf_batch_size
from muzero.envs import SINGLE_ENV
from muzero.envs.go import BLACK, Go
from muzero.envs.go.coordinates import format_vertex
from muzero.envs.go.position import Move, Position
from muzero.envs.symmetry import get_symmetry_table
from muzero.search import SearchRoots
from muzero.tasks.go.agent import GoAgent

SYMMETRY_COUNT = 8


class EnsembleResult(NamedTuple):
    """The result of an ensemble search, from Black's perspective and in the original board's orientation."""

    principal_variation: tuple[str, ...]  # as vertices
    values: np.ndarray  # float32 [symmetries]: the search values, from -1 to 1
    ownership: np.ndarray | None  # float32 [symmetries, points]; None if the network does not predict it


class SymmetryEnsemble:
    """Divides the simulations of `agent` between the symmetries, and searches them as one batch."""

    def __init__(self, agent: GoAgent) -> None:
        simulations = -(-agent.num_simulations // SYMMETRY_COUNT)
        settings = replace(agent.settings, simulations=simulations, leaves=get_leaf_batch_size(simulations))
        self._agent = GoAgent(agent.network, agent.training_env_config, settings)

    def search_position(self, position: Position) -> EnsembleResult:
        """Search `position`. The preferred move is the one with the largest mean search policy."""
        agent = self._agent
        sign = 1 if position.to_play == BLACK else -1
        # [s, a]: the action that the original action a becomes under symmetry s
        table = get_symmetry_table(position.size)
        env = agent.view_env(_build_symmetric_env(position, table))
        agent.allocate_for_env(env, SYMMETRY_COUNT)
        (search,) = agent.searches
        observation, legal_mask = env.get_observations()
        result = search.run(SearchRoots(observation, legal_mask, env, np.arange(SYMMETRY_COUNT)))

        action = int(np.take_along_axis(result.policy, table, 1).mean(0).argmax())
        root_index = int(np.take_along_axis(result.visits, table, 1)[:, action].argmax())
        transformed_variation = search.get_principal_variation(root_index, int(table[root_index, action]))
        variation = np.argsort(table[root_index])[transformed_variation].tolist()
        ownership = agent.network.predict_ownership(observation, position.size**2)
        return EnsembleResult(
            tuple(format_vertex(move, position.size) for move in position.truncate_variation(variation)),
            sign * result.value,
            sign * np.take_along_axis(ownership, table[:, :-1], 1) if ownership.any() else None,
        )


def _build_symmetric_env(position: Position, table: np.ndarray) -> Go:
    """Return an environment with `position` and its move history under each symmetry, which is a row of `table`."""

    def transform_moves(moves: tuple[Move, ...], actions: list[int]) -> tuple[Move, ...]:
        return tuple((colour, actions[action]) for colour, action in moves)

    env = Go(position.env.settings, len(table), has_move_limit=False)
    for index, actions in enumerate(table.tolist()):
        setup, moves = transform_moves(position.setup, actions), transform_moves(position.moves, actions)
        env.copy_games(np.array([index]), replace(position, setup=setup, moves=moves).env, SINGLE_ENV)
    return env
