"""The source of dotnet-recorder."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from dotnet_bpf.background import quick_thread_switches
from dotnet_bpf.collect.collector import Flush
from dotnet_bpf.collect.events import CPU_CLOCK, SampledEvent
from dotnet_bpf.collect.sampled import SampledCollector
from dotnet_bpf.collect.shortfall import cpu_time_ns
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.model.own_code import OwnPatterns
from dotnet_bpf.model.sync import Sync
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.live import Process
from dotnet_bpf.run.recording.buffer import SLICE_MS, Buffer, Span
from dotnet_bpf.run.recording.long_waits import SleeperWalker
from dotnet_bpf.run.recording.moment import Ended, Moment, Requested
from dotnet_bpf.run.recording.watch import Settings, Watch
from dotnet_bpf.run.session import Source, TraceSession
from dotnet_bpf.runtime.eventpipe.rundown import Rundowns
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.discovery import is_named
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Follow
from dotnet_bpf.unwind.unwinder import StackOptions

_NAMES = SymbolOptions(lines=True, native_lines=False, follow_jit=False, rundowns=Rundowns.NEVER, prefetch=False)
_STACKS = StackOptions(8192, kernel_frames=False, by_thread=True, slice_ms=SLICE_MS, by_route=True, is_thrifty=True)
_FREQUENCIES = ((4, 13), (16, 11))  # for so many CPUs at most. Each new stack costs us CPU time
_LOWEST_FREQUENCY = 7
_SESSION_SECONDS, _ROUND_SECONDS, _FORGET_SECONDS = 0.55, 0.95, 30
_CALM_ROUNDS = 0.005, 0.15, 1.85  # their share of our time, the seconds that need no rest, and the longest rest
_MOST_SERVICES, _MOST_MEASURED = 16, 64  # whose requests are followed
_FEW = 4  # so many targets all count as active
_ACTIVE_CORES, _ACTIVE_SECONDS = 0.003, 30
_IDLE_PULSE_SHARE, _IDLE_SHARE = 0.005, 0.02  # of our own time, for all idle targets together
_START_SECONDS, _LONGEST_START_SECONDS = 0.5, 10  # that a runtime gets before its figures are looked for
_LAST_NS = 2 * 10**9  # of a process that has ended, which its incident is about


@contextlib.contextmanager
def open_recording(
    subject: Process | str | None,
    settings: Settings,
    own_code: OwnPatterns,
    on_moment: Callable[[Moment], None],
    saving: threading.Event,
) -> Iterator[RecordingRun]:
    """Records a process, which it takes over, or all that have a name, or all. `saving` asks for the buffers."""
    with contextlib.ExitStack() as stack:
        follow = Follow.NONE if isinstance(subject, Process) else Follow.ALL
        if isinstance(subject, Process):
            stack.enter_context(subject)
        session = stack.enter_context(TraceSession(_NAMES._replace(own_code=own_code), _STACKS, follow))
        if isinstance(subject, Process):
            session.attach(subject)
        else:
            if subject:
                session.tracker.is_wanted = partial(is_named, subject)
            session.tracker.add_all()
        stack.enter_context(quick_thread_switches())  # or a stall would be over before the loop had looked at it
        yield RecordingRun(session, settings, on_moment, saving)


class _Recorded:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.target = buffer, buffer.target
        self.watch: Watch | None = None
        self.was_tried = False  # with no watch, it has only its CPU samples and its ending
        self.active_until = 0.0

    def note_cpu_time(self, now_ns: int) -> None:
        times = self.buffer.cpu_times
        if (cpu_ns := cpu_time_ns(self.target.pid)) is not None:
            if times and cpu_ns - times[-1][1] >= _ACTIVE_CORES * (now_ns - times[-1][0]):
                self.active_until = now_ns / 1e9 + _ACTIVE_SECONDS
            times.append((now_ns, cpu_ns))


class RecordingRun(Source[None]):
    """The loop takes the pulses. Every second or two, the report's thread collects, and hands on what is to judge."""

    wakes_for_stacks = False

    def __init__(
        self, session: TraceSession, settings: Settings, on_moment: Callable[[Moment], None], saving: threading.Event
    ) -> None:
        self.session = session
        # Where new processes are followed, each tick looks for them, since one may soon die.
        self.session_seconds = _SESSION_SECONDS if session.tracker.follow is Follow.NONE else 0
        self.on_round: Callable[[Sequence[Buffer]], None] = lambda _: None  # on the report's thread
        self._saving = saving
        self._settings = settings
        self._on_moment = on_moment
        cpus = len(os.sched_getaffinity(0))
        frequency = next((hertz for most, hertz in _FREQUENCIES if cpus <= most), _LOWEST_FREQUENCY)
        self._cpu = SampledCollector(SampledEvent(CPU_CLOCK, frequency), session, checks_shortfall=False)
        self._walker = SleeperWalker(session.need_unwinder())
        self._deaths = session.need_deaths()
        self._recorded: dict[Target, _Recorded] = {}
        self._active: list[Watch] = []
        self._idle: deque[Watch] = deque()  # in the order of their next pulses
        self._turns: deque[_Recorded] = deque()  # of the idle ones, for the slower work
        self._rounds, self._forgetting = Pace(_ROUND_SECONDS, 1), Pace(_FORGET_SECONDS)
        self._calm_rounds = Pace(0, math.inf) if settings.is_measuring else Pace(0, *_CALM_ROUNDS)
        self._idle_pulses, self._idle_work = Pace(0, _IDLE_PULSE_SHARE, 0.01), Pace(0, _IDLE_SHARE, 0.02)
        self._collections, self._has_garbage = Pace(1, 0.02, 1), False
        self._changes = -1

    def take_diagnostics(self) -> list[Diagnostic]:
        """Those of the run as a whole."""
        found = [*self.session.tracker.diagnostics.take(), *self.session.need_unwinder().diagnostics.take()]
        return [it for it in found if it.code not in (WarningCode.FIRST_EVENTS_MISSED, WarningCode.PROCESS_MISSED)]

    def arm(self) -> None:
        self._follow_targets()
        self.session.wait_ready()
        for each in self._recorded.values():
            self._begin_watch(each)
        self._cpu.prepare()
        now_ns = time.monotonic_ns()
        self.session.start_timeline(now_ns - now_ns % (SLICE_MS * 10**6))
        self._cpu.start(now_ns)
        for each in self._recorded.values():
            each.buffer.started_ns = now_ns
            each.note_cpu_time(now_ns)
        self._sort_by_activity()

    def poll(self) -> None:
        if not self.session.is_counting:
            return
        for watch in self._active:
            self._poll_probe(watch)
            if watch.needs_pulse:
                watch.pulse()
        idle = self._idle
        if idle and self._idle_pulses.is_due:
            with self._idle_pulses.working():
                for _ in range(min(len(idle), 10)):
                    idle.rotate()
                    self._poll_probe(idle[0])
                    if idle[0].needs_pulse:
                        idle[0].pulse()

    def due_flush(self) -> Callable[[], None] | None:
        is_full = 2 * self.session.need_unwinder().stacks.announced > _STACKS.storage_size
        return self._flush if is_full or self._forgetting.is_due else None

    def background_task(self) -> Callable[[], None] | None:
        for watch in (*self._active, *self._idle):
            if task := watch.urgent:
                return partial(self._run_urgent, watch, task)
        is_due = self._rounds.is_due and (self._calm_rounds.is_due or any(it.is_troubled for it in self._active))
        if is_due or self._saving.is_set() or self._changes != self.session.tracker.changes:
            return self._paced_round
        return None

    def disarm(self) -> None:
        with contextlib.ExitStack() as each_even_if_another_fails:
            each_even_if_another_fails.callback(self._cpu.detach)
            for each in list(self._recorded.values()):
                if each.watch:
                    each_even_if_another_fails.callback(each.watch.stop)
            self._cpu.stop(time.monotonic_ns())

    def drain(self) -> None:
        self._round(is_last=True)

    def _poll_probe(self, watch: Watch) -> None:
        try:
            watch.poll()
        except Error as error:  # one service's trouble must not end the recording
            watch.urgent = partial(watch.give_up_requests, error)

    def _flush(self) -> None:
        with self._forgetting.working():
            self._collect()

    def _run_urgent(self, watch: Watch, task: Callable[[], object]) -> None:
        with self._sparing_others(watch.target):
            task()
        watch.urgent = None

    def _paced_round(self) -> None:
        self._rounds.run(lambda: None)
        with self._calm_rounds.working():
            self._round()

    def _round(self, *, is_last: bool = False) -> None:
        ended = [target for target in self.session.tracker.all if target.ended]
        if wants_saving := self._saving.is_set():
            self._saving.clear()
        now_ns = self._collect()
        for each in self._recorded.values():
            each.note_cpu_time(now_ns)
            if not (each.watch or each.was_tried or each.target.ended or is_last):
                self._begin_watch(each)
        self._sort_by_activity()
        for each in list(self._recorded.values()):
            if each.target in ended:
                self._end(each, now_ns)
            elif each.watch in self._active or (is_last and each.watch and each.watch.is_troubled):
                self._tend(each, is_last=is_last)
        for _ in range(0 if is_last else len(self._turns)):
            if self._idle_work.is_due:
                self._turns.rotate()
                with self._idle_work.working():
                    self._tend(self._turns[0], is_last=False)
        self._has_garbage |= bool(ended)
        if self._has_garbage and not ended and self._collections.is_due:
            self._has_garbage = False
            self._collections.run(gc.collect)  # a target's symbols are full of cycles, and we allocate too little else
        self.on_round([it.buffer for it in self._recorded.values() if it.watch])
        for each in self._worth_saving() if wants_saving else ():
            self._on_moment(Moment(each.buffer, each.buffer.span(now_ns), Requested()))

    def _collect(self) -> int:
        """Takes what the kernel has counted up to now, and gives that time."""
        now_ns = time.monotonic_ns()
        self.session.end_epoch()
        samples = self._cpu.take_samples(Flush(Sync.now(), (), for_report=False))
        self._follow_targets()
        for sample in sorted(samples, key=lambda it: it.time_ns):
            target = self.session.tracker.at(sample.stack.pid, sample.stack.time_ns)
            if target and (each := self._recorded.get(target)):
                each.buffer.samples.append(sample)
        for each in self._recorded.values():
            each.buffer.collected_ns = now_ns
            if each.watch:
                with self._sparing_others(each.target):
                    each.watch.take_requests(now_ns)
        return now_ns

    def _follow_targets(self) -> None:
        self._changes = self.session.tracker.changes
        new = [target for target in self.session.tracker.all if target not in self._recorded]
        period_ns, seconds = self._cpu.period_ns, self._settings.keep_seconds
        self._recorded = (
            self._recorded | {it: _Recorded(Buffer(it, period_ns, seconds)) for it in new} if new else self._recorded
        )

    def _begin_watch(self, each: _Recorded) -> None:
        target = each.target
        with self._sparing_others(target):
            age = target.process.age
            is_ready = target.jit and age >= _START_SECONDS and (not target.clr or target.clr.gc.is_readable)
            if is_ready or (target.jit and age >= _LONGEST_START_SECONDS):
                each.was_tried = True
                each.watch = Watch(
                    self.session, each.buffer, self._walker, self._settings, partial(self._may_follow_requests, each)
                )

    def _may_follow_requests(self, each: _Recorded) -> bool:
        """Each service takes a program and an event session, which one that is all but idle is not worth."""
        followed = sum(bool(it.watch and it.watch.follows_requests) for it in self._recorded.values())
        if self._settings.is_measuring:
            return followed < _MOST_MEASURED
        return followed < _MOST_SERVICES and (len(self._recorded) <= _FEW or time.monotonic() < each.active_until)

    def _sort_by_activity(self) -> None:
        watched = [it for it in self._recorded.values() if it.watch and not it.target.ended]
        now, are_few = time.monotonic(), len(watched) <= _FEW
        idle = {it for it in watched if it.watch and not (are_few or now < it.active_until or it.watch.is_troubled)}
        self._active = [it.watch for it in watched if it.watch and it not in idle]
        if idle != set(self._turns):
            kept = [it for it in self._turns if it in idle]
            self._turns = deque([*kept, *idle.difference(kept)])
            self._idle = deque(it.watch for it in self._turns if it.watch)

    def _tend(self, each: _Recorded, *, is_last: bool) -> None:
        with self._sparing_others(each.target):
            for moment in (
                each.watch.tend(is_idle=each.watch not in self._active, is_last=is_last) if each.watch else ()
            ):
                self._on_moment(moment)
        each.buffer.drop_old(time.monotonic_ns())

    def _end(self, each: _Recorded, now_ns: int) -> None:
        target = each.target
        self._tend(each, is_last=True)
        if target.runtime and (death := self._deaths.take(target)):
            end_ns = min(now_ns, death.time_ns - (time.time_ns() - time.monotonic_ns()))
            self._on_moment(Moment(each.buffer, Span(end_ns - _LAST_NS, end_ns), Ended(death)))
        if each.watch:
            with self._sparing_others(target):
                each.watch.close()
        self._recorded = {it: other for it, other in self._recorded.items() if it is not target}
        self.session.tracker.release([target])

    def _worth_saving(self) -> list[_Recorded]:
        """Of many, those that have run."""
        everyone = list(self._recorded.values())
        return everyone if len(everyone) <= _FEW else [it for it in everyone if it.buffer.samples]

    @contextlib.contextmanager
    def _sparing_others(self, target: Target) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            if target.process.alive:
                message = f"it is not recorded in full: {error}"
                diagnostic = Diagnostic(WarningCode.PROCESS_LEFT_OUT, message, pid=target.pid, process=target.name)
                self.session.tracker.diagnostics.add(diagnostic)
