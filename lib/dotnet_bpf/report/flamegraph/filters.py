"""The labels that the page can filter by, and each event's weights split by them and by time."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from dotnet_bpf.model import Labels
from dotnet_bpf.report.flamegraph.graph import Graph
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
    "state": Filter(lambda labels: labels.state),
}


class LabelSets:
    """Numbers the combinations of labels, apart from the time, that a page's events have."""

    def __init__(self) -> None:
        self._numbers: dict[Labels, int] = {}

    def encode(self, graph: Graph, slice_ms: int) -> list[int]:
        """For each set of labels and slice: their numbers, how many stacks follow, and each stack's row and weight."""
        numbers: list[int] = []
        for labels, stacks in graph.by_labels.items():
            cells = [n for stack, weight in stacks.items() if weight for n in (graph.row_numbers[stack], weight)]
            label_set = self._numbers.setdefault(labels._replace(time_ms=0), len(self._numbers))
            numbers += (label_set, max(0, labels.time_ms) // slice_ms if slice_ms else 0, len(cells) // 2, *cells)
        return numbers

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
