"""Scoring with dead stones and sekis, and the rulesets."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import needs_katago
from muzero.build.agents import load_agent
from muzero.envs.go import BLACK, WHITE
from muzero.envs.go.coordinates import COLOUR_LETTERS, format_vertex
from muzero.envs.go.counting import score_position
from muzero.envs.go.position import Position
from muzero.envs.go.rulesets import Ruleset
from muzero.envs.go.sgf import format_result
from muzero.errors import UserError
from muzero.gtp import rulesets
from muzero.gtp.client import GtpClient

JAPANESE = Ruleset.named("japanese")
RULESET_NAMES = "tromp-taylor", "chinese", "chinese-kgs", "japanese", "korean", "aga", "bga", "new-zealand"
SEKI = ".XO.XO. XXO.XOO .XOOXO. XXXXOOO ...XO.. .X.XO.O ...XO.."  # C7 and E7 share two liberties
EYES_IN_SEKI = "..O.X.X OOOOXXX XXXXOOO X.XXO.O XXXXOOO X.XXO.O XXXXOOO"  # an eye each, and D7 between them


def parse_diagram(rows, **position_fields):
    """Return the position in `rows`, a diagram with a space between rows, X for Black and O for White."""
    points = rows.replace(" ", "")
    setup = tuple((".XO".index(stone), point) for point, stone in enumerate(points) if stone != ".")
    return Position(len(rows.split()), 0.5, setup, **position_fields)


def get_vertices(chains, size=7):
    return {format_vertex(point, size) for chain in chains for point in chain}


def play_random_moves(seed, move_count, position):
    generator = np.random.default_rng(seed)
    for _ in range(move_count):
        position = position.play(generator.choice(position.legal_moves()))
    return position


def test_a_seki_is_alive_for_any_predicted_ownership():
    position = parse_diagram(SEKI)
    for predicted_ownership in None, np.ones(49), -np.ones(49):
        scoring = score_position(position, predicted_ownership)
        assert not scoring.dead_chains
        assert get_vertices(scoring.seki_chains) == {"C7", "C6", "C5", "D5", "E7", "E6", "E5"}
        assert scoring.score == position.score()


def test_the_eyes_of_a_seki_count_unless_the_rules_tax_them():
    position = parse_diagram(EYES_IN_SEKI)
    scoring = score_position(position)
    assert not scoring.dead_chains
    assert {"C7", "E7"} <= get_vertices(scoring.seki_chains)
    assert not {"A1", "G1"} & get_vertices(scoring.seki_chains)
    # White's eye is the larger.
    assert score_position(replace(position, rules=Ruleset(tax="seki"))).score == scoring.score + 1


@pytest.mark.parametrize(
    ("rows", "dead"),
    [
        (".X.OX.. OOOOX.. XXXXX..", {"D7", "A6", "B6", "C6", "D6"}),  # three in a row, with the middle taken
        (".XX.OX. OOOOOX. XXXXXX.", {"E7", "A6", "B6", "C6", "D6", "E6"}),
        (".XXX.OX OOOOOOX XXXXXXX", set()),  # a fourth stone would give two eyes
        (".X.O.OX OOOOOOX XXXXXXX", {"B7"}),
    ],
)
def test_a_group_with_one_large_eye_is_dead(rows, dead):
    assert get_vertices(score_position(parse_diagram(rows + " ....... .X.X.X. ....... .......")).dead_chains) == dead


def test_a_position_is_settled_once_no_point_is_contested():
    assert score_position(parse_diagram(" ".join(["..XO..."] * 7))).is_settled
    assert score_position(parse_diagram(SEKI)).is_settled
    assert not score_position(parse_diagram(" ".join(["..XO..."] * 6 + ["..X.O.."]))).is_settled


@given(seed=st.integers(0, 2**32), move_count=st.integers(0, 60), setup_index=st.integers(0, 60))
def test_territory_scoring_counts_empty_points_and_prisoners(seed, move_count, setup_index):
    position = Position(4, 0.5, rules=JAPANESE)
    prisoners = 0
    for move_index in range(move_count):
        previous_board = position.board
        sign = 1 if position.to_play == BLACK else -1
        position = play_random_moves(
            [seed, move_index], 1, position.with_stones() if move_index == setup_index else position
        )
        prisoners += sign * int(((previous_board != 0) & (position.board == 0)).sum())
    territory = position.env.get_ownership()[0][position.board.ravel() == 0].sum()
    assert position.score() == territory + prisoners - 0.5


def test_networks_observe_the_equivalent_area_komi():
    japanese = Position(9, 6.5, rules=JAPANESE)
    assert [japanese.play(*moves).env.settings.komi for moves in ([], ["E5"], ["E5", "pass"])] == [7, 7, 8]
    assert Position(9, 0.5, rules=Ruleset.named("aga")).with_handicap([20, 60]).env.settings.komi == 1.5


@pytest.mark.parametrize("name", ["Japanese", "JPN", "jp", " Korean ", "Japanese rules", "日本", JAPANESE.name])
def test_ruleset_aliases(name):
    assert Ruleset.named(name) == JAPANESE


@given(st.sampled_from(["simple", "situational", "positional"]), st.booleans(), st.sampled_from(["0", "n", "n-1"]))
def test_every_ruleset_round_trips_through_its_name_and_json(ko, territory, compensation):
    rules = Ruleset(ko, "territory" if territory else "area", compensation=compensation)
    assert Ruleset.named(rules.name) == rules == rulesets.parse_rules(rulesets.format_rules(rules))


def test_unknown_rules_are_rejected():
    with pytest.raises(UserError, match="Did you mean 'japanese'"):
        Ruleset.named("japanees")
    with pytest.raises(UserError, match="must be a Ruleset"):
        Position(rules="japanese")


@needs_katago
def test_ruleset_names_and_final_scores_match_katago():
    """The game has a handicap and a capture, on which the rulesets disagree."""
    moves = "E7 D7 E6 D6 E5 D5 E4 D4 E3 D3 E2 D2 E1 D1 A1 A2 pass B1 pass pass".split()
    with closing(GtpClient(load_agent("katago:g170-b6c96@1")._make_command_line(1), quiet=True)) as katago:
        for name in *RULESET_NAMES, Ruleset("simple", compensation="n-1").name:
            position = Position(7, 0.5, rules=Ruleset.named(name)).with_handicap([15, 29])
            assert position.to_play == WHITE
            for command in "boardsize 7", "clear_board", "komi 0.5", f"kata-set-rules {name}":
                katago.send_command(command)
            assert rulesets.parse_rules(katago.send_command("kata-get-rules")) == position.rules
            katago.send_command("set_free_handicap B5 B3")
            position = position.play(*moves)
            for colour, action in position.moves:
                katago.send_command(f"play {COLOUR_LETTERS[colour]} {format_vertex(action, 7)}")
            assert format_result(score_position(position).score) == katago.send_command("final_score"), name
