"""Where a method's arguments are at its first instruction, by the System V rules that CoreCLR and Mono follow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dotnet_bpf.abi.probe import Storage
from dotnet_bpf.arch.code import Passed
from dotnet_bpf.arch.x86_64.machine import ARGUMENT_REGISTERS, FLOAT_REGISTERS, WORD

RESULT_BUFFER_IS_AN_ARGUMENT = True  # and the method returns its address
RESULT_BUFFER_AT_EXIT = 0  # among the registers of the result
LARGE_STRUCTS_GO_BY_POINTER = False
VECTORS: dict[str, int] = {}  # the structs that are not passed by their fields


def locate(parameters: Iterable[Passed], hidden: int) -> Iterator[tuple[Storage, int]]:
    """For each, the first integer register that it may take, or its offset on the stack.

    `hidden` counts `this`, the buffer for a result and the generic context, which come first.
    """
    integers, floats, stack = hidden, 0, WORD
    for size, float_words in parameters:
        more_floats = sum(float_words)
        more_integers = len(float_words) - more_floats
        if float_words and integers + more_integers <= ARGUMENT_REGISTERS and floats + more_floats <= FLOAT_REGISTERS:
            yield Storage.REGISTER, integers
            integers, floats = integers + more_integers, floats + more_floats
        else:
            yield Storage.STACK, stack
            stack += size + -size % WORD
