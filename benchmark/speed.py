"""`python -m benchmark speed`: time our scripts beside their peers, one after the other on one thread."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benchmark import UserError
from benchmark.local import ONE_THREAD
from benchmark.scripts import script_path
from benchmark.text import table

# Equal work: the same network, batch, update rate, replay and exploration on both sides, and 1-step returns.
PLAIN = "--n-step 1 --no-hold-random-actions --eval-episodes 1"
VECTOR_STEPS, ATARI_STEPS = 20_000, 2_000
OURS_VECTOR = (
    f"{PLAIN} --total-timesteps {VECTOR_STEPS} --hidden-sizes 128 128 --batch-size 64 --train-frequency 4 "
    "--learning-starts 1000 --target-network-frequency 500 --exploration-fraction 0.1 --end-e 0.05"
)
SB3_VECTOR: dict[str, Any] = dict(
    env_id="CartPole-v1",
    steps=VECTOR_STEPS,
    batch_size=64,
    train_freq=4,
    learning_starts=1000,
    target_update_interval=500,
    exploration_fraction=0.1,
    exploration_final_eps=0.05,
)
CLEANRL_VECTOR = "--total-timesteps 50000 --learning-starts 1000"
OURS_AS_CLEANRL = (
    f"{PLAIN} {CLEANRL_VECTOR} --hidden-sizes 120 84 --n-atoms 101 --v-min -100 --v-max 100 --batch-size 128 "
    "--train-frequency 10 --buffer-size 10000 --target-network-frequency 500 --exploration-fraction 0.5 --end-e 0.05"
)
ATARI = f"--env-id PongNoFrameskip-v4 --total-timesteps {ATARI_STEPS} --buffer-size 2000 --learning-starts 100"
ATARI += " --exploration-fraction 0.05 --end-e 0.01"
OURS_ATARI = f"{PLAIN} {ATARI} --max-episode-steps 1000"
SB3_ATARI: dict[str, Any] = dict(
    env_id="PongNoFrameskip-v4", steps=ATARI_STEPS, buffer_size=2000, learning_starts=100, exploration_fraction=0.05
)
RL_ZOO_CARTPOLE: dict[str, Any] = dict(
    env_id="CartPole-v1",
    steps=50_000,
    learning_rate=2.3e-3,
    batch_size=64,
    buffer_size=100_000,
    learning_starts=1000,
    target_update_interval=10,
    train_freq=256,
    gradient_steps=128,
    exploration_fraction=0.16,
    exploration_final_eps=0.04,
    policy_kwargs=dict(net_arch=[256, 256], n_quantiles=10),
)


class Timing(NamedTuple):
    seconds: float  # of training alone: no imports and no final evaluation
    score: float | None


Timer = Callable[[int], Timing]  # takes the seed


def output_of(command: list[Any], folder: str, **env: str) -> str:
    done = subprocess.run(command, cwd=folder, env=os.environ | ONE_THREAD | env, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{command[1]} failed: {done.stderr.strip()[-500:]}")
    return done.stdout


def time_ours(script: str, flags: str, seed: int) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        fixed = f"--seed {seed} --device cpu --eval-frequency 0 --run-dir run"
        output_of([sys.executable, script_path(script), *fixed.split(), *flags.split()], folder)
        result = json.loads(Path(folder, "run", "result.json").read_bytes())
    return Timing(result["seconds"], statistics.mean(result["eval_returns"]))


def time_sb3(algorithm: str, seed: int, eval_episodes: int = 0, **settings: Any) -> Timing:
    request = json.dumps(dict(algorithm=algorithm, seed=seed, eval_episodes=eval_episodes, **settings))
    with tempfile.TemporaryDirectory() as folder:
        printed = output_of([sys.executable, "-P", Path(__file__).with_name("peer_sb3.py"), request], folder)
    return Timing(**json.loads(printed.splitlines()[-1]))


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
        rows = [
            row for part in self.parts for comparison in self.comparisons(part) for row in self.compare(*comparison)
        ]
        print(table(["ours", "peer", "our seconds", "its seconds", "times faster", "our score", "its score"], rows))
        return 0

    def comparisons(self, part: str) -> list[tuple[dict[str, Timer], str, Timer, bool]]:
        """Our runs by name, their peer's name and run, and whether scores matter."""
        ours = partial(partial, time_ours)
        found: list[tuple[dict[str, Timer], str, Timer, bool]] = []
        if part == "equal":
            layers = dict(net_arch=[128, 128])
            dqn = partial(time_sb3, "dqn", **SB3_VECTOR, policy_kwargs=layers)
            qrdqn = partial(time_sb3, "qrdqn", **SB3_VECTOR, policy_kwargs=dict(layers, n_quantiles=50))
            found += [
                ({"dqn": ours("dqn", OURS_VECTOR)}, "SB3 DQN", dqn, False),
                (
                    {"qrdqn": ours("qrdqn", f"{OURS_VECTOR} --n-quantiles 50 --kappa 1")},
                    "sb3-contrib QR-DQN",
                    qrdqn,
                    False,
                ),
                (
                    {"c51": ours("c51", OURS_AS_CLEANRL)},
                    "CleanRL C51",
                    partial(self.time_cleanrl, "c51", CLEANRL_VECTOR),
                    False,
                ),
            ]
        if part == "solve":
            zoo = partial(time_sb3, "qrdqn", eval_episodes=100, **RL_ZOO_CARTPOLE)
            found += [
                ({"qrdqn, defaults": ours("qrdqn", "")}, "rl-zoo QR-DQN", zoo, True),
                (
                    {"c51, defaults": ours("c51", "")},
                    "CleanRL C51, defaults",
                    partial(self.time_cleanrl, "c51", ""),
                    True,
                ),
            ]
        if part == "atari":
            for script, name, peer in (
                ("qrdqn_atari", "sb3-contrib QR-DQN", partial(time_sb3, "qrdqn", **SB3_ATARI)),
                ("c51_atari", "CleanRL C51", partial(self.time_cleanrl, "c51_atari", ATARI)),
            ):
                runs: dict[str, Timer] = {
                    f"{script} {flags}".strip(): ours(script, f"{OURS_ATARI} {flags}")
                    for flags in ("", "--num-envs 1", "--bf16")
                }
                found.append((runs, name, peer, False))
        return [comparison for comparison in found if self.cleanrl or "CleanRL" not in comparison[1]]

    def compare(self, ours: dict[str, Timer], peer_name: str, peer: Timer, show_scores: bool) -> list[list[str]]:
        print(f"Timing {', '.join(ours)} beside {peer_name}", file=sys.stderr, flush=True)
        by_seed = [[timer(seed) for timer in (peer, *ours.values())] for seed in self.seeds]
        theirs, *all_ours = zip(*by_seed, strict=True)
        rows = []
        for name, mine in zip(ours, all_ours, strict=True):
            ratio = statistics.median(their.seconds / my.seconds for my, their in zip(mine, theirs, strict=True))
            seconds = [" ".join(f"{timing.seconds:.1f}" for timing in side) for side in (mine, theirs)]
            scores = [
                " ".join(f"{timing.score:.0f}" for timing in side) if show_scores else "" for side in (mine, theirs)
            ]
            rows.append([name, peer_name, *seconds, f"{ratio:.2f}", *scores])
        return rows

    def time_cleanrl(self, script: str, flags: str, seed: int) -> Timing:
        """CleanRL prints its steps a second. It does not evaluate, so its score is from its last 100 episodes."""
        assert self.cleanrl
        root = self.cleanrl.absolute()
        command = [self.cleanrl_python.absolute(), root / "cleanrl" / f"{script}.py", "--no-cuda", f"--seed={seed}"]
        with tempfile.TemporaryDirectory() as folder:
            printed = output_of([*command, *flags.split()], folder, PYTHONPATH=str(root))
        given = re.search(r"--total-timesteps (\d+)", flags)
        steps = int(given[1]) if given else 500_000
        returns = [float(value) for value in re.findall(r"episodic_return=\[?([-\d.]+)", printed)]
        speed = int(re.findall(r"SPS: (\d+)", printed)[-1])
        return Timing(steps / speed, statistics.mean(returns[-100:]) if returns else None)
