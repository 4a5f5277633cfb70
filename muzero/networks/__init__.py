"""The MuZero network, and the modules from which tasks build it."""

from muzero.networks.network import Network, PredictionOutput, Representation, RewardOutput
from muzero.networks.settings import NetworkSettings

__all__ = ["Network", "NetworkSettings", "PredictionOutput", "Representation", "RewardOutput"]
