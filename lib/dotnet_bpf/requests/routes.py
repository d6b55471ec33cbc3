"""The sums of the requests of each route."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from dotnet_bpf.abi.requests import EndedRequest, RequestKey, RequestSum
from dotnet_bpf.formats.masking import mask_path
from dotnet_bpf.model.routes import GRPC_STATUSES, NO_ROUTE, OTHER_PATHS, Route
from dotnet_bpf.probe.latency.histogram import Durations, fine_bucket
from dotnet_bpf.requests.results import CallReport, RouteReport, RunningRequest

MAX_PATH_GROUPS = 200
_MAX_SIBLINGS = 20  # a segment that takes more values than this is an id, though it looks like a word


class PathGroups:
    """Routes for the requests of a service that has a router of its own."""

    def __init__(self) -> None:
        self._groups: set[Route] = set()
        self._children: defaultdict[str, set[str]] = defaultdict(set)

    def route(self, method: str, path: str) -> Route:
        template = ""
        for segment in mask_path(path).split("/")[1:]:
            known = self._children.get(template, ())
            is_kept = segment in known or len(known) < _MAX_SIBLINGS or not template
            template += f"/{segment if is_kept else '{id}'}"
        route = Route(method, template or "/")
        if route not in self._groups:
            if len(self._groups) >= MAX_PATH_GROUPS:
                return Route(method, OTHER_PATHS)
            self._groups.add(route)
            while template:
                template, _, segment = template.rpartition("/")
                self._children[template].add(segment)
        return route


@dataclass
class _Sum:
    statuses: Counter[int] = field(default_factory=Counter)
    grpc_statuses: Counter[int] = field(default_factory=Counter)
    durations: Durations = field(default_factory=Durations)
    running: list[float] = field(default_factory=list)


class RouteSums:
    """The requests of one report. A route's streams are apart from its other requests."""

    def __init__(self) -> None:
        self._sums: defaultdict[tuple[Route, bool], _Sum] = defaultdict(_Sum)

    def update(self, other: RouteSums) -> None:
        """Adds the requests that have ended in the other."""
        for key, theirs in other._sums.items():
            its = self._sums[key]
            its.statuses.update(theirs.statuses)
            its.grpc_statuses.update(theirs.grpc_statuses)
            its.durations.update(theirs.durations)

    def failures(self) -> int:
        """The requests with a 5xx, or with any gRPC status but OK. It is much quicker than `reports`."""
        sums = self._sums.values()
        failed = sum(count for it in sums for status, count in it.statuses.items() if status >= 500)
        return failed + sum(count for it in sums for status, count in it.grpc_statuses.items() if status > 1)

    def add_sums(self, items: Iterable[tuple[RequestKey, RequestSum]], route_of: Callable[[int], Route]) -> None:
        for key, (times, total_ns) in items:
            self._add(self._sums[route_of(key.route), bool(key.is_stream)], key, key.bucket, times, total_ns)

    def add_request(self, route: Route, request: EndedRequest) -> None:
        its, weight, duration_ns = self._sums[route, bool(request.is_stream)], request.weight, request.duration_ns
        self._add(its, request, fine_bucket(duration_ns), weight, weight * duration_ns)

    def add_running(self, requests: Iterable[RunningRequest], paths: PathGroups) -> None:
        for each in requests:
            method, _, template = each.route.partition(" ")
            route = Route(method, template)
            if each.route == NO_ROUTE:
                route = paths.route(each.method, each.path) if each.path else Route(each.method, NO_ROUTE)
            self._sums[route, each.is_stream].running.append(each.seconds)

    def reports(self, calls: Mapping[Route, Sequence[CallReport]]) -> list[RouteReport]:
        """The one that took the most time comes first, and streams come last."""
        sums = {key: its for key, its in self._sums.items() if its.running or its.statuses.total()}
        sums |= {(route, False): _Sum() for route in calls.keys() - {route for route, _ in sums}}
        reports = [
            RouteReport(
                route,
                +its.statuses,
                its.durations.summary(),
                is_stream,
                {_grpc_name(number - 1): count for number, count in sorted(its.grpc_statuses.items()) if number},
                len(its.running),
                int(1e9 * max(its.running, default=0)),
                () if is_stream and (route, False) in sums else calls.get(route, ()),
            )
            for (route, is_stream), its in sums.items()
        ]
        return sorted(reports, key=lambda it: (it.is_stream, -it.requests * it.latency.mean_ns - it.oldest_running_ns))

    def _add(self, its: _Sum, outcome: RequestKey | EndedRequest, bucket: int, times: int, total_ns: int) -> None:
        its.statuses[outcome.status] += times
        its.grpc_statuses[outcome.grpc_status] += times
        its.durations.add(bucket, times, total_ns)


def _grpc_name(number: int) -> str:
    return GRPC_STATUSES[number] if number < len(GRPC_STATUSES) else str(number)
