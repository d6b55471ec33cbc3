"""What the page and the picture both draw: numbered frames, sorted stacks, and the words above them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from dotnet_bpf.analysis.alignment import Row, aligned
from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.analysis.categories import Category, category
from dotnet_bpf.analysis.hot_spots import shutdown_waits
from dotnet_bpf.analysis.noise import Noise
from dotnet_bpf.model import Frame, Labels, Profile, Stack, Unit
from dotnet_bpf.report import summary
from dotnet_bpf.report.flamegraph.subjects import HEAP, Subject, drawn_label, heap_category, subject_of
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal import difference

_ALIGNED = (
    "To line up the paths, the graph leaves out library frames that only one run has there. --plumbing keeps them."
)


class Graph(NamedTuple):
    """One event's profile, or the difference of two profiles, ready to draw."""

    title: str
    facts: list[str]
    caveats: list[str]
    subject: Subject
    unit: Unit
    compared: bool
    frames: list[Frame]  # one for each label, in the labels' order
    categories: list[Category]  # by frame
    rows: list[Row]  # sorted, so the stacks under any frame are neighbours
    by_labels: dict[Labels, dict[Stack, int]]  # empty in a difference
    row_numbers: dict[Stack, int]  # for each stack of by_labels that is drawn
    shutdown_rows: set[int]  # those in which a main thread only waits for the program's end
    aligned_rows: list[Row] | None = None  # in a difference, what is drawn in place of `rows`, if that differs

    @property
    def notes(self) -> dict[str, str]:
        """By name, the explanations of those of its frames that need one."""
        present = {frame.name for frame in self.frames}
        return {name: note for name, note in self.subject.notes.items() if name in present}

    @property
    def legend(self) -> dict[Category, str]:
        present = set(self.categories)
        return {each: name for each, name in self.subject.legend.items() if each in present}


def profile_graph(profile: Profile, style: Style) -> Graph:
    words = summary.title(profile.recording), [summary.facts(profile)], summary.caveats(profile)
    if not profile.recording.slice_ms:
        return _graph(*words, [profile], style)
    # Folding a whole timeline would copy it. So each stack is folded once, under a label that tells which it was.
    stacks = [stack for stack, weight in profile.stacks.items() if weight]
    numbered = {Labels(tid=number): {stack: 1} for number, stack in enumerate(stacks)}
    graph = _graph(*words, [replace(profile, by_labels=numbered)], style)
    row_numbers = {stacks[labels.tid]: graph.row_numbers[folded] for labels, (folded,) in graph.by_labels.items()}
    return graph._replace(by_labels=profile.by_labels, row_numbers=row_numbers)


def difference_graph(before: Profile, after: Profile, style: Style) -> Graph:
    words = difference.title(before, after), difference.facts(before, after), difference.caveats(before, after)
    graph = _graph(*words, [replace(side, by_labels={}) for side in (after, before)], style)
    if style.plumbing or graph.subject is HEAP:
        return graph
    rows = aligned(graph.rows, graph.frames, Noise.between(before, after))
    return graph if rows == graph.rows else graph._replace(aligned_rows=rows, caveats=[*graph.caveats, _ALIGNED])


def _graph(title: str, facts: list[str], caveats: list[str], profiles: Sequence[Profile], style: Style) -> Graph:
    sides = [readable(profile, style.plumbing) for profile in profiles]
    compared = len(sides) > 1
    frames, numbers = _number_frames(sides, in_detail=not compared)  # lines and inlining change between runs
    paths: dict[Stack, tuple[int, ...]] = {}
    weights: dict[tuple[int, ...], list[int]] = {}
    for side, profile in enumerate(sides):
        for stack, weight in profile.stacks.items():
            if weight:
                paths[stack] = path = tuple(map(numbers.__getitem__, reversed(stack)))
                weights.setdefault(path, [0] * len(sides))[side] += weight
    rows = [Row(*row) for row in sorted(weights.items())]
    row_of_path = {row.path: number for number, row in enumerate(rows)}
    row_numbers = {stack: row_of_path[path] for stack, path in paths.items()}
    recording = sides[0].recording
    subject = subject_of(recording)
    drawn = frames, _categories(subject, frames, rows), rows, sides[0].by_labels, row_numbers
    shutdown_rows = {row_numbers[stack] for side in sides for stack, weight in shutdown_waits(side).items() if weight}
    return Graph(title, facts, caveats, subject, recording.unit, compared, *drawn, shutdown_rows)


def _number_frames(profiles: Sequence[Profile], in_detail: bool) -> tuple[list[Frame], dict[Frame, int]]:
    """A frame for each label, and every frame's place among those."""
    every_frame = dict.fromkeys(chain.from_iterable(chain.from_iterable(profile.stacks for profile in profiles)))
    shown = {frame: frame if in_detail else frame._replace(line=0, inlined=False) for frame in every_frame}
    labels = {frame: drawn_label(shown[frame]) for frame in shown}
    by_label = dict(sorted({label: shown[frame] for frame, label in labels.items()}.items()))
    numbers = {label: number for number, label in enumerate(by_label)}
    return list(by_label.values()), {frame: numbers[label] for frame, label in labels.items()}


def _categories(subject: Subject, frames: list[Frame], rows: list[Row]) -> list[Category]:
    if subject is not HEAP:
        return list(map(category, frames))
    roots = {row.path[0] for row in rows if row.path}
    return [heap_category(frame, number in roots) for number, frame in enumerate(frames)]
