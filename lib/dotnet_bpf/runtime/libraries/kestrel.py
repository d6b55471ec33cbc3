"""Kestrel's connections, and what ASP.NET Core keeps of each request."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

from dotnet_bpf.abi.continuations import MAX_ROUTE_LENGTH
from dotnet_bpf.errors import FormatError
from dotnet_bpf.model.routes import NO_ROUTE, Route
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD
from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.coreclr.objects import ClrHeap, ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.coreclr.types import ClrType
from dotnet_bpf.runtime.libraries import event_sources
from dotnet_bpf.runtime.libraries.collections import concurrent_values, weak_targets
from dotnet_bpf.runtime.libraries.fields import LibraryField

KESTREL = "Microsoft.AspNetCore.Server.Kestrel.Core"
HOSTING = "Microsoft.AspNetCore.Hosting"
FIRST_READABLE = 8  # the oldest ASP.NET Core whose requests can be read
HOSTING_SOURCE = f"{HOSTING}.HostingEventSource"
_ROUTING = "Microsoft.AspNetCore.Routing"
_HTTP, _SOCKETS = f"{KESTREL}.Internal.Http", "Microsoft.AspNetCore.Server.Kestrel.Transport.Sockets"
_ITEMS, _PIPELINES = "Microsoft.AspNetCore.Http", "System.IO.Pipelines"
_CONNECTION = f"{_HTTP}.HttpProtocol"
_CONTEXT = f"{HOSTING}.HostingApplication+Context"
# The state machine of the loop that serves a connection. The number in its name differs between releases.
KESTREL_LOOP = re.compile(re.escape(_CONNECTION) + r"\+<ProcessRequests>d__\d+`1")

METHOD, STATUS, PATH, ENDPOINT = (
    LibraryField(KESTREL, _CONNECTION, name) for name in ("Method", "_statusCode", "Path", "_endpoint")
)
OWN_PORT, PEER_PORT, IS_UPGRADED, IS_ABORTED = (
    LibraryField(KESTREL, _CONNECTION, name) for name in ("LocalPort", "RemotePort", "IsUpgraded", "_connectionAborted")
)
ENDPOINT_NAME = LibraryField(f"{_ITEMS}.Abstractions", f"{_ITEMS}.Endpoint", "DisplayName")
PATTERN = LibraryField(_ROUTING, f"{_ROUTING}.RouteEndpoint", "RoutePattern")
TEMPLATE = LibraryField(_ROUTING, f"{_ROUTING}.Patterns.RoutePattern", "RawText")
STARTED = LibraryField(HOSTING, _CONTEXT, "StartTimestamp")
ACTIVITY_FEATURE = LibraryField(HOSTING, _CONTEXT, "HttpActivityFeature")
TIMED_REQUESTS = LibraryField(HOSTING, HOSTING_SOURCE, "_currentRequests")
BEGUN_REQUESTS = LibraryField(HOSTING, HOSTING_SOURCE, "_totalRequests")

# Paths from a connection.
_HEADERS = LibraryField(KESTREL, _CONNECTION, "HttpResponseHeaders")
_ENTRIES = LibraryField(CORE_LIBRARY, "System.Collections.Generic.Dictionary`2", "_entries")
ITEMS = (
    LibraryField(KESTREL, _CONNECTION, "_currentIItemsFeature"),
    LibraryField(_ITEMS, f"{_ITEMS}.Features.ItemsFeature", "Items"),
    LibraryField(_ITEMS, f"{_ITEMS}.ItemsDictionary", "_items"),
    _ENTRIES,
)
CONTENT_TYPE = (
    _HEADERS,
    LibraryField(KESTREL, f"{_HTTP}.HttpResponseHeaders", "_headers"),
    LibraryField(KESTREL, f"{_HTTP}.HttpResponseHeaders+HeaderReferences", "_ContentType"),
)
OTHER_HEADERS = _HEADERS, LibraryField(KESTREL, f"{_HTTP}.HttpHeaders", "MaybeUnknown"), _ENTRIES
GRPC_TRAILER = (
    LibraryField(KESTREL, _CONNECTION, "ResponseTrailers"),
    LibraryField(KESTREL, f"{_HTTP}.HttpResponseTrailers", "_headers"),
    LibraryField(KESTREL, f"{_HTTP}.HttpResponseTrailers+HeaderReferences", "_GrpcStatus"),
)
UNSENT_BYTES = (
    LibraryField(KESTREL, f"{_HTTP}.Http1Connection", "_context"),
    LibraryField(KESTREL, f"{KESTREL}.Internal.BaseHttpConnectionContext", "ConnectionContext"),
    LibraryField(_SOCKETS, f"{_SOCKETS}.Internal.SocketConnection", "_originalTransport"),
    LibraryField(_SOCKETS, f"{_PIPELINES}.DuplexPipe", "Output"),
    LibraryField(_PIPELINES, f"{_PIPELINES}.Pipe+DefaultPipeWriter", "_pipe"),
    LibraryField(_PIPELINES, f"{_PIPELINES}.Pipe", "_unconsumedBytes"),
)

HEARTBEAT_THREAD = "Kestrel Timer"
_ACTION = re.compile(r"(?P<controller>\w+?)(?:Controller)?\.(?P<action>\w+?)(?:Async)? \([^()]*\)$")
_ACTION_PARAMETER = re.compile(r"(?i)\{(controller|action)(?:[:=?][^{}]*)?\}")
_HEARTBEAT, _PROCESSOR = f"{KESTREL}.Internal.Infrastructure.Heartbeat", "_requestProcessor"
_MAX_NAME = 1024
_METHODS = ("GET", "PUT", "DELETE", "POST", "HEAD", "TRACE", "PATCH", "CONNECT", "OPTIONS")  # as Kestrel numbers them


def find_loop(clr: ClrRuntime) -> ClrType | None:
    """None until Kestrel has had a connection. Raises FormatError."""
    definitions = clr.definitions(KESTREL)
    if definitions is None or ENDPOINT.owner_in(clr) is None:
        return None
    names = map(definitions.type_name, definitions.nested_types(clr.type_token(KESTREL, _CONNECTION)))
    return next((clr.find_type(KESTREL, name) for name in names if KESTREL_LOOP.fullmatch(name)), None)


def route_of(connection: ClrObject) -> Route:
    """The route of the request that a connection is serving. Raises FormatError if it has none."""
    endpoint = ENDPOINT.of(connection)
    template, name = TEMPLATE.of(PATTERN.of(endpoint)).string(MAX_ROUTE_LENGTH), ENDPOINT_NAME.of(endpoint)
    return make_route(
        connection.number(METHOD.name), template, name.string(_MAX_NAME)[-MAX_ROUTE_LENGTH:] if name else ""
    )


def started_ns(connection: ClrObject) -> int:
    """When its request began, on the process's monotonic clock, or 0 if that is not timed. Raises FormatError."""
    name = next((each for each in connection.type.fields if ".HostContext>" in each), None)
    return context.number(STARTED.name) if name and (context := connection.field(name)) else 0


def timed_requests_ended(clr: ClrRuntime) -> int:
    """How many hosting has seen end, of those that began while its event source was on. Raises FormatError."""

    def read() -> int:
        source = _hosting_source(clr)
        return source.number(BEGUN_REQUESTS.name) - source.number(TIMED_REQUESTS.name) if source else 0

    # A request that begins is in the one count a moment before it is in the other.
    return min(clr.gc.between_collections(read) for _ in range(2))


def has_requests_timed_for_none(clr: ClrRuntime) -> bool:
    """Whether requests still run that are timed for a session that has ended. Raises FormatError."""
    source = _hosting_source(clr)
    return not source or (not source.number(event_sources.IS_ENABLED.name) and source.number(TIMED_REQUESTS.name) > 0)


def _hosting_source(clr: ClrRuntime) -> ClrObject | None:
    owner = TIMED_REQUESTS.owner_in(clr)
    return clr.heap().static(owner, "Log") if owner else None


def find_connections(heap: ClrHeap, heartbeat_stack: Sequence[int]) -> ClrObject | None:
    """A server's ConnectionManager, from the words on the stack of its heartbeat's thread. Raises FormatError."""
    for heartbeat in (each for each in heap.objects(heartbeat_stack) if each.type.name == _HEARTBEAT):
        with contextlib.suppress(FormatError):  # it is an old copy
            for handler in heartbeat.field("_callbacks").held():
                if (
                    handler.type.has_field("_connectionReferences")
                    and handler.field("_walkCallback").field("_target") == handler
                ):
                    return handler
    return None


def request_processors(heap: ClrHeap, manager: ClrObject) -> dict[int, ClrObject]:
    """What serves each connection, by the connection's number. Raises FormatError."""
    references = concurrent_values(manager.field("_connectionReferences"))
    connections = weak_targets(heap.fields(references, "_weakReference"))
    # The first that a connection asks to be told of each heartbeat is the one that speaks HTTP on it.
    lists = heap.fields(heap.fields(connections, "_heartbeatHandlers"), "_items")
    states = heap.objects(
        heap.memory.pointers([it.address and it.address + heap.layout.array.elements.offset + WORD for it in lists])
    )
    for index in (index for index, state in enumerate(states) if lists[index] and not state.type.has_field(_PROCESSOR)):
        states[index] = next((it for it in lists[index].held() if it.type.has_field(_PROCESSOR)), states[index])
    processors = zip(heap.numbers(references, "_id", "q"), heap.fields(states, _PROCESSOR), strict=True)
    return {number: processor for number, processor in processors if processor}


def make_route(method: int, template: str | None, endpoint_name: str = "") -> Route:
    """A controller's template has no leading slash, or has "~/". A conventional one serves many actions."""
    path = NO_ROUTE if template is None else "/" + template.removeprefix("~").removeprefix("/")
    if action := _ACTION_PARAMETER.search(path) and _ACTION.search(endpoint_name):
        path = _ACTION_PARAMETER.sub(lambda parameter: action[parameter[1].lower()], path)
    return Route(method_name(method), path)


def method_name(number: int) -> str:
    return _METHODS[number] if 0 <= number < len(_METHODS) else "OTHER"
