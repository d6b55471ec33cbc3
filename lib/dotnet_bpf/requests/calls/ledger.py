"""Puts each call under its request, and sums up those of one shape."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from dotnet_bpf.abi.requests import EndedRequest
from dotnet_bpf.model import Stack
from dotnet_bpf.model.routes import NO_ROUTE, Route
from dotnet_bpf.probe.latency.histogram import Durations
from dotnet_bpf.requests.calls.call import Call, Owner, Request, RequestId, Shape
from dotnet_bpf.requests.calls.texts import UNREAD
from dotnet_bpf.requests.results import POOL_WAIT, CallReport, HostReport, Step
from dotnet_bpf.runtime.libraries.drivers.driver import CONNECT

MAX_SHAPES = 2000  # in one report
OTHER_TEXTS = "[other texts]"

_MAX_HELD_CALLS = 100_000  # of requests that have not ended
_TIMEOUT_NS = 5 * 10**9  # for which a call that is over waits to learn its request's final route


@dataclass(slots=True)
class _Sum:
    calls: int = 0
    failed: int = 0
    of_chosen: int = 0  # the calls of the requests that were followed from start to end
    until_headers: bool = False
    durations: Durations = field(default_factory=Durations)
    callers: Counter[Stack] = field(default_factory=Counter)
    running_since: list[int] = field(default_factory=list)


class Ledger:
    def __init__(self) -> None:
        self.longest_ns = 0  # of the requests with calls that ended lately
        self._requests: dict[RequestId, Request] = {}
        self._held = 0
        self._open: list[Call] = []
        self._sums: dict[tuple[Owner, Shape], _Sum] = {}
        self._chosen: Counter[Route] = Counter()

    @property
    def awaits_requests(self) -> bool:
        return bool(self._requests)

    def add(self, call: Call) -> None:
        self._open.append(call)
        if call.request_id:
            if not (request := self._requests.get(call.request_id)):
                request = self._requests[call.request_id] = Request()
            call.request = request
            request.calls.append(call)
            self._held += 1
            while self._held > _MAX_HELD_CALLS:
                self._drop(next(iter(self._requests)))

    def end_request(self, ended: EndedRequest, route: Route, *, is_chosen: bool) -> list[Call]:
        """Gives its calls."""
        calls = []
        for request_id in (ended.started_ns, ended.peer_port), ended.span:
            if request_id in self._requests:
                request = self._drop(request_id)
                request.route, request.end_ns = route, ended.time_ns
                calls += [call for call in request.calls if not call.is_void]
                request.calls = []
        if calls and not ended.is_stream:
            self.longest_ns = max(ended.duration_ns, self.longest_ns * 99 // 100)
        if is_chosen:
            self._chosen[route] += 1
            for call in calls:
                self._sum_of(route, call).of_chosen += 1
        return calls

    def tally(self, now_ns: int, *, for_report: bool = False, is_last: bool = False) -> None:
        """Sums up the calls that are over, if their route is known or it cannot be waited for."""
        calls, self._open = self._open, []
        for call in calls:
            if call.is_void:
                continue
            is_final = call.is_over and not call.is_of_running_request
            if not is_final and call.is_over:
                is_routed = isinstance(call.owner, Route) and call.owner.template != NO_ROUTE
                is_final = is_last or (for_report and is_routed) or now_ns - call.start_ns > _TIMEOUT_NS
            if not is_final:
                self._open.append(call)
                continue
            its = self._sum_of(_owner(call), call)
            its.calls += 1
            its.failed += call.failed
            its.until_headers |= call.until_headers and call.end_ns != 0
            its.callers[call.callers] += 1
            if call.end_ns:
                its.durations.add_one(max(0, call.end_ns - call.start_ns))

    def reports(self, now_ns: int, share: float) -> dict[Owner, list[CallReport]]:
        """The sums so far, with the calls that are still running. For each owner the most time comes first."""
        for its in self._sums.values():
            its.running_since = []
        for call in (each for each in self._open if not (each.is_over or each.is_void)):
            its = self._sum_of(_owner(call), call)
            its.running_since.append(call.start_ns)
            its.callers[call.callers] += 0
        found = defaultdict(list)
        for (owner, shape), its in self._sums.items():
            if its.calls or its.running_since:
                chosen = self._chosen[owner] if isinstance(owner, Route) else 0
                report = CallReport(
                    *shape[:3],
                    its.callers.most_common(1)[0][0] if shape.method else (),
                    round(its.calls / share),
                    round(its.failed / share),
                    its.of_chosen / chosen if its.of_chosen else None,
                    its.durations.summary(),
                    len(its.running_since),
                    max(0, now_ns - min(its.running_since, default=now_ns)),
                    its.until_headers,
                )
                found[owner].append(report)
        return {owner: sorted(reports, key=attrgetter("total_ns"), reverse=True) for owner, reports in found.items()}

    def clear(self) -> None:
        self._sums, self._chosen = {}, Counter()

    def _sum_of(self, owner: Owner, call: Call) -> _Sum:
        key = owner, call.shape
        if not (its := self._sums.get(key)):
            if len(self._sums) >= MAX_SHAPES:
                key = owner, call.shape._replace(text=OTHER_TEXTS)
            if len(self._sums) >= 2 * MAX_SHAPES:
                key = owner, Shape(call.shape.kind, "", OTHER_TEXTS, ())
            its = self._sums.setdefault(key, _Sum())
        return its

    def _drop(self, request_id: RequestId) -> Request:
        request = self._requests.pop(request_id)
        self._held -= len(request.calls)
        return request


def steps_of(calls: Iterable[Call], started_ns: int) -> Iterator[Step]:
    """A request's waterfall."""
    waits = set()
    for call in sorted(calls, key=attrgetter("start_ns")):
        kind, peer, text, _ = call.shape
        if call.waited_since_ns >= started_ns and call.waited_since_ns not in waits:
            waits.add(call.waited_since_ns)
            since_ns = call.waited_since_ns
            yield Step(POOL_WAIT, peer, "", call.callers, since_ns - started_ns, call.start_ns - since_ns)
        duration_ns = max(0, call.end_ns - call.start_ns) if call.end_ns else None
        yield Step(kind, peer, text, call.callers, max(0, call.start_ns - started_ns), duration_ns, call.failed)


def by_host(reports: Iterable[CallReport]) -> list[HostReport]:
    groups = defaultdict(list)
    for each in reports:
        if each.kind == "http" and each.text != CONNECT and each.calls:
            groups[each.peer or UNREAD].append(each)
    hosts = []
    for host, its in groups.items():
        timed, total_ns = sum(it.latency.timed for it in its), sum(it.latency.timed * it.latency.mean_ns for it in its)
        hosts.append(
            HostReport(host, sum(it.calls for it in its), sum(it.failed for it in its), total_ns // (timed or 1))
        )
    return sorted(hosts, key=lambda each: -each.calls * each.mean_ns)


def _owner(call: Call) -> Owner:
    return (call.request and call.request.route) or call.owner
