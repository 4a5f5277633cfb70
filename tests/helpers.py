"""Config overrides, factories and assertions that several test files use."""

import functools
import io
import itertools
import json
import re
import shutil
import signal
import sys

import numpy as np
import pytest
import torch

from muzero import config, hardware, rng
from muzero.benchmark import build_randomized_network
from muzero.build import runs
from muzero.cli import main
from muzero.envs.go import Go, GoSettings
from muzero.envs.go.coordinates import parse_vertex
from muzero.gtp import find_gnugo
from muzero.replay import Batch, sample_batch
from muzero.search import InferenceOutput, Search, SearchRoots, SearchSettings
from muzero.storage import load_arrays
from muzero.tasks import get_task

CPU = torch.device("cpu")
MUZERO_COMMAND = [sys.executable, "-m", "muzero"]
SMALL_OVERRIDES = """network.channels=8 network.blocks=1 network.dynamics_blocks=1 search.simulations=4 selfplay.games=8
    selfplay.moves=4 replay.warmup=16 replay.capacity=1100 train.batch_size=8 train.replay_ratio=1 train.steps=20
    reanalyse.batch_size=16 eval.times=2 eval.games=4 wandb.mode=disabled trainer.accelerator=cpu trainer.devices=1
    """.split()
TINY_GO_OVERRIDES = [*SMALL_OVERRIDES, "env.size=3"]
SINGLE_PLAYER_OVERRIDES = [*SMALL_OVERRIDES, "network.width=16", "env.max_steps=12"]
ALL_FEATURE_OVERRIDES = """env.frames=2 network.value_prefix=true train.consistency_weight=1 train.entropy_weight=0.01
    replay.priority_alpha=0.6 replay.horizon_age=20 replay.search_value_from=0.5 replay.search_value_age=30""".split()
IMAGE_OVERRIDES = [
    *ALL_FEATURE_OVERRIDES,
    "env.id=toy_envs:Grey-v0",
    "replay.shift=1",
    "reanalyse.run_length=4",
    "network.latent=grid",
]

needs_gnugo = pytest.mark.skipif(not find_gnugo(), reason="GNU Go is not installed")
needs_katago = pytest.mark.skipif(not shutil.which("katago"), reason="KataGo is not installed")
needs_int8 = pytest.mark.skipif(not hardware.has_int8(CPU), reason="int8 needs x86 with AVX2")


def play_go_moves(moves, size=5, komi=0.5, **settings):
    """Play the space-separated vertices of `moves` in a new game, and return the environment and its last step."""
    env = Go(GoSettings(size=size, komi=komi, **settings))
    step = None
    for vertex in moves.split():
        step = env.step([parse_vertex(vertex, size)])
    return env, step


def make_rng_keys(count, seed=0):
    return rng.derive_keys(seed, np.arange(count))


def make_midgame_env(env_config, num_envs, moves=8):
    """Return `num_envs` games of Go, each after `moves` random moves."""
    env = Go(env_config, num_envs)
    env.play_random_opening(np.arange(num_envs), make_rng_keys(num_envs), moves)
    return env


def make_random_network(*overrides):
    """Return the config of go5 with `overrides`, and its network with random weights."""
    settings = config.load_config("go5", overrides)
    return settings, build_randomized_network(settings)


def load_task(preset, *overrides):
    return get_task(config.load_config(preset, overrides))


def read_metrics(run_directory):
    return [json.loads(line) for line in run_directory.metrics_path.read_text().splitlines()]


def call_at_step(monkeypatch, step, callback):
    """Call `callback(learner)` after the update with which the learner reaches `step`."""
    from muzero.training.learner import Learner

    original_function = Learner.on_train_batch_end

    def wrapper(self, *arguments):
        original_function(self, *arguments)
        if self.step == step:
            callback(self)

    monkeypatch.setattr(Learner, "on_train_batch_end", wrapper)


def call_before_nth_call(monkeypatch, owner, name, call_number, callback):
    """Call `callback()` just before the call to `owner.name` with this `call_number`, counted from 1."""
    original_function = getattr(owner, name)
    call_counter = itertools.count(1)

    @functools.wraps(original_function)  # Lightning reads the signature
    def wrapper(*arguments, **options):
        if next(call_counter) == call_number:
            callback()
        return original_function(*arguments, **options)

    monkeypatch.setattr(owner, name, wrapper)


def read_metrics_without_timing(run_directory):
    return [
        {name: value for name, value in row.items() if not re.match("seconds|throughput", name)}
        for row in read_metrics(run_directory)
    ]


def read_all_files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file() and file.name != ".lock"}


def corrupt_file(path):
    """Flip one bit of the file's last byte."""
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def get_checkpoint_step(run_directory):
    return run_directory.checkpoints.find_latest().step


def load_replay_columns(run_directory, rank=0):
    """Return the columns of the replay buffer of `rank` in the latest checkpoint."""
    block_paths = run_directory.checkpoints.find_latest().get_block_paths(rank)
    block_names = sorted(block_paths, key=lambda name: int(name.split("-")[1]))
    blocks = [load_arrays(block_paths[name])[0] for name in block_names]
    return {name: np.concatenate([block[name] for block in blocks if name in block]) for name in set().union(*blocks)}


def load_run_state(run_directory):
    """Return the arrays of the latest checkpoint's learner, of the model file, and of each rank's shard."""
    checkpoint = run_directory.checkpoints.find_latest()
    shards = [
        (load_arrays(checkpoint.get_shard_path(rank))[0], load_replay_columns(run_directory, rank))
        for rank in range(checkpoint.world_size)
    ]
    return load_arrays(checkpoint.learner_path)[0], load_arrays(run_directory.model_path)[0], shards


def assert_same_state(first, second):
    np.testing.assert_equal(load_run_state(first), load_run_state(second))
    assert read_metrics_without_timing(first) == read_metrics_without_timing(second)
    assert first.list_snapshot_steps() == second.list_snapshot_steps()


def copy_replay_columns(replay_buffer):
    return {name: column[: len(replay_buffer)].copy() for name, column in replay_buffer.storage._columns.items()}


def train_go(path, *overrides):
    """Train a tiny Go run in `path`, and return its `RunOutcome`."""
    settings = config.load_config("go5", [*TINY_GO_OVERRIDES, f"run.dir={path}", *overrides])
    return runs.start_run(settings, "test", overrides)


def run_cli_expecting_error(capsys, *arguments):
    """Assert that the command exits with status 2, no stdout and one line on stderr, and return that line."""
    try:
        exit_status = main(arguments)
    except SystemExit as system_exit:
        exit_status = system_exit.code
    stdout, stderr = capsys.readouterr()
    assert (exit_status, stdout, stderr.count("\n")) == (2, "", 1), stderr
    return stderr


def run_cli_json(capsys, *arguments):
    """Run the command with --json, assert that it succeeds, and return its output, which must be strict JSON."""
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def train_single_player(path, *overrides, preset="cartpole"):
    """Train a tiny single-player run in `path`, and return its `RunDirectory`."""
    settings = config.load_config(preset, [*SINGLE_PLAYER_OVERRIDES, f"run.dir={path}", *overrides])
    return runs.start_run(settings, "test").run_directory


class PathModel:
    """A `PlanningModel` whose state is a root's observation and the tuple of actions from that root.

    `evaluate(root, path)` returns the logits, value, reward and discount of a state.
    """

    def __init__(self, evaluate):
        self.evaluate = evaluate
        self.batch_sizes = []  # of each call to `recurrent_inference`

    def allocate_slots(self, slot_count, max_roots, max_leaves):
        self.states = [None] * slot_count

    def initial_inference(self, roots, slots):
        return self._evaluate_states([(root, ()) for root in roots.observation], slots)

    def recurrent_inference(self, parent_slots, actions, slots):
        self.batch_sizes.append(len(slots))
        parents = [self.states[slot] for slot in parent_slots]
        states = [(root, (*path, int(action))) for (root, path), action in zip(parents, actions, strict=True)]
        return self._evaluate_states(states, slots)

    def _evaluate_states(self, states, slots):
        for slot, state in zip(slots, states, strict=True):
            self.states[slot] = state
        outputs = [self.evaluate(root, path) for root, path in states]
        return InferenceOutput(*(np.array(column, np.float32) for column in zip(*outputs, strict=True)))


def run_path_search(evaluate, legal_action_mask, roots=None, noise=None, **settings):
    """Search `PathModel(evaluate)` with these search `settings`.

    `roots` are the roots' observations, by default their indices. `noise` has RNG keys for exploration noise.
    """
    legal_action_mask = np.array(legal_action_mask, bool, ndmin=2)
    search = Search(SearchSettings(**settings), PathModel(evaluate), *legal_action_mask.shape)
    return search.run(SearchRoots(range(len(legal_action_mask)) if roots is None else roots, legal_action_mask), noise)


def make_random_evaluator(action_count, scale=1.0, discount=-1.0):
    """Return an `evaluate` function for `PathModel`, with pseudorandom outputs that depend only on the state."""

    def evaluate(root, path):
        generator = np.random.default_rng([root, len(path), *path])
        value, reward = np.float32(generator.uniform(-1, 1, 2)).tolist()
        return generator.normal(size=action_count), scale * value, scale * reward / 4, discount

    return evaluate


def send_gtp_commands(server, *lines):
    """Send each of `lines` to a GTP server, and return its responses."""
    output = io.StringIO()
    server.serve(lines, output)
    return [response.strip() for response in output.getvalue().split("\n\n")[:-1]]


def sample_tensor_batch(replay_buffer, *arguments, **options):
    host_batch = sample_batch(replay_buffer, *arguments, **options)
    return host_batch.assemble(*map(torch.from_numpy, host_batch.arrays))


def sample_numpy_batch(replay_buffer, *arguments, **options):
    return Batch(*(field.numpy() for field in sample_tensor_batch(replay_buffer, *arguments, **options)))


def read_observations(replay_buffer, indices):
    references, legal_action_mask = replay_buffer.get_observations(indices)
    return replay_buffer.read_frames(references).numpy(), legal_action_mask


def train_with_interruption(path, preset, *overrides, base=SINGLE_PLAYER_OVERRIDES):
    """Train a run that is stopped by SIGINT within an iteration and then resumed. Return its `RunDirectory`."""
    settings = config.load_config(preset, [*base, f"run.dir={path}", *overrides])
    with pytest.MonkeyPatch.context() as patch:
        call_at_step(patch, 10, lambda learner: signal.raise_signal(signal.SIGINT))
        run_directory, exit_status = runs.start_run(settings, "")
    assert exit_status and not runs.resume_run(str(path), imports=settings.user_modules).exit_status
    return run_directory
