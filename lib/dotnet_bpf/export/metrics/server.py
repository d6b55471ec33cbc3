"""The server that Prometheus scrapes."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.registry import Collector

from dotnet_bpf.analysis.findings.finding import Finding
from dotnet_bpf.errors import Error
from dotnet_bpf.export.metrics.families import Families, service_labels
from dotnet_bpf.export.metrics.tally import Tally
from dotnet_bpf.run.recording.buffer import Buffer
from dotnet_bpf.run.triage.observation import Observation

_MOST_INCIDENT_SERIES = 1000  # the one that was counted least lately goes


class MetricsServer(Collector):
    """The report's thread tells it what happens, and the server's threads read."""

    def __init__(self, host: str, port: int) -> None:
        """Raises Error."""
        self._lock = threading.Lock()
        self._tallies: dict[Buffer, Tally] = {}
        self._incidents: Counter[tuple[tuple[str, str], ...]] = Counter()
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            raise Error(f"cannot serve metrics on {host}:{port}: {getattr(error, 'strerror', error)}.") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_port}/metrics"

    def on_round(self, buffers: Sequence[Buffer]) -> None:
        with self._lock:
            self._tallies = {it: self._tallies.get(it) or Tally() for it in buffers}
            for buffer, tally in self._tallies.items():
                tally.add_round(buffer)

    def on_review(self, buffer: Buffer, seen: Observation, findings: Sequence[Finding]) -> None:
        with self._lock:
            tally = self._tallies.setdefault(buffer, Tally())
            tally.add_review(seen)
            tally.findings = [(it.kind, it.cause or it.method or "") for it in findings]

    def on_incident(self, buffer: Buffer, kind: str) -> None:
        key = (*service_labels(buffer.target).items(), ("kind", kind))
        with self._lock:
            self._incidents[key] = self._incidents.pop(key, 0) + 1
            if len(self._incidents) > _MOST_INCIDENT_SERIES:
                del self._incidents[next(iter(self._incidents))]

    def collect(self) -> list[Metric]:
        families = Families()
        with self._lock:
            for buffer, tally in self._tallies.items():
                families.add_process(buffer.target, tally)
            for labels, count in self._incidents.items():
                families.add("dotnet_bpf_incidents", dict(labels), count)
        return families.metrics()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
