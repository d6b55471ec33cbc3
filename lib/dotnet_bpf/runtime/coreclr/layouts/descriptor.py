"""The runtime's own description of its structures, from .NET 9 on. See docs/design/datacontracts in dotnet/runtime."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from dotnet_bpf.errors import FormatError
from dotnet_bpf.process.memory import Member, Memory
from dotnet_bpf.runtime.coreclr.layouts.members import u32, word
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD, Layout

DESCRIPTOR_SYMBOL = "DotNetRuntimeContractDescriptor"

_MAGIC = b"DNCCDAC\0"
_TEXT_SIZE, _TEXT, _POINTER_COUNT, _POINTERS = u32(12), word(16), u32(24), word(32)
_MAX_TEXT_BYTES = 1 << 20
_MAX_POINTERS = 4096
_MAX_OFFSET = 1 << 20
_ABSENT = (LookupError, TypeError, ValueError, AttributeError)


class Descriptor:
    """One runtime's description. Asking for what it lacks raises one of `_ABSENT`."""

    def __init__(self, memory: Memory, address: int) -> None:
        """Raises FormatError."""
        size, text, self.pointer_count, self.pointers = memory.members(
            address, _TEXT_SIZE, _TEXT, _POINTER_COUNT, _POINTERS
        )
        if memory.read(address, len(_MAGIC)) != _MAGIC or size > _MAX_TEXT_BYTES or self.pointer_count > _MAX_POINTERS:
            raise FormatError("the runtime has no descriptor")
        try:
            content = json.loads(memory.read(text, size))
            self.version: str = str(content["version"])
            self.contracts: dict[str, object] = dict(content["contracts"])
            self._types, self._globals = content["types"], content["globals"]
        except (*_ABSENT, RecursionError):
            raise FormatError("the runtime's descriptor is damaged") from None

    def offset(self, structure: str, *names: str) -> int:
        """Of a member, by any of the names that it has had."""
        members = self._types[structure]
        found = next((members[name] for name in names if name in members), None)
        offset = int(_untyped(found))
        if not 0 <= offset < _MAX_OFFSET:
            raise ValueError(offset)
        return offset

    def size(self, structure: str) -> int:
        return self.offset(structure, "!")

    def constant(self, name: str) -> int:
        return int(str(_untyped(self._globals[name])), 0)

    def slot(self, name: str) -> int | None:
        """Where a variable's address is among the `pointers`, if it is."""
        with contextlib.suppress(*_ABSENT):
            value = self._globals[name]
            (slot,) = value[0] if isinstance(value[0], list) else value
            return range(self.pointer_count).index(slot)
        return None

    def values(self, layout: Layout) -> dict[str, Any]:
        """All of a layout that it describes, by names such as `thread.os_id`. A member's value is its offset."""
        found = {}
        for name, read in (*_plain_members(layout), *_COMPUTED.items()):
            with contextlib.suppress(*_ABSENT):
                found[name] = read(self)
        return found


def _untyped(value: Any) -> Any:
    return value[0] if isinstance(value, list) else value


def _plain_members(layout: Layout) -> Iterator[tuple[str, Callable[[Descriptor], Any]]]:
    for name, structure in layout._asdict().items():
        for key, member in structure._asdict().items() if hasattr(structure, "_asdict") else ():
            if isinstance(member, Member) and member.described_as:
                owner, _, names = member.described_as.rpartition(".")
                yield f"{name}.{key}", _offset_of(owner or type(structure).__name__, *names.split("|"))


def _offset_of(structure: str, *names: str) -> Callable[[Descriptor], int]:
    return lambda it: it.offset(structure, *names)


def _in_first_function(name: str) -> Callable[[Descriptor], int]:
    return lambda it: it.offset("RealCodeHeader", "UnwindInfos") + it.offset("RuntimeFunction", name)


def _below_auxiliary_data(name: str) -> Callable[[Descriptor], int]:
    return lambda it: it.offset("DynamicStaticsInfo", name) - it.size("DynamicStaticsInfo")


def _module_name(descriptor: Descriptor) -> int:
    """Before it was described, it lay before the path. Its reader checks it against the metadata."""
    with contextlib.suppress(*_ABSENT):
        return descriptor.offset("Module", "SimpleName")
    return descriptor.offset("Module", "Path") - WORD


def _to_module(descriptor: Descriptor) -> tuple[int, ...]:
    """The domain lists assemblies, or before that structures that begin with a pointer to one."""
    module = descriptor.offset("Assembly", "Module")
    with contextlib.suppress(*_ABSENT):
        descriptor.offset("AppDomain", "DomainAssemblyList")
        return 0, module
    descriptor.offset("AppDomain", "AssemblyList")
    return (module,)


# What is no plain offset of a member.
_COMPUTED: dict[str, Callable[[Descriptor], Any]] = {
    "object.gc_bits": lambda it: it.constant("ObjectToMethodTableUnmask"),
    "object.header": lambda it: -it.constant("SyncBlockValueToObjectOffset"),
    "array.elements": lambda it: it.size("Array"),
    "statics.references": _below_auxiliary_data("GCStatics"),
    "statics.primitives": _below_auxiliary_data("NonGCStatics"),
    "field_desc.size": lambda it: it.size("FieldDesc"),
    "method_desc.token_bits": lambda it: it.constant("MethodDescTokenRemainderBitCount"),
    "method_desc.size": lambda it: it.size("MethodDesc"),
    "method_desc.instantiated_size": lambda it: it.size("InstantiatedMethodDesc"),
    "method_desc_chunk.size": lambda it: it.size("MethodDescChunk"),
    "module.name": _module_name,
    "module.from_list_element": _to_module,
    "array_list.first_block": _offset_of("ArrayListBase", "FirstBlock"),
    "real_code_header.last_stub_kind": lambda it: it.constant("StubCodeBlockLast"),
    "real_code_header.begin": _in_first_function("BeginAddress"),
    "real_code_header.end": _in_first_function("EndAddress"),
    "real_code_header.unwind_info": _in_first_function("UnwindData"),
    "real_code_header.function_size": lambda it: it.size("RuntimeFunction"),
}
