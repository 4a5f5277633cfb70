"""The workloads that `muzero bench` times. Each call of a workload does a little work, and returns its unit count."""

import time
from collections.abc import Callable
from contextlib import closing

import numpy as np
import torch

from muzero import hardware, rng
from muzero.build.components import build_learner, build_loss, build_selfplay
from muzero.build.networks import build_network
from muzero.config import Config
from muzero.envs import VectorEnv
from muzero.inference import FrozenNetwork
from muzero.networks import Network
from muzero.networks.value_support import CategoricalSupport
from muzero.replay import HostBatch, sample_batch
from muzero.search import InferenceOutput, Search, SearchRoots, SearchSettings
from muzero.sources import MetricAccumulator
from muzero.tasks import get_task

Workload = Callable[[], int]


def measure_rates(workloads: dict[str, Workload], seconds: float, warmup_count: int = 2) -> dict[str, float]:
    """Return the units per second of each workload, timed for at least `seconds` after `warmup_count` calls.

    The workloads are interleaved, so that other load on the machine slows them equally.
    """
    unit_counts, elapsed_seconds = dict.fromkeys(workloads, 0), dict.fromkeys(workloads, 0.0)
    for run_workload in workloads.values():
        for _ in range(warmup_count):
            run_workload()
    while min(elapsed_seconds.values()) <= seconds:
        name = min(elapsed_seconds, key=elapsed_seconds.__getitem__)
        start_time = time.perf_counter()
        unit_counts[name] += workloads[name]()
        elapsed_seconds[name] += time.perf_counter() - start_time
    return {name: unit_counts[name] / elapsed_seconds[name] for name in workloads}


def make_simulator_workload(env: VectorEnv) -> Workload:
    """Return a workload that steps `env` with random actions, and computes each observation and legal action mask."""
    env_indices = np.arange(len(env))
    rng_keys = rng.derive_keys(0, env_indices)
    legal_mask = env.get_observations(env_indices)[1]

    def step_envs() -> int:
        nonlocal rng_keys, legal_mask
        rng_keys = rng_keys + 1
        step = env.step(env.spec.action_space.sample_actions(rng_keys, legal_mask), env_indices)
        legal_mask = step.legal_mask
        done_indices = env_indices[step.terminated | step.truncated]
        if len(done_indices):
            env.reset(done_indices, rng_keys[done_indices])
            legal_mask[done_indices] = env.get_observations(done_indices)[1]
        return len(env_indices)

    return step_envs


class TrivialModel:
    """A `PlanningModel` that looks up fixed random predictions, so that only the tree operations take time."""

    def __init__(self, action_count: int) -> None:
        self._action_count = action_count

    def allocate_slots(self, slot_count: int, max_roots: int, max_leaves: int) -> None:
        generator = np.random.default_rng(0)
        self.logits = generator.standard_normal((max_leaves + self._action_count, self._action_count), np.float32)
        self.values = generator.uniform(-1, 1, max_leaves + self._action_count).astype(np.float32)
        self._rewards = np.zeros(max_leaves, np.float32)
        self._discounts = np.full(max_leaves, -1, np.float32)

    def initial_inference(self, roots: SearchRoots, slots: np.ndarray) -> InferenceOutput:
        return self.recurrent_inference(slots, np.zeros_like(slots), slots)

    def recurrent_inference(self, parent_slots: np.ndarray, actions: np.ndarray, slots: np.ndarray) -> InferenceOutput:
        count = len(slots)
        rows = np.arange(count) + actions
        return InferenceOutput(self.logits[rows], self.values[rows], self._rewards[:count], self._discounts[:count])


def make_tree_workload(settings: SearchSettings, root_count: int, action_count: int) -> Workload:
    """Return a workload that searches `root_count` roots over a `TrivialModel`, and counts the simulations."""
    search = Search(settings, TrivialModel(action_count), root_count, action_count)
    roots = SearchRoots(np.zeros(root_count), np.ones((root_count, action_count), bool))
    rng_keys = rng.derive_keys(0, np.arange(root_count))
    return lambda: int(search.run(roots, rng_keys).visits.sum())


def build_randomized_network(settings: Config) -> Network:
    """Build a network with noise on all trainable weights. Zero-initialised heads would make all actions tie."""
    network = build_network(settings, get_task(settings).spec)
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        if weight.requires_grad:
            weight.data += 0.03 * torch.randn(weight.shape, generator=generator)
    if isinstance(network.value_support, CategoricalSupport):
        network.value_support.unit.fill_(1)
    return network


def make_network_workload(settings: Config, network: FrozenNetwork, observations: np.ndarray) -> Workload:
    """Return a workload with the network evaluations of one search, without trees, copies or a CUDA graph.

    `observations` has one row for each of `settings.selfplay.games`.
    """
    batch_size, module = settings.selfplay.games, network.module
    inputs = torch.from_numpy(observations).to(network.device)
    actions = torch.zeros(batch_size, dtype=torch.int64, device=network.device)

    @torch.inference_mode()
    def run_network() -> int:
        root_state = module.representation(inputs)
        value = module.predict_policy_value(root_state)[1]
        for _ in range(settings.search.simulations):
            leaf_state = module.dynamics(root_state, actions) if module.dynamics else module.representation(inputs)
            value = module.predict_policy_value(leaf_state)[1]
        value.cpu()  # synchronizes with a GPU
        return batch_size * (settings.search.simulations + 1)

    return run_network


class TrainingWorkloads:
    """One rank's search, Reanalyse and learner, as workloads on positions from its own self-play."""

    def __init__(self, settings: Config, device: torch.device, core_count: int = 1) -> None:
        self._settings = settings
        self._loss = build_loss(settings)
        self._generator = np.random.default_rng(0)
        self.network = build_randomized_network(settings).to(device)
        selfplay, self.replay_buffer, self._reanalyser = build_selfplay(
            settings, self.network, device, cores=core_count
        )
        actor = selfplay.actor
        self.agent, self.env = actor.agent, actor.env
        self.agent.num_simulations = 1
        while len(self.replay_buffer) < min(settings.replay.warmup, settings.train.batch_size):
            actor.step_envs(self.replay_buffer, MetricAccumulator())
        self.agent.num_simulations = settings.search.simulations

        self._env_indices = np.arange(settings.selfplay.games)
        self._rng_keys = rng.derive_keys(0, self._env_indices)
        self._play_random_openings()
        self.observation = self.env.get_observations(self._env_indices)[0]
        self.learner = build_learner(settings, self.network, device)
        self.search_seconds = 0.0
        self.network_seconds = 0.0  # the part of `search_seconds` that is spent in the network
        if settings.reanalyse.ratio:
            self.run_reanalyse()

    def _play_random_openings(self) -> None:
        """Put the environments in unfinished positions at varied depths."""
        self.env.reset(self._env_indices, self._rng_keys)
        move_counts = self._env_indices % (self.env.spec.num_ownership_points // 2 or 4)
        self.env.play_random_opening(self._env_indices, self._rng_keys, move_counts)
        done_indices = self._env_indices[self.env.get_done_mask(self._env_indices)]
        self.env.reset(done_indices, self._rng_keys[done_indices])

    def run_search(self) -> int:
        """Search once in every environment, and return the number of simulations."""
        start_time, initial_network_seconds = time.perf_counter(), self._get_network_seconds()
        self.agent.act(self.env, self._env_indices, self._rng_keys)
        self.search_seconds += time.perf_counter() - start_time
        self.network_seconds += self._get_network_seconds() - initial_network_seconds
        return len(self._env_indices) * self.agent.num_simulations

    def _get_network_seconds(self) -> float:
        return max(sum(call.elapsed_seconds for call in model.staged_calls) for model in self.agent.models)

    def run_reanalyse(self) -> int:
        """Reanalyse one batch, and return the number of positions."""
        return self._reanalyser.reanalyse_batch(self.replay_buffer, self._settings.reanalyse.batch_size, 0)

    def sample_batch(self) -> HostBatch:
        """Sample one training batch from the replay buffer."""
        return sample_batch(
            self.replay_buffer,
            self._settings.train.batch_size,
            self._loss.unroll_steps,
            self._generator,
            include_future=self._loss.needs_target_states,
            background=self.network.representation.get_background(),
        )

    def run_update(self) -> int:
        """Sample a batch and update the weights, and return the number of positions."""
        host_batch = self.sample_batch()
        self.learner.compute_local_gradients(host_batch)
        self.learner.optimizer.step()
        self.learner.on_train_batch_end(None, host_batch, 0)
        self.learner.pop_update_log()  # synchronizes with a GPU
        return len(host_batch.targets.value)


def measure_throughput(settings: Config, device: torch.device, seconds: float, core_count: int = 1) -> dict[str, float]:
    """Time each workload for `seconds`. Return its rate, and the fractions of a run's time that the rates imply."""
    hardware.disable_malloc_trimming()
    training = TrainingWorkloads(settings, device, core_count)
    action_count = get_task(settings).spec.actions
    with closing(training.env):
        fp32_network = FrozenNetwork(training.network, device, "fp32")
        workloads = {
            "simulator_steps": make_simulator_workload(training.env),
            "tree_simulations": make_tree_workload(settings.search, settings.selfplay.games, action_count),
            "network_evaluations": make_network_workload(settings, training.agent.network, training.observation),
            "fp32_evaluations": make_network_workload(settings, fp32_network, training.observation),
            "search_simulations": training.run_search,
        }
        if settings.reanalyse.ratio:
            workloads["reanalysed_positions"] = training.run_reanalyse
        workloads["drawn_positions"] = lambda: len(training.sample_batch().targets.value)
        workloads["learner_positions"] = training.run_update
        rates = measure_rates(workloads, seconds)

    samples_per_move, simulations = settings.train.replay_ratio, settings.search.simulations
    seconds_per_move = {
        "environment": 1 / rates["simulator_steps"],
        "search": simulations / rates["search_simulations"],
        "reanalyse": settings.reanalyse.ratio * samples_per_move / rates.get("reanalysed_positions", 1),
        "learner": samples_per_move / rates["learner_positions"],
    }
    total_seconds = sum(seconds_per_move.values())
    network_fraction_of_search = training.network_seconds / training.search_seconds
    network_seconds = (
        (seconds_per_move["search"] + seconds_per_move["reanalyse"]) * network_fraction_of_search
        + seconds_per_move["learner"]
        - samples_per_move / rates["drawn_positions"]
    )
    return {
        **{f"{name}_per_second": rate for name, rate in rates.items()},
        # The network's own time for a search's evaluations, the root's included, over the whole search's time.
        "search_vs_network": rates["search_simulations"] * (1 + 1 / simulations) / rates["network_evaluations"],
        "moves_per_second": 1 / total_seconds,
        **{f"{name}_share": part_seconds / total_seconds for name, part_seconds in seconds_per_move.items()},
        "network_share": network_seconds / total_seconds,
    }
