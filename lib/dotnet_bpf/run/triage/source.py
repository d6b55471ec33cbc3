"""The source of triage's observations."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from dotnet_bpf.collect.events import CPU_CLOCK, SampledEvent
from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.model import Diagnostic, Diagnostics, Profile, WarningCode
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.children import blocked_children
from dotnet_bpf.process.death import DeathWatch
from dotnet_bpf.process.limits.counts import descriptor_limit, threads_left
from dotnet_bpf.process.limits.cpu_use import CpuMeter
from dotnet_bpf.process.limits.headroom import UNKNOWN_LIMIT, all_limits, fullest_limit
from dotnet_bpf.process.live import Process
from dotnet_bpf.requests.calls.sites import OwnFrames
from dotnet_bpf.requests.calls.texts import Texts
from dotnet_bpf.requests.pools import PoolReader
from dotnet_bpf.requests.results import CallsReport, PoolReport, RequestsReport, RequestsSeen
from dotnet_bpf.requests.running import RunningRequests
from dotnet_bpf.requests.service import has_readable_libraries
from dotnet_bpf.run.profiler import Profiler, ProfileRequest, Subject, open_profiler
from dotnet_bpf.run.session import Source
from dotnet_bpf.run.triage.holdings import HoldingsReader, rises
from dotnet_bpf.run.triage.observation import Holdings, Limits, Need, Observation
from dotnet_bpf.run.triage.questions import THROWS, Questions
from dotnet_bpf.run.triage.thread_watch import ThreadWatch
from dotnet_bpf.run.triage.throws import ThrowSampler
from dotnet_bpf.run.triage.vitals import Vitals, VitalsReader, latest, mean
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.runtime.eventpipe.rundown import Rundowns
from dotnet_bpf.runtime.libraries.drivers import DRIVERS
from dotnet_bpf.runtime.libraries.kestrel import KESTREL
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.tracker import Follow
from dotnet_bpf.threads.dump import ThreadDump
from dotnet_bpf.unwind.unwinder import StackOptions

# Each new stack costs us CPU time, which a saturated service misses. So a busier one is sampled less often.
_FREQUENCIES, _SAMPLES_A_SECOND, _GLANCE_SECONDS = (49, 31, 17, 7), 40, 0.1
# Inlined frames cost less when they are worked out all at once.
_NAMES = SymbolOptions(lines=True, native_lines=False, follow_jit=False, rundowns=Rundowns.NEVER, prefetch=False)
_STACKS = StackOptions(storage_size=16384, kernel_frames=False, by_route=True)
_LOOK_SECONDS, _LOOK_SHARE = 0.17, 0.005  # it falls on every second tick of the loop
_HISTORY_SECONDS = 60
_FLUSH_SECONDS = 15  # so that a long run's stacks fit in the kernel's table
_FIRST_LOOK_AT = 0.55  # of a report's time. What still grows after that has not levelled off
_LASTING_SECONDS = 0.25  # for which a request must run to be worth a look at the threads
_NEEDS = {WarningCode.OUTGOING_MISSED: Need.CALLS, WarningCode.POOLS_UNREAD: Need.POOLS}
_TOO_LATE = "the requests came too late to be followed"
_OUT_OF_MEMORY = "System.OutOfMemoryException"


@contextlib.contextmanager
def open_triage(process: Process, seconds: float, own_frames: OwnFrames) -> Iterator[TriageRun]:
    """It takes the process over. `seconds` are those that each report is meant to cover."""
    meter = CpuMeter(process, with_waits=False)
    time.sleep(_GLANCE_SECONDS)
    cores = meter.take().cores
    cpu = SampledEvent(
        CPU_CLOCK, next((it for it in _FREQUENCIES if it * cores <= _SAMPLES_A_SECOND), _FREQUENCIES[-1])
    )
    with open_profiler(ProfileRequest([cpu], _NAMES, _STACKS), Subject(Follow.NONE, process)) as profiler:
        yield TriageRun(profiler, seconds, own_frames)


class TriageRun(Source[Observation]):
    """The loop only reads the vitals and the running requests. All that takes longer runs on the report's thread."""

    wakes_for_stacks = False  # waking for each would take time from a busy service

    def __init__(self, profiler: Profiler, seconds: float, own_frames: OwnFrames) -> None:
        self.target = target = profiler.tracker.all[0]
        self.session = profiler.session
        self._profiler = profiler
        self._seconds = seconds
        self._age, self._death = target.process.age, DeathWatch(target.process)
        self._reader = VitalsReader(target.process, target.runtime, having(target.clr, Feature.OBJECTS))
        self._clr = clr = target.clr if self._reader.pool else None
        self._running = RunningRequests(target.process, clr) if clr else None
        self._throws = ThrowSampler(self.session, target, clr) if clr else None
        self._threads = ThreadWatch(self.session, target, seconds)
        self._holdings = HoldingsReader(target, clr, self._reader.pool)
        self._questions = Questions(profiler, target, own_frames)
        self._has_database = clr is not None and any(clr.module(it.assembly) for it in DRIVERS if it.dialect)
        self._pools = (
            PoolReader(target, clr, Texts(unmasked=False), own_frames)
            if clr and has_readable_libraries(target)
            else None
        )
        self._looks = Pace(_LOOK_SECONDS, _LOOK_SHARE, burst=0.1)
        self._history: list[Vitals] = []
        self._started = self._since = time.monotonic()
        self._limits = Limits()

    @property
    def finished(self) -> bool:
        return self.target.ended

    def arm(self) -> None:
        self._look()
        if not self._history:
            raise Error(f"process {self.target.pid} has exited.")
        self.target.wait_ready()
        self._limits = self._read_limits()
        self._threads.begin(self._history[-1].anonymous)
        if self._throws:
            self._throws.look(self._history[-1].exceptions)
        self._look()
        if self._has_requests():
            self._questions.ask_for_requests()
        self._profiler.arm()
        self._questions.restart_meter()
        if self._running:
            self._running.take()
        self._history, before = [], self._history
        self._look()
        self._history = self._history or before[-1:]
        self._since = self._history[0].time

    def poll(self) -> None:
        self._profiler.poll()
        self._questions.poll()
        if self.session.is_counting:
            self._looks.run(self._look)

    def due_flush(self) -> Callable[[], None] | None:
        if not (flush := self._profiler.flush_after(_FLUSH_SECONDS)):
            return None

        def flush_both() -> None:
            self._questions.flush()
            flush()

        return flush_both

    def background_task(self) -> Callable[[], None] | None:
        history, count = self._history, self._history[-1].exceptions
        if self._has_requests() and self._questions.may_ask_for_requests:
            return self._questions.ask_for_requests
        if self._throws and self._throws.is_due(count):
            return partial(self._throws.look, count)
        if self._questions.is_review_due:
            return partial(self._questions.review, self._recent(), history, self._throws.misses if self._throws else 0)
        elapsed = (time.monotonic() - self._since) / self._seconds
        if _FIRST_LOOK_AT <= elapsed < (1 + _FIRST_LOOK_AT) / 2 + 0.05 and self._holdings.wants_first_look(history):
            return self._holdings.first_look
        if self._threads.is_search_due and 0.3 < elapsed < 0.7:
            return self._threads.search_again
        return None

    def disarm(self) -> None:
        with contextlib.ExitStack() as each_even_if_another_fails:
            each_even_if_another_fails.callback(self._profiler.disarm)
            self._questions.close()
            self._look()

    def drain(self) -> Observation:
        target, cpu, vitals, history = self.target, self._questions.take_cpu_use(), self._recent(), self._history
        self._since, lacking = vitals[-1].time, dict[Need, str]()
        running = self._running.take() if self._running else None
        service = self._questions.take_requests()
        requests = service if self._clr and self._clr.module(KESTREL) else None
        pools, warnings = (service.pools, service.recording.diagnostics) if service else self._read_pools()
        counted = (report.profile for report in self._profiler.drain(keep_stacks=True))
        profiles = {profile.recording.event: _without_our_own(profile) for profile in counted}
        throws = self._throws.take(latest(vitals, "exceptions")) if self._throws else Counter()
        throws = throws or Counter(profiles[THROWS.name].stacks if THROWS.name in profiles else ())
        threads, holdings = None, Holdings()
        try:
            if target.process.alive:
                self._limits = self._read_limits()
                threads = self._threads.take(is_suspicious=_is_suspicious(vitals, history, running, requests))
                is_short = any(stack[0].name.startswith(_OUT_OF_MEMORY) for stack in throws)
                holdings = self._holdings.take(vitals, history, self._limits, is_short=is_short)
        except Error as error:
            lacking[Need.THREADS] = str(error).removesuffix(".")
        lacking |= self._lacking(threads, running, requests)
        for each in warnings:
            if need := _NEEDS.get(each.code):
                lacking[need] = each.message
        if not service and (self._has_database or (running and running.begun)):
            lacking[Need.CALLS] = self._questions.why_no_requests or _TOO_LATE
        diagnostics = Diagnostics(each for profile in profiles.values() for each in profile.recording.diagnostics)
        diagnostics.add(*warnings, *(threads.diagnostics if threads else ()))
        return Observation(
            process=target.name,
            pid=target.pid,
            runtime=str(target.runtime),
            age=self._age + time.monotonic() - self._started,
            cpu=cpu,
            limits=self._limits,
            vitals=vitals,
            history=history,
            profiles=profiles,
            throws=throws,
            requests=requests,
            running=running,
            calls=service.calls if service else CallsReport(),
            pools=pools,
            threads=threads,
            pending=list(self._threads.searches),
            lasting=frozenset().union(*self._threads.lasting),
            children=blocked_children(target.process),
            holdings=holdings,
            death=self._how_it_ended(),
            lacking=lacking,
            diagnostics=list(diagnostics),
        )

    def stacks_in_use(self) -> list[int]:
        return self._profiler.stacks_in_use()

    def _look(self) -> None:
        if vitals := self._reader.read():
            oldest = min(self._since, vitals.time - _HISTORY_SECONDS)
            self._history = [*(each for each in self._history if each.time >= oldest), vitals]
        if self._running:
            self._running.look()

    def _recent(self) -> list[Vitals]:
        return [each for each in self._history if each.time >= self._since]

    def _read_pools(self) -> tuple[Sequence[PoolReport], list[Diagnostic]]:
        """That asks nothing of the runtime, so it serves where calls are not followed."""
        if not self._pools:
            return (), []
        states = self._pools.read()
        return self._pools.reports(states, {}), states.diagnostics

    def _has_requests(self) -> bool:
        """Or calls, which a worker makes too."""
        return self._has_database or (self._running is not None and self._running.are_any)

    def _read_limits(self) -> Limits:
        pid, limits, heap = self.target.pid, all_limits(self.target.process), None
        with contextlib.suppress(FormatError):
            heap = self._clr.gc_figures.hard_limit() if self._clr else None
        memory = None if UNKNOWN_LIMIT in limits else fullest_limit(limits)
        return Limits(memory, heap or None, descriptor_limit(pid), threads_left(pid))

    def _how_it_ended(self) -> str:
        if self.target.process.alive:
            return ""
        return next(
            (each.message for each in self._death.diagnostics()), f"process {self.target.pid} exited with status 0"
        )

    def _lacking(
        self, threads: ThreadDump | None, running: RequestsSeen | None, requests: RequestsReport | None
    ) -> dict[Need, str]:
        runtime, lacking = self.target.runtime, {}
        if not self._clr:
            lacking[Need.FIGURES] = f"the figures of {runtime} cannot be read from its memory"
        if not self.target.process.alive:
            lacking[Need.THREADS] = "the process has ended"
        if not having(self.target.clr, Feature.LOCKS):
            lacking[Need.LOCKS] = f"the locks of {runtime} cannot be read"
            lacking[Need.PENDING_CALLS] = f"the pending async calls of {runtime} cannot be read"
        elif unread := [it for it in (threads.diagnostics if threads else ()) if it.code is WarningCode.LOCKS_UNKNOWN]:
            lacking[Need.LOCKS] = unread[0].message
        if self._threads.search_warnings:
            lacking[Need.PENDING_CALLS] = self._threads.search_warnings[0].message
        if running is None and self._running and self._running.has_server:
            lacking[Need.RUNNING_REQUESTS] = lacking[Need.STATUSES] = "Kestrel's connections cannot be read"
        elif running and running.begun and not requests:
            lacking[Need.STATUSES] = self._questions.why_no_requests or _TOO_LATE
        return lacking


def _is_suspicious(
    vitals: Sequence[Vitals], history: Sequence[Vitals], running: RequestsSeen | None, requests: RequestsReport | None
) -> bool:
    """Whether a finding may need the threads' stacks."""
    waiting = (mean(vitals, name) for name in ("lock_waiters", "pool_queue"))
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
