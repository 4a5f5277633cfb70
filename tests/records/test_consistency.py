"""Records whose komi, result, rules or setup could silently give a wrong score."""

import io
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import run_cli_expecting_error, run_cli_json, send_gtp_commands
from muzero.agents import RandomAgent
from muzero.baselines.alphago.dataset import extract_moves
from muzero.envs.go import BLACK, WHITE, GoSettings
from muzero.envs.go.rulesets import Ruleset
from muzero.gtp import GtpServer
from muzero.records import files, read_file
from muzero.records.result import parse_result
from muzero.tasks.go.archive import GoArchive

CASES_DIRECTORY = Path(__file__).with_name("cases")
WALL_MOVES = ";B[ca];W[da];B[cb];W[db];B[cc];W[dc];B[cd];W[dd];B[ce];W[de]"


def parse_record(text, encoding="utf-8"):
    return files._read_stream("", lambda: io.BytesIO(text.encode(encoding))).parse_record()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, (1, 3.5)) for text in ("B+3.5", "Black+3.5", "b + 3,5", "Black wins by 3.5 points")),
        *((text, (1, None)) for text in ("B+R", "B + R", "B+Resign", "B+", "Black won by resignation", "B+1 3/4")),
        *((text, (0, None)) for text in ("0", "Draw", "jigo")),
        ("W+.5", (-1, 0.5)),
        *((text, None) for text in ("B+ Time", "W+on time", "W+Illegal move", "B+T", "W+Forfeit", "B+Disconnect")),
        *((text, None) for text in ("", "?", "Void", "Both lost", "W+Repetition")),
    ],
)
def test_only_a_score_or_a_resignation_is_parsed_as_a_result(text, expected):
    assert parse_result(text) == expected


@pytest.mark.parametrize(
    ("properties", "komi"),
    [
        *((f"KM[{komi}]RE[{text}]", None) for komi, text in ((0, "W+1.5"), (7, "B+0.5"), (6.5, "Black+3"))),
        *((f"KM[{komi}]RE[{text}]", komi) for komi, text in ((0, "W+2"), (0, "B+R"), (6.5, "W+0.5"), (5.5, "B+0.75"))),
        ("KM[7]RE[B+0.5]RU[aga-button]", 7),
    ],
)
def test_a_komi_that_contradicts_the_margin_is_unknown(properties, komi):
    record = parse_record(f"(;{properties})")
    assert (record.komi, record.komi_conflict is None) == (komi, komi is not None)


@pytest.mark.slow
def test_every_command_reports_a_contradictory_komi_and_accepts_an_override(tmp_path, capsys):
    path = str(CASES_DIRECTORY / "komi-zero.sgf")
    conflict = "KM[0] contradicts RE[W+1.5]"
    (game,) = run_cli_json(capsys, "sgf", path)["games"]
    assert game["komi"] is None and conflict in game["warnings"][0]

    warnings = []
    server = GtpServer(RandomAgent(), warn=warnings.append)
    assert send_gtp_commands(server, "komi 6.5", f"loadsgf {path}", "final_score")[-1] == "= W+1.5"
    assert conflict in warnings[0]

    command = "analyze", "go-muzero", path, "--simulations=1"
    (warning,) = run_cli_json(capsys, *command, f"--out={tmp_path}/assumed.sgf")["warnings"]
    assert conflict in warning and "--komi" in warning
    output = run_cli_json(capsys, *command, "--komi=6.5", f"--out={tmp_path}/given.sgf")
    assert (output["leads"][-1], output["warnings"]) == (-1.5, [])
    output = run_cli_json(capsys, *command, "--komi=0", f"--out={tmp_path}/wrong.sgf")
    assert output["warnings"] == ["counts B+5, but the record's result is W+1.5"]


def test_button_rules_are_reported_and_never_ignored(tmp_path, capsys):
    path = str(CASES_DIRECTORY / "button.sgf")
    server = GtpServer(RandomAgent())
    (response,) = send_gtp_commands(server, f"loadsgf {path}")
    assert response.startswith("?") and "a button" in response and not server.session.position.moves
    (game,) = run_cli_json(capsys, "sgf", path)["games"]
    assert game["illegal"] is None and "a button" in game["warnings"][0]
    command = "analyze", "go-muzero", path, "--simulations=1", f"--out={tmp_path}/out.sgf"
    assert "a button" in run_cli_expecting_error(capsys, *command)
    assert run_cli_json(capsys, *command, "--rules=chinese")["leads"][-1] == 0


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("aga-button", "button"),
        ("stone-scoring", "group tax"),
        ("koSIMPLEscoreAREAtaxALLsui0", "group tax"),
        ("koSPIGHTscoreAREAtaxNONEsui0", "ko rule"),
    ],
)
def test_other_unsupported_rules_are_reported(name, rule):
    assert rule in parse_record(f"(;RU[{name}])").rules_error


def test_a_katago_rules_string_without_a_button_is_parsed():
    assert parse_record("(;RU[koSIMPLEscoreAREAtaxNONEsui0button0whbN])").rules == Ruleset.named("chinese")


def test_setup_points_may_be_listed_in_one_value():
    position = read_file(CASES_DIRECTORY / "comma-list.sgf").parse_record().get_position()
    assert position.setup == ((BLACK, 20), (WHITE, 24), (WHITE, 56), (BLACK, 60)) and position.moves == ((BLACK, 40),)
    assert parse_record("(;AB[aa : bb, dd ee][])").get_position() == parse_record("(;AB[aa:bb][dd][ee])").get_position()


@pytest.mark.parametrize("suffix", ["", "\n"])
@given(name=st.text("a\x00\x07\x1b\x7f[1m", min_size=1, max_size=6))
def test_a_game_with_control_characters_in_a_name_is_parsed(name, suffix):
    assert parse_record(f"(;GM[1]SZ[9]PB[{name}];B[ee]){suffix}").moves == ((BLACK, 40),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_escape_character_in_a_name_is_kept(encoding):
    assert parse_record("(;GM[1]SZ[9]PB[a\x1b[31mb];B[ee];W[cc])", encoding).black == "a\x1b[31mb"


@pytest.mark.parametrize("body", ["AB" + "[aa:ss]" * 20_000, "AB[aa:ss];B[];" * 5_000], ids=["root", "every move"])
def test_setup_rectangles_take_memory_in_proportion_to_the_file(body):
    parse_record("(;PB[loads the decoder])")
    tracemalloc.start()
    try:
        assert parse_record(f"(;{body})").setups
        assert tracemalloc.get_traced_memory()[1] < 200 * len(body)
    finally:
        tracemalloc.stop()


def test_every_handicap_notation_gets_the_same_compensation():
    forms = "HA[2]AB[cc][gg]", "AB[cc][gg]", ";B[cc];B[gg]", "HA[2];B[cc];B[gg]"
    assert {parse_record(f"(;SZ[9]KM[0.5]RU[Chinese]{form};W[ee])").get_position().score() for form in forms} == {-1.5}


def test_training_rejects_and_counts_records_without_a_valid_komi_or_result(tmp_path):
    games = [f"KM[0.5]RE[{text}]" for text in ("Black+3.5", "W + R", "B+ Time", "W+on time", "W+Illegal move")]
    games += ["RE[B+R]", "KM[]RE[B+R]", "KM[0]RE[B+4.5]", "KM[0.5]RE[B+R]RU[aga-button]"]
    (tmp_path / "games.sgf").write_text("".join(f"(;SZ[5]{game}{WALL_MOVES})" for game in games))
    archive = GoArchive(tmp_path / "games.sgf", GoSettings(5, 0.5))
    assert [archive.get_trajectory(index)["reward"][-1] for index in range(len(archive))] == [-1, 1]  # White moves last
    causes = "not decided on the board", "(KM) is missing", "contradicts the result", "a button"
    rejections = archive.rejections.names_by_cause.items()
    for (cause, names), expected, count in zip(rejections, causes, (3, 2, 1, 1), strict=True):
        assert expected in cause and len(names) == count


@pytest.mark.parametrize("properties", ["RE[B+ Time]", "KM[0]RE[W+1.5]", "RU[aga-button]"])
def test_alphago_learns_only_the_moves_of_a_record(properties):
    expected = extract_moves(parse_record(f"(;SZ[5]KM[0.5]RE[B+R]{WALL_MOVES})"))
    assert extract_moves(parse_record(f"(;SZ[5]{properties}{WALL_MOVES})")) == expected and len(expected[1]) == 10
