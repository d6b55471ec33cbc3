"""A value, from the kernel's form to text."""

from __future__ import annotations

from collections.abc import Callable

from dotnet_bpf.abi.probe import MAX_TEXT, ArgumentValue, Form
from dotnet_bpf.probe.results import NULL, Value
from dotnet_bpf.probe.values import notation
from dotnet_bpf.probe.values.shapes import Kind, Shape

UNREADABLE = Value("[unreadable]")
UNLISTED = Value("[other]")
NO_RESULT = Value("[no result]")

_NOTATIONS: dict[Kind, Callable[[int, int], str]] = {
    Kind.GUID: notation.guid_text,
    Kind.DECIMAL: notation.decimal_text,
    Kind.DATE_TIME_OFFSET: notation.date_time_offset_text,
    Kind.DATE_TIME: lambda bits, _: notation.date_time_text(bits),
    Kind.TIME_SPAN: lambda bits, _: notation.time_span_text(bits),
    Kind.DATE: lambda bits, _: notation.date_text(bits),
    Kind.TIME: lambda bits, _: notation.time_text(bits),
}


def describe(shape: Shape | None, value: ArgumentValue, type_name: Callable[[int], str]) -> Value:
    form, number = value.form, value.number
    if form == Form.TYPE:
        return Value(type_name(number))
    if form == Form.NULL:
        return NULL
    if form == Form.STRING:
        kept = value.text[: 2 * number].decode("utf-16-le", "backslashreplace")
        return Value(kept if number <= MAX_TEXT else f"{kept}... ({number} characters)", is_string=True)
    if form != Form.NUMBER or shape is None:
        return UNREADABLE
    if shape.kind in _NOTATIONS:
        try:
            return Value(_NOTATIONS[shape.kind](number, value.high))
        except (ValueError, OverflowError):
            return Value(f"[invalid {shape.name}]")
    if shape.kind is Kind.FLOAT:
        return Value(notation.float_text(number, shape.size))
    if shape.kind is Kind.SIGNED and number >> 63:
        number -= 1 << 64
    if shape.members:
        return Value(_member_names(shape, number))
    if shape.kind is Kind.BOOL:
        return Value("true" if number else "false")
    if shape.kind is Kind.CHAR:
        return Value(chr(number).encode("utf-8", "backslashreplace").decode(), is_string=True)
    return Value(str(number))


def _member_names(shape: Shape, number: int) -> str:
    if exact := next((name for name, value in shape.members if value == number), None):
        return exact
    names, rest = [], number
    for name, value in sorted(shape.members if shape.flags else (), key=lambda member: -member[1]):
        if value and rest & value == value:
            names.append(name)
            rest &= ~value
    return " | ".join(reversed(names)) if names and not rest else str(number)
