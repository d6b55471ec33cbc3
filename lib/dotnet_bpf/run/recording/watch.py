"""The recorder's watch on one target whose runtime has started."""

from __future__ import annotations

import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Diagnostic, Profile, Unit, WarningCode
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.limits.cpu_use import CpuUse
from dotnet_bpf.requests.calls.sites import OwnFrames
from dotnet_bpf.run.recording.buffer import WAITS, Buffer, RequestsOfSecond, Span
from dotnet_bpf.run.recording.long_waits import LongWaits, SleeperWalker
from dotnet_bpf.run.recording.moment import Moment, Review, Spiked
from dotnet_bpf.run.recording.pulses import PulseReader
from dotnet_bpf.run.recording.spikes import LockLook, Spike, SpikeDetector, SpikeKind
from dotnet_bpf.run.recording.thread_states import threads_asleep, threads_at_lock, threads_now
from dotnet_bpf.run.session import TraceSession
from dotnet_bpf.run.thread_dump import read_threads
from dotnet_bpf.run.triage.observer import Effort, Observer
from dotnet_bpf.run.triage.sampled_requests import SampledRequests, Sampling
from dotnet_bpf.targets.target import Target
from dotnet_bpf.threads.dump import ThreadDump, ThreadState
from dotnet_bpf.threads.locks import Locks
from dotnet_bpf.threads.stacks import thread_labels

REVIEW_SECONDS = 10
_SHORTEST_REVIEW_SECONDS, _MOST_DELAY_SECONDS = 2, 5
_LEAST_FAILURES = 3  # in two seconds
_ROUGH_STACKS, _LEAST_CORES, _NOTABLE_CORES = 40, 0.14, 0.3  # with less, no rule needs the CPU's stacks
_YOUNG_SECONDS = 2  # a request that is older has had its look
_MARGIN_NS = 10**8
_WALKER_TIMEOUT = 0.05  # seconds, in which another thread's look is usually over
_NEAR_LIMIT, _CENSUS_STEP = 0.3, 1.25  # of the limit; times the memory at the last census
_LATE_PULSE_SECONDS, _LONGEST_PULSE_REST, _LONGEST_LOOK_REST = 0.3, 0.4, 0.8
_LOOKS_ARE_RARE = Diagnostic(
    WarningCode.NOT_CHECKED, "its threads cost too much to be looked at often, so a stall under 2 s may be missed"
)


class Settings(NamedTuple):
    own_frames: OwnFrames
    keep_seconds: float
    slower_than_ns: int
    is_measuring: bool = False  # for metrics, which need the requests of idle services too, and more of the calls


class Watch:
    """The loop calls `pulse`, and the report's thread the rest. Each Pace has a share of our own time."""

    def __init__(
        self,
        session: TraceSession,
        buffer: Buffer,
        walker: SleeperWalker,
        settings: Settings,
        may_follow_requests: Callable[[], bool],
    ) -> None:
        """Raises Error."""
        self.target = target = buffer.target
        self.urgent: Callable[[], object] | None = None  # for the report's thread
        self._buffer = buffer
        self._walker = walker
        self._slower_than_ns = settings.slower_than_ns
        sampling = Sampling(
            settings.own_frames,
            max_rate=1000,
            poll_share=0.0005,
            reading_share=0.01 if settings.is_measuring else 0.001,
            least_rest=4 if settings.is_measuring else 6,
            slower_than_ns=settings.slower_than_ns,
            is_allowed=may_follow_requests,
        )
        effort = Effort(
            REVIEW_SECONDS,
            look_seconds=0.9,
            look_share=0.003 if settings.is_measuring else 0.0008,
            most_objects=400_000,
            memory_share=0.002,
            sampling=sampling,
            read_stacks=self._read_stacks,
            is_thrifty=True,
            expects_requests=settings.is_measuring,
        )
        self._observer = observer = Observer(session, target, effort)
        self._pulses = PulseReader(target.process, observer.clr, observer.reader) if observer.clr else None
        self._waits = LongWaits(target, walker, buffer.sleeps.append)
        self._detector = SpikeDetector(settings.slower_than_ns, self._look_at_locks)
        self._pulse_pace = Pace(0.05, 0.005, 0.2, _LONGEST_PULSE_REST)
        self._request_looks = Pace(0.15, 0.005 if settings.slower_than_ns else 0.0005, 0.02)
        self._usual_looks = Pace(0.9, 0.0006, 0.02)
        self._first_lock_looks, self._later_lock_looks = Pace(0, 0.002, 0.5, _LONGEST_LOOK_REST), Pace(0, 0.001, 0.3)
        self._hurried_looks = Pace(0, 0.001, 0.3)
        self._reviews, self._rough_profiles = (
            Pace(REVIEW_SECONDS - 0.5, 0.003 if settings.is_measuring else 0.0017, 0.7),
            Pace(0, 0.0005, 0.1),
        )
        self._judgings = defaultdict[SpikeKind, Pace](lambda: Pace(0, 0.002, 3))
        self._censuses, self._census_bytes = Pace(0, 0.001, 1), 0
        self._rough: Profile | None = None
        self._seconds_off, self._requests_since_ns, self._failures = 0.0, 0, 0
        observer.prepare()
        observer.start()
        self._reviews.run(lambda: None)

    @property
    def needs_pulse(self) -> bool:
        return self._pulses is not None and (self._pulses.has_run or self._detector.is_stalled)

    @property
    def is_troubled(self) -> bool:
        return self._detector.has_open_spike or self._detector.is_stalled

    @property
    def follows_requests(self) -> bool:
        return self._requests is not None

    @property
    def _requests(self) -> SampledRequests | None:
        return self._observer.questions.requests

    def pulse(self) -> None:
        assert self._pulses
        if not self._pulse_pace.is_due:
            return
        with self._pulse_pace.working():
            pulse = self._pulses.read()
        if pulse is None:
            return
        if self._pulse_pace.remaining > _LATE_PULSE_SECONDS:
            self.target.space.warn(_LOOKS_ARE_RARE)
        if pause := self._detector.add_pulse(pulse):
            self._buffer.pauses.append(pause)
        self.urgent = self.urgent or self._observer.look_at_throws(pulse.exceptions)
        if self._detector.is_collecting:
            self._hurry()
        if self._requests and self._request_looks.is_due:
            self._look_at_requests(self._requests)

    def poll(self) -> None:
        self._observer.questions.poll()

    def take_requests(self, now_ns: int) -> None:
        """Call it once the epoch has ended."""
        if not (requests := self._requests):
            return
        requests.catch_up()
        sums, before, self._seconds_off = requests.service.take_sums(), self._seconds_off, requests.seconds_off
        span, self._requests_since_ns = Span(self._requests_since_ns or requests.armed_ns, now_ns), now_ns
        seconds_on = max(0, span.seconds - (self._seconds_off - before))
        self._buffer.requests.append(RequestsOfSecond(span, seconds_on, sums))
        earlier, self._failures = self._failures, sums.failures()
        start_ns = self._buffer.requests[-2].span.start_ns if earlier else span.start_ns
        self._detector.add_failures(start_ns, now_ns, are_many=0 < self._failures >= _LEAST_FAILURES - earlier)
        waiting = requests.service.slow_requests
        if slowest := max(
            (waiting.popleft() for _ in range(len(waiting))), key=lambda it: it.duration_ns, default=None
        ):
            end_ns = slowest.end_ns - (time.time_ns() - time.monotonic_ns())
            self._detector.add_slow_request(str(slowest.route), end_ns - slowest.duration_ns, end_ns, slowest)

    def tend(self, *, is_idle: bool = False, is_last: bool = False) -> Iterator[Moment]:
        """Does the work that is due, and gives what there is to judge."""
        observer, now_ns = self._observer, time.monotonic_ns()
        if self.target.process.alive:
            observer.look_if_due()
            if not self._buffer.vitals or self._buffer.vitals[-1] is not observer.history[-1]:
                self._buffer.vitals.append(observer.history[-1])
            self._buffer.running_requests = observer.running.count if observer.running else None
            if not is_idle:
                self._usual_looks.run(self._look_at_threads)
            if self._is_nearing_limit():
                self._censuses.run(self._take_census)
        for spike in self._detector.take(now_ns, is_last=is_last):
            if self._judgings[spike.kind].is_due:
                with self._judgings[spike.kind].working():
                    yield self._spiked(spike)
        age = time.monotonic() - observer.since
        is_due = self._reviews.is_due and (
            not self._detector.has_open_spike or age > REVIEW_SECONDS + _MOST_DELAY_SECONDS
        )
        if self.target.process.alive and (age >= _SHORTEST_REVIEW_SECONDS if is_last else is_due):
            with self._reviews.working():
                yield self._review(is_idle=is_idle)
        elif not is_last and (task := observer.ask_for_requests() if is_idle else observer.background_task()):
            task()

    def stop(self) -> None:
        self._observer.stop()

    def close(self) -> None:
        self._observer.questions.close()
        if self._requests:
            self._requests.service.close()

    def give_up_requests(self, error: Error) -> None:
        self._observer.questions.give_up_requests(error)
        if self.target.process.alive:
            self.target.space.warn(Diagnostic(WarningCode.REQUESTS_UNREAD, f"requests are no longer followed: {error}"))

    def _is_nearing_limit(self) -> bool:
        """An OOM kill may come before the next review, and leaves no heap to read."""
        (memory, heap, *_), (first, *_, last) = self._observer.limits, self._observer.history * 2
        limit = min(memory.total if memory else math.inf, heap or math.inf)
        return last.anonymous >= max(_NEAR_LIMIT * limit, _CENSUS_STEP * max(self._census_bytes, first.anonymous))

    def _take_census(self) -> None:
        from dotnet_bpf.heap.resident.growth import look  # NumPy takes long to import

        self._census_bytes = self._observer.history[-1].anonymous
        types = look(self.target.process, self._observer.clr, most_objects=0).accounts.types
        if types and self.target.process.alive:
            self._buffer.census = time.monotonic(), max(types, key=lambda it: it.bytes)

    def _look_at_threads(self) -> None:
        with self._walker.lock:
            self._waits.look()
        self._waits.judge()

    @contextlib.contextmanager
    def _without_waiting(self, pace: Pace) -> Iterator[bool]:
        """Whether the loop may look at the threads now."""
        if not (pace.is_due and self._walker.lock.acquire(timeout=_WALKER_TIMEOUT)):
            yield False
            return
        try:
            with pace.working():
                yield True
        finally:
            self._walker.lock.release()

    def _hurry(self) -> None:
        with self._without_waiting(self._hurried_looks) as may_look:
            if may_look:
                self._waits.look()

    def _look_at_locks(self, is_first: bool) -> LockLook | None:
        pace = self._first_lock_looks if is_first else self._later_lock_looks
        if is_first and not pace.is_due:
            self.target.space.warn(_LOOKS_ARE_RARE)
        with self._without_waiting(pace) as may_look, contextlib.suppress(Error):
            if may_look and (clr := self._observer.clr):
                locks, tids = Locks(self.target.process, clr), self.target.process.threads()
                waits = {tid: wait for tid in tids if (wait := locks.wait_of(tid, ()))}
                holders = {tid for wait in waits.values() for tid in wait.holders}
                sleeps = self._waits.look(only=[*holders, *waits.keys() - holders])
                # A holder's stack counts only if it had the lock both before and after the walk.
                waits = {tid: it for tid, it in waits.items() if locks.wait_of(tid, ()) == it}
                return LockLook(waits, sleeps, thread_labels(self.target), time.monotonic_ns())
        return None

    def _look_at_requests(self, requests: SampledRequests) -> None:
        """The probe tells of a request only at its end, when it is too late to see where it waits."""
        if not (running := self._observer.running):
            return
        with self._request_looks.working():
            running.look()
        lingering, now_ns, limit = running.lingering(), time.monotonic_ns(), self._slower_than_ns / 1e9
        if any(it.seconds < _YOUNG_SECONDS for it in lingering):
            self._hurry()
            self.urgent = self.urgent or self._observer.look_at_lingering()
        least = max(limit, _YOUNG_SECONDS if requests.is_on else 0)
        for it in [it for it in lingering if limit and least < it.seconds < least + 0.5][:1]:
            self._detector.add_slow_request(it.route, now_ns - int(it.seconds * 1e9), now_ns, None)

    def _read_stacks(self, _target: Target) -> tuple[list[ThreadState], list[Diagnostic]]:
        with self._walker.lock:
            sleeps = self._waits.look(at_all=True)
        self._waits.judge()
        self.target.thread_names.read()
        return threads_now(self._buffer, sleeps), []

    def _review(self, *, is_idle: bool) -> Moment:
        span = Span(int(self._observer.since * 1e9), time.monotonic_ns())
        seen = self._observer.take(lambda: [self._rough_cpu(span)], is_idle=is_idle)
        # Over hours, the count of healthy calls will rise a few times in a row. In a true pile, the old ones stay.
        pending = [
            Counter({it: n for it, n in each.items() if it.route or it in seen.lasting}) for each in seen.pending
        ]
        return Moment(self._buffer, span, Review(seen._replace(pending=pending)))

    def _rough_cpu(self, span: Span) -> Profile:
        """Symbolizing is most of a review's cost. So the last profile stands while the load is much the same."""
        buffer, last = self._buffer, self._rough
        samples = sum(it.weight for it in buffer.samples_in(span))
        cores, recording = (
            samples * buffer.period_ns / 1e9 / span.seconds,
            buffer.recording(CPU_CLOCK, Unit.SAMPLES, span),
        )
        if cores < _LEAST_CORES:
            return Profile(recording, {})
        last_cores = last.total * buffer.period_ns / last.recording.duration_ns if last else 0
        if not last or not last.total or abs(cores - last_cores) > _NOTABLE_CORES or self._rough_profiles.is_due:
            with self._rough_profiles.working():
                last = self._rough = Profile(recording, buffer.some_cpu_stacks(span, _ROUGH_STACKS))
        return Profile(recording, {stack: round(n * samples / last.total) for stack, n in last.stacks.items()})

    def _spiked(self, spike: Spike) -> Moment:
        buffer, target, span = self._buffer, self.target, Span(spike.start_ns, spike.end_ns)
        around = Span(span.start_ns - _MARGIN_NS, span.end_ns + _MARGIN_NS)
        target.thread_names.read()
        profiles = {CPU_CLOCK: buffer.cpu(around), WAITS: buffer.waits(around)}
        seen = self._observer.so_far(CpuUse(0, 0, 1, None), profiles)
        threads = threads_at_lock(buffer, spike.locks, span) if spike.locks else threads_asleep(buffer, span)
        awaits = seen.pending[-1] if seen.pending else Counter()
        dump = ThreadDump(target.name, target.pid, seen.runtime, threads, [], awaits, [])
        if spike.locks and not spike.is_over:
            with contextlib.suppress(Error):  # only a whole dump can prove a deadlock
                whole = read_threads(target, self._read_stacks, with_awaits=False)
                dump = whole if whole.deadlocks else dump  # any other stall may be over by now
        return Moment(buffer, span, Spiked(seen._replace(threads=dump, requests=buffer.requests_in(span)), spike))
