"""What the page and the picture both draw: numbered frames, sorted stacks, and the words above them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from dotnet_bpf.analysis.async_frames import CONTINUATION, CONTINUATION_NOTE, readable
from dotnet_bpf.model import Frame, Profile, Unit
from dotnet_bpf.report import summary
from dotnet_bpf.report.labels import frame_label
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal import difference


class Row(NamedTuple):
    path: tuple[int, ...]  # indexes of frames, root first
    weights: list[int]  # one, or in a difference two: after and before


class Graph(NamedTuple):
    title: str
    facts: list[str]
    caveats: list[str]
    hints: list[str]
    unit: Unit
    compared: bool
    frames: list[Frame]  # one for each label, in the labels' order
    rows: list[Row]  # sorted, so the stacks under any frame are neighbours


def profile_graph(profile: Profile, style: Style) -> Graph:
    words = summary.title(profile.recording), [summary.facts(profile)], summary.caveats(profile)
    return _graph(*words, [profile], style)


def difference_graph(before: Profile, after: Profile, style: Style) -> Graph:
    words = difference.title(before, after), difference.facts(before, after), difference.caveats(before, after)
    return _graph(*words, [after, before], style)


def _graph(title: str, facts: list[str], caveats: list[str], profiles: Sequence[Profile], style: Style) -> Graph:
    sides = [readable(profile, style.plumbing).stacks for profile in profiles]
    compared = len(sides) > 1
    # Lines move from one build to the next, so a difference leaves them out.
    every_frame = dict.fromkeys(chain.from_iterable(chain.from_iterable(sides)))
    shown = {frame: frame._replace(line=0) if compared else frame for frame in every_frame}
    labels = {frame: frame_label(shown[frame]) for frame in shown}
    by_label = dict(sorted({label: shown[frame] for frame, label in labels.items()}.items()))
    numbers = {label: number for number, label in enumerate(by_label)}
    number_of = {frame: numbers[label] for frame, label in labels.items()}.__getitem__
    rows: dict[tuple[int, ...], list[int]] = {}
    for side, stacks in enumerate(sides):
        for stack, weight in stacks.items():
            if weight:
                rows.setdefault(tuple(map(number_of, reversed(stack))), [0] * len(sides))[side] += weight
    hints = [CONTINUATION_NOTE] if CONTINUATION in labels else []
    unit, frames = profiles[0].recording.unit, list(by_label.values())
    return Graph(title, facts, caveats, hints, unit, compared, frames, [Row(*row) for row in sorted(rows.items())])
