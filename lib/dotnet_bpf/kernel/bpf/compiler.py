"""Compiling the C files of bpf/ with bcc, with no kernel headers. The result is cached."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dotnet_bpf import cache
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.bcc_loader import bcc_identity, load_bcc

ITERATOR_ATTACH_TYPE = 28

_CACHE_KIND = "program-1"
_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_ITERATOR_PREFIX = "bpf_iter__"
_INSTRUCTION = struct.Struct("<BBxxi")
_LOAD_64_BITS, _FROM_TABLE = 0x18, 1
_IMMEDIATE_AT = 4
# We load no debug information, and bcc runs LLVM's optimizer after clang has. Without both, a third of the time goes.
_CLANG_FLAGS = (b"-g0", b"-Xclang", b"-disable-llvm-passes")


class TableSpec(NamedTuple):
    """In the order of the kernel's own fields."""

    kind: int
    key_size: int
    value_size: int
    max_entries: int
    flags: int


class Function(NamedTuple):
    code: str  # in hex
    table_uses: list[tuple[int, str]]  # where in the code each table's descriptor belongs
    attach_btf_id: int

    def linked(self, descriptors: Mapping[str, int]) -> bytes:
        code = bytearray.fromhex(self.code)
        for offset, table in self.table_uses:
            struct.pack_into("<i", code, offset, descriptors[table])
        return bytes(code)


class Compiled(NamedTuple):
    tables: dict[str, TableSpec]
    functions: dict[str, Function]


def source_folder() -> str:
    """bpf/ lies inside an installed package, and beside lib/ in a checkout."""
    package = os.path.dirname(os.path.realpath(cache.__file__))
    installed = os.path.join(package, "bpf")
    return installed if os.path.isdir(installed) else os.path.normpath(os.path.join(package, "..", "..", "bpf"))


def program_text(file: str, defines: Mapping[str, int]) -> str:
    """One whole program. Each header is pasted in once, since bcc rewrites table calls only in the main file."""
    pasted: set[str] = set()

    def paste(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        with open(os.path.join(source_folder(), name), encoding="utf-8") as source:
            return _INCLUDE.sub(lambda include: paste(include[1]), source.read())

    return "".join(f"#define {name} {value:d}\n" for name, value in defines.items()) + paste(file)


def compile_program(file: str, defines: Mapping[str, int]) -> Compiled:
    text = program_text(file, defines)
    kernel = os.uname()
    key = "\n".join((kernel.release, kernel.version, bcc_identity(), text))
    tables, functions = json.loads(cache.cached(_CACHE_KIND, key, lambda: json.dumps(_compile(file, text)).encode()))
    return Compiled(
        {name: TableSpec(*fields) for name, fields in tables.items()},
        {name: Function(*fields) for name, fields in functions.items()},
    )


def _compile(file: str, text: str) -> Compiled:
    bcc = load_bcc()
    lib = bcc.lib
    flags = (ctypes.c_char_p * len(_CLANG_FLAGS))(*_CLANG_FLAGS)
    with stand_in_headers():
        handle = lib.bpf_module_create_c_from_string(text.encode(), 0, flags, len(flags), True, None)
    if not handle:
        raise Error(f"bcc {bcc.__version__} could not build {file}; its reason is above. Version 0.26 works.")
    module = ctypes.c_void_p(handle)
    try:
        tables = list(_tables(lib, module))
        by_descriptor = {descriptor: name for name, descriptor, _ in tables}
        names = [lib.bpf_function_name(module, index) for index in range(lib.bpf_num_functions(module))]
        functions = {name.decode(): _function(lib, module, name, by_descriptor) for name in names}
        return Compiled({name: spec for name, _, spec in tables}, functions)
    finally:
        lib.bpf_module_destroy(module)


def _tables(lib: Any, module: ctypes.c_void_p) -> Iterator[tuple[str, int, TableSpec]]:
    lib.bpf_table_name.restype = ctypes.c_char_p
    for index in range(lib.bpf_num_tables(module)):
        name = lib.bpf_table_name(module, ctypes.c_size_t(index))
        fields = ("type", "key_size", "leaf_size", "max_entries", "flags")
        spec = TableSpec(*(getattr(lib, f"bpf_table_{field}")(module, name) for field in fields))
        yield name.decode(), lib.bpf_table_fd(module, name), spec


def _function(lib: Any, module: ctypes.c_void_p, name: bytes, tables: Mapping[int, str]) -> Function:
    code = ctypes.string_at(lib.bpf_function_start(module, name), lib.bpf_function_size(module, name))
    uses = [
        (index * _INSTRUCTION.size + _IMMEDIATE_AT, tables[immediate])
        for index, (operation, registers, immediate) in enumerate(_INSTRUCTION.iter_unpack(code))
        if operation == _LOAD_64_BITS and registers >> 4 == _FROM_TABLE
    ]
    btf_id = 0
    if name.startswith(_ITERATOR_PREFIX.encode()):
        btf_id = lib.libbpf_find_vmlinux_btf_id(name[len(_ITERATOR_PREFIX) :], ITERATOR_ATTACH_TYPE)
    return Function(code.hex(), uses, max(btf_id, 0))


@contextlib.contextmanager
def stand_in_headers() -> Iterator[None]:
    variable = "BCC_KERNEL_SOURCE"
    before = os.environ.get(variable)
    os.environ[variable] = os.path.join(source_folder(), "kernel_headers")
    try:
        yield
    finally:
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before
