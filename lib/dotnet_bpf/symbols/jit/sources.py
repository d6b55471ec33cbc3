"""Opening the sources of JIT names that a process offers, on a thread, as its runtime comes to life."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.bundle import bundled_files
from dotnet_bpf.formats.source import FileSource
from dotnet_bpf.model import Diagnostic, Diagnostics, WarningCode
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.runtime.detect import Family, Runtime
from dotnet_bpf.runtime.eventpipe import ipc
from dotnet_bpf.runtime.eventpipe.rundown import (
    MAX_UNASKED_STALL_SECONDS,
    NEWBORN_SECONDS,
    Rundowns,
    plan_rundown,
    predicted_stall,
)
from dotnet_bpf.runtime.eventpipe.session import Unreachable
from dotnet_bpf.runtime.eventpipe.shared import EventSessions
from dotnet_bpf.symbols.jit.events import EventSymbols
from dotnet_bpf.symbols.jit.memory import MemorySymbols
from dotnet_bpf.symbols.jit.perfmap import PerfMapSymbols
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.options import SymbolOptions

MAP_SETTING = "COMPlus_PerfMapEnabled=3"
FOR_IMAGES = "to name the code of a composite image or a compressed bundle"

_START_UP_SECONDS = 5.0  # the longest that a loaded runtime is given to start
_EAGER_POLL, _IDLE_POLL = 0.002, 0.1
_EAGER_SECONDS = _RETRY_SECONDS = 1.0
_WATCH_SECONDS = 10.0  # a session seldom breaks, and with a hundred targets each wake-up counts
_MAX_SESSIONS = 20


class JitSources:
    """The sources that are open. Memory tells of the code, and a perf map may add to that.

    EventPipe is asked only where memory cannot be read, or code is likely to vanish before it can be named.
    This thread learns when the runtime is ready for a session, so it also starts those of other listeners.
    """

    def __init__(
        self,
        process: Process,
        runtime: Runtime,
        assemblies: Assemblies,
        sessions: EventSessions,
        options: SymbolOptions,
    ) -> None:
        self.map: PerfMapSymbols | None = None
        self.events: EventSymbols | None = None
        self.memory: MemorySymbols | None = None
        self.diagnostics = Diagnostics()
        self.ready = threading.Event()  # the code that was there at the start is known
        self.finished = threading.Event()  # the thread has ended
        self.closed = False
        self._process = process
        self._clr = assemblies.clr
        self._sessions = sessions
        self._options = options
        # The stacks of the runtime's own events come late, when dynamic code may have been freed.
        self._memory_falls_short = sessions.has_subscribers or options.may_be_brief
        self._is_newborn = process.age < NEWBORN_SECONDS
        self._has_last_rundown = False
        self._news = threading.Event()
        self._opening_events = threading.Lock()
        if clr := having(self._clr, Feature.NAMES):
            self.memory = MemorySymbols(process, clr, assemblies, lines=options.lines)
            self.memory.on_vanished = self._note_vanished_code
        threading.Thread(target=self._work, args=(runtime,), name="jit-symbols", daemon=True).start()

    def announcing(self) -> list[PerfMapSymbols | EventSymbols]:
        """The sources through which the runtime itself tells of its code."""
        return [source for source in (self.map, self.events) if source]

    def all(self) -> list[PerfMapSymbols | EventSymbols | MemorySymbols]:
        return [source for source in (self.map, self.events, self.memory) if source]

    def open_events(self) -> EventSymbols:
        with self._opening_events:
            module_name = self.memory.module_name if self.memory else None
            self.events = self.events or EventSymbols(self._sessions, self._options.lines, module_name)
            return self.events

    def plan_rundown(self, purpose: str) -> int:
        """Checks that a rundown may be asked for, and returns its buffer's size in MiB. Raises `Unreachable`."""
        if not ipc.has_socket(self._process):
            self._sessions.require_reachable()  # so that no cost is announced for a process that cannot be asked
        return plan_rundown(self._process, self._clr, self._options.rundowns, purpose)

    def warn(self, code: WarningCode, message: str, hint: str = "") -> None:
        self.diagnostics.add(Diagnostic(code, message, hint))

    def request_close(self) -> None:
        """Returns at once. The thread takes in what an ended process has sent, and then sets `finished`."""
        self.closed = True
        self._news.set()
        if self.events and self._process.alive:
            self.events.cancel_rundown()

    def _work(self, runtime: Runtime) -> None:
        try:
            if runtime.family is not Family.NATIVE_AOT:
                self._follow(runtime)
        except Exception as error:  # whatever it was, the report is marked
            self.warn(WarningCode.NO_JIT_SYMBOLS, f"JIT code has no names: {error}")
        finally:
            try:
                self._sessions.start()
                if self.map:
                    self.map.catch_up()
                    self.map.close()
            finally:
                self.ready.set()
                self.finished.set()

    def _note_vanished_code(self) -> None:
        if not self._memory_falls_short:
            self._memory_falls_short = True
            self._news.set()

    def _follow(self, runtime: Runtime) -> None:
        starting = not self._has_started(runtime) or self._process.age < _START_UP_SECONDS
        early = self.memory is not None  # the older runtimes refuse a session while they start
        self._poll(lambda: (early and ipc.has_socket(self._process)) or self._has_started(runtime))
        if any("PerfMapEnabled" in name for name in self._process.environment()):  # the map may come after the socket
            self._poll(lambda: self._open_map(runtime) or self._has_started(runtime))
        self._open_map(runtime)
        eager_until = time.monotonic() + (_EAGER_SECONDS if starting and self._options.after_exit else 0)
        sessions = 0 if runtime.family is Family.CORECLR else _MAX_SESSIONS
        self._has_last_rundown = self._needs_last_rundown(runtime)
        for turn in itertools.count():
            self._limit_last_rundown()
            if self.map:
                self.map.catch_up()
            if sessions < _MAX_SESSIONS and self._needs_events():
                if not self._process.stopped:
                    sessions = sessions + 1 if self._follow_events(runtime) else _MAX_SESSIONS
                elif not (self.ready.is_set() or self.map or self.memory):
                    hint = "Let it continue, with `kill -CONT`."
                    self.warn(WarningCode.NO_JIT_SYMBOLS, "JIT code has no names while the process is stopped", hint)
            self._sessions.start()
            if self.memory and not turn and self._options.after_exit:
                self.memory.prepare_for_exit()
            self.ready.set()
            self._scan_memory(eager_until)
            may_retry = sessions < _MAX_SESSIONS and self._needs_events()
            is_watchful = self.map or self._has_last_rundown
            if not self._pause(_IDLE_POLL if is_watchful else _RETRY_SECONDS if may_retry else _WATCH_SECONDS):
                return

    def _scan_memory(self, until: float) -> None:
        """A brief program is gone before its first stack arrives, so its code is named as it appears."""
        while self.memory and time.monotonic() < until and not any(source.complete for source in self.announcing()):
            self.memory.look_up_new()
            if not self._pause(2 * _EAGER_POLL):
                return

    def _open_map(self, runtime: Runtime) -> bool:
        self.map = self.map or PerfMapSymbols.open(self._process, runtime)
        return self.map is not None

    def _needs_events(self) -> bool:
        if self.closed or (self.events and self.events.complete):
            return False  # it follows, or the runtime ended the session on its way out
        if self.memory and not (self._options.follow_jit and (self._memory_falls_short or self._has_last_rundown)):
            return False
        return self.map is None or (self.memory is None and (self._options.lines or self.map.missed > 0))

    def _follow_events(self, runtime: Runtime) -> bool:
        """Opens the live session. Returns whether it is worth trying again if that ends early."""
        try:
            if 0 < runtime.major < 3:
                raise Unreachable("this runtime has no diagnostics socket, which came with .NET Core 3.")
            events = self.open_events()
            with contextlib.ExitStack() as listing:
                # The rundown's session opens first, because a runtime that exits before we ask then still sends it.
                if self.memory is None:
                    self._await_rundown(events, listing)
                events.follow(rundown_at_exit=self._has_last_rundown)
                self._poll(lambda: self._has_started(runtime))
        except Unreachable as error:
            if self.memory is None and self.map is None and not self.closed:
                hint = f"A process started with {MAP_SETTING} needs no socket."
                self.warn(WarningCode.NO_JIT_SYMBOLS, f"JIT code has no names: {error}", hint)
            elif self.memory is None and self._options.lines and self._process.alive:
                self.warn(WarningCode.NO_LINES, f"JIT code has no exact line numbers: {error}")
            return self._process.stopped
        return True

    def _await_rundown(self, events: EventSymbols, listing: contextlib.ExitStack) -> None:
        if not ipc.has_socket(self._process):
            self._sessions.require_reachable()  # then no code at all has a name
        try:
            buffer_mb = self.plan_rundown("since its runtime's memory cannot be read")
        except Unreachable as error:
            message = f"the JIT code that was compiled before the start has no names: {error}"
            self.warn(WarningCode.SOME_JIT_SYMBOLS_MISSING, message, f"{MAP_SETTING} avoids that.")
        else:
            listing.enter_context(events.rundown(buffer_mb))

    def _needs_last_rundown(self, runtime: Runtime) -> bool:
        """Whether to ask for a rundown at exit. A new program may end before we ask about code that no file names."""
        if self._is_newborn and self._has_unreadable_images(runtime):
            with contextlib.suppress(Unreachable):
                return bool(self.plan_rundown(f"at the end of the run, {FOR_IMAGES}"))
        return False

    def _limit_last_rundown(self) -> None:
        """Takes the last rundown early, while it is still brief, since its cost grows as the program compiles."""
        is_limited = self._has_last_rundown and self._options.rundowns is not Rundowns.ALWAYS
        if is_limited and self.events and predicted_stall(self._process, self._clr) > MAX_UNASKED_STALL_SECONDS / 2:
            self._has_last_rundown = False
            self.events.stop_following()

    def _has_unreadable_images(self, runtime: Runtime) -> bool:
        if runtime.is_libcoreclr:
            return any(row.path.endswith(".r2r.dll") for row in self._process.maps())
        if (descriptor := self._process.open_mapped(runtime.mapping)) is None:
            return False
        try:
            parts = bundled_files(FileSource(descriptor))
        except FormatError:
            return False
        finally:
            os.close(descriptor)
        return any(part.compressed_size or part.path.endswith(".r2r.dll") for part in parts)

    def _has_started(self, runtime: Runtime) -> bool:
        """Whether managed code runs, and so whether any socket or map that will come has come."""
        if self.memory:
            return self.memory.has_code()
        markers = ("mscorlib.dll", ".exe") if runtime.family is Family.MONO else "System.Runtime.dll"
        return any(row.path.endswith(markers) for row in self._process.maps())

    def _poll(self, condition: Callable[[], object]) -> None:
        begun = time.monotonic()
        while not condition():
            waited = time.monotonic() - begun
            if waited > _START_UP_SECONDS or self._process.stopped or not self._pause(_EAGER_POLL + waited / 200):
                return

    def _pause(self, seconds: float) -> bool:
        """Waits that long, or until there is news. Returns whether there is reason to go on."""
        if self._news.wait(0 if self.closed else seconds):
            self._news.clear()
        return not self.closed and self._process.alive
