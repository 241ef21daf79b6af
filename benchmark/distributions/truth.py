"""What an agent predicts from the start, and the true return of its own greedy policy.

The truth is the return that the agent was taught: discounted, with no time limit since it bootstraps through those,
and on Atari with clipped rewards and ending at a lost life.
"""

import json
import math
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmark.agent import Agent
from benchmark.distributions.distribution import Distribution
from benchmark.envs import TableEnv
from benchmark.tabular import evaluate_policy


class Comparison(NamedTuple):
    learned: Distribution
    true: Distribution
    method: str


def horizon(gamma: float) -> int:
    """The steps after which a reward counts for less than a thousandth, but no more than 10,000."""
    return 10_000 if gamma > 0.9993 else math.ceil(math.log(1e-3) / math.log(max(gamma, 1e-3)))


def compare_with_truth(agent: Agent, episodes: int) -> Comparison:
    if agent.is_atari:
        return sample_atari(agent, episodes)
    with gym.make(agent.args.env_id, **json.loads(agent.args.env_kwargs)) as plain:
        has_wrappers = bool(plain.spec and plain.spec.additional_wrappers)  # which a table knows nothing of
    with agent.script.make_env(replace(agent.args, max_episode_steps=horizon(agent.args.gamma))) as env:
        obs, info = agent.start_evaluation(env)
        mask = agent.mask_in(info)
        learned = agent.predict(obs)[agent.act(obs, mask) - agent.first_action]
        if not has_wrappers and agent.args.gamma < 1 and has_table(env.unwrapped, mask is not None):
            return Comparison(learned, *solve(agent, env.unwrapped, obs, mask is not None))
        returns = [sample_return(agent, env, episode) for episode in range(episodes)]
    return Comparison(learned, Distribution.of(*returns), f"{episodes} episodes")


def has_table(base: Any, is_masked: bool) -> bool:
    has_states = isinstance(base, TableEnv) or isinstance(base.observation_space, gym.spaces.Discrete)
    is_whole = not getattr(base, "fickle_passenger", False) and (hasattr(base, "action_mask") or not is_masked)
    return hasattr(base, "P") and has_states and is_whole


def solve(agent: Agent, base: Any, start_obs: np.ndarray, is_masked: bool) -> tuple[Distribution, str]:
    def policy(state: int) -> int:
        obs = base.observation(state) if isinstance(base, TableEnv) else state
        return agent.act(obs, base.action_mask(state) if is_masked else None)

    start = base.state if isinstance(base, TableEnv) else int(base.observation_space.start + start_obs.argmax())
    true, error_bound = evaluate_policy(base.P, policy, start, agent.args.gamma)
    return true, f"table, to within {error_bound:.2g}"


def sample_return(agent: Agent, env: Any, episode: int) -> float:
    """The same start every time, and fresh luck after it."""
    obs, info = agent.start_evaluation(env)
    agent.script.seed_global_generators(episode)
    env.unwrapped.np_random = np.random.default_rng(episode)
    total, discount, is_over = 0.0, 1.0, False
    while not is_over:
        obs, reward, terminated, truncated, info = env.step(agent.act(obs, agent.mask_in(info)))
        total, discount, is_over = total + discount * reward, discount * agent.args.gamma, terminated or truncated
    return total


def sample_atari(agent: Agent, episodes: int) -> Comparison:
    """The emulator cannot be reseeded in mid-game, so prediction and truth are both pooled over many starts."""
    steps = horizon(agent.args.gamma)
    envs = agent.script.make_envs(replace(agent.args, max_episode_steps=steps + 100), episodes)
    obs, info = envs.reset(seed=agent.evaluation_rng().integers(2**31, size=episodes))
    predictions = [agent.predict(start)[agent.act(start)] for start in obs]
    values, probs = map(np.concatenate, zip(*predictions, strict=True))
    totals, discounts = np.zeros(episodes), np.ones(episodes)
    for _ in range(steps):
        lives = info["lives"].copy()
        obs, rewards, terminated, _, info = envs.step(agent.script.greedy_actions(agent.network, obs, agent.args))
        totals += discounts * np.clip(rewards, -1, 1)
        discounts *= agent.args.gamma * ~(terminated | (agent.args.life_loss_ends_return & (info["lives"] < lives)))
        if not discounts.any():
            break
    return Comparison(Distribution(values, probs / episodes), Distribution.of(*totals), f"{episodes} starts")
