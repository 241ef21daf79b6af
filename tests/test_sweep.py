"""`python -m benchmark run`."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from helpers import ENV, QUICK, ROOT, background, contents, curve, python, read, saved_step, wait_until

from benchmark.__main__ import main

GATED = f"-m benchmark run --scripts dqn --env-ids toy_envs:Untidy-v0 --seeds 1 2 --workers 2 --out {{}} -- {QUICK}"
GATED += " --checkpoint-frequency 150"
GATED_ENV = ENV | {"GATE": "gate"}


def benchmark(command):
    return main(command.split())


def run_dirs(folder):
    return sorted(Path(folder).glob("runs/*"))


def commands(capsys, command):
    assert benchmark(command.replace("run ", "run --dry-run ", 1)) == 0
    return capsys.readouterr().out.splitlines()[1:]


def test_one_failure_is_named_and_the_rest_go_on(capsys):
    Path("toy_envs.py").write_text((ROOT / "tests" / "toy_envs.py").read_text())
    command = f"run --scripts c51 --env-ids CartPole-v1 Pendulum-v1 toy_envs:Chain-v0 --seeds 1 --out s -- {QUICK}"
    assert benchmark(command) == 1
    assert len(list(Path("s").glob("runs/*/result.json"))) == 2
    failure = capsys.readouterr().out.split("FAILED: ")[1]
    assert "Pendulum-v1" in failure.splitlines()[0] and "Discrete actions" in failure
    assert "| c51 | 1 | failed | " in Path("s/report.md").read_text()

    assert len(commands(capsys, command)) == 1, "only the failed run is left"
    assert benchmark(f"{command} --gamma 0.9") == 2
    assert "was made with the default, not --gamma 0.9" in capsys.readouterr().err


def test_runs_of_an_edited_script_are_named_and_never_reused_unasked(capsys):
    Path("mine.py").write_text((ROOT / "dqn.py").read_text())

    def sweep(options):
        return benchmark(f"run --scripts mine.py --env-ids CartPole-v1 --out s {options} -- {QUICK}")

    assert sweep("--seeds 1") == 0
    before = contents("s/runs")
    Path("mine.py").write_text((ROOT / "dqn.py").read_text() + "# edited\n")
    capsys.readouterr()
    assert sweep("--seeds 1 2") == 2 and "CartPole-v1__mine__1" in capsys.readouterr().out
    assert contents("s/runs") == before

    assert sweep("--seeds 2") == 0
    page = Path("s/report.md").read_text()
    assert page.count("| 1 of 1 |") == 2 and "another version" in page
    assert sweep("--seeds 1 2 --stale keep") == 0 and "| mine | 2 of 2 |" in Path("s/report.md").read_text()
    assert sweep("--seeds 1 2 --stale rerun") == 0 and "another version" not in Path("s/report.md").read_text()
    assert len(list(Path("s").glob("superseded/*/model.pt"))) == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill -9"])
def test_a_stopped_sweep_ends_as_an_unbroken_one(ending, unbroken_sweep):
    Path("gate").touch()
    command = GATED.format("s").split()
    with background(*command, env=GATED_ENV) as runner:
        wait_until(lambda: [saved_step(folder) >= 300 for folder in run_dirs("s")] == [True, True])
        children = psutil.Process(runner.pid).children(recursive=True)
        runner.send_signal(ending)
        runner.wait(60)
    try:
        assert [child.is_running() for child in children] == [ending == signal.SIGKILL] * 2
        with background(*command, env=GATED_ENV, stdout=subprocess.PIPE, bufsize=1) as second:
            if ending == signal.SIGKILL:
                assert any("waiting" in line for line in iter(second.stdout.readline, ""))
                assert not psutil.Process(second.pid).children()
            Path("gate").unlink()
            second.communicate(timeout=120)
    finally:
        Path("gate").unlink(missing_ok=True)
    assert second.returncode == 0
    for ours, theirs in zip(run_dirs("s"), run_dirs(unbroken_sweep), strict=True):
        assert curve(ours) == curve(theirs)
        assert read(ours, "result.json")["eval_returns"] == read(theirs, "result.json")["eval_returns"]


@pytest.fixture(scope="module")
def unbroken_sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert python(*GATED.format(folder).split()).returncode == 0
    return folder


def test_each_flag_goes_to_the_scripts_that_have_it_and_the_nearest_wins(capsys):
    suite = """
        seeds = [4]
        flags = "--gamma 0.1 --n-step 2 --no-anneal-lr"
        [variants.C11]
        script = "c51"
        flags = "--n-atoms 11 --gamma 0.3"
        [variants.dqn]
        [envs.CartPole-v1]
        flags = "--gamma 0.2 --v-min -5 --hidden-sizes 8 8"
    """
    Path("suite.toml").write_text(suite, encoding="utf-8-sig", newline="\r\n")  # as Notepad saves it
    c11, dqn = (line.split("__4 ")[1] for line in commands(capsys, "run suite.toml -- --n_step=7"))
    assert c11 == "--gamma 0.3 --n-step 7 --no-anneal-lr --v-min -5 --hidden-sizes 8 8 --n-atoms 11"
    assert dqn == "--gamma 0.2 --n-step 7 --no-anneal-lr --hidden-sizes 8 8"
    assert os.listdir() == ["suite.toml"]


@pytest.mark.parametrize("suite", [path.stem for path in (ROOT / "benchmark" / "suites").glob("*.toml")])
def test_built_in_suites_give_commands_that_the_scripts_accept(suite, capsys):
    for line in commands(capsys, f"run {suite} --seeds 1"):
        _, path, *words = line.split()
        assert __import__(Path(path).stem).parse_args(words).seed == 1


@pytest.mark.parametrize(
    ("suite", "options", "cause"),
    [
        ("seed = [1]", "", "did you mean seeds"),
        ("seeds = 3", "", "must be a list"),
        ("seeds = [", "", "suite.toml"),
        ('flags = "--gama 1"', "", "did you mean --gamma"),
        ('flags = "--seed 1"', "", "set by the runner"),
        ('[variants.mine]\nscript = "gone.py"', "", "gone.py"),
        ('[variants.ddqn]\nflag = "--gamma 1"', "", "did you mean flags"),
        ("[envs.Taxi-v4]\nsolved = 8", "", "both marks"),
        ("[envs.A]\npublished = { SPR = 8 }", "", "both marks"),
        ("[envs.A]\nrandom = 0\nhuman = 8\npublished = { SPR = '8' }", "", "must be a number"),
        ("[envs.A]\nrandom = 0\nhuman = 8\n[envs.B]\nrandom = 0\nsolved = 8", "", "one scale"),
        ("[published.SPR]\nhours = 4", "", "hardware"),
        ("", "-- --v-min 0", "--v-min is not a flag of dqn"),
        ("", "--variants dqm", "did you mean dqn"),
        ("", "--workers 0", "--workers"),
        ("", "--scripts c51", "either a suite or --scripts"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(suite, options, cause, capsys):
    Path("suite.toml").write_text(f"{suite}\n[variants.dqn]\n[envs.CartPole-v1]")
    assert benchmark(f"run suite.toml {options}") == 2
    assert cause in capsys.readouterr().err and os.listdir() == ["suite.toml"]


def test_no_name_leaves_the_sweep_or_shares_a_folder(capsys):
    Path("suite.toml").write_text("".join(f'[variants."{name}"]\nscript="dqn"\n' for name in ("../a", "..:a", "..-a")))
    lines = commands(capsys, "run suite.toml --env-ids CartPole-v1 --seeds 1 --out s")
    folders = {Path(line.split("--run-dir ")[1]).resolve() for line in lines}
    assert len(folders) == 3 and {folder.parent for folder in folders} == {Path("s/runs").resolve()}
