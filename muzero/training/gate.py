"""AlphaGo Zero's gating: self-play uses the best weights so far, until newer ones win a match against them."""

import copy
from collections.abc import Callable

import numpy as np
import torch

from muzero import rng
from muzero.agents import SearchAgent
from muzero.arena import compute_match_score, play_match
from muzero.envs import EnvConfig
from muzero.networks import Network
from muzero.sources import MetricAccumulator, SelfPlaySettings
from muzero.training.distributed import Communicator, play_distributed

_OPENING_MOVE_COUNT = 2  # random moves at the start of each game of a gating match


class NetworkGate(torch.nn.Module):
    """Holds the best network so far. It is a submodule of the learner, so every checkpoint contains it."""

    judged_at: torch.Tensor  # the learner's step at the last gating match

    def __init__(
        self, settings: SelfPlaySettings, network: Network, build_agent: Callable[[], SearchAgent], seed: int
    ) -> None:
        super().__init__()
        self.best = copy.deepcopy(network).requires_grad_(False)
        self.register_buffer("judged_at", torch.zeros((), dtype=torch.int64))
        self._settings = settings
        self._seed = seed
        # Every match reuses these: on a GPU, freeing their CUDA graphs can invalidate those of self-play.
        self._agents = build_agent(), build_agent()

    def select_network(
        self,
        candidate: Network,
        step: int,
        env_config: EnvConfig,
        communicator: Communicator,
        metrics: MetricAccumulator,
    ) -> Network:
        """Return the network for self-play, after a match against `candidate` if one is due at the learner's `step`.

        All ranks call this at the start of an iteration. A stop signal postpones the match until the resume.
        """
        if step == 0:
            self.best.load_state_dict(candidate.state_dict())
        if step - int(self.judged_at) < self._settings.gate_steps:
            return self.best
        candidate_agent, best_agent = self._agents
        candidate_agent.network.load_weights(candidate)
        best_agent.network.load_weights(self.best)
        rng_key = rng.derive_keys(self._seed, rng.GATE, step)
        games = play_distributed(
            communicator,
            self._settings.gate_games,
            lambda game_indices, check_stop: play_match(
                candidate_agent, best_agent, env_config, game_indices, rng_key, _OPENING_MOVE_COUNT, None, check_stop
            ),
        )
        if games is None:
            communicator.synchronize_stop_request()
            return self.best
        score_rate = compute_match_score(games).score_rate
        has_passed = score_rate > (self._settings.gate or 0)
        if has_passed:
            self.best.load_state_dict(candidate.state_dict())
        self.judged_at.fill_(step)
        metrics.add_values("gate/score", np.array([score_rate]))
        metrics.add_values("gate/passed", np.array([has_passed]))
        return self.best
