"""Reanalyse: refreshing the targets of stored positions by searching them with the target network."""

from dataclasses import dataclass

import numpy as np
import torch

from muzero import rng
from muzero.agents import SearchAgent
from muzero.formats import Arrays
from muzero.replay import ReplayBuffer
from muzero.replay.reanalyse_selection import get_next_reanalyse_indices, sample_sequences
from muzero.search import SearchRoots
from muzero.settings import Settings, make_choice_field, make_range_field
from muzero.sources.data_source import Iteration


@dataclass(frozen=True)
class ReanalyseSettings(Settings):
    ratio: float = make_range_field(0.0, 0, 100)
    """Positions reanalysed for each position sampled. AlphaZero only re-evaluates them, with its network."""
    batch_size: int = make_range_field(256, 1)
    """Positions searched in one batch."""
    bootstrap: str = make_choice_field("search", "network", "prior")
    """What value targets bootstrap from: the new `search`'s Q under its improved policy; its Q under the `prior`, which
    noise does not bias upwards; or the target `network` alone. `control` uses `prior`."""
    run_length: int | None = make_range_field(None, 1, 10_000)
    """Sequence length: reanalyse sequences of this many steps from random positions, and sample the iteration's batches
    from those alone. By default Reanalyse sweeps through the replay buffer."""
    rewarded: float = make_range_field(0.0, 0, 1)
    """Where rewards are sparse, up to this fraction of the sequences [lead up to one](how-it-works.md#training)."""


class Reanalyser:
    """Searches stored positions again and writes the targets back, so that one search serves many samples.

    By default it sweeps the replay buffer cyclically. With `settings.run_length` it takes sequences from random
    positions instead, and the iteration's updates sample from those alone, so their targets are never stale.

    The buffer holds no simulator states, so an agent that plans with the rules refreshes only the bootstrap values.
    """

    def __init__(self, settings: ReanalyseSettings, agent: SearchAgent, rng_key: np.ndarray) -> None:
        self.settings = settings
        self.agent = agent
        self._rng_key = rng_key

    def fill_buffer(self, replay_buffer: ReplayBuffer, iteration: Iteration) -> None:
        """Reanalyse batches of positions until the iteration's quota is met or a stop is requested."""
        stats = iteration.stats
        start_seconds = iteration.get_elapsed_seconds()
        self.prepare_agent(replay_buffer)
        initial_costs = self.agent.get_cost_counters()
        quota = self.get_quota(replay_buffer, iteration.sample_count)
        while stats.counts["reanalysed"] < quota and not iteration.is_stop_requested():
            done_count = stats.counts["reanalysed"]
            count = self.reanalyse_batch(replay_buffer, quota - done_count, iteration.step, done_count)
            stats.counts.update(reanalysed=count, network_evaluations=0 if self.agent.uses_learned_model else count)
        stats.reanalyse_seconds += iteration.get_elapsed_seconds() - start_seconds
        stats.counts += self.agent.get_cost_counters() - initial_costs

    def state_dict(self) -> Arrays:
        """Return no arrays: the replay buffer holds the cursor and the cached hidden states."""
        return {}

    def load_state_dict(self, state: Arrays) -> None:
        pass

    def prepare_agent(self, replay_buffer: ReplayBuffer) -> None:
        """Allocate the agent's trees and model for searches from the positions in `replay_buffer`."""
        if self.agent.uses_learned_model and self.settings.ratio:
            self.agent.allocate_for_learned_model(replay_buffer.spec, self.settings.batch_size, replay_buffer)

    def get_quota(self, replay_buffer: ReplayBuffer, sample_count: int) -> int:
        """Return how many positions to reanalyse: `ratio` for each of `sample_count` samples, but none twice."""
        return min(round(self.settings.ratio * sample_count), replay_buffer.window_size)

    def reanalyse_batch(self, replay_buffer: ReplayBuffer, max_count: int, step: int, done_count: int = 0) -> int:
        """Refresh the targets of the next batch of positions, and return its size.

        Args:
            replay_buffer: Supplies the positions and receives their new targets.
            max_count: The upper bound on the size, beside `settings.batch_size`.
            step: The learner's step, from which the RNG keys are derived.
            done_count: The positions that this iteration has already reanalysed.
        """
        settings, agent = self.settings, self.agent
        count = min(max_count, settings.batch_size)
        if settings.run_length:
            generator = np.random.default_rng(rng.derive_keys(self._rng_key, step, done_count))
            indices = sample_sequences(replay_buffer, count, settings.run_length, generator, settings.rewarded)
        else:
            indices = get_next_reanalyse_indices(replay_buffer, count)
        frame_references, legal_mask = replay_buffer.get_observations(indices)
        if agent.uses_learned_model:
            self.prepare_agent(replay_buffer)
            search_keys = rng.derive_keys(self._rng_key, step, indices)
            result = agent.run_search(SearchRoots(frame_references, legal_mask), search_keys)
            # The improved policy favours whichever Q is overestimated. The prior is independent of that noise.
            value = (result.prior * result.q).sum(1) if settings.bootstrap == "prior" else result.value
            bootstrap_value = result.raw_value if settings.bootstrap == "network" else value
            replay_buffer.update_targets(indices, bootstrap_value, policy=result.policy, value=value)
        else:
            bootstrap_value = agent.network.predict_value(replay_buffer.read_frames(frame_references))
            replay_buffer.update_targets(indices, bootstrap_value)
        if not done_count:
            replay_buffer.reanalysed_cache.clear()
        if settings.run_length:
            hidden_states = agent.get_root_hidden_states(count) if agent.uses_learned_model else torch.empty(count, 0)
            replay_buffer.reanalysed_cache.add_rows(indices % replay_buffer.settings.capacity, hidden_states)
        return count
