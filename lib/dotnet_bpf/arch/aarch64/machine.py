"""The numbers that Linux, ELF and the calling convention have for this architecture."""

import struct
from enum import IntEnum

NAME = "aarch64"  # as uname gives it, and as its folder in bpf/arch is called
TITLE = "arm64"
WORD = 8

DEBUG_REGISTERS = range(2, 17)  # how many a CPU may have
BREAKPOINT_LENGTH = 4  # what the kernel demands of an execute breakpoint
# The kernel single-steps past a breakpoint. A signal that comes first undoes the step, and some kernels forget it.
STEPS_PAST_BREAKPOINTS = True
HAS_FIXED_TASK_STATE = False  # its offset depends on the kernel's configuration
FAULT_OFFSETS = (1, 0)  # CoreCLR makes up a record whose return address is the instruction that faulted
FENCE = bytes.fromhex("5f2403d5 bf3b03d5 c0035fd6")  # bti c; dmb ish; ret

ARGUMENT_REGISTERS = 8
FLOAT_REGISTERS = 8

ELF_MACHINE = 183
RELATIVE_RELOCATION = 1027
THREAD_IN_CORE = struct.Struct("<32xi324xQ")  # of an NT_PRSTATUS note: the thread's id and its stack pointer
PLT_ENTRY_BYTES = 16


WRITING_CALLS = (64, 68, 66, 206, 211)
# What a thread does that is blocked in one of these system calls. `{}` stands for the descriptor that it was given.
BLOCKING_CALLS = {
    **dict.fromkeys((63, 67, 65, 207, 212), "reading from {}"),
    **dict.fromkeys(WRITING_CALLS, "writing to {}"),
    **dict.fromkeys((82, 83), "flushing {}"),
    **dict.fromkeys((25, 32), "locking {}"),
    **dict.fromkeys((260, 95), "waiting for a child process"),
    203: "connecting {}",
    56: "opening a file",
}


class SystemCall(IntEnum):
    FUTEX = 98
    PERF_EVENT_OPEN = 241
    MEMFD_CREATE = 279
    BPF = 280
    MEMBARRIER = 283
    PIDFD_OPEN = 434
