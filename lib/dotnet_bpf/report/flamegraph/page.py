"""The flame graph as one HTML file that needs no network."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path

from dotnet_bpf.analysis.alignment import Row
from dotnet_bpf.analysis.categories import Category
from dotnet_bpf.analysis.own_code import is_own, nearest_own
from dotnet_bpf.model import Frame, Profile
from dotnet_bpf.model.units import measure
from dotnet_bpf.report import summary
from dotnet_bpf.report.flamegraph.filters import LabelSets
from dotnet_bpf.report.flamegraph.graph import Graph, difference_graph, profile_graph
from dotnet_bpf.report.flamegraph.packing import pack
from dotnet_bpf.report.flamegraph.subjects import HEAP, short_labels
from dotnet_bpf.report.labels import source_place
from dotnet_bpf.report.style import Style, Trigger
from dotnet_bpf.report.text import printable

_ASSETS = Path(__file__).with_name("assets")
# They become one script, in which each may use what those before it declare.
_SCRIPTS = (
    *(f"model/{name}.js" for name in ("tree", "boxes", "figures", "recording", "selection", "search", "view")),
    *(f"ui/{name}.js" for name in ("dom", "theme", "tip", "flames", "methods", "timeline", "filters")),
    *(f"{name}.js" for name in ("render", "actions", "main")),
)
_CATEGORIES = list(Category)


def write(profiles: Sequence[Profile], style: Style) -> bytes:
    """The page of one recording, which has a profile for each event."""
    # The events share a time axis, so it has the longest of their slices. A profile with no labels has no times.
    timed = all(each.recording.slice_ms and (each.by_labels or not each.total) for each in profiles)
    slice_ms = max(each.recording.slice_ms for each in profiles) if timed else 0
    label_sets = LabelSets()
    events = []
    for profile in profiles:
        graph = profile_graph(profile, style)
        split = {"cells": label_sets.encode(graph, slice_ms), "states": list(summary.weights_by_state(profile))}
        events.append(_json(_event(profile.recording.event, graph) | split))
    duration_ms = max(each.recording.duration_ns for each in profiles) // 10**6
    return _page(events, slice_ms, duration_ms, label_sets, style.trigger)


def write_difference(before: Profile, after: Profile, style: Style) -> bytes:
    event = _event(after.recording.event, difference_graph(before, after, style))
    return _page([_json(event)], 0, 0, LabelSets())


def _page(
    events: list[str], slice_ms: int, duration_ms: int, label_sets: LabelSets, trigger: Trigger | None = None
) -> bytes:
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    recording = {
        "sliceMs": slice_ms,
        "durationMs": duration_ms,
        "trigger": trigger and trigger._replace(label=printable(trigger.label))._asdict(),
        "filters": label_sets.filters(),
        "colours": [each.value for each in _CATEGORIES],
    }
    parts = {
        "style": _asset("page.css"),
        "script": script,
        "script_hash": _digest(script),  # the page's policy lets no other script run, and nothing load
        "recording": _json(recording),
        "events": ",".join(events),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], _asset("page.html")).encode()


def _json(data: object) -> str:
    """With no `<`, so that no name can end the element that holds it."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _digest(script: str) -> str:
    import base64
    import hashlib

    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _event(name: str, graph: Graph) -> dict[str, object]:
    return {
        "name": printable(name),
        "title": graph.title,
        "facts": graph.facts,
        "caveats": graph.caveats,
        "words": graph.subject.words._asdict(),
        "notes": list(graph.notes.items()),
        "legend": [(_CATEGORIES.index(each), text) for each, text in graph.legend.items()],
        "unit": graph.unit.value,
        "steps": measure(graph.unit).steps,
        "compared": graph.compared,
        "frames": [_frame(frame, category) for frame, category in zip(graph.frames, graph.categories, strict=True)],
        "stacks": pack(_encode(graph.rows)),
        "alignedStacks": pack(_encode(graph.aligned_rows or [])),
        **_own_code(graph),
    }


def _own_code(graph: Graph) -> dict[str, str]:
    """The application's frames, and for each row its nearest one plus 1, or else 0."""
    if graph.subject is HEAP:
        return {"own": pack(n for n, each in enumerate(graph.categories) if each is Category.APPLICATION)}
    nearest = []
    for number, (path, _) in enumerate(graph.rows):
        at = None if number in graph.shutdown_rows else nearest_own(tuple(map(graph.frames.__getitem__, path[::-1])))
        nearest.append(0 if at is None else path[-1 - at] + 1)
    own = {n for n, frame in enumerate(graph.frames) if is_own(frame)} | {each - 1 for each in nearest if each}
    return {"own": pack(sorted(own)), "nearest": pack(nearest)}


def _frame(frame: Frame, category: Category) -> tuple[object, ...]:
    texts = printable(frame.name), source_place(frame), printable(frame.module)
    return *texts, _CATEGORIES.index(category), int(frame.inlined), *short_labels(frame)


def _encode(rows: list[Row]) -> list[int]:
    """For each stack: how many frames it shares with the one before, how many follow, those frames, its weights."""
    numbers: list[int] = []
    previous: tuple[int, ...] = ()
    for path, weights in rows:
        shared = 0
        for mine, theirs in zip(path, previous, strict=False):
            if mine != theirs:
                break
            shared += 1
        numbers += (shared, len(path) - shared, *path[shared:], *weights)
        previous = path
    return numbers
