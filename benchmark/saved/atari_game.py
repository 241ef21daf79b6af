"""One game of an Atari script's vector environment, as a plain Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np


class AtariGame(gym.Env):
    """The vector environment cannot render, so a twin in full colour is given the same seed and the same actions."""

    def __init__(self, envs: Any, twin: Any, life_loss_ends_return: bool) -> None:
        self.envs, self.twin, self.life_loss_ends_return = envs, twin, life_loss_ends_return
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        self.render_mode = None if twin is None else "rgb_array"

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        obs, info = self.envs.reset(seed=np.array([seed]))
        self.lives = info["lives"][0]
        if self.twin is not None:
            self.screens = self.twin.reset(seed=np.array([seed]))[0]
        return obs[0].copy(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        """The info says what the agent was taught about this step."""
        obs, (reward,), (terminated,), (truncated,), info = self.envs.step(np.array([action]))
        if self.twin is not None:
            self.screens = self.twin.step(np.array([action]))[0]
        is_over = terminated or truncated  # then obs and lives are the next game's
        lost_life, self.lives = not is_over and info["lives"][0] < self.lives, info["lives"][0]
        taught = {"clipped_reward": np.clip(reward, -1, 1), "ends_return": lost_life and self.life_loss_ends_return}
        return (info["final_obs"] if is_over else obs)[0].copy(), float(reward), terminated, truncated, taught

    def render(self) -> Any:
        return self.screens[0, -1].copy()
