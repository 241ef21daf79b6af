"""Real W&B runs, offline, read back from their files."""

import json
import struct
from pathlib import Path

import pytest
from helpers import ENV, QUICK, ROOT, python, read, rows
from wandb.proto.wandb_internal_pb2 import Record

from benchmark.report.dashboard import Dashboard

BLOCK, HEADER = 32_768, 7


def records(path):
    """A .wandb file is a LevelDB log: blocks of chunks, each a whole record (1) or its first, middle or last part."""
    data, position, pending = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER : position + HEADER + size]
        position += HEADER + size
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def as_dict(items):
    return {".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}


def isolated(folder):
    env = {name: value for name, value in ENV.items() if not name.startswith(("WANDB_", "XDG_", "NETRC"))}
    return env | {"HOME": str(folder), "WANDB_ERROR_REPORTING": "false"}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracked")
    command = "-m benchmark run --scripts c51 --env-ids CartPole-v1 --seeds 1 --track --out my-sweep --"
    flags = f"{QUICK} --total-timesteps 1200 --eval-frequency 250"
    done = python(*command.split(), *flags.split(), cwd=folder, env=isolated(folder) | {"WANDB_MODE": "offline"})
    assert done.returncode == 0, done.stdout + done.stderr
    (path,) = folder.glob("wandb/offline-*/*.wandb")
    return folder / "my-sweep", list(records(path))


def history(logged):
    return [as_dict(record.history.item) for record in logged if record.HasField("history")]


def test_wandb_gets_the_config_the_group_every_row_and_a_histogram(sweep):
    folder, logged = sweep
    (run_dir,) = (folder / "runs").iterdir()
    run = next(record.run for record in logged if record.HasField("run"))
    assert run.run_group == "my-sweep" and run.run_id == read(run_dir, "config.json")["run_id"]
    assert as_dict(run.config.update)["n_atoms"] == 51
    assert any(record.metric.glob_name == "*" and record.metric.step_metric == "global_step" for record in logged)

    sent = [{name: value for name, value in row.items() if not name.startswith("_")} for row in history(logged)]
    histograms = [row for row in sent if "eval/start_distribution.values" in row]
    assert [row for row in sent if row not in histograms] == rows(run_dir)
    assert [row["global_step"] for row in histograms] == [250, 500, 750, 1000, 1200]
    result = read(run_dir, "result.json")
    expected = result["start_probs"][result["start_action"]]
    assert histograms[-1]["eval/start_distribution.values"] == pytest.approx(expected)


def test_the_dashboard_names_only_what_real_runs_log(sweep):
    folder, logged = sweep
    metrics = {name for row in history(logged) for name in row}
    (workspace,) = Dashboard(folder, entity="a-team").build()
    panels = [panel for section in workspace.sections for panel in section.panels]
    assert len(panels) == 8 and {name for panel in panels for name in (panel.x, *panel.y)} <= metrics
    sent = workspace._to_model().spec.model_dump_json()
    assert all(word in sent for word in ("exp_name", "env_id", "CartPole-v1", "my-sweep"))


def test_watch_attaches_its_video_to_the_same_run(sweep, tmp_path):
    (run_dir,) = (sweep[0] / "runs").iterdir()
    command = "-m", "benchmark", "watch", run_dir, "--track", "--max-steps", 3, "--out", "a.mp4"
    assert python(*command, env=isolated(tmp_path) | {"WANDB_MODE": "offline"}).returncode == 0
    logged = list(records(*Path().glob("wandb/offline-*/*.wandb")))
    assert {record.run.run_id for record in logged if record.HasField("run")} == {
        read(run_dir, "config.json")["run_id"]
    }
    assert history(logged)[0]["eval/video._type"] == "video-file"


def test_tracking_without_a_login_says_so_and_leaves_nothing(tmp_path_factory):
    done = python(ROOT / "dqn.py", "--track", env=isolated(tmp_path_factory.mktemp("home")))
    assert done.returncode == 1 and "wandb login" in done.stderr and len(done.stderr.splitlines()) == 1
    assert not list(Path().iterdir())
