"""The payload of an EventCounters event."""

from __future__ import annotations

import struct
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.nettrace.reader import read_string

_MEAN, _INCREASE = struct.Struct("<d28xf"), struct.Struct("<df")


class CounterValue(NamedTuple):
    value: float  # the mean of a level, or the increase of a total
    seconds: float


def read_counter_name(payload: bytes) -> str:
    return read_string(payload, 0)[0]


def read_counter(payload: bytes, *, is_total: bool) -> CounterValue:
    """Its name, its name for people, and for a total its time scale come before the figures."""
    at = 0
    for _ in range(3 if is_total else 2):
        _, at = read_string(payload, at)
    try:
        return CounterValue(*(_INCREASE if is_total else _MEAN).unpack_from(payload, at))
    except struct.error:
        raise FormatError("a counter's event is cut short") from None
