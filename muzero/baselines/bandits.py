"""Multi-armed bandits: exploration against exploitation, without a search tree."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from muzero.errors import UserError

_DEFAULT_PARAMETERS = {"greedy": 0.0, "epsilon": 0.1, "decaying": 50.0, "ucb": 2.0}


@dataclass(frozen=True)
class Testbed:
    """Independent bandit problems. Each run samples its arms' means from N(0, 1), and a reward from N(mean, 1)."""

    arm_count: int = 10
    run_count: int = 2000
    step_count: int = 1000
    drift: float = 0.0  # the standard deviation of each mean's random walk, per step
    seed: int = 0


class BanditMethod(NamedTuple):
    """An action selection rule, and the step size of its value estimates."""

    kind: str  # greedy, epsilon, decaying or ucb
    parameter: float  # the E or C of `parse`
    step_size: float | None  # None for sample averages

    @classmethod
    def parse(cls, text: str) -> "BanditMethod":
        """Parse `greedy`, `epsilon:E`, `decaying:C` or `ucb:C`, with an optional `@STEP` for a constant step size."""
        number = r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"
        match = re.fullmatch(f"(greedy(?!:)|epsilon|decaying|ucb)(?::{number})?(?:@{number})?", text.lower())
        if not match:
            raise UserError(
                f"a method must be greedy, epsilon:E, decaying:C or ucb:C, with or without @STEP, got '{text}'."
            )
        kind = match[1]
        parameter = float(match[2] or _DEFAULT_PARAMETERS[kind])
        step_size = float(match[3]) if match[3] else None
        if kind == "epsilon" and parameter > 1:
            raise UserError(f"epsilon must be from 0 to 1, got {parameter:g} in '{text}'.")
        if step_size is not None and not 0 < step_size <= 1:
            raise UserError(f"the step size must be above 0 and at most 1, got {step_size:g} in '{text}'.")
        return cls(kind, parameter, step_size)

    def __str__(self) -> str:
        text = self.kind
        if self.kind != "greedy":
            text += f":{self.parameter:g}"
        if self.step_size:
            text += f"@{self.step_size:g}"
        return text

    def get_epsilon(self, step: int) -> float:
        """Return the probability of a uniformly random arm at `step`, which counts from 0."""
        if self.kind == "epsilon":
            return self.parameter
        if self.kind == "decaying":
            return self.parameter / (self.parameter + step + 1)
        return 0


class BanditCurves(NamedTuple):
    """Means over the runs, each of shape [steps]."""

    reward: np.ndarray
    optimal_fraction: np.ndarray  # of the runs that pulled the arm with the highest mean
    regret: np.ndarray  # cumulative, against always pulling that arm


def simulate_bandit(method: BanditMethod, testbed: Testbed) -> BanditCurves:
    """Return the learning curves of `method`. For a given `testbed`, every method gets the same arms and noise."""
    env_generator, agent_generator = np.random.default_rng(testbed.seed).spawn(2)
    means = env_generator.normal(size=(testbed.run_count, testbed.arm_count))
    best_means = means.max(1)
    run_indices = np.arange(testbed.run_count)
    estimates = np.zeros_like(means)
    pull_counts = np.zeros_like(means)
    curves = np.empty((3, testbed.step_count))
    for step in range(testbed.step_count):
        scores = estimates
        if method.kind == "ucb" and step:
            scores = estimates + method.parameter * np.sqrt(np.log(step + 1) / np.maximum(pull_counts, 1))
            if step < testbed.arm_count:
                scores = np.where(pull_counts, scores, np.inf)
        is_exploring = agent_generator.random(testbed.run_count) < method.get_epsilon(step)
        random_arms = agent_generator.integers(testbed.arm_count, size=testbed.run_count)
        # The arms are in random order, so breaking ties by the lowest index is unbiased.
        arms = np.where(is_exploring, random_arms, scores.argmax(1))
        pulled_means = means[run_indices, arms]
        rewards = pulled_means + env_generator.normal(size=testbed.run_count)
        pull_counts[run_indices, arms] += 1
        step_size = method.step_size or 1 / pull_counts[run_indices, arms]
        estimates[run_indices, arms] += (rewards - estimates[run_indices, arms]) * step_size
        curves[:, step] = rewards.mean(), (pulled_means == best_means).mean(), (best_means - pulled_means).mean()
        if testbed.drift:
            means += env_generator.normal(0, testbed.drift, means.shape)
            best_means = means.max(1)
    return BanditCurves(curves[0], curves[1], curves[2].cumsum())
