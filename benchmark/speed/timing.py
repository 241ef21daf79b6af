"""`python -m benchmark speed`: time our scripts beside their peers, one after the other on one thread."""

import json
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


class Timing(NamedTuple):
    seconds: float  # of training alone: no imports and no evaluation
    score: float | None


def output_of(command: list[Any], folder: str, **env: str) -> str:
    done = subprocess.run(command, cwd=folder, env=os.environ | ONE_THREAD | env, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"a timed run failed: {done.stderr.strip()[-500:]}")
    return done.stdout


def time_ours(script: Script, seed: int) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--seed {seed} --device cpu --eval-frequency 0 --run-dir run {script.flags}"
        output_of([sys.executable, script_path(script.name), *flags.split()], folder)
        result = json.loads(Path(folder, "run", "result.json").read_bytes())
    return Timing(result["seconds"], statistics.mean(result["eval_returns"]))


def time_sb3(settings: dict[str, Any], seed: int) -> Timing:
    request = json.dumps(dict(settings, seed=seed))
    with tempfile.TemporaryDirectory() as folder:
        printed = output_of([sys.executable, "-P", Path(__file__).with_name("peer_sb3.py"), request], folder)
    return Timing(**json.loads(printed.splitlines()[-1]))


def time_cleanrl(script: Script, seed: int, root: Path, python: Path) -> Timing:
    """CleanRL prints its steps a second. It does not evaluate, so its score is from its last 100 episodes."""
    flags = f"--no-cuda --seed {seed} {script.flags}".split()
    with tempfile.TemporaryDirectory() as folder:
        printed = output_of([python, root / "cleanrl" / f"{script.name}.py", *flags], folder, PYTHONPATH=str(root))
    steps = int(parse_flags(flags)["total_timesteps"][1])
    speed = int(re.findall(r"SPS: (\d+)", printed)[-1])
    returns = [float(value) for value in re.findall(r"episodic_return=\[?([-\d.]+)", printed)]
    return Timing(steps / speed, statistics.mean(returns[-100:]) if returns else None)


@dataclass
class Speed:
    """Time our scripts beside Stable-Baselines3, sb3-contrib and, if given, CleanRL. Use an otherwise idle machine."""

    parts: tuple[Literal["equal", "solve", "atari"], ...] = ("equal", "solve", "atari")  # which comparisons to make
    seeds: tuple[int, ...] = (1, 2, 3)  # each comparison is made once for each
    cleanrl: Path | None = None  # a checkout of CleanRL
    cleanrl_python: Path = Path(sys.executable)  # a Python that has CleanRL's dependencies

    def main(self) -> int:
        if not (find_spec("stable_baselines3") and find_spec("sb3_contrib") and find_spec("cv2")):
            raise UserError("speed needs its peers: pip install stable-baselines3 sb3-contrib opencv-python-headless")
        if self.cleanrl and not (self.cleanrl / "cleanrl" / "c51.py").is_file():
            raise UserError(f"{self.cleanrl} is not a checkout of CleanRL")
        if not self.seeds:
            raise UserError("--seeds needs at least one seed")
        matches = [match for match in MATCHES if match.part in self.parts]
        matches = [match for match in matches if self.cleanrl or not isinstance(match.peer, Script)]
        header = ["part", "ours", "peer", "our seconds", "its seconds", "times faster", "our score", "its score"]
        print(table(header, [row for match in matches for row in self.compare(match)]))
        return 0

    def time_peer(self, match: Match, seed: int) -> Timing:
        if not isinstance(match.peer, Script):
            return time_sb3(match.peer, seed)
        assert self.cleanrl
        return time_cleanrl(match.peer, seed, self.cleanrl.absolute(), self.cleanrl_python.absolute())

    def compare(self, match: Match) -> list[list[str]]:
        """The sides take turns, so that a machine which slows down slows both."""
        print(f"Timing {match.ours[0].name} beside {match.peer_name}", file=sys.stderr, flush=True)
        by_seed = [[self.time_peer(match, seed), *(time_ours(s, seed) for s in match.ours)] for seed in self.seeds]
        theirs, *all_ours = zip(*by_seed, strict=True)
        rows = []
        for script, ours in zip(match.ours, all_ours, strict=True):
            ratio = statistics.median(peer.seconds / own.seconds for own, peer in zip(ours, theirs, strict=True))
            seconds, scores = [], []
            for side in (ours, theirs):
                seconds.append(" ".join(f"{timing.seconds:.1f}" for timing in side))
                scores.append(" ".join(f"{timing.score:.0f}" for timing in side if match.part == "solve"))
            rows.append(
                [match.part, f"{script.name} {script.label}", match.peer_name, *seconds, f"{ratio:.2f}", *scores]
            )
        return rows
