"""The actor, which is the paper's `play_game` for one rank's vector environment. One agent plays every side."""

import numpy as np

from muzero import replay, rng
from muzero.agents import SearchAgent
from muzero.envs import FIRST_PLAYER, EnvironmentSpec, VectorEnv
from muzero.formats import Arrays
from muzero.search import SearchResult, SearchRoots
from muzero.sources.early_termination import EarlyTermination, build_early_termination
from muzero.sources.exploration import EzGreedyExploration
from muzero.sources.metrics import MetricAccumulator
from muzero.sources.recorders import ActorStep, EpisodeRecorder, StepRecorder, TrajectoryRecorder
from muzero.sources.settings import OPENING_LENGTH_STREAM, OPENING_STREAM, SEARCH_STREAM, SelfPlaySettings
from muzero.storage import add_key_prefix, select_by_key_prefix


def _make_uniform_result(spec: EnvironmentSpec, legal_mask: np.ndarray) -> SearchResult:
    """Return the targets of an untrained model: value 0, and a uniform policy over each factor's legal values."""
    policy = spec.action_space.make_uniform_policy(legal_mask)
    value = np.zeros(len(legal_mask), np.float32)
    return SearchResult(
        action=np.zeros(len(legal_mask), np.int64),
        policy=policy,
        value=value,
        prior=policy,
        visits=np.zeros(legal_mask.shape, np.int32),
        q=np.zeros_like(policy),
        raw_value=value,
    )


class Actor:
    """Steps a vector environment with the actions of `agent`, and resets each environment whose episode ends.

    Every episode has its own RNG key, which is derived from `rng_key` and the number of episodes started before it.
    """

    def __init__(self, settings: SelfPlaySettings, env: VectorEnv, agent: SearchAgent, rng_key: np.ndarray) -> None:
        self.settings = settings
        self.env = env
        self.agent = agent
        self.is_warming_up = False  # whether the weights are still at their random initialisation
        self.latest_transcript: str | None = None  # of the latest episode that was not terminated early
        self._rng_key = rng_key
        self._env_indices = np.arange(len(env))
        self._episode_keys = np.zeros(len(env), np.uint64)
        self._started_episode_count = np.zeros((), np.int64)
        recorder_class = EpisodeRecorder if env.spec.num_ownership_points else StepRecorder
        self._recorder: TrajectoryRecorder = recorder_class(env, agent.network)
        self._exploration = EzGreedyExploration(settings, len(env), env.spec)
        self._early_termination: EarlyTermination = build_early_termination(settings, env)
        # The result of `env.get_observations` for all environments, where the last step has already computed it.
        self._cached_observations: tuple[np.ndarray, np.ndarray] | None = None
        agent.use_random_symmetries = settings.symmetries
        self._reset_envs(self._env_indices)

    @property
    def uses_random_actions(self) -> bool:
        """Whether every action is exploratory, so that no search is run: in the warm-up and until the first reward."""
        return self.settings.excursions > 0 and (self.is_warming_up or not self.agent.value_unit)

    def step_envs(
        self, replay_buffer: replay.ReplayBuffer, metrics: MetricAccumulator, env_count: int | None = None
    ) -> int:
        """Search, take one step and record it in each environment. Return the number of episodes that ended.

        Args:
            replay_buffer: Receives the positions, at once or at the end of their episode.
            metrics: Receives the statistics of the searches and of the episodes that ended.
            env_count: Step only the first `env_count` environments. None steps all.
        """
        env, spec = self.env, self.env.spec
        env_indices = self._env_indices[:env_count]
        is_full_batch = len(env_indices) == len(env)
        episode_keys = self._episode_keys[env_indices]
        move_numbers = env.move_number[env_indices]
        player_signs = np.where(env.to_play[env_indices] == FIRST_PLAYER, 1, -1)
        if self._cached_observations and is_full_batch:
            observation, legal_mask = self._cached_observations
        else:
            observation, legal_mask = env.get_observations(env_indices)

        uses_random_actions = self.uses_random_actions
        if uses_random_actions:
            result = _make_uniform_result(spec, legal_mask)
        else:
            search_keys = rng.derive_keys(episode_keys, SEARCH_STREAM, move_numbers)
            result = self.agent.search_from_observation(env, env_indices, search_keys, (observation, legal_mask))
            metrics.add_search_metrics(result, move_numbers)
        actions = self._exploration.override_actions(
            result.action, legal_mask, episode_keys, move_numbers, uses_random_actions
        )
        step = env.step(actions, env_indices)

        finished_mask = env.get_done_mask(env_indices)
        stopped_mask = ~finished_mask & self._early_termination.get_termination_mask(
            player_signs, result, step.reward, self.agent.value_unit, episode_keys
        )
        # A resignation is recorded as a loss only where `max_abs_return` gives the size of that loss.
        resigned_mask = stopped_mask & (self._early_termination.is_resignation and spec.max_abs_return is not None)
        action_values = spec.action_space.gather_entries(result.q, actions).mean(1)
        positions = replay.make_transitions(
            spec,
            observation,
            legal_mask,
            action=actions,
            policy=result.policy,
            value=result.value,
            reward=np.where(resigned_mask, -(spec.max_abs_return or 0), step.reward),
            discount=np.where(resigned_mask, 0, step.discount),
            # This search's estimate for the next position, until the next search replaces it.
            next_value=(action_values - step.reward) / np.where(step.terminated, np.inf, step.discount),
        )
        finished_indices, stopped_indices = np.flatnonzero(finished_mask), np.flatnonzero(stopped_mask)
        actor_step = ActorStep(positions, player_signs, step, finished_indices, stopped_indices)
        self._recorder.record_step(actor_step, replay_buffer)

        done_indices = np.concatenate([finished_indices, stopped_indices])
        if len(done_indices):
            self._log_finished_episodes(finished_indices, stopped_indices, metrics)
            self._reset_envs(done_indices)
            step.observation[done_indices], step.legal_mask[done_indices] = env.get_observations(done_indices)
        self._cached_observations = (step.observation, step.legal_mask) if is_full_batch else None
        if self.agent.settings.reuse and is_full_batch and not uses_random_actions:
            self._reroot_search_trees(np.where(finished_mask | stopped_mask, -1, actions))
        return len(done_indices)

    def _reroot_search_trees(self, actions: np.ndarray) -> None:
        """Keep the subtree under each environment's action for the next search. An action of -1 discards the tree."""
        for search, root_indices in zip(self.agent.searches, self.agent.split_root_indices(len(actions)), strict=True):
            search.reroot_trees(actions[root_indices])

    def _log_finished_episodes(
        self, finished_indices: np.ndarray, stopped_indices: np.ndarray, metrics: MetricAccumulator
    ) -> None:
        env = self.env
        scores = env.get_scores(finished_indices)
        metrics.add_values("selfplay/game_length", env.move_number[np.concatenate([finished_indices, stopped_indices])])
        if len(finished_indices):
            self.latest_transcript = env.get_transcript(finished_indices[0])
        for env_index in finished_indices.tolist():
            for name, value in env.get_info(env_index).items():
                metrics.add_values(f"selfplay/info/{name}", np.array([value]))
        if env.spec.players == 1:
            metrics.add_values("selfplay/return", scores)
            return
        outcomes = self._early_termination.record_outcomes(
            finished_indices, np.sign(scores), stopped_indices, self._episode_keys[finished_indices], metrics
        )
        metrics.add_values("selfplay/black_wins", (outcomes + 1) / 2)
        metrics.add_values("selfplay/draws", outcomes == 0)

    def _reset_envs(self, env_indices: np.ndarray) -> None:
        self._cached_observations = None
        while len(env_indices):
            episode_keys = rng.derive_keys(self._rng_key, self._started_episode_count + np.arange(len(env_indices)))
            self._episode_keys[env_indices] = episode_keys
            self._started_episode_count += len(env_indices)
            self.env.reset(env_indices, episode_keys)
            for component in self._recorder, self._exploration, self._early_termination:
                component.reset_envs(env_indices)
            if not self.settings.opening:
                return
            move_counts = rng.derive_keys(episode_keys, OPENING_LENGTH_STREAM) % np.uint64(self.settings.opening + 1)
            self.env.play_random_opening(env_indices, rng.derive_keys(episode_keys, OPENING_STREAM), move_counts)
            env_indices = env_indices[self.env.get_done_mask(env_indices)]  # a random opening may end a short game

    def restart_episodes(self, started_episode_count: int) -> None:
        """Reset every environment, with RNG keys that differ from those of the first `started_episode_count`."""
        self._started_episode_count[...] = started_episode_count
        self._reset_envs(self._env_indices)

    def clear_search_trees(self) -> None:
        """Discard the subtrees kept for reuse, which are valid only for the weights that evaluated them."""
        for search in self.agent.searches:
            search.reused_tree_count = 0

    def _get_state_arrays(self) -> Arrays:
        """Return the arrays themselves, by stored name, so that `load_state_dict` can overwrite them in place."""
        return (
            {"started": self._started_episode_count, "keys": self._episode_keys}
            | self._exploration.get_state_arrays()
            | self._early_termination.get_state_arrays()
        )

    def state_dict(self) -> Arrays:
        """Return the episodes in progress and the subtrees kept for reuse."""
        state = self.env.state_dict() | self._recorder.state_dict() | self._get_state_arrays()
        for thread_index, search in enumerate(self.agent.searches):
            if search.reused_tree_count:
                state |= add_key_prefix(f"trees/{thread_index}", search.state_dict())
        return state

    def load_state_dict(self, state: Arrays) -> None:
        """Restore the result of `state_dict`. An environment that does not reproduce its episode is reset."""
        for name, array in self._get_state_arrays().items():
            array[...] = state[name]
        self._recorder.load_state_dict(state)
        self._cached_observations = None
        diverged_indices = self.env.load_state_dict(state)
        if len(diverged_indices):
            self._reset_envs(diverged_indices)
            return
        roots = SearchRoots(*self.env.get_observations(self._env_indices), self.env, self._env_indices)
        for thread_index, root_indices in enumerate(self.agent.split_root_indices(len(self._env_indices))):
            if tree_state := select_by_key_prefix(f"trees/{thread_index}", state):
                self.agent.searches[thread_index].load_state_dict(tree_state, roots.select_rows(root_indices))
