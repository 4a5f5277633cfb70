"""Building a network from a config."""

import torch

from muzero.config import Config
from muzero.envs import EnvironmentSpec
from muzero.networks import Network
from muzero.networks.custom import install_custom_parts
from muzero.tasks import get_task


def build_network(settings: Config, spec: EnvironmentSpec) -> Network:
    """Build the network of `settings`, with any custom parts. Its weights depend on `seed`, not on the rank."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        network = get_task(settings).build_network(spec)
        install_custom_parts(network, settings.custom, spec)
        return network
