"""Logs of Mono's profiler, built as it writes them."""

import struct

from harness.nettraces import varint

POINTER_BASE, OBJECT_BASE, METHOD_BASE = 0x5500_0000_1000, 0x7F00_0000_8000 >> 3, 0x5600_0000_0000


def signed(value):
    return bytes([value & 0x7F]) if -64 <= value < 64 else bytes([value & 0x7F | 0x80]) + signed(value >> 7)


def pointer(value):
    return signed(value - POINTER_BASE)


def reference(address):
    return signed((address >> 3) - OBJECT_BASE)


def header(version=17):
    strings = b"".join(struct.pack("<I", len(text)) + text for text in (b"log\0", b"x86-64\0", b"linux\0"))
    return struct.pack("<I4B2Q3IH", 0x4D505A01, 3, 0, version, 8, 10**12, 0, 0, 0, 77, 4000) + strings


def buffer(*events, thread=1):
    data = b"".join(events)
    return struct.pack("<II5Q", 0x4D504C01, len(data), 0, POINTER_BASE, OBJECT_BASE, thread, METHOD_BASE) + data


def event(code, *fields, elapsed=1):
    return bytes([code]) + varint(elapsed) + b"".join(fields)


def type_definition(vtable, name):
    """Its class's id is the vtable's plus one."""
    loaded = event(0x22, b"\1", pointer(vtable + 1), pointer(0), name.encode(), b"\0")
    return loaded + event(0x22, b"\7", pointer(vtable), pointer(0), pointer(vtable + 1))


def heap_object(address, vtable, size, *targets):
    references = (varint(8) + reference(target) for target in targets)
    return event(0x26, reference(address), pointer(vtable), varint(size), b"\1", varint(len(targets)), *references)


def roots(*pairs):
    return event(0x36, varint(len(pairs)), *(pointer(slot) + reference(address) for slot, address in pairs))


def root_range(start, size, source, key=0):
    return event(0x46, pointer(start), varint(size), bytes([source]), pointer(key), b"label\0")


HEAP_BEGIN, HEAP_END = event(0x06), event(0x16)
