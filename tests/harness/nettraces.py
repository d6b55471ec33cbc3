"""NetTrace streams, built as the runtime writes them."""

import struct


def text(value):
    return f"{value}\0".encode("utf-16-le")


def varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


class Stream:
    def __init__(self, ticks_a_second=10**9):
        self.data = b"Nettrace\x14\0\0\0!FastSerialization.1"
        self._begin("Trace")
        self.data += struct.pack("<16xqqiiii", 5, ticks_a_second, 8, 1, 2, 1000) + b"\6"

    def define(self, number, provider, event_id, version=0):
        payload = struct.pack("<I", number) + text(provider) + struct.pack("<I", event_id) + text("")
        payload += struct.pack("<QIII", 0, version, 4, 0)
        return self._records("MetadataBlock", b"\x80\0" + varint(len(payload)) + payload)

    def events(self, *events):
        """Each is (type number, thread, sequence number, stack number, ticks, payload)."""
        records, last_sequence, last_ticks = b"", 0, 0
        for number, thread, sequence, stack, ticks, payload in events:
            steps = (sequence - last_sequence - 1) % 2**32, (ticks - last_ticks) % 2**64
            fields = (number, steps[0], thread, 0, thread, stack, steps[1])
            records += b"\x9f" + b"".join(map(varint, fields)) + bytes(16) + varint(len(payload)) + payload
            last_sequence, last_ticks = sequence, ticks
        return self._records("EventBlock", records)

    def stacks(self, first, *stacks):
        rows = (struct.pack(f"<I{len(stack)}Q", 8 * len(stack), *stack) for stack in stacks)
        return self.block("StackBlock", struct.pack("<II", first, len(stacks)) + b"".join(rows))

    def sequence_point(self, sequences):
        rows = (struct.pack("<QI", *row) for row in sequences.items())
        return self.block("SPBlock", struct.pack("<qI", 0, len(sequences)) + b"".join(rows))

    def block(self, name, body, size=None):
        self._begin(name)
        self.data += struct.pack("<I", len(body) if size is None else size)
        self.data += bytes(-len(self.data) % 4) + body + b"\6"
        return self

    def end(self):
        return self.data + b"\1"

    def _records(self, name, records):
        return self.block(name, struct.pack("<HH16x", 20, 1) + records)

    def _begin(self, name):
        self.data += b"\5\5\1" + struct.pack("<III", 2, 2, len(name)) + name.encode() + b"\6"
