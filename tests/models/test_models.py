"""The learned and rules-based planning models, and the search agents that use them."""

import numpy as np
import pytest
import torch

from helpers import CPU, PathModel, make_midgame_env, make_random_network, make_rng_keys, needs_int8, play_go_moves
from muzero.build.agents import AgentOptions, load_agent
from muzero.envs.go import batched
from muzero.envs.go.coordinates import format_vertex
from muzero.envs.go.position import Position
from muzero.inference import FrozenNetwork
from muzero.models import LearnedModel
from muzero.search import Search, SearchRoots, SearchSettings
from muzero.tasks.go.agent import GoAgent
from muzero.tasks.go.analyser import GoAnalyser

for_both_algorithms = pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])


def make_agent(algorithm, precision="fp32", device=CPU, num_threads=1, **search_settings):
    settings, network = make_random_network(f"algorithm={algorithm}")
    frozen_network = FrozenNetwork(network, device, precision)
    return GoAgent(
        frozen_network, settings.env, SearchSettings(**search_settings), explore=True, num_threads=num_threads
    )


class InaccessibleSimulator:
    def __getattribute__(self, name):
        raise AssertionError("search accessed the simulator")


def test_muzero_searches_without_the_simulator_and_alphazero_requires_it(monkeypatch):
    muzero_agent, alphazero_agent = make_agent("muzero"), make_agent("alphazero")
    env_config = muzero_agent.training_env_config
    env, env_indices = make_midgame_env(env_config, 4), np.arange(4)
    observation, legal_action_mask = env.get_observations()
    expected = muzero_agent.act(env, env_indices, make_rng_keys(4))
    alphazero_agent.act(env, env_indices, make_rng_keys(4))

    def fail_on_call(*arguments):
        raise AssertionError("search accessed the simulator")

    for kernel_name in (
        "reset_games",
        "set_player_to_move",
        "play_actions",
        "write_observations",
        "write_ownership",
        "write_rewards_and_discounts",
        "copy_games",
    ):
        monkeypatch.setattr(batched, kernel_name, fail_on_call)
    roots = SearchRoots(observation, legal_action_mask, InaccessibleSimulator(), InaccessibleSimulator())
    search = Search(
        muzero_agent.settings, LearnedModel(muzero_agent.network, env_config.spec), 4, env_config.num_actions
    )
    assert np.array_equal(search.run(roots, make_rng_keys(4)).policy, expected.search_result.policy)
    with pytest.raises(AssertionError, match="accessed the simulator"):
        alphazero_agent.searches[0].run(roots)
    assert muzero_agent.get_cost_counters()["simulator_calls"] == 0
    assert alphazero_agent.get_cost_counters()["simulator_calls"] > 0


@pytest.mark.parametrize("precision", ["fp32", "bf16", pytest.param("int8", marks=needs_int8)])
def test_slots_hold_the_hidden_states_that_the_network_computes(precision):
    agent = make_agent("muzero", precision)
    env_config, module = agent.training_env_config, agent.network.module
    observation, legal_action_mask = make_midgame_env(env_config, 2).get_observations()
    model = LearnedModel(agent.network, env_config.spec)
    model.allocate_slots(slot_count=10, max_roots=2, max_leaves=20)
    model.initial_inference(SearchRoots(observation, legal_action_mask), np.array([0, 5]))
    model.recurrent_inference(np.array([5, 0]), np.array([3, 25]), np.array([6, 1]))
    output = model.recurrent_inference(np.array([1, 6]), np.array([4, 9]), np.array([2, 7]))

    hidden_state = module.dynamics(module.representation(torch.from_numpy(observation)), torch.tensor([25, 3]))
    logits, value, _ = module.prediction(module.dynamics(hidden_state, torch.tensor([4, 9])))
    np.testing.assert_allclose(output.logits, logits, atol=5e-3)
    np.testing.assert_allclose(output.value, value.tanh(), atol=5e-3)


@pytest.mark.parametrize("moves", ["C3 pass", "C3 A1 B3 pass C2 pass D3 pass", "pass"])
def test_alphazero_uses_the_true_result_of_a_second_pass(moves):
    agent = make_agent("alphazero", simulations=200, candidates=26)
    agent.training_env_config = play_go_moves("")[0].settings
    output = agent.act(play_go_moves(moves)[0], np.array([0]), make_rng_keys(1))
    assert (output.action[0], output.search_result.q[0, 25]) == (25, 1)


@for_both_algorithms
def test_threaded_search_matches_single_threaded_search(algorithm):
    single_thread_agent, threaded_agent = make_agent(algorithm), make_agent(algorithm, num_threads=3)
    env = make_midgame_env(single_thread_agent.training_env_config, 50)
    for env_indices in (np.arange(50), np.arange(20), np.array([7, 3])):
        expected, actual = (
            agent.act(env, env_indices, make_rng_keys(50)[env_indices]).search_result
            for agent in (single_thread_agent, threaded_agent)
        )
        assert np.array_equal(expected.visits, actual.visits)


def test_puct_samples_early_moves_and_takes_the_most_visited_later():
    agent, env_indices = make_agent("muzero", policy="puct", simulations=30, temperature_moves=4), np.arange(64)
    for move_count, is_greedy in ((3, False), (4, True)):
        action, result = agent.act(
            make_midgame_env(agent.training_env_config, 64, move_count), env_indices, make_rng_keys(64)
        )
        assert result.visits[env_indices, action].all()
        assert (result.visits[env_indices, action] == result.visits.max(1)).all() == is_greedy


@pytest.mark.cuda
@for_both_algorithms
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_cuda_graphs_match_the_cpu_after_loading_new_weights(algorithm, precision):
    cpu_agent, cuda_agent = make_agent(algorithm), make_agent(algorithm, precision, torch.device("cuda"), num_threads=2)
    env, env_indices = make_midgame_env(cpu_agent.training_env_config, 64), np.arange(50)
    for seed in (1, 2):
        for agent in (cpu_agent, cuda_agent):
            agent.network.load_weights(make_random_network(f"algorithm={algorithm}", f"seed={seed}")[1])
        expected, actual = (
            agent.act(env, env_indices, make_rng_keys(50)).search_result for agent in (cpu_agent, cuda_agent)
        )
        np.testing.assert_allclose(actual.prior, expected.prior, atol=5e-3)
        assert np.abs(actual.q - expected.q).mean() < 0.02


@pytest.mark.parametrize(("is_dead", "cost", "expected"), [(True, 0, "A2 B1"), (True, 0.1, "pass"), (False, 0, "pass")])
def test_agent_captures_dead_stones_before_passing_if_that_costs_no_value(is_dead, cost, expected):
    agent = make_agent("muzero")
    agent.explore = False
    env, _ = play_go_moves("C3 A1")
    agent.allocate_for_env(env, 1)
    agent.searches[0].model = model = PathModel(lambda _, path: ([0] * 25 + [9], cost * (path[:1] == (25,)), 0, 1))
    model.allocate_slots(17, 1, 1)
    agent.network.predict_ownership = lambda observation, points: np.full((1, 25), 1 if is_dead else -1)
    assert format_vertex(agent.act(env, np.array([0]), make_rng_keys(1)).action[0], 5) in expected.split()


def test_rules_suffix_makes_muzero_plan_with_the_rules(finished_run):
    """Only a search over the rules knows that a second pass ends the game, and with which result."""
    position = Position(3, 0.5).play("B2", "pass")
    for name in f"{finished_run.path}@rules", f"{finished_run.path}@0@rules", "go9-muzero@rules":
        agent = load_agent(name, AgentOptions(32))
        analysis = GoAnalyser(agent).analyse_position(position, allowed_action_mask=np.arange(10) == 9)
        assert analysis.candidates[0].value == pytest.approx(1, abs=0.02) and not agent.uses_learned_model
    learned_agent, rules_agent = (load_agent(name, AgentOptions(2)) for name in ("go9-muzero", "go9-muzero@rules"))
    observation = learned_agent.view_env(position.env).get_observations()[0]
    assert learned_agent.uses_learned_model
    assert learned_agent.network.predict_value(observation) == rules_agent.network.predict_value(observation)
