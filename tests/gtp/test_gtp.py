"""The required GTP commands in the server, and the client for external engines."""

import io
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import MUZERO_COMMAND, needs_gnugo
from muzero import rng
from muzero.agents import RandomAgent
from muzero.arena import compute_match_score, play_match
from muzero.build.agents import AgentOptions, load_agent
from muzero.envs.go import GoSettings
from muzero.errors import UserError
from muzero.gtp import GtpAgent, GtpServer

REQUIRED_COMMANDS = (
    "protocol_version name version known_command list_commands quit boardsize clear_board komi play genmove".split()
)
ENV_CONFIG = GoSettings(size=5, komi=0.5)


def send_checked_commands(server, *lines):
    """Return the responses to `lines`, and assert that the last one is terminated."""
    output = io.StringIO()
    server.serve(lines, output)
    assert output.getvalue().endswith("\n\n") or not output.getvalue()
    return [response.strip() for response in output.getvalue().split("\n\n")[:-1]]


@pytest.fixture
def server():
    server = GtpServer(RandomAgent())
    send_checked_commands(server, "boardsize 5", "komi 0.5")
    return server


def test_the_required_commands_ids_comments_and_quit(server):
    assert set(REQUIRED_COMMANDS) <= set(send_checked_commands(server, "list_commands")[0].split())
    lines = (
        "7\tprotocol_version # hello\r\n",
        "",
        "# nothing",
        "known_command play",
        "known_command x",
        "quit",
        "name",
    )
    assert send_checked_commands(server, *lines) == ["=7 2", "= true", "= false", "="]


def test_either_colour_may_move_at_any_time_and_komi_keeps_the_board(server):
    lines = "play W a1", "play white B1", "play b a2", "play B B2", "play b C1", "komi 3", "final_score"
    assert send_checked_commands(server, *lines) == [*["="] * 6, "= B+22"]


@pytest.mark.parametrize(
    "line",
    [
        *("play w C3", "play b C3", "play w Z9", "play red A1", "play w", "genmove x"),
        *("boardsize 20", "boardsize 1", "boardsize five", "komi nan", "komi inf", "komi x", "dance", "12"),
    ],
)
def test_an_error_leaves_the_position_unchanged(server, line):
    send_checked_commands(server, "play b C3")
    before = server.session.position
    assert send_checked_commands(server, line)[0].startswith("?")
    assert server.session.position == before


@given(st.lists(st.lists(st.sampled_from([*REQUIRED_COMMANDS, "b", "w", "a1", "3", "-1"]) | st.text(), max_size=3)))
def test_any_line_gets_a_well_formed_response(lines):
    assert all(
        response[0] in "=?" for response in send_checked_commands(GtpServer(RandomAgent()), *map(" ".join, lines))
    )


@pytest.mark.parametrize("name", ["go9-muzero", "go9-alphazero"])
def test_a_trained_agent_plays_past_the_move_limit_and_warns_once_about_other_rules(name):
    warnings = []
    server = GtpServer(load_agent(name, AgentOptions(4)), warn=warnings.append)
    responses = send_checked_commands(server, "boardsize 3", *["genmove b", "genmove w"] * 15)
    assert all(response.startswith("=") for response in responses)
    assert len(warnings) == 1
    assert "trained on 9x9" in warnings[0]


@pytest.mark.slow
def test_stdout_contains_only_gtp_responses(finished_run):
    script = b"boardsize 4\r\n\xff\ngenmove b\nquit\n"
    process = subprocess.run(
        [*MUZERO_COMMAND, "gtp", str(finished_run.path)], input=script, capture_output=True, check=True
    )
    assert [line[:1] for line in process.stdout.splitlines()] == [b"=", b"", b"?", b"", b"=", b"", b"=", b""]
    assert b"warning" in process.stderr


@pytest.mark.slow
def test_the_client_plays_through_the_server():
    engine = load_agent("gtp:" + shlex.join([*MUZERO_COMMAND, "gtp", "random"]))
    (game,) = play_match(engine, RandomAgent(), ENV_CONFIG, [0], rng.derive_keys(0), opening=2)
    assert len(game.record.moves) > 4


@needs_gnugo
@pytest.mark.slow
def test_gnugo_beats_random_play_and_captures_all_dead_stones():
    games = play_match(load_agent("gnugo"), RandomAgent(), ENV_CONFIG, range(4), rng.derive_keys(0), colour=1)
    assert [game.score_margin for game in games] == [24.5] * 4


def create_scripted_agent(response):
    """Return an agent whose engine replies to every `genmove` with `response`."""
    program = "import sys\nfor line in sys.stdin: "
    program += f"print({response!r} if 'genmove' in line else '=', end='\\n\\n', flush=True)"
    return GtpAgent(lambda seed: [sys.executable, "-c", program])


def test_an_engine_may_resign():
    games = play_match(create_scripted_agent("= resign"), RandomAgent(), ENV_CONFIG, range(2), rng.derive_keys(0))
    assert compute_match_score(games).losses == 2


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        (create_scripted_agent("= A1"), "illegal"),
        (create_scripted_agent("= banana"), "illegal"),
        (create_scripted_agent("? no"), "answered '. no'"),
        (GtpAgent(lambda seed: [sys.executable, "-c", "pass"]), "exited"),
        (GtpAgent(lambda seed: ["no-such-engine"]), "cannot start"),
    ],
)
def test_an_engine_failure_is_reported(engine, message):
    with pytest.raises(UserError, match=message):
        play_match(engine, RandomAgent(), ENV_CONFIG, [0], rng.derive_keys(0))
