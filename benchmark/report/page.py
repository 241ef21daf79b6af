"""`python -m benchmark report` and `export`: a Markdown page, its pictures and a CSV."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import tyro

from benchmark.report import stats
from benchmark.report.curves import plot_aggregate, plot_curves
from benchmark.report.groups import Group, make_groups
from benchmark.report.records import Record, export_sweep, read_sweep
from benchmark.sweep.folder import safe_name
from benchmark.text import escape, table, write_csv, write_page

Marks = dict[str, tuple[float, float]]
METHOD = (
    "A run's score is the mean return of its final network in the final evaluation. Brackets hold 95% bootstrap "
    f"intervals over seeds: none is given for fewer than {stats.MIN_SEEDS} seeds, and with fewer than about 10 they "
    "tend to be too narrow. Curves show the median over seeds and the middle half."
)


@dataclass
class Report:
    """Compare the runs in a folder: report.md, its pictures, and results.csv."""

    folder: tyro.conf.Positional[Path]  # a sweep, an export, or any folder of runs
    pool_versions: bool = False  # pool runs that were made by different versions of a script
    smooth: int = 0  # draw training curves as the mean of this many latest episodes

    def main(self) -> int:
        records, marks = read_sweep(self.folder, self.smooth)
        groups = make_groups(records, self.pool_versions)
        colors = {label: f"C{i}" for i, label in enumerate(dict.fromkeys(group.label for group in groups))}
        page = [f"# {escape(self.folder.resolve().name)}", METHOD, *caveats(records, self.pool_versions)]
        page += aggregate(self.folder, groups, marks, colors) + head_to_head(groups)
        for env_id in dict.fromkeys(group.env_id for group in groups):
            members = [group for group in groups if group.env_id == env_id]
            solved = marks[env_id][1] if env_id in marks else None
            scores = score_table(members, solved)
            print(f"\n{env_id}\n{scores}")
            page += [f"## {escape(env_id)}", scores]
            if finished := [group for group in members if group.complete]:
                picture = f"curves-{safe_name(env_id)}.png"
                plot_curves(self.folder / picture, finished, colors, solved)
                page.append(f"![Learning curves]({picture})")
        page += ["## Versions", provenance(records), *stale_runs(records)]
        write_page(self.folder / "report.md", page)
        write_results(self.folder / "results.csv", groups)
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
        export_sweep(self.folder, self.to, self.smooth)
        return Report(self.to, self.pool_versions).main()


def show(estimate: stats.Estimate, style: str) -> str:
    value, interval = estimate
    return f"{value:{style}}" + (f" ({interval[0]:{style}} to {interval[1]:{style}})" if interval else "")


def caveats(records: list[Record], pool_versions: bool) -> list[str]:
    page = []
    if len({record.seed for record in records}) == 1:
        page.append("**These are single runs**, so a difference between two of them may be luck.")
    if any(record.is_stale for record in records):
        pooling = "Versions are pooled, as asked." if pool_versions else "Versions are not pooled."
        page.append(f"The scripts have changed since [some runs](#versions) were made. {pooling}")
    if left_out := [record for record in records if record.status != "complete"]:
        rows = [(record.env_id, record.variant, record.seed, record.status, record.note) for record in left_out]
        page += ["## Runs without a result", "No figure below includes these."]
        page.append(table(["environment", "variant", "seed", "status", "last lines"], rows))
    return page


def stale_runs(records: list[Record]) -> list[str]:
    seeds: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for record in records:
        if record.is_stale:
            seeds[record.env_id, record.variant, record.version].append(record.seed)
    rows = [(*names, " ".join(map(str, numbers))) for names, numbers in seeds.items()]
    header = ["environment", "variant", "version", "seeds"]
    return ["Runs made by another version of their script:", table(header, rows)] if rows else []


def score_table(groups: list[Group], solved: float | None) -> str:
    rows = []
    for group in groups:
        scores = group.scores
        row = [group.label, f"{len(scores)} of {len({record.seed for record in group.records})}"]
        if len(scores):
            style = ".1f" if np.abs(scores).max() >= 10 else ".3f"
            seconds = np.median([record.seconds for record in group.complete])
            row += [show(stats.mean(scores), style), " ".join(f"{x:{style}}" for x in scores), f"{seconds:.0f}"]
        else:
            row += ["no result", "", ""]
        rows.append(row if solved is None else [*row, f"{(scores >= solved).sum()}"])
    header = ["variant", "seeds", "mean score", "each seed", "median seconds"]
    return table(header if solved is None else [*header, f"seeds at {solved:g} or more"], rows)


def scores_by_label(groups: list[Group]) -> dict[str, dict[str, np.ndarray]]:
    scores: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for group in groups:
        if group.complete:
            scores[group.label][group.env_id] = group.scores
    return scores


def aggregate(folder: Path, groups: list[Group], marks: Marks, colors: dict[str, str]) -> list[str]:
    env_ids = [env_id for env_id in dict.fromkeys(group.env_id for group in groups) if env_id in marks]
    if not env_ids:
        return ["There is no aggregate score, since no suite has set the marks `random` and `solved`."]
    estimates, rows = {}, []
    for label, scores in scores_by_label(groups).items():
        if missing := [env_id for env_id in env_ids if env_id not in scores]:
            rows.append([label, f"none: no result on {', '.join(missing)}", ""])
            continue
        scaled = [(scores[env_id] - marks[env_id][0]) / (marks[env_id][1] - marks[env_id][0]) for env_id in env_ids]
        estimates[label] = stats.interquartile_mean(scaled)
        runs = np.concatenate(scaled)
        rows.append([label, show(estimates[label], ".3f"), f"{(runs >= 1).sum()} of {len(runs)}"])
    page = ["## Across environments", f"Scores on {escape(', '.join(env_ids))}, from 0 (random play) to 1 (solved)."]
    page.append(table(["variant", "interquartile mean", "runs solved"], rows))
    if estimates:
        plot_aggregate(folder / "aggregate.png", estimates, colors)
        page.append("![Interquartile means](aggregate.png)")
    return page


def head_to_head(groups: list[Group]) -> list[str]:
    rows = []
    for (first, ours), (second, theirs) in combinations(scores_by_label(groups).items(), 2):
        if pairs := [(ours[env_id], theirs[env_id]) for env_id in ours if env_id in theirs]:
            estimate = stats.probability_of_improvement(pairs)
            low, high = np.round(estimate.interval or (0, 1), 2)  # as shown
            verdict = f"{first} ahead" if low > 0.5 else f"{second} ahead" if high < 0.5 else "no clear difference"
            rows.append(
                [first, second, len(pairs), show(estimate, ".2f"), verdict if estimate.interval else "too few seeds"]
            )
    if not rows:
        return []
    method = (
        "The chance that a run of A scores above a run of B, averaged over the environments that both finished. A tie "
        "counts half. One is called ahead when the interval leaves out 0.5, with no allowance for the number of pairs."
    )
    return ["## Head to head", method, table(["A", "B", "environments", "P(A beats B)", "verdict"], rows)]


def provenance(records: list[Record]) -> str:
    rows: dict[tuple[str, ...], None] = {}
    for record in records:
        if record.config:
            libraries = ", ".join(f"{name} {version}" for name, version in record.config["versions"].items())
            rows[record.config["script"], record.version, record.commit or "none", libraries] = None
    return table(["script", "version (SHA-256)", "commit", "libraries"], rows)


def write_results(path: Path, groups: list[Group]) -> None:
    rows = []
    for group in groups:
        for record in group.records:
            row: list[object] = [group.env_id, group.label, record.seed, record.status]
            if record.status == "complete":
                row += [
                    record.score,
                    len(record.eval_returns),
                    record.config["total_timesteps"],
                    round(record.seconds, 1),
                ]
                row += [record.version]
            rows.append(row + [""] * (9 - len(row)))
    header = ["env_id", "variant", "seed", "status", "score", "episodes", "steps", "seconds", "script_version"]
    write_csv(path, header, rows)
