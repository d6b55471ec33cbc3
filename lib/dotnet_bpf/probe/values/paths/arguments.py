"""Finding where a path starts in one body of a method: at an argument, at `this` or at the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.abi.probe import CountPlace, Moment, Operand, Storage
from dotnet_bpf.arch import convention
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.ecma335.signature import Element
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.probe.values.layouts import Layouts
from dotnet_bpf.probe.values.paths.access import Access
from dotnet_bpf.probe.values.paths.convention import FIRST_REGISTER, Place, place_arguments
from dotnet_bpf.probe.values.paths.members import is_interface
from dotnet_bpf.probe.values.paths.walker import Walker
from dotnet_bpf.probe.values.shapes import (
    REFERENCES,
    Generics,
    Instance,
    Kind,
    Shape,
    Unreadable,
    Unsettled,
    unknown,
)
from dotnet_bpf.probe.values.types import CANON, Types
from dotnet_bpf.probe.values.where import RESULT
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature, Object
from dotnet_bpf.runtime.coreclr.layouts.versions import known_releases
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.runtime.libraries.tasks import (
    BOX_IN_BUILDER,
    BUILDER_FIELD,
    STATE_FIELD,
    STATE_FLAGS,
    TASK_ID,
    THIS_FIELD,
)
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.managed.declarations import Definition, base_name
from dotnet_bpf.targets.target import Target

_THIS = "this"
_IN, _OUT = 1, 2  # of a parameter


class Instantiation(NamedTuple):
    """The names of a body's type arguments."""

    of_type: tuple[str, ...] = ()
    of_method: tuple[str, ...] = ()


class Argument(NamedTuple):
    """What a path comes to in one body."""

    name: str  # the path, with a name in place of a position
    shape: Shape
    operand: Operand
    may_be_null: bool
    blocked: str  # why only a null can be read for now
    caveats: tuple[str, ...]
    counted_types: dict[int, CountPlace]


class Arguments:
    def __init__(self, target: Target) -> None:
        clr = having(target.clr, Feature.FIELDS)
        self._types = Types(target.assemblies, Layouts(target.assemblies, clr) if clr else None)
        self._knows_structs = having(target.clr, Feature.OBJECTS) is not None
        self._reads_type_names = having(target.clr, Feature.NAMES) is not None

    def find(self, method: ProbedMethod, path: str, instantiation: Instantiation) -> Argument:
        """The path starts with a name, or a position from 1. Raises Unreadable."""
        if method.assembly is None:
            raise Unreadable(f"no file defines {method.name}, so its arguments are not known")
        first, *names = path.split(".")
        try:
            first, index = (first, None) if first == RESULT else _look_up(method, method.assembly, first)
            path = ".".join([first, *names])
            subject = f"'{path}' of {method.name}"
            if first == RESULT:
                access, shape = self._result(method, method.assembly, subject, instantiation)
            elif method.state_machine:
                access = Access(subject, FIRST_REGISTER)
                offset, shape = self._field(method, method.state_machine, first, instantiation)
                access.follow()
                access.advance(offset)
            elif index is None:
                access, shape = Access(subject, FIRST_REGISTER), self._this(method, method.assembly, instantiation)
            else:
                place, shape = self._parameter(method, method.assembly, first, index, instantiation)
                access = Access(subject, place)
            shape, operand = Walker(self._types, access).walk(shape, names)
        except FormatError as error:
            raise Unreadable(f"the arguments of {method.name} are not known: {error}") from None
        if shape.kind in (Kind.OBJECT, Kind.SHARED) and not self._reads_type_names:
            about = f"{subject} is {shape.kind.value} ({shape.name})"
            raise Unreadable(f"{about}, and an object's type can be read only on .NET 6 and later")
        return Argument(
            path, shape, operand, access.may_be_null, access.blocked, tuple(access.caveats), access.counted_types
        )

    def state_offset(self, method: ProbedMethod, instantiation: Instantiation) -> int:
        """The offset of the field that tells a call of an async method from a resumption. Raises Unreadable."""
        assert method.state_machine
        try:
            return self._field(method, method.state_machine, STATE_FIELD, instantiation)[0]
        except FormatError as error:
            raise Unreadable(f"the state machine of {method.name} is not known: {error}") from None

    def task_offsets(self, method: ProbedMethod, instantiation: Instantiation) -> tuple[int, ...]:
        """Where an async method's machine has its task, and a task its id and its flags. Raises Unreadable."""
        assert method.state_machine
        try:
            task = self._types.find("System.Threading.Tasks.Task", "System.Private.CoreLib")
            if task is None or method.builder not in BOX_IN_BUILDER:
                raise Unreadable(f"{method.name} has no task that can be followed")
            builder_at = self._field(method, method.state_machine, BUILDER_FIELD, instantiation)[0]
            in_task = (self._field(method, task, name, Instantiation())[0] for name in (TASK_ID.name, STATE_FLAGS.name))
            return builder_at + BOX_IN_BUILDER[method.builder], *in_task
        except FormatError as error:
            raise Unreadable(f"the task of {method.name} is not known: {error}") from None

    def _this(self, method: ProbedMethod, assembly: Assembly, instantiation: Instantiation) -> Shape:
        owner, name = Definition(assembly, assembly.definitions.owner(method.code.token)), method.code.owner
        arguments = self._generics(instantiation).of_type or (unknown("a type parameter"),) * ("`" in name)
        kind = Kind.STRING if name == "System.String" else Kind.OBJECT
        in_struct = base_name(owner) == "System.ValueType"
        return Shape(Kind.BY_REFERENCE if in_struct else kind, name, origin=Instance(owner, arguments))

    def _result(
        self, method: ProbedMethod, assembly: Assembly, subject: str, instantiation: Instantiation
    ) -> tuple[Access, Shape]:
        if method.state_machine:
            raise Unreadable(f"{method.name} is async, so it has no result until its task completes")
        returns = assembly.definitions.signature(method.code.token).returns
        if returns.element is Element.VOID:
            raise Unreadable(f"{method.name} returns nothing")
        shape = self._types.shape(assembly, returns, self._generics(instantiation))
        if not shape.size:
            raise self._for_want_of(shape, f"where {method.name} leaves its result")
        if shape.float_words:
            return Access(subject, Place(Storage.REGISTER, 0, shape.float_words), Moment.EXIT), shape
        buffer = Place(Storage.REGISTER, convention.RESULT_BUFFER_AT_EXIT, by_pointer=True)
        return Access(subject, buffer, Moment.EXIT), shape

    def _parameter(
        self, method: ProbedMethod, assembly: Assembly, name: str, index: int, instantiation: Instantiation
    ) -> tuple[Place, Shape]:
        signature = assembly.definitions.signature(method.code.token)
        owner = Definition(assembly, assembly.definitions.owner(method.code.token))
        generics = self._generics(instantiation)
        shapes = [self._types.shape(assembly, parameter, generics) for parameter in signature.parameters[: index + 1]]
        in_class = base_name(owner) != "System.ValueType" and not is_interface(owner)
        this_tells_type = signature.has_this and in_class and not signature.arity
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
        return place, shapes[index]

    def _field(
        self, method: ProbedMethod, machine: Definition, name: str, instantiation: Instantiation
    ) -> tuple[int, Shape]:
        fields = self._types.fields(Instance(machine, self._generics(instantiation).of_type))
        field = THIS_FIELD if name == _THIS else name
        if field not in fields:
            raise Unreadable(f"the async method {method.name} never uses '{name}', so the compiler did not keep it")
        shape, offset = fields[field]
        if offset is None:
            shapes = [other.shape for other in fields.values()]
            if missing := next((other for other in shapes if other.kind is Kind.UNKNOWN), None):
                raise self._for_want_of(missing, f"the layout of {method.name}'s state machine")
            if shape.kind is Kind.STRUCT:
                raise self._for_want_of(
                    shape._replace(name=Instance(machine).name), f"where {method.name} keeps '{name}'"
                )
            is_class = base_name(machine) != "System.ValueType"  # as in a debug build
            offset = _automatic_offset(shapes, list(fields).index(field)) + (Object().first_field if is_class else 0)
        return offset, shape

    def _for_want_of(self, missing: Shape, subject: str) -> Unreadable:
        if missing.kind is Kind.STRUCT and not self._knows_structs:
            return Unreadable(f"{subject} depends on the layout of {missing.name}, which only {known_releases(6)} tell")
        why = "the runtime has not loaded yet" if missing.closed else "is not known"
        return Unsettled(f"{subject} depends on the layout of {missing.name}, which {why}")

    def _generics(self, instantiation: Instantiation) -> Generics:
        return Generics(*(tuple(map(self._types.named, names)) for names in instantiation))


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
    """The parameter's name and index; None for `this`. An `out` is refused."""
    metadata, token = assembly.metadata, method.source.token
    signature = assembly.definitions.signature(token)
    names = [str(position + 1) for position in range(len(signature.parameters))]
    unset = set()
    for row in metadata.members(Table.METHOD_DEF, token & ROW_MASK, 5)[: len(names) + 1]:
        flags, position, name_at = metadata.row(Table.PARAM, row)
        if 1 <= position <= len(names):
            names[position - 1] = metadata.string(name_at) or names[position - 1]
            if flags & (_IN | _OUT) == _OUT and signature.parameters[position - 1].element is Element.BY_REFERENCE:
                unset.add(position - 1)
    for index, name in enumerate(names):
        if wanted in (name, str(index + 1)):
            if index in unset:
                raise Unreadable(f"'{name}' of {method.name} is an out parameter, which has no value at the call")
            return name, index
    if wanted == _THIS and signature.has_this:
        return _THIS, None
    listed = ", ".join([_THIS] * signature.has_this + [f"{name} ({at})" for at, name in enumerate(names, 1)])
    raise Unreadable(f"{method.source.signature} has no argument '{wanted}'. It has {listed or 'none'}")
