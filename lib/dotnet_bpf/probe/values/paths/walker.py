"""Following the names of a path through types, to a value that the kernel can read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.abi.probe import CountPlace, Operand, Reading
from dotnet_bpf.probe.values.paths import members
from dotnet_bpf.probe.values.paths.access import Access, Part
from dotnet_bpf.probe.values.paths.convention import FIRST_REGISTER
from dotnet_bpf.probe.values.shapes import INTEGERS, WORD, Generics, Instance, Kind, Shape, Unreadable, Unsettled
from dotnet_bpf.probe.values.types import Types
from dotnet_bpf.runtime.coreclr.layouts.versions import known_releases

_MAX_MEMBERS = 32  # on one path, with those that its properties stand for
_MAX_LISTED = 40
_NULLABLE, _SPANS = "System.Nullable`1", ("System.ReadOnlySpan`1", "System.Span`1")
_COLLECTION = re.compile(r"System\.Collections\.Generic\.I(ReadOnly)?((Collection|List|Set)`1|Dictionary`2)")
_COLLECTIONS = {1: ("List`1", "HashSet`1", "Queue`1", "Stack`1", "LinkedList`1"), 2: ("Dictionary`2",)}
_COUNT, _BOOL = Shape(Kind.SIGNED, "System.Int32", 4), Shape(Kind.BOOL, "System.Boolean", 1)
_READINGS = {
    Kind.SIGNED: Reading.SIGNED,
    Kind.STRING: Reading.STRING,
    Kind.ARRAY: Reading.LENGTH,
    Kind.OBJECT: Reading.TYPE,
    Kind.SHARED: Reading.STRING_OR_TYPE,
}
# Where a runtime tells the layout of structs, these have always had theirs.
_WELL_KNOWN: dict[str, tuple[Kind, Reading, tuple[Part, ...]]] = {
    "System.Guid": (Kind.GUID, Reading.UNSIGNED, ((0, 8), (8, 8))),
    "System.Decimal": (Kind.DECIMAL, Reading.UNSIGNED, ((0, 8), (8, 8))),
    "System.DateTime": (Kind.DATE_TIME, Reading.UNSIGNED, ((0, 8),)),
    "System.TimeSpan": (Kind.TIME_SPAN, Reading.SIGNED, ((0, 8),)),
    "System.DateOnly": (Kind.DATE, Reading.UNSIGNED, ((0, 4),)),
    "System.TimeOnly": (Kind.TIME, Reading.UNSIGNED, ((0, 8),)),
}


class End(NamedTuple):
    """The end of a path."""

    shape: Shape
    operand: Operand


class Walker:
    """The follower of one path, which extends its access. Raises Unreadable or FormatError."""

    def __init__(self, types: Types, access: Access) -> None:
        self._types = types
        self._access = access
        self._members = 0

    def walk(self, shape: Shape, names: Sequence[str]) -> End:
        if shape.kind is Kind.UNKNOWN:
            raise Unsettled(f"{self._access.subject} is {shape.kind.value} ({shape.name})")
        if shape.kind is Kind.BY_REFERENCE:
            self._access.follow()
            return self.walk(self._types.referent(shape), names)
        if shape.name == _NULLABLE and shape.kind is Kind.STRUCT:
            return self._nullable(shape, names)
        if not names:
            return self._struct(shape) if shape.kind is Kind.STRUCT else self._scalar(shape)
        if shape.kind in (Kind.STRING, Kind.ARRAY) and list(names) in ([members.LENGTH], ["Count"]):
            self._access.may_be_null = True
            read = Reading.LENGTH if shape.kind is Kind.ARRAY else Reading.STRING_LENGTH
            return End(_COUNT, self._access.operand(read, (0, WORD)))
        instance = self._instance(shape, names[0])
        if members.is_interface(instance.definition):
            return self._interface(instance, names)
        if shape.kind is Kind.OBJECT:
            self._access.enter_object()
        return self._member(instance, names[0], names[1:])

    def _instance(self, shape: Shape, name: str) -> Instance:
        if shape.kind not in (Kind.OBJECT, Kind.STRUCT):
            has = {Kind.STRING: "only Length", Kind.ARRAY: "only Length"}.get(shape.kind, "no members to read")
            what = "a type parameter, in code for every class," if shape.kind is Kind.SHARED else shape.name
            raise self._refusal(f"{what} has no '{name}'. It has {has}")
        if not self._types.reads_layouts:
            raise self._refusal(f"only {known_releases(6)} tell the layout of {shape.name}")
        instance = self._types.instance(shape)
        if instance is None:
            raise Unsettled(f"{self._access.subject} cannot be read: the assembly of {shape.name} is not loaded")
        return instance

    def _interface(self, interface: Instance, names: Sequence[str]) -> End:
        """An interface's Count, which the kernel finds by the type that the object turns out to have."""
        if not (_COLLECTION.fullmatch(interface.name) and list(names) == ["Count"]):
            why = f"{interface.name} is an interface, so '{names[0]}' is code, and no code is run in the target"
            raise self._refusal(why)
        for name in _COLLECTIONS.get(len(interface.arguments), ()):
            if definition := self._types.find(f"System.Collections.Generic.{name}"):
                instance, access = Instance(definition, interface.arguments), Access("", FIRST_REGISTER)
                shape = Shape(Kind.OBJECT, name, origin=instance)
                count = Walker(self._types, access).walk(shape, names).operand
                for table in () if access.blocked else self._types.method_tables(instance):
                    self._access.counted_types[table] = CountPlace(count.offset, count.second_offset)
        self._access.may_be_null = True
        return End(_COUNT, self._access.operand(Reading.COUNT, (0, WORD)))

    def _member(self, instance: Instance, name: str, rest: Sequence[str]) -> End:
        self._members += 1
        for owner in self._types.lineage(instance):
            if field := members.find_field(owner.definition, name):
                offset, shape = self._field(owner, field)
                self._access.advance(offset)
                return self.walk(shape, rest)
            if found := members.find_property(owner.definition, name):
                return self._property(owner, name, found, rest)
        raise self._refusal(f"{instance.name} has no field or property '{name}'. {self._choices(instance)}")

    def _property(self, owner: Instance, name: str, found: members.Property, rest: Sequence[str]) -> End:
        if found.path and self._members < _MAX_MEMBERS and not (found.less and rest):
            if found.may_be_overridden:
                caveat = f"{owner.name}.{name} is virtual. Its field is read, whatever an override would give"
                self._access.caveats.append(caveat)
            if not found.less:
                end = self._member(owner, found.path[0], [*found.path[1:], *rest])
                return end if rest else self._converted(end, owner, name, found)
            own = self._types.fields(owner)
            if all(each in own and own[each].shape.name == _COUNT.name for each in (*found.path, found.less)):
                parts = ((self._field(owner, each)[0], _COUNT.size) for each in (*found.path, found.less))
                return self._converted(
                    End(_COUNT, self._access.operand(Reading.DIFFERENCE, *parts)), owner, name, found
                )
        what = "an abstract property" if found.is_abstract else "a property with code"
        raise self._refusal(f"{owner.name}.{name} is {what}, and no code is run in the target. {self._choices(owner)}")

    def _converted(self, end: End, owner: Instance, name: str, found: members.Property) -> End:
        """The value under the property's own type. IL has no instruction for a cast that keeps the bits."""
        assert found.result
        field = end.shape
        declared = self._types.shape(owner.definition.assembly, found.result, Generics(owner.arguments))
        if field.kind not in INTEGERS or declared.kind not in (*INTEGERS, Kind.UNKNOWN):
            return end
        is_signed, was_signed = declared.kind is Kind.SIGNED, field.kind is Kind.SIGNED
        if declared.kind in INTEGERS:
            if is_signed == was_signed or (declared.size > field.size and not was_signed):
                return end._replace(shape=declared._replace(size=field.size))
            if declared.size == field.size and end.operand.read in (Reading.SIGNED, Reading.UNSIGNED):
                return End(declared, end.operand._replace(read=Reading.SIGNED if is_signed else Reading.UNSIGNED))
            if end.operand.read == Reading.UNKNOWN:
                return end._replace(shape=declared)
        raise self._refusal(f"{owner.name}.{name} converts a {field.name} to {declared.name}. {self._choices(owner)}")

    def _field(self, owner: Instance, name: str) -> tuple[int, Shape]:
        shape, offset = self._types.fields(owner, name)[name]
        if offset is None:
            self._access.block(f"{self._access.subject} could not be read until the runtime had loaded {owner.name}")
        return offset or 0, shape

    def _nullable(self, shape: Shape, names: Sequence[str]) -> End:
        instance = self._instance(shape, "Value")
        flag, (offset, held) = self._field(instance, "hasValue")[0], self._field(instance, "value")
        if list(names) == ["HasValue"]:
            return End(_BOOL, self._access.operand(Reading.UNSIGNED, (flag, 1)))
        self._access.require_flag(flag)
        self._access.advance(offset)
        return self.walk(held, names[1:] if names and names[0] == "Value" else names)

    def _scalar(self, shape: Shape) -> End:
        self._access.may_be_null |= shape.kind not in (*INTEGERS, Kind.FLOAT)
        return End(shape, self._access.operand(_READINGS.get(shape.kind, Reading.UNSIGNED), (0, shape.size)))

    def _struct(self, shape: Shape) -> End:
        instance, access = self._instance(shape, ""), self._access
        if shape.name in _WELL_KNOWN:
            kind, read, parts = _WELL_KNOWN[shape.name]
            return End(shape._replace(kind=kind), access.operand(read, *parts))
        if shape.name == "System.DateTimeOffset":
            ticks, minutes = (self._field(instance, name)[0] for name in ("_dateTime", "_offsetMinutes"))
            operand = access.operand(Reading.UNSIGNED, (ticks, 8), (minutes, 2))
            return End(shape._replace(kind=Kind.DATE_TIME_OFFSET), operand)
        if shape.name in _SPANS and instance.arguments[0].kind is Kind.CHAR:
            return End(shape._replace(kind=Kind.CHARACTERS), access.operand(Reading.SPAN, (0, WORD), (WORD, 4)))
        if shape.name in _SPANS:
            return self._member(instance, members.LENGTH, ())
        fields = self._types.fields(instance)
        # A struct that only wraps a value, as a typed id does, stands for it. An inline array has room for more.
        if len(fields) == 1 and not shape.name.startswith("System."):
            ((name, (held, _)),) = fields.items()
            if shape.size <= held.size + -held.size % WORD:
                return self._member(instance, name, ())
        raise Unreadable(f"{access.subject} is a struct ({shape.name}), so name a member. {self._choices(instance)}")

    def _choices(self, instance: Instance) -> str:
        owners = self._types.lineage(instance)
        names = list(dict.fromkeys(name for owner in owners for name in members.readable_names(owner.definition)))
        more = f" and {len(names) - _MAX_LISTED} more" if names[_MAX_LISTED:] else ""
        return f"These can be read: {', '.join(names[:_MAX_LISTED])}{more}" if names else "It has no field"

    def _refusal(self, why: str) -> Unreadable:
        return Unreadable(f"{self._access.subject} cannot be read: {why}")
