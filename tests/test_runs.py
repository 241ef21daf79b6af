"""The run folder: seeding, killing and resuming."""

import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import (
    QUICK,
    ROOT,
    VECTOR,
    background,
    contents,
    curve,
    python,
    read,
    rows,
    same_weights,
    saved_step,
    scripts,
    train,
    wait_until,
)

import c51
import dqn

UNTIDY = f"--env-id toy_envs:Untidy-v0 {QUICK} --checkpoint-frequency 150"


def untidy(script):
    return UNTIDY + " --v-min 0 --v-max 50" * (script is c51)


def interrupt(script, flags, at_step):
    log_step = script.Run.log_step

    def log_or_stop(run, step, epsilon):
        if step == at_step:
            raise KeyboardInterrupt
        log_step(run, step, epsilon)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="Resume with"):
        patch.setattr(script.Run, "log_step", log_or_stop)
        train(script, "run", flags)


@scripts(*VECTOR)
def test_runs_when_copied_alone_on_an_environment_in_the_current_folder(script):
    Path("elsewhere").mkdir()
    copy = shutil.copy(script.__file__, "elsewhere")
    shutil.copy(ROOT / "tests" / "toy_envs.py", ".")
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = python("-X", "importtime", copy, *untidy(script).split(), env=env)
    assert done.returncode == 0, done.stderr[-1000:]
    (folder,) = Path("runs").iterdir()
    assert {path.name for path in folder.iterdir()} == {"config.json", "metrics.jsonl", "model.pt", "result.json"}
    for words in ("no time limit", "Evaluation return", "Predicted discounted return", str(folder)):
        assert words in done.stdout
    assert "step/s" not in done.stderr, "no bar without a terminal"
    assert " wandb" not in done.stderr and " benchmark\n" not in done.stderr

    train(script, "same seed", untidy(script))
    train(script, "other seed", untidy(script) + " --seed 2")
    assert same_weights(folder, "same seed") and not same_weights(folder, "other seed")


@scripts(*VECTOR)
def test_neither_evaluation_nor_a_resume_changes_the_weights(script):
    train(script, "unbroken", untidy(script) + " --eval-frequency 0 --checkpoint-frequency 0")
    interrupt(script, untidy(script) + " --eval-frequency 77", at_step=400)
    assert saved_step("run") >= 300
    train(script, "run", untidy(script) + " --eval-frequency 50")
    assert same_weights("run", "unbroken")
    assert rows("run", "charts/episodic_return") == rows("unbroken", "charts/episodic_return")


def test_lunar_lander_killed_three_times_ends_as_an_unbroken_run():
    flags = f"--env-id LunarLander-v3 {QUICK} --total-timesteps 9000 --checkpoint-frequency 700 --eval-frequency 2000"
    train(c51, "unbroken", flags)
    for step in (1000, 3000, 5000):
        with background(c51.__file__, *flags.split(), "--run-dir", "run"):
            wait_until(lambda step=step: saved_step("run") > step)
        assert not Path("run/result.json").exists()
    train(c51, "run", flags)
    assert same_weights("run", "unbroken") and curve("run") == curve("unbroken")


def test_ctrl_c_prints_a_command_that_resumes():
    Path("gate").touch()
    flags = [*UNTIDY.split(), "--exp-name", "it's $HOME/.."]
    env = os.environ | {"GATE": "gate", "PYTHONPATH": str(ROOT / "tests")}
    with background(dqn.__file__, *flags, env=env, stderr=subprocess.PIPE) as process:
        wait_until(lambda: list(Path().glob("runs/*/checkpoint.pt")))
        process.send_signal(signal.SIGINT)
        message = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "Traceback" not in message
    Path("gate").unlink()
    done = python(*shlex.split(message.split("Resume with: ")[1])[1:])
    assert "Training from step 0" not in done.stdout and len(list(Path().glob("runs/*/result.json"))) == 1


def test_exploration_goes_on_where_it_stopped(monkeypatch):
    flags = f"--env-id toy_envs:Endless-v0 {QUICK} --max-episode-steps 100 --total-timesteps 1000 --end-e 0.05"
    flags += " --exploration-fraction 0.5 --checkpoint-frequency 400"
    interrupt(dqn, flags, at_step=450)
    seen = []
    monkeypatch.setattr(dqn.Run, "log_step", lambda run, step, epsilon: seen.append((epsilon, int(run.replay.added))))
    train(dqn, "run", flags)
    assert seen[0] == (pytest.approx(0.24, abs=0.002), 401)


def test_what_a_kill_leaves_half_written_does_no_harm():
    train(dqn, "unbroken", UNTIDY)
    Path("run").mkdir()
    Path("run/partial.tmp").write_text('{"format_ver')
    interrupt(dqn, UNTIDY, at_step=400)
    Path("run/partial.tmp").write_text("half a checkpoint")
    with Path("run/metrics.jsonl").open("a") as metrics:
        metrics.write('{"global_st')
    train(dqn, "run", UNTIDY)
    assert curve("run") == curve("unbroken") and not Path("run/partial.tmp").exists()


def test_a_complete_run_is_left_untouched_and_other_settings_are_refused(capsys):
    train(dqn, "run", QUICK)
    before = contents("run")
    train(dqn, "run", f"{QUICK} --num-threads 2 --eval-frequency 7")
    assert "already complete" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"--gamma 0\.99, not 0\.9:"):
        train(dqn, "run", f"{QUICK} --gamma 0.9")
    with pytest.raises(SystemExit, match="script dqn, not c51"):
        train(c51, "run", QUICK)
    assert contents("run") == before


def test_a_run_resumed_by_an_edited_script_records_both_versions(monkeypatch):
    interrupt(dqn, UNTIDY, at_step=400)
    Path("dqn.py").write_text(Path(dqn.__file__).read_text() + "# edited\n")
    monkeypatch.setattr(dqn, "__file__", "dqn.py")
    train(dqn, "run", UNTIDY)
    assert len(read("run", "config.json")["source_hashes"]) == 2


def test_two_launches_never_share_a_default_folder():
    assert dqn.parse_args([]).run_dir != dqn.parse_args([]).run_dir


@pytest.mark.parametrize(
    ("spoil", "value", "cause"),
    [("reward", "nan", "a reward"), ("observation", "inf", "an observation"), ("reward", "1e30", "the loss")],
)
def test_a_value_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(spoil, value, cause):
    kwargs = f'{{"spoil":"{spoil}","after":250,"value":"{value}"}}'
    flags = f"--env-id toy_envs:Endless-v0 --env-kwargs {kwargs} --max-episode-steps 100 --checkpoint-frequency 200"
    with pytest.raises(SystemExit, match=f"{cause} is not finite"):
        train(dqn, "run", f"{QUICK} {flags}")
    assert saved_step("run") == 200


def test_weights_that_are_not_finite_never_replace_a_checkpoint(monkeypatch):
    def spoil(run, step, *_):
        if step == 400:
            run.q_network.head.bias.data[0] = torch.nan

    monkeypatch.setattr(dqn.Run, "log_episode", spoil)
    with pytest.raises(SystemExit, match="a weight is not finite"):
        train(dqn, "run", f"{QUICK} --env-id toy_envs:Endless-v0 --max-episode-steps 100 --checkpoint-frequency 200")
    assert saved_step("run") == 200
