"""The files of an AlphaGo run, and the agents that are loaded from them."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from muzero.agents import BaseAgent
from muzero.baselines.alphago.agents import AlphaGoAgent, AlphaGoNetworks, PolicyAgent
from muzero.baselines.alphago.dataset import PositionDataset
from muzero.baselines.alphago.learning import create_network
from muzero.baselines.alphago.settings import AlphaGoSettings
from muzero.envs.go import GoSettings
from muzero.errors import UserError
from muzero.formats import POSITION_DATASET_FIELD_NAMES, Arrays, rename_from_stored, rename_to_stored
from muzero.inference import FrozenNetwork
from muzero.networks import Network
from muzero.networks.weights import import_weights
from muzero.runtime.run_directory import RunDirectory
from muzero.storage import expand_user_path, load_arrays, save_arrays


@dataclass(frozen=True)
class AlphaGoRun:
    """An AlphaGo run's settings, and the networks and datasets in its run directory."""

    directory: RunDirectory
    settings: AlphaGoSettings

    @property
    def path(self) -> Path:
        return self.directory.path

    @property
    def env_config(self) -> GoSettings:
        return GoSettings(self.settings.size, self.settings.komi)

    @property
    def init_run_path(self) -> Path | None:
        """The run whose policy initialises the policy stage. None if `policy.init` is unset or the stage has begun."""
        init_path = self.settings.policy.init
        return expand_user_path(init_path) if init_path and not self.has_file("policy-checkpoint") else None

    def get_file_path(self, name: str) -> Path:
        """Return the path of the array file `name`.

        A stage's final weights have the stage's name. Its intermediate files start with that name and a hyphen.
        """
        return self.path / f"{name}.safetensors"

    def has_file(self, name: str) -> bool:
        """Return whether the array file `name` exists. For a stage's name, that is whether the stage has finished."""
        return self.get_file_path(name).exists()

    def read_arrays(self, name: str) -> Arrays:
        """Return the arrays in the file `name`, or raise a `UserError` that says how to produce it."""
        if not self.has_file(name):
            command = f"muzero alphago run.dir={shlex.quote(str(self.path))}"
            raise UserError(f"{self.path} needs the stage '{name}' first: `{command}`.")
        return load_arrays(self.get_file_path(name))[0]

    def load_network(self, name: str) -> Network:
        """Return a policy or value network with the weights in the file `name`."""
        network = create_network(self.settings)
        try:
            import_weights(network, self.read_arrays(name))
        except RuntimeError as error:
            raise UserError(
                f"the weights in {self.get_file_path(name)} do not match the network keys in "
                f"{self.directory.config_path}. Was that file edited?"
            ) from error
        return network

    def create_initial_policy(self) -> Network:
        """Return the network that the policy stage starts from: the policy of `policy.init`, or a new one."""
        if not self.init_run_path:
            return create_network(self.settings)
        init_directory = replace(self.directory, path=self.init_run_path)
        return AlphaGoRun(init_directory, self.settings).load_network("policy")

    def load_dataset(self, name: str) -> PositionDataset:
        """Return the dataset in the file `name`."""
        return PositionDataset(**rename_from_stored(self.read_arrays(name), POSITION_DATASET_FIELD_NAMES))

    def save_dataset(self, name: str, dataset: PositionDataset) -> None:
        """Write `dataset` to the file `name`."""
        save_arrays(self.get_file_path(name), rename_to_stored(dataset._asdict(), POSITION_DATASET_FIELD_NAMES))

    def load_agent(
        self, variant: str, num_simulations: int | None, num_threads: int, device: torch.device, precision: str
    ) -> BaseAgent:
        """Return one of the run's agents.

        Args:
            variant: What follows the @ in the agent's name. It is empty for the full search, `lambda=W` for the search
                with rollout weight W, and `policy` or `reinforce` for that network without search.
            num_simulations: Simulations per move, or None for `search.simulations`.
            num_threads: The number of search threads.
            device: The device of the networks.
            precision: The inference precision of the networks.
        """

        def load_frozen_network(name: str) -> FrozenNetwork:
            return FrozenNetwork(self.load_network(name), device, precision)

        if variant in ("policy", "reinforce"):
            return PolicyAgent(load_frozen_network(variant), self.env_config)
        search = replace(self.settings.search, simulations=num_simulations or self.settings.search.simulations)
        if variant:
            try:
                search = replace(search, rollout_weight=float(variant.partition("lambda=")[2]))
            except ValueError as error:
                raise UserError(
                    f"the variant of an AlphaGo run must be @policy, @reinforce or @lambda=W, got @{variant}."
                ) from error
        value_network = load_frozen_network("value") if search.rollout_weight < 1 else None
        exp_rollout_weights = None
        if search.rollout_weight:
            exp_rollout_weights = np.exp(self.read_arrays("rollout")["weights"].clip(-15, 15))
        networks = AlphaGoNetworks(load_frozen_network("policy"), value_network, exp_rollout_weights)
        return AlphaGoAgent(networks, search, self.env_config, num_threads)
