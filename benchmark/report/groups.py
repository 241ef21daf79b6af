"""Sort runs into groups that differ only in their seed. Nothing else may be pooled."""

import json
from collections import defaultdict
from dataclasses import dataclass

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
        """One for each seed. A seed that was run twice counts once, since it is no new evidence."""
        return np.array(list({record.seed: record.score for record in self.complete}.values()))


def make_groups(records: list[Record], pool_versions: bool) -> list[Group]:
    by_name: dict[tuple[str, str], list[Record]] = defaultdict(list)
    versions: dict[str, set[str]] = defaultdict(set)
    for record in records:
        by_name[record.env_id, record.variant].append(record)
        if record.config:
            versions[record.variant].add(record.version)
    groups = []
    for (env_id, variant), members in by_name.items():
        # Versions are told apart across environments too, or an aggregate would pool them.
        show_version = len(versions[variant]) > 1 and not pool_versions
        by_label: dict[str, list[Record]] = defaultdict(list)
        for record in members:
            by_label[variant + distinction(record, members, show_version)].append(record)
        groups += [Group(env_id, label, pooled) for label, pooled in by_label.items()]
    return groups


def distinction(record: Record, namesakes: list[Record], show_version: bool) -> str:
    """What sets a run apart from others of its name: " (gamma=0.9)", or nothing."""
    started = [other for other in namesakes if other.config]
    if not record.config:  # it belongs with the runs that were given the same flags
        twins = [other for other in started if other.flags == record.flags]
        if not twins:
            return f" ({' '.join(record.flags) or 'no flags'})" if started else ""
        record = twins[-1]
    names = sorted({name for other in started for name in other.settings})
    varying = [name for name in names if len({json.dumps(other.settings.get(name)) for other in started}) > 1]
    parts = [f"{name}={record.settings.get(name)}" for name in varying]
    if show_version:
        parts.append(f"version {record.version}")
    return f" ({', '.join(parts)})" if parts else ""
