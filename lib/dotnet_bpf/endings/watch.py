"""Watching every target of a session for its end."""

from __future__ import annotations

import logging
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dotnet_bpf.abi.endings import LastEvent, LastEventKind
from dotnet_bpf.collect.collector import Context
from dotnet_bpf.endings.evidence import Capture, Evidence
from dotnet_bpf.endings.program import EndingsProgram, Piece
from dotnet_bpf.endings.results import Death
from dotnet_bpf.errors import Error
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.death import Account
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.targets.target import Target

_MAX_VICTIMS = 256
_STALE_NS = 10 * 10**9  # after which pieces are dropped whose event never came
_LONGEST_OOM_KILL_NS = 600 * 10**9  # a victim may be slow to end, and later its id is reused
_SEARCH_SHARE, _FREE_SEARCH_SECONDS = 0.005, 0.5

_log = logging.getLogger(__name__)


class DeathTracer:
    """The explainer of each target's end. It costs a living process nothing but a look at each of its signals.

    The kernel copies the few pieces of a dying process that tell its exception and name its newest methods. Nothing is
    held back for that. With `describe`, a target's `process-died` warning gives the explanation.
    The run loop calls `poll`, and any thread may call `take`.
    """

    def __init__(self, context: Context) -> None:
        self.describe: Callable[[Death], str] | None = None
        self._tracker = context.tracker
        self._unwinder = context.need_unwinder()
        self._lock = threading.Lock()  # for the rings, and what has come from them
        self._explaining = threading.RLock()
        self._is_armed = False
        self._evidence: weakref.WeakKeyDictionary[Target, Evidence] = weakref.WeakKeyDictionary()
        self._deaths: weakref.WeakKeyDictionary[Target, Death] = weakref.WeakKeyDictionary()
        self._pieces: defaultdict[tuple[int, int], list[Piece]] = defaultdict(list)  # by their event's pid and time
        self._victims: deque[LastEvent] = deque(maxlen=_MAX_VICTIMS)
        self._watched: set[Target] = set()
        self._starting: set[Target] = set()  # those whose threads the kernel cannot find yet
        self._searches = Pace(0, _SEARCH_SHARE, _FREE_SEARCH_SECONDS)
        self._seen_changes = -1
        self._program: EndingsProgram | None = None
        self._why_blind = "it ended while it was not being traced."
        try:
            self._program = EndingsProgram(self._unwinder)
        except Error as error:
            self._give_up(error)

    def arm(self, *, with_exit_calls: bool = True) -> None:
        """Before Linux 6.16, the callers of an exit take a second program, which doubles the time that this takes."""
        if self._program and not self._is_armed:
            try:
                self._program.attach()
            except Error as error:
                self._program.detach()
                self._give_up(error)
            else:
                if with_exit_calls and not self._program.sees_exit_calls:
                    self._program.attach_to_exit_calls()
                self._is_armed = True
        self.poll()

    def poll(self) -> None:
        self._read_events()
        if self._tracker.changes != self._seen_changes:
            self._seen_changes = self._tracker.changes
            self._follow_targets()
        if self._starting and self._is_armed:
            self._searches.run(self._tell_of_runtimes)

    def disarm(self) -> None:
        """The deaths up to now can still be taken."""
        if self._program:
            self._program.detach()
        self._read_events()
        self._is_armed = False

    def take(self, target: Target) -> Death | None:
        """None while it runs, and if it ended by an exec. It may take a second, so keep it off the run loop."""
        with self._explaining:
            if target not in self._deaths and not target.death.was_outlived and target.death.look():
                self._read_events()
                self._deaths[target] = self._explain(target, self._evidence.get(target, Evidence()))
            return self._deaths.get(target)

    def _give_up(self, error: Error) -> None:
        _log.info("deaths will not be explained: %s", error)
        self._program, self._why_blind = None, str(error)

    def _follow_targets(self) -> None:
        running = set(self._tracker.running)
        if self._program and self._is_armed:
            for target in self._watched - running:
                self._program.forget_runtime(target.pid)
        for target in running - self._watched:
            target.death.account = partial(self._account, target)
            target.before_close.append(self._before_close)
        self._starting = self._starting & running | running - self._watched
        self._watched = running

    def _tell_of_runtimes(self) -> None:
        for target in [each for each in self._starting if each.runtime]:
            clr = having(target.clr, Feature.OBJECTS)
            store = clr.threads.store() if clr else 0
            if clr and self._program:
                self._program.set_runtime(target.process, clr.layout, store)
            if store or not clr:
                self._starting.remove(target)

    def _read_events(self) -> None:
        with self._lock:
            if not (self._program and self._is_armed):
                return
            events, pieces = self._program.read()
            for piece in pieces:
                self._pieces[piece.header.pid, piece.header.time_ns].append(piece)
            if events:
                self._unwinder.stacks.catch_up()
            for event in events:
                self._take_in(event)
            for key in [key for key in self._pieces if time.monotonic_ns() - key[1] > _STALE_NS]:
                del self._pieces[key]

    def _take_in(self, event: LastEvent) -> None:
        if event.kind == LastEventKind.OOM_KILL:
            self._victims.append(event)
        if target := self._tracker.at(event.pid, event.time_ns):
            stack = self._unwinder.stacks.get(event.stack, event.pid)._replace(time_ns=event.time_ns)
            capture = Capture(event, stack, self._pieces.pop((event.pid, event.time_ns), []))
            self._evidence.setdefault(target, Evidence()).add(capture)

    def _before_close(self, target: Target) -> None:
        """Its names go with its files. A run that only warns has no use for the end of each brief process."""
        if not (self.describe and target.started_ns):
            self.take(target)

    def _account(self, target: Target) -> Account | None:
        self._read_events()
        describe, gone = self.describe, self._evidence.get(target, Evidence()).gone
        if not (describe and gone):
            return None
        return Account(gone.wait_status, lambda: describe(death) if (death := self.take(target)) else "")

    def _explain(self, target: Target, evidence: Evidence) -> Death:
        from dotnet_bpf.endings.causes import Inquest, plain_death
        from dotnet_bpf.endings.remains import Remains

        if not (gone := evidence.gone):
            death = plain_death(target.death.wait_status, is_oom_kill=target.death.has_oom_kill)
            return replace(death, time_ns=time.time_ns(), unknown=(f"No more is known, since {self._why_blind}",))
        with self._lock:
            victims = [each for each in self._victims if each.kernel_pid == gone.kernel_pid]
        is_oom_kill = any(abs(gone.time_ns - each.time_ns) < _LONGEST_OOM_KILL_NS for each in victims)
        remains = Remains(target, [piece for capture in evidence.captures for piece in capture.pieces])
        is_coreclr = target.runtime is not None and target.runtime.family is Family.CORECLR
        coreclr_file = target.runtime.mapping.path if target.runtime and is_coreclr else None
        try:
            death = Inquest(evidence, remains, coreclr_file).death(is_oom_kill=is_oom_kill)
        except (Error, OSError) as error:  # it costs the explanation, and not the report
            death = plain_death(gone.wait_status, is_oom_kill=is_oom_kill)
            death = replace(death, unknown=(f"No more is known, since reading its last state failed: {error}",))
        evidence.captures.clear()
        return replace(death, time_ns=time.time_ns() - (time.monotonic_ns() - gone.time_ns))
