"""Train a Stable-Baselines3 or sb3-contrib agent for `benchmark speed`, and print its time and return as JSON."""

import json
import sys
import time
from typing import Any

import ale_py
import gymnasium as gym
import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack


def make_env(env_id: str) -> VecEnv:
    if "NoFrameskip" in env_id:
        gym.register_envs(ale_py)
        return VecFrameStack(make_atari_env(env_id), 4)
    return make_vec_env(env_id)


def train(algorithm: str, env_id: str, steps: int, eval_episodes: int = 0, **settings: Any) -> dict[str, Any]:
    torch.set_num_threads(1)
    policy = "CnnPolicy" if "NoFrameskip" in env_id else "MlpPolicy"
    model = {"dqn": DQN, "qrdqn": QRDQN}[algorithm](policy, make_env(env_id), device="cpu", **settings)
    start = time.perf_counter()
    model.learn(steps)
    seconds = time.perf_counter() - start
    score = evaluate_policy(model, make_env(env_id), eval_episodes)[0] if eval_episodes else None
    return {"seconds": seconds, "score": score}


if __name__ == "__main__":
    print(json.dumps(train(**json.loads(sys.argv[1]))))
