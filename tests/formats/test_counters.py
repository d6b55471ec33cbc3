"""The payloads of EventCounters."""

import contextlib
import random
import struct

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.nettrace.counters import read_counter, read_counter_name


def texts(*words):
    return "".join(f"{word}\0" for word in words).encode("utf-16-le")


LEVEL = texts("queue", "Queue") + struct.pack("<ddiddf", 7.5, 0, 1, 7.5, 7.5, 2) + texts("Interval=1000", "Mean")
TOTAL = texts("throws", "Throws", "00:00:01") + struct.pack("<df", 500, 0.5) + texts("", "Interval=1000", "Sum")


def test_a_level_and_a_total():
    assert (read_counter_name(LEVEL), read_counter(LEVEL, is_total=False)) == ("queue", (7.5, 2))
    assert (read_counter_name(TOTAL), read_counter(TOTAL, is_total=True)) == ("throws", (500, 0.5))


def test_a_damaged_payload_is_read_or_refused():
    chance = random.Random(1)
    for _ in range(500):
        payload = bytearray(chance.choice((LEVEL, TOTAL)))
        payload[chance.randrange(len(payload))] = chance.randrange(256)
        with contextlib.suppress(FormatError):
            assert len(read_counter(bytes(payload[: chance.randrange(120)]), is_total=chance.random() < 0.5)) == 2
