# /// script
# requires-python = ">=3.11"
# dependencies = ["gymnasium[box2d]>=1.3", "numpy>=2", "torch>=2.6", "tqdm>=4.66", "tyro>=1.0", "wandb>=0.32"]
# ///
"""IQN: learn the whole distribution of the return, as a function from fractions to quantiles.

QR-DQN has one output for each of N fixed fractions. IQN takes the fraction tau as an input, so one network gives the
quantile at any tau between 0 and 1. Each update draws fresh fractions, and the loss is QR-DQN's.

Dabney, Ostrovski, Silver and Munos (2018), "Implicit Quantile Networks for Distributional Reinforcement Learning",
https://arxiv.org/abs/1806.06923

    python iqn.py --env-id CartPole-v1
    python iqn.py --env-id CliffWalkingSlippery-v1 --cvar 0.25

Read qrdqn.py first: `diff qrdqn.py iqn.py` shows what is new.
Shapes: B batch, D observation size, A actions, H features, N quantiles, M target quantiles, K fixed fractions.
"""

import copy
import hashlib
import json
import math
import os
import random
import re
import shlex
import sys
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
import tyro
from gymnasium import wrappers
from torch import Tensor, nn
from tqdm import tqdm


@dataclass
class Args:
    """Every period counts environment steps. Some environments have their own defaults: see ENV_DEFAULTS."""

    env_id: str = "CartPole-v1"  # a Gymnasium id, or my_module:MyEnv-v0
    env_kwargs: str = "{}"  # JSON for the environment's constructor
    seed: int = 1  # seeds the network, the exploration and the environment
    exp_name: str = Path(__file__).stem  # the run's name in its folder and in W&B
    run_dir: str = ""  # where the files go (default: a new folder in runs/); give it again to resume
    total_timesteps: int = 100_000  # length of the run
    device: str = "cpu"  # networks this small are quickest on a CPU
    num_threads: int = 1  # CPU threads for torch

    learning_rate: float = 4e-3  # Adam's step size
    anneal_lr: bool = True  # lower the learning rate linearly to 0
    gamma: float = 0.99  # discount per step
    batch_size: int = 128  # transitions per update
    buffer_size: int = 50_000  # transitions kept for replay
    learning_starts: int = 1_000  # steps before the first update
    train_frequency: int = 8  # steps between updates
    n_step: int = 10  # rewards summed before bootstrapping
    cut_n_step: bool = True  # end that sum before a random action, so that it measures the greedy policy
    hidden_sizes: tuple[int, ...] = (128, 128)  # widths of the hidden layers
    rescale_obs: bool = False  # map each bounded observation to [-1, 1]
    target_network_frequency: int = 100  # steps between target network updates
    target_tau: float = 1.0  # how far the target network moves each time: 1 is a hard copy, 1e-3 a soft update

    start_e: float = 1.0  # epsilon, the chance of starting a random action, at first
    end_e: float = 0.01  # epsilon once it has fallen
    exploration_fraction: float = 0.2  # share of the run over which it falls
    hold_random_actions: bool = True  # explore further: repeat a random action k times, with chance ~ 1/k^2

    n_taus: int = 8  # N: fractions drawn for the prediction
    n_target_taus: int = 8  # N' in the paper, M here: fractions drawn for the target
    n_quantiles: int = 32  # K: fixed, evenly spaced fractions whose quantiles are averaged to choose an action
    silu: bool = True  # SiLU in tau's embedding; the paper's ReLU can go dead at small taus, and miss rare losses
    kappa: float = 0.0  # Huber threshold; the usual 1 shrinks the spread when rewards are small
    double_q: bool = False  # let the online network pick the next action, as in ddqn.py
    cvar: float = 1.0  # choose actions by the mean of this worst share of returns; 1 is the plain mean

    eval_frequency: int = 5_000  # steps between greedy evaluations; 0 is only at the end
    eval_episodes: int = 100  # episodes in the final evaluation; the earlier ones play a tenth as many
    max_episode_steps: int | None = None  # time limit (default: the environment's own, or else 1000)
    checkpoint_frequency: int = 10_000  # least number of steps between checkpoints; 0 is never
    track: bool = False  # log to Weights & Biases
    wandb_project_name: str = "distributional-rl"  # the W&B project
    wandb_entity: str | None = None  # the W&B team or user
    wandb_group: str | None = None  # the W&B group (default: --exp-name)


# A flag overrides these, and these override the defaults above.
ENV_DEFAULTS: dict[str, dict[str, Any]] = {
    "Acrobot-v1": dict(total_timesteps=80_000),
    "CartPole-v1": dict(total_timesteps=50_000, hidden_sizes=(64, 64), learning_rate=1e-2),
    "CliffWalking-v1": dict(total_timesteps=50_000, max_episode_steps=200),
    "CliffWalkingSlippery-v1": dict(batch_size=64, buffer_size=30_000, max_episode_steps=200),
    "FrozenLake-v1": dict(batch_size=64, hidden_sizes=(64,)),
    "LunarLander-v3": dict(total_timesteps=150_000, hold_random_actions=False, eval_frequency=10_000),
    "MountainCar-v0": dict(total_timesteps=150_000, rescale_obs=True),
    "Taxi-v4": dict(
        learning_rate=1e-2, hidden_sizes=(64,), n_step=3, exploration_fraction=0.5, hold_random_actions=False
    ),
}


def relu_layers(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def midpoints(n: int) -> Tensor:
    """tau_i = (i + 1/2) / n: the middles of n equal slices of probability."""
    return (torch.arange(n) + 0.5) / n


class QNetwork(nn.Module):
    taus: Tensor
    frequencies: Tensor

    def __init__(self, obs_size: int, n_actions: int, args: Args) -> None:
        super().__init__()
        self.trunk = relu_layers(obs_size, *args.hidden_sizes)
        self.head = nn.Linear(args.hidden_sizes[-1], n_actions)
        self.embed_tau = nn.Sequential(nn.Linear(64, args.hidden_sizes[-1]), nn.SiLU() if args.silu else nn.ReLU())
        self.register_buffer("frequencies", math.pi * torch.arange(64))  # [64] to spread one tau over 64 inputs
        self.register_buffer("taus", midpoints(args.n_quantiles))  # [K]

    def quantiles(self, obs: Tensor, taus: Tensor) -> Tensor:
        """Z_tau(s, .) = head(trunk(s) * phi(tau)), with phi(tau) = SiLU(Linear(cos(pi i tau))) for i = 0..63.

        Equation 4 of the paper, which has ReLU. taus is [B, N], or [N] for the same fractions in every state.
        """
        cosines = torch.cos(taus[..., None] * self.frequencies)  # [B, N, 64]
        features = self.trunk(obs)[:, None] * self.embed_tau(cosines)  # [B, N, H]
        return self.head(features).transpose(1, 2)  # [B, A, N]

    def distribution(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Z(s, .) for reports, not for training: each action's returns, in rising order, and their probabilities."""
        values = self.quantiles(obs, self.taus).sort(2).values  # nothing stops learned quantiles from crossing
        return values, torch.full_like(values, 1 / len(self.taus))  # [B, A, K] each

    def cvar(self, obs: Tensor, alpha: float) -> Tensor:
        """Conditional value at risk, the mean of the worst alpha share: the mean quantile over taus below alpha."""
        return self.quantiles(obs, alpha * self.taus).mean(2)  # [B, A]

    def q_values(self, obs: Tensor) -> Tensor:
        return self.quantiles(obs, self.taus).mean(2)  # [B, A]


class Batch(NamedTuple):
    obs: Tensor  # [B, D]
    actions: Tensor  # [B]
    rewards: Tensor  # [B] the discounted sum of up to n rewards
    discounts: Tensor  # [B] gamma to the power of the steps in that sum, or 0 if the episode terminated
    next_obs: Tensor  # [B, D] the observation after those steps


def quantile_loss(quantiles: Tensor, targets: Tensor, taus: Tensor, kappa: float) -> Tensor:
    """sum_i mean_j |tau_i - 1[u_ij < 0]| * Huber_kappa(u_ij) / kappa, where u_ij = target_j - quantile_i.

    A target above pulls with weight tau and one below with 1 - tau, so the pulls balance where a share tau of the
    targets lies below. Huber_kappa(u) / kappa is |u| with its corner rounded within kappa of 0, so kappa 0 gives |u|.
    quantiles [B, N], targets [B, M], taus [B, N] -> scalar.
    """
    quantiles, targets = torch.broadcast_tensors(quantiles[:, :, None], targets[:, None, :])  # [B, N, M] every pair
    is_below = (quantiles.detach() - targets).sign_().relu_()  # [B, N, M] a quicker (targets < quantiles).float()
    weights = (taus[:, :, None] - is_below).abs_()  # [B, N, M]
    distances = nn.functional.smooth_l1_loss(quantiles, targets, beta=kappa, reduction="none")  # [B, N, M]
    return (weights * distances).sum((1, 2)).mean() / targets.shape[2]


@torch.no_grad()
def bellman_target(q_network: QNetwork, target_network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """r + discount * Z_target(s', a'), where a' is the greedy next action."""
    taus = torch.rand(len(batch.obs), args.n_target_taus).to(batch.obs.device)  # [B, M]
    next_quantiles = target_network.quantiles(batch.next_obs, taus)  # [B, A, M]
    choosing_network = q_network if args.double_q else target_network
    next_actions = choosing_network.cvar(batch.next_obs, args.cvar).argmax(1)  # [B] by default, the highest mean
    return batch.rewards[:, None] + batch.discounts[:, None] * pick(next_quantiles, next_actions)  # [B, M]


def batch_loss(q_network: QNetwork, target_network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """Quantile regression of Z(s, a) on the target's values, at fresh fractions (the paper's equation 3)."""
    targets = bellman_target(q_network, target_network, batch, args)  # [B, M]
    taus = torch.rand(len(batch.obs), args.n_taus).to(batch.obs.device)  # [B, N]
    quantiles = pick(q_network.quantiles(batch.obs, taus), batch.actions)  # [B, N]
    return quantile_loss(quantiles, targets, taus, args.kappa)


def pick(per_action: Tensor, actions: Tensor) -> Tensor:
    """Each sample's entry for its own action. per_action [B, A, ...], actions [B] -> [B, ...]."""
    return per_action[torch.arange(len(actions), device=actions.device), actions]


@torch.inference_mode()
def greedy_action(q_network: QNetwork, obs: np.ndarray, args: Args) -> int:
    state = torch.as_tensor(obs[None], device=args.device)  # [1, D]
    return int(q_network.cvar(state, args.cvar).argmax())


class ReplayBuffer:
    """The last `capacity` transitions, one to a row. Each step starts a row, and extends the rows that are still open.

    After k steps a row holds the reward r_0 + ... + gamma^(k-1) r_(k-1), the discount gamma^k and the observation s_k.
    It closes at k = n_step, or at `close_rows`. With n_step 1, a row is the usual (s, a, r, s').
    """

    def __init__(self, obs_size: int, args: Args) -> None:
        self.gamma, self.device = args.gamma, args.device
        self.capacity = min(args.buffer_size, args.total_timesteps)
        self.obs = np.zeros((self.capacity, obs_size), np.float32)
        self.actions = np.zeros(self.capacity, np.int64)
        self.rewards = np.zeros(self.capacity, np.float32)
        self.discounts = np.zeros(self.capacity, np.float32)
        self.next_obs = np.zeros((self.capacity, obs_size), np.float32)
        self.added = np.zeros((), np.int64)  # a count, in an array because checkpoints save the arrays
        self.open_rows: deque[int] = deque(maxlen=min(args.n_step, self.capacity))  # a row with n steps drops out

    def add(self, obs: np.ndarray, action: int, reward: float, next_obs: np.ndarray, terminated: bool) -> None:
        new = int(self.added) % self.capacity
        self.added += 1
        self.obs[new], self.actions[new], self.rewards[new], self.discounts[new] = obs, action, 0, 1
        self.open_rows.append(new)
        for row in self.open_rows:
            self.rewards[row] += self.discounts[row] * reward
            self.discounts[row] *= 0 if terminated else self.gamma  # not 0 at a time limit: the task could go on
            self.next_obs[row] = next_obs

    def close_rows(self) -> None:
        """Keep later steps out of the rows so far. They bootstrap from where they have got to."""
        self.open_rows.clear()

    def sample(self, batch_size: int, rng: np.random.Generator) -> Batch:
        rows = rng.integers(min(int(self.added), self.capacity), size=batch_size)
        columns = self.obs, self.actions, self.rewards, self.discounts, self.next_obs
        return Batch(*(torch.as_tensor(column[rows], device=self.device) for column in columns))


def make_env(args: Args) -> gym.Env:
    """The environment, with flat float32 observations (one-hot where discrete) and actions numbered from 0."""
    seed_global_generators(args.seed)  # torch's too, which fixes the network's first weights
    env = gym.make(args.env_id, max_episode_steps=args.max_episode_steps, **json.loads(args.env_kwargs))
    actions = env.action_space
    if not isinstance(actions, gym.spaces.Discrete):
        raise gym.error.Error(f"it needs discrete actions, not continuous or compound ones such as {actions}.")
    env = wrappers.TransformAction(env, lambda action: action + int(actions.start), gym.spaces.Discrete(actions.n))
    env = wrappers.FlattenObservation(env)
    if args.rescale_obs and isinstance(box := env.observation_space, gym.spaces.Box):
        bounded = (box.low > -1e30) & (box.low < box.high) & (box.high < 1e30)  # some write infinity as 3.4e38
        low, high = np.where(bounded, [box.low, box.high], [[-1.0], [1.0]])  # [D] each; -1 and 1 rescale nothing
        env = wrappers.TransformObservation(env, lambda obs: 2 * (obs - low) / (high - low) - 1, None)
    env = wrappers.TransformObservation(env, lambda obs: require_finite(np.float32(obs), "an observation"), None)
    env = wrappers.TransformReward(env, lambda reward: require_finite(float(reward), "a reward"))
    return wrappers.RecordEpisodeStatistics(env)


def start_episode(env: gym.Env, rng: np.random.Generator) -> np.ndarray:
    """Every episode is seeded from rng, so between episodes rng is the only random state that a run has."""
    seed = int(rng.integers(2**31))
    seed_global_generators(seed)
    return env.reset(seed=seed)[0]


def evaluate(q_network: QNetwork, args: Args, episodes: int) -> tuple[list[float], np.ndarray]:
    """Play greedily, from the same starts every time. Gives the undiscounted returns and the first observation."""
    rng = np.random.default_rng([args.seed, 1])  # a stream that training does not use
    returns, first_obs = [], []
    with global_generators_kept(), make_env(args) as env:
        for _ in range(episodes):
            obs, terminated, truncated = start_episode(env, rng), False, False
            first_obs.append(obs)
            while not (terminated or truncated):
                obs, _, terminated, truncated, info = env.step(greedy_action(q_network, obs, args))
            returns.append(info["episode"]["r"])
    return returns, first_obs[0]


def linear_schedule(start: float, end: float, duration: float, step: int) -> float:
    return end if step >= duration else start + (end - start) * step / duration


@torch.no_grad()
def update_target(target_network: QNetwork, q_network: QNetwork, rate: float) -> None:
    """target <- (1 - rate) * target + rate * online."""
    for target, online in zip(target_network.parameters(), q_network.parameters(), strict=True):
        target.lerp_(online, rate)


def train(args: Args) -> None:
    torch.set_num_threads(args.num_threads)
    torch.set_flush_denormal(True)  # Adam's averages decay into tiny numbers, on which CPUs are slow
    rng = np.random.default_rng(args.seed)
    env = make_env(args)
    obs_size, n_actions = gym.spaces.flatdim(env.observation_space), gym.spaces.flatdim(env.action_space)
    q_network = QNetwork(obs_size, n_actions, args).to(args.device)
    target_network = copy.deepcopy(q_network)
    optimizer = torch.optim.Adam(q_network.parameters(), args.learning_rate, eps=0.01 / args.batch_size, fused=True)
    replay = ReplayBuffer(obs_size, args)
    # Run logs and saves. If the run folder holds a checkpoint, it loads that into these objects.
    run = Run(args, rng, replay, q_network=q_network, target_network=target_network, optimizer=optimizer)

    obs, random_steps_left = start_episode(env, rng), 0
    for step in range(run.saved_step + 1, args.total_timesteps + 1):
        # Act
        epsilon = linear_schedule(args.start_e, args.end_e, args.exploration_fraction * args.total_timesteps, step)
        if random_steps_left == 0 and rng.random() < epsilon:  # start a random action
            action = int(rng.integers(n_actions))
            random_steps_left = rng.zipf(2) if args.hold_random_actions else 1  # k, with chance ~ 1/k^2
        if random_steps_left == 0:
            action = greedy_action(q_network, obs, args)
        else:  # take the random action, new or held
            random_steps_left -= 1
            if args.cut_n_step:
                replay.close_rows()  # earlier rows must not sum the rewards of a random action
        next_obs, reward, terminated, truncated, info = env.step(action)

        # Store
        replay.add(obs, action, float(reward), next_obs, terminated)
        obs = next_obs

        # Learn
        if step >= args.learning_starts and step % args.train_frequency == 0:
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = linear_schedule(args.learning_rate, 0, args.total_timesteps, step)
            batch = replay.sample(args.batch_size, rng)
            loss = batch_loss(q_network, target_network, batch, args)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log_update(step, loss, batch)

        # Sync the target network
        if step % args.target_network_frequency == 0:
            update_target(target_network, q_network, args.target_tau)

        # Log, evaluate, and start the next episode
        run.log_step(step, epsilon)  # calls `evaluate` when it is due
        if terminated or truncated:
            run.log_episode(step, info["episode"]["r"], info["episode"]["l"])
            run.checkpoint_if_due(step)
            replay.close_rows()
            obs, random_steps_left = start_episode(env, rng), 0
    env.close()
    run.finish()


# ======================================================================================================================
# The algorithm ends here. The rest is bookkeeping: metrics, checkpoints, and checks of the flags.
# ======================================================================================================================

LOG_FREQUENCY = 1_000
MAY_CHANGE_ON_RESUME = "run_dir|device|num_threads|eval_frequency|checkpoint_frequency|track|wandb_.*"


class Run:
    """The run folder, the progress bar and W&B."""

    def __init__(self, args: Args, rng: np.random.Generator, replay: ReplayBuffer, **parts: Any) -> None:
        self.args, self.rng, self.replay, self.parts = args, rng, replay, parts
        self.folder, self.q_network = Path(args.run_dir), parts["q_network"]
        self.saved_step, seconds, metrics_size = 0, 0.0, 0
        if (self.folder / "checkpoint.pt").exists():
            saved = torch.load(self.folder / "checkpoint.pt", map_location="cpu", weights_only=True)
            for name, part in parts.items():
                part.load_state_dict(saved[name])
            vars(replay).update({name: array.numpy() for name, array in saved["replay"].items()})  # no second copy
            rng.bit_generator.state = saved["rng"]
            self.saved_step, seconds, metrics_size = saved["step"], saved["seconds"], saved["metrics_size"]
        config = make_config(args)
        self.wandb = start_wandb(args, config) if args.track else None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.write("config.json", config)
        self.metrics = (self.folder / "metrics.jsonl").open("a")
        self.metrics.truncate(min(metrics_size, self.metrics.tell()))  # later rows are about to be made again
        print(f"Training from step {self.saved_step}. If it stops, resume with: {resume_command(args)}", flush=True)
        self.recent_returns: deque[float] = deque(maxlen=20)
        self.bar = tqdm(total=args.total_timesteps, initial=self.saved_step, unit="step", disable=None)
        self.start_time = time.perf_counter() - seconds

    def seconds(self) -> float:
        return time.perf_counter() - self.start_time

    def write(self, name: str, content: dict) -> None:
        """Replace a file in one move, so that a kill leaves the old one or the new one."""
        partial = self.folder / "partial.tmp"
        if name.endswith(".pt"):
            torch.save(content, partial)
        else:
            partial.write_text(json.dumps(content, indent=1))
        with partial.open("ab") as file:
            os.fsync(file.fileno())
        partial.replace(self.folder / name)

    def log(self, step: int, row: dict[str, float]) -> None:
        print(json.dumps({"global_step": step} | row), file=self.metrics, flush=True)
        if self.wandb:
            self.wandb.log({"global_step": step} | row)

    def log_episode(self, step: int, score: float, length: int) -> None:
        self.log(step, {"charts/episodic_return": float(score), "charts/episodic_length": int(length)})
        self.recent_returns.append(score)

    def log_update(self, step: int, loss: Tensor, batch: Batch) -> None:
        require_finite(loss.item(), "the loss")
        if step % LOG_FREQUENCY < self.args.train_frequency:
            q_values = pick(self.q_network.q_values(batch.obs), batch.actions)
            self.log(step, {"losses/loss": loss.item(), "losses/q_values": q_values.mean().item()})

    def log_step(self, step: int, epsilon: float) -> None:
        args = self.args
        if args.eval_frequency and step % args.eval_frequency == 0 and step < args.total_timesteps:
            self.log_evaluation(step, math.ceil(args.eval_episodes / 10))
        if step % LOG_FREQUENCY == 0 or step == args.total_timesteps:
            self.log(step, {"charts/epsilon": epsilon, "charts/SPS": step / self.seconds()})
            if self.recent_returns:
                self.bar.set_postfix_str(f"recent return {np.mean(self.recent_returns):.4g}", refresh=False)
            self.bar.update(step - self.bar.n)

    def log_evaluation(self, step: int, episodes: int) -> dict[str, Any]:
        returns, obs = evaluate(self.q_network, self.args, episodes)
        self.log(step, {"eval/episodic_return": float(np.mean(returns))})
        state = torch.as_tensor(obs[None], device=self.args.device)
        action = greedy_action(self.q_network, obs, self.args)
        start_q = self.q_network.q_values(state)[0].tolist()
        result = {"eval_returns": returns, "start_action": action, "start_q": start_q}
        values, probs = (tensor[0].tolist() for tensor in self.q_network.distribution(state))
        result |= {"start_values": values, "start_probs": probs}
        if self.wandb:
            from wandb import Histogram

            bins = np.histogram(values[action], bins=min(len(values[action]), 512), weights=probs[action])
            self.wandb.log({"global_step": step, "eval/start_distribution": Histogram(np_histogram=bins)})
        return result

    def require_finite_weights(self) -> None:
        require_finite(nn.utils.get_total_norm(self.q_network.parameters(), math.inf).item(), "a weight")

    def checkpoint_if_due(self, step: int) -> None:
        if 0 < self.args.checkpoint_frequency <= step - self.saved_step and step < self.args.total_timesteps:
            self.require_finite_weights()
            os.fsync(self.metrics.fileno())
            state = {name: part.state_dict() for name, part in self.parts.items()}
            state["replay"] = {k: torch.from_numpy(v) for k, v in vars(self.replay).items() if type(v) is np.ndarray}
            state |= {"step": step, "seconds": self.seconds(), "rng": self.rng.bit_generator.state}
            self.write("checkpoint.pt", state | {"metrics_size": os.fstat(self.metrics.fileno()).st_size})
            self.saved_step = step

    def finish(self) -> None:
        self.bar.close()
        steps, seconds = self.args.total_timesteps, self.seconds()
        self.require_finite_weights()
        self.write("model.pt", {name: tensor.cpu() for name, tensor in self.q_network.state_dict().items()})
        result = self.log_evaluation(steps, self.args.eval_episodes)
        self.metrics.close()
        self.write("result.json", result | {"steps": steps, "seconds": seconds})
        if self.wandb:
            self.wandb.finish()


def require_finite(value: Any, name: str) -> Any:
    if not (math.isfinite(value) if isinstance(value, float) else np.isfinite(value).all()):
        raise FloatingPointError(f"{name} is not finite")
    return value


def seed_global_generators(seed: int) -> None:
    """Many environments draw on these, and not on their own generator."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def global_generators_kept() -> Iterator[None]:
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    torch.set_rng_state(torch_state)


def start_wandb(args: Args, config: dict[str, Any]) -> Any:
    import wandb

    try:
        if wandb.setup().settings.mode == "online" and not wandb.login(prompt=False):
            sys.exit("Error: --track needs a W&B login: run `wandb login`, or set WANDB_MODE=offline.")
        run = wandb.init(
            project=args.wandb_project_name,
            entity=args.wandb_entity,
            group=args.wandb_group or args.exp_name,
            name=f"{args.env_id}__{args.exp_name}__{args.seed}",
            id=config["run_id"],
            resume="allow",
            config=config,
        )
    except wandb.Error as error:
        sys.exit(f"Error: W&B could not start: {error}")
    run.define_metric("*", step_metric="global_step")
    return run


def make_config(args: Args) -> dict[str, Any]:
    """What config.json holds. Refuses a folder that holds anything but a run with these settings."""
    folder, script = Path(args.run_dir), Path(__file__)
    config = {"format_version": 1, "script": script.stem} | json.loads(json.dumps(asdict(args)))
    old: dict[str, Any] = {}
    if folder.is_file() or {path.name for path in folder.glob("*")} - {"partial.tmp"}:
        with suppress(OSError, ValueError, TypeError):
            old = dict(json.loads((folder / "config.json").read_bytes()))
        if "source_hashes" not in old:
            sys.exit(f"Error: {folder} holds something other than a run, so choose another --run-dir.")
        for name, value in config.items():
            before = old.get(name, getattr(Args, name, None))  # a flag that is newer than the run was at its default
            if before != value and not re.fullmatch(MAY_CHANGE_ON_RESUME, name):
                setting = flag(name) if hasattr(args, name) else name
                sys.exit(f"Error: {folder} was made with {setting} {before}, not {value}: use a new --run-dir.")
    source_hashes = {*old.get("source_hashes", []), hashlib.sha256(script.read_bytes()).hexdigest()}
    versions = {name: version(name) for name in ("torch", "gymnasium", "numpy")} | {"python": sys.version.split()[0]}
    run_id = old.get("run_id", uuid.uuid4().hex)
    return config | {"run_id": run_id, "source_hashes": sorted(source_hashes), "versions": versions}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_flags(args: Args) -> None:
    def require(rule: str, holds: Callable[[Any], bool], names: str) -> None:
        for name in names.split():
            if (value := getattr(args, name)) is not None and not holds(value):
                sys.exit(f"Error: {flag(name)} must be {rule}, not {value}.")

    require("at least 1", lambda x: x >= 1, "total_timesteps num_threads batch_size buffer_size train_frequency n_step")
    require("at least 1", lambda x: x >= 1, "target_network_frequency eval_episodes max_episode_steps")
    require("at least 0", lambda x: x >= 0, "learning_starts eval_frequency checkpoint_frequency")
    require("from 0 to 2^32 - 1", lambda x: 0 <= x < 2**32, "seed")
    require("from 0 to 1", lambda x: 0 <= x <= 1, "gamma start_e end_e exploration_fraction")
    require("above 0 and at most 1", lambda x: 0 < x <= 1, "target_tau")
    require("above 0 and finite", lambda x: 0 < x < math.inf, "learning_rate")
    require("one or more widths of at least 1", lambda x: min(x, default=0) >= 1, "hidden_sizes")
    require("above 0 and at most 1", lambda x: 0 < x <= 1, "cvar")
    require("at least 1", lambda x: x >= 1, "n_quantiles n_taus n_target_taus")
    require("at least 0 and finite", lambda x: 0 <= x < math.inf, "kappa")
    try:
        torch.zeros(1, device=args.device).item()
    except (RuntimeError, AssertionError, ImportError):
        sys.exit(f"Error: --device {args.device} is not available.")


def check_env(args: Args) -> None:
    """Make the environment once, to fail early and to settle its time limit."""
    sys.path.insert(0, os.getcwd())  # where my_module is, in my_module:MyEnv-v0
    if re.search("ALE/|NoFrameskip", args.env_id):
        sys.exit(f"Error: {args.env_id} is an Atari game, which needs c51_atari.py, qrdqn_atari.py or iqn_atari.py.")
    try:
        if not isinstance(json.loads(args.env_kwargs), dict):
            sys.exit('Error: --env-kwargs must be a JSON object, such as {"is_slippery": false}.')
        with warnings.catch_warnings(action="ignore"), make_env(replace(args, max_episode_steps=None)) as env:
            own_limit = env.spec and env.spec.max_episode_steps
    except json.JSONDecodeError as error:
        sys.exit(f"Error: --env-kwargs is not JSON: {error}.")
    except (
        gym.error.Error,
        ImportError,
        TypeError,
        ValueError,
        KeyError,
        AssertionError,
        NotImplementedError,
    ) as error:
        hint = " (An Atari game needs a script such as c51_atari.py.)" if type(error) is gym.error.NameNotFound else ""
        sys.exit(f"Error: cannot use {args.env_id}: {error}{hint}")
    args.max_episode_steps = args.max_episode_steps or own_limit or 1000
    if not own_limit:
        print(f"{args.env_id} has no time limit of its own, so episodes end after {args.max_episode_steps} steps.")


def parse_args(argv: list[str] | None = None) -> Args:
    args = tyro.cli(Args, args=argv)
    args = tyro.cli(Args, args=argv, default=Args(**ENV_DEFAULTS.get(args.env_id, {})))
    check_flags(args)
    check_env(args)
    if not args.run_dir:
        name = f"{args.env_id}__{args.exp_name}__{args.seed}__{time.strftime('%y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        args.run_dir = str(Path("runs", re.sub(r"[^\w.-]", "-", name)))
    return args


def resume_command(args: Args) -> str:
    given = any(word.startswith(("--run-dir", "--run_dir")) for word in sys.argv)
    return shlex.join(sys.orig_argv if given else [*sys.orig_argv, "--run-dir", args.run_dir])


def print_summary(args: Args) -> None:
    result = json.loads(Path(args.run_dir, "result.json").read_bytes())
    returns, action = result["eval_returns"], result["start_action"]
    mean = result["start_q"][action]
    variance = np.average((np.array(result["start_values"][action]) - mean) ** 2, weights=result["start_probs"][action])
    print(
        f"Evaluation return: {np.mean(returns):.4g} (undiscounted; sd {np.std(returns):.3g}, {len(returns)} episodes)"
    )
    print(f"Predicted discounted return from the start: {mean:.4g} (sd {math.sqrt(variance):.3g})")
    print(f"Trained for {result['steps']} steps in {result['seconds']:.0f} s. Files: {args.run_dir}")


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    try:
        make_config(args)  # refuses another run's folder, before anything is read from it
        if Path(args.run_dir, "result.json").exists():
            print("This run is already complete.")
        else:
            train(args)
    except KeyboardInterrupt:
        sys.exit(f"\nStopped. Resume with: {resume_command(args)}")
    except (FloatingPointError, OSError) as error:
        sys.exit(f"Error: {error}, so the run has stopped; any checkpoint in {args.run_dir} is kept.")
    Path(args.run_dir, "checkpoint.pt").unlink(missing_ok=True)
    print_summary(args)


if __name__ == "__main__":
    main()
