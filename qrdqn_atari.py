# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "ale-py>=0.12.1", "gymnasium>=1.3", "numpy>=2", "psutil>=6",
#     "torch>=2.6", "tqdm>=4.66", "tyro>=1.0", "wandb>=0.32",
# ]
# ///
"""QR-DQN on Atari: learn the distribution of the return from pixels, as equally likely values.

The learning rule is that of qrdqn.py. The convolutions, preprocessing and replay are those of c51_atari.py.

Dabney, Rowland, Bellemare and Munos (2018), "Distributional Reinforcement Learning with Quantile Regression",
https://arxiv.org/abs/1710.10044

    python qrdqn_atari.py --env-id PongNoFrameskip-v4  # 50M steps, as in the paper: days
    python -m benchmark run atari-cpu --env-ids ALE/Freeway-v5 --variants qrdqn_atari  # half an hour on one core

Read qrdqn.py and c51_atari.py first: `diff c51_atari.py qrdqn_atari.py` shows what is new.
Shapes: B batch, E environments, A actions, H features, N quantiles, M target quantiles.
"""

import copy
import hashlib
import json
import math
import os
import re
import shlex
import shutil
import sys
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil
import torch
import tyro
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
    run_dir: str = ""  # where the files go (default: a new folder in runs/); give it again to resume
    total_timesteps: int = 50_000_000  # length of the run
    device: str = "cuda" if torch.cuda.is_available() else "cpu"  # where the networks live
    num_threads: int = 1  # CPU threads for torch and for the emulator
    bf16: bool = False  # run the hidden layers in bfloat16; the distribution stays in float32

    learning_rate: float = 5e-5  # Adam's step size
    anneal_lr: bool = False  # lower the learning rate linearly to 0
    gamma: float = 0.99  # discount per step
    batch_size: int = 32  # transitions per update
    buffer_size: int = 1_000_000  # transitions kept for replay, 7 kB each
    learning_starts: int = 50_000  # steps before the first update
    train_frequency: int = 4  # steps between updates
    n_step: int = 1  # rewards summed before bootstrapping
    cut_n_step: bool = True  # end that sum before a random action, so that it measures the greedy policy
    subtract_background: bool = False  # show the network only what moves, which speeds up a short run
    life_loss_ends_return: bool = True  # learn as if a lost life ended the game
    target_network_frequency: int = 10_000  # steps between target network updates
    target_tau: float = 1.0  # how far the target network moves each time: 1 is a hard copy, 1e-3 a soft update

    start_e: float = 1.0  # epsilon, the chance of starting a random action, at first
    end_e: float = 0.01  # epsilon once it has fallen
    exploration_fraction: float = 0.02  # share of the run over which it falls
    hold_random_actions: bool = False  # explore further: repeat a random action k times, with chance ~ 1/k^2

    n_quantiles: int = 200  # equally likely values per action
    kappa: float = 0.0  # Huber threshold; the usual 1 shrinks the spread when rewards are small
    double_q: bool = False  # let the online network pick the next action, as in ddqn.py

    eval_frequency: int = 250_000  # steps between evaluations; 0 is only at the end
    eval_episodes: int = 30  # games in the final evaluation; the earlier ones play a tenth as many
    eval_e: float = 0.001  # epsilon in evaluation, which frees an agent that is stuck in a loop
    max_episode_steps: int = 27_000  # time limit: 108,000 frames, or 30 minutes of play
    checkpoint_frequency: int = 250_000  # least number of steps between checkpoints; 0 is never
    track: bool = False  # log to Weights & Biases
    wandb_project_name: str = "distributional-rl"  # the W&B project
    wandb_entity: str | None = None  # the W&B team or user
    wandb_group: str | None = None  # the W&B group (default: --exp-name)


def nature_convolutions() -> nn.Sequential:
    """The convolutions of Mnih et al. (2015): [B, 4, 84, 84] -> [B, H], with H = 3136."""
    return nn.Sequential(
        nn.Conv2d(4, 32, kernel_size=8, stride=4),  # [B, 32, 20, 20]
        nn.ReLU(),
        nn.Conv2d(32, 64, kernel_size=4, stride=2),  # [B, 64, 9, 9]
        nn.ReLU(),
        nn.Conv2d(64, 64, kernel_size=3, stride=1),  # [B, 64, 7, 7]
        nn.ReLU(),
        nn.Flatten(),
    ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def channels_last(stacks: Tensor) -> Tensor:
    """[..., 4, 84, 84] -> [..., 84, 84, 4], the order in memory on which convolutions are quickest."""
    return torch.stack(stacks.unbind(-3), -1)  # a quicker stacks.movedim(-3, -1).contiguous()


class ScalePixels(nn.Module):
    """uint8 frames become floats only here, on the device: pixel / 255, or else (pixel - background) / 32.

    A ball is a few pixels among 7,056 that seldom change, so at first every state looks alike to the network.
    Without the background, the ball is nearly all that there is to see.
    """

    background: Tensor

    def __init__(self, args: Args) -> None:
        super().__init__()
        self.scale = 32 if args.subtract_background else 255
        background = mean_observation(args) if args.subtract_background else torch.zeros(4, 84, 84)
        self.register_buffer("background", channels_last(background), persistent=args.subtract_background)

    def forward(self, obs: Tensor) -> Tensor:
        pixels = channels_last(obs).float()  # [B, 84, 84, 4]
        return pixels.sub_(self.background).div_(self.scale).permute(0, 3, 1, 2)  # [B, 4, 84, 84] with no copy


def midpoints(n: int) -> Tensor:
    """tau_i = (i + 1/2) / n: the middles of n equal slices of probability."""
    return (torch.arange(n) + 0.5) / n


class QNetwork(nn.Module):
    taus: Tensor

    def __init__(self, n_actions: int, args: Args) -> None:
        super().__init__()
        self.bf16 = args.bf16
        self.scale_pixels = ScalePixels(args)
        self.trunk = nature_convolutions()
        self.hidden = nn.Sequential(nn.Linear(3136, 512), nn.ReLU())
        self.head = nn.Linear(512, n_actions * args.n_quantiles)
        self.register_buffer("taus", midpoints(args.n_quantiles))  # [N]

    def quantiles(self, obs: Tensor) -> Tensor:
        with torch.autocast(obs.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            hidden = self.hidden(self.trunk(self.scale_pixels(obs)))  # [B, 512]
        return self.head(hidden.float()).view(len(obs), -1, len(self.taus))  # [B, A, N]

    def distribution(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Z(s, .) for reports, not for training: each action's returns, in rising order, and their probabilities."""
        values = self.quantiles(obs).sort(2).values  # nothing stops learned quantiles from crossing
        return values, torch.full_like(values, 1 / len(self.taus))  # [B, A, N] each

    def q_values(self, obs: Tensor) -> Tensor:
        return self.quantiles(obs).mean(2)  # [B, A]


class Batch(NamedTuple):
    obs: Tensor  # [B, 4, 84, 84] uint8
    actions: Tensor  # [B]
    rewards: Tensor  # [B] the discounted sum of up to n rewards
    discounts: Tensor  # [B] gamma to the power of the steps in that sum, or 0 if the episode terminated
    next_obs: Tensor  # [B, 4, 84, 84] the observation after those steps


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
    next_quantiles = target_network.quantiles(batch.next_obs)  # [B, A, M]
    choosing_quantiles = q_network.quantiles(batch.next_obs) if args.double_q else next_quantiles
    next_actions = choosing_quantiles.mean(2).argmax(1)  # [B] the highest mean
    return batch.rewards[:, None] + batch.discounts[:, None] * pick(next_quantiles, next_actions)  # [B, M]


def batch_loss(q_network: QNetwork, target_network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """Quantile regression of Z(s, a) on the target's values (the paper's Algorithm 1)."""
    targets = bellman_target(q_network, target_network, batch, args)  # [B, M]
    taus = q_network.taus.expand(len(batch.obs), -1)  # [B, N]
    quantiles = pick(q_network.quantiles(batch.obs), batch.actions)  # [B, N]
    return quantile_loss(quantiles, targets, taus, args.kappa)


def pick(per_action: Tensor, actions: Tensor) -> Tensor:
    """Each sample's entry for its own action. per_action [B, A, ...], actions [B] -> [B, ...]."""
    return per_action[torch.arange(len(actions), device=actions.device), actions]


@torch.inference_mode()
def greedy_actions(q_network: QNetwork, obs: np.ndarray, args: Args) -> np.ndarray:
    states = to_device(obs, args.device)  # [E, 4, 84, 84]
    return q_network.q_values(states).argmax(1).cpu().numpy()  # [E]


def to_device(array: np.ndarray, device: str) -> Tensor:
    """From pinned memory, a copy to a GPU is queued and nothing waits for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.startswith("cuda") else tensor.to(device)


class ReplayBuffer:
    """One ring of rows for each environment, whose number is `env`. A row is a frame and the step taken from it.

    A frame here is the one 84 x 84 image that a step yields. `sample` rebuilds the stacks of 4 and the n-step sums.
    """

    def __init__(self, args: Args) -> None:
        self.args = args
        spare_rows = 8  # the oldest 3 rows and the newest cannot be sampled, and a tiny ring needs some that can
        self.length = math.ceil(min(args.buffer_size, args.total_timesteps) / args.num_envs) + spare_rows
        shape = args.num_envs, self.length
        self.frames = np.zeros((*shape, 84, 84), np.uint8)
        self.ages = np.zeros(shape, np.int64)  # frames before this one in its game
        self.has_step = np.zeros(shape, bool)  # False for a game's last frame, and for a ring's newest
        self.actions = np.zeros(shape, np.int64)
        self.rewards = np.zeros(shape, np.float32)
        self.ends_return = np.zeros(shape, bool)  # the step ended the game or lost a life, so its discount is 0
        self.starts_sum = np.zeros(shape, bool)  # a random action: the n-step sums of earlier rows stop before it
        self.added = np.zeros(args.num_envs, np.int64)

    def add_frame(self, env: int, frame: np.ndarray, age: int = 0) -> None:
        row = env, self.added[env] % self.length
        self.frames[row], self.ages[row], self.has_step[row] = frame, age, False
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
        stacks = self.frames[envs[:, None], (rows[:, None] - steps_back) % self.length]  # [B, 4, 84, 84]
        stacks[steps_back > self.ages[envs, rows][:, None]] = 0
        return stacks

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


def mean_observation(args: Args, steps: int = 2_000) -> Tensor:
    """The background: in the mean of some random play, whatever moves has faded out. [4, 84, 84]."""
    envs, rng = make_envs(args, 1), np.random.default_rng(args.seed)
    envs.reset(seed=rng.integers(2**31, size=1))
    actions = rng.integers(gym.spaces.flatdim(envs.single_action_space), size=(steps, 1))
    stacks = (envs.step(action)[0][0] for action in actions)  # [4, 84, 84] each
    return torch.tensor(sum(stack / steps for stack in stacks), dtype=torch.float32)


def store_step(
    replay: ReplayBuffer, env: int, action: int, is_random: bool, lives: int, outcome: tuple, args: Args
) -> None:
    """Store one environment's share of `outcome`, which is what `envs.step` returned. `lives` is from before it."""
    obs, rewards, terminated, truncated, info = outcome
    reward = np.clip(rewards[env], -1, 1)  # one scale of rewards lets one learning rate suit every game
    starts_sum = is_random and args.cut_n_step
    if terminated[env] or truncated[env]:  # obs already shows the next game; a time limit does not end the return
        replay.add_step(env, action, reward, info["final_obs"][env, -1], terminated[env], starts_sum)
        replay.add_frame(env, obs[env, -1])
    else:  # a lost life ends the return, so that dying hurts at once, but the game goes on
        life_lost = args.life_loss_ends_return and info["lives"][env] < lives
        replay.add_step(env, action, reward, obs[env, -1], life_lost, starts_sum)


def evaluate(q_network: QNetwork, args: Args, episodes: int) -> tuple[list[float], np.ndarray]:
    """Play whole games, one by one so that short ones count no more. Gives raw scores and the first observation."""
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
    return scores, first_obs[0]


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
    torch.manual_seed(args.seed)
    envs = make_envs(args, args.num_envs)
    n_actions = gym.spaces.flatdim(envs.single_action_space)
    q_network = QNetwork(n_actions, args).to(args.device)
    target_network = copy.deepcopy(q_network)
    optimizer = torch.optim.Adam(q_network.parameters(), args.learning_rate, eps=0.01 / args.batch_size, fused=True)
    replay = ReplayBuffer(args)
    # Run logs and saves. If the run folder holds a checkpoint, it loads that into these objects.
    run = Run(args, rng, replay, q_network=q_network, target_network=target_network, optimizer=optimizer)

    obs, info = envs.reset(seed=rng.integers(2**31, size=args.num_envs))
    for env in range(args.num_envs):
        replay.add_frame(env, obs[env, -1])
    actions, random_steps_left, scores, lengths = np.zeros((4, args.num_envs), np.int64)  # [E] each
    step = run.saved_step
    while step < args.total_timesteps:
        # Act, in all environments at once
        epsilon = linear_schedule(args.start_e, args.end_e, args.exploration_fraction * args.total_timesteps, step)
        for env in range(args.num_envs):
            if random_steps_left[env] == 0 and rng.random() < epsilon:  # start a random action
                actions[env] = rng.integers(n_actions)
                random_steps_left[env] = rng.zipf(2) if args.hold_random_actions else 1  # k, with chance ~ 1/k^2
        is_random = random_steps_left > 0  # [E]
        random_steps_left[is_random] -= 1
        if not is_random.all():
            actions = np.where(is_random, actions, greedy_actions(q_network, obs, args))
        lives = info["lives"].copy()
        outcome = envs.step(actions)
        obs, rewards, terminated, truncated, info = outcome
        scores, lengths = scores + rewards, lengths + 1

        # Then count their steps one by one, so that no period depends on how many there are
        for env in range(min(args.num_envs, args.total_timesteps - step)):
            step += 1

            # Store
            store_step(replay, env, actions[env], is_random[env], lives[env], outcome, args)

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

            # Log and evaluate. A score is a whole game's, unclipped.
            run.log_step(step, epsilon)  # calls `evaluate` when it is due
            if terminated[env] or truncated[env]:
                run.log_episode(step, scores[env], lengths[env])
                scores[env] = lengths[env] = random_steps_left[env] = 0
        run.checkpoint_if_due(step)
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
        if step % LOG_FREQUENCY < self.args.train_frequency:
            require_finite(loss.item(), "the loss")  # only here, since it waits for the device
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
        action = int(greedy_actions(self.q_network, obs[None], self.args)[0])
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
    config["sticky_actions"] = gym.spec(args.env_id).kwargs["repeat_action_probability"]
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
    versions["ale-py"] = version("ale-py")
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
    require("at least 1", lambda x: x >= 1, "num_envs")
    require("from 0 to 1", lambda x: 0 <= x <= 1, "eval_e")
    require("at least 1", lambda x: x >= 1, "n_quantiles")
    require("at least 0 and finite", lambda x: 0 <= x < math.inf, "kappa")
    try:
        torch.zeros(1, device=args.device).item()
    except (RuntimeError, AssertionError, ImportError):
        sys.exit(f"Error: --device {args.device} is not available.")


def check_env(args: Args) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            spec = gym.spec(args.env_id)
    except gym.error.Error as error:
        sys.exit(f"Error: cannot use {args.env_id}: {error}")
    if "game" not in spec.kwargs:
        sys.exit(f"Error: {args.env_id} is not an Atari game, so use {Path(__file__).name.replace('_atari', '')}.")


def check_room(args: Args) -> None:
    """The replay takes its memory only as it fills, so a shortage would otherwise show hours into the run."""
    replay_gb = 7.1e-6 * min(args.buffer_size, args.total_timesteps)
    needed, free = replay_gb + 1, psutil.virtual_memory().available / 1e9  # 1 GB for torch and the networks
    free = min(free, float(os.environ.get("SLURM_MEM_PER_NODE", 0)) / 1e3 or free)  # a Slurm job's limit, in MB
    with suppress(OSError, ValueError):  # a container's limit, where there is one
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) / 1e9)
    if needed > free:
        sys.exit(
            f"Error: the run needs {needed:.1f} GB of memory but has {free:.1f}: find more, or lower --buffer-size."
        )
    if 0 < args.checkpoint_frequency < args.total_timesteps:
        folder = Path(args.run_dir).absolute()
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free / 1e9
        free += sum(path.stat().st_size for path in folder.glob("*")) / 1e9  # a resumed run reuses its own space
        needed = 2 * (replay_gb + 0.05)  # the old checkpoint stays until the new one is whole
        if needed > free:
            sys.exit(
                f"Error: checkpoints need {needed:.1f} GB of disk but have {free:.1f}: free some, or turn them off."
            )


def parse_args(argv: list[str] | None = None) -> Args:
    args = tyro.cli(Args, args=argv)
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
            check_room(args)
            train(args)
    except KeyboardInterrupt:
        sys.exit(f"\nStopped. Resume with: {resume_command(args)}")
    except (FloatingPointError, OSError) as error:
        sys.exit(f"Error: {error}, so the run has stopped; any checkpoint in {args.run_dir} is kept.")
    Path(args.run_dir, "checkpoint.pt").unlink(missing_ok=True)
    print_summary(args)


if __name__ == "__main__":
    main()
