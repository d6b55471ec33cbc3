"""The pointers in a library's data that lead into the library itself."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator

from dotnet_bpf.arch import machine
from dotnet_bpf.formats.elf.file import Elf

MAX_RELOCATION_BYTES = 16 << 20

_SHT_RELA, _SHT_RELR = 4, 19
_RELA = struct.Struct("<QQq")
_WORD = 8


def relative_pointers(elf: Elf) -> dict[int, int]:
    """What each points to, by its own address. Raises FormatError."""
    pointers: dict[int, int] = {}
    for kind in (_SHT_RELA, _SHT_RELR):
        for section in [each for each in elf.sections if each.type == kind and each.size <= MAX_RELOCATION_BYTES][:2]:
            data = elf.content(section)
            if kind == _SHT_RELA:
                rows = _RELA.iter_unpack(data[: len(data) - len(data) % _RELA.size])
                pointers.update(
                    (address, target) for address, info, target in rows if info == machine.RELATIVE_RELOCATION
                )
            else:
                for address in _packed_addresses(data[: MAX_RELOCATION_BYTES // 256]):
                    if (offset := elf.offset_of(address)) is not None:
                        pointers[address] = int.from_bytes(elf.read(offset, _WORD), "little")
    return pointers


def _packed_addresses(data: bytes) -> Iterator[int]:
    """An even word is an address, and an odd one is a bitmap of the 63 words that follow the last."""
    following = 0
    for word in array("Q", data[: len(data) - len(data) % _WORD]):
        if word & 1:
            yield from (following + _WORD * bit for bit in range(63) if word >> bit + 1 & 1)
            following += 63 * _WORD
        else:
            yield word
            following = word + _WORD
