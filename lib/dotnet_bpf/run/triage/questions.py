"""What triage asks of the runtime, or has the kernel count, once there is evidence that it is worth the cost."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence

from dotnet_bpf.collect.events import Event, ExceptionEvent, RuntimeEvent, SampledEvent
from dotnet_bpf.errors import Error
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.limits.cpu_use import CpuMeter, CpuUse
from dotnet_bpf.requests.results import RequestsReport
from dotnet_bpf.run.profiler import Profiler
from dotnet_bpf.run.session import TraceSession
from dotnet_bpf.run.triage.holdings import LEAST_BYTES, rises
from dotnet_bpf.run.triage.sampled_requests import SampledRequests, Sampling
from dotnet_bpf.run.triage.vitals import Vitals, increase, latest, per_second
from dotnet_bpf.targets.target import Target

# Above these rates an event is given up.
GC_PAUSES = RuntimeEvent("gc", rate_limit=4000)
THROWS = ExceptionEvent("exception", rate_limit=1000, messages=True)
ALLOCATIONS = RuntimeEvent("alloc", rate_limit=2000)
PAGE_FAULTS = SampledEvent("page-faults", period=64)

_PAUSE_SHARE, _FULL_COLLECTIONS = 0.05, 3
_FULL_COLLECTIONS_A_SECOND = 1
_MISSES = 3
_BUSY_CORES = 0.05
_REVIEW_SECONDS, _LEAST_KEPT_SECONDS = 0.5, 30
# The first session has the runtime compile its event code, at once and on one core, for 0.2 to 0.4 s.
_LEAST_QUOTA, _LEAST_SPARE = 1, 0.5

_log = logging.getLogger(__name__)


def why_not_affordable(use: CpuUse) -> str:
    """Empty if the process's CPU quota has room for a session."""
    if use.quota and (use.available_cores < _LEAST_QUOTA or use.quota.cores - use.cores < _LEAST_SPARE):
        return f"its CPU quota of {use.available_cores:g} cores has no room for an event session"
    return ""


def events_worth_counting(recent: Sequence[Vitals], history: Sequence[Vitals], use: CpuUse, misses: int) -> set[Event]:
    """`misses` are the looks in a row that found none of the exceptions that were thrown."""
    if latest(recent, "collections") is None:  # only events can tell of such a runtime
        return {GC_PAUSES, THROWS} if use.cores >= _BUSY_CORES else set()
    is_full_often = (per_second(recent, "full_collections") or 0) >= _FULL_COLLECTIONS_A_SECOND
    is_full_often &= (increase(recent, "full_collections") or 0) >= _FULL_COLLECTIONS
    is_pausing = len(recent) > _FULL_COLLECTIONS and (per_second(recent, "paused_us") or 0) / 1e6 >= _PAUSE_SHARE
    evidence = {
        GC_PAUSES: is_full_often or is_pausing,
        THROWS: misses >= _MISSES,
        ALLOCATIONS: rises(history, "old_heap", 4 * LEAST_BYTES),
        PAGE_FAULTS: rises(history, "anonymous", LEAST_BYTES),
    }
    return {event for event, is_evident in evidence.items() if is_evident}


class Questions:
    """The requests and the events that are being followed, and the meter of the CPU time that is the service's own.

    It asks on the report's thread. The loop may close it at any time, and then waits for that.
    """

    def __init__(self, session: TraceSession, target: Target, sampling: Sampling, profiler: Profiler | None) -> None:
        """With no profiler, no events are counted."""
        self.why_no_requests = ""
        self._session = session
        self._profiler = profiler
        self._target = target
        self._sampling = sampling
        self._lock = threading.Lock()
        self._is_closed = False
        self.requests: SampledRequests | None = None
        self._evident: dict[Event, float] = {}  # those that are counted, and when there was last evidence for each
        self._refused: set[Event] = set()
        self._reviews = Pace(_REVIEW_SECONDS)
        self._meter, self._recent_meter = CpuMeter(target.process), CpuMeter(target.process, with_waits=False)
        self._uses: list[CpuUse] = []  # of the stretches since the last report in which we asked nothing

    @property
    def may_ask_for_requests(self) -> bool:
        return not (self.requests or self.why_no_requests) and self._sampling.is_allowed()

    @property
    def is_review_due(self) -> bool:
        return self._reviews.is_due

    def restart_meter(self) -> None:
        self._meter.take()
        self._uses = []

    def ask_for_requests(self) -> None:
        self.why_no_requests = why_not_affordable(self._recent_meter.take())
        with self._lock:
            if self.why_no_requests or self._is_closed:
                return
            requests = None
            try:
                self._target.events.require_reachable()
                with self._not_metered():
                    self._session.need_unwinder().continuations.choose(self._target)
                    self._session.wait_ready()
                    requests = SampledRequests(self._target, self._session, self._sampling)
                    requests.arm()
                self.requests = requests
                _log.info("following the requests and calls of process %d", self._target.pid)
            except Error as error:
                self.why_no_requests = str(error).removesuffix(".")
                if requests:
                    requests.close()

    def give_up_requests(self, error: Error) -> None:
        with self._lock:
            requests, self.requests, self.why_no_requests = self.requests, None, str(error).removesuffix(".")
            if requests:
                requests.close()

    def review(self, recent: Sequence[Vitals], history: Sequence[Vitals], misses: int) -> None:
        """Begins the events that there is evidence for, and ends those for which there has long been none."""
        if self.requests:
            self.requests.catch_up()
        with self._reviews.working(), self._lock:
            if not (profiler := self._profiler):
                return
            use, now = self._recent_meter.take(), time.monotonic()
            wanted = set() if self._is_closed else events_worth_counting(recent, history, use, misses) - self._refused
            for event in wanted - self._evident.keys():
                if event.uses_bpf or not why_not_affordable(use):
                    self._begin(event, profiler)
            self._evident |= dict.fromkeys(wanted & self._evident.keys(), now)
            for event in [each for each, then in self._evident.items() if now - then > _LEAST_KEPT_SECONDS]:
                profiler.remove(event.name)
                del self._evident[event]

    def poll(self) -> None:
        if self.requests:
            self.requests.poll()

    def flush(self) -> None:
        if self.requests:
            self.requests.service.flush()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._uses.append(self._meter.take())
            if self.requests:
                self.requests.disarm()

    def take_cpu_use(self) -> CpuUse:
        """That of the longest stretch since the last call in which we asked nothing."""
        uses, self._uses = self._uses if self._is_closed and self._uses else [*self._uses, self._meter.take()], []
        return max(uses, key=lambda use: use.seconds)

    def take_requests(self) -> RequestsReport | None:
        report = self.requests.drain() if self.requests else None
        if self.requests and not report:
            self.why_no_requests = self.requests.failure
        return report

    def _begin(self, event: Event, profiler: Profiler) -> None:
        try:
            if not event.uses_bpf:
                self._target.events.require_reachable()
            with self._not_metered():
                profiler.add(event)
            self._evident[event] = time.monotonic()
        except Error:
            self._refused.add(event)  # its finding does without a method

    @contextlib.contextmanager
    def _not_metered(self) -> Iterator[None]:
        self._uses.append(self._meter.take())
        try:
            yield
        finally:
            self._meter.take()
            self._recent_meter.take()
