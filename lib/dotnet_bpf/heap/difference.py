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
    field_sizes: Counter[tuple[tuple[str, ...], tuple[str, ...]]]  # by such a path and its fields


def changes(before: Analysis, after: Analysis) -> list[Change]:
    """The types that differ, from the one that grew most to the one that shrank most."""
    old, new = _totals(before), _totals(after)
    grown = {path[-1]: path for path, _ in reversed((new.path_sizes - old.path_sizes).most_common())}
    # Which field grew is known only if both snapshots have fields.
    through = dict(key for key, _ in reversed((new.field_sizes - old.field_sizes).most_common()))
    through = through if before.snapshot.fields else {}
    rows = []
    for name in old.counts.keys() | new.counts.keys():
        count, size = new.counts[name], new.sizes[name]
        if (count, size) != (old.counts[name], old.sizes[name]):
            path, gains = grown.get(name, ()), (count - old.counts[name], size - old.sizes[name])
            rows.append(Change(name, count, size, *gains, path[:-1], through.get(path, ())))
    return sorted(rows, key=lambda row: (-row.bytes_change, row.name))


def _totals(analysis: Analysis) -> _Totals:
    totals = _Totals(Counter(), Counter(), Counter(), Counter())
    for name, group in analysis.groups():
        totals.counts[name] += group.count
        totals.sizes[name] += group.bytes
        totals.path_sizes[(*group.root_path, name)] += group.bytes
        if group.root_fields:
            totals.field_sizes[(*group.root_path, name), group.root_fields] += group.bytes
    return totals
