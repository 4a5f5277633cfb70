"""Stochastic environments: chance nodes in search, learned chance codes, and OpenSpiel's chance outcomes."""

import re
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import muzero
from helpers import (
    CPU,
    SINGLE_PLAYER_OVERRIDES,
    PathModel,
    assert_same_state,
    load_task,
    make_rng_keys,
    run_cli_expecting_error,
    run_cli_json,
    train_single_player,
    train_with_interruption,
)
from muzero.benchmark import build_randomized_network
from muzero.build.model_names import open_model
from muzero.envs import SINGLE_ENV
from muzero.inference import FrozenNetwork
from muzero.search import Search, SearchRoots, SearchSettings
from muzero.study import probes

EXCLUDED_LOGIT = -np.inf


@pytest.mark.parametrize("policy", ["gumbel", "puct", "ucb"])
@pytest.mark.parametrize(("certain_reward", "expected_action"), [(0.2, 1), (0.5, 0)])
def test_chance_node_value_is_the_mean_over_outcomes(policy, certain_reward, expected_action):
    def evaluate_path(root, path):
        if path == (1,):
            return [EXCLUDED_LOGIT, EXCLUDED_LOGIT, *np.log([0.1, 0.3, 0.6])], 0, 0, 1
        if not path:
            return [0, 0], 0, 0, 0
        return (
            [0, 0, EXCLUDED_LOGIT, EXCLUDED_LOGIT, EXCLUDED_LOGIT],
            0,
            {0: certain_reward, 2: 2, 3: 1, 4: -0.25}[path[-1]],
            0,
        )

    search = Search(SearchSettings(policy, 400), PathModel(evaluate_path), 1, 2, 3)
    result = search.run(SearchRoots(range(1), np.ones((1, 2), bool)))
    assert (
        result.action[0] == expected_action
        and result.policy.shape == (1, 2)
        and search.get_principal_variation(0, 1) == [1]
    )
    assert result.q[0] == pytest.approx([certain_reward, 0.35], abs=0.05)


@pytest.mark.parametrize("leaves", [1, 3])
@pytest.mark.parametrize(("simulations", "expected_q"), [(1, 0.2), (2, 0.2), (3000, 0.2 + 0.6 * 0.25)])
def test_afterstate_value_keeps_a_rare_loss_and_adds_search_corrections(simulations, expected_q, leaves):
    """The likeliest outcome has a predicted value of 0.5 and a true value of 0.75."""

    def evaluate_path(root, path):
        if not path:
            return [0], 0, 0, 0
        if len(path) == 1:
            return [EXCLUDED_LOGIT, *np.log([0.6, 0.3, 0.1])], 0.2, 0, 1
        if len(path) == 2:
            return [0, EXCLUDED_LOGIT, EXCLUDED_LOGIT, EXCLUDED_LOGIT], {1: 0.5, 2: 0, 3: -1}[path[1]], 0, 1
        return [0, EXCLUDED_LOGIT, EXCLUDED_LOGIT, EXCLUDED_LOGIT], 0, {1: 0.75, 2: 0, 3: -1}[path[1]], 0

    search = Search(
        SearchSettings("gumbel", simulations, leaves), PathModel(evaluate_path), 1, 1, 3, use_afterstate_value=True
    )
    result = search.run(SearchRoots(range(1), np.ones((1, 1), bool)))
    assert result.q[0, 0] == pytest.approx(expected_q, abs=1e-3)


def test_a_learned_model_alternates_actions_and_codes():
    network = build_randomized_network(load_task("chance", "network.codes=3").settings)
    hidden_state = network.initial_inference(torch.eye(16, dtype=torch.uint8)[:2, None])[0]
    _, _, logits, _, reward, discount = network.recurrent_inference(
        hidden_state, torch.tensor([3, 4]), torch.zeros(2, 0)
    )
    assert logits.isfinite().int().tolist() == [[0, 0, 0, 0, 1, 1, 1], [1, 1, 1, 1, 0, 0, 0]]
    assert reward[0] == 0 != reward[1] and discount.tolist() == pytest.approx([1, 0.99])


class CoinTossEnv(gymnasium.Env):
    """A coin lands heads with probability 0.3. Naming the observed face on the next step gives a reward of 1."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.face = 2
        return self.face, {}

    def step(self, action):
        if self.face < 2:
            return self.face, float(action == self.face), True, False, {}
        self.face = int(self.np_random.random() < 0.3)
        return self.face, 0.0, False, False, {}


gymnasium.register("Toss-v0", CoinTossEnv)


@pytest.mark.slow
def test_codes_learn_the_outcomes_and_probabilities_of_a_coin_toss(tmp_path):
    overrides = "env.id=Toss-v0", "train.steps=400", "train.batch_size=64", "selfplay.games=64", "train.replay_ratio=4"
    run_directory = train_single_player(
        tmp_path, *overrides, "reanalyse.batch_size=256", "network.width=32", preset="chance"
    )
    network, lstm_state = muzero.load(run_directory.path).network, torch.zeros(16, 0)
    initial_state = network.initial_inference(torch.eye(3, dtype=torch.uint8)[2].expand(16, 1, 3))[0]
    afterstate, _, logits, *_ = network.recurrent_inference(
        initial_state, torch.zeros(16, dtype=torch.int64), lstm_state
    )
    heads_call_probs = network.recurrent_inference(afterstate, 2 + torch.arange(16), lstm_state)[2].softmax(1)[:, 1]
    code_probs = logits[0, 2:].softmax(0)
    assert [
        code_probs[code_mask].sum().item() for code_mask in (heads_call_probs > 0.8, heads_call_probs < 0.2)
    ] == pytest.approx([0.3, 0.7], abs=0.08)
    model = open_model(str(run_directory.path))
    assert probes.measure_unroll_errors(model, probes.play_held_out_games(model))["reward_error"][2] < 0.2


def test_a_run_with_codes_resumes_exactly(tmp_path):
    overrides = "env.id=CartPole-v1", "eval.games=0"
    assert_same_state(
        train_single_player(tmp_path / "a", *overrides, preset="chance"),
        train_with_interruption(tmp_path / "b", "chance", *overrides),
    )


def test_pig_snapshots_have_the_die_probabilities_and_a_one_passes_the_turn():
    with closing(load_task("chance", "env.id=OpenSpiel/pig").env_config.make_vector_env(1)) as env:
        env.reset(SINGLE_ENV, make_rng_keys(1))
        assert (env.spec.players, env.spec.outcomes, env.format_action(0, 0)) == (2, 6, "roll")
        snapshots, faces = env.create_snapshots(9), np.arange(6)
        snapshots.clone_states(SINGLE_ENV, env, SINGLE_ENV)
        snapshots.step_states(np.array([0, 0]), np.array([0, 1]), np.array([1, 2]))
        np.testing.assert_allclose(snapshots.get_outcome_probs(np.array([1, 2])), [[1 / 6] * 6, [0] * 6])
        step = snapshots.step_states(np.ones(6, int), env.spec.actions + faces, 3 + faces)
        assert step.discount.tolist() == [-1, 1, 1, 1, 1, 1]


def test_pig_observation_has_the_rendered_scores_from_the_players_perspective():
    with closing(load_task("chance", "env.id=OpenSpiel/pig").env_config.make_vector_env(16)) as env:
        env_indices = np.arange(16)
        env.reset(env_indices, make_rng_keys(16))
        env.play_random_opening(env_indices, make_rng_keys(16), 40)
        for episode, observation in zip(env.episodes, env.get_observations(env_indices)[0][:, 0].tolist(), strict=True):
            *scores, turn_total, player = map(int, re.findall(r"\d+", episode.env.render()))
            assert observation == [turn_total, scores[player], scores[1 - player], player]
        assert len(set(env.to_play)) == 2


def test_alphazero_computes_the_win_probability_of_a_last_roll():
    """At 0 to 0 in a game to 2, a roll and a hold win with probability 5/6. A new network values other states at 0."""
    task = load_task(
        "chance", "env.id=OpenSpiel/pig", "env.kwargs.winscore=2", "algorithm=alphazero", "env.max_steps=2"
    )
    agent = task.build_agent(FrozenNetwork(task.build_network(task.spec), CPU), SearchSettings("puct", 600))
    with closing(task.env_config.make_vector_env(1)) as env:
        env.reset(SINGLE_ENV, make_rng_keys(1))
        result = agent.act(env, SINGLE_ENV, make_rng_keys(1)).search_result
    assert result.action[0] == 0 and result.q[0, 0] == pytest.approx(5 / 6, abs=0.03)


def test_2048_has_one_player_whose_points_are_the_rewards():
    task = load_task("chance", "env.id=OpenSpiel/2048")
    with closing(task.env_config.make_vector_env(2)) as env:
        env_indices = np.arange(2)
        env.reset(env_indices, make_rng_keys(2))
        env.play_random_opening(env_indices, make_rng_keys(2), 1000)
        assert task.name == "control" and env.get_done_mask(env_indices).all()
        assert (
            env.get_scores(env_indices).tolist()
            == [episode.env.state.returns()[0] for episode in env.episodes]
            != [0, 0]
        )
        assert env.episodes[0].env.render() != env.episodes[1].env.render()


def test_2048_observation_is_a_thermometer_code_of_the_tiles():
    with closing(load_task("chance", "env.id=OpenSpiel/2048").env_config.make_vector_env(1)) as env:
        env.reset(SINGLE_ENV, make_rng_keys(1))
        env.play_random_opening(SINGLE_ENV, make_rng_keys(1), 40)
        rendered_tiles = np.array(env.episodes[0].env.render().split(), int).reshape(4, 4)
        planes = env.get_observations(SINGLE_ENV)[0][0, 0].astype(int)
        assert (2 ** planes.sum(2) == np.maximum(1, rendered_tiles)).all() and rendered_tiles.max() >= 16
        assert (np.diff(planes) <= 0).all()


def test_2048_merge_reward_is_independent_of_the_new_tile():
    with closing(load_task("chance", "env.id=OpenSpiel/2048").env_config.make_vector_env(1)) as env:
        env.reset(SINGLE_ENV, make_rng_keys(1))
        snapshots, merge_reward = env.create_snapshots(3), 0
        while not merge_reward:
            snapshots.clone_states(SINGLE_ENV, env, SINGLE_ENV)
            action = env.get_observations(SINGLE_ENV)[1].argmax(1)
            snapshots.step_states(SINGLE_ENV, action, SINGLE_ENV + 1)
            merge_reward = env.step(action, SINGLE_ENV).reward[0]
        tiles = np.flatnonzero(snapshots.get_outcome_probs(SINGLE_ENV + 1))
        assert {
            snapshots.step_states(SINGLE_ENV + 1, SINGLE_ENV + 4 + tile, SINGLE_ENV + 2).reward[0] for tile in tiles
        } == {merge_reward}


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
@pytest.mark.parametrize(("game", "command"), [("backgammon", "match random --games=2"), ("2048", "eval --episodes=2")])
def test_stochastic_games_train_and_play(tmp_path, capsys, algorithm, game, command):
    overrides = f"env.id=OpenSpiel/{game}", f"algorithm={algorithm}", "train.steps=8", "eval.games=0"
    run_directory = train_single_player(tmp_path, *overrides, preset="chance")
    subcommand, *arguments = command.split()
    result = run_cli_json(capsys, subcommand, str(run_directory.path), *arguments, "--simulations=4")
    assert result.get("games") == 2 or len(result["returns"]) == 2


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [("env.id=OpenSpiel/kuhn_poker", "hidden information"), ("env.id=Pendulum-v1", "network.codes needs")],
)
def test_unsupported_environments_are_rejected(capsys, override, expected_message):
    assert expected_message in run_cli_expecting_error(capsys, "train", "chance", *SINGLE_PLAYER_OVERRIDES, override)
