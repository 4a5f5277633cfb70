"""Self-play as a data source: how many steps the actor takes in an iteration."""

import math

from muzero.formats import Arrays
from muzero.replay import ReplayBuffer
from muzero.sources.actor import Actor
from muzero.sources.data_source import Iteration


class SelfPlaySource:
    """Steps `actor` until it has supplied the `fraction` of an iteration's positions that is not offline data."""

    def __init__(self, actor: Actor, fraction: float = 1.0) -> None:
        self.actor = actor
        self._fraction = fraction

    def fill_buffer(self, replay_buffer: ReplayBuffer, iteration: Iteration) -> None:
        """Step the actor until the iteration has its positions, a budget is spent or a stop is requested."""
        actor, stats = self.actor, iteration.stats
        initial_costs = actor.agent.get_cost_counters()
        remaining_env_steps = iteration.max_env_steps
        while remaining_env_steps and self._needs_step(replay_buffer, iteration):
            if iteration.is_stop_requested():
                break
            env_count = min(actor.settings.games, remaining_env_steps)
            self._step_actor(env_count, replay_buffer, iteration)
            remaining_env_steps -= env_count
        else:
            actor.clear_search_trees()  # the weights are about to change
        stats.selfplay_seconds += iteration.get_elapsed_seconds()
        stats.counts += actor.agent.get_cost_counters() - initial_costs

    def _step_actor(self, env_count: int, replay_buffer: ReplayBuffer, iteration: Iteration) -> None:
        actor, stats = self.actor, iteration.stats
        start_seconds = iteration.get_elapsed_seconds()
        is_warmup = self._lacks_warmup_positions(replay_buffer) and stats.warmup_seconds < iteration.max_warmup_seconds
        simulation_count = 0 if actor.uses_random_actions else actor.agent.num_simulations
        finished_count = actor.step_envs(replay_buffer, stats.metrics, env_count)
        stats.counts.update(games=finished_count, env_steps=env_count, simulations=env_count * simulation_count)
        stats.selfplay_step_count += 1
        if is_warmup:
            stats.warmup_seconds += iteration.get_elapsed_seconds() - start_seconds
            iteration.show_warmup(len(replay_buffer), replay_buffer.settings.warmup)

    def _lacks_warmup_positions(self, replay_buffer: ReplayBuffer) -> bool:
        return self._fraction > 0 and len(replay_buffer) < replay_buffer.settings.warmup

    def _needs_step(self, replay_buffer: ReplayBuffer, iteration: Iteration) -> bool:
        """Return whether to step again. A time budget ends the warm-up or iteration, unless the buffer is empty."""
        if not len(replay_buffer):
            return True
        if iteration.get_elapsed_seconds() >= iteration.max_seconds:
            return False
        if self._lacks_warmup_positions(replay_buffer):
            if iteration.stats.warmup_seconds < iteration.max_warmup_seconds:
                return True
            if iteration.step == 0:
                return False
        step_count = iteration.position_count // self.actor.settings.games
        return iteration.stats.selfplay_step_count < math.ceil(step_count * self._fraction)

    def state_dict(self) -> Arrays:
        return self.actor.state_dict()

    def load_state_dict(self, state: Arrays) -> None:
        self.actor.load_state_dict(state)
