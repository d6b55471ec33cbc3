"""Parsing a pprof file piece by piece, so that its memory follows what is distinct in it, and not its size."""

from __future__ import annotations

import io
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.report.pprof.schema import profile_class

MAX_BYTES = 1 << 30  # after gunzip
MAX_TABLE_BYTES = 64 << 20  # of all that is no sample
MAX_ROWS = 4_000_000  # samples, their values and labels, and the rows of all tables together
MAX_FRAMES = 32_000_000  # in all distinct stacks together
MAX_SAMPLE_TYPES = 256
MAX_FIELD_BYTES = 1 << 20

_PIECE_BYTES = 1 << 16
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_NOT_PPROF = "it is neither text nor a whole pprof file. Give a profile that dotnet-profile wrote."

RawLabels = tuple[tuple[int, int, int], ...]  # each one's key, string and number


class Parsed(NamedTuple):
    tables: Any  # the message without its samples
    stacks: list[bytes]  # location ids of 64 bits, which as Python's integers would take five times the memory
    columns: dict[int, dict[RawLabels, dict[int, int]]]  # by sample type and labels, the weight of each stack's index


def parse(stream: io.BufferedReader) -> Parsed:
    from google.protobuf.message import DecodeError

    tables = profile_class()()
    stacks: dict[bytes, int] = {}
    columns: dict[int, dict[RawLabels, dict[int, int]]] = {}
    rows = frames = table_bytes = 0
    for data in _pieces(stream):
        try:
            piece = profile_class().FromString(data)
        except DecodeError:
            raise FormatError(_NOT_PPROF) from None
        for sample in piece.sample:
            if not 0 < len(sample.value) <= MAX_SAMPLE_TYPES:
                raise FormatError(f"it is a damaged pprof file: a sample has no value, or over {MAX_SAMPLE_TYPES}.")
            known, locations = len(stacks), array("Q", sample.location_id)
            number = stacks.setdefault(locations.tobytes(), known)
            frames += len(locations) * (number == known)
            labels = tuple((label.key, label.str, label.num) for label in sample.label)
            for column, value in enumerate(sample.value):
                if value:
                    groups = columns.setdefault(column, {})
                    rows += 1 + len(labels) * (labels not in groups)
                    weights = groups.setdefault(labels, {})
                    weights[number] = weights.get(number, 0) + value
            rows += not any(sample.value)
        piece.ClearField("sample")
        rows += sum(len(table) for _, table in piece.ListFields() if hasattr(table, "__len__"))
        rows += sum(len(location.line) for location in piece.location)
        table_bytes += piece.ByteSize()
        if rows > MAX_ROWS or frames > MAX_FRAMES or table_bytes > MAX_TABLE_BYTES:
            raise FormatError(
                f"it has more than {MAX_ROWS:,} samples, names and locations, {MAX_FRAMES:,} frames, "
                f"or {MAX_TABLE_BYTES >> 20} MiB of names. Split it."
            )
        tables.MergeFrom(piece)
    if not (tables.sample_type and tables.string_table[:1] == [b""]):
        raise FormatError(_NOT_PPROF)
    return Parsed(tables, list(stacks), columns)


def _pieces(stream: io.BufferedReader) -> Iterator[bytes]:
    """Runs of whole fields. Each is a message of its own."""
    pending, size = b"", 0
    while data := stream.read(_PIECE_BYTES):
        pending += data
        size += len(data)
        end = _end_of_whole_fields(pending)
        if size > MAX_BYTES:
            raise FormatError(f"it holds more than {MAX_BYTES >> 20:,} MiB, the limit for a pprof file.")
        if len(pending) - end > MAX_FIELD_BYTES:
            raise FormatError(_NOT_PPROF)
        yield pending[:end]
        pending = pending[end:]
    if pending:
        raise FormatError(_NOT_PPROF)


def _end_of_whole_fields(data: bytes) -> int:
    end = 0
    try:
        while end < len(data):
            tag, at = _varint(data, end)
            if tag & 7 in (_VARINT, _DELIMITED):
                number, at = _varint(data, at)
                at += number if tag & 7 == _DELIMITED else 0
            elif tag & 7 in (_FIXED_64, _FIXED_32):
                at += 8 if tag & 7 == _FIXED_64 else 4
            else:
                raise FormatError(_NOT_PPROF)
            if at > len(data):
                break
            end = at
    except IndexError:
        pass
    return end


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise FormatError(_NOT_PPROF)
