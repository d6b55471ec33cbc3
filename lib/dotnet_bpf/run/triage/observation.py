"""What was seen of a process in one stretch of time. Findings are made from this alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from enum import Enum, auto
from typing import NamedTuple

from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.endings.results import Death
from dotnet_bpf.heap.resident.results import Accounts, Growth
from dotnet_bpf.model import Diagnostic, Profile, Stack
from dotnet_bpf.process.children import BlockedChild
from dotnet_bpf.process.limits.cpu_use import CpuUse
from dotnet_bpf.process.limits.headroom import Headroom
from dotnet_bpf.requests.results import CallsReport, PoolReport, RequestsReport, RequestsSeen
from dotnet_bpf.run.triage.vitals import Vitals
from dotnet_bpf.threads.dump import PendingCall, ThreadDump


class Need(Enum):
    """What may be lacking from an observation."""

    FIGURES = auto()  # of the runtime, from its memory
    THREADS = auto()
    LOCKS = auto()
    PENDING_CALLS = auto()
    RUNNING_REQUESTS = auto()
    STATUSES = auto()  # of the requests that ended
    CALLS = auto()
    POOLS = auto()


class Limits(NamedTuple):
    """None where there is no such limit, or it is not known."""

    memory: Headroom | None = None  # the one that is fullest
    heap: int | None = None  # the GC's hard limit
    descriptors: int | None = None
    threads_left: int | None = None


class Holdings(NamedTuple):
    """What a resource that rises is made of. Each is looked into only then."""

    accounts: Accounts | None = None  # also when the memory is nearly full
    growth: Growth | None = None
    descriptors: Mapping[str, int] = {}  # by kind, now
    descriptors_before: Mapping[str, int] = {}
    timers: Mapping[Stack, int] = {}  # some of the newest, by their callback
    assemblies: Mapping[str, int] = {}  # by name, without its digits


class Observation(NamedTuple):
    process: str
    pid: int
    runtime: str
    age: float  # of the process, in seconds
    cpu: CpuUse
    limits: Limits
    vitals: list[Vitals]  # of this stretch. There is always one
    history: list[Vitals]  # of up to a minute, which ends with this stretch
    profiles: dict[str, Profile]  # by event. Only cpu-clock is always there
    throws: Mapping[Stack, int] = {}  # a sample of the exceptions, each with its type and message as the leaf
    requests: RequestsReport | None = None  # those that ended
    running: RequestsSeen | None = None
    calls: CallsReport = CallsReport()  # those that are under no route
    pools: Sequence[PoolReport] = ()
    threads: ThreadDump | None = None  # at its end
    pending: Sequence[Counter[PendingCall]] = ()  # the last few searches of the heap, the newest last
    lasting: Set[PendingCall] = frozenset()  # where one and the same call was met by two searches in a row
    caught: Mapping[PendingCall, int] = {}  # the calls of requests that lingered, wherever in this stretch
    children: Sequence[BlockedChild] = ()
    holdings: Holdings = Holdings()
    death: Death | None = None
    lacking: Mapping[Need, str] = {}  # with the reason
    diagnostics: Sequence[Diagnostic] = ()

    @property
    def seconds(self) -> float:
        return max(1, self.profiles[CPU_CLOCK].recording.duration_ns) / 1e9
