"""JIT names from the runtime's structures in memory. It needs nothing of the target but that it still exists."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from dotnet_bpf.formats.nettrace.clr_events import IlMap
from dotnet_bpf.model import RUNTIME_CODE_FILE, Body, Mapping, Method, Tier
from dotnet_bpf.model.code import WRITE_BARRIER_BYTES
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.memory import reading_pages_once
from dotnet_bpf.runtime.coreclr.code.heaps import Code, CodeHeap, Stub
from dotnet_bpf.runtime.coreclr.code.il_maps import read_il_map
from dotnet_bpf.runtime.coreclr.names import TypeSystem
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.symbols.jit.code_table import CodeTable
from dotnet_bpf.symbols.jit.index import CodeIndex
from dotnet_bpf.symbols.managed.assemblies import Assemblies

_HEAP_LIST_NS = 2 * 10**9  # how long a list of the heaps is trusted
_BRIEF_NS, _FILLING_NS = 10**9, 5 * 10**7
_MAX_LASTING = 1 << 16
_RECHECK_NS = 10**8  # how long an address is trusted to keep its owner
_REGION_SHIFT = 16
_MAX_REGIONS = _MAX_STUBS = 1 << 20
_MAX_NAMED_AHEAD, _MAX_INDEXED_AHEAD = 1000, 200_000  # bodies
_BATCH = 512  # bodies that are read from one copy of the pages


class _Found(NamedTuple):
    code: Code
    body: Body
    il_map: IlMap | None


class MemorySymbols:
    """The JIT bodies of CoreCLR 6 or later. With `lines`, each body's IL map is read along with its name."""

    def __init__(
        self, process: Process, clr: ClrRuntime, assemblies: Assemblies | None = None, *, lines: bool = False
    ) -> None:
        self.on_vanished: Callable[[], object] = lambda: None  # is told of code that went before it could be named
        self._process = process
        self._clr = clr
        self._heaps = clr.code
        self._types = clr.types
        self._lines = lines
        self.table: CodeTable[_Found] = CodeTable()
        self._index = CodeIndex(self._heaps, self._types, assemblies)
        self._indexing = threading.Lock()
        self._listed_ns = 0
        self._born_ns: dict[CodeHeap, int] = {}  # when each was first listed; 0 if it was there at the start
        self._growth: dict[CodeHeap, tuple[int, int, int]] = {}  # its used end, since when, and the last look
        self._regions: set[int] = set()  # where code ran before the heaps were last listed
        self._stubs: dict[int, Stub] = {}
        self._space = assemblies.space if assemblies else None
        self._checked: set[int] = set()
        self._checked_ns = 0
        self._lasting: set[int] = set()  # the addresses that need no look while the mappings stay
        self._space_changes = -1

    def has_code(self) -> bool:
        return bool(self._list_heaps())

    def is_readable(self) -> bool:
        """A process loses its memory some time before it counts as ended, and also when it runs another program."""
        return self._process.alive and self._heaps.is_readable()

    def holds_precompiled_code(self, row: Mapping) -> bool:
        return self._heaps.holds_precompiled_code(row.start, row.end)

    def find(self, address: int, time_ns: int) -> Body | None:
        """The body at this address, if that has been looked up."""
        found = self.table.find(address, time_ns)
        if found is None and address in self._stubs:
            return Body(address, 1, Method("", "", self._stubs[address].value), Tier.STUB)
        return found.body if found else None

    def find_indexed(self, address: int) -> Body | None:
        """The body that was there when the index was made. It is for code that is gone and was never looked up."""
        entry = self._index.find(address)
        return self._index.body_of(entry) if entry else None

    def code_of(self, body: Body) -> Code | None:
        found = self.table.find(body.address)
        is_same = found and (found.code.start, found.body.method.name) == (body.address, body.method.name)
        return found.code if found and is_same else None

    def used_ranges(self) -> list[range]:
        return [range(heap.start, self._heaps.used_end(heap)) for heap in self._heaps.listed]

    def il_offset(self, address: int) -> int | None:
        found = self.table.find(address)
        return found.il_map.il_offset(address - found.code.start) if found and found.il_map else None

    def module_name(self, module: int) -> str:
        name = self._types.module_names([module])[0][1]
        return name if name and name.isprintable() else self._index.module_name(module)

    def prepare_for_exit(self) -> None:
        """Names or indexes the bodies now, if that is cheap. A process's last stacks arrive when its memory is gone."""
        bodies = sum(len(self._heaps.starts(heap)) for heap in self._list_heaps())
        if bodies <= _MAX_NAMED_AHEAD:
            self.look_up_new()
        if bodies <= _MAX_INDEXED_AHEAD:
            self._refresh_index()

    def look_up(self, addresses: Iterable[int], time_ns: int, *, are_in_stack: bool = False) -> None:
        """Reads who owns these addresses now, which is taken to be who owned them at `time_ns`."""
        now = time.monotonic_ns()
        if now - self._checked_ns > _RECHECK_NS:
            self._checked, self._checked_ns = set(), now
        if self._space and (self._space.changes != self._space_changes or len(self._lasting) > _MAX_LASTING):
            self._lasting, self._space_changes = set(), self._space.changes
        unchecked = set(addresses) - self._lasting - self._checked
        self._checked |= unchecked
        fresh = {it for it in unchecked if not (self._is_in_library(it) or self._is_settled(it))}
        self._lasting |= unchecked - fresh if self._space else set()
        regions = {address >> _REGION_SHIFT for address in fresh}
        if regions - self._regions or (fresh and now - self._listed_ns > _HEAP_LIST_NS):
            self._regions = regions | self._regions if len(self._regions) < _MAX_REGIONS else regions
            self._list_heaps()
        for address in fresh:
            if not self._look_up(address, time_ns or now) and are_in_stack and self.is_readable():
                self.on_vanished()

    def _look_up(self, address: int, time_ns: int) -> bool:
        """False if the code that was there has gone: the address has another owner, or never had one that we saw."""
        heap, before = self._heaps.heap_at(address), self.table.current(address)
        code = self._heaps.code_at(heap, address) if heap else None
        if not code and (stub := self._stub_at(heap, address)):
            if len(self._stubs) < _MAX_STUBS:
                self._stubs[address] = stub
            return True
        body = self._name(code, time_ns) if code else None
        if body is None:
            return before is not None or heap is None
        if not body.method.token:
            self._checked.discard(address)  # a dynamic method may give way to another at any moment
        return before is None or body.method == before.body.method

    def _is_settled(self, address: int) -> bool:
        """Whether all is known of the code there, and it can never be freed."""
        heap = self._heaps.heap_at(address)
        found = self.table.current(address) if heap and not heap.is_collectible else None
        if found is None or not found.body.method.token or found.body.tier is Tier.UNKNOWN:
            return False
        return found.il_map is not None or not self._lines

    def bodies(self, named: Callable[[str], object] | None = None) -> Iterator[Body]:
        """The bodies whose qualified name passes the test. Once the process is gone, those that were last seen."""
        self._refresh_index()
        now, seen, types = time.monotonic_ns(), set(), self._types.for_one_listing()
        entries = self._index.entries(named)
        while batch := list(itertools.islice(entries, _BATCH)):
            with reading_pages_once():
                codes = (self._heaps.code_from(heap, entry.start) for heap, entry in batch)
                bodies = [self._name(code, now, types) if code else None for code in codes]
            if not all(bodies) and not self.is_readable():
                bodies = [self.find(entry.start, 0) or self._index.body_of(entry) for _, entry in batch]
            for body in filter(None, bodies):
                seen.add(body.address)
                yield body
        if not self.is_readable():
            later = (found.body for found in self.table if found.code.start not in seen)
            yield from (body for body in later if named is None or named(body.method.qualified_name))

    def look_up_dynamic(self) -> None:
        """Notices dynamic methods that have given way to others."""
        self.look_up([found.body.address for found in self.table if not found.body.method.token], 0)

    def look_up_new(self) -> None:
        """Names all code that has not been named yet."""
        now = time.monotonic_ns()
        for heap in self._list_heaps():
            for start in self._heaps.starts(heap) if self._may_have_grown(heap, now) else ():
                if not self.table.current(start) and (code := self._heaps.code_from(heap, start)):
                    self._name(code, now)

    def _may_have_grown(self, heap: CodeHeap, now_ns: int) -> bool:
        """The JIT takes a body's room a moment before it fills it in. Room that was freed is used again."""
        if heap.is_collectible:
            return True
        end, (known_end, since_ns, looked_ns) = self._heaps.used_end(heap), self._growth.get(heap, (0, 0, 0))
        self._growth[heap] = end, since_ns if end == known_end else now_ns, now_ns
        return end != known_end or looked_ns - since_ns < _FILLING_NS

    def _is_in_library(self, address: int) -> bool:
        row = self._space.mapping_at(address) if self._space else None
        return row is not None and row.executable and row.file_backed and not row.path.startswith(RUNTIME_CODE_FILE)

    def _stub_at(self, heap: CodeHeap | None, address: int) -> Stub | None:
        row = self._space.mapping_at(address) if self._space and self._heaps.listed else None
        offset = row.file_offset(address) if row and row.path == RUNTIME_CODE_FILE else 0
        return self._heaps.stub_at(heap, address, in_code_file=offset >= WRITE_BARRIER_BYTES)

    def _refresh_index(self) -> None:
        with self._indexing:
            if self.is_readable():
                self._index.refresh(self._list_heaps(), self.is_readable)

    def _list_heaps(self) -> Sequence[CodeHeap]:
        heaps = self._heaps.list()
        if heaps is not None:
            now = time.monotonic_ns()
            born = {heap: self._born_ns.get(heap, now if self._listed_ns else 0) for heap in heaps}
            # A heap that came and went so soon held code that a later look would have missed.
            if heaps and any(now - since < _BRIEF_NS and heap not in born for heap, since in self._born_ns.items()):
                self.on_vanished()
            self._listed_ns, self._born_ns = now, born
        return self._heaps.listed

    def _name(self, code: Code, time_ns: int, types: TypeSystem | None = None) -> Body | None:
        before = self.table.current(code.start)
        same = before if before and before.code == code else None
        # A dynamic method's handle is recycled along with its place, so only the name tells its successor.
        lasting = same if same and same.body.method.token else None
        method = lasting.body.method if lasting else (types or self._types).method(code.method_desc)
        if method is None:
            return None
        tier = lasting.body.tier if lasting and lasting.body.tier is not Tier.UNKNOWN else self._clr.tiers.of(code)
        il_map = lasting.il_map if lasting else None
        if self._lines and method.token and il_map is None:
            il_map = read_il_map(self._clr.memory, self._clr.layout, code)
        found = _Found(code, Body(code.start, code.size, method, tier), il_map)
        if found != same:
            successor = before is not None and before.body.method != method
            self.table.add(code.start, code.size, found, time_ns, since_ns=time_ns if successor else 0)
        return found.body
