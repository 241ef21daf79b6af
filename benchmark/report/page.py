"""`python -m benchmark report` and `export`: a Markdown page, its pictures and a CSV."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import tyro

from benchmark.distribution import Distribution
from benchmark.report import stats
from benchmark.report.aggregate import aggregate
from benchmark.report.baseline import measure_random
from benchmark.report.curves import plot_curves
from benchmark.report.groups import Group, make_groups, scores_by_label, varying
from benchmark.report.notes import cut_episodes, notes_on
from benchmark.report.paper import random_score, write_for_paper
from benchmark.report.ranking import rank_grid
from benchmark.report.records import Record, read_sweep, write_export
from benchmark.saved.folder import Marks, Yardstick, safe_name
from benchmark.text import escape, figure, interval, table, write_csv, write_page

METHOD = (
    "A run's score is the mean return of its final network in the final evaluation. Brackets hold 95% t intervals "
    f"over seeds, and none is given for fewer than {stats.MIN_SEEDS} seeds. They cannot foresee a kind of failure that "
    "no seed showed. Curves show the median over seeds and the middle half."
)
MAX_UNDECIDED = 45  # with more pairs than this, only those with a winner are listed


@dataclass
class Report:
    """Compare the runs in a folder: report.md and its pictures, results.csv, curves.pdf and scores.tex."""

    folder: tyro.conf.Positional[Path]  # a sweep, an export, or any folder of runs
    pool_versions: bool = False  # pool runs that were made by different versions of a script
    smooth: int = 0  # draw training curves as the mean of this many latest episodes

    def main(self) -> int:
        records, marks, yardstick = read_with_baseline(self.folder, self.smooth)
        groups = make_groups(records, self.pool_versions)
        colors = {label: f"C{i % 10}" for i, label in enumerate(dict.fromkeys(group.label for group in groups))}
        page = [f"# {escape(self.folder.resolve().name)}", METHOD, *caveats(records, self.pool_versions)]
        page += repeated_seeds(groups)
        page += aggregate(self.folder, groups, marks, yardstick, colors) + head_to_head(groups)
        for env_id in dict.fromkeys(group.env_id for group in groups):
            members = [group for group in groups if group.env_id == env_id]
            solved = marks[env_id][1] if env_id in marks else None
            scores = score_table(members, solved) + notes_on(members)
            print(f"\n{env_id}\n{scores}")
            page += [f"## {escape(env_id)}", scores]
            page += cut_episodes(members)
            page += rank_grid(self.folder, members)
            if finished := [group for group in members if any(record.evaluations for record in group.complete)]:
                picture = f"curves-{safe_name(env_id)}.png"
                plot_curves(self.folder / picture, finished, colors, solved, random_score(members, {}))
                page.append(f"![Learning curves]({picture})")
        page += ["## Versions", provenance(records), *stale_runs(records)]
        write_page(self.folder / "report.md", page)
        write_results(self.folder / "results.csv", groups)
        write_for_paper(self.folder, groups, marks)
        print(f"\nReport: {self.folder / 'report.md'}")
        return 0


@dataclass
class Export:
    """Write a sweep's report to another folder, with one small file from which `report` can rebuild it."""

    folder: tyro.conf.Positional[Path]  # the sweep
    to: tyro.conf.Positional[Path]  # where the export goes
    pool_versions: bool = False  # pool runs that were made by different versions of a script
    smooth: int = 0  # draw training curves as the mean of this many latest episodes

    def main(self) -> int:
        write_export(self.to, *read_with_baseline(self.folder, self.smooth))
        return Report(self.to, self.pool_versions).main()


def read_with_baseline(folder: Path, smooth: int) -> tuple[list[Record], Marks, Yardstick]:
    records, marks, yardstick = read_sweep(folder, smooth)
    measure_random(folder, [record for record in records if record.env_id not in marks])
    return records, marks, yardstick


def caveats(records: list[Record], pool_versions: bool) -> list[str]:
    page = []
    if len({record.seed for record in records}) == 1:
        page.append("**These are single runs**, so a difference between two of them may be luck.")
    if any(record.is_stale for record in records):
        pooling = "Versions are pooled, as asked." if pool_versions else "Versions are not pooled."
        page.append(f"The scripts have changed since [some runs](#versions) were made. {pooling}")
    if unlike := {record.env_id for record in records if record.config.get("copies_differ")}:
        names = escape(", ".join(sorted(unlike)))
        page.append(f"**Copies of {names} differ**, so each run was scored on its own, which may be another task.")
    if left_out := [record for record in records if record.status != "complete"]:
        rows = [(record.env_id, record.variant, record.seed, record.status, record.note) for record in left_out]
        page += ["## Runs without a result", "No figure below includes these."]
        page.append(table(["environment", "variant", "seed", "status", "cause"], rows))
    if flawed := [record for record in records if record.status == "complete" and record.note]:
        rows = [
            (record.env_id, record.variant, record.seed, Path(record.folder).name, record.note) for record in flawed
        ]
        page += ["## Runs without curves", "Their scores still count."]
        page.append(table(["environment", "variant", "seed", "folder", "cause"], rows))
    for record in records:
        if record.note and record.status != "failed":
            print(f"{record.folder or record.variant}: {record.note}")
    return page


def repeated_seeds(groups: list[Group]) -> list[str]:
    rows = []
    for group in groups:
        repeats = Counter(record.seed for record in group.complete)
        for record in (record for record in group.complete if repeats[record.seed] > 1):
            rows.append([group.env_id, group.label, record.seed, Path(record.folder).name, figure(record.score)])
    advice = "A seed that was run again is no new evidence, so its runs are averaged and count once."
    header = ["environment", "variant", "seed", "folder", "score"]
    return ["## Repeated seeds", advice, table(header, rows)] if rows else []


def stale_runs(records: list[Record]) -> list[str]:
    seeds: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for record in records:
        if record.is_stale:
            seeds[record.env_id, record.variant, record.version].append(record.seed)
    rows = [(*names, " ".join(map(str, numbers))) for names, numbers in seeds.items()]
    header = ["environment", "variant", "version", "seeds"]
    return ["Runs made by another version of their script:", table(header, rows)] if rows else []


def score_table(groups: list[Group], solved: float | None) -> str:
    """Where any run has --cvar, every variant gets its CVaR at that level."""
    alphas = sorted({record.config.get("cvar", 1) for group in groups for record in group.records} - {1})
    rows = []
    for group in groups:
        scores = group.scores
        row = [group.label, f"{len(scores)} of {len({record.seed for record in group.records})}"]
        if len(scores):
            tails = [group.by_seed(partial(cvar, alpha=alpha)) for alpha in alphas]
            row += [interval(*stats.mean(figures)) for figures in (scores, *tails)]
            row.append(" ".join(figure(score, np.abs(scores).max()) for score in scores))
            row.append(f"{np.median([record.seconds for record in group.complete]):.0f}")
        else:
            row += ["no result", *[""] * (2 + len(alphas))]
        rows.append(row if solved is None else [*row, f"{(scores >= solved).sum()}"])
    header = ["variant", "seeds", "mean score", *(f"CVaR at {alpha:g}" for alpha in alphas)]
    header += ["each seed", "median seconds", *([] if solved is None else [f"seeds at {solved:.10g} or more"])]
    return table(header, rows)


def cvar(record: Record, alpha: float) -> float:
    return Distribution.of(*record.eval_returns).cvar(alpha)


def head_to_head(groups: list[Group]) -> list[str]:
    pairs = {}
    for (first, ours), (second, theirs) in combinations(scores_by_label(groups).items(), 2):
        if shared := [(ours[env_id], theirs[env_id]) for env_id in ours if env_id in theirs]:
            pairs[first, second] = shared
    rows = []
    for (names, shared), contest in zip(pairs.items(), stats.contests(list(pairs.values())), strict=True):
        p_value = "" if contest.p_value is None else f"{contest.p_value:.2g}"
        rows.append([*names, len(shared), f"{contest.chance:.2f}", p_value, verdict(contest, *names)])
    method = (
        "The chance that a run of A scores above a run of B, averaged over the environments that both finished. A tie "
        "counts half. The p-values are from permutation tests, and allow for the number of pairs (Holm), so among "
        "variants that are really alike, the chance that any is called ahead is at most 5%."
    )
    if len(rows) > MAX_UNDECIDED:
        decided = [row for row in rows if str(row[-1]).endswith(" ahead")]
        rows = decided or rows[:1]
        method += (
            f" Of the {len(pairs)} pairs, {len(decided)} have a winner, and only those or else the first are shown."
        )
    header = ["A", "B", "environments", "P(A beats B)", "p-value", "verdict"]
    return ["## Head to head", method, table(header, rows)] if rows else []


def verdict(contest: stats.Contest, first: str, second: str) -> str:
    if contest.p_value is None:
        return f"too few seeds: it takes at least {contest.seeds_needed}"
    if contest.p_value <= stats.ERROR_RATE:
        return f"{first if contest.chance > 0.5 else second} ahead"
    is_within_reach = contest.seeds_needed and contest.seeds_needed <= 1000
    return "no clear difference" + (f": about {contest.seeds_needed} seeds would tell" if is_within_reach else "")


def provenance(records: list[Record]) -> str:
    rows: dict[tuple[str, ...], None] = {}
    for record in records:
        if record.config:
            libraries = ", ".join(f"{name} {version}" for name, version in record.config["versions"].items())
            rows[record.config["script"], record.version, record.commit or "none", libraries] = None
    return table(["script", "version (SHA-256)", "commit", "libraries"], rows)


def write_results(path: Path, groups: list[Group]) -> None:
    """One row for each run, with a column for each setting that varies."""
    settings = (record.settings for group in groups for record in group.records)
    names = [name for name in varying(settings) if name not in ("env_id", "exp_name")]
    header = ["env_id", "variant", "seed", "status", "score", "episodes", "steps", "seconds", "script_version"]
    rows = []
    for group in groups:
        for record in group.records:
            row: list[object] = [group.env_id, group.label, record.seed, record.status]
            if record.status == "complete":
                steps, seconds = record.config["total_timesteps"], round(record.seconds, 1)
                row += [record.score, len(record.eval_returns), steps, seconds, record.version]
            own = [record.config.get(name, "") for name in names]
            cells = [json.dumps(value) if isinstance(value, list) else value for value in own]
            rows.append(row + [""] * (len(header) - len(row)) + cells)
    write_csv(path, header + names, rows)
