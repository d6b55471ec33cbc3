"""What a collector gives."""

from __future__ import annotations

from typing import NamedTuple

from dotnet_bpf.model.stack import RawStack


class Labels(NamedTuple):
    """Where a sample's events happened. What was not recorded stays empty."""

    pid: int = 0
    process: str = ""  # its name
    tid: int = 0
    thread: str = ""  # its name
    state: str = ""  # of the thread, where an event tells: "running", "blocked" or "preempted"
    time_ms: int = 0  # on a timeline, when its slice begins, from the recording's start
    route: str = ""  # of the request that it serves, such as "GET /cart/{id}"
    holder: str = ""  # the name of the thread that held the lock when the wait began
    container: str = ""  # the id of the process's container
    pod: str = ""  # the UID of its Kubernetes pod
    runtime: str = ""  # such as ".NET 8.0.15"
    namespace: str = ""  # of that pod
    pod_name: str = ""


class Sample(NamedTuple):
    """The summed weight of the events that share a stack and labels."""

    event: str
    stack: RawStack
    weight: int
    time_ns: int = 0  # CLOCK_MONOTONIC at the first of the events; on a timeline, within their slice
    labels: Labels = Labels()
