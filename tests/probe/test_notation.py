"""The texts are those that .NET prints for these bits."""

import contextlib
import random
import struct

import pytest

from dotnet_bpf.abi.probe import ArgumentValue, Form
from dotnet_bpf.formats.ecma335.il import Getter, as_getter
from dotnet_bpf.probe.values import notation
from dotnet_bpf.probe.values.display import describe
from dotnet_bpf.probe.values.shapes import Kind, Shape


@pytest.mark.parametrize(
    "text", ["0", "-0", "0.1", "0.0001", "1E-05", "99000000000000000", "1E+17", "NaN", "-Infinity"]
)
def test_a_double(text):
    assert notation.float_text(int.from_bytes(struct.pack("<d", float(text)), "little"), 8) == text


def test_times_are_read_back_as_they_are_written():
    chance = random.Random(5)
    for _ in range(500):
        ticks, span, minutes = (
            chance.randrange(10**12, 3 * 10**18),
            chance.randrange(-(10**18), 10**18),
            chance.randint(-840, 840),
        )
        assert notation.parse_date_time(notation.date_time_text(ticks | chance.randrange(4) << 62)) == ticks
        assert notation.parse_date_time(notation.date_time_offset_text(ticks, minutes % 65536)) == ticks
        assert notation.parse_time_span(notation.time_span_text(span % 2**64)) == span


def test_any_bits_give_a_text():
    chance = random.Random(6)
    for kind in Kind:
        for _ in range(200):
            size = chance.choice([4, 8]) if kind is Kind.FLOAT else 2 if kind is Kind.CHAR else 8
            value = ArgumentValue(form=Form.NUMBER, number=chance.getrandbits(8 * size), high=chance.getrandbits(64))
            assert describe(Shape(kind, "T", size), value, str).text


def test_any_text_is_read_or_refused():
    chance, read = random.Random(7), 0
    for _ in range(3000):
        text = "".join(chance.choices(["2025-01-31", "9999-13-", "T", "09:30", ":59", ".1", "+", "-", "Z", "٣"], k=3))
        for parse in notation.parse_date_time, notation.parse_time_span, notation.parse_date, notation.parse_guid:
            with contextlib.suppress(ValueError):
                read += isinstance(parse(text), int)
    assert read


@pytest.mark.parametrize(
    ("code", "getter"),
    [
        ("02 7b01000004 2a", Getter((0x04000001,))),
        ("00 02 7b01000004 6f2a00000a 0a2b0006 2a", Getter((0x04000001, 0x0A00002A))),
        ("02 7b01000004 8e69 2a", Getter((0x04000001,), takes_length=True)),
        ("02 7b01000004 02 7b02000004 59 2a", Getter((0x04000001,), less=0x04000002)),
        ("02 7b01000004 02 7b02000004 58 2a", None),  # a sum
        ("02 7b01000004 18 5a 2a", None),  # twice the field
        ("02 2a", None),
    ],
)
def test_only_a_getter_that_hands_on_a_field_is_one(code, getter):
    assert as_getter(bytes.fromhex(code)) == getter
