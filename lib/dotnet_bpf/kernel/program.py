"""Compiling the C files of bpf/, with no kernel headers, and loading their functions."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
from collections.abc import Iterator, Mapping
from enum import IntEnum

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bcc_loader import load_bcc, require_supported_machine
from dotnet_bpf.kernel.tables import Ring, Table

_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
DEFAULT_ATTACH_TYPE = -1
_NOT_ALLOWED = (
    "the kernel does not allow BPF here. In a container, add CAP_SYS_ADMIN (or CAP_BPF and CAP_PERFMON), "
    "or run this on the host; otherwise check /sys/kernel/security/lockdown."
)


class ProgramType(IntEnum):
    KPROBE = 2  # uprobes too
    PERF_EVENT = 7
    RAW_TRACEPOINT = 17
    TRACING = 26


def source_folder() -> str:
    """bpf/ lies inside an installed package, and beside lib/ in a checkout."""
    package = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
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


class Program:
    """A compiled file. All that it holds in the kernel hangs on descriptors, which `close` or our death closes."""

    def __init__(self, file: str, defines: Mapping[str, int]) -> None:
        require_supported_machine()
        bcc = load_bcc()
        self._lib = bcc.lib
        self._cleanup = contextlib.ExitStack()
        self._functions: dict[tuple[str, int], int] = {}
        self._require_permission()
        with _stand_in_headers():
            self._module = self._lib.bpf_module_create_c_from_string(
                program_text(file, defines).encode(), 0, None, 0, True, None
            )
        if not self._module:
            raise Error(f"bcc {bcc.__version__} could not build {file}; its reason is above. Version 0.26 works.")
        self._cleanup.callback(self._lib.bpf_module_destroy, self._module)

    def function(self, name: str, kind: ProgramType, attach_type: int = DEFAULT_ATTACH_TYPE) -> int:
        """Loads a function, once, and gives its descriptor."""
        if (name, attach_type) not in self._functions:
            lib, module, symbol = self._lib, self._module, name.encode()
            code = lib.bpf_function_start(module, symbol), lib.bpf_function_size(module, symbol)
            about = lib.bpf_module_license(module), lib.bpf_module_kern_version(module)
            descriptor = lib.bcc_func_load(module, kind, symbol, *code, *about, 0, None, 0, None, attach_type)
            if descriptor < 0:
                raise Error(f"the kernel refused the BPF function {name}: {os.strerror(ctypes.get_errno())}.")
            self._cleanup.callback(os.close, descriptor)
            self._functions[name, attach_type] = descriptor
        return self._functions[name, attach_type]

    def table(self, name: str, key: str = "I", value: str = "Q") -> Table:
        """A map, with its key and value described in the notation of `struct`."""
        lib, module, symbol = self._lib, self._module, name.encode()
        table = Table(lib, lib.bpf_table_fd(module, symbol), key, value)
        sizes = lib.bpf_table_key_size(module, symbol), lib.bpf_table_leaf_size(module, symbol)
        assert (table.key.size, table.value.size) == sizes, f"{name} has sizes {sizes} in C"
        return table

    def ring(self, name: str) -> Ring:
        ring = Ring(self._lib, self._lib.bpf_table_fd(self._module, name.encode()))
        self._cleanup.callback(ring.close)
        return ring

    def attach_raw_tracepoint(self, tracepoint: str, function: str) -> int:
        """A descriptor; closing it detaches."""
        loaded = self.function(function, ProgramType.RAW_TRACEPOINT)
        link: int = self._lib.bpf_attach_raw_tracepoint(loaded, tracepoint.encode())
        if link < 0:
            raise Error(f"cannot attach to the tracepoint {tracepoint}: {os.strerror(ctypes.get_errno())}.")
        return link

    def close(self) -> None:
        self._cleanup.close()

    def _require_permission(self) -> None:
        """Asks before bcc does, which would print its own complaint for each table."""
        hash_table = 1
        descriptor = self._lib.bcc_create_map(hash_table, b"check", 4, 4, 1, 0)
        if descriptor >= 0:
            os.close(descriptor)
        elif ctypes.get_errno() in (errno.EPERM, errno.EACCES, errno.ENOSYS):
            raise Error(_NOT_ALLOWED)


@contextlib.contextmanager
def _stand_in_headers() -> Iterator[None]:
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
