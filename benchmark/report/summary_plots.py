"""Pictures of scores over all environments. `axis` says what 0 and 1 stand for."""

from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmark.pictures import wrap
from benchmark.report.stats import Estimate

Scores = dict[str, list[np.ndarray]]  # by agent, the runs of each environment

Cost = tuple[dict[str, float], Estimate]  # the hours on each kind of hardware, and the score


def plot_means(path: Path, estimates: dict[str, Estimate], colors: dict[str, str], axis: str) -> None:
    labels = [wrap(label, 32) for label in estimates]
    row_height = 0.2 + 0.2 * max(1 + label.count("\n") for label in labels)
    figure = Figure(figsize=(8, min(1 + row_height * len(estimates), 200)), layout="constrained")
    axes = figure.subplots()
    for row, (label, (value, interval)) in enumerate(estimates.items()):
        axes.plot(value, row, "o", color=colors[label])
        if interval:
            axes.hlines(row, *interval, color=colors[label], linewidth=3, alpha=0.5)
    axes.set_yticks(range(len(estimates)), labels)
    axes.set(xlabel=f"mean score ({axis})", ylim=(len(estimates) - 0.5, -0.5))
    figure.savefig(path)


def share_above(scores_by_env: list[np.ndarray], levels: np.ndarray) -> np.ndarray:
    """A performance profile (Agarwal et al., 2021). Each environment counts equally."""
    return np.mean([(scores[:, None] > levels).mean(0) for scores in scores_by_env], axis=0)


def plot_profile(path: Path, ours: Scores, published: Scores, colors: dict[str, str], axis: str) -> None:
    """Of more than ten variants, the ten best."""
    levels = np.linspace(0, 2, 401)
    profiles = {label: share_above(scores, levels) for label, scores in ours.items()}
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    labels = sorted(profiles, key=lambda label: -profiles[label].mean())[:10]
    for place, label in enumerate(labels):
        axes.plot(levels, profiles[label], color=colors[label] if len(colors) <= 10 else f"C{place}")
    for scores, dashes in zip(published.values(), cycle([":", "-.", "--"])):
        axes.plot(levels, share_above(scores, levels), color="grey", linestyle=dashes, linewidth=1)
    labels += [f"{name} (published means)" for name in published]
    figure.legend(axes.get_lines(), [wrap(label, 32) for label in labels], loc="outside right center", frameon=False)
    axes.set(xlabel=f"score ({axis})", ylabel="share of runs above it", xlim=(0, 2), ylim=(0, 1.02))
    figure.savefig(path)


def plot_cost(path: Path, ours: dict[str, Cost], published: dict[str, Any], colors: dict[str, str], axis: str) -> None:
    """Each of ours is drawn at its hours on its first hardware. A published agent whose hours are unknown is a line."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    beside: dict[str, Any] = dict(xytext=(8, 0), textcoords="offset points", va="center")
    for label, (hours_on, (value, interval)) in ours.items():
        hardware, hours = next(iter(hours_on.items()))
        axes.plot(hours, value, "o", color=colors[label], markersize=9)
        axes.annotate(wrap(f"{label}, on {hardware}", 32), (hours, value), color=colors[label], **beside)
        if interval:
            axes.vlines(hours, *interval, color=colors[label])
    for name, agent in published.items():
        value = agent["interquartile_mean"]
        if "hours" in agent:
            axes.plot(agent["hours"], value, "s", color="0.3")
            axes.annotate(wrap(f"{name}, on {agent['hardware']}", 32), (agent["hours"], value), **beside)
        else:
            axes.axhline(value, color="0.7", linestyle=":", zorder=0)
            axes.text(1.01, value, wrap(name, 16), transform=axes.get_yaxis_transform(), va="center", color="0.4")
    axes.set(xscale="log", xlabel="hours to train on one environment", ylabel=f"interquartile mean\n({axis})")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlim(axes.get_xlim()[0] / 1.5, 6 * axes.get_xlim()[1])  # room for the names
    axes.set_ylim(min(0, axes.get_ylim()[0]))
    figure.savefig(path)
