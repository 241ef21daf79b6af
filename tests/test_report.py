"""`python -m benchmark report`, on run folders with made-up scores."""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, ROOT, python, train

import dqn
from benchmark.__main__ import main
from benchmark.report.records import read_sweep
from benchmark.report.summary_plots import share_above
from benchmark.saved.folder import Job, editing
from benchmark.scripts import source_hash
from benchmark.sweep.suite import parse_suite


def add_run(variant, env_id, seed, score, marks=None, **settings):
    """A complete run, or with no score a missing one."""
    job = Job(variant, "dqn", env_id, seed, {})
    with editing(Path("s")) as sweep:
        sweep.jobs[job.name] = job
        sweep.marks |= {env_id: marks} if marks else {}
    if score is None:
        return
    folder = sweep.run_dir(job)
    folder.mkdir(parents=True)
    config = dict(script="dqn", exp_name=variant, env_id=env_id, seed=seed, total_timesteps=200, gamma=0.99)
    config |= dict(source_hashes=[source_hash("dqn")], versions={"torch": "2"}, run_dir=str(folder.absolute()))
    (folder / "config.json").write_text(json.dumps(config | settings))
    (folder / "result.json").write_text(json.dumps(dict(eval_returns=[score - 1, score + 1], steps=200, seconds=4)))
    rows = [
        {"global_step": 100, "eval/episodic_return": 0, "charts/episodic_return": 1, "charts/SPS": 100},
        {"global_step": 200, "eval/episodic_return": score, "charts/episodic_return": 2, "charts/SPS": 50},
    ]
    (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))


def report(folder="s", *options):
    assert main(["report", folder, *options]) == 0
    return Path(folder, "report.md").read_text()


def test_scores_aggregate_and_curves():
    for seed in (1, 2, 3):
        for env_id, marks in (("A", (0, 100)), ("B", (-100, 100))):
            add_run("good", env_id, seed, 100, marks)
            add_run("poor", env_id, seed, 10 * seed, marks)
    page = report()
    assert "| good | 1.000 (1.000 to 1.000) | 1.000 | 1.000 | 6 of 6 |" in page and "| poor | 0.4000 (" in page
    assert "| poor | 3 of 3 | 20.00 (-4.84 to 44.84) |" in page and "| good ahead |" in page
    assert {path.stem for path in Path("s").glob("*.png")} == {"aggregate", "profile", "curves-A", "curves-B"}
    assert read_sweep(Path("s"))[0][0].evaluations == [[100, 1, 0], [200, 4, 100]]

    assert main(["export", "s", "copy/s"]) == 0
    shutil.rmtree("s")
    assert report("copy/s") == page and str(Path.cwd()) not in Path("copy/s/records.jsonl").read_text()


def test_published_agents_stand_beside_ours_on_the_same_environments():
    suite = '[published]\nBig = { interquartile_mean = 1.5, hours = 10, hardware = "a GPU" }\n'
    suite += "Small = { interquartile_mean = 0.2 }\n"
    for number, env_id in enumerate("ABCDE"):
        suite += f"[envs.{env_id}]\nrandom = -10\nhuman = 90\npublished = {{ Small = {10 * number} }}\n"
        suite += "tuned_on = true\n" * (env_id == "E")
        for seed, device in enumerate(["cpu", "cpu", "cuda"]):
            add_run("ours", env_id, seed, 10 * 2**number - 10, (-10, 90), device=device, bf16=seed == 0)
    with editing(Path("s")) as sweep:
        sweep.yardstick = parse_suite(tomllib.loads(suite), Path()).yardstick
    page = report()
    whole, untouched = page.split("### Untouched environments")
    assert "to 1 (human)" in whole and "| 0.4667 (0.4667 to 0.4667) | 0.4000 | 3 of 15 | 0.4667 |" in whole
    assert "| 0.1 minutes on one CPU core with bfloat16; 0.1 minutes on one CPU core; 0.1 minutes on a GPU |" in whole
    assert "| Big (published) |  | 1.5 |  |  |  | 10 hours on a GPU |" in whole and "Big" not in untouched
    assert "| Small (published) | 0.3000 | 0.2 | 0.3000 |" in whole
    assert "| Small (published) | 0.2500 |  | 0.2500 |" in untouched and "| ours | 0.3750 (" in untouched
    assert "| E | 150.0 | 40.00 | -10.00 | 90.00 |" in page and Path("s/cost.png").exists()

    assert main(["export", "s", "copy/s"]) == 0 and report("copy/s") == page


def test_a_profile_counts_each_environment_equally():
    shares = share_above([np.array([0.5]), np.array([0.2, 0.4, 1.5, 2])], np.array([0, 0.45, 1]))
    assert shares.tolist() == [1, 0.75, 0.25]


def test_a_paper_gets_a_vector_figure_and_a_table_whose_names_stay_text():
    for seed in (1, 2, 3):
        add_run("[a_b] 5% & $x^2$", "A--v0", seed, 10 * seed, (-7, 100))
    report()
    lines = Path("s/scores.tex").read_text().splitlines()
    assert lines[4] == r" & A-{}-v0 \\" and lines[7] == r"random policy & $-7.000$ \\"
    assert lines[6] == r"{}[a\_b] 5\% \& \$x\textasciicircum{}2\$ & $20.00 \pm 24.84$ \\"
    pdf = Path("s/curves.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 234 " in pdf and b"/Subtype /Image" not in pdf and b"/Type3" not in pdf


def test_the_random_policy_is_measured_once_and_survives_an_export(monkeypatch):
    train(dqn, "s/run", f"--env-id toy_envs:Barred-v0 {QUICK}")
    page = report()
    assert float(page.split("The random policy scores ")[1][:5]) == pytest.approx(0.5, abs=0.12)
    monkeypatch.setattr("benchmark.report.baseline.Agent", None)
    assert main(["export", "s", "copy/s"]) == 0 and report() == Path("copy/s/report.md").read_text() == page


def test_smoothing_averages_the_latest_episodes_and_survives_an_export(capsys):
    add_run("dqn", "A", 1, 10)
    episodes = [{"global_step": 50 * i, "charts/episodic_return": 10**i} for i in (1, 2, 3, 4)]
    last = {"global_step": 200, "eval/episodic_return": 10, "charts/SPS": 50}
    next(Path("s").rglob("metrics.jsonl")).write_text("\n".join(map(json.dumps, [*episodes, last])))
    assert read_sweep(Path("s"))[0][0].training == [[50, 10], [100, 100], [150, 1000], [200, 10_000]]

    assert main(["export", "s", "copy", "--smooth", "2"]) == 0
    assert read_sweep(Path("copy"))[0][0].training == [[50, 10], [100, 55], [150, 550], [200, 5500]]
    assert "These are single runs" in report("copy", "--smooth", "2")
    assert main(["report", "copy", "--smooth", "3"]) == 2 and "keeps no single episodes" in capsys.readouterr().err
    assert main(["report", "s", "--smooth", "-1"]) == 2


def test_missing_runs_are_shown_and_few_seeds_or_no_marks_give_no_interval_or_aggregate():
    for seed, score in ((1, 10), (2, 20), (3, None)):
        add_run("dqn", "A", seed, score)
    page = report()
    assert "| dqn | 2 of 3 | 15.00 |" in page and "| A | dqn | 3 | missing |" in page and "no aggregate" in page
    assert [row["status"] for row in csv.DictReader(Path("s/results.csv").read_text().splitlines())] == [
        "complete"
    ] * 2 + ["missing"]


def test_different_settings_are_never_pooled_even_without_a_plan():
    add_run("dqn", "A", 1, 10, device="cuda")
    add_run("dqn", "A", 2, 20)
    add_run("dqn", "A", 3, 90, gamma=0.5)
    for folder in ("s", "s/runs"):
        page = report(folder)
        assert "| dqn (gamma=0.99) | 2 of 2 | 15.00 |" in page and "| dqn (gamma=0.5) | 1 of 1 | 90.00 |" in page


@pytest.mark.parametrize("name", ["report.md", "results.csv"])
def test_a_file_of_the_users_own_is_not_overwritten(name, capsys):
    add_run("dqn", "A", 1, 10)
    Path("s", name).write_text("my notes")
    assert main(["report", "s"]) == 2 and name in capsys.readouterr().err
    assert Path("s", name).read_text() == "my notes"


def test_small_numbers_keep_their_digits_and_a_risk_level_gets_a_column():
    for seed in (1, 2, 3):
        add_run("cautious", "A", seed, 1.25e-5, cvar=0.5)
        add_run("plain", "A", seed, 3)
    page = report()
    assert "| 0.00001250 (" in page and "| CVaR at 0.5 |" in page and "| 3.000 (3.000 to 3.000) | 2.000 (" in page
    assert "too few seeds: it takes at least 4" in page
    assert main(["export", "s", "copy"]) == 0 and read_sweep(Path("copy"))[0][0].evaluations[-1][2] == 1.25e-5


def test_no_run_is_hidden_and_no_bad_file_stops_the_rest():
    for seed in range(1, 6):
        add_run("dqn", "A", seed, 10 * seed)
    runs = sorted(Path("s/runs").iterdir())
    shutil.copytree(runs[0], "s/runs/again")
    runs[1].symlink_to(runs[1].rename("elsewhere").resolve())
    Path("s/runs/loop").symlink_to(".")
    (runs[2] / "metrics.jsonl").unlink()
    (runs[3] / "metrics.jsonl").write_text('{"global_step": 1')
    (runs[4] / "result.json").write_text('{"eval_')
    for folder in "s", "s/runs":
        page = report(folder)
        assert "| dqn | 4 of 5 | 25.00 (" in page and "| A | dqn | 1 | again | 10.00 |" in page
        assert all(f"{cause}" in page for cause in ("jsonl is missing", "jsonl is damaged", "result.json is damaged"))


def test_runs_on_an_edited_environment_are_not_pooled():
    module = (ROOT / "tests" / "toy_envs.py").read_text()
    for seed in 1, 2:
        Path("mine.py").write_text(f"{module}# edit {seed}\n")
        assert python(ROOT / "dqn.py", *f"--env-id mine:Chain-v0 {QUICK} --seed {seed}".split()).returncode == 0
    assert report("runs").count("| 1 of 1 |") == 2 and "| dqn | 2 of 2 |" in report("runs", "--pool-versions")


def test_tensorboard_gets_every_row_once():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    add_run("dqn", "A", 1, 10)
    assert main(["tensorboard", "s"]) == main(["tensorboard", "s"]) == 0
    events = EventAccumulator("s/tensorboard/runs/A__dqn__1").Reload().Scalars("eval/episodic_return")
    assert [(event.step, event.value) for event in events] == [(100, 0), (200, 10)]
    assert len(list(Path("s").rglob("events.*"))) == 1


def test_names_stay_text():
    name = "=1|<b>*$\\frac$_"
    add_run(name, "[x](y)", 1, -10, marks=(-20, 0))
    assert "| =1\\|\\<b\\>\\*\\$\\\\frac\\$\\_ |" in report() and "## \\[x\\](y)" in report()
    (row,) = csv.DictReader(Path("s/results.csv").read_text().splitlines())
    assert (row["variant"], row["score"]) == (f"'{name}", "-10.0")


@pytest.mark.parametrize("records", sorted(ROOT.glob("benchmark/results/*/records.jsonl")), ids=lambda p: p.parent.name)
def test_committed_results_can_be_rebuilt(records):
    shutil.copy(records, ".")
    report(".", "--pool-versions")
    assert Path("results.csv").read_text() == records.with_name("results.csv").read_text()
