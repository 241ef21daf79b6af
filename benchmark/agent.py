"""A saved agent, rebuilt by the script that made it. The commands reach a script's insides only through here."""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmark import UserError
from benchmark.distribution import Distribution
from benchmark.saved import folder as runs
from benchmark.saved.atari_game import AtariGame
from benchmark.saved.folder import read_json
from benchmark.saved.formats import flattening_wrappers, format_of, load_weights, upgrade_config, upgrade_weights
from benchmark.saved.observations import Flattener, layout, mask_inputs, space_from
from benchmark.scripts import import_script, require_offered, settings_for, source_hash
from benchmark.text import table


class Choice(NamedTuple):
    """What the network saw, and the number of the output that it chose."""

    state: np.ndarray
    threshold: float | None  # only cvar_qrdqn.py has one
    output: int


class Agent:
    """Takes one observation or a batch, as the environment gives them or as the script's `make_env` flattens them."""

    def __init__(self, folder: str | Path, cvar: float | None = None, kept_script: bool = False) -> None:
        """The run's final network, or else its latest checkpoint. `cvar` replaces the run's own --cvar.

        `kept_script` runs the copy of the script in the run's folder, so give it only for a folder that you trust.
        """
        import torch  # here, so that the commands which need no network start quickly

        torch.set_num_threads(1)
        sys.path.insert(0, os.getcwd())  # for a user's own environment
        self.folder = folder = Path(folder)
        weights, checkpoint_step = load_weights(folder)
        self.config = read_json(folder / "config.json")
        name = str(runs.kept_script(folder)) if kept_script else runs.trusted_script(folder)
        if kept_script and source_hash(name) not in self.config["source_hashes"]:
            raise UserError(f"{name} is missing, or is not the script that made this run")
        if checkpoint_step:
            print(f"{folder} is unfinished, so this is its checkpoint from step {checkpoint_step}.", file=sys.stderr)
        self.step = checkpoint_step or self.config["total_timesteps"]
        self.script = import_script(name)
        require_offered(self.script, "TRAITS")
        self.is_atari = "pixels" in self.script.TRAITS
        self.has_threshold = "threshold" in self.script.TRAITS
        self.has_distribution = "distribution" in self.script.TRAITS
        is_outdated = self.config["format_version"] < format_of(self.script)
        if is_outdated:
            self.config = upgrade_config(self.script, self.config)
        self.flags = vars(self.script.Args()) | settings_for(self.script, self.config) | {"device": "cpu"}
        self.result = read_json(folder / "result.json")
        if not self.flags["max_episode_steps"]:  # a greedy policy may be stuck, so take the evaluation's limit
            self.flags["max_episode_steps"] = self.result.get("eval_limit", max(1000, self.step))
        self.has_clock = bool(self.flags.get("clock"))
        self.cvar = self.risk_level(cvar)
        self.args = self.script.Args(**settings_for(self.script, self.flags | {"cvar": self.cvar}))
        if is_outdated:
            weights = upgrade_weights(self.script, self.args, weights)

        inputs, actions = self.spaces()
        self.input_shape, self.first_action, self.n_actions = inputs.shape, int(actions.start), int(actions.n)
        self.sizes = [self.n_actions] if self.is_atari else [*self.input_shape, self.n_actions]
        self.network = self.script.QNetwork(*self.sizes, self.args).requires_grad_(False)
        self.network.load_state_dict(weights)

    def risk_level(self, cvar: float | None) -> float:
        if cvar is not None and not 0 < cvar <= 1:
            raise UserError(f"cvar must be above 0 and at most 1, not {cvar}")
        if "cvar" not in self.flags and cvar not in (None, 1):
            raise UserError(f"{self.config['script']}.py has no --cvar, so it can only choose by the mean")
        return cvar or self.flags.get("cvar", 1.0)

    def spaces(self) -> list[Any]:
        """Of the network's inputs, and of actions."""
        if "spaces" in self.config:
            return [space_from(outline) for outline in self.config["spaces"][1:]]
        with closing(self.make_env()) as env:
            return [env.observation_space, env.action_space]

    @cached_property
    def flattener(self) -> Flattener:
        if self.is_atari:
            return Flattener(gym.spaces.Box(0, 255, self.input_shape, np.uint8), None)
        if format_of(self.script) == 1:  # a user's own script, whose wrappers may also rescale
            with closing(self.make_env()) as env:
                return Flattener(*flattening_wrappers(env))
        require_offered(self.script, "flatten")
        if "spaces" in self.config and (space := space_from(self.config["spaces"][0])) is not None:
            return Flattener(space, self.script.flatten)
        with closing(self.make_env()) as env:
            return Flattener(env.get_wrapper_attr("own_space"), self.script.flatten)

    def act(self, obs: Any, mask: Any = None) -> Any:
        """The greedy action, ready for `env.step`, or an array of them for a batch. `mask` is [A] or [B, A]."""
        states, is_batch = self.read_alone(obs)
        masks = [None] * len(states) if mask is None else self.read_masks(mask, len(states))
        actions = [self.first_action + self.choose(*pair).output for pair in zip(states, masks, strict=True)]
        return np.array(actions) if is_batch else actions[0]

    def predict(self, obs: Any) -> Any:
        """Each action's `Distribution` of returns, or a list of those lists. The DQN family gives one sure value."""
        states, is_batch = self.read_alone(obs)
        predictions = self.distributions(states)
        return predictions if is_batch else predictions[0]

    def begin(self, obs: Any, info: Mapping[str, Any] | None = None) -> Episode:
        """Start an episode, from what `env.reset` gave."""
        return Episode(self, obs, info or {})

    def export(self, path: str | Path, masks: bool = False) -> None:
        """Write a `torch.export` program that needs only torch. docs/agents.md gives its inputs and outputs."""
        from benchmark.saved.program import Policy, write_program

        path = Path(path)
        if path.resolve().parent == self.folder.resolve() and path.suffix in (".pt", ".json", ".jsonl"):
            raise UserError(f"{path} could be one of the run's own files: give a name that ends in .pt2")
        if path.suffix == ".onnx":
            raise UserError("this writes a .pt2 file; docs/own-data.md has the two lines that make ONNX of it")
        require_offered(self.script, "action_scores")
        states = self.likely_states(64)
        actions = [self.first_action + self.choose(state, None).output for state in states]
        policy = Policy(self.network, self.batch_policy, self.n_actions, masks)
        write_program(policy, self.script.torch.tensor(states), self.has_threshold, actions, path, self.layout())
        print(f"Wrote {path}. Its input is a batch of these:\n{self.layout()}")

    def layout(self) -> str:
        """Which of the network's inputs each part of an observation becomes."""
        if self.is_atari:
            return f"uint8 stacks of frames, of shape {self.input_shape}"
        clock = [(str(self.input_shape[0] - 1), "clock", "the episode's steps so far")] * self.has_clock
        return table(["inputs (float32)", "part", "space"], layout(self.flattener.space) + clock)

    def likely_states(self, count: int) -> np.ndarray:
        """Random inputs, of the size that the network has been fitted to."""
        rng = np.random.default_rng(0)
        if self.is_atari:
            return rng.integers(256, size=(count, *self.input_shape), dtype=np.uint8)
        weights = self.network.state_dict()
        mean, scale = weights.get("scale_inputs.mean", 0), weights.get("scale_inputs.scale", 1)
        return rng.normal(mean, scale, (count, *self.input_shape)).astype(np.float32)

    def read_alone(self, obs: Any) -> tuple[np.ndarray, bool]:
        if self.has_threshold or self.has_clock:
            raise UserError("this agent's choice depends on the episode so far: use agent.begin(*env.reset())")
        return self.flattener.read(obs)

    def read_masks(self, mask: Any, count: int) -> np.ndarray:
        masks = np.array(mask, bool)
        if "mask_actions" not in self.flags:
            raise UserError(f"{self.config['script']}.py takes no action masks")
        if masks.shape not in ((self.n_actions,), (count, self.n_actions)):
            raise UserError(f"a mask needs the shape ({self.n_actions},) or {count, self.n_actions}, not {masks.shape}")
        if not masks.any(-1).all():
            raise UserError("a mask allows no action")
        return np.broadcast_to(masks, (count, self.n_actions)).copy()

    def mask_in(self, info: Mapping[str, Any]) -> np.ndarray | None:
        """The mask that training would have taken from this step's info, if any."""
        mask = info.get("action_mask") if self.flags.get("mask_actions") else None
        return self.read_masks(mask, 1)[0] if mask is not None and np.any(mask) else None

    @cached_property
    def mask_inputs(self) -> list[int] | None:
        return mask_inputs(self.flattener.space) if self.flags.get("mask_actions") else None

    def choose(self, state: np.ndarray, mask: np.ndarray | None, threshold: float | None = None) -> Choice:
        """By the script's own rule. With no threshold, an agent that needs one begins an episode."""
        if self.mask_inputs and (allowed := (state[self.mask_inputs] != 0) & (True if mask is None else mask)).any():
            mask = allowed
        if self.is_atari:
            return Choice(state, None, int(self.script.greedy_actions(self.network, state[None], self.args)[0]))
        masks, tensor = [] if mask is None else [mask], self.script.torch.tensor
        if not self.has_threshold:
            return Choice(state, None, self.script.greedy_action(self.network, state, self.args, *masks))
        if threshold is None:
            threshold = float(self.script.first_thresholds(self.network, tensor(state[None]), *masks))
        output = self.script.greedy_action(self.network, state, tensor([threshold]), self.args, *masks)
        return Choice(state, threshold, output)

    def next_threshold(self, threshold: float | None, reward: float) -> float | None:
        if threshold is None:
            return None
        thresholds = self.script.torch.tensor([threshold])
        return float(self.script.next_thresholds(self.network, thresholds, float(reward), self.args.gamma))

    def outputs(self, obs: Any, *thresholds: Any) -> tuple[Any, Any]:
        """Tensors of values and their probabilities, [B, A, N] each."""
        if self.has_distribution:
            return self.network.distribution(obs, *thresholds)
        values = self.network.q_values(obs)[:, :, None]
        return values, values.new_ones(values.shape)

    def distributions(self, states: np.ndarray, threshold: float | None = None) -> list[list[Distribution]]:
        thresholds = [] if threshold is None else [self.script.torch.full((len(states),), threshold)]
        values, probs = (part.double().numpy() for part in self.outputs(self.script.torch.tensor(states), *thresholds))
        return [list(map(Distribution, *pair, strict=True)) for pair in zip(values, probs, strict=True)]

    def expected_from(self, choice: Choice) -> list[Distribution]:
        return self.distributions(choice.state[None], choice.threshold)[0]

    def batch_policy(self, obs: Any, masks: Any, *memory: Any) -> tuple[Any, ...]:
        """`choose` and `outputs` for a batch of tensors, in a form that torch can export."""
        script, network, thresholds = self.script, self.network, []
        if self.mask_inputs:
            allowed = (obs[:, self.mask_inputs] != 0) & masks
            masks = allowed | (masks & ~allowed.any(1, keepdim=True))
        if self.has_threshold:
            is_first, rewards, previous = memory
            carried = script.next_thresholds(network, previous, rewards, self.args.gamma)
            thresholds = [script.first_thresholds(network, obs, masks).where(is_first, carried)]
        scores = script.action_scores(network, obs, self.args, *thresholds)
        actions = self.first_action + scores.where(masks, -np.inf).argmax(1)
        return actions, *self.outputs(obs, *thresholds), *thresholds

    def make_env(self, render: bool = False, time_limit: int | None = None) -> gym.Env:
        """The training environment, with the script's wrappers. It renders only if it can give pictures."""
        if self.flags.get("copies_differ"):
            print(f"Warning: copies of {self.args.env_id} differ, so this one may be another task.", file=sys.stderr)
        args = replace(self.args, max_episode_steps=time_limit or self.args.max_episode_steps)
        if self.is_atari:
            self.script.check_env(args)
            twin = self.in_colour(args) if render else None
            return AtariGame(self.script.make_envs(args, 1), twin, args.life_loss_ends_return)
        try:
            env = self.script.make_env(args)
        except (ImportError, gym.error.Error) as error:
            raise UserError(f"this needs the environment {args.env_id}, which cannot be made: {error}") from None
        if not (render and "rgb_array" in env.metadata.get("render_modes", [])):
            return env
        env.close()
        env_kwargs = json.dumps(json.loads(args.env_kwargs) | {"render_mode": "rgb_array"})
        return self.script.make_env(replace(args, env_kwargs=env_kwargs))

    def in_colour(self, args: Any) -> Any:
        """Made by the script's own `make_envs`, so that it follows any edit there."""
        make, colour = self.script.AtariVectorEnv, dict(grayscale=False, img_height=210, img_width=160, maxpool=False)
        self.script.AtariVectorEnv = lambda *given, **settings: make(*given, **settings | colour)
        try:
            return self.script.make_envs(args, 1)
        finally:
            self.script.AtariVectorEnv = make

    def evaluation_rng(self) -> np.random.Generator:
        """The stream from which the scripts seed their evaluation episodes."""
        return np.random.default_rng([self.args.seed, 1])

    def reset(self, env: gym.Env, rng: np.random.Generator) -> tuple[Any, dict[str, Any]]:
        """As the script starts an episode. Its environment passes on only the first seed."""
        seed = int(rng.integers(2**31))
        if not self.is_atari:
            self.script.seed_global_generators(seed)
        return env.reset(seed=seed)

    def open_wandb(self) -> Any:
        return self.script.start_wandb(self.args, self.config)


class Episode:
    """Carries what an agent remembers from step to step. Give `step` all that `env.step(episode.action)` gave."""

    def __init__(self, agent: Agent, obs: Any, info: Mapping[str, Any]) -> None:
        self.agent, self.is_over, self.length = agent, False, 0
        self.choose(obs, info, None)

    @property
    def action(self) -> int:
        self.require_running()
        return self.agent.first_action + self.choice.output

    @property
    def threshold(self) -> float | None:
        """The return that a cvar_qrdqn.py agent still needs."""
        return self.choice.threshold

    def predict(self) -> list[Distribution]:
        return self.agent.expected_from(self.choice)

    def step(self, obs: Any, reward: float, terminated: bool, truncated: bool, info: Mapping[str, Any]) -> None:
        self.require_running()
        self.length += 1
        self.choose(obs, info, self.agent.next_threshold(self.threshold, reward))
        self.is_over = bool(terminated or truncated)

    def choose(self, obs: Any, info: Mapping[str, Any], threshold: float | None) -> None:
        is_input = self.agent.has_clock and getattr(obs, "shape", None) == self.agent.input_shape  # from `make_env`
        states, is_batch = self.agent.flattener.read(obs[:-1] if is_input else obs)
        if is_batch:
            raise UserError("an episode takes one observation at a time, not a batch")
        state = np.append(states[0], np.float32(self.length)) if self.agent.has_clock else states[0]
        self.choice = self.agent.choose(state, self.agent.mask_in(info), threshold)

    def require_running(self) -> None:
        if self.is_over:
            raise UserError("this episode is over: start the next with agent.begin(*env.reset())")
