"""The `muzero analyze` command, which reviews an SGF game and writes an annotated copy and a graph."""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import torch
from tqdm import tqdm

from muzero.build.agents import load_agent
from muzero.cli import terminal
from muzero.cli.common import get_agent_options, get_ruleset, print_warning
from muzero.cli.files import create_output_file, find_unused_path, validate_output_path, write_new_file
from muzero.envs.go.coordinates import COLOUR_NAMES
from muzero.envs.go.rulesets import UnsupportedRuleError
from muzero.envs.go.sgf import format_result
from muzero.errors import UserError
from muzero.records import SgfFile, SgfRecord, read_file
from muzero.records.annotate import Annotation, annotate_game
from muzero.records.result import parse_result
from muzero.report import go_figures
from muzero.storage import expand_user_path
from muzero.tasks.go.agent import GoAgent
from muzero.tasks.go.analyser import GoAnalyser
from muzero.tasks.go.review import GameReview, Mistake, review_game

_MAX_LISTED_MISTAKES = 5


def run_analyze(arguments: Namespace) -> None:
    """Review the game that `arguments` name, write both output files, and print a summary or JSON."""
    record_path = expand_user_path(arguments.record)
    game_number = arguments.game or 1
    file, record = _load_record(record_path, game_number, arguments)
    if arguments.out:
        sgf_path = validate_output_path(arguments.out, "--out", ".sgf")
    else:
        sgf_path = find_unused_path(record_path.with_name(f"{record_path.stem}-analysis"), ".sgf", ".svg")
    graph_path = validate_output_path(str(sgf_path.with_suffix(".svg")), "The graph")

    torch.set_num_threads(1)
    agent = load_agent(arguments.agent, get_agent_options(arguments))
    if not isinstance(agent, GoAgent):
        raise UserError(f"{arguments.agent} cannot analyse. Try a MuZero or AlphaZero agent, such as go-muzero.")
    analyser = GoAnalyser(agent)
    komi = agent.training_env_config.komi if record.komi is None else record.komi
    analyser.require_supported_position(record.get_position(0, komi))
    # The output file is created only to detect an unwritable directory before the review. It stays empty.
    with (
        create_output_file(sgf_path),
        tqdm(total=len(record.moves), unit="move", leave=False, disable=None) as progress_bar,
    ):
        review = review_game(analyser, record, komi, progress_bar.update)
    warnings = _collect_warnings(review, record, komi)
    for warning in warnings:
        print_warning(arguments.agent, warning)

    root_comment = f"analysed with {agent.num_simulations} simulations a move."
    root_comment += "".join(f" The agent {warning}." for warning in warnings)
    annotations = {0: Annotation(root_comment.encode("ascii", "replace").decode())} | _build_annotations(review)
    mistake_numbers = [mistake.move_number for mistake in review.mistakes[:_MAX_LISTED_MISTAKES]]
    svg = go_figures.render_review(review, mistake_numbers, _format_title(record, komi))
    sgf_path = write_new_file(sgf_path, annotate_game(file, game_number, annotations))
    graph_path = write_new_file(graph_path, svg.encode())
    if arguments.json:
        _print_json(review, warnings, sgf_path, graph_path)
    else:
        _print_summary(review, sgf_path, graph_path)


def _load_record(path: Path, game_number: int, arguments: Namespace) -> tuple[SgfFile, SgfRecord]:
    """Return the file at `path` and one of its games, with --rules and --komi applied."""
    rules = None if arguments.rules is None else get_ruleset(arguments)
    try:
        file = read_file(path)
        if len(file.trees) > 1 and not arguments.game:
            raise UserError(f"it holds {len(file.trees)} games. Choose one with --game N.")
        record = file.parse_record(game_number)
        if rules:
            record = record.with_rules(rules)
        if arguments.komi is not None:
            record = replace(record, komi=arguments.komi)
        record.get_position(0)  # validates the rules and the setup stones
    except UnsupportedRuleError as error:
        raise UserError(f"cannot analyse {path}: {error} Choose other rules with --rules NAME.") from error
    except UserError as error:
        raise UserError(f"cannot analyse {path}: {error}") from error
    return file, record


def _format_title(record: SgfRecord, komi: float) -> str:
    black, white, result = (
        terminal.sanitize_text(f"{text[:23]}…" if len(text) > 24 else text)
        for text in (record.black, record.white, record.result)
    )
    players = f"{black or '?'} (Black) against {white or '?'} (White)" if black or white else ""
    handicap = f"{record.handicap} stones" if record.handicap else ""
    return ", ".join(filter(None, [players, handicap, f"komi {komi:g}", result]))


def _collect_warnings(review: GameReview, record: SgfRecord, komi: float) -> list[str]:
    """Return the warnings about a review. Each continues a sentence whose subject is the agent."""
    warnings = []
    if record.komi is None:
        cause = f"the record's {record.komi_conflict}" if record.komi_conflict else "the record gives none"
        warnings.append(terminal.sanitize_text(f"assumes komi {komi:g}, since {cause}. Give the real one with --komi"))
    if review.is_scored and not record.rules:
        warnings.append("counts by area, since the record names no rules that it knows")
    warnings += _compare_with_result(review, record)
    if review.stop_reason:
        warnings.append(f"stops early, since {review.stop_reason.rstrip('.')}")
    return warnings


def _compare_with_result(review: GameReview, record: SgfRecord) -> list[str]:
    """Return a warning if the review's final score does not have the winner that the record names."""
    result = parse_result(record.result)
    score = review.leads[-1]
    if review.is_scored and score is not None and result and result.margin and result.winner * score <= 0:
        recorded_score = result.winner * result.margin
        return [f"counts {format_result(score)}, but the record's result is {format_result(recorded_score)}"]
    return []


def _describe_mistake(mistake: Mistake) -> str:
    return (
        f"{COLOUR_NAMES[mistake.colour]} {mistake.move} "
        f"falls from {mistake.win_rate_before:.0%} to {mistake.win_rate_after:.0%}"
    )


def _build_annotations(review: GameReview) -> dict[int, Annotation]:
    """Return the annotation of each move, by move number."""
    annotations = {}
    for move_number, lead in enumerate(review.leads[1:], 1):
        win_rate, win_rate_error = review.win_rates[move_number], review.win_rate_errors[move_number]
        comment = f"Black's win rate is {win_rate:.0%} +/- {win_rate_error:.0%}."
        if lead is not None:
            leader = "Black" if lead >= 0 else "White"
            comment += f" {leader} leads by {abs(lead):.1f} +/- {review.lead_errors[move_number]:.1f}."
        annotations[move_number] = Annotation(comment)
    for mistake in review.mistakes:
        comment = annotations[mistake.move_number].comment
        comment += f" {_describe_mistake(mistake)}; {mistake.preferred_variation[0]} is better."
        player = COLOUR_NAMES[mistake.colour]
        variation_comment = f"the preferred line, with {mistake.win_rate_before:.0%} for {player}."
        annotations[mistake.move_number] = Annotation(comment, mistake.preferred_moves, variation_comment)
    return annotations


def _print_json(review: GameReview, warnings: list[str], sgf_path: Path, graph_path: Path) -> None:
    mistakes = [
        {
            "number": mistake.move_number,
            "colour": COLOUR_NAMES[mistake.colour],
            "move": mistake.move,
            "loss": mistake.loss,
            "error": mistake.loss_error,
            "line": mistake.preferred_variation,
        }
        for mistake in review.mistakes[:_MAX_LISTED_MISTAKES]
    ]
    output = {
        "win_rates": review.win_rates,
        "win_rate_errors": review.win_rate_errors,
        "leads": review.leads,
        "lead_errors": review.lead_errors,
        "ownership": None if review.ownership is None else review.ownership.astype(float).round(3).tolist(),
        "mistakes": mistakes,
        "warnings": warnings,
        "sgf": str(sgf_path),
        "graph": str(graph_path),
    }
    print(json.dumps(output))


def _print_summary(review: GameReview, sgf_path: Path, graph_path: Path) -> None:
    print("Black's win rate (*) and the agent's error (:), by move")
    print(terminal.render_graph(review.win_rates, review.win_rate_errors))
    lead, lead_error = review.leads[-1], review.lead_errors[-1]
    if lead is not None and review.is_scored:
        print(f"The count is {format_result(lead)}.")
    elif lead is not None:
        print(f"It ends near {format_result(round(lead))}, with an error of {lead_error:.0f} points.")
    elif lead_error is not None:
        print(f"The agent cannot estimate the final lead. Its error there is about {lead_error:.0f} points.")
    print("The largest mistakes" if review.mistakes else "No move lost more win rate than the agent's error.")
    for mistake in review.mistakes[:_MAX_LISTED_MISTAKES]:
        variation = " ".join(mistake.preferred_variation[:8])
        print(f"{mistake.move_number:5}. {_describe_mistake(mistake)}. Better: {variation}")
    print(f"The annotated game is {sgf_path}, and the graph {graph_path}")
