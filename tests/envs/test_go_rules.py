"""The rules, observations and rewards of the Go environment."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sgfmill import sgf

from helpers import make_midgame_env, play_go_moves
from muzero.envs.go import BLACK, WHITE, Go, GoSettings
from muzero.envs.go.coordinates import format_sgf_point, format_vertex, parse_vertex
from muzero.envs.go.sgf import GameRecord, format_result
from muzero.envs.symmetry import get_symmetry_table
from reference.go import ReferenceGo


def build_column_board(size, black_column, white_column):
    board = np.zeros((size, size), np.uint8)
    board[:, black_column] = BLACK
    board[:, white_column] = WHITE
    return board


@given(size=st.integers(2, 6), seed=st.integers(0, 2**32))
@pytest.mark.slow
def test_legal_moves_and_planes_match_the_reference_with_either_colour_to_move(size, seed):
    generator = np.random.default_rng(seed)
    reference = ReferenceGo(size)
    env = Go(GoSettings(size=size), has_move_limit=False)
    actions = []
    for _ in range(3 * size**2):  # past the move limit
        if generator.random() < 0.1:
            reference.to_play = 3 - reference.to_play
            env.set_player_to_move(0, reference.to_play)
        board = np.array(reference.boards[-1])
        player = reference.to_play
        expected_mask = np.array(reference.compute_legal_mask())
        observation, legal_mask = env.get_observations()
        assert env.get_board(0).ravel().tolist() == board.tolist()
        assert legal_mask[0].tolist() == expected_mask.tolist()

        liberties = np.array([min(4, len(reference.find_chain(board, point)[1])) for point in range(size**2)])
        last_move, previous_move = (np.arange(size**2) == action for action in [-1, -1, *actions][:-3:-1])
        was_pass, is_black = (np.full(size**2, flag) for flag in (actions[-1:] == [size**2], player == BLACK))
        planes = [(board == colour) & (liberties == count) for colour in (player, 3 - player) for count in (1, 2, 3, 4)]
        planes += [
            board == player,
            board == 3 - player,
            (board == 0) & ~expected_mask[:-1],
            last_move,
            previous_move,
            was_pass,
            is_black,
            board >= 0,
        ]
        assert np.array_equal(observation.reshape(size**2, -1).T, planes)

        past_boards = np.array([reference.boards[max(0, len(reference.boards) - 1 - age)] for age in range(8)])
        history_planes = env.view_with_settings(GoSettings(size=size, features="history")).get_observations()[0]
        assert np.array_equal(
            history_planes.reshape(size**2, -1).T,
            [*(past_boards == player), *(past_boards == 3 - player), is_black, was_pass],
        )

        actions.append(int(generator.choice(np.flatnonzero(expected_mask))))
        reference.play_action(actions[-1])
        env.play_actions(actions[-1:])


def test_superko_forbids_what_simple_ko_allows():
    env, step = play_go_moves("B1 A2 C2 B2 D1 E5 A1 C1")
    assert not step.legal_mask[0, parse_vertex("B1", 5)]
    assert env.get_board(0).ravel()[parse_vertex("B1", 5)] == 0


@pytest.mark.parametrize(("moves", "result", "reward"), [("pass pass", "W+7.5", 1), ("E5 pass pass", "B+73.5", 1)])
def test_two_passes_end_the_game(moves, result, reward):
    env, step = play_go_moves(moves, size=9, komi=7.5)
    assert (format_result(env.get_scores()[0]), step.terminated[0], step.reward[0]) == (result, True, reward)


def test_the_reward_belongs_to_the_player_who_just_moved():
    assert play_go_moves("pass C3 pass pass")[1].reward[0] == 1
    assert play_go_moves("C3 A1 B1 pass A2 pass pass", komi=30)[1].reward[0] == -1


def test_a_score_weight_prefers_larger_wins_and_keeps_their_sign():
    rewards = [
        play_go_moves("C3 pass pass", komi=komi, score_weight=0.2)[1].reward[0] for komi in (0.5, 24.5, 25, 25.5)
    ]
    assert 1 >= rewards[0] > rewards[1] > 0.8
    assert rewards[2:] == [0, -rewards[1]]


def test_dead_stones_count_until_they_are_captured():
    env = Go(GoSettings(size=5, komi=0.5))
    board = build_column_board(5, black_column=2, white_column=3)
    board[2, 0] = WHITE
    env.reset(setup=board)
    assert format_result(env.get_scores()[0]) == "W+6.5"
    for vertex in ("A4", "pass", "A2", "pass", "B3"):
        env.play_actions([parse_vertex(vertex, 5)])
    assert format_result(env.get_scores()[0]) == "B+4.5"
    assert env.get_ownership().reshape(5, 5).tolist() == [[1, 1, 1, -1, -1]] * 5


@pytest.mark.parametrize(("komi", "result", "value"), [(6.5, "B+0.5", 1), (7, "0", 0), (7.5, "W+0.5", -1)])
def test_an_integer_komi_allows_a_draw(komi, result, value):
    board = build_column_board(9, black_column=4, white_column=5)
    board[0, 3:5] = BLACK, WHITE  # 44 to 37
    env = Go(GoSettings(size=9, komi=komi))
    env.reset(setup=board)
    env.step([81])
    assert -env.step([81]).reward[0] == value
    assert format_result(env.get_scores()[0]) == result


def test_the_move_limit_ends_games_in_which_neither_player_chooses_to_pass():
    env = Go(GoSettings(size=4), 64)
    generator = np.random.default_rng(0)
    while not env.get_done_mask().all():
        env_indices = np.flatnonzero(~env.get_done_mask())
        legal_mask = env.get_observations(env_indices)[1]
        priorities = generator.random(legal_mask.shape) + (np.arange(17) < 16)  # a pass has the lowest
        env.play_actions((legal_mask * priorities).argmax(1), env_indices)
    assert env.move_number.max() == 32


@pytest.mark.parametrize("illegal_action", [0, -1, 26])
def test_an_illegal_move_changes_no_game_in_the_batch(illegal_action):
    env = Go(GoSettings(size=5), 2)
    env.play_actions([0, 0])
    with pytest.raises(ValueError, match="illegal in game 1"):
        env.play_actions([1, illegal_action])
    assert env.move_number.tolist() == [1, 1]


def test_a_copy_keeps_the_superko_history_and_leaves_the_original_unchanged():
    original, _ = play_go_moves("B1 A2 C2 B2 D1 E5 A1")
    copies = Go(original.settings, 3)
    copies.copy_games(np.array([2]), original, np.array([0]))
    assert not copies.step([parse_vertex("C1", 5)], np.array([2])).legal_mask[0, parse_vertex("B1", 5)]
    assert len(original.get_move_history(0)) == 7


@pytest.mark.parametrize("symmetry", range(8))
def test_observations_and_ownership_are_equivariant_under_symmetries(symmetry):
    env_config = GoSettings(size=5)
    table = get_symmetry_table(5)
    env = make_midgame_env(env_config, 1, moves=20)
    transformed = Go(env_config)
    permutation = table[symmetry]
    for _, action in env.get_move_history(0):
        transformed.play_actions([np.argsort(permutation)[action]])
    assert len({tuple(row) for row in table}) == 8
    assert permutation[25] == 25
    assert np.array_equal(
        transformed.get_observations()[0].reshape(25, -1), env.get_observations()[0].reshape(25, -1)[permutation[:-1]]
    )
    assert np.array_equal(transformed.get_ownership()[0], env.get_ownership()[0, permutation[:-1]])


def test_coordinate_conversions():
    assert format_sgf_point(parse_vertex("q16", 19), 19) == "pd"
    assert all(parse_vertex(format_vertex(action, 19), 19) == action for action in range(362))
    for vertex in ("I3", "K1", "A0", "A10", "", "3A"):
        with pytest.raises(ValueError, match="not a point"):
            parse_vertex(vertex, 9)


def test_sgfmill_reads_written_records_with_escaped_names():
    record = GameRecord(5, 0.5, tuple(play_go_moves("B4 pass")[0].get_move_history(0)), 24.5)
    parsed = sgf.Sgf_game.from_string(record.format_sgf("a]b\\", "é;B[aa]"))
    assert [node.get_move() for node in parsed.get_main_sequence()[1:]] == [("b", (3, 1)), ("w", None)]
    assert (parsed.get_player_name("b"), parsed.get_player_name("w")) == ("a]b\\", "é;B[aa]")
    assert (parsed.get_size(), parsed.get_komi(), parsed.root.get("RE")) == (5, 0.5, "B+24.5")
