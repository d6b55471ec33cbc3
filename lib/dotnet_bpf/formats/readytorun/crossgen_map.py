"""The maps that crossgen writes for a ReadyToRun image: `Name.ni.{MVID}.map` and `Name.ni.r2rmap`."""

from __future__ import annotations

import bisect
import re
from array import array

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.pe import PE
from dotnet_bpf.formats.method_name import parse_name
from dotnet_bpf.formats.perfmap import RECORD
from dotnet_bpf.formats.text import decode_text
from dotnet_bpf.model import Body, Tier

MAX_MAP_BYTES = 256 << 20

_SIGNATURE_ROW, _FIRST_HEADER_ROW = 0xFFFFFFFF, 0xFFFFFFF0
_SIGNATURE_ENTRY = 21


class CrossgenMap:
    """The bodies that a crossgen map lists, by address. A name is parsed only when its body is asked for."""

    def __init__(self, data: bytes) -> None:
        if len(data) > MAX_MAP_BYTES:
            raise FormatError(f"it is larger than {MAX_MAP_BYTES >> 20} MiB")
        self.signature = ""
        self.damaged: list[int] = []  # line numbers
        rows = []
        match = re.compile(RECORD).match
        for number, line in enumerate(re.sub(r"\r+\n|\r", "\n", decode_text(data).text).split("\n"), 1):
            record = match(line)
            address = int(record[1], 16) if record else -1
            if not record or address > _SIGNATURE_ROW or "\ufffd" in line:
                if line.strip("\0\x1a \t\ufeff"):
                    self.damaged.append(number)
            elif address == _SIGNATURE_ROW:
                self.signature = record[3].strip().lower()
            elif address < _FIRST_HEADER_ROW:
                rows.append((address, int(record[2], 16), record[3].rstrip()))
        if not rows and self.damaged:
            raise FormatError("no line of it reads `ADDRESS SIZE NAME`")
        rows.sort(key=lambda row: row[0])
        self.starts = array("Q", [row[0] for row in rows])
        self._sizes = array("I", [row[1] for row in rows])
        self.names = [row[2] for row in rows]

    def shift(self, distance: int) -> None:
        self.starts = array("Q", [max(0, start + distance) for start in self.starts])

    def find(self, rva: int) -> int | None:
        position = bisect.bisect_right(self.starts, rva) - 1
        return position if position >= 0 and rva < self.starts[position] + self._sizes[position] else None

    def body(self, position: int) -> Body:
        method, _ = parse_name(self.names[position])
        return Body(self.starts[position], self._sizes[position], method, Tier.READY_TO_RUN)


def map_name(assembly: str, mvid: str) -> str:
    """The file's name. The assembly's is the target's to choose, so it may not lead to another folder."""
    stem = re.sub(r"[^\w.+ -]", "_", assembly).encode()[:180].decode(errors="ignore")
    return f"{stem}.ni.{{{mvid}}}.map"


def image_signature(pe: PE) -> str:
    """What an `.r2rmap` of this image states in its first row; empty if the image does not say."""
    for entry in pe.debug_entries():
        if entry.kind == _SIGNATURE_ENTRY and entry.data[:4] == b"R2RM":
            return entry.data[4:20].hex()
    return ""
