"""Read what a sweep's runs came to, from their folders or from an export."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmark import UserError
from benchmark.saved.folder import FAILED, FORMAT_VERSION, Job, Marks, Sweep, Yardstick, read_json
from benchmark.scripts import BUILT_IN, essential, flag_words, source_hash

EXPORT = "records.jsonl"
TRAINING_POINTS, SMOOTHED_POINTS = 40, 200


@dataclass
class Record:
    variant: str
    env_id: str
    seed: int
    script: str
    status: str  # complete, failed, damaged, unfinished or missing
    note: str = ""  # why it failed, or what is wrong with its files
    folder: str = ""  # an export has none
    flags: list[str] = field(default_factory=list)
    commit: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    eval_returns: list[float] = field(default_factory=list)
    seconds: float = 0.0
    evaluations: list[list[float]] = field(default_factory=list)  # [step, seconds, mean return]
    training: list[list[float]] = field(default_factory=list)  # [step, mean return of the episodes since the last]
    smooth: int = 0  # if above 0, each of those means is instead over this many episodes up to its step
    grid: dict[str, str] = field(default_factory=dict)
    eval_cut: int | None = None  # evaluation episodes that a time limit ended, if the run recorded that
    random: float | None = None  # the random policy's score on the same task, if it was measured
    home_score: float | None = None  # the run's own score, if `eval_returns` are from other data
    held_shares: list[float] = field(default_factory=list)  # of returns there, inside the 50% and 90% intervals

    @property
    def score(self) -> float:
        return float(np.mean(self.eval_returns))

    @property
    def settings(self) -> dict[str, Any]:
        ignored = {"seed", "run_id", "versions", "source_hashes", "format_version", "env_hashes", "spaces", "parent"}
        ignored.add("bf16")  # like the device, a script may choose it by the machine
        settings = {name: value for name, value in essential(self.config).items() if name not in ignored}
        return settings | ({"parent_steps": self.config["parent"]["steps"]} if "parent" in self.config else {})

    @property
    def hardware(self) -> str:
        threads = self.config.get("num_threads", 1)
        cpu = "one CPU core" if threads == 1 else f"{threads} CPU cores"
        device = cpu if self.config.get("device", "cpu") == "cpu" else "a GPU"
        return f"{device} with bfloat16" if self.config.get("bf16") else device

    @property
    def version(self) -> str:
        return "+".join(digest[:8] for digest in self.config["source_hashes"])

    @property
    def env_version(self) -> str:
        return "+".join(digest[:8] for digest in self.config.get("env_hashes", []))

    @property
    def is_stale(self) -> bool:
        current = source_hash(self.script)
        return bool(self.config and current) and self.config["source_hashes"] != [current]


def run_folders(folder: Path) -> list[Path]:
    """Every run at or below `folder`, through links too, but for those that a sweep has set aside."""
    found, seen = [], set()
    for parent, children, files in os.walk(folder, followlinks=True):
        path = Path(parent)
        is_new = path.resolve() not in seen
        seen.add(path.resolve())
        children[:] = sorted(set(children) - {"superseded"}) if is_new else []
        if is_new and "config.json" in files and is_run(path):
            found.append(path)
    return found


def is_run(folder: Path) -> bool:
    try:
        config = read_json(folder / "config.json")
        return isinstance(config, dict) and "source_hashes" in config
    except UserError:  # a damaged run is still a run
        return (folder / "metrics.jsonl").exists()


def read_run(folder: Path, job: Job | None = None, smooth: int = 0) -> Record:
    """A bad file is noted in the record, so that it stops no other run from being reported."""
    config, result, note = {}, {}, ""
    try:
        config = read_json(folder / "config.json")
        result = read_json(folder / "result.json") if config else {}
    except UserError as error:
        note = str(error).replace(f"{folder}{os.sep}", "")
    if job is None:
        names: dict[str, Any] = {"exp_name": folder.name, "script": "", "env_id": "unknown", "seed": 0} | config
        job = Job(names["exp_name"], names["script"], names["env_id"], names["seed"], {})
    status = "damaged" if note else "complete" if result else "unfinished" if config else "missing"
    record = Record(job.variant, job.env_id, job.seed, job.script, status, note, config=config, commit=job.commit)
    record.folder, record.flags, record.smooth = str(folder), flag_words(essential(job.flags)), smooth
    record.grid = job.grid
    if result:
        record.eval_returns, record.seconds = result["eval_returns"], result["seconds"]
        record.eval_cut = result.get("eval_cut")
        try:
            record.evaluations, record.training = read_curves(folder, result["steps"], smooth)
        except UserError as error:
            record.note = str(error).replace(f"{folder}{os.sep}", "")
    return record


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """A run that is still going, or was killed, may have written half of its last row."""
    path = folder / "metrics.jsonl"
    try:
        text = path.read_text()
        return list(map(json.loads, text.splitlines() if (folder / "result.json").exists() else text.split("\n")[:-1]))
    except FileNotFoundError:
        raise UserError(f"{path} is missing") from None
    except ValueError:
        raise UserError(f"{path} is damaged") from None


def read_curves(folder: Path, steps: int, smooth: int) -> tuple[list[list[float]], list[list[float]]]:
    rows = read_metrics(folder)
    if not any(row["global_step"] == steps and "eval/episodic_return" in row for row in rows[-9:]):
        raise UserError(f"{folder / 'metrics.jsonl'} has been cut short")

    def column(metric: str) -> np.ndarray:
        return np.array([(row["global_step"], row[metric]) for row in rows if metric in row]).reshape(-1, 2).T

    clock_steps, speeds = column("charts/SPS")
    eval_steps, eval_returns = column("eval/episodic_return")
    seconds = np.interp(eval_steps, [0, *clock_steps], [0, *(clock_steps / speeds)])
    ends, returns = column("charts/episodic_return")
    points = SMOOTHED_POINTS if smooth else TRAINING_POINTS
    bins, firsts, counts = np.unique(np.ceil(ends * points / steps), return_index=True, return_counts=True)
    stops = firsts + counts
    starts = np.maximum(0, stops - smooth) if smooth else firsts
    training = [[i * steps / points, returns[a:b].mean()] for i, a, b in zip(bins, starts, stops, strict=True)]
    return np.column_stack([eval_steps, seconds, eval_returns]).tolist(), np.array(training).tolist()


def read_sweep(folder: Path, smooth: int = 0) -> tuple[list[Record], Marks, Yardstick]:
    """Every run that was planned or is found in the folder, and what its suite sets their scores against."""
    if smooth < 0:
        raise UserError(f"--smooth must be at least 0, not {smooth}")
    if (folder / EXPORT).exists() and not (folder / "sweep.json").exists():
        header, *lines = map(json.loads, (folder / EXPORT).read_text().splitlines())
        records = [Record(**line) for line in lines]
        if smooth and any(record.smooth != smooth for record in records):
            raise UserError(f"{folder} is an export, which keeps no single episodes: give --smooth to `export`")
        return records, header["marks"], Yardstick(**header.get("yardstick", {}))
    sweep = Sweep.load(folder)
    records = []
    for job in sweep.jobs.values():
        record = read_run(sweep.run_dir(job), job, smooth)
        last_lines = sweep.last_lines(job, 2)
        if record.status in ("unfinished", "missing") and last_lines and FAILED in last_lines[-1]:
            record.status, record.note = "failed", " ".join(last_lines)
        records.append(record)
    planned = {sweep.run_dir(job).resolve() for job in sweep.jobs.values()}
    records += [read_run(path, smooth=smooth) for path in run_folders(folder) if path.resolve() not in planned]
    if not records:
        raise UserError(f"there are no runs in {folder}")
    return records, sweep.marks, sweep.yardstick


def six_digits(points: list[list[float]]) -> list[list[float]]:
    return [[step, *(float(f"{value:.6g}") for value in values)] for step, *values in points]


def write_export(target: Path, records: list[Record], marks: Marks, yardstick: Yardstick) -> None:
    """Write all that a report needs as one small file, with no paths of this machine in its settings."""
    if (target / "sweep.json").exists() or run_folders(target):
        raise UserError(f"{target} holds runs of its own, so export to another folder")
    lines: list[dict[str, Any]] = [{"format_version": FORMAT_VERSION, "marks": marks, "yardstick": asdict(yardstick)}]
    for record in records:
        record.folder = ""
        record.config.pop("run_dir", None)
        record.config.get("parent", {}).pop("run_dir", None)
        record.script = record.script if record.script in BUILT_IN else Path(record.script).name
        record.evaluations = six_digits(record.evaluations)
        record.training = six_digits(record.training)
        lines.append(asdict(record))
    target.mkdir(parents=True, exist_ok=True)
    (target / EXPORT).write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
