"""A mistake ends in one line that names its cause, and leaves nothing behind."""

import dataclasses
from pathlib import Path

import pytest
from helpers import ATARI, VECTOR, contents, scripts

import c51
import dqn


def refusal(script, *words):
    before = sorted(Path().rglob("*"))
    with pytest.raises(SystemExit) as stop:
        script.main(list(words))
    assert sorted(Path().rglob("*")) == before and "\n" not in stop.value.code
    return stop.value.code


@scripts("dqn", "c51")
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env-id CartPol-v1", "CartPole"),
        ("--env-id LunarLander-v2", "LunarLander-v3"),
        ("--env-id Pendulum-v1", "discrete actions"),
        ("--env-id ALE/Pong-v5", "c51_atari.py"),
        ("--env-id PongNoFrameskip-v4", "c51_atari.py"),
        ("--env-id no_such_module:Env-v0", "no_such_module"),
        ("--env-kwargs {oops", "--env-kwargs"),
        ("--env-kwargs [1]", "--env-kwargs"),
        ('--env-kwargs {"wings":2}', "wings"),
        ("--device abacus", "--device abacus"),
        ("--device cuda:99", "--device cuda:99"),
        ("--hidden-sizes 8 0", "--hidden-sizes"),
        ("--gamma 1.5", "--gamma"),
        ("--train-frequency 0", "--train-frequency"),
    ],
)
def test_is_named(script, flags, cause):
    assert cause in refusal(script, *flags.split())


@scripts(*VECTOR, *ATARI)
def test_every_number_has_a_range(script):
    for field in dataclasses.fields(script.Args):
        bad_values = ["nan", "inf"] if field.type in (float, float | None) else []
        if field.type in (int, int | None, float) and field.name not in ("v_min", "v_max"):
            bad_values.append("-1")
        for value in bad_values:
            args = script.Args(**{field.name: float(value)})
            with pytest.raises(SystemExit, match=script.flag(field.name)):
                script.check_flags(args)


@pytest.mark.parametrize(
    "flags",
    ["--env-id toy_envs:Chain-v0", "--gamma 0.999", '--env-kwargs {"sutton_barto_reward":true}', "--v-min 100"],
)
def test_c51_asks_for_a_support_that_it_does_not_know(flags):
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


def test_a_flag_beats_an_environment_default_which_beats_the_general_one():
    assert dqn.parse_args(["--env-id", "MountainCar-v0"]).rescale_obs != dqn.Args.rescale_obs
    assert not dqn.parse_args(["--no-rescale-obs", "--env-id", "MountainCar-v0"]).rescale_obs


@scripts(*ATARI)
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env-id ALE/Pang-v5", "Pong"),
        ("--env-id CartPole-v1", "not an Atari game"),
        ("--buffer-size 1_000_000_000 --total-timesteps 1_000_000_000", "7101.0 GB of memory"),
    ],
)
def test_atari_mistakes_are_named(script, flags, cause):
    assert cause in refusal(script, *flags.split())


@scripts(*ATARI)
def test_a_checkpoint_that_cannot_fit_on_the_disk_is_refused(script, monkeypatch):
    usage = script.shutil.disk_usage(".")._replace(free=10**8)
    monkeypatch.setattr(script.shutil, "disk_usage", lambda path: usage)
    assert "GB of disk" in refusal(script, "--buffer-size", "10000")
