"""One gymnasium environment in the agent's terms: stacked frames, a legal-action mask, the player to move, rewards."""

import math
from collections.abc import Hashable, Mapping

import gymnasium
import numpy as np
from gymnasium import spaces

from muzero.envs import FIRST_PLAYER, SECOND_PLAYER, EnvironmentSpec, FieldSpec, InputSpec
from muzero.envs.gym import layout
from muzero.envs.gym.failures import CONTRACTS, build_contract_error, build_env_error, raise_as_user_error
from muzero.envs.gym.layout import MASK_KEY
from muzero.envs.gym.make import make_gym_env
from muzero.envs.gym.metadata import CHANCE_OUTCOMES_KEY, PLAIN_PLANES_KEY, RETURN_BOUND_KEY
from muzero.envs.gym.settings import GymSettings
from muzero.errors import UserError

MASK_METHOD = "action_masks"

StepOutcome = tuple[float, bool, bool]  # reward, terminated, truncated


class Episode:
    """A gymnasium environment with a run's preprocessing. `Agent.new_episode` returns one.

    The constructor resets it. It never resets automatically after that.

    Attributes:
        env: The gymnasium environment.
        over: Whether the whole game has terminated or been truncated. A lost life does not count.
        score: The sum of the unclipped rewards so far. With two players, the first's rewards minus the second's.
        to_play: The player to move: 1 for whoever moved first, and 2 for the other.
        frames: The stacked observation, [spec.frames, *spec.frame_spec.shape], oldest frame first.
        legal_mask: The legal actions, bool [spec.actions].
        observation_and_info: The latest observation and info dict, as `env` returned them.
        raw_reward: The unclipped reward of the latest step.
        done_flags: The (terminated, truncated) of the latest step, as `env` returned them.
        discount: The discount of the latest step: 0 if it terminated, -1 if the turn passed, else `spec.discount`.
        lives: The latest info["lives"], or 0 if there is none.
        player_names: The values of info["to_play"] so far, in the order of their first moves.
        settings: The settings of the environment and its preprocessing.
        spec: The shapes and types of its observations and actions.
    """

    to_play: int
    lives: int

    def __init__(
        self,
        settings: GymSettings,
        render_mode: str | None = None,
        env: gymnasium.Env | None = None,
        trained_spec: EnvironmentSpec | None = None,
        seed: int | None = 0,
        options: dict | None = None,
    ) -> None:
        """Make or adopt an environment, reset it, and infer its spec.

        Args:
            settings: The environment's id and preprocessing.
            render_mode: The render mode of a newly made environment, if it supports that mode.
            env: An already preprocessed environment to use instead of making one.
            trained_spec: The spec of a trained network. Its input types are kept if the shapes match.
            seed: The seed of the first reset.
            options: The options of the first reset.
        """
        self.settings = settings
        self.env = make_gym_env(settings, render_mode) if env is None else env
        observation_space = self.env.observation_space
        action_field = _build_action_field(self.env.action_space, settings)
        action_count = math.prod(action_field.choices)
        if action_count > layout.MAX_ACTION_COMBINATIONS:
            hint = " Lower env.levels." if action_field.lows else ""
            raise UserError(f"{settings.id} has over 2^62 combinations of actions, which is the limit.{hint}")
        is_factored = action_field.lows or (
            action_field.shape and (settings.factored or action_count > layout.MAX_ENUMERATED_ACTIONS)
        )
        if not observation_space.is_np_flattenable:
            raise UserError(f"{settings.id} has the observations {observation_space}, which have no fixed size.")
        # A space with parts that `layout` cannot read is flattened by gymnasium.
        self._flattened_space = None if layout.has_only_basic_spaces(observation_space) else observation_space
        self.over = False
        self._has_mask_method = self.env.has_wrapper_attr(MASK_METHOD)
        with raise_as_user_error():
            observation, info = self._reset_env(seed, options)
            _, mask_source = self._find_mask(observation, info)
        inputs = self._build_input_specs(observation, 0 if is_factored else action_count, trained_spec)
        self.spec = EnvironmentSpec(
            inputs=inputs,
            actions=sum(action_field.choices) if is_factored else action_count,
            players=settings.players,
            discount=settings.discount if settings.players == 1 else 1.0,
            frames=settings.frames,
            max_abs_return=self.env.metadata.get(RETURN_BOUND_KEY),
            action=action_field,
            mask=mask_source,
            factors=action_field.choices if is_factored else (),
            outcomes=self.env.metadata.get(CHANCE_OUTCOMES_KEY, 0),
        )
        self._initialize_state(observation, info)

    @property
    def player_name(self) -> Hashable:
        """The player to move, as the environment names it in info["to_play"]."""
        return self.player_names[self.to_play - FIRST_PLAYER]

    def get_env_action(self, action: int) -> int | np.ndarray:
        """Return the argument of the environment's native `step` for the search's action index `action`."""
        return layout.to_env_action(self.spec.action, action)

    def reset(self, seed: int | None, options: dict | None = None) -> None:
        """Start a new episode. `seed` and `options` are passed to the environment's `reset`."""
        self._initialize_state(*self._reset_env(seed, options))

    def step(self, action: int, exact_action: object = None) -> StepOutcome:
        """Apply an action, and return the (reward, terminated, truncated) that training would learn from.

        That reward may be clipped, and a lost life may count as termination. Neither affects `score` or `over`.

        Args:
            action: An action index, such as `Analysis.action`. For a factored space it numbers a combination.
            exact_action: A native continuous action to apply instead, which need not be one of the levels.
        """
        settings = self.settings
        env_action = self.get_env_action(action) if exact_action is None else exact_action
        try:
            result = self.env.step(env_action)
            value_count = len(result)
        except Exception as error:
            raise build_env_error(settings, "step", error, env_action) from error
        if value_count != 5 or not isinstance(result[4], dict):
            cause = f"returned {value_count} values, the last a {type(result[-1]).__name__}"
            raise build_contract_error(settings, "step", cause)
        observation, env_reward, terminated, truncated, info = result
        previous_player = self.to_play
        self.raw_reward = self._parse_reward(env_reward)
        self.done_flags = bool(terminated), bool(truncated)
        self.score += self.raw_reward if previous_player == FIRST_PLAYER else -self.raw_reward
        self.over = any(self.done_flags)
        lives = info.get("lives", 0)
        # With two players, truncation is terminal: the score so far is the result.
        is_terminal = bool(
            terminated or (self.over and settings.players == 2) or (settings.life_loss and lives < self.lives)
        )
        self.lives = lives
        self._update_to_play(info)
        if is_terminal:
            self.discount = 0.0
        else:
            self.discount = self.spec.discount if self.to_play == previous_player else -1.0
        self._update_observation(observation, info, reset_stack=is_terminal)
        reward = float(np.sign(self.raw_reward)) if settings.clip_rewards else self.raw_reward
        return reward, is_terminal, self.over and not is_terminal

    def _build_input_specs(
        self, observation: object, action_count: int, trained_spec: EnvironmentSpec | None
    ) -> tuple[InputSpec, ...]:
        try:
            space = spaces.flatten_space(self._flattened_space) if self._flattened_space else self.env.observation_space
            has_plain_planes = self.env.metadata.get(PLAIN_PLANES_KEY, False)
            inputs = layout.build_input_specs(
                space, self._flatten_if_needed(observation), action_count, self.settings, has_plain_planes
            )
        except ValueError as error:
            raise self._build_observation_error(error) from error
        if trained_spec and _get_input_structure(trained_spec.inputs) == _get_input_structure(inputs):
            return trained_spec.inputs  # a trained network's types take precedence over this observation's
        return inputs

    def _reset_env(self, seed: int | None, options: dict | None) -> tuple[object, dict]:
        try:
            result = self.env.reset(seed=seed, options=options)
        except Exception as error:
            raise build_env_error(self.settings, "reset", error) from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UserError(f"{self.settings.id} gave no info in the result of reset(). {CONTRACTS['reset']}")
        return result

    def _initialize_state(self, observation: object, info: dict) -> None:
        self.score = 0.0
        self.over = False
        self.lives = info.get("lives", 0)
        self.discount = 0.0
        self.to_play = FIRST_PLAYER
        self.player_names: tuple[object, ...] = (self._read_player_name(info),)
        self._update_observation(observation, info, reset_stack=True)

    def _parse_reward(self, env_reward: object) -> float:
        try:
            reward = float(env_reward if isinstance(env_reward, float | int) else np.asarray(env_reward).item())
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.settings.id} gave a reward of {env_reward!r}, which is not one number.") from error
        if not abs(reward) < 1e30:
            raise UserError(f"{self.settings.id} gave a reward of {reward}, expected a magnitude below 1e30.")
        return reward

    def _read_player_name(self, info: dict) -> object:
        settings = self.settings
        if not (settings.format_features.has_variable_turns or settings.players == 2):
            return None
        name = info.get("to_play")
        if settings.players == 2 and not isinstance(name, int | np.integer | np.bool_):
            raise UserError(f'{settings.id} must name the mover in info["to_play"] as 0 or 1, and gave {name!r}.')
        return name

    def _update_to_play(self, info: dict) -> None:
        if self.over:
            return
        name = self._read_player_name(info)
        if name not in self.player_names:
            self._add_player(name)
        self.to_play = FIRST_PLAYER if name == self.player_names[0] else SECOND_PLAYER

    def _add_player(self, name: object) -> None:
        names = self.player_names = (*self.player_names, name)
        if len(names) > 2:
            raise UserError(
                f'{self.settings.id} has at least three players: info["to_play"] named {names}. '
                "At most two players are supported."
            )
        if len(names) > self.settings.players:
            raise UnexpectedPlayerError(
                f'{self.settings.id} named the movers {names} in info["to_play"], '
                f"and this run is for {self.settings.players}. For two players, add task=games."
            )
        if self.settings.players == 2 and 1 not in names:
            raise UserError(f'{self.settings.id} must call its movers 0 and 1 in info["to_play"], not {names}.')

    def _update_observation(self, observation: object, info: dict, reset_stack: bool) -> None:
        """Update `frames` and `legal_mask`. With `reset_stack`, the new frame fills the whole stack.

        The arrays are replaced and never modified, so snapshots can share them.
        """
        self.observation_and_info = observation, info
        try:
            frame = layout.encode_observation(self.spec, self._flatten_if_needed(observation), (), self.player_name)
        except ValueError as error:
            raise self._build_observation_error(error) from error
        if self.settings.frames == 1:
            self.frames: np.ndarray = frame[None]
        elif reset_stack:
            self.frames = frame[None].repeat(self.settings.frames, 0)
        else:
            self.frames = np.concatenate([self.frames[1:], frame[None]])

        mask, _ = self._find_mask(observation, info)
        if self.over and not any(np.any(np.asarray(part)) for part in layout.flatten_mask_parts(mask)):
            mask = None  # Reanalyse searches a final observation for its value, so it needs a legal action
        try:
            self.legal_mask = layout.build_legal_mask(self.spec, mask)
        except ValueError as error:
            raise self._build_mask_error(mask, str(error)) from error
        if mask is not None and not self.legal_mask.any():
            if not self.over:
                raise self._build_mask_error(mask, "until the episode ends, it must allow one action")
            # One part of a MultiDiscrete space has no legal value.
            self.legal_mask = layout.build_legal_mask(self.spec, None)

    def _flatten_if_needed(self, observation: object) -> object:
        return spaces.flatten(self._flattened_space, observation) if self._flattened_space else observation

    def _find_mask(self, observation: object, info: dict) -> tuple[np.ndarray | None, str]:
        """Return the environment's action mask, if it has one, and a description of its source."""
        if MASK_KEY in info:
            return info[MASK_KEY], f'info["{MASK_KEY}"]'
        if isinstance(observation, Mapping) and MASK_KEY in observation:
            return observation[MASK_KEY], f'observation["{MASK_KEY}"]'
        if self._has_mask_method:
            try:
                mask = None if self.over else self.env.get_wrapper_attr(MASK_METHOD)()
            except Exception as error:
                raise build_env_error(self.settings, MASK_METHOD, error) from error
            return mask, f"{MASK_METHOD}()"
        return None, ""

    def _build_mask_error(self, mask: object, cause: str) -> UserError:
        return UserError(f"{self.settings.id} gave the {MASK_KEY} {' '.join(str(mask).split())}: {cause}.")

    def _build_observation_error(self, error: ValueError) -> UserError:
        return UserError(f"{self.settings.id} gave an observation outside its observation_space: {error}.")


class UnexpectedPlayerError(UserError):
    """The turn has passed to a second player in a single-player run."""


def _get_input_structure(inputs: tuple[InputSpec, ...]) -> list[tuple[object, ...]]:
    """Return the shapes and fields of `inputs`, without their types."""
    return [(input_spec.shape, input_spec.fields) for input_spec in inputs]


def _build_action_field(space: spaces.Space, settings: GymSettings) -> FieldSpec:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        raise UserError(
            f"{settings.id} has the composite action space {space}. Dict and Tuple actions, such as a hybrid of "
            "discrete and continuous parts, are not supported. Convert them from one MultiDiscrete or Box space with "
            "a gymnasium.ActionWrapper."
        )
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box):
        raise UserError(
            f"{settings.id} has the actions {space}. Use a Discrete, MultiDiscrete, MultiBinary or Box space."
        )
    try:
        return layout.build_action_field(space, settings.levels, settings.action_range)
    except ValueError as error:
        raise UserError(f"{error}, the action space of {settings.id}.") from error
