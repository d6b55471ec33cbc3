"""Where a method's arguments are at its first instruction."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.arch.x86_64.instructions import ARGUMENT_REGISTERS, FLOAT_REGISTERS, MAX_BYTES_IN_REGISTERS, WORD
from dotnet_bpf.probe.values.shapes import Kind, Shape, align


class Storage(IntEnum):
    """bpf/programs/probe/arguments.h has the same numbers."""

    REGISTER = 1  # `offset` counts the argument registers
    STACK = 2
    FIELD = 3  # of what the first register points to


class Place(NamedTuple):
    storage: Storage
    offset: int


THIS = Place(Storage.REGISTER, 0)


def place_arguments(
    parameters: Sequence[Shape], returns: Shape | None, *, has_this: bool, has_generic_context: bool
) -> list[Place | Shape]:
    """For each parameter, its place, or else the type before it whose unknown size hides that place.

    The hidden arguments come first: `this`, the buffer for a large result, and the generic context.
    """
    if returns and not returns.size:
        return [returns] * len(parameters)
    has_buffer = returns is not None and returns.size > MAX_BYTES_IN_REGISTERS
    integers, floats, stack = has_this + has_buffer + has_generic_context, 0, WORD
    places: list[Place | Shape] = []
    for shape in parameters:
        if not (shape.size and shape.flattened()):  # runtimes differ in how they pass an empty struct
            return places + [shape] * (len(parameters) - len(places))
        words = align(shape.size, WORD) // WORD
        float_words = _float_words(shape)
        fits = integers + words - float_words <= ARGUMENT_REGISTERS and floats + float_words <= FLOAT_REGISTERS
        if fits and shape.size <= MAX_BYTES_IN_REGISTERS:
            places.append(Place(Storage.REGISTER, integers))
            integers, floats = integers + words - float_words, floats + float_words
        else:
            places.append(Place(Storage.STACK, stack))
            stack += words * WORD
    return places


def _float_words(shape: Shape) -> int:
    """A word goes in a floating-point register if it holds nothing else."""
    scalars = shape.flattened()
    floats = {offset // WORD for offset, kind in scalars if kind is Kind.FLOAT}
    return len(floats - {offset // WORD for offset, kind in scalars if kind is not Kind.FLOAT})
