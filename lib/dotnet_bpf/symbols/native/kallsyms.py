"""Names of kernel functions."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.process.capabilities import Capability, lacking

_BLOCK_BYTES = 2048
_TEXT_TYPES = (b"t", b"T", b"w", b"W")
_END_MARKERS = (b"_etext", b"_einittext")
_MAX_MODULE_FUNCTION_BYTES = 64 << 10  # kallsyms gives no sizes, and modules have gaps between them
_ADDRESS_DIGITS = 16


class KernelSymbols:
    """Reads kallsyms only as far as the addresses asked for, and parses only the lines around them.

    The kernel's own symbols come first, in order. Those of modules and BPF programs follow, in none.
    """

    def __init__(self, path: str = "/proc/kallsyms") -> None:
        self._unread = _read_blocks(path)
        self._blocks: list[bytes] = []
        self._module_lines: list[bytes] = []

    def name(self, address: int) -> str | None:
        # Addresses have a fixed width, so lines sort as they are. This key sorts after each line for the address.
        key = b"%016x~" % address
        self._read_past(key)
        line = _last_before(self._module_lines, key)
        if line and not (self._blocks and line < self._blocks[0] < key):
            name = _function_name(line)
            if name and address - int(line[:_ADDRESS_DIGITS], 16) < _MAX_MODULE_FUNCTION_BYTES:
                return name
        lines = _last_before(self._blocks, key).splitlines()
        if not lines or (lines[-1] < key and self._blocks[-1] < key):
            return None
        return _function_name(_last_before(lines, key)) or None

    def _read_past(self, key: bytes) -> None:
        # An address below the kernel's own may be a module's, as on arm64.
        if self._blocks and self._blocks[0] < key < self._blocks[-1]:
            return
        known = len(self._module_lines)
        for block in self._unread:
            if b"\t" in block:
                lines = block.splitlines(keepends=True)
                self._module_lines += [line for line in lines if b"\t" in line and _function_name(line)]
                block = b"".join(line for line in lines if b"\t" not in line)
            if block:
                self._blocks.append(block)
                if self._blocks[0] < key < block and not self._module_lines:
                    return
        if len(self._module_lines) > known:
            self._module_lines.sort()


def why_hidden(path: str = "/proc/kallsyms") -> Diagnostic | None:
    """Why no kernel function can be symbolized, if that is so."""
    rows = (line.split() for block in _read_blocks(path) for line in block.splitlines())
    if next((row[0] for row in rows if row[1] in _TEXT_TYPES), b"0").strip(b"0"):
        return None
    missing = lacking([Capability.SYSLOG])
    hint = f"Allow {missing}." if missing else "Set kernel.kptr_restrict below 2."
    return Diagnostic(
        WarningCode.NO_KERNEL_SYMBOLS, f"{path} hides its addresses, so kernel frames have no names", hint
    )


def _read_blocks(path: str) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            while block := file.read(_BLOCK_BYTES) + file.readline():
                yield block
    except OSError:
        return


def _last_before(lines: list[bytes], key: bytes) -> bytes:
    index = bisect_right(lines, key)
    return lines[index - 1] if index else b""


def _function_name(line: bytes) -> str:
    """The name in a line. Empty for data, and for all symbols where the kernel hides their addresses."""
    address, kind, name = line.split()[:3]
    is_function = kind in _TEXT_TYPES and name not in _END_MARKERS
    return name.decode(errors="replace") if is_function and address.strip(b"0") else ""
