"""The vDSO, which is in no file. Every 64-bit process of this kernel has the same one as we do."""

from __future__ import annotations

import os

from dotnet_bpf.process.system_calls import sealed_file

VDSO_PATH = "[vdso]"


def vdso_image() -> bytes:
    """Empty if the kernel maps none."""
    with open("/proc/self/maps", "rb") as maps:
        row = next((row for row in maps if row.endswith(b" [vdso]\n")), None)
    if row is None:
        return b""
    start, end = (int(bound, 16) for bound in row.split()[0].split(b"-"))
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), end - start, start)


def open_image(image: bytes) -> int:
    """A descriptor of a file with these bytes, for an address space to hand out like any other."""
    return sealed_file("vdso", image)
