"""What has been counted of one process since it was first recorded."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

from dotnet_bpf.model.routes import NO_ROUTE
from dotnet_bpf.requests.results import CallReport, PoolReport
from dotnet_bpf.requests.routes import RouteSums
from dotnet_bpf.run.recording.buffer import Buffer
from dotnet_bpf.run.triage.observation import Observation
from dotnet_bpf.run.triage.vitals import Vitals
from dotnet_bpf.runtime.libraries.drivers.driver import CONNECT, RESET

# In seconds: those that OpenTelemetry advises, and the powers of two that a report of calls has.
REQUEST_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
CALL_BOUNDS = tuple(2**bits / 1e9 for bits in range(18, 35, 2))
MOST_ROUTES, MOST_PEERS = 200, 20  # with their statuses; of each kind
OTHER = "[other]"

_Key = TypeVar("_Key", bound=tuple[str, ...])


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.seconds = 0.0
        self._bounds = bounds
        self._counts = [0.0] * (len(bounds) + 1)

    def add(self, each_seconds: float, count: float) -> None:
        self._counts[bisect_left(self._bounds, each_seconds)] += count

    def buckets(self) -> list[tuple[str, float]]:
        """As Prometheus has them: each bound, with the count up to it."""
        return list(
            zip([*map(str, map(float, self._bounds)), "+Inf"], map(round, accumulate(self._counts)), strict=True)
        )


class Tally:
    """Where only a part of the time was watched, the counts are scaled up, and the rest is counted as unwatched."""

    def __init__(self) -> None:
        self.vitals: dict[str, float] = {}  # the latest of each
        self.running_requests: int | None = None
        self.requests: dict[tuple[str, str, str], Histogram] = {}  # by method, route and status
        self.unwatched_seconds: dict[str, float] = {}  # of requests, and of calls
        self.calls: dict[tuple[str, str], Histogram] = {}  # by kind and peer
        self.failed_calls: Counter[tuple[str, str]] = Counter()
        self.pools: Sequence[PoolReport] = ()
        self.findings: Iterable[tuple[str, str]] = ()  # their kinds and methods
        self._vitals: Vitals | None = None
        self._counted_ns, self._seconds, self._sums = 0, 0.0, RouteSums()
        self._last_calls: object = None
        self._seconds_of_calls = 0.0

    def add_round(self, buffer: Buffer) -> None:
        if buffer.vitals and buffer.vitals[-1] is not self._vitals:
            self._vitals = vitals = buffer.vitals[-1]
            self.vitals |= {name: value for name, value in vitals._asdict().items() if value is not None}
        self.running_requests = buffer.running_requests
        for span, seconds_on, sums in [it for it in buffer.requests if it.span.end_ns > self._counted_ns]:
            self._counted_ns, self._seconds = span.end_ns, self._seconds + span.seconds
            self._sums.update(sums)
            self._unwatched("requests", span.seconds - seconds_on)
            if seconds_on > 0:
                self._add_requests(self._seconds / seconds_on)

    def add_review(self, seen: Observation) -> None:
        """A review in which nothing was watched has the report of the last one again."""
        self.pools, self._seconds_of_calls = seen.pools, self._seconds_of_calls + seen.seconds
        if seen.calls is self._last_calls or not seen.calls.share:
            return
        calls = [call for route in (seen.requests.routes if seen.requests else ()) for call in route.calls]
        for call in (*calls, *seen.calls.of_no_request, *seen.calls.unattributed):
            self._add_calls(call)
        if self.calls:
            self._unwatched("calls", self._seconds_of_calls * (1 - seen.calls.share))
        self._last_calls, self._seconds_of_calls = seen.calls, 0

    def _add_requests(self, scale: float) -> None:
        for route, status, durations in self._sums.durations():
            key = route.method, "" if route.template == NO_ROUTE else route.template, str(status)
            key = _bounded(self.requests, key, MOST_ROUTES, ("_OTHER", OTHER, f"{min(status // 100, 9)}xx"))
            histogram = self.requests.setdefault(key, Histogram(REQUEST_BOUNDS))
            for count, total_ns in durations.buckets():
                histogram.add(total_ns / count / 1e9, count * scale)
                histogram.seconds += total_ns * scale / 1e9
        self._seconds, self._sums = 0, RouteSums()

    def _add_calls(self, call: CallReport) -> None:
        """What a driver sends to open or to reset a connection is no call of the application's."""
        if not call.latency.timed or call.text in (CONNECT, RESET):
            return
        alike = [key for key in self.calls if key[0] == call.kind]
        key = _bounded(alike, (call.kind, call.peer), MOST_PEERS, (call.kind, OTHER))
        histogram, scale = self.calls.setdefault(key, Histogram(CALL_BOUNDS)), call.calls / call.latency.timed
        for _, high_ns, count in call.latency.buckets:
            histogram.add(high_ns / 1e9, count * scale)
        histogram.seconds += call.calls * call.latency.mean_ns / 1e9
        self.failed_calls[key] += call.failed

    def _unwatched(self, what: str, seconds: float) -> None:
        self.unwatched_seconds[what] = self.unwatched_seconds.get(what, 0) + seconds


def _bounded(known: Collection[_Key], key: _Key, most: int, other: _Key) -> _Key:
    return key if key in known or len(known) < most else other
