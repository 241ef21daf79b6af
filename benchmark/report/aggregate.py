"""The part of a report that sums up all environments, beside any published agents."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.report import stats
from benchmark.report.groups import Group, scores_by_label
from benchmark.report.summary_plots import plot_cost, plot_means, plot_profile
from benchmark.saved.folder import Marks, Yardstick
from benchmark.text import escape, figure, interval, table

Scaled = dict[str, dict[str, np.ndarray]]  # by agent and then by environment, the runs' scores from 0 to 1
LIKE_WITH_LIKE = (
    "Published scores are means over runs, so compare them with the column for environments' means. That is usually "
    "higher than the interquartile mean over runs, which is quoted only for the whole suite."
)


def aggregate(folder: Path, groups: list[Group], marks: Marks, yardstick: Yardstick, colors: dict) -> list[str]:
    env_ids = [env_id for env_id in dict.fromkeys(group.env_id for group in groups) if env_id in marks]
    if not env_ids:
        return ["There is no aggregate score, since no suite has set the marks `random` and `solved`."]
    summary = Summary(groups, marks, yardstick)
    page = ["## Across environments"]
    page.append(f"Scores on {escape(', '.join(env_ids))}, from 0 (random play) to 1 ({yardstick.top}).")
    page += [summary.table(env_ids), *[LIKE_WITH_LIKE] * bool(summary.theirs)]
    page += summary.pictures(folder, env_ids, colors)
    untouched = [env_id for env_id in env_ids if env_id not in yardstick.tuned_on]
    if not untouched:
        page.append("**The settings were chosen on these environments**, so expect lower scores on others.")
    elif untouched != env_ids:
        tuned_on = escape(", ".join(env_id for env_id in env_ids if env_id not in untouched))
        page += ["### Untouched environments", f"Without {tuned_on}, on which the settings were chosen."]
        page.append(summary.table(untouched))
    if summary.theirs:
        page += ["### Mean scores", summary.each_environment(env_ids)]
    return page


class Summary:
    def __init__(self, groups: list[Group], marks: Marks, yardstick: Yardstick) -> None:
        self.groups = groups
        self.marks = marks
        self.yardstick = yardstick
        self.ours = self.scale(scores_by_label(groups))
        self.theirs = self.scale({name: agent["scores"] for name, agent in yardstick.published.items()})

    def scale(self, scores: dict[str, dict[str, Any]]) -> Scaled:
        return {
            name: {
                env_id: (np.atleast_1d(own[env_id]) - random) / (top - random)
                for env_id, (random, top) in self.marks.items()
                if env_id in own
            }
            for name, own in scores.items()
        }

    def table(self, env_ids: list[str]) -> str:
        header = ["variant", "mean", "interquartile mean", "median of the environments' means", "runs at 1 or more"]
        rows = []
        for label, scores in self.ours.items():
            if missing := [env_id for env_id in env_ids if env_id not in scores]:
                rows.append([label, f"none: no result on {', '.join(missing)}"])
            else:
                rows.append(self.our_row(label, env_ids))
        if self.theirs:
            header += ["interquartile mean of the environments' means", "cost of a run"]
            rows += filter(None, (self.their_row(name, env_ids) for name in self.theirs))
        return table(header, [(row + [""] * len(header))[: len(header)] for row in rows])

    def our_row(self, label: str, env_ids: list[str]) -> list[str]:
        scaled = [self.ours[label][env_id] for env_id in env_ids]
        runs = np.concatenate(scaled)
        _, median, middle = of_means(scaled)
        row = [label, interval(*stats.mean(*scaled)), interval(*stats.interquartile_mean(*scaled)), median]
        costs = [f"{60 * hours:.1f} minutes on {hardware}" for hardware, hours in self.hours(label).items()]
        return [*row, f"{(runs >= 1).sum()} of {len(runs)}", middle, "; ".join(costs)]

    def their_row(self, name: str, env_ids: list[str]) -> list[str]:
        agent = self.yardstick.published[name]
        is_quoted = "interquartile_mean" in agent and set(env_ids) == set(self.marks)
        scaled = on_all(self.theirs, env_ids).get(name)
        if not (is_quoted or scaled):
            return []
        mean, median, middle = of_means(scaled) if scaled else ("", "", "")
        over_runs = f"{agent['interquartile_mean']:g}" if is_quoted else ""
        cost = f"{agent['hours']:g} hours on {agent['hardware']}" if "hours" in agent else ""
        return [f"{name} (published)", mean, over_runs, median, "", middle, cost]

    def hours(self, label: str) -> dict[str, float]:
        """Of training, in the median run on each kind of hardware. That of the first run comes first."""
        seconds = defaultdict(list)
        for record in (record for group in self.groups if group.label == label for record in group.complete):
            seconds[record.hardware].append(record.seconds)
        return {hardware: float(np.median(each)) / 3600 for hardware, each in seconds.items()}

    def each_environment(self, env_ids: list[str]) -> str:
        """In the environments' own units."""
        agents = {name: scores for name, scores in (self.ours | self.theirs).items() if scores}
        rows = []
        for env_id in env_ids:
            random, top = self.marks[env_id]
            means = [scores[env_id].mean() if env_id in scores else np.nan for scores in agents.values()]
            rows.append([env_id, *(figure(random + share * (top - random)) for share in [*means, 0, 1])])
        return table(["environment", *agents, "random", self.yardstick.top], rows)

    def pictures(self, folder: Path, env_ids: list[str], colors: dict[str, str]) -> list[str]:
        if not (ours := on_all(self.ours, env_ids)):
            return []
        axis = f"0 is random play, 1 is {self.yardstick.top}"
        means = {label: stats.mean(*scaled) for label, scaled in ours.items()}
        plot_means(folder / "aggregate.png", means, colors, axis)
        plot_profile(folder / "profile.png", ours, on_all(self.theirs, env_ids), colors, axis)
        page = ["![Mean scores](aggregate.png)", "![The share of runs above each score](profile.png)"]
        quoted = {name: agent for name, agent in self.yardstick.published.items() if "interquartile_mean" in agent}
        if quoted and set(env_ids) == set(self.marks):
            points = {label: (self.hours(label), stats.interquartile_mean(*scaled)) for label, scaled in ours.items()}
            plot_cost(folder / "cost.png", points, quoted, colors, axis)
            page.append("![Score against the time to train](cost.png)")
        return page


def on_all(scores: Scaled, env_ids: list[str]) -> dict[str, list[np.ndarray]]:
    """The agents that have a score on each of these environments."""
    return {name: [own[env_id] for env_id in env_ids] for name, own in scores.items() if set(env_ids) <= set(own)}


def of_means(scaled: list[np.ndarray]) -> tuple[str, str, str]:
    """The mean, median and interquartile mean of the environments' means."""
    means = np.array([scores.mean() for scores in scaled])
    return figure(means.mean()), figure(float(np.median(means))), figure(stats.interquartile_mean(means).value)
