"""Check the errors that `muzero analyze` reports against recorded results, and its mistakes against KataGo."""

import argparse
import re
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from muzero.build.agents import AgentOptions, load_agent
from muzero.envs.go import BLACK
from muzero.envs.go.coordinates import COLOUR_LETTERS, format_vertex
from muzero.envs.go.position import Position
from muzero.gtp.client import GtpClient
from muzero.gtp.katago import create_katago_agent
from muzero.records import ReadFailure, SgfRecord, read_games
from muzero.records.result import parse_result
from muzero.tasks.go.agent import GoAgent
from muzero.tasks.go.analyser import GoAnalyser
from muzero.tasks.go.review import MIN_WIN_RATE_LOSS, PositionEvaluator, review_game


def query_katago(client: GtpClient, position: Position) -> np.ndarray:
    """Return Black's win rate and lead in `position`."""
    for command in f"boardsize {position.size}", "clear_board", f"komi {position.initial_env_config.komi}":
        client.send_command(command)
    for colour, action in (*position.setup, *position.moves):
        client.send_command(f"play {COLOUR_LETTERS[colour]} {format_vertex(action, position.size)}")
    response = client.send_command(f"kata-search_analyze {COLOUR_LETTERS[position.to_play]} rootInfo true")
    root_info = response.partition("rootInfo")[2]
    win_rate, lead = (float(re.findall(rf"{name} (\S+)", root_info)[0]) for name in ("winrate", "scoreLead"))
    return np.array([win_rate, lead] if position.to_play == BLACK else [1 - win_rate, -lead])


def check_leads(analyser: GoAnalyser, games: list[tuple[SgfRecord, float]]) -> None:
    """Compare the lead after the last stone of each of `games` with its recorded margin."""
    evaluator, rows = PositionEvaluator(analyser), []
    for record, margin in games:
        move_count = max(number for number, (_, action) in enumerate(record.moves, 1) if action < record.size**2)
        evaluation = evaluator.evaluate_position(record.get_position(move_count))
        assert evaluation.lead is not None
        rows.append((abs(evaluation.lead - margin), evaluation.lead_error))
    errors, error_bounds = np.array(rows).T
    print(f"The lead's band holds the recorded margin in {(errors <= error_bounds).sum()} of {len(rows)} games.")
    print(f"On average it is ±{error_bounds.mean():.1f} points, and the lead is {errors.mean():.1f} off.")


def check_mistakes(analyser: GoAnalyser, records: list[SgfRecord], katago_name: str) -> None:
    """Count the mistakes in `records` that also lose `MIN_WIN_RATE_LOSS` or a point according to KataGo.

    `katago_name` is its NETWORK@VISITS.
    """
    confirmed = []
    with closing(GtpClient(create_katago_agent(katago_name)._make_command_line(1), quiet=True)) as client:
        for record in records:
            for mistake in review_game(analyser, record, analyser.agent.training_env_config.komi).mistakes:
                before, after = (
                    query_katago(client, record.get_position(mistake.move_number + offset)) for offset in (-1, 0)
                )
                win_rate_loss, point_loss = (before - after) * (1 if mistake.colour == BLACK else -1)
                confirmed.append(win_rate_loss >= MIN_WIN_RATE_LOSS or point_loss >= 1)
    print(f"{len(confirmed)} mistake(s) in {len(records)} games, of which KataGo confirms {sum(confirmed)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("--agent", default="go-muzero")
    parser.add_argument("--simulations", type=int)
    parser.add_argument("--leads", type=int, default=100, help="the number of games whose final lead is checked")
    parser.add_argument("--reviews", type=int, default=10, help="the number of games whose mistakes are checked")
    parser.add_argument("--referee", default="g170e-b10c128@16", help="KataGo's NETWORK@VISITS")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    agent = load_agent(arguments.agent, AgentOptions(arguments.simulations))
    assert isinstance(agent, GoAgent)
    scored_games = (
        (game.record, result.winner * result.margin)
        for game in read_games(arguments.records)
        if not isinstance(game, ReadFailure) and game.record.komi is not None
        if (result := parse_result(game.record.result)) and result.margin
    )
    games = list(islice(scored_games, max(arguments.leads, arguments.reviews)))
    if arguments.leads:
        check_leads(GoAnalyser(agent), games[: arguments.leads])
    if arguments.reviews:
        check_mistakes(GoAnalyser(agent), [record for record, _ in games[: arguments.reviews]], arguments.referee)


if __name__ == "__main__":
    main()
