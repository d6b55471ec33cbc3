"""The compressed integers of ECMA-335, which signatures and PDBs are made of."""

from __future__ import annotations

from dotnet_bpf.errors import FormatError


class BlobReader:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position

    @property
    def exhausted(self) -> bool:
        return self.position >= len(self.data)

    def byte(self) -> int:
        try:
            value = self.data[self.position]
        except IndexError:
            raise FormatError("a blob ends too early") from None
        self.position += 1
        return value

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise FormatError("a blob ends too early")
        return self.data[start : self.position]

    def unsigned(self) -> int:
        data, at = self.data, self.position
        try:
            if (first := data[at]) < 0x80:
                self.position = at + 1
                return first
            if first < 0xC0:
                self.position = at + 2
                return (first & 0x3F) << 8 | data[at + 1]
        except IndexError:
            raise FormatError("a blob ends too early") from None
        self.position = at + 1
        return (first & 0x1F) << 24 | int.from_bytes(self.take(3), "big")

    def signed(self) -> int:
        start = self.position
        value = self.unsigned()
        sign = {1: 1 << 6, 2: 1 << 13, 4: 1 << 28}[self.position - start]
        return (value >> 1) - (sign if value & 1 else 0)
