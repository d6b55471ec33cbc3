"""The numbers that Linux, ELF and the calling convention have for this architecture."""

import struct
from enum import IntEnum

NAME = "x86_64"  # as uname gives it, and as its folder in bpf/arch is called
TITLE = "x86-64"
WORD = 8

DEBUG_REGISTERS = range(4, 5)  # how many a CPU may have
BREAKPOINT_LENGTH = 8  # what the kernel demands of an execute breakpoint
STEPS_PAST_BREAKPOINTS = False
HAS_FIXED_TASK_STATE = True  # its offset in a task_struct
FAULT_OFFSETS = (1,)  # a walk notes an instruction that faulted one byte on
FENCE = b""  # the code of a memory barrier. This CPU keeps reads in order by itself

ARGUMENT_REGISTERS = 6
FLOAT_REGISTERS = 8

ELF_MACHINE = 62
RELATIVE_RELOCATION = 8
THREAD_IN_CORE = struct.Struct("<32xi228xQ")  # of an NT_PRSTATUS note: the thread's id and its stack pointer
PLT_ENTRY_BYTES = 16


WRITING_CALLS = (1, 18, 20, 44, 46)
# What a thread does that is blocked in one of these system calls. `{}` stands for the descriptor that it was given.
BLOCKING_CALLS = {
    **dict.fromkeys((0, 17, 19, 45, 47), "reading from {}"),
    **dict.fromkeys(WRITING_CALLS, "writing to {}"),
    **dict.fromkeys((74, 75), "flushing {}"),
    **dict.fromkeys((72, 73), "locking {}"),
    **dict.fromkeys((61, 247), "waiting for a child process"),
    42: "connecting {}",
    257: "opening a file",
}


class SystemCall(IntEnum):
    FUTEX = 202
    PERF_EVENT_OPEN = 298
    MEMFD_CREATE = 319
    BPF = 321
    MEMBARRIER = 324
    PIDFD_OPEN = 434
