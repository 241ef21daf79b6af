"""Grids of settings, which turn each variant into one for every combination."""

import json
import math
import re
from itertools import product
from typing import Any

from benchmark import UserError
from benchmark.scripts import Flags, accepted_flags, parse_flags

Grid = dict[str, list[str]]  # {"learning-rate": ["1e-3", "1e-2"], "hidden-sizes": ["64", "64 64"]}
MAX_COMBINATIONS = 1_000


def grid_from_words(words: list[str]) -> Grid:
    """From the command line. A comma inside JSON's braces does not part two values."""
    table: dict[str, list[str]] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or name in table:
            raise UserError(f"--grid takes each setting once, as in learning-rate=1e-3,1e-2, and not {word}")
        table[name] = re.split(r"(?<=}),\s*(?={)" if text.startswith("{") else ",", text)
    return grid_from_table(table)


def grid_from_table(table: dict[str, Any]) -> Grid:
    grid = {}
    for name, values in table.items():
        if not isinstance(values, list) or not values or not all(texts := list(map(as_text, values))):
            raise UserError(f"the grid needs a list of values for {name}, not {values!r}")
        grid[name.removeprefix("--").replace("_", "-")] = list(dict.fromkeys(texts))
    return grid


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(as_text, value))
    return value.strip() if isinstance(value, str) else json.dumps(value, default=str)


def flags_at(point: dict[str, str]) -> Flags:
    words = []
    for name, text in point.items():
        if text.lower() in ("true", "false"):
            words.append(f"--{name}" if text.lower() == "true" else f"--no-{name}")
        else:
            words += [f"--{name}", *([text] if text.startswith("{") else text.split())]
    return parse_flags(words)


def points(grid: Grid, script: str) -> list[dict[str, str]]:
    """Every combination of the settings that this script has. With none, that is one empty combination."""
    own = {name: values for name, values in grid.items() if f"--{name}" in accepted_flags(script)}
    if (size := math.prod(map(len, own.values()))) > MAX_COMBINATIONS:
        raise UserError(f"the grid has {size} combinations, and the limit is {MAX_COMBINATIONS}")
    return [dict(zip(own, values, strict=True)) for values in product(*own.values())]


def name_at(variant: str, point: dict[str, str]) -> str:
    return " ".join([variant, *(f"{name}={text}" for name, text in point.items())])
