"""`python -m benchmark run`: plan a sweep, run what is left of it, and report."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from benchmark import UserError
from benchmark.report.page import Report
from benchmark.saved.folder import Job, Sweep, editing
from benchmark.scripts import commit_of, parse_flags
from benchmark.sweep.grid import flags_at, grid_from_words, name_at, points
from benchmark.sweep.local import run_locally
from benchmark.sweep.slurm import SlurmOptions, require_slurm, run_on_slurm
from benchmark.sweep.suite import Suite, Task, load_suite, suggestion, suite_of_scripts


@dataclass
class Run:
    """Run scripts across environments and seeds, then write the report. Flags after -- go to the scripts."""

    suite: tyro.conf.Positional[str | None] = None  # a TOML file, or the name of one in benchmark/suites
    scripts: list[str] = field(default_factory=list)  # names or paths, in place of a suite
    variants: list[str] = field(default_factory=list)  # run only these of the suite's variants
    env_ids: list[str] = field(default_factory=list)  # the environments (default: the suite's)
    seeds: list[int] = field(default_factory=list)  # the seeds (default: the suite's, or 1 2 3)
    grid: list[str] = field(default_factory=list)  # try every combination, as in learning-rate=1e-3,1e-2 n-atoms=11,51
    out: Path | None = None  # the sweep's folder (default: sweeps/SUITE, or sweeps/default)
    workers: int = 1  # runs at once, on one thread each
    dry_run: bool = False  # print the commands and start nothing
    stale: Literal["stop", "rerun", "keep"] = "stop"  # what to do about runs made by another version of a script
    track: bool = False  # log to W&B, in a group named after the sweep's folder
    slurm: bool = False  # send the jobs to a Slurm cluster
    cluster: Annotated[SlurmOptions, tyro.conf.arg(name="")] = field(default_factory=SlurmOptions)
    script_flags: tyro.conf.Suppress[list[str]] = field(default_factory=list)

    def main(self) -> int:
        if self.workers < 1:
            raise UserError(f"--workers must be at least 1, not {self.workers}")
        if self.slurm and not self.dry_run:
            require_slurm()
        folder = self.out or Path("sweeps", Path(self.suite or "default").stem)
        suite = self.read_suite()
        jobs = self.plan(suite, folder)
        sweep = Sweep.load(folder)
        to_set_aside = self.check_earlier_runs(sweep, jobs)
        left = {job.name for job in to_set_aside} | {job.name for job in jobs if not sweep.is_complete(job)}
        to_run = [job for job in jobs if job.name in left]
        print(f"Runs in {folder}: {len(jobs) - len(to_run)} complete, {len(to_run)} to run.", flush=True)
        if self.dry_run:
            for job in to_run:
                print(shlex.join(sweep.command(job)))
            return 0

        with editing(folder) as sweep:
            for job in to_set_aside:
                sweep.set_aside(job)
            sweep.jobs |= {job.name: job for job in jobs if job.name in left or job.name not in sweep.jobs}
            if marks := {env_id: task.marks for env_id, task in suite.envs.items() if task.marks}:
                sweep.marks |= marks
                sweep.yardstick = suite.yardstick
        if self.slurm and to_run:
            run_on_slurm(sweep, to_run, self.cluster)
        else:
            run_locally(sweep, to_run, self.workers)

        failed = [job for job in jobs if not sweep.is_complete(job)]
        for job in failed:
            print(f"\nFAILED: {job.name}. The end of {sweep.log_path(job)}:", *sweep.last_lines(job), sep="\n    ")
        Report(folder, pool_versions=self.stale == "keep").main()
        return 1 if failed else 0

    def read_suite(self) -> Suite:
        if bool(self.suite) == bool(self.scripts):
            raise UserError("give either a suite or --scripts")
        suite = load_suite(self.suite) if self.suite else suite_of_scripts(self.scripts)
        if not suite.variants:
            raise UserError(f"{self.suite} has no variants: add one, as in [variants.c51]")
        if not (self.env_ids or suite.envs):
            raise UserError("there is no environment to run: give --env-ids")
        for name in self.variants:
            if name not in suite.variants:
                raise UserError(f"there is no variant {name}{suggestion(name, suite.variants)}")
        suite.grid |= grid_from_words(self.grid)
        return suite

    def plan(self, suite: Suite, folder: Path) -> list[Job]:
        """Seed by seed, so that a sweep cut short has already tried every variant on every environment."""
        tracking = ["--track", f"--wandb-group={folder.resolve().name}"] if self.track else []
        extra = parse_flags(tracking) | parse_flags(self.script_flags)
        suite.check_flags(extra)
        variants = {name: suite.variants[name] for name in self.variants or suite.variants}
        commits = {name: commit_of(variant.script) for name, variant in variants.items()}
        jobs = []
        for env_id in dict.fromkeys(self.env_ids or suite.envs):
            task = suite.envs.get(env_id, Task())
            seeds = dict.fromkeys(self.seeds or task.seeds or suite.seeds)
            for name in (name for name in variants if self.variants or name in (task.variants or variants)):
                script = variants[name].script
                for point in points(suite.grid, script):
                    flags = suite.flags_for(variants[name], env_id, flags_at(point) | extra)
                    for turn, seed in enumerate(seeds):
                        jobs.append(
                            (turn, Job(name_at(name, point), script, env_id, seed, flags, commits[name], point))
                        )
        return [job for _, job in sorted(jobs, key=lambda pair: pair[0])]

    def check_earlier_runs(self, sweep: Sweep, jobs: list[Job]) -> list[Job]:
        """Refuses to mix old runs with new ones unasked. Gives the runs to set aside."""
        stale = [job for job in jobs if sweep.is_stale(job)]
        to_set_aside = stale if self.stale == "rerun" else []
        set_aside = {job.name for job in to_set_aside}
        for job in jobs:
            if job.name not in set_aside:
                sweep.require_same_flags(job)
        if stale:
            print("Made by another version of their script:", *(job.name for job in stale), sep="\n    ")
            if self.stale == "stop":
                raise UserError(
                    "some runs were made by another version of their script: give --stale rerun to move them to "
                    f"{sweep.folder / 'superseded'} and run them again, or --stale keep to pool them with new runs"
                )
        return to_set_aside
