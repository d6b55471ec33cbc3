"""A ReadyToRun image's table of what its code has inlined. A root is a method whose body holds the inlined code.

The compiler leaves out methods that are marked [NonVersionable], as inlinees and as roots.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.readytorun.native_format import hashtable_payloads, read_unsigned

OWN_MODULE, IMPORTED = 0, -1

_IS_IMPORTED, _HAS_IMPORTED_ROOTS = 1, 2


class Encoding(Enum):
    BEFORE_NET7 = auto()
    ONE_MODULE = auto()
    MANY_MODULES = auto()


class MethodRef(NamedTuple):
    row: int  # in the MethodDef table; if the module is IMPORTED, an index of IL that was copied from another
    module: int = OWN_MODULE


class InlineTable:
    """The table of one image. It raises FormatError if that is damaged."""

    def __init__(self, data: bytes, encoding: Encoding) -> None:
        self._data = data
        self._encoding = encoding
        self._entries: dict[MethodRef, list[int]] = {}
        try:
            for position in hashtable_payloads(data):
                self._entries.setdefault(next(self._methods(position)), []).append(position)
        except IndexError:
            raise FormatError("its table of inlined methods is cut short") from None

    def inlinees(self) -> Iterator[MethodRef]:
        return iter(self._entries)

    def roots(self, inlinee: MethodRef) -> list[MethodRef]:
        try:
            return [root for position in self._entries.get(inlinee, ()) for root in list(self._methods(position))[1:]]
        except IndexError:
            raise FormatError("its table of inlined methods is cut short") from None

    def inlinees_of(self, root: MethodRef) -> list[MethodRef]:
        return self._by_root.get(root, [])

    @cached_property
    def _by_root(self) -> dict[MethodRef, list[MethodRef]]:
        inlinees: dict[MethodRef, list[MethodRef]] = {}
        for inlinee in self._entries:
            for root in self.roots(inlinee):
                inlinees.setdefault(root, []).append(inlinee)
        return inlinees

    def _methods(self, position: int) -> Iterator[MethodRef]:
        """An entry's inlinee, and then its roots."""
        left, position = read_unsigned(self._data, position)

        def take() -> int:
            nonlocal left, position
            if not left:
                raise IndexError
            number, position = read_unsigned(self._data, position)
            left -= 1
            return number

        first = take()
        if self._encoding is Encoding.BEFORE_NET7:
            yield MethodRef(first >> 1, take() if first & 1 else OWN_MODULE)
        elif first & _IS_IMPORTED:
            yield MethodRef(first >> 2, IMPORTED)
        else:
            yield MethodRef(first >> 2, take() if self._encoding is Encoding.MANY_MODULES else OWN_MODULE)
        if self._encoding is not Encoding.BEFORE_NET7 and first & _HAS_IMPORTED_ROOTS:
            for _ in range(take()):
                yield MethodRef(take(), IMPORTED)
        row = 0
        while left:
            step = take()
            has_module = self._encoding is not Encoding.ONE_MODULE and step & 1
            row += step if self._encoding is Encoding.ONE_MODULE else step >> 1
            yield MethodRef(row, take() if has_module else OWN_MODULE)
