"""Many objects of one type, read a field at a time. It is `ClrObject` for when there may be millions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD
from dotnet_bpf.runtime.coreclr.objects import ClrHeap, ClrObject, integer_field
from dotnet_bpf.runtime.coreclr.types import ClrType

Numbers = NDArray[np.int64]

_BLOCK = 512  # the bytes that are copied at once, since neighbours are often read together


class Instances(NamedTuple):
    """Objects, or structs in place. Its methods raise FormatError for a missing field. What cannot be read is zero."""

    heap: ClrHeap
    type: ClrType
    addresses: Numbers
    rows: Numbers  # for each, the place in the caller's first array of the object from which it was reached

    def where(self, chosen: NDArray[Any]) -> Instances:
        return self._replace(addresses=self.addresses[chosen], rows=self.rows[chosen])

    def objects(self) -> list[ClrObject]:
        return [ClrObject(self.heap, address, self.type) for address in self.addresses.tolist()]

    def words(self, offset: int, count: int) -> Numbers:
        """A row of so many words for each."""
        return _gather(self.heap.memory, self.addresses[:, None] + offset + WORD * np.arange(count), "q")

    def field(self, name: str, inset: int = 0) -> Iterator[Instances]:
        """What a field refers to, by type, without the nulls. `inset` picks a word of a field that is a struct."""
        return by_type(self.heap, self.words(self.type.offset(name) + inset, 1)[:, 0], self.rows)

    def number(self, name: str) -> Numbers:
        """An integer field, of any width."""
        offset, code = integer_field(self.type, name)
        return _gather(self.heap.memory, self.addresses + offset, code)


def by_type(heap: ClrHeap, addresses: Numbers, rows: Numbers | None = None) -> Iterator[Instances]:
    """Nulls are left out. The addresses that hold no object have types with no name."""
    present = np.flatnonzero(addresses > 0)
    addresses, rows = addresses[present], present if rows is None else rows[present]
    for first_word, places in places_by_value(_gather(heap.memory, addresses, "q")):
        yield Instances(heap, heap.type_in_header(first_word % 2**64), addresses[places], rows[places])


def places_by_value(values: Numbers) -> Iterator[tuple[int, Numbers]]:
    """Each distinct value, with the places that hold it, in their order."""
    order = np.argsort(values, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(order) else ():
        yield int(values[places[0]]), places


def _gather(memory: Memory, addresses: Numbers, code: str) -> Numbers:
    """The aligned integer at each address, whose type is `code` as `struct` has it."""
    blocks, places = np.unique(addresses.ravel() // _BLOCK, return_inverse=True)
    copies = np.frombuffer(memory.read_many((blocks * _BLOCK).tolist(), _BLOCK), code)
    inside = _BLOCK * places.reshape(addresses.shape) + addresses % _BLOCK
    return copies[inside // copies.itemsize].astype(np.int64)
