"""The metrics, under OpenTelemetry's names where it has some. docs/guides/metrics.md lists them."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping

import psutil
from prometheus_client import Metric

from dotnet_bpf.export.metrics.tally import MOST_PEERS, OTHER, Histogram, Tally
from dotnet_bpf.report.text import printable
from dotnet_bpf.runtime.libraries.drivers.http_client import HTTP_CLIENT
from dotnet_bpf.targets.target import Target

Labels = Mapping[str, str]

# Prometheus keeps names that end in _count for histograms, unless they have no type.
_FAMILIES = {
    "dotnet_process_cpu_time_seconds": ("counter", "CPU time that the process has used."),
    "dotnet_process_memory_working_set_bytes": ("gauge", "Resident memory."),
    "dotnet_gc_collections": ("counter", "Collections, by the oldest generation that each collected."),
    "dotnet_gc_heap_total_allocated_bytes": ("counter", "Bytes that were allocated on the GC heap."),
    "dotnet_gc_pause_time_seconds": ("counter", "Time for which the GC stopped the process."),
    "dotnet_exceptions": ("counter", "Exceptions that were thrown or rethrown."),
    "dotnet_monitor_lock_contentions": ("counter", "Times that a thread had to wait for a lock."),
    "dotnet_thread_pool_thread_count": ("unknown", "Threads of the pool."),
    "dotnet_thread_pool_queue_length": ("gauge", "Jobs that wait for a thread of the pool."),
    "dotnet_timer_count": ("unknown", "Timers that are active."),
    "dotnet_assembly_count": ("unknown", "Assemblies that are loaded."),
    "process_thread_count": ("unknown", "Threads of the process."),
    "process_open_file_descriptor_count": ("unknown", "Descriptors that are open."),
    "dotnet_bpf_gc_heap_objects_bytes": ("gauge", "Bytes of objects, dead or alive."),
    "dotnet_bpf_gc_heap_committed_bytes": ("gauge", "Memory that the GC has committed."),
    "dotnet_bpf_lock_waiters": ("gauge", "Threads that wait for a lock."),
    "http_server_request_duration_seconds": ("histogram", "Requests that Kestrel has served."),
    "http_server_active_requests": ("gauge", "Requests that Kestrel is serving."),
    "http_client_request_duration_seconds": ("histogram", "Calls of HttpClient."),
    "db_client_operation_duration_seconds": ("histogram", "Calls to a database."),
    "dotnet_bpf_tcp_call_duration_seconds": ("histogram", "Calls of any other TCP client."),
    "dotnet_bpf_failed_calls": ("counter", "Calls that got no answer, or an HTTP status of 400 or more."),
    "http_client_open_connections": ("gauge", "Connections in HttpClient's pools."),
    "db_client_connection_count": ("unknown", "Connections in a database driver's pools."),
    "db_client_connection_max": ("gauge", "The most connections that those pools allow."),
    "db_client_connection_pending_requests": ("gauge", "Callers that wait for one of those connections."),
    "dotnet_bpf_unwatched_seconds": ("counter", "While it rises, the counts of requests or of calls are estimates."),
    "dotnet_bpf_finding": ("gauge", "1 for each finding of the last review."),
    "dotnet_bpf_incidents": ("counter", "Incidents of the recorder, across restarts."),
}
_VITALS = {
    "resident": ("dotnet_process_memory_working_set_bytes", 1),
    "allocated": ("dotnet_gc_heap_total_allocated_bytes", 1),
    "paused_us": ("dotnet_gc_pause_time_seconds", 10**6),
    "exceptions": ("dotnet_exceptions", 1),
    "contentions": ("dotnet_monitor_lock_contentions", 1),
    "pool_threads": ("dotnet_thread_pool_thread_count", 1),
    "pool_queue": ("dotnet_thread_pool_queue_length", 1),
    "timers": ("dotnet_timer_count", 1),
    "assemblies": ("dotnet_assembly_count", 1),
    "threads": ("process_thread_count", 1),
    "descriptors": ("process_open_file_descriptor_count", 1),
    "heap": ("dotnet_bpf_gc_heap_objects_bytes", 1),
    "committed": ("dotnet_bpf_gc_heap_committed_bytes", 1),
    "lock_waiters": ("dotnet_bpf_lock_waiters", 1),
}
_CALLS = {
    "http": "http_client_request_duration_seconds",
    "sql": "db_client_operation_duration_seconds",
    "tcp": "dotnet_bpf_tcp_call_duration_seconds",
}
_MOST_FINDINGS = 20


def service_labels(target: Target) -> dict[str, str]:
    """Those that stay across its restarts."""
    pod = target.pod
    names = {"k8s_namespace_name": pod.namespace, "k8s_pod_name": pod.name, "k8s_container_name": pod.container}
    return {"service_name": target.name, **names}


class Families:
    """The samples of one scrape."""

    def __init__(self) -> None:
        self._metrics = {name: Metric(name, text, kind) for name, (kind, text) in _FAMILIES.items()}

    def metrics(self) -> list[Metric]:
        return [each for each in self._metrics.values() if each.samples]

    def add(self, name: str, labels: Labels, value: float, suffix: str = "") -> None:
        metric = self._metrics[name]
        shown = {key: printable(text) for key, text in labels.items() if text}
        metric.add_sample(name + ("_total" if metric.type == "counter" else suffix), shown, value)

    def add_process(self, target: Target, tally: Tally) -> None:
        own = {**service_labels(target), "process_pid": str(target.pid)}
        self._add_figures(own, target.pid, tally.vitals)
        for (method, route, status), histogram in tally.requests.items():
            labels = {"http_request_method": method, "http_route": route, "http_response_status_code": status}
            self._add_histogram("http_server_request_duration_seconds", own | labels, histogram)
        if tally.running_requests is not None:
            self.add("http_server_active_requests", own, tally.running_requests)
        for (kind, peer), histogram in tally.calls.items():
            self._add_histogram(_CALLS[kind], own | _server(peer), histogram)
            self.add("dotnet_bpf_failed_calls", own | _server(peer) | {"kind": kind}, tally.failed_calls[kind, peer])
        self._add_pools(own, tally)
        for what, seconds in tally.unwatched_seconds.items():
            self.add("dotnet_bpf_unwatched_seconds", own | {"of": what}, seconds)
        for kind, method in list(dict.fromkeys(tally.findings))[:_MOST_FINDINGS]:
            self.add("dotnet_bpf_finding", own | {"kind": kind, "method": method}, 1)

    def _add_figures(self, own: dict[str, str], pid: int, vitals: Mapping[str, float]) -> None:
        with contextlib.suppress(psutil.Error):
            for mode, seconds in zip(("user", "system"), psutil.Process(pid).cpu_times(), strict=False):
                self.add("dotnet_process_cpu_time_seconds", own | {"cpu_mode": mode}, seconds)
        for figure, (name, divisor) in _VITALS.items():
            if figure in vitals:
                self.add(name, own, vitals[figure] / divisor)
        if "collections" in vitals:
            counts = [vitals["collections"], vitals["older_collections"], vitals["full_collections"], 0]
            for number in range(3):
                self.add(
                    "dotnet_gc_collections",
                    own | {"gc_heap_generation": f"gen{number}"},
                    counts[number] - counts[number + 1],
                )

    def _add_histogram(self, name: str, labels: dict[str, str], histogram: Histogram) -> None:
        buckets = histogram.buckets()
        for bound, count in buckets:
            self.add(name, labels | {"le": bound}, count, "_bucket")
        self.add(name, labels, buckets[-1][1], "_count")
        self.add(name, labels, histogram.seconds, "_sum")

    def _add_pools(self, own: dict[str, str], tally: Tally) -> None:
        sums: Counter[tuple[str, str, str, str]] = Counter()
        for number, pool in enumerate(sorted(tally.pools, key=lambda it: -it.busy)):
            peer = pool.peer if number < MOST_PEERS and not pool.peer.startswith("/") else OTHER
            if pool.library == HTTP_CLIENT.library:
                for state, count in ("active", pool.busy), ("idle", pool.idle):
                    sums["http_client_open_connections", peer, "http_connection_state", state] += count
                continue
            for state, count in ("used", pool.busy), ("idle", pool.idle):
                sums["db_client_connection_count", peer, "db_client_connection_state", state] += count
            sums["db_client_connection_pending_requests", peer, "", ""] += pool.waiting
            sums.update({("db_client_connection_max", peer, "", ""): pool.limit} if pool.limit else {})
        for (name, peer, key, state), count in sums.items():
            self.add(name, own | _server(peer) | {key: state}, count)


def _server(peer: str) -> dict[str, str]:
    address, _, port = peer.rpartition(":")
    return {"server_address": address.strip("[]"), "server_port": port} if port.isdigit() else {"server_address": peer}
