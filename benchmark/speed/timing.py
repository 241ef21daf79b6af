"""`python -m benchmark speed`: time our scripts beside their peers, one after the other on one thread."""

import json
import operator
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benchmark import UserError
from benchmark.scripts import parse_flags, script_path
from benchmark.speed.matches import MATCHES, Match, Script
from benchmark.sweep.local import ONE_THREAD
from benchmark.text import table

PACKAGES = {"sb3": ["stable_baselines3", "sb3_contrib", "cv2"], "tianshou": ["tianshou"]}


class Timing(NamedTuple):
    seconds: float  # of training alone: no imports and no evaluation
    score: float | None
    command_seconds: float  # CPU time of the whole command


def output_of(command: list[Any], folder: str, **env: str) -> tuple[str, float]:
    """What the command printed, and its CPU seconds."""
    before = os.times()
    done = subprocess.run(command, cwd=folder, env=os.environ | ONE_THREAD | env, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"a timed run failed: {done.stderr.strip()[-500:]}")
    after = os.times()
    return done.stdout, after.children_user + after.children_system - before.children_user - before.children_system


def time_ours(script: Script, seed: int) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--seed {seed} --device cpu --eval-frequency 0 --run-dir run {script.flags}"
        _, command_seconds = output_of([sys.executable, script_path(script.name), *flags.split()], folder)
        result = json.loads(Path(folder, "run", "result.json").read_bytes())
    return Timing(result["seconds"], statistics.mean(result["eval_returns"]), command_seconds)


def time_library(library: str, settings: dict[str, Any], seed: int) -> Timing:
    command = [
        sys.executable,
        "-P",
        Path(__file__).with_name(f"peer_{library}.py"),
        json.dumps(settings | {"seed": seed}),
    ]
    with tempfile.TemporaryDirectory() as folder:
        printed, command_seconds = output_of(command, folder)
    return Timing(**json.loads(printed.splitlines()[-1]), command_seconds=command_seconds)


def time_cleanrl(script: Script, seed: int, root: Path, python: Path) -> Timing:
    """CleanRL prints its steps a second. It does not evaluate, so its score is from its last 100 episodes."""
    flags = f"--no-cuda --seed {seed} {script.flags}".split()
    with tempfile.TemporaryDirectory() as folder:
        command = [python, root / "cleanrl" / f"{script.name}.py", *flags]
        printed, command_seconds = output_of(command, folder, PYTHONPATH=str(root))
    steps = int(parse_flags(flags)["total_timesteps"][1])
    speed = int(re.findall(r"SPS: (\d+)", printed)[-1])
    returns = [float(value) for value in re.findall(r"episodic_return=\[?([-\d.]+)", printed)]
    return Timing(steps / speed, statistics.mean(returns[-100:]) if returns else None, command_seconds)


@dataclass
class Speed:
    """Time our scripts beside the peers that are installed, and CleanRL if given. Use an otherwise idle machine."""

    parts: tuple[Literal["equal", "solve", "atari"], ...] = ("equal", "solve", "atari")  # which comparisons to make
    seeds: tuple[int, ...] = (1, 2, 3)  # each comparison is made once for each
    cleanrl: Path | None = None  # a checkout of CleanRL
    cleanrl_python: Path = Path(sys.executable)  # a Python that has CleanRL's dependencies

    def main(self) -> int:
        if self.cleanrl and not (self.cleanrl / "cleanrl" / "c51.py").is_file():
            raise UserError(f"{self.cleanrl} is not a checkout of CleanRL")
        if not self.seeds:
            raise UserError("--seeds needs at least one seed")
        present = [name for name in PACKAGES if all(map(find_spec, PACKAGES[name]))] + ["cleanrl"] * bool(self.cleanrl)
        wanted = [match for match in MATCHES if match.part in self.parts]
        if not (matches := [match for match in wanted if match.library in present]):
            raise UserError('speed needs a peer: pip install -e ".[peers]"')
        if left_out := sorted({match.library for match in wanted} - set(present)):
            print(f"Left out, since they are not installed: {', '.join(left_out)}", file=sys.stderr)
        header = ["part", "ours", "peer", "our training", "its training", "times faster"]
        header += ["our command", "its command", "times faster", "our score", "its score"]
        print(table(header, [row for match in matches for row in self.compare(match)]))
        return 0

    def time_peer(self, match: Match, seed: int) -> Timing:
        if not isinstance(match.peer, Script):
            return time_library(match.library, match.peer, seed)
        assert self.cleanrl
        return time_cleanrl(match.peer, seed, self.cleanrl.absolute(), self.cleanrl_python.absolute())

    def compare(self, match: Match) -> list[list[str]]:
        """The sides take turns, so that a machine which slows down slows both."""
        print(f"Timing {match.ours[0].name} beside {match.peer_name}", file=sys.stderr, flush=True)
        by_seed = [[self.time_peer(match, seed), *(time_ours(s, seed) for s in match.ours)] for seed in self.seeds]
        theirs, *all_ours = zip(*by_seed, strict=True)
        rows = []
        for script, ours in zip(match.ours, all_ours, strict=True):
            row = [match.part, f"{script.name} {script.label}", match.peer_name]
            for clock in "seconds", "command_seconds":
                own, peer = ([getattr(timing, clock) for timing in side] for side in (ours, theirs))
                row += [" ".join(f"{seconds:.1f}" for seconds in side) for side in (own, peer)]
                row.append(f"{statistics.median(map(operator.truediv, peer, own, strict=True)):.2f}")
            row += [" ".join(f"{each.score:.0f}" for each in side if match.part == "solve") for side in (ours, theirs)]
            rows.append(row)
        return rows
