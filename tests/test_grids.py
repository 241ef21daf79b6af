"""Grids of settings, from the plan to the report."""

import csv
import shlex
from pathlib import Path

import pytest
from helpers import QUICK, read

from benchmark.__main__ import main

PLAN = "run --dry-run --scripts c51 dqn --env-ids CartPole-v1 --seeds 1"


def planned(capsys, command):
    assert main(shlex.split(command)) == 0
    return [shlex.split(line) for line in capsys.readouterr().out.splitlines()[1:]]


def flags(words):
    return " ".join(words[words.index("--run-dir") + 2 :])


def test_each_script_gets_the_combinations_of_the_settings_that_it_has(capsys):
    lines = planned(capsys, f"{PLAN} --grid learning_rate=1e-3,1e-2 n-atoms=11,51")
    c51 = [f"--learning-rate {rate} --n-atoms {atoms}" for rate in ("1e-3", "1e-2") for atoms in (11, 51)]
    assert list(map(flags, lines)) == [*c51, "--learning-rate 1e-3", "--learning-rate 1e-2"]


def test_a_suites_grid_takes_switches_lists_and_json(capsys):
    grid = "anneal_lr = [true, false]\nhidden-sizes = [[8, 8]]\nenv-kwargs = [{a = 1, b = 'x y'}]"
    Path("suite.toml").write_text(f"seeds = [1]\n[variants.dqn]\n[envs.CartPole-v1]\n[grid]\n{grid}")
    rest = '--hidden-sizes 8 8 --env-kwargs {"a": 1, "b": "x y"}'
    assert list(map(flags, planned(capsys, "run suite.toml --dry-run"))) == [
        f"--anneal-lr {rest}",
        f"--no-anneal-lr {rest}",
    ]
    lines = planned(capsys, """run suite.toml --dry-run --grid anneal-lr=true 'env-kwargs={"a":1,"b":2},{}'""")
    assert [line[-1] for line in lines] == ['{"a":1,"b":2}', "{}"]


def test_an_environment_can_have_its_own_seeds_and_variants(capsys):
    Path("suite.toml").write_text(
        'seeds = [1]\n[variants.dqn]\n[variants.c51]\n[envs.A]\n[envs.B]\nseeds = [7, 8]\nvariants = ["c51"]'
    )
    runs = [Path(line[-1]).name for line in planned(capsys, "run suite.toml --dry-run")]
    assert runs == ["A__dqn__1", "A__c51__1", "B__c51__7", "B__c51__8"]


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ("gama=1,2", "did you mean --gamma"),
        ("gamma", "learning-rate=1e-3,1e-2"),
        ("gamma=1,,2", "list of values"),
        ("seed=1,2", "set by the runner"),
        ("gamma=0.1,0.2 -- --gamma 1", "is in the grid"),
    ],
)
def test_a_mistake_is_named(grid, cause, capsys):
    assert main(f"{PLAN} --grid {grid}".split()) == 2 and cause in capsys.readouterr().err


def test_the_report_ranks_a_grid_and_its_command_confirms_the_best():
    command = "run --scripts dqn --env-ids benchmark.envs:Shortcuts-v0 --seeds 1 --workers 2 --out s"
    assert main(f"{command} --grid max-episode-steps=5,1 -- {QUICK}".split()) == 0  # every step costs something
    page = Path("s/report.md").read_text()
    assert "| 1 | dqn max-episode-steps=1 |" in page and list(Path("s").glob("grid-*.png"))
    assert [row["max_episode_steps"] for row in csv.DictReader(Path("s/results.csv").read_text().splitlines())] == [
        "5",
        "1",
    ]
    (confirm,) = (shlex.split(line)[3:] for line in page.splitlines() if line.startswith("    python"))
    assert "--seeds 2 3 4 5 6 --out s-confirm" in " ".join(confirm)
    assert main([word for word in confirm if word not in ("3", "4", "5", "6")]) == 0
    (run,) = Path("s-confirm/runs").iterdir()
    assert read(run, "config.json")["max_episode_steps"] == 1
