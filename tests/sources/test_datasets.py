"""Minari datasets that do not fit the run, and actions that a dataset does not support."""

import warnings

import gymnasium
import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from minari.data_collector import EpisodeBuffer

import muzero
from helpers import (
    SINGLE_PLAYER_OVERRIDES,
    load_task,
    make_rng_keys,
    read_metrics,
    run_cli_expecting_error,
    run_path_search,
    train_single_player,
)
from muzero import config
from muzero.benchmark import build_randomized_network
from muzero.build import runs
from muzero.envs.gym import atari
from muzero.errors import UserError
from muzero.networks.behaviour import BehaviourPolicy
from muzero.search import SampledSearch, SearchRoots, SearchSettings
from muzero.search.interface import InferenceOutput

DATASET_ID = "test/recorded-v0"
DATASET_OVERRIDE = f"data.episodes={DATASET_ID}"
PONG_OVERRIDES = "env.id=ALE/Pong-v5", "env.screen=64", "env.noops=0"


@pytest.fixture(autouse=True)
def local_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Minari asks for an author
        yield


def record_episode(env, select_action, max_steps):
    observation, info = env.reset(seed=0)
    observations, actions, rewards, terminated = [observation], [], [], False
    while not terminated and len(actions) < max_steps:
        actions.append(select_action(observation, info))
        observation, reward, terminated, _, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    if isinstance(observation, dict):
        observations = {key: [step_observation[key] for step_observation in observations] for key in observation}
    earlier_flags = [False] * (len(actions) - 1)
    return EpisodeBuffer(
        None, 0, None, observations, actions, rewards, [*earlier_flags, terminated], [*earlier_flags, not terminated]
    )


def create_dataset(env, select_action=None, episode_count=1, max_steps=3):
    select_action = select_action or (lambda observation, info: env.action_space.sample())
    episodes = [record_episode(env, select_action, max_steps) for _ in range(episode_count)]
    minari.create_dataset_from_buffers(
        DATASET_ID, episodes, observation_space=env.observation_space, action_space=env.action_space
    )


def collect_dataset(env, select_action=lambda observation, info: 0, **options):
    """Record three steps with Minari's own collector, and return the observations that the environment returned."""
    collector = minari.DataCollector(env, **options)
    episode = record_episode(collector, select_action, 3)
    collector.create_dataset(DATASET_ID)
    collector.close()
    return np.array(episode.observations)


def make_atari_env(game, grey):
    atari.register_ale_envs()
    return wrappers.AtariPreprocessing(gymnasium.make(f"ALE/{game}-v5", frameskip=1), 0, 4, 64, grayscale_obs=grey)


@pytest.mark.slow
def test_an_action_that_was_never_recorded_is_not_played(tmp_path):
    generator = np.random.default_rng(0)
    env_id = "case_envs:UnrecordedAction-v0"
    create_dataset(gymnasium.make(env_id), lambda *_: int(generator.choice([0, 2])), episode_count=30, max_steps=10)
    overrides = "train.steps=200 train.batch_size=32 selfplay.moves=32 reanalyse.batch_size=128 eval.games=0".split()
    run = train_single_player(tmp_path / "run", DATASET_OVERRIDE, f"env.id={env_id}", *overrides, preset="offline")
    agent = muzero.load(run.path, imports=["case_envs"])
    episode = agent.new_episode()
    while not episode.over:
        analysis = agent.analyse(episode)
        assert analysis.policy[1] == 0
        episode.step(analysis.action)
    assert episode.score == -10


@pytest.mark.parametrize(("preset", "factor_sizes"), [("cartpole", (6,)), ("pendulum", (2, 3))])
def test_support_is_learned_for_each_state_and_factor(preset, factor_sizes):
    """State 0 has the actions 0 and 1, and state 1 has 5 alone, so no mask that ignores the state is correct."""
    spec = load_task(preset).spec
    spec = type(spec)(spec.inputs, sum(factor_sizes), factors=factor_sizes if preset == "pendulum" else ())
    torch.manual_seed(0)
    policy = BehaviourPolicy((8,), 16, spec, 0.1)
    hidden_states = torch.eye(8)[[0, 0, 1]]
    optimizer = torch.optim.Adam(policy.parameters(), 0.05)
    for _ in range(60):
        optimizer.zero_grad()
        policy.compute_loss(hidden_states, torch.tensor([0, 1, 5])).mean().backward()
        optimizer.step()
    supported = [
        row.isfinite().nonzero()[:, 0].tolist() for row in policy.mask_logits(hidden_states[1:], torch.zeros(2, 1))
    ]
    assert supported == ([[0, 2, 3], [1, 4]] if spec.factors else [[0, 1], [5]])


@pytest.mark.parametrize("policy", ["gumbel", "puct", "ucb"])
def test_search_never_visits_an_action_that_the_model_excludes_unless_no_other_is_legal(policy):
    def evaluate(root, path):
        assert root == 1 or 1 not in path
        return [0, -np.inf, 0], 0, 10 * (path[-1:] == (1,)), 0.9

    result = run_path_search(evaluate, [[1, 1, 1], [0, 1, 0]], noise=make_rng_keys(2), policy=policy, prior_range=4)
    assert result.visits[:, 1].tolist() == [0, 16] and result.policy[:, 1].tolist() == [0, 1]


def test_sampled_search_never_proposes_a_value_that_the_model_excludes_unless_no_other_is_legal():
    class SingleActionModel:
        def allocate_slots(self, slot_count, max_roots, max_leaves):
            pass

        def initial_inference(self, roots, slots):
            logits = np.tile(np.float32([0, *[-np.inf] * 6]), (len(slots), 1))
            return InferenceOutput(logits, *np.zeros((3, len(slots)), np.float32))

        def recurrent_inference(self, parent_slots, actions, slots):
            return self.initial_inference(None, slots)

    search = SampledSearch(
        SearchSettings(prior_range=0.5), SingleActionModel(), 2, load_task("pendulum").spec.action_space
    )
    result = search.run(SearchRoots(np.zeros(2), np.array([[True] * 7, np.arange(7) == 3])), make_rng_keys(2))
    np.testing.assert_allclose(result.policy, np.eye(7)[[0, 3]], atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([DATASET_OVERRIDE], True),
        ([DATASET_OVERRIDE, "data.min_support=0"], False),
        ([DATASET_OVERRIDE, "data.share=0.5"], False),
        ([DATASET_OVERRIDE, "algorithm=alphazero"], False),
        ([], False),
    ],
)
def test_any_preset_filters_actions_if_its_model_learns_from_the_dataset_alone(overrides, expected):
    assert (build_randomized_network(config.load_config("cartpole", overrides)).action_filter is not None) == expected


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "case_envs:SensorTable-v0"])
def test_factored_actions_and_tables_train_with_the_filter(tmp_path, env_id):
    create_dataset(gymnasium.make(env_id), episode_count=4)
    run = train_single_player(tmp_path / "run", DATASET_OVERRIDE, f"env.id={env_id}", "train.steps=4", preset="offline")
    assert read_metrics(run)[-1]["loss/behaviour"] > 0


def test_a_run_stored_without_min_support_keeps_its_network(tmp_path):
    create_dataset(gymnasium.make("CartPole-v1"))
    overrides = [*SINGLE_PLAYER_OVERRIDES, DATASET_OVERRIDE, "eval.games=0", f"run.dir={tmp_path / 'run'}"]
    run = runs.start_run(
        config.load_config("offline", [*overrides, "train.steps=4", "data.min_support=null"]), ""
    ).run_directory
    run.config_path.write_text(run.config_path.read_text().replace("  min_support: null\n", ""))
    assert runs.start_run(config.load_config("offline", overrides), "", may_exist=True).exit_status == 0
    assert muzero.load(run.path).network.action_filter is None


@pytest.mark.parametrize("overrides", [[], ["data.episodes=null"], ["data.episodes="]])
def test_the_offline_preset_is_rejected_without_a_dataset(tmp_path, capsys, overrides):
    message = run_cli_expecting_error(
        capsys, "train", "offline", *SINGLE_PLAYER_OVERRIDES, *overrides, f"run.dir={tmp_path / 'run'}"
    )
    assert "needs data.episodes" in message and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("recorded_id", "action_space", "env_id", "expected"),
    [
        ("FrozenLake-v1", None, "CliffWalking-v1", ["observation space Discrete(16)", "Discrete(48)"]),
        ("MountainCar-v0", None, "MountainCarContinuous-v0", ["action space Discrete(3)", "Box(-1.0, 1.0"]),
        ("Pendulum-v1", spaces.Box(-100, 100, (1,)), "Pendulum-v1", ["Box(-100.0, 100.0", "Box(-2.0, 2.0"]),
    ],
)
def test_a_dataset_with_other_spaces_is_rejected_naming_both(
    tmp_path, capsys, recorded_id, action_space, env_id, expected
):
    env = gymnasium.make(recorded_id)
    env.action_space = action_space or env.action_space
    create_dataset(env)
    message = run_cli_expecting_error(
        capsys,
        "train",
        "offline",
        *SINGLE_PLAYER_OVERRIDES,
        DATASET_OVERRIDE,
        f"env.id={env_id}",
        f"run.dir={tmp_path / 'run'}",
    )
    assert all(space in message for space in expected) and not (tmp_path / "run").exists()


@pytest.mark.parametrize(("action", "usable_count"), [(2.5, 1), (-100, 0)])
def test_actions_are_clipped_only_if_they_are_near_the_declared_range(action, usable_count):
    create_dataset(gymnasium.make("Pendulum-v1"), lambda *_: np.float32([action]))
    archive = load_task("pendulum", DATASET_OVERRIDE).open_archive()
    assert len(archive) == usable_count
    assert usable_count or "far outside the action space, -2 to 2" in archive.rejections.format_lines()[0]


def test_a_dataset_of_another_game_with_the_same_spaces_is_rejected():
    collect_dataset(make_atari_env("SpaceInvaders", grey=True), jpeg_encoding=False)
    with pytest.raises(UserError, match=r"recorded in ALE/SpaceInvaders-v5, and env\.id is ALE/Pong-v5"):
        load_task("atari", DATASET_OVERRIDE, *PONG_OVERRIDES).open_archive()


@pytest.mark.parametrize("grey", [True, False])
@pytest.mark.parametrize("options", [{}, {"jpeg_encoding": False}])
def test_collected_frames_are_read_exactly_or_the_lossy_option_is_named(grey, options):
    frames = collect_dataset(make_atari_env("Pong", grey), **options)
    task = load_task("atari", DATASET_OVERRIDE, *PONG_OVERRIDES, f"env.grey={grey}")
    if options:
        np.testing.assert_array_equal(task.open_archive().get_trajectory(0)["frame"], frames.reshape(4, -1))
    else:
        with pytest.raises(UserError, match="jpeg_encoding=False"):
            task.open_archive()


@pytest.mark.parametrize("options", [{}, {"record_infos": True}])
def test_collected_masks_are_read_or_the_missing_option_is_named(options):
    env_id = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    masks = []

    def select_action(observation, info):
        masks.append(info["action_mask"].tolist())
        return int(info["action_mask"].argmax())

    collect_dataset(gymnasium.make(env_id), select_action, **options)
    archive = load_task("offline", DATASET_OVERRIDE, f"env.id={env_id}").open_archive()
    if options:
        assert np.unpackbits(archive.get_trajectory(0)["legal"], axis=1, count=6)[:3].tolist() == masks
    else:
        assert len(archive) == 0 and "record_infos=True" in archive.rejections.format_lines()[0]
