"""Which lock a thread waits for, and who holds it.

A thread that blocks on a Monitor or a System.Threading.Lock keeps a record of that in its stack, for debuggers.
"""

from __future__ import annotations

import contextlib

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Stack
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.threads import blocked_at, outer_id
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.coreclr.threads import Blocking
from dotnet_bpf.threads.dump import LockWait
from dotnet_bpf.threads.reader_writer import ReaderWriterLocks, waited_mode

_MAX_RECORD_DEPTH = 1 << 16  # from the stack's top
_ENTERING = ("[Monitor.Enter", "[Monitor.TryEnter", "[Monitor.ReliableEnter", "System.Threading.Lock::TryEnterSlow")


def is_entering_lock(stack: Stack) -> bool:
    return any(frame.name.startswith(_ENTERING) for frame in stack) or waited_mode(stack) is not None


class Locks:
    """A reader of lock waits. It knows the threads that there are when it is made."""

    def __init__(self, process: Process, clr: ClrRuntime) -> None:
        self._pid = process.pid
        self._clr = clr
        self._heap = heap = clr.heap()
        self._tids = process.threads_by_own_id()
        self._threads = {self._tids[each.os_id]: each for each in clr.threads.read() or () if each.os_id in self._tids}
        by_managed_id = {thread.managed_id: tid for tid, thread in self._threads.items()}
        self._reader_writer = ReaderWriterLocks(
            process.pid, heap, by_managed_id, lambda tid: clr.threads.statics(self._threads[tid], heap)
        )

    def wait_of(self, tid: int, stack: Stack) -> LockWait | None:
        """None if the thread waits for no lock, or that cannot be read just now."""
        stop = blocked_at(self._pid, tid) if tid in self._threads else None
        if stop is None:
            return None
        with contextlib.suppress(FormatError):
            if mode := waited_mode(stack):
                return self._reader_writer.wait_of(tid, stop.sp, mode)
            record = self._clr.threads.blocking(self._threads[tid])
            if record and 0 < record.address - stop.sp < _MAX_RECORD_DEPTH:
                return self._described(record)
            if constructor := self._clr.threads.awaited_constructor(self._threads[tid]):
                lock, holder, method_table = constructor
                holders = tuple(tid for tid, thread in self._threads.items() if thread.address == holder)
                if holders and (name := self._heap.type(method_table).full_name):  # the JIT has such locks too
                    return LockWait(lock, f"the static constructor of {name}", holders)
        return None

    def forget(self) -> None:
        """What is read after this is read anew."""
        self._reader_writer.forget_readers()

    def _described(self, record: Blocking) -> LockWait:
        if record.sync_block:
            address, holder = self._clr.sync_blocks.describe(record.sync_block)
            locked = self._heap.object(address)
        else:
            locked = self._heap.object(record.lock)
            holder = locked.number("_owningThreadId") or None
        tid = holder and (self._tids.get(holder) or outer_id(self._pid, holder))
        is_abandoned = holder is not None and not tid
        holders = (tid,) if tid else ()
        return LockWait(record.sync_block or record.lock, locked.type.full_name, holders, is_abandoned, record.endless)
