"""ELF files for tests: damaged copies of real ones, tiny ones built here, and what binutils say of them."""

import bisect
import struct
import subprocess
from pathlib import Path

from dotnet_bpf.abi.unwind import RuleKind
from dotnet_bpf.formats.elf.eh_frame.rows import unwind_rows
from dotnet_bpf.formats.elf.file import Elf


def output_of(*command):
    return subprocess.run([str(part) for part in command], capture_output=True, text=True, check=True).stdout


def own_library(name):
    """The path of a library that this Python has loaded."""
    rows = Path("/proc/self/maps").read_text().splitlines()
    return Path(next(row.split()[-1] for row in rows if f"/{name}" in row))


def rows_of(data):
    return list(struct.iter_unpack("<II", unwind_rows(Elf(data))))


def rule_at(rows, address):
    index = bisect.bisect_left(rows, (address + 1,))
    return rows[index - 1][1] if index else RuleKind.UNKNOWN


def nm(path):
    """(address, size) by name."""
    rows = (row.split() for row in output_of("nm", "-S", "--defined-only", path).splitlines())
    return {row[-1]: (int(row[0], 16), int(row[1], 16) if len(row) == 4 else 0) for row in rows}


def addr2line(path, address):
    """The function, file and line."""
    function, place = output_of("addr2line", "-f", "-e", path, hex(address)).splitlines()
    file, _, line = place.split(" (")[0].rpartition(":")
    return function, file, int(line) if line.isdigit() else 0


def damaged(data, random, start=0, size=None):
    """A copy with a few bytes of that part changed, often to the extreme values."""
    copy = bytearray(data)
    for _ in range(random.randint(1, 8)):
        copy[start + random.randrange(size or len(data))] = random.choice((0, 0x7F, 0x80, 0xFF, random.randrange(256)))
    return bytes(copy)


def with_eh_frame(functions):
    """A file with only an .eh_frame, at address 0, from (start, size, instructions). Its CIE is the usual one."""
    cie = b"\0\0\0\0\x01zR\0\x01\x78\x10\x01\x03" + b"\x0c\x07\x08\x90\x01"
    data = bytearray(struct.pack("<I", len(cie)) + cie)
    for start, size, code in functions:
        data += struct.pack("<IIIIB", 13 + len(code), len(data) + 4, start, size, 0) + code
    names = b"\0.eh_frame\0"
    header = struct.pack("<4sBB10xHH4xQQQ6xHHHHH", b"\x7fELF", 2, 1, 3, 62, 0, 0, 64, 56, 0, 64, 2, 0)
    sections = struct.pack("<IIQQQQ24x", 0, 3, 0, 0, 192, len(names))
    sections += struct.pack("<IIQQQQ24x", 1, 1, 0, 0, 192 + len(names), len(data))
    return header + sections + names + bytes(data)
