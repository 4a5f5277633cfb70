"""Environments behind one protocol, `VectorEnv`. This package does not depend on networks or search."""

from muzero.envs.action_space import ActionSpace
from muzero.envs.protocol import (
    FIRST_PLAYER,
    SECOND_PLAYER,
    SINGLE_ENV,
    EnvConfig,
    Snapshots,
    StepResult,
    StochasticSnapshots,
    VectorEnv,
)
from muzero.envs.spec import EnvironmentSpec, FieldSpec, InputSpec

__all__ = [
    "FIRST_PLAYER",
    "SECOND_PLAYER",
    "SINGLE_ENV",
    "ActionSpace",
    "EnvConfig",
    "EnvironmentSpec",
    "FieldSpec",
    "InputSpec",
    "Snapshots",
    "StepResult",
    "StochasticSnapshots",
    "VectorEnv",
]
