"""The full names of a program's threads. The kernel keeps only 15 bytes of each."""

from __future__ import annotations

from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.threads import innermost_id
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.coreclr.threads import MAX_THREADS

_LOOK_SECONDS = 0.1
UNNAMED = "[unnamed]"
_POOL_NAMES = (".NET TP ", ".NET ThreadPool")  # each of the pool's own threads has such a managed name


class ThreadNames:
    """The names that the runtime's threads have had. One thread calls `poll`, and any may call `full_name`."""

    def __init__(self, process: Process, clr: ClrRuntime | None = None) -> None:
        self._process = process
        self._threads = clr.threads if clr else None
        self._pace = Pace(_LOOK_SECONDS)
        self._names: dict[int, tuple[str, ...]] = {}  # by the id that the thread sees itself, the latest first
        self._inner_ids: dict[int, int] = {}
        self._unnamed: set[int] = set()
        self._is_readable = False  # at the last attempt

    def poll(self) -> None:
        """A name can be read only while its thread lives."""
        self._pace.run(self.read)

    def catch_up(self, *, has_ended: bool) -> None:
        """Call it before samples are named. The last threads of a program that has ended may never have been read."""
        if has_ended:
            self._is_readable = False
        else:
            self.read()

    def read(self) -> None:
        threads = self._threads.read() if self._threads else None
        self._is_readable = bool(threads)
        if not threads:
            return
        if len(self._names) + len(self._inner_ids) + len(self._unnamed) > MAX_THREADS:
            self._names, self._inner_ids, self._unnamed = {}, {}, set()
        for thread in threads:
            known = self._names.get(thread.os_id, ())
            if thread.name and known[:1] != (thread.name,):
                self._names[thread.os_id] = (thread.name, *known[:3])
        if self._process.ns_pid != self._process.pid:
            for tid in set(self._process.threads()) - self._inner_ids.keys():
                self._inner_ids[tid] = innermost_id(self._process.pid, tid)
        self._unnamed |= {thread.os_id for thread in threads if not thread.name}

    def full_name(self, tid: int, kernel_name: str) -> str:
        """The managed name that the kernel's was cut from. The main thread's kernel name is always the program's.

        The thread must have started before the last `read`.
        """
        inner_id = self._inner_ids.get(tid, tid)
        start = "" if inner_id == self._process.ns_pid else kernel_name.rstrip("\N{REPLACEMENT CHARACTER}")
        # A new thread gets the kernel name of the one that started it. The pool's own live long enough to be read.
        is_known = self._is_readable or inner_id in self._unnamed
        if is_known and inner_id not in self._names and kernel_name.startswith(_POOL_NAMES):
            return UNNAMED
        return next((name for name in self._names.get(inner_id, ()) if name.startswith(start)), kernel_name)
