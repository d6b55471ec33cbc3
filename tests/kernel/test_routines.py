import struct

import pytest

from dotnet_bpf.kernel.bpf import routines
from dotnet_bpf.kernel.bpf.compiler import compile_program
from dotnet_bpf.kernel.bpf.sources import all_variants
from dotnet_bpf.kernel.bpf.syscall import INSTRUCTION

CALL, EXIT, TAIL_CALL = 0x85, INSTRUCTION.pack(0x95, 0, 0, 0), 12
SOURCE = "int inner(struct routine *ctx)\nint outer(struct routine *ctx)\nint unused(struct routine *ctx)\n"
INNER, OUTER, UNUSED = routines.numbered(SOURCE)


def call(number):
    return INSTRUCTION.pack(CALL, 0, 0, number)


def jump_by(distance):
    return INSTRUCTION.pack(CALL, 0x10, 0, distance)


def test_each_routine_that_is_reached_is_appended_once():
    codes = {INNER: call(1) + EXIT, OUTER: call(INNER) + EXIT, UNUSED: EXIT}
    linked = routines.link(call(OUTER) + call(OUTER) + call(INNER) + EXIT, codes.__getitem__)
    assert linked == jump_by(3) + jump_by(2) + jump_by(3) + EXIT + jump_by(1) + EXIT + call(1) + EXIT
    assert [start for start, _ in struct.iter_unpack("<II", routines.function_table(linked))] == [0, 4, 6]


def test_code_that_calls_only_helpers_has_no_table():
    looks_like_a_call = INSTRUCTION.pack(0xB7, 0, 0, 0x1085)
    assert routines.function_table(call(1) + looks_like_a_call + EXIT) == b""


@pytest.mark.parametrize("variant", list(all_variants()), ids=str)
def test_no_function_has_both_routines_and_tail_calls(variant):
    for name, function in compile_program(variant).functions.items():
        code = bytes.fromhex(function.code)
        assert not (routines.function_table(code) and (CALL, 0, 0, TAIL_CALL) in INSTRUCTION.iter_unpack(code)), name
