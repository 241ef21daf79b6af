"""Small tasks with known answers, and Gymnasium's tasks in other units. Train on one as `benchmark.envs:Put-v0`."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, product
from typing import Any

import gymnasium as gym
import numpy as np

from benchmark.tabular import Outcome, Table

# One step. Action 0 rolls the dice, for a mean of 138.9 that never occurs. Action 1 takes a sure 100.
MONOPOLY: Table = {0: {0: [(1 / 36, 0, -2000, True), (35 / 36, 0, 200, True)], 1: [(1, 0, 100, True)]}}

# The same choice, with a loss that is rarer than the lowest of 32 quantiles. The gamble's mean is -802.
RARE_LOSS: Table = {0: {0: [(0.01, 0, -100_000, True), (0.99, 0, 200, True)], 1: [(1, 0, 100, True)]}}

# A journey of five legs. On each, action 0 is a shortcut that costs 1, or one time in ten 20. Action 1 costs a sure 4.
SHORTCUTS: Table = {
    leg: {0: [(0.9, after, -1, leg == 4), (0.1, after, -20, leg == 4)], 1: [(1, after, -4, leg == 4)]}
    for leg, after in enumerate([1, 2, 3, 4, 4])
}

# A fair 0 or 10, and then, in one and the same state, a sure 4 (action 0) or another fair 0 or 10.
TWO_STEPS: Table = {
    0: dict.fromkeys([0, 1], [(0.5, 1, 0, False), (0.5, 1, 10, False)]),
    1: {0: [(1, 1, 4, True)], 1: [(0.5, 1, 0, True), (0.5, 1, 10, True)]},
}


class TableEnv(gym.Env):
    """Plays out a table of transitions, from state 0. An action that a state does not list is barred."""

    def __init__(self, table: Table, readings: Mapping[int, Sequence[float]] | None = None) -> None:
        """A state is shown as its `readings`, or else as its number."""
        self.P, self.readings, self.state = table, readings, 0
        self.initial_state_distrib = np.array([1.0])  # Gymnasium's name for the chance of each start
        self.actions = range(max(map(len, table.values())))
        self.action_space = gym.spaces.Discrete(len(self.actions))
        self.observation_space = gym.spaces.Discrete(len(table))
        if readings:
            values = np.array(list(readings.values()), np.float32)
            self.observation_space = gym.spaces.Box(values.min(0), values.max(0))

    def observation(self, state: int) -> Any:
        return np.array(self.readings[state], np.float32) if self.readings else state

    def action_mask(self, state: int) -> np.ndarray:
        return np.array([action in self.P[state] for action in self.actions], np.int8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.state = 0
        return self.observation(0), {"action_mask": self.action_mask(0)}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        if action not in self.P[self.state]:
            raise ValueError(f"action {action} is barred in state {self.state}")
        outcomes, luck = self.P[self.state][action], self.np_random.random()
        drawn = sum(luck >= chance for chance in accumulate(chance for chance, *_ in outcomes[:-1]))
        _, self.state, reward, terminated = outcomes[drawn]
        return self.observation(self.state), reward, terminated, False, {"action_mask": self.action_mask(self.state)}


def inventory() -> TableEnv:
    """A shop orders 0 to 5 lots of 500 units in each of 12 months, and has room for 10. It sees (units, month)."""
    demands = list(enumerate([0.15, 0.25, 0.25, 0.15, 0.10, 0.06, 0.04]))  # lots, and their chance
    states = {place: state for state, place in enumerate(product(range(13), range(11)))}  # by (month, lots in stock)

    def outcome(month: int, stock: int, order: int, demand: int, chance: float) -> Outcome:
        sold = min(stock + order, demand)
        left, unmet = stock + order - sold, demand - sold
        profit = 500 * (10 * sold - 5 * order - left - 2 * unmet) - 2000 * (order > 0)
        return chance, states[min(month + 1, 12), left], profit, month >= 11

    table = {
        state: {
            order: [outcome(month, stock, order, *demand) for demand in demands] for order in range(min(6, 11 - stock))
        }
        for (month, stock), state in states.items()
    }
    return TableEnv(table, {state: (500 * stock, month) for (month, stock), state in states.items()})


def put() -> TableEnv:
    """The right to sell 100 shares at 100, by action 1 or on day 20. It sees (price, day)."""
    places = [(day, rises) for day in range(21) for rises in range(day + 1)]
    states = {place: state for state, place in enumerate(places)}
    table, readings = {}, {}
    for (day, rises), state in states.items():
        price = 100 * math.exp(0.02 * (2 * rises - day))
        sell = [(1.0, state, 100 * max(100 - price, 0), True)]
        wait = sell if day == 20 else [(0.5, states[day + 1, rises + rise], 0.0, False) for rise in (0, 1)]
        table[state], readings[state] = {0: wait, 1: sell}, (price, day)
    return TableEnv(table, readings)


def in_other_units(env_id: str, scale: float, **kwargs: Any) -> gym.Env:
    """Rewards are multiplied by `scale`. So are observations that are quantities, which are then moved by 5 x scale."""
    env: gym.Env = gym.make(env_id, max_episode_steps=-1, **kwargs)  # the time limit goes outside
    env = gym.wrappers.TransformReward(env, lambda reward: scale * float(reward))
    if not isinstance(env.observation_space, gym.spaces.Box):
        return env
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    return gym.wrappers.TransformObservation(env, lambda obs: scale * (obs + 5), space)


gym.register("Monopoly-v0", "benchmark.envs:TableEnv", max_episode_steps=1, kwargs={"table": MONOPOLY})
gym.register("RareLoss-v0", "benchmark.envs:TableEnv", max_episode_steps=1, kwargs={"table": RARE_LOSS})
gym.register("Shortcuts-v0", "benchmark.envs:TableEnv", max_episode_steps=5, kwargs={"table": SHORTCUTS})
gym.register("TwoSteps-v0", "benchmark.envs:TableEnv", max_episode_steps=2, kwargs={"table": TWO_STEPS})
gym.register("Inventory-v0", "benchmark.envs:inventory", max_episode_steps=12)
gym.register("Put-v0", "benchmark.envs:put", max_episode_steps=21)
for original in map(gym.spec, ["CartPole-v1", "FrozenLake-v1", "Acrobot-v1"]):
    for size, scale in ("Large", 1e4), ("Small", 1e-4):
        gym.register(
            f"{original.name}{size}-v0",
            "benchmark.envs:in_other_units",
            max_episode_steps=original.max_episode_steps,
            kwargs={"env_id": original.id, "scale": scale},
        )
