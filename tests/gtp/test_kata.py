"""Named rules, KataGo's analysis commands, and KataGo itself."""

import json
import re

import numpy as np
import pytest

import muzero
from helpers import needs_katago, run_cli_expecting_error, run_cli_json, send_gtp_commands
from muzero.agents import RandomAgent
from muzero.build.agents import AgentOptions, load_agent
from muzero.gtp import GtpOptions, GtpServer
from muzero.tasks.go import analyser


def make_play_commands(moves):
    """Return a `play` command for each word of `moves`, which is a colour and a vertex, such as `bC3`."""
    return [f"play {move[0]} {move[1:]}" for move in moves.split()]


SEKI = make_play_commands("""wD9 bE9 wD8 bE8 wD7 bE7 wD6 bE6 wD5 bE5 wB4 wC4 wD4 bE4 bF4 bG4 bH4
    wB3 bC3 bD3 wE3 wF3 wG3 bH3 wB2 bC2 bD2 wF2 wG2 bH2 wB1 bC1 bD1 wF1 wG1 bH1 bpass wpass""")
WALLS = make_play_commands(" ".join(f"bE{row} wF{row}" for row in range(1, 10)) + " bC3 wH7 bC7 wH3 bB5 wA9")


def create_server(name="go9-muzero"):
    return GtpServer(load_agent(name, AgentOptions(16)))


@pytest.mark.parametrize("name", ["go9-muzero", "go9-alphazero", "random"])
def test_a_seki_is_alive(name):
    assert send_gtp_commands(create_server(name), *SEKI, "final_status_list dead", "final_score")[-2:] == [
        "=",
        "= W+2.5",
    ]


@pytest.mark.parametrize("precision", ["auto", "fp32"])
@pytest.mark.parametrize(("name", "simulations"), [("go-muzero", 200), ("go9-muzero@rules", 200), ("go9-muzero", 800)])
@pytest.mark.slow
def test_the_agent_continues_a_working_ladder(name, simulations, precision):
    """go9-muzero needs 800 simulations: with 200 in its learned model, H6 and G7 tie, and rounding decides."""
    ladder = make_play_commands("bC4 wD4 bD3 wB8 bE3 wH2 bD5 wE4 bF4 wE5 bE6 wF5 bG5 wF6 bF7 wG6")
    server = GtpServer(load_agent(name, AgentOptions(simulations, precision=precision)))
    assert send_gtp_commands(server, *ladder, "genmove b")[-1] == "= H6"


def test_simple_ko_allows_a_repetition_that_superko_forbids():
    """The moves form the cycle known as "sending two, returning one"."""
    moves = make_play_commands("bB1 wA2 bC2 wB2 bD1 wE5 bA1 wC1 bB1")
    assert send_gtp_commands(GtpServer(RandomAgent()), "kgs-rules chinese", *moves)[-1] == "? illegal move"
    responses = send_gtp_commands(
        GtpServer(RandomAgent()), "kgs-rules japanese", "boardsize 9", *moves, "kata-set-rule ko POSITIONAL"
    )
    assert responses[-2:] == ["=", "? the game so far breaks those rules"]


def test_rules_persist_across_games_unless_a_loaded_record_sets_them(tmp_path):
    server = GtpServer(RandomAgent())
    (tmp_path / "none.sgf").write_text("(;SZ[9])")
    (tmp_path / "aga.sgf").write_text("(;SZ[9]RU[AGA]KM[0.5]HA[3])")
    lines = 'kata-set-rules {"ko": "SIMPLE", "whiteHandicapBonus": "N", "suicide": true}', "clear_board", "komi 0.5"
    responses = send_gtp_commands(
        server, *lines, f"loadsgf {tmp_path}/none.sgf", "fixed_handicap 3", "final_score", "kata-get-rules"
    )
    assert responses[-2] == "= B+77.5" and json.loads(responses[-1][2:])["ko"] == "SIMPLE"
    assert send_gtp_commands(server, f"loadsgf {tmp_path}/aga.sgf", "final_score")[-1] == "= B+78.5"
    unsupported = "rules stone-scoring", "rule hasButton true", "rule tax ALL", "rules {"
    responses = send_gtp_commands(server, *(f"kata-set-{suffix}" for suffix in unsupported))
    assert [response[0] for response in responses] == ["?"] * 4


@pytest.mark.parametrize("name", ["go9-muzero", "go9-alphazero"])
def test_under_territory_scoring_only_genmove_cleanup_captures_dead_stones(name):
    server = create_server(name)
    assert send_gtp_commands(server, "kgs-rules japanese", "genmove b", "clear_board")[1] != "= pass"
    assert send_gtp_commands(server, *WALLS, "genmove b", "undo")[-2] == "= pass"
    assert send_gtp_commands(server, "play w pass", "kgs-genmove_cleanup b")[-1] != "= pass"


def test_lizzies_startup_commands_get_the_lead_and_the_ownership(monkeypatch):
    """Lizzie uses KataGo's dialect only with an engine of that name, and gives every command an ID."""
    monkeypatch.setattr(analyser, "_MAX_TREE_BYTES", 1e5)
    lines = "name", "version", "boardsize 9", "komi 7.5", *WALLS[:-1], "kata-analyze 10 ownership true", "name"
    responses = send_gtp_commands(create_server(), *(f"{number} {line}" for number, line in enumerate(lines, 1)))
    assert [response.split()[0] for response in responses] == [f"={number + 1}" for number in range(len(lines))]
    moves, ownership = responses[-2].splitlines()[-1].split(" ownership ")
    ownership = np.array(ownership.split(), float).reshape(9, 9)
    assert ownership[:, :5].max() < -0.5 and ownership[:, 5:].min() > 0.5  # for White, who is to move
    for move in moves.removeprefix("info ").split(" info "):
        words = move.partition(" pv ")[0].split()
        fields = dict(zip(words[::2], words[1::2], strict=True))
        assert 0 <= float(fields["winrate"]) <= 1 and float(fields["scoreMean"]) == pytest.approx(-1.5, abs=8)
    assert send_gtp_commands(GtpServer(RandomAgent(), GtpOptions(name="KataGo")), "name") == ["= KataGo"]


def test_a_report_has_only_the_requested_fields():
    lines = "kata-genmove_analyze b maxmoves 1 rootInfo true pvVisits true", "lz-analyze ownership true"
    response, error_response = send_gtp_commands(create_server(), *lines)
    assert re.fullmatch(r"info move (\w+) .* rootInfo visits 16 .*\nplay \1", response.partition("\n")[2])
    assert (response.count("info move"), "ownership" in response, error_response) == (1, False, "? syntax error")


@pytest.mark.parametrize("passes", [0, 1])
def test_the_lead_is_for_the_player_to_move_and_a_pass_revives_no_dead_stone(passes):
    walls = [vertex for row in range(1, 10) for vertex in (f"F{row}", f"G{row}")]
    position = muzero.Position().play(*walls, "C3", "J7", "C7", "J3", "D5", "A9", *["pass"] * passes)
    pass_only_mask = np.arange(82) == 81
    go_analyser = analyser.GoAnalyser(load_agent("go9-alphazero", AgentOptions(4)))
    analysis = go_analyser.analyse_position(position, allowed_action_mask=pass_only_mask)
    assert analysis.lead * (-1) ** passes == pytest.approx(54 - 27 - 7.5, abs=5)
    assert analysis.ownership[0, 0] * (-1) ** passes > 0.5


@needs_katago
def test_katago_plays_to_the_end_and_wins(capsys):
    result = run_cli_json(capsys, "match", "katago:g170-b6c96@1", "random", "--size", "7", "--games", "2")
    assert result["wins"] == 2
    assert "Choose from: g170-b6c96" in run_cli_expecting_error(capsys, "match", "katago:best@1", "random")
    assert re.search(
        "exited without answering .*odel", run_cli_expecting_error(capsys, "match", f"katago:{__file__}@1", "random")
    )


def test_katago_needs_a_network_visits_and_the_executable(capsys, monkeypatch):
    assert "needs a network and its visits" in run_cli_expecting_error(capsys, "match", "katago:g170", "random")
    monkeypatch.setenv("PATH", "")
    assert "KataGo is not installed" in run_cli_expecting_error(capsys, "match", "katago:g170@1", "random")
