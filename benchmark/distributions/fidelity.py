"""`python -m benchmark fidelity`: set learned return distributions beside the true ones."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure
from tqdm import tqdm

from benchmark import UserError
from benchmark.agent import Agent
from benchmark.distributions.truth import Comparison, compare_with_truth
from benchmark.pictures import draw_cdf
from benchmark.report.groups import Group, make_groups
from benchmark.report.records import read_sweep
from benchmark.sweep.folder import safe_name
from benchmark.tabular import wasserstein
from benchmark.text import escape, table, write_csv, write_page

METHOD = (
    "The return that each network predicts for its own action in the first state of its final evaluation, beside the "
    "true discounted return of its greedy policy. W1 is the Wasserstein-1 distance between the two. Figures are "
    "medians over seeds, and pictures show each variant's first seed. fidelity.csv has every run."
)
COLUMNS = {
    "w1": "W1",
    "w1_over_sd": "W1 / true sd",
    "mean_error": "error in mean",
    "sd_error": "error in sd",
    "true_mean": "true mean",
    "true_sd": "true sd",
    "true_cvar_0.1": "true mean of worst tenth",
}


def measure(comparison: Comparison) -> dict[str, float]:
    learned, true, _ = comparison
    distance = wasserstein(learned, true)
    is_sure = true.sd() <= 1e-3 * abs(true.mean())
    figures = distance, math.nan if is_sure else distance / true.sd(), learned.mean() - true.mean()
    figures_of_truth = true.mean(), true.sd(), true.cvar(0.1)
    return dict(zip(COLUMNS, (*figures, learned.sd() - true.sd(), *figures_of_truth), strict=True))


def show(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{round(value, 3) + 0.0:.4g}"


@dataclass
class Fidelity:
    """Compare learned return distributions with the truth: fidelity.md, its pictures, and fidelity.csv."""

    folder: tyro.conf.Positional[Path]  # a run, or a sweep
    episodes: int = 200  # Monte Carlo episodes, for an environment with no table of transitions
    out: Path | None = None  # where the files go (default: the folder)
    pool_versions: bool = False  # pool runs that were made by different versions of a script

    def main(self) -> int:
        if self.episodes < 1:
            raise UserError(f"--episodes must be at least 1, not {self.episodes}")
        records = read_sweep(self.folder)[0]
        folders = [record.folder for record in records if record.status == "complete" and record.folder]
        if not folders:
            raise UserError(f"{self.folder} holds no complete run with its network")
        comparisons = {
            folder: compare_with_truth(Agent(Path(folder)), self.episodes)
            for folder in tqdm(folders, unit="run", disable=None)
        }
        out = self.out or self.folder
        out.mkdir(parents=True, exist_ok=True)
        groups = make_groups(records, self.pool_versions)
        page = ["# Fidelity", METHOD]
        for env_id in dict.fromkeys(group.env_id for group in groups):
            members = [group for group in groups if group.env_id == env_id]
            page += [f"## {escape(env_id)}", median_table(members, comparisons)]
            print(f"\n{env_id}\n{page[-1]}")
            if first_seeds := {
                group.label: comparisons[group.complete[0].folder] for group in members if group.complete
            }:
                picture = f"fidelity-{safe_name(env_id)}.png"
                plot(out / picture, env_id, first_seeds)
                page.append(f"![Learned and true distributions]({picture})")
        write_page(out / "fidelity.md", page)
        write_runs(out / "fidelity.csv", groups, comparisons)
        print(f"\nReport: {out / 'fidelity.md'}")
        return 0


def median_table(groups: list[Group], comparisons: dict[str, Comparison]) -> str:
    rows = []
    for group in groups:
        figures = [list(measure(comparisons[record.folder]).values()) for record in group.complete]
        medians = np.median(figures, axis=0) if figures else [math.nan] * len(COLUMNS)
        rows.append([group.label, f"{len(figures)} of {len(group.records)}", *map(show, medians)])
    return table(["variant", "seeds", *COLUMNS.values()], rows)


def write_runs(path: Path, groups: list[Group], comparisons: dict[str, Comparison]) -> None:
    rows = []
    for group in groups:
        for record in group.complete:
            comparison = comparisons[record.folder]
            run = [group.env_id, group.label, record.seed, record.version, record.commit, comparison.method]
            rows.append([*run, *(round(figure, 4) for figure in measure(comparison).values())])
    write_csv(path, ["env_id", "variant", "seed", "script_version", "commit", "truth_from", *COLUMNS], rows)


def plot(path: Path, env_id: str, comparisons: dict[str, Comparison]) -> None:
    figure = Figure(figsize=(1 + 3 * len(comparisons), 3.3), layout="constrained")
    panels = figure.subplots(1, len(comparisons), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (label, (learned, true, _)) in zip(panels, comparisons.items(), strict=True):
        draw_cdf(axes, true, color="black", label="true")
        draw_cdf(axes, learned, color="C1", label="learned")
        axes.set(title=label, xlabel="discounted return")
    panels[0].set_ylabel("cumulative probability")
    panels[0].legend(frameon=False)
    figure.suptitle(env_id)
    figure.savefig(path)
