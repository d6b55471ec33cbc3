"""The requests that Kestrel is serving, read from its connections in memory. That shows old ones too."""

from __future__ import annotations

import bisect
import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.abi.requests import MAX_PATH_LENGTH
from dotnet_bpf.errors import FormatError
from dotnet_bpf.model.routes import NO_ROUTE
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.sockets import tcp_sockets
from dotnet_bpf.process.threads import blocked_at, thread_name
from dotnet_bpf.requests.results import RequestsSeen, RunningRequest
from dotnet_bpf.runtime.coreclr.objects import ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries import kestrel
from dotnet_bpf.runtime.libraries.activities import epoch_ns
from dotnet_bpf.runtime.libraries.kestrel import KESTREL

_APP_STARTED, _HEADERS_COMMITTED, _COMPLETED = 3, 4, 6  # of Kestrel's RequestProcessingStatus
_STATUS = "_requestProcessingStatus"
_STACK_WORDS = 1024
_WAIT_SECONDS = 0.02

_Key = tuple[int, int, int]  # the server's thread, the connection's number, and the request's on that


class _Seen(NamedTuple):
    since: float  # when it had begun at the latest, on the monotonic clock
    until: float
    route: str = ""  # it is read only at the second sight, since most requests are seen once
    ports: tuple[int, int] = (0, 0)
    is_stream: bool = False
    is_dated: bool = False  # `since` is its true start
    method: str = ""
    path: str = ""


class RunningRequests:
    """A watch on a service's requests. Each `look` compares them with those of the last one."""

    def __init__(self, process: Process, clr: ClrRuntime) -> None:
        self.has_looked = False  # whether a server's connections were ever read
        self._process = process
        self._clr = clr
        self._heap = clr.heap()
        self._clock_offset_ns = process.monotonic_offset_ns()
        self._heartbeats: list[int] = []
        self._searches = Pace(1.0)
        self._lock = threading.Lock()
        self._running: dict[_Key, _Seen] = {}
        self._counts: dict[tuple[int, int], int] = {}  # how many requests each connection has begun
        self._connections: dict[int, int] = {}  # how many each server has had
        self._begun = 0
        self._ended: defaultdict[str, list[float]] = defaultdict(list)
        self._streaming: set[str] = set()

    @property
    def are_any(self) -> bool:
        """Whether requests have come since the last `take`."""
        return self._begun > 0

    @property
    def has_server(self) -> bool:
        return bool(self._heartbeats)

    def lingering(self) -> list[RunningRequest]:
        """Those that the last two looks have both seen, other than streams."""
        seen = (it for it in self._running.values() if it.route and not it.is_stream)
        return [RunningRequest(it.route, it.until - it.since, is_stream=False) for it in seen]

    def look(self, *, at_all: bool = False) -> None:
        """With `at_all`, it also reads the requests that it sees for the first time."""
        with self._lock, contextlib.suppress(FormatError):
            if not self._heartbeats:
                self._searches.run(self._find_heartbeats)
            if self._heartbeats:
                self._note(
                    *self._clr.gc.between_collections(lambda: self._read(at_all), _WAIT_SECONDS * (1 + 20 * at_all))
                )

    def take(self) -> RequestsSeen | None:
        """What runs now, and what was seen since the last call. None if no server's connections can be read."""
        self.look(at_all=True)
        with self._lock:
            now, seen = time.monotonic(), list(self._running.values())
            # A request began before its connection last got data.
            undated = any(not each.is_dated and each.until > each.since for each in seen)
            quiet = (
                {(it.port, it.peer_port): it.quiet_seconds for it in tcp_sockets(self._process.pid)} if undated else {}
            )
            ages = (
                max(it.until - it.since, 0 if it.is_dated else quiet.get(it.ports, 0) - (now - it.until)) for it in seen
            )
            running = [
                RunningRequest(it.route, age, it.is_stream, it.method, it.path)
                for it, age in zip(seen, ages, strict=True)
            ]
            found = RequestsSeen(running, self._begun, dict(self._ended), set(self._streaming))
            self._begun, self._ended = 0, defaultdict(list)
        return found if self.has_looked else None

    def _find_heartbeats(self) -> None:
        if self._clr.module(KESTREL):
            pid = self._process.pid
            self._heartbeats = [
                tid for tid in self._process.threads() if thread_name(pid, tid) == kestrel.HEARTBEAT_THREAD
            ]

    def _read(self, at_all: bool) -> tuple[dict[_Key, _Seen], dict[tuple[int, int], int], dict[int, int]]:
        heap, running, counts, connections = self._heap, {}, {}, {}
        for server in self._heartbeats:
            stop = blocked_at(self._process.pid, server)
            words = [word for word in heap.memory.words(stop.sp, _STACK_WORDS) if word >> 32] if stop else []
            if not (manager := self._manager_among(words)):
                self._heartbeats = [tid for tid in self._heartbeats if thread_name(self._process.pid, tid)]
                raise FormatError("the heartbeat is at work")
            connections[server] = (
                manager.number("_lastConnectionId") if manager.type.has_field("_lastConnectionId") else 0
            )
            processors = kestrel.request_processors(heap, manager)
            served = list(processors.values())
            begun = zip(
                heap.numbers(served, "_requestCount"), heap.numbers(served, "_highestOpenedStreamId"), strict=True
            )
            counts.update(
                {
                    (server, it): max(count, (stream + 1) // 2)
                    for it, (count, stream) in zip(processors, begun, strict=True)
                }
            )
            owners = [(number, each) for number, it in processors.items() for each in _requests_of(it)]
            requests = [request for _, request in owners]
            columns = (heap.numbers(requests, name) for name in (_STATUS, "_requestCount"))
            now, upgraded = time.monotonic(), heap.numbers(requests, "IsUpgraded", "B")
            for (number, request), status, count, is_upgraded in zip(owners, *columns, upgraded, strict=True):
                if _APP_STARTED <= status < _COMPLETED:
                    key = server, number, count or _stream_id(request)
                    seen = self._running.get(key, _Seen(now, now))._replace(until=now)
                    if (at_all or key in self._running) and seen.route in ("", NO_ROUTE):
                        seen = _described(request, seen, self._clock_offset_ns)
                    running[key] = seen._replace(is_stream=bool(is_upgraded) or status >= _HEADERS_COMMITTED)
        return running, counts, connections

    def _manager_among(self, words: Sequence[int]) -> ClrObject | None:
        """Most words on a stack are no objects, and reading what they point at could fault a file in."""
        starts, ends = zip(*(region[:2] for region in self._clr.gc.regions()), strict=True)
        inside = [word for word in words if starts[0] <= word < ends[bisect.bisect_right(starts, word) - 1]]
        return kestrel.find_connections(self._heap, inside)

    def _note(
        self, running: dict[_Key, _Seen], counts: dict[tuple[int, int], int], connections: dict[int, int]
    ) -> None:
        if self.has_looked:
            self._begun += sum(max(0, count - self._counts.get(key, 0)) for key, count in counts.items())
            # A connection that came and went between two looks had one request at least.
            made = sum(count - self._connections.get(server, count) for server, count in connections.items())
            self._begun += max(0, made - len(counts.keys() - self._counts.keys()))
        for seen in (self._running[key] for key in self._running.keys() - running.keys()):
            if seen.route and not seen.is_stream:
                self._ended[seen.route].append(seen.until - seen.since)
        self._streaming |= {
            it.route
            for key, it in running.items()
            if it.is_stream and self._running.get(key, it._replace(is_stream=False)).is_stream
        }
        self._running, self._counts, self._connections, self.has_looked = running, counts, connections, True


def _requests_of(processor: ClrObject) -> list[ClrObject]:
    """An HTTP/1 connection is its own request. The later protocols have streams."""
    if processor.type.has_field(_STATUS):
        return [processor]
    entries = processor.field("_streams").field("_entries") if processor.type.has_field("_streams") else None
    return [each for each in entries.held() if each.type.has_field(_STATUS)] if entries else []


def _stream_id(stream: ClrObject) -> int:
    with contextlib.suppress(FormatError):
        return stream.field("_context").number("StreamId")
    return 0


def _described(request: ClrObject, seen: _Seen, clock_offset_ns: int) -> _Seen:
    seen = seen._replace(route=NO_ROUTE, ports=(request.number("LocalPort"), request.number("RemotePort")))
    with contextlib.suppress(FormatError):
        if kestrel.ENDPOINT.of(request):
            seen = seen._replace(route=str(kestrel.route_of(request)))
        else:
            method = kestrel.method_name(request.number(kestrel.METHOD.name))
            seen = seen._replace(method=method, path=kestrel.PATH.of(request).string(MAX_PATH_LENGTH))
    with contextlib.suppress(FormatError):
        if started_ns := kestrel.started_ns(request):
            return seen._replace(since=min(seen.since, (started_ns - clock_offset_ns) / 1e9), is_dated=True)
    with contextlib.suppress(FormatError):  # it has an Activity only if something logs or traces
        activity = request.field("_currentIHttpActivityFeature").field("Activity")
        started_ns = epoch_ns(request.heap.memory.pointer(activity.address + activity.type.offset("StartTimeUtc")))
        if 0 < started_ns <= time.time_ns():
            age = (time.time_ns() - started_ns) / 1e9
            return seen._replace(since=min(seen.since, time.monotonic() - age), is_dated=True)
    return seen
