# /// script
# requires-python = ">=3.11"
# dependencies = ["gymnasium>=1.3", "gymnasium[box2d]>=1.3; platform_machine != 'aarch64'",
#                 "numpy>=2", "psutil>=6", "torch>=2.6", "tqdm>=4.66", "tyro>=1.0", "wandb>=0.32"]
# ///
"""FQF: learn the quantiles of the return, and also which fractions to take them at.

IQN averages its quantile function at fixed, even fractions. FQF cuts the probability into N slices of learned widths,
and gives each the quantile at its middle. The slices narrow where the quantile function is steep, as in a tail, so the
same N values come closer to the whole distribution. `fraction_loss` moves the cuts.

Yang et al. (2019), "Fully Parameterized Quantile Function for Distributional Reinforcement Learning",
https://arxiv.org/abs/1911.02140

    python fqf.py --env-id CartPole-v1
    python fqf.py --env-id FrozenLake-v1 --no-learn-fractions

Read iqn.py first: `diff iqn.py fqf.py` shows what is new.
Shapes: B batch, D observation size, A actions, H features, N quantiles, M target quantiles.
"""

import copy
import gc
import hashlib
import importlib
import json
import math
import os
import random
import re
import shlex
import sys
import time
import warnings
import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil
import torch
import tyro
from numpy import ndarray as Array
from torch import Tensor, nn
from tqdm import tqdm


@dataclass
class Args:
    """Every period counts environment steps. A few defaults depend on the task: see `task_defaults`."""

    env_id: str = "CartPole-v1"  # a Gymnasium id, or my_module:MyEnv-v0
    env_kwargs: str = "{}"  # JSON for the environment's constructor
    seed: int = 1  # seeds the network, the exploration and the environment
    exp_name: str = Path(__file__).stem  # the run's name in its folder and in W&B
    run_dir: str = ""  # where the files go (default: a new folder in runs/); give it alone to resume
    total_timesteps: int = 100_000  # length of the run
    device: str = "cpu"  # networks this small are quickest on a CPU
    num_threads: int = 1  # CPU threads for torch

    learning_rate: float = 4e-3  # Adam's step size; the outermost quantiles need a large one
    anneal_lr: bool = True  # lower the learning rate linearly to 0
    gamma: float = 0.99  # discount per step
    batch_size: int = 128  # transitions per update
    buffer_size: int = 50_000  # transitions kept for replay; older ones hold the rewards of a worse policy
    learning_starts: int = 1_000  # steps before the first update
    train_frequency: int = 8  # steps between updates
    n_step: int = 5  # rewards summed before bootstrapping
    cut_n_step: bool = True  # end that sum before a random action, so that it measures the greedy policy
    hidden_sizes: tuple[int, ...] = (128, 128)  # widths of the hidden layers
    layer_norm: bool = True  # normalise each hidden layer, which steadies learning
    convolve: bool = True  # start with a convolution, if the observation is a picture
    picture_shape: tuple[int, int, int] | None = None  # its height, width and planes (default: those of a small board)
    target_network_frequency: int = 64  # steps between target network updates
    target_tau: float = 1.0  # how far the target network moves each time: 1 is a hard copy, 1e-3 a soft update
    rescale_obs: bool = True  # fit the network's inputs to the observations seen
    rescale_returns: bool = True  # fit its outputs to the returns seen
    rescale_fraction: float = 0.8  # share of the learning during which both are refitted

    start_e: float = 1.0  # epsilon, the chance of starting a random action, at first
    end_e: float = 0.05  # epsilon once it has fallen
    exploration_fraction: float = 0.2  # share of the run over which it falls
    hold_random_actions: bool = True  # explore further: repeat a random action k times, with chance ~ 1/k^2
    mask_actions: bool = True  # take only the actions that info["action_mask"] allows

    n_quantiles: int = 16  # N: slices of probability, each with one quantile
    n_target_taus: int = 32  # M: equally likely values drawn from the target's slices
    learn_fractions: bool = True  # learn the slices' widths; without this they stay even
    fraction_scale: float = 0.03  # shrinks the widths' logits, so they learn slowly; the paper has a second optimiser
    even_weight: float = 0.1  # share of the widths kept even, so that no slice vanishes; the paper has an entropy bonus
    train_cuts: bool = True  # learn the quantiles at the cuts too, on which moving a slice relies; the paper does not
    jitter: bool = True  # learn from a random point of each slice; the paper's middles bias the mean
    silu: bool = True  # SiLU in tau's embedding; the paper's ReLU can go dead at small taus, and miss rare losses
    kappa: float = 0.0  # Huber threshold, in units of reward; the usual 1 shrinks the spread when rewards are small
    learn_tails: bool = True  # also learn what lies beyond the outermost quantiles, so that a rare large loss counts
    double_q: bool = False  # let the online network pick the next action, as in ddqn.py
    cvar: float = 1.0  # choose actions by the mean of this worst share of returns; 1 is the plain mean

    eval_frequency: int = 5_000  # steps between greedy evaluations; 0 is only at the end
    eval_episodes: int = 100  # episodes in the final evaluation; the earlier ones play a twentieth as many
    max_episode_steps: int | None = None  # time limit (default: the environment's own, or else 1000)
    checkpoint_frequency: int = 10_000  # least number of steps between checkpoints; 0 is only at the end
    track: bool = False  # log to Weights & Biases
    wandb_project_name: str = "distributional-rl"  # the W&B project
    wandb_entity: str | None = None  # the W&B team or user
    wandb_group: str | None = None  # the W&B group (default: --exp-name)


def task_defaults(args: Args) -> dict[str, Any]:
    """These beat the defaults above, and a flag beats these."""
    name = args.env_id.split("-v")[0]
    lengths = {"Acrobot": 60_000, "CartPole": 30_000, "CliffWalking": 25_000}
    defaults: dict[str, Any] = dict(total_timesteps=lengths.get(name, Args.total_timesteps))
    defaults["max_episode_steps"] = 200 if name.startswith("CliffWalking") else None  # it has no limit of its own
    if args.cvar < 1:  # a tail needs more samples of every action than a mean does, and long sums blur it
        defaults |= dict(buffer_size=100_000, end_e=0.1, n_step=1)
    return defaults


def relu_layers(*sizes: int, norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), *([nn.LayerNorm(outputs)] if norm else []), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def taus_in(widths: Tensor, jitter: bool = False) -> Tensor:
    """A fraction in each slice: its middle, or with `jitter` a random point. widths [B, N] -> [B, N].

    Middles round the distribution, and bootstrapping adds up the errors. Random points are right on average.
    """
    middles = widths.cumsum(1) - widths / 2
    if not jitter:
        return middles
    points = middles + widths * (torch.rand(widths.shape).to(widths) - 0.5)
    return points.clamp(middles[:, :1], middles[:, -1:])  # the tails stand for what lies further out


class QNetwork(nn.Module):
    def __init__(self, obs_size: int, n_actions: int, args: Args) -> None:
        super().__init__()
        self.scale_inputs, self.convolve = InputScale(obs_size, args), Convolution(obs_size, args)
        self.trunk = relu_layers(self.convolve.size, *args.hidden_sizes, norm=args.layer_norm)
        self.head = nn.Linear(args.hidden_sizes[-1], n_actions)
        self.embed_tau = nn.Sequential(nn.Linear(64, args.hidden_sizes[-1]), nn.SiLU() if args.silu else nn.ReLU())
        self.tail_head = nn.Linear(args.hidden_sizes[-1], n_actions * 2)
        self.fraction_head = nn.Linear(args.hidden_sizes[-1], args.n_quantiles)
        for weights in *self.tail_head.parameters(), *self.fraction_head.parameters():
            nn.init.zeros_(weights)
        self.scale_outputs = OutputScale(self.head, self.tail_head)
        self.frequencies = nn.Buffer(math.pi * torch.arange(64))  # [64] to spread one tau over 64 inputs
        self.is_outermost = nn.Buffer(torch.eye(args.n_quantiles)[[0, -1]], persistent=False)  # [2, N]
        self.fraction_scale, self.even_weight = args.fraction_scale, args.even_weight

    def features(self, obs: Tensor) -> Tensor:
        """The widths and the quantiles share them."""
        return self.trunk(self.convolve(self.scale_inputs(obs)))  # [B, H]

    def widths(self, features: Tensor) -> Tensor:
        """The fraction proposal network: each slice's probability, for all actions. It does not train the trunk."""
        proposed = (self.fraction_scale * self.fraction_head(features.detach())).softmax(1)  # [B, N]
        return (1 - self.even_weight) * proposed + self.even_weight / proposed.shape[1]

    def forward(self, features: Tensor, taus: Tensor) -> tuple[Tensor, Tensor]:
        """The paper's quantiles [B, A, N], and our low and high tails [B, A, 2]: see `tail_loss`.

        Z_tau(s, .) = head(features * phi(tau)), with phi(tau) = SiLU(Linear(cos(pi i tau))) for i = 0..63. That is
        IQN's equation 4, which has ReLU. taus is [B, N].
        """
        phi = self.embed_tau(torch.cos(taus[..., None] * self.frequencies))  # [B, N, H]
        # The head is linear, so its weights can meet the features first, and features * phi [B, N, H] is never made.
        quantiles = (phi @ (features[:, None] * self.head.weight).mT + self.head.bias).mT  # [B, N, A] -> [B, A, N]
        tails = self.tail_head(features).view(features.shape[0], -1, 2)
        return self.scale_outputs(quantiles), self.scale_outputs.scale * tails

    def with_tails(self, quantiles: Tensor, tails: Tensor, widths: Tensor) -> Tensor:
        """Add the tails (see `tail_loss`) to the first and last slice, so that the mean gains tail / N at any width.

        quantiles [..., N], tails [..., 2], widths [..., N] -> [..., N].
        """
        return quantiles + tails @ self.is_outermost / (widths * widths.shape[-1])

    def slices(self, obs: Tensor, jitter: bool = False) -> tuple[Tensor, Tensor]:
        """Z(s, .) as N values [B, A, N] and their probabilities [B, 1, N]."""
        widths = self.widths(features := self.features(obs))  # [B, N]
        quantiles, tails = self(features, taus_in(widths, jitter))
        return self.with_tails(quantiles, tails, widths[:, None]), widths[:, None]

    def distribution(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Z(s, .) for reports, not for training: each action's returns, in rising order, and their probabilities."""
        return in_rising_order(*self.slices(obs))  # [B, A, N] each

    def q_values(self, obs: Tensor) -> Tensor:
        values, probs = self.slices(obs)
        return (values * probs).sum(2)  # [B, A]


def in_rising_order(values: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
    """Nothing stops learned quantiles from crossing."""
    values, order = values.sort(2)
    return values, probs.expand_as(values).gather(2, order)


class Batch(NamedTuple):
    obs: Tensor  # [B, D]
    actions: Tensor  # [B]
    rewards: Tensor  # [B] the discounted sum of up to n rewards
    discounts: Tensor  # [B] gamma to the power of the steps in that sum, or 0 if the episode terminated
    next_obs: Tensor  # [B, D] the observation after those steps
    next_masks: Tensor  # [B, A] the actions allowed there


def pick(per_action: Tensor, actions: Tensor) -> Tensor:
    """Each sample's entry for its own action. per_action [B, A, ...], actions [B] -> [B, ...]."""
    return per_action[torch.arange(len(actions), device=actions.device), actions]


def best_action(values: Tensor, probs: Tensor, masks: Tensor, alpha: float) -> Tensor:
    """The allowed action with the highest mean return. values [B, A, N], probs [B, 1, N], masks [B, A] -> [B]."""
    scores = (values * probs).sum(2)  # [B, A]
    if alpha < 1:  # or with the highest conditional value at risk (CVaR): the mean of the worst alpha share
        values, probs = in_rising_order(values, probs)
        mass_in_tail = (alpha - (probs.cumsum(2) - probs)).clamp(min=0).minimum(probs)  # [B, A, N]
        scores = (values * mass_in_tail).sum(2) / alpha
    return scores.where(masks, -math.inf).argmax(1)


@torch.inference_mode()
def greedy_action(q_network: QNetwork, obs: np.ndarray, args: Args, mask: np.ndarray | bool = True) -> int:
    state, allowed = torch.as_tensor(obs[None], device=args.device), torch.as_tensor(mask, device=args.device)
    return int(best_action(*q_network.slices(state), allowed, args.cvar))


def fraction_loss(cuts: Tensor, at_cuts: Tensor, at_middles: Tensor) -> Tensor:
    """A loss whose gradient is that of the Wasserstein-1 distance from the slices to the quantile function F^-1.

    dW1 / dtau_i = 2 F^-1(tau_i) - F^-1(m_i) - F^-1(m_(i-1)), where the m are the middles beside the cut tau_i (the
    paper's Proposition 1). So a cut settles where its quantile lies half way between its two slices' values.
    cuts [B, N - 1], at_cuts [B, N - 1], at_middles [B, N] -> scalar.
    """
    slopes = 2 * at_cuts - at_middles[:, 1:] - at_middles[:, :-1]  # [B, N - 1]
    return (slopes.detach() * cuts).sum(1).mean()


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


def tail_loss(tails: Tensor, outermost: Tensor, targets: Tensor, n_quantiles: int, scale: Tensor) -> Tensor:
    """Our extra. No quantile moves for a loss rarer than 1 in 2N, however large, so their mean would miss it.

    The tails make up the difference. By squared error, as in DQN, the low one learns the mean of min(target - lowest
    quantile, 0) and the high one of max(target - highest quantile, 0). Each is added to one value of N, so times N.
    tails [B, 2], outermost [B, 2] the lowest and highest quantile, targets [B, M] -> scalar, in units of reward.
    """
    lowest, highest = outermost.detach().split(1, dim=1)  # [B, 1] each
    beyond = torch.stack([(targets - lowest).clamp(max=0), (targets - highest).clamp(min=0)], 1)  # [B, 2, M]
    beyond = beyond.where(beyond.abs() > 4 * scale, 0)  # a near miss is only the quantile's own noise
    return n_quantiles * nn.functional.mse_loss(tails / n_quantiles, beyond.mean(2)) / scale


@torch.no_grad()
def bellman_target(q_network: QNetwork, target_network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """r + discount * Z_target(s', a'), where a' is the greedy next action."""
    next_values, next_probs = target_network.slices(batch.next_obs, args.jitter)  # [B, A, N], [B, 1, N]
    chooser = q_network.slices(batch.next_obs) if args.double_q else (next_values, next_probs)
    next_actions = best_action(*chooser, batch.next_masks, args.cvar)  # [B]
    # The paper counts slices equally. We count each by its width: M evenly spaced taus take their slices' values.
    taus = (torch.arange(args.n_target_taus) + torch.rand(len(next_probs), 1)).to(next_probs) / args.n_target_taus
    which = (taus[:, :, None] > next_probs.cumsum(2)[:, :, :-1]).sum(2)  # [B, M] the number of cuts below each tau
    return batch.rewards[:, None] + batch.discounts[:, None] * pick(next_values, next_actions).gather(1, which)


def batch_loss(q_network: QNetwork, target_network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """Quantile regression of Z(s, a) at the proposed fractions, and a step for those (the paper's Algorithm 1)."""
    targets = bellman_target(q_network, target_network, batch, args)  # [B, M]
    widths = q_network.widths(features := q_network.features(batch.obs))  # [B, N]
    cuts = widths.cumsum(1)[:, :-1]  # [B, N - 1]
    taus = torch.cat([taus_in(widths, args.jitter), cuts], 1).detach()  # [B, 2N - 1]
    quantiles, tails = (pick(output, batch.actions) for output in q_network(features, taus))
    n = 2 * args.n_quantiles - 1 if args.train_cuts else args.n_quantiles
    loss = quantile_loss(quantiles[:, :n], targets, taus[:, :n], args.kappa)
    with torch.no_grad():
        at_middles = pick(q_network(features, taus_in(widths))[0], batch.actions)  # [B, N]
    if args.learn_fractions:  # the tails count, so that a rare loss draws a cut towards it
        at_cuts = quantiles[:, args.n_quantiles :]  # [B, N - 1]
        loss = loss + fraction_loss(cuts, at_cuts, q_network.with_tails(at_middles, tails, widths))
    if args.learn_tails:
        loss = loss + tail_loss(tails, at_middles[:, [0, -1]], targets, args.n_quantiles, q_network.scale_outputs.scale)
    return loss


class ReplayBuffer:
    """The last `capacity` transitions, one to a row. Each step starts a row, and extends the rows that are still open.

    After k steps a row holds the reward r_0 + ... + gamma^(k-1) r_(k-1), the discount gamma^k and the observation s_k.
    It closes at k = n_step, or when `open_rows` is cleared. With n_step 1, a row is the usual (s, a, r, s').
    """

    def __init__(self, obs_size: int, n_actions: int, args: Args) -> None:
        self.args, self.capacity = args, min(args.buffer_size, args.total_timesteps)
        self.obs, self.next_obs = (np.zeros((self.capacity, obs_size), np.float32) for _ in range(2))
        self.rewards, self.discounts = (np.zeros(self.capacity, np.float32) for _ in range(2))
        self.actions, self.next_masks = np.zeros(self.capacity, np.int64), np.zeros((self.capacity, n_actions), bool)
        self.added, self.reward_range = 0, (math.inf, -math.inf)
        self.open_rows: list[int] = []

    def add(self, obs: Array, action: int, reward: float, terminated: bool, next_obs: Array, next_mask: Array) -> None:
        new, self.added = self.added % self.capacity, self.added + 1
        self.obs[new], self.actions[new], self.rewards[new], self.discounts[new] = obs, action, 0, 1
        self.open_rows = [*self.open_rows, new][-min(self.args.n_step, self.capacity) :]
        for row in self.open_rows:
            self.rewards[row] += self.discounts[row] * reward
            self.discounts[row] *= 0 if terminated else self.args.gamma  # not 0 at a time limit: the task could go on
            self.next_obs[row], self.next_masks[row] = next_obs, next_mask
        low, high = self.reward_range
        self.is_surprised = not 2 * low - high <= reward <= 2 * high - low  # by a reward far from all before it
        self.reward_range = min(low, float(reward)), max(high, float(reward))

    def sample(self, batch_size: int, rng: np.random.Generator, with_extremes: bool = False) -> Batch:
        rows = rng.integers(size := min(self.added, self.capacity), size=batch_size)
        if with_extremes:
            rows[:2] = self.rewards[:size].argmin(), self.rewards[:size].argmax()
        columns = self.obs, self.actions, self.rewards, self.discounts, self.next_obs, self.next_masks
        return Batch(*(torch.as_tensor(column.take(rows, 0), device=self.args.device) for column in columns))


class Convolution(nn.Module):
    """A picture first meets 16 filters of 3x3. Other inputs pass by.

    Their responses are summed along each row, along each column and over all, so a pattern is learned only once.
    """

    def __init__(self, obs_size: int, args: Args) -> None:
        super().__init__()
        self.shape, self.size = args.picture_shape, obs_size  # the size of the output
        if self.shape:
            height, width, planes = self.shape
            self.filters, self.size = nn.Conv2d(planes, 16, 3, padding=1), 16 * (height + width + 1)
            self.place_bias = nn.Parameter(torch.zeros(height, width, 16))  # keeps apart what the sums would confuse

    def forward(self, obs: Tensor) -> Tensor:
        if not self.shape:
            return obs
        pictures = obs.unflatten(1, self.shape).movedim(3, 1)  # [B, planes, height, width]
        responses = (self.filters(pictures).movedim(1, 3) + self.place_bias).relu_()  # [B, height, width, 16]
        rows, columns = responses.sum(2), responses.sum(1)  # [B, height, 16], [B, width, 16]
        return torch.cat([rows, columns, rows.sum(1, keepdim=True)], 1).flatten(1)  # [B, size]


class InputScale(nn.Module):
    """Our extra, from here to `rescale`: the network adapts to the environment's units, so that no flag has to."""

    def __init__(self, obs_size: int, args: Args) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(torch.zeros(obs_size)), nn.Buffer(torch.ones(obs_size))
        self.limit = 10 if args.rescale_obs and args.rescale_fraction else math.inf  # for a value unlike any so far

    def forward(self, obs: Tensor) -> Tensor:
        return (obs - self.mean).div_(self.scale).clamp_(-self.limit, self.limit)

    def fit(self, obs: Tensor) -> None:
        (sd, mean), (low, high) = torch.std_mean(obs, 0, correction=0), obs.aminmax(dim=0)  # [D] each
        is_one_hot, is_constant = (low == 0) & (high == 1), high - low <= 1e-6 * mean.abs()  # but for rounding
        self.mean.copy_(mean.where(~is_one_hot, 0))
        self.scale.copy_(sd.maximum((high - low) / 10).where(~(is_one_hot | is_constant), 1))  # a rare spike is <= 10


class OutputScale(nn.Module):
    def __init__(self, *last_layers: Any) -> None:
        super().__init__()
        self.last_layers = last_layers  # the first one's bias moves every output
        self.center, self.scale = nn.Buffer(torch.tensor(0.0)), nn.Buffer(torch.tensor(1.0))
        self.is_fitted = nn.Buffer(torch.tensor(False))

    def forward(self, outputs: Tensor) -> Tensor:
        return torch.addcmul(self.center, self.scale, outputs)  # center + scale * outputs


def likely_returns(network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """The targets' means. Before the first fit, only the rewards have units."""
    return bellman_target(network, network, batch, args).mean(1) if network.scale_outputs.is_fitted else batch.rewards


def fit_outputs(network: QNetwork, returns: Array, args: Args) -> None:
    """Rescale, and adjust the last layers so that no prediction changes (PopArt; van Hasselt et al., 2016)."""
    # The returns span 64 outputs, to tell close actions apart, or fewer if Adam's steps could not go that far.
    span = np.clip(4 * args.learning_rate * args.total_timesteps / args.train_frequency, 2, 64)
    center, scale = returns.mean(), (np.ptp(returns) or abs(returns[0])) / span
    outputs = network.scale_outputs
    if outputs.is_fitted:
        for layer in outputs.last_layers:
            layer.weight *= outputs.scale / scale
            layer.bias *= outputs.scale / scale
        outputs.last_layers[0].bias += (outputs.center - center) / scale
    outputs.center.fill_(center)
    outputs.scale.fill_(scale)
    outputs.is_fitted.fill_(True)


def rescale(networks: list[QNetwork], replay: ReplayBuffer, step: int, rng: np.random.Generator, args: Args) -> None:
    """Refit the inputs whenever the steps have doubled, and the outputs every 500 steps or after a surprise."""
    start = max(args.learning_starts, 1)
    if args.rescale_obs and math.log2(step / start).is_integer():
        for network in networks:
            network.scale_inputs.fit(torch.from_numpy(replay.obs[:step]))
    if args.rescale_returns and any(replay.reward_range) and ((step - start) % 500 == 0 or replay.is_surprised):
        with torch.no_grad():
            returns = likely_returns(networks[0], replay.sample(1000, rng, with_extremes=True), args)
            for network in networks:
                fit_outputs(network, np.append(returns.cpu().numpy(), replay.reward_range), args)


def make_env(args: Args) -> gym.Env:
    """The environment, with flat float32 observations that are one-hot where they were discrete."""
    seed_global_generators(args.seed)  # a constructor may draw on them
    env: Any = gym.make(register(args.env_id), max_episode_steps=args.max_episode_steps, **json.loads(args.env_kwargs))
    env = gym.wrappers.TransformReward(env, lambda reward: require_finite(float(reward), "a reward"))
    space = usable_parts(env.observation_space)
    require(space is not None, f"no part of the observation can be flattened: {env.observation_space}")
    env.observation_space = env.own_space = space
    env = gym.wrappers.FlattenObservation(env)
    env = gym.wrappers.TransformObservation(env, lambda obs: require_finite(np.float32(obs), "an observation"), None)
    return gym.wrappers.RecordEpisodeStatistics(env, stats_key="totals")


def action_mask(env: gym.Env, info: dict[str, Any], args: Args) -> Array:
    """The actions that are allowed. Where the environment names none, as at an episode's end, all are. [A]"""
    mask = np.array(info.get("action_mask", ()) if args.mask_actions else (), bool)
    return mask if np.count_nonzero(mask) else np.ones(gym.spaces.flatdim(env.action_space), bool)


def start_episode(env: gym.Env, rng: np.random.Generator, args: Args) -> tuple[Array, Array]:
    """Every episode is seeded from rng, so between episodes rng is the only random state that a run has."""
    seed_global_generators(seed := int(rng.integers(2**31)))
    obs, info = env.reset(seed=seed)
    return obs, action_mask(env, info, args)


def evaluate(q_network: QNetwork, env: Any, args: Args, episodes: int) -> tuple[list[float], Array, int]:
    """Play greedily, from the same starts every time. Gives the undiscounted returns, the first obs and its action."""
    rng = np.random.default_rng([args.seed, 1])  # a stream that training does not use
    returns, first = [], None
    for _ in range(episodes):
        (obs, mask), is_over = start_episode(env, rng, args), False
        while not is_over:
            action = greedy_action(q_network, obs, args, mask)
            first = first or (obs, action)
            obs, _, terminated, truncated, info = env.step(int(env.action_space.start) + action)
            mask, is_over = action_mask(env, info, args), terminated or truncated
        returns.append(info["totals"]["r"])
    assert first
    return returns, *first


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
    env: Any = make_env(args)
    obs_size, n_actions = env.observation_space.shape[0], int(env.action_space.n)
    torch.manual_seed(args.seed)
    q_network = QNetwork(obs_size, n_actions, args).to(args.device)
    target_network = copy.deepcopy(q_network)
    optimizer = torch.optim.Adam(q_network.parameters(), args.learning_rate, eps=0.01 / args.batch_size, fused=True)
    replay = ReplayBuffer(obs_size, n_actions, args)
    # Run logs and saves. If the run folder holds a checkpoint, it loads that into these objects.
    run = Run(args, env, rng, replay, q_network=q_network, target_network=target_network, optimizer=optimizer)

    (obs, mask), random_steps_left = start_episode(env, rng, args), 0
    for step in run.steps:  # 1 to total_timesteps, or from the checkpoint on
        # Act
        epsilon = linear_schedule(args.start_e, args.end_e, args.exploration_fraction * args.total_timesteps, step)
        if random_steps_left == 0 and rng.random() < epsilon:  # start a random action
            action = int(mask.nonzero()[0][rng.integers(mask.sum())])
            random_steps_left = rng.zipf(2) if args.hold_random_actions else 1  # k, with chance ~ 1/k^2
        if random_steps_left == 0:
            action = greedy_action(q_network, obs, args, mask)
        elif args.cut_n_step:
            replay.open_rows.clear()  # earlier rows must not sum the rewards of a random action
        next_obs, reward, terminated, truncated, info = env.step(int(env.action_space.start) + action)
        mask = action_mask(env, info, args)
        random_steps_left = max(random_steps_left - 1, 0) if mask[action] else 0  # a barred action cannot be held

        # Store
        replay.add(obs, action, reward, terminated, next_obs, mask)
        obs = next_obs

        # Learn
        if 0 <= step - args.learning_starts < args.rescale_fraction * (args.total_timesteps - args.learning_starts):
            rescale([q_network, target_network], replay, step, rng, args)
        if step >= args.learning_starts and step % args.train_frequency == 0:
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = linear_schedule(args.learning_rate, 0, args.total_timesteps, step)
            batch = replay.sample(args.batch_size, rng)
            loss = batch_loss(q_network, target_network, batch, args)
            optimizer.zero_grad()
            (loss / q_network.scale_outputs.scale).backward()  # in the network's own units
            optimizer.step()
            require_finite(loss.item(), "the loss")
            if step % 1000 < args.train_frequency:
                run.log(step, {"losses/loss": loss.item()} | batch_metrics(q_network, batch))

        # Sync the target network
        if step % args.target_network_frequency == 0:
            update_target(target_network, q_network, args.target_tau)

        # Evaluate, log, and start the next episode
        if args.eval_frequency and step % args.eval_frequency == 0 and step < args.total_timesteps:
            run.evaluate(step, math.ceil(args.eval_episodes / 20))
        if step % 1000 == 0 or step == args.total_timesteps:
            run.log(step, {"charts/epsilon": epsilon, "charts/SPS": step / run.seconds()})
        if terminated or truncated:
            totals = info["totals"]
            run.log(step, {"charts/episodic_return": totals["r"], "charts/episodic_length": totals["l"]})
            replay.open_rows.clear()
            if 0 < args.checkpoint_frequency <= step - run.saved_step:
                run.checkpoint(step)
            (obs, mask), random_steps_left = start_episode(env, rng, args), 0
    run.finish(env)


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

    def evaluate(self, step: int, episodes: int, env: gym.Env | None = None) -> dict[str, Any]:
        """In mid-run, play in a second environment, and leave the global generators as training had them."""
        q_network, python_state, numpy_state = self.parts["q_network"], random.getstate(), np.random.get_state()
        with torch.random.fork_rng(devices=[]), make_env(self.args) if env is None else env as env:
            returns, obs, action = evaluate(q_network, env, self.args, episodes)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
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

    def finish(self, env: gym.Env) -> None:
        steps, seconds = self.args.total_timesteps, self.seconds()
        self.checkpoint(steps)
        self.write("model.pt", {name: tensor.cpu() for name, tensor in self.parts["q_network"].state_dict().items()})
        result = self.evaluate(steps, self.args.eval_episodes, env)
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
    return config | {"run_id": old.get("run_id", os.urandom(16).hex()), "source_hashes": hashes, "versions": versions}


def describe_env(env: Any, args: Args) -> dict[str, Any]:
    """So that a saved agent needs no environment, and a report can tell two versions of a user's own apart."""
    modules = [args.env_id.split(":")[0], type(env.unwrapped).__module__] if ":" in args.env_id else []
    files = [Path(file).read_bytes() for name in modules if (file := getattr(sys.modules[name], "__file__", None))]
    hashes = {*saved_config(Path(args.run_dir)).get("env_hashes", []), hashlib.sha256(b"".join(files)).hexdigest()}
    spaces = env.get_wrapper_attr("own_space"), env.observation_space, env.action_space
    return {"env_hashes": sorted(hashes) if files else [], "spaces": [outline(space) for space in spaces]}


def outline(space: Any) -> list:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        return [type(space).__name__, {repr(key): outline(part) for key, part in parts}]
    sizes = {name: np.array(getattr(space, name, None)).tolist() for name in ("shape", "n", "nvec", "start")}
    return [type(space).__name__, sizes]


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
    elif hasattr(args, "v_min"):
        require(args.rescale_returns and args.rescale_fraction, "a grid that is not rescaled needs --v-min and --v-max")
    try:
        torch.zeros(1, device=args.device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        sys.exit(f"Error: --device {args.device} is not available: {str(error).splitlines()[0]}")


def seed_global_generators(seed: int) -> None:
    """Many environments draw on these, and not on their own generator."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def usable_parts(space: gym.Space, name: str = "observation") -> Any:
    """The space without any part that cannot be flattened, such as MiniGrid's mission. None if nothing is left."""
    with suppress(NotImplementedError):
        if space.is_np_flattenable:
            return space
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        kept: list = [(key, usable_parts(part, f"{name}[{key!r}]")) for key, part in parts]
        return gym.spaces.Dict([(key, part) for key, part in kept if part is not None]) or None
    warnings.warn(f"{name} is a {type(space).__name__}, which cannot be flattened, so it is left out", stacklevel=1)
    return None


def register(env_id: str) -> str:
    """Gymnasium knows these two families only once their packages have been loaded."""
    if re.search("ALE/|NoFrameskip", env_id):
        importlib.import_module("ale_py")
    if "MinAtar/" in env_id and "MinAtar/Breakout-v0" not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()
    return env_id


def picture_shape(env: Any, args: Args) -> tuple[int, int, int] | None:
    """The flag's, or that of a small square board with values from 0 to 1, such as MinAtar's."""
    if shape := args.picture_shape:
        size = env.observation_space.shape[0]
        require(math.prod(shape) == size, f"--picture-shape must hold the observation's {size} numbers")
        return shape
    space = env.get_wrapper_attr("own_space")
    is_unit = isinstance(space, gym.spaces.Box) and space.low.min() >= 0 and space.high.max() <= 1
    return space.shape if is_unit and len(space.shape) == 3 and 5 <= space.shape[0] == space.shape[1] <= 16 else None


def check_env(args: Args) -> None:
    """Play one step, so that an unfit environment fails before any work is done. Settles two of the defaults."""
    hint = """--env-kwargs '{"obs_type": "ram"}', or for its pixels a script such as c51_atari.py"""
    require("ram" in args.env_kwargs or not re.search("ALE/|NoFrameskip", args.env_id), f"an Atari game needs {hint}")
    try:
        env: Any = make_env(args)
    except (gym.error.Error, ImportError, TypeError, json.JSONDecodeError) as error:
        if type(error) is TypeError and not re.search("keyword|mapping", str(error)):
            raise  # a bug in the constructor, and no fault of --env-kwargs
        hint = " If a package registers it, write package:id." if "Found" in type(error).__name__ else ""
        sys.exit(f"Error: cannot use {args.env_id} with --env-kwargs {args.env_kwargs}: {error}{hint}")
    with env, warnings.catch_warnings(record=True, action="always") as complaints:
        require(isinstance(env.action_space, gym.spaces.Discrete), f"discrete actions only, not {env.action_space}")
        is_learning = env.has_wrapper_attr("update_running_mean") and env.get_wrapper_attr("update_running_mean")
        require(not is_learning, "remove NormalizeObservation and NormalizeReward: the network rescales both itself")
        size = 8 * min(args.buffer_size, args.total_timesteps) * env.observation_space.shape[0]
        require(size < psutil.virtual_memory().available, f"the replay needs {size / 1e9:.0f} GB: lower --buffer-size")
        try:
            mask = start_episode(env, np.random.default_rng(0), args)[1]
            env.step(int(env.action_space.start + mask.argmax()))[0].reshape(env.observation_space.shape)
        except (TypeError, ValueError, IndexError):  # a broken contract, if Gymnasium has warned of one
            broken = [str(each.message) for each in complaints if re.search("step|obs, info", str(each.message))]
            require(not broken, " ".join(broken))
            raise
        require(len(mask) == env.action_space.n, f'info["action_mask"] needs {env.action_space.n} entries')
        try:
            if args.eval_frequency:
                make_env(args).close()
        except Exception as error:
            sys.exit(f"Error: evaluating in mid-run needs a second environment ({error!r}): add --eval-frequency 0.")
    args.picture_shape = picture_shape(env, args) if args.convolve else None
    own_limit = env.spec and env.spec.max_episode_steps
    args.max_episode_steps = args.max_episode_steps or own_limit or 1000
    if not own_limit:
        print(f"{args.env_id} has no time limit of its own, so episodes end after {args.max_episode_steps} steps.")


def parse_args(argv: list[str] | None = None) -> Args:
    """A flag beats the settings of the run in --run-dir, which beat the defaults."""
    args = tyro.cli(Args, args=argv)
    name = f"{args.env_id}__{args.exp_name}__{args.seed}__{time.strftime('%y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    folder = Path(args.run_dir or Path("runs", re.sub(r"[^\w.-]", "-", name)))
    saved = {k: tuple(v) if type(v) is list else v for k, v in saved_config(folder).items() if hasattr(Args, k)}
    defaults: dict[str, Any] = task_defaults(args) | saved | {"run_dir": str(folder)}
    args = tyro.cli(Args, args=argv, default=Args(**defaults))
    sys.path.insert(0, os.getcwd())  # where my_module is, in my_module:MyEnv-v0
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
