"""An argument's value, from the kernel's form to text."""

from __future__ import annotations

from dotnet_bpf.abi.probe import MAX_TEXT, Form
from dotnet_bpf.probe.results import Value
from dotnet_bpf.probe.values.shapes import Kind, Shape

UNREADABLE = Value("[unreadable]")
UNLISTED = Value("[other]")


def describe(shape: Shape | None, form: int, number: int, text: bytes) -> Value:
    """Any form but a type's."""
    if form == Form.NULL:
        return Value("null")
    if form == Form.STRING:
        kept = text[: 2 * number].decode("utf-16-le", "backslashreplace")
        return Value(kept if number <= MAX_TEXT else f"{kept}... ({number} characters)", is_string=True)
    if form != Form.NUMBER or shape is None:
        return UNREADABLE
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
