# /// script
# requires-python = ">=3.14"
# dependencies = ["ale-py>=0.12.1", "filelock>=3.24", "gymnasium>=1.4", "lz4>=4.4.5",
#                 "numpy>=2.5", "psutil>=7.2", "torch>=2.13", "tqdm>=4.70", "tyro>=1.0", "wandb>=0.32"]
# ///
"""Rainbow on Atari: C51 from pixels, with five more improvements to DQN.

The learning rule and its off switches are those of rainbow.py. The network, the preprocessing and the replay are those
of c51_atari.py. The agent explores by noise. As an extra, epsilon helps for the first 0.1% of the run.

Hessel et al. (2018), "Rainbow: Combining Improvements in Deep Reinforcement Learning",
https://arxiv.org/abs/1710.02298

    python rainbow_atari.py --env-id PongNoFrameskip-v4  # 50M steps, as in the paper: days
    python -m benchmark run atari-cpu --env-ids ALE/Freeway-v5 --variants rainbow_atari  # a short run, for one core

Read rainbow.py first: `diff c51_atari.py rainbow_atari.py` shows what is new.
Part 1 is the whole algorithm. Skip the lines marked "extra": part 2 explains them, and --paper turns them off.
Shapes: B batch, E games at once, H features, A actions, N atoms.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from numpy import ndarray as Array
from torch import Tensor, nn


# ==== PART 1. THE PAPER ===============================================================================================
@dataclass
class PaperArgs:
    """`Args` is these flags and those of parts 2 and 3. Every period counts steps of 4 frames, over all games."""

    env_id: str = "PongNoFrameskip-v4"  # ALE/Pong-v5 is the same game with sticky actions
    seed: int = 1  # seeds the network, the exploration and the environment
    total_timesteps: int = 50_000_000  # length of the run
    learning_rate: float = 6.25e-5  # Adam's step size
    gamma: float = 0.99  # discount per step
    batch_size: int = 32  # transitions per update
    buffer_size: int = 1_000_000  # transitions kept for replay, 0.3 to 7 kB each
    learning_starts: int = 20_000  # steps before the first update
    train_frequency: int = 4  # steps between updates
    n_step: int = 3  # rewards summed before bootstrapping
    target_network_frequency: int = 8_000  # steps between target network updates
    target_tau: float = 1.0  # how far the target network moves each time: 1 is a hard copy, 1e-3 a soft update
    channels: int = 32  # of the first convolution; the other two have twice as many
    hidden_size: int = 512  # width of the layer after them
    life_loss_ends_return: bool = True  # learn as if a lost life ended the game
    start_e: float = 1.0  # epsilon, the chance of a random action, at first
    end_e: float | None = None  # epsilon once it has fallen (default: 0, or 0.01 with --no-noisy)
    exploration_fraction: float = 0.00125  # share of the run over which it falls
    n_atoms: int = 51  # points on the grid of returns
    v_min: float = -10.0  # lowest discounted return on the grid
    v_max: float = 10.0  # highest discounted return on the grid
    double_q: bool = True  # let the online network pick the next action, as in ddqn.py
    dueling: bool = True  # value and advantage streams, as in dueling_dqn.py
    noisy: bool = True  # explore by noise in the weights
    noise_scale: float = 0.5  # sigma_0: the size of that noise at first
    priorities: bool = True  # replay a transition more often when its error is large
    priority_exponent: float = 0.5  # omega: priority = error^omega
    importance_exponent: float = 0.4  # beta at first: how far each sample's weight undoes its priority
    importance_fraction: float = 1.0  # share of the run over which beta rises to 1


def make_envs(args: Args, num_envs: int) -> AtariVectorEnv:
    game = gym.spec(args.env_id).kwargs
    return AtariVectorEnv(
        game["game"],
        num_envs,
        num_threads=min(args.num_threads, num_envs),
        repeat_action_probability=game["repeat_action_probability"],  # sticky actions defeat memorised sequences
        noop_max=30,  # idle for up to 30 frames first, or every game would start alike
        use_fire_reset=args.press_fire,  # extra: some games wait for FIRE before they begin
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


def nature_convolutions(channels: int) -> nn.Sequential:
    """The convolutions of Mnih et al. (2015), from [B, 4, 84, 84]. The shapes below are for 32 channels."""
    layers = nn.Sequential(
        nn.Conv2d(4, channels, kernel_size=8, stride=4),  # [B, 32, 20, 20]
        nn.ReLU(inplace=True),
        nn.Conv2d(channels, 2 * channels, kernel_size=4, stride=2),  # [B, 64, 9, 9]
        nn.ReLU(inplace=True),
        nn.Conv2d(2 * channels, 2 * channels, kernel_size=3, stride=1),  # [B, 64, 7, 7]
        nn.ReLU(inplace=True),
        nn.Flatten(),  # [B, 3136]
    )
    return layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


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
        normal = torch.randn(self.in_features + self.out_features, device=x.device)  # one draw serves a whole batch
        noise = normal.abs().sqrt().copysign(normal)  # sign(n) sqrt|n|
        e_in, e_out = noise.tensor_split([self.in_features])
        return super().forward(x) + e_out * nn.functional.linear(x * e_in, self.weight_sd, self.bias_sd)


class QNetwork(nn.Module):
    def __init__(self, n_actions: int, args: Args) -> None:
        super().__init__()
        self.bf16 = args.bf16  # extra
        self.scale_pixels = ScalePixels(args)  # pixel / 255
        self.trunk = nature_convolutions(args.channels)
        n_features = 2 * args.channels * 7 * 7
        self.dueling = args.dueling
        self.width = args.hidden_size  # of one stream
        self.hidden = NoisyLinear(n_features, self.width * (2 if args.dueling else 1), args)  # for both streams
        self.head = NoisyLinear(self.width, n_actions * args.n_atoms, args)
        self.value_head = NoisyLinear(self.width, args.n_atoms, args)  # idle with --no-dueling
        self.atoms = nn.Buffer(torch.linspace(args.v_min, args.v_max, args.n_atoms))  # [N]

    def logits(self, obs: Tensor, noisy: bool = False) -> Tensor:
        with precision(obs, self.bf16):  # the precision is an extra
            hidden = self.hidden(self.trunk(self.scale_pixels(obs)), noisy).relu().float()  # [B, 2 * width]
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
    """What actions are ranked by: Q(s, a). obs [B, 4, 84, 84] -> [B, A]."""
    return q_network.q_values(obs, noisy)


@torch.inference_mode()
def greedy_actions(q_network: QNetwork, obs: Array, args: Args, noisy: bool = False) -> Array:
    return action_scores(q_network, to_device(obs, args.device), args, noisy).argmax(1).cpu().numpy()  # [E]


class Batch(NamedTuple):
    obs: Tensor  # [B, 4, 84, 84] uint8
    actions: Tensor  # [B]
    rewards: Tensor  # [B] the discounted sum of up to n rewards
    discounts: Tensor  # [B] gamma to the power of the steps in that sum, or 0 if the return has ended
    next_obs: Tensor  # [B, 4, 84, 84] the observation after those steps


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
    next_scores = next_probs @ q_network.atoms  # [B, A]
    if args.double_q:
        next_scores = action_scores(q_network, batch.next_obs, args, args.noisy)
    next_actions = next_scores.argmax(1)  # [B]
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
    """A ring of rows for each game that is being played. A row is one 84 x 84 frame, and the step taken from it."""

    def __init__(self, args: Args) -> None:
        self.args = args
        spare_rows = 8  # the oldest 3 rows and the newest cannot be sampled, and a tiny ring needs some that can
        self.length = math.ceil(min(args.buffer_size, args.total_timesteps) / args.num_envs) + spare_rows
        shape = args.num_envs, self.length
        self.added = np.zeros(args.num_envs, np.int64)
        self.pages = {0: new_page()}  # the frames, which `pack_frame` compresses
        self.page_used = 0
        self.places = np.zeros((*shape, 3), np.int32)  # the 3 numbers that locate each row's frame there
        self.ages = np.zeros(shape, np.int32)  # frames before this one in its game
        self.has_step = np.zeros(shape, bool)  # False for a game's last frame, and for a ring's newest
        self.actions = np.zeros(shape, np.int64)
        self.rewards = np.zeros(shape, np.float32)
        self.ends_return = np.zeros(shape, bool)  # the step ended the game or lost a life, so its discount is 0
        self.starts_sum = np.zeros(shape, bool)  # extra: the n-step sums of earlier rows stop before this one
        self.tree = empty_tree(self.ages.size)  # each row's priority, with the rings one after another
        self.top_priority = 1.0  # the largest so far

    def add_frame(self, env: int, frame: Array, age: int = 0) -> None:
        row = env, self.added[env] % self.length
        self.places[row] = pack_frame(self, frame)
        self.ages[row] = age
        self.has_step[row] = False
        # The row before may now be drawn. This one has no step yet, and the next 3, the oldest, have lost a frame.
        rows = (self.added[env] + np.arange(-1, 4)) % self.length
        priorities = [self.top_priority * self.has_step[env, rows[0]], 0, 0, 0, 0]
        set_priorities(self.tree, env * self.length + rows, priorities)
        self.added[env] += 1

    def add_step(self, env: int, action: int, reward: float, next_frame: Array, ends: bool, starts_sum: bool) -> None:
        row = env, (self.added[env] - 1) % self.length
        self.has_step[row] = True
        self.actions[row] = action
        self.rewards[row] = reward
        self.ends_return[row] = ends
        self.starts_sum[row] = starts_sum  # extra
        self.add_frame(env, next_frame, int(self.ages[row]) + 1)

    def stack(self, envs: Array, rows: Array) -> Array:
        """The last 4 frames, as the agent saw them. [B, 4, 84, 84]."""
        steps_back = np.arange(3, -1, -1)
        places = self.places[envs[:, None], (rows[:, None] - steps_back) % self.length]  # [B, 4, 3]
        places[steps_back > self.ages[envs, rows][:, None]] = 0  # which gives a blank frame, before the game began
        return unpack_frames(self, places)

    def batch_of(self, envs: Array, rows: Array) -> Batch:
        """At n_step 1, just (s, a, r, s'). Otherwise each sample walks on, and sums rewards while it is `summing`."""
        rewards = np.zeros(len(rows), np.float32)
        discounts = np.ones(len(rows), np.float32)
        summing = np.ones(len(rows), bool)
        next_rows = rows
        for _ in range(self.args.n_step):
            rewards += summing * discounts * self.rewards[envs, next_rows]
            discounts[summing] *= np.where(self.ends_return[envs, next_rows], 0, self.args.gamma)[summing]
            next_rows = (next_rows + summing) % self.length
            summing &= (discounts > 0) & self.has_step[envs, next_rows] & ~self.starts_sum[envs, next_rows]
        columns = self.stack(envs, rows), self.actions[envs, rows], rewards, discounts, self.stack(envs, next_rows)
        return Batch(*(to_device(column, self.args.device) for column in columns))

    def prioritise(self, rows: Array, errors: Tensor) -> None:
        exponent = self.args.priority_exponent if self.args.priorities else 0  # which makes every priority 1
        priorities = errors.detach().clamp(min=1e-4).cpu().numpy() ** exponent  # so that no row is lost for good
        set_priorities(self.tree, rows, priorities)
        self.top_priority = max(self.top_priority, float(priorities.max()))


def store_step(replay: ReplayBuffer, games: Games, env: int, is_random: bool, args: Args) -> None:
    """Store one game's last step. A lost life ends the return, so that dying hurts at once; a time limit does not."""
    reward = np.clip(games.rewards[env], -1, 1)  # one scale of rewards lets one learning rate suit every game
    ends_return = games.terminated[env] or (games.lost_life[env] and args.life_loss_ends_return)
    starts_sum = is_random and args.cut_n_step  # extra
    replay.add_step(env, games.actions[env], reward, games.next_frame(env), ends_return, starts_sum)
    if games.is_over[env]:  # the next game has begun
        replay.add_frame(env, games.obs[env, -1])


def linear_schedule(start: float, end: float, duration: float, step: int) -> float:
    return end if step >= duration else start + (end - start) * step / duration


@torch.no_grad()
def update_target(target_network: QNetwork, q_network: QNetwork, rate: float) -> None:
    """target <- (1 - rate) * target + rate * online."""
    for target, online in zip(target_network.parameters(), q_network.parameters(), strict=True):
        target.lerp_(online, rate)


def train(args: Args) -> None:
    rng = np.random.default_rng(args.seed)
    torch.manual_seed(args.seed)
    games = Games(args)  # `make_envs`, and what its last step gave; the paper plays one game at a time
    q_network = QNetwork(games.n_actions, args).to(args.device)
    target_network = copy.deepcopy(q_network)
    optimizer = torch.optim.Adam(q_network.parameters(), args.learning_rate, eps=1.5e-4, fused=True)
    replay = ReplayBuffer(args)
    explorer = Explorer(games, rng, args)  # draws random actions
    # `run` only logs, evaluates and saves. If the run's folder holds a checkpoint, it loads that into these objects.
    run = Run(args, games, rng, replay, q_network=q_network, target_network=target_network, optimizer=optimizer)

    torch.manual_seed(int(rng.integers(2**31)))  # rng is in the checkpoint, so a resumed run repeats no noise
    for env, obs in enumerate(games.reset(rng)):
        replay.add_frame(env, obs[-1])
    for step, env in run.turns():  # step 1 to total_timesteps; the games take turns to store and learn
        # Act, in all games at once: at random with chance epsilon, and otherwise greedily
        if env == 0:
            duration = args.exploration_fraction * args.total_timesteps
            epsilon = linear_schedule(args.start_e, final_epsilon(args), duration, step - 1)
            is_random, actions = explorer.random_actions(epsilon)  # [E] each
            if not is_random.all():
                actions = np.where(is_random, actions, greedy_actions(q_network, games.obs, args, args.noisy))
            games.step(actions)

        # Store
        store_step(replay, games, env, is_random[env], args)

        # Learn
        if step >= args.learning_starts and step % args.train_frequency == 0:
            if args.anneal_lr:  # extra
                optimizer.param_groups[0]["lr"] = linear_schedule(args.learning_rate, 0, args.total_timesteps, step)
            beta = linear_schedule(args.importance_exponent, 1, args.importance_fraction * args.total_timesteps, step)
            rows, weights = draw_rows(replay.tree, args.batch_size, beta, rng)
            batch = replay.batch_of(*np.divmod(rows, replay.length))
            errors = divergences(q_network, target_network, batch, args)  # [B]
            loss = (to_device(weights, args.device) * errors).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            replay.prioritise(rows, errors)  # only now, since reading the errors waits for the device
            run.after_update(step, loss, batch)

        # Let the target network catch up
        if step % args.target_network_frequency == 0:
            update_target(target_network, q_network, args.target_tau)

        run.after_step(step, env, epsilon)
    run.finish()


# ==== PART 2. OUR EXTRAS ==============================================================================================
# That was the whole algorithm, so you may stop here. Below, only the sum tree is in the paper.
@dataclass
class OwnArgs:
    def __post_init__(self: Any) -> None:
        require(not self.v_min >= self.v_max, "--v-min must be below --v-max")


def paper_defaults(args: Args) -> dict[str, Any]:
    """What --paper changes, beside the shared extras."""
    return dict(start_e=0.0) if args.noisy else {}


# ---- Epsilon at the start, since an untrained network favours one action, whatever its noise (--start-e) ----
def final_epsilon(args: Args) -> float:
    if args.end_e is not None:
        return args.end_e
    return 0 if args.noisy else 0.01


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


# ---- Only what moves (--subtract-background) ----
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


def mean_observation(args: Args, steps: int = 2_000) -> Tensor:
    """The background: in the mean of some random play, whatever moves has faded out. [4, 84, 84]."""
    return torch.tensor(sum(stack / steps for stack in random_play(args, steps)), dtype=torch.float32)


# ---- What part 3 and the benchmark commands ask of this script ----
TRAITS = {"pixels", "distribution"}  # it plays Atari, and QNetwork has that method
OWN_RANGES = {  # flags' limits
    "n_atoms": (2, 1e12),
    "v_min v_max": (-1e30, 1e30),
    "noise_scale priority_exponent importance_exponent importance_fraction": (0, 1),
}


def batch_metrics(run: Run, batch: Batch) -> dict[str, float]:
    """Mean Q(s, a), and the share of the target that falls off the grid by more than rounding."""
    atoms = run.q_network.atoms
    moved = batch.rewards[:, None] + batch.discounts[:, None] * atoms  # [B, N]
    is_outside = (moved - moved.clamp(atoms[0], atoms[-1])).abs() > 1e-3 * (atoms[1] - atoms[0])
    next_probs = run.q_network.probs(batch.next_obs)  # [B, A, N]
    clipped_mass = (pick(next_probs, (next_probs @ atoms).argmax(1)) * is_outside).sum(1)
    q_values = pick(run.q_network.q_values(batch.obs), batch.actions)
    return {"losses/q_values": q_values.mean().item(), "charts/clipped_mass": clipped_mass.mean().item()}


# ---- THE COMMON TAIL: from here on, all scripts for Atari are the same. `python -m benchmark sync` copies it. ----
# ruff: noqa: E402 (what part 1 does not need is imported here)
import gc
import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
import threading
import time
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import cycle
from pathlib import Path

import filelock
import lz4.block
import psutil
import tyro
from ale_py import __version__ as ale_version
from tqdm import tqdm, trange


@dataclass
class ExtraArgs:
    paper: bool = False  # turn off every extra, and run the algorithm as its paper has it; a given flag beats this
    num_envs: int = 8  # games played at once
    press_fire: bool = True  # press FIRE at the start of each game
    cut_n_step: bool = True  # end an n-step sum before a random action, so that it measures the greedy policy
    hold_random_actions: bool = False  # explore further: repeat a random action k times, with chance ~ 1/k^2
    anneal_lr: bool = False  # lower the learning rate linearly to 0, so that the final network has settled
    subtract_background: bool = False  # show the network only what moves, which speeds up a short run
    bf16: bool = False  # run the hidden layers in bfloat16; the distribution stays in float32


# ---- Several games at once, so that one pass of the network chooses for them all (--num-envs) ----
class Games:
    """What the last step gave. Arrays are [E, ...]. Where a game is over, `obs` already shows the next."""

    def __init__(self, args: Args) -> None:
        self.env_id = args.env_id
        self.envs = make_envs(args, args.num_envs)
        self.n_actions = gym.spaces.flatdim(self.envs.single_action_space)
        self.is_over = np.zeros(args.num_envs, bool)
        self.scores = np.zeros(args.num_envs, np.int64)  # unclipped
        self.lengths = np.zeros(args.num_envs, np.int64)

    def reset(self, rng: np.random.Generator) -> Array:
        self.obs, self.info = self.envs.reset(seed=rng.integers(2**31, size=len(self.scores)))
        return self.obs

    def step(self, actions: Array) -> None:
        lives_before = self.info["lives"].copy()
        self.actions = actions
        self.obs, self.rewards, self.terminated, truncated, self.info = self.envs.step(actions)
        self.scores = np.where(self.is_over, 0, self.scores) + self.rewards
        self.lengths = np.where(self.is_over, 0, self.lengths) + 1
        self.is_over = self.terminated | truncated
        self.lost_life = (self.info["lives"] < lives_before) & ~self.is_over

    def describe(self) -> dict[str, Any]:
        return {"sticky_actions": gym.spec(self.env_id).kwargs["repeat_action_probability"]}

    def next_frame(self, env: int) -> Array:
        return (self.info["final_obs"] if self.is_over[env] else self.obs)[env, -1]


# ---- Held random actions, since single random steps cancel out (--hold-random-actions) ----
class Explorer:
    """A random action is held for k steps, with chance ~ 1/k^2 (ez-greedy; Dabney, Ostrovski and Barreto, 2021)."""

    def __init__(self, games: Games, rng: np.random.Generator, args: Args) -> None:
        self.games = games
        self.rng = rng
        self.holds = args.hold_random_actions
        self.actions = np.zeros(args.num_envs, np.int64)
        self.steps_left = np.zeros(args.num_envs, np.int64)

    def random_actions(self, epsilon: float) -> tuple[Array, Array]:
        """Which games act at random now, and their actions. [E] each."""
        self.steps_left[self.games.is_over] = 0
        for env in np.flatnonzero(self.steps_left == 0):
            if self.rng.random() < epsilon:
                self.actions[env] = self.rng.integers(self.games.n_actions)
                self.steps_left[env] = self.rng.zipf(2) if self.holds else 1
        is_random = self.steps_left > 0
        self.steps_left[is_random] -= 1
        return is_random, self.actions.copy()


# ---- Compressed frames, written one after another on pages, so that a replay of 1M fits a laptop ----
def new_page() -> Tensor:
    return torch.zeros(2**20, dtype=torch.uint8)  # as a tensor, it saves with no copy


def pack_frame(replay: ReplayBuffer, frame: Array) -> tuple[int, int, int]:
    """Gives the frame's place: its page, and its start and end there."""
    packed = np.frombuffer(lz4.block.compress(frame), np.uint8)
    page = next(reversed(replay.pages))
    if replay.page_used + len(packed) > len(replay.pages[page]):  # turn the page, and drop those that no row uses
        replay.pages = {number: replay.pages[number] for number in range(replay.places[..., 0].min(), page + 1)}
        page += 1
        replay.pages[page] = new_page()
        replay.page_used = 0
    start = replay.page_used
    replay.page_used += len(packed)
    replay.pages[page].numpy()[start : replay.page_used] = packed
    return page, start, replay.page_used


def unpack_frames(replay: ReplayBuffer, places: Array) -> Array:
    """places [..., 3] -> [..., 84, 84]. A place of zeros gives a blank frame."""
    frames = [
        lz4.block.decompress(replay.pages[page].numpy()[start:end]) if end else bytes(84 * 84)
        for page, start, end in places.reshape(-1, 3).tolist()
    ]
    return np.frombuffer(bytearray().join(frames), np.uint8).reshape(*places.shape[:-1], 84, 84)


# ---- Speed on the device (--bf16) ----
def precision(tensor: Tensor, bf16: bool) -> AbstractContextManager:
    return torch.autocast(tensor.device.type, torch.bfloat16) if bf16 else nullcontext()


def channels_last(stacks: Tensor) -> Tensor:
    """[..., 4, 84, 84] -> [..., 84, 84, 4], the order in memory on which convolutions are quickest."""
    return torch.stack(stacks.unbind(-3), -1)  # a quicker stacks.movedim(-3, -1).contiguous()


def to_device(array: Array, device: str) -> Tensor:
    """From pinned memory, a copy to a GPU is queued and nothing waits for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.startswith("cuda") else tensor.to(device)


# ==== PART 3. BOOKKEEPING =============================================================================================

FORMAT_VERSION = 2
MAY_CHANGE_ON_RESUME = "run_dir|device|num_threads|eval_frequency|checkpoint_frequency|track|wandb_.*"
RANGES = OWN_RANGES | {  # only known flags have ranges, so a copy's new flag may take any value
    "gamma start_e end_e exploration_fraction eval_e": (0, 1),
    "learning_rate target_tau": (1e-12, 1),
    "seed learning_starts eval_frequency checkpoint_frequency": (0, 2**32 - 1),
    "total_timesteps batch_size buffer_size train_frequency target_network_frequency n_step": (1, 1e12),
    "channels hidden_size num_envs max_episode_steps num_threads eval_episodes": (1, 1e12),
}


@dataclass
class RunArgs:
    exp_name: str = Path(__file__).stem  # the run's name in its folder and in W&B
    run_dir: str = ""  # where the files go (default: a new folder in runs/); give it alone to resume
    device: str = "cuda" if torch.cuda.is_available() else "cpu"  # where the networks live
    num_threads: int = 1  # CPU threads for torch and for the emulator
    eval_frequency: int = 250_000  # steps between evaluations; 0 is only at the end
    eval_episodes: int = 30  # games in the final evaluation; the earlier ones play a tenth as many
    eval_e: float = 0.001  # epsilon in evaluation, which frees an agent that is stuck in a loop
    max_episode_steps: int = 27_000  # time limit: 108,000 frames, or 30 minutes of play
    checkpoint_frequency: int = 250_000  # least number of steps between checkpoints; 0 is only at the end
    track: bool = False  # log to Weights & Biases
    wandb_project_name: str = "distributional-rl"  # the W&B project
    wandb_entity: str | None = None  # the W&B team or user
    wandb_group: str | None = None  # the W&B group (default: --exp-name)


@dataclass
class Args(OwnArgs, RunArgs, ExtraArgs, PaperArgs):
    """Every period counts agent steps of 4 frames, summed over the games."""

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
        versions["ale-py"] = ale_version
        return {"run_id": os.urandom(16).hex()} | old | config | {"source_hashes": list(hashes), "versions": versions}

    def resume_command(self) -> str:
        command = shlex.join([sys.executable, __file__, "--run-dir", self.run_dir])
        return command.replace("'", '"') if os.name == "nt" else command


def play_game(q_network: QNetwork, envs: AtariVectorEnv, obs: Array, rng: np.random.Generator, args: Args) -> tuple:
    """Play from obs [1, 4, 84, 84] to the game's end. Gives the score, and whether the time limit ended it."""
    score = 0.0
    while True:
        actions = greedy_actions(q_network, obs, args)
        if rng.random() < args.eval_e:
            actions = rng.integers(gym.spaces.flatdim(envs.single_action_space), size=1)
        obs, rewards, terminated, truncated, _ = envs.step(actions)
        score += float(rewards[0])
        if terminated[0] or truncated[0]:
            return score, not terminated[0]


class Run:
    def __init__(self, args: Args, env: Games, rng: np.random.Generator, replay: ReplayBuffer, **parts: Any) -> None:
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

    def turns(self) -> Iterator[tuple[int, int]]:
        """Each step, and the game that it belongs to. So no period depends on how many games are played."""
        if self.saved_step:  # so that a resumed run repeats none of torch's random numbers
            torch.manual_seed(int(self.rng.integers(2**31)))
        return zip(self.steps, cycle(range(self.args.num_envs)))

    def after_update(self, step: int, loss: Tensor, batch: Batch) -> None:
        if step % 1000 < self.args.train_frequency:  # only then is the loss read, which waits for the device
            self.log(step, {"losses/loss": require_finite(loss.item(), "the loss")} | batch_metrics(self, batch))

    def after_step(self, step: int, env: int, epsilon: float) -> None:
        is_last = step == self.args.total_timesteps
        if self.args.eval_frequency and step % self.args.eval_frequency == 0 and not is_last:
            self.evaluate(step, math.ceil(self.args.eval_episodes / 10))
        if step % 1000 == 0 or is_last:
            self.log(step, {"charts/epsilon": epsilon, "charts/SPS": step / (time.perf_counter() - self.start_time)})
        if self.env.is_over[env]:
            score = float(self.env.scores[env])
            self.log(step, {"charts/episodic_return": score, "charts/episodic_length": int(self.env.lengths[env])})
        if env == self.args.num_envs - 1 and 0 < self.args.checkpoint_frequency <= step - self.saved_step:
            self.checkpoint(step)

    def finish(self) -> None:
        seconds = time.perf_counter() - self.start_time
        self.checkpoint(self.args.total_timesteps, keep_replay=False)
        self.write("model.pt", {name: tensor.cpu() for name, tensor in self.q_network.state_dict().items()})
        result = self.evaluate(self.args.total_timesteps, self.args.eval_episodes)
        self.write("result.json", result | {"steps": self.args.total_timesteps, "seconds": seconds})
        if self.wandb:
            self.wandb.finish()

    def evaluate(self, step: int, episodes: int) -> dict[str, Any]:
        """Play whole games, one by one so that short ones count no more. Gives the scores, and the first prediction."""
        rng = np.random.default_rng([self.args.seed, 1])  # a stream that training does not use
        envs = make_envs(self.args, 1)
        returns: list[float] = []
        cut = 0
        while len(returns) < episodes:
            obs, _ = envs.reset(seed=rng.integers(2**31, size=1))
            if not returns:
                prediction = self.predict(step, obs[0], int(greedy_actions(self.q_network, obs, self.args)[0]))
            score, is_cut = play_game(self.q_network, envs, obs, rng, self.args)
            returns.append(score)
            cut += is_cut
        self.log(step, {"eval/episodic_return": float(np.mean(returns))})
        self.steps.set_postfix(evaluation=np.mean(returns), refresh=False)
        return {"eval_returns": returns, "eval_cut": cut} | prediction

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
    try:
        with warnings.catch_warnings(action="ignore"):
            spec = gym.spec(args.env_id)
    except gym.error.Error as error:
        sys.exit(f"Error: cannot use {args.env_id}: {error}")
    vector_script = re.sub(r"_atari\w*", "", Path(__file__).name)
    require("game" in spec.kwargs, f"{args.env_id} is not an Atari game, so use {vector_script}")
    game = re.sub(r"ALE/|Deterministic|-v\d+", "", args.env_id)
    is_fixed = isinstance(spec.kwargs.get("frameskip", 4), int)
    require(is_fixed, f"{args.env_id} skips a random number of frames: use ALE/{game}-v5 or {game}NoFrameskip-v4")


def random_play(args: Args, steps: int) -> Iterator[Array]:
    """Observations, [4, 84, 84] each."""
    envs, rng = make_envs(args, 1), np.random.default_rng(args.seed)
    envs.reset(seed=rng.integers(2**31, size=1))
    actions = rng.integers(gym.spaces.flatdim(envs.single_action_space), size=(steps, 1))
    return (envs.step(action)[0][0] for action in actions)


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
    args = tyro.cli(Args, args=argv)
    saved = args.saved_config()
    is_bare = args.run_dir and sum(word.startswith("--") for word in (sys.argv if argv is None else argv)) == 1
    require(saved or not is_bare, f"there is no run to resume in {args.run_dir}: to start one there, add --env-id")
    defaults: dict[str, Any] = {}
    if args.paper:
        defaults = dict(num_envs=1, press_fire=False, cut_n_step=False) | paper_defaults(args)
    for name in saved.keys() & vars(args).keys():
        defaults[name] = tuple(saved[name]) if isinstance(saved[name], list) else saved[name]
    name = re.sub(r"[^\w.-]", "-", f"{args.env_id}__{args.exp_name}")[:70] + f"__{args.seed}"
    defaults["run_dir"] = args.run_dir or f"runs/{name}__{time.strftime('%y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    args = tyro.cli(Args, args=argv, default=Args(**defaults))  # so a flag beats the run, which beats the defaults
    args.check()
    if not saved:
        check_env(args)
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
            check_room(args)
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
