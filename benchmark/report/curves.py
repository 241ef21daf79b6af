"""A report's pictures."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import benchmark.pictures  # noqa: F401 (sets the style)
from benchmark.report.groups import Group
from benchmark.report.stats import Estimate


def draw_band(axes: Axes, curves: list[np.ndarray], color: str) -> None:
    """The median over seeds, and their middle half, wherever every seed has data. Each curve is [points, 2]."""
    curves = [curve for curve in curves if len(curve)]
    if not curves:
        return
    x = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    start, end = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
    x = x[(start <= x) & (x <= end)] if start <= end else np.median(x, keepdims=True)
    low, median, high = np.percentile([np.interp(x, *curve.T) for curve in curves], [25, 50, 75], axis=0)
    axes.plot(x, median, color=color, marker="o" if len(x) == 1 else None)
    axes.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)


def plot_curves(path: Path, groups: list[Group], colors: dict[str, str], solved: float | None) -> None:
    figure = Figure(figsize=(13, 4), layout="constrained")
    by_step, by_time, training = figure.subplots(1, 3, sharey=True)
    for group in groups:
        evaluations = [np.array(record.evaluations) for record in group.complete]
        draw_band(by_step, [curve[:, [0, 2]] for curve in evaluations], colors[group.label])
        draw_band(by_time, [curve[:, [1, 2]] for curve in evaluations], colors[group.label])
        draw_band(training, [np.array(record.training) for record in group.complete], colors[group.label])
    figure.legend(by_step.get_lines(), [group.label for group in groups], loc="outside right center", frameon=False)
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
    figure.suptitle(groups[0].env_id)
    figure.savefig(path)


def plot_aggregate(path: Path, estimates: dict[str, Estimate], colors: dict[str, str]) -> None:
    figure = Figure(figsize=(7, 1 + 0.4 * len(estimates)), layout="constrained")
    axes = figure.subplots()
    for row, (label, (value, interval)) in enumerate(estimates.items()):
        axes.plot(value, row, "o", color=colors[label])
        if interval:
            axes.hlines(row, *interval, color=colors[label], linewidth=3, alpha=0.5)
    axes.set_yticks(range(len(estimates)), list(estimates))
    axes.set(xlabel="interquartile mean score (0 is random play, 1 is solved)", ylim=(len(estimates) - 0.5, -0.5))
    figure.savefig(path)
