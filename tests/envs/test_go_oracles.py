"""Random games, with legal moves checked against GNU Go and scores against sgfmill."""

from contextlib import closing

import numpy as np
import pytest
from sgfmill import boards

from helpers import needs_gnugo
from muzero.envs.go import Go, GoSettings
from muzero.envs.go.coordinates import COLOUR_LETTERS, format_vertex
from muzero.gtp import find_gnugo
from muzero.gtp.client import GtpClient

SIZES = [*range(2, 20), *range(2, 10), *range(2, 8)]  # small boards repeat positions most often


def generate_random_games(game_count, ko="positional", sizes=SIZES):
    """Yield finished single-game environments, each with its legal actions before every move."""
    generator = np.random.default_rng(0)
    for index in range(game_count):
        env = Go(GoSettings(size=sizes[index % len(sizes)], komi=0), ko=ko)
        legal_actions_by_move = []
        while not env.get_done_mask()[0]:
            legal_actions_by_move.append(np.flatnonzero(env.get_observations()[1][0]))
            env.play_actions([generator.choice(legal_actions_by_move[-1])])
        yield env, legal_actions_by_move


@needs_gnugo
@pytest.mark.parametrize(
    ("option", "sizes"), [("positional-superko", SIZES), ("situational-superko", [2, 3, 4]), ("simple-ko", [2, 3, 4])]
)
@pytest.mark.slow
def test_legal_moves_match_gnu_go(request, option, sizes):
    with closing(GtpClient([find_gnugo(), "--mode", "gtp", "--chinese-rules", f"--{option}"])) as gnugo:
        for env, legal_actions_by_move in generate_random_games(
            request.config.getoption("--oracle-games"), option.split("-")[0], sizes
        ):
            size = env.settings.size
            moves = env.get_move_history(0)
            vertices = np.array([format_vertex(action, size) for action in range(size**2 + 1)], object)
            gnugo.send_command(f"boardsize {size}")
            gnugo.send_command("clear_board")
            for index, ((colour, action), legal_actions) in enumerate(zip(moves, legal_actions_by_move, strict=True)):
                expected = gnugo.send_command(f"all_legal {COLOUR_LETTERS[colour]}")
                assert set(expected.split()) == set(vertices[legal_actions[:-1]]), (size, moves[:index])
                gnugo.send_command(f"play {COLOUR_LETTERS[colour]} {vertices[action]}")


def test_area_score_matches_sgfmill(request):
    for env, _ in generate_random_games(request.config.getoption("--oracle-games")):
        size = env.settings.size
        board = boards.Board(size)
        for colour, action in env.get_move_history(0):
            if action < size**2:
                board.play(*divmod(action, size), COLOUR_LETTERS[colour].lower())
        assert env.get_scores()[0] == board.area_score()
