# /// script
# requires-python = ">=3.11"
# dependencies = ["ale-py>=0.12.1", "gymnasium>=1.3", "lz4>=4.3",
#                 "numpy>=2", "psutil>=6", "torch>=2.6", "tqdm>=4.66", "tyro>=1.0", "wandb>=0.32"]
# ///
"""IQN on Atari: learn the distribution of the return from pixels, as a function from fractions to quantiles.

The learning rule is that of iqn.py. The convolutions, preprocessing and replay are those of c51_atari.py.

Dabney, Ostrovski, Silver and Munos (2018), "Implicit Quantile Networks for Distributional Reinforcement Learning",
https://arxiv.org/abs/1806.06923

    python iqn_atari.py --env-id PongNoFrameskip-v4  # 50M steps, as in the paper: days
    python -m benchmark run atari-cpu --env-ids ALE/Freeway-v5 --variants iqn_atari  # a short run, for one core

Read iqn.py and qrdqn_atari.py first: `diff qrdqn_atari.py iqn_atari.py` shows what is new.
Shapes: B batch, E environments, A actions, H features, N quantiles, M target quantiles, K fixed fractions.
"""

import copy
import gc
import hashlib
import json
import math
import os
import re
import shlex
import shutil
import sys
import time
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import lz4.block
import numpy as np
import psutil
import torch
import tyro
from ale_py import __version__ as ale_version
from ale_py.vector_env import AtariVectorEnv
from torch import Tensor, nn
from tqdm import tqdm


@dataclass
class Args:
    """Every period counts agent steps of 4 frames, summed over environments. Most defaults are the paper's."""

    env_id: str = "PongNoFrameskip-v4"  # ALE/Pong-v5 is the same game with sticky actions
    num_envs: int = 8  # games played at once
    seed: int = 1  # seeds the network, the exploration and the environment
    exp_name: str = Path(__file__).stem  # the run's name in its folder and in W&B
    run_dir: str = ""  # where the files go (default: a new folder in runs/); give it alone to resume
    total_timesteps: int = 50_000_000  # length of the run
    device: str = "cuda" if torch.cuda.is_available() else "cpu"  # where the networks live
    num_threads: int = 1  # CPU threads for torch and for the emulator
    bf16: bool = False  # run the hidden layers in bfloat16; the distribution stays in float32

    learning_rate: float = 5e-5  # Adam's step size
    anneal_lr: bool = False  # lower the learning rate linearly to 0
    gamma: float = 0.99  # discount per step
    batch_size: int = 32  # transitions per update
    buffer_size: int = 1_000_000  # transitions kept for replay, 0.3 to 7 kB each
    learning_starts: int = 50_000  # steps before the first update
    train_frequency: int = 4  # steps between updates
    n_step: int = 1  # rewards summed before bootstrapping
    cut_n_step: bool = True  # end that sum before a random action, so that it measures the greedy policy
    channels: int = 32  # of the first convolution; the other two have twice as many
    hidden_size: int = 512  # width of the layer after them
    subtract_background: bool = False  # show the network only what moves, which speeds up a short run
    life_loss_ends_return: bool = True  # learn as if a lost life ended the game
    target_network_frequency: int = 10_000  # steps between target network updates
    target_tau: float = 1.0  # how far the target network moves each time: 1 is a hard copy, 1e-3 a soft update

    start_e: float = 1.0  # epsilon, the chance of starting a random action, at first
    end_e: float = 0.01  # epsilon once it has fallen
    exploration_fraction: float = 0.02  # share of the run over which it falls
    hold_random_actions: bool = False  # explore further: repeat a random action k times, with chance ~ 1/k^2

    n_taus: int = 64  # N: fractions drawn for the prediction
    n_target_taus: int = 64  # N' in the paper, M here: fractions drawn for the target
    n_quantiles: int = 32  # K: fixed, evenly spaced fractions whose quantiles are averaged to choose an action
    kappa: float = 0.0  # Huber threshold; the usual 1 shrinks the spread when rewards are small
    double_q: bool = False  # let the online network pick the next action, as in ddqn.py
    cvar: float = 1.0  # choose actions by the mean of this worst share of returns; 1 is the plain mean

    eval_frequency: int = 250_000  # steps between evaluations; 0 is only at the end
    eval_episodes: int = 30  # games in the final evaluation; the earlier ones play a tenth as many
    eval_e: float = 0.001  # epsilon in evaluation, which frees an agent that is stuck in a loop
    max_episode_steps: int = 27_000  # time limit: 108,000 frames, or 30 minutes of play
    checkpoint_frequency: int = 250_000  # least number of steps between checkpoints; 0 is only at the end
    track: bool = False  # log to Weights & Biases
    wandb_project_name: str = "distributional-rl"  # the W&B project
    wandb_entity: str | None = None  # the W&B team or user
    wandb_group: str | None = None  # the W&B group (default: --exp-name)


class QNetwork(nn.Module):
    def __init__(self, n_actions: int, args: Args) -> None:
        super().__init__()
        self.bf16 = args.bf16
        self.scale_pixels = ScalePixels(args)
        self.trunk, n_features = nature_convolutions(args.channels)
        self.embed_tau = nn.Sequential(nn.Linear(64, n_features), nn.ReLU(inplace=True))
        nn.init.zeros_(self.embed_tau.get_parameter("0.weight"))  # phi(tau) starts at 1, since a random phi
        nn.init.ones_(self.embed_tau.get_parameter("0.bias"))  # would bury the features in noise
        self.hidden = nn.Sequential(nn.Linear(n_features, args.hidden_size), nn.ReLU(inplace=True))
        self.head = nn.Linear(args.hidden_size, n_actions)
        self.frequencies = nn.Buffer(math.pi * torch.arange(64))  # [64] to spread one tau over 64 inputs
        self.taus = nn.Buffer(midpoints(args.n_quantiles))  # [K]

    def features(self, obs: Tensor) -> Tensor:
        """Apart from `quantiles`, so that the convolutions run once for several sets of taus."""
        with torch.autocast(obs.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            return self.trunk(self.scale_pixels(obs))  # [B, H]

    def quantiles(self, features: Tensor, taus: Tensor) -> Tensor:
        """Z_tau(s, .) = head(hidden(features * phi(tau))), with phi(tau) = ReLU(Linear(cos(pi i tau))), i = 0..63.

        Equation 4 of the paper. taus is [B, N], or [N] for the same fractions in every state.
        """
        cosines = torch.cos(taus[..., None] * self.frequencies)  # [B, N, 64]
        with torch.autocast(taus.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            hidden = self.hidden(features[:, None] * self.embed_tau(cosines))  # [B, N, 512]
        return self.head(hidden.float()).transpose(1, 2)  # [B, A, N]

    def distribution(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Z(s, .) for reports, not for training: each action's returns, in rising order, and their probabilities."""
        values = self.quantiles(self.features(obs), self.taus).sort(2).values  # learned quantiles may cross
        return values, torch.full_like(values, 1 / len(self.taus))  # [B, A, K] each

    def cvar(self, features: Tensor, alpha: float) -> Tensor:
        """Conditional value at risk, the mean of the worst alpha share: the mean quantile over taus below alpha."""
        return self.quantiles(features, alpha * self.taus).mean(2)  # [B, A]

    def q_values(self, obs: Tensor) -> Tensor:
        return self.quantiles(self.features(obs), self.taus).mean(2)  # [B, A]


def nature_convolutions(channels: int) -> tuple[nn.Sequential, int]:
    """The convolutions of Mnih et al. (2015), [B, 4, 84, 84] -> [B, H], and H. The shapes below are for 32 channels."""
    layers = nn.Sequential(
        nn.Conv2d(4, channels, kernel_size=8, stride=4),  # [B, 32, 20, 20]
        nn.ReLU(inplace=True),
        nn.Conv2d(channels, 2 * channels, kernel_size=4, stride=2),  # [B, 64, 9, 9]
        nn.ReLU(inplace=True),
        nn.Conv2d(2 * channels, 2 * channels, kernel_size=3, stride=1),  # [B, 64, 7, 7]
        nn.ReLU(inplace=True),
        nn.Flatten(),  # [B, 3136]
    )
    return layers.to(memory_format=torch.channels_last), 2 * channels * 7 * 7  # type: ignore[call-overload]


def midpoints(n: int) -> Tensor:
    """tau_i = (i + 1/2) / n: the middles of n equal slices of probability."""
    return (torch.arange(n) + 0.5) / n


class Batch(NamedTuple):
    obs: Tensor  # [B, 4, 84, 84] uint8
    actions: Tensor  # [B]
    rewards: Tensor  # [B] the discounted sum of up to n rewards
    discounts: Tensor  # [B] gamma to the power of the steps in that sum, or 0 if the episode terminated
    next_obs: Tensor  # [B, 4, 84, 84] the observation after those steps


def pick(per_action: Tensor, actions: Tensor) -> Tensor:
    """Each sample's entry for its own action. per_action [B, A, ...], actions [B] -> [B, ...]."""
    return per_action[torch.arange(len(actions), device=actions.device), actions]


@torch.inference_mode()
def greedy_actions(q_network: QNetwork, obs: np.ndarray, args: Args) -> np.ndarray:
    states = to_device(obs, args.device)  # [E, 4, 84, 84]
    return q_network.cvar(q_network.features(states), args.cvar).argmax(1).cpu().numpy()  # [E]


def quantile_loss(quantiles: Tensor, targets: Tensor, taus: Tensor, kappa: float) -> Tensor:
    """sum_i mean_j |tau_i - 1[u_ij < 0]| * Huber_kappa(u_ij) / kappa, where u_ij = target_j - quantile_i.

    A target above pulls with weight tau and one below with 1 - tau, so the pulls balance where a share tau of the
    targets lies below. Huber_kappa(u) / kappa is |u| with its corner rounded within kappa of 0, so kappa 0 gives |u|.
    quantiles [B, N], targets [B, M], taus [B, N] -> scalar.
    """
    if kappa == 0:  # then each term is tau * u + max(-u, 0), and only the second half needs every pair
        overshoots = (quantiles[:, :, None] - targets[:, None, :]).relu_().sum(2) / targets.shape[1]  # [B, N]
        return (taus * (targets.mean(1, keepdim=True) - quantiles) + overshoots).sum(1).mean()
    quantiles, targets = torch.broadcast_tensors(quantiles[:, :, None], targets[:, None, :])  # [B, N, M] every pair
    u = targets - quantiles.detach()  # [B, N, M] for the weights; the gradient flows through `huber`
    weights = (taus[:, :, None] + u.sign_().clamp_(max=0)).abs_()  # [B, N, M] a quicker |tau - (u < 0).float()|
    huber = nn.functional.smooth_l1_loss(quantiles, targets, beta=kappa, reduction="none")  # [B, N, M] Huber(u) / kappa
    return (weights * huber).sum((1, 2)).mean() / targets.shape[2]


@torch.no_grad()
def bellman_target(q_network: QNetwork, target_network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """r + discount * Z_target(s', a'), where a' is the greedy next action."""
    taus = torch.rand(len(batch.obs), args.n_target_taus, device=batch.obs.device)  # [B, M]
    next_features = target_network.features(batch.next_obs)  # [B, H]
    next_quantiles = target_network.quantiles(next_features, taus)  # [B, A, M]
    if args.double_q:
        next_actions = q_network.cvar(q_network.features(batch.next_obs), args.cvar).argmax(1)  # [B]
    else:
        next_actions = target_network.cvar(next_features, args.cvar).argmax(1)  # [B]
    return batch.rewards[:, None] + batch.discounts[:, None] * pick(next_quantiles, next_actions)  # [B, M]


def batch_loss(q_network: QNetwork, target_network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """Quantile regression of Z(s, a) on the target's values, at fresh fractions (the paper's equation 3)."""
    targets = bellman_target(q_network, target_network, batch, args)  # [B, M]
    taus = torch.rand(len(batch.obs), args.n_taus, device=batch.obs.device)  # [B, N]
    quantiles = pick(q_network.quantiles(q_network.features(batch.obs), taus), batch.actions)  # [B, N]
    return quantile_loss(quantiles, targets, taus, args.kappa)


class ScalePixels(nn.Module):
    """uint8 frames become floats only here, on the device: pixel / 255, or else (pixel - background) / 32.

    A ball is a few pixels among 7,056 that seldom change, so at first every state looks alike to the network.
    Without the background, the ball is nearly all that there is to see.
    """

    def __init__(self, args: Args) -> None:
        super().__init__()
        self.scale = 32 if args.subtract_background else 255
        background = mean_observation(args) if args.subtract_background else torch.zeros(4, 84, 84)
        self.background = nn.Buffer(channels_last(background), persistent=args.subtract_background)

    def forward(self, obs: Tensor) -> Tensor:
        pixels = channels_last(obs).float()  # [B, 84, 84, 4]
        return pixels.sub_(self.background).div_(self.scale).permute(0, 3, 1, 2)  # [B, 4, 84, 84] with no copy


def channels_last(stacks: Tensor) -> Tensor:
    """[..., 4, 84, 84] -> [..., 84, 84, 4], the order in memory on which convolutions are quickest."""
    return torch.stack(stacks.unbind(-3), -1)  # a quicker stacks.movedim(-3, -1).contiguous()


def to_device(array: np.ndarray, device: str) -> Tensor:
    """From pinned memory, a copy to a GPU is queued and nothing waits for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.startswith("cuda") else tensor.to(device)


class ReplayBuffer:
    """One ring of rows for each environment, whose number is `env`. A row is a frame and the step taken from it.

    A frame here is the one 84 x 84 image that a step yields. `sample` rebuilds the stacks of 4 and the n-step sums.
    Frames are compressed, and written one after another on pages of 1 MB.
    """

    def __init__(self, args: Args) -> None:
        self.args = args
        spare_rows = 8  # the oldest 3 rows and the newest cannot be sampled, and a tiny ring needs some that can
        self.length = math.ceil(min(args.buffer_size, args.total_timesteps) / args.num_envs) + spare_rows
        shape = args.num_envs, self.length
        self.pages, self.page_used = {0: torch.zeros(2**20, dtype=torch.uint8)}, 0  # as tensors, they save with no copy
        self.places = np.zeros((*shape, 3), np.int32)  # each frame's page, and its start and end there
        self.ages = np.zeros(shape, np.int32)  # frames before this one in its game
        self.has_step = np.zeros(shape, bool)  # False for a game's last frame, and for a ring's newest
        self.actions = np.zeros(shape, np.int64)
        self.rewards = np.zeros(shape, np.float32)
        self.ends_return = np.zeros(shape, bool)  # the step ended the game or lost a life, so its discount is 0
        self.starts_sum = np.zeros(shape, bool)  # a random action: the n-step sums of earlier rows stop before it
        self.added = np.zeros(args.num_envs, np.int64)

    def pack(self, frame: np.ndarray) -> tuple[int, int, int]:
        packed, page = np.frombuffer(lz4.block.compress(frame), np.uint8), next(reversed(self.pages))
        if self.page_used + len(packed) > len(self.pages[page]):  # turn the page, and drop those that no row uses
            self.pages = {number: self.pages[number] for number in range(self.places[..., 0].min(), page + 1)}
            self.pages[page := page + 1], self.page_used = torch.zeros(2**20, dtype=torch.uint8), 0
        start, self.page_used = self.page_used, self.page_used + len(packed)
        self.pages[page].numpy()[start : self.page_used] = packed
        return page, start, self.page_used

    def unpack(self, page: int, start: int, end: int) -> bytes:
        return lz4.block.decompress(self.pages[page].numpy()[start:end]) if end else bytes(84 * 84)

    def add_frame(self, env: int, frame: np.ndarray, age: int = 0) -> None:
        row = env, self.added[env] % self.length
        self.places[row], self.ages[row], self.has_step[row] = self.pack(frame), age, False
        self.added[env] += 1

    def add_step(
        self, env: int, action: int, reward: float, next_frame: np.ndarray, ends_return: bool, starts_sum: bool
    ) -> None:
        row = env, (self.added[env] - 1) % self.length
        self.has_step[row], self.actions[row], self.rewards[row] = True, action, reward
        self.ends_return[row], self.starts_sum[row] = ends_return, starts_sum
        self.add_frame(env, next_frame, self.ages[row] + 1)

    def stack(self, envs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The last 4 frames, as the agent saw them: blank from before the game began."""
        steps_back = np.arange(3, -1, -1)
        places = self.places[envs[:, None], (rows[:, None] - steps_back) % self.length]  # [B, 4, 3]
        places[steps_back > self.ages[envs, rows][:, None]] = 0
        pixels = bytearray().join(self.unpack(*place) for place in places.reshape(-1, 3).tolist())
        return np.frombuffer(pixels, np.uint8).reshape(-1, 4, 84, 84)

    def sample(self, batch_size: int, rng: np.random.Generator) -> Batch:
        envs = rows = np.zeros(0, np.int64)
        while len(rows) < batch_size:  # draw again for the few rows that have no step
            new_envs = rng.integers(len(self.added), size=batch_size - len(rows))
            added = self.added[new_envs]
            oldest = np.maximum(0, added - self.length + 3)  # + 3, since a stack needs the 3 frames before its row
            new_rows = rng.integers(oldest, added) % self.length
            usable = self.has_step[new_envs, new_rows]
            envs, rows = np.append(envs, new_envs[usable]), np.append(rows, new_rows[usable])

        # The n-step sums: each sample walks on from its row for as long as its entry in `summing` is True.
        rewards, discounts = np.zeros(batch_size, np.float32), np.ones(batch_size, np.float32)
        next_rows, summing = rows, np.ones(batch_size, bool)
        for _ in range(self.args.n_step):
            rewards += summing * discounts * self.rewards[envs, next_rows]
            discounts[summing] *= np.where(self.ends_return[envs, next_rows], 0, self.args.gamma)[summing]
            next_rows = (next_rows + summing) % self.length
            summing &= (discounts > 0) & self.has_step[envs, next_rows] & ~self.starts_sum[envs, next_rows]
        columns = self.stack(envs, rows), self.actions[envs, rows], rewards, discounts, self.stack(envs, next_rows)
        return Batch(*(to_device(column, self.args.device) for column in columns))


def make_envs(args: Args, num_envs: int) -> AtariVectorEnv:
    game = gym.spec(args.env_id).kwargs
    return AtariVectorEnv(
        game["game"],
        num_envs,
        num_threads=min(args.num_threads, num_envs),
        repeat_action_probability=game["repeat_action_probability"],  # sticky actions defeat memorised sequences
        noop_max=30,  # idle for up to 30 frames first, or every game would start alike
        use_fire_reset=True,  # some games wait for FIRE before they begin
        frameskip=4,  # one decision lasts 4 frames, since little changes in 1/60 of a second
        maxpool=True,  # the brighter of the last two frames, since some sprites are drawn only on every other one
        grayscale=True,  # colour seldom matters, and would triple the memory
        img_height=84,  # 84 x 84 is a fifth of the screen's pixels, and still shows the ball
        img_width=84,
        stack_num=4,  # one frame shows no motion
        max_num_frames_per_episode=4 * args.max_episode_steps,  # an agent that never fires would wait for ever
        episodic_life=False,  # True would restart the whole game at a lost life: see `store_step`
        reward_clipping=False,  # True would hide the score: see `store_step`
        autoreset_mode="SameStep",  # a game's last step returns the first observation of the next
    )


def random_play(args: Args, steps: int) -> Iterator[np.ndarray]:
    """Observations, [4, 84, 84] each."""
    envs, rng = make_envs(args, 1), np.random.default_rng(args.seed)
    envs.reset(seed=rng.integers(2**31, size=1))
    actions = rng.integers(gym.spaces.flatdim(envs.single_action_space), size=(steps, 1))
    return (envs.step(action)[0][0] for action in actions)


def mean_observation(args: Args, steps: int = 2_000) -> Tensor:
    """The background: in the mean of some random play, whatever moves has faded out. [4, 84, 84]."""
    return torch.tensor(sum(stack / steps for stack in random_play(args, steps)), dtype=torch.float32)


class Step(NamedTuple):
    """One step of every game: what the agent did, and then what `envs.step` returned. Arrays are [E, ...]."""

    actions: np.ndarray
    is_random: np.ndarray
    lives_before: np.ndarray
    obs: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: dict[str, np.ndarray]


def store_step(replay: ReplayBuffer, env: int, step: Step, args: Args) -> None:
    """Store one game's share of the step."""
    reward = np.clip(step.rewards[env], -1, 1)  # one scale of rewards lets one learning rate suit every game
    action, starts_sum = step.actions[env], step.is_random[env] and args.cut_n_step
    if step.terminated[env] or step.truncated[env]:  # obs shows the next game; a time limit does not end the return
        replay.add_step(env, action, reward, step.info["final_obs"][env, -1], step.terminated[env], starts_sum)
        replay.add_frame(env, step.obs[env, -1])
    else:  # a lost life ends the return, so that dying hurts at once, but the game goes on
        life_lost = args.life_loss_ends_return and step.info["lives"][env] < step.lives_before[env]
        replay.add_step(env, action, reward, step.obs[env, -1], life_lost, starts_sum)


def evaluate(q_network: QNetwork, args: Args, episodes: int) -> tuple[list[float], np.ndarray, int]:
    """Play whole games, one by one so that short ones count no more. Gives scores, the first obs and its action."""
    rng = np.random.default_rng([args.seed, 1])  # a stream that training does not use
    envs = make_envs(args, 1)
    scores, first_obs = [], []
    for _ in range(episodes):
        obs, _ = envs.reset(seed=rng.integers(2**31, size=1))
        first_obs.append(obs[0].copy())
        score, game_over = 0.0, False
        while not game_over:
            actions = greedy_actions(q_network, obs, args)
            if rng.random() < args.eval_e:
                actions = rng.integers(gym.spaces.flatdim(envs.single_action_space), size=1)
            obs, rewards, terminated, truncated, _ = envs.step(actions)
            score, game_over = score + float(rewards[0]), terminated[0] or truncated[0]
        scores.append(score)
    return scores, first_obs[0], int(greedy_actions(q_network, first_obs[0][None], args)[0])


def linear_schedule(start: float, end: float, duration: float, step: int) -> float:
    return end if step >= duration else start + (end - start) * step / duration


@torch.no_grad()
def update_target(target_network: QNetwork, q_network: QNetwork, rate: float) -> None:
    """target <- (1 - rate) * target + rate * online. Buffers are not learned, so they are copied."""
    for target, online in zip(target_network.parameters(), q_network.parameters(), strict=True):
        target.lerp_(online, rate)
    for target_buffer, online_buffer in zip(target_network.buffers(), q_network.buffers(), strict=True):
        target_buffer.copy_(online_buffer)


def batch_metrics(q_network: QNetwork, batch: Batch) -> dict[str, float]:
    return {"losses/q_values": pick(q_network.q_values(batch.obs), batch.actions).mean().item()}


def train(args: Args) -> None:
    rng = np.random.default_rng(args.seed)
    torch.manual_seed(args.seed)
    envs = make_envs(args, args.num_envs)
    n_actions = gym.spaces.flatdim(envs.single_action_space)
    q_network = QNetwork(n_actions, args).to(args.device)
    target_network = copy.deepcopy(q_network)
    optimizer = torch.optim.Adam(q_network.parameters(), args.learning_rate, eps=0.01 / args.batch_size, fused=True)
    replay = ReplayBuffer(args)
    # Run logs and saves. If the run folder holds a checkpoint, it loads that into these objects.
    run = Run(args, envs, rng, replay, q_network=q_network, target_network=target_network, optimizer=optimizer)

    obs, info = envs.reset(seed=rng.integers(2**31, size=args.num_envs))
    for env in range(args.num_envs):
        replay.add_frame(env, obs[env, -1])
    actions, random_steps_left, scores, lengths = np.zeros((4, args.num_envs), np.int64)  # [E] each
    for step, env in zip(run.steps, cycle(range(args.num_envs))):  # so that no period depends on how many games run
        # Act, in all games at once
        if env == 0:
            duration = args.exploration_fraction * args.total_timesteps
            epsilon = linear_schedule(args.start_e, args.end_e, duration, step - 1)
            for game in range(args.num_envs):
                if random_steps_left[game] == 0 and rng.random() < epsilon:  # start a random action
                    actions[game] = rng.integers(n_actions)
                    random_steps_left[game] = rng.zipf(2) if args.hold_random_actions else 1  # k, with chance ~ 1/k^2
            is_random = random_steps_left > 0  # [E]
            random_steps_left[is_random] -= 1
            if not is_random.all():
                actions = np.where(is_random, actions, greedy_actions(q_network, obs, args))
            played = Step(actions, is_random, info["lives"].copy(), *envs.step(actions))
            obs, info, scores, lengths = played.obs, played.info, scores + played.rewards, lengths + 1

        # Store
        store_step(replay, env, played, args)

        # Learn
        if step >= args.learning_starts and step % args.train_frequency == 0:
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = linear_schedule(args.learning_rate, 0, args.total_timesteps, step)
            batch = replay.sample(args.batch_size, rng)
            loss = batch_loss(q_network, target_network, batch, args)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 1000 < args.train_frequency:  # only then is the loss read, since that waits for the device
                require_finite(loss.item(), "the loss")
                run.log(step, {"losses/loss": loss.item()} | batch_metrics(q_network, batch))

        # Sync the target network
        if step % args.target_network_frequency == 0:
            update_target(target_network, q_network, args.target_tau)

        # Evaluate and log. A score is a whole game's, unclipped.
        if args.eval_frequency and step % args.eval_frequency == 0 and step < args.total_timesteps:
            run.evaluate(step, math.ceil(args.eval_episodes / 10))
        if step % 1000 == 0 or step == args.total_timesteps:
            run.log(step, {"charts/epsilon": epsilon, "charts/SPS": step / run.seconds()})
        if played.terminated[env] or played.truncated[env]:
            run.log(step, {"charts/episodic_return": float(scores[env]), "charts/episodic_length": int(lengths[env])})
            scores[env] = lengths[env] = random_steps_left[env] = 0
        if env == args.num_envs - 1 and 0 < args.checkpoint_frequency <= step - run.saved_step:
            run.checkpoint(step)
    run.finish()


# ======================================================================================================================
# The algorithm ends here. The rest is bookkeeping: metrics, checkpoints, and checks of the flags and the environment.
# ======================================================================================================================

FORMAT_VERSION = 2
MAY_CHANGE_ON_RESUME = "run_dir|device|num_threads|eval_frequency|checkpoint_frequency|track|wandb_.*"
FLAG_RANGES = {  # each number's least and greatest value, by the pattern of its name; the rest are counts from 1
    "gamma|.*_e|.*_(fraction|weight|exponent|scale)": (0, 1),
    "target_tau|cvar|learning_rate": (1e-12, 1),
    "seed|learning_starts|eval_frequency|checkpoint_frequency|kappa": (0, 2**32 - 1),
    "v_min|v_max": (-1e30, 1e30),
    "n_atoms": (2, 1e12),
}


class Run:
    """The run folder, the progress bar and W&B."""

    def __init__(self, args: Args, env: Any, rng: np.random.Generator, replay: ReplayBuffer, **parts: Any) -> None:
        self.args, self.rng, self.replay, self.parts, self.folder = args, rng, replay, parts, Path(args.run_dir)
        saved: dict[str, Any] = {"step": 0, "seconds": 0.0, "metrics_size": 0}
        if (self.folder / "checkpoint.pt").exists():
            saved, metrics = load(self.folder / "checkpoint.pt"), self.folder / "metrics.jsonl"
            require(metrics.stat().st_size >= saved["metrics_size"], f"{metrics} is damaged: it has been cut short")
            for name, part in parts.items():
                part.load_state_dict(saved[name])
            vars(replay).update(saved["replay"], **{name: saved["replay"][name].numpy() for name in saved["arrays"]})
            rng.bit_generator.state = saved["rng"]
        config = make_config(args) | describe_env(env, args)
        self.wandb = start_wandb(args, config) if args.track else None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.write("config.json", config)
        self.metrics = (self.folder / "metrics.jsonl").open("a")
        self.metrics.truncate(saved["metrics_size"])  # later rows are about to be made again
        if self.wandb:  # a kill loses the rows that W&B had not yet sent
            last_sent = self.wandb.summary.get("global_step", 0)
            for row in map(json.loads, Path(self.metrics.name).read_text().splitlines()):
                if row["global_step"] >= last_sent:
                    self.wandb.log(row)
        self.saved_step, self.start_time = saved["step"], time.perf_counter() - saved["seconds"]
        print(f"Training from step {self.saved_step} on {args.device}. Resume with: {resume_command(args)}", flush=True)
        steps = range(self.saved_step + 1, args.total_timesteps + 1)
        self.steps = tqdm(steps, total=args.total_timesteps, initial=self.saved_step, unit="step", disable=None)

    def seconds(self) -> float:
        return time.perf_counter() - self.start_time

    def write(self, name: str, content: dict) -> None:
        """Replace a file in one move, so that a kill leaves the old one or the new one."""
        require_finite(nn.utils.get_total_norm(self.parts["q_network"].parameters(), math.inf).item(), "a weight")
        with (self.folder / "partial.tmp").open("wb") as file:
            try:
                torch.save(content, file) if ".pt" in name else file.write(json.dumps(content, indent=1).encode())
            except RuntimeError as error:  # torch hides a full disk's OSError behind this
                raise error.__context__ or error from None
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self.folder / name)

    def log(self, step: int, row: dict[str, float]) -> None:
        print(json.dumps({"global_step": step} | row), file=self.metrics, flush=True)
        if self.wandb:
            self.wandb.log({"global_step": step} | row)

    def evaluate(self, step: int, episodes: int) -> dict[str, Any]:
        q_network = self.parts["q_network"]
        returns, obs, action = evaluate(q_network, self.args, episodes)
        self.log(step, {"eval/episodic_return": float(np.mean(returns))})
        self.steps.set_postfix(evaluation=np.mean(returns), refresh=False)
        state = torch.as_tensor(obs[None], device=self.args.device)
        result = {"eval_returns": returns, "start_action": action, "start_q": q_network.q_values(state)[0].tolist()}
        if hasattr(q_network, "distribution"):
            result["start_values"], result["start_probs"] = (part[0].tolist() for part in q_network.distribution(state))
            if self.wandb:
                from wandb import Histogram

                values, probs = result["start_values"][action], result["start_probs"][action]
                bins = Histogram(np_histogram=np.histogram(values, min(len(values), 512), weights=probs))
                self.wandb.log({"global_step": step, "eval/start_distribution": bins})
        return result

    def checkpoint(self, step: int) -> None:
        """Save the parts, and every attribute of the replay but `args`. After the last step, no replay is needed."""
        os.fsync(self.metrics.fileno())
        replay = {k: v for k, v in vars(self.replay).items() if k != "args" and step < self.args.total_timesteps}
        arrays = {k: torch.as_tensor(v) for k, v in replay.items() if isinstance(v, np.ndarray | np.generic)}
        state = {name: part.state_dict() for name, part in self.parts.items()}
        state |= {"replay": replay | arrays, "arrays": list(arrays), "rng": self.rng.bit_generator.state}
        state |= {"step": step, "seconds": self.seconds(), "metrics_size": os.path.getsize(self.metrics.name)}
        self.write("checkpoint.pt", state)
        self.saved_step = step

    def finish(self) -> None:
        steps, seconds = self.args.total_timesteps, self.seconds()
        self.checkpoint(steps)
        self.write("model.pt", {name: tensor.cpu() for name, tensor in self.parts["q_network"].state_dict().items()})
        result = self.evaluate(steps, self.args.eval_episodes)
        self.write("result.json", result | {"steps": steps, "seconds": seconds})
        self.metrics.close()
        if self.wandb:
            self.wandb.finish()


def require(condition: Any, complaint: str) -> None:
    if not condition:
        sys.exit(f"Error: {complaint}.")


def require_finite(value: Any, name: str) -> Any:
    is_finite = math.isfinite(value) if isinstance(value, float) else np.isfinite(value).all()
    require(is_finite, f"{name} is not finite, so the run has stopped; any checkpoint is kept")
    return value


def start_wandb(args: Args, config: dict[str, Any]) -> Any:
    import wandb

    name, group = f"{args.env_id}__{args.exp_name}__{args.seed}", args.wandb_group or args.exp_name
    place: dict[str, Any] = dict(entity=args.wandb_entity, project=args.wandb_project_name, group=group)
    try:
        is_ready = wandb.setup().settings.mode != "online" or wandb.login(prompt=False)
        require(is_ready, "--track needs a W&B login: run `wandb login`, or set WANDB_MODE=offline")
        run = wandb.init(**place, name=name, id=config["run_id"], config=config, resume="allow")
    except wandb.Error as error:
        if "created and deleted" in str(error):  # W&B never takes a deleted run's id again
            config["run_id"] = os.urandom(16).hex()
            return start_wandb(args, config)
        sys.exit(f"Error: W&B could not start: {error}")
    run.define_metric("*", step_metric="global_step")
    return run


def load(path: Path) -> Any:
    with suppress(ValueError, zipfile.BadZipFile):
        if path.suffix == ".json":
            return json.loads(path.read_bytes())
        if zipfile.ZipFile(path).testzip() is None:  # torch.load reads no checksum
            return torch.load(path, map_location="cpu", weights_only=True)
    sys.exit(f"Error: {path} is damaged, or belongs to something other than a run.")


def saved_config(folder: Path) -> dict[str, Any]:
    """The settings of the run in this folder, or none if the folder is empty."""
    config = load(folder / "config.json") if (folder / "config.json").exists() else {}
    is_empty = not folder.is_file() and {path.name for path in folder.glob("*")} <= {"partial.tmp"}
    require(is_empty or "source_hashes" in config, f"{folder} holds something other than a run: use a new --run-dir")
    migrate = shlex.join(["python", "-m", "benchmark", "migrate", str(folder)])
    require(is_empty or config["format_version"] >= FORMAT_VERSION, f"this run has an older format: run `{migrate}`")
    return config


def make_config(args: Args) -> dict[str, Any]:
    """What config.json holds. Refuses a folder that holds a run with other settings."""
    old, script = saved_config(Path(args.run_dir)), Path(__file__)
    config = {"format_version": FORMAT_VERSION, "script": script.stem} | json.loads(json.dumps(asdict(args)))
    for name, value in config.items():
        if old.get(name, value) != value and not re.fullmatch(MAY_CHANGE_ON_RESUME, name):
            sys.exit(f"Error: {args.run_dir} was made with {flag(name)} {old[name]}, not {value}: use a new --run-dir.")
    hashes = sorted({*old.get("source_hashes", []), hashlib.sha256(script.read_bytes()).hexdigest()})
    versions = {module.__name__: module.__version__ for module in (torch, gym, np)} | {"python": sys.version.split()[0]}
    versions["ale-py"] = ale_version
    return config | {"run_id": old.get("run_id", os.urandom(16).hex()), "source_hashes": hashes, "versions": versions}


def describe_env(envs: AtariVectorEnv, args: Args) -> dict[str, Any]:
    return {"sticky_actions": gym.spec(args.env_id).kwargs["repeat_action_probability"]}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-") if hasattr(Args, name) else name


def resume_command(args: Args) -> str:
    return shlex.join([sys.executable, __file__, "--run-dir", args.run_dir])


def check_flags(args: Args) -> None:
    for name, value in asdict(args).items():
        low, high = next((ends for names, ends in FLAG_RANGES.items() if re.fullmatch(names, name)), (1, 1e12))
        if type(value) in (int, float, tuple):
            is_valid = np.size(value) and all(low <= number <= high for number in np.ravel(value))
            require(is_valid, f"{flag(name)} must be from {low:.10g} to {high:.10g}, not {value}")
    if (v_min := getattr(args, "v_min", None)) is not None and (v_max := getattr(args, "v_max", None)) is not None:
        require(v_min < v_max, "--v-min must be below --v-max")
    try:
        torch.zeros(1, device=args.device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        sys.exit(f"Error: --device {args.device} is not available: {str(error).splitlines()[0]}")


def check_env(args: Args) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            spec = gym.spec(args.env_id)
    except gym.error.Error as error:
        sys.exit(f"Error: cannot use {args.env_id}: {error}")
    vector_script = Path(__file__).name.replace("_atari", "")
    require("game" in spec.kwargs, f"{args.env_id} is not an Atari game, so use {vector_script}")
    game = re.sub(r"ALE/|Deterministic|-v\d+", "", args.env_id)
    is_fixed = isinstance(spec.kwargs.get("frameskip", 4), int)
    require(is_fixed, f"{args.env_id} skips a random number of frames: use ALE/{game}-v5 or {game}NoFrameskip-v4")


def check_room(args: Args) -> None:
    """The replay takes its memory only as it fills, so a shortage would otherwise show hours into the run."""
    largest = max(len(lz4.block.compress(stack[-1])) for stack in random_play(args, 300))
    row_bytes = min(2 * largest + 500, 7_200)  # a trained agent reaches busier screens, but lz4 never needs more
    replay_gb = row_bytes * min(args.buffer_size, args.total_timesteps) / 1e9
    needed = replay_gb + 0.002 * args.num_envs + 1  # 2 MB for each emulator, and 1 GB for torch and the networks
    free = psutil.virtual_memory().available / 1e9
    free = min(free, float(os.environ.get("SLURM_MEM_PER_NODE", 0)) / 1e3 or free)  # a Slurm job's limit, in MB
    with suppress(OSError, ValueError):  # a container's limit, where there is one
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) / 1e9)
    require(needed < free, f"{needed:.1f} GB of memory needed, {free:.1f} free: lower --buffer-size or --num-envs")
    if 0 < args.checkpoint_frequency < args.total_timesteps:
        folder = Path(args.run_dir).absolute()
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free / 1e9
        free += sum(path.stat().st_size for path in folder.glob("*")) / 1e9  # a resumed run reuses its own space
        needed = 2 * (replay_gb + 0.05)  # the old checkpoint stays until the new one is whole
        require(needed < free, f"checkpoints need {needed:.1f} GB of disk but have {free:.1f}: lower --buffer-size")


def parse_args(argv: list[str] | None = None) -> Args:
    """A flag beats the settings of the run in --run-dir, which beat the defaults."""
    args = tyro.cli(Args, args=argv)
    name = f"{args.env_id}__{args.exp_name}__{args.seed}__{time.strftime('%y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    folder = Path(args.run_dir or Path("runs", re.sub(r"[^\w.-]", "-", name)))
    saved = {k: tuple(v) if type(v) is list else v for k, v in saved_config(folder).items() if hasattr(Args, k)}
    defaults: dict[str, Any] = saved | {"run_dir": str(folder)}
    args = tyro.cli(Args, args=argv, default=Args(**defaults))
    check_flags(args)
    if not saved:
        check_env(args)
        require(args.learning_starts < args.total_timesteps, "the run would end before --learning-starts: lower that")
    return args


def print_summary(folder: Path) -> None:
    result = load(folder / "result.json")
    returns, action, spread = np.array(result["eval_returns"]), result["start_action"], ""
    if "start_values" in result:
        errors = np.array(result["start_values"][action]) - result["start_q"][action]
        spread = f" (sd {math.sqrt(errors**2 @ result['start_probs'][action]):.3g})"
    print(f"Evaluation return: {returns.mean():.4g} (undiscounted; sd {returns.std():.3g}, {len(returns)} episodes)")
    print(f"Predicted discounted return from the start: {result['start_q'][action]:.4g}{spread}")
    clipped = np.array(re.findall(r'clipped_mass": ([^,}]+)', (folder / "metrics.jsonl").read_text()) or [0], float)
    if (share := clipped[len(clipped) * 4 // 5 :].mean()) > 1e-3:  # in the last fifth of the run
        print(f"Warning: {share:.1%} of returns fell outside the grid and were clipped: see --v-min and --v-max.")
    print(f"Trained for {result['steps']} steps in {result['seconds']:.0f} s. Files: {folder}")


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    torch.set_num_threads(args.num_threads)
    torch.set_flush_denormal(True)  # Adam's averages decay into tiny numbers, on which CPUs are slow
    np.empty(33_000_000, np.uint8)  # having freed this, glibc reuses large blocks, and asks the kernel for fewer
    folder, versions = Path(args.run_dir), make_config(args)["source_hashes"]
    try:
        if (folder / "result.json").exists():
            print("This run is already complete.")
        else:
            if len(versions) > 1:
                print(f"Warning: {Path(__file__).name} has been edited since this run began, so two versions made it.")
            check_room(args)
            train(args)
        print_summary(folder)
    except KeyboardInterrupt:
        if args.track:
            import wandb

            wandb.finish(exit_code=255)  # shown as killed, not as failed
        sys.exit(f"\nStopped. Resume with: {resume_command(args)}")
    except OSError as error:
        sys.exit(f"Error: {error}, so the run has stopped; any checkpoint in {folder} is kept.")
    (folder / "checkpoint.pt").unlink(missing_ok=True)


if __name__ == "__main__":
    gc.freeze()  # spares the garbage collector every object that the imports made
    main()
