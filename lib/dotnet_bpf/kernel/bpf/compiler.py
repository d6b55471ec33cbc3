"""Compiling a program with bcc, with no kernel headers. The result suits any kernel.

The package ships each program compiled, so bcc is needed only once a source has been changed.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import json
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dotnet_bpf import cache
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf import routines
from dotnet_bpf.kernel.bpf.bcc_loader import OLDEST_BCC, bcc_identity, load_bcc
from dotnet_bpf.kernel.bpf.loops import close_loops_with_jumps
from dotnet_bpf.kernel.bpf.maps import MapSpec
from dotnet_bpf.kernel.bpf.sources import Variant, source_folder
from dotnet_bpf.kernel.bpf.syscall import INSTRUCTION, ProgramType
from dotnet_bpf.progress import waiting_for

LOAD_64_BITS, FROM_MAP = 0x18, 1

_FORMAT = "program-4"  # change it whenever this file, loops.py or routines.py makes something else of the same sources
_GZIP = 16 + zlib.MAX_WBITS
_IMMEDIATE_AT = 4
# We load no debug information, and bcc runs LLVM's optimizer after clang has. Without both, a third of the time goes.
_CLANG_FLAGS = ("-g0", "-Xclang", "-disable-llvm-passes")
# A function's context tells its type.
_ENTRY_POINT = re.compile(r"^int (\w+)\(struct (\w+) \*ctx\)", re.MULTILINE)
_TYPES = {
    "pt_regs": ProgramType.KPROBE,
    "bpf_perf_event_data": ProgramType.PERF_EVENT,
    "bpf_raw_tracepoint_args": ProgramType.RAW_TRACEPOINT,
    "task_iteration": ProgramType.TRACING,
}


class Function(NamedTuple):
    """One compiled entry point."""

    kind: int  # a ProgramType
    code: str  # in hex
    map_uses: list[tuple[int, str]]  # where in the code each map's descriptor belongs

    def linked(self, descriptors: Mapping[str, int]) -> bytes:
        code = bytearray.fromhex(self.code)
        for offset, name in self.map_uses:
            struct.pack_into("<i", code, offset, descriptors[name])
        return bytes(code)


class Compiled(NamedTuple):
    maps: dict[str, MapSpec]
    functions: dict[str, Function]


def compile_program(variant: Variant) -> Compiled:
    text = variant.text()
    digest = source_digest(text)
    stored = shipped(variant, digest)
    stored = stored or cache.cached(_FORMAT, f"{bcc_identity()} {digest}", lambda: _compiled_json(variant, text))
    maps, functions = json.loads(stored)
    return Compiled(
        {name: MapSpec(*fields) for name, fields in maps.items()},
        {name: Function(*fields) for name, fields in functions.items()},
    )


def shipped_path(variant: Variant) -> Path:
    name = "+".join([variant.program, *sorted(switch.removeprefix("WITH_").lower() for switch in variant.switches)])
    return source_folder() / "compiled" / variant.cpu / f"{name}.json.gz"


def shipped(variant: Variant, digest: str) -> bytes | None:
    """None unless it was compiled from these very sources. A file is their digest on one line, and then JSON."""
    with contextlib.suppress(OSError, zlib.error):
        first, _, rest = zlib.decompress(shipped_path(variant).read_bytes(), _GZIP).partition(b"\n")
        return rest if first == digest.encode() else None
    return None


def to_ship(variant: Variant) -> bytes:
    """The content of its file."""
    text, packer = variant.text(), zlib.compressobj(9, wbits=_GZIP)
    return packer.compress(f"{source_digest(text)}\n".encode() + _compiled_json(variant, text)) + packer.flush()


def source_digest(text: str) -> str:
    """Of all that the compiler is given."""
    folder = source_folder() / "kernel_headers"
    headers = [(str(path.relative_to(folder)), path.read_text("utf-8")) for path in sorted(folder.rglob("*.h"))]
    return hashlib.sha256(json.dumps([_FORMAT, _CLANG_FLAGS, headers, text]).encode()).hexdigest()


def _compiled_json(variant: Variant, text: str) -> bytes:
    return json.dumps(_compile(variant, text)).encode()


def _compile(variant: Variant, text: str) -> Compiled:
    with waiting_for(f"bcc to compile {variant}, whose sources have changed"), stand_in_headers():
        bcc = load_bcc()
        lib = bcc.lib
        flags = (ctypes.c_char_p * len(_CLANG_FLAGS))(*map(str.encode, _CLANG_FLAGS))
        handle = lib.bpf_module_create_c_from_string(text.encode(), 0, flags, len(flags), True, None)
    if not handle:
        raise Error(
            f"bcc {bcc.__version__} could not build {variant}; see above. {OLDEST_BCC} and later are supported."
        )
    module = ctypes.c_void_p(handle)
    try:
        maps = list(_maps(lib, module))
        by_descriptor = {descriptor: name for name, descriptor, _ in maps}
        contexts = dict(_ENTRY_POINT.findall(text))
        names = [lib.bpf_function_name(module, index).decode() for index in range(lib.bpf_num_functions(module))]
        codes, numbered = {name: _code(lib, module, name) for name in names}, routines.numbered(text)
        functions = {
            name: _function(routines.link(code, lambda it: codes[numbered[it]]), _TYPES[contexts[name]], by_descriptor)
            for name, code in codes.items()
            if name not in numbered.values()
        }
        return Compiled({name: spec for name, _, spec in maps}, functions)
    finally:
        lib.bpf_module_destroy(module)


def _maps(lib: Any, module: ctypes.c_void_p) -> Iterator[tuple[str, int, MapSpec]]:
    lib.bpf_table_name.restype = ctypes.c_char_p
    for index in range(lib.bpf_num_tables(module)):
        name = lib.bpf_table_name(module, ctypes.c_size_t(index))
        fields = ("type", "key_size", "leaf_size", "max_entries", "flags")
        spec = MapSpec(*(getattr(lib, f"bpf_table_{field}")(module, name) for field in fields))
        yield name.decode(), lib.bpf_table_fd(module, name), spec


def _code(lib: Any, module: ctypes.c_void_p, name: str) -> bytes:
    symbol = name.encode()
    code = ctypes.string_at(lib.bpf_function_start(module, symbol), lib.bpf_function_size(module, symbol))
    return close_loops_with_jumps(code)


def _function(code: bytes, kind: ProgramType, maps: Mapping[int, str]) -> Function:
    uses = [
        (index * INSTRUCTION.size + _IMMEDIATE_AT, maps[immediate])
        for index, (operation, registers, _, immediate) in enumerate(INSTRUCTION.iter_unpack(code))
        if operation == LOAD_64_BITS and registers >> 4 == FROM_MAP
    ]
    return Function(kind, code.hex(), uses)


@contextlib.contextmanager
def stand_in_headers() -> Iterator[None]:
    variable = "BCC_KERNEL_SOURCE"
    before = os.environ.get(variable)
    os.environ[variable] = str(source_folder() / "kernel_headers")
    try:
        yield
    finally:
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before
