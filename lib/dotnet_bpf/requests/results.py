"""What dotnet-requests found. These are the values that report/ prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dotnet_bpf.model import Recording, Stack
from dotnet_bpf.model.routes import GRPC_SERVER_ERRORS, Route
from dotnet_bpf.probe.results import Latency

POOL_WAIT = "pool"


class CallReport(NamedTuple):
    """The calls of one shape that one method makes."""

    kind: str  # sql, http or tcp
    peer: str
    text: str
    callers: Stack  # the application's methods, from the one that makes the call outward
    calls: int  # that ended
    failed: int  # with no answer, or with an HTTP status of 400 or more
    per_request: float | None  # None unless a request was followed from its start to its end
    latency: Latency
    running: int = 0
    oldest_running_ns: int = 0
    until_headers: bool = False  # the times leave out the body, which the caller reads by itself

    @property
    def total_ns(self) -> int:
        return self.calls * self.latency.mean_ns + self.oldest_running_ns


class RouteReport(NamedTuple):
    route: Route
    statuses: Counter[int]
    latency: Latency
    is_stream: bool = False
    grpc_statuses: Mapping[str, int] = {}
    running: int = 0
    oldest_running_ns: int = 0
    calls: Sequence[CallReport] = ()

    @property
    def requests(self) -> int:
        return self.statuses.total()

    @property
    def server_errors(self) -> Counter[str]:
        """The requests that failed through no fault of the client's, by status."""
        errors = Counter({str(status): count for status, count in self.statuses.items() if status >= 500})
        return errors + Counter({name: n for name, n in self.grpc_statuses.items() if name in GRPC_SERVER_ERRORS})


class HostReport(NamedTuple):
    """The calls that the service made to one host."""

    host: str  # with its port
    calls: int
    failed: int  # with no response, or with a status of 400 or more
    mean_ns: int


class BusyConnection(NamedTuple):
    """A connection that is out of its pool."""

    text: str  # of the statement that it runs, or ran last
    is_running: bool
    seconds: float | None  # since that began, or since it ended
    in_transaction: bool
    callers: Stack  # of that statement
    is_by_literal: bool = False  # the call was not seen, and the method is the only one that has this text


class PoolReport(NamedTuple):
    """All pools of one library for one peer."""

    library: str
    peer: str
    busy: int
    idle: int
    limit: int | None
    waiting: int
    pools: int = 1
    connections: Sequence[BusyConnection] = ()


class CallsReport(NamedTuple):
    """What no route has."""

    of_no_request: Sequence[CallReport] = ()
    unattributed: Sequence[CallReport] = ()
    hosts: Sequence[HostReport] = ()
    share: float = 1  # of the time in which calls were followed. Their counts are scaled up by it


class RequestsReport(NamedTuple):
    recording: Recording
    routes: list[RouteReport]  # the one that took the most time in all comes first
    exact: bool  # there is evidence that every request is under its route
    calls: CallsReport = CallsReport()
    pools: Sequence[PoolReport] = ()
    share: float = 1  # of the time in which the requests that began were followed

    @property
    def requests(self) -> int:
        return sum(each.requests for each in self.routes)


class Step(NamedTuple):
    """A call of one request, or its wait for a pooled connection."""

    kind: str  # that of a call, or POOL_WAIT
    peer: str
    text: str
    callers: Stack
    start_ns: int  # from the start of the request
    duration_ns: int | None  # None if its end was not seen
    failed: bool = False


class SlowRequest(NamedTuple):
    route: Route
    path: str
    status: int
    duration_ns: int
    end_ns: int  # since the Unix epoch
    trace_id: str  # empty if the service keeps none
    steps: Sequence[Step] = ()
    has_all_steps: bool = False


class RunningRequest(NamedTuple):
    route: str
    seconds: float  # for which it has run, at least
    is_stream: bool  # it has been upgraded, as a WebSocket is, or its response has begun
    method: str = ""  # these two only if it has no route
    path: str = ""


class RequestsSeen(NamedTuple):
    """What looks at a server's connections have found, a few times a second."""

    running: list[RunningRequest]  # at the end
    begun: int  # at least
    ended: dict[str, list[float]]  # by route, for how many seconds each was seen. Most brief ones are not among them
    streaming: set[str]  # the routes that have had a lasting stream
