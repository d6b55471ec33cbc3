"""Names for JIT code, from the first source that the process offers: its perf map, EventPipe, or its memory."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator

from dotnet_bpf.model import Body, WarningCode
from dotnet_bpf.model.sync import Sync
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.detect import Runtime
from dotnet_bpf.runtime.eventpipe.session import FLUSH_SECONDS, Unreachable
from dotnet_bpf.runtime.eventpipe.shared import SharedSession
from dotnet_bpf.symbols.jit.sources import MAP_SETTING, JitSources
from dotnet_bpf.symbols.managed.assemblies import Assemblies

_IN_FLIGHT_NS = 5 * 10**8  # how long a name may take to arrive before memory is asked
_MAX_UNNAMED = 1 << 16


class JitNames:
    """The symbols of one program's JIT code. It returns at once; with no runtime, it waits for one to be loaded.

    The run loop calls `remember` while a report's thread calls the rest.
    """

    def __init__(
        self,
        process: Process,
        runtime: Runtime | None,
        assemblies: Assemblies,
        shared: SharedSession | None = None,
        *,
        lines: bool = False,
    ) -> None:
        self._process = process
        self._shared = shared or SharedSession(process)
        self._sources = JitSources(process, runtime, self._shared, lines)
        self.diagnostics = self._sources.diagnostics
        self._assemblies = assemblies
        self._reading = threading.RLock()  # held while the runtime's memory is read
        self._in_flight: deque[tuple[int, set[int]]] = deque()  # addresses whose names may be on their way
        self._unnamed: set[int] = set()
        self._listed_for: set[int] = set()

    @property
    def source(self) -> str:
        """Where the names come from, for people. Empty if from nowhere."""
        sources = self._sources
        if sources.map:
            return "the perf map"
        if sources.events and sources.events.complete:
            return "EventPipe"
        return "the runtime's memory" if sources.memory else ""

    def find(self, address: int, time_ns: int = 0) -> Body | None:
        """The body that held this address at that time (CLOCK_MONOTONIC), or that holds it now."""
        body, memory = self._announced(address, time_ns), self._sources.memory
        if body is None and memory:
            body = memory.find(address, time_ns)
            if (body is None or not time_ns) and not self._sources.closed:
                with self._reading:
                    memory.look_up([address], time_ns)
                body = memory.find(address, time_ns)
        return body

    def bodies(self) -> Iterator[Body]:
        """The current bodies. With EventPipe, also the ReadyToRun ones that had been used by the last rundown."""
        seen = set()
        for source in self._sources.announcing():
            for body in source.bodies():
                if body.address not in seen:
                    seen.add(body.address)
                    yield body
        if self._sources.memory and not self._all_is_announced():
            yield from self._sources.memory.bodies(seen.__contains__)

    def il_offset(self, address: int) -> int | None:
        return self._sources.events.il_offset(address) if self._sources.events else None

    def remember(self, addresses: Iterable[int], time_ns: int) -> None:
        """Sees to it that these can still be symbolized after their code, or the process, is gone. It never waits."""
        distinct = set(addresses)
        for source in self._sources.all():
            source.table.mark_used(distinct, time_ns)
        self._in_flight.append((time_ns, distinct))
        if self._reading.acquire(blocking=False):
            try:
                patient = self._sources.ready.is_set() and self._all_is_announced()
                self._look_up_overdue(time.monotonic_ns() - (_IN_FLIGHT_NS if patient else 0))
            finally:
                self._reading.release()

    def wait_ready(self, seconds: float | None = None) -> bool:
        """Waits until the code that existed at the start is known."""
        return self._sources.ready.wait(seconds)

    def sync(self, sync: Sync | None = None) -> bool:
        """Waits until all that was compiled up to then is known. False if some of it may be missing."""
        sources, sync = self._sources, sync or Sync.now()
        in_time = (sources.finished if sources.closed else sources.ready).wait(sync.remaining)
        if in_time and sources.map:
            sources.map.catch_up()
        if sources.events:
            in_time &= sources.events.catch_up(sync, FLUSH_SECONDS * (1.5 if sources.memory else 3))
        with self._reading:
            self._look_up_overdue(time.monotonic_ns())
            if sources.memory and not sources.closed and not self._all_is_announced():
                sources.memory.look_up_dynamic()
        if not sources.closed:
            self._list_unreadable_images(sync)
        self._report_gaps()
        return in_time or (sources.memory is not None and not sources.closed)

    @property
    def finished(self) -> bool:
        """Whether `close` has nothing to wait for."""
        return self._sources.finished.is_set()

    def request_close(self) -> None:
        """Lets go of the target, and returns at once."""
        self._sources.request_close()
        self._shared.request_stop()

    def close(self) -> None:
        """Takes in what is still on its way. The symbols stay usable."""
        self.request_close()
        self._sources.finished.wait()
        self._shared.close()
        self.sync()

    def _announced(self, address: int, time_ns: int) -> Body | None:
        for source in self._sources.announcing():
            if body := source.find(address, time_ns):
                return body
        return None

    def _all_is_announced(self) -> bool:
        return any(source.complete and not source.missed for source in self._sources.announcing())

    def _look_up_overdue(self, before_ns: int) -> None:
        """Asks memory for the addresses that the runtime has not announced by now."""
        while self._in_flight and self._in_flight[0][0] <= before_ns:
            time_ns, addresses = self._in_flight.popleft()
            unnamed = [address for address in addresses if not self._announced(address, time_ns)]
            if self._sources.memory:
                self._sources.memory.look_up(unnamed, time_ns)
            if len(self._unnamed) < _MAX_UNNAMED:
                self._unnamed.update(unnamed)

    def _list_unreadable_images(self, sync: Sync) -> None:
        """Code of a composite image, or of a compressed bundle, is named by a rundown."""
        unnamed, self._unnamed = self._unnamed, set()
        rows = self._assemblies.unlisted() if unnamed and self._process.alive else []
        inside = {address for row in rows for address in unnamed if row.start <= address < row.end} - self._listed_for
        if any(not self._announced(address, 0) for address in inside):
            self._listed_for |= inside  # so that a thunk, which no rundown names, costs only one
            rundown = threading.Thread(target=self._list_again, name="rundown", daemon=True)
            rundown.start()
            rundown.join(sync.remaining)

    def _list_again(self) -> None:
        try:
            self._sources.open_events().list_again()
        except Unreachable as error:
            message = f"the code of a composite image or a compressed bundle has no names: {error}"
            self._sources.warn(WarningCode.SOME_JIT_SYMBOLS_MISSING, message)

    def _report_gaps(self) -> None:
        sources = self._sources
        if any(source.table.reused for source in sources.all()):
            sources.warn(
                WarningCode.ADDRESS_REUSED,
                "some dynamic code was freed and its address reused. Where the whole stack was the same too, "
                "the newer method's events went to the older",
                "Shorter reports (-i) limit that.",
            )
        if sources.memory:
            return
        if sources.events and sources.events.missed:
            message = "some of the runtime's events were lost, so JIT code may lack names"
            sources.warn(WarningCode.SOME_JIT_SYMBOLS_MISSING, message, f"{MAP_SETTING} avoids that.")
        elif sources.map and sources.map.missed and not self._all_is_announced():
            message = "the perf map has damaged lines, as non-ASCII names cause, so some JIT code has no name."
            sources.warn(WarningCode.SOME_JIT_SYMBOLS_MISSING, message)
