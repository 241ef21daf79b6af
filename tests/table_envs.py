"""Environments that have a table of transitions, and do not follow it."""

import gymnasium as gym

from benchmark.envs import SHORTCUTS, TableEnv


class RescaledTable(TableEnv):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward / 10, *rest


gym.register("RescaledTable-v0", lambda: RescaledTable(SHORTCUTS))
gym.register("WrappedTable-v0", lambda: gym.wrappers.TransformReward(TableEnv(SHORTCUTS), lambda reward: reward / 10))
