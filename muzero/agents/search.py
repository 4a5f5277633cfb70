"""Agents that select actions by tree search, in any environment."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from muzero import hardware
from muzero.agents.base import AgentOutput, BaseAgent
from muzero.envs import ActionSpace, EnvConfig, EnvironmentSpec, VectorEnv
from muzero.inference import FrozenNetwork
from muzero.models import LearnedModel, RulesModel
from muzero.replay import ReplayBuffer
from muzero.search import PlanningModel, SampledSearch, Search, SearchResult, SearchRoots, SearchSettings

_MAX_TOTAL_NODES = 200_000  # over all games of a match, to bound the memory
_MIN_ROOTS_PER_THREAD = 16  # fewer roots do not justify the overhead of another thread


def get_leaf_batch_size(num_simulations: int) -> int:
    """Return `search.leaves` for a search from a single root, which could not otherwise fill an inference batch."""
    return 1 << min(5, max(0, (num_simulations // 25).bit_length() - 1))


class TreeSearchAgent[Model: PlanningModel](BaseAgent):
    """The base class of agents that search over a planning model.

    With `num_threads` above 1, the roots are split between threads, each with its own `Search` and model. On a GPU,
    one thread then traverses its trees while `device` evaluates another thread's leaves.
    """

    def __init__(self, settings: SearchSettings, num_threads: int, device: torch.device | None = None) -> None:
        self.settings = settings
        self.max_envs = min(BaseAgent.max_envs, _MAX_TOTAL_NODES // settings.simulations)
        self.num_simulations = settings.simulations  # may be lowered between moves
        self.max_batch_size: int | None = None  # of one call to `act`; None means all environments of the VectorEnv
        self.models: list[Model] = []
        self.searches: list[Search] = []
        self._allocation_key: object = None
        self._allocated_root_count = 0
        self._max_threads = num_threads
        initargs = (device or torch.device("cpu"),)
        self._map = (
            ThreadPoolExecutor(num_threads, initializer=hardware.activate_device, initargs=initargs).map
            if num_threads > 1
            else map
        )

    def allocate_searches(
        self,
        allocation_key: object,
        root_count: int,
        actions: int | ActionSpace,
        make_model: Callable[[], Model],
        num_outcomes: int = 0,
    ) -> None:
        """Build a model and a `Search` for each thread, unless the existing ones can be reused.

        Args:
            allocation_key: Identifies the configuration. Searches that were built for an equal key are reused, if they
                are large enough.
            root_count: The maximum number of roots, over all threads.
            actions: The number of actions, or the action space. A factored space gets a `SampledSearch`.
            make_model: Builds the planning model of one thread.
            num_outcomes: The number of chance outcomes.
        """
        if self._allocation_key == allocation_key and root_count <= self._allocated_root_count:
            return
        self._allocation_key = allocation_key
        self._allocated_root_count = root_count
        action_space = actions if isinstance(actions, ActionSpace) else ActionSpace((actions,))
        self.models = [make_model() for _ in range(self._get_thread_count(root_count))]
        # A smaller batch uses fewer threads, so one thread may receive up to _MIN_ROOTS_PER_THREAD roots.
        max_roots = max(-(-root_count // len(self.models)), min(root_count, _MIN_ROOTS_PER_THREAD))

        def build_search(model: Model) -> Search:
            if action_space.is_factored:
                return SampledSearch(self.settings, model, max_roots, action_space)
            use_afterstate_value = isinstance(model, LearnedModel)
            return Search(
                self.settings, model, max_roots, action_space.action_count, num_outcomes, use_afterstate_value
            )

        self.searches = [build_search(model) for model in self.models]

    @property
    def value_unit(self) -> float:
        """The model's value that corresponds to a value of 1 in the search settings."""
        return 1.0

    def run_search(self, roots: SearchRoots, rng_keys: np.ndarray | None) -> SearchResult:
        """Search from `roots` on the allocated threads. `rng_keys` has a key for each root, or is None for no noise."""

        def search_rows(search: Search, rows: np.ndarray | slice) -> SearchResult:
            row_keys = None if rng_keys is None else rng_keys[rows]
            return search.run(
                roots.select_rows(rows), row_keys, self.num_simulations, self.should_stop, self.value_unit
            )

        if len(self.searches) == 1:
            return search_rows(self.searches[0], slice(None))
        results = list(self._map(search_rows, self.searches, self.split_root_indices(len(roots.legal_action_mask))))
        return SearchResult(*(np.concatenate(field) for field in zip(*results, strict=True)))

    def split_root_indices(self, root_count: int) -> list[np.ndarray]:
        """Return the root indices that each of `searches` receives. A small batch leaves the last searches unused."""
        return np.array_split(np.arange(root_count), self._get_thread_count(root_count))

    def _get_thread_count(self, root_count: int) -> int:
        return min(self._max_threads, -(-root_count // _MIN_ROOTS_PER_THREAD))


class SearchAgent(TreeSearchAgent[LearnedModel | RulesModel]):
    """Searches over the learned model (MuZero) or, if `network` has no dynamics, over the rules (AlphaZero).

    With `explore`, the search adds exploration noise, and the first `settings.sampled_move_count` moves are sampled.
    """

    training_env_config: EnvConfig

    def __init__(
        self,
        network: FrozenNetwork,
        training_env_config: EnvConfig,
        settings: SearchSettings,
        explore: bool = False,
        num_threads: int = 1,
    ) -> None:
        super().__init__(settings, num_threads, network.device)
        self.network = network
        self.training_env_config = training_env_config
        self.explore = explore
        self.uses_learned_model = network.module.dynamics is not None
        self.use_random_symmetries = False  # whether a `RulesModel` evaluates each leaf under a random symmetry
        self.compiled = False  # compiling is slow for each new batch size, so it benefits only a long run

    @property
    def value_unit(self) -> float:
        return self.network.unit_size

    def allocate_for_env(self, env: VectorEnv, root_count: int) -> None:
        """Allocate the searches for up to `root_count` environments with the same settings as `env`."""
        spec = env.spec
        if self.uses_learned_model:
            self.allocate_for_learned_model(spec, root_count)
        else:
            make_model = partial(RulesModel, self.network, spec, env.create_snapshots, self.compiled)
            self.allocate_searches(env.settings, root_count, spec.action_space, make_model, spec.outcomes)

    def allocate_for_learned_model(
        self, spec: EnvironmentSpec, root_count: int, replay_buffer: ReplayBuffer | None = None
    ) -> None:
        """Allocate the searches for up to `root_count` roots of the learned model, which needs no environment.

        With a `replay_buffer`, the roots' observations are references to its frames.
        """
        make_model = partial(LearnedModel, self.network, spec, self.compiled, replay_buffer)
        num_outcomes = self.network.module.chance_outcome_count
        self.allocate_searches((spec, replay_buffer), root_count, spec.action_space, make_model, num_outcomes)

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        result = self.search_from_observation(env, env_indices, rng_keys, env.get_observations(env_indices))
        return AgentOutput(result.action, result)

    def search_from_observation(
        self,
        env: VectorEnv,
        env_indices: np.ndarray,
        rng_keys: np.ndarray,
        observation_and_mask: tuple[np.ndarray, np.ndarray],
    ) -> SearchResult:
        """Run a search for each environment in `env_indices`, for a caller that already has the observations.

        `observation_and_mask` is the result of `env.get_observations(env_indices)`, and `rng_keys` has one key for
        each index.
        """
        self.allocate_for_env(env, self.max_batch_size or len(env))
        for model in self.models:
            if self.use_random_symmetries and isinstance(model, RulesModel):
                model.symmetry_key = rng_keys[:1]
        roots = SearchRoots(*observation_and_mask, env, env_indices)
        result = self.run_search(roots, rng_keys if self.explore else None)
        if self.explore and self.settings.sampled_move_count:
            is_sampled = env.move_number[env_indices] < self.settings.sampled_move_count
            visits = result.visits[is_sampled]
            result.action[is_sampled] = env.spec.action_space.sample_actions(rng_keys[is_sampled], visits)
        return result

    def get_root_hidden_states(self, root_count: int) -> torch.Tensor:
        """Return the hidden states of the `root_count` roots of the latest search over the learned model."""
        thread_rows = self.split_root_indices(root_count)
        return torch.cat(
            [
                model.get_hidden_states(search.get_root_slots(len(rows)))
                for model, search, rows in zip(self.models, self.searches, thread_rows, strict=False)
                if isinstance(model, LearnedModel)
            ]
        )

    def get_cost_counters(self) -> Counter[str]:
        """Return the numbers of network evaluations and simulator calls since the searches were last allocated.

        They are reallocated when the environment's settings change or the batch grows.
        """
        return Counter(
            network_evaluations=sum(call.evaluation_count for model in self.models for call in model.staged_calls),
            simulator_calls=sum(model.simulator_calls for model in self.models),
        )
