"""The GTP server's handicaps, scoring, time controls, streaming analysis and handling of malformed input."""

import copy
import io
import queue
import random
import re
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from helpers import make_random_evaluator, needs_gnugo, run_path_search, send_gtp_commands
from muzero.agents import RandomAgent
from muzero.build.agents import AgentOptions, load_agent
from muzero.envs.go.position import Position
from muzero.gtp import GtpOptions, GtpServer, parsing
from muzero.gtp.client import GNUGO_OPTIONS, GtpClient, find_gnugo
from muzero.gtp.clock import GameClock
from muzero.tasks.go import analyser

# Black encloses columns A to E and White the rest. Each has one dead stone in the other's territory.
FINISHED_GAME = [f"play {colour} {column}{row}" for row in range(1, 10) for colour, column in ("bE", "wF")]
FINISHED_GAME += [
    "play b J1",
    "play w A9",
    "play b C3",
    "play w H7",
    "play b C7",
    "play w H3",
    "play b pass",
    "play w pass",
]
INFO_PATTERN = r"info move (\w+) visits (\d+) winrate \d+ prior \d+ lcb \d+ order \d+ pv ((?:(?:[A-J]\d|pass) ?)+)"


def create_server(name="go9-alphazero", **options):
    return GtpServer(load_agent(name, AgentOptions(8)), GtpOptions(**options))


@needs_gnugo
def test_fixed_handicaps_match_gnugo():
    client = GtpClient([find_gnugo(), *GNUGO_OPTIONS.split()])
    server = GtpServer(RandomAgent())
    for size in {*range(7, 20)} - {12}:  # on 12x12, GNU Go deviates from the protocol
        for count in range(2, 10 if size % 2 and size > 7 else 5):
            client.send_command(f"boardsize {size}")
            response = send_gtp_commands(server, f"boardsize {size}", f"fixed_handicap {count}")[1]
            assert sorted(response.split()[1:]) == sorted(client.send_command(f"fixed_handicap {count}").split())
    client.close()


def test_handicaps_need_an_empty_board_and_cannot_be_undone():
    lines = "boardsize 5", "fixed_handicap 2", "set_free_handicap A1 a1", "set_free_handicap A1 pass"
    lines += "place_free_handicap 24", "set_free_handicap A1 B1", "undo", "clear_board", "set_free_handicap A1 B1"
    responses = send_gtp_commands(GtpServer(RandomAgent()), *lines, "showboard")
    assert "".join(response[0] for response in responses) == "=???=??==="
    assert len(set(responses[4].split()[1:])) == 24 and " 1 X X . . ." in responses[-1]


@needs_gnugo
def test_an_external_engine_stays_synchronized_after_handicaps_and_undo():
    lines = "boardsize 2", "set_free_handicap A1 B1 A2", "genmove w", "undo", "genmove w"
    responses = send_gtp_commands(GtpServer(load_agent("gnugo")), *lines)
    assert responses[2] == responses[4] and responses[2] in ("= B2", "= pass")


@pytest.mark.slow
def test_loadsgf_stops_before_a_move_and_undo_goes_back_through_it(tmp_path):
    (tmp_path / "g.sgf").write_text("(;SZ[3]KM[0.5]AB[aa];W[bb];B[cc];W[cc])")
    server = GtpServer(RandomAgent())
    assert "move 3, White C1" in send_gtp_commands(server, f"loadsgf {tmp_path}/g.sgf")[0]
    assert server.session.position.size == 9
    responses = send_gtp_commands(
        server, f"loadsgf {tmp_path}/g.sgf 3", "final_score", "undo", "undo", "final_score", "undo"
    )
    assert responses == ["=", "= W+9.5", "=", "=", "= B+8.5", "? cannot undo"]


@pytest.mark.parametrize("name", ["go9-muzero", "go9-alphazero"])
def test_dead_stones_are_listed_and_removed_before_scoring(name):
    server = create_server(name)
    dead, alive, score = send_gtp_commands(
        server, *FINISHED_GAME, "final_status_list dead", "final_status_list alive", "final_score"
    )[-3:]
    assert (dead, len(alive.split()[1:]), score) == ("= J1\nA9", 22, "= B+1.5")
    assert send_gtp_commands(server, "clear_board", "play b A1", "final_score")[-1] == "= B+73.5"


def test_resignation_needs_a_threshold_and_the_training_rules():
    lost_game = [f"play w {column}{row}" for column in "CEG" for row in range(1, 10)]
    assert send_gtp_commands(create_server(), *lost_game, "genmove b")[-1] != "= resign"
    responses = send_gtp_commands(
        create_server(resign_threshold=0.05), *lost_game, "genmove b", "komi 6.5", "genmove b"
    )
    assert responses[-3] == "= resign" != responses[-1]


@pytest.mark.parametrize(
    "clock", [GameClock(30), GameClock(0, 5, 1, is_japanese=True), GameClock(10, 20, 25), GameClock(0, 1, 5)]
)
def test_spending_each_move_budget_uses_the_time_without_exceeding_it(clock):
    """The test keeps an independent reference clock."""
    main_seconds, period_seconds, stones_left = clock.seconds_left, clock.period_seconds, clock.stones_per_period
    total_seconds = 0
    for move in range(60):
        elapsed_seconds = clock.compute_move_budget(81 - move) + 0.02
        clock = clock.charge_move(elapsed_seconds)
        total_seconds += elapsed_seconds
        main_seconds -= elapsed_seconds
        if main_seconds < 0:
            period_seconds += main_seconds
            stones_left -= 1
            main_seconds = 0
            assert period_seconds > 0
            if not stones_left:
                period_seconds, stones_left = clock.period_seconds, clock.stones_per_period
    assert total_seconds > 0.4 * (
        30 if not clock.stones_per_period else 60 * clock.period_seconds / clock.stones_per_period
    )


def test_search_stops_at_the_time_limit(monkeypatch):
    """The fake clock advances by 0.1 s on each call."""
    ticks = iter(range(10**6))
    monkeypatch.setattr(analyser, "perf_counter", lambda: next(ticks) / 10)
    server = create_server()
    server._analyser._simulations_per_second = 1000
    start_tick = next(ticks)
    commands = "kgs-time_settings byoyomi 600 1 3", "time_left b 1 3", "lz-genmove_analyze b"
    response = send_gtp_commands(server, *commands)[-1]
    assert 7 <= next(ticks) - start_tick <= 12
    assert 8 < sum(int(visits) for _, visits, _ in re.findall(INFO_PATTERN, response)) < 200
    assert response.splitlines()[-1] == f"play {re.search(INFO_PATTERN, response)[1]}"


@pytest.mark.parametrize("name", ["go9-muzero", "go9-alphazero"])
def test_analysis_streams_until_the_next_command_within_bounded_memory(name, monkeypatch):
    monkeypatch.setattr(analyser, "_MAX_TREE_BYTES", 1e6)
    server = create_server(name)
    input_queue, output_queue = queue.Queue(), queue.Queue()
    output = SimpleNamespace(write=lambda text: text.strip() and output_queue.put(text), flush=lambda: None)
    thread = threading.Thread(target=server.serve, args=(iter(input_queue.get, None), output), daemon=True)
    thread.start()
    input_queue.put("3 lz-analyze w interval 1 avoid w E5,D5 1")
    assert output_queue.get(timeout=60) == "=3 "
    reports = [output_queue.get(timeout=60), output_queue.get(timeout=60)]
    while reports[-1] != reports[-2]:
        reports.append(output_queue.get(timeout=60))
    input_queue.put("4 quit")
    thread.join(60)
    candidates = re.findall(INFO_PATTERN, reports[-1])
    assert 50 < sum(int(visits) for _, visits, _ in candidates) < 400
    assert not {"E5", "D5"} & {move for move, _, _ in candidates}
    assert all(Position().with_turn(2).play(*line.split()) for _, _, line in candidates)
    assert list(output_queue.queue)[-1] == "=4 \n" and server.session.position == Position()


@pytest.mark.slow
def test_10_000_random_lines_cause_no_crash_and_errors_leave_the_session_unchanged(finished_run, monkeypatch, tmp_path):
    monkeypatch.setattr(analyser, "_MAX_TREE_BYTES", 1e4)
    server = GtpServer(load_agent(str(finished_run.path), AgentOptions(2)), GtpOptions(simulations=2))
    generator = random.Random(0)
    commands = [name for name in send_gtp_commands(server, "list_commands")[0].split()[1:] if name != "quit"]
    commands += ["play"] * 8
    invalid_words = """{"ko":1} {"ko":"simple"} { japanese ko simple ownership true """
    invalid_words += "-1 1e999 nan 0x3 ٣ ² 1_0 99999999999999 A0 Z99 I1 "
    invalid_words += "é \x00 \ud800 # % {0} . / dead none byoyomi absolute"
    words = [
        *"b w b w a1 B2 c3 a3 pass 0 1 2 3 7 interval avoid allow".split() * 3,
        *invalid_words.split(" "),
        "9" * 5000,
    ]
    valid_lines = [f"play {colour} {column}{row}" for colour in "bw" for column in "abc" for row in "12"]
    valid_lines += ["genmove b", "undo", "undo", "boardsize 3", "time_settings 0 1 99", "time_left w 0.01 1"]
    statuses = []
    for _ in range(10_000):
        line = [generator.choice(commands), *generator.choices(words, k=generator.choice([0, 1, 1, 2, 2, 2, 3, 4]))]
        if generator.random() < 0.3:  # so that there is a game state that an error could corrupt
            line = generator.choice(valid_lines).split()
        before = copy.deepcopy(replace(server.session, position=None)), server.session.position
        if generator.random() < 0.03:  # omit the command's name
            line = line[1:]
        (response,) = send_gtp_commands(server, " ".join(line).removeprefix("#") + " ") or ["?"]
        statuses.append(response[0])
        if response[0] == "?":
            assert (replace(server.session, position=None), server.session.position) == before
    assert set(statuses) == {"=", "?"} and statuses.count("=") > 1000


def test_an_overlong_line_is_rejected_and_the_next_is_executed():
    lines = parsing.read_lines(io.BytesIO(b"\xef\xbb\xbf1 name " + b" " * 10**6 + b"x\n2 name"))
    assert send_gtp_commands(GtpServer(RandomAgent()), *lines) == ["?1 line too long", "=2 muzero"]


@pytest.mark.parametrize("policy", ["gumbel", "puct"])
def test_100_000_simulations_are_all_counted(policy):
    evaluate_path = make_random_evaluator(3)

    def evaluate_with_depth_limit(root, path):
        return *evaluate_path(root, path)[:3], -1.0 * (len(path) < 4)

    result = run_path_search(evaluate_with_depth_limit, [1, 1, 1], policy=policy, simulations=100_000, leaves=32)
    assert result.visits.sum() == 100_000 and result.visits.max() > 2**15
    assert result.policy.sum() == pytest.approx(1)
