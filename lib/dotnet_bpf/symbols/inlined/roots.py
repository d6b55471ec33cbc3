"""What each body has inlined: from the runtime's record for JIT code, and from its image for precompiled code."""

from __future__ import annotations

import functools
import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple

from dotnet_bpf import cache
from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.nettrace.clr_events import IlMap
from dotnet_bpf.model import Body, Method, Tier
from dotnet_bpf.runtime.coreclr.code.dynamic_il import DynamicIl
from dotnet_bpf.runtime.coreclr.code.heaps import Code
from dotnet_bpf.runtime.coreclr.code.il_maps import read_il_map
from dotnet_bpf.runtime.coreclr.code.inlining import Inlinee
from dotnet_bpf.runtime.coreclr.loading.loader import LoadedModule
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.symbols.inlined.chains import Inlinees
from dotnet_bpf.symbols.inlined.methods import Call, IlMethod, IlMethods, calls_in
from dotnet_bpf.symbols.jit.symbols import JitSymbols
from dotnet_bpf.symbols.managed.assemblies import Assemblies, Assembly

NOT_OPTIMIZED = (Tier.TIER0, Tier.TIER0_INSTRUMENTED, Tier.MIN_OPT, Tier.STUB)
_MAX_WRAPPER_BYTES = 1 << 14
_METHOD_DEF = Table.METHOD_DEF << 24


class Root(NamedTuple):
    """A body that has inlined other methods."""

    calls: list[Call]
    inlinees: Inlinees
    il_map: IlMap | None
    code: bytes = b""  # only of a small dynamic method whose own IL has no loop

    def statement_at(self, native_offset: int) -> list[Call]:
        return statement_calls(self.calls, self.il_map, native_offset)


def statement_calls(calls: list[Call], il_map: IlMap | None, native_offset: int) -> list[Call]:
    """The calls of the statement that this code belongs to. Inlined code counts as its call's. Empty if unknown."""
    if il_map is None:
        return []
    natives, offsets = il_map.native_offsets, il_map.il_offsets
    end = bisect_right(natives, native_offset)
    here = offsets[bisect_left(natives, natives[end - 1]) : end] if end else ()
    if not here or here[-1] < 0:
        return []
    first, last = min(offset for offset in here if offset >= 0), max(here)
    following = min((offset for offset in offsets if offset > last), default=1 << 32)
    return [call for call in calls if first <= call.offset < following]


class Roots:
    """A reader of one process's roots. Its methods raise FormatError."""

    def __init__(self, assemblies: Assemblies, jit: JitSymbols, clr: ClrRuntime, read_maps: Callable[[], None]) -> None:
        self._read_maps = read_maps
        self.methods = IlMethods()
        self._assemblies = assemblies
        self._jit = jit
        self._clr = clr
        self._heap = clr.heap()  # only the framework's objects are read
        self._record: dict[int, list[Inlinee]] = {}
        self._record_ns = 0  # when it was last read
        self._recorded: list[range] = []  # the code that was there by then
        self._modules: dict[LoadedModule, Assembly | None] = {}
        self._named: dict[str, Assembly | None] = {}
        self._image_pairs = functools.cache(_image_pairs)

    def root(self, body: Body, time_ns: int) -> Root | None:
        """What the body, which ran at that time, has inlined. None if nothing is known."""
        if body.tier in NOT_OPTIMIZED:
            return None
        return self._precompiled(body) if body.tier is Tier.READY_TO_RUN else self._compiled(body, time_ns)

    def definition(self, method: Method) -> IlMethod | None:
        assembly = self._assembly_named(method.assembly) if method.token else None
        found = self.methods.get(assembly, method.token) if assembly else None
        return found if found and found.name == method.name else None

    def call_targets(self, return_address: int) -> list[int]:
        """Where the call before this address leads, and each jump from there. Empty if it goes through a register."""
        return instructions.call_targets(self._clr.memory.read_some, return_address)

    def method_at(self, address: int) -> Method | None:
        """The method whose body or precode begins here. A precode tells it even while the method changes its tier."""
        body = self._assemblies.body_at(address) or self._jit.find(address)
        if body and body.address == address and body.tier is not Tier.STUB:
            return body.method
        slot = instructions.precode_slot(self._clr.memory.read_some(address, instructions.PRECODE_BYTES), address)
        return self._clr.types.method(self._clr.memory.word(slot)) if slot else None

    def _precompiled(self, body: Body) -> Root | None:
        assembly, row = self._assemblies.at(body.address), body.method.token & ROW_MASK
        if assembly is None or not row:
            return None
        pairs = self._image_pairs(assembly)
        own = pairs[bisect_left(pairs, row << 32) : bisect_left(pairs, row + 1 << 32)]
        inlinees = [self.methods.get(assembly, _METHOD_DEF | pair & ROW_MASK) for pair in own]
        return _root(self.methods.get(assembly, body.method.token).calls, inlinees) if inlinees else None

    def _compiled(self, body: Body, time_ns: int) -> Root | None:
        code = self._jit.code_of(body)
        if code is None:
            return None
        # A pair is recorded before its root's code is placed. Only dynamic methods take places that were used before.
        if time_ns > self._record_ns and not (body.method.token and any(code.start in each for each in self._recorded)):
            self._record_ns, self._recorded = time.monotonic_ns(), self._jit.used_ranges()
            self._record = self._clr.inlining.by_root(whole=False) or self._record
        listed = (self._defined(*inlinee) for inlinee in self._record.get(code.method_desc, ()))
        if not (inlinees := list(filter(None, listed))):
            return None
        if not body.method.token:
            return self._dynamic(code, inlinees)
        own = self._of_method_desc(code.method_desc) or self.definition(body.method)
        il_map = read_il_map(self._clr.memory, self._clr.layout, code)
        return _root(own.calls, inlinees, il_map) if own else None

    def _dynamic(self, code: Code, inlinees: list[IlMethod]) -> Root:
        dynamic = DynamicIl(self._heap, code.method_desc)
        calls = calls_in(dynamic.code, functools.cache(lambda token: self._of_method_desc(dynamic.method_desc(token))))
        is_straight = code.size <= _MAX_WRAPPER_BYTES and not il.has_loop(dynamic.code)
        return _root(calls, inlinees)._replace(code=self._clr.memory.read(code.start, code.size * is_straight))

    def _of_method_desc(self, method_desc: int) -> IlMethod | None:
        ((address, row),) = self._clr.types.method_rows([method_desc])
        module = self._clr.loader.module(address) if row else None
        return self._defined(module, _METHOD_DEF | row) if module else None

    def _defined(self, module: LoadedModule, token: int) -> IlMethod | None:
        assembly = self._assembly_of(module)
        return self.methods.get(assembly, token) if assembly else None

    def _assembly_of(self, module: LoadedModule) -> Assembly | None:
        if module not in self._modules:
            # The kernel announces only code. After an exec there is no list, and the maps are another program's.
            if self._assemblies.at(module.name_address) is None and self._clr.loader.modules():
                self._read_maps()
            self._modules[module] = self._assemblies.of_module(module)
        return self._modules[module]

    def _assembly_named(self, name: str) -> Assembly | None:
        """The loader's list is quicker than the maps, but only while the process lives."""
        if name not in self._named:
            module = next((each for each in self._clr.loader.modules() or () if each.name == name), None)
            self._named[name] = self._assembly_of(module) if module else self._assemblies.named(name)
        return self._named[name]


def _root(calls: list[Call], inlinees: list[IlMethod], il_map: IlMap | None = None) -> Root:
    return Root(calls, Inlinees(calls, inlinees), il_map)


def _image_pairs(assembly: Assembly) -> array[int]:
    """Each root's row in the high half and an inlinee's in the low, sorted."""

    def read() -> bytes:
        table = assembly.ready_to_run.inlining if assembly.ready_to_run else None
        pairs = ((root & ROW_MASK) << 32 | inlinee & ROW_MASK for root, inlinee in (table.own_pairs() if table else ()))
        return array("Q", sorted(pairs)).tobytes()

    try:
        return array("Q", cache.cached("r2r-inlinees-1", assembly.identity, read))
    except FormatError:
        return array("Q")
