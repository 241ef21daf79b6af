"""Load a complete run's network, with the script that made it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmark import UserError
from benchmark.distributions.distribution import Distribution
from benchmark.saved.formats import load_tensors, upgrade_config, upgrade_weights
from benchmark.saved.observations import Flattener
from benchmark.scripts import import_script, script_path, source_hash
from benchmark.sweep.folder import read_json, script_of


class Agent:
    """Takes one observation or a batch, as the environment gives them or as the script's `make_env` flattens them."""

    def __init__(self, folder: str | Path) -> None:
        import torch  # here, so that the commands which need no network start quickly

        folder = Path(folder)
        if not (folder / "result.json").exists():
            raise UserError(f"{folder} is not the folder of a complete run")
        torch.set_num_threads(1)
        sys.path.insert(0, os.getcwd())  # for a user's own environment
        self.config, weights = read_json(folder / "config.json"), load_tensors(folder / "model.pt")
        name = script_of(folder)
        if source_hash(name) not in self.config["source_hashes"]:
            print(f"{folder} was made by another version of {script_path(name).name}.", file=sys.stderr)
        self.script = import_script(name)
        is_outdated = self.config["format_version"] < getattr(self.script, "FORMAT_VERSION", 1)
        if is_outdated:
            self.config = upgrade_config(self.script, self.config)
        settings = {name: value for name, value in self.config.items() if hasattr(self.script.Args, name)}
        self.args = self.script.Args(**settings | {"device": "cpu"})
        if is_outdated:
            weights = upgrade_weights(self.script, self.args, weights)

        self.is_atari = hasattr(self.script, "make_envs")
        if self.is_atari:
            envs = self.script.make_envs(self.args, 1)
            actions, self.flattener = envs.single_action_space, Flattener(envs.single_observation_space, [])
            sizes = [int(actions.n)]
        else:
            with self.script.make_env(self.args) as env:
                actions, self.flattener = env.action_space, Flattener.of(env)
                sizes = [env.observation_space.shape[0], int(actions.n)]
        self.first_action, self.n_actions = int(actions.start), int(actions.n)
        self.network = self.script.QNetwork(*sizes, self.args).requires_grad_(False)
        self.network.load_state_dict(weights)
        self.has_distribution = hasattr(self.network, "distribution")

    def act(self, obs: Any, mask: Any = None) -> Any:
        """The greedy action, ready for `env.step`, or an array of them for a batch. `mask` is [A] or [B, A]."""
        states, is_batch = self.flattener.read(obs)
        if mask is None and self.is_atari:
            choices = self.script.greedy_actions(self.network, states, self.args)
        elif mask is None:
            choices = [self.script.greedy_action(self.network, state, self.args) for state in states]
        else:
            pairs = zip(states, self.read_masks(mask, len(states)), strict=True)
            choices = [self.script.greedy_action(self.network, state, self.args, allowed) for state, allowed in pairs]
        actions = self.first_action + np.array(choices, int)
        return actions if is_batch else int(actions[0])

    def read_masks(self, mask: Any, count: int) -> np.ndarray:
        masks = np.array(mask, bool)
        if not hasattr(self.args, "mask_actions"):
            raise UserError(f"{self.config['script']}.py takes no action masks")
        if masks.shape not in ((self.n_actions,), (count, self.n_actions)):
            raise UserError(f"a mask needs the shape ({self.n_actions},) or {count, self.n_actions}, not {masks.shape}")
        if not masks.any(-1).all():
            raise UserError("a mask allows no action")
        return np.broadcast_to(masks, (count, self.n_actions)).copy()

    def predict(self, obs: Any) -> Any:
        """Each action's `Distribution` of returns, or a list of those lists. The DQN family gives one sure value."""
        states, is_batch = self.flattener.read(obs)
        batch = self.script.torch.as_tensor(states)
        if self.has_distribution:
            values, probs = (tensor.double().numpy() for tensor in self.network.distribution(batch))
        else:
            values = self.network.q_values(batch)[:, :, None].double().numpy()
            probs = np.ones_like(values)
        predictions = [list(map(Distribution, *pair)) for pair in zip(values, probs, strict=True)]
        return predictions if is_batch else predictions[0]

    def evaluation_rng(self) -> np.random.Generator:
        """The stream from which the scripts seed their evaluation episodes."""
        return np.random.default_rng([self.args.seed, 1])

    def start_evaluation(self, env: gym.Env) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset the environment as for the first episode of the run's evaluation."""
        seed = int(self.evaluation_rng().integers(2**31))
        self.script.seed_global_generators(seed)
        return env.reset(seed=seed)

    def mask_in(self, info: Mapping[str, Any]) -> Any:
        """The mask that training would have taken from this step's info, if any."""
        mask = info.get("action_mask") if getattr(self.args, "mask_actions", False) else None
        return mask if np.any(mask) else None
