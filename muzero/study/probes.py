"""Measures the errors of a learned model against real games, as a function of the unroll depth."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from muzero import rng
from muzero.agents import BaseAgent
from muzero.arena.match import make_env_with_openings
from muzero.build.agents import AgentOptions, build_search_agent
from muzero.build.model_files import LoadedModel
from muzero.envs import VectorEnv
from muzero.envs.go import Go
from muzero.networks import Network

_GAME_COUNT = 32
_MAX_GAME_LENGTH = 256  # moves
_MAX_SIMULATIONS = 32
_MIN_PROBE_DEPTH = 10
_PROBE_NAMES = "value_error", "policy_divergence", "illegal_probability", "reward_error"


class ProbeTrajectory(NamedTuple):
    """A held-out game of n moves."""

    observation: Tensor  # [n + 1, ...]
    legal_action_mask: Tensor  # [n + 1, actions]
    action: Tensor  # [n]
    reward: Tensor  # [n]
    discount: Tensor  # [n]
    terminated: bool
    boards: np.ndarray  # [n + 1, size, size], for Go only
    to_play: np.ndarray  # [n + 1], used for Go only


def get_probe_depth(model: LoadedModel) -> int:
    """Return the largest unroll depth that is probed, which is at least twice the depth used in training."""
    return max(_MIN_PROBE_DEPTH, 2 * model.settings.unroll_steps)


def play_held_out_games(model: LoadedModel) -> list[ProbeTrajectory]:
    """Play new games with self-play's search and exploration noise, from RNG keys that training never uses."""
    settings = model.settings
    rng_keys = rng.derive_keys(settings.seed, rng.PROBING, np.arange(_GAME_COUNT))
    agent = build_search_agent(model, AgentOptions(min(settings.search.simulations, _MAX_SIMULATIONS)))
    agent.explore = True
    if settings.task == "go":
        opening_moves = settings.selfplay.opening
    else:
        opening_moves = 0
        rng_keys = rng_keys[: _GAME_COUNT // 4]  # episodes of other tasks can be much longer
    with closing(make_env_with_openings(model.task.env_config, rng_keys, opening_moves)) as env:
        return _record_trajectories(agent, env, rng_keys)


def _record_trajectories(agent: BaseAgent, env: VectorEnv, rng_keys: np.ndarray) -> list[ProbeTrajectory]:
    def read_state(env_index: np.integer) -> tuple[object, ...]:
        observation, legal_action_mask = env.get_observations(np.array([env_index]))
        board = env.get_board(int(env_index)) if isinstance(env, Go) else 0
        return observation[0], legal_action_mask[0], board, env.to_play[env_index]

    env_indices = np.arange(len(env))
    terminated = np.zeros(len(env), bool)
    states = [[read_state(env_index)] for env_index in env_indices]
    transitions: list[list[tuple[int, float, float]]] = [[] for _ in env_indices]
    for move_index in range(_MAX_GAME_LENGTH):
        actions = agent.act(env, env_indices, rng.derive_keys(rng_keys[env_indices], 2**32 + move_index)).action
        step = env.step(actions, env_indices)
        for env_index, action, reward, discount in zip(env_indices, actions, step.reward, step.discount, strict=True):
            states[env_index].append(read_state(env_index))
            transitions[env_index].append((action, reward, discount))
        terminated[env_indices] = step.terminated
        env_indices = env_indices[~step.terminated & ~step.truncated]
        if not len(env_indices):
            break
    return list(map(_stack_trajectory, states, transitions, terminated.tolist()))


def _stack_trajectory(
    states: Sequence[tuple[object, ...]], transitions: Sequence[tuple[int, float, float]], terminated: bool
) -> ProbeTrajectory:
    observation, legal_action_mask, boards, to_play = map(np.array, zip(*states, strict=True))
    action, reward, discount = (torch.from_numpy(np.array(column)) for column in zip(*transitions, strict=True))
    inputs = torch.from_numpy(observation), torch.from_numpy(legal_action_mask)
    return ProbeTrajectory(*inputs, action, reward, discount, terminated, boards, to_play)


def unroll_hidden_states(network: Network, trajectory: ProbeTrajectory, max_depth: int) -> Iterator[Tensor]:
    """For each depth k from 0 to `max_depth`, yield the hidden states of positions k to n, as [n + 1 - k, ...].

    Each hidden state is unrolled from the observation k moves earlier, along the actions of `trajectory`.
    """
    encoded_states = network.representation(trajectory.observation)
    hidden_state = encoded_states
    yield hidden_state
    for depth in range(1, min(max_depth, len(trajectory.action)) + 1):
        hidden_state = network.apply_dynamics(hidden_state[:-1], trajectory.action[depth - 1 :])
        if network.chance is not None:  # apply the chance codes of the outcomes that occurred
            next_states = encoded_states[depth:].clone()
            discount = trajectory.discount[depth - 1 :]
            next_states[discount == 0] = 0
            reward = network.value_support.normalize_value(trajectory.reward[depth - 1 :])
            codes = network.chance.encode_transition(hidden_state, next_states, reward, discount)
            hidden_state = network.apply_dynamics(hidden_state, network.action_count + codes.argmax(1))
        yield hidden_state


@torch.no_grad()
def measure_unroll_errors(model: LoadedModel, trajectories: Sequence[ProbeTrajectory]) -> dict[str, list[float | None]]:
    """Return the mean of each probe at each unroll depth, or None at a depth without samples.

    The value and the policy are compared with the network's own predictions for the same position at depth 0.
    """
    network, reward_head = model.network, model.network.reward_head
    max_depth = get_probe_depth(model)
    errors: defaultdict[tuple[str, int], list[Tensor]] = defaultdict(list)
    for trajectory in trajectories:
        end = -1 if trajectory.terminated else None  # a terminal position is never searched
        memory = torch.zeros(len(trajectory.observation), reward_head.memory_size if reward_head else 0)
        for depth, hidden_state in enumerate(unroll_hidden_states(network, trajectory, max_depth)):
            logits, value = network.predict_policy_value(hidden_state)
            legal_action_mask = trajectory.legal_action_mask[depth:]
            log_policy = logits.masked_fill(~legal_action_mask, -1e9).log_softmax(1)
            if depth == 0:
                target_log_policy, target_value = log_policy, value
            divergence = (target_log_policy[depth:].exp() * (target_log_policy[depth:] - log_policy)).sum(1)
            errors["value_error", depth].append((value - target_value[depth:]).abs()[:end])
            errors["policy_divergence", depth].append(divergence[:end])
            errors["illegal_probability", depth].append((logits.softmax(1) * ~legal_action_mask).sum(1)[:end])
            if depth > 0 and reward_head:
                reward, _, memory = reward_head.predict_reward(hidden_state, memory[:-1], network.value_support)
                errors["reward_error", depth].append((reward - trajectory.reward[depth - 1 :]).abs())
            elif depth > 0 and trajectory.terminated:
                # Go's only reward is the result, which the model represents as the value of the terminal position.
                errors["reward_error", depth].append((-value[-1:] - trajectory.reward[-1:]).abs())
    return {name: [_compute_mean(errors[name, depth]) for depth in range(max_depth + 1)] for name in _PROBE_NAMES}


def _compute_mean(tensors: list[Tensor]) -> float | None:
    return torch.cat(tensors).mean().item() if sum(map(len, tensors)) else None
