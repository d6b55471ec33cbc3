"""A ReadyToRun image's table of what its code has inlined. A root is a method whose body holds the inlined code.

The compiler leaves out methods that are marked [NonVersionable], as inlinees and as roots.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import accumulate, repeat
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.readytorun.native_format import hashtable_payloads, read_numbers, read_unsigned

OWN_MODULE, IMPORTED = 0, -1

_IS_IMPORTED, _HAS_IMPORTED_ROOTS = 1, 2
_CUT_SHORT = "its table of inlined methods is cut short"


class Encoding(Enum):
    BEFORE_NET7 = auto()
    ONE_MODULE = auto()
    MANY_MODULES = auto()


class MethodRef(NamedTuple):
    row: int  # in the MethodDef table; if the module is IMPORTED, an index of IL that was copied from another
    module: int = OWN_MODULE


class InlineTable:
    """The table of one image. Its methods raise FormatError if that is damaged."""

    def __init__(self, data: bytes, encoding: Encoding) -> None:
        self._data = data
        self._encoding = encoding

    def inlinees(self) -> Iterator[MethodRef]:
        return map(MethodRef._make, self._positions)

    def roots(self, inlinee: MethodRef) -> list[MethodRef]:
        return [MethodRef(*root) for at in self._positions.get(inlinee, ()) for root in self._methods(at)[1:]]

    def own_pairs(self) -> Iterator[tuple[int, int]]:
        """The rows of each root and inlinee that are both of this module."""
        for position in self._payloads():
            (inlinee, module), *roots = self._methods(position)
            if module == OWN_MODULE:
                yield from [(root, inlinee) for root, its_module in roots if its_module == OWN_MODULE]

    def inlinees_of(self, root: MethodRef) -> list[MethodRef]:
        return self._by_root.get(root, [])

    @cached_property
    def _by_root(self) -> dict[MethodRef, list[MethodRef]]:
        inlinees: dict[MethodRef, list[MethodRef]] = {}
        for inlinee in self.inlinees():
            for root in self.roots(inlinee):
                inlinees.setdefault(root, []).append(inlinee)
        return inlinees

    @cached_property
    def _positions(self) -> dict[tuple[int, int], list[int]]:
        positions: dict[tuple[int, int], list[int]] = {}
        for position in self._payloads():
            positions.setdefault(self._methods(position, most_numbers=2)[0], []).append(position)
        return positions

    def _payloads(self) -> list[int]:
        try:
            return list(hashtable_payloads(self._data))
        except IndexError:
            raise FormatError(_CUT_SHORT) from None

    def _methods(self, position: int, most_numbers: int = 0) -> list[tuple[int, int]]:
        """The row and module of an entry's inlinee, and then of its roots. Two numbers tell the inlinee alone."""
        encoding = self._encoding
        try:
            count, position = read_unsigned(self._data, position)
            numbers = iter(read_numbers(self._data, position, min(count, most_numbers or count)))
            first = next(numbers)
            if encoding is Encoding.BEFORE_NET7:
                methods = [(first >> 1, next(numbers) if first & 1 else OWN_MODULE)]
            elif first & _IS_IMPORTED:
                methods = [(first >> 2, IMPORTED)]
            else:
                methods = [(first >> 2, next(numbers) if encoding is Encoding.MANY_MODULES else OWN_MODULE)]
            if most_numbers:
                return methods
            if encoding is not Encoding.BEFORE_NET7 and first & _HAS_IMPORTED_ROOTS:
                methods += [(next(numbers), IMPORTED) for _ in range(next(numbers))]
            if encoding is Encoding.ONE_MODULE:
                return [*methods, *zip(accumulate(numbers), repeat(OWN_MODULE))]
            row = 0
            for step in numbers:
                row += step >> 1
                methods.append((row, next(numbers) if step & 1 else OWN_MODULE))
            return methods
        except (IndexError, StopIteration):
            raise FormatError(_CUT_SHORT) from None
