"""What was different in an incident's stretch from the calm before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from dotnet_bpf.analysis.async_frames import readable_stacks
from dotnet_bpf.analysis.findings.routes import time_taken
from dotnet_bpf.analysis.own_code import own_methods
from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.model import Profile, Stack
from dotnet_bpf.model.units import byte_amount
from dotnet_bpf.requests.results import RequestsReport
from dotnet_bpf.run.recording.buffer import WAITS, Buffer, Span
from dotnet_bpf.run.recording.pulses import PULSE_SECONDS
from dotnet_bpf.run.triage.vitals import mean, per_second

_LEAST_CALM_NS, _GAP_NS = 10**9, 10**9  # the figures of the second before a stretch may be of both
_RATIO = 1.5  # by which a figure must change to be a difference
_SHOWN = 4

_Reading = TypeVar("_Reading")


class Difference(NamedTuple):
    name: str
    before: str
    then: str


class Contrast(NamedTuple):
    calm_seconds: float  # 0 if the recording had only just begun
    differences: Sequence[Difference] = ()
    unchanged: Sequence[str] = ()


class _Figure(NamedTuple):
    value: float
    least: float  # a smaller change is none
    spell: Callable[[float], str]
    ratio: float = _RATIO


def contrast(
    buffer: Buffer, whole: Span, stretch: Span, troubled: Sequence[Span], profiles: Sequence[Profile]
) -> Contrast:
    """The profiles are of the whole."""
    calm = calm_before(stretch, whole, troubled)
    if calm.end_ns - calm.start_ns < _LEAST_CALM_NS:
        return Contrast(0)
    before, then = _figures(buffer, calm), _figures(buffer, stretch)
    differences, unchanged = [], []
    for name in (it for it in then if it in before):
        if _differs(before[name].value, then[name]):
            differences.append(Difference(name, *(then[name].spell(it[name].value) for it in (before, then))))
        else:
            unchanged.append(name)
    # The requests that a stall has held up end after the last look that saw it.
    aftermath = stretch._replace(end_ns=stretch.end_ns + int(2e9 * PULSE_SECONDS))
    differences += _routes(buffer.requests_in(calm), buffer.requests_in(aftermath))
    for profile in (it for it in profiles if it.recording.event in (CPU_CLOCK, WAITS)):
        differences += _methods(profile, whole.start_ns, calm, stretch)
    return Contrast(calm.seconds, differences, unchanged)


def calm_before(stretch: Span, whole: Span, troubled: Sequence[Span]) -> Span:
    """The longest time with no trouble."""
    gaps, start_ns = [], whole.start_ns
    for each in sorted([stretch, *(it for it in troubled if it.start_ns < stretch.start_ns)]):
        gaps.append(Span(start_ns, each.start_ns - _GAP_NS))
        start_ns = max(start_ns, each.end_ns + _GAP_NS)
    return max(gaps, key=lambda it: it.seconds)


def _differs(before: float, then: _Figure) -> bool:
    low, high = sorted((before, then.value))
    return high - low >= then.least and high >= then.ratio * low


def _figures(buffer: Buffer, span: Span) -> dict[str, _Figure]:
    """A total is read only now and then, so its rate is of the readings around the stretch."""
    times, vitals = _around(list(buffer.cpu_times), lambda it: it[0], span), list(buffer.vitals)
    around = _around(vitals, lambda it: it.time * 1e9, span)
    within = [it for it in vitals if span.start_ns <= it.time * 1e9 <= span.end_ns] or around[-1:]
    paused_ns = sum(max(0, min(it.end_ns, span.end_ns) - max(it.start_ns, span.start_ns)) for it in list(buffer.pauses))
    requests, whole, tenths = buffer.requests_in(span), "{:,.0f}".format, "{:,.1f}".format
    seconds = requests.recording.duration_ns * requests.share / 1e9 if requests else 0
    cores = (times[-1][1] - times[0][1]) / (times[-1][0] - times[0][0]) if times[1:] else None
    failures = sum(it.server_errors.total() for it in requests.routes) / seconds if requests else None
    values: dict[str, tuple[float | None, float, Callable[[float], str], float]] = {
        "CPU, in cores": (cores, 0.1, "{:,.2f}".format, _RATIO),
        "time in GC pauses": (
            paused_ns / 1e9 / span.seconds if around and around[0].paused_us is not None else None,
            0.02,
            "{:.1%}".format,
            _RATIO,
        ),
        "allocated a second": (per_second(around, "allocated"), 5 << 20, byte_amount, _RATIO),
        "requests a second": (requests.requests / seconds if requests else None, 2, tenths, _RATIO),
        "5xx a second": (failures, 0.5, tenths, _RATIO),
        "exceptions a second": (per_second(around, "exceptions"), 1, tenths, _RATIO),
        "contended locks a second": (per_second(around, "contentions"), 1, tenths, _RATIO),
        "jobs in the pool's queue": (mean(within, "pool_queue"), 2, whole, _RATIO),
        "threads": (mean(within, "threads"), 4, whole, 1.1),
        "descriptors": (mean(within, "descriptors"), 6, whole, 1.1),
        "resident memory": (mean(within, "resident"), 8 << 20, byte_amount, 1.1),
        "heap": (mean(within, "old_heap"), 8 << 20, byte_amount, 1.1),
    }
    return {name: _Figure(it[0], *it[1:]) for name, it in values.items() if it[0] is not None}


def _around(readings: list[_Reading], time_of: Callable[[_Reading], float], span: Span) -> list[_Reading]:
    """Those within, with the last one before and the first one after."""
    before = [it for it in readings if time_of(it) < span.start_ns][-1:]
    after = [it for it in readings if time_of(it) > span.end_ns][:1]
    return [*before, *(it for it in readings if span.start_ns <= time_of(it) <= span.end_ns), *after]


def _routes(before: RequestsReport | None, then: RequestsReport | None) -> list[Difference]:
    earlier, later = (
        {it.route: it.latency for it in report.routes if it.latency.buckets and not it.is_stream} if report else {}
        for report in (before, then)
    )
    found = []
    for route, now in later.items():
        was = earlier.get(route)
        if _is_slower(now.p99_ns, was.p99_ns if was else 0):
            usual = time_taken(was.p99_ns) if was else "no request"
            found.append((now.p99_ns, Difference(f"p99 of {route}", usual, time_taken(now.p99_ns))))
        # A brief stall may hold up fewer than one in a hundred.
        elif was and _is_slower(least := now.buckets[-1][0], most := was.buckets[-1][1]):
            found.append((least, Difference(f"slowest of {route}", f"< {time_taken(most)}", f"> {time_taken(least)}")))
    return [difference for _, difference in sorted(found, reverse=True)[:_SHOWN]]


def _is_slower(ns: int, earlier_ns: int) -> bool:
    return ns >= max(2 * earlier_ns, earlier_ns + 2e7)


def _methods(profile: Profile, origin_ns: int, calm: Span, stretch: Span) -> list[Difference]:
    """Those that gained most: in cores for the CPU, and in threads for waits."""
    is_waiting = profile.recording.event == WAITS
    before, then = (_by_method(profile, origin_ns, it, is_waiting=is_waiting) for it in (calm, stretch))
    gained = [
        it for it in then if then[it] > before.get(it, 0) and _differs(before.get(it, 0), _Figure(then[it], 0.2, str))
    ]
    what = "threads waiting in" if is_waiting else "cores in"
    return [
        Difference(f"{what} {it}", f"{before.get(it, 0):,.2f}", f"{then[it]:,.2f}")
        for it in sorted(gained, key=lambda it: before.get(it, 0) - then[it])[:_SHOWN]
    ]


def _by_method(profile: Profile, origin_ns: int, span: Span, *, is_waiting: bool) -> dict[str, float]:
    slice_ns, stacks = profile.recording.slice_ms * 10**6, Counter[Stack]()
    first, after = (span.start_ns - origin_ns) // slice_ns, -((origin_ns - span.end_ns) // slice_ns)
    for labels, weights in profile.by_labels.items():
        stacks.update(weights if first <= labels.time_ms * 10**6 // slice_ns < after else {})
    each_ns, length_ns = profile.recording.period_ns or 1000, max(1, after - first) * slice_ns
    methods = own_methods(readable_stacks(stacks), waiting=is_waiting)
    found = {it.name: it.weight for it in methods if it.name}
    found |= {doing.name: weight for it in methods if not it.name for doing, weight in it.doing.items()}
    return {name: weight * each_ns / length_ns for name, weight in found.items()}
