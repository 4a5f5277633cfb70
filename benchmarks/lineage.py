"""Measure Elo on 9x9 at equal time per move. GNU Go takes the time that level 10 needs. Run it on one idle core."""

import argparse
from itertools import combinations
from time import perf_counter

import numpy as np

from muzero import rng
from muzero.agents import AgentOutput, BaseAgent
from muzero.agents.search import TreeSearchAgent
from muzero.arena.match import make_env_with_openings, play_games
from muzero.build.agents import AgentOptions, load_agent
from muzero.envs import VectorEnv
from muzero.envs.go import GoSettings
from muzero.report.ratings import fit_ratings

ENV_CONFIG = GoSettings(9, 7.5)
OPENING_MOVE_COUNT = 2
SEED = 1
CALIBRATION_GAME_COUNT = 10
TREE_CAPACITY_FACTOR = 4  # trees are this much larger than the opening needs, since endgames are faster
INITIAL_SIMULATIONS_PER_SECOND = 5000
MAX_SIMULATIONS_PER_SECOND = 100_000


class TimedAgent(BaseAgent):
    """Times `agent`. If it searches, its simulation count adapts after each move, towards `seconds_per_move`."""

    def __init__(self, agent: BaseAgent, seconds_per_move: float = 0.0) -> None:
        self.agent = agent
        self.seconds_per_move = seconds_per_move
        self.total_seconds = 0.0
        self.move_count = 0
        self.simulation_count = 0

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        agent = self.agent
        start_time = perf_counter()
        output = agent.act(env, env_indices, rng_keys)
        elapsed_seconds = perf_counter() - start_time
        self.total_seconds += elapsed_seconds
        self.move_count += len(env_indices)
        if isinstance(agent, TreeSearchAgent):
            self.simulation_count += agent.num_simulations * len(env_indices)
            # The square root corrects half of the error, on a log scale.
            scale = (self.seconds_per_move * len(env_indices) / elapsed_seconds) ** 0.5
            agent.num_simulations = int(np.clip(round(agent.num_simulations * scale), 1, agent.settings.simulations))
        return output

    def close(self) -> None:
        self.agent.close()


def play_tournament(players: list[TimedAgent], pairs: list[tuple[int, int]], game_count: int) -> np.ndarray:
    """Play `game_count` games per pair, each opening with both colours, and return the wins, [winner, loser]."""
    player_indices = np.array([pair[::-1] if game % 2 else pair for pair in pairs for game in range(game_count)])
    game_indices = np.arange(len(player_indices))
    env = make_env_with_openings(ENV_CONFIG, rng.derive_keys(SEED, 0, game_indices // 2), OPENING_MOVE_COUNT)
    records = play_games(players, player_indices, env, rng.derive_keys(SEED, 1, game_indices))
    win_counts = np.zeros((len(players), len(players)))
    for (black, white), record in zip(player_indices, records, strict=True):
        win_counts[(black, white) if record.score > 0 else (white, black)] += 1
    return win_counts


def load_timed_agent(name: str, seconds_per_move: float, max_batch_size: int) -> TimedAgent:
    """Load the agent `name`. A search's kernels are compiled, and its speed is calibrated, before it is timed."""
    probe = load_agent(name, AgentOptions(round(MAX_SIMULATIONS_PER_SECOND * seconds_per_move)))
    if not isinstance(probe, TreeSearchAgent):
        return TimedAgent(probe)
    probe.num_simulations = round(INITIAL_SIMULATIONS_PER_SECOND * seconds_per_move)
    env_indices = np.arange(CALIBRATION_GAME_COUNT)
    for _ in range(6):
        env = make_env_with_openings(ENV_CONFIG, rng.derive_keys(0, env_indices), OPENING_MOVE_COUNT)
        TimedAgent(probe, seconds_per_move).act(env, env_indices, rng.derive_keys(1, env_indices))
    max_simulations = min(TREE_CAPACITY_FACTOR * probe.num_simulations, probe.settings.simulations)
    agent = load_agent(name, AgentOptions(max_simulations))
    assert isinstance(agent, TreeSearchAgent)
    agent.num_simulations = probe.num_simulations
    agent.max_batch_size = max_batch_size
    return TimedAgent(agent, seconds_per_move)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alphago", help="an AlphaGo run on 9x9")
    parser.add_argument("--games", type=int, default=20, help="for each pair")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each move")
    arguments = parser.parse_args()
    names = ["gnugo", "random", "uct", arguments.alphago, "go9-alphazero", "go9-muzero"]

    players = [load_timed_agent(name, arguments.seconds, len(names) * arguments.games) for name in names]
    # Random play loses to all of them, in long games, so it plays only UCT.
    pairs = [pair for pair in combinations(range(len(names)), 2) if 1 not in pair or pair == (1, 2)]
    win_counts = play_tournament(players, pairs, arguments.games)

    ratings = fit_ratings(win_counts)
    order = np.argsort(-ratings.elo)
    print("| agent | Elo | ms a move | simulations | won against each, in this order |\n|---|---|---|---|---|")
    for row in order:
        player, game_counts = players[row], win_counts[row] + win_counts[:, row]
        wins = " ".join(f"{win_counts[row, other]:.0f}" if game_counts[other] else "-" for other in order)
        print(
            f"| {names[row]} | {ratings.elo[row]:+.0f} ± {ratings.radius[row]:.0f} "
            f"| {1000 * player.total_seconds / player.move_count:.0f} "
            f"| {player.simulation_count / player.move_count:,.0f} | {wins} |"
        )


if __name__ == "__main__":
    main()
