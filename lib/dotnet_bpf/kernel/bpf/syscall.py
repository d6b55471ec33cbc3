"""The bpf system call. With it, a program that was compiled earlier runs without loading bcc's LLVM."""

from __future__ import annotations

import ctypes
import struct
from enum import IntEnum

from dotnet_bpf.arch import machine
from dotnet_bpf.process.system_calls import system_call

INSTRUCTION = struct.Struct("<BBhi")  # the operation, two registers, an offset and an immediate

_LOAD_ATTRIBUTES = struct.Struct("<IIQQIIQ8x16s4xIIIQI16xI")
_FUNCTION_ROW_BYTES = 8

Buffer = ctypes.Array[ctypes.c_char]


class Command(IntEnum):
    MAP_CREATE = 0
    MAP_LOOKUP = 1
    MAP_UPDATE = 2
    MAP_DELETE = 3
    PROG_LOAD = 5
    PROG_TEST_RUN = 10
    RAW_TRACEPOINT_OPEN = 17
    BTF_LOAD = 18
    MAP_FREEZE = 22
    MAP_LOOKUP_BATCH = 24
    MAP_DELETE_BATCH = 27
    LINK_CREATE = 28
    ITER_CREATE = 33


class ProgramType(IntEnum):
    KPROBE = 2  # uprobes too
    PERF_EVENT = 7
    RAW_TRACEPOINT = 17
    TRACING = 26  # iterators and fentry


class AttachType(IntEnum):
    DEFAULT = 0
    FENTRY = 24
    ITERATOR = 28
    PERF_EVENT = 41
    UPROBE_BATCH = 48


def bpf(command: Command, attributes: bytes | Buffer) -> int:
    """`attributes` is a `union bpf_attr`; give a buffer where the kernel writes to it. Raises OSError."""
    return system_call(machine.SystemCall.BPF, command, attributes, len(attributes))


def load_code(
    name: str,
    code: bytes,
    kind: ProgramType,
    attach_type: AttachType = AttachType.DEFAULT,
    attach_btf_id: int = 0,
    log: Buffer | None = None,
    types: int = 0,
    function_table: bytes = b"",
) -> int:
    """A descriptor of the verified function. routines.py gives the last two. Raises OSError."""
    instructions, licence = buffer(code), buffer(b"GPL\0")  # the helpers that read memory demand it
    program = kind, len(code) // INSTRUCTION.size, ctypes.addressof(instructions), ctypes.addressof(licence)
    logging = (0, 0, 0) if log is None else (1, len(log), ctypes.addressof(log))
    table = buffer(function_table)
    functions = types, _FUNCTION_ROW_BYTES, ctypes.addressof(table), len(table) // _FUNCTION_ROW_BYTES
    attributes = _LOAD_ATTRIBUTES.pack(*program, *logging, object_name(name), attach_type, *functions, attach_btf_id)
    while True:
        try:
            return bpf(Command.PROG_LOAD, attributes)
        except BlockingIOError:  # a signal interrupted the verifier
            continue


def object_name(name: str) -> bytes:
    return name.encode()[:15]


def buffer(content: bytes | int) -> Buffer:
    """Memory that the kernel can be pointed at, with `ctypes.addressof`, for as long as it is kept."""
    return ctypes.create_string_buffer(content, content if isinstance(content, int) else len(content))
