"""Reading what was copied from a process that has died: its frames' names, and its exceptions."""

from __future__ import annotations

import contextlib
import functools
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import dropwhile

from dotnet_bpf.abi.endings import FirstRule
from dotnet_bpf.endings.copy_plan import MAX_INNER_EXCEPTIONS, MAX_TEXT_LENGTH, MAX_TRACE_FRAMES, SEARCHED_STACK_BYTES
from dotnet_bpf.endings.program import Piece
from dotnet_bpf.endings.results import ThrownException
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.type_name import readable_type
from dotnet_bpf.model import TRUNCATED_FRAME, Body, Frame, RawStack, Stack, Tier
from dotnet_bpf.process.copied_memory import CopiedMemory
from dotnet_bpf.runtime.coreclr.code.heaps import Code, CodeHeaps
from dotnet_bpf.runtime.coreclr.code.il_maps import read_il_map
from dotnet_bpf.runtime.coreclr.exceptions import recorded_frames
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD, Layout
from dotnet_bpf.runtime.coreclr.loading.metadata import ModuleMetadata
from dotnet_bpf.runtime.coreclr.names import TypeSystem
from dotnet_bpf.runtime.coreclr.objects import ClrHeap, ClrObject
from dotnet_bpf.symbols.inlined.methods import IlMethods
from dotnet_bpf.symbols.inlined.roots import NOT_OPTIMIZED, statement_calls
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.stacks import StackSymbolizer, code_addresses
from dotnet_bpf.symbols.symbolizer import Symbolizer
from dotnet_bpf.targets.target import Target

_NEVER_TO_BLAME = re.compile(r"^(System|Microsoft)\.|^::|Exception::\.ctor$")
_MAX_EXCEPTIONS = 32
_EXCEPTION, _AGGREGATE = "System.Exception", "System.AggregateException"


class Remains:
    """The copies of one dead program. Read it before its target is closed, since the names come from its files."""

    def __init__(self, target: Target, pieces: Sequence[Piece]) -> None:
        self._target = target
        self._layout = layout = target.clr.layout if target.clr else Layout()
        self._memory = CopiedMemory((piece.header.address, piece.data) for piece in pieces)
        self._types = _CopiedTypes(self._memory, layout, target)
        self._heap = ClrHeap(self._memory, layout, self._types)
        before = layout.real_code_header.before_code.offset
        self._starts = sorted(it.header.address - before for it in pieces if it.header.rule == FirstRule.JIT_BODY)
        self._recorded: dict[int, int] = {}  # the MethodDesc that an exception has for each of its addresses
        self._addresses: list[int] = []  # of all frames so far
        self._code_at = functools.cache(self._read_code)
        options = SymbolOptions(lines=True, native_lines=False)
        parts = target.activities, target.inlined, target.own_code
        self._symbolizer = Symbolizer(target.space, target.assemblies, self, options, *parts)

    def frames(self, stack: RawStack) -> Stack:
        self._addresses += code_addresses(stack.user)
        return StackSymbolizer(lambda *_: self._symbolizer, lambda _: None).symbolize(stack) if stack.user else ()

    def perhaps_inlined(self, frame: Frame) -> list[str]:
        """What the frame's statement calls outside the framework. The runtime's record of inlining is gone."""
        address = next((it for it in self._addresses if self._symbolizer.frame(it) == frame), 0)
        body = self._target.assemblies.body_at(address) or self.find(address) if address else None
        assembly = self._target.assemblies.named(frame.module)
        if not (body and body.method.token and assembly) or body.tier in NOT_OPTIMIZED:
            return []
        code, names = self._code_at(address), []
        with contextlib.suppress(FormatError):
            calls = IlMethods().get(assembly, body.method.token).calls
            il_map = read_il_map(self._memory, self._layout, code) if code else None
            called = (it.method for it in statement_calls(calls, il_map, address - body.address) or calls)
            names = [f"{it.owner}::{it.name}" for it in called if it and it.may_be_inlined]
        return [name for name in dict.fromkeys(names) if not _NEVER_TO_BLAME.search(name)]

    def exception(self, address: int) -> ThrownException | None:
        """None if it cannot be read."""
        return self._exception(address, set())

    def string_below(self, return_address: int, stack_pointer: int) -> str:
        """The nearest string that the frames below a call refer to. Deeper copies of its return address are stale."""
        outermost_first = reversed(self._memory.words(stack_pointer, SEARCHED_STACK_BYTES // WORD))
        below = dropwhile(lambda word: word != return_address, outermost_first)
        return next(filter(None, map(self._text, below)), "")

    def find(self, address: int, time_ns: int = 0) -> Body | None:
        """The JIT body at this address, for the symbolizer. What was read while the process lived comes first."""
        known = self._target.jit.find(address, time_ns) if self._target.jit else None
        code = self._code_at(address)
        method = self._types.method(code.method_desc if code else self._recorded.get(address, 0))
        if method is None or (known and known.method.qualified_name == method.qualified_name):
            return known
        return Body(code.start, code.size, method, Tier.UNKNOWN) if code else Body(address, 1, method, Tier.UNKNOWN)

    def il_offset(self, address: int) -> int | None:
        code = self._code_at(address)
        if code and (il_map := read_il_map(self._memory, self._layout, code)):
            return il_map.il_offset(address - code.start)
        return self._target.jit.il_offset(address) if self._target.jit else None

    def _read_code(self, address: int) -> Code | None:
        clr, index = self._target.clr, bisect_right(self._starts, address)
        if not (clr and index and (heap := clr.code.heap_at(address))):
            return None
        code = CodeHeaps(self._memory, self._layout, clr.globals).code_from(heap, self._starts[index - 1])
        return code if code and address < code.start + code.size else None

    def _exception(self, address: int, seen: set[int]) -> ThrownException | None:
        """A GC may have been moving it, so each is checked by its type."""
        shape, found = self._layout.exception_object, self._heap.object(address)
        with contextlib.suppress(FormatError):
            if address not in seen and len(seen) < _MAX_EXCEPTIONS and _derives_from(found, _EXCEPTION):
                seen.add(address)
                message = self._text(self._memory.member(address, shape.message))
                inner = (self._exception(each, seen) for each in self._inner_addresses(found))
                name = readable_type(found.type.name)
                return ThrownException(name, message, self._thrown_from(found), tuple(filter(None, inner)))
        return None

    def _text(self, address: int) -> str:
        with contextlib.suppress(FormatError):
            return self._heap.object(address).string(MAX_TEXT_LENGTH)
        return ""

    def _inner_addresses(self, exception: ClrObject) -> Sequence[int]:
        memory, shape, array = self._memory, self._layout.exception_object, self._layout.array
        if _derives_from(exception, _AGGREGATE):
            with contextlib.suppress(FormatError):
                held = memory.member(exception.address, shape.first_own_field)
                count = min(MAX_INNER_EXCEPTIONS, memory.member(held, array.length))
                return memory.array(held + array.elements.offset, count)
        return [memory.member(exception.address, shape.inner)]

    def _thrown_from(self, exception: ClrObject) -> Stack:
        recorded = recorded_frames(exception, MAX_TRACE_FRAMES)
        self._recorded.update(recorded)
        # The symbolizer takes all but the first for return addresses, and looks one byte back.
        addresses = tuple(frame.address + (depth > 0) for depth, frame in enumerate(recorded))
        frames = self.frames(RawStack(self._target.pid, addresses))
        return (*frames, TRUNCATED_FRAME) if len(recorded) == MAX_TRACE_FRAMES else frames


class _CopiedTypes(TypeSystem):
    """The names of handles that were copied. The metadata comes from the files, and type arguments are left out."""

    def __init__(self, memory: CopiedMemory, layout: Layout, target: Target) -> None:
        super().__init__(memory, layout)
        self._target = target
        self._module_at = functools.cache(self._read_module)

    def arguments_of(self, method_table: int) -> tuple[int, ...]:
        return ()

    def _read_module(self, module: int) -> ModuleMetadata:
        ((name_address, name),), assemblies = self.module_names([module]), self._target.assemblies
        assembly = assemblies.at(name_address) if name_address else None
        if assembly and name in ("", assembly.name):  # the kernel may have taken back the page that has the name
            return ModuleMetadata(assembly.name, assembly.definitions)
        if not (name and name.isprintable()):
            raise FormatError("a module was not copied")
        assembly = assemblies.named(name) or assemblies.find_file(name, self._target.own_code.folder)
        return ModuleMetadata(name, assembly.definitions if assembly else None)


def _derives_from(found: ClrObject, name: str) -> bool:
    return bool(found) and any(each.name == name for each in found.type.lineage)
