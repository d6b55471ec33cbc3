"""One target's events: its session, and the stacks that have gathered since the last report."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading
import time
from collections import Counter
from pathlib import Path

from dotnet_bpf.collect.base import Request
from dotnet_bpf.collect.runtime_events.aggregator import Tally
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.nettrace.clr_events import RUNTIME
from dotnet_bpf.formats.nettrace.reader import Event
from dotnet_bpf.model import Ending, RawStack, Recording
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.runtime.eventpipe.session import Provider, Session, Unreachable
from dotnet_bpf.targets.target import Target

BUFFER_MB = 32  # the runtime takes it from the target's memory, but only as it fills
RUNTIME_MAX_FRAMES = 100
_START_UP_NS = 5 * 10**9  # how long a new process may take to open its socket
_RETRY_SECONDS = 0.002

_Key = tuple[tuple[int, ...], str, str]  # addresses, leaf, thread


class Stream:
    """The session starts on a thread of its own, and its events come on another."""

    def __init__(self, target: Target, request: Request, tally: type[Tally]) -> None:
        assert target.runtime
        self.started = False
        self.failure = ""  # why it could not start
        self._target = target
        self._request = request
        self._tally = tally(self._add, target)
        self._lock = threading.Lock()
        self._weights: dict[_Key, float] = {}
        self._first_seen: dict[_Key, int] = {}
        self._new: list[_Key] = []
        self._overflow = 0.0
        self._damaged = self._lost_before = 0
        self._notes: list[str] = []
        self._end_ns: int | None = None
        self._stopping = threading.Event()
        self._thread_label = functools.lru_cache(4096)(functools.partial(_thread_label, target.pid))
        provider = Provider(RUNTIME, self._tally.keywords, self._tally.level)
        wanted = {(RUNTIME, event) for event in tally.events}
        self._session = Session(target.process, [provider], self._take, wanted=wanted, buffer_mb=BUFFER_MB)
        self._starter = threading.Thread(target=self._start, args=[target.runtime.family], daemon=True)
        self._starter.start()

    @property
    def finished(self) -> bool:
        return self._stopping.is_set()

    def wait_started(self) -> None:
        self._starter.join()

    def ignore_after(self, time_ns: int) -> None:
        self._end_ns = self._end_ns or time_ns

    def stop(self) -> None:
        if not self.finished:
            self.ignore_after(time.monotonic_ns())
            self._stopping.set()
            self.wait_started()
            self._session.stop()

    def remember_stacks(self) -> None:
        with self._lock:
            new, self._new = [(key[0], self._first_seen[key]) for key in self._new], []
        for addresses, time_ns in new:
            self._target.remember(RawStack(self._target.pid, addresses, time_ns=time_ns))

    def drain(self, until_ns: int, recording: Recording) -> Counter[RawStack]:
        """It adds its losses, warnings and histograms to the recording."""
        if self.started:
            self._session.catch_up(0)
        with self._lock:
            lost = self._session.lost + self._damaged - self._lost_before
            self._lost_before += lost
            histograms = self._tally.settle(min(until_ns, self._end_ns or until_ns), complete=not lost)
            weights, first_seen, overflow = self._weights, self._first_seen, self._overflow
            new, self._new, self._weights, self._first_seen, self._overflow = self._new, [], {}, {}, 0
        for key in new:
            self._target.remember(RawStack(self._target.pid, key[0], time_ns=first_seen[key]))
        subject = f"{self._target.name} (pid {self._target.pid})"
        recording.lost_events += lost
        recording.warnings += self._warnings(subject, lost, overflow)
        recording.histograms += (each._replace(title=f"{subject}: {each.title}") for each in histograms)
        if weights:
            self._target.sync()
        stacks = Counter({RawStack(self._target.pid, ending=Ending.LOST): round(overflow)})
        for key, weight in weights.items():
            stacks[self._raw_stack(key, first_seen[key])] += round(weight)
        return +stacks

    def _start(self, family: Family) -> None:
        if family is Family.MONO:
            self.failure = f"-e {self._request.event} needs CoreCLR's events, and process {self._target.pid} runs Mono."
            return
        born_ns = self._target.started_ns  # 0 if it was there before us
        while not self.started:
            try:
                self._session.start()
                self.started = True
            except Unreachable as error:
                if not born_ns or time.monotonic_ns() > born_ns + _START_UP_NS or self._stopping.wait(_RETRY_SECONDS):
                    self.failure = str(error)
                    return
        if born_ns:
            self._notes.append(f"the events of its first {(time.monotonic_ns() - born_ns) / 1e6:,.0f} ms are not seen")

    def _take(self, event: Event) -> None:
        if self._end_ns is None or event.time_ns <= self._end_ns:
            with self._lock:
                try:
                    self._tally.take(event)
                except FormatError:
                    self._damaged += 1

    def _add(self, cause: Event, weight: float, leaf: str) -> None:
        key = cause.stack, leaf, self._thread_label(cause.thread) if self._request.threads else ""
        if key in self._weights:
            self._weights[key] += weight
        elif len(self._weights) < self._request.storage_size:
            self._weights[key], self._first_seen[key] = weight, cause.time_ns
            self._new.append(key)
        else:
            self._overflow += weight

    def _raw_stack(self, key: _Key, time_ns: int) -> RawStack:
        addresses, leaf, thread = key
        ending = Ending.TRUNCATED if len(addresses) >= RUNTIME_MAX_FRAMES else Ending.COMPLETE

        def name(address: int) -> str:
            return self._target.symbolizer.frame(address, time_ns).name

        while len(addresses) > 1 and re.match(self._tally.runtime_frames, name(addresses[0]), re.VERBOSE):
            addresses = addresses[1:]
        # The first is a return address, unless it is that of a fault, which may be a method's very first.
        if addresses and name(addresses[0] - 1) == name(addresses[0]):
            addresses = (addresses[0] - 1, *addresses[1:])
        return RawStack(self._target.pid, addresses, (), ending if addresses else Ending.BROKEN, time_ns, thread, leaf)

    def _warnings(self, subject: str, lost: int, overflow: float) -> list[str]:
        notes, self._notes = self._notes, []
        if lost:
            notes.append(f"{lost:,} events came too fast and were dropped, so the figures are too low")
        if overflow:
            notes.append("some stacks did not fit the table and are under [lost]. Raise --stack-storage-size")
        if self.started and not self._session.running and not self._session.complete:
            notes.append(
                f"its events broke off ({self._session.error or 'it was killed or stopped'}), so some are missing"
            )
        return [self.failure] if self.failure else [f"{subject}: {note}." for note in notes]


def _thread_label(pid: int, thread: int) -> str:
    """NAME/TID as other events have it. The runtime gives the TID of the target's own namespace."""
    with contextlib.suppress(OSError):
        for task in (str(thread), *os.listdir(f"/proc/{pid}/task")):
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{pid}/task/{task}/status").read_text(errors="replace")
                if re.search(rf"^NSpid:.*\t{thread}$", status, re.MULTILINE):
                    return status.partition("\n")[0].removeprefix("Name:\t") + f"/{task}"
    return f"[exited]/{thread}"
