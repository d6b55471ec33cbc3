"""The sparse arrays and hash tables of ReadyToRun images. Reading past the data's end raises IndexError."""

from __future__ import annotations

from collections.abc import Iterator

from dotnet_bpf.errors import FormatError

_BLOCK = 16


def read_unsigned(data: bytes, position: int) -> tuple[int, int]:
    """A number whose length is told by the low bits of its first byte, and the position after it."""
    first = data[position]
    if not first & 1:
        return first >> 1, position + 1
    if not first & 2:
        return first >> 2 | data[position + 1] << 6, position + 2
    if not first & 4:
        return first >> 3 | data[position + 1] << 5 | data[position + 2] << 13, position + 3
    if not first & 8:
        return int.from_bytes(data[position : position + 4], "little") >> 4, position + 4
    return int.from_bytes(data[position + 1 : position + 5], "little"), position + 5


def read_numbers(data: bytes, position: int, count: int) -> list[int]:
    numbers = []
    for _ in range(count):
        if (first := data[position]) & 1:
            number, position = read_unsigned(data, position)
        else:
            number, position = first >> 1, position + 1
        numbers.append(number)
    return numbers


def array_elements(data: bytes, limit: int) -> Iterator[tuple[int, int]]:
    """The index and the payload's position of each element of a NativeArray."""
    header, base = read_unsigned(data, 0)
    count, width = header >> 2, 1 << (header & 3)
    if count > limit:
        raise FormatError("it has more entry points than methods")
    for block in range(0, count, _BLOCK):
        at = base + block // _BLOCK * width
        # Each block is a binary tree that tests the index's bits from the highest.
        nodes = [(base + int.from_bytes(data[at : at + width], "little"), block, _BLOCK // 2)]
        while nodes:
            position, index, bit = nodes.pop()
            while bit:
                node = data[position]
                node, after = read_unsigned(data, position) if node & 1 else (node >> 1, position + 1)
                if node & 2:
                    nodes.append((position + (node >> 2), index | bit, bit >> 1))
                if not node & 1:
                    if not node & 2 and node >> 2 < _BLOCK:
                        yield block | node >> 2, after
                    break
                position, bit = after, bit >> 1
            else:
                yield index, position


def hashtable_payloads(data: bytes) -> Iterator[int]:
    """The position of each payload of a NativeHashtable."""
    buckets, width = 1 << (data[0] >> 2), 1 << (data[0] & 3)
    position, end = (1 + int.from_bytes(data[at : at + width], "little") for at in (1, 1 + buckets * width))
    if not position <= end <= len(data):
        raise FormatError("its table of generic methods is damaged")
    while position < end:
        start = position + 1  # after the hash
        distance, position = read_unsigned(data, start)
        bits = min(7 * (position - start), 32)
        if distance >> (bits - 1):
            distance -= 1 << bits
        if start + distance < 0:
            raise FormatError("its table of generic methods is damaged")
        yield start + distance
