"""Tiny environments with known answers, written as users write theirs."""

import os
import random
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces


class Chain(gym.Env):
    """Actions are 5 and 6. First, 5 ends with 0.25 and 6 goes on; then 5 ends with 0, and 6 with 0 or 4 by a coin."""

    observation_space = spaces.Discrete(2, start=3)
    action_space = spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 3
        return self.state, {}

    def step(self, action):
        assert action in (5, 6)
        if self.state == 3:
            self.state = 4
            return 4, 0.25 * (action == 5), action == 5, False, {}
        return 4, 4.0 * (action == 6) * self.np_random.integers(2), True, False, {}


class Endless(gym.Env):
    """Pays 1 on every step and never ends. From its `after`th step on, the `spoil`ed part is `value`."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, spoil=None, after=0, value="nan"):
        self.spoil, self.steps_left, self.value = spoil, after, float(value)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps_left -= 1
        outcome = {"observation": 0.0, "reward": 1.0} | ({self.spoil: self.value} if self.steps_left < 0 else {})
        return np.float32([outcome["observation"]]), outcome["reward"], False, False, {}


class Untidy(gym.Env):
    """Has a Dict observation that it changes in place, and draws on every global generator.

    While the file named by GATE exists, it waits at its 400th step, so that a test can catch it in mid-run.
    """

    observation_space = spaces.Dict(
        place=spaces.Box(-5, 5, (2, 2), np.float64), mood=spaces.Tuple((spaces.Discrete(3), spaces.Discrete(2)))
    )
    action_space = spaces.Discrete(3)

    def __init__(self):
        self.bonus, self.place, self.steps = np.random.rand(), np.zeros((2, 2)), 0

    def observe(self):
        self.place[:] = np.random.rand(2, 2)
        return {"place": self.place, "mood": (random.randrange(3), int(torch.randint(2, ())))}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        while self.steps == 400 and Path(os.environ.get("GATE", "no gate")).exists():
            time.sleep(0.02)
        return self.observe(), self.bonus + action * random.random(), random.random() < 0.15, False, {}


for env in (Chain, Endless, Untidy):
    gym.register(f"{env.__name__}-v0", env)
