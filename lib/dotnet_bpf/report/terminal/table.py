"""The terminal's report: the application's own methods first, then the hottest of all, and the top stacks."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from dotnet_bpf.analysis.async_frames import CONTINUATION, CONTINUATION_NOTE
from dotnet_bpf.analysis.hot_spots import HotSpots, notable_callers
from dotnet_bpf.analysis.idle_threads import whole_run_waits
from dotnet_bpf.model import Profile, Stack
from dotnet_bpf.model.activity import Activity
from dotnet_bpf.model.units import amount, percent, quantity
from dotnet_bpf.report import summary
from dotnet_bpf.report.labels import frame_label
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.layout import MIN_NAME_WIDTH, Section, columns, fit, fixed
from dotnet_bpf.report.terminal.own_code import group_table, least_notable, own_table, shutdown_note
from dotnet_bpf.report.terminal.stacks import STACK_ROWS, stack_rows
from dotnet_bpf.report.text import log2_histogram, printable, shorten

TOP_STACKS = 3

_LEAST_STACK_ROWS = 8
_FIRST_CAVEATS = 4  # any others come last, so that the first table is on the first screen
_NOTABLE_SHARE, _OWN_SHARE = 0.01, 0.05
_WARMING_SHARE, _WARMING_SAMPLES = 0.25, 20
_IDLE_SHARE = 0.02  # of one CPU
# The title and the column of the events whose leaf is no method.
_LEAVES = {
    "alloc": ("Types allocated", "TYPE"),
    "exception": ("Types thrown", "TYPE"),
    "gc": ("Pauses", "KIND"),
    "wall": ("Hottest methods while running, by self", "METHOD"),
}


def write(profile: Profile, style: Style) -> bytes:
    spots = HotSpots(profile, style.plumbing)
    caveats = [*_idle_note(profile), *_warming_note(spots), *summary.caveats(profile), *shutdown_note(spots)]
    sections = [fixed("\n".join([summary.title(profile.recording), summary.facts(profile), *caveats[:_FIRST_CAVEATS]]))]
    if profile.total:
        sections += [*method_sections(spots, style), *_callers(spots, style), *_lines(spots, style)]
        sections += _top_stacks(spots, style)
    sections += (fixed(log2_histogram(histogram)) for histogram in profile.recording.histograms)
    if caveats[_FIRST_CAVEATS:]:
        sections.append(fixed("\n".join(caveats[_FIRST_CAVEATS:])))
    return (fit(sections, style) + "\n").encode()


def method_sections(spots: HotSpots, style: Style) -> Iterator[Section]:
    """The tables that the live view has too."""
    if spots.own[0].name or spots.is_of_waits:
        notable = sum(not style.height or each.weight >= _NOTABLE_SHARE * spots.total for each in spots.own)
        count = min(style.top, len(spots.own), max(3, notable))
        yield Section(partial(own_table, spots, whole_run_waits(spots.profile), style=style), count, 3, share=1.3)
    if spots.groups:
        yield Section(partial(group_table, spots, style=style), min(style.top, len(spots.groups)), 3)
    if leaves := spots.leaves:
        title, column = _LEAVES.get(spots.profile.recording.event, ("Hottest methods, by self", "METHOD"))
        names = sorted(leaves, key=lambda name: (-leaves[name], name))[: style.top]
        shares = [
            f"{each.name.lower()} {percent(weight, spots.total)}" for each, weight in spots.categories.most_common()
        ]
        by_owner = f"\n\nSelf: {', '.join(shares)}" if shares[1:] else ""
        yield Section(lambda count: _methods(title, column, names[:count], spots, style) + by_owner, len(names), 3)


def top_stacks(stacks: Mapping[Stack, int], count: int, style: Style) -> list[tuple[tuple[str, ...], Stack, int]]:
    """The labels, frames and weight of the heaviest stacks. Those that read the same are one."""
    label = functools.cache(partial(frame_label, annotate=style.annotate))
    weights: Counter[tuple[str, ...]] = Counter()
    frames = {}
    for stack, weight in stacks.items():
        labels = tuple(map(label, stack))
        weights[labels] += weight
        frames[labels] = stack
    return [(labels, frames[labels], weight) for labels, weight in weights.most_common(count)]


def _idle_note(profile: Profile) -> list[str]:
    recording = profile.recording
    if recording.event != "cpu-clock" or not recording.period_ns or profile.complete is None:
        return []  # the last tells that it was filtered
    is_idle = profile.total * recording.period_ns < _IDLE_SHARE * recording.duration_ns
    return ["It hardly used the CPU. If it is slow, try -e wall; if it is hung, dotnet-threads."] * is_idle


def _warming_note(spots: HotSpots) -> list[str]:
    compiling = spots.weights[1][Activity.JIT.value] if spots.profile.recording.event == "cpu-clock" else 0
    if compiling < max(_WARMING_SAMPLES, _WARMING_SHARE * spots.total):
        return []
    return [f"The JIT took {percent(compiling, spots.total)}: it was still warming up, and a later profile may differ."]


def _methods(title: str, column: str, names: list[str], spots: HotSpots, style: Style) -> str:
    unit = spots.profile.recording.unit
    rows = []
    for name in names:
        own, total = spots.leaves[name], spots.weights[1][name]
        figures = amount(own, unit), percent(own, spots.total), amount(total, unit), percent(total, spots.total)
        rows.append((*figures, printable(name)))
    return columns(title, ("SELF", "SELF%", "TOTAL", "TOTAL%", column), rows, style)


def _callers(spots: HotSpots, style: Style) -> Iterator[Section]:
    own, total = spots.weights
    # A program that is part of the framework, such as a compiler, has next to no application code.
    has_own_code = sum(each.weight for each in spots.own if each.name) >= _OWN_SHARE * spots.total
    callers, order = notable_callers(spots.stacks, own_only=bool(style.height) and has_own_code)
    names = sorted(callers, key=lambda name: (-total[name], -own[name], name))[: style.top]
    repeats_first_table = callers <= {method.name for method in spots.own}
    if names and not (style.height and (spots.is_of_waits or repeats_first_table)):
        title = f"Hottest methods, by {order}"
        yield Section(lambda count: _methods(title, "METHOD", names[:count], spots, style), len(names), 3, 0.7, 5)


def _lines(spots: HotSpots, style: Style) -> Iterator[Section]:
    own: Counter[str] = Counter()
    for stack, weight in spots.working.items():
        if stack and stack[0].line:
            own[frame_label(stack[0])] += weight
    unit = spots.profile.recording.unit
    rows = [(amount(weight, unit), percent(weight, spots.total), label) for label, weight in own.most_common(style.top)]
    if rows:
        headers = "SELF", "SELF%", "LINE"
        yield Section(lambda count: columns("Hottest lines", headers, rows[:count], style), len(rows), 2, 0.5, 4)


def _top_stacks(spots: HotSpots, style: Style) -> Iterator[Section]:
    def text(rank: int, labels: tuple[str, ...], stack: Stack, weight: int, limit: int) -> str:
        share = f"{quantity(weight, spots.profile.recording.unit)} ({percent(weight, spots.total)})"
        rows = [
            f"    {shorten(row, max(MIN_NAME_WIDTH, style.width - 4)) if style.width else row}"
            for row in stack_rows(labels, stack, limit)
        ]
        return "\n".join([f"Top stack {rank}, leaf first: {share}", *rows])

    stacks = spots.stacks
    if parked := whole_run_waits(spots.profile):
        others = Counter(stacks) - parked
        stacks = others if max(others.values(), default=0) >= least_notable(spots) else stacks
    top = top_stacks(stacks, 1 if style.height and spots.leaves else TOP_STACKS, style)
    for rank, each in enumerate(top, 1):
        dispensable = 10 if rank == 1 else TOP_STACKS + 1 - rank
        yield Section(partial(text, rank, *each), STACK_ROWS, _LEAST_STACK_ROWS, share=2, dispensable=dispensable)
    surely_shown = _LEAST_STACK_ROWS if style.height else STACK_ROWS
    if any(CONTINUATION.name in stack_rows(labels, stack, surely_shown) for labels, stack, _ in top):
        yield fixed(CONTINUATION_NOTE)._replace(dispensable=3)
