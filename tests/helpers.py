"""What several test files need."""

import importlib
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from benchmark.scripts import BUILT_IN

ROOT = Path(__file__).parent.parent
ATARI = [name for name in BUILT_IN if "_atari" in name]
FULL_ATARI = [name for name in ATARI if name != "c51_atari_100k"]  # those at the papers' settings
ALL_VECTOR = [name for name in BUILT_IN if name not in ATARI]
VECTOR = [name for name in ALL_VECTOR if name != "cvar_qrdqn"]  # those that choose by the observation alone
CORE = ["dqn", "ddqn", "dueling_dqn", "c51", "qrdqn", "iqn"]
QUICK = "--total-timesteps 600 --learning-starts 100 --hidden-sizes 16 --eval-episodes 2"
UNTRAINED_ATARI = "--env-id ALE/Freeway-v5 --total-timesteps 8 --learning-starts 7 --batch-size 1"
UNTRAINED_ATARI += " --max-episode-steps 40 --eval-episodes 1"
ENV = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"}


def scripts(*names):
    """Run a test once for each script, given as the imported module."""
    return pytest.mark.parametrize("script", [importlib.import_module(name) for name in names], ids=names)


def train(script, folder, flags):
    script.main([*flags.split(), "--run-dir", str(folder)])
    return read(folder, "result.json")


def save_constant_agent(script, flags, outputs):
    train(script, "run", flags)
    weights = torch.load("run/model.pt")
    for name in {"head.weight", "tail_head.weight", "tail_head.bias", "scale_outputs.center"} & set(weights):
        weights[name].zero_()
    weights["scale_outputs.scale"].fill_(1)
    weights["head.bias"] = torch.tensor(outputs, dtype=torch.float32).flatten()
    torch.save(weights, "run/model.pt")


def interrupt(script, flags, at_step):
    """Train in `run` until one of the toy environments presses Ctrl-C. Gives the last checkpoint, if there is one."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="Resume with"):
        patch.setenv("CTRL_C_AT", str(at_step))
        train(script, "run", flags)
    return torch.load("run/checkpoint.pt", weights_only=True) if Path("run/checkpoint.pt").exists() else None


def refusal(script, *words):
    """The one line with which a script stops, having written nothing."""
    before = contents(".")
    with pytest.raises(SystemExit) as stop:
        script.main(list(words))
    assert contents(".") == before and "\n" not in stop.value.code
    return stop.value.code


def read(folder, name):
    return json.loads(Path(folder, name).read_text())


def rows(folder, metric=None):
    lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [row for row in lines if metric is None or metric in row]


def curve(folder):
    """The metrics, but for the speed."""
    return [{name: value for name, value in row.items() if name != "charts/SPS"} for row in rows(folder)]


def same_weights(first, second):
    ours, theirs = (torch.load(Path(folder, "model.pt"), weights_only=True) for folder in (first, second))
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def released(commit, name):
    """A script as it was released."""
    done = subprocess.run(["git", "show", f"{commit}:{name}.py"], cwd=ROOT, capture_output=True, text=True)
    return done.stdout or pytest.skip("needs the repository's history")


def blocks(page, language):
    """The code blocks of a page of the manual."""
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def python(*words, env=ENV, **options):
    return subprocess.run([sys.executable, *map(str, words)], env=env, capture_output=True, text=True, **options)


@contextmanager
def background(*words, env=ENV, **options):
    """A Python process, killed with -9 when the block ends."""
    command = [sys.executable, *map(str, words)]
    with subprocess.Popen(command, env=env, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def saved_step(folder):
    path = Path(folder, "checkpoint.pt")
    return torch.load(path, weights_only=True)["step"] if path.exists() else 0


def saved_replay(script, folder):
    """An Atari script's replay, from its checkpoint."""
    replay, saved = script.ReplayBuffer(script.parse_args(["--run-dir", folder])), torch.load(f"{folder}/checkpoint.pt")
    vars(replay).update(saved["replay"], **{name: saved["replay"][name].numpy() for name in saved["arrays"]})
    return replay


def stored_frames(replay, rows=slice(None)):
    return importlib.import_module("c51_atari").unpack_frames(replay, replay.places[:, rows]).tobytes()


def make_network(script, args, obs_size=4, n_actions=2):
    sizes = (n_actions,) if script.__name__ in ATARI else (obs_size, n_actions)
    return script.QNetwork(*sizes, args)
