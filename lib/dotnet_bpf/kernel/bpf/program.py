"""A compiled C file in the kernel: its tables, and its functions as they are asked for."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Mapping
from enum import IntEnum

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.bcc_loader import require_supported_machine
from dotnet_bpf.kernel.bpf.compiler import ITERATOR_ATTACH_TYPE, TableSpec, compile_program
from dotnet_bpf.kernel.bpf.maps import Table
from dotnet_bpf.kernel.bpf.ring import Ring
from dotnet_bpf.kernel.bpf.syscall import Command, bpf, buffer

DEFAULT_ATTACH_TYPE = 0

_SMALLEST_TABLE = TableSpec(kind=1, key_size=4, value_size=4, max_entries=1, flags=0)
_LOAD_ATTRIBUTES = struct.Struct("<IIQQIIQ8x16s4xI36xI")
_INSTRUCTION_BYTES = 8
_LOG_BYTES, _LOG_LINES_SHOWN = 1 << 24, 12
_NOT_ALLOWED = (
    "the kernel does not allow BPF here. In a container, add CAP_SYS_ADMIN (or CAP_BPF and CAP_PERFMON), "
    "or run this on the host; otherwise check /sys/kernel/security/lockdown."
)


class ProgramType(IntEnum):
    KPROBE = 2  # uprobes too
    PERF_EVENT = 7
    RAW_TRACEPOINT = 17
    TRACING = 26  # iterators


class Program:
    """All that it holds in the kernel hangs on descriptors, which `close` or our death closes."""

    def __init__(self, file: str, defines: Mapping[str, int]) -> None:
        require_supported_machine()
        os.close(_create_table("check", _SMALLEST_TABLE))  # before bcc tries, and prints its own complaints
        self._compiled = compile_program(file, defines)
        self._functions: dict[tuple[str, int], int] = {}
        self._tables: dict[str, int] = {}
        with contextlib.ExitStack() as cleanup:
            for name, spec in self._compiled.tables.items():
                self._tables[name] = _create_table(name, spec)
                cleanup.callback(os.close, self._tables[name])
            self._cleanup = cleanup.pop_all()

    def function(self, name: str, kind: ProgramType, attach_type: int = DEFAULT_ATTACH_TYPE) -> int:
        """Loads a function, once, and gives its descriptor."""
        if (name, attach_type) not in self._functions:
            function = self._compiled.functions[name]
            code = function.linked(self._tables)
            try:
                descriptor = load_code(name, code, kind, attach_type, function.attach_btf_id)
            except OSError as error:
                log = _verifier_log(name, code, kind, attach_type, function.attach_btf_id)
                raise Error(f"the kernel refused the BPF function {name}: {error.strerror}.{log}") from None
            self._cleanup.callback(os.close, descriptor)
            self._functions[name, attach_type] = descriptor
        return self._functions[name, attach_type]

    def table(self, name: str, key: str = "I", value: str = "Q") -> Table:
        """A map, with its key and value described in the notation of `struct`."""
        table, spec = Table(self._tables[name], key, value), self._compiled.tables[name]
        assert (table.key.size, table.value.size) == (spec.key_size, spec.value_size), f"in C, {name} is {spec}"
        return table

    def ring(self, name: str) -> Ring:
        ring = Ring(self._tables[name], self._compiled.tables[name].max_entries)
        self._cleanup.callback(ring.close)
        return ring

    def attach_raw_tracepoint(self, tracepoint: str, function: str) -> int:
        """A descriptor; closing it detaches."""
        loaded, name = self.function(function, ProgramType.RAW_TRACEPOINT), buffer(f"{tracepoint}\0".encode())
        try:
            return bpf(Command.RAW_TRACEPOINT_OPEN, struct.pack("<QI", ctypes.addressof(name), loaded))
        except OSError as error:
            raise Error(f"cannot attach to the tracepoint {tracepoint}: {error.strerror}.") from None

    def close(self) -> None:
        self._cleanup.close()


def load_code(
    name: str,
    code: bytes,
    kind: ProgramType,
    attach_type: int,
    attach_btf_id: int = 0,
    log: ctypes.Array[ctypes.c_char] | None = None,
) -> int:
    """Raises OSError."""
    instructions, licence = buffer(code), buffer(b"GPL\0")  # the helpers that read memory demand it
    program = kind, len(code) // _INSTRUCTION_BYTES, ctypes.addressof(instructions), ctypes.addressof(licence)
    logging = (0, 0, 0) if log is None else (1, len(log), ctypes.addressof(log))
    attachment = ITERATOR_ATTACH_TYPE if kind is ProgramType.TRACING else attach_type, attach_btf_id
    attributes = _LOAD_ATTRIBUTES.pack(*program, *logging, _object_name(name), *attachment)
    while True:
        with contextlib.suppress(BlockingIOError):  # a signal interrupted the verifier
            return bpf(Command.PROG_LOAD, attributes)


def _verifier_log(name: str, code: bytes, kind: ProgramType, attach_type: int, attach_btf_id: int) -> str:
    log = buffer(_LOG_BYTES)
    with contextlib.suppress(OSError):
        os.close(load_code(name, code, kind, attach_type, attach_btf_id, log))
    return "".join(f"\n  {line}" for line in log.value.decode(errors="replace").splitlines()[-_LOG_LINES_SHOWN:])


def _create_table(name: str, spec: TableSpec) -> int:
    try:
        return bpf(Command.MAP_CREATE, struct.pack("<5I8x16s", *spec, _object_name(name)))
    except OSError as error:
        if error.errno in (errno.EPERM, errno.EACCES, errno.ENOSYS):
            raise Error(_NOT_ALLOWED) from None
        raise Error(f"cannot make the BPF table {name}: {error.strerror}. Lower --stack-storage-size.") from None


def _object_name(name: str) -> bytes:
    return name.encode()[:15]
