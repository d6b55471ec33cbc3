"""Where a method's parameters are at its first instruction, and its result at a return."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from dotnet_bpf.abi.probe import Storage
from dotnet_bpf.arch import convention
from dotnet_bpf.arch.code import Passed
from dotnet_bpf.probe.values.shapes import WORD, Shape


class Place(NamedTuple):
    storage: Storage
    offset: int  # on the stack, or else the number of its first integer register
    float_words: tuple[bool, ...] = (False,)  # in registers, those of its words that are in floating-point ones
    by_pointer: bool = False  # the place holds only its address

    def locate(self, offset: int, size: int) -> int | None:
        """Where the kernel finds these bytes of the value. None if they are in a floating-point register."""
        if self.storage is not Storage.REGISTER:
            return self.offset + offset
        word = offset // WORD
        if all(self.float_words) or any(self.float_words[word : (offset + size - 1) // WORD + 1]):
            return None
        return (self.offset - sum(self.float_words[:word])) * WORD + offset


FIRST_REGISTER = Place(Storage.REGISTER, 0)


def place_arguments(
    parameters: Sequence[Shape], returns: Shape | None, *, has_this: bool, has_generic_context: bool
) -> list[Place | Shape]:
    """For each parameter, its place, or else the type before it whose unknown size hides that place."""
    returns = returns if convention.RESULT_BUFFER_IS_AN_ARGUMENT else None
    if returns and not returns.size:
        return [returns] * len(parameters)
    known = list(takewhile(lambda shape: shape.size, parameters))
    result_buffer = bool(returns and not returns.float_words)
    passed = (Passed(shape.size, shape.float_words) for shape in known)
    located = convention.locate(passed, hidden=has_this + result_buffer + has_generic_context)
    places = (_place(storage, offset, shape) for (storage, offset), shape in zip(located, known, strict=True))
    hidden = parameters[len(known) :]
    return [*places, *(hidden[0] for _ in hidden)]


def _place(storage: Storage, offset: int, shape: Shape) -> Place:
    if convention.LARGE_STRUCTS_GO_BY_POINTER and not shape.float_words:
        return Place(storage, offset, by_pointer=True)
    return Place(storage, offset, shape.float_words) if storage is Storage.REGISTER else Place(storage, offset)
