"""Names for addresses in native libraries."""

from __future__ import annotations

import contextlib
import os
import posixpath
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, BinaryIO

from dotnet_bpf import cache
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.demangle import short_name
from dotnet_bpf.formats.elf.eh_frame import derived
from dotnet_bpf.formats.elf.eh_frame.records import FunctionIndex
from dotnet_bpf.formats.elf.file import MAGIC, Elf, SymbolTable
from dotnet_bpf.formats.source import FileSource
from dotnet_bpf.model import UNKNOWN_FRAME, Diagnostic, Frame, FrameKind, Mapping, WarningCode
from dotnet_bpf.symbols.native.debug_files import open_debug_file
from dotnet_bpf.symbols.native.vdso import VDSO_PATH
from dotnet_bpf.symbols.space import AddressSpace

if TYPE_CHECKING:
    from dotnet_bpf.formats.elf.dwarf_lines import DwarfLines
    from dotnet_bpf.symbols.native.downloads import Downloads

_MAX_ALIASES = 64
_STARTS_KIND = "function-starts-1"


class NativeSymbols:
    """The symbols of one address space's libraries. Each is read when an address in it is first asked for."""

    def __init__(
        self,
        space: AddressSpace,
        symbol_dirs: Sequence[str] = (),
        lines: bool = False,
        downloads: Downloads | None = None,
    ) -> None:
        self._downloads = downloads
        self._space = space
        self._symbol_dirs = symbol_dirs
        self._lines = lines
        self._libraries: dict[tuple[int, int, str], _Library | None] = {}

    def frame(self, address: int, mapping: Mapping) -> Frame:
        """The frame at an address. Move a return address back by one first: a call may be its function's last."""
        if not (mapping.file_backed or mapping.path == VDSO_PATH):
            return UNKNOWN_FRAME
        key = mapping.device, mapping.inode, mapping.path
        if key not in self._libraries:
            self._libraries[key] = self._load(mapping)
        library, offset = self._libraries[key], mapping.file_offset(address)
        frame = library.frame(offset) if library else None
        return frame or Frame(_offset_name(mapping.path, offset), FrameKind.NATIVE, mapping.path)

    def _load(self, mapping: Mapping) -> _Library | None:
        descriptor = self._space.open(mapping)
        if descriptor is not None:
            with _warning_on_damage(self._space, mapping.path):
                if os.pread(descriptor, len(MAGIC), 0) == MAGIC:
                    return _Library(self._space, mapping.path, descriptor, self._debug_file, self._lines)
        return None

    def _debug_file(self, path: str, elf: Elf) -> BinaryIO | None:
        found = open_debug_file(self._space, path, elf, self._symbol_dirs)
        if found is None and self._downloads and path != VDSO_PATH:
            return self._downloads.open(path, elf, self._space.warn)
        return found


class _Library:
    def __init__(
        self,
        space: AddressSpace,
        path: str,
        descriptor: int,
        find_debug_file: Callable[[str, Elf], BinaryIO | None],
        lines: bool,
    ) -> None:
        self._space = space
        self._path = path
        self._elf = elf = Elf(FileSource(descriptor))
        self._functions: _Functions | None = None
        self._lines: DwarfLines | None = None
        with _warning_on_damage(space, path):
            is_whole = elf.section(".symtab") and (not lines or elf.section(".debug_line"))
            debug_file = None if is_whole else find_debug_file(path, elf)
            with debug_file or open(descriptor, "rb", closefd=False) as file:
                self._read_symbols(file, lines)

    def frame(self, file_offset: int) -> Frame | None:
        address = self._elf.address_of(file_offset)
        if address is None:
            return None
        name = self._functions.name_at(address) if self._functions else None
        if name is None:
            start = self._function_start(address)
            # Assembly code often has a symbol with no size.
            name = self._functions.unsized_name(start) if self._functions else None
            name = name or _offset_name(self._path, start)
        return Frame(name, FrameKind.NATIVE, self._path, *self._line(address))

    def _read_symbols(self, file: BinaryIO, lines: bool) -> None:
        from dotnet_bpf.formats.elf.dwarf_lines import DwarfLines

        richest = Elf(FileSource(file.fileno()))
        tables = [*richest.symbol_tables()] or [*self._elf.symbol_tables()]
        self._functions = _Functions(tables[-1]) if tables else None
        if lines and richest.section(".debug_line"):
            self._lines = DwarfLines(file)

    def _function_start(self, address: int) -> int:
        """The address itself if no function is known there."""
        code, starts = self._derived_starts
        if address in code and (row := bisect_right(starts, address)):
            return starts[row - 1]
        with contextlib.suppress(OSError):
            start = self._index.start_of(address) if self._index else None
            return address if start is None else start
        return address

    def _line(self, address: int) -> tuple[str, int]:
        if self._lines:
            with _warning_on_damage(self._space, self._path):
                return self._lines.line(address) or ("", 0)
        return "", 0

    @cached_property
    def _derived_starts(self) -> tuple[range, Sequence[int]]:
        """The code that has no .eh_frame, and where its functions start."""
        with contextlib.suppress(FormatError, OSError):  # the unwinder warns of such a library
            if code := derived.undescribed_code(self._elf):
                key, build = derived.checksum(self._elf, code), partial(derived.function_starts, self._elf, code)
                return code, array("Q", cache.cached(_STARTS_KIND, key, build))
        return range(0), ()

    @cached_property
    def _index(self) -> FunctionIndex | None:
        with _warning_on_damage(self._space, self._path):
            return FunctionIndex(self._elf)
        return None


class _Functions:
    """A symbol table's functions by address. A name is decoded only when it is asked for."""

    def __init__(self, table: SymbolTable) -> None:
        self._table = table
        symbols = sorted(table.functions())
        self._starts = array("Q", (start for start, _, _ in symbols))
        self._sizes = array("Q", (size for _, size, _ in symbols))
        self._name_offsets = array("I", (name_offset for _, _, name_offset in symbols))
        self._names: dict[int, str] = {}

    def name_at(self, address: int) -> str | None:
        """The name of the function that covers the address, and never that of one nearby."""
        last = bisect_right(self._starts, address) - 1
        # A short symbol may lie inside a longer one.
        for row in range(last, max(last - _MAX_ALIASES, -1), -1):
            if address < self._starts[row] + self._sizes[row]:
                return self._best_name(row)
        return None

    def unsized_name(self, start: int) -> str | None:
        row = bisect_right(self._starts, start) - 1
        return self._best_name(row) if row >= 0 and (self._starts[row], self._sizes[row]) == (start, 0) else None

    def _best_name(self, row: int) -> str | None:
        """Of `free`, `cfree` and `__libc_free`, the one that a programmer would write."""
        if row not in self._names:
            first = max(bisect_left(self._starts, self._starts[row]), row - _MAX_ALIASES)
            aliases = (other for other in range(first, row + 1) if self._sizes[other] == self._sizes[row])
            names = (self._table.name(self._name_offsets[other]) for other in aliases)
            self._names[row] = short_name(min(names, key=_plainness))
        return self._names[row] or None


def _plainness(name: str) -> tuple[int, int, str]:
    return len(name) - len(name.lstrip("_")), len(name.partition("@")[0]), name


def _offset_name(path: str, offset: int) -> str:
    return f"{posixpath.basename(path)}+{offset:#x}"


@contextlib.contextmanager
def _warning_on_damage(space: AddressSpace, path: str) -> Iterator[None]:
    try:
        yield
    except (FormatError, OSError) as error:
        message = f"frames in {path} may lack names or lines: {error}"
        space.warn(Diagnostic(WarningCode.DAMAGED_FILE, message, path=path))
