"""KataGo's commands for search limits and time controls, and a handicap that is sent as moves."""

import json
import re
from contextlib import closing

import pytest

from helpers import needs_katago, send_gtp_commands
from muzero.agents import RandomAgent
from muzero.build.agents import AgentOptions, load_agent
from muzero.gtp import GtpOptions, GtpServer
from muzero.gtp.client import GtpClient
from muzero.gtp.clock import parse_time_control
from muzero.tasks.go import analyser

GENMOVE_COMMAND = "kata-genmove_analyze b rootInfo true"
HANDICAP_VERTICES = "C3 G7 C7 G3".split()


@pytest.fixture
def server():
    return GtpServer(load_agent("go9-muzero", AgentOptions(8)), GtpOptions(name="KataGo"))


def count_visits(server, *commands):
    """Send `commands`, which must succeed, and return the root visit count of the next generated move."""
    *responses, report = send_gtp_commands(server, *commands, GENMOVE_COMMAND)
    assert all(response == "=" for response in responses)
    return int(re.findall(r"rootInfo visits (\d+)", report)[-1])


def test_the_smallest_visit_limit_bounds_the_search(server, monkeypatch):
    assert send_gtp_commands(server, "kata-get-param maxVisits") == ["= 8"] and count_visits(server) == 8
    assert count_visits(server, "kata-set-param maxVisits 40", "clear_board") == 40
    assert count_visits(server, 'kata-set-params {"maxPlayouts": 20, "maxTime": 1e20}') == 20
    assert json.loads(send_gtp_commands(server, "kata-get-params")[0][2:])["maxVisits"] == 40
    monkeypatch.setattr(analyser, "_MAX_TREE_BYTES", 2e5)
    assert 20 < count_visits(server, *(f"kata-set-param max{name} {2**50}" for name in ("Visits", "Playouts"))) < 200


@pytest.mark.parametrize("command", ["kata-set-param maxTime 1", "kata-time_settings fischer-capped 600 5 -1 1.2"])
def test_a_time_limit_ends_the_search(server, monkeypatch, command):
    """The fake clock advances by 0.1 s on each call."""
    ticks = iter(range(10**6))
    monkeypatch.setattr(analyser, "perf_counter", lambda: next(ticks) / 10)
    assert count_visits(server, command) > 8 and 8 <= next(ticks) <= 14


def test_a_visit_limit_applies_to_an_agent_without_a_network():
    agent = load_agent("uct", AgentOptions(50))
    assert send_gtp_commands(GtpServer(agent), "kata-set-param maxVisits 10", "genmove b")[0] == "="
    assert agent.searches[0].compute_result().visits.sum() == 10
    assert "no search to limit" in send_gtp_commands(GtpServer(RandomAgent()), "kata-set-param maxVisits 10")[0]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("kata-set-param maxVisits 0", "maxVisits must be a positive integer"),
        ("kata-set-param maxTime -1", "maxTime must be at least 0"),
        ("kata-set-param playoutDoublingAdvantage 1.5", "can only be 0.0"),
        ("kata-set-param ponderingEnabled true", "can only be false"),
        ('kata-set-params {"maxVisits": 5, "humanSLProfile": "rank_5k"}', "unknown parameter humanSLProfile"),
        ("kata-set-params [1]", "syntax error"),
        ("kata-time_settings fischer-capped 10 2 5 -1", "must be at least 10"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(server, command, message):
    before, response, after = send_gtp_commands(server, "kata-get-params", command, "kata-get-params")
    assert response.startswith("?") and message in response and before == after


def test_every_listed_parameter_accepts_its_current_value(server):
    for name in send_gtp_commands(server, "kata-list-params")[0].split()[1:]:
        (value,) = send_gtp_commands(server, f"kata-get-param {name}")
        assert send_gtp_commands(server, f"kata-set-param {name} {value[2:]}", f"kata-get-param {name}") == ["=", value]


def test_stop_ends_an_analysis_that_has_the_requested_fields(server):
    report, response = send_gtp_commands(server, "kata-analyze b 10 noResultValue true", "stop")
    assert report.count("info move") == report.count(" noResultValue 0 ") == report.count(" scoreStdev ") > 0
    assert response == "="


@pytest.mark.parametrize(("main_seconds", "increment", "limit"), [(30, 2, -1), (1, 10, -1), (5, 3, 5)])
def test_a_fischer_clock_never_runs_out_and_spends_its_increments(main_seconds, increment, limit):
    clock = parse_time_control(["fischer-capped", str(main_seconds), str(increment), str(limit), "-1"])
    total_seconds = 0
    for move in range(60):
        elapsed_seconds = clock.compute_move_budget(81 - move) + 0.02
        assert elapsed_seconds < main_seconds
        clock = clock.charge_move(elapsed_seconds)
        total_seconds += elapsed_seconds
        main_seconds = main_seconds - elapsed_seconds + increment
        if limit >= 0:
            main_seconds = min(main_seconds, limit)
        assert clock.seconds_left == pytest.approx(main_seconds)
    assert total_seconds > 0.7 * 60 * increment


@pytest.mark.parametrize("rules", ["chinese", "aga", "japanese", "tromp-taylor"])
def test_a_handicap_sent_as_moves_scores_like_a_free_handicap(rules):
    servers = GtpServer(RandomAgent()), GtpServer(RandomAgent())
    placements = (
        [f"play b {vertex}" for vertex in HANDICAP_VERTICES],
        [f"set_free_handicap {' '.join(HANDICAP_VERTICES)}"],
    )
    scores = [
        send_gtp_commands(server, f"kata-set-rules {rules}", *placement, "play w pass", "final_score")[-1]
        for server, placement in zip(servers, placements, strict=True)
    ]
    played, placed = (server.session.position for server in servers)
    assert scores[0] == scores[1]
    assert (played.initial_env_config, played.env.settings) == (placed.initial_env_config, placed.env.settings)


def test_setup_moves_of_both_colours_are_not_a_handicap():
    server = GtpServer(RandomAgent())
    send_gtp_commands(server, "kata-set-rules chinese", "play b C3", "play b G7", "play w C7", "play w G3")
    assert server.session.position.score() == -7.5


@needs_katago
def test_the_responses_match_katago(server):
    commands = ["kata-list_time_settings", "kata-time_settings fischer 10.5 2", "stop", "clear_cache"]
    commands += ["kata-set-param maxVisits 7", "komi 6.5", "get_komi"]
    commands += [f"kata-get-param {name}" for name in ("maxVisits", "maxPlayouts", "maxTime", "ponderingEnabled")]
    with closing(GtpClient(load_agent("katago:g170-b6c96@1")._make_command_line(1), quiet=True)) as katago:
        expected = [katago.send_command(command) for command in commands]
    assert [response[2:] for response in send_gtp_commands(server, *commands)] == expected
