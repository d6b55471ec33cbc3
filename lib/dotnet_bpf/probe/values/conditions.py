"""A comparison of --where, in the form that bpf/programs/probe/compare.h takes."""

from __future__ import annotations

import contextlib
import math
import struct
from decimal import Decimal
from fractions import Fraction

from dotnet_bpf.abi import probe as abi
from dotnet_bpf.abi.probe import MAX_SOUGHT, MAX_TEXT, Collation, Condition, Form, Outcome
from dotnet_bpf.probe.values import notation
from dotnet_bpf.probe.values.paths.arguments import Argument
from dotnet_bpf.probe.values.shapes import INTEGERS, Kind, Shape, Unreadable
from dotnet_bpf.probe.values.where import Character, Comparison, Duration, Literal, TextTest, Word

_EQUALITY = (Outcome.EQUAL, Outcome.LESS | Outcome.GREATER)
_TEXTS = (Kind.STRING, Kind.SHARED, Kind.CHARACTERS)
_DECIMAL_BOUND = 1 << 100  # beyond twice the digits of any decimal
_TEXT_TESTS = {None: Collation.TEXT, TextTest.STARTS_WITH: Collation.PREFIX, TextTest.CONTAINS: Collation.SEARCH}
# For each kind that is written as a text: how that is read, how it is compared, and an example.
_WRITTEN = {
    Kind.GUID: (notation.parse_guid, Collation.BITS, "0f8fad5b-d9cb-469f-a165-70867728950e"),
    Kind.DATE_TIME: (notation.parse_date_time, Collation.TICKS, "2025-01-31T09:30:00"),
    Kind.DATE_TIME_OFFSET: (notation.parse_date_time, Collation.TICKS, "2025-01-31T09:30:00+01:00"),
    Kind.TIME_SPAN: (notation.parse_time_span, Collation.SIGNED, "00:01:30"),
    Kind.DATE: (notation.parse_date, Collation.BITS, "2025-01-31"),
    Kind.TIME: (notation.parse_time_span, Collation.SIGNED, "09:30:00"),
}
_COMPARABLE = {
    Kind.BOOL: "true or false",
    Kind.CHAR: "a character such as 'x'",
    Kind.ARRAY: "a length, or null",
    Kind.OBJECT: "null",
    Kind.FLOAT: "a number within its range",
    Kind.DECIMAL: "a number",
    **dict.fromkeys(_TEXTS, 'a string such as "text"'),
    **{kind: f'a text such as "{example}"' for kind, (_, _, example) in _WRITTEN.items()},
    Kind.TIME_SPAN: 'a time such as 500ms or "00:01:30"',
}


def build_condition(method_name: str, argument: Argument, comparison: Comparison) -> Condition:
    """Raises Unreadable if the literal does not suit the value."""
    shape, literal = argument.shape, comparison.literal
    about = f"--where {comparison.text}: '{argument.name}' of {method_name} is {shape.kind.value} ({shape.name})"
    form, ordered = Form.NUMBER, shape.kind is not Kind.GUID
    if literal == Word("null") and argument.may_be_null:
        form, ordered, collation, number = Form.NULL, False, Collation.BITS, 0
    elif isinstance(literal, str | Character) and shape.kind in _TEXTS:
        form, ordered, number = Form.STRING, False, len(_utf16(literal)) // 2
        collation = _TEXT_TESTS[comparison.text_test] if number or not comparison.text_test else Collation.PREFIX
        if number > (most := MAX_SOUGHT if collation is Collation.SEARCH else MAX_TEXT):
            raise Unreadable(f"{about}, and the text that it is compared with may have at most {most} characters")
        if collation is Collation.SEARCH and "\0" in _text(literal):
            raise Unreadable(f"{about}, and \\0 cannot be looked for")
    elif comparison.text_test:
        raise Unreadable(f"{about}, and only a string can start with a text or contain one")
    elif found := _number(shape, literal):
        collation, number = found
    else:
        raise Unreadable(f"{about}. Compare it with {_comparable(shape)}")
    if not ordered and comparison.accepts not in _EQUALITY:
        raise Unreadable(f"{about}. Use == or !=")
    return Condition(abi.OPERAND.pack(argument.operand), _wide(number), form, collation, comparison.accepts)


def literal_tables(literal: Literal) -> abi.Literal:
    """All the forms that it may be needed in, since one path may have another type in each method."""
    text, places = _utf16(literal), [0] * (2 * 256)
    for at, byte in enumerate(text[: 2 * MAX_SOUGHT]):
        places[at % 2 * 256 + byte] |= 1 << at // 2
    number = Fraction(literal) if isinstance(literal, int | Decimal) else Fraction(0)
    scaled = (number * 10**scale for scale in range(abi.DECIMAL_SCALES))
    doubled = (max(-_DECIMAL_BOUND, min(_DECIMAL_BOUND, math.floor(each) + math.ceil(each))) for each in scaled)
    return abi.Literal(
        text, b"\xff" * len(text), struct.pack(f"<{len(places)}Q", *places), b"".join(map(_wide, doubled))
    )


def _text(literal: Literal) -> str:
    return chr(literal.code) if isinstance(literal, Character) else literal if isinstance(literal, str) else ""


def _utf16(literal: Literal) -> bytes:
    return _text(literal).encode("utf-16-le", "surrogatepass")


def _wide(number: int) -> bytes:
    return (number % (1 << 128)).to_bytes(16, "little")


def _number(shape: Shape, literal: Literal) -> tuple[Collation, int] | None:
    is_number = isinstance(literal, int | Decimal)
    with contextlib.suppress(ValueError, OverflowError):
        if shape.kind in _WRITTEN and isinstance(literal, str):
            parse, collation, _ = _WRITTEN[shape.kind]
            return collation, parse(literal)
        if shape.kind is Kind.FLOAT and isinstance(literal, int | Decimal):
            size = int.from_bytes(struct.pack("<d" if shape.size == 8 else "<f", abs(float(literal))), "little")
            return Collation.FLOAT, -size if literal < 0 else size
    if shape.kind is Kind.DECIMAL and is_number:
        return Collation.DECIMAL, 0
    if shape.kind is Kind.TIME_SPAN and isinstance(literal, Duration) and abs(literal.ticks) < 1 << 63:
        return Collation.SIGNED, literal.ticks
    whole = _integer(shape, literal)
    return None if whole is None else (Collation.SIGNED if shape.kind is Kind.SIGNED else Collation.BITS, whole)


def _integer(shape: Shape, literal: Literal) -> int | None:
    if isinstance(literal, Word):
        names = {"false": 0, "true": 1} if shape.kind is Kind.BOOL else dict(shape.members)
        return names.get(literal.text.rpartition(".")[2])
    if not isinstance(literal, int):
        text = _utf16(literal)
        return int.from_bytes(text, "little") if shape.kind is Kind.CHAR and len(text) == 2 else None
    return literal if shape.kind in (*INTEGERS, Kind.ARRAY) and literal in _range(shape) else None


def _range(shape: Shape) -> range:
    count = 1 << 8 * shape.size
    return range(-count // 2, count // 2) if shape.kind is Kind.SIGNED else range(count)


def _comparable(shape: Shape) -> str:
    if shape.members:
        return "a number, or one of " + ", ".join(name for name, _ in shape.members[:20])
    return _COMPARABLE.get(shape.kind) or f"a whole number from {_range(shape).start} to {_range(shape).stop - 1}"
