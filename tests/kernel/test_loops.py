"""The rewriting of loops for older verifiers."""

from dotnet_bpf.kernel.bpf.loops import close_loops_with_jumps
from dotnet_bpf.kernel.bpf.syscall import INSTRUCTION

GOTO, IF_LESS, ADD, EXIT = 0x05, 0xA5, 0x07, 0x95


def code(*instructions):
    return b"".join(INSTRUCTION.pack(operation, 0, offset, 0) for operation, offset in instructions)


def test_a_loop_that_closes_by_falling_through_gets_a_jump_and_the_others_follow():
    rotated = code((GOTO, 1), (ADD, 0), (ADD, 0), (IF_LESS, -3), (EXIT, 0))
    assert close_loops_with_jumps(rotated) == code((GOTO, 2), (ADD, 0), (GOTO, 0), (ADD, 0), (IF_LESS, -4), (EXIT, 0))


def test_a_plain_loop_and_a_plain_branch_stay():
    plain = code((IF_LESS, 1), (ADD, 0), (ADD, 0), (IF_LESS, -2), (EXIT, 0))
    assert close_loops_with_jumps(plain) == plain
