"""The labels that the page can filter by, and each event's weights split by them and by time."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from dotnet_bpf.model import Labels
from dotnet_bpf.report.flamegraph.graph import Graph
from dotnet_bpf.report.flamegraph.packing import pack
from dotnet_bpf.report.text import printable


class Filter(NamedTuple):
    """A menu of the page."""

    value: Callable[[Labels], str]  # empty if it was not recorded
    group: Callable[[Labels], str] = lambda _: ""  # values that share one can also be chosen together


def _named(name: str, kind: str, number: int) -> str:
    return f"{name} ({kind} {number})".lstrip() if number else name


# A new label needs only a line here. The key is its name in the page and in the URL.
FILTERS = {
    "process": Filter(lambda labels: _named(labels.process, "pid", labels.pid), lambda labels: labels.process),
    "thread": Filter(lambda labels: _named(labels.thread, "tid", labels.tid), lambda labels: labels.thread),
    "route": Filter(lambda labels: labels.route),
    "holder": Filter(lambda labels: labels.holder),
    "state": Filter(lambda labels: labels.state),
}


class LabelSets:
    """Numbers the combinations of labels, apart from the time, that a page's events have."""

    def __init__(self) -> None:
        self._numbers: dict[Labels, int] = {}

    def encode(self, graph: Graph, slice_ms: int) -> str:
        """The weights by labels, as packed numbers, in the order of time.

        For each set of labels and slice: the set's number, how many slices it comes after the one before, how many
        stacks follow, and each stack's row and weight.
        """
        parts, previous = [], 0
        for labels in sorted(graph.by_labels, key=attrgetter("time_ms")):
            cells: list[int] = []
            for stack, weight in graph.by_labels[labels].items():
                if (row := graph.row_numbers.get(stack)) is not None:
                    cells += (row, weight)
            label_set = self._numbers.setdefault(labels._replace(time_ms=0), len(self._numbers))
            this = max(0, labels.time_ms) // slice_ms if slice_ms else 0
            parts.append(pack((label_set, this - previous, len(cells) // 2, *cells)))
            previous = this
        return "".join(parts)

    def filters(self) -> list[dict[str, object]]:
        """For each filter, the value and the group of each set that was encoded."""
        return [
            {
                "key": key,
                "values": [printable(each.value(labels)) for labels in self._numbers],
                "groups": [printable(each.group(labels)) for labels in self._numbers],
            }
            for key, each in FILTERS.items()
        ]
