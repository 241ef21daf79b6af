"""`python -m benchmark check`. test_other_envs.py has its diagnoses of the scripts' refusals."""

import sys

import pytest
from helpers import blocks

from benchmark.__main__ import main


def printed(capsys, *words, code=0):
    assert main(["check", *words]) == code
    return capsys.readouterr()[bool(code)]


def test_it_gives_the_random_score_and_obeys_masks(capsys):
    out = printed(capsys, "toy_envs:Barred-v0", "--episodes", "2000")
    assert float(out.split("Random play scores ")[1].split()[0]) == pytest.approx(0.5, abs=0.04)
    assert all(words in out for words in ("lengths: 2 to 2", "Endings: 2000 terminated", "masks: obeyed"))


def test_it_says_how_episodes_end_and_stops_in_time(capsys):
    out = printed(capsys, "MountainCar-v0", "--max-steps", "450")
    assert "scores -200.0" in out and "Endings: 2 truncated, 1 stopped by --max-steps" in out


def test_without_box2d_it_gives_the_readmes_command_to_build_it(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    (command,) = (block.strip() for block in blocks("README.md", "bash") if "box2d" in block)
    assert command in printed(capsys, "LunarLander-v3", code=2)


def test_it_lays_out_the_observation_in_the_networks_order(capsys):
    rows = [
        line.split(" | ")[:2] for line in printed(capsys, "toy_envs:Untidy-v0").splitlines() if "observation." in line
    ]
    assert rows == [
        ["| 0 to 3", "observation.place"],
        ["| 4 to 6", "observation.mood.0"],
        ["| 7 to 8", "observation.mood.1"],
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["Pendulum-v1"], "only Discrete actions"),
        (["ALE/Pong-v5"], "c51_atari.py"),
        (["no_such_module:Env-v0"], "Install it"),
        (["toy_envs:Normalized-v0"], "NormalizeObservation"),
        (["toy_envs:Endless-v0", "--env-kwargs", '{"spoil": "reward", "after": 500}'], "a reward is not finite"),
        (["toy_envs:Odd-v0", "--env-kwargs", '{"quirk": "bug"}'], 'toy_envs.py", line'),
        (["CartPole-v1", "--episodes", "0"], "--episodes"),
    ],
)
def test_a_fault_is_named(words, cause, capsys):
    assert cause in printed(capsys, *words, code=2)
