"""`muzero match`: play games between two agents, and report the score and the Elo difference."""

import json
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from tqdm import tqdm

from muzero import hardware, rng
from muzero.agents import BaseAgent
from muzero.arena import DEFAULT_OPENING_MOVES, MatchGame, compute_match_score, play_match
from muzero.arena.elo import ELO_LIMIT
from muzero.build.agents import AgentOptions, load_agent, require_env_support
from muzero.cli.common import COLOURS, get_agent_options, print_warning
from muzero.cli.files import create_output_file, validate_output_path
from muzero.envs import EnvConfig
from muzero.envs.go import BLACK, WHITE, GoSettings
from muzero.envs.go.position import Position
from muzero.envs.go.sgf import GameRecord, format_result
from muzero.errors import UserError


@dataclass(frozen=True)
class MatchCommand:
    """The arguments of a match between two named agents. Results are from the first agent's side."""

    agent_names: Sequence[str]
    game_count: int
    size: int | None = None  # Go's board size, by default the one that an agent was trained on
    komi: float | None = None  # likewise
    colour: int | None = None  # the first agent's side, or None to alternate
    opening_moves: int = DEFAULT_OPENING_MOVES
    seed: int = 0
    agent_options: AgentOptions = AgentOptions()  # noqa: RUF009
    sgf_path: Path | None = None  # where to save the games

    def run(self, as_json: bool, show_game: bool = False) -> None:
        """Play the match and print its score. `show_game` also prints the first Go game's final position."""
        with create_output_file(self.sgf_path) if self.sgf_path else nullcontext() as output:
            env_config, games = self._play_games()
            if as_json:
                print(self._format_json(games, env_config))
            else:
                if show_game and isinstance(env_config, GoSettings):
                    print(f"The first game ended {format_result(games[0].record.score)} (X is Black):")
                    print(Position(env_config.size, moves=games[0].record.moves))
                print(self._format_summary(games, env_config))
            # The records are written last, so that a failed write does not lose the score.
            if output and isinstance(env_config, GoSettings):
                records = (self._format_sgf(game, env_config) for game in games)
                output.temporary_path.write_text("".join(records), encoding="utf-8")

    def _play_games(self) -> tuple[EnvConfig, list[MatchGame]]:
        # Search threads use the cores better than torch's intra-op threads, which spin when other programs run.
        torch.set_num_threads(1)
        options = replace(self.agent_options, search_thread_count=min(hardware.get_core_count(), 8))
        first_agent, second_agent = (load_agent(name, options, any_game=True) for name in self.agent_names)
        env_config = self._resolve_env_config(first_agent, second_agent)
        for name, agent in zip(self.agent_names, (first_agent, second_agent), strict=True):
            if warning := agent.get_mismatch_warning(env_config):
                print_warning(name, warning)
        with tqdm(total=self.game_count, unit="game", leave=False, disable=None) as progress_bar:
            games = play_match(
                first_agent,
                second_agent,
                env_config,
                range(self.game_count),
                rng.derive_keys(self.seed),
                self.opening_moves,
                self.colour,
                progress_bar.update,
            )
        return env_config, games

    def _resolve_env_config(self, first_agent: BaseAgent, second_agent: BaseAgent) -> EnvConfig:
        """Return the game that the agents were trained on, or else Go, with this command's size and komi."""
        env_config = first_agent.training_env_config or second_agent.training_env_config or GoSettings()
        if isinstance(env_config, GoSettings):
            env_config = GoSettings(self.size or env_config.size, env_config.komi if self.komi is None else self.komi)
        elif self.size or self.komi is not None or self.sgf_path:
            raise UserError(f"--size, --komi and --sgf are only for Go, and this match is on {env_config.title}.")
        for name, agent in zip(self.agent_names, (first_agent, second_agent), strict=True):
            require_env_support(name, agent, env_config)
        return env_config

    def _format_sgf(self, game: MatchGame, env_config: GoSettings) -> str:
        black_name, white_name = self.agent_names if game.colour == BLACK else reversed(self.agent_names)
        return GameRecord(env_config.size, env_config.komi, *game.record).format_sgf(black_name, white_name)

    def _format_json(self, games: list[MatchGame], env_config: EnvConfig) -> str:
        score = compute_match_score(games)
        elo_low, elo_high = score.elo_interval
        summary = asdict(score) | {"elo": score.elo, "elo_low": elo_low, "elo_high": elo_high}
        if isinstance(env_config, GoSettings):
            summary |= {"size": env_config.size, "komi": env_config.komi}
        else:
            summary["env"] = env_config.title
        return json.dumps(summary | {"games": score.game_count, "opening": self.opening_moves})

    def _format_summary(self, games: list[MatchGame], env_config: EnvConfig) -> str:
        title = env_config.title.replace(" Go,", ",")
        score = compute_match_score(games)
        low, high = ("unbounded" if abs(bound) == ELO_LIMIT else f"{bound:+.0f}" for bound in score.elo_interval)
        roles = ("as Black", "as White") if isinstance(env_config, GoSettings) else ("moving first", "moving second")
        wins_by_colour = []
        for role, colour in zip(roles, (BLACK, WHITE), strict=True):
            colour_games = [game for game in games if game.colour == colour]
            if colour_games:
                wins_by_colour.append(f"{compute_match_score(colour_games).wins} of {len(colour_games)} {role}")
        return (
            f"{self.agent_names[0]} against {self.agent_names[1]} on {title}, from {self.opening_moves} random moves\n"
            f"  won {score.wins}, lost {score.losses}, drew {score.draws} ({', '.join(wins_by_colour)})\n"
            f"  Elo {score.elo:+.0f} (95% interval {low} to {high}), from {score.distinct_games} distinct games"
        )


def run_match(arguments: Namespace) -> None:
    """Run `muzero match` with the parsed command-line `arguments`."""
    MatchCommand(
        agent_names=arguments.agents,
        game_count=arguments.games,
        size=arguments.size,
        komi=arguments.komi,
        colour=COLOURS.get(arguments.colour),
        opening_moves=DEFAULT_OPENING_MOVES if arguments.opening is None else arguments.opening,
        seed=arguments.seed,
        agent_options=get_agent_options(arguments),
        sgf_path=validate_output_path(arguments.sgf, "--sgf") if arguments.sgf else None,
    ).run(arguments.json)
