"""What a method's metadata promises about how it is compiled."""

from __future__ import annotations

from typing import NamedTuple

from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.managed.attributes import attribute

_NO_INLINING, _SYNCHRONIZED, _NO_OPTIMIZATION = 0x08, 0x20, 0x40
_VIRTUAL = 0x40
_DISABLE_OPTIMIZATIONS = 0x100
_DEBUGGABLE = "System.Diagnostics.DebuggableAttribute"
_INTRINSIC = "System.Runtime.CompilerServices.IntrinsicAttribute"
_NON_VERSIONABLE = "System.Runtime.Versioning.NonVersionableAttribute"


class Traits(NamedTuple):
    """The attributes of one method that bear on whether its calls can be seen."""

    keeps_its_frame: bool  # it is never inlined, and makes no tail call that its IL does not ask for
    intrinsic: bool  # the JIT may put its own code in a call's place, and records nothing
    non_versionable: bool  # any precompiled code may inline it, and records nothing
    virtual: bool


def traits_of(assembly: Assembly, token: int, *, is_coreclr: bool) -> Traits:
    """Raises FormatError."""
    _, implementation, flags, *_ = assembly.metadata.row(Table.METHOD_DEF, token & ROW_MASK)
    debuggable = attribute(assembly, Table.ASSEMBLY << 24 | 1, _DEBUGGABLE) or b""
    unoptimized = implementation & _NO_OPTIMIZATION or int.from_bytes(debuggable[:2], "little") & _DISABLE_OPTIMIZATIONS

    def is_marked(name: str) -> bool:
        return any(attribute(assembly, each, name) is not None for each in (token, assembly.definitions.owner(token)))

    return Traits(
        bool(implementation & (_NO_INLINING | _SYNCHRONIZED) or (unoptimized and is_coreclr)),
        is_marked(_INTRINSIC),
        is_marked(_NON_VERSIONABLE),
        bool(flags & _VIRTUAL),
    )


def il_of(assembly: Assembly, token: int) -> bytes:
    """Raises FormatError."""
    rva = assembly.metadata.row(Table.METHOD_DEF, token & ROW_MASK)[0]
    return assembly.pe.read(*il.read_header(assembly.pe, rva)) if rva else b""
