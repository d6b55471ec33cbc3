"""Names for the runtime's own handles, MethodDesc and MethodTable, read from the memory of CoreCLR 6 or later."""

from __future__ import annotations

import struct

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.metadata import Table
from dotnet_bpf.formats.ecma335.signature import Element
from dotnet_bpf.model import Method, Tier
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.code_heaps import Code
from dotnet_bpf.runtime.coreclr.layout import Layout, Memory, layout_of
from dotnet_bpf.runtime.coreclr.modules import Module, Modules
from dotnet_bpf.runtime.detect import Runtime

MAX_TYPES_IN_A_NAME = 256
MAX_CODE_VERSIONS = 256

_METHOD_DESC = struct.Struct("<HBxxxH")  # the token's low bits, the place in its chunk, flags
_CHUNK = struct.Struct("<Q10xH4x")  # the MethodTable, the token's high bits
_METHOD_TABLE = struct.Struct("<IIIH")  # flags, base size, more flags and the row number, virtual methods
_KIND, _DYNAMIC = 7, 7
_HAS_COMPONENTS, _GENERIC = 1 << 31, 0x30
_CATEGORY, _ARRAY, _VECTOR = 0xC0000, 0x80000, 0x20000
_MODULE_OVERRIDE = 0x10
_TYPE_DESC = 2  # in a type handle: it is a pointer or the like, with no MethodTable
_SUFFIXES = {Element.POINTER: "*", Element.BY_REFERENCE: "&", Element.VECTOR: "[]"}
_FIRST_VERSION, _VERSION_TIER = 16, 36
_TIERS = (Tier.TIER0, Tier.TIER1, Tier.OSR, Tier.OPTIMIZED, Tier.TIER0_INSTRUMENTED, Tier.TIER1_INSTRUMENTED)


def open_type_system(process: Process, runtime: Runtime) -> TypeSystem | None:
    """None if this runtime's structures cannot be read."""
    layout = layout_of(process, runtime)
    return TypeSystem(Memory(process), layout) if layout and layout.types_known else None


class TypeSystem:
    """It answers only while the process lives. A handle that leads nowhere gives None."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory = memory
        self._layout = layout
        self._modules = Modules(memory, layout.module_name)

    def method(self, method_desc: int) -> Method | None:
        try:
            return self._method(method_desc)
        except FormatError:
            return None

    def type_name(self, method_table: int) -> str | None:
        """As the runtime prints it: System.Collections.Generic.List`1[System.Int32]."""
        try:
            return self._type_name(method_table & ~7, [])
        except FormatError:
            return None

    def tier(self, code: Code) -> Tier:
        """OPTIMIZED stands for any code outside tiering. Only from .NET 9 on can tiers 0 and 1 be told."""
        if code.entered_midway:
            return Tier.OSR
        try:
            if not self._memory.number(code.method_desc, 4) & self._layout.tiered_flag:
                return Tier.OPTIMIZED
            return self._version_tier(code) if self._layout.MethodDesc__CodeData else Tier.UNKNOWN
        except FormatError:
            return Tier.UNKNOWN

    def _version_tier(self, code: Code) -> Tier:
        link = code.method_desc
        for offset in (self._layout.MethodDesc__CodeData, 0, _FIRST_VERSION):
            link = self._memory.pointer(link + offset)
            if not link:
                return Tier.UNKNOWN  # a method's only version: tier 0, unless the JIT chose to optimize at once
        unfinished = False
        for _ in range(MAX_CODE_VERSIONS):
            start = self._memory.pointer(link)
            if start == code.start:
                tier = self._memory.number(link + _VERSION_TIER, 4)
                return _TIERS[tier] if tier < len(_TIERS) else Tier.UNKNOWN
            unfinished |= not start
            if not (link := self._memory.pointer(link + self._layout.NativeCodeVersionNode__Next)):
                break
        return Tier.UNKNOWN if unfinished else Tier.TIER0  # the first version is the one without a node

    def _method(self, method_desc: int) -> Method:
        low_bits, place, flags = _METHOD_DESC.unpack(self._memory.read(method_desc, _METHOD_DESC.size))
        method_table, high_bits = _CHUNK.unpack(self._memory.read(method_desc - 8 * place - _CHUNK.size, _CHUNK.size))
        module = self._module(method_table)
        if flags & _KIND == _DYNAMIC:
            return self._dynamic_method(method_desc, module)
        bits = self._layout.token_bits
        token = Table.METHOD_DEF << 24 | (high_bits << bits | low_bits & (1 << bits) - 1) & 0xFFFFFF
        if module.definitions is None:
            return Method(module.name, "", f"[method {token:#010x} emitted in {module.name}]", token=token)
        return module.definitions.method(token)._replace(type_arguments=self._type_arguments(method_table, []))

    def _dynamic_method(self, method_desc: int, module: Module) -> Method:
        name = self._memory.string(self._memory.pointer(method_desc + self._layout.DynamicMethodDesc__MethodName))
        if not name:
            raise FormatError("a dynamic method has been freed")
        return Method(module.name, "dynamicClass", name)

    def _type_name(self, handle: int, visited: list[int]) -> str:
        visited.append(handle)
        if len(visited) > MAX_TYPES_IN_A_NAME:
            raise FormatError("a type's name has no end")
        if handle & _TYPE_DESC:
            element = self._memory.number(handle - _TYPE_DESC, 1)
            if element not in _SUFFIXES:
                raise FormatError("a type has no name")
            held_handle = self._memory.pointer(handle - _TYPE_DESC + self._layout.ParamTypeDesc__TypeArg)
            return self._type_name(held_handle, visited) + _SUFFIXES[Element(element)]
        flags, base_size, row, _ = self._method_table(handle)
        if flags & _CATEGORY == _ARRAY:
            held = self._type_name(self._memory.pointer(handle + self._layout.MethodTable__PerInstInfo), visited)
            rank = 1 if flags & _VECTOR else min(32, (base_size - 24) // 8)
            return f"{held}[{',' * (rank - 1)}]"
        module, token = self._module(handle), Table.TYPE_DEF << 24 | row >> self._layout.type_row_shift
        if module.definitions is None:
            return f"[type {token:#010x} emitted in {module.name}]"
        return module.definitions.type_name(token) + self._type_arguments(handle, visited)

    def _type_arguments(self, method_table: int, visited: list[int]) -> str:
        if not _is_generic(self._method_table(method_table)[0]):
            return ""
        dictionaries = self._memory.pointer(method_table + self._layout.MethodTable__PerInstInfo)
        depth, count = struct.unpack("<HH", self._memory.read(dictionaries - 4, 4))
        own = self._memory.pointer(dictionaries + 8 * (depth - 1))  # those of its base types come first
        handles = struct.unpack(f"<{count}Q", self._memory.read(own, 8 * count))
        return f"[{','.join(self._type_name(handle, visited) for handle in handles)}]"

    def _module(self, method_table: int) -> Module:
        slot = self._defining_module_slot(method_table) if self._layout.module_override else None
        return self._modules.at(self._memory.pointer(slot or method_table + self._layout.MethodTable__Module))

    def _defining_module_slot(self, method_table: int) -> int | None:
        """Up to .NET 8, an instantiation belongs to the module of one of its arguments."""
        if not _is_generic(self._method_table(method_table)[0]):
            return None
        canonical = self._memory.pointer(method_table + self._layout.MethodTable__EEClassOrCanonMT)
        if canonical & 3:
            method_table = canonical & ~3
        _, _, optional, virtuals = self._method_table(method_table)
        if not optional & _MODULE_OVERRIDE:
            return method_table + self._layout.MethodTable__Module
        # Optional slots are packed in the order of their flags: two before the virtual table, the rest after it.
        index = (optional & _MODULE_OVERRIDE - 1).bit_count()
        virtual_chunks = (virtuals + 7) // 8 if index >= 2 else 0
        return method_table + self._layout.MethodTable__PerInstInfo + 8 * (index + virtual_chunks)

    def _method_table(self, address: int) -> tuple[int, ...]:
        return _METHOD_TABLE.unpack(self._memory.read(address, _METHOD_TABLE.size))


def _is_generic(flags: int) -> bool:
    return not flags & _HAS_COMPONENTS and bool(flags & _GENERIC)
