"""Where a method's arguments are at its first instruction, by the AAPCS64 rules that CoreCLR follows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dotnet_bpf.abi.probe import Storage
from dotnet_bpf.arch.aarch64.machine import ARGUMENT_REGISTERS, FLOAT_REGISTERS, WORD
from dotnet_bpf.arch.code import Passed

# The buffer for a large result has a register of its own. The probe keeps that, and puts it after those of the result.
RESULT_BUFFER_IS_AN_ARGUMENT = False
RESULT_BUFFER_AT_EXIT = 2
LARGE_STRUCTS_GO_BY_POINTER = True
# Each takes one floating-point register, of so many bytes, but only if its type argument is a number.
VECTORS = {
    "System.Runtime.Intrinsics.Vector64`1": 8,
    "System.Runtime.Intrinsics.Vector128`1": 16,
    "System.Numerics.Vector`1": 16,
}


def locate(parameters: Iterable[Passed], hidden: int) -> Iterator[tuple[Storage, int]]:
    """For each, the first integer register that it may take, or its offset on the stack.

    `hidden` counts `this` and the generic context, which come first. Once one has not fitted, none of its kind does.
    """
    integers, floats, stack = hidden, 0, 0
    for size, float_words in parameters:
        first = integers
        if any(float_words):
            floats += len(float_words)
            fits = floats <= FLOAT_REGISTERS
        else:
            integers += len(float_words) or 1
            fits = integers <= ARGUMENT_REGISTERS
        if fits:
            yield Storage.REGISTER, first
        else:
            yield Storage.STACK, stack
            stack += size + -size % WORD if float_words else WORD
