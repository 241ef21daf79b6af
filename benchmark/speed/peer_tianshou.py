"""Train a Tianshou agent on CartPole for `benchmark speed`, and print its time as JSON."""

import json
import sys
import time
from typing import Any

import gymnasium as gym
import torch
from tianshou.algorithm import C51, IQN, QRDQN
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.modelfree.iqn import IQNPolicy
from tianshou.algorithm.modelfree.qrdqn import QRDQNPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, ReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.discrete import ImplicitQuantileNetwork


def build(algorithm: str, size: int, target_updates: int) -> Any:
    """`size` is the number of atoms, quantiles or fractions."""
    actions: Any = gym.spaces.Discrete(2)
    shared: dict[str, Any] = dict(optim=AdamOptimizerFactory(lr=1e-3), target_update_freq=target_updates)
    if algorithm == "iqn":
        model = ImplicitQuantileNetwork(preprocess_net=Net(state_shape=4, hidden_sizes=[128, 128]), action_shape=2)
        sizes: dict[str, Any] = dict(sample_size=size, online_sample_size=size, target_sample_size=size)
        return IQN(policy=IQNPolicy(model=model, action_space=actions, **sizes), **shared)
    net = Net(state_shape=4, action_shape=2, hidden_sizes=[128, 128], num_atoms=size, softmax=algorithm == "c51")
    if algorithm == "c51":
        return C51(policy=C51Policy(net, actions, num_atoms=size, v_min=0, v_max=100), **shared)
    return QRDQN(policy=QRDQNPolicy(model=net, action_space=actions), num_quantiles=size, **shared)


def train(algorithm: str, size: int, seed: int, **work: Any) -> dict[str, Any]:
    """`work` has Stable-Baselines3's names for the settings."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    steps, warm_up, period = work["steps"], work["learning_starts"], work["train_freq"]
    agent = build(algorithm, size, work["target_update_interval"] // period)
    envs = DummyVectorEnv([lambda: gym.make(work["env_id"])])
    envs.seed(seed)
    collector: Any = Collector(agent, envs, ReplayBuffer(steps), exploration_noise=True)

    def set_epsilon(epoch: int, step: int) -> None:
        progress = min(1, (warm_up + step) / (work["exploration_fraction"] * steps))
        agent.policy.set_eps_training(1 - progress * (1 - work["exploration_final_eps"]))

    start = time.perf_counter()
    collector.collect(n_step=warm_up, random=True, reset_before_collect=True)
    settings = OffPolicyTrainerParams(
        training_collector=collector,
        max_epochs=1,
        epoch_num_steps=steps - warm_up,
        collection_step_num_env_steps=period,
        update_step_num_gradient_steps_per_sample=1 / period,
        batch_size=work["batch_size"],
        training_fn=set_epsilon,
        verbose=False,
        show_progress=False,
    )
    agent.run_training(settings)
    return {"seconds": time.perf_counter() - start, "score": None}


if __name__ == "__main__":
    print(json.dumps(train(**json.loads(sys.argv[1]))))
