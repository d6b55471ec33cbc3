"""A profile's run. The commands and the API both start it with `open_profiler`."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dotnet_bpf.collect.collector import Flush
from dotnet_bpf.collect.events import Event
from dotnet_bpf.collect.registry import check_event
from dotnet_bpf.model import Diagnostic, Diagnostics, Profile, WarningCode
from dotnet_bpf.model.sync import Sync
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.live import Process
from dotnet_bpf.run.event_run import EventReport, EventRun, SampleOptions
from dotnet_bpf.run.session import Source, TraceSession
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.profile_builder import MAX_TIMELINE_BYTES
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Follow
from dotnet_bpf.unwind.unwinder import StackOptions

_START_TIMEOUT = 1.0  # seconds for all of many processes to list their methods; their symbols can come later
_REPORT_TIMEOUT = 0.5  # seconds that a running process may hold up an interval's report
_ENDED_TIMEOUT = 5.0  # one that has ended has sent all it had, so only our own work is waited for
_FLUSH_SECONDS = 2.0
_PREVIEW_SECONDS = 1.0

_log = logging.getLogger(__name__)


class ProfileRequest(NamedTuple):
    events: Sequence[Event]
    names: SymbolOptions = SymbolOptions()
    stacks: StackOptions = StackOptions()
    user_frames: bool = True
    keep_addresses: bool = False  # make a raw recording too


class Subject(NamedTuple):
    """What is profiled: some processes, one that is about to exec with its children, or every .NET process."""

    follow: Follow
    process: Process | None = None  # the profiler takes it over
    others: Sequence[Process] = ()  # and these

    @property
    def processes(self) -> list[Process]:
        return [self.process, *self.others] if self.process else []


@contextlib.contextmanager
def open_profiler(request: ProfileRequest, subject: Subject) -> Iterator[Profiler]:
    with contextlib.ExitStack() as stack:
        for process in subject.processes:
            stack.enter_context(process)
        yield Profiler(
            request, subject, stack.enter_context(TraceSession(request.names, request.stacks, subject.follow))
        )


class Profiler(Source[list[EventReport]]):
    """The source of profiles. Each report is a list, with an entry for each event."""

    def __init__(self, request: ProfileRequest, subject: Subject, session: TraceSession) -> None:
        self.tracker = session.tracker
        self.on_preview: Callable[[list[Profile]], None] | None = None  # is shown the report so far, now and then
        self._previews = Pace(_PREVIEW_SECONDS)
        self.session = session
        options = SampleOptions(
            request.user_frames,
            MAX_TIMELINE_BYTES // len(request.events),
            request.names if request.keep_addresses else None,
        )
        for event in request.events:
            check_event(event)
        # The runtime's events must subscribe before a target's session opens. BPF is compiled while it opens.
        runs = {event: EventRun(event, session, options) for event in request.events if not event.uses_bpf}
        _add_subject(session, subject)
        runs |= {event: EventRun(event, session, options) for event in request.events if event.uses_bpf}
        self._runs = [runs[event] for event in request.events]
        self._options = options
        # A look at the threads comes before any program is attached. A probe has no throttle until the start.
        self._in_order_of_arming = sorted(runs.values(), key=lambda run: bool(run.collector.throttled))
        self._stacks_in_use: list[int] = []
        self._since_ns = self._last_flush_ns = 0
        self._stopped_ns: int | None = None
        self._passing = Diagnostics()  # those that hold only for the next report
        self._main: tuple[tuple[bool, int], str, int] | None = None  # its rank, name and pid
        self._several = subject.follow is Follow.ALL or bool(subject.others)
        self._title = "all .NET processes" if subject.follow is Follow.ALL else ""
        if subject.others:
            self._title = ", ".join(dict.fromkeys(target.name for target in self.tracker.all))

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Those of the processes that are traced now."""
        return list(Diagnostics(self._of(self.tracker.all)))

    def arm(self) -> None:
        ready = Sync(time.monotonic_ns(), _START_TIMEOUT if self.tracker.follow is Follow.ALL else math.inf)
        for target in self.tracker.running:
            target.wait_ready(ready.remaining)
        self.session.wait_ready()
        for run in self._in_order_of_arming:
            run.prepare()
        self._since_ns = self._last_flush_ns = time.monotonic_ns()
        self.session.start_timeline(self._since_ns)
        for run in self._runs:
            run.start(self._since_ns)

    def add(self, event: Event) -> None:
        """Counts one more event from now on. Call it on the report's thread, and not while it is being disarmed."""
        run = EventRun(event, self.session, self._options)
        run.prepare()
        run.start(time.monotonic_ns())
        self._runs = [*self._runs, run]

    def remove(self, name: str) -> None:
        """Ends an event that was added, and drops what it has counted since the last report. Call it as `add`."""
        ended, self._runs = [it for it in self._runs if it.name == name], [it for it in self._runs if it.name != name]
        for run in ended:
            run.stop(time.monotonic_ns())
            run.detach()

    def poll(self) -> None:
        for run in self._runs:
            run.check()
        for run in self._runs if self._stopped_ns is None else ():
            run.poll()
        for target in self.tracker.running if self.session.options.by_thread else ():
            target.thread_names.poll()

    def due_flush(self) -> Callable[[], None] | None:
        """A long run must hold neither the files of every process that has ended, nor ever more counts."""
        if self.on_preview and self._previews.is_due and time.monotonic_ns() - self._since_ns > _PREVIEW_SECONDS * 1e9:
            return partial(self._previews.run, partial(self._preview, self.on_preview))
        options = self.session.options
        is_needed = options.slice_ms or options.by_thread or any(target.finished for target in self.tracker.all)
        return self.flush_after(_FLUSH_SECONDS) if is_needed else None

    def flush_after(self, seconds: float) -> Callable[[], None] | None:
        """A flush, if the last one was that long ago."""
        return self._make_room if time.monotonic_ns() - self._last_flush_ns >= seconds * 1e9 else None

    def disarm(self) -> None:
        self._stopped_ns = time.monotonic_ns()
        with contextlib.ExitStack() as each_even_if_another_fails:
            for run in self._runs:
                each_even_if_another_fails.callback(run.detach)
            for run in self._runs:
                each_even_if_another_fails.callback(run.stop, self._stopped_ns)

    def drain(self, *, keep_stacks: bool = False) -> list[EventReport]:
        since_ns, until_ns = self._since_ns, self._stopped_ns or time.monotonic_ns()
        is_last = not self.session.is_counting  # the run may stop while an interval's report is being made
        self._flush(until_ns, for_report=True)
        if is_last and self.session.unwinder and not keep_stacks:
            self.session.unwinder.stacks.clear()
        self._since_ns = until_ns
        start_ns = time.time_ns() - (time.monotonic_ns() - since_ns)
        process, pid = self._main[1:] if self._main else ("", 0)
        if self._title:
            process, pid = self._title, 0
        unwinder = self.session.unwinder
        shared = [*self.diagnostics, *self._passing.take(), *self.tracker.diagnostics.take()]
        shared += unwinder.diagnostics.take() if unwinder else []
        shared += filter(None, [self.session.failure])
        reports = []
        for run in self._runs:
            recording = run.take_recording().noting(*shared)
            timed = replace(
                recording, process=process, pid=pid, start_ns=start_ns, duration_ns=self._since_ns - since_ns
            )
            reports.append(run.finish(timed))
        return reports

    def stacks_in_use(self) -> list[int]:
        return self._stacks_in_use

    def _preview(self, show: Callable[[list[Profile]], None]) -> None:
        duration_ns = time.monotonic_ns() - self._since_ns
        self._make_room()
        show([run.so_far(duration_ns) for run in self._runs])

    def _make_room(self) -> None:
        self._flush(time.monotonic_ns(), for_report=False)

    def _flush(self, time_ns: int, *, for_report: bool) -> None:
        """Takes and symbolizes the samples up to that time, and frees the targets that had ended by then."""
        running = self._stopped_ns is None
        sync = Sync(time_ns, _REPORT_TIMEOUT if running and for_report else _ENDED_TIMEOUT if running else math.inf)
        targets = self.tracker.all
        ended = [target for target in targets if target.finished]
        self._note_main(targets)
        self._stacks_in_use = [stack for run in self._runs for stack in run.collector.flush()]
        self.session.end_epoch()
        for target in self.tracker.all:
            if self.session.options.by_thread:
                target.thread_names.catch_up(has_ended=target.ended)
            if target.has_new_stacks or target.ended:
                self._sync(target, sync._replace(timeout=max(sync.timeout, _ENDED_TIMEOUT)) if target.ended else sync)
        for run in self._runs:
            run.take_samples(Flush(sync, ended, for_report), self._since_ns)
        self._passing.add(*self._of(ended))
        self.tracker.release(ended)
        self._last_flush_ns = time.monotonic_ns()
        _log.info("took the samples in %.0f ms, and freed %d ended programs", 1000 * sync.elapsed, len(ended))

    def _sync(self, target: Target, sync: Sync) -> None:
        if not target.sync(sync):
            message = "it did not tell of its new code in time, so some frames may be unknown"
            self._passing.add(Diagnostic(WarningCode.PROCESS_SLOW, message, pid=target.pid, process=target.name))

    def _note_main(self, targets: Sequence[Target]) -> None:
        """The report goes under the first program that runs .NET, since a command may be a script that starts it."""
        ranked = [((target.runtime is None, target.started_ns), target.name, target.pid) for target in targets]
        ranked += [self._main] if self._main else []
        self._main = min(ranked, default=None)
        self._several |= len({pid for _, _, pid in ranked}) > 1

    def _of(self, targets: Sequence[Target]) -> list[Diagnostic]:
        """Among several processes, each warning's text says which it is about."""
        found = ((target, each) for target in targets for each in target.diagnostics)
        return [replace(each, process=target.name) if self._several else each for target, each in found]


def _add_subject(session: TraceSession, subject: Subject) -> None:
    if subject.process is None:
        session.tracker.add_all()
    elif subject.follow is Follow.CHILDREN:
        session.tracker.expect(subject.process)
    else:
        for process in subject.processes:
            session.attach(process)
