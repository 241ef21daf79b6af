"""`python -m benchmark check`: find out why an environment does not train, and what random play makes of it."""

import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import tyro

from benchmark import UserError
from benchmark.saved.observations import layout
from benchmark.saved.successor import read_kwargs
from benchmark.saved.task import TrainingTask
from benchmark.text import figure, table

BUILD_BOX2D = 'pip install setuptools swig && pip install --no-build-isolation "gymnasium[box2d]"'
COLOUR_CODE = re.compile(r"\x1b\[\d+m")


class Episode(NamedTuple):
    score: float
    length: int
    ending: str
    has_masks: bool


@dataclass
class Check:
    """Make an environment as the scripts for vectors do, and play it at random. Says what is wrong, if anything is."""

    env_id: tyro.conf.Positional[str]  # a Gymnasium id, or my_module:MyEnv-v0
    env_kwargs: str = "{}"  # JSON for the environment's constructor
    episodes: int = 100  # episodes to play
    max_steps: int = 100_000  # stop after this many steps in all
    seed: int = 1  # seeds the environment and the actions

    def main(self) -> int:
        if min(self.episodes, self.max_steps) < 1 or not 0 <= self.seed < 2**32:
            raise UserError("--episodes and --max-steps must be at least 1, and --seed from 0 to 4294967295")
        self.check_words()
        sys.path.insert(0, os.getcwd())  # for a user's own environment
        task = TrainingTask(self.env_id, self.env_kwargs, self.seed)
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                self.describe(task)
            except SystemExit as refusal:
                raise UserError(str(refusal.code).removeprefix("Error: ")) from None
            except UserError, BrokenPipeError:
                raise
            except Exception as error:
                raise UserError(diagnosis(error, messages(caught))) from None
        for message in messages(caught):
            print(f"Warning: {message}")
        print("The scripts for vectors can train on this environment.")
        return 0

    def check_words(self) -> None:
        read_kwargs(self.env_kwargs)
        if re.search("ALE/|NoFrameskip", self.env_id) and "ram" not in self.env_kwargs:
            ram = """--env-kwargs '{"obs_type": "ram"}'"""
            raise UserError(f"an Atari game needs {ram}, or for its pixels a script such as c51_atari.py")

    def describe(self, task: TrainingTask) -> None:
        with task.make_env() as env:  # first, since a script's own check hides Gymnasium's warnings
            env.reset(seed=self.seed)
            env.step(env.actions[env.mask.argmax()])
        task.check()
        with task.make_env() as env:
            print(f"Actions: {env.action_space}\nObservation: {env.obs_size} inputs to the network\n")
            print(table(["inputs", "part", "space"], layout(env.own_space)), end="\n\n")
            print_play(list(self.play(env)))
            try:
                task.make_env().close()
            except Exception as error:
                advice = "train with --eval-frequency 0, since evaluating in mid-run needs one"
                raise UserError(f"a second copy cannot be open beside the first ({error!r}): {advice}") from None

    def play(self, env: Any) -> Iterator[Episode]:
        rng = np.random.default_rng(self.seed)
        steps_left = self.max_steps
        for _ in range(self.episodes):
            env.reset(seed=int(rng.integers(2**31)))
            terminated = truncated = has_masks = False
            while steps_left and not (terminated or truncated):
                has_masks |= not env.mask.all()
                allowed = np.flatnonzero(env.mask)
                _, _, terminated, truncated, _ = env.step(env.actions[allowed[rng.integers(len(allowed))]])
                steps_left -= 1
            ending = "terminated" if terminated else "truncated" if truncated else "stopped by --max-steps"
            yield Episode(env.score, env.length, ending, has_masks)
            if not steps_left:
                return


def print_play(episodes: list[Episode]) -> None:
    """An episode that --max-steps stopped has no whole score, so it counts only if there is no other."""
    whole = [episode for episode in episodes if episode.ending in ("terminated", "truncated")] or episodes
    scores = np.array([episode.score for episode in whole])
    lengths = [episode.length for episode in whole]
    endings = [episode.ending for episode in episodes]
    print(f"Random play scores {figure(scores.mean())} (sd {figure(scores.std())}; episodes: {len(whole)})")
    print(f"Episode lengths: {min(lengths)} to {max(lengths)}, median {np.median(lengths):g}")
    print("Endings:", ", ".join(f"{endings.count(ending)} {ending}" for ending in dict.fromkeys(endings)))
    print("Action masks:", "obeyed" if any(episode.has_masks for episode in episodes) else "none barred an action")


def messages(caught: list[warnings.WarningMessage]) -> list[str]:
    texts = (COLOUR_CODE.sub("", str(each.message)).removeprefix("WARN: ") for each in caught)
    return list(dict.fromkeys(texts))


def diagnosis(error: Exception, complaints: list[str]) -> str:
    """One sentence. A fault in the environment's own code also gets its traceback."""
    cause = COLOUR_CODE.sub("", str(error)).rstrip(".")
    if isinstance(error, gym.error.NameNotFound | gym.error.NamespaceNotFound):
        return f"{cause}. If a package or your own file registers it, write package:id"
    if isinstance(error, ModuleNotFoundError):
        return f"{cause}. Install it, or run this from the folder that holds it"
    if isinstance(error, gym.error.DependencyNotInstalled) and "Box2D" in cause:  # its own advice fails under pip
        return f"Box2D is not installed. With a C++ compiler, build it by `{BUILD_BOX2D}`"
    if isinstance(error, gym.error.Error):
        return cause
    if isinstance(error, TypeError) and "creator" in cause and "keyword" in cause:
        return f"--env-kwargs does not fit the constructor: {cause}"
    if broken := [complaint for complaint in complaints if re.search("step|reset", complaint)]:
        return f"the environment does not follow Gymnasium's API ({cause}). {' '.join(broken)}"
    traceback.print_exception(error)
    return f"the environment raised {error!r}, as traced above"
