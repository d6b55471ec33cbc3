"""Gathers CoreCLR's heap events, and makes a snapshot of them only if none is missing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.formats.nettrace.activity_events import Activity
from dotnet_bpf.formats.nettrace.heap_events import ROWS, HeapEvent, read_batch, read_statics, read_types
from dotnet_bpf.formats.nettrace.reader import TraceEvent
from dotnet_bpf.heap.snapshot import (
    Addresses,
    IncompleteSnapshot,
    Origin,
    Root,
    Snapshot,
    checked_sizes,
    link,
    number_roots,
    number_types,
    unnamed_type,
)

EVENTS = (*HeapEvent, Activity.SUSPEND_BEGIN, Activity.RESTART_END)
_ROOT_KINDS = ("stack", "finalizer queue", "handle", "other")
_PINNING, _WEAK = 1, 2


class HeapDump:
    def __init__(self) -> None:
        self.events = 0
        self._types: dict[int, str] = {}
        self._batches: dict[int, list[tuple[int, NDArray[Any]]]] = {event: [] for event in ROWS}
        self._statics: list[Root] = []
        self._suspensions: list[int] = []
        self._restarts: list[int] = []
        self._walk_ns: int | None = None

    def take(self, event: TraceEvent) -> None:
        self.events += 1
        if event.id in ROWS:
            self._batches[event.id].append(read_batch(event.id, event.payload))
            self._walk_ns = self._walk_ns or event.time_ns
        elif event.id == HeapEvent.TYPES:
            self._types.update(read_types(event.payload))
        elif event.id == HeapEvent.STATICS:
            self._statics += (Root(address, f"static {name}") for address, name in read_statics(event.payload))
        elif event.id == Activity.SUSPEND_BEGIN:
            self._suspensions.append(event.time_ns)
        elif event.id == Activity.RESTART_END:
            self._restarts.append(event.time_ns)

    @property
    def pause_ns(self) -> int | None:
        """How long the world stood still around the walk, or None until it is known to move again."""
        if self._walk_ns is None:
            return None
        start = max((time_ns for time_ns in self._suspensions if time_ns <= self._walk_ns), default=None)
        end = min((time_ns for time_ns in self._restarts if time_ns >= self._walk_ns), default=None)
        return None if start is None or end is None else end - start

    def snapshot(self, origin: Origin, whole_name: Callable[[int, str], str]) -> Snapshot:
        """It can be asked for once, since it frees the events as it goes."""
        addresses, sizes, type_ids, degrees = self._columns(HeapEvent.OBJECTS, "address", "size", "type", "degree")
        sizes = checked_sizes(sizes)
        index = Addresses(addresses, sizes)
        del addresses
        distinct, types = number_types(type_ids)
        del type_ids
        targets = index.at(*self._columns(HeapEvent.REFERENCES, "target"))
        keys, values = map(index.at, self._columns(HeapEvent.DEPENDENTS, "key", "value"))
        alive = (keys >= 0) & (values >= 0)
        references = link(degrees.view(np.int64), targets, (keys[alive], values[alive]))
        roots = number_roots([*self._statics, *self._roots()], index)
        names = [whole_name(key, self._types.get(key, "")) or unnamed_type(key) for key in distinct]
        return Snapshot(origin, names, types, sizes, references, *roots)

    def _roots(self) -> Iterator[Root]:
        columns = (column.tolist() for column in self._columns(HeapEvent.ROOTS, "object", "kind", "flags"))
        for address, kind, flags in zip(*columns, strict=True):
            if address and not flags & _WEAK:
                name = _ROOT_KINDS[min(kind, len(_ROOT_KINDS) - 1)]
                yield Root(address, "pinned handle" if name == "handle" and flags & _PINNING else name)

    def _columns(self, event: HeapEvent, *names: str) -> list[NDArray[Any]]:
        batches = sorted(self._batches.pop(event), key=lambda batch: batch[0])
        if [number for number, _ in batches] != list(range(len(batches))):
            raise IncompleteSnapshot(f"batches of {event.name.lower()} are missing, or belong to a second walk")
        parts = [rows for _, rows in batches] or [np.empty(0, ROWS[event])]
        return [np.concatenate([rows[name] for rows in parts]) for name in names]
