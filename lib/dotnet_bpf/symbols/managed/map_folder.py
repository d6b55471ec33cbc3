"""A folder of crossgen maps, in which each image finds its own by identity rather than by name."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Sequence

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.readytorun.crossgen_map import MAX_MAP_BYTES, CrossgenMap
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.process.user import invoking_user


class MapFolder:
    def __init__(self, path: str, warn: Callable[[Diagnostic], None]) -> None:
        self._path = path
        self._warn = warn
        try:
            self._names = {name.lower(): name for name in sorted(os.listdir(path))}
        except OSError as error:
            raise Error(
                f"cannot read the map folder {path}: {error.strerror}; `dotnet-mapgen generate` makes one"
            ) from None
        found = (re.search(r"\.ni\.\{?([0-9a-f-]{36})\}?\.map$", name) for name in self._names)
        self._by_mvid = {match[1]: self._names[match.string] for match in found if match}

    def find(self, assembly: str, mvid: str) -> str | None:
        """The path of the map that claims to be this assembly's."""
        name = self._by_mvid.get(mvid) or self._names.get(f"{assembly.lower()}.ni.r2rmap")
        return os.path.join(self._path, name) if name else None

    def load(self, path: str, signature: str, functions: Sequence[int], offset_to_rva: int) -> CrossgenMap:
        """Reads a map, and raises FormatError unless it fits the image with this signature and these functions."""
        loaded = CrossgenMap(_read(path))
        if signature and loaded.signature and signature != loaded.signature:
            raise FormatError("it was made for another build of the assembly")
        starts = set(functions)
        if starts and not loaded.starts:
            raise FormatError("it lists no method")
        if starts and not _mostly_among(loaded, starts):
            loaded.shift(offset_to_rva)  # crossgen can write file offsets, and the map does not say so
            if not _mostly_among(loaded, starts):
                raise FormatError("its addresses are not those of the assembly's code")
        if loaded.damaged:
            message = (
                f"{path}: skipped {len(loaded.damaged)} line(s) that are not `ADDRESS SIZE NAME` in UTF-8,"
                f" first line {loaded.damaged[0]}"
            )
            self._warn(Diagnostic(WarningCode.DAMAGED_FILE, message, count=len(loaded.damaged), path=path))
        return loaded


def _mostly_among(loaded: CrossgenMap, starts: set[int]) -> bool:
    return 10 * sum(start in starts for start in loaded.starts) >= 9 * len(loaded.starts)


def _read(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise FormatError("it is not a regular file")
            if status.st_uid not in _trusted_owners() and os.stat(os.path.dirname(path)).st_mode & stat.S_IWOTH:
                raise FormatError("it is another user's, in a folder where anyone may write")
            return file.read(min(status.st_size, MAX_MAP_BYTES + 1))
    except OSError as error:
        raise FormatError("it is a symbolic link" if os.path.islink(path) else str(error.strerror)) from None


def _trusted_owners() -> tuple[int, ...]:
    return 0, os.geteuid(), *(invoking_user() or ())[:1]
