"""The threads that CoreCLR knows, and the records that they keep of their waits."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.runtime.coreclr.globals import Globals
from dotnet_bpf.runtime.coreclr.objects import ClrHeap, ClrObject

MAX_THREADS = 1 << 17
MAX_NAME_LENGTH = 1024

_THREADS_TRIED = 8
_MANAGED_THREAD = "System.Threading.Thread"
_NO_TIMEOUT = -1
_MAX_OS_ID = 1 << 22


class ClrThread(NamedTuple):
    """A thread that has run managed code, and has not exited."""

    address: int
    os_id: int  # in the process's own PID namespace
    managed_id: int
    name: str  # empty if it has none, or a GC was moving it


class Blocking(NamedTuple):
    """A thread's record of its wait for a lock. It lies in that thread's stack."""

    address: int
    sync_block: int  # of a Monitor, or else 0
    lock: int  # a System.Threading.Lock, or else 0
    endless: bool


class ClrThreads:
    """A reader of the runtime's ThreadStore."""

    def __init__(self, heap: ClrHeap, variables: Globals) -> None:
        self._heap = heap
        self._memory = heap.memory
        self._layout = heap.layout
        self._globals = variables
        self._store = self._link_inset = 0

    def read(self) -> list[ClrThread] | None:
        """The threads, or None if they cannot be found. If one exits meanwhile, those after it may be missing."""
        if not (threads := self.addresses()):
            return None
        memory, shape = self._memory, self._layout.thread
        rows = memory.members_of_each(threads, shape.managed_id, shape.os_id, shape.handle)
        managed = self._heap.objects(memory.pointers([handle for _, _, handle in rows]))
        return [
            ClrThread(address, os_id, managed_id, _name_of(each) if each else "")
            for address, (managed_id, os_id, _), each in zip(threads, rows, managed, strict=True)
            if 0 < os_id <= _MAX_OS_ID
        ]

    def addresses(self) -> list[int]:
        """Those of all the runtime's Threads, of which some may have exited. It is empty if they cannot be found."""
        store = self.store()
        return list(self._threads(self._link_inset, store))

    def store(self) -> int:
        """The address of the ThreadStore, or 0 if it cannot be found yet."""
        with contextlib.suppress(FormatError):
            if not self._store:
                # A link points at the next thread's link, or from .NET 11 on at that thread.
                insets = (self._layout.thread.link.offset, *(() if self._layout.has_table else (0,)))
                found = (each for each in product(insets, self._globals.first_values()) if self._is_store(*each))
                self._link_inset, self._store = next(found, (0, 0))
        return self._store

    def lock_waits(self, threads: Sequence[int]) -> set[tuple[int, int]]:
        """The waits of these Threads just now: the id that each sees itself, and what stands for its lock."""
        return self.waits_at(self.wait_slots(threads))

    def wait_slots(self, threads: Sequence[int]) -> dict[int, int]:
        """Where each Thread points to the record of its wait, by its id. That place lasts as long as the thread."""
        thread, local = self._layout.thread, self._layout.thread_local_data
        rows = self._memory.members_of_each(threads, thread.os_id, thread.local_data or thread.handle)
        living = [(at, os_id, data) for at, (os_id, data) in zip(threads, rows, strict=True) if 0 < os_id <= _MAX_OS_ID]
        if thread.blocking_info:
            return {os_id: at + thread.blocking_info.offset for at, os_id, _ in living}
        return {os_id: data + local.blocking_info.offset for _, os_id, data in living if data}

    def waits_at(self, slots: Mapping[int, int]) -> set[tuple[int, int]]:
        memory, shape = self._memory, self._layout.blocking_info
        if not any(pointers := memory.pointers(list(slots.values()))):
            return set()
        records = {os_id: record for os_id, record in zip(slots, pointers, strict=True) if record}
        waits = zip(records, memory.members_of_each(list(records.values()), shape.lock, shape.kind), strict=True)
        return {(it, lock) for it, (lock, kind) in waits if lock and kind in (shape.monitor_kind, shape.lock_kind)}

    def awaited_constructor(self, thread: ClrThread) -> tuple[int, int, int] | None:
        """If it waits for a static constructor: that one's lock, the Thread that runs it, and its type."""
        if lock := self._memory.member(thread.address, self._layout.thread.blocking_lock):
            holder, method_table = self._memory.members(lock, *self._layout.deadlock_aware_lock)
            return lock, holder, method_table
        return None

    def blocking(self, thread: ClrThread) -> Blocking | None:
        """The thread's wait for a lock, if any. A wait for a pulse has no holder, and is none. Raises FormatError."""
        memory, shape, direct = self._memory, self._layout.blocking_info, self._layout.thread.blocking_info
        if direct:
            record = memory.member(thread.address, direct)
        else:
            record = memory.member(self._local_data(thread), self._layout.thread_local_data.blocking_info)
        if not record:
            return None
        lock, kind, timeout = memory.members(record, shape.lock, shape.kind, shape.timeout)
        if kind == shape.monitor_kind:
            return Blocking(record, lock, 0, timeout == _NO_TIMEOUT)
        return Blocking(record, 0, memory.pointer(lock), timeout == _NO_TIMEOUT) if kind == shape.lock_kind else None

    def statics(self, thread: ClrThread, heap: ClrHeap) -> list[ClrObject]:
        """The objects that its thread statics hold: on .NET 8, those of the core library. Raises FormatError."""
        if steps := self._layout.thread.to_statics:
            arrays = [self._memory.follow(thread.address, steps)]
        else:
            outer = self._memory.member(self._local_data(thread), self._layout.thread_local_data.statics)
            arrays = _elements(heap.object(outer))
        return heap.objects([each for array in heap.objects(arrays) for each in _elements(array)])

    def stacks(self, threads: Sequence[ClrThread]) -> list[range]:
        """The addresses that each may use for its stack."""
        shape, addresses = self._layout.thread, [thread.address for thread in threads]
        return [
            range(*bounds) for bounds in self._memory.members_of_each(addresses, shape.stack_limit, shape.stack_top)
        ]

    def static_slots(self, threads: Sequence[ClrThread]) -> list[int]:
        """The words that hold the arrays of their thread statics. Up to .NET 8, handles do that."""
        slots = []
        for thread in threads if self._layout.thread.local_data else ():
            with contextlib.suppress(FormatError):
                slots.append(self._local_data(thread) + self._layout.thread_local_data.statics.offset)
        return slots

    def _local_data(self, thread: ClrThread) -> int:
        assert self._layout.thread.local_data
        data = self._memory.member(thread.address, self._layout.thread.local_data)
        if self._memory.member(data, self._layout.thread_local_data.thread) != thread.address:
            raise FormatError("a thread's local data is not where it should be")
        return data

    def _is_store(self, inset: int, store: int) -> bool:
        """Whether this is the ThreadStore, whose slot moves between patches. Its threads have ids and GC handles."""
        shape, threads = self._layout.thread, list(islice(self._threads(inset, store), _THREADS_TRIED))
        rows = self._memory.members_of_each(threads, shape.os_id, shape.handle)
        ids = [os_id for os_id, _ in rows if 0 < os_id <= _MAX_OS_ID]
        if len(set(ids)) < max(2, len(ids)):  # the finalizer's thread is always there
            return False
        if not all(self._memory.read_some(handle, 1) for _, handle in rows):
            return False
        managed = self._heap.objects(self._memory.pointers([handle for _, handle in rows]))
        return all(each.type.name == _MANAGED_THREAD for each in managed if each)

    def _threads(self, inset: int, store: int) -> Iterator[int]:
        seen: set[int] = set()
        link = store and self._memory.word(store + self._layout.thread_store.first_link.offset)
        while link and link not in seen and len(seen) < MAX_THREADS:
            seen.add(link)
            yield link - inset
            link = self._memory.word(link - inset + self._layout.thread.link.offset)


def _name_of(thread: ClrObject) -> str:
    with contextlib.suppress(FormatError):
        return name.string(MAX_NAME_LENGTH) if (name := thread.expect(_MANAGED_THREAD).field("_name")) else ""
    return ""


def _elements(array: ClrObject) -> list[int]:
    return list(filter(None, array.references())) if array.type.name == "System.Object[]" else []
