"""The run folder: seeding, killing and resuming."""

import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import (
    ALL_VECTOR,
    ENV,
    QUICK,
    ROOT,
    background,
    contents,
    curve,
    interrupt,
    python,
    read,
    refusal,
    rows,
    same_weights,
    saved_step,
    scripts,
    train,
    wait_until,
)

import c51
import dqn
from benchmark.saved.folder import kept_script
from benchmark.scripts import import_script

UNTIDY = f"--env-id toy_envs:Untidy-v0 {QUICK} --checkpoint-frequency 150"


@scripts(*ALL_VECTOR)
def test_runs_when_copied_alone_on_an_environment_in_the_current_folder(script):
    Path("elsewhere").mkdir()
    copy = shutil.copy(script.__file__, "elsewhere")
    shutil.copy(ROOT / "tests" / "toy_envs.py", ".")
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = python("-X", "importtime", copy, *UNTIDY.split(), env=env)
    assert done.returncode == 0, done.stderr[-1000:]
    (folder,) = Path("runs").iterdir()
    assert {path.name for path in folder.iterdir()} == {
        "config.json",
        "metrics.jsonl",
        "model.pt",
        "result.json",
        kept_script(folder).name,
    }
    assert kept_script(folder).read_bytes() == Path(copy).read_bytes()
    for words in ("time limit ended: 0", "Evaluation return", "Predicted discounted return", str(folder)):
        assert words in done.stdout
    assert "step/s" not in done.stderr, "no bar without a terminal"
    assert " wandb" not in done.stderr and " benchmark\n" not in done.stderr

    train(script, "same seed", UNTIDY)
    train(script, "other seed", UNTIDY + " --seed 2")
    assert same_weights(folder, "same seed") and not same_weights(folder, "other seed")


@scripts(*ALL_VECTOR)
def test_neither_evaluation_nor_a_resume_changes_the_weights(script):
    train(script, "unbroken", UNTIDY + " --eval-frequency 0 --checkpoint-frequency 0")
    interrupt(script, UNTIDY + " --eval-frequency 77", at_step=400)
    assert saved_step("run") >= 300
    train(script, "run", "--eval-frequency 50")
    assert same_weights("run", "unbroken")
    assert rows("run", "charts/episodic_return") == rows("unbroken", "charts/episodic_return")


def test_lunar_lander_killed_three_times_ends_as_an_unbroken_run():
    pytest.importorskip("Box2D")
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
    interpreter, *words = shlex.split(message.split("Resume with: ")[1])
    assert interpreter == sys.executable
    done = python(*words)
    assert "Training from step 0" not in done.stdout and len(list(Path().glob("runs/*/result.json"))) == 1


def test_on_windows_the_resume_command_has_double_quotes(monkeypatch):
    monkeypatch.setattr(dqn, "os", SimpleNamespace(name="nt"))
    assert dqn.Args(run_dir=r"C:\my runs\a").resume_command().endswith(r'--run-dir "C:\my runs\a"')


def test_a_kill_in_the_final_evaluation_loses_only_that(capsys):
    flags = f"--env-id toy_envs:Endless-v0 {QUICK} --max-episode-steps 700"
    train(dqn, "unbroken", flags)
    interrupt(dqn, flags, at_step=650)
    train(dqn, "run", "")
    assert "Training from step 600" in capsys.readouterr().out
    assert same_weights("run", "unbroken") and curve("run") == curve("unbroken")


def test_a_moved_folder_resumes_where_it_now_is():
    interrupt(dqn, UNTIDY, at_step=400)
    Path("run").rename("moved")
    assert train(dqn, "moved", "")["steps"] == 600 and not Path("run").exists()


@pytest.mark.parametrize(
    ("name", "damage"),
    [("checkpoint.pt", "zeroed"), *((name, "cut") for name in ("checkpoint.pt", "config.json", "metrics.jsonl"))],
)
def test_a_damaged_file_is_named_and_nothing_is_overwritten(name, damage):
    interrupt(dqn, UNTIDY, at_step=400)
    data = Path("run", name).read_bytes()
    half = len(data) // 2
    Path("run", name).write_bytes(data[:half] + (bytes(4096) + data[half + 4096 :]) * (damage == "zeroed"))
    assert f"{name} is damaged" in refusal(dqn, "--run-dir", "run")


def test_a_damaged_result_is_named():
    train(dqn, "run", QUICK)
    Path("run/result.json").write_text('{"eval_ret')
    assert "result.json is damaged" in refusal(dqn, "--run-dir", "run")


def test_a_full_disk_takes_one_sentence_and_keeps_the_checkpoint():
    step = interrupt(dqn, UNTIDY, at_step=200)["step"]
    limit = resource.RLIMIT_FSIZE, (30_000, 30_000)
    done = python(dqn.__file__, "--run-dir", "run", preexec_fn=lambda: resource.setrlimit(*limit))
    assert done.returncode == 1 and "Traceback" not in done.stderr and "File too large" in done.stderr
    assert saved_step("run") == step


def test_a_copy_whose_replay_has_new_attributes_resumes_exactly():
    source = Path(dqn.__file__).read_text()
    edits = {
        "        self.added = 0\n": "        self.total, self.counts = np.float64(0), {'steps': 0}\n",
        "        self.added += 1\n": "        self.total += reward\n"
        "        self.counts['steps'] += 1\n        reward += self.total / self.counts['steps']\n",
    }
    for line, more in edits.items():
        assert source.count(line) == 1
        source = source.replace(line, line + more)
    Path("mine.py").write_text(source)
    mine = import_script("mine.py")
    train(mine, "unbroken", UNTIDY)
    interrupt(mine, UNTIDY, at_step=400)
    train(mine, "run", "")
    assert same_weights("run", "unbroken")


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


def test_a_run_resumed_by_an_edited_script_records_both_versions_and_says_so(monkeypatch, capsys):
    interrupt(dqn, UNTIDY, at_step=400)
    Path("dqn.py").write_text(Path(dqn.__file__).read_text() + "# edited\n")
    monkeypatch.setattr(dqn, "__file__", "dqn.py")
    train(dqn, "run", UNTIDY)
    assert len(read("run", "config.json")["source_hashes"]) == 2 and "has been edited" in capsys.readouterr().out
    assert len(list(Path("run").glob("script-*.py"))) == 2 and kept_script(Path("run")).read_text().endswith(
        "# edited\n"
    )


@scripts("dqn", "c51_atari")
def test_a_mistyped_resume_trains_nothing(script):
    assert "no run to resume in runs/typo" in refusal(script, "--run-dir", "runs/typo")


def test_a_second_process_on_one_folder_is_refused():
    Path("gate").touch()
    with background(dqn.__file__, *UNTIDY.split(), "--run-dir", "run", env=ENV | {"GATE": "gate"}):
        wait_until(lambda: saved_step("run") >= 300)
        with pytest.raises(SystemExit, match="another process is training in run"):
            train(dqn, "run", "")
    assert train(dqn, "run", "")["steps"] == 600


def test_a_checkpoint_holds_only_the_rows_so_far():
    flags = '--env-id toy_envs:Board-v0 --env-kwargs {"shape":[500,2]} --hidden-sizes 4 --checkpoint-frequency 100'
    interrupt(dqn, flags, at_step=150)
    assert Path("run/checkpoint.pt").stat().st_size < 4e6  # 100 rows take 0.8 MB, and all of them 400 MB


@pytest.mark.parametrize("flags", ["--hidden-sizes 99999 99999", "--batch-size 9999999999 --learning-starts 1"])
def test_running_out_of_memory_takes_one_sentence(flags):
    limit = resource.RLIMIT_AS, (20 * 10**9, 20 * 10**9)
    done = python(dqn.__file__, *flags.split(), preexec_fn=lambda: resource.setrlimit(*limit))
    assert done.returncode == 1 and "allocate" in done.stderr and len(done.stderr.splitlines()) == 1


def test_a_long_name_is_kept_and_a_folder_that_cannot_be_made_is_named():
    dqn.main([*QUICK.split(), "--exp-name", "\u540d" * 300])
    assert read(*Path("runs").iterdir(), "config.json")["exp_name"] == "\u540d" * 300
    assert "too long" in refusal(dqn, *QUICK.split(), "--run-dir", "x" * 300)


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


def test_weights_that_are_not_finite_are_never_saved():
    saved = interrupt(dqn, UNTIDY, at_step=400)
    saved["q_network"]["head.bias"][0] = torch.nan
    torch.save(saved, "run/checkpoint.pt")
    assert "a weight is not finite" in refusal(dqn, "--run-dir", "run")
