"""ONNX export, and inference in ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import torch

import muzero
from helpers import CPU, TINY_GO_OVERRIDES, make_rng_keys, run_cli_expecting_error, run_cli_json, train_single_player
from muzero import config, hardware
from muzero.benchmark import build_randomized_network
from muzero.build.agents import AgentOptions, build_search_agent, load_agent
from muzero.build.components import build_selfplay
from muzero.build.model_names import open_model
from muzero.build.networks import build_network
from muzero.inference import FrozenNetwork
from muzero.inference.export import export_onnx_models
from muzero.search import SearchRoots
from muzero.tasks import get_task


def export_sessions(capsys, agent, output_directory):
    """Run `muzero export`, and return an ONNX Runtime session for each model."""
    paths = run_cli_json(capsys, "export", str(agent), "--out", str(output_directory), "--import=toy_envs")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return [onnxruntime.InferenceSession(path, options) for path in paths.values()]


@pytest.mark.slow
def test_search_over_onnx_runtime_plays_the_same_moves(tmp_path, capsys):
    initial, recurrent = export_sessions(capsys, "go9-muzero", tmp_path / "out")
    agent = muzero.load("go9-muzero")
    torch_agent = load_agent("go9-muzero", AgentOptions(16, precision="fp32"))

    def run_recurrent_inference(state, action):
        return tuple(map(torch.from_numpy, recurrent.run(None, {"state": state.numpy(), "action": action.numpy()})))

    position = agent.new_game()
    for _ in range(8):
        inputs, legal_mask = agent.observe(position)
        root = tuple(map(torch.from_numpy, initial.run(None, inputs)))
        actual = muzero.plan(root, run_recurrent_inference, legal_mask, **vars(torch_agent.settings))
        expected = torch_agent.act(position.env, np.array([0]), np.zeros(1, np.uint64)).search_result
        np.testing.assert_equal(actual.visits, expected.visits)
        position = position.play(expected.action[0])
        assert actual.action == expected.action
    assert "needs a new file" in run_cli_expecting_error(capsys, "export", "go9-muzero", "--out", str(tmp_path / "out"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["single", "pong-muzero", "toy_envs:Picture-v0", "odd_envs:Jobs-v0", "toy_envs:Chips-v0"]
)
def test_exported_models_match_the_learned_model(name, single_run, tmp_path, capsys):
    if ":" in name:
        name = train_single_player(tmp_path / "run", f"env.id={name}", "eval.games=0").path
    name = str(single_run.path if name == "single" else name)
    initial, recurrent = export_sessions(capsys, name, tmp_path / "out")
    agent = muzero.load(name, imports=["toy_envs", "odd_envs"])
    episode = agent.new_episode()
    inputs, legal_mask = agent.observe(episode)
    state, *outputs = initial.run(None, inputs)

    search_agent = build_search_agent(open_model(name), AgentOptions(4))
    search_agent.allocate_for_learned_model(episode.spec, 1)
    (model,) = search_agent.models
    slots = np.arange(4)[:, None]
    expected = model.initial_inference(SearchRoots(episode.frames[None], legal_mask), slots[0])
    for depth in range(3):
        for expected_output, actual_output in zip(expected, outputs, strict=False):
            np.testing.assert_allclose(actual_output, expected_output, atol=2e-4, rtol=1e-3)
        action = np.array([depth % 2])
        state, *outputs = recurrent.run(None, {"state": state, "action": action})
        expected = model.recurrent_inference(slots[depth], action, slots[depth + 1])


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
@pytest.mark.slow
def test_selfplay_without_onednn_uses_onnx_runtime_with_the_latest_weights(monkeypatch, algorithm):
    monkeypatch.setattr(hardware, "has_onednn", lambda: False)
    settings = config.load_config("go5", [*TINY_GO_OVERRIDES, f"algorithm={algorithm}", "env.features=komi"])
    task = get_task(settings)
    actor = build_selfplay(settings, build_network(settings, task.spec), CPU).selfplay.actor
    new_network = build_randomized_network(settings)
    actor.agent.network.load_weights(new_network)
    fp32_agent = task.build_agent(FrozenNetwork(new_network, CPU), settings.search, True)
    assert (actor.agent.network.precision, fp32_agent.network.precision) == ("onnx", "fp32")
    actual, expected = (
        agent.act(actor.env, np.arange(8), make_rng_keys(8)).search_result for agent in (actor.agent, fp32_agent)
    )
    np.testing.assert_allclose(actual.q, expected.q, atol=1e-4)
    np.testing.assert_allclose(actual.prior, expected.prior, atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "overrides", "actions"),
    [
        ("pendulum", [], [0, 6]),
        ("chance", [], [3, 9]),
        ("offline", ["data.episodes=unread-v0", "data.min_support=1"], [0, 1]),
    ],
)
@pytest.mark.slow
def test_factored_actions_codes_and_action_filters_are_exported(preset, overrides, actions):
    settings = config.load_config(preset, overrides)
    network = build_randomized_network(settings)
    actions = torch.tensor(actions)
    session = onnxruntime.InferenceSession(export_onnx_models(network, get_task(settings).spec)["recurrent"])
    hidden_state = torch.rand(2, settings.network.width, generator=torch.Generator().manual_seed(0))
    expected = network.recurrent_inference(hidden_state, actions, torch.zeros(2, 0))
    actual = session.run(None, {"state": hidden_state.numpy(), "action": actions.numpy()})
    for expected_output, actual_output in zip([expected[0], *expected[2:]], actual, strict=False):
        np.testing.assert_allclose(actual_output, expected_output.detach(), rtol=1e-3, atol=1e-4)
