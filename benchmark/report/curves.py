"""A report's pictures."""

import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmark.pictures import wrap
from benchmark.report.groups import Group
from benchmark.report.stats import Estimate, mean


def draw_band(axes: Axes, curves: list[np.ndarray], shade: float = 0.15, **style: Any) -> None:
    """The median over seeds, and their middle half. Each curve's points are (step, x, y), and are matched by step."""
    curves = [curve for curve in curves if len(curve)]
    if not curves:
        return
    steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    start, end = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
    steps = steps[(start <= steps) & (steps <= end)] if start <= end else np.median(steps, keepdims=True)
    xs, ys = ([np.interp(steps, curve[:, 0], curve[:, column]) for curve in curves] for column in (1, 2))
    x, (low, median, high) = np.maximum.accumulate(np.median(xs, axis=0)), np.percentile(ys, [25, 50, 75], axis=0)
    style.setdefault("marker", "o" if len(x) == 1 else None)
    axes.plot(x, median, **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=shade, linewidth=0)


def plot_curves(
    path: Path, groups: list[Group], colors: dict[str, str], solved: float | None, random: float | None
) -> None:
    """Of more than ten groups, which is more than there are colours, the ten best."""
    title = groups[0].env_id + (": the ten best" if len(groups) > 10 else "")
    if len(groups) > 10:
        groups = sorted(groups, key=lambda group: -group.scores.mean())[:10]
    if len({colors[group.label] for group in groups}) < len(groups):
        colors = {group.label: f"C{i}" for i, group in enumerate(groups)}
    labels = {group.label: wrap(group.label, 32) for group in groups}
    height = max(4, 1 + 0.22 * sum(1 + label.count("\n") for label in labels.values()))
    figure = Figure(figsize=(13, height), layout="constrained")
    by_step, by_time, training = figure.subplots(1, 3, sharey=True)
    for group in groups:
        style: dict[str, Any] = {"color": colors[group.label], "label": labels[group.label]}
        evaluations = [np.reshape(record.evaluations, (-1, 3)) for record in group.complete]
        draw_band(by_step, [curve[:, [0, 0, 2]] for curve in evaluations], **style)
        draw_band(by_time, evaluations, **style)
        draw_band(training, [np.reshape(each.training, (-1, 2))[:, [0, 0, 1]] for each in group.complete], **style)
    if random is not None:
        for axes in (by_step, by_time, training):
            axes.axhline(random, color="grey", linestyle="--", linewidth=1, label="random policy")
    lines = by_step.get_lines()
    figure.legend(lines, [str(line.get_label()) for line in lines], loc="outside right center", frameon=False)
    by_step.set(title="Evaluation", xlabel="steps", ylabel="return")
    by_time.set(title="Evaluation", xlabel="seconds")
    smooth = groups[0].complete[0].smooth
    smoothing = f"\n(mean of {smooth:,} episodes)" if smooth else ""
    training.set(title=f"Training, with exploration{smoothing}", xlabel="steps")
    for axes in (by_step, training):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if solved is not None:
        for axes in (by_step, by_time, training):
            axes.axhline(solved, color="grey", linestyle=":")
    # Random play can score so far below a trained agent that the evaluations would shrink to a line.
    heights = np.concatenate([line.get_ydata() for line in by_step.get_lines()])
    if spread := np.ptp(heights):
        by_step.set_ylim(max(by_step.get_ylim()[0], heights.min() - 0.3 * spread), None)
        by_step.set_ylim(None, min(by_step.get_ylim()[1], heights.max() + 0.3 * spread))
    figure.suptitle(title)
    figure.savefig(path)


def plot_grid(path: Path, groups: list[Group]) -> None:
    """Score against each setting, with a line for each combination of the other settings."""
    names = list(dict.fromkeys(name for group in groups for name in group.complete[0].grid))
    columns, rows = min(len(names), 3), math.ceil(len(names) / 3)
    figure = Figure(figsize=(1 + 4.5 * columns, 5 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, name in zip(panels, names, strict=False):
        lines: dict[str, dict[str, Estimate]] = defaultdict(dict)
        for group in groups:
            if text := group.complete[0].grid.get(name):
                lines[group.label.replace(f" {name}={text}", "", 1)][text] = mean(group.scores)
        texts = sorted({text for line in lines.values() for text in line})
        with suppress(ValueError):
            texts = sorted(texts, key=float)
        for i, (label, line) in enumerate(sorted(lines.items())):
            places = [place for place, text in enumerate(texts) if text in line]
            values = [line[texts[place]].value for place in places]
            margins = [np.ptp(line[texts[place]].interval or 0) / 2 for place in places]
            shift = 0.15 * (i + 0.5 - len(lines) / 2) / len(lines)  # so that the intervals do not hide each other
            axes.errorbar(np.add(places, shift), values, margins, marker="o", elinewidth=1, label=wrap(label, 45))
        axes.set_xticks(range(len(texts)), [wrap(text, 50 // len(texts) + 4) for text in texts])
        axes.set(xlabel=name, ylabel="mean score")
        if len(lines) <= 10:
            axes.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    for axes in panels[len(names) :]:
        axes.set_axis_off()
    figure.suptitle(groups[0].env_id)
    figure.savefig(path)
