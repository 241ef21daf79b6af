"""Sort runs into groups that differ only in their seed. Nothing else may be pooled."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmark.report.records import Record


@dataclass
class Group:
    env_id: str
    label: str
    records: list[Record]

    @property
    def complete(self) -> list[Record]:
        return [record for record in self.records if record.status == "complete"]

    @property
    def scores(self) -> np.ndarray:
        return self.by_seed(lambda record: record.score)

    def by_seed(self, measure: Callable[[Record], float]) -> np.ndarray:
        """The runs of a seed that was run twice are averaged, since the second is no new evidence."""
        figures = defaultdict(list)
        for record in self.complete:
            figures[record.seed].append(measure(record))
        return np.array([np.mean(repeats) for repeats in figures.values()])


def scores_by_label(groups: list[Group]) -> dict[str, dict[str, np.ndarray]]:
    scores: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for group in groups:
        if group.complete:
            scores[group.label][group.env_id] = group.scores
    return scores


def varying(settings: Iterable[dict[str, Any]]) -> list[str]:
    """The names that take more than one value, among the settings that have them."""
    values = defaultdict(set)
    for each in settings:
        for name, value in each.items():
            values[name].add(json.dumps(value))
    return sorted(name for name in values if len(values[name]) > 1)


def make_groups(records: list[Record], pool_versions: bool) -> list[Group]:
    by_name: dict[tuple[str, str], list[Record]] = defaultdict(list)
    versions: dict[str, set[str]] = defaultdict(set)
    env_versions: dict[str, set[str]] = defaultdict(set)
    for record in records:
        by_name[record.env_id, record.variant].append(record)
        if record.config and not pool_versions:
            # Versions are told apart across environments and variants too, or a comparison would pool them.
            versions[record.variant].add(record.version)
            env_versions[record.env_id].add(record.env_version)
    groups = []
    for (env_id, variant), members in by_name.items():
        by_label: dict[str, list[Record]] = defaultdict(list)
        marks = distinctions(members, len(versions[variant]) > 1, len(env_versions[env_id] - {""}) > 1)
        for record, mark in zip(members, marks, strict=True):
            by_label[f"{variant} ({mark})" if mark else variant].append(record)
        groups += [Group(env_id, label, pooled) for label, pooled in by_label.items()]
    return groups


def distinctions(namesakes: list[Record], show_version: bool, show_env_version: bool) -> list[str]:
    """What sets each run apart from the others of its name: "gamma=0.9", or nothing."""
    started = [record for record in namesakes if record.config]
    every_name = dict.fromkeys(name for record in started for name in record.settings)
    names = varying(every_name | record.settings for record in started)
    twins = {tuple(record.flags): record for record in started}  # a run that has not started goes with its flags

    def distinction(record: Record) -> str:
        if not (twin := record if record.config else twins.get(tuple(record.flags))):
            return (" ".join(record.flags) or "no flags") if started else ""
        parts = [f"{name}={twin.settings.get(name)}" for name in names] + [f"version {twin.version}"] * show_version
        return ", ".join(parts + [f"environment {twin.env_version or 'unknown'}"] * show_env_version)

    return list(map(distinction, namesakes))
