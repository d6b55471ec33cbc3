"""All that is traced of one service: its requests, its calls, and which belong together."""

from __future__ import annotations

import functools
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dotnet_bpf.abi import requests as abi
from dotnet_bpf.abi.requests import RecordKind
from dotnet_bpf.collect.collector import Context
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Diagnostic, Recording, Unit, WarningCode
from dotnet_bpf.model.routes import Route
from dotnet_bpf.pacing import Pace
from dotnet_bpf.requests.calls.call import Call, Outside
from dotnet_bpf.requests.calls.follower import CallFollower
from dotnet_bpf.requests.calls.hooks import Extra
from dotnet_bpf.requests.calls.ledger import by_host, steps_of
from dotnet_bpf.requests.calls.sites import OwnFrames
from dotnet_bpf.requests.calls.texts import Texts
from dotnet_bpf.requests.incoming import IncomingRequests, probe_requests
from dotnet_bpf.requests.pools import PoolReader
from dotnet_bpf.requests.program import RequestsProgram
from dotnet_bpf.requests.results import CallReport, CallsReport, RequestsReport, RunningRequest, SlowRequest
from dotnet_bpf.requests.routes import PathGroups, RouteSums
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.objects import decode_string
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime, having
from dotnet_bpf.runtime.libraries.kestrel import FIRST_READABLE, KESTREL
from dotnet_bpf.targets.target import Target

MAX_SLOW_REQUESTS = 10_000  # that wait to be printed
_LAYOUT_SECONDS = 0.1
_REQUESTS = (RecordKind.REQUEST, RecordKind.UNROUTED)


class ServiceOptions(NamedTuple):
    own_frames: OwnFrames
    with_calls: bool = True
    slower_than_ns: int = 0
    unmasked: bool = False
    # For a duty cycle over all of it, which costs less and tells less.
    is_sampled: bool = False


class _Slow(NamedTuple):
    request: SlowRequest
    started_ns: int
    calls: list[Call]


class ServiceTracer:
    """The loop calls `arm`, `poll` and `disarm`. The rest is for one thread at a time. Raises Error."""

    def __init__(self, target: Target, context: Context, options: ServiceOptions) -> None:
        self.clr = clr = _readable_runtime(target)
        self.slow_requests: deque[SlowRequest] = deque()
        self._target, self._options, self._end_epoch = target, options, context.end_epoch
        self._program = RequestsProgram(
            target,
            clr,
            context.need_unwinder(),
            options.slower_than_ns,
            with_calls=options.with_calls,
            is_sampled=options.is_sampled,
        )
        self._route_of = functools.cache(self._program.unwinder.continuations.route)
        texts = Texts(unmasked=options.unmasked)
        extras: Collection[Extra] = (Extra.HTTP2, Extra.SQL_CLIENT) if options.is_sampled else set(Extra)
        self.incoming: IncomingRequests | None = None
        self.calls: CallFollower | None = None
        if options.with_calls:
            self.calls = CallFollower(self._program, texts, options.own_frames, self._route_of, extras)
        self._pools = PoolReader(target, clr, texts, options.own_frames)
        self._paths, self._sums = PathGroups(), RouteSums()
        self._layout_reads = Pace(_LAYOUT_SECONDS)
        self._without_calls: list[Diagnostic] = []
        self._slow: list[_Slow] = []
        self._slow_dropped = self._since_ns = self._stopped_ns = 0

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings that hold now."""
        probed = self.incoming.diagnostics if self.incoming else self._target.diagnostics
        return [
            *probed,
            *self._without_calls,
            *self._program.diagnostics,
            *(self.calls.diagnostics if self.calls else ()),
        ]

    def arm(self) -> None:
        self._program.read_layout()
        if self.clr.module(KESTREL):
            self.incoming = probe_requests(self._program, may_write_events=not self._options.is_sampled)
        elif self.calls:
            self.calls.decoder.has_spans = True  # no call can be that of a request
        else:
            raise Error(f"{self._target.name} (pid {self._target.pid}) has not loaded Kestrel, so it has no requests.")
        if self.calls:
            self._arm_calls(self.calls)
        if self.incoming:
            self.incoming.arm()
        self._since_ns = time.monotonic_ns()

    def poll(self) -> None:
        if self.incoming:
            self.incoming.poll()
        self._layout_reads.run(self._program.read_layout)

    def disarm(self) -> None:
        self._stopped_ns = self._stopped_ns or time.monotonic_ns()
        try:
            if self.incoming:
                self.incoming.disarm()
        finally:
            if self.calls:
                self.calls.disarm()

    def catch_up(self) -> None:
        """Reads the kernel's records."""
        self._read_records()
        if self.calls:
            self.calls.tally()
            if not self._stopped_ns:
                self.calls.look_for_drivers()

    def flush(self) -> None:
        """Takes all that refers to a stack or a route of the kernel's, which may then be forgotten."""
        self._end_epoch()
        self.catch_up()
        self.take_sums()

    def close(self) -> None:
        """Unloads its program, after `disarm`. The end of the run does that too."""
        if self.incoming:
            self.incoming.close()
        self._program.unwinder.unload(self._program.loaded)

    def preview(self, *, estimated: bool, calls_share: float) -> RequestsReport:
        """The requests so far. They stay for the next report."""
        sums, now_ns = RouteSums(), time.monotonic_ns()
        sums.update(self._sums)
        sums.add_sums(self._program.peek_sums(), self._route_of)
        return self._report(sums, now_ns, calls_share, estimated=estimated)

    def drain(
        self, running: Sequence[RunningRequest] = (), throttling: Diagnostic | None = None, calls_share: float = 1
    ) -> RequestsReport:
        """All since the last time."""
        now_ns, states = self._stopped_ns or time.monotonic_ns(), self._pools.read() if self.calls else None
        if self.incoming:
            found, exact = self.incoming.drain(self._end_epoch, throttling)
        else:
            self._end_epoch()
            found, exact = [*self._program.unwinder.diagnostics, *self._target.diagnostics], True
        self._read_records()
        exchanges = self.calls.read_exchanges() if self.calls else {}
        self._read_records(exchanges)
        pools = []
        if self.calls and states:
            self.calls.tally()
            self.calls.settle(exchanges, states.reading, now_ns, is_last=bool(self._stopped_ns))
            pools = self._pools.reports(states, self.calls.exchanges.latest_calls())
            found += [*self.calls.take_diagnostics(), *states.diagnostics]
        self.take_sums()
        self._sums.add_running(running, self._paths)
        found += [*self._without_calls, *self._program.diagnostics, *self._program.take_losses(), *self._take_dropped()]
        exact &= not any(each.code is WarningCode.REQUESTS_UNREAD for each in found)
        report = self._report(self._sums, now_ns, calls_share, estimated=bool(throttling))
        self._sums, self._since_ns = RouteSums(), now_ns
        if self.calls:
            self.calls.ledger.clear()
        return report._replace(recording=report.recording.noting(*found), exact=exact, pools=pools)

    def _arm_calls(self, calls: CallFollower) -> None:
        try:
            calls.arm()
        except Error as error:
            calls.disarm()
            if not self.incoming:
                raise
            self.calls = None
            self._without_calls.append(Diagnostic(WarningCode.OUTGOING_MISSED, f"calls are not followed: {error}"))

    def _read_records(self, exchanges: Mapping[int, abi.Exchange] | None = None) -> None:
        """A slow request is passed on by the next reading, which tells how its last calls ended."""
        slow, self._slow = self._slow, []
        if exchanges is None:
            exchanges = self.calls.read_exchanges() if slow and self.calls else {}
        records = self._program.read_records()
        self._program.unwinder.stacks.catch_up()
        give_way = self._program.unwinder.continuations.give_way
        for data in records:
            give_way()
            if data[0] not in _REQUESTS:
                if self.calls:
                    self.calls.add(abi.CALL_RECORD.unpack(data), data[abi.CALL_RECORD.size :])
            elif found := self._end_request(data):
                self._slow.append(found)
        if self.calls:
            self.calls.exchanges.look(exchanges)
        self._pass_on(slow)

    def _end_request(self, data: bytes) -> _Slow | None:
        ended, calls, path, trace_id = abi.ENDED_REQUEST.unpack(data), [], "", ""
        route, span = self._route_of(ended.route), (ended.started_ns, ended.time_ns)
        if rest := data[abi.ENDED_REQUEST.size :]:
            texts = abi.REQUEST_TEXTS.unpack(rest)
            path = decode_string(texts.path, ended.path_length)
            trace_id = decode_string(texts.trace_id, ended.trace_id_length)
        if ended.kind == RecordKind.UNROUTED:
            route = self._paths.route(route.method, path)
            self._sums.add_request(route, ended)
        if self.calls:
            self.calls.decoder.has_spans = ended.span != 0
            calls = self.calls.ledger.end_request(ended, route, is_chosen=self.calls.windows.has_chosen(*span))
        if not 0 < self._options.slower_than_ns < ended.duration_ns or ended.is_stream:
            return None
        end_ns = ended.started_ns + ended.duration_ns + time.time_ns() - time.monotonic_ns()
        is_whole = self.calls is not None and self.calls.windows.covers(*span)
        request = SlowRequest(route, path, ended.status, ended.duration_ns, end_ns, trace_id, (), is_whole)
        return _Slow(request, ended.started_ns, calls)

    def _pass_on(self, slow: list[_Slow]) -> None:
        room = max(0, MAX_SLOW_REQUESTS - len(self.slow_requests))
        self._slow_dropped += max(0, len(slow) - room)
        for request, started_ns, calls in slow[:room]:
            self.slow_requests.append(request._replace(steps=list(steps_of(calls, started_ns))))

    def take_sums(self) -> RouteSums:
        """Those of the epochs that have ended. They go into the next report too."""
        latest = RouteSums()
        latest.add_sums(self._program.take_sums(), self._route_of)
        self._sums.update(latest)
        self._route_of.cache_clear()
        if self.calls:
            self.calls.sites.age()
        return latest

    def _take_dropped(self) -> list[Diagnostic]:
        dropped, self._slow_dropped = self._slow_dropped, 0
        message = f"{dropped:,} slow requests came too fast to be listed"
        return [Diagnostic(WarningCode.SLOW_CALLS_DROPPED, message, count=dropped)] if dropped else []

    def _report(self, sums: RouteSums, now_ns: int, calls_share: float, *, estimated: bool) -> RequestsReport:
        calls = self.calls.ledger.reports(now_ns, calls_share or 1) if self.calls else {}
        start_ns, target = time.time_ns() - (time.monotonic_ns() - self._since_ns), self._target
        recording = Recording(
            "requests", Unit.CALLS, target.name, target.pid, start_ns, now_ns - self._since_ns, estimated=estimated
        )
        hosts = by_host(each for reports in calls.values() for each in reports)
        outside = CallsReport(calls.get(Outside.NO_REQUEST, ()), calls.get(Outside.UNKNOWN, ()), hosts, calls_share)
        routes = sums.reports({owner: reports for owner, reports in calls.items() if isinstance(owner, Route)})
        if calls_share < 1 and not self._options.is_sampled:
            routes = [it._replace(calls=[_scaled(call, it.requests) for call in it.calls]) for it in routes]
        return RequestsReport(recording, routes, False, outside)


def has_readable_libraries(target: Target) -> bool:
    return target.runtime is not None and target.runtime.major >= FIRST_READABLE


def _scaled(call: CallReport, requests: int) -> CallReport:
    """The count of all requests gives a better estimate than the share of time, in which the load may have differed."""
    if not (call.per_request and call.calls and requests):
        return call
    calls = max(call.latency.timed, round(call.per_request * requests))
    return call._replace(calls=calls, failed=round(call.failed * calls / call.calls))


def _readable_runtime(target: Target) -> ClrRuntime:
    """Raises Error."""
    clr = having(target.clr, Feature.OBJECTS)
    if clr is None or not has_readable_libraries(target):
        raise Error(
            f"{target.name} (pid {target.pid}) runs {target.runtime or 'no .NET runtime yet'}, and requests and calls "
            f"can be read on .NET {FIRST_READABLE} to 10 only."
        )
    return clr
