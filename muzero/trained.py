"""The Python API of a trained agent, and the wrapper that attaches it to a user's environment."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import SupportsFloat

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from muzero import rng
from muzero.build.agents import AgentOptions, build_search_agent
from muzero.build.model_names import open_model
from muzero.envs import SINGLE_ENV, EnvironmentSpec
from muzero.envs.go.position import Position
from muzero.envs.gym import Episode, GymSettings, SyncVectorEnv, layout
from muzero.envs.gym.identity import require_same_env
from muzero.envs.gym.make import make_gym_env, wrap_env
from muzero.envs.gym.tracked_episode import TrackedEpisode
from muzero.errors import UserError
from muzero.imports import require_trusted_modules
from muzero.search import SearchRoots
from muzero.secret_store import secret_scope
from muzero.tasks.go.agent import GoAgent
from muzero.tasks.go.analyser import Analysis, Candidate, GoAnalyser

_MAX_SEARCH_NODES = 100_000  # in one search of `Agent.act`, which splits a larger batch into chunks


def require_binary(name: str, values: object) -> None:
    """Raise `UserError` unless `values`, the argument `name`, holds only booleans or the numbers 0 and 1.

    `values` is a scalar, an array, or a list or tuple of those. A cast to bool would take -inf for True.
    """
    if isinstance(values, list | tuple):
        for part in values:
            require_binary(name, part)
        return
    array = np.asarray(values)
    if len(invalid := array[(array != 0) & (array != 1)]):
        raise UserError(f"{name} must hold only 0 and 1, or False and True, and holds {invalid.tolist()[0]!r}.")


def _find_masks(observations: object) -> list[object]:
    """Return the action masks inside an observation, or inside a stacked or listed batch of them."""
    batch = observations if isinstance(observations, list) else [observations]
    return [item[layout.MASK_KEY] for item in batch if isinstance(item, Mapping) and layout.MASK_KEY in item]


class Agent:
    """A trained network with its search. `muzero.load` returns one.

    Attributes:
        settings: The config of the run that trained it.
        network: Its PyTorch module.
    """

    def __init__(self, name: str, options: AgentOptions, secrets: Mapping[str, object] | None = None) -> None:
        """Open the model `name`. Use `muzero.load`, which documents the arguments and builds `options`."""
        self._name = name
        self._imports = options.imports
        self._secrets = secrets
        with secret_scope(secrets):
            self._model = open_model(name, options.imports)
        self.settings = self._model.settings
        self.network = self._model.network
        self._search_agent = build_search_agent(self._model, options)
        self._go_analyser = GoAnalyser(self._search_agent) if isinstance(self._search_agent, GoAgent) else None

    def new_game(self) -> Position:
        """Return an empty Go board with the size and komi of the agent's training. Other tasks use `new_episode`."""
        if not self._go_analyser:
            raise UserError(f"this agent plays {self.settings.env.id}. Use new_episode().")
        return Position(self.settings.env.size, self.settings.env.komi)

    def new_episode(self, seed: int = 0) -> Episode:
        """Return a new instance of the agent's environment, with the run's preprocessing, reset with `seed`.

        If a module of yours defines the environment, `muzero.load` must have been given it in `imports`. Go uses
        `new_game`.
        """
        require_trusted_modules([self._env_config.module], self._imports)
        with secret_scope(self._secrets):
            env = make_gym_env(self._env_config)
        return self._create_episode(env, env.unwrapped, seed, None)

    def attach(self, env: gymnasium.Env) -> "Player":
        """Wrap your own instance of the agent's environment in the run's preprocessing, and return it as a `Player`.

        Args:
            env: A single gymnasium environment or PettingZoo AEC game. Its wrappers and constructor arguments may
                differ from the run's. Atari needs `frameskip=1`, and `env.sticky` as `repeat_action_probability`.

        Raises:
            MuZeroError: If `env` is another environment or game, or a vector environment.
        """
        require_same_env(env, self._env_config)
        gymnasium_env = env
        if not isinstance(gymnasium_env, gymnasium.Env):
            from muzero.envs.gym import pettingzoo_env

            gymnasium_env = pettingzoo_env.to_gymnasium_env(env)
        return Player(wrap_env(gymnasium_env, self._env_config), env.unwrapped, self)

    def analyse(self, state: Position | Episode) -> Analysis:
        """Search from `state` without exploration noise, and return the best action, the value and the candidates.

        `state` is a `Position` for Go, and otherwise an `Episode`. It is not modified.
        """
        if self._go_analyser and isinstance(state, Position):
            self._go_analyser.require_supported_position(state)
            return self._go_analyser.analyse_position(state)
        if self._go_analyser or not isinstance(state, Episode):
            raise self._build_state_error("analyse", state)
        if isinstance(state, TrackedEpisode):
            state.require_up_to_date()
        agent = self._search_agent
        with secret_scope(self._secrets):  # AlphaZero makes another instance of the environment to search in
            result = agent.act(SyncVectorEnv([state]), SINGLE_ENV, rng.derive_keys(0)).search_result
        assert result
        if state.spec.action_space.is_factored:  # visits are counted by the factors' values, and not by action
            action, value = int(result.action[0]), float(result.value[0])
            candidate = Candidate(str(action), agent.num_simulations, value, 1.0, (str(action),))
            return Analysis(action, value, result.policy[0], [candidate], agent.num_simulations)
        return Analysis.from_search_result(
            result, lambda action: [*map(str, agent.searches[0].get_principal_variation(0, action))]
        )

    def observe(self, state: Position | Episode) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the inputs of the agent's exported network for `state`, a `Position` for Go or else an `Episode`.

        Returns:
            The preprocessed arrays by ONNX input name, and the legal-action mask, bool [1, actions]. Each array is a
            batch of one.
        """
        if isinstance(self._search_agent, GoAgent) and isinstance(state, Position):
            observation, legal_mask = self._search_agent.view_env(state.env).get_observations()
        elif not self._go_analyser and isinstance(state, Episode):
            observation, legal_mask = SyncVectorEnv([state]).get_observations(SINGLE_ENV)
        else:
            raise self._build_state_error("observe", state)
        spec = self._model.spec
        return dict(zip(spec.input_names, spec.split_inputs(observation), strict=True)), legal_mask

    def act(
        self, observations: object, masks: ArrayLike | None = None, to_play: ArrayLike | None = None
    ) -> int | np.ndarray:
        """Return MuZero's action for the environment's native observations, without an environment.

        The agent keeps no state between calls, so it must have a learned model and `env.frames=1`.

        Args:
            observations: One observation, a list of them, or a batch stacked as by a vector environment.
            masks: The legal actions of each, as booleans or 0 and 1. Required if the agent was trained with a mask,
                unless that is part of the observation.
            to_play: The info["to_play"] of each, as 0 or 1. Required for two players, and refused for one.

        Returns:
            One native action of the environment or, for a batch, an array of them.

        Raises:
            MuZeroError: If the agent needs an environment, or an argument does not match the environment's spaces.
        """
        agent, spec = self._search_agent, self._spec
        if not agent.uses_learned_model or spec.frames > 1:
            requirement = f"its last {spec.frames} frames" if agent.uses_learned_model else "the environment's rules"
            raise UserError(f"this agent needs {requirement}, and not only an observation. Use attach().")
        if (to_play is None) != (spec.players == 1):
            raise UserError("to_play must be given for a game for two, and only for that.")
        try:
            native_masks = _find_masks(observations) if masks is None else [masks]
            require_binary("masks", native_masks)
            if to_play is not None:
                require_binary("to_play", to_play)
            player_names = 0 if to_play is None else to_play
            frames, legal_mask, is_batch = layout.encode_batch(spec, observations, masks, player_names)
        except ValueError as error:
            raise UserError(f"cannot act on these observations and masks: {error}.") from error
        chunk_size = max(1, _MAX_SEARCH_NODES // agent.num_simulations)
        agent.allocate_for_learned_model(spec, max(1, min(len(legal_mask), chunk_size)))
        actions = np.zeros(len(legal_mask), np.int64)
        for start in range(0, len(legal_mask), chunk_size):
            rows = slice(start, start + chunk_size)
            actions[rows] = agent.run_search(SearchRoots(frames[rows, None], legal_mask[rows]), None).action
        if is_batch:
            return layout.to_env_actions(spec.action, actions)
        return layout.to_env_action(spec.action, actions[0])

    @property
    def _env_config(self) -> GymSettings:
        env_config = self._search_agent.training_env_config
        if not isinstance(env_config, GymSettings):
            raise UserError("this agent plays Go. Use new_game().")
        return env_config

    @cached_property
    def _spec(self) -> EnvironmentSpec:
        """The spec with its observation fields. A model of format 1 lacks those, so its environment supplies them."""
        if self._env_config and self._model.spec.inputs[0].fields:
            return self._model.spec
        return self.new_episode().spec

    def _create_episode(
        self, env: gymnasium.Env, unwrapped_env: object, seed: int | None, options: dict | None
    ) -> TrackedEpisode:
        episode = TrackedEpisode(self._env_config, env, unwrapped_env, self._model.spec, seed, options)
        self._model.require_matching_spec(episode.spec, self._name)
        return episode

    def _build_state_error(self, method: str, state: object) -> UserError:
        return UserError(
            f"{method}() takes a Position for Go, and otherwise an Episode. "
            f"This agent plays {self.settings.env.id}, and got a value of type {type(state).__name__}."
        )


class Player(gymnasium.Wrapper):
    """A gymnasium wrapper that tracks the environment's state for an agent. `Agent.attach` returns one.

    Actions, rewards, termination and truncation are the environment's own. Observations have the run's preprocessing.
    Step and reset the environment only through this wrapper.
    """

    def __init__(self, env: gymnasium.Env, unwrapped_env: object, agent: Agent) -> None:
        """Wrap the preprocessed `env`, whose innermost environment is `unwrapped_env`. Use `Agent.attach`."""
        super().__init__(env)
        self._unwrapped_env = unwrapped_env
        self._agent = agent
        self._episode: TrackedEpisode | None = None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[object, dict]:
        """Start an episode and return (observation, info). `seed` and `options` are passed to the environment."""
        if self._episode:
            self._episode.reset(seed, options)
        else:
            self._episode = self._agent._create_episode(self.env, self._unwrapped_env, seed, options)
        return self._episode.observation_and_info

    def step(self, action: int | Sequence[int] | np.ndarray) -> tuple[object, SupportsFloat, bool, bool, dict]:
        """Apply `action`, and return (observation, reward, terminated, truncated, info).

        `action` is any native action of the environment, so you can play one side of a game yourself.

        Raises:
            MuZeroError: If `action` is outside the action space, or in the cases that `act` lists.
        """
        episode = self._get_running_episode()
        try:
            action_index = int(layout.to_action_indices(episode.spec.action, action, 1)[0])
        except (TypeError, ValueError) as error:
            raise UserError(f"{action!r} is not one of the actions {self.action_space}.") from error
        episode.step(action_index, action if episode.spec.action.lows else None)
        observation, info = episode.observation_and_info
        return observation, episode.raw_reward, *episode.done_flags, info

    def analyse(self) -> Analysis:
        """Return the agent's `Analysis` of the current state, whose actions are indices. See `act` for the errors."""
        return self._agent.analyse(self._get_running_episode())

    def act(self) -> int | np.ndarray:
        """Return the agent's action in the current state, as a native action to pass to `step`.

        Raises:
            MuZeroError: If no episode is running, or the environment has been stepped or reset directly.
        """
        return layout.to_env_action(self._get_running_episode().spec.action, self.analyse().action)

    def _get_running_episode(self) -> TrackedEpisode:
        if not self._episode or self._episode.over:
            status = "is over" if self._episode else "has not begun"
            raise UserError(f"the episode {status}. Call the player's reset().")
        self._episode.require_up_to_date()
        return self._episode
