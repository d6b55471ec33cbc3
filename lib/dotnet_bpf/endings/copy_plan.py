"""What bpf/programs/endings/copies.h copies from a dying CoreCLR: the pieces that our readers need afterwards."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from dotnet_bpf.abi.endings import MAX_COPY_RULES, MAX_PIECE_BYTES, CopyRule, FirstRule, LinkKind
from dotnet_bpf.process.memory import Member
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD, Layout

MAX_TEXT_LENGTH = 1000  # of a message
MAX_TRACE_FRAMES = 100
MAX_INNER_EXCEPTIONS = 8  # of an aggregate
SEARCHED_STACK_BYTES = 6144  # for FailFast's message

_STRUCTURE_BYTES = 160  # more than the start of any that is read
_NAME_BYTES = 256
_HEADER_BYTES = 1024  # it grows with a body's funclets
_DEBUG_INFO_BYTES = 2048
_OPTIONAL_SLOTS = 12
_CHAR_BYTES = 2


class _Step(NamedTuple):
    rule: CopyRule
    leads_to: str = ""  # the name of a structure

    def only_if(self, member: Member, bits: int, value: int | None = None, *, of_type: bool = False) -> _Step:
        """If these bits have this value, or with none if any is set. `of_type` tests an object's MethodTable."""
        test: dict[str, Any] = {"test_at": member.offset, "test_bits": bits, "test_value": value or 0}
        return self._replace(rule=self.rule._replace(**test, is_test_inverted=value is None, tests_type=of_type))

    def copying(self, size: int, at: int = 0) -> _Step:
        assert size <= MAX_PIECE_BYTES
        return self._replace(rule=self.rule._replace(copy_bytes=size, copy_at=at))


def copy_rules(layout: Layout) -> list[CopyRule]:
    """The rules by their numbers. Each structure's first step has the number that a link to it gives."""
    structures = dict(_structures(layout))
    numbers = {name: number for number, name in enumerate(structures, 1)} | {"": 0}
    assert [numbers[each.name] for each in FirstRule if each] == [each for each in FirstRule if each]
    rules = [CopyRule()] * (1 + sum(map(len, structures.values())))
    more_from = accumulate((len(steps) - 1 for steps in structures.values()), initial=1 + len(structures))
    for (name, steps), second in zip(structures.items(), more_from, strict=False):
        places = [numbers[name], *range(second, second + len(steps) - 1)]
        for step, place, following in zip(steps, places, [*places[1:], 0], strict=True):
            rules[place] = step.rule._replace(linked_rule=numbers[step.leads_to], next=following)
    assert len(rules) <= MAX_COPY_RULES
    return rules


def _structures(layout: Layout) -> Iterator[tuple[str, list[_Step]]]:
    """The steps for each kind of structure. What an earlier step leads to is copied first."""
    exception, header, table = layout.exception_object, layout.real_code_header, layout.method_table
    array, trace, desc, chunk = layout.array, layout.stack_trace, layout.method_desc, layout.method_desc_chunk
    elements = array.elements.offset
    to_type = _pointer(0, "type", layout.object.gc_bits)

    def if_array(step: _Step, *, of_references: bool) -> _Step:
        value = table.array | table.has_references * of_references
        return step.only_if(table.flags, table.category_bits | table.has_references, value, of_type=True)

    fields = ("message", "string"), ("stack_trace", "trace"), ("inner", "EXCEPTION"), ("first_own_field", "exceptions")
    to_fields = (_pointer(getattr(exception, field).offset, name) for field, name in fields)
    yield FirstRule.EXCEPTION.name, [to_type.copying(_STRUCTURE_BYTES), *to_fields]
    before = header.before_code.offset
    yield FirstRule.JIT_BODY.name, [_pointer(before, "header").copying(WORD, before)]
    slots = _elements(0, "stack slot", SEARCHED_STACK_BYTES // WORD, WORD)
    rest = _Step(CopyRule()).copying(SEARCHED_STACK_BYTES - MAX_PIECE_BYTES, MAX_PIECE_BYTES)
    yield FirstRule.STACK.name, [slots.copying(MAX_PIECE_BYTES), rest]

    yield "stack slot", [_pointer(0, "string")]
    string_bits = table.has_components | table.array | table.component_size_bits
    string = to_type.copying(layout.string.text.offset + _CHAR_BYTES * MAX_TEXT_LENGTH)
    yield "string", [string.only_if(table.flags, string_bits, table.has_components | _CHAR_BYTES, of_type=True)]
    inner = _elements(elements, "exception slot", MAX_INNER_EXCEPTIONS, WORD, array.length.offset)
    yield "exceptions", [if_array(inner.copying(elements + WORD * MAX_INNER_EXCEPTIONS), of_references=True)]
    yield "exception slot", [_pointer(0, "EXCEPTION")]

    first = elements + trace.first_frame
    frames = _elements(first, "frame", MAX_TRACE_FRAMES, trace.frame_size, elements + trace.length.offset)
    yield (
        "trace",
        [
            to_type.copying(elements + WORD),
            if_array(frames.copying(first + trace.frame_size * MAX_TRACE_FRAMES), of_references=False),
            if_array(_pointer(elements, "trace"), of_references=True),
        ],
    )
    yield (
        "frame",
        [_Step(CopyRule(link=LinkKind.CODE, link_at=trace.ip.offset)), _pointer(trace.method.offset, "method")],
    )

    to_method = _pointer(header.method_desc.offset, "method")
    yield "header", [to_method.copying(_HEADER_BYTES), _pointer(header.debug_info.offset, "debug info")]
    yield "debug info", [_Step(CopyRule()).copying(_DEBUG_INFO_BYTES)]
    to_chunk = _Step(CopyRule(link=LinkKind.WORDS_BACK, link_at=desc.chunk_index.offset), "end of chunk")
    to_name = _pointer(layout.dynamic_method_desc.name.offset, "name")
    yield "method", [to_chunk.copying(_STRUCTURE_BYTES), to_name.only_if(desc.flags, desc.kind_bits, desc.dynamic_kind)]
    yield "end of chunk", [_pointer(chunk.method_table.offset - chunk.size, "type").copying(chunk.size, -chunk.size)]

    steps = [_pointer(table.module.offset, "module").copying(_STRUCTURE_BYTES), _pointer(table.parent.offset, "type")]
    if table.module_override_flag:  # the module may be in one of the canonical type's optional slots
        canonical = _pointer(table.class_or_canonical.offset, "type", table.canonical_bits)
        optional = _elements(table.per_instantiation.offset, "module slot", _OPTIONAL_SLOTS, WORD)
        steps.append(canonical.only_if(table.class_or_canonical, table.canonical_bits))
        steps.append(optional.only_if(table.flags2, table.module_override_flag))
    yield "type", steps
    yield "module slot", [_pointer(0, "module")]
    yield "module", [_pointer(layout.module.name.offset, "name").copying(WORD, layout.module.name.offset)]
    yield "name", [_Step(CopyRule()).copying(_NAME_BYTES)]


def _pointer(at: int, leads_to: str, flag_bits: int = 0) -> _Step:
    return _Step(CopyRule(link=LinkKind.POINTER, link_at=at, flag_bits=flag_bits), leads_to)


def _elements(at: int, leads_to: str, most: int, stride: int, count_at: int = 0) -> _Step:
    return _Step(CopyRule(link=LinkKind.ELEMENTS, link_at=at, most=most, stride=stride, count_at=count_at), leads_to)
