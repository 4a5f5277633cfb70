"""Environments whose every observation and reward is known."""

import os
import threading

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes its seed and step count, with reward 3 per step. Even seeds end after 1 step and odd ones after 100."""

    action_space = spaces.Discrete(3, start=5)
    observation_space = spaces.Box(0, np.inf, (2,))
    steps_taken = 0  # by all instances

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seed_id, self.step_count = seed % 1000, 0
        return self.get_observation(), {"action_mask": self.get_mask()}

    def get_observation(self):
        return np.array([self.seed_id, self.step_count], np.float32)

    def get_mask(self):
        return (np.arange(3) != self.step_count % 3).astype(np.int8)

    def step(self, action):
        assert self.get_mask()[action - 5]
        Counter.steps_taken += 1
        self.step_count += 1
        return (
            self.get_observation(),
            3.0,
            self.step_count == (100 if self.seed_id % 2 else 1),
            False,
            {"action_mask": self.get_mask()},
        )


class Resets(Counter):
    """Its pickled copy is a new episode instead of the current state."""

    def __init__(self):
        self.seed_id, self.step_count = 1, 0

    def __reduce__(self):
        return Resets, ()


class Locked(Counter):
    """It cannot be pickled."""

    def __init__(self):
        self.lock = threading.Lock()


class Unseeded(Counter):
    """It ignores the seed, so its episodes cannot be replayed."""

    reset_count = 0
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)

    def reset(self, seed=None, options=None):
        Unseeded.reset_count += 1
        return super().reset(seed=2 * Unseeded.reset_count + 1)


class Tape(Counter):
    """Truncates itself after 3 steps, and fails if it is stepped again."""

    def step(self, action):
        assert self.step_count < 3
        observation, reward, _, _, info = super().step(action)
        return observation, reward, False, self.step_count == 3, info


class Breaks(Counter):
    """Raises at the step given by the environment variable BREAK_AT."""

    def step(self, action):
        if Counter.steps_taken == int(os.environ.get("BREAK_AT", -1)):
            raise OverflowError("the environment broke")
        return super().step(action)


class Old(Counter):
    """Its `reset` has the signature of the old gym API."""

    def reset(self):
        return np.zeros(2)


class Coin(gymnasium.Env):
    """Rewards the action that matches a coin toss."""

    action_space = observation_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        print("an environment may print")
        return 0, {}

    def step(self, action):
        toss = int(self.np_random.integers(2))
        return toss, float(toss == action), False, False, {}


class Shows(gymnasium.Env):
    """Random observations from any space."""

    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), -1.0, False, False, {}


SPACES = {
    "Discrete": spaces.Discrete(5, start=2),
    "Mixed": spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-1, 1, (2,), np.float64)),
    "Grey": spaces.Box(0, 255, (30, 21), np.uint8),
    "PlanesFirst": spaces.Box(0, 1, (3, 12, 12)),
    "Board": spaces.Box(-1, 1, (3, 3), np.int8),
    "Bytes": spaces.Box(0, 255, (7,), np.uint8),
    "Scalar": spaces.Box(0, 1, ()),
}

for env_class in (Counter, Resets, Locked, Unseeded, Tape, Breaks, Old, Coin):
    gymnasium.register(f"{env_class.__name__}-v0", env_class)
for name, space in SPACES.items():
    gymnasium.register(f"{name}-v0", Shows, kwargs={"space": space})


class Chips(gymnasium.Env):
    """Two players take one or two of some chips. Taking two earns another move, and whoever takes the last wins."""

    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012
    observation_space, action_space = spaces.Discrete(10), spaces.Discrete(2, start=1)

    def __init__(self, render_mode=None, names=(0, 1), chips=7):
        self.render_mode, self.names, self.chips = render_mode, names, chips

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.chip_count, self.mover = self.chips, int(self.np_random.integers(2))
        return self.chip_count, {"to_play": self.names[self.mover]}

    def action_masks(self):
        return [True, self.chip_count > 2]

    def step(self, action):
        assert self.action_masks()[action - 1]
        self.chip_count, self.mover = self.chip_count - action, self.mover if action == 2 else 1 - self.mover
        return (
            self.chip_count,
            float(not self.chip_count),
            not self.chip_count,
            False,
            {"to_play": self.names[self.mover]},
        )

    def render(self):
        return "o" * self.chip_count


class Picture(gymnasium.Env):
    """Rewards the index of the bright half of an image, or of the other half if `swap` is offset by 1e-9."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(image=spaces.Box(0, 255, (12, 12, 3), np.uint8), swap=spaces.Box(5, 6, (1,), float))

    def sample_observation(self):
        self.half, self.swap = self.np_random.integers(2, size=2)
        image = np.zeros((12, 12, 3), np.uint8)
        image[6 * self.half :][:6] = 200
        return {"image": image, "swap": np.array([5 + 1e-9 * self.swap])}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.sample_observation(), {}

    def step(self, action):
        reward = float(action == self.half ^ self.swap)
        return self.sample_observation(), reward, True, False, {}


class Inflation(gymnasium.Env):
    """Rewards the action that equals a bit. Rewards grow by `factor` once all instances have taken 3,000 steps."""

    action_space = observation_space = spaces.Discrete(2)
    steps_taken = 0

    def __init__(self, factor=1000):
        self.factor = factor

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.bit, {}

    def step(self, action):
        Inflation.steps_taken += 1
        return 0, (1 if action == self.bit else 0.5) * self.factor ** (self.steps_taken > 3000), True, False, {}


class Outside(Coin):
    """Its first observation is outside the bounds of its space."""

    observation_space = spaces.Box(0, 1, (2,))

    def reset(self, seed=None, options=None):
        return np.array([0.5, 7]), {}


class Misshapen(Outside):
    """Its first observation has a different shape from its space."""

    observation_space = spaces.Box(0, 9, (3,))


class Spaceless(gymnasium.Env):
    """It has no observation_space."""

    action_space = spaces.Discrete(2)


for env_class in (Chips, Picture, Inflation, Outside, Misshapen, Spaceless):
    gymnasium.register(f"{env_class.__name__}-v0", env_class)


class Reporting(gymnasium.Env):
    """It never terminates, and has both scalars and other values in its info."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        info = {
            "is_success": np.bool_(self.step_count == 3),
            "t": self.step_count,
            "word": "a",
            "nan": np.nan,
            "row": np.ones(2),
        }
        return 1, float(action), False, False, info


gymnasium.register("Reporting-v0", Reporting)


class Screenless(Reporting):
    """It declares a render mode, but `render` raises."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        raise RuntimeError("no\nscreen")


gymnasium.register("Screenless-v0", Screenless)
