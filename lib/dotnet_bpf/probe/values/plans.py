"""What the kernel reads at a body's entry, in the form that bpf/programs/probe/arguments.h takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.abi.probe import (
    CONDITION,
    MAX_TEXT,
    OPERAND,
    Condition,
    Form,
    Operand,
    Outcome,
    Reading,
    ReadPlan,
    Storage,
)
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.probe.values.arguments import Argument, Arguments, Instantiation, Unreadable, Unsettled
from dotnet_bpf.probe.values.shapes import INTEGERS, REFERENCES, Kind, Shape
from dotnet_bpf.probe.values.where import Character, Comparison, Filter, Literal, Word

_READINGS = {
    Kind.SIGNED: Reading.SIGNED,
    Kind.STRING: Reading.STRING,
    Kind.ARRAY: Reading.LENGTH,
    Kind.OBJECT: Reading.TYPE,
    Kind.SHARED: Reading.STRING_OR_TYPE,
}
_NOTHING = OPERAND.pack(Operand())
_NOWHERE = OPERAND.pack(Operand(Storage.NOWHERE, Reading.UNSIGNED))  # reading it fails, and that is counted
_EQUALITY = (Outcome.EQUAL, Outcome.LESS | Outcome.GREATER)


class Plan(NamedTuple):
    """What is read at one body's entry."""

    for_kernel: ReadPlan
    shown: tuple[Argument | None, ...]
    faults: tuple[str, ...]  # what cannot be read, and why
    settled: bool  # else it may turn out better later


class Planner:
    def __init__(self, arguments: Arguments, shown: Sequence[str], where: Filter) -> None:
        self._arguments = arguments
        self._shown = shown
        self._comparisons = where
        self._plans: dict[tuple[ProbedMethod, Instantiation], Plan] = {}

    def is_needed(self, method: ProbedMethod) -> bool:
        return bool(self._shown or self._comparisons or method.state_machine)

    def refusals(self, method: ProbedMethod, *, has_code: bool) -> tuple[list[str | None], str | None]:
        """Why each shown argument can be read in no body of the method, and why the filter can be tested in none."""

        def refusal(wanted: str, comparison: Comparison | None = None) -> str | None:
            try:
                argument = self._arguments.find(method, wanted, Instantiation())
                if comparison:
                    _condition(method, argument, comparison)
            except Unreadable as error:
                can_wait = isinstance(error, Unsettled) and (method.generic or not has_code)
                return None if can_wait else str(error)
            return None

        of_filter = (refusal(comparison.argument, comparison) for comparison in self._comparisons)
        return [refusal(wanted) for wanted in self._shown], next(filter(None, of_filter), None)

    def plan(self, method: ProbedMethod, instantiation: Instantiation) -> Plan:
        plan = self._plans.get((method, instantiation)) or self._build(method, instantiation)
        if plan.settled:
            self._plans[method, instantiation] = plan
        return plan

    def _build(self, method: ProbedMethod, instantiation: Instantiation) -> Plan:
        errors: list[Unreadable] = []
        state = _NOTHING
        if method.state_machine:
            try:
                state = _operand(self._arguments.state(method, instantiation))
            except Unreadable as error:
                errors.append(error)
                state = _NOWHERE
        shown: list[Argument | None] = []
        for wanted in self._shown:
            try:
                shown.append(self._arguments.find(method, wanted, instantiation))
            except Unreadable as error:
                errors.append(error)
                shown.append(None)
        conditions = []
        for comparison in self._comparisons:
            try:
                argument = self._arguments.find(method, comparison.argument, instantiation)
                conditions.append(_condition(method, argument, comparison))
            except Unreadable as error:
                errors.append(error)
                conditions.append(Condition(_NOWHERE, follows_or=comparison.follows_or))
        operands = b"".join(_operand(argument) if argument else _NOWHERE for argument in shown)
        for_kernel = ReadPlan(state, operands, b"".join(map(CONDITION.pack, conditions)))
        settled = not any(isinstance(error, Unsettled) for error in errors)
        return Plan(for_kernel, tuple(shown), tuple(map(str, errors)), settled)


def literal_text(literal: Literal) -> bytes:
    """A string as the target holds it. Other literals have no text."""
    text = chr(literal.code) if isinstance(literal, Character) else literal
    return text.encode("utf-16-le", "surrogatepass") if isinstance(text, str) else b""


def _operand(argument: Argument) -> bytes:
    read = _READINGS.get(argument.shape.kind, Reading.UNSIGNED)
    return OPERAND.pack(Operand(argument.place.storage, read, argument.shape.size, argument.place.offset))


def _condition(method: ProbedMethod, argument: Argument, comparison: Comparison) -> Condition:
    shape, literal = argument.shape, comparison.literal
    about = f"--where {comparison.text}: '{argument.name}' of {method.name} is {shape.kind.value} ({shape.name})"
    if literal == Word("null") and shape.kind in REFERENCES:
        form, number = Form.NULL, 0
    elif isinstance(literal, str | Character) and shape.kind in (Kind.STRING, Kind.SHARED):
        form, number = Form.STRING, len(literal_text(literal)) // 2
        if number > MAX_TEXT:
            raise Unreadable(f"{about}, and only strings of up to {MAX_TEXT} characters can be compared")
    elif (value := _number(shape, literal)) is not None:
        form, number = Form.NUMBER, value % (1 << 64)
    else:
        raise Unreadable(f"{about}. Compare it with {_comparable(shape)}")
    if form is not Form.NUMBER and comparison.accepts not in _EQUALITY:
        raise Unreadable(f"{about}. Use == or !=")
    return Condition(_operand(argument), number, form, comparison.accepts, comparison.follows_or)


def _number(shape: Shape, literal: Literal) -> int | None:
    if isinstance(literal, Word):
        names = {"false": 0, "true": 1} if shape.kind is Kind.BOOL else dict(shape.members)
        return names.get(literal.text.rpartition(".")[2])
    if not isinstance(literal, int):
        text = literal_text(literal)
        return int.from_bytes(text, "little") if shape.kind is Kind.CHAR and len(text) == 2 else None
    return literal if shape.kind in (*INTEGERS, Kind.ARRAY) and literal in _range(shape) else None


def _range(shape: Shape) -> range:
    count = 1 << 8 * shape.size
    return range(-count // 2, count // 2) if shape.kind is Kind.SIGNED else range(count)


def _comparable(shape: Shape) -> str:
    if shape.members:
        return "a number, or one of " + ", ".join(name for name, _ in shape.members[:20])
    if shape.kind in (Kind.SIGNED, Kind.UNSIGNED):
        return f"a number from {_range(shape).start} to {_range(shape).stop - 1}"
    others = {Kind.BOOL: "true or false", Kind.CHAR: "a character such as 'x'", Kind.ARRAY: "a length, or null"}
    return others.get(shape.kind, "null" if shape.kind is Kind.OBJECT else 'a string such as "text", or null')
