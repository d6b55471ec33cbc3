"""What grew between two looks at a process's memory. Garbage that awaits a collection is no growth."""

from __future__ import annotations

import contextlib
import math
import operator
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dotnet_bpf.errors import FormatError
from dotnet_bpf.heap.analysis import Analysis
from dotnet_bpf.heap.memory.live_objects import read_live_objects
from dotnet_bpf.heap.memory.reader import HeapReader
from dotnet_bpf.heap.resident.accounts import by_name, take_accounts
from dotnet_bpf.heap.resident.results import Accounts, Growth, Parts
from dotnet_bpf.heap.rows import Change, TypeCount
from dotnet_bpf.heap.snapshot import Origin, Snapshot
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.process.inspectable import Inspectable
from dotnet_bpf.process.limits.own_memory import has_room_for
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime

_BYTES_FOR_EACH_OBJECT = 100  # that a search from the roots takes in our own memory


class Look(NamedTuple):
    accounts: Accounts
    snapshot: Snapshot | None  # of the live objects


def look(image: Inspectable, clr: ClrRuntime | None, *, most_objects: float = math.inf, is_last: bool = False) -> Look:
    """The accounts, and the live objects too unless they are too many for the caller or for our own memory."""
    reader = None  # shared, since learning the types takes as long as reading a small heap
    with contextlib.suppress(FormatError):
        reader = HeapReader(image, clr) if clr and clr.gc.is_readable else None
    accounts = take_accounts(image, clr, reader)
    objects = sum(row.count for row in accounts.types)
    if not (reader and accounts.gc):
        return Look(accounts, None)
    reason = f"{objects:,} objects are too many to search"
    with contextlib.suppress(MemoryError):
        try:
            if objects <= most_objects and has_room_for(objects * _BYTES_FOR_EACH_OBJECT):
                accounts = accounts._replace(live_time=time.monotonic())
                snapshot = read_live_objects(reader, Origin(), with_names=is_last)
                accounts.diagnostics.extend(snapshot.diagnostics)
                return Look(accounts._replace(live=_live_types(snapshot)), snapshot if is_last else None)
        except FormatError as error:
            reason = str(error)
    message = f"dead objects could not be told from live ones, so no type is said to have grown: {reason}"
    accounts.diagnostics.append(Diagnostic(WarningCode.MEMORY_UNKNOWN, message))
    return Look(accounts, None)


def growth_between(before: Accounts, after: Look, paths: int) -> Growth:
    """The first `paths` types get the path that holds the most of their bytes."""
    now = after.accounts
    parts = Parts(*map(operator.sub, now.parts, before.parts))
    types, live = [], None
    if before.live is not None and now.live is not None and after.snapshot:
        types = _with_paths(_changes(before.live, now.live), after.snapshot, paths)
        live = sum(row.bytes_change for row in types)
    assemblies, threads = now.assemblies - before.assemblies, now.threads - before.threads
    return Growth(now.time - before.time, parts, types, live, assemblies, threads, now.live_time - before.live_time)


def _live_types(snapshot: Snapshot) -> list[TypeCount]:
    counts, sizes = np.bincount(snapshot.types).tolist(), np.bincount(snapshot.types, snapshot.sizes).tolist()
    return by_name(map(TypeCount, snapshot.type_names, counts, map(int, sizes)))


def _changes(before: Sequence[TypeCount], after: Sequence[TypeCount]) -> list[Change]:
    old, new, none = {row.name: row for row in before}, {row.name: row for row in after}, TypeCount("", 0, 0)
    pairs = ((name, old.get(name, none), new.get(name, none)) for name in old | new)
    rows = (Change(name, b.count, b.bytes, b.count - a.count, b.bytes - a.bytes, ()) for name, a, b in pairs if a != b)
    return sorted(rows, key=lambda row: (-row.bytes_change, row.name))


def _with_paths(rows: list[Change], snapshot: Snapshot, count: int) -> list[Change]:
    grown = [row for row in rows[:count] if row.bytes_change > 0]
    holders = Analysis(snapshot).holders(row.name for row in grown) if grown else {}
    main = (holders[row.name][0] for row in grown)
    found = (
        replace(row, root_path=it.root_path, root_fields=it.root_fields) for row, it in zip(grown, main, strict=True)
    )
    return [*found, *rows[len(grown) :]]
