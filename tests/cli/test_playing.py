"""The commands `muzero play` and `muzero analyze`."""

import io
import re
from pathlib import Path

import pytest
from sgfmill import sgf

from helpers import load_task, run_cli_expecting_error, run_cli_json
from muzero.build.agents import AgentOptions, load_agent
from muzero.cli import main, terminal
from muzero.envs.go.counting import score_position
from muzero.envs.go.rulesets import Ruleset
from muzero.envs.go.sgf import format_result
from muzero.records import read_file
from muzero.tasks.go.analyser import GoAnalyser
from muzero.tasks.go.review import PositionEvaluator

# Black blunders by playing in three corners.
BLUNDER_SGF = "(;SZ[9]KM[7.5]C[{0}];B[ee]C[{0} \\] mine](;W[ge];B[aa];W[eg];B[ia]LB[ia:x];W[ce];B[ai])(;W[cc]C[other]))"


def run_play_command(monkeypatch, capsys, input_lines, *arguments):
    """Run `muzero play` with the comma-separated `input_lines` on stdin, and return its stdout."""
    monkeypatch.setattr("sys.stdin", io.StringIO(input_lines.replace(",", "\n")))
    assert main(["play", *arguments]) == 0
    return capsys.readouterr().out


def test_a_game_with_hints_undo_and_invalid_moves_is_saved(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stdout = run_play_command(
        monkeypatch, capsys, "undo,e5,E5,z9,,undo,hint,d4,resign", "go9-muzero", "--simulations", "8"
    )
    for text in "no move to take back", "the point is taken", "not a point", "% to win", "W+R. You lose":
        assert text in stdout
    assert len(re.findall(r"\w\d +\d+%  \w\d", stdout)) == 3 and "\x1b" not in stdout
    (sgf_path,) = tmp_path.iterdir()
    game = read_file(sgf_path).parse_record()
    assert (len(game.moves), game.moves[0][1], game.result, game.black) == (2, 48, "W+R", "You")


def test_an_unfinished_handicap_game_has_no_result_and_a_terminal_gets_colour(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(terminal, "has_colour", lambda: True)
    options = "random", "--handicap", "3", "--size", "7", "--sgf", str(tmp_path / "g.sgf")
    assert run_play_command(monkeypatch, capsys, "", *options).count("\x1b[38;5;16m●") == 3
    game = sgf.Sgf_game.from_bytes((tmp_path / "g.sgf").read_bytes())
    assert (game.get_handicap(), game.get_winner(), game.get_main_sequence()[1].get_move()[0]) == (3, None, "w")
    assert "needs a new file" in run_cli_expecting_error(capsys, "play", *options)


def test_two_passes_end_and_score_the_game(tmp_path, monkeypatch, capsys):
    options = "--size", "2", "--komi", "0.5", "--sgf", str(tmp_path / "g.sgf")
    assert "Dead stones: none" in run_play_command(monkeypatch, capsys, "pass," * 20, "random", *options)
    game = read_file(tmp_path / "g.sgf").parse_record()
    assert game.get_position().over and game.result[:2] == "W+"


def test_a_single_player_episode_is_recorded_or_shown_in_the_terminal(single_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    score = re.search(r"return was (\d+)", run_play_command(monkeypatch, capsys, "", str(single_run.path)))[1]
    assert [path.suffix for path in tmp_path.iterdir()] == [".mp4"]
    monkeypatch.setattr(terminal, "has_colour", lambda: True)
    stdout = run_play_command(monkeypatch, capsys, "", str(single_run.path))
    assert f"step {score}, return {score}\x1b" in stdout and "▀" in stdout
    assert "which plays CartPole" in run_cli_expecting_error(capsys, "play", str(single_run.path), "--komi", "1")


@pytest.mark.parametrize(("comment", "encoding"), [("予定の表", "utf-16"), ("déjà vu", "cp1252")])
@pytest.mark.slow
def test_analysis_finds_the_blunders_and_keeps_existing_comments(tmp_path, capsys, comment, encoding):
    data = BLUNDER_SGF.format(comment).encode(encoding)
    source_path = tmp_path / "game.sgf"
    source_path.write_bytes(data)
    (tmp_path / "game-analysis.svg").write_text("existing")
    result = run_cli_json(capsys, "analyze", "go9-alphazero", str(source_path), "--simulations", "16")
    assert (source_path.read_bytes(), (tmp_path / "game-analysis.svg").read_text()) == (data, "existing")
    assert len(result["win_rates"]) == 8 and result["win_rates"][-1] < 0.2 < result["win_rates"][1]
    assert result["mistakes"][0]["move"] in ("A9", "J9") and result["sgf"].endswith("game-analysis-2.sgf")

    annotated_path = tmp_path / "game-analysis-2.sgf"
    assert read_file(annotated_path).parse_record() == read_file(source_path).parse_record()
    text = annotated_path.read_bytes().decode("cp1252" if encoding == "cp1252" else "utf-8")
    nodes = sgf.Sgf_game.from_bytes(text.encode(), "utf-8").get_main_sequence()
    assert nodes[1].get("C").startswith(f"{comment} ] mine\n\nmuzero: Black's win rate")
    assert nodes[1][1].get("C") == "other" and nodes[5].has_property("LB")
    colour, (row, column) = nodes[result["mistakes"][0]["number"] - 1][1].get_move()
    assert (colour, f"{'ABCDEFGHJ'[column]}{row + 1}") == ("b", result["mistakes"][0]["line"][0])


def test_analysis_never_overwrites_and_warns_of_its_assumptions(tmp_path, capsys):
    source_path = tmp_path / "game.sgf"
    source_path.write_text("(;SZ[9];B[aa];W[bb];B[bb])(;SZ[9])")
    command = "analyze", "go9-muzero", str(source_path), "--simulations", "2"
    assert "Choose one with --game" in run_cli_expecting_error(capsys, *command)
    assert "needs a new file" in run_cli_expecting_error(capsys, *command, "--game", "1", "--out", str(source_path))
    result = run_cli_json(capsys, *command, "--game", "1")
    assert len(result["win_rates"]) == 3 and len(read_file(tmp_path / "game-analysis.sgf").trees) == 2
    for warning, text in zip(result["warnings"], ("assumes komi 7.5", "move 3, Black B8"), strict=True):
        assert text in warning


HALF_POINT_MOVES = "ea fa eb fb ec fc ed fd ee fe ef ff eg fg eh fh di fi dh ei ce  ".split(" ")


@pytest.mark.parametrize(("rules", "lead"), [("RU[Japanese]", -0.5), ("RU[Chinese]", 0.5), ("RU[house]", 0.5)])
@pytest.mark.slow
def test_analysis_scores_by_the_records_rules_and_its_graph_names_the_game(tmp_path, capsys, rules, lead):
    moves = "".join(f";{'BW'[number % 2]}[{move}]" for number, move in enumerate(HALF_POINT_MOVES))
    root_properties = f"SZ[9]KM[6.5]{rules}PB[山田 <b>$x$]PW[Lee]RE[W+0.5]"
    source_path = tmp_path / "game.sgf"
    source_path.write_text(f"(;{root_properties}{moves})", "utf-8")
    result = run_cli_json(capsys, "analyze", "go-muzero", str(source_path), "--simulations", "2")
    assert (result["leads"][-1], result["win_rates"][-1]) == (lead, lead > 0)
    assert len(result["leads"]) == 24 and result["leads"][-3] is None and result["lead_errors"][-3] > 5
    evaluator = PositionEvaluator(GoAnalyser(load_agent("go-muzero", AgentOptions(2, precision="fp32"))))
    final_position = read_file(source_path).parse_record().get_position(21)
    # The report omits the network's lead here, since its expected error is large.
    assert abs(evaluator.evaluate_position(final_position).lead - lead) < 3
    assert [row[0] for row in result["ownership"]] == [1] * 9 == [-row[-1] for row in result["ownership"]]
    assert any("names no rules" in warning for warning in result["warnings"]) == ("house" in rules)
    assert "山田 &lt;b&gt;$x$ (Black) against Lee (White), komi 6.5, W+0.5" in Path(result["graph"]).read_text("utf-8")


@pytest.mark.parametrize("rules", [(), ("--rules", "chinese"), ("--rules", "japanese")])
def test_a_saved_handicap_game_scores_the_same_when_reloaded(tmp_path, monkeypatch, capsys, rules):
    options = "--size", "3", "--handicap", "2", "--sgf", str(tmp_path / "g.sgf"), *rules
    run_play_command(monkeypatch, capsys, "pass," * 40, "random", *options)
    game = read_file(tmp_path / "g.sgf").parse_record()
    assert game.rules == (Ruleset.named(rules[1]) if rules else Ruleset())
    assert game.result == format_result(score_position(game.get_position()).score)


def test_a_name_that_is_not_a_model_gets_a_specific_error(tmp_path, capsys, monkeypatch):
    assert "random has no network" in run_cli_expecting_error(capsys, "eval", "random")
    (tmp_path / "games.zip").write_bytes(b"PK\x03\x04" + bytes(30))
    assert "is not a model" in run_cli_expecting_error(capsys, "train", "go5", f"train.init={tmp_path / 'games.zip'}")
    assert load_task("go5").get_scoring_command("uct") == "muzero match ./uct gnugo"
    stdout = run_play_command(monkeypatch, capsys, "help", "random", "--sgf", str(tmp_path / "g.sgf"))
    assert stdout.count("Type a move") == 2 and "not a point" not in stdout
