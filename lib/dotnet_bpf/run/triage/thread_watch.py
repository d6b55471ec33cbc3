"""The threads and the pending calls of each report. They are read anew only if they may have changed."""

from __future__ import annotations

import math
import re
import time
from collections import Counter, deque
from collections.abc import Mapping, Set
from typing import TYPE_CHECKING, NamedTuple

from dotnet_bpf.arch import machine
from dotnet_bpf.model import Diagnostic
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.threads import Stop, asleep_since, blocked_at, system_call, thread_name
from dotnet_bpf.run.thread_dump import ReadStacks, read_threads
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.targets.target import Target
from dotnet_bpf.threads.dump import PendingCall, ThreadDump, ThreadState

if TYPE_CHECKING:
    from dotnet_bpf.threads.awaits import PendingCalls


_SEARCHES = 3  # that are kept
_TRIES = 2  # to catch a route's requests, in one report. One that blocks or computes has no pending call
_SEARCH_SHARE, _FREE_SEARCH_SECONDS = 0.002, 0.5  # of our time, beyond so many seconds in all
_RUNTIMES_OWN = r"\.NET (?!TP Worker|Long Runn)"
_THRIFTY_SEARCHES = 0.001, 0.25
_MAX_BYTES_AT_THE_START = 2 << 30


class _Sleep(NamedTuple):
    since: object  # it stays the same while the thread does not run
    stop: Stop | None


class ThreadWatch:
    """Its methods run on the report's thread."""

    def __init__(self, target: Target, stacks: ReadStacks, seconds: float, *, is_thrifty: bool) -> None:
        """`seconds` are those of a report. If it is thrifty, not even a suspicion gets a search that is not due."""
        self._is_thrifty = is_thrifty
        self.searches: deque[Counter[PendingCall]] = deque(maxlen=_SEARCHES)
        self.lasting: deque[set[PendingCall]] = deque(maxlen=_SEARCHES - 1)  # from each search to the next
        self._caught: Counter[PendingCall] = Counter()  # by searches that were made while a request lingered
        self.search_warnings: list[Diagnostic] = []
        self._earlier: Counter[PendingCall] = Counter()
        self._tries: Counter[str] = Counter()  # of those searches, by route
        self._catches = Pace(0, _SEARCH_SHARE, _FREE_SEARCH_SECONDS)
        self._stacks = stacks
        self._target = target
        self._clr = having(target.clr, Feature.LOCKS)
        self._calls: PendingCalls | None = None
        self._pace = Pace(0.4 * seconds, *(_THRIFTY_SEARCHES if is_thrifty else (_SEARCH_SHARE, _FREE_SEARCH_SECONDS)))
        self._dump: ThreadDump | None = None
        self._at_dump: dict[int, _Sleep] = {}
        self._dump_time = 0.0
        self._is_small = True  # its memory can be searched with no other evidence
        self._last, self._last_time = self._sleeps(), time.monotonic()

    @property
    def is_search_due(self) -> bool:
        return self._clr is not None and self._pace.is_due

    def begin(self, anonymous_bytes: int) -> None:
        self._is_small = anonymous_bytes <= _MAX_BYTES_AT_THE_START
        if not self._is_small:
            self._pace = Pace(math.inf)
            self._pace.run(lambda: None)
        elif not self._is_thrifty:
            self.search()

    def search_again(self) -> None:
        self.search()

    def search(self) -> Counter[PendingCall]:
        """The pending calls."""
        if self._clr is None:
            return Counter()
        from dotnet_bpf.threads.awaits import PendingCalls  # NumPy takes long to import

        with self._pace.working():
            self._calls = self._calls or PendingCalls(self._target, self._clr)
            found, self.search_warnings = self._calls.find()
        if not self.search_warnings:
            self.searches.append(found)
            self.lasting.append(self._calls.lasting)
        return found

    def wants_to_catch(self, routes: Set[str]) -> bool:
        """Whether no search has met these requests, which are running now. A slow route may be mostly idle."""
        untried = {route for route in routes if self._tries[route] < _TRIES}
        if not (untried and self._clr and self._catches.is_due and self._is_small):
            return False
        return bool(
            untried.difference(call.route for search in (self._caught, *list(self.searches)[-1:]) for call in search)
        )

    def catch(self, routes: Set[str]) -> None:
        from dotnet_bpf.threads.awaits import PendingCalls

        assert self._clr
        self._tries.update(routes)
        with self._catches.working():
            found, warnings = PendingCalls(self._target, self._clr).find()
        if not warnings:
            self._caught = self._caught | Counter(
                {call: count for call, count in found.items() if call.route in routes}
            )

    def take_caught(self) -> Counter[PendingCall]:
        """They are kept for one more report, in which such a request may end."""
        caught, self._earlier, self._caught, self._tries = self.caught, self._caught, Counter(), Counter()
        return caught

    @property
    def caught(self) -> Counter[PendingCall]:
        routes = {call.route for call in self._caught}
        return self._caught + Counter({call: n for call, n in self._earlier.items() if call.route not in routes})

    def take(self, *, is_suspicious: bool) -> ThreadDump:
        """Raises Error."""
        now, sleeps = time.monotonic(), self._sleeps()
        slept = {tid for tid, sleep in sleeps.items() if sleep.since and sleep == self._last.get(tid)}
        watched, self._last, self._last_time = now - self._last_time, sleeps, now
        if self._dump and not is_suspicious and slept <= (known := self._unchanged(self._dump, sleeps)).keys():
            aged = (it._replace(seconds=it.seconds and it.seconds + now - self._dump_time) for it in known.values())
            dump = self._dump._replace(threads=list(aged))
        else:
            dump = read_threads(self._target, self._stacks, with_awaits=False)
            is_due = self.is_search_due or (not self._is_thrifty and (is_suspicious or not self._dump))
            awaits = self.search() if is_due else Counter()
            dump = self._dump = dump._replace(awaits=awaits)
            self._at_dump, self._dump_time = sleeps, now
        at_least = (
            it._replace(seconds=max(it.seconds or 0, watched)) if it.tid in slept else it for it in dump.threads
        )
        return dump._replace(
            threads=list(at_least),
            awaits=self.searches[-1] if dump is not self._dump and self.searches else dump.awaits,
        )

    def is_blocked_in_io(self) -> bool:
        """Whether a thread that may be the application's is, other than on its standard input. It needs no stacks."""
        pid = self._target.pid
        calls = ((tid, system_call(pid, tid)) for tid in self._target.process.threads())
        blocked = (tid for tid, call in calls if call and call[0] in machine.BLOCKING_CALLS and call[1])
        return any(not re.match(_RUNTIMES_OWN, thread_name(pid, tid)) for tid in blocked)

    def _unchanged(self, dump: ThreadDump, sleeps: Mapping[int, _Sleep]) -> dict[int, ThreadState]:
        """The threads that have not run since the dump, and those that are idle in the same place."""
        pairs = ((it, sleeps.get(it.tid), self._at_dump.get(it.tid)) for it in dump.threads)
        same = {
            it.tid: it
            for it, now, then in pairs
            if now and now.since and (now == then or (it.idle and then and now.stop == then.stop))
        }
        return same if all(tid in same for cycle in dump.deadlocks for tid in cycle) else {}

    def _sleeps(self) -> dict[int, _Sleep]:
        pid = self._target.pid
        return {tid: _Sleep(asleep_since(pid, tid), blocked_at(pid, tid)) for tid in self._target.process.threads()}
