"""What a paper needs of a report: curves.pdf and scores.tex."""

import math
import re
from collections import defaultdict
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from benchmark.pictures import wrap
from benchmark.report import stats
from benchmark.report.curves import draw_band
from benchmark.report.groups import Group
from benchmark.saved.folder import Marks
from benchmark.text import figure, require_ours

SIGNATURE = "% Written by python -m benchmark, which will write it again. It needs \\usepackage{booktabs}."
COLUMN_INCHES = 3.25
STYLE: Any = {"font.size": 7, "axes.titlesize": 7, "lines.linewidth": 1, "axes.linewidth": 0.5, "pdf.fonttype": 42}
STYLE |= {"lines.markersize": 3.5, "lines.markerfacecolor": "white", "lines.markeredgewidth": 0.6}
COLORS = ["#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#666666", "#882255", "#999933"]
MARKERS = "os^vDxP*<+"  # with the dashes, they tell the curves apart in grey
DASHES = ["-", "--", "-."]
TEX_NAMES = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"}
TEX_NAMES |= {"|": "textbar"}


def write_for_paper(folder: Path, groups: list[Group], marks: Marks) -> None:
    tasks, with_curves = defaultdict(list), defaultdict(list)
    for group in (group for group in groups if group.complete):
        tasks[group.env_id].append(group)
        if any(record.evaluations for record in group.complete):
            with_curves[group.env_id].append(group)
    given = {env_id: random for env_id, (random, _) in marks.items()}
    if tasks:
        write_scores(folder / "scores.tex", tasks, given)
    if with_curves:
        write_curves(folder / "curves.pdf", with_curves, given)


def random_score(groups: list[Group], given: dict[str, float]) -> float | None:
    """The suite's, or else the measured one, if the runs agree on the task."""
    measured = {record.random for group in groups for record in group.complete} - {None}
    return given.get(groups[0].env_id, measured.pop() if len(measured) == 1 else None)


def best_labels(tasks: dict[str, list[Group]]) -> list[str]:
    """As many as there are styles, by their mean rank, and in the report's order."""
    ranks: dict[str, list[float]] = {group.label: [] for groups in tasks.values() for group in groups}
    for groups in tasks.values():
        for rank, group in enumerate(sorted(groups, key=lambda group: -group.scores.mean())):
            ranks[group.label].append(rank / len(groups))
    best = sorted(ranks, key=lambda label: np.mean(ranks[label]))[: len(COLORS)]
    return [label for label in ranks if label in best]


def write_curves(path: Path, tasks: dict[str, list[Group]], given: dict[str, float]) -> None:
    """Each task's evaluations against steps: the median over seeds, and the middle half."""
    labels = best_labels(tasks)
    looks = zip(COLORS, MARKERS, cycle(DASHES))
    styles: list[dict[str, Any]]
    styles = [dict(color=color, marker=marker, linestyle=dashes) for color, marker, dashes in looks]
    style_of = dict(zip(labels, styles, strict=False))
    names = [wrap(label, 22) for label in [*labels, "random policy"]]
    legend_inches = 0.15 * math.ceil(len(names) / 2) * max(1 + name.count("\n") for name in names)
    columns = 1 if len(tasks) <= 5 else 2
    rows = math.ceil(len(tasks) / columns)
    with matplotlib.rc_context(STYLE):
        picture = Figure(figsize=(COLUMN_INCHES, rows * (1.8 - 0.25 * columns) + legend_inches), layout="constrained")
        for place, (env_id, groups) in enumerate(tasks.items(), 1):
            axes = picture.add_subplot(rows, columns, place)
            for group in (group for group in groups if group.label in style_of):
                curves = [np.reshape(record.evaluations, (-1, 3))[:, [0, 0, 2]] for record in group.complete]
                every = max(1, len(curves[0]) // 5)
                draw_band(
                    axes, curves, 0.06, **style_of[group.label], markevery=(labels.index(group.label) % every, every)
                )
            if (random := random_score(groups, given)) is not None:
                axes.axhline(random, color="0.4", linestyle=":")
            axes.set(title=wrap(env_id, 56 // columns), xlabel="steps", ylabel="return" * ((place - 1) % columns == 0))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.xaxis.set_major_locator(MaxNLocator(6 // columns))
        handles = [*(Line2D([], [], **style) for style in style_of.values()), Line2D([], [], c="0.4", ls=":")]
        picture.legend(handles, names, loc="outside lower center", ncols=2, frameon=False, handlelength=3.5)
        picture.savefig(path, metadata={"CreationDate": None})


def tex(text: str) -> str:
    """The empty groups keep -- from becoming a dash, and a leading [ from being read as an option."""
    escaped = re.sub(
        r"[\\~^<>|&%$#_{}]", lambda m: f"\\{TEX_NAMES[m[0]]}{{}}" if m[0] in TEX_NAMES else f"\\{m[0]}", text
    )
    return re.sub(r"^(?=[\[*])|(?<=-)(?=-)", "{}", " ".join(escaped.split()))


def tex_score(group: Group | None) -> str:
    if group is None:
        return "--"
    value, ends = stats.mean(group.scores)
    margin = rf" \pm {figure(ends[1] - value, value)}" if ends else ""
    return f"${figure(value, ends[1] - value if ends else 0)}{margin}$"


def write_scores(path: Path, tasks: dict[str, list[Group]], given: dict[str, float]) -> None:
    """The longer of the two lists, variants or tasks, goes down the page."""
    labels = list(dict.fromkeys(group.label for groups in tasks.values() for group in groups))
    grid = [["", *map(tex, labels), "random policy"]]
    for env_id, groups in tasks.items():
        by_label, random = {group.label: group for group in groups}, random_score(groups, given)
        scores = [tex_score(by_label.get(label)) for label in labels]
        grid.append([tex(env_id), *scores, "--" if random is None else f"${figure(random)}$"])
    if len(labels) >= len(tasks):
        grid = [list(column) for column in zip(*grid, strict=True)]
    header, *rows = (" & ".join(cells) + r" \\" for cells in grid)
    lines = [SIGNATURE, "% Mean final scores over seeds, with the half-width of the 95% t interval."]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}", r"\toprule", header, r"\midrule", *rows]
    require_ours(path, SIGNATURE)
    path.write_text("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]), encoding="utf-8")
