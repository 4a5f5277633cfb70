"""The scoring of a bent four in the corner, which is dead and not a seki."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from helpers import needs_gnugo, send_gtp_commands
from muzero.build.agents import AgentOptions, load_agent
from muzero.envs.go import BLACK, EMPTY, WHITE
from muzero.envs.go.coordinates import parse_vertex
from muzero.envs.go.counting import score_position
from muzero.envs.symmetry import get_symmetry_table
from muzero.gtp import GtpServer
from muzero.gtp.client import GtpClient, find_gnugo
from muzero.records import read_file

RECORD_PATH = Path(__file__).parents[1] / "records/cases/bent-four.sgf"
DEAD_VERTICES = "A4 B4 B3 B2 C2 D2 D1".split()


def edit_position(**stones):
    position = read_file(RECORD_PATH).parse_record().get_position()
    return position.with_stones((colour, parse_vertex(vertex, 9)) for vertex, colour in stones.items())


@pytest.mark.parametrize("name", ["random", "go-muzero", "go9-muzero", "go9-alphazero"])
def test_a_bent_four_in_the_corner_is_dead(name):
    commands = f"loadsgf {RECORD_PATH}", "final_score", "final_status_list dead", "final_status_list seki"
    _, score, dead, seki = send_gtp_commands(GtpServer(load_agent(name, AgentOptions(2))), *commands)
    assert (score, dead.split()[1:], seki) == ("= B+15.5", DEAD_VERTICES, "=")


@needs_gnugo
def test_gnu_go_gives_the_same_score_and_dead_stones():
    with closing(GtpClient([find_gnugo(), "--mode", "gtp"])) as engine:
        engine.send_command(f"loadsgf {RECORD_PATH}")
        assert engine.send_command("final_score") == "B+15.5"
        assert set(engine.send_command("final_status_list dead").split()) == set(DEAD_VERTICES)


@pytest.mark.parametrize("symmetry", range(8))
@pytest.mark.parametrize("stones", [{}, {"A3": BLACK, "B1": EMPTY, "C1": WHITE, "A4": EMPTY, "A5": WHITE, "B5": WHITE}])
def test_a_bent_four_is_dead_in_every_corner_for_either_colour(symmetry, stones):
    """The second shape has its three stones in a straight line."""
    position = edit_position(**stones, **dict.fromkeys(["A6", "B6", "C6"], BLACK))
    permutation = get_symmetry_table(9)[symmetry].tolist()
    colours = [(BLACK, WHITE), (WHITE, BLACK)][symmetry % 2]
    position = replace(
        position, setup=tuple((colours[colour - 1], permutation[point]) for colour, point in position.setup)
    )
    scored_position = score_position(position)
    assert permutation[parse_vertex("B2", 9)] in scored_position.dead_points and not scored_position.seki_chains


def test_three_stones_that_do_not_hold_the_corner_point_are_still_a_seki():
    stones = dict.fromkeys(["B1", "C1", "D1", "G2", "G1"], BLACK) | dict.fromkeys(["A2", "E2", "F2", "F1"], WHITE)
    stones |= {"A3": WHITE, "A1": EMPTY, "E1": EMPTY, "G3": BLACK} | dict.fromkeys(["H1", "H2", "H3", "H4"], WHITE)
    scored_position = score_position(edit_position(**stones))
    assert any(parse_vertex("B2", 9) in chain for chain in scored_position.seki_chains)
