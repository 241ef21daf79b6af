# /// script
# requires-python = ">=3.14"
# dependencies = ["filelock>=3.24", "gymnasium>=1.4",
#                 "numpy>=2.5", "psutil>=7.2", "torch>=2.13", "tqdm>=4.70", "tyro>=1.0", "wandb>=0.32"]
# ///
"""Rainbow: C51 with five more improvements to DQN, each with an off switch.

    Double Q-learning    one network picks the next action, and another values it    --no-double-q
    dueling streams      a state's value is learned apart from its actions'          --no-dueling
    n-step returns       several rewards are summed: see `sum_n_steps`               --n-step 1
    prioritised replay   a transition with a large error is replayed more often      --no-priorities
    noisy layers         the weights are random, so the agent explores               --no-noisy

The paper explores by noise alone. As an extra we keep epsilon, and act with noise only once that has fallen.

Hessel et al. (2018), "Rainbow: Combining Improvements in Deep Reinforcement Learning",
https://arxiv.org/abs/1710.02298

    python rainbow.py --env-id CartPole-v1
    python rainbow.py --env-id CartPole-v1 --paper --v-min 0 --v-max 100

Read c51.py first: `diff c51.py rainbow.py` shows what is new.
Part 1 is the whole algorithm. Skip the lines marked "extra": part 2 explains them, and --paper turns them off.
Shapes: B batch, D observation size, H features, A actions, N atoms.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor, nn


# ==== PART 1. THE PAPER ===============================================================================================
@dataclass
class PaperArgs:
    """`Args` is these flags and those of parts 2 and 3. Every period counts environment steps."""

    env_id: str = "CartPole-v1"  # a Gymnasium id, or my_module:MyEnv-v0
    seed: int = 1  # seeds the network, the exploration and the environment
    total_timesteps: int = 100_000  # length of the run
    learning_rate: float = 3e-3  # Adam's step size
    gamma: float = 0.99  # discount per step
    batch_size: int = 128  # transitions per update
    buffer_size: int = 50_000  # transitions kept for replay
    learning_starts: int = 1_000  # steps before the first update
    train_frequency: int = 8  # steps between updates
    target_network_frequency: int = 64  # steps between target network updates
    target_tau: float = 1.0  # how far the target network moves each time: 1 is a hard copy, 1e-3 a soft update
    hidden_sizes: tuple[int, ...] = (128, 128)  # widths of the hidden layers
    start_e: float = 1.0  # epsilon, the chance of a random action, at first
    end_e: float = 0.05  # epsilon once it has fallen
    exploration_fraction: float = 0.2  # share of the run over which it falls
    n_atoms: int = 51  # points on the grid of returns
    v_min: float | None = None  # lowest discounted return on the grid (default, an extra: follow the returns)
    v_max: float | None = None  # highest discounted return on the grid (default, an extra: follow the returns)
    double_q: bool = True  # let the online network pick the next action, as in ddqn.py
    dueling: bool = True  # value and advantage streams, as in dueling_dqn.py
    noisy: bool = True  # explore by noise in the weights
    noise_scale: float = 0.1  # sigma_0: the size of that noise at first; --paper makes it 0.5
    priorities: bool = True  # replay a transition more often when its error is large
    priority_exponent: float = 0.5  # omega: priority = error^omega
    importance_exponent: float = 0.4  # beta at first: how far each sample's weight undoes its priority
    importance_fraction: float = 0.5  # share of the run over which beta rises to 1; --paper makes it 1


def relu_layers(*sizes: int, norm: bool) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in zip(sizes, sizes[1:], strict=False):
        layers.append(nn.Linear(inputs, outputs))
        if norm:  # extra
            layers.append(nn.LayerNorm(outputs))
        layers.append(nn.ReLU(inplace=True))
    return layers


class NoisyLinear(nn.Linear):
    """y = (W + W_sd * e_out e_in^T) x + b + b_sd * e_out, with fresh noise e at each call (Fortunato et al., 2018).

    The deviations are learned too, so the agent can stop exploring wherever noise costs it accuracy.
    """

    def __init__(self, inputs: int, outputs: int, args: Args) -> None:
        super().__init__(inputs, outputs)
        self.weight_sd = nn.Parameter(torch.full_like(self.weight, args.noise_scale / math.sqrt(inputs)))
        self.bias_sd = nn.Parameter(torch.full_like(self.bias, args.noise_scale / math.sqrt(inputs)))

    def forward(self, x: Tensor, noisy: bool = False) -> Tensor:
        if not noisy:  # as in evaluation
            return super().forward(x)
        normal = torch.randn(self.in_features + self.out_features).to(x.device)  # one draw serves a whole batch
        noise = normal.abs().sqrt().copysign(normal)  # sign(n) sqrt|n|
        e_in, e_out = noise.tensor_split([self.in_features])
        weight = self.weight.addcmul(self.weight_sd, e_out.outer(e_in))
        return nn.functional.linear(x, weight, self.bias.addcmul(self.bias_sd, e_out))


class QNetwork(nn.Module):
    def __init__(self, obs_size: int, n_actions: int, args: Args) -> None:
        super().__init__()
        self.scale_inputs = InputScale(obs_size, args)  # extra
        self.convolve = Convolution(obs_size, args)  # extra; without it, convolve.size is obs_size
        shared_sizes = self.convolve.size, *args.hidden_sizes[:-1]
        self.dueling = args.dueling
        self.width = args.hidden_sizes[-1]  # of one stream
        self.trunk = relu_layers(*shared_sizes, norm=args.layer_norm)
        self.hidden = NoisyLinear(shared_sizes[-1], self.width * (2 if args.dueling else 1), args)  # for both streams
        self.norm = nn.LayerNorm(self.hidden.out_features) if args.layer_norm else nn.Identity()  # extra
        self.head = NoisyLinear(self.width, n_actions * args.n_atoms, args)
        self.value_head = NoisyLinear(self.width, args.n_atoms, args)  # idle with --no-dueling
        self.atoms = nn.Buffer(lay_atoms(args))  # [N] torch.linspace(v_min, v_max, N)
        self.is_fitted = nn.Buffer(torch.tensor(False))  # extra

    def features(self, obs: Tensor) -> Tensor:
        obs = self.convolve(self.scale_inputs(obs))  # extra
        return self.trunk(obs)  # [B, H]

    def logits(self, obs: Tensor, noisy: bool = False) -> Tensor:
        hidden = self.hidden(self.features(obs), noisy)  # [B, 2 * width] two streams, side by side
        hidden = self.norm(hidden).relu()
        advantages = self.head(hidden[:, : self.width], noisy).view(obs.shape[0], -1, len(self.atoms))  # [B, A, N]
        if not self.dueling:
            return advantages
        value = self.value_head(hidden[:, self.width :], noisy)[:, None]  # [B, 1, N]
        return value + advantages - advantages.mean(1, keepdim=True)  # [B, A, N] as in dueling_dqn.py, for each atom

    def probs(self, obs: Tensor, noisy: bool = False) -> Tensor:
        return self.logits(obs, noisy).softmax(2)  # [B, A, N]

    def q_values(self, obs: Tensor, noisy: bool = False) -> Tensor:
        return self.probs(obs, noisy) @ self.atoms  # [B, A] Q = sum_i p_i * z_i

    def distribution(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Z(s, .) for reports, not for training: each action's returns, in rising order, and their probabilities."""
        probs = self.probs(obs)
        return self.atoms.expand_as(probs), probs  # [B, A, N] each


def action_scores(q_network: QNetwork, obs: Tensor, args: Args, noisy: bool = False) -> Tensor:
    """What actions are ranked by: Q(s, a). obs [B, D] -> [B, A]."""
    if args.cvar < 1:  # extra
        return mean_of_worst(q_network.probs(obs, noisy), q_network.atoms, args.cvar)
    return q_network.q_values(obs, noisy)


def best_action(scores: Tensor, masks: Tensor) -> Tensor:
    """The action with the highest score. scores [B, A], masks [B, A] -> [B]."""
    scores = scores.where(masks, -math.inf)  # extra: a mask says which actions are allowed, and as a rule all are
    return scores.argmax(1)


@torch.inference_mode()
def greedy_action(q_network: QNetwork, obs: Array, args: Args, mask: Array | bool = True, noisy: bool = False) -> int:
    scores = action_scores(q_network, torch.as_tensor(obs[None], device=args.device), args, noisy)  # [1, A]
    return int(best_action(scores, torch.as_tensor(mask, device=args.device)))


class Batch(NamedTuple):
    obs: Tensor  # [B, D] s
    actions: Tensor  # [B] a
    rewards: Tensor  # [B] r
    discounts: Tensor  # [B] gamma, or 0 if the episode terminated
    next_obs: Tensor  # [B, D] s'
    next_masks: Tensor  # [B, A] extra


def pick(per_action: Tensor, actions: Tensor) -> Tensor:
    """Each sample's entry for its own action. per_action [B, A, ...], actions [B] -> [B, ...]."""
    return per_action[torch.arange(len(actions), device=actions.device), actions]


def project(next_probs: Tensor, rewards: Tensor, discounts: Tensor, atoms: Tensor) -> Tensor:
    """The distribution of r + discount * Z', put back on the atoms (equation 7 of the C51 paper).

    Atom z_j moves to r + discount * z_j. Its probability is split between the atoms on either side of that point, the
    nearer one taking more, so the mean is kept. A point beyond the grid is clipped to the end, which shifts the mean.
    next_probs [B, N], rewards [B], discounts [B], atoms [N] in rising order -> [B, N].
    """
    moved = (rewards[:, None] + discounts[:, None] * atoms).clamp(atoms[0], atoms[-1])  # [B, N]
    # That paper's Algorithm 1 takes floor and ceiling, and so drops a point that lands exactly on an atom.
    below = torch.bucketize(moved, atoms[1:-1])  # [B, N] the point lies from this atom to the next
    share_above = (moved - atoms.take(below)) / atoms.diff().take(below)  # [B, N] between 0 and 1
    projected = torch.zeros_like(next_probs)
    projected.scatter_add_(1, below, next_probs * (1 - share_above))  # projected[b, below[b, j]] += ...[b, j]
    projected.scatter_add_(1, below + 1, next_probs * share_above)
    return projected


@torch.no_grad()
def bellman_target(q_network: QNetwork, target_network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """r + discount * Z_target(s', a'), where a' is the greedy next action."""
    next_probs = target_network.probs(batch.next_obs, args.noisy)  # [B, A, N]
    next_scores = next_probs @ q_network.atoms  # [B, A] both networks have the same atoms
    if args.double_q:
        next_scores = action_scores(q_network, batch.next_obs, args, args.noisy)
    elif args.cvar < 1:  # extra
        next_scores = mean_of_worst(next_probs, q_network.atoms, args.cvar)
    next_actions = best_action(next_scores, batch.next_masks)  # [B]
    return project(pick(next_probs, next_actions), batch.rewards, batch.discounts, q_network.atoms)  # [B, N]


def divergences(q_network: QNetwork, target_network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """Each sample's KL divergence. Its gradient is the cross-entropy's, but it is 0 where the two agree."""
    targets = bellman_target(q_network, target_network, batch, args)  # [B, N]
    log_probs = pick(q_network.logits(batch.obs, args.noisy), batch.actions).log_softmax(1)  # [B, N]
    return nn.functional.kl_div(log_probs, targets, reduction="none").sum(1)  # [B] sum_i t_i * (log t_i - log p_i)


def draw_rows(tree: Array, count: int, beta: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows, each with a chance P in proportion to its priority, and their weights P^-beta (Schaul et al., 2016).

    Priorities favour rare outcomes, which would bend the learned distribution. Beta 1 all but undoes that.
    """
    points = (np.arange(count) + rng.random(count)) / count * tree[1]  # one in each equal slice of the total, tree[1]
    rows, priorities = find_rows(tree, points)
    weights = priorities**-beta
    return rows, (weights / weights.max()).astype(np.float32)  # so they only shrink a step


class ReplayBuffer:
    """The last `capacity` transitions, one to a row."""

    def __init__(self, obs_size: int, n_actions: int, args: Args) -> None:
        self.args = args
        self.capacity = min(args.buffer_size, args.total_timesteps)
        self.added = 0
        self.obs = np.zeros((self.capacity, obs_size), np.float32)
        self.actions = np.zeros(self.capacity, np.int64)
        self.rewards = np.zeros(self.capacity, np.float32)
        self.discounts = np.zeros(self.capacity, np.float32)
        self.next_obs = np.zeros((self.capacity, obs_size), np.float32)
        self.next_masks = np.zeros((self.capacity, n_actions), bool)  # extra
        self.reward_range = math.inf, -math.inf  # extra
        self.open_rows: list[int] = []  # the rows whose n-step sums go on
        self.tree = empty_tree(self.capacity)  # each row's priority, in a sum tree (part 2)
        self.top_priority = 1.0  # the largest so far
        self.small_reward = math.inf  # extra
        self.has_outliers = False  # extra

    def add(self, obs: Array, action: int, reward: float, terminated: bool, next_obs: Array, next_mask: Array) -> None:
        row = self.added % self.capacity
        self.added += 1
        self.obs[row] = obs
        self.actions[row] = action
        self.rewards[row] = reward
        self.discounts[row] = 0 if terminated else self.args.gamma  # not 0 at a time limit: the task could go on
        self.next_obs[row] = next_obs
        self.next_masks[row] = next_mask  # extra
        set_priorities(self.tree, row, self.top_priority)  # its error is unknown, so it should be tried soon

    def batch_of(self, rows: Array) -> Batch:
        columns = self.obs, self.actions, self.rewards, self.discounts, self.next_obs, self.next_masks
        return Batch(*(torch.as_tensor(column.take(rows, 0), device=self.args.device) for column in columns))

    def prioritise(self, rows: Array, errors: Tensor) -> None:
        exponent = self.args.priority_exponent if self.args.priorities else 0  # which makes every priority 1
        priorities = errors.detach().clamp(min=1e-4).cpu().numpy() ** exponent  # so that no row is lost for good
        set_priorities(self.tree, rows, priorities)
        self.top_priority = max(self.top_priority, float(priorities.max()))


def linear_schedule(start: float, end: float, duration: float, step: int) -> float:
    return end if step >= duration else start + (end - start) * step / duration


@torch.no_grad()
def update_target(target_network: QNetwork, q_network: QNetwork, rate: float) -> None:
    """target <- (1 - rate) * target + rate * online."""
    for target, online in zip(target_network.parameters(), q_network.parameters(), strict=True):
        target.lerp_(online, rate)


def train(args: Args) -> None:
    rng = np.random.default_rng(args.seed)
    env = make_env(args)  # with flat observations; its action number i is env.actions[i], and env.mask is an extra
    torch.manual_seed(args.seed)
    q_network = QNetwork(env.obs_size, env.n_actions, args).to(args.device)
    target_network = copy.deepcopy(q_network)
    optimizer = torch.optim.Adam(q_network.parameters(), args.learning_rate, eps=0.01 / args.batch_size, fused=True)
    replay = ReplayBuffer(env.obs_size, env.n_actions, args)
    explorer = Explorer(env, rng)  # draws random actions
    # `run` only logs, evaluates and saves. If the run's folder holds a checkpoint, it loads that into these objects.
    run = Run(args, env, rng, replay, q_network=q_network, target_network=target_network, optimizer=optimizer)

    obs, _ = env.reset(seed=int(rng.integers(2**31)))
    for step in run.steps:  # 1 to total_timesteps
        # Act: at random with chance epsilon, and otherwise greedily
        epsilon = linear_schedule(args.start_e, args.end_e, args.exploration_fraction * args.total_timesteps, step)
        is_random = explorer.is_holding() or rng.random() < epsilon  # holding a random action is an extra
        if is_random:
            action = explorer.random_action()
        else:
            noisy = args.noisy and epsilon == args.end_e  # waiting for epsilon to fall is an extra
            action = greedy_action(q_network, obs, args, env.mask, noisy)
        next_obs, reward, terminated, truncated, _ = env.step(env.actions[action])

        # Store
        replay.add(obs, action, reward, terminated, next_obs, env.mask)
        sum_n_steps(replay, env, is_random, args)  # each row's reward becomes a sum of up to n (part 2)
        fit_units([q_network, target_network], replay, reward, step, rng, args)  # extra
        obs = next_obs

        # Learn
        if step >= args.learning_starts and step % args.train_frequency == 0:
            if args.anneal_lr:  # extra
                optimizer.param_groups[0]["lr"] = linear_schedule(args.learning_rate, 0, args.total_timesteps, step)
            beta = linear_schedule(args.importance_exponent, 1, args.importance_fraction * args.total_timesteps, step)
            rows, weights = draw_rows(replay.tree, args.batch_size, beta, rng)
            batch = replay.batch_of(rows)
            errors = divergences(q_network, target_network, batch, args)  # [B]
            loss = (torch.as_tensor(weights, device=args.device) * errors).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            replay.prioritise(rows, errors)
            run.after_update(step, loss, batch)

        # Let the target network catch up
        if step % args.target_network_frequency == 0:
            update_target(target_network, q_network, args.target_tau)

        run.after_step(step, epsilon)
        if terminated or truncated:
            obs, _ = env.reset(seed=int(rng.integers(2**31)))
    run.finish()


# ==== PART 2. OUR EXTRAS ==============================================================================================
# That was the whole algorithm, so you may stop here. Below, only the n-step sums and the sum tree are in the paper.
@dataclass
class OwnArgs:
    cvar: float = 1.0  # choose actions by the mean of this worst share of returns; 1 is the plain mean


def task_defaults(args: Args) -> dict[str, Any]:
    """These beat the general defaults, and a flag beats these."""
    name = args.env_id.split("-v")[0]
    lengths = {"Acrobot": 60_000, "CartPole": 30_000, "CliffWalking": 25_000, "MountainCar": 80_000}
    defaults: dict[str, Any] = dict(total_timesteps=lengths.get(name, Args.total_timesteps))
    defaults["max_episode_steps"] = 200 if name.startswith("CliffWalking") else None  # it has no limit of its own
    if args.cvar < 1:  # a tail needs more samples of every action than a mean does, and long sums blur it
        defaults |= dict(buffer_size=100_000, end_e=0.1, n_step=1)
    if args.paper:
        defaults |= dict(n_step=3, noise_scale=0.5, importance_fraction=1.0)
    if args.paper and args.noisy:  # by default, epsilon's held random actions go further than noise does
        defaults |= dict(start_e=0.0, end_e=0.0)
    return defaults


# ---- A sum tree, which sets a priority and finds a row in O(log n) steps ----
def empty_tree(rows: int) -> Array:
    """Its second half holds each row's priority, and node i the sum of nodes 2i and 2i + 1. Node 1 is the total."""
    return np.zeros(2 * 2 ** math.ceil(math.log2(rows)))


def set_priorities(tree: Array, rows: Any, priorities: Any) -> None:
    nodes = rows + len(tree) // 2  # the leaves
    tree[nodes] = priorities
    for _ in range(int(math.log2(len(tree) // 2))):  # up to the root
        nodes //= 2
        tree[nodes] = tree[2 * nodes] + tree[2 * nodes + 1]


def find_rows(tree: Array, points: Array) -> tuple[Array, Array]:
    """With the priorities laid end to end, the rows that these points fall in, and their priorities."""
    nodes = np.ones(len(points), np.int64)
    while nodes[0] < len(tree) // 2:  # every point walks down from the root at once
        left_sums = tree[2 * nodes]
        goes_right = (points >= left_sums) & (left_sums < tree[nodes])  # rounding must not lead to an empty row
        points = points - goes_right * left_sums
        nodes = 2 * nodes + goes_right
    return nodes - len(tree) // 2, tree[nodes]


# ---- Caution: prefer the action whose worst outcomes are best (--cvar) ----
def mean_of_worst(probs: Tensor, atoms: Tensor, alpha: float) -> Tensor:
    """The conditional value at risk (CVaR): the mean of the worst alpha share. probs [B, A, N], atoms [N] -> [B, A]."""
    mass_in_tail = (alpha - (probs.cumsum(2) - probs)).clamp(min=0).minimum(probs)  # [B, A, N]
    return mass_in_tail @ atoms / alpha


# ---- A grid that follows the returns, so that no range is needed (--rescale-returns); `fit_units` says when ----
def lay_atoms(args: Args, low: float = -1, high: float = 1) -> Tensor:
    """The grid from low to high, but for an end that a flag has fixed. If the other would cross it, keep the width."""
    is_given = None not in (args.v_min, args.v_max)
    if args.v_min is not None:
        high = high if high > args.v_min else args.v_min + high - low
        low = args.v_min
    if args.v_max is not None:
        low = low if is_given or low < args.v_max else args.v_max + low - high
        high = args.v_max
    require(low < high if is_given else args.rescale_returns, "a fixed grid needs --v-min and a higher --v-max")
    return torch.linspace(low, high, args.n_atoms)


def likely_returns(network: QNetwork, batch: Batch, args: Args) -> Tensor:
    """r + discount * z, at the 5% and the 95% point of the next return. Unlike the targets, they are not clipped."""
    next_actions = best_action(action_scores(network, batch.next_obs, args), batch.next_masks)
    cdf = pick(network.probs(batch.next_obs), next_actions).cumsum(1)  # [B, N]
    points = network.atoms[torch.stack([(cdf < 0.05).sum(1), (cdf < 0.95).sum(1)])]  # [2, B]
    return batch.rewards + network.is_fitted * batch.discounts * points  # before the first fit, only rewards have units


def move_end(end: float, needed: float, outward: float) -> float:
    """A move blurs what was learned, so an end stays unless it clips returns or is far from them."""
    excess = (needed - end) / outward  # outward is the returns' width, with a minus sign at the low end
    if excess > 1e-4:  # overshoot by 5 to 25% of the width, since bootstrapped returns may still be growing
        return needed + outward * min(0.05 + 4 * excess, 0.25)
    return needed if excess < -0.15 else end  # draw in once 15% of the width is unused


def fit_outputs(network: QNetwork, returns: Array, small_reward: float, args: Args) -> None:
    """Lay the atoms over these returns. To keep what was learned, `project` splits each between two old ones."""
    center = np.median(returns)
    spread = max(2 * np.quantile(abs(returns - center), 0.25), small_reward)  # of the ordinary returns
    is_uneven = args.v_min is args.v_max is None and np.ptp(returns) > 50 * spread
    width = np.ptp(returns) or abs(returns[0])
    low = returns.min()
    high = low + width
    if network.is_fitted:
        low = move_end(network.atoms[0].item(), low, low - center - spread if is_uneven else -width)
        high = move_end(network.atoms[-1].item(), high, high - center + spread if is_uneven else width)
    atoms = lay_atoms(args, low, high).to(args.device)
    if is_uneven:  # center + spread * sinh(sinh(u)), with u even, is dense in the bulk and still reaches the outliers
        first, last = np.arcsinh(np.arcsinh((np.array([low, high]) - center) / spread))
        atoms = atoms.new_tensor(center + spread * np.sinh(np.sinh(np.linspace(first, last, args.n_atoms))))
    shares = project(torch.eye(len(atoms), device=args.device), atoms, 0 * atoms, network.atoms)  # [N new, N old]
    last_layers = nn.ModuleList([network.head, network.value_head])
    for weights in last_layers.parameters():  # each new atom's logit is interpolated from its two old neighbours'
        weights.copy_((shares @ weights.view(len(weights) // len(atoms), len(atoms), -1)).view_as(weights))
    network.atoms.copy_(atoms)
    network.is_fitted.fill_(True)


# ---- What part 3 and the benchmark commands ask of this script ----
TRAITS = {"distribution", "grid"}  # QNetwork has that method, and its outputs can clip
OWN_RANGES = {  # flags' limits
    "n_atoms": (2, 1e12),
    "v_min v_max": (-1e30, 1e30),
    "cvar": (1e-12, 1),
    "noise_scale priority_exponent importance_exponent importance_fraction": (0, 1),
}


def batch_metrics(run: Run, batch: Batch) -> dict[str, float]:
    """Mean Q(s, a), and the share of the target that falls off the grid by more than rounding."""
    rows = run.rng.integers(min(run.replay.added, run.replay.capacity), size=len(batch.obs))
    batch = run.replay.batch_of(rows)  # a uniform one, since priorities would bias both
    atoms = run.q_network.atoms
    moved = batch.rewards[:, None] + batch.discounts[:, None] * atoms  # [B, N]
    is_outside = (moved - moved.clamp(atoms[0], atoms[-1])).abs() > 1e-3 * (atoms[1] - atoms[0])
    next_actions = best_action(action_scores(run.q_network, batch.next_obs, run.args), batch.next_masks)
    clipped_mass = (pick(run.q_network.probs(batch.next_obs), next_actions) * is_outside).sum(1)
    q_values = pick(run.q_network.q_values(batch.obs), batch.actions)
    return {"losses/q_values": q_values.mean().item(), "charts/clipped_mass": clipped_mass.mean().item()}


def play_episode(q_network: QNetwork, env: FlatEnv, obs: Array, args: Args) -> Iterator[int]:
    while not env.is_over:
        yield (action := greedy_action(q_network, obs, args, env.mask))
        obs, *_ = env.step(env.actions[action])


# ---- THE COMMON TAIL: from here on, all scripts for vectors are the same. `python -m benchmark sync` copies it. ----
@dataclass
class ExtraArgs:
    paper: bool = False  # turn off every extra, and run the algorithm as its paper has it; a given flag beats this
    n_step: int = 5  # rewards summed before bootstrapping
    cut_n_step: bool = True  # end that sum before a random action, so that it measures the greedy policy
    hold_random_actions: bool = True  # explore further: repeat a random action k times, with chance ~ 1/k^2
    anneal_lr: bool = True  # lower the learning rate linearly to 0, so that the final network has settled
    layer_norm: bool = True  # normalise each hidden layer, which steadies learning
    mask_actions: bool = True  # take only the actions that an "action_mask" allows, in the observation or the info
    convolve: bool = True  # start with a convolution, if the observation is a picture
    picture_shape: tuple[int, int, int] | None = None  # its height, width and planes (default: those of a small board)
    rescale_obs: bool = True  # fit the network's inputs to the observations seen
    rescale_returns: bool = True  # fit its outputs to the returns seen
    rescale_fraction: float = 0.8  # share of the learning during which both are refitted
    tame_outliers: bool = True  # let no outlier among the rewards blur the ordinary returns


# ---- Sums of several rewards, which reach early states in fewer updates (--n-step, --cut-n-step) ----
def sum_n_steps(replay: ReplayBuffer, env: FlatEnv, is_random: bool, args: Args) -> None:
    """After k steps a row holds r_0 + ... + gamma^(k-1) r_(k-1), the discount gamma^k and the observation s_k."""
    new = (replay.added - 1) % replay.capacity
    if args.tame_outliers and replay.rewards[new] and (replay.added < 100 or replay.small_reward == math.inf):
        replay.small_reward = float(np.quantile(abs(replay.rewards[replay.rewards != 0]), 0.25))
    replay.has_outliers |= bool(abs(replay.rewards[new]) > 1000 * replay.small_reward)
    if env.length == 1 or (is_random and args.cut_n_step) or replay.has_outliers:
        replay.open_rows.clear()  # with outliers, earlier actions would keep the blame for a penalty now avoided
    replay.open_rows = [*replay.open_rows, new][-min(args.n_step, replay.capacity) :]
    for row in replay.open_rows[:-1]:  # each gains the newest step
        replay.rewards[row] += replay.discounts[row] * replay.rewards[new]
        replay.discounts[row] *= replay.discounts[new]
        replay.next_obs[row] = replay.next_obs[new]
        replay.next_masks[row] = replay.next_masks[new]


# ---- Held random actions, since single random steps cancel out: ez-greedy (--hold-random-actions) ----
class Explorer:
    def __init__(self, env: FlatEnv, rng: np.random.Generator) -> None:
        self.env = env
        self.rng = rng
        self.action = self.steps_left = 0

    def is_holding(self) -> bool:
        if self.env.length == 0 or not self.env.mask[self.action]:  # a new episode, or the action is now barred
            self.steps_left = 0
        return self.steps_left > 0

    def random_action(self) -> int:
        if self.steps_left == 0:
            allowed = self.env.mask.nonzero()[0]
            self.action = int(allowed[self.rng.integers(len(allowed))])
            self.steps_left = self.rng.zipf(2) if self.env.args.hold_random_actions else 1  # k, with chance ~ 1/k^2
        self.steps_left -= 1
        return self.action


# ---- A convolution for small boards, so that a pattern is learned only once (--convolve) ----
class Convolution(nn.Module):
    def __init__(self, obs_size: int, args: Args) -> None:
        super().__init__()
        self.shape = args.picture_shape
        self.size = obs_size  # of the output
        if self.shape:
            height, width, planes = self.shape
            self.size = 16 * (height + width + 1)
            self.filters = nn.Conv2d(planes, 16, 3, padding=1)
            self.place_bias = nn.Parameter(torch.zeros(height, width, 16))  # keeps apart what the sums would confuse

    def forward(self, obs: Tensor) -> Tensor:
        """A picture meets 16 filters of 3x3, whose responses are summed by row, by column and in all."""
        if not self.shape:
            return obs
        pictures = obs.unflatten(1, self.shape).movedim(3, 1)  # [B, planes, height, width]
        responses = (self.filters(pictures).movedim(1, 3) + self.place_bias).relu_()  # [B, height, width, 16]
        rows = responses.sum(2)  # [B, height, 16]
        columns = responses.sum(1)  # [B, width, 16]
        return torch.cat([rows, columns, rows.sum(1, keepdim=True)], 1).flatten(1)  # [B, size]


# ---- Any units of observation and reward, so that no flag has to suit them (--rescale-obs, --rescale-returns) ----
class InputScale(nn.Module):
    def __init__(self, obs_size: int, args: Args) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(obs_size))
        self.scale = nn.Buffer(torch.ones(obs_size))
        self.limit = 10 if args.rescale_obs and args.rescale_fraction else math.inf  # for a value unlike any so far

    def forward(self, obs: Tensor) -> Tensor:
        return (obs - self.mean).div_(self.scale).clamp_(-self.limit, self.limit)

    def fit(self, obs: Tensor) -> None:
        sd, mean = torch.std_mean(obs, 0, correction=0)  # [D] each
        low, high = obs.aminmax(dim=0)
        is_one_hot = (low == 0) & (high == 1)
        is_constant = high - low <= 1e-6 * mean.abs()  # but for rounding
        scale = sd.maximum((high - low) / 10)  # so that a rare spike is at most 10
        self.mean.copy_(mean.where(~is_one_hot, 0))  # one-hots are left alone
        self.scale.copy_(scale.where(~(is_one_hot | is_constant), 1))


@torch.no_grad()
def fit_units(nets: list, replay: ReplayBuffer, reward: float, step: int, rng: np.random.Generator, args: Args) -> None:
    """Refit the inputs whenever the steps have doubled, and the outputs every 500 steps or after a surprise."""
    low, high = replay.reward_range
    is_surprise = not 2 * low - high <= reward <= 2 * high - low  # a reward far from all before it
    replay.reward_range = min(low, reward), max(high, reward)
    start = max(args.learning_starts, 1)
    is_early = step - args.learning_starts < args.rescale_fraction * (args.total_timesteps - args.learning_starts)
    if args.rescale_obs and is_early and step >= start and math.log2(step / start).is_integer():
        for network in nets:
            network.scale_inputs.fit(torch.from_numpy(replay.obs[:step]))
    period = min(500, args.total_timesteps // 80 + 1) if "grid" in TRAITS else 500  # growing returns outrun a grid
    is_due = step >= start and ((step - start) % period == 0 or is_surprise) and any(replay.reward_range)
    if args.rescale_returns and is_due and (is_early or "grid" in TRAITS):
        rows = rng.integers(min(step, replay.capacity), size=1000)
        rows[:2] = replay.rewards[:step].argmin(), replay.rewards[:step].argmax()  # the extremes always count
        returns = np.append(likely_returns(nets[0], replay.batch_of(rows), args).cpu(), replay.reward_range)
        for network in nets:
            if is_early or not network.atoms[0] <= returns.min() <= returns.max() <= network.atoms[-1]:  # or it clips
                fit_outputs(network, returns, replay.small_reward, args)


# ==== PART 3. BOOKKEEPING =============================================================================================
# ruff: noqa: E402 (what only the bookkeeping needs is imported here)
import gc
import hashlib
import importlib
import json
import os
import random
import re
import shlex
import sys
import tempfile
import threading
import time
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import filelock
import psutil
import tyro
from tqdm import tqdm, trange

FORMAT_VERSION = 2
MAY_CHANGE_ON_RESUME = "run_dir|device|num_threads|eval_frequency|checkpoint_frequency|track|wandb_.*"
RANGES = OWN_RANGES | {  # only known flags have ranges, so a copy's new flag may take any value
    "gamma start_e end_e exploration_fraction rescale_fraction": (0, 1),
    "learning_rate target_tau": (1e-12, 1),
    "seed learning_starts eval_frequency checkpoint_frequency": (0, 2**32 - 1),
    "total_timesteps batch_size buffer_size train_frequency target_network_frequency n_step": (1, 1e12),
    "hidden_sizes picture_shape max_episode_steps num_threads eval_episodes": (1, 1e12),
}


@dataclass
class Args(ExtraArgs, OwnArgs, PaperArgs):
    """Every period counts environment steps. A few defaults depend on the task: see `task_defaults`."""

    env_kwargs: str = "{}"  # JSON for the environment's constructor
    max_episode_steps: int | None = None  # time limit (default: the environment's own, if it has one)
    clock: bool | None = None  # show the network the steps so far (default: if only a limit ends a total that counts)
    exp_name: str = Path(__file__).stem  # the run's name in its folder and in W&B
    run_dir: str = ""  # where the files go (default: a new folder in runs/); give it alone to resume
    device: str = "cpu"  # networks this small are quickest on a CPU
    num_threads: int = 1  # CPU threads for torch
    eval_frequency: int = 5_000  # steps between greedy evaluations; 0 is only at the end
    eval_episodes: int | None = None  # in the final evaluation (default: 100, or fewer once 10,000 steps are played)
    copies_differ: bool = False  # evaluate only in the training environment (default: if two copies play differently)
    checkpoint_frequency: int = 10_000  # least number of steps between checkpoints; 0 is only at the end
    track: bool = False  # log to Weights & Biases
    wandb_project_name: str = "distributional-rl"  # the W&B project
    wandb_entity: str | None = None  # the W&B team or user
    wandb_group: str | None = None  # the W&B group (default: --exp-name)

    def check(self) -> None:
        for names, (low, high) in RANGES.items():
            for name, value in vars(self).items():
                if name in names.split() and value is not None:
                    is_valid = np.size(value) and all(low <= number <= high for number in np.ravel(value))
                    require(is_valid, f"--{name.replace('_', '-')} must be from {low:.10g} to {high:.10g}, not {value}")
        try:
            torch.zeros(1, device=self.device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            sys.exit(f"Error: --device {self.device} is not available: {str(error).splitlines()[0]}")

    def saved_config(self) -> dict[str, Any]:
        folder = Path(self.run_dir)
        if not os.path.exists(self.run_dir) or (folder.is_dir() and set(os.listdir(folder)) <= {"partial.tmp"}):
            return {}
        config = load(folder / "config.json") if (folder / "config.json").exists() else {}
        require("source_hashes" in config, f"{folder} holds something other than a run: use a new --run-dir")
        migrate = shlex.join(["python", "-m", "benchmark", "migrate", self.run_dir])
        require(config["format_version"] >= FORMAT_VERSION, f"this run has an older format: run `{migrate}`")
        return {"paper": False} | config

    def config(self) -> dict[str, Any]:
        old = self.saved_config()
        config = {"format_version": FORMAT_VERSION, "script": Path(__file__).stem} | json.loads(json.dumps(vars(self)))
        for name, value in config.items():
            if old.get(name, value) != value and not re.fullmatch(MAY_CHANGE_ON_RESUME, name):
                flag = "--" + name.replace("_", "-") if name in vars(self) else name
                sys.exit(f"Error: {self.run_dir} was made with {flag} {old[name]}, not {value}: use a new --run-dir.")
        hashes = dict.fromkeys([hashlib.sha256(Path(__file__).read_bytes()).hexdigest(), *old.get("source_hashes", [])])
        versions = {each.__name__: each.__version__ for each in (torch, gym, np)} | {"python": sys.version.split()[0]}
        return {"run_id": os.urandom(16).hex()} | old | config | {"source_hashes": list(hashes), "versions": versions}

    def resume_command(self) -> str:
        command = shlex.join([sys.executable, __file__, "--run-dir", self.run_dir])
        return command.replace("'", '"') if os.name == "nt" else command


def make_env(args: Args) -> FlatEnv:
    seed_global_generators(args.seed)  # a constructor may draw on them
    if re.search("ALE/|NoFrameskip", args.env_id):  # Gymnasium knows these two families only once they are loaded
        importlib.import_module("ale_py")
    if "MinAtar/" in args.env_id and "MinAtar/Breakout-v0" not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()
    env = gym.make(args.env_id, max_episode_steps=args.max_episode_steps, **json.loads(args.env_kwargs))
    return FlatEnv(env, args)


class FlatEnv(gym.Wrapper):
    def __init__(self, env: Any, args: Args) -> None:
        super().__init__(env)
        require(isinstance(env.action_space, gym.spaces.Discrete), "only Discrete actions work: see docs/own-data.md")
        self.args = args
        self.n_actions = int(env.action_space.n)
        self.actions = range(env.action_space.start, env.action_space.start + self.n_actions)  # its own numbers
        self.own_space = usable_parts(env.observation_space)
        require(self.own_space is not None, f"no part of the observation can be flattened: {env.observation_space}")
        self.obs_size = gym.spaces.flatdim(self.own_space) + bool(args.clock)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.obs_size,))
        self.counts_total = args.gamma == 1 or "threshold" in TRAITS  # then a time limit is part of the task
        self.is_seeded = False

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict[str, Any]]:
        """Only the first seed is passed on, since it may rewind a user's data. Later ones renew the generator."""
        if seed is not None:  # so between episodes, a run on a simulator has no random state but its own rng
            seed_global_generators(seed)
            self.np_random = np.random.default_rng(seed)
        obs, info = self.env.reset(seed=None if self.is_seeded else seed, options=options)
        self.is_seeded = True
        self.score = 0.0
        self.length = 0
        self.is_over = False
        return self.observe(obs, info), info

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.score += require_finite(float(reward), "a reward")
        self.length += 1
        self.is_over = terminated or truncated
        self.is_cut = truncated and not terminated
        return self.observe(obs, info), float(reward), terminated or (truncated and self.counts_total), truncated, info

    def observe(self, obs: Any, info: dict[str, Any]) -> Array:
        source = obs if isinstance(obs, dict) and "action_mask" in obs else info  # with no mask, all are allowed
        mask = np.array(source.get("action_mask", ()) if self.args.mask_actions else (), bool)
        self.mask = mask.reshape(self.n_actions) if np.count_nonzero(mask) else np.ones(self.n_actions, bool)
        self.exact_obs = flatten(self.own_space, obs)
        inputs = np.append(self.exact_obs, np.float32(self.length)) if self.args.clock else self.exact_obs
        return require_finite(inputs.astype(np.float32).reshape(self.obs_size), "an observation")

    def try_steps(self) -> list[list[float]]:
        """Play at random for 10 steps, twice, and on to the end if that matters. Gives each observation and reward."""
        rng = np.random.default_rng(0)
        rows: list[list[float]] = []
        while len(rows) < 20 or (self.counts_total and not self.is_over and len(rows) < 2000):
            if len(rows) in (0, 10) or self.is_over:
                self.reset(seed=int(rng.integers(2**31)))
            rows.append([*self.exact_obs, self.step(self.actions[rng.choice(self.mask.nonzero()[0])])[1]])
        return rows

    def describe(self) -> dict[str, Any]:
        modules = [self.args.env_id.split(":")[0], type(self.unwrapped).__module__] if ":" in self.args.env_id else []
        code = [Path(file).read_bytes() for name in modules if (file := getattr(sys.modules[name], "__file__", None))]
        hashes = {*self.args.saved_config().get("env_hashes", []), hashlib.sha256(b"".join(code)).hexdigest()}
        spaces = self.own_space, self.observation_space, self.action_space  # so a saved agent needs no environment
        return {"env_hashes": sorted(hashes) if code else [], "spaces": [outline(space) for space in spaces]}


def flatten(space: gym.Space, obs: Any) -> Array:
    return np.asarray(gym.spaces.flatten(space, obs))  # for a saved agent too; discrete parts become one-hot


def usable_parts(space: gym.Space, name: str = "observation") -> Any:
    with suppress(NotImplementedError):
        if space.is_np_flattenable:  # MiniGrid's mission, for one, is not
            return space
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        kept: list = [(key, usable_parts(part, f"{name}[{key!r}]")) for key, part in parts]
        return gym.spaces.Dict([(key, part) for key, part in kept if part is not None]) or None
    warnings.warn(f"{name} is a {type(space).__name__}, which cannot be flattened, so it is left out", stacklevel=1)
    return None


def seed_global_generators(seed: int) -> None:
    random.seed(seed)  # many environments draw on these, and not on their own generator
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def outline(space: Any) -> list:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        return [type(space).__name__, {repr(key): outline(part) for key, part in parts}]
    sizes = {name: np.array(getattr(space, name, None)).tolist() for name in ("shape", "n", "nvec", "start")}
    return [type(space).__name__, sizes]


class Run:
    def __init__(self, args: Args, env: FlatEnv, rng: np.random.Generator, replay: ReplayBuffer, **parts: Any) -> None:
        self.args = args
        self.env = env
        self.rng = rng
        self.replay = replay
        self.parts = parts
        self.q_network = parts["q_network"]
        self.folder = Path(args.run_dir)
        metrics = self.folder / "metrics.jsonl"
        saved: dict[str, Any] = {"step": 0, "seconds": 0.0, "metrics_size": 0}
        if (self.folder / "checkpoint.pt").exists():
            saved = load(self.folder / "checkpoint.pt")
            require(metrics.stat().st_size >= saved["metrics_size"], f"{metrics} is damaged: it has been cut short")
            for name, part in parts.items():
                part.load_state_dict(saved.get(name, part.state_dict()))  # a part that is new starts afresh
            for name, value in saved["replay"].items():
                if name in ("obs", "next_obs"):
                    vars(replay)[name][: len(value)] = value
                else:
                    setattr(replay, name, value.numpy() if name in saved["arrays"] else value)
            rng.bit_generator.state = saved["rng"]
            print("The environment starts afresh: what it keeps between episodes, such as a cursor, is lost.")
        config = args.config() | env.describe()
        self.wandb = start_wandb(args, config) if args.track else None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.write("config.json", config)
        (self.folder / f"script-{config['source_hashes'][0][:8]}.py").write_bytes(Path(__file__).read_bytes())
        self.metrics = metrics.open("a")
        self.metrics.truncate(saved["metrics_size"])  # later rows are about to be made again
        if self.wandb:  # a kill loses the rows that W&B had not yet sent
            last_sent = self.wandb.run.summary.get("global_step", 0)
            for row in map(json.loads, metrics.read_text().splitlines()):
                if row["global_step"] >= last_sent:
                    self.wandb.log(row)
        self.saved_step = saved["step"]
        self.longest = saved.get("longest", 0)  # of the episodes that have ended
        self.start_time = time.perf_counter() - saved["seconds"]
        print(
            f"Training from step {self.saved_step} on {args.device}. Resume with: {args.resume_command()}", flush=True
        )
        self.steps = trange(self.saved_step + 1, args.total_timesteps + 1, unit="step", disable=None)

    def after_update(self, step: int, loss: Tensor, batch: Batch) -> None:
        require_finite(loss.item(), "the loss")
        if step % 1000 < self.args.train_frequency:
            self.log(step, {"losses/loss": loss.item()} | batch_metrics(self, batch))

    def after_step(self, step: int, epsilon: float) -> None:
        is_due = self.args.eval_frequency and step % self.args.eval_frequency == 0 and step < self.args.total_timesteps
        if is_due and not self.args.copies_differ:
            python_state = random.getstate()  # an evaluation must leave the global generators as training had them
            numpy_state = np.random.get_state()
            with torch.random.fork_rng(devices=[]), make_env(self.args) as second_env:
                self.evaluate(second_env, step, fewer=20)
            random.setstate(python_state)
            np.random.set_state(numpy_state)
        if step % 1000 == 0 or step == self.args.total_timesteps:
            self.log(step, {"charts/epsilon": epsilon, "charts/SPS": step / (time.perf_counter() - self.start_time)})
        if self.env.is_over:
            self.log(step, {"charts/episodic_return": self.env.score, "charts/episodic_length": self.env.length})
            self.longest = max(self.longest, self.env.length)
        may_never_end = not self.args.max_episode_steps and self.env.length >= self.args.checkpoint_frequency
        if (self.env.is_over or may_never_end) and 0 < self.args.checkpoint_frequency <= step - self.saved_step:
            self.checkpoint(step)

    def finish(self) -> None:
        seconds = time.perf_counter() - self.start_time
        self.checkpoint(self.args.total_timesteps, keep_replay=False)
        self.write("model.pt", {name: tensor.cpu() for name, tensor in self.q_network.state_dict().items()})
        if not self.args.copies_differ:
            self.env.close()  # before the next is made, in case only one can be open
        with self.env if self.args.copies_differ else make_env(self.args) as env:
            result = self.evaluate(env, self.args.total_timesteps)
        self.write("result.json", result | {"steps": self.args.total_timesteps, "seconds": seconds})
        if self.wandb:
            self.wandb.finish()

    def evaluate(self, env: FlatEnv, step: int, fewer: int = 1) -> dict[str, Any]:
        rng = np.random.default_rng([self.args.seed, 1])  # the same starts every time, and none of training's
        limit = self.args.max_episode_steps or max(1000, 10 * self.longest or step // fewer)
        env.env = gym.wrappers.TimeLimit(env.env, limit)  # since a greedy policy may be stuck
        result: dict[str, Any] = {"eval_returns": [], "eval_cut": 0, "eval_limit": limit}
        steps_left = math.inf if self.args.eval_episodes else 10_000 / fewer
        while len(result["eval_returns"]) < (self.args.eval_episodes or 100) / fewer and steps_left > 0:
            obs, _ = env.reset(seed=int(rng.integers(2**31)))
            first_action, *_ = play_episode(self.q_network, env, obs, self.args)
            if not result["eval_returns"]:
                result |= self.predict(step, obs, first_action)
            result["eval_returns"].append(env.score)
            result["eval_cut"] += bool(env.is_cut)
            steps_left -= env.length
        self.log(step, {"eval/episodic_return": float(np.mean(result["eval_returns"]))})
        self.steps.set_postfix(evaluation=np.mean(result["eval_returns"]), refresh=False)
        return result

    def predict(self, step: int, obs: Array, action: int) -> dict[str, Any]:
        state = torch.as_tensor(obs[None], device=self.args.device)
        prediction = {"start_action": action, "start_q": self.q_network.q_values(state)[0].tolist()}
        if "distribution" not in TRAITS:
            return prediction
        values, probs = (part[0].tolist() for part in self.q_network.distribution(state))
        if self.wandb:
            bins = np.histogram(values[action], min(len(values[action]), 512), weights=probs[action])
            self.wandb.log({"global_step": step, "eval/start_distribution": self.wandb.Histogram(np_histogram=bins)})
        sd = math.sqrt(np.cov(values[action], aweights=probs[action], ddof=0))
        return prediction | {"start_values": values, "start_probs": probs, "start_sd": sd}

    def log(self, step: int, row: dict[str, float]) -> None:
        print(json.dumps({"global_step": step} | row), file=self.metrics, flush=True)
        if self.wandb:
            self.wandb.log({"global_step": step} | row)

    def checkpoint(self, step: int, keep_replay: bool = True) -> None:
        os.fsync(self.metrics.fileno())
        replay = {name: each for name, each in vars(self.replay).items() if name != "args" and keep_replay}
        replay |= {name: replay[name][:step] for name in replay.keys() & {"obs", "next_obs"}}  # only the rows so far
        arrays = {name: torch.as_tensor(each) for name, each in replay.items() if isinstance(each, Array | np.generic)}
        state = {name: part.state_dict() for name, part in self.parts.items()} | {"rng": self.rng.bit_generator.state}
        state |= {"replay": replay | arrays, "arrays": list(arrays), "step": step, "longest": self.longest}
        state |= {"seconds": time.perf_counter() - self.start_time, "metrics_size": os.path.getsize(self.metrics.name)}
        self.write("checkpoint.pt", state)
        self.saved_step = step

    def write(self, name: str, content: dict) -> None:
        require_finite(nn.utils.get_total_norm(self.q_network.parameters(), math.inf).item(), "a weight")
        with (self.folder / "partial.tmp").open("wb") as file:
            if name.endswith(".json"):
                file.write(json.dumps(content, indent=1).encode())
            else:
                torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self.folder / name)  # in one move, so that a kill leaves the old file or the new


def start_wandb(args: Args, config: dict[str, Any]) -> Any:
    import wandb

    name = f"{args.env_id}__{args.exp_name}__{args.seed}"
    labels: dict = dict(name=name, group=args.wandb_group or args.exp_name, resume="allow")
    try:
        is_ready = wandb.setup().settings.mode != "online" or wandb.login(prompt=False)
        require(is_ready, "--track needs a W&B login: run `wandb login`, or set WANDB_MODE=offline")
        wandb.init(args.wandb_entity, args.wandb_project_name, id=config["run_id"], config=config, **labels)
    except wandb.Error as error:
        require("created and deleted" in str(error), f"W&B could not start: {error}")
        config["run_id"] = os.urandom(16).hex()  # W&B never takes a deleted run's id again
        return start_wandb(args, config)
    wandb.define_metric("*", step_metric="global_step")
    return wandb


def load(path: Path) -> Any:
    with suppress(ValueError, zipfile.BadZipFile):
        if path.suffix == ".json":
            return json.loads(path.read_bytes())
        if zipfile.ZipFile(path).testzip() is None:  # torch.load reads no checksum
            return torch.load(path, map_location="cpu", weights_only=True)
    sys.exit(f"Error: {path} is damaged, or belongs to something other than a run.")


def require(condition: Any, complaint: str) -> None:
    if not condition:
        sys.exit(f"Error: {complaint}.")


def require_finite(value: Any, name: str) -> Any:
    is_finite = math.isfinite(value) if isinstance(value, float) else np.isfinite(value).all()
    require(is_finite, f"{name} is not finite, so the run has stopped; any checkpoint is kept")
    return value


def check_env(args: Args) -> None:
    require(not re.search("ALE/|NoFrameskip", args.env_id) or "ram" in args.env_kwargs, "for pixels, use c51_atari.py")
    with make_env(args) as env:
        is_learning = env.has_wrapper_attr("update_running_mean") and env.get_wrapper_attr("update_running_mean")
        require(not is_learning, "remove NormalizeObservation and NormalizeReward: the network rescales both itself")
        size = 8 * min(args.buffer_size, args.total_timesteps) * env.obs_size
        require(size < psutil.virtual_memory().available, f"the replay needs {size / 1e9:.0f} GB: lower --buffer-size")
        rows = env.try_steps()
        if args.eval_frequency:
            with make_env(args) as visitor:  # as an evaluation in mid-run would, which may move a shared feed
                visitor.reset(seed=0)
        rows += env.try_steps()
    with make_env(args) as twin:
        args.copies_differ |= rows != twin.try_steps() + twin.try_steps()
    if args.copies_differ:
        print("Copies of this environment differ, so only the trained one is scored: seed all its generators.")
    whole = np.array(rows, float)[:, :-1].round()  # of these, float32 merges only huge ones, such as timestamps
    merged = len(np.unique(whole)) - len(np.unique(np.float32(whole)))
    require(merged < 3, f"float32 cannot tell the values of input {whole.max(0).argmax()} apart: subtract an offset")
    is_unit = isinstance(space := env.own_space, gym.spaces.Box) and space.low.min() >= 0 and space.high.max() <= 1
    is_board = is_unit and len(space.shape) == 3 and 5 <= space.shape[0] == space.shape[1] <= 16  # such as MinAtar's
    args.picture_shape = shape = (args.picture_shape or (space.shape if is_board else None)) if args.convolve else None
    require(not shape or math.prod(shape) == env.obs_size, f"--picture-shape must hold {env.obs_size} numbers")
    args.max_episode_steps = args.max_episode_steps or (env.spec.max_episode_steps if env.spec else None)
    is_timed = env.is_cut if env.is_over else args.max_episode_steps
    args.clock = bool(env.counts_total and is_timed and not shape) if args.clock is None else args.clock


def parse_args(argv: list[str] | None = None) -> Args:
    args = tyro.cli(Args, args=argv)
    saved = args.saved_config()
    is_bare = args.run_dir and sum(word.startswith("--") for word in (sys.argv if argv is None else argv)) == 1
    require(saved or not is_bare, f"there is no run to resume in {args.run_dir}: to start one there, add --env-id")
    extras_off = {name: False for name, value in vars(ExtraArgs()).items() if value is True} | {"n_step": 1}
    defaults: dict[str, Any] = (extras_off if args.paper else {}) | task_defaults(args)
    for name in saved.keys() & vars(args).keys():
        defaults[name] = tuple(saved[name]) if isinstance(saved[name], list) else saved[name]
    name = re.sub(r"[^\w.-]", "-", f"{args.env_id}__{args.exp_name}")[:70] + f"__{args.seed}"
    defaults["run_dir"] = args.run_dir or f"runs/{name}__{time.strftime('%y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    args = tyro.cli(Args, args=argv, default=Args(**defaults))  # so a flag beats the run, which beats the defaults
    sys.path.insert(0, os.getcwd())  # where my_module is, in my_module:MyEnv-v0
    args.check()
    if not saved:
        try:
            with warnings.catch_warnings(action="ignore"):  # training will give them
                check_env(args)
        except (gym.error.Error, ImportError, TypeError, ValueError, IndexError, OSError, RuntimeError) as error:
            check = shlex.join(["python", "-m", "benchmark", "check", args.env_id, "--env-kwargs", args.env_kwargs])
            sys.exit(f"Error: cannot use {args.env_id}: {error!r}. For a diagnosis, run: {check}")
        require(args.learning_starts < args.total_timesteps, "the run would end before --learning-starts: lower that")
    return args


def print_summary(folder: Path) -> None:
    result = load(folder / "result.json")
    returns = np.array(result["eval_returns"])
    print(f"Evaluation return: {returns.mean():.4g} (undiscounted; sd {returns.std():.3g}, {len(returns)} episodes)")
    print(f"Episodes that a time limit ended: {result.get('eval_cut', 'not recorded')}")
    spread = f" (sd {result['start_sd']:.3g})" if "start_sd" in result else ""
    print(f"Predicted discounted return from the start: {result['start_q'][result['start_action']]:.4g}{spread}")
    clipped = re.findall(r'clipped_mass": ([^,}]+)', (folder / "metrics.jsonl").read_text()) or [0]
    share = np.array(clipped[len(clipped) * 4 // 5 :], float).mean()  # in the last fifth of the run
    if share > 1e-3:
        print(f"Warning: {share:.1%} of returns fell outside the grid and were clipped: see --v-min and --v-max.")
    print(f"Trained for {result['steps']} steps in {result['seconds']:.0f} s. Files: {folder}")


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    torch.set_num_threads(args.num_threads)
    torch.set_flush_denormal(True)  # Adam's averages decay into tiny numbers, on which CPUs are slow
    np.empty(33_000_000, np.uint8)  # having freed this, glibc reuses large blocks, and asks the kernel for fewer
    tqdm.set_lock(threading.RLock())  # its own lock would start a second process
    folder = Path(args.run_dir)
    try:
        if len(args.config()["source_hashes"]) > 1:
            print(f"Warning: {Path(__file__).name} has been edited since this run began.")
        if (folder / "result.json").exists():
            print("This run is already complete.")
        else:
            lock = Path(tempfile.gettempdir(), hashlib.sha256(bytes(folder.resolve())).hexdigest() + ".lock")
            with filelock.FileLock(lock, timeout=0):
                train(args)
        print_summary(folder)
    except KeyboardInterrupt:
        if args.track and "wandb" in sys.modules:
            sys.modules["wandb"].finish(exit_code=255)  # shown as killed, not as failed
        sys.exit(f"\nStopped. Resume with: {args.resume_command()}")
    except filelock.Timeout:
        sys.exit(f"Error: another process is training in {folder}.")
    except (OSError, MemoryError, RuntimeError) as error:  # torch raises the last for a full disk or memory
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        if isinstance(cause, RuntimeError) and "memory" not in str(cause):
            raise
        sys.exit(f"Error: {cause}, so the run has stopped; any checkpoint in {folder} is kept.")
    (folder / "checkpoint.pt").unlink(missing_ok=True)


if __name__ == "__main__":
    gc.freeze()  # spares the garbage collector every object that the imports made
    main()
