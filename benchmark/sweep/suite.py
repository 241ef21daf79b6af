"""What a sweep is to run: variants, environments and seeds, from a TOML file or the command line."""

import difflib
import math
import shlex
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmark import UserError
from benchmark.saved.folder import Yardstick
from benchmark.scripts import Flags, accepted_flags, find_script, parse_flags
from benchmark.sweep.grid import Grid, flags_at, grid_from_table

SUITES = Path(__file__).parent.parent / "suites"
SET_BY_THE_RUNNER = ("env_id", "seed", "exp_name", "run_dir")
NUMBER = int, float
MEASURES: dict[str, Any] = dict(random=NUMBER, solved=NUMBER, human=NUMBER, tuned_on=bool, published=dict)
KINDS: dict[object, str] = {list: "a list", str: "a string", dict: "a table", bool: "true or false"}


@dataclass
class Variant:
    script: str
    flags: Flags = field(default_factory=dict)


@dataclass
class Task:
    flags: Flags = field(default_factory=dict)
    marks: tuple[float, float] | None = None  # the returns of random play, and of a solved task or a human
    variants: list[str] | None = None  # the only ones that run on it
    seeds: list[int] | None = None  # in place of the suite's


@dataclass
class Suite:
    variants: dict[str, Variant]
    envs: dict[str, Task]
    seeds: list[int]
    flags: Flags = field(default_factory=dict)
    grid: Grid = field(default_factory=dict)
    yardstick: Yardstick = field(default_factory=Yardstick)

    def flags_for(self, variant: Variant, env_id: str, extra: Flags) -> Flags:
        """Later sources win: suite, environment, variant, grid or command line. A script gets only the flags it has."""
        flags = self.flags | self.envs.get(env_id, Task()).flags | variant.flags | extra
        return {name: words for name, words in flags.items() if words[0] in accepted_flags(variant.script)}

    def check_flags(self, extra: Flags) -> None:
        scripts = [variant.script for variant in self.variants.values()]
        in_grid = [flags_at({name: text}) for name, values in self.grid.items() for text in values]
        for flags in in_grid:
            if twice := flags.keys() & extra.keys():
                raise UserError(f"{extra[twice.pop()][0]} is in the grid, so it cannot also be given after --")
        for flags in (self.flags, extra, *in_grid, *(task.flags for task in self.envs.values())):
            require_accepted(flags, scripts)
        for variant in self.variants.values():
            require_accepted(variant.flags, [variant.script])


def require_accepted(flags: Flags, scripts: list[str]) -> None:
    for name, (flag, *_) in flags.items():
        if name in SET_BY_THE_RUNNER:
            raise UserError(f"{flag} is set by the runner for each run, so it cannot be given as a flag")
        if not any(flag in accepted_flags(script) for script in scripts):
            known = {known for script in scripts for known in accepted_flags(script)}
            raise UserError(f"{flag} is not a flag of {' or '.join(dict.fromkeys(scripts))}{suggestion(flag, known)}")


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def suite_of_scripts(names: list[str]) -> Suite:
    variants = {Path(name).stem: Variant(find_script(name, Path())) for name in names}
    if len(variants) < len(set(names)):
        raise UserError("two scripts have the same file name: rename one, or name them as variants in a suite")
    return Suite(variants, {}, [1, 2, 3])


def load_suite(name: str) -> Suite:
    path = Path(name) if Path(name).is_file() else SUITES / f"{name}.toml"
    if not path.is_file():
        built_in = ", ".join(sorted(path.stem for path in SUITES.glob("*.toml")))
        raise UserError(f"there is no suite {name}: give a TOML file, or one of {built_in}")
    try:
        return parse_suite(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except (UserError, ValueError) as error:
        raise UserError(f"{path}: {error}") from None


def parse_suite(top: dict[str, Any], folder: Path) -> Suite:
    check_table(top, "the suite", seeds=list, flags=str, variants=dict, envs=dict, grid=dict, published=dict)
    suite = Suite({}, {}, seeds_of(top) or [1, 2, 3], flags_of(top), grid_from_table(top.get("grid", {})))
    for name, table in top.get("variants", {}).items():
        check_table(table, f"variants.{name}", script=str, flags=str)
        suite.variants[name] = Variant(find_script(table.get("script", name), folder), flags_of(table))
    for env_id, table in top.get("envs", {}).items():
        check_table(table, f"envs.{env_id}", flags=str, variants=list, seeds=list, **MEASURES)
        suite.envs[env_id] = Task(flags_of(table), marks_of(table, env_id), table.get("variants"), seeds_of(table))
        for name in map(str, table.get("variants", [])):
            if name not in suite.variants:
                raise UserError(f"envs.{env_id} names no variant {name}{suggestion(name, suite.variants)}")
    suite.yardstick = yardstick_of(top.get("envs", {}), top.get("published", {}))
    return suite


def marks_of(table: dict[str, Any], env_id: str) -> tuple[float, float] | None:
    top = "human" if "human" in table else "solved"
    if not table.keys() & {"random", top, "published"}:
        return None
    if not -math.inf < table.get("random", math.nan) < table.get(top, math.nan) < math.inf:
        raise UserError(f"envs.{env_id} needs both marks, with random below {top}")
    return table["random"], table[top]


def yardstick_of(envs: dict[str, Any], published: dict[str, Any]) -> Yardstick:
    tops = {top for table in envs.values() for top in table.keys() & {"solved", "human"}}
    if len(tops) > 1:
        raise UserError("scores need one scale: give every environment solved, or every one human")
    yardstick = Yardstick(*tops)
    for name, table in published.items():
        check_table(table, f"published.{name}", interquartile_mean=NUMBER, hours=NUMBER, hardware=str)
        if ("hours" in table) != ("hardware" in table) or not 0 < table.get("hours", 1) < math.inf:
            raise UserError(f"published.{name} needs both hours above 0 and hardware, or neither")
        yardstick.published[name] = table | {"scores": {}}
    for env_id, table in envs.items():
        yardstick.tuned_on += [env_id] * table.get("tuned_on", False)
        scores = table.get("published", {})
        check_table(scores, f"envs.{env_id}.published", **dict.fromkeys(scores, NUMBER))
        for name, score in scores.items():
            yardstick.published.setdefault(name, {"scores": {}})["scores"][env_id] = score
    return yardstick


def seeds_of(table: dict[str, Any]) -> list[int] | None:
    seeds = table.get("seeds")
    if seeds is not None and (not seeds or any(type(seed) is not int for seed in seeds)):
        raise UserError(f"seeds must be a list of whole numbers, not {seeds}")
    return seeds


def flags_of(table: dict[str, Any]) -> Flags:
    return parse_flags(shlex.split(table.get("flags", "")))


def check_table(table: Any, where: str, /, **types: type | tuple[type, ...]) -> None:
    if not isinstance(table, dict):
        raise UserError(f"{where} must be a table, as in [{where}]")
    for key, value in table.items():
        if key not in types:
            raise UserError(f"{where} has an unknown key {key}{suggestion(key, types)}; it takes {', '.join(types)}")
        if not isinstance(value, types[key]):
            raise UserError(f"{key} in {where} must be {KINDS.get(types[key], 'a number')}, not {value!r}")
