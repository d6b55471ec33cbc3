"""Warnings, as values. Code tells them apart by their `WarningCode`, and never by their text."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

_MAX_PROCESSES = 3  # that are named for one code


class WarningCode(Enum):
    """JSON shows these values, so they never change. docs/reference/warnings.md explains each."""

    # Processes
    PROCESS_LEFT_OUT = "process-left-out"
    PROCESS_MISSED = "process-missed"
    PROCESS_EVENTS_LOST = "process-events-lost"
    PROCESS_DIED = "process-died"
    PROCESS_SLOW = "process-slow"
    PAUSED_AT_STARTUP = "paused-at-startup"
    WORK_ELSEWHERE = "work-elsewhere"
    ENDED_EARLY = "ended-early"
    NEWER_RUNTIME = "newer-runtime"
    # Symbols
    ADDRESS_REUSED = "address-reused"
    DAMAGED_FILE = "damaged-file"
    MISSING_FILE = "missing-file"
    MAP_IGNORED = "map-ignored"
    NO_JIT_SYMBOLS = "no-jit-symbols"
    SOME_JIT_SYMBOLS_MISSING = "some-jit-symbols-missing"
    NO_LINES = "no-lines"
    MONO_SETUP = "mono-setup"
    AMBIGUOUS_FRAMES = "ambiguous-frames"
    # Stacks
    STACK_STORAGE_FULL = "stack-storage-full"
    UNWIND_INCOMPLETE = "unwind-incomplete"
    SAMPLES_MISSING = "samples-missing"
    ASYNC_NOT_FOLLOWED = "async-not-followed"
    # Events
    THROTTLED = "throttled"
    IDLE_LEFT_OUT = "idle-left-out"
    SLEEPERS_MISSED = "sleepers-missed"
    ALLOCATOR_NOT_PROBED = "allocator-not-probed"
    ALLOCATIONS_DROPPED = "allocations-dropped"
    FREES_NOT_SEEN = "frees-not-seen"
    NO_RUNTIME_EVENTS = "no-runtime-events"
    FIRST_EVENTS_MISSED = "first-events-missed"
    RUNTIME_EVENTS_LOST = "runtime-events-lost"
    EVENT_STORM = "event-storm"
    # Probes
    MAY_BE_INLINED = "may-be-inlined"
    TAIL_RECURSION = "tail-recursion"
    CODE_NOT_FOUND = "code-not-found"
    NOT_LOADED = "not-loaded"
    ARMED_LATE = "armed-late"
    JIT_NOT_WATCHED = "jit-not-watched"
    NO_DEBUG_REGISTER = "no-debug-register"
    TAKING_TURNS = "taking-turns"
    TOO_MANY_BODIES = "too-many-bodies"
    SHARED_CODE = "shared-code"
    HITS_DOUBLED = "hits-doubled"
    HITS_SKIPPED = "hits-skipped"
    UNREADABLE_ARGUMENT = "unreadable-argument"
    TOO_MANY_VALUES = "too-many-values"
    CALLS_NOT_TIMED = "calls-not-timed"
    ASYNC_UNTIL_AWAIT = "async-until-await"
    RUNTIME_ASYNC = "runtime-async"
    SLOW_CALLS_DROPPED = "slow-calls-dropped"
    PROGRAM_REPLACED = "program-replaced"
    PERF_PROBE_BLIND = "perf-probe-blind"
    # Requests
    REQUESTS_UNREAD = "requests-unread"
    OUTGOING_MISSED = "outgoing-missed"
    POOLS_UNREAD = "pools-unread"
    # Threads
    THREADS_MISSED = "threads-missed"
    LOCKS_UNKNOWN = "locks-unknown"
    AWAITS_INCOMPLETE = "awaits-incomplete"
    # Memory
    MEMORY_UNKNOWN = "memory-unknown"
    # Saved profiles and outputs
    INCIDENT = "incident"
    NOT_CHECKED = "not-checked"
    FILE_LOST = "file-lost"
    RECORDED = "recorded"
    INCOMPLETE_INPUT = "incomplete-input"
    RUNTIME_SAMPLER = "runtime-sampler"
    ROUNDED = "rounded"
    UNIT_ASSUMED = "unit-assumed"
    NOT_COMPARABLE = "not-comparable"
    TIMELINE_COARSENED = "timeline-coarsened"
    OTHER_EVENTS = "other-events"
    SCALED = "scaled"
    FILTERED = "filtered"
    PUSH_FAILED = "push-failed"
    PUSH_TRIMMED = "push-trimmed"


@dataclass(frozen=True)
class Diagnostic:
    """One warning."""

    code: WarningCode
    message: str  # what happened
    hint: str = ""  # what to do about it, as a sentence
    count: int = 0  # how many things it is about, where they were counted
    pid: int = 0  # the process that it is about, if there is one
    process: str = ""  # that process's name, if the text has to tell it from others
    path: str = ""  # the file that it is about, if there is one

    @property
    def text(self) -> str:
        subject = f"{self.process} (pid {self.pid}): " if self.process else ""
        return subject + (f"{self.message.removesuffix('.')}. {self.hint}" if self.hint else self.message)


class Diagnostics:
    """A set of warnings, in the order in which they came. Any thread may use it.

    If many processes have a warning of one code, the first few are named and the others are counted.
    """

    def __init__(self, diagnostics: Iterable[Diagnostic] = ()) -> None:
        self._lock = threading.Lock()
        self._kept: dict[Diagnostic, None] = {}
        self._named: dict[WarningCode, set[int]] = {}
        self._others: dict[WarningCode, set[int]] = {}
        self.add(*diagnostics)

    def add(self, *diagnostics: Diagnostic) -> None:
        with self._lock:
            for diagnostic in diagnostics:
                if diagnostic.process:
                    named = self._named.setdefault(diagnostic.code, set())
                    if diagnostic.pid not in named and len(named) >= _MAX_PROCESSES:
                        self._others.setdefault(diagnostic.code, set()).add(diagnostic.pid)
                        continue
                    named.add(diagnostic.pid)
                self._kept[diagnostic] = None

    def take(self) -> list[Diagnostic]:
        """Empties the set."""
        with self._lock:
            taken = self._listed()
            self._kept, self._named, self._others = {}, {}, {}
        return taken

    def __iter__(self) -> Iterator[Diagnostic]:
        with self._lock:
            return iter(self._listed())

    def _listed(self) -> list[Diagnostic]:
        listed = list(self._kept)
        for code, pids in self._others.items():
            last = max(index for index, each in enumerate(listed) if each.code is code)
            others = "1 more process" if len(pids) == 1 else f"{len(pids):,} more processes"
            listed.insert(last + 1, Diagnostic(code, f"the same goes for {others} ({code.value})", count=len(pids)))
        return listed
