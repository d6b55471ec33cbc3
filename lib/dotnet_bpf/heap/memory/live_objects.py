"""A snapshot from memory: the objects that the roots lead to."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.type_name import readable_field, readable_type
from dotnet_bpf.heap.capture.coreclr.load_contexts import (
    LOADER_ALLOCATOR,
    Handle,
    native_allocators,
    static_arrays,
    unloading_contexts,
)
from dotnet_bpf.heap.graph import INDEX, Graph, Integers, Words, positions, with_edges
from dotnet_bpf.heap.memory.method_tables import FREE
from dotnet_bpf.heap.memory.object_graph import ObjectGraph
from dotnet_bpf.heap.memory.reader import HeapReader
from dotnet_bpf.heap.memory.references import ReferenceFinder
from dotnet_bpf.heap.memory.roots import Handles, RootReader
from dotnet_bpf.heap.memory.walk import address_like
from dotnet_bpf.heap.rows import TypeCount
from dotnet_bpf.heap.searches import reachable
from dotnet_bpf.heap.snapshot import (
    KEEPS_ASSEMBLY,
    KEEPS_CONTEXT,
    KEEPS_VALUE,
    FieldNames,
    Fields,
    Origin,
    Snapshot,
    add_references,
)
from dotnet_bpf.model import Unit
from dotnet_bpf.model.units import amount, counted
from dotnet_bpf.process.memory import reading_pages_once
from dotnet_bpf.runtime.coreclr.gc.handles import HandleKind
from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.coreclr.statics import reference_statics
from dotnet_bpf.runtime.coreclr.types import ClrType

STALE_STACK = "stack, perhaps stale"
_ROUNDS = 4  # of adding what was promoted during the reading


class _Edges(NamedTuple):
    """References that the runtime keeps, though no field holds them."""

    sources: Integers
    targets: Integers
    field: str


def read_live_objects(reader: HeapReader, origin: Origin, *, with_names: bool = True) -> Snapshot:
    """Without names, it lacks those of the fields and the statics, which take the longest. Raises FormatError."""
    finder = ReferenceFinder(reader.tables)
    statics = reference_statics(reader.clr, reader.tables.heap) if with_names else {}

    def read() -> _Marking:
        return _Marking(
            reader, ObjectGraph(reader, finder, RootReader(reader.image, reader.clr, list(statics))), statics
        )

    return reader.undisturbed(read).snapshot(origin, finder if with_names else None)


class _Marking:
    """A search from the exact roots, and then from the words on the stacks, of which some are left from old calls."""

    def __init__(self, reader: HeapReader, graph: ObjectGraph, statics: Mapping[int, tuple[ClrType, str]]) -> None:
        self._reader = reader
        self._graph = graph
        self._statics = statics
        self._handles = Handles.of(graph.roots.handle_blocks)
        for rounds_left in reversed(range(_ROUNDS)):
            self._missed_roots = np.empty(0, np.uint64)
            self._roots, self._implicit = self._exact_roots()
            self._is_live = self._reach(np.zeros(len(graph.degrees), bool))
            sources = np.searchsorted(np.cumsum(graph.degrees), graph.dangling_edges, "right")
            self._dangling = int(np.count_nonzero(self._is_live[sources])) + len(self._missed_roots)
            if not (rounds_left and self._dangling and graph.add_missing(self._is_live[sources], self._missed_roots)):
                break
        if len(on_stacks := self._only_on_stacks()):
            self._roots.append((STALE_STACK, on_stacks))
            self._is_live = self._reach(self._is_live)

    def snapshot(self, origin: Origin, finder: ReferenceFinder | None) -> Snapshot:
        graph, tables, is_live = self._graph, self._reader.tables, self._is_live
        graph.forget_addresses()
        numbers = np.cumsum(is_live, dtype=INDEX) - INDEX(1)
        kept = np.repeat(is_live, graph.degrees) & (graph.targets >= 0)
        ends = np.insert(np.cumsum(kept, dtype=INDEX), 0, 0)[np.cumsum(graph.degrees, dtype=INDEX)]
        references = Graph(np.insert(ends[is_live], 0, 0), numbers[graph.targets[kept]])
        used = np.flatnonzero(np.bincount(graph.types[is_live]))
        names, fields, assemblies = FieldNames(), None, {}
        with reading_pages_once():
            type_names, unreached = list(map(tables.name, used.tolist())), self._unreached()
            if finder:
                of_reference = finder.fields(used.tolist(), names)[graph.slots[kept]]
                fields = Fields(names.all(), of_reference)
                assemblies = dict(self._assemblies(used.tolist(), type_names))
        types = positions(used, len(tables.addresses))[graph.types[is_live]]
        labels = np.repeat(np.arange(len(self._roots), dtype=INDEX), [len(objects) for _, objects in self._roots])
        roots = [name for name, _ in self._roots], labels, numbers[np.concatenate([it for _, it in self._roots])]
        snapshot = Snapshot(origin, type_names, types, graph.sizes[is_live], references, *roots, fields)
        snapshot.assemblies = assemblies
        for sources, targets, field in self._implicit:
            add_references(
                snapshot, numbers[sources[is_live[sources]]], numbers[targets[is_live[sources]]], names.number(field)
            )
        snapshot.unreached, snapshot.warnings = unreached, self._warnings(unreached)
        return snapshot

    def _exact_roots(self) -> tuple[list[tuple[str, Integers]], list[_Edges]]:
        graph, handles, words = self._graph, self._handles, self._graph.roots
        held = graph.at(handles.objects)
        is_root, is_pinning = handles.is_strong & (held >= 0), handles.is_pinning
        self._note_missed(handles.objects[handles.is_strong & (held < 0)])
        is_pair = (handles.kinds == HandleKind.DEPENDENT) & (held >= 0) & (handles.values != 0)
        values = graph.at(handles.values[is_pair])
        implicit = [_Edges(held[is_pair][values >= 0], values[values >= 0], KEEPS_VALUE)]
        kept_arrays: list[int] = []
        if allocators := self._allocators(held):
            strong = self._listed(is_root & ~is_pinning, held)
            unloading = list(unloading_contexts(self._reader.tables.heap, strong, allocators))
            kept = {each.object for each in allocators} & {each.object for each in strong}
            kept_arrays = static_arrays(Graph.from_degrees(graph.degrees, graph.targets), kept)
            is_root &= ~np.isin(handles.addresses, np.array([each.handle.address for each in unloading], np.uint64))
            pairs = np.array([(each.allocator, each.handle.object) for each in unloading], INDEX).reshape(-1, 2)
            implicit += [_Edges(pairs[:, 0], pairs[:, 1], KEEPS_CONTEXT), self._to_allocators(allocators)]
        frozen = (graph.between(it.start, it.end) for it in graph.regions if it.is_frozen)
        return [
            *self._static_roots(np.append(held[is_root], np.array(kept_arrays, INDEX))),
            ("thread static", self._found(words.thread_statics)),
            ("handle", held[is_root & ~is_pinning]),
            ("pinned handle", held[is_root & is_pinning]),
            ("finalizer queue", self._found(words.finalizable)),
            ("frozen by the runtime", np.concatenate([np.empty(0, INDEX), *frozen])),
        ], implicit

    def _static_roots(self, rooted_arrays: Integers) -> Iterator[tuple[str, Integers]]:
        """A static is no root if its assembly will be unloaded once nothing uses its types."""
        values = np.frombuffer(self._graph.roots.statics, np.uint64)
        holders, objects = self._graph.around(np.array(list(self._statics), np.uint64)), self._graph.at(values)
        fields = list(self._statics.values())
        with reading_pages_once():
            for place in np.flatnonzero(np.isin(holders, rooted_arrays) & (objects >= 0)).tolist():
                owner, name = fields[place]
                yield f"static {readable_type(owner.full_name)}.{readable_field(name)}", objects[place : place + 1]

    def _found(self, data: bytes) -> Integers:
        addresses = np.frombuffer(data, np.uint64)
        objects = self._graph.at(addresses)
        self._note_missed(addresses[(objects < 0) & (addresses != 0)])
        return objects[objects >= 0]

    def _note_missed(self, addresses: Words) -> None:
        self._missed_roots = np.append(self._missed_roots, addresses)

    def _allocators(self, held: Integers) -> list[Handle]:
        weak, tables = self._handles.is_weak & (held >= 0), self._reader.tables
        wanted = self._reader.clr.find_type(CORE_LIBRARY, LOADER_ALLOCATOR)
        if not wanted or wanted.method_table not in tables.addresses:
            return []
        return self._listed(weak & (self._graph.types[held] == tables.addresses.index(wanted.method_table)), held)

    def _listed(self, chosen: NDArray[np.bool_], held: Integers) -> list[Handle]:
        columns = self._handles.addresses[chosen], held[chosen], self._graph.types[held[chosen]]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [Handle(address, number, self._reader.tables.addresses[kind]) for address, number, kind in rows]

    def _to_allocators(self, allocators: Sequence[Handle]) -> _Edges:
        """An object keeps its type's assembly loaded. That type's module points at the runtime's LoaderAllocator."""
        tables, clr = self._reader.tables, self._reader.clr
        by_native = native_allocators(tables.heap, allocators)

        @functools.cache
        def allocator_of(module: int) -> int:
            return by_native.get(clr.memory.follow(module, clr.layout.module.to_loader_allocator), -1)

        by_type = np.full(len(tables.addresses), -1, INDEX)
        with reading_pages_once():
            for number in range(FREE + 1, len(by_type)):
                with contextlib.suppress(FormatError):
                    by_type[number] = allocator_of(tables.type(number).loader_module)
        sources = np.flatnonzero(by_type[self._graph.types] >= 0)
        return _Edges(sources, by_type[self._graph.types[sources]], KEEPS_ASSEMBLY)

    def _only_on_stacks(self) -> Integers:
        """A word may point into an object, as a span does. That counts only where it cannot revive a structure."""
        graph, words = self._graph, np.frombuffer(self._graph.roots.stacks, np.uint64)
        words = np.unique(words[address_like(words)])
        exact, inside = graph.at(words), graph.around(words)
        found = np.unique(np.concatenate([exact[exact >= 0], inside[(inside >= 0) & (graph.degrees[inside] == 0)]]))
        return np.compress(~self._is_live[found], found)

    def _reach(self, known: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """In the graph that is searched, node 0 leads to the roots, and so takes the dangling references too."""
        graph, roots = self._graph, np.concatenate([objects for _, objects in self._roots])
        whole = Graph.from_degrees(
            np.insert(graph.degrees, 0, len(roots)), np.concatenate([roots, graph.targets], dtype=INDEX)
        )
        whole.targets[:] += 1
        for sources, targets, _ in self._implicit:
            whole = with_edges(whole, sources + 1, targets + 1)[0]
        return reachable(whole, np.insert(known, 0, False))[1:]

    def _assemblies(self, types: Sequence[int], names: Sequence[str]) -> Iterator[tuple[str, str]]:
        module_at = functools.cache(self._reader.clr.loader.module)
        for number, name in zip(types, names, strict=True):
            with contextlib.suppress(FormatError):
                if module := module_at(self._reader.tables.type(number).module):
                    yield name, module.name

    def _unreached(self) -> list[TypeCount]:
        graph, missed = self._graph, self._graph.is_old & ~self._is_live
        counts, sizes = np.bincount(graph.types[missed]), np.bincount(graph.types[missed], graph.sizes[missed])
        rows = (
            TypeCount(self._reader.tables.name(n), int(counts[n]), int(sizes[n]))
            for n in np.flatnonzero(counts).tolist()
        )
        return sorted(rows, key=lambda row: (-row.bytes, row.name))

    def _warnings(self, unreached: Sequence[TypeCount]) -> list[str]:
        """One lost reference can hide a whole structure, which is then among the old objects that were not reached."""
        causes = [f"{counted(self._dangling, 'reference')} led to no object"] if self._dangling else []
        causes += ["a full collection ran meanwhile"] if self._reader.saw_sweep else []
        if not (causes and unreached):
            return []
        size = amount(sum(row.bytes for row in unreached), Unit.BYTES)
        return [
            f"the heap changed while it was read ({' and '.join(causes)}), so some of the {size} of old objects that "
            "were not reached may be alive. Take it again, or give --pause."
        ]
