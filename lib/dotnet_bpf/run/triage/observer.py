"""Observing one target, for triage and for the recorder."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.model import Diagnostic, Diagnostics, Profile, WarningCode
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.children import blocked_children
from dotnet_bpf.process.limits.counts import descriptor_limit, threads_left
from dotnet_bpf.process.limits.cpu_use import CpuUse
from dotnet_bpf.process.limits.headroom import UNKNOWN_LIMIT, all_limits, fullest_limit
from dotnet_bpf.requests.calls.texts import Texts
from dotnet_bpf.requests.pools import PoolReader
from dotnet_bpf.requests.results import CallsReport, PoolReport, RequestsReport, RequestsSeen
from dotnet_bpf.requests.running import RunningRequests
from dotnet_bpf.requests.service import has_readable_libraries
from dotnet_bpf.run.profiler import Profiler
from dotnet_bpf.run.session import TraceSession
from dotnet_bpf.run.thread_dump import ReadStacks
from dotnet_bpf.run.triage.holdings import HoldingsReader, rises
from dotnet_bpf.run.triage.observation import Holdings, Limits, Need, Observation
from dotnet_bpf.run.triage.questions import THROWS, Questions
from dotnet_bpf.run.triage.sampled_requests import Sampling
from dotnet_bpf.run.triage.thread_watch import ThreadWatch
from dotnet_bpf.run.triage.throws import ThrowSampler
from dotnet_bpf.run.triage.vitals import Vitals, VitalsReader, latest, mean
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.runtime.libraries.drivers import DRIVERS
from dotnet_bpf.runtime.libraries.kestrel import KESTREL
from dotnet_bpf.targets.target import Target
from dotnet_bpf.threads.dump import ThreadDump

_FREE_LOOK_SECONDS = 0.1
_HISTORY_SECONDS = 60
_FIRST_LOOK_AT = 0.55  # of a report's time. What still grows after that has not levelled off
_LASTING_SECONDS = 0.25  # for which a request must run to be worth a look at the threads
_SATURATED = 0.75  # of its cores
_NEEDS = {WarningCode.OUTGOING_MISSED: Need.CALLS, WarningCode.POOLS_UNREAD: Need.POOLS}
_TOO_LATE = "the requests came too late to be followed"
_OUT_OF_MEMORY = "System.OutOfMemoryException"


class Effort(NamedTuple):
    """What observing may cost. The shares are of our own time."""

    seconds: float  # that each observation is meant to cover
    look_seconds: float
    look_share: float
    most_objects: int  # that are searched from the roots, at 100 bytes each
    memory_share: float
    sampling: Sampling
    read_stacks: ReadStacks
    is_thrifty: bool = False  # it searches for pending calls only now and then


class Observer:
    """The loop calls `poll`, and one thread at a time `look`. All that takes longer runs on the report's thread."""

    def __init__(self, session: TraceSession, target: Target, effort: Effort, profiler: Profiler | None = None) -> None:
        """With a profiler, it adds the events that there is evidence for."""
        self.target = target
        self.questions = Questions(session, target, effort.sampling, profiler)
        self.threads = ThreadWatch(target, effort.read_stacks, effort.seconds, is_thrifty=effort.is_thrifty)
        self.history: list[Vitals] = []
        self._seconds = effort.seconds
        self._age, self._deaths = target.process.age, session.need_deaths()
        self.reader = VitalsReader(target.process, target.runtime, having(target.clr, Feature.OBJECTS))
        self.clr = clr = target.clr if self.reader.pool else None
        self.running = RunningRequests(target.process, clr) if clr else None
        self._throws = ThrowSampler(session, target, clr) if clr else None
        self._holdings = HoldingsReader(target, clr, self.reader.pool, effort.most_objects, effort.memory_share)
        self._has_database = False
        self._pools = (
            PoolReader(target, clr, Texts(unmasked=False), effort.sampling.own_frames)
            if clr and has_readable_libraries(target)
            else None
        )
        self._looks = Pace(effort.look_seconds, effort.look_share, _FREE_LOOK_SECONDS)
        self._started = self.since = time.monotonic()
        self.limits = Limits()

    def prepare(self) -> None:
        """Takes what later readings are compared with. Raises Error."""
        self.look()
        if not self.history:
            raise Error(f"process {self.target.pid} has exited.")
        self.target.wait_ready()
        self.limits = self._read_limits()
        self._look_for_database()
        self.threads.begin(self.history[-1].anonymous)
        if self._throws:
            self._throws.look(self.history[-1].exceptions)
        self.look()
        if self._has_requests() and self.questions.may_ask_for_requests:
            self.questions.ask_for_requests()

    def start(self) -> None:
        """Begins the first observation."""
        self.questions.restart_meter()
        if self.running:
            self.running.take()
        self.history, before = [], self.history
        self.look()
        self.history = self.history or before[-1:]
        self.since = self.history[0].time

    def look_if_due(self) -> None:
        self._looks.run(self.look)

    def look(self) -> None:
        if vitals := self.reader.read():
            oldest = min(self.since, vitals.time - _HISTORY_SECONDS)
            self.history = [*(each for each in self.history if each.time >= oldest), vitals]
        if self.running:
            self.running.look()

    def look_at_throws(self, count: int | None) -> Callable[[], None] | None:
        """A task, if the runtime's count of exceptions tells of new ones. The next collection takes them away."""
        return partial(self._throws.look, count) if self._throws and self._throws.is_due(count) else None

    def look_at_lingering(self) -> Callable[[], None] | None:
        """A task, if requests linger and it is not known where."""
        routes = {it.route for it in self.running.lingering()} if self.running else set()
        return partial(self.threads.catch, routes) if self.threads.wants_to_catch(routes) else None

    def background_task(self) -> Callable[[], None] | None:
        history = self.history
        if self._has_requests() and self.questions.may_ask_for_requests:
            return self.questions.ask_for_requests
        if task := self.look_at_throws(history[-1].exceptions) or self.look_at_lingering():
            return task
        if self.questions.is_review_due:
            return partial(self.questions.review, self._recent(), history, self._throws.misses if self._throws else 0)
        elapsed = (time.monotonic() - self.since) / self._seconds
        if _FIRST_LOOK_AT <= elapsed < (1 + _FIRST_LOOK_AT) / 2 + 0.05 and self._holdings.wants_first_look(history):
            return self._holdings.first_look
        if self.threads.is_search_due and 0.3 < elapsed < 0.7:
            return self.threads.search_again
        return None

    def stop(self) -> None:
        self.questions.close()
        self.look()

    def so_far(self, cpu: CpuUse, profiles: dict[str, Profile]) -> Observation:
        """What is known of the observation that is under way, which goes on."""
        throws = self._throws.so_far(latest(self.history, "exceptions")) if self._throws else {}
        return self._observation(cpu, self._recent(), profiles)._replace(throws=throws, caught=self.threads.caught)

    def take(self, count: Callable[[], Iterable[Profile]], *, is_idle: bool = False) -> Observation:
        """Ends one observation and begins the next. `count` gives the profiles of its time.

        Symbols take megabytes for each process, so the threads of an idle one are read only on evidence.
        """
        target, cpu, vitals, history = self.target, self.questions.take_cpu_use(), self._recent(), self.history
        self.since, lacking = vitals[-1].time, dict[Need, str]()
        running = self.running.take() if self.running else None
        service = self.questions.take_requests()
        requests = service if self.clr and self.clr.module(KESTREL) else None
        pools, warnings = (service.pools, service.recording.diagnostics) if service else self._read_pools()
        profiles = {profile.recording.event: _without_our_own(profile) for profile in count()}
        throws = self._throws.take(latest(vitals, "exceptions")) if self._throws else Counter()
        throws = throws or Counter(profiles[THROWS.name].stacks if THROWS.name in profiles else ())
        threads, holdings = None, Holdings()
        try:
            if target.process.alive:
                self.limits = self._read_limits()
                self._look_for_database()
                is_suspicious = _is_suspicious(cpu, vitals, history, running, requests)
                if is_suspicious or not is_idle or self.threads.is_blocked_in_io():
                    threads = self.threads.take(is_suspicious=is_suspicious)
                is_short = any(stack[0].name.startswith(_OUT_OF_MEMORY) for stack in throws)
                holdings = self._holdings.take(vitals, history, self.limits, is_short=is_short)
        except Error as error:
            lacking[Need.THREADS] = str(error).removesuffix(".")
        lacking |= self._lacking(threads, running, requests)
        for each in warnings:
            if need := _NEEDS.get(each.code):
                lacking[need] = each.message
        if not service and (self._has_database or (running and running.begun)):
            lacking[Need.CALLS] = self.questions.why_no_requests or _TOO_LATE
        diagnostics = Diagnostics(each for profile in profiles.values() for each in profile.recording.diagnostics)
        diagnostics.add(*warnings, *(threads.diagnostics if threads else ()))
        return self._observation(cpu, vitals, profiles)._replace(
            history=history,
            throws=throws,
            requests=requests,
            running=running,
            calls=service.calls if service else CallsReport(),
            pools=pools,
            threads=threads,
            caught=self.threads.take_caught(),
            children=blocked_children(target.process),
            holdings=holdings,
            lacking=lacking,
            diagnostics=list(diagnostics),
        )

    def _observation(self, cpu: CpuUse, vitals: list[Vitals], profiles: dict[str, Profile]) -> Observation:
        return Observation(
            process=self.target.name,
            pid=self.target.pid,
            runtime=str(self.target.runtime),
            age=self._age + time.monotonic() - self._started,
            cpu=cpu,
            limits=self.limits,
            vitals=vitals,
            history=self.history,
            profiles=profiles,
            pending=list(self.threads.searches),
            lasting=frozenset().union(*self.threads.lasting),
            death=self._deaths.take(self.target),
        )

    def _look_for_database(self) -> None:
        clr = self.clr
        self._has_database = clr is not None and any(clr.module(it.assembly) for it in DRIVERS if it.dialect)

    def _recent(self) -> list[Vitals]:
        return [each for each in self.history if each.time >= self.since]

    def _read_pools(self) -> tuple[Sequence[PoolReport], list[Diagnostic]]:
        """That asks nothing of the runtime, so it serves where calls are not followed."""
        if not self._pools:
            return (), []
        states = self._pools.read()
        return self._pools.reports(states, {}), states.diagnostics

    def _has_requests(self) -> bool:
        """Or calls, which a worker makes too."""
        return self._has_database or (self.running is not None and self.running.are_any)

    def _read_limits(self) -> Limits:
        pid, limits, heap = self.target.pid, all_limits(self.target.process), None
        with contextlib.suppress(FormatError):
            heap = self.clr.gc_figures.hard_limit() if self.clr else None
        memory = None if UNKNOWN_LIMIT in limits else fullest_limit(limits)
        return Limits(memory, heap or None, descriptor_limit(pid), threads_left(pid))

    def _lacking(
        self, threads: ThreadDump | None, running: RequestsSeen | None, requests: RequestsReport | None
    ) -> dict[Need, str]:
        runtime, lacking = self.target.runtime, {}
        if not self.clr:
            lacking[Need.FIGURES] = f"the figures of {runtime} cannot be read from its memory"
        if not self.target.process.alive:
            lacking[Need.THREADS] = "the process has ended"
        if not having(self.target.clr, Feature.LOCKS):
            lacking[Need.LOCKS] = f"the locks of {runtime} cannot be read"
            lacking[Need.PENDING_CALLS] = f"the pending async calls of {runtime} cannot be read"
        elif unread := [it for it in (threads.diagnostics if threads else ()) if it.code is WarningCode.LOCKS_UNKNOWN]:
            lacking[Need.LOCKS] = unread[0].message
        if self.threads.search_warnings:
            lacking[Need.PENDING_CALLS] = self.threads.search_warnings[0].message
        if running is None and self.running and self.running.has_server:
            lacking[Need.RUNNING_REQUESTS] = lacking[Need.STATUSES] = "Kestrel's connections cannot be read"
        elif running and running.begun and not requests:
            lacking[Need.STATUSES] = self.questions.why_no_requests or _TOO_LATE
        return lacking


def _is_suspicious(
    cpu: CpuUse,
    vitals: Sequence[Vitals],
    history: Sequence[Vitals],
    running: RequestsSeen | None,
    requests: RequestsReport | None,
) -> bool:
    """Whether a finding may need the threads' stacks. A pool that gets no more CPU has a queue anyway."""
    is_saturated = cpu.cores + cpu.waiting_cores >= _SATURATED * cpu.available_cores
    waiting = [mean(vitals, "lock_waiters"), 0 if is_saturated else mean(vitals, "pool_queue")]
    lasting = [it.seconds for it in running.running if not it.is_stream] if running else []
    lasting += [seconds for each in running.ended.values() for seconds in each] if running else []
    lasting += [it.latency.p99_ns / 1e9 for it in requests.routes if not it.is_stream] if requests else []
    return (
        any(each is None or each >= _LASTING_SECONDS for each in waiting)
        or max(lasting, default=0) >= _LASTING_SECONDS
        or all(each.finalizable for each in vitals)
        or bool(rises(history, "threads"))
    )


def _without_our_own(profile: Profile) -> Profile:
    """What a session of ours has the runtime do is not the service's work."""
    ours = {
        stack
        for stack in profile.stacks
        if any(it.name.startswith("System.Diagnostics.Tracing.EventPipe") for it in stack)
    }
    return profile.map_stacks(lambda stack: () if stack in ours else stack) if ours else profile
