"""HttpClient over SocketsHttpHandler, as .NET 8 to 10 have it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.abi.requests import RecipePart
from dotnet_bpf.runtime.coreclr.objects import ClrHeap, ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.collections import concurrent_values, stack_length, weak_targets
from dotnet_bpf.runtime.libraries.drivers.driver import CONNECT, Driver, PoolState, Read, Recipe
from dotnet_bpf.runtime.libraries.fields import LibraryField
from dotnet_bpf.runtime.libraries.tasks import PENDING, PENDING_MASK, STATE_FLAGS
from dotnet_bpf.runtime.libraries.thread_pool import ThreadPool

HTTP = "System.Net.Http"  # the assembly, and its EventSource
_MAX_TIMERS, _MAX_HOST = 4096, 256
_NO_LIMIT = 2**31 - 1
_CONTENT_READ = 0  # of HttpCompletionOption
_MESSAGE = f"{HTTP}.HttpRequestMessage"
_URL = LibraryField(HTTP, _MESSAGE, "_requestUri"), LibraryField("System.Private.Uri", "System.Uri", "_string")
_VERB = LibraryField(HTTP, _MESSAGE, "_method"), LibraryField(HTTP, f"{HTTP}.HttpMethod", "_method")


class HttpEvent(IntEnum):
    START = 1
    STOP = 2
    FAILED = 3


def _recipe(machine: str, reads_body: Callable[[int], bool], detail: str = "") -> Recipe:
    parts = {
        RecipePart.TEXT: Read("request", _URL),
        RecipePart.VERB: Read("request", _VERB),
        RecipePart.SUBJECT: Read("request"),
        RecipePart.RESPONSE: Read("response"),
    }
    return Recipe(machine, parts | ({RecipePart.DETAIL: Read(detail)} if detail else {}), reads_body=reads_body)


def _connection_pools(clr: ClrRuntime, heap: ClrHeap) -> list[ClrObject]:
    """Those of all handlers, each of which has a timer that cleans its pools. Raises FormatError."""
    timers = list(ThreadPool(clr).some_timers(_MAX_TIMERS)) if clr.module(HTTP) else []
    states = [each for each in heap.fields(timers, "_state") if "HttpConnectionPoolManager" in each.type.full_name]
    managers = {each for each in weak_targets(states) if each.type.has_field("_pools")}
    return [pool for each in managers for pool in concurrent_values(each.field("_pools"))]


class Protocols(NamedTuple):
    http2: bool
    http1_over_tls: bool


def protocols_in_use(clr: ClrRuntime) -> Protocols:
    """Those that the pools have connections for. Raises FormatError."""
    pools = _connection_pools(clr, clr.heap())
    shared = {pool for pool in pools if pool.number("_associatedHttp2ConnectionCount")}
    plain = (pool for pool in pools if pool not in shared or pool.number("_associatedHttp11ConnectionCount"))
    return Protocols(bool(shared), any(pool.field("_sslOptionsHttp11") for pool in plain))


def _pools(clr: ClrRuntime, heap: ClrHeap) -> Iterator[PoolState]:
    """Those of HTTP/1.1. Calls share a connection of HTTP/2."""
    for pool in _connection_pools(clr, heap):
        origin, limit = pool.field("_originAuthority"), pool.number("_maxHttp11Connections")
        if origin and (opened := pool.number("_associatedHttp11ConnectionCount")):
            if pool.type.has_field("_http11Connections"):
                idle = stack_length(pool.field("_http11Connections"))
            else:
                idle = pool.field("_availableHttp11Connections").number("_size")
            # The queue is a struct, whose first word is an array. A call that has given up may still be in it.
            queued = queue.held() if (queue := pool.field("_http11RequestQueue")) else []
            tasks = heap.fields([each for each in queued if each.type.has_field("_task")], "_task")
            waiting = sum(flags & PENDING_MASK == PENDING for flags in heap.numbers(tasks, STATE_FLAGS.name))
            peer = f"{origin.field('HostValue').string(_MAX_HOST)}:{origin.number('Port')}"
            yield PoolState(peer, max(0, opened - idle), idle, None if limit == _NO_LIMIT else limit, waiting)


HTTP_CLIENT = Driver(
    "HttpClient",
    HTTP,
    None,
    (
        _recipe(r"\.HttpConnection\+<SendAsync>d", lambda _: True),
        _recipe(r"\.HttpClient\+<<SendAsync>g__Core", lambda option: option == _CONTENT_READ, "completionOption"),
        _recipe(r"\.HttpClient\+<GetStringAsyncCore>d", lambda _: True),
        _recipe(r"\.HttpClient\+<GetByteArrayAsyncCore>d", lambda _: True),
        _recipe(r"\.HttpClient\+<GetStreamAsyncCore>d", lambda _: False),
        _recipe(r"\.HttpMessageInvoker\+<<SendAsync>g__SendAsyncWithTelemetry", lambda _: False),
        Recipe(r"\+<WaitForConnectionWithTelemetryAsync>d", {RecipePart.WAIT: Read("startingTimestamp")}),
    ),
    {r"ConnectHelper|HttpConnectionPool\+<(Connect|Establish|CreateHttp11|AddHttp|InjectNewHttp)": CONNECT},
    _pools,
    r"WaitForConnection|TaskCompletionSourceWithCancellation",
    r"Http2Connection(\+|::)",
)
