"""Names of kernel functions."""

from __future__ import annotations

import contextlib
import functools
import struct
import threading

from dotnet_bpf.abi.layout import U32, RecordLayout
from dotnet_bpf.kernel.bpf import on_demand
from dotnet_bpf.kernel.bpf.compiler import LOAD_64_BITS
from dotnet_bpf.kernel.bpf.maps import MapFlag, MapSpec, MapType
from dotnet_bpf.kernel.bpf.program import MapSet, load_function
from dotnet_bpf.kernel.bpf.syscall import INSTRUCTION, Command, ProgramType, bpf

_TEXT = RecordLayout[bytes]("512s", lambda data: data.partition(b"\0")[0], lambda text: (text,))
_FROM_MAP_VALUE, _SNPRINTF = 2, 165
_MAX_REMEMBERED = 1 << 16


class KernelSymbols:
    """The kernel is asked for each address. Reading /proc/kallsyms would take a tenth of a second, and CAP_SYSLOG."""

    def __init__(self) -> None:
        self.name = functools.lru_cache(_MAX_REMEMBERED)(self._ask)
        self._lock = threading.Lock()
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        with self._lock:
            vars(self).pop("_printer", None)
            self._cleanup.close()

    def _ask(self, address: int) -> str | None:
        with self._lock:
            maps, function = self._printer
            on_demand.call(function, address)
            name = maps.map("name", U32, _TEXT)[0].partition(b" ")[0]  # its module follows
        return None if name.startswith(b"0x") else name.decode(errors="replace")

    @functools.cached_property
    def _printer(self) -> tuple[MapSet, int]:
        text = MapSpec(MapType.ARRAY, U32.size, _TEXT.size, 1)
        specs = {"name": text, "format": text._replace(flags=MapFlag.READ_ONLY_IN_BPF)}
        maps = self._cleanup.enter_context(contextlib.closing(MapSet(specs)))
        maps.map("format", U32, _TEXT)[0] = b"%ps"
        bpf(Command.MAP_FREEZE, struct.pack("<I", maps.descriptors["format"]))
        code = _printing(maps.descriptors["name"], maps.descriptors["format"])
        function = load_function("name_symbol", code, ProgramType.RAW_TRACEPOINT, "the kernel's names")
        maps.close_with(function)
        return maps, function


def _printing(name: int, format_string: int) -> bytes:
    """`bpf_snprintf(name, its size, format_string, ctx->args, 8)`. bcc cannot make the frozen map that it demands."""
    instructions = (
        (0x79, 0x11, 0, 0),  # r1 = *r1
        (0x7B, 0x1A, -8, 0),  # *(r10 - 8) = r1
        *((LOAD_64_BITS, _FROM_MAP_VALUE << 4 | 1, 0, name), (0, 0, 0, 0)),
        (0xB7, 2, 0, _TEXT.size),
        *((LOAD_64_BITS, _FROM_MAP_VALUE << 4 | 3, 0, format_string), (0, 0, 0, 0)),
        (0xBF, 0xA4, 0, 0),  # r4 = r10
        (0x07, 4, 0, -8),
        (0xB7, 5, 0, 8),
        (0x85, 0, 0, _SNPRINTF),
        (0x95, 0, 0, 0),
    )
    return b"".join(INSTRUCTION.pack(*each) for each in instructions)
