"""Load a complete run's network, with the script that made it."""

import dataclasses
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmark import UserError
from benchmark.scripts import script_path, source_hash
from benchmark.sweep import Sweep, read_json
from benchmark.tabular import Distribution


def import_script(folder: Path, config: dict[str, Any]) -> Any:
    """Of the scripts with the run's name, the very version that made it if that is still here."""
    job = Sweep.load(folder.resolve().parent.parent).jobs.get(folder.resolve().name)
    names = [job.script] if job else []
    names = [name for name in (*names, config["script"], f"{config['script']}.py") if script_path(name).is_file()]
    if not names:
        raise UserError(f"{folder} was made by {config['script']}.py, which is not in the current folder")
    name = next((name for name in names if source_hash(name) in config["source_hashes"]), None)
    if name is None:
        name = names[0]
        print(f"{folder} was made by another version of {script_path(name).name}.", file=sys.stderr)
    spec = importlib.util.spec_from_file_location(f"script_{source_hash(name)}", script_path(name))
    assert spec and spec.loader
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


class Agent:
    def __init__(self, folder: Path) -> None:
        import torch  # here, so that the commands which need no network start quickly

        if not (folder / "result.json").exists():
            raise UserError(f"{folder} is not the folder of a complete run")
        torch.set_num_threads(1)
        sys.path.insert(0, os.getcwd())  # for a user's own environment
        self.config = read_json(folder / "config.json")
        self.script = import_script(folder, self.config)
        names = {field.name for field in dataclasses.fields(self.script.Args)}
        settings = {name: value for name, value in self.config.items() if name in names}
        self.args = self.script.Args(**settings | {"device": "cpu"})
        self.is_atari = hasattr(self.script, "make_envs")
        if self.is_atari:
            sizes = [self.script.make_envs(self.args, 1).single_action_space.n]
        else:
            self.script.check_env(self.args)
            with self.script.make_env(self.args) as env:
                sizes = [env.observation_space.shape[0], env.action_space.n]
        self.network = self.script.QNetwork(*map(int, sizes), self.args).requires_grad_(False)
        self.network.load_state_dict(torch.load(folder / "model.pt", weights_only=True))
        self.has_distribution = hasattr(self.network, "distribution")

    def act(self, obs: np.ndarray) -> int:
        if self.is_atari:
            return int(self.script.greedy_actions(self.network, obs[None], self.args)[0])
        return self.script.greedy_action(self.network, obs, self.args)

    def predict(self, obs: np.ndarray) -> list[Distribution]:
        """Each action's return. The DQN family gives one sure value, its Q-value."""
        state = self.script.torch.as_tensor(obs[None])
        if not self.has_distribution:
            return [Distribution.of(q) for q in self.network.q_values(state)[0].tolist()]
        values, probs = (tensor[0].double().numpy() for tensor in self.network.distribution(state))
        return list(map(Distribution, values, probs))

    def evaluation_rng(self) -> np.random.Generator:
        """The stream from which the scripts seed their evaluation episodes."""
        return np.random.default_rng([self.args.seed, 1])
