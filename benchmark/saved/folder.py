"""A sweep's folder: the plan in sweep.json, and a run folder and a log for each job."""

import json
import re
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

import filelock

from benchmark import UserError
from benchmark.scripts import Flags, essential, flag_words, is_released, script_path, source_hash

FORMAT_VERSION = 1
FAILED = "The run failed with exit code"  # the runner ends a failed run's log with this
KEPT_ADVICE = "if you trust that folder, run the copy that it keeps, with --kept-script or Agent(..., kept_script=True)"
Marks = dict[str, tuple[float, float]]  # by environment, the returns that count as 0 and as 1


def safe_name(text: str) -> str:
    """A file name for any text. Texts that differ keep different names."""
    name = re.sub(r"[^A-Za-z0-9_.-]|^\.", "-", text)
    return name if name == text else f"{name}-{zlib.crc32(text.encode()):08x}"


def read_json(path: Path) -> dict[str, Any]:
    """The file's content, or nothing if it has not been written yet."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


@dataclass
class Job:
    variant: str
    script: str
    env_id: str
    seed: int
    flags: Flags
    commit: str | None = None
    grid: dict[str, str] = field(default_factory=dict)  # its place in a grid; `flags` includes these

    @property
    def name(self) -> str:
        variant = safe_name(self.variant)
        if self.grid and len(variant) > 120:  # a file's name has at most 255 bytes
            variant = f"{variant[:110]}-{zlib.crc32(variant.encode()):08x}"
        return f"{safe_name(self.env_id)}__{variant}__{self.seed}"


@dataclass
class Yardstick:
    """What a suite sets its scaled scores beside."""

    top: str = "solved"  # or "human": what 1 stands for
    tuned_on: list[str] = field(default_factory=list)  # environments on which the settings were chosen
    published: dict[str, dict[str, Any]] = field(default_factory=dict)  # by agent, its table in the suite, and "scores"


@dataclass
class Sweep:
    folder: Path
    jobs: dict[str, Job] = field(default_factory=dict)
    marks: Marks = field(default_factory=dict)
    yardstick: Yardstick = field(default_factory=Yardstick)

    @classmethod
    def load(cls, folder: Path) -> Sweep:
        saved = read_json(folder / "sweep.json")
        if saved and saved.get("format_version") != FORMAT_VERSION:
            raise UserError(f"{folder / 'sweep.json'} is not a sweep of format version {FORMAT_VERSION}")
        jobs = [Job(**job) for job in saved.get("jobs", [])]
        yardstick = Yardstick(**saved.get("yardstick", {}))
        return cls(folder, {job.name: job for job in jobs}, saved.get("marks", {}), yardstick)

    def save(self) -> None:
        plan = {"format_version": FORMAT_VERSION, "marks": self.marks, "yardstick": asdict(self.yardstick)}
        plan["jobs"] = [asdict(job) for job in self.jobs.values()]
        partial = self.folder / "sweep.json.tmp"
        partial.write_text(json.dumps(plan, indent=1))
        partial.replace(self.folder / "sweep.json")

    def run_dir(self, job: Job) -> Path:
        return self.folder / "runs" / job.name

    def log_path(self, job: Job) -> Path:
        return self.folder / "logs" / f"{job.name}.log"

    def command(self, job: Job) -> list[str]:
        own = ["--env-id", job.env_id, "--seed", str(job.seed), f"--exp-name={job.variant}"]
        folder = str(self.run_dir(job).absolute())
        return [sys.executable, str(script_path(job.script)), *own, "--run-dir", folder, *flag_words(job.flags)]

    def is_complete(self, job: Job) -> bool:
        return (self.run_dir(job) / "result.json").exists()

    def is_stale(self, job: Job) -> bool:
        """Whether another version of the script made any part of the run."""
        config = read_json(self.run_dir(job) / "config.json")
        return bool(config) and config["source_hashes"] != [source_hash(job.script)]

    def last_lines(self, job: Job, count: int = 8) -> list[str]:
        path = self.log_path(job)
        return path.read_text(errors="replace").strip().splitlines()[-count:] if path.exists() else []

    def require_same_flags(self, job: Job) -> None:
        if job.name in self.jobs and (config := read_json(self.run_dir(job) / "config.json")):
            old, new = essential(self.jobs[job.name].flags), essential(job.flags)
            for name in old | new:
                was_off_anyway = name in new and new[name][0].startswith("--no-") and not config.get(name)
                was_so_anyway = name in new and new[name][1:] == [str(config.get(name))]
                if old.get(name) != new.get(name) and not (was_off_anyway or was_so_anyway):
                    was, now = (" ".join(flags.get(name, ["the default"])) for flags in (old, new))
                    raise UserError(f"{self.run_dir(job)} was made with {was}, not {now}: choose another --out")

    def lock(self, job: Job) -> IO[bytes] | None:
        """Open the job's log and lock it, or give None if someone else has.

        The lock lasts while any process has this file open. The script has it as its output, so a script that outlives
        its runner still holds it.
        """
        import fcntl  # a child inherits this kind of lock; here, so that a saved agent opens on Windows too

        self.log_path(job).parent.mkdir(parents=True, exist_ok=True)
        log = self.log_path(job).open("ab", buffering=0)
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.close()
            return None
        return log

    def set_aside(self, job: Job) -> None:
        log = self.lock(job)
        if log is None:
            raise UserError(f"{job.name} is still running, so it cannot be set aside")
        with log:
            archive = self.folder / "superseded"
            archive.mkdir(exist_ok=True)
            self.run_dir(job).rename(archive / f"{job.name}__{time.time_ns()}")


def job_of(run_dir: Path) -> tuple[Sweep, Job | None]:
    sweep = Sweep.load(run_dir.resolve().parent.parent)
    return sweep, sweep.jobs.get(run_dir.resolve().name)


def kept_script(run_dir: Path) -> Path:
    """Where a run keeps the latest version of the script that made it."""
    return run_dir / f"script-{read_json(run_dir / 'config.json')['source_hashes'][0][:8]}.py"


def trusted_script(run_dir: Path) -> str:
    """The script that may rebuild the run's network. An edit could change what the weights mean."""
    name = script_of(run_dir)
    if source_hash(name) not in read_json(run_dir / "config.json")["source_hashes"]:
        if kept_script(run_dir).exists() and not is_released(name):
            raise UserError(f"{script_path(name).name} has been edited since it made {run_dir}: {KEPT_ADVICE}")
        print(f"{run_dir} was made by another version of {script_path(name).name}.", file=sys.stderr)
    return name


def script_of(run_dir: Path) -> str:
    """Of the scripts with the run's name, the very version that made it if that is still here."""
    config, job = read_json(run_dir / "config.json"), job_of(run_dir)[1]
    names = [*([job.script] if job else []), config["script"], f"{config['script']}.py"]
    if not (names := [name for name in names if script_path(name).is_file()]):
        advice = f": {KEPT_ADVICE}" if kept_script(run_dir).exists() else ""
        raise UserError(f"{run_dir} was made by {config['script']}.py, which is not in the current folder{advice}")
    return next((name for name in names if source_hash(name) in config["source_hashes"]), names[0])


@contextmanager
def editing(folder: Path) -> Iterator[Sweep]:
    """The sweep, saved afterwards. Runners that start together take turns, so that neither loses the other's jobs."""
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "sweep.lock"):
        sweep = Sweep.load(folder)
        yield sweep
        sweep.save()
