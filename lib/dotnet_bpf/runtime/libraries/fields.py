"""A field of a library's type. Python follows it by name, and a BPF program is given its offset."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.runtime.coreclr.objects import ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.coreclr.types import ClrType


class LibraryField(NamedTuple):
    assembly: str
    owner: str
    name: str  # or several with | between them, where releases differ
    inset: int = 0  # of the wanted word, where the field is a struct

    def owner_in(self, clr: ClrRuntime) -> ClrType | None:
        """None until the type is loaded."""
        return clr.find_type(self.assembly, self.owner)

    def offset_in(self, clr: ClrRuntime) -> int:
        """0 until the type is loaded. Raises FormatError if this release has no such field."""
        owner = self.owner_in(clr)
        return owner.offset(field_name(owner, self.name)) + self.inset if owner else 0

    def of(self, holder: ClrObject) -> ClrObject:
        """What the field refers to. Raises FormatError."""
        return holder.field(field_name(holder.type, self.name), self.inset)


FieldPath = tuple[LibraryField, ...]


def field_name(owner: ClrType, names: str) -> str:
    """The first of these that the type has. A state machine's variable goes by its name in the source."""
    for name in names.split("|"):
        with contextlib.suppress(FormatError):
            owner.field(name)
            return name
        if variable := next((each for each in owner.fields if each.startswith(f"<{name}>5__")), None):
            return variable
    raise FormatError(f"{owner.name or 'an object'} has no field {names}")


def follow(start: ClrObject, path: FieldPath) -> ClrObject:
    """What the last field refers to, or a null if one before it is null or of another type. Raises FormatError."""
    for field in path:
        if not (start and any(each.name == field.owner for each in start.type.lineage)):
            return start.heap.object(0)
        start = field.of(start)
    return start


def steps_of(clr: ClrRuntime, path: FieldPath) -> list[tuple[int, int]] | None:
    """The type and the offset for each object on the way. None until all are loaded. Raises FormatError."""
    steps: list[tuple[int, int]] = []
    for field in path:
        if not (owner := field.owner_in(clr)):
            return None
        # A struct lies within its holder. A generic type has a MethodTable for each instantiation, so none is given.
        holder, start = steps.pop() if owner.is_struct else (0 if "`" in field.owner else owner.method_table, 0)
        steps.append((holder, start + field.offset_in(clr)))
    return steps
