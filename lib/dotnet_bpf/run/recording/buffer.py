"""One target's last seconds. Stacks stay as addresses until somebody asks, which keeps the recording cheap."""

from __future__ import annotations

import functools
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.collect.offcpu.idle import IdleStacks
from dotnet_bpf.heap.rows import TypeCount
from dotnet_bpf.model import Diagnostic, Labels, Profile, RawStack, Recording, Sample, Stack, Unit, WarningCode
from dotnet_bpf.requests.results import RequestsReport
from dotnet_bpf.requests.routes import RouteSums
from dotnet_bpf.run.recording.long_waits import LONG_SECONDS, Sleep
from dotnet_bpf.run.recording.spikes import Pause
from dotnet_bpf.run.triage.vitals import Vitals
from dotnet_bpf.symbols.profile_builder import ProfileBuilder
from dotnet_bpf.symbols.stacks import StackSymbolizer
from dotnet_bpf.targets.target import Target
from dotnet_bpf.threads.stacks import thread_labels

SLICE_MS = 100
WAITS, PAUSES, REQUESTS = "offcpu", "gc", "requests"

_SLICE_NS = SLICE_MS * 10**6
_MOST_SAMPLES, _MOST_SLEEPS, _MOST_ROUTE_SECONDS = 30_000, 5_000, 1200  # the oldest go first
_MOST_SLEEP_SLICES = 50_000  # in one profile
_TIMELINE_BYTES = 20 << 20
_SYMBOLS_SECONDS = 600
_LONG_WAITS_ONLY = Diagnostic(
    WarningCode.SLEEPERS_MISSED,
    f"these are the waits of {1000 * LONG_SECONDS:g} ms or more that a look at the threads met, up to the last look",
)


class Span(NamedTuple):
    """A stretch of time on the monotonic clock."""

    start_ns: int
    end_ns: int

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9

    def overlaps(self, start_ns: float, end_ns: float) -> bool:
        return start_ns < self.end_ns and self.start_ns < end_ns


class RequestsOfSecond(NamedTuple):
    span: Span
    seconds_on: float  # in which requests were followed
    sums: RouteSums


class Buffer:
    """Only the report's thread reads it."""

    def __init__(self, target: Target, period_ns: int, keep_seconds: float) -> None:
        self.target = target
        self.period_ns = period_ns
        self.samples: deque[Sample] = deque(maxlen=_MOST_SAMPLES)
        self.sleeps: deque[Sleep] = deque(maxlen=_MOST_SLEEPS)
        self.pauses: deque[Pause] = deque()
        self.requests: deque[RequestsOfSecond] = deque(maxlen=_MOST_ROUTE_SECONDS)
        self.vitals: deque[Vitals] = deque()
        self.cpu_times: deque[tuple[int, int]] = deque()  # when, and the process's CPU time then
        self.running_requests: int | None = None  # now
        self.census: tuple[float, TypeCount] | None = None  # when its memory last neared a limit, and the largest type
        self._keep_ns = int(keep_seconds * 1e9)
        self.started_ns = self.collected_ns = time.monotonic_ns()
        self._lasting, self._symbols_until = self._new_symbolizer(), 0.0

    def span(self, now_ns: int) -> Span:
        """All that it holds, from the start of a slice."""
        oldest = [self.started_ns, now_ns - self._keep_ns]
        oldest += [self.samples[0].time_ns] if len(self.samples) == _MOST_SAMPLES else []
        return Span(max(oldest) // _SLICE_NS * _SLICE_NS, now_ns)

    def drop_old(self, now_ns: int) -> None:
        oldest_ns = now_ns - self._keep_ns
        while self.samples and self.samples[0].time_ns < oldest_ns:
            self.samples.popleft()
        while self.pauses and self.pauses[0].end_ns < oldest_ns:
            self.pauses.popleft()
        while self.requests and self.requests[0].span.end_ns < oldest_ns:
            self.requests.popleft()
        while self.vitals and self.vitals[0].time * 1e9 < oldest_ns:
            self.vitals.popleft()
        while self.cpu_times and self.cpu_times[0][0] < oldest_ns:
            self.cpu_times.popleft()
        for _ in range(len(self.sleeps)):
            if (sleep := self.sleeps.popleft()).end_ns >= oldest_ns and not sleep.is_idle:
                self.sleeps.append(sleep)

    def samples_in(self, span: Span) -> list[Sample]:
        return [it for it in self.samples if span.overlaps(it.time_ns, it.time_ns + _SLICE_NS)]

    def sleeps_in(self, span: Span) -> list[Sleep]:
        """Other than those of threads that wait for work."""
        sleeps, idle = (
            [it for it in list(self.sleeps) if span.overlaps(it.start_ns, it.end_ns)],
            IdleStacks(self.target),
        )
        for sleep in sleeps:
            if sleep.stack and sleep.is_idle is None:
                sleep.is_idle = idle.blocks(sleep.stack)
        return [it for it in sleeps if not it.is_idle]

    def requests_in(self, span: Span) -> RequestsReport | None:
        """Those that ended in the seconds that it touches. None if none were followed then."""
        sums, seconds = RouteSums(), [it for it in self.requests if span.overlaps(*it.span)]
        for each in seconds:
            sums.update(each.sums)
        if not (seconds_on := sum(it.seconds_on for it in seconds)):
            return None
        whole = Span(seconds[0].span.start_ns, seconds[-1].span.end_ns)
        share = 1 if seconds_on > 0.98 * whole.seconds else seconds_on / whole.seconds
        return RequestsReport(self.recording(REQUESTS, Unit.CALLS, whole), sums.reports({}), exact=False, share=share)

    def symbolize(self, stack: RawStack) -> Stack:
        """What is learnt of an address is kept for a while, unless the runtime may put other code there."""
        if time.monotonic() > self._symbols_until:
            self._lasting, self._symbols_until = self._new_symbolizer(), time.monotonic() + _SYMBOLS_SECONDS
        clr = self.target.clr
        is_lasting = clr and not any((heap := clr.code.heap_at(it)) and heap.is_collectible for it in stack.user)
        return (self._lasting if is_lasting else self._new_symbolizer()).symbolize(stack)

    def some_cpu_stacks(self, span: Span, most: int) -> Counter[Stack]:
        """A few samples, which stand for the others."""
        samples, stacks = self.samples_in(span), Counter[Stack]()
        step = len(samples) // most + 1
        for sample in samples[::step]:
            stacks[self.symbolize(sample.stack)] += sample.weight * step
        return stacks

    def cpu(self, span: Span) -> Profile:
        return self._profile(self.recording(CPU_CLOCK, Unit.SAMPLES, span), span, self.samples_in(span))

    def waits(self, span: Span) -> Profile:
        sleeps, labels = self.sleeps_in(span), thread_labels(self.target)
        cuts = [(it, max(it.start_ns, span.start_ns), min(it.end_ns, span.end_ns)) for it in sleeps]
        slices = sum(end_ns - start_ns for _, start_ns, end_ns in cuts) // _SLICE_NS
        slice_ms = SLICE_MS << (slices // _MOST_SLEEP_SLICES).bit_length()
        samples = (
            Sample(
                WAITS, it.stack, ns // 1000, at, Labels(tid=labels.get(it.tid, it.tid), thread=it.name, state="blocked")
            )
            for it, start_ns, end_ns in cuts
            if it.stack
            for at, ns in _spread(Span(start_ns, end_ns), span.start_ns, slice_ms)
        )
        recording = self.recording(WAITS, Unit.MICROSECONDS, span).noting(_LONG_WAITS_ONLY)
        return self._profile(recording, span, samples, slice_ms)

    def profiles(self, span: Span) -> list[Profile]:
        """One for each event."""
        pauses = (
            Sample(PAUSES, self._label(f"[generation {it.generation}]"), ns // 1000, at)
            for it in list(self.pauses)
            for at, ns in _spread(Span(max(it.start_ns, span.start_ns), min(it.end_ns, span.end_ns)), span.start_ns)
        )
        found = [self.cpu(span), self.waits(span)]
        found.append(self._profile(self.recording(PAUSES, Unit.MICROSECONDS, span), span, pauses))
        if report := self.requests_in(span):
            recording = self.recording(REQUESTS, Unit.CALLS, span)
            message = "requests are counted by the second or two in which they end"
            if report.share < 1:
                message += f". They were too many, so these are those of {report.share:.0%} of the time"
            recording.diagnostics.append(
                Diagnostic(WarningCode.THROTTLED if report.share < 1 else WarningCode.ROUNDED, message)
            )
            found.append(self._profile(recording, span, self._request_samples(span)))
        return found

    def _request_samples(self, span: Span) -> Iterator[Sample]:
        """Each second's are spread evenly over it, since the kernel tells no more."""
        for second in (it for it in self.requests if span.overlaps(*it.span)):
            first_ns = max(second.span.start_ns, span.start_ns)
            times = range(first_ns, max(first_ns + 1, min(second.span.end_ns, span.end_ns) - _SLICE_NS // 2), _SLICE_NS)
            for route in second.sums.reports({}):
                for status, count in route.statuses.items():
                    stack = self._label(f"{route.route} [{status}]")._replace(route=str(route.route))
                    shares = Counter(times[n * len(times) // count] for n in range(count))
                    yield from (Sample(REQUESTS, stack, n, at) for at, n in shares.items())

    def _label(self, text: str) -> RawStack:
        return RawStack(self.target.pid, leaf=text)

    def recording(self, event: str, unit: Unit, span: Span) -> Recording:
        target, start_ns = self.target, span.start_ns + time.time_ns() - time.monotonic_ns()
        period_ns = self.period_ns if event == CPU_CLOCK else 0
        return Recording(event, unit, target.name, target.pid, start_ns, span.end_ns - span.start_ns, period_ns)

    def _new_symbolizer(self) -> StackSymbolizer:
        target = self.target
        return StackSymbolizer(lambda _pid, _time: target.symbolizer, lambda _: None)

    def _profile(
        self, recording: Recording, span: Span, samples: Iterable[Sample], slice_ms: int = SLICE_MS
    ) -> Profile:
        target = self.target

        @functools.cache
        def labels_of(own: Labels, route: str, time_ms: int) -> Labels:
            thread = target.thread_names.full_name(own.tid, own.thread) if own.tid else ""
            return target.labels._replace(tid=own.tid, thread=thread, state=own.state, route=route, time_ms=time_ms)

        builder = ProfileBuilder(lambda _pid, _time: target.symbolizer, lambda _: None, slice_ms, _TIMELINE_BYTES)
        builder.add(
            it._replace(
                labels=labels_of(
                    it.labels, it.stack.route, max(0, it.time_ns - span.start_ns) // 10**6 // slice_ms * slice_ms
                )
            )
            for it in samples
            if it.weight
        )
        profile = builder.finish(recording)
        if recording.event in (PAUSES, REQUESTS):
            profile.complete = None  # they have no stacks
        return profile


def _spread(span: Span, origin_ns: int, slice_ms: int = SLICE_MS) -> Iterator[tuple[int, int]]:
    """The start of each slice that it touches, and how much of that it takes."""
    slice_ns = slice_ms * 10**6
    first_ns = span.start_ns - (span.start_ns - origin_ns) % slice_ns
    for at in range(first_ns, span.end_ns, slice_ns) if span.start_ns < span.end_ns else ():
        yield at, min(span.end_ns, at + slice_ns) - max(span.start_ns, at)
