"""Names for JIT code, from the first source that the process offers: its perf map, EventPipe, or its memory."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from dotnet_bpf.errors import Error
from dotnet_bpf.model import Body, Mapping
from dotnet_bpf.process.target import Process
from dotnet_bpf.runtime import diagnostics
from dotnet_bpf.runtime.detect import Family, Runtime, detect
from dotnet_bpf.runtime.eventpipe import FLUSH_SECONDS, Unreachable, start_keeper
from dotnet_bpf.symbols.jit_events import EventNames
from dotnet_bpf.symbols.jit_memory import MemoryNames
from dotnet_bpf.symbols.jit_perfmap import PerfMapNames

if TYPE_CHECKING:
    from dotnet_bpf.symbols.assemblies import Assemblies

_START_UP_SECONDS = 5.0  # the longest that a loaded runtime is given to start
_EAGER_POLL, _IDLE_POLL = 0.002, 0.1
_RETRY_SECONDS = 1.0
_MAX_SESSIONS = 20
_IN_FLIGHT_NS = 5 * 10**8  # how long a name may take to arrive before memory is asked
_MAX_UNNAMED = 1 << 16
_MAP_SETTING = "COMPlus_PerfMapEnabled=3"


def open_jit_names(
    process: Process, runtime: Runtime | None, assemblies: Assemblies, *, lines: bool = False
) -> JitNames:
    """Returns at once. Give no runtime for a program that is about to start, and even a brief one gets its names."""
    return JitNames(process, runtime, assemblies, lines)


class JitNames:
    def __init__(self, process: Process, runtime: Runtime | None, assemblies: Assemblies, lines: bool) -> None:
        self.warnings: list[str] = []
        self._process = process
        self._assemblies = assemblies
        self._lines = lines
        self._map: PerfMapNames | None = None
        self._events: EventNames | None = None
        self._memory: MemoryNames | None = None
        self._in_flight: deque[tuple[int, set[int]]] = deque()
        self._unnamed: set[int] = set()
        self._ready, self._closing = threading.Event(), threading.Event()
        self._opening_events = threading.Lock()
        if runtime is None:
            start_keeper()
        self._worker = threading.Thread(target=self._work, args=(runtime,), name="jit-names", daemon=True)
        self._worker.start()

    @property
    def source(self) -> str:
        """Where the names come from, for people. Empty if from nowhere."""
        streamed = "EventPipe" if self._events and self._events.following else ""
        return "the perf map" if self._map else streamed or ("the runtime's memory" if self._memory else "")

    def find(self, address: int, time_ns: int = 0) -> Body | None:
        """The body that held this address at that time (CLOCK_MONOTONIC), or that holds it now."""
        body = self._announced(address, time_ns)
        if body is None and self._memory:
            body = self._memory.find(address, time_ns)
            if (body is None or not time_ns) and not self._closing.is_set():
                self._memory.look_up([address], time_ns)
                body = self._memory.find(address, time_ns)
        return body

    def bodies(self) -> Iterator[Body]:
        """The current bodies. With EventPipe, also the ReadyToRun ones that had been used by the last rundown."""
        seen = set()
        for source in filter(None, (self._map, self._events)):
            for body in source.bodies():
                if body.address not in seen:
                    seen.add(body.address)
                    yield body
        if self._memory and not self._announces_all():
            yield from self._memory.bodies(seen.__contains__)

    def il_offset(self, address: int) -> int | None:
        return self._events.il_offset(address) if self._events else None

    def remember(self, addresses: Iterable[int], time_ns: int) -> None:
        """Sees to it that these can still be named after their code, or the process, is gone."""
        distinct = set(addresses)
        for source in filter(None, (self._map, self._events, self._memory)):
            source.mark_used(distinct, time_ns)
        if self._in_flight and 0 <= time_ns - self._in_flight[-1][0] < _IN_FLIGHT_NS // 10:
            self._in_flight[-1][1].update(distinct)
        else:
            self._in_flight.append((time_ns, distinct))
        patient = self._announces_all() and self._ready.is_set()
        self._settle(time.monotonic_ns() - (_IN_FLIGHT_NS if patient else 0))

    def wait_ready(self) -> None:
        """Returns once the code that existed at the start is known."""
        self._ready.wait()

    def sync(self) -> None:
        """Returns once all that has been compiled up to now is known."""
        if self._closing.is_set():
            return
        self._ready.wait()
        if self._map:
            self._map.catch_up()
        if self._events:
            self._events.catch_up(FLUSH_SECONDS * (1.5 if self._memory else 3))
        self._settle(time.monotonic_ns())
        self._list_unreadable_images()
        self._report_gaps()

    def close(self) -> None:
        """Lets go of the target. The names stay usable."""
        self._closing.set()
        while self._worker.is_alive():
            self._close_sources()
            self._worker.join(_IDLE_POLL)
        self._close_sources()

    def _announced(self, address: int, time_ns: int) -> Body | None:
        body = self._map.find(address, time_ns) if self._map else None
        return body or (self._events.find(address, time_ns) if self._events else None)

    def _announces_all(self) -> bool:
        if self._map and not self._map.missed:
            return True
        return self._events is not None and self._events.following and not self._events.missed

    def _settle(self, before_ns: int) -> None:
        while self._in_flight and self._in_flight[0][0] <= before_ns:
            time_ns, addresses = self._in_flight.popleft()
            unnamed = [address for address in addresses if not self._announced(address, time_ns)]
            if self._memory:
                self._memory.look_up(unnamed, time_ns)
            if len(self._unnamed) < _MAX_UNNAMED:
                self._unnamed.update(unnamed)

    def _list_unreadable_images(self) -> None:
        """Code of a composite image, or of a compressed bundle, is named by a rundown."""
        unnamed, self._unnamed = self._unnamed, set()
        rows = [row for row in self._process.maps() if _may_be_image(row)] if unnamed else []
        unreadable = [row for row in rows if not row.file_backed or self._assemblies.at(row.start) is None]
        if any(row.start <= a < row.end and not self._announced(a, 0) for row in unreadable for a in unnamed):
            with contextlib.suppress(Unreachable):
                self._event_names().list_again()

    def _report_gaps(self) -> None:
        if self._memory is None and self._events and self._events.missed:
            self._warn(
                f"some of the runtime's events were lost, so JIT code may lack names. {_MAP_SETTING} avoids that."
            )
        elif self._memory is None and self._events is None and self._map and self._map.missed:
            self._warn("the perf map has damaged lines, as non-ASCII names cause, so some JIT code has no name.")

    def _close_sources(self) -> None:
        for source in filter(None, (self._map, self._events)):
            source.close()

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def _event_names(self) -> EventNames:
        with self._opening_events:
            self._events = self._events or EventNames(self._process, self._lines)
            return self._events

    def _work(self, runtime: Runtime | None) -> None:
        try:
            runtime = runtime or self._await_runtime()
            if runtime and runtime.family is not Family.NATIVE_AOT:
                self._follow(runtime)
        except Error as error:
            self._warn(f"JIT code has no names: {error}")
        finally:
            self._ready.set()

    def _await_runtime(self) -> Runtime | None:
        while self._pause(_EAGER_POLL):
            if self._poll(lambda: detect(self._process, self._process.maps())):
                return detect(self._process, self._process.maps())
            self._ready.set()
        return None

    def _follow(self, runtime: Runtime) -> None:
        self._memory = MemoryNames.open(self._process, runtime)
        self._poll(lambda: self._open_map() or self._has_socket(runtime) or self._has_started(runtime))
        self._open_map()
        sessions = 0
        while True:
            if self._map:
                self._map.catch_up()
            if sessions < _MAX_SESSIONS and self._needs_events() and not self._process.stopped:
                sessions = sessions + 1 if self._open_events(runtime) else _MAX_SESSIONS
            elif not (self._ready.is_set() or self._map or self._memory):
                self._warn("JIT code has no names while the process is stopped. Let it continue, with `kill -CONT`.")
            self._ready.set()
            if not self._pause(_IDLE_POLL if self._map else _RETRY_SECONDS):
                return

    def _open_map(self) -> bool:
        self._map = self._map or PerfMapNames.open(self._process)
        return self._map is not None

    def _needs_events(self) -> bool:
        if self._events and self._events.following:
            return False
        return self._map is None or self._lines or (self._map.missed > 0 and self._memory is None)

    def _open_events(self, runtime: Runtime) -> bool:
        try:
            if runtime.family is Family.MONO:
                raise Unreachable("Mono has no events. Start it with `mono --jitmap`.")
            if 0 < runtime.major < 3:
                raise Unreachable("before .NET Core 3, only a perf map tells them.")
            self._event_names().follow(
                rundown_at_exit=self._has_unusual_images(runtime),
                wait_for_start_up=lambda: self._poll(lambda: self._has_started(runtime)),
            )
        except Unreachable as error:
            if self._map is None and self._memory is None and self._process.alive:
                cure = f" Or start it with {_MAP_SETTING}." if runtime.family is Family.CORECLR else ""
                self._warn(f"JIT code has no names: {error}{cure}")
            elif self._lines and self._process.alive and runtime.family is Family.CORECLR:
                self._warn(f"JIT code has no exact line numbers: {error}")
            return self._process.stopped
        return True

    def _has_unusual_images(self, runtime: Runtime) -> bool:
        single_file = os.path.basename(runtime.mapping.path) != "libcoreclr.so"
        return single_file or any(row.path.endswith(".r2r.dll") for row in self._process.maps())

    def _has_socket(self, runtime: Runtime) -> bool:
        return runtime.family is Family.CORECLR and diagnostics.has_socket(self._process)

    def _has_started(self, runtime: Runtime) -> bool:
        """Whether managed code runs, and so whether any socket or map that will come has come."""
        if self._memory:
            return self._memory.has_code()
        marker = "mscorlib.dll" if runtime.family is Family.MONO else "System.Runtime.dll"
        return any(row.path.endswith(marker) for row in self._process.maps())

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


def _may_be_image(row: Mapping) -> bool:
    return row.permissions == "r-xp" and (not row.path or row.path.endswith(".dll"))
