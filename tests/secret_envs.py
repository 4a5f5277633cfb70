"""An environment and a loss that work only with a made-up token."""

from typing import ClassVar

import gymnasium
import numpy as np
from torch import nn

from case_envs import OneStep

TOKEN = "made-up-7f3a9c51e2"


class Licensed(OneStep):
    """The method named by `fail_in` raises an exception that quotes `api_key`."""

    action_space = gymnasium.spaces.Discrete(3)
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, api_key, fail_in="", label="", render_mode=None):
        if api_key != TOKEN:
            raise ValueError("api_key is wrong")
        self.api_key, self.fail_in, self.render_mode = api_key, fail_in, render_mode

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)

    def check_licence(self, method):
        if method == self.fail_in:
            raise RuntimeError(f"the key {self.api_key} has expired")

    def reset(self, seed=None, options=None):
        self.check_licence("reset")
        return super().reset(seed=seed)

    def get_reward(self, action):
        self.check_licence("step")
        return action == self.case


class LicensedLoss(nn.Module):
    """A custom loss whose constructor needs the token."""

    def __init__(self, shapes, api_key):
        super().__init__()
        if api_key != TOKEN:
            raise ValueError("api_key is wrong")

    def forward(self, latents, batch):
        return latents.square().mean()


gymnasium.register("Licensed-v0", Licensed)
