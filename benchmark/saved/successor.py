"""What follows a run: the settings for another task, and the folder of a run that starts from its network."""

import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from benchmark import UserError
from benchmark.scripts import parse_flags, settings_for

# Flags that would leave the weights' shapes alone, but not their meaning.
FIXED = "paper", "clock", "v_min", "v_max", "subtract_background", "gap_penalty"
GOAL = "gamma", "max_episode_steps", "cvar"  # with others of these, the returns are those of another task


def read_kwargs(text: str) -> dict[str, Any]:
    try:
        kwargs = json.loads(text)
    except ValueError:
        kwargs = None
    if not isinstance(kwargs, dict):
        raise UserError(f"""--env-kwargs must be a JSON object, such as '{{"size": 8}}', not {text}""")
    return kwargs


def other_task(flags: dict[str, Any], env_id: str | None, env_kwargs: str | None) -> dict[str, Any]:
    """The flags that change. The same environment keeps its time limit, and the keywords that are not given."""
    is_same = env_id in (None, flags["env_id"])
    changes: dict[str, Any] = {"env_id": env_id or flags["env_id"]}
    if "env_kwargs" not in flags:
        if env_kwargs:
            raise UserError("the Atari scripts take no --env-kwargs")
        return changes
    kwargs = (json.loads(flags["env_kwargs"]) if is_same else {}) | read_kwargs(env_kwargs or "{}")
    return changes | {"env_kwargs": json.dumps(kwargs)} | ({} if is_same else {"max_episode_steps": None})


def warm_start(old: Any, script: Any, steps: int, is_same_task: bool) -> dict[str, Any]:
    """Gentler defaults, so that what the network knows survives. docs/own-data.md gives the reasons."""
    changes = {
        "exp_name": f"{old.exp_name}-continued",
        "start_e": min(old.start_e, max(old.end_e or 0, 0.1 if is_same_task else 0.3)),
        "rescale_obs": False,
    }
    if is_same_task:
        changes["learning_rate"] = old.learning_rate / 50
        changes["anneal_horizon"] = False
        changes["learning_starts"] = min(max(old.learning_starts, 10_000), steps // 4)
        changes["target_network_frequency"] = max(old.target_network_frequency, min(500, steps // 50 + 1))
        changes |= {} if "threshold" in script.TRAITS else {"rescale_fraction": 0.0}
    else:
        changes["learning_rate"] = old.learning_rate / 2
        changes["learning_starts"] = min(old.learning_starts, steps // 4)
    return changes


def successor_args(script: Any, config: dict[str, Any], words: list[str]) -> tuple[Any, dict[str, Any]]:
    """The parent's flags, then the warm start's, and then those that are given. Also, what the warm start replaced.

    A warm start begins from the values of the first run in the line, or each would be gentler than the last.
    """
    settings = settings_for(script, config | config.get("parent", {}).get("cold", {}))
    old = script.Args(**{name: tuple(each) if type(each) is list else each for name, each in settings.items()})
    given = tyro.cli(script.Args, args=words, default=old, prog="continue RUN --out DIR --")
    for name in FIXED:
        if vars(given).get(name) != vars(old).get(name):
            raise UserError(f"--{name.replace('_', '-')} must stay {vars(old)[name]}, as the network has learned it")
    kwargs = given.env_kwargs if "env_kwargs" in parse_flags(words) else None
    task = other_task(vars(old), given.env_id, kwargs)
    is_same_goal = all(vars(given).get(name) == vars(old).get(name) for name in GOAL)
    changes = warm_start(old, script, given.total_timesteps, is_same_goal and task == other_task(vars(old), None, None))
    changes = settings_for(script, changes)
    args = tyro.cli(script.Args, args=words, default=replace(old, **changes | task))
    merged_kwargs = {"env_kwargs": task["env_kwargs"]} if kwargs else {}
    return replace(args, **merged_kwargs), {name: vars(old)[name] for name in changes}


def train_successor(script: Any, args: Any, sizes: list[int], weights: dict[str, Any], parent: dict[str, Any]) -> None:
    """Check the flags as the script would for a new run, write the run's folder, and let the script resume it."""
    args.check()
    if args.learning_starts >= args.total_timesteps:
        raise UserError("the run would end before --learning-starts: lower that")
    script.check_env(args)
    require_same_shapes(weights, script.QNetwork(*sizes, args).state_dict())
    write_successor(script, args, weights, {"parent": parent})
    script.main(["--run-dir", args.run_dir])


def require_same_shapes(weights: dict[str, Any], wanted: dict[str, Any]) -> None:
    for name in weights | wanted:
        if name not in weights or name not in wanted or weights[name].shape != wanted[name].shape:
            raise UserError(f"these flags change the network, at {name}, so it cannot start from the old one")


def write_successor(script: Any, args: Any, weights: dict[str, Any], more_config: dict[str, Any]) -> None:
    """A run with a checkpoint at step 0, which its script then resumes. It appears whole or not at all."""
    folder = Path(args.run_dir)
    checkpoint: dict[str, Any] = {"q_network": weights, "target_network": weights, "replay": {}, "arrays": []}
    checkpoint |= {"step": 0, "seconds": 0.0, "metrics_size": 0}
    checkpoint["rng"] = np.random.default_rng([args.seed, 3]).bit_generator.state  # not the parent's episodes again
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial = Path(scratch, "run")
        partial.mkdir()
        script.torch.save(checkpoint, partial / "checkpoint.pt")
        (partial / "metrics.jsonl").touch()
        (partial / "config.json").write_text(json.dumps(args.config() | more_config, indent=1))
        os.replace(partial, folder)
