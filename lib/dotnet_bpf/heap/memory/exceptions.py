"""The exceptions that were thrown lately. They stay among the youngest objects until the next collection."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.type_name import MAX_MESSAGE, exception_label, readable_type
from dotnet_bpf.heap.memory.method_tables import FREE
from dotnet_bpf.heap.memory.reader import HeapReader
from dotnet_bpf.heap.memory.walk import chunks
from dotnet_bpf.process.inspectable import Inspectable
from dotnet_bpf.process.memory import reading_pages_once
from dotnet_bpf.runtime.coreclr.exceptions import WRAPPERS, recorded_frames
from dotnet_bpf.runtime.coreclr.gc.collector import GcRegion
from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.coreclr.objects import ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime

MAX_SAMPLE = 100
_MAX_BYTES = 64 << 20  # of the youngest objects that are searched
_MAX_FRAMES = 200
_MAX_INNER = 8


class Thrown(NamedTuple):
    label: str  # its type and message
    addresses: tuple[int, ...]  # of the code, from where it was thrown to where it was caught


class RecentExceptions:
    """A sampler that asks the runtime nothing. Its methods raise FormatError."""

    def __init__(self, image: Inspectable, clr: ClrRuntime) -> None:
        self._reader = HeapReader(image, clr)
        self._clr = clr
        self._is_exception = np.zeros(FREE + 1, bool)
        self._token: object = None
        self._seen: set[int] = set()

    def take(self, most: int) -> list[Thrown]:
        """At most so many of the newest, which no earlier call has met."""
        gc = self._clr.gc
        token, regions = gc.between_collections(lambda: (gc.token(), gc.regions()), 0.1)
        if token != self._token:
            self._token, self._seen = token, set()
        found: list[Thrown] = []
        searched = 0
        for region in reversed([each for each in regions if each.generation == 0]):
            if searched > _MAX_BYTES or len(found) >= min(most, MAX_SAMPLE):
                break
            searched += region.end - region.start
            new = [address for address in self._exceptions_in(region) if address not in self._seen]
            self._seen.update(new)
            with reading_pages_once():
                more = list(islice(filter(None, map(self._thrown, reversed(new))), min(most, MAX_SAMPLE) - len(found)))
            if gc.token() != token:
                break
            found += more
        return found

    def _exceptions_in(self, region: GcRegion) -> Iterator[int]:
        tables, base = self._reader.tables, self._clr.find_type(CORE_LIBRARY, "System.Exception")
        for chunk in chunks(
            region._replace(start=max(region.start, region.end - _MAX_BYTES)), tables, self._reader.copy_words
        ):
            new = tables.addresses[len(self._is_exception) :]
            self._is_exception = np.append(
                self._is_exception, self._derive_from(base.method_table if base else -1, new)
            )
            yield from chunk.addresses[self._is_exception[chunk.types]].tolist()

    def _derive_from(self, base: int, method_tables: list[int]) -> NDArray[np.bool_]:
        found, parent = np.zeros(len(method_tables), bool), self._clr.layout.method_table.parent.offset
        for _ in range(_MAX_FRAMES):
            if not any(method_tables):
                break
            found |= np.array([each == base for each in method_tables])
            method_tables = self._clr.memory.pointers([each and each + parent for each in method_tables])
        return found

    def _thrown(self, address: int) -> Thrown | None:
        """None for one that was never thrown. One that only wraps another goes by that one, with the frames of both."""
        with contextlib.suppress(FormatError):
            exception = self._reader.tables.heap.object(address)
            if not (frames := self._frames(exception)):
                return None
            for _ in range(_MAX_INNER):
                if exception.type.name not in WRAPPERS or not (inner := exception.field("_innerException")):
                    break
                exception, frames = inner, self._frames(inner) + frames
            message = exception.field("_message")
            return Thrown(
                exception_label(
                    readable_type(exception.type.full_name), message.string(2 * MAX_MESSAGE) if message else ""
                ),
                frames,
            )
        return None

    def _frames(self, exception: ClrObject) -> tuple[int, ...]:
        return tuple(frame.address for frame in recorded_frames(exception, _MAX_FRAMES))
