"""A mistake ends in one line that names its cause, and leaves nothing behind."""

import math
from pathlib import Path
from typing import get_type_hints

import pytest
from helpers import ALL_VECTOR, ATARI, contents, refusal, scripts

import c51
import dqn


@scripts("dqn", "c51")
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env-id CartPol-v1", "CartPole"),
        ("--env-id LunarLander-v2", "LunarLander-v3"),
        ("--env-id Pendulum-v1", "only Discrete actions work: see docs/own-data.md"),
        ("--env-id ALE/Pong-v5", "c51_atari.py"),
        ("--env-id PongNoFrameskip-v4", "c51_atari.py"),
        ("--env-id no_such_module:Env-v0", "no_such_module"),
        ("--env-kwargs {oops", "JSONDecodeError"),
        ("--env-kwargs [1]", "mapping"),
        ('--env-kwargs {"wings":2}', "wings"),
        ("--device abacus", "--device abacus"),
        ("--device cuda:99", "--device cuda:99"),
        ("--hidden-sizes 8 0", "--hidden-sizes"),
        ("--gamma 1.5", "--gamma"),
        ("--train-frequency 0", "--train-frequency"),
        ("--total-timesteps 900", "--learning-starts"),
        ("--total-timesteps 100_000_000_000 --buffer-size 100_000_000_000", "--buffer-size"),
    ],
)
def test_is_named(script, flags, cause):
    assert cause in refusal(script, *flags.split())


@scripts(*ALL_VECTOR, *ATARI)
def test_every_number_has_a_range(script):
    types = get_type_hints(script.Args)
    numbers = [name for name, kind in types.items() if kind in (int, float, int | None, float | None)]
    assert {"gamma", "seed", "max_episode_steps"} <= set(numbers)
    for name in numbers:
        for value in math.nan, math.inf, -1e31 if name in ("v_min", "v_max") else -1:
            args = script.Args()
            setattr(args, name, value)
            with pytest.raises(SystemExit, match=f"--{name.replace('_', '-')} must be from"):
                args.check()


@pytest.mark.parametrize("flags", ["--v-min 1 --v-max 1", "--no-rescale-returns", "--paper", "--paper --v-min 0"])
def test_c51_refuses_a_grid_that_cannot_be_laid(flags):
    message = refusal(c51, *flags.split())
    assert "--v-min" in message and "--v-max" in message


@pytest.mark.parametrize(("name", "text"), [("thesis.tex", "words"), ("config.json", "{}"), ("config.json", "[1")])
def test_a_folder_that_holds_something_else_is_refused(name, text):
    Path("folder").mkdir()
    Path("folder", name).write_text(text)
    before = contents("folder")
    for run_dir in ("folder", f"folder/{name}"):
        assert "other than a run" in refusal(dqn, "--run-dir", run_dir)
    assert contents("folder") == before


def test_a_flag_beats_a_task_default_which_beats_the_general_one():
    lengths = [dqn.parse_args(["--env-id", name]).total_timesteps for name in ("Acrobot-v1", "Acrobot", "Taxi-v4")]
    assert lengths[0] == lengths[1] != lengths[2] == dqn.Args.total_timesteps
    assert dqn.parse_args(["--total-timesteps", "100000", "--env-id", "Acrobot-v1"]).total_timesteps == 100_000
    assert [c51.parse_args(f"--cvar 0.5 {more}".split()).n_step for more in ("", "--n-step 5")] == [1, 5]


@scripts(*ATARI)
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env-id ALE/Pang-v5", "Pong"),
        ("--env-id CartPole-v1", "not an Atari game"),
        ("--buffer-size 1_000_000_000 --total-timesteps 1_000_000_000", "GB of memory needed"),
        ("--num-envs 10_000_000 --buffer-size 1000", "--num-envs"),
        ("--total-timesteps 900", "--learning-starts"),
        ("--device cuda:99", "--device cuda:99"),
    ],
)
def test_atari_mistakes_are_named(script, flags, cause):
    assert cause in refusal(script, *flags.split())


@scripts(*ATARI)
def test_a_checkpoint_that_cannot_fit_on_the_disk_is_refused(script, monkeypatch):
    usage = script.shutil.disk_usage(".")._replace(free=10**8)
    monkeypatch.setattr(script.shutil, "disk_usage", lambda path: usage)
    assert "GB of disk" in refusal(script, "--buffer-size", "10000")
