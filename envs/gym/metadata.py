"""The keys of `gymnasium.Env.metadata` through which an environment or adapter declares its properties."""

# bool: images are channels-last however many channels they have, and all channels share one normalisation.
PLAIN_PLANES_KEY = "muzero.plain_planes"
# float or None: a bound on the magnitude of returns.
RETURN_BOUND_KEY = "muzero.return_bound"
# int: the maximum number of outcomes of a chance node, if snapshots expose them.
CHANCE_OUTCOMES_KEY = "muzero.outcomes"
# bool: the reward is that of the player who has just moved, so the check for a fixed side is skipped.
REWARD_TO_MOVER_KEY = "muzero.reward_to_mover"
# float: the probability that an evaluation replaces the agent's action with a random one.
EVALUATION_EPSILON_KEY = "muzero.evaluation_epsilon"
# bool: episodes count as distinct only if their rewards or the intervals between them differ.
DISTINCT_BY_REWARDS_KEY = "muzero.distinct_by_rewards"
# float: the steps per second at which to show an episode. It overrides "render_fps", which ignores frame skipping.
FRAME_RATE_KEY = "muzero.frame_rate"
