"""What is mapped where in a process, remembered past its exit."""

from __future__ import annotations

import bisect
import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from dotnet_bpf.formats.source import HeldDescriptor
from dotnet_bpf.model import Diagnostic, Diagnostics, Mapping
from dotnet_bpf.process.system_calls import sealed_file
from dotnet_bpf.symbols.native import vdso

if TYPE_CHECKING:
    from dotnet_bpf.process.live import Process

_MAX_REPLACED = 4096
MAX_UNMAPPED_FILES = 256  # that are kept open, for the stacks that have yet to be symbolized


class AddressSpace(Protocol):
    """The mappings of one process, live or recorded, and the files behind them."""

    changes: int  # it rises whenever the code's mappings may have changed

    def mappings(self) -> Sequence[Mapping]:
        """Sorted by address, with no overlap."""

    def mapping_at(self, address: int, time_ns: int = 0) -> Mapping | None:
        """What is mapped there; or what was at that time, if another file has since taken its place."""

    def open(self, mapping: Mapping) -> int | None:
        """A descriptor of the very file that is mapped. The space keeps and closes it."""

    def open_file(self, path: str) -> int | None:
        """A descriptor of a file as the process sees it. The caller closes it."""

    def warn(self, diagnostic: Diagnostic) -> None: ...


class LiveSpace:
    """The address space of a running process. Code stays known after it is unmapped, until another takes its place."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.diagnostics = Diagnostics()
        self._rows: list[Mapping] = []  # replaced whole on each change, since other threads read it
        self._replaced: list[tuple[int, Mapping]] = []  # when another file took its place, and what was there
        self._files: dict[tuple[int, int, str], HeldDescriptor | None] = {}
        self._most_files = MAX_UNMAPPED_FILES  # with more, some of them may have to go
        self._opening = threading.Lock()
        self._changing = threading.Lock()
        self._borrowing, self._borrowers = threading.Condition(), 0
        self._closed = False
        self.changes = 0
        self.refresh()

    def mappings(self) -> Sequence[Mapping]:
        return self._rows

    def mapping_at(self, address: int, time_ns: int = 0) -> Mapping | None:
        for until_ns, mapping in self._replaced if time_ns else ():
            if time_ns < until_ns and mapping.start <= address < mapping.end:
                return mapping
        rows = self._rows
        index = bisect.bisect_left(rows, (address + 1,)) - 1
        return rows[index] if index >= 0 and address < rows[index].end else None

    def refresh(self) -> None:
        """Reads the maps again. After the exit they are empty, and what is known stays."""
        mapped = self.process.maps()
        if not mapped:
            return
        rows = list(mapped)
        with self._changing:
            for old in self._rows:
                if old.executable and not rows[_overlapping(rows, old)]:
                    bisect.insort(rows, old)
            self._rows = rows
            self.changes += 1
        for mapping in mapped:
            self._hold_code(mapping)
        self._release_unmapped(set(map(_file_key, mapped)))

    def add(self, mapping: Mapping, time_ns: int) -> None:
        """Takes in a mapping that the kernel announced."""
        with self._changing:
            rows = list(self._rows)
            span = _overlapping(rows, mapping)
            pieces = [mapping]
            for old in rows[span]:
                if old.executable and old.file_backed and _file_key(old) != _file_key(mapping):
                    self._replaced = [*self._replaced[-_MAX_REPLACED:], (time_ns, old)]
                if old.start < mapping.start:
                    pieces.insert(0, old._replace(end=mapping.start))
                if old.end > mapping.end:
                    pieces.append(old._replace(start=mapping.end, offset=old.file_offset(mapping.end)))
            rows[span] = pieces
            self._rows = rows
            self.changes += 1
        self._hold_code(mapping)
        if len(self._files) > self._most_files:
            self.refresh()

    def open(self, mapping: Mapping) -> int | None:
        key = _file_key(mapping)
        with self._opening:
            if key not in self._files:
                opened = self._open_anew(mapping)
                self._files[key] = None if opened is None else HeldDescriptor(opened, partial(self.open, mapping))
            return self._files[key]

    def open_file(self, path: str) -> int | None:
        return self.process.open_file(path)

    def warn(self, diagnostic: Diagnostic) -> None:
        self.diagnostics.add(diagnostic)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[bool]:
        """Keeps the descriptors open for a thread that may outlast the space. Yields False if they are closed."""
        with self._borrowing:
            self._borrowers, is_open = self._borrowers + 1, not self._closed
        try:
            yield is_open
        finally:
            with self._borrowing:
                self._borrowers -= 1
                self._borrowing.notify_all()

    def close(self) -> None:
        with self._borrowing:
            self._closed = True
            self._borrowing.wait_for(lambda: not self._borrowers)
        with self._opening:
            for descriptor in self._files.values():
                if descriptor is not None:
                    os.close(descriptor)
            self._files.clear()

    def _open_anew(self, mapping: Mapping) -> int | None:
        if mapping.path == vdso.VDSO_PATH:
            return sealed_file("vdso", vdso.vdso_image())
        return self.process.open_mapped(mapping) if mapping.file_backed else None

    def _release_unmapped(self, mapped: set[tuple[int, int, str]]) -> None:
        """Closes the oldest unmapped files, so that a program that keeps loading cannot use up our descriptors."""
        with self._opening:
            for key in [key for key in self._files if key not in mapped][:-MAX_UNMAPPED_FILES]:
                if (descriptor := self._files.pop(key)) is not None:
                    descriptor.release()
            self._most_files = len(self._files) + MAX_UNMAPPED_FILES // 4

    def _hold_code(self, mapping: Mapping) -> None:
        # A file that was deleted or replaced can be opened only while the process lives.
        if mapping.executable and mapping.file_backed:
            self.open(mapping)


def _file_key(mapping: Mapping) -> tuple[int, int, str]:
    return mapping.device, mapping.inode, mapping.path


def _overlapping(rows: list[Mapping], mapping: Mapping) -> slice:
    first = bisect.bisect_left(rows, (mapping.start,))
    if first and rows[first - 1].end > mapping.start:
        first -= 1
    return slice(first, bisect.bisect_left(rows, (mapping.end,)))
