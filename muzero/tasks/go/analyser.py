"""Search of a single Go position, reported as candidate moves with their values, leads and principal variations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from muzero.agents.search import get_leaf_batch_size
from muzero.envs import SINGLE_ENV
from muzero.envs.go import BLACK, WHITE, Go, GoSettings
from muzero.envs.go.coordinates import format_vertex, parse_vertex
from muzero.envs.go.counting import ScoringResult, score_position
from muzero.envs.go.position import Position
from muzero.errors import UserError
from muzero.search import Search, SearchResult, SearchRoots
from muzero.tasks.go.agent import GoAgent
from muzero.tasks.go.uncertainty import compute_lead_deviation

_MAX_TREE_BYTES = 256e6  # for a search that has no simulation budget
_MAX_SIMULATIONS = 100_000
_MAX_CANDIDATES = 20
_PONDERING_C1 = 0.4  # for a network trained with Gumbel search, with which the default spreads visits too widely
_ENDGAME_OWNERSHIP = 0.75  # the mean absolute ownership above which it is worth scoring the position


class Candidate(NamedTuple):
    """A move at the root of a search. Its figures are for the player to move."""

    move: str
    visits: int
    value: float  # the Q value of the move
    prior: float
    line: tuple[str, ...]  # the principal variation, starting with the move
    lead: float | None = None  # in points after komi; only for Go, and if the network predicts ownership
    lead_deviation: float | None = None  # the expected root mean square error of `lead`


@dataclass(frozen=True)
class Analysis:
    """The result of searching one state, for the player to move.

    In a single-player task, a move is the number of its action.
    """

    action: int
    value: float  # from -1 to 1 in Go
    policy: np.ndarray  # float32 [actions]: the search policy
    candidates: Sequence[Candidate]  # the chosen move, and then the most visited
    simulations: int
    ownership: np.ndarray | None = None  # only for Go: float32 [size, size] from -1 to 1, after the chosen move

    @classmethod
    def from_search_result(cls, result: SearchResult, get_variation: Callable[[int], Sequence[str]]) -> "Analysis":
        """Summarise the first root of `result`. `get_variation` returns the principal variation of a root action."""
        chosen_action = int(result.action[0])
        visits, q_values, priors = result.visits[0], result.q[0], result.prior[0]
        ranked_actions = np.lexsort((-q_values, -visits))[:_MAX_CANDIDATES].tolist()
        visited_actions = [action for action in ranked_actions if visits[action]]
        candidates = []
        for action in dict.fromkeys([chosen_action, *visited_actions]):
            variation = tuple(get_variation(action))
            candidates.append(
                Candidate(variation[0], int(visits[action]), float(q_values[action]), float(priors[action]), variation)
            )
        return cls(chosen_action, float(result.value[0]), result.policy[0], candidates, int(visits.sum()))

    @property
    def move(self) -> str:
        """The chosen move."""
        return self.candidates[0].move

    @property
    def line(self) -> tuple[str, ...]:
        """The principal variation, starting with the chosen move."""
        return self.candidates[0].line

    @property
    def lead(self) -> float | None:
        """The expected lead after the chosen move, in points, or None if the network does not predict ownership."""
        return self.candidates[0].lead


class GoAnalyser:
    """Analyses and scores one `Position` at a time with the network of `agent`."""

    def __init__(self, agent: GoAgent) -> None:
        self.agent = agent
        self._agents: dict[str, GoAgent] = {}  # the latest for each `search.policy`, with its allocated trees
        self._simulations_per_second = 2000.0  # measured in the latest search that had a time limit

    def compute_win_rate(self, value: float) -> float:
        """Convert `value`, from -1 to 1, to a win rate.

        With `env.score_weight`, only a very large win has the value ±1, so the value is rescaled.
        """
        return min(1.0, max(0.0, 0.5 + value / (2 * (1 - self.agent.training_env_config.score_weight))))

    def supports_position(self, position: Position) -> bool:
        """Return whether the network was trained for the board size and komi of `position`."""
        return not self.agent.get_mismatch_warning(position.initial_env_config)

    def require_supported_position(self, position: Position) -> None:
        """Raise `UserError` unless the network was trained for the board size and komi of `position`."""
        if mismatch := self.agent.get_mismatch_warning(position.initial_env_config):
            raise UserError(f"this network {mismatch}. The shipped go-muzero knows 5x5 to 19x19, and any usual komi.")

    def check_board_size(self, size: int) -> None:
        """Raise `UserError` if the network cannot run at `size`. Only a custom network can have a fixed size."""
        try:
            self.agent.network.predict_value(self.agent.view_env(Go(GoSettings(size))).get_observations()[0])
        except RuntimeError as error:
            raise UserError(f"this network cannot play on {size}x{size}.") from error

    def analyse_position(
        self,
        position: Position,
        simulations: int | None = None,
        seconds: float | None = None,
        allowed_action_mask: np.ndarray | None = None,
        on_progress: Callable[[Callable[[], Analysis]], bool] | None = None,
        ponder: bool = False,
        capture_dead_stones: bool = False,
    ) -> Analysis:
        """Search `position` until a limit is reached. With no limit, use the agent's number of simulations.

        Args:
            simulations: The simulation budget.
            seconds: The time limit.
            allowed_action_mask: bool [actions], which restricts the root's actions.
            on_progress: Called after each batch of simulations, with a function that returns the analysis so far. It
                returns whether to stop.
            ponder: Continue until `on_progress` stops the search or the tree is full. This uses PUCT, which needs no
                budget in advance.
            capture_dead_stones: Capture dead stones before passing, even where that costs points.
        """
        start_time = perf_counter()
        env = self.agent.view_env(position.env)
        if not simulations:
            is_open_ended = ponder or seconds is not None
            simulations = self.compute_max_simulations(position) if is_open_ended else self.agent.num_simulations
        if seconds is not None:  # sequential halving plans for its budget, so the deadline is only a safeguard
            simulations = max(1, min(simulations, int(0.9 * seconds * self._simulations_per_second)))
        agent = self._get_agent("puct" if ponder else self.agent.settings.policy, simulations)
        agent.allocate_for_env(env, 1)
        (search,) = agent.searches
        observation, legal_mask = env.get_observations()
        search_start_time = perf_counter()

        def get_variation(action: int) -> list[str]:
            # The principal variation of a learned model may contain illegal moves.
            actions = position.truncate_variation(search.get_principal_variation(0, action))
            return [format_vertex(move, position.size) for move in actions]

        def build_analysis(result: SearchResult) -> Analysis:
            return self._add_leads(Analysis.from_search_result(result, get_variation), position)

        def should_stop() -> bool:
            if seconds is not None and perf_counter() - start_time > seconds:
                return True
            return bool(on_progress and on_progress(lambda: build_analysis(search.compute_result())))

        if allowed_action_mask is not None:
            legal_mask = legal_mask & allowed_action_mask
        result = search.run(SearchRoots(observation, legal_mask, env, SINGLE_ENV), None, simulations, should_stop)
        if seconds is not None:
            self._simulations_per_second = (1 + result.visits.sum()) / (perf_counter() - search_start_time)
        analysis = build_analysis(result)
        if ponder or allowed_action_mask is not None:
            return analysis

        if position.rules.scoring == "territory" and not capture_dead_stones:
            # Search scores by area, under which a move in settled territory costs nothing, so it may fail to pass.
            is_endgame = analysis.ownership is None or np.abs(analysis.ownership).mean() > _ENDGAME_OWNERSHIP
            if is_endgame and self.score_position(position).is_settled:
                result.action[:] = position.size**2
        elif analysis.move == "pass":
            capture_agent = self._get_agent(agent.settings.policy, min(simulations, 32))
            capture_agent.capture_before_passing(env, SINGLE_ENV, result)
        if result.action[0] == analysis.action:
            return analysis
        return self._replace_chosen_move(analysis, result, position)

    def _replace_chosen_move(self, analysis: Analysis, result: SearchResult, position: Position) -> Analysis:
        """Return `analysis` with the action of `result` as its first candidate."""
        action = int(result.action[0])
        move = format_vertex(action, position.size)
        chosen = Candidate(move, int(result.visits[0, action]), analysis.value, float(result.prior[0, action]), (move,))
        other_candidates = [candidate for candidate in analysis.candidates if candidate.move != move]
        return self._add_leads(replace(analysis, action=action, candidates=[chosen, *other_candidates]), position)

    def score_position(self, position: Position) -> ScoringResult:
        """Score `position` with playouts and the network's ownership, averaged over both players to move.

        The network sees the board without its move history, since after two passes it predicts every stone to be alive.
        """
        board_only = position.with_stones()
        black_ownership = self._predict_ownership(board_only.with_turn(BLACK).env)
        white_ownership = self._predict_ownership(board_only.with_turn(WHITE).env)
        return score_position(position, (black_ownership - white_ownership)[0] / 2 if black_ownership.any() else None)

    def _predict_ownership(self, env: Go) -> np.ndarray:
        """Return [games, points], for the player to move. It is all 0 if the network does not predict ownership."""
        observation = self.agent.view_env(env).get_observations()[0]
        return self.agent.network.predict_ownership(observation, env.settings.num_points)

    def _add_leads(self, analysis: Analysis, position: Position) -> Analysis:
        """Return `analysis` with each candidate's lead, computed from the predicted ownership after its move."""
        settings = position.env.settings
        player = position.to_play
        actions = np.array([parse_vertex(candidate.move, position.size) for candidate in analysis.candidates])
        env_indices = np.arange(len(actions))
        next_env = Go(settings, len(actions), has_move_limit=False)
        next_env.copy_games(env_indices, position.env, np.zeros_like(env_indices))
        next_env.play_actions(actions)
        pass_indices = env_indices[actions == settings.num_points]
        if len(pass_indices):  # a pass must not end the game, for the reason that `score_position` gives
            next_env.copy_games(pass_indices, position.with_stones().with_turn(BLACK + WHITE - player).env, SINGLE_ENV)
        ownerships = -self._predict_ownership(next_env)
        if not ownerships.any():
            return analysis
        leads = ownerships.sum(1) - (settings.komi if player == BLACK else -settings.komi)
        candidates = [
            candidate._replace(lead=lead, lead_deviation=compute_lead_deviation(ownership))
            for candidate, lead, ownership in zip(analysis.candidates, leads.tolist(), ownerships, strict=True)
        ]
        return replace(analysis, candidates=candidates, ownership=ownerships[0].reshape(position.size, position.size))

    def compute_max_simulations(self, position: Position) -> int:
        """Return the largest simulation budget whose tree, on the board of `position`, fits in the memory limit."""
        network = self.agent.network
        env_config = self.agent.view_env(position.env).settings
        if self.agent.uses_learned_model:
            hidden_state_shape = network.module.representation.get_latent_shape(env_config.observation_shape)
            state_bytes = math.prod(hidden_state_shape) * network.dtype.itemsize
        else:
            state_bytes = Go.compute_bytes_per_game(env_config)
        node_bytes = Search.get_bytes_per_node(env_config.num_actions) + state_bytes
        return min(_MAX_SIMULATIONS, int(_MAX_TREE_BYTES / node_bytes))

    def _get_agent(self, policy: str, simulations: int) -> GoAgent:
        """Return an agent that searches with `policy` for `simulations`, reusing the cached one if its trees fit."""
        base_agent = self.agent
        agent = self._agents.get(policy)
        leaf_batch_size = get_leaf_batch_size(simulations)
        if not agent or agent.settings.simulations < simulations or agent.settings.leaves != leaf_batch_size:
            settings = replace(base_agent.settings, policy=policy, simulations=simulations, leaves=leaf_batch_size)
            if base_agent.settings.policy == "gumbel" and policy != "gumbel":
                settings = replace(settings, c1=_PONDERING_C1, optimistic=True)
            agent = self._agents[policy] = GoAgent(base_agent.network, base_agent.training_env_config, settings)
        agent.num_simulations = simulations
        return agent
