"""The reading planes, and initialising a network from one with fewer planes or channels."""

import numpy as np
import pytest
import torch

from helpers import make_midgame_env, make_random_network
from muzero import config, rng
from muzero.build.model_names import build_pretrained_model, open_model
from muzero.envs.go import BLACK, EMPTY, WHITE, Go, GoSettings, reading
from muzero.envs.go.regions import find_adjacent_points, find_connected_components, flood_fill
from muzero.errors import UserError
from muzero.networks.pretrained import load_pretrained_weights
from muzero.tasks import get_task


def compute_planes(board, colour=BLACK):
    env = Go(GoSettings(size=len(board), features="reading"))
    env.reset(setup=board)
    env.set_player_to_move(0, colour)
    return env.get_observations()[0][0].astype(bool)


def sample_random_positions(size, move_count, num_envs=24):
    """Return the board, the player to move and the planes of each random position."""
    env = Go(GoSettings(size=size, features="reading"), num_envs)
    env_indices = np.arange(num_envs)
    env.play_random_opening(env_indices, rng.derive_keys(size, env_indices), move_count // 2)
    env.play_random_opening(env_indices, rng.derive_keys(move_count, env_indices), move_count // 2)
    return zip(map(env.get_board, env_indices), env.to_play, env.get_observations()[0].astype(bool), strict=True)


def find_pass_alive_points(board, colour):
    """Return the mask of the pass-alive stones of `colour` and their eyes, by a direct form of Benson's algorithm."""
    chains = list(find_connected_components(board == colour))
    regions = list(find_connected_components(board != colour))
    no_points = np.zeros_like(board, bool)

    def is_eye(region, chain):
        return not (region & (board == EMPTY) & ~find_adjacent_points(chain)).any()

    while True:
        alive_chains = [chain for chain in chains if sum(is_eye(region, chain) for region in regions) > 1]
        if len(alive_chains) == len(chains):
            break
        chains = alive_chains
        eliminated = (board == colour) & ~np.any([no_points, *chains], 0)
        regions = [region for region in regions if not (find_adjacent_points(region) & eliminated).any()]
    eyes = [region for region in regions if any(is_eye(region, chain) for chain in chains)]
    return np.any([no_points, *chains, *eyes], 0)


def test_pass_alive_planes_match_a_reference_benson():
    pass_alive_count = 0
    for size in 3, 4, 5, 6:
        for board, colour, planes in sample_random_positions(size, size * size * 5 // 4):
            assert (planes[..., reading.PLAYER_PASS_ALIVE] == find_pass_alive_points(board, colour)).all()
            assert (
                planes[..., reading.OPPONENT_PASS_ALIVE] == find_pass_alive_points(board, BLACK + WHITE - colour)
            ).all()
            pass_alive_count += planes[..., reading.PLAYER_PASS_ALIVE].any()
    assert pass_alive_count > 3


def test_liberty_planes_match_the_liberties_after_each_move():
    for board, player, planes in sample_random_positions(6, 26, 6):
        for point in map(tuple, np.argwhere(board == EMPTY)):
            stone = np.zeros_like(board, bool)
            stone[point] = True
            for colour, first_plane in (player, reading.PLAYER_ATARI), (BLACK + WHITE - player, reading.OPPONENT_ATARI):
                empty = (board == EMPTY) & ~stone
                captured = np.zeros_like(stone)
                for opponent_chain in find_connected_components(board == BLACK + WHITE - colour):
                    if not (find_adjacent_points(opponent_chain) & empty).any():
                        captured |= opponent_chain
                chain = flood_fill(stone, stone | (board == colour))
                liberty_count = ((find_adjacent_points(chain) & empty) | (find_adjacent_points(stone) & captured)).sum()
                assert planes[point][first_plane : first_plane + 2].tolist() == [liberty_count < 2, liberty_count == 2]


@pytest.mark.parametrize("size", [9, 19])
@pytest.mark.parametrize("player", [BLACK, WHITE])
def test_a_ladder_is_read_across_the_board_unless_there_is_a_ladder_breaker(size, player):
    board = np.zeros((size, size), np.uint8)
    board[2, 2], board[1, 2], board[2, 1], board[1, 3] = WHITE, BLACK, BLACK, BLACK
    planes = compute_planes(board, player)
    assert np.argwhere(planes[..., reading.LADDER_CAPTURED]).tolist() == [[2, 2]]
    assert np.argwhere(planes[..., reading.LADDER_ATTACK]).tolist() == ([[3, 2]] if player == BLACK else [])
    board[3, 2] = BLACK  # atari
    assert compute_planes(board, player)[2, 2, reading.LADDER_CAPTURED]
    board[size - 3, size - 2] = WHITE
    assert not compute_planes(board, player)[..., [reading.LADDER_CAPTURED, reading.LADDER_ATTACK]].any()


def test_reading_leaves_the_states_and_the_other_planes_unchanged():
    env = Go(GoSettings(size=7), 8)
    env_indices = np.arange(8)
    env.play_random_opening(env_indices, rng.derive_keys(0, env_indices), 30)
    original_bytes = env.states.tobytes(), env.histories.tobytes()
    tactical_planes, reading_planes, komi_planes = (
        env.view_with_settings(GoSettings(size=7, features=name)).get_observations()[0]
        for name in ("tactical", "reading", "komi")
    )
    assert (komi_planes[..., :24] == reading_planes).all()
    assert (reading_planes[..., :16] == tactical_planes).all()
    assert reading_planes[..., reading.LADDER_CAPTURED].any()
    assert original_bytes == (env.states.tobytes(), env.histories.tobytes())


@pytest.mark.parametrize("features", ["reading", "komi"])
def test_pretrained_weights_load_from_a_network_with_fewer_planes(features):
    target, source = (make_random_network(f"env.features={name}")[1] for name in (features, "tactical"))
    load_pretrained_weights(target, source)
    observation = torch.from_numpy(make_midgame_env(GoSettings(size=5, features=features), 8).get_observations()[0])
    hidden_state, expected = target.representation(observation), source.representation(observation[..., :16])
    assert torch.allclose(hidden_state[:, :-2], expected[:, :-2], atol=1e-4)
    with pytest.raises(UserError, match="another shape"):
        load_pretrained_weights(make_random_network("env.features=history")[1], source)


@pytest.mark.parametrize("num_threads", [2, 7])
def test_observations_do_not_depend_on_the_thread_count(num_threads):
    env = Go(GoSettings(19, features="komi"), 101)
    env_indices = np.arange(101)
    env.play_random_opening(env_indices, rng.derive_keys(0, env_indices), 2 * env_indices)
    expected = env.get_observations(env_indices[::-2])
    env.num_threads = num_threads
    np.testing.assert_equal(env.get_observations(env_indices[::-2]), expected)


@pytest.mark.parametrize(
    ("name", "features", "channels"),
    [
        ("go9-muzero", "reading", 48),
        ("go9-muzero", "reading", 64),
        ("go9-alphazero", "reading", 48),
    ],
)
def test_a_widened_and_deepened_network_initially_has_the_same_outputs(name, features, channels):
    size_overrides = f"network.channels={channels}", "network.blocks=9", "network.dynamics_blocks=3"
    settings = config.load_config("go9", [f"env.features={features}", *size_overrides])
    source_model = open_model(name)
    widened = build_pretrained_model(settings, get_task(settings).spec, name).network
    env = Go(get_task(settings).env_config, 8)
    env_indices = np.arange(8)
    env.play_random_opening(env_indices, rng.derive_keys(0, env_indices), 20)
    observation = torch.from_numpy(env.get_observations()[0])
    actions = torch.arange(74, 82)
    outputs = []
    for network, planes in (
        (widened, observation),
        (source_model.network, observation[..., : source_model.spec.frame_spec.shape[-1]]),
    ):
        hidden_state = network.representation(planes)
        if source_model.network.dynamics:
            hidden_state = network.apply_dynamics(hidden_state, actions)
        outputs.append(network.prediction(hidden_state))
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-3)
    outputs[0].value.sum().backward()
    assert widened.prediction.features.weight.grad[:, : channels - 32].any()  # the new channels receive gradients


@pytest.mark.parametrize("key", ["network.channels=16", "network.ownership=false", "env.features=history"])
def test_shape_differences_other_than_widening_are_rejected(key):
    settings = config.load_config("go9", ["network.channels=64", key])
    with pytest.raises(UserError, match="another shape"):
        build_pretrained_model(settings, get_task(settings).spec, "go9-muzero")
