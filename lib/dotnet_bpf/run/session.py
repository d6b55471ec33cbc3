"""The trace session: all that one run shares. A command is a source that is plugged into it."""

from __future__ import annotations

import contextlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

from dotnet_bpf.background import WorkerFailed
from dotnet_bpf.endings.results import Death
from dotnet_bpf.endings.watch import DeathTracer
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.perf_event import allow_many_descriptors
from dotnet_bpf.kernel.process_events import ProcessEvents
from dotnet_bpf.kernel.symbols import KernelSymbols
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.capabilities import require_tracing
from dotnet_bpf.process.limits.headroom import cgroup_limits
from dotnet_bpf.process.limits.own_memory import MARGIN_BYTES, TRACING_MB, require_room_beside
from dotnet_bpf.process.live import Process
from dotnet_bpf.run import loop
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Follow, Tracker
from dotnet_bpf.unwind.unwinder import StackOptions, Unwinder

_Report = TypeVar("_Report")
_Taken = TypeVar("_Taken")
_MEMORY_CHECK_SECONDS = 1.0


class TraceSession:
    """The owner of the tracker, the unwinder and the epochs. The tracker's targets own their EventPipe sessions."""

    def __init__(self, names: SymbolOptions, options: StackOptions, follow: Follow = Follow.NONE) -> None:
        require_tracing()
        allow_many_descriptors()
        self.options = options
        self.unwinder: Unwinder | None = None
        self.deaths: DeathTracer | None = None
        self.origin_ns = 0  # when the timeline begins
        self.is_counting = True  # whether any program may be running
        self.failure: Diagnostic | None = None  # why the run has to end early
        self._polling = threading.Lock()
        self._beside: list[Process] = []  # those that share a memory limit with us
        self._memory_checks = Pace(_MEMORY_CHECK_SECONDS)
        with contextlib.ExitStack() as cleanup:
            self.kernel_symbols = cleanup.enter_context(contextlib.closing(KernelSymbols()))
            # A program that we start may load and unload much within one tick of the run loop.
            events = cleanup.enter_context(contextlib.closing(ProcessEvents(urgent=follow is Follow.CHILDREN)))
            self.tracker = cleanup.enter_context(contextlib.closing(Tracker(events, names, follow)))
            self._cleanup = cleanup.pop_all()

    def attach(self, process: Process) -> Target:
        """Traces a running process. Raises Error if we may not, or have no room beside it."""
        process.require_access()
        if require_room_beside(process, TRACING_MB):
            self._beside.append(process)
        return self.tracker.add(process)

    def need_unwinder(self) -> Unwinder:
        if self.unwinder is None:
            self.unwinder = self._cleanup.enter_context(contextlib.closing(Unwinder(self.tracker, self.options)))
        return self.unwinder

    def need_deaths(self, *, with_exit_calls: bool = True) -> DeathTracer:
        """The session's own tracer of deaths, which it polls from now on."""
        if self.deaths is None:
            deaths = DeathTracer(self)
            self._cleanup.callback(deaths.disarm)
            deaths.arm(with_exit_calls=with_exit_calls)
            self.deaths = deaths
        return self.deaths

    def wait_ready(self) -> None:
        """Waits until the code that the targets have now can be unwound."""
        self.poll()
        if self.unwinder:
            self.unwinder.wait_ready()

    def start_timeline(self, origin_ns: int) -> None:
        self.origin_ns = origin_ns
        if self.unwinder:
            self.unwinder.start_timeline(origin_ns)

    def descriptors(self, *, with_stacks: bool = True) -> list[int]:
        return [*self.tracker.descriptors(), *(self.unwinder.descriptors() if self.unwinder and with_stacks else ())]

    def poll(self) -> None:
        with self._polling:
            self.tracker.poll()
            if self.unwinder:
                self.unwinder.poll()
            if self.deaths:
                self.deaths.poll()
            self._memory_checks.run(self._check_memory)

    def end_epoch(self) -> None:
        if self.unwinder:
            self.unwinder.advance_epoch(running=self.is_counting)

    def forget_stacks(self, in_use: Iterable[int]) -> None:
        """Makes room for new ones. Only once for each flush, after all sources have taken their counts."""
        if self.unwinder and self.is_counting:
            self.unwinder.forget(in_use)

    def end_early(self, reason: object) -> None:
        self.failure = self.failure or Diagnostic(WarningCode.ENDED_EARLY, f"the run ended early, since {reason}")

    def __enter__(self) -> TraceSession:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _check_memory(self) -> None:
        """Our own memory grows with the stacks, and must not be what kills a process that shares its limit."""
        for process in self._beside:
            if room := next((it for it in cgroup_limits(process.pid) if it.shared and it.size < MARGIN_BYTES), None):
                self.end_early(f"process {process.pid} shares {room.limit} with us, and only {room.left}")


class Source(ABC, Generic[_Report]):
    """Something that counts while it is armed. It does only its own part: the session polls the targets."""

    session: TraceSession
    wakes_for_stacks = True  # if not, new stacks wait for the next tick
    session_seconds = 0.0  # for so long the session needs no poll, unless a descriptor is ready

    @property
    def finished(self) -> bool:
        """Whether nothing is left to trace."""
        return self.session.tracker.finished

    @abstractmethod
    def arm(self) -> None: ...

    @abstractmethod
    def poll(self) -> None:
        """Does the pending work without waiting. Raises WorkerFailed."""

    def due_flush(self) -> Callable[[], None] | None:
        """A flush for the report's thread to do between reports. The stacks are forgotten after it."""
        return None

    def background_task(self) -> Callable[[], None] | None:
        """Other slow work for that thread."""
        return None

    @abstractmethod
    def disarm(self) -> None:
        """Stops counting and leaves nothing attached. It is also called after `arm` has failed."""

    @abstractmethod
    def drain(self) -> _Report:
        """What was counted since the last call. It may wait, and `poll` goes on meanwhile."""

    def stacks_in_use(self) -> Iterable[int]:
        """The ids of the stacks that it will need after a flush."""
        return ()


class Run(Generic[_Report]):
    """A source together with its session, as the run loop drives them."""

    def __init__(self, source: Source[_Report]) -> None:
        self._source = source
        self._session = source.session
        self._session_due = 0.0

    @property
    def finished(self) -> bool:
        return self._source.finished or self._session.failure is not None

    def arm(self) -> None:
        self._source.arm()

    def descriptors(self) -> list[int]:
        return self._session.descriptors(with_stacks=self._source.wakes_for_stacks)

    def poll(self, *, is_woken: bool = True) -> None:
        try:
            if is_woken or time.monotonic() >= self._session_due:
                self._session.poll()
                self._session_due = time.monotonic() + self._source.session_seconds
            self._source.poll()
        except WorkerFailed as error:
            self._session.end_early(error)

    def background_task(self) -> Callable[[], None] | None:
        flush = self._source.due_flush()
        return partial(self._flush, flush) if flush else self._source.background_task()

    def disarm(self) -> None:
        self._source.disarm()
        self._session.is_counting = False

    def drain(self) -> _Report:
        return self._flush(self._source.drain)

    def _flush(self, take: Callable[[], _Taken]) -> _Taken:
        taken = take()
        self._session.forget_stacks(self._source.stacks_in_use())
        return taken


def trace(
    source: Source[_Report],
    schedule: loop.Schedule,
    *,
    on_report: Callable[[_Report], None],
    describe_death: Callable[[Death], str] | None = None,
    **callbacks: Any,
) -> None:
    """Runs a source to its end, as `loop.run` does. Raises Error after the last report if the run had to end early.

    With `describe_death`, the warning of a target's death explains it, unless the run needs no BPF otherwise.
    """
    if describe_death and source.session.unwinder:
        source.session.need_deaths(with_exit_calls=False).describe = describe_death
    loop.run(Run(source), schedule, on_report=on_report, **callbacks)
    if source.session.failure:
        raise Error(f"{source.session.failure.text}.")
