"""Finding a named argument in one body of a method."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.abi.probe import Storage
from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.ecma335.signature import Element
from dotnet_bpf.probe.selection.methods import STATE_FIELD, ProbedMethod
from dotnet_bpf.probe.values.convention import THIS, Place, place_arguments
from dotnet_bpf.probe.values.layouts import open_layouts
from dotnet_bpf.probe.values.shapes import REFERENCES, WORD, Kind, Shape
from dotnet_bpf.probe.values.types import CANON, Generics, Types
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.managed.declarations import Definition, base_name
from dotnet_bpf.targets.target import Target

_THIS, _THIS_FIELD = "this", "<>4__this"
_INTERFACE = 0x20
_UNREADABLE = (Kind.FLOAT, Kind.STRUCT, Kind.BY_REFERENCE)
_READABLE = "Integers, bool, char, enums, strings, arrays and objects can be read"


class Unreadable(Error):
    """This method has no such argument, or it is of a kind that cannot be read."""


class Unsettled(Unreadable):
    """It depends on a type that is not known, but may be by the time that the method has code."""


class Instantiation(NamedTuple):
    """The names of a body's type arguments."""

    of_type: tuple[str, ...] = ()
    of_method: tuple[str, ...] = ()


class Argument(NamedTuple):
    name: str
    shape: Shape
    place: Place


class Arguments:
    def __init__(self, target: Target, *, reads_type_names: bool) -> None:
        layouts = open_layouts(target)
        self._types = Types(target.assemblies, layouts)
        self._reads_layouts = layouts is not None
        self._reads_type_names = reads_type_names

    def find(self, method: ProbedMethod, wanted: str, instantiation: Instantiation) -> Argument:
        """`wanted` is a name, or a position from 1. Raises Unreadable."""
        if method.assembly is None:
            raise Unreadable(f"no file defines {method.name}, so its arguments are not known")
        try:
            name, index = _look_up(method, method.assembly, wanted)
            if method.state_machine:
                return self._field(method, method.state_machine, name, instantiation)
            return self._parameter(method, method.assembly, name, index, instantiation)
        except FormatError as error:
            raise Unreadable(f"the arguments of {method.name} are not known: {error}") from None

    def state(self, method: ProbedMethod, instantiation: Instantiation) -> Argument:
        """The field that tells a call of an async method from a resumption. Raises Unreadable."""
        assert method.state_machine
        try:
            return self._field(method, method.state_machine, STATE_FIELD, instantiation)
        except FormatError as error:
            raise Unreadable(f"the state machine of {method.name} is not known: {error}") from None

    def _parameter(
        self, method: ProbedMethod, assembly: Assembly, name: str, index: int | None, instantiation: Instantiation
    ) -> Argument:
        signature = assembly.definitions.signature(method.code.token)
        owner = Definition(assembly, assembly.definitions.owner(method.code.token))
        in_struct = base_name(owner) == "System.ValueType"
        if index is None:
            kind = Kind.STRUCT if in_struct else Kind.STRING if method.code.owner == "System.String" else Kind.OBJECT
            return Argument(name, self._readable(method, name, Shape(kind, method.code.owner)), THIS)

        generics = self._generics(instantiation)
        shapes = [self._types.shape(assembly, parameter, generics) for parameter in signature.parameters[: index + 1]]
        shape = self._readable(method, name, shapes[index])
        in_interface = assembly.metadata.row(Table.TYPE_DEF, owner.token & ROW_MASK)[0] & _INTERFACE
        this_tells_type = signature.has_this and not (signature.arity or in_struct or in_interface)
        known = len(instantiation.of_method) == signature.arity and bool(instantiation.of_type) == (
            "`" in method.code.owner
        )
        if not (known or this_tells_type):
            raise Unsettled(f"where '{name}' is passed to {method.name} depends on type arguments that are not known")
        shared = any(CANON in argument for argument in (*instantiation.of_type, *instantiation.of_method))
        is_void = signature.returns.element is Element.VOID
        returns = None if is_void else self._types.shape(assembly, signature.returns, generics)
        place = place_arguments(
            shapes, returns, has_this=signature.has_this, has_generic_context=shared and not this_tells_type
        )[index]
        if isinstance(place, Shape):
            raise self._for_want_of(place, f"where '{name}' is passed to {method.name}")
        return Argument(name, shape, place)

    def _field(self, method: ProbedMethod, machine: Definition, name: str, instantiation: Instantiation) -> Argument:
        fields = self._types.fields(machine, self._generics(instantiation).of_type)
        field = _THIS_FIELD if name == _THIS else name
        if field not in fields:
            raise Unreadable(f"the async method {method.name} never uses '{name}', so the compiler did not keep it")
        shape, offset = self._readable(method, name, fields[field].shape), fields[field].offset
        if offset is None:
            shapes = [other.shape for other in fields.values()]
            if missing := next((other for other in shapes if other.kind is Kind.UNKNOWN), None):
                raise self._for_want_of(missing, f"the layout of {method.name}'s state machine")
            offset = _automatic_offset(shapes, list(fields).index(field))
        header = 0 if base_name(machine) == "System.ValueType" else WORD  # a debug build makes it a class
        return Argument(name, shape, Place(Storage.FIELD, header + offset))

    def _for_want_of(self, missing: Shape, subject: str) -> Unreadable:
        if missing.kind is Kind.STRUCT and not self._reads_layouts:
            return Unreadable(f"{subject} depends on the layout of {missing.name}, which only .NET 6 to 10 tell")
        why = "the runtime has not loaded yet" if missing.closed else "is not known"
        return Unsettled(f"{subject} depends on the layout of {missing.name}, which {why}")

    def _generics(self, instantiation: Instantiation) -> Generics:
        return Generics(*(tuple(map(self._types.named, names)) for names in instantiation))

    def _readable(self, method: ProbedMethod, name: str, shape: Shape) -> Shape:
        about = f"'{name}' of {method.name} is {shape.kind.value} ({shape.name})"
        if shape.kind is Kind.UNKNOWN:
            raise Unsettled(about)
        if shape.kind in _UNREADABLE:
            raise Unreadable(f"{about}. {_READABLE}")
        if shape.kind in (Kind.OBJECT, Kind.SHARED) and not self._reads_type_names:
            raise Unreadable(f"{about}, and an object's type can be read only on .NET 6 and later")
        return shape


def _automatic_offset(fields: Sequence[Shape], index: int) -> int:
    """Where a scalar will be in a state machine whose layout cannot be read, or that is not loaded yet.

    Every CoreCLR puts references first, then other scalars by falling size, and all structs after those.
    """

    def rank(at: int) -> tuple[int, bool, int]:
        return -fields[at].size, fields[at].kind not in REFERENCES, at

    return sum(
        field.size for at, field in enumerate(fields) if field.kind is not Kind.STRUCT and rank(at) < rank(index)
    )


def _look_up(method: ProbedMethod, assembly: Assembly, wanted: str) -> tuple[str, int | None]:
    """The parameter's name and index; None for `this`."""
    metadata, token = assembly.metadata, method.source.token
    signature = assembly.definitions.signature(token)
    names = [str(position + 1) for position in range(len(signature.parameters))]
    for row in metadata.members(Table.METHOD_DEF, token & ROW_MASK, 5)[: len(names) + 1]:
        _, position, name_at = metadata.row(Table.PARAM, row)
        if 1 <= position <= len(names):
            names[position - 1] = metadata.string(name_at) or names[position - 1]
    for index, name in enumerate(names):
        if wanted in (name, str(index + 1)):
            return name, index
    if wanted == _THIS and signature.has_this:
        return _THIS, None
    listed = ", ".join([_THIS] * signature.has_this + [f"{name} ({at})" for at, name in enumerate(names, 1)])
    raise Unreadable(f"{method.source.signature} has no argument '{wanted}'. It has {listed or 'none'}")
