"""JIT names from EventPipe: a live session for new code, and a rundown where nothing else tells of the old."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.method_name import method_from_event
from dotnet_bpf.formats.nettrace import clr_events
from dotnet_bpf.formats.nettrace.clr_events import RUNDOWN, RUNTIME, IlMap, MethodEvent
from dotnet_bpf.formats.nettrace.reader import TraceEvent
from dotnet_bpf.model import Body
from dotnet_bpf.model.sync import Sync
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.eventpipe.session import Provider, Session, Unreachable
from dotnet_bpf.runtime.eventpipe.shared import Level, SharedSession, Subscription
from dotnet_bpf.symbols.jit.code_table import CodeTable

MAX_MODULES = 1 << 16

_RUNDOWN_PATIENCE = 30.0  # seconds; some runtimes send nothing until they have listed everything


@dataclass(slots=True)
class _Module:
    assembly: str = ""
    unloaded: bool = False


@dataclass(slots=True, eq=False)
class _Record:
    module: _Module
    content: bytes | Body  # the event's payload, until its name is asked for
    il_map: IlMap | None = None

    def body(self) -> Body | None:
        content = self.content  # another thread may replace it meanwhile
        if isinstance(content, Body):
            return content
        code = clr_events.parse_method(content)
        try:
            owner, name, signature = clr_events.parse_method_names(content)
        except FormatError:
            return None
        if "pMT: " in signature:  # a dynamic method's types are given as addresses
            signature = ""
        body = Body(
            code.start,
            code.size,
            method_from_event(self.module.assembly, owner, name, signature, code.token),
            code.tier,
        )
        if self.module.assembly:
            self.content = body
        return body


class EventNames:
    """The bodies that the runtime's events tell of. `module_name` names a module that was loaded before the session."""

    def __init__(
        self, process: Process, shared: SharedSession, lines: bool, module_name: Callable[[int], str] = lambda _: ""
    ) -> None:
        self._module_name = module_name
        self._shared = shared
        self._cancelled = False
        self._process = process
        self._keywords = (
            clr_events.LOADER_KEYWORD | clr_events.JIT_KEYWORD | (clr_events.IL_MAP_KEYWORD if lines else 0)
        )
        self._rundown_keywords = self._keywords | clr_events.END_RUNDOWN_KEYWORD
        self.table: CodeTable[_Record] = CodeTable()
        self._modules: dict[int, _Module] = {}
        self._by_assembly: dict[int, _Module] = {}
        self._last_load: dict[int, tuple[int, _Record]] = {}  # by thread
        self._next_il_map: IlMap | None = None
        self._lines = lines
        self._live: Session | None = None
        self._rundown: Session | None = None
        self._running_down = threading.Lock()
        self._missed_earlier = 0
        self._handlers: dict[tuple[str, int], Callable[[TraceEvent], None]] = {
            (RUNTIME, 143): self._on_load,
            (RUNTIME, 144): self._on_unload,
            (RUNTIME, 152): self._on_module,
            (RUNTIME, 153): self._on_module_unload,
            (RUNTIME, 154): self._on_assembly,
            (RUNDOWN, 144): self._on_listed,
            (RUNDOWN, 154): self._on_module,
            (RUNDOWN, 156): self._on_assembly,
        }
        if lines:
            self._handlers |= {(RUNTIME, 190): self._on_live_il_map, (RUNDOWN, 150): self._on_listed_il_map}

    @property
    def complete(self) -> bool:
        """Whether the live session still runs, or ran until the runtime shut down."""
        return self._live is not None and (self._live.running or self._live.complete)

    @property
    def missed(self) -> int:
        """How many events were lost. A stream that broke off counts as one."""
        return self._missed_earlier + (self._live.lost if self._live else 0) + self.table.refused

    def follow(self, *, rundown_at_exit: bool = False) -> None:
        """Returns once the runtime tells of all new code. Raises `Unreachable`."""
        if self._live:
            self._missed_earlier += self._live.lost + 1
        rundown = self._rundown_keywords if rundown_at_exit else 0
        live = Subscription(self._handlers, self._on_event, self._keywords, Level.VERBOSE, rundown=rundown)
        self._shared.subscribe(live)
        self._shared.start()
        if live.session is None:
            raise Unreachable(live.failure)
        self._live = live.session

    def find(self, address: int, time_ns: int) -> Body | None:
        record = self.table.find(address, time_ns)
        return record.body() if record else None

    def bodies(self) -> Iterator[Body]:
        return filter(None, (record.body() for record in self.table if not record.module.unloaded))

    def il_offset(self, address: int) -> int | None:
        record = self.table.find(address)
        body = record.body() if record else None
        return record.il_map.il_offset(address - body.address) if record and body and record.il_map else None

    def catch_up(self, sync: Sync, flush_seconds: float) -> bool:
        return self._live.catch_up(sync, flush_seconds) if self._live else True

    def cancel_rundown(self) -> None:
        """Ends the one that is under way, and any later one. It returns at once."""
        self._cancelled = True
        if self._rundown:
            self._rundown.abort()

    @contextlib.contextmanager
    def rundown(self, buffer_mb: int) -> Iterator[None]:
        """A rundown at the end of the block, or at the runtime's exit if that comes first. Raises `Unreachable`."""
        with self._running_down:
            session = self._rundown = Session(
                self._process,
                [Provider(RUNTIME, 0)],
                self._on_event,
                wanted=self._handlers,
                buffer_mb=buffer_mb,
                rundown=self._rundown_keywords,
                stacks=False,
            )
            session.start()
            try:
                yield
            finally:
                if self._cancelled:
                    session.abort()
                session.stop(_RUNDOWN_PATIENCE)
                self._missed_earlier += session.lost + (not session.complete)

    def _on_event(self, event: TraceEvent) -> None:
        try:
            self._handlers[event.provider, event.id](event)
        except FormatError:
            self._missed_earlier += 1

    def _on_load(self, event: TraceEvent) -> None:
        code, record = self._record(event)
        self.table.add(code.start, code.size, record, event.time_ns)
        if self._lines:
            self._last_load[event.thread] = code.method_id, record

    def _on_unload(self, event: TraceEvent) -> None:
        code, record = self._record(event)
        if not self.table.remove(code.start, event.time_ns):
            # It came before the session and went before the rundown, or its load is still on its way.
            self.table.add(code.start, code.size, record, event.time_ns, since_ns=0)
            self.table.remove(code.start, event.time_ns)

    def _on_listed(self, event: TraceEvent) -> None:
        code, record = self._record(event)
        il_map, self._next_il_map = self._next_il_map, None
        if il_map and il_map.method_id == code.method_id:
            record.il_map = il_map
        # Rundowns give every lasting body again, and only a dynamic method's place changes hands unseen.
        known = self.table.current(code.start)
        if known is None or known.module is not record.module or not code.token & 0xFFFFFF:
            self.table.add(code.start, code.size, record, event.time_ns, since_ns=0)

    def _on_live_il_map(self, event: TraceEvent) -> None:
        """It follows its method's load, on the same thread."""
        il_map, loaded = clr_events.parse_il_map(event.payload), self._last_load.pop(event.thread, None)
        if loaded and loaded[0] == il_map.method_id:
            loaded[1].il_map = il_map

    def _on_listed_il_map(self, event: TraceEvent) -> None:
        """It comes before its method."""
        self._next_il_map = clr_events.parse_il_map(event.payload)

    def _on_module(self, event: TraceEvent) -> None:
        module_id, assembly_id, path = clr_events.parse_module(event.payload)
        module = self._module(module_id)
        module.assembly = module.assembly or os.path.basename(path).removesuffix(".dll")
        if len(self._by_assembly) < MAX_MODULES:
            self._by_assembly[assembly_id] = module

    def _on_module_unload(self, event: TraceEvent) -> None:
        if module := self._modules.pop(clr_events.parse_module(event.payload)[0], None):
            module.unloaded = True

    def _on_assembly(self, event: TraceEvent) -> None:
        assembly_id, name = clr_events.parse_assembly(event.payload)
        if module := self._by_assembly.pop(assembly_id, None):
            module.assembly = name

    def _record(self, event: TraceEvent) -> tuple[MethodEvent, _Record]:
        code = clr_events.parse_method(event.payload)
        return code, _Record(self._module(code.module_id), event.payload)

    def _module(self, module_id: int) -> _Module:
        if module_id not in self._modules and len(self._modules) >= MAX_MODULES:
            return _Module()
        return self._modules.get(module_id) or self._modules.setdefault(
            module_id, _Module(self._module_name(module_id))
        )
