"""A heap at one moment, the same for every runtime, and the way to it from objects known by address."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.heap.graph import INDEX, Graph, Integers, last_at_or_before, numbered, with_edges
from dotnet_bpf.heap.rows import TypeCount
from dotnet_bpf.model import Diagnostic, WarningCode

MAX_ITEMS = 1_000_000_000  # objects, references and roots together; twice this still fits a 32-bit index
MAX_HEAP_BYTES = 1 << 50
FIELD = np.uint16
MAX_FIELD_NAMES = 1 << 16

# These stand in place of a field's name where the runtime itself holds an object.
KEEPS_ASSEMBLY = "[keeps its assembly loaded]"
KEEPS_CONTEXT = "[keeps its load context]"
KEEPS_VALUE = "[key in a weak table]"


class IncompleteSnapshot(Error):
    def __init__(self, cause: str, hint: str = "Take it again.") -> None:
        super().__init__(f"the snapshot is incomplete: {cause}. {hint}")


class Origin(NamedTuple):
    process: str = ""
    pid: int = 0
    time_ns: int = 0  # since the Unix epoch


class Fields(NamedTuple):
    names: list[str]  # the first is empty, for an array's element and for a field that is not known
    of_reference: Integers  # into names


class FieldNames:
    """Numbers the names of fields. Those that come after too many others are not known."""

    def __init__(self) -> None:
        self._numbers = {name: n for n, name in enumerate(("", KEEPS_ASSEMBLY, KEEPS_CONTEXT, KEEPS_VALUE))}

    def number(self, name: str) -> int:
        if len(self._numbers) < MAX_FIELD_NAMES:
            return self._numbers.setdefault(name, len(self._numbers))
        return self._numbers.get(name, 0)

    def all(self) -> list[str]:
        return list(self._numbers)


@dataclass
class Snapshot:
    """A heap's objects, references and roots. Objects are numbered from 0."""

    origin: Origin
    type_names: list[str]  # two types may share a name
    types: Integers  # by object, into type_names
    sizes: Integers  # by object
    references: Graph
    root_names: list[str]  # each begins with its kind: "static Cache", "stack"
    root_labels: Integers  # by root, into root_names
    root_objects: Integers  # by root; of an object's several roots, the first is the one shown
    fields: Fields | None = None  # only a live CoreCLR 6 or later tells them
    warnings: Sequence[str] = ()  # why it is not the whole heap
    unreached: Sequence[TypeCount] = ()  # old objects that a reading of memory left out: dead, or moved meanwhile
    assemblies: dict[str, str] = field(default_factory=dict)  # by type name; only a reading of memory tells them
    own_assemblies: dict[str, bool] = field(default_factory=dict)  # whether each is the application's, if that is known

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [Diagnostic(WarningCode.INCOMPLETE_INPUT, text) for text in self.warnings]


class Taken(NamedTuple):
    snapshot: Snapshot
    pause_ns: int
    second_pause_ns: int = 0  # at most; before .NET 10, the end of the session forces another collection


class Root(NamedTuple):
    address: int  # of the object, or of a byte inside it
    name: str


class Addresses:
    """Finds objects by address."""

    def __init__(self, addresses: Integers, sizes: Integers, *, may_repeat: bool = False) -> None:
        """Of several objects at one address, the last is found."""
        if not len(addresses):
            raise IncompleteSnapshot("it holds no objects")
        self._objects = np.argsort(addresses, kind="stable").astype(INDEX)
        self._sorted = addresses[self._objects]
        self._sizes = sizes
        if not may_repeat and (self._sorted[1:] == self._sorted[:-1]).any():
            raise IncompleteSnapshot("it mixes two walks of the heap")

    def at(self, addresses: Integers) -> Integers:
        """The object that starts at each address, or -1."""
        places = last_at_or_before(self._sorted, addresses)
        return np.where(self._sorted[places] == addresses, self._objects[places], -1)

    def between(self, start: int, end: int) -> Integers:
        return self._objects[slice(*np.searchsorted(self._sorted, np.array([start, end], np.uint64)))]

    def around(self, addresses: Integers) -> Integers:
        """The object that holds each address, or -1."""
        places = last_at_or_before(self._sorted, addresses)
        objects, offsets = self._objects[places], addresses - self._sorted[places]  # huge below the first object
        return np.where(offsets < self._sizes[objects].astype(np.uint64), objects, -1)


def checked_sizes(sizes: Integers) -> Integers:
    if sizes.sum(dtype=float) >= MAX_HEAP_BYTES:
        raise FormatError("the snapshot is damaged (its objects are too large)")
    return sizes.astype(np.int64, copy=False)


def number_types(ids: Integers) -> tuple[list[int], Integers]:
    """The distinct type ids, and each object's position among them."""
    distinct, places = numbered(ids)
    return distinct.tolist(), places.astype(INDEX)


def unnamed_type(identity: int) -> str:
    return f"[type {identity:#x}]"


def number_roots(roots: Iterable[Root], addresses: Addresses) -> tuple[list[str], Integers, Integers]:
    """A snapshot's root names, labels and objects. Statics come first, as their names tell the most."""
    ordered = sorted(roots, key=lambda root: not root.name.startswith("static"))
    numbers: dict[str, int] = {}
    labels = np.array([numbers.setdefault(root.name, len(numbers)) for root in ordered], INDEX)
    objects = addresses.around(np.array([root.address for root in ordered], np.uint64))
    # A root may point outside the heap, as a reference to a variable on a stack does.
    return list(numbers), labels[objects >= 0], objects[objects >= 0]


def link(degrees: Integers, targets: Integers) -> Graph:
    """The graph in which each object takes its degree's worth of targets."""
    if len(degrees) + len(targets) > MAX_ITEMS:
        raise Error(f"the heap has more than {MAX_ITEMS:,} objects and references, which is too many to analyse.")
    if degrees.max() > len(targets) or degrees.min() < 0 or degrees.sum() != len(targets):
        raise IncompleteSnapshot(f"its objects have {int(degrees.sum()):,} references, but {len(targets):,} arrived")
    if unknown := np.count_nonzero(targets < 0):
        raise IncompleteSnapshot(f"{unknown:,} references lead to objects that it does not hold")
    return Graph.from_degrees(degrees, targets)


def add_references(snapshot: Snapshot, sources: Integers, targets: Integers, field: int) -> None:
    """For what the runtime keeps alive though no field points at it."""
    if len(sources):
        snapshot.references, places = with_edges(snapshot.references, sources, targets)
        if fields := snapshot.fields:
            snapshot.fields = Fields(fields.names, np.insert(fields.of_reference, places, field))
