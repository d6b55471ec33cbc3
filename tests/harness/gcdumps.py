""".gcdump files, built as dotnet-gcdump writes them."""

import struct


def _text(value):
    if value is None:
        return struct.pack("<i", -1)
    encoded = value.encode("utf-16-le")
    units = [chr(unit) for (unit,) in struct.iter_unpack("<H", encoded)]
    return struct.pack("<i", len(units)) + "".join(units).encode("utf-8", "surrogatepass")


def _number(value):
    count = next(count for count in range(1, 6) if -(1 << 7 * count - 1) <= value < 1 << 7 * count - 1)
    return bytes(value >> 7 * place & 0x7F | (0x80 if place else 0) for place in reversed(range(count)))


def _begin(name, version, oldest_reader):
    return b"\4\4\1" + struct.pack("<ii", version, oldest_reader) + _text(name) + b"\6"


def gcdump_of(nodes, version=10, multiplier=1.0, process=None, offsets=None):
    """`nodes` holds (type name, size, numbers of the nodes it points at). The first is the root."""
    types, places, descriptions = {"UNDEFINED": (0, 0)}, [], bytearray(2)
    for index, (name, size, children) in enumerate(nodes):
        number, usual_size = types.setdefault(name, (len(types), size))
        head = [2 * number] if size == usual_size else [2 * number + 1, size]
        places.append(len(descriptions))
        descriptions += b"".join(map(_number, [*head, len(children), *(child - index for child in children)]))
    places = offsets(places) if offsets else places
    graph = [
        _begin("Graphs.MemoryGraph", 1, 0),
        struct.pack("<qii", sum(size for _, size, _ in nodes), 0, len(types)),
        *(_text(name) + struct.pack("<i", size) + _text(None) for name, (_, size) in types.items()),
        struct.pack(f"<i{len(nodes)}Ii", len(nodes), *places, len(descriptions)) + descriptions,
        struct.pack("<i", len(nodes)) + bytes(8 * len(nodes)) + b"\x08\1\6",
    ]
    facts = struct.pack("<?ff", True, multiplier, multiplier) + b"\1\1" + _text(None) + bytes(8) + _text(None)
    facts += _text(process) + struct.pack("<iqqi", 7 if process else 0, 0, 0, 0)
    head = _text("!FastSerialization.1") + _begin("GCHeapDump", version, min(version, 8) if version < 11 else version)
    return head + b"".join(graph) + facts + b"\x0c\0\0\0\0\1\6\x0d" + _text("dotnet-gcdump") + b"\6"
