"""The rows that the kernel's walker searches, for each library and ReadyToRun image."""

from __future__ import annotations

import os
import threading
from array import array
from collections.abc import Callable

from dotnet_bpf import cache
from dotnet_bpf.abi.unwind import UNWIND_ROW, RuleKind
from dotnet_bpf.background import Worker
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.unwind.rows import TableKey

# It gives None if its process has been freed meanwhile, and another process's builder has to serve.
Builder = Callable[[], bytes | None]

_CACHE_KIND = "unwind-3"


def cached_library_rows(key: TableKey) -> bytes | None:
    return cache.load(_CACHE_KIND, key)


def library_rows(elf: Elf, key: TableKey) -> bytes:
    from dotnet_bpf.formats.elf.eh_frame.rows import unwind_rows

    return cache.cached(_CACHE_KIND, key, lambda: _from_zero(unwind_rows(elf)))


def image_rows(assembly: Assembly) -> bytes:
    """A row for each function's start. What lies before and after the functions is the image's thunks."""
    starts, end = assembly.function_starts()
    if not starts:
        return b""
    rows = array("I", (0, RuleKind.METHOD)) * len(starts)
    rows[::2] = starts
    return (array("I", (0, RuleKind.STUB)) + rows + array("I", (end, RuleKind.STUB))).tobytes()


def _from_zero(rows: bytes) -> bytes:
    return bytes(UNWIND_ROW.size) + rows if rows else b""


class TableBuilder:
    """A thread that builds each table once, so that neither start-up nor the run loop waits for a large library."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._pending: dict[TableKey, list[Builder]] = {}
        self._done: set[TableKey] = set()
        self._built: dict[TableKey, bytes] = {}
        self._news = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._closing = False
        self._worker = Worker("unwind tables", self._work)
        self.check = self._worker.check
        self._worker.start()

    def request(self, key: TableKey, build: Builder) -> None:
        with self._changed:
            if key not in self._done:
                self._pending.setdefault(key, []).append(build)
                self._changed.notify_all()

    def __contains__(self, key: TableKey) -> bool:
        return key in self._done or key in self._pending

    def forget(self, key: TableKey) -> None:
        """The next request builds it again."""
        with self._changed:
            self._done.discard(key)

    def take_built(self) -> dict[TableKey, bytes]:
        """The tables built since the last call. A table is empty if its file has no usable rows."""
        with self._changed:
            built, self._built = self._built, {}
            if built:
                os.eventfd_read(self._news)
        return built

    def fileno(self) -> int:
        """It is readable while a built table has not been taken."""
        return self._news

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._pending or self._closing)

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._worker.join()
        os.close(self._news)

    def _work(self) -> None:
        try:
            while job := self._next_job():
                key, build = job
                self._finish(key, build())
                del job, build  # or the wait for the next would keep all of its process's symbols
        finally:
            with self._changed:  # nobody must be left waiting
                self._closing = True
                self._changed.notify_all()

    def _next_job(self) -> tuple[TableKey, Builder] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._pending or self._closing)
            return None if self._closing else next((key, builders[0]) for key, builders in self._pending.items())

    def _finish(self, key: TableKey, rows: bytes | None) -> None:
        with self._changed:
            del self._pending[key][0]
            if rows is not None:
                self._done.add(key)
                self._built[key] = rows
                os.eventfd_write(self._news, 1)
            if rows is not None or not self._pending[key]:
                del self._pending[key]
            self._changed.notify_all()
