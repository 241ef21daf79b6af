"""An agent's exact returns, where its environment has a table of transitions."""

import json
from collections.abc import Hashable
from typing import Any

import gymnasium as gym
import numpy as np

from benchmark.agent import Agent, Choice
from benchmark.envs import TableEnv
from benchmark.tabular import Chain

MAX_NODES = 50_000


def table_env(agent: Agent) -> Any:
    """The bare environment, if its table `P` and its chances of each start tell the whole story."""
    if agent.is_atari or agent.has_clock:
        return None
    with agent.make_env() as env:
        base: Any = env.unwrapped
    if not (hasattr(base, "P") and hasattr(base, "initial_state_distrib")):
        return None
    with gym.make(agent.args.env_id, **json.loads(agent.args.env_kwargs)) as plain:
        has_wrappers = bool(plain.spec and plain.spec.additional_wrappers)  # which a table knows nothing of
        is_masked = agent.mask_in(plain.reset(seed=0)[1]) is not None
    has_states = isinstance(base, TableEnv) or isinstance(base.observation_space, gym.spaces.Discrete)
    is_whole = not getattr(base, "fickle_passenger", False) and (hasattr(base, "action_mask") or not is_masked)
    return base if has_states and is_whole and not has_wrappers else None


def mask_at(agent: Agent, base: Any, state: int) -> np.ndarray | None:
    return agent.mask_in({"action_mask": base.action_mask(state)} if hasattr(base, "action_mask") else {})


class Walk:
    """Everything that can happen under the agent's policy. A node is a state, with a threshold if the agent has one."""

    def __init__(self, agent: Agent, base: Any) -> None:
        self.agent, self.base = agent, base
        self.choices: dict[Hashable, Choice] = {}
        self.chain: Chain = {}
        self.frontier: list[tuple[int, Hashable]] = []
        self.starts = {self.reach(state, None): p for state, p in enumerate(base.initial_state_distrib) if p > 0}
        while self.frontier and len(self.choices) <= MAX_NODES:
            state, node = self.frontier.pop()
            _, threshold, output = self.choices[node]
            self.chain[node] = [
                (chance, node if done else self.reach(after, agent.next_threshold(threshold, reward)), reward, done)
                for chance, after, reward, done in base.P[state][agent.first_action + output]
                if chance > 0
            ]

    @classmethod
    def of(cls, agent: Agent) -> Walk | None:
        """None if there is no table, or the agent can reach too many nodes."""
        walk = cls(agent, base) if (base := table_env(agent)) else None
        return None if walk is None or walk.frontier else walk

    def reach(self, state: int, threshold: float | None) -> Hashable:
        node = int(state), threshold and float(f"{threshold:.6g}")  # the same but for rounding
        if node not in self.choices:
            obs = self.base.observation(state) if isinstance(self.base, TableEnv) else state
            inputs = self.agent.flattener.read(obs)[0][0]
            self.choices[node] = self.agent.choose(inputs, mask_at(self.agent, self.base, state), threshold)
            self.frontier.append((state, node))
        return node
