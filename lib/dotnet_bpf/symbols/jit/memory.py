"""JIT names from the runtime's structures in memory. It needs nothing of the target but that it still exists."""

from __future__ import annotations

import bisect
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dotnet_bpf.model import Body, Method, Tier
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.code_heaps import Code, CodeHeap, CodeHeaps
from dotnet_bpf.runtime.coreclr.type_system import TypeSystem, open_type_system
from dotnet_bpf.runtime.detect import Runtime
from dotnet_bpf.symbols.jit.code_table import CodeTable

_HEAP_LIST_NS = 2 * 10**9  # how long a list of the heaps is trusted
_RECHECK_NS = 10**8  # how long an address is trusted to keep its owner
_REGION_SHIFT = 16
_MAX_REGIONS = _MAX_STUBS = 1 << 20
_STUB = Method("", "", "[stub]")


class _Found(NamedTuple):
    code: Code
    body: Body


class MemoryNames:
    def __init__(self, process: Process, heaps: CodeHeaps, types: TypeSystem) -> None:
        self._process = process
        self._heaps = heaps
        self._types = types
        self.table: CodeTable[_Found] = CodeTable()
        self._listed: list[CodeHeap] = []
        self._listed_ns = 0
        self._regions: set[int] = set()  # where code ran before the heaps were last listed
        self._stubs: set[int] = set()
        self._checked: set[int] = set()
        self._checked_ns = 0

    @classmethod
    def open(cls, process: Process, runtime: Runtime) -> MemoryNames | None:
        types = open_type_system(process, runtime)
        return cls(process, CodeHeaps(process, runtime), types) if types else None

    def has_code(self) -> bool:
        return bool(self._list_heaps())

    def find(self, address: int, time_ns: int) -> Body | None:
        found = self.table.find(address, time_ns)
        if found is None and address in self._stubs:
            return Body(address, 1, _STUB, Tier.STUB)
        return found.body if found else None

    def look_up(self, addresses: Iterable[int], time_ns: int) -> None:
        """Reads who owns these addresses now, which is taken to be who owned them at `time_ns`."""
        now = time.monotonic_ns()
        if now - self._checked_ns > _RECHECK_NS:
            self._checked, self._checked_ns = set(), now
        fresh = set(addresses) - self._checked
        self._checked |= fresh
        regions = {address >> _REGION_SHIFT for address in fresh}
        if regions - self._regions or (fresh and now - self._listed_ns > _HEAP_LIST_NS):
            self._regions = regions | self._regions if len(self._regions) < _MAX_REGIONS else regions
            self._list_heaps()
        heaps = self._listed
        for address in fresh:
            index = bisect.bisect_left(heaps, (address + 1,)) - 1
            heap = heaps[index] if index >= 0 and address < heaps[index].end else None
            if heap and (code := self._heaps.code_at(heap, address)):
                self._name(code, time_ns or now)
            elif len(self._stubs) < _MAX_STUBS and self._heaps.is_stub(heap, address):
                self._stubs.add(address)

    def bodies(self, known: Callable[[int], object] = lambda _: False) -> Iterator[Body]:
        """Every body whose start is not `known`. Once the process is gone, those that were looked up."""
        if not self._process.alive:
            yield from (found.body for found in self.table if not known(found.body.address))
            return
        now = time.monotonic_ns()
        for heap in self._list_heaps():
            codes = (self._heaps.code_from(heap, start) for start in self._heaps.starts(heap) if not known(start))
            yield from filter(None, (self._name(code, now) for code in codes if code))

    def look_up_dynamic(self) -> None:
        """Notices dynamic methods that have given way to others."""
        self.look_up([found.body.address for found in self.table if not found.body.method.token], 0)

    def look_up_new(self) -> None:
        """Names all code that has not been named yet."""
        for _ in self.bodies(self.table.current):
            pass

    def _list_heaps(self) -> list[CodeHeap]:
        heaps = self._heaps.list()
        if heaps is not None:
            self._listed, self._listed_ns = heaps, time.monotonic_ns()
        return self._listed

    def _name(self, code: Code, time_ns: int) -> Body | None:
        before = self.table.current(code.start)
        same = before if before and before.code == code else None
        # A dynamic method's handle is recycled along with its place, so only the name tells its successor.
        if same and same.body.method.token and same.body.tier is not Tier.UNKNOWN:
            return same.body
        method = same.body.method if same and same.body.method.token else self._types.method(code.method_desc)
        if method is None:
            return None
        body = Body(code.start, code.size, method, self._types.tier(code))
        if same is None or same.body != body:
            successor = before is not None and before.body.method != method
            self.table.add(code.start, code.size, _Found(code, body), time_ns, since_ns=time_ns if successor else 0)
        return body
