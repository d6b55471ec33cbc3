"""Routines: BPF functions that the kernel verifies once, however often they are called.

Inlined in a loop, the same code is verified anew for each pass, which takes a walker a third of a second. bcc knows no
calls between functions. So a routine is compiled as an entry point, `int NAME(struct routine *ctx)`, whose `ctx` is a
number. `call_NAME(number)` compiles as a call of a helper that does not exist, and is linked here.
"""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable

from dotnet_bpf.kernel.bpf.syscall import INSTRUCTION, Command, bpf, buffer

_DEFINITION = re.compile(r"^int (\w+)\(struct routine \*ctx\)", re.MULTILINE)
_FIRST_NUMBER = 0x10000  # above every helper's
_CALL, _OF_FUNCTION = 0x85, 1 << 4
_FUNCTION_CALL = re.compile(re.escape(bytes([_CALL, _OF_FUNCTION, 0, 0])))

_BTF_MAGIC, _BTF_HEADER = 0xEB9F, struct.Struct("<HBxIIIII")
_INTEGER, _FUNCTION, _PROTOTYPE = (kind << 24 for kind in (1, 12, 13))
_STATIC, _GLOBAL = 0, 1
_ENTRY_TYPE, _ROUTINE_TYPE = 3, 4


def numbered(source: str) -> dict[int, str]:
    return dict(enumerate(_DEFINITION.findall(source), _FIRST_NUMBER))


def declarations(source: str) -> str:
    calls = (f"static int (*call_{name})(u64) = (void *){number};\n" for number, name in numbered(source).items())
    return "struct routine;\n" + "".join(calls)


def link(entry: bytes, code_of: Callable[[int], bytes]) -> bytes:
    """An entry point, and after it the routines that it reaches. `code_of` takes a routine's number."""
    code, starts, at = bytearray(entry), dict[int, int](), 0
    while at < len(code):
        operation, _, _, number = INSTRUCTION.unpack_from(code, at)
        if operation == _CALL and number >= _FIRST_NUMBER:
            if number not in starts:
                starts[number] = len(code)
                code += code_of(number)
            INSTRUCTION.pack_into(code, at, _CALL, _OF_FUNCTION, 0, (starts[number] - at) // INSTRUCTION.size - 1)
        at += INSTRUCTION.size
    return bytes(code)


def function_table(code: bytes) -> bytes:
    """The kernel's `func_info` for linked code: where each function begins, and its type. Empty with no routines."""
    calls = (found.start() for found in _FUNCTION_CALL.finditer(code) if found.start() % INSTRUCTION.size == 0)
    starts = sorted({at // INSTRUCTION.size + 1 + INSTRUCTION.unpack_from(code, at)[3] for at in calls})
    rows = [(0, _ENTRY_TYPE), *((start, _ROUTINE_TYPE) for start in starts)] if starts else []
    return b"".join(struct.pack("<II", *row) for row in rows)


def load_types(entry_name: str) -> int:
    """A descriptor of the BTF for that table. Being global makes a function be verified apart. Raises OSError."""
    strings = f"\0int\0routine\0{entry_name}\0".encode()
    int_at, routine_at, entry_at = 1, 5, 13
    words = (
        *(int_at, _INTEGER, 4, 32),
        *(0, _PROTOTYPE | 1, 1, int_at, 1),
        *(entry_at, _FUNCTION | _STATIC, 2),
        *(routine_at, _FUNCTION | _GLOBAL, 2),
    )
    types = struct.pack(f"<{len(words)}I", *words)
    header = _BTF_HEADER.pack(_BTF_MAGIC, 1, _BTF_HEADER.size, 0, len(types), len(types), len(strings))
    data = buffer(header + types + strings)
    return bpf(Command.BTF_LOAD, struct.pack("<Q8xI", ctypes.addressof(data), len(data)))
