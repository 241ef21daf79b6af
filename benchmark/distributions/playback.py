"""Play one episode of a saved agent, giving what it saw, predicted and chose at each step."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmark.agent import Agent
from benchmark.distributions.distribution import Distribution

ACTION_NAMES = {
    "Acrobot": "negative,none,positive",
    "Blackjack": "stick,hit",
    "CartPole": "left,right",
    "CliffWalking": "up,right,down,left",
    "FrozenLake": "left,down,right,up",
    "LunarLander": "coast,left engine,main engine,right engine",
    "MountainCar": "left,coast,right",
    "Taxi": "south,north,east,west,pick up,drop off",
}


class Moment(NamedTuple):
    picture: np.ndarray | None
    predictions: list[Distribution]
    action: int
    score: float


def action_names(agent: Agent, count: int) -> list[str]:
    if agent.is_atari:
        with gym.make(agent.args.env_id) as env:
            return [name.lower() for name in env.get_wrapper_attr("get_action_meanings")()]
    known = (names.split(",") for prefix, names in ACTION_NAMES.items() if agent.args.env_id.startswith(prefix))
    return next((names for names in known if len(names) == count), [f"action {i}" for i in range(count)])


def play(agent: Agent, render: bool) -> Iterator[Moment]:
    """The first episode of the run's evaluation, with no random actions."""
    return play_atari(agent, render) if agent.is_atari else play_vector(agent, render)


def play_vector(agent: Agent, render: bool) -> Iterator[Moment]:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    with agent.script.make_env(agent.args) as env:
        render = render and "rgb_array" in env.metadata.get("render_modes", [])
    env_kwargs = json.loads(agent.args.env_kwargs) | ({"render_mode": "rgb_array"} if render else {})
    with agent.script.make_env(replace(agent.args, env_kwargs=json.dumps(env_kwargs))) as env:
        (obs, info), score, is_over = agent.start_evaluation(env), 0.0, False
        while not is_over:
            action = agent.act(obs, agent.mask_in(info))
            yield Moment(env.render() if render else None, agent.predict(obs), action - agent.first_action, score)
            obs, reward, terminated, truncated, info = env.step(action)
            score, is_over = score + reward, terminated or truncated


def play_atari(agent: Agent, render: bool) -> Iterator[Moment]:
    """The vector environment cannot render, so a twin in full colour is given the same seed and the same actions."""
    envs, twin = agent.script.make_envs(agent.args, 1), make_colour_twin(agent)
    seed = agent.evaluation_rng().integers(2**31, size=1)
    obs, screen, score, is_over = envs.reset(seed=seed)[0], twin.reset(seed=seed)[0], 0.0, False
    while not is_over:
        action = agent.act(obs[0])
        yield Moment(screen[0, -1] if render else None, agent.predict(obs[0]), action, score)
        obs, rewards, terminated, truncated, _ = envs.step(np.array([action]))
        screen = twin.step(np.array([action]))[0]
        score, is_over = score + rewards[0], terminated[0] or truncated[0]


def make_colour_twin(agent: Agent) -> Any:
    """Made by the script's own `make_envs`, so that it follows any edit there."""
    make = agent.script.AtariVectorEnv
    in_colour = dict(grayscale=False, img_height=210, img_width=160, maxpool=False)
    agent.script.AtariVectorEnv = lambda *given, **settings: make(*given, **settings | in_colour)
    try:
        return agent.script.make_envs(agent.args, 1)
    finally:
        agent.script.AtariVectorEnv = make
