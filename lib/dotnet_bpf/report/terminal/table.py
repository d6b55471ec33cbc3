"""The terminal's report: the hottest methods, the top stacks and the histograms."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from itertools import chain, groupby
from operator import attrgetter

from dotnet_bpf.analysis.async_frames import CONTINUATION, CONTINUATION_NOTE, readable
from dotnet_bpf.analysis.categories import Category, category
from dotnet_bpf.model import Frame, FrameKind, Profile
from dotnet_bpf.model.units import amount, percent, quantity
from dotnet_bpf.report import summary
from dotnet_bpf.report.labels import frame_label
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.text import log2_histogram, printable, shorten

TOP_STACKS = 3
STACK_ROWS = 16
MIN_NAME_WIDTH = 24
# The title and the column of the events whose leaf is no method.
_LEAVES = {"alloc": ("Types allocated", "TYPE"), "exception": ("Types thrown", "TYPE"), "gc": ("Pauses", "KIND")}


def write(profile: Profile, style: Style) -> bytes:
    heading = [summary.title(profile.recording), summary.facts(profile), *summary.caveats(profile)]
    sections = ["\n".join(heading)]
    if profile.total:
        shown = readable(profile, style.plumbing)
        sections += [
            *_categories(shown),
            *_hottest_methods(shown, style),
            *_hottest_lines(shown, style),
            *_top_stacks(shown, style),
        ]
    sections += map(log2_histogram, profile.recording.histograms)
    return ("\n\n".join(sections) + "\n").encode()


def method_weights(profile: Profile) -> tuple[Counter[str], Counter[str]]:
    """Self and total weights by name. A method that recurses counts once in each stack."""
    own: Counter[str] = Counter()
    total: Counter[str] = Counter()
    name_of = attrgetter("name")
    for stack, weight in profile.stacks.items():
        if stack:
            own[stack[0].name] += weight
        for name in set(map(name_of, stack)):
            total[name] += weight
    return own, total


def notable_callers(*profiles: Profile) -> tuple[set[str], str]:
    """The names to rank by total, and what to call that order. Native code would fill it with how threads start."""
    frames = {frame for profile in profiles for frame in set(chain.from_iterable(profile.stacks))}
    code = {frame.name for frame in frames if frame.kind is not FrameKind.LABEL}
    managed = {frame.name for frame in frames if frame.kind in (FrameKind.JIT, FrameKind.READY_TO_RUN)}
    return (managed, "total (managed only)") if managed and managed != code else (code, "total")


def columns(title: str, headers: Sequence[str], rows: Sequence[Sequence[str]], style: Style) -> str:
    """Figures on the left and a name on the right, which is cut to fit the terminal."""
    from tabulate import tabulate

    if style.width:
        # tabulate pads a header by two, and puts two spaces between columns.
        used = sum(max(len(head) + 2, *(len(row[i]) for row in rows)) + 2 for i, head in enumerate(headers[:-1]))
        rows = [(*row[:-1], shorten(row[-1], max(MIN_NAME_WIDTH, style.width - used))) for row in rows]
    alignment = ["right"] * (len(headers) - 1) + ["left"]
    return f"{title}\n{tabulate(rows, headers, 'plain', colalign=alignment, disable_numparse=True)}"


def _categories(profile: Profile) -> list[str]:
    whose = functools.cache(category)
    own: Counter[Category] = Counter()
    for stack, weight in profile.stacks.items():
        own[whose(stack[0]) if stack else Category.OTHER] += weight
    shares = [f"{each.name.lower()} {percent(weight, profile.total)}" for each, weight in own.most_common()]
    known = any(stack[0].module for stack in profile.stacks if stack)  # folded text leaves the kinds to a guess
    return [f"Self: {', '.join(shares)}"] if known and len(shares) > 1 else []


def _hottest_methods(profile: Profile, style: Style) -> list[str]:
    own, total = method_weights(profile)
    unit, whole = profile.recording.unit, profile.total

    def section(title: str, column: str, names: list[str]) -> str:
        rows = [
            (
                amount(own[n], unit),
                percent(own[n], whole),
                amount(total[n], unit),
                percent(total[n], whole),
                printable(n),
            )
            for n in names[: style.top]
        ]
        return columns(title, ("SELF", "SELF%", "TOTAL", "TOTAL%", column), rows, style)

    by_self = sorted(own, key=lambda name: (-own[name], name))
    callers, order = notable_callers(profile)
    by_total = sorted(callers, key=lambda name: (-total[name], -own[name], name))
    leaves = _LEAVES.get(profile.recording.event, ("Hottest methods, by self", "METHOD"))
    orders = ((*leaves, by_self), (f"Hottest methods, by {order}", "METHOD", by_total))
    return [section(title, column, names) for title, column, names in orders if names]


def _hottest_lines(profile: Profile, style: Style) -> list[str]:
    own: Counter[str] = Counter()
    for stack, weight in profile.stacks.items():
        if stack and stack[0].line:
            own[frame_label(stack[0])] += weight
    unit, whole = profile.recording.unit, profile.total
    rows = [(amount(weight, unit), percent(weight, whole), label) for label, weight in own.most_common(style.top)]
    return [columns("Hottest lines", ("SELF", "SELF%", "LINE"), rows, style)] if rows else []


def _top_stacks(profile: Profile, style: Style) -> list[str]:
    @functools.cache
    def label(frame: Frame) -> str:
        return frame_label(frame, style.annotate)

    weights: Counter[tuple[str, ...]] = Counter()
    for stack, weight in profile.stacks.items():
        weights[tuple(map(label, stack))] += weight
    top = weights.most_common(TOP_STACKS)
    sections = []
    for rank, (labels, weight) in enumerate(top, 1):
        share = f"{quantity(weight, profile.recording.unit)} ({percent(weight, profile.total)})"
        lines = [
            f"    {shorten(row, max(MIN_NAME_WIDTH, style.width - 4)) if style.width else row}"
            for row in stack_rows(labels)
        ]
        sections.append("\n".join([f"Top stack {rank}, leaf first: {share}", *lines]))
    if any(CONTINUATION.name in labels for labels, _ in top):
        sections.append(CONTINUATION_NOTE)
    return sections


def stack_rows(labels: tuple[str, ...]) -> list[str]:
    runs = [(label, len(list(run))) for label, run in groupby(labels)]
    rows = [label if count == 1 else f"{label} ({count} times)" for label, count in runs[:STACK_ROWS]]
    rest = sum(count for _, count in runs[STACK_ROWS:])
    return [*rows, f"... and {rest} more"] if rest else rows
