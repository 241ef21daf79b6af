"""Tiny tasks about risk. Train on them as `--env-id benchmark.envs:Monopoly-v0` or `benchmark.envs:Shortcuts-v0`."""

from typing import Any

import gymnasium as gym

from benchmark.tabular import Table

# One step. Action 0 rolls the dice, for a mean of 138.9 that never occurs. Action 1 takes a sure 100.
MONOPOLY: Table = {0: {0: [(1 / 36, 0, -2000, True), (35 / 36, 0, 200, True)], 1: [(1, 0, 100, True)]}}

# A journey of five legs. On each, action 0 is a shortcut that costs 1, or one time in ten 20. Action 1 costs a sure 4.
SHORTCUTS: Table = {
    leg: {0: [(0.9, after, -1, leg == 4), (0.1, after, -20, leg == 4)], 1: [(1, after, -4, leg == 4)]}
    for leg, after in enumerate([1, 2, 3, 4, 4])
}


class TableEnv(gym.Env):
    """Plays out a table of transitions, from state 0."""

    def __init__(self, table: Table) -> None:
        self.P, self.state = table, 0
        self.observation_space = gym.spaces.Discrete(len(table))
        self.action_space = gym.spaces.Discrete(len(table[0]))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        outcomes = self.P[self.state][action]
        drawn = self.np_random.choice(len(outcomes), p=[chance for chance, *_ in outcomes])
        _, self.state, reward, terminated = outcomes[drawn]
        return self.state, reward, terminated, False, {}


gym.register("Monopoly-v0", "benchmark.envs:TableEnv", max_episode_steps=1, kwargs={"table": MONOPOLY})
gym.register("Shortcuts-v0", "benchmark.envs:TableEnv", max_episode_steps=5, kwargs={"table": SHORTCUTS})
