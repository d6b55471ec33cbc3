"""Opening the sources of JIT names that a process offers, on a thread, as its runtime comes to life."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.bundle import bundled_files
from dotnet_bpf.formats.source import FileSource
from dotnet_bpf.model import Diagnostic, Diagnostics, WarningCode
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.detect import Family, Runtime, detect
from dotnet_bpf.runtime.eventpipe import ipc
from dotnet_bpf.runtime.eventpipe.relay_client import start_relay
from dotnet_bpf.runtime.eventpipe.rundown import plan_rundown
from dotnet_bpf.runtime.eventpipe.session import Unreachable
from dotnet_bpf.runtime.eventpipe.shared import SharedSession
from dotnet_bpf.symbols.jit.events import EventNames
from dotnet_bpf.symbols.jit.memory import MemoryNames
from dotnet_bpf.symbols.jit.perfmap import PerfMapNames
from dotnet_bpf.symbols.managed.assemblies import Assemblies

MAP_SETTING = "COMPlus_PerfMapEnabled=3"
FOR_IMAGES = "to name the code of a composite image or a compressed bundle"

_NEWBORN_SECONDS = 0.3
_START_UP_SECONDS = 5.0  # the longest that a loaded runtime is given to start
_EAGER_POLL, _IDLE_POLL = 0.002, 0.1
_EAGER_SECONDS = _RETRY_SECONDS = 1.0
_WATCH_SECONDS = 10.0  # a session seldom breaks, and with a hundred targets each wake-up counts
_MAX_SESSIONS = 20


class JitSources:
    """The sources that are open. Memory tells of existing code, and the perf map or else EventPipe of new code.

    Its thread learns when the runtime is ready for a session, so it also starts the shared one for other listeners.
    """

    def __init__(
        self,
        process: Process,
        runtime: Runtime | None,
        assemblies: Assemblies,
        shared: SharedSession,
        lines: bool,
        follow: bool,
    ) -> None:
        self._assemblies = assemblies
        self.map: PerfMapNames | None = None
        self.events: EventNames | None = None
        self.memory: MemoryNames | None = None
        self.diagnostics = Diagnostics()
        self.ready = threading.Event()  # the code that was there at the start is known
        self.finished = threading.Event()  # the thread has ended
        self._shared = shared
        self._closing = threading.Event()
        self._process = process
        self._lines = lines
        self._follow_new_code = follow
        self._opening_events = threading.Lock()
        if runtime is None:
            start_relay()
        threading.Thread(target=self._work, args=(runtime,), name="jit-names", daemon=True).start()

    @property
    def closed(self) -> bool:
        return self._closing.is_set()

    def announcing(self) -> list[PerfMapNames | EventNames]:
        """The sources through which the runtime itself tells of its code."""
        return [source for source in (self.map, self.events) if source]

    def all(self) -> list[PerfMapNames | EventNames | MemoryNames]:
        return [source for source in (self.map, self.events, self.memory) if source]

    def open_events(self) -> EventNames:
        with self._opening_events:
            module_name = self.memory.module_name if self.memory else lambda _: ""
            self.events = self.events or EventNames(self._process, self._shared, self._lines, module_name)
            return self.events

    def warn(self, code: WarningCode, message: str, hint: str = "") -> None:
        self.diagnostics.add(Diagnostic(code, message, hint))

    def request_close(self) -> None:
        """Returns at once. The thread takes in what an ended process has sent, and then sets `finished`."""
        self._closing.set()
        if self.events and self._process.alive:
            self.events.cancel_rundown()

    def _work(self, runtime: Runtime | None) -> None:
        try:
            runtime = runtime or self._await_runtime()
            if runtime and runtime.family is not Family.NATIVE_AOT:
                self._follow(runtime)
        except (Error, OSError) as error:
            self.warn(WarningCode.NO_JIT_SYMBOLS, f"JIT code has no names: {error}")
        finally:
            try:
                self._shared.start()
                if self.map:
                    self.map.catch_up()
                    self.map.close()
            finally:
                self.ready.set()
                self.finished.set()

    def _await_runtime(self) -> Runtime | None:
        while self._pause(_EAGER_POLL):
            if self._poll(lambda: detect(self._process, self._process.maps())):
                return detect(self._process, self._process.maps())
            self.ready.set()
        return None

    def _follow(self, runtime: Runtime) -> None:
        self.memory = MemoryNames.open(self._process, runtime, self._assemblies, lines=self._lines)
        starting = not self._has_started(runtime) or self._process.age < _START_UP_SECONDS
        early = self.memory is not None  # the older runtimes refuse a session while they start
        self._poll(lambda: (early and ipc.has_socket(self._process)) or self._has_started(runtime))
        if any("PerfMapEnabled" in name for name in self._process.environment()):  # the map may come after the socket
            self._poll(lambda: self._open_map(runtime) or self._has_started(runtime))
        self._open_map(runtime)
        eager_until = time.monotonic() + (_EAGER_SECONDS if starting else 0)
        sessions = 0 if runtime.family is Family.CORECLR else _MAX_SESSIONS
        for turn in itertools.count():
            if self.map:
                self.map.catch_up()
            if sessions < _MAX_SESSIONS and self._needs_events():
                if not self._process.stopped:
                    sessions = sessions + 1 if self._follow_events(runtime) else _MAX_SESSIONS
                elif not (self.ready.is_set() or self.map or self.memory):
                    hint = "Let it continue, with `kill -CONT`."
                    self.warn(WarningCode.NO_JIT_SYMBOLS, "JIT code has no names while the process is stopped", hint)
            self._shared.start()
            if self.memory and not turn:
                self.memory.prepare_for_exit()
            self.ready.set()
            self._scan_memory(eager_until)
            may_retry = sessions < _MAX_SESSIONS and self._needs_events()
            if not self._pause(_IDLE_POLL if self.map else _RETRY_SECONDS if may_retry else _WATCH_SECONDS):
                return

    def _scan_memory(self, until: float) -> None:
        """A brief program is gone before its first stack arrives, so its code is named as it appears."""
        while self.memory and time.monotonic() < until and not any(source.complete for source in self.announcing()):
            self.memory.look_up_new()
            if not self._pause(2 * _EAGER_POLL):
                return

    def _open_map(self, runtime: Runtime) -> bool:
        self.map = self.map or PerfMapNames.open(self._process, runtime)
        return self.map is not None

    def _needs_events(self) -> bool:
        if self.closed or (self.events and self.events.complete):
            return False  # it follows, or the runtime ended the session on its way out
        if self.memory and not self._follow_new_code:
            return False
        return self.map is None or (self.memory is None and (self._lines or self.map.missed > 0))

    def _follow_events(self, runtime: Runtime) -> bool:
        """Whether it is worth trying again if the session ends early."""
        try:
            if 0 < runtime.major < 3:
                raise Unreachable("this runtime has no diagnostics socket, which came with .NET Core 3.")
            events = self.open_events()
            with contextlib.ExitStack() as listing:
                # The rundown's session opens first, because a runtime that exits before we ask then still sends it.
                if self.memory is None:
                    self._await_rundown(events, listing)
                events.follow(rundown_at_exit=self._needs_last_rundown(runtime))
                self._poll(lambda: self._has_started(runtime))
        except Unreachable as error:
            if self.memory is None and self.map is None and not self.closed:
                hint = f"A process started with {MAP_SETTING} needs no socket."
                self.warn(WarningCode.NO_JIT_SYMBOLS, f"JIT code has no names: {error}", hint)
            elif self.memory is None and self._lines and self._process.alive:
                self.warn(WarningCode.NO_LINES, f"JIT code has no exact line numbers: {error}")
            return self._process.stopped
        return True

    def _await_rundown(self, events: EventNames, listing: contextlib.ExitStack) -> None:
        if not ipc.has_socket(self._process):
            ipc.connect(self._process).close()  # so that no cost is announced for a process that cannot be asked
        try:
            buffer_mb = plan_rundown(self._process, "since its runtime's memory cannot be read")
        except Unreachable as error:
            message = f"the JIT code that was compiled before the start has no names: {error}"
            self.warn(WarningCode.SOME_JIT_SYMBOLS_MISSING, message, f"{MAP_SETTING} avoids that.")
        else:
            listing.enter_context(events.rundown(buffer_mb))

    def _needs_last_rundown(self, runtime: Runtime) -> bool:
        """A program that we see start may be gone before we can ask about code that no file names."""
        if self._process.age > _NEWBORN_SECONDS or not self._has_unreadable_images(runtime):
            return False
        try:
            plan_rundown(self._process, f"at the end of the run, {FOR_IMAGES}", later=True)
        except Unreachable:
            return False
        return True

    def _has_unreadable_images(self, runtime: Runtime) -> bool:
        if os.path.basename(runtime.mapping.path) == "libcoreclr.so":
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

    def _poll(self, condition: Callable[[], object]) -> bool:
        begun = time.monotonic()
        while not condition():
            waited = time.monotonic() - begun
            if waited > _START_UP_SECONDS or self._process.stopped or not self._pause(_EAGER_POLL + waited / 200):
                return False
        return True

    def _pause(self, seconds: float) -> bool:
        """Whether there is reason to go on."""
        return not self._closing.wait(seconds) and self._process.alive
