"""A game review reports only mistakes and leads that exceed the error of the agent."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import muzero
from muzero.build.agents import AgentOptions, load_agent
from muzero.cli import main, terminal
from muzero.envs.go import BLACK
from muzero.envs.go.coordinates import parse_vertex
from muzero.envs.symmetry import get_symmetry_table
from muzero.report import go_figures
from muzero.tasks.go import uncertainty
from muzero.tasks.go.analyser import GoAnalyser
from muzero.tasks.go.ensemble import SymmetryEnsemble
from muzero.tasks.go.review import GameReview, Mistake, PositionEvaluator


def find_significant_moves(win_rates, spread=0.0):
    """Return the numbers of the moves whose loss exceeds the errors. Black moves first."""
    rates = np.array(win_rates)
    samples = rates[:, None] + spread * np.resize([1, -1], 8)
    signs = np.resize([1, -1], len(rates) - 1)
    errors = uncertainty.compute_win_rate_errors(samples, signs, np.zeros(len(signs), bool), np.zeros(len(rates), bool))
    return (1 + np.flatnonzero(-signs * np.diff(rates) > errors[:-1] + errors[1:])).tolist()


def test_a_loss_must_exceed_each_kind_of_error():
    step = [0.5] * 11 + [0.3] * 20
    assert find_significant_moves(step) == [11]
    assert find_significant_moves(step, spread=0.06) == []
    assert find_significant_moves([*step, 0.55]) == []  # Black gains more by a move than it lost
    assert find_significant_moves([0.5] * 11 + [0.3, 0.5] * 3 + [0.5] * 10) == []


@given(st.floats(-100, 100), st.floats(0, 100), st.floats(0, 1), st.floats(0, 0.3))
def test_an_informative_lead_agrees_with_the_win_rate_and_has_a_bounded_error(
    lead, lead_error, win_rate, win_rate_error
):
    if uncertainty.is_lead_informative(lead, lead_error, win_rate, win_rate_error):
        assert abs(lead) <= 1 or lead * (win_rate - 0.5) >= 0
        assert lead_error <= max(5, abs(lead))


def test_a_large_lead_is_informative_only_with_a_significant_win_rate():
    assert uncertainty.is_lead_informative(-19, 10, 0.2, 0.05)
    assert not uncertainty.is_lead_informative(-19, 10, 0.48, 0.05)


@pytest.mark.parametrize("name", ["go-muzero", "go9-alphazero"])
def test_the_ensemble_is_equivariant_under_rotation(name):
    ensemble = SymmetryEnsemble(load_agent(name, AgentOptions(32, precision="fp32")))
    permutation = get_symmetry_table(9)[1]
    actions = np.array([parse_vertex(vertex, 9) for vertex in "E5 C4 G3 D7 C6 C7".split()])
    original, rotated = (
        ensemble.search_position(muzero.Position().play(*moves)) for moves in (actions, permutation[actions])
    )
    assert permutation[parse_vertex(original.principal_variation[0], 9)] == parse_vertex(
        rotated.principal_variation[0], 9
    )
    assert np.ptp(original.values) > 0.001 and np.sort(original.values) == pytest.approx(np.sort(rotated.values), 1e-3)
    assert original.ownership.mean(0) == pytest.approx(rotated.ownership.mean(0)[permutation[:-1]], abs=1e-4)


def test_only_a_loss_that_persists_in_the_agents_own_play_is_verified():
    evaluator = PositionEvaluator(GoAnalyser(load_agent("go9-alphazero", AgentOptions(16))))
    position = muzero.Position().play("E5", "G5")
    for played, preferred, expected in ("A9", "F3", True), ("F7", "F3", False):
        assert evaluator.verify_mistake(position, Mistake(3, BLACK, played, 0.5, 0.3, 0, (preferred,), ())) == expected


def test_an_open_19x19_board_has_no_lead(tmp_path, capsys):
    record_path = tmp_path / "game.sgf"
    record_path.write_text("(;SZ[19]KM[7.5];B[pd];W[dp];B[pp];W[dd])")
    assert main(["analyze", "go-muzero", str(record_path), "--simulations=16"]) == 0
    assert "cannot estimate the final lead" in capsys.readouterr().out
    assert "leads by" not in (tmp_path / "game-analysis.sgf").read_text()
    graph = (tmp_path / "game-analysis.svg").read_text()
    assert "measured error" in graph and "lead, points" not in graph


@pytest.mark.parametrize("mistakes", [[1, 2, 3, 4, 5], [247, 244, 248, 243, 250], [100, 101, 30, 103, 200]])
def test_the_graph_has_a_band_and_labels_that_do_not_overlap(mistakes):
    review = GameReview([0.5] * 251, [0.1] * 251, [None] * 251, [50.0] * 251, None, False, [], None)
    figure = go_figures.plot_review(review, mistakes, "title")
    figure.draw_without_rendering()
    (axes,) = figure.axes
    boxes = [text.get_window_extent() for text in axes.texts]
    assert len(boxes) == 5 and not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(axes.bbox.x0 <= box.x0 and box.x1 <= axes.bbox.x1 for box in boxes)
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {40, 60}


def test_the_terminal_graph_has_an_error_band():
    lines = terminal.render_graph([0.75, 0.75], [0, 0.125]).splitlines()
    assert [line[6:] for line in lines[:5]] == ["", " :", "**", " :", "--"]
