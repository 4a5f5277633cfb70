"""Training on user-defined environments, and attaching trained agents to them."""

import copy
import io
import itertools
import pickle
import sys

import gymnasium
import numpy as np
import pytest
import torch

import muzero
import odd_envs
import toy_envs
from helpers import (
    SINGLE_PLAYER_OVERRIDES,
    load_replay_columns,
    load_run_state,
    load_task,
    make_rng_keys,
    read_metrics,
    run_cli_expecting_error,
    run_cli_json,
    train_single_player,
)
from muzero import config
from muzero.benchmark import build_randomized_network
from muzero.cli import main
from muzero.envs import InputSpec
from muzero.envs.gym import GymSettings, layout
from muzero.errors import UserError
from muzero.networks import NetworkSettings
from muzero.networks.rows import RowEncoder
from muzero.search import SearchResult
from muzero.sources import SelfPlaySettings
from muzero.sources.early_termination import Resignation
from muzero.storage import load_arrays
from muzero.tasks import get_task

FAST_OVERRIDES = (
    "selfplay.games=32 train.batch_size=32 network.width=32 replay.warmup=500 eval.games=0 eval.times=1".split()
)


def evaluate_returns(capsys, run_directory):
    result = run_cli_json(
        capsys, "eval", str(run_directory.path), "--import=toy_envs", "--import=odd_envs", "--episodes=16"
    )
    return np.array(result["returns"])


def train_on_cue(path, *overrides, steps=120, **kwargs):
    """Train on odd_envs.Cue, whose constructor gets `kwargs`."""
    arguments = [f"env.kwargs.{name}={value}" for name, value in kwargs.items()]
    defaults = "env.id=odd_envs:FaintCue-v0", "env.kwargs.scale=1", f"train.steps={steps}", "train.learning_rate=0.01"
    return train_single_player(path, *FAST_OVERRIDES, *defaults, *arguments, *overrides)


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
@pytest.mark.slow
def test_scaling_rewards_and_observations_by_powers_of_two_gives_the_same_run(tmp_path, algorithm):
    units = [{}, {"prize": 2.0**-20, "scale": 2.0**30}, {"prize": 2.0**30, "scale": 2.0**-20, "offset": 2.0**20}]
    runs = [
        train_on_cue(tmp_path / str(index), f"algorithm={algorithm}", steps=12, **kwargs)
        for index, kwargs in enumerate(units)
    ]
    reference, *others = (load_run_state(run_directory)[1] for run_directory in runs)
    assert [float(other["scale.unit"] / reference["scale.unit"]) for other in others] == [2.0**-20, 2.0**30]
    for other, name in itertools.product(others, reference):
        if not name.startswith(("scale.", "representation.standardise.")):
            np.testing.assert_allclose(other[name], reference[name], atol=1e-3)


@pytest.mark.parametrize(("prize", "scale", "offset"), [(1e-6, 1e-6, 0), (1e9, 1, 1.7e9)])
@pytest.mark.slow
def test_the_best_return_is_reached_in_any_units(tmp_path, capsys, prize, scale, offset):
    run_directory = train_on_cue(tmp_path, "env.discount=1", prize=prize, scale=scale, offset=offset, steps=300)
    assert evaluate_returns(capsys, run_directory) == pytest.approx([10 * prize] * 16, rel=1e-6, abs=0)


@pytest.mark.parametrize("factor", [1e3, 1e7])
@pytest.mark.slow
def test_returns_that_grow_during_a_run_are_learned_and_never_clamped_silently(tmp_path, capsys, factor):
    toy_envs.Inflation.steps_taken = 0
    overrides = (
        "env.id=toy_envs:Inflation-v0",
        f"env.kwargs.factor={factor}",
        "train.steps=400",
        "train.learning_rate=0.01",
    )
    agent = muzero.load(train_single_player(tmp_path, *FAST_OVERRIDES, *overrides).path, imports=["toy_envs"])
    assert ("Returns have grown" in capsys.readouterr().err) == (factor > 1e5)
    for seed in range(4):
        episode = agent.new_episode(seed)
        analysis = agent.analyse(episode)
        assert (analysis.action, analysis.value) == (episode.env.unwrapped.bit, pytest.approx(factor, rel=0.25))


def test_a_feature_that_starts_to_vary_late_is_normalized_then():
    task = load_task("cartpole")
    encoder = task.build_network(task.spec).representation
    frames = torch.tensor([[[0.0, 5, 5, 5]], [[4, 5, 5, 5]]])
    encoder.fit_statistics(frames, is_first_fit=True)
    encoder.fit_statistics(
        frames * torch.tensor([9, 1, 1, 1]) + torch.tensor([[[0, 0, 0, 0]], [[0, 2**-12, 1, 0]]]), is_first_fit=False
    )
    assert encoder.preprocessor.scale.tolist() == [0.5, 2**13, 1, 1]


@pytest.mark.slow
def test_an_image_in_a_dict_is_convolved_stays_bytes_and_is_joined_with_the_rest(tmp_path, capsys):
    run_directory = train_single_player(
        tmp_path, *FAST_OVERRIDES, "env.id=toy_envs:Picture-v0", "train.steps=300", "train.learning_rate=0.01"
    )
    expected = "no mask. Encoding image [12, 12, 3] uint8 by convolutions; swap [1] float64 by dense layers"
    assert expected in capsys.readouterr().err
    assert load_replay_columns(run_directory)["frame"][0].nbytes == 12 * 12 * 3 + 8
    assert evaluate_returns(capsys, run_directory).mean() == 1


@pytest.mark.slow
def test_a_multi_discrete_action_is_learned(tmp_path, capsys):
    overrides = "env.id=odd_envs:Dials-v0", "train.steps=400", "train.learning_rate=0.01", "search.simulations=6"
    run_directory = train_single_player(tmp_path, *FAST_OVERRIDES, *overrides)
    assert evaluate_returns(capsys, run_directory).mean() == 10
    assert muzero.load(run_directory.path).act([[0.0], [1.0]]).tolist() == [[0, 2], [1, 2]]


def test_a_reward_may_be_an_array_of_one_element(tmp_path):
    assert 1 <= read_metrics(train_single_player(tmp_path, "env.id=odd_envs:ArrayReward-v0"))[-1]["eval/return"] <= 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env.id=odd_envs:OldStep-v0", "must return (observation, reward, terminated, truncated, info)"),
        ("env.id=odd_envs:NoInfo-v0", "gave no info"),
        ("env.id=toy_envs:Outside-v0", "7.0 is not from 0.0 to 1.0"),
        ("env.id=toy_envs:Misshapen-v0", "has the shape (2,), and its space has the shape (3,)"),
        ("env.id=toy_envs:Spaceless-v0", "has no observation_space"),
        ("env.id=toy_envs:Chips-v0 env.kwargs.chips=12", "not among the values of its space"),
        ("env.id=toy_envs:Chips-v0 env.kwargs.names=[x,o]", "as 0 or 1"),
        ("env.id=toy_envs:Chips-v0 task=control", "add task=games"),
        ("env.id=toy_envs:Chips-v0 env.discount=0.9", "env.discount is only for"),
        ("env.id=PettingZoo/conect_four_v3", "Did you mean 'connect_four_v3'"),
        ("env.kwargs.gravity=3", "unexpected keyword argument 'gravity'"),
        ("env.screen=96", "env.screen is only for Atari"),
        ("selfplay.gate=0.5", "only for Go and games for two"),
        ("task=games", "must name the mover"),
        ("task=game", "Did you mean 'games'"),
        ("task=go", "cannot be go"),
    ],
)
def test_an_error_is_reported_before_a_run_directory_exists(tmp_path, capsys, arguments, message):
    assert message in run_cli_expecting_error(
        capsys, "train", "cartpole", *arguments.split(), f"run.dir={tmp_path}/run"
    )
    assert not list(tmp_path.iterdir())


def test_a_runs_config_holds_only_keys_that_affect_it(single_run, finished_run):
    single_player_yaml, go_yaml = (
        run_directory.config_path.read_text() for run_directory in (single_run, finished_run)
    )
    unused_keys = "komi", "screen", "gate:", "gate_", "c2", "temperature_moves", "grid"
    assert [key for key in unused_keys if key in single_player_yaml] == []
    assert [key for key in ("frames: 1", "bins", "excursions", "c2", "gate_games") if key in go_yaml] == []
    for run_directory in single_run, finished_run:
        assert config.from_dict(load_arrays(run_directory.model_path)[1]["config"]) == config.load_stored_config(
            run_directory.config_path
        )


def test_keyword_arguments_can_be_ablated(tmp_path, capsys):
    overrides = "env.id=FrozenLake-v1", "env.kwargs.is_slippery=true,false", f"run.dir={tmp_path}"
    cells = run_cli_json(capsys, "ablate", "cartpole", *overrides, "--dry-run")["cells"]
    assert [cell["values"] for cell in cells] == ["env.kwargs.is_slippery=true", "env.kwargs.is_slippery=false"]
    overrides = "env.id=odd_envs:Jobs-v0", "network.rows=true,false", f"run.dir={tmp_path}"
    assert len(run_cli_json(capsys, "ablate", "puzzle", *overrides, "--dry-run")["cells"]) == 2


def test_keyword_arguments_are_passed_unchanged_or_refused():
    assert load_task("atari-small", "env.kwargs.full_action_space=true").spec.actions == 18
    assert config.load_config("atari-small", ["env.kwargs.a={}", "env.kwargs.b={c: [1]}"]).env.kwargs == {
        "a": {},
        "b": {"c": [1]},
    }
    with pytest.raises(muzero.MuZeroError, match="only keys that are text"):
        config.load_config("atari-small", ["env.kwargs.costs={0: 1.5}"])


def test_a_single_players_preset_keeps_its_meaning_in_another_task():
    settings = config.load_config("atari-100k", ["env.id=MinAtar/Breakout-v1"])
    assert (settings.task, settings.env.frames, settings.network.bins) == ("control", 4, 601)
    assert settings.selfplay.excursions == 0


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [((4, 4), int, (4, 4, 1)), ((4, 4), float, (16,)), ((4, 3), int, (4, 3)), ((4, 3), np.int8, (4, 3, 1))],
)
def test_a_board_is_not_classified_as_a_table(shape, dtype, expected):
    space = gymnasium.spaces.Dict(part=gymnasium.spaces.Box(0, 9, shape, dtype))
    assert [spec.shape for spec in layout.build_input_specs(space, space.sample(), 4, GymSettings())] == [expected]


def test_a_player_who_leads_on_points_does_not_resign():
    env = load_task("game", "env.id=toy_envs:Chips-v0").env_config.make_vector_env(2)
    env.episodes[0].score, env.episodes[1].score = 6, -6
    resignation = Resignation(SelfPlaySettings(resign=0.05, played_out=0.01), env)
    resignation._winner_min_values[:] = 0
    search_result = SearchResult(None, None, np.full(2, -1.0), None, np.ones((2, 2)), np.full((2, 2), -1.0), None)
    termination_mask = resignation.get_termination_mask(
        np.ones(2, int), search_result, np.zeros(2), 1.0, make_rng_keys(2)
    )
    assert termination_mask.tolist() == [False, True]


def test_an_attached_environment_still_renders_and_can_be_copied(tmp_path):
    agent = muzero.load(train_single_player(tmp_path, "algorithm=alphazero", "train.steps=4", "eval.games=0").path)
    env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    player = agent.attach(env)
    player.reset(seed=0)
    assert player.render().shape == (400, 600, 3)
    player.step(player.act())
    env.close()
    env.unwrapped.screen = env.unwrapped.clock = env.unwrapped.surf = None
    state = env.unwrapped.state
    for env_copy in copy.copy(env.unwrapped), pickle.loads(pickle.dumps(env.unwrapped)):
        assert not np.array_equal(env_copy.step(0)[0], np.float32(state))
    assert env.unwrapped.state is state and player.act() in (0, 1)


def test_the_type_of_a_first_observation_does_not_matter_to_a_trained_agent(jobs_agent):
    def convert_to_float64(observation):
        return observation | {"jobs": observation["jobs"].astype(float)}

    plain = jobs_agent.attach(gymnasium.make("Jobs-v0"))
    wide = jobs_agent.attach(
        gymnasium.wrappers.TransformObservation(gymnasium.make("Jobs-v0"), convert_to_float64, None)
    )
    plain.reset(seed=1)
    wide.reset(seed=1)
    np.testing.assert_equal(wide.analyse().policy, plain.analyse().policy)


@pytest.fixture(scope="module", params=["muzero", "alphazero"])
def chips_run(request, tmp_path_factory):
    """A run on a two-player game, trained from a single-player preset."""
    overrides = "env.id=toy_envs:Chips-v0", f"algorithm={request.param}", "train.steps=400", "selfplay.excursions=0.3"
    return train_single_player(tmp_path_factory.mktemp("chips"), *FAST_OVERRIDES, *overrides, "search.simulations=8")


@pytest.mark.slow
def test_a_game_with_two_moves_in_a_row_is_learned_for_two(chips_run):
    agent = muzero.load(chips_run.path, simulations=16)
    assert agent.settings.task == "games"
    assert set(load_replay_columns(chips_run)["discount"]) == {-1, 0, 1}
    for chip_count, seed in itertools.product(range(1, 8), range(3)):
        player = agent.attach(gymnasium.make("Chips-v0", chips=chip_count))
        player.reset(seed=seed)
        analysis = player.analyse()
        assert analysis.value * (1 if chip_count % 2 else -1) > 0  # an odd number wins with either move
        if chip_count > 2 and agent.network.reward_head:  # the model knows that only taking two keeps the turn
            latent = agent.network.representation(torch.from_numpy(player._episode.frames[None].repeat(2, 0)))
            next_latent = agent.network.apply_dynamics(latent, torch.arange(2))
            same_player_probs = agent.network.reward_head(next_latent).same_player_logit.sigmoid()
            assert same_player_probs.tolist() == pytest.approx([0, 1], abs=0.1)


def test_a_users_game_plays_matches_and_in_the_terminal(chips_run, capsys, monkeypatch):
    assert "add --import toy_envs" in run_cli_expecting_error(capsys, "match", str(chips_run.path), "random")
    result = run_cli_json(
        capsys,
        "match",
        str(chips_run.path),
        "random",
        "--games=20",
        "--opening=0",
        "--colour=black",
        "--import=toy_envs",
    )
    assert (result["wins"], result["env"]) == (20, "toy_envs:Chips-v0")
    assert "does not play" in run_cli_expecting_error(
        capsys, "train", "game", "env.id=toy_envs:Chips-v0", "eval.opponent=uct"
    )
    monkeypatch.setattr(sys, "stdin", io.StringIO("9\nhint\n2\nundo\n1\n1\n1\n1\n1\n"))
    assert main(["play", str(chips_run.path), "--import=toy_envs"]) == 0
    output = capsys.readouterr().out
    assert (
        output.count("ooooooo\n") == 2
        and "not one of your moves" in output
        and "Try " in output
        and "You win." in output
    )


def test_gating_resignation_tree_reuse_and_opponents_work_in_any_game(tmp_path):
    game = "env.id=odd_envs:TicTacToe-v0", "algorithm=alphazero"
    opponent_run = train_single_player(tmp_path / "opponent", *game, "train.steps=4", preset="game")
    overrides = "selfplay.gate=0.5 selfplay.gate_games=4 selfplay.gate_steps=4 selfplay.resign=0.05 search.policy=puct"
    run_directory = train_single_player(
        tmp_path / "run", *game, *overrides.split(), "search.reuse=true", f"eval.opponent={opponent_run.path}"
    )
    row = read_metrics(run_directory)[-1]
    assert {"gate/score", "eval/score", "selfplay/resign_below"} <= set().union(*read_metrics(run_directory))
    assert row["network_evaluations"] - row["env_steps"] < 0.95 * row["simulations"]


@pytest.mark.slow
def test_a_users_game_can_be_ablated(tmp_path, capsys):
    overrides = [
        override for override in SINGLE_PLAYER_OVERRIDES if not override.startswith(("reanalyse", "network.channels"))
    ]
    overrides += "env.id=toy_envs:Chips-v0", "algorithm=muzero,alphazero", f"run.dir={tmp_path}"
    result = run_cli_json(capsys, "ablate", "game", *overrides, "--games=4", "--simulations=2", "--ladder=2")
    assert [(arm["arm"], arm["unit"]) for arm in result["arms"]] in (
        [("muzero", "Elo"), ("alphazero", "Elo")],
        [("alphazero", "Elo"), ("muzero", "Elo")],
    )


@pytest.fixture(scope="module", params=["muzero", "alphazero"])
def jobs_agent(request, tmp_path_factory):
    overrides = "env.id=odd_envs:Jobs-v0", f"algorithm={request.param}"
    return muzero.load(train_single_player(tmp_path_factory.mktemp("jobs"), *overrides).path)


def test_an_attached_agent_solves_the_users_own_instance(jobs_agent):
    job_table = [[1 + job % 3, 2, 4 + job] for job in range(8)]
    player = jobs_agent.attach(gymnasium.make("Jobs-v0"))
    plain = odd_envs.Jobs()
    terminated = False
    np.testing.assert_equal(player.reset(options={"jobs": job_table}), plain.reset(options={"jobs": job_table}))
    while not terminated:
        action = player.act()
        step_result = player.step(action)
        np.testing.assert_equal(step_result, plain.step(action))
        terminated = step_result[2]
    assert not plain.left.any()


def test_an_attached_agent_never_acts_on_a_stale_state(jobs_agent):
    env = gymnasium.make("Jobs-v0")
    player = jobs_agent.attach(env)
    with pytest.raises(muzero.MuZeroError, match="has not begun"):
        player.act()
    for call_directly in lambda: env.step(0), env.reset, lambda: env.unwrapped.step(1):
        player.reset()
        player.act()
        call_directly()
        with pytest.raises(muzero.MuZeroError, match="directly"):
            player.act()
    player.reset()
    for action in range(8):
        player.step(action)
    with pytest.raises(muzero.MuZeroError, match="is over"):
        player.act()
    with pytest.raises(muzero.MuZeroError, match="this environment is CartPole-v1"):
        jobs_agent.attach(gymnasium.make("CartPole-v1"))
    with pytest.raises(muzero.MuZeroError, match="was trained with"):
        jobs_agent.attach(gymnasium.wrappers.FlattenObservation(gymnasium.make("Jobs-v0"))).reset()


def test_muzero_acts_on_observations_alone_as_it_does_in_the_environment(jobs_agent):
    player = jobs_agent.attach(gymnasium.make("Jobs-v0"))
    observations, actions = [], []
    observation, _ = player.reset(seed=3)
    if jobs_agent.settings.algorithm == "alphazero":
        with pytest.raises(muzero.MuZeroError, match="needs the environment's rules"):
            jobs_agent.act(observation)
        return
    for _ in range(8):
        observations.append(observation)
        actions.append(player.act())
        observation = player.step(actions[-1])[0]
    stacked = {key: np.array([item[key] for item in observations]) for key in observation}
    assert (
        [jobs_agent.act(item) for item in observations]
        == jobs_agent.act(observations).tolist()
        == jobs_agent.act(stacked).tolist()
        == actions
    )
    assert jobs_agent.act(stacked, np.eye(8)).tolist() == list(range(8))
    for invalid_observation, message in (
        ({"jobs": observations[0]["jobs"], "time": [0]}, "needs one"),
        (observations[0] | {"time": [0, 1]}, "shape"),
    ):
        with pytest.raises(muzero.MuZeroError, match=message):
            jobs_agent.act(invalid_observation)


def test_atari_and_pettingzoo_can_be_attached(tmp_path):
    import pettingzoo

    overrides = "train.steps=4", "selfplay.games=2", "eval.games=0"
    agent = muzero.load(train_single_player(tmp_path / "pong", *overrides, preset="atari-small").path)
    player = agent.attach(gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0))
    assert player.reset(seed=1)[0].shape == player.step(player.act())[0].shape == (64, 64, 1)
    with pytest.raises(muzero.MuZeroError, match="its last 4 frames"):
        agent.act(np.zeros((64, 64, 1), np.uint8))
    overrides += "env.id=PettingZoo/tictactoe_v3", "algorithm=alphazero"
    agent = muzero.load(train_single_player(tmp_path / "zoo", *overrides, preset="game").path, simulations=50)
    player = agent.attach(pettingzoo.make("aec", "classic/tictactoe-v3"))
    player.reset()
    for action in 0, 3, 1, 4:
        player.step(action)
    assert player.step(player.act())[1:3] == (1, True)


def test_reordering_a_tables_rows_reorders_the_actions_and_nothing_else():
    settings = config.load_config("puzzle", ["env.id=odd_envs:Jobs-v0"])
    network = build_randomized_network(settings)
    network.representation.encoders[0].position_embedding.data.zero_()
    spec = get_task(settings).spec
    order = np.random.default_rng(0).permutation(8)
    assert [(input_spec.name, input_spec.shape) for input_spec in spec.inputs] == [
        ("jobs, action_mask", (8, 4)),
        ("time", (1,)),
    ]
    original = odd_envs.Jobs().reset(seed=1)[0]
    permuted = original | {"jobs": original["jobs"][order]}
    frames = [layout.encode_observation(spec, observation) for observation in (original, permuted)]
    latent = network.representation(torch.from_numpy(np.array(frames)[:, None]))
    for state in latent, network.apply_dynamics(latent, torch.tensor([order[3], 3])):
        logits, values = network.predict_policy_value(state)
        assert logits[0].std() > 0.01
        torch.testing.assert_close((logits[0, order], values[0]), (logits[1], values[1]), atol=1e-4, rtol=1e-3)


def test_a_table_of_bits_is_read_as_the_same_table_of_floats():
    bits = torch.tensor([[[[1, 0], [0, 0], [0, 1]]]], dtype=torch.uint8)
    encoder = RowEncoder(InputSpec("", (3, 2), "bits", (2,)), 1, NetworkSettings())
    encoder.fit_statistics(bits, is_first_fit=True)
    torch.testing.assert_close(encoder(bits), encoder(bits.float()))


@pytest.mark.parametrize("name", ["my_gymnasium_world", "my_episode"])
def test_a_failing_step_is_located_regardless_of_its_file_name(tmp_path, monkeypatch, name):
    (tmp_path / f"{name}.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class World(CartPoleEnv):\n"
        "    def step(self, action):\n"
        "        return 1 / 0\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=rf"failed on the action \d, at .*{name}\.py:4: ZeroDivisionError"):
        muzero.train("cartpole", {"env.id": f"{name}:World", "run.dir": tmp_path / "run"})
