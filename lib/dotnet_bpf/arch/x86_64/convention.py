"""Where a method's arguments are at its first instruction, by the System V rules that CoreCLR and Mono follow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dotnet_bpf.abi.probe import Storage
from dotnet_bpf.arch.x86_64.machine import ARGUMENT_REGISTERS, FLOAT_REGISTERS, MAX_BYTES_IN_REGISTERS, WORD


class Passed(NamedTuple):
    """A parameter, as far as the convention cares."""

    size: int
    scalars: Iterable[tuple[int, bool]]  # each one's offset, and whether it is a floating-point number


def locate(parameters: Iterable[Passed], result_size: int, hidden: int) -> Iterator[tuple[Storage, int]]:
    """`hidden` counts `this` and the generic context. They come first, as does the buffer for a large result."""
    integers, floats, stack = hidden + (result_size > MAX_BYTES_IN_REGISTERS), 0, WORD
    for parameter in parameters:
        words, float_words = -(-parameter.size // WORD), _float_words(parameter)
        fits = integers + words - float_words <= ARGUMENT_REGISTERS and floats + float_words <= FLOAT_REGISTERS
        if fits and parameter.size <= MAX_BYTES_IN_REGISTERS:
            yield Storage.REGISTER, integers
            integers, floats = integers + words - float_words, floats + float_words
        else:
            yield Storage.STACK, stack
            stack += words * WORD


def _float_words(parameter: Passed) -> int:
    """A word goes in a floating-point register if it holds nothing else."""
    only_floats: dict[int, bool] = {}
    for offset, is_float in parameter.scalars:
        only_floats[offset // WORD] = is_float and only_floats.get(offset // WORD, True)
    return sum(only_floats.values())
