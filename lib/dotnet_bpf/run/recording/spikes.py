"""Noticing what is over within a second or two, and so would vanish in the means of a review."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from dotnet_bpf.requests.results import SlowRequest
from dotnet_bpf.run.recording.long_waits import Sleep
from dotnet_bpf.run.recording.pulses import PULSE_SECONDS, Pulse
from dotnet_bpf.threads.dump import LockWait

STALL_SECONDS = 0.15  # of one wait for a lock, or one pause
_LONGEST_NS = 3 * 10**9  # a spike that lasts is judged after so long
_AFTER_NS = 7 * 10**8  # for which the recording goes on before one that is over is judged
_HALF_A_PULSE_NS = int(PULSE_SECONDS * 5e8)
_MOST_OPEN = 64


class SpikeKind(IntEnum):
    """A cause comes before what it brings about."""

    PAUSE = auto()
    LOCK = auto()
    FAILURES = auto()
    SLOW_REQUEST = auto()


class Pause(NamedTuple):
    """The GC's pauses between two pulses."""

    end_ns: int
    microseconds: int
    collections: int
    generation: int  # the oldest that was collected

    @property
    def start_ns(self) -> int:
        return self.end_ns - 1000 * self.microseconds


class LockLook(NamedTuple):
    """Who waited for a lock at one moment, and where they and the holders slept."""

    waits: Mapping[int, LockWait]
    sleeps: Mapping[int, Sleep]
    labels: Mapping[int, int]  # the id that each thread's samples have
    time_ns: int


@dataclass(eq=False)
class Spike:
    kind: SpikeKind
    start_ns: int
    end_ns: int
    is_over: bool = True
    is_asked_for: bool = False  # it is slower than the user's limit
    pause: Pause | None = None
    locks: LockLook | None = None
    waiters: int = 0  # the most at one time
    route: str = ""
    request: SlowRequest | None = None  # None if it was seen only while it ran
    lock_ids: set[int] = field(default_factory=set)

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9


class SpikeDetector:
    """The loop gives it the pulses. The report's thread gives it the requests, and takes the spikes."""

    def __init__(self, slower_than_ns: int, look_at_locks: Callable[[bool], LockLook | None]) -> None:
        """`look_at_locks` is told whether the stall may be a new one. It gives None if it cannot be afforded now."""
        self.is_collecting = False  # a collection that may take long has begun, and its pause has not ended
        self._slower_than_ns = slower_than_ns
        self._look_at_locks = look_at_locks
        self._last: Pulse | None = None
        self._before_pause: Pulse | None = None  # the one that saw the last pause end
        self._calm_ns = 0  # when no collection was last seen to be under way
        self._stall: Spike | None = None
        self._failures: Spike | None = None
        self._judged_locks: set[int] = set()  # those that have had waiters ever since their spike
        self._spikes: deque[Spike] = deque(maxlen=_MOST_OPEN)

    @property
    def is_stalled(self) -> bool:
        """Whether pulses are needed even if the process does not run."""
        return bool(self._last and {lock for _, lock in self._last.lock_waits} - self._judged_locks)

    @property
    def has_open_spike(self) -> bool:
        return bool(self._stall or self._failures or self._spikes)

    def add_pulse(self, pulse: Pulse) -> Pause | None:
        """Gives the pauses that have ended since the last one."""
        last, self._last = self._last or pulse, pulse
        if pulse is not last:
            self._follow_locks(pulse, last)
        return self._follow_collections(pulse, last)

    def add_failures(self, start_ns: int, end_ns: int, *, are_many: bool) -> None:
        """Tells of the requests of a stretch."""
        if spike := self._failures:
            spike.end_ns, spike.is_over = end_ns if are_many else spike.end_ns, not are_many
            if spike.is_over or spike.end_ns - spike.start_ns >= _LONGEST_NS:
                self._spikes.append(spike)
                self._failures = None
        elif are_many:
            self._failures = Spike(SpikeKind.FAILURES, start_ns, end_ns, is_over=False)

    def add_slow_request(self, route: str, start_ns: int, end_ns: int, request: SlowRequest | None) -> None:
        spike = Spike(SpikeKind.SLOW_REQUEST, start_ns, end_ns, request is not None, route=route, request=request)
        spike.is_asked_for = True
        self._spikes.append(spike)

    def take(self, now_ns: int, *, is_last: bool) -> list[Spike]:
        """Those that are to be judged now. With `is_last`, all."""
        taken = [self._spikes.popleft() for _ in range(len(self._spikes))]
        if is_last:
            taken += filter(None, (self._stall, self._failures))
            self._stall = self._failures = None
        due = [it for it in taken if is_last or not it.is_over or now_ns >= it.end_ns + _AFTER_NS]
        # One that may be the effect of another waits for that.
        waiting = [it for it in (*taken, self._stall) if it and it not in due]
        due = [it for it in due if not any(other.kind < it.kind and other.start_ns < it.end_ns for other in waiting)]
        self._spikes.extend(it for it in taken if it not in due)
        return sorted(due, key=lambda it: (it.kind, -it.seconds))

    def _follow_locks(self, pulse: Pulse, last: Pulse) -> None:
        waited_for = {lock for _, lock in pulse.lock_waits}
        self._judged_locks &= waited_for
        if not (stall := self._stall):
            # A busy lock has waiters at every pulse. Looking at those would leave no time for a true stall.
            locks = {lock for lock, _ in pulse.sleeps & last.sleeps} - self._judged_locks
            if locks and (look := self._look_at_locks(True)):
                self._begin_stall(look, locks, len(pulse.lock_waits))
            return
        stall.is_over = stall.lock_ids.isdisjoint(lock for _, lock in pulse.lock_waits & last.lock_waits)
        if not stall.is_over:
            stall.end_ns, stall.waiters = pulse.time_ns, max(stall.waiters, len(pulse.lock_waits))
            self._look_at_locks(False)  # which lengthens the sleeps
        if stall.is_over or stall.end_ns - stall.start_ns >= _LONGEST_NS:
            self._judged_locks |= set() if stall.is_over else waited_for
            self._spikes.append(stall)
            self._stall = None

    def _begin_stall(self, look: LockLook, locks: set[int], waiters: int) -> None:
        sleeps = [look.sleeps[tid] for tid in look.waits if tid in look.sleeps and look.sleeps[tid].stack]
        # A thread that has waited since before is of another stall.
        start_ns = min((it.start_ns for it in sleeps if not self._judged_locks or it.seconds < 1), default=look.time_ns)
        if look.time_ns - start_ns >= STALL_SECONDS * 1e9:
            waits = {tid: look.waits[tid] for it in sleeps if it.start_ns >= start_ns for tid in [it.tid]}
            self._stall = Spike(SpikeKind.LOCK, start_ns, look.time_ns, is_over=False, locks=look._replace(waits=waits))
            self._stall.waiters, self._stall.lock_ids = waiters, locks

    def _follow_collections(self, pulse: Pulse, last: Pulse) -> Pause | None:
        before = self._before_pause = self._before_pause or pulse
        if pulse.paused_us is None or before.paused_us is None:
            return None
        begun = [now - then for now, then in zip(pulse.collections, before.collections, strict=True)]
        if pulse.paused_us <= before.paused_us:
            self.is_collecting = begun[-1] > 0 or (begun[0] > 0 and pulse.collections == last.collections)
            self._calm_ns = self._calm_ns if begun[0] else pulse.time_ns
            return None
        generation = max((number for number, count in enumerate(begun) if count), default=len(begun) - 1)
        end_ns = max(last.time_ns, pulse.time_ns - _HALF_A_PULSE_NS)
        pause = Pause(end_ns, pulse.paused_us - before.paused_us, max(1, begun[0]), generation)
        paused_ns, each_ns = 1000 * pause.microseconds, 1000 * pause.microseconds // pause.collections
        # If the pulses came late, many brief pauses may add up to as much as a long one.
        is_long = paused_ns >= STALL_SECONDS * 1e9 and (
            each_ns >= STALL_SECONDS * 1e9 or 2 * paused_ns >= pulse.time_ns - self._calm_ns
        )
        is_asked_for = 0 < self._slower_than_ns < each_ns
        if is_long or is_asked_for:
            self._spikes.append(Spike(SpikeKind.PAUSE, pause.start_ns, end_ns, is_asked_for=is_asked_for, pause=pause))
        self._before_pause, self._calm_ns, self.is_collecting = pulse, pulse.time_ns, False
        return pause
