"""Turn what a user hands to an agent into the batch that its network takes."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from benchmark import UserError


def space_from(outline: list) -> Any:
    """The space that config.json outlines, or None if it has a part that only the environment can flatten."""
    kind, content = outline
    if kind in ("Dict", "Tuple"):
        parts = [space_from(part) for part in content.values()]
        try:
            keys = list(map(ast.literal_eval, content))
        except ValueError, SyntaxError:
            return None
        if any(part is None for part in parts):
            return None
        return gym.spaces.Dict(list(zip(keys, parts, strict=True))) if kind == "Dict" else gym.spaces.Tuple(parts)
    if kind == "Discrete":
        return gym.spaces.Discrete(content["n"], start=content["start"])
    if kind == "MultiDiscrete":
        return gym.spaces.MultiDiscrete(content["nvec"], start=content["start"])
    return gym.spaces.Box(-np.inf, np.inf, tuple(content["shape"])) if kind in ("Box", "MultiBinary") else None


def is_one(obs: Any, space: gym.Space) -> bool:
    """Whether obs has the form of a single member of the space. Its values may be out of bounds."""
    try:
        if isinstance(space, gym.spaces.Dict):
            return all(is_one(obs[key], part) for key, part in space.items())
        if isinstance(space, gym.spaces.Tuple):
            return all(map(is_one, obs, space, strict=True))
        return obs in space if space.shape is None else np.shape(obs) == space.shape
    except TypeError, KeyError, IndexError, ValueError:
        return False


def rows_of(batch: Any) -> list[Any]:
    """A vector environment batches a Dict or a Tuple part by part. Anything else is a sequence of observations."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in rows_of(tuple(batch.values()))]
    return list(zip(*map(rows_of, batch), strict=True) if isinstance(batch, tuple) else batch)


def layout(space: Any, name: str = "observation", start: int = 0) -> list[tuple[str, str, str]]:
    """Which of the network's inputs each part becomes: (inputs, part, space), in order."""
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        end = start + gym.spaces.flatdim(space) - 1
        return [(f"{start} to {end}" if end > start else str(start), name, kind_of(space))]
    rows = []
    for key, part in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
        rows += layout(part, f"{name}.{key}", start)
        start += gym.spaces.flatdim(part)
    return rows


def require_same_spaces(ours: Any, theirs: Any, name: str) -> None:
    """Bounds may differ, since the network knows nothing of them."""
    if isinstance(ours, gym.spaces.Dict | gym.spaces.Tuple) and type(theirs) is type(ours):
        mine, others = (
            dict(each.items() if isinstance(each, gym.spaces.Dict) else enumerate(each)) for each in (ours, theirs)
        )
        if list(mine) != list(others):
            raise UserError(f"the {name} has the parts {list(others)} there, but the agent learned on {list(mine)}")
        for key in mine:
            require_same_spaces(mine[key], others[key], f"{name}.{key}")
    elif kind_of(ours) != kind_of(theirs):
        raise UserError(f"the {name} is {kind_of(theirs)} there, but the agent learned on {kind_of(ours)}")


def kind_of(space: Any) -> str:
    if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        return f"an array of shape {space.shape}"
    return f"{space}, one-hot" if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete) else str(space)


def mask_inputs(space: Any) -> list[int] | None:
    """Which of the network's inputs hold a Dict observation's action_mask, if it has one."""
    if not isinstance(space, gym.spaces.Dict) or "action_mask" not in space.spaces:
        return None
    sizes = [gym.spaces.flatdim(part) for part in space.values()]
    place = list(space.spaces).index("action_mask")
    inputs = list(range(sum(sizes[:place]), sum(sizes[: place + 1])))
    return inputs[1::2] if isinstance(space["action_mask"], gym.spaces.MultiDiscrete) else inputs  # one-hot pairs


@dataclass
class Flattener:
    space: gym.Space  # of the environment's own observations
    flatten: Callable[[gym.Space, Any], Any] | None  # the script's; Atari's stacks need none

    def read(self, obs: Any) -> tuple[np.ndarray, bool]:
        """The network's inputs [B, ...], and whether obs was a batch."""
        states, is_batch = self.read_any(obs)
        if not np.isfinite(states).all():
            raise UserError(f"an observation is not finite, at input {np.argwhere(~np.isfinite(states))[0, 1]}")
        return states, is_batch

    def read_any(self, obs: Any) -> tuple[np.ndarray, bool]:
        if (state := self.read_one(obs)) is not None:
            return state[None], False
        has_parts = isinstance(self.space, gym.spaces.Dict | gym.spaces.Tuple)
        try:
            states: list[Any] = [self.read_one(row) for row in (rows_of(obs) if has_parts else obs)]
        except TypeError, ValueError:
            states = []
        if not states or any(state is None for state in states):
            raise UserError(f"expected an observation from {self.space}, or a batch of them, not {obs!r:.200}")
        return np.stack(states), True

    def read_one(self, obs: Any) -> np.ndarray | None:
        if is_one(obs, self.space):
            if isinstance(self.space, gym.spaces.Discrete) and int(obs) not in self.space:
                raise UserError(f"{obs} is not in {self.space}")
            if self.flatten:
                return np.array(self.flatten(self.space, obs), np.float32)
            if not np.array_equal(obs, np.clip(obs, 0, 255)):  # NaN too
                raise UserError("pixels must be from 0 to 255")
            return np.array(obs, np.uint8)
        # Only floats can be flattened already. Whole numbers of that shape are a batch of discrete observations.
        is_flat = getattr(obs, "shape", None) == (gym.spaces.flatdim(self.space),) and np.asarray(obs).dtype.kind == "f"
        return np.asarray(obs, np.float32) if self.flatten and is_flat else None
