"""The rows that the kernel's walker searches, for each library and ReadyToRun image."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from array import array
from collections.abc import Callable

from dotnet_bpf import cache
from dotnet_bpf.formats.elf.eh_frame.rows import unwind_rows
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.symbols.managed.assemblies import Assembly

ROW_BYTES = 8
TableKey = str

_CACHE_KIND = "unwind-1"
_RULE_METHOD, _RULE_STUB = 6, 7  # as in bpf/unwind/rule.h


def cached_library_rows(key: TableKey) -> bytes | None:
    return cache.load(_CACHE_KIND, key)


def library_rows(elf: Elf, key: TableKey) -> bytes:
    return cache.cached(_CACHE_KIND, key, lambda: _from_zero(unwind_rows(elf)))


def image_rows(assembly: Assembly) -> bytes:
    """A row for each function's start. What lies before and after the functions is the image's thunks."""
    starts, end = assembly.function_starts()
    if not starts:
        return b""
    rows = array("I", (0, _RULE_METHOD)) * len(starts)
    rows[::2] = starts
    return (array("I", (0, _RULE_STUB)) + rows + array("I", (end, _RULE_STUB))).tobytes()


def _from_zero(rows: bytes) -> bytes:
    return bytes(ROW_BYTES) + rows if rows else b""


class UnwindTables:
    """Builds each table once, on a thread, so that neither start-up nor the run loop waits for a large library."""

    def __init__(self) -> None:
        self._jobs: queue.Queue[tuple[TableKey, Callable[[], bytes]] | None] = queue.Queue()
        self._requested: set[TableKey] = set()
        self._built: dict[TableKey, bytes] = {}
        self._news = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._closing = False
        self._worker = threading.Thread(target=self._work, name="unwind tables", daemon=True)
        self._worker.start()

    def request(self, key: TableKey, build: Callable[[], bytes]) -> None:
        if key not in self._requested:
            self._requested.add(key)
            self._jobs.put((key, build))

    def __contains__(self, key: TableKey) -> bool:
        return key in self._requested

    def take(self, key: TableKey) -> bytes | None:
        """The rows, once; None until they are built. They are empty if the file has no usable ones."""
        return self._built.pop(key, None)

    def fileno(self) -> int:
        """It is readable when a table has been built."""
        return self._news

    def take_news(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            return bool(os.eventfd_read(self._news))
        return False

    def wait(self) -> None:
        self._jobs.join()

    def close(self) -> None:
        self._closing = True
        self._jobs.put(None)
        self._worker.join()
        os.close(self._news)

    def _work(self) -> None:
        while (job := self._jobs.get()) and not self._closing:
            key, build = job
            self._built[key] = build()
            os.eventfd_write(self._news, 1)
            self._jobs.task_done()
