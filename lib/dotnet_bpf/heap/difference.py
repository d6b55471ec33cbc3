"""What grew between two snapshots. Types are matched by name, so the two may be of different processes."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from dotnet_bpf.heap.analysis import Analysis
from dotnet_bpf.heap.rows import Change


class _Totals(NamedTuple):
    counts: Counter[str]
    sizes: Counter[str]
    path_sizes: Counter[tuple[str, ...]]  # each path ends in its type


def changes(before: Analysis, after: Analysis) -> list[Change]:
    """The types that differ, from the one that grew most to the one that shrank most."""
    old, new = _totals(before), _totals(after)
    grown = {path[-1]: path[:-1] for path, _ in reversed((new.path_sizes - old.path_sizes).most_common())}
    rows = []
    for name in old.counts.keys() | new.counts.keys():
        count, size = new.counts[name], new.sizes[name]
        if (count, size) != (old.counts[name], old.sizes[name]):
            rows.append(
                Change(name, count, size, count - old.counts[name], size - old.sizes[name], grown.get(name, ()))
            )
    return sorted(rows, key=lambda row: (-row.bytes_change, row.name))


def _totals(analysis: Analysis) -> _Totals:
    totals = _Totals(Counter(), Counter(), Counter())
    for name, group in analysis.groups():
        totals.counts[name] += group.count
        totals.sizes[name] += group.bytes
        totals.path_sizes[(*group.root_path, name)] += group.bytes
    return totals
