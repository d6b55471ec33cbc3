"""A profile as Pyroscope's series: one for each process."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from dotnet_bpf.analysis.grouping import root_names, without_roots
from dotnet_bpf.model import Labels, Profile, Stack

Pairs = tuple[tuple[str, str], ...]  # labels, as keys and values

# These fields of Labels name a series. Any other goes on the samples, where a value may hold braces, as a route does.
_OF_PROCESS = ("process", "pid", "container", "pod", "runtime", "namespace", "pod_name")
_NOT_SENT = ("tid", "time_ms")  # the server keeps a series for each value of a label


class Series(NamedTuple):
    labels: dict[str, str]
    weights: Counter[tuple[Stack, Pairs]]


def split_by_process(profile: Profile, left_out: Collection[str] = ()) -> list[Series]:
    """The root frames that name a process or a thread are dropped, so that a service's stacks add up over a fleet."""
    recording = profile.recording
    series: defaultdict[Pairs, Counter[tuple[Stack, Pairs]]] = defaultdict(Counter)
    for labels, stacks in (profile.by_labels or {Labels(): profile.stacks}).items():
        if not labels.process:
            labels = labels._replace(process=recording.process, pid=labels.pid or recording.pid)
        roots = root_names(labels)
        sent = {key: str(value) for key, value in labels._asdict().items() if value and key not in _NOT_SENT}
        pairs = [(key, value) for key, value in sent.items() if key not in left_out or key == "process"]
        own = tuple(pair for pair in pairs if pair[0] not in _OF_PROCESS)
        weights = series[tuple(pair for pair in pairs if pair[0] in _OF_PROCESS)]
        for stack, weight in stacks.items():
            weights[without_roots(stack, roots), own] += weight
    return [Series(dict(labels), +weights) for labels, weights in series.items() if weights.total()]
