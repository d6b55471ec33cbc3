"""The code whose frames lead to a chain of continuations: above all, the MoveNext of each async method."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dotnet_bpf.abi.continuations import AsyncFrame, FrameRole
from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats import fsharp
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.model import Body, Tier
from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY, LoadedModule
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.drivers import recipe_number
from dotnet_bpf.runtime.libraries.kestrel import KESTREL_LOOP
from dotnet_bpf.runtime.libraries.tasks import AWAITER_IN_SOURCE, BUILDER_FIELD, PROMISE_FIELD, TASK, TASK_LINK
from dotnet_bpf.symbols.managed.assembly import Assembly
from dotnet_bpf.symbols.managed.declarations import Definition, base_name, field_names
from dotnet_bpf.targets.target import Target

_RUNS_TASK, _RUNS_CONTINUATIONS = f"{TASK}::ExecuteWithThreadLocal", f"{TASK}::RunContinuations"
_MOVE_NEXT = re.compile(r"\+<.*>d(__\d+)?(`\d+)?::MoveNext$")
_MACHINE_FIELDS = {BUILDER_FIELD, fsharp.STATE_FIELD}  # an async method's state machine has one, and no other type
_MADE_UP = re.compile(rb"<|[^\0@]*@")  # the name of a type that the C# or the F# compiler made
_PROLOG_BYTES = 512
_TRUSTED_SECONDS = 5.0  # for which an address is taken to keep its owner


class AsyncCode(NamedTuple):
    start: int
    end: int
    frame: AsyncFrame


class AsyncCodeFinder:
    """Finds one program's async code, in every tier. One thread at a time may use it."""

    def __init__(self, target: Target, clr: ClrRuntime) -> None:
        self._target = target
        self._clr = clr
        self._described: dict[int, Body] = {}  # by address
        self._looked_up: set[int] = set()
        self._forget_at = 0.0

    def existing(self) -> list[AsyncCode]:
        """All that has been compiled, and the precompiled code of the state machines that are loaded."""
        bodies = list(self._target.jit.bodies(_is_wanted)) if self._target.jit else []
        with_code = {each.identity: each for each in self._target.assemblies.all() if each.code}
        for module in self._clr.loader.modules() or ():
            # The loader knows a module by its metadata, which may be in another mapping than its code.
            image = self._target.assemblies.of_module(module)
            if image and image.identity in with_code:
                with contextlib.suppress(FormatError):
                    bodies += self._precompiled(module, with_code[image.identity])
        return self._describe_new(bodies)

    def new_at(self, addresses: set[int]) -> list[AsyncCode]:
        """The async code that holds one of these addresses, and has not been returned before."""
        if time.monotonic() > self._forget_at:
            self._looked_up, self._forget_at = set(), time.monotonic() + _TRUSTED_SECONDS
        fresh, assemblies, jit = addresses - self._looked_up, self._target.assemblies, self._target.jit
        bodies = ((at, assemblies.body_at(at) or (jit.find(at) if jit else None)) for at in fresh)
        wanted = {at: body for at, body in bodies if body and _is_wanted(body.method.qualified_name)}
        # The walker needs the version that an OSR version has replaced, which may never be in a stack itself.
        replacing = (body for body in wanted.values() if body.tier is Tier.OSR and body.address not in self._described)
        names = {body.method.qualified_name for body in replacing}
        found = self._describe_new([*wanted.values(), *(jit.bodies(names.__contains__) if jit and names else ())])
        self._looked_up |= {at for at in fresh if at not in wanted or wanted[at].address in self._described}
        return found

    def _precompiled(self, module: LoadedModule, assembly: Assembly) -> Iterator[Body]:
        metadata, types = assembly.metadata, []
        if any(field.encode() in metadata.strings for field in _MACHINE_FIELDS):
            loaded = zip(self._clr.loader.method_tables(module)[1:], metadata.rows(Table.TYPE_DEF), strict=False)
            types = [
                n for n, (table, row) in enumerate(loaded, 1) if table and _MADE_UP.match(metadata.strings, row[1])
            ]
        if module.name == CORE_LIBRARY:
            types.append(assembly.definitions.type_token(TASK) & ROW_MASK)
        methods = (row for each in types for row in metadata.members(Table.TYPE_DEF, each, 5))
        wanted = {row for row in methods if _is_wanted(assembly.definitions.qualified_name(row))}
        for body in assembly.bodies_of(wanted) if wanted else ():
            yield body._replace(address=assembly.base + body.address)

    def _describe_new(self, bodies: Iterable[Body]) -> list[AsyncCode]:
        found = []
        for body in bodies:
            known = self._described.get(body.address)
            if known is None or (known.size, known.method) != (body.size, body.method):
                with contextlib.suppress(FormatError):  # it is tried again when a stack passes through it
                    found.append(self._describe(body))
                    self._described[body.address] = body
        return list(filter(None, found))

    def _describe(self, body: Body) -> AsyncCode | None:
        """Raises FormatError if it cannot be told yet."""
        end = body.address + body.size
        if body.method.qualified_name == _RUNS_CONTINUATIONS:
            return AsyncCode(body.address, end, AsyncFrame(FrameRole.BARRIER))
        if body.tier in (Tier.OSR, Tier.STUB):
            return None  # the walker looks at the version that an OSR version replaced
        code = self._clr.memory.read(body.address, min(body.size, _PROLOG_BYTES))
        if not any(code):
            raise FormatError("the JIT has yet to write this code")
        # A uprobe hides the first instruction, which pushes the frame pointer.
        skipped = len(instructions.BREAKPOINT) if code.startswith(instructions.BREAKPOINT) else 0
        slot, role = instructions.first_argument_slot(code[skipped:], body.address + skipped), self._role(body)
        return AsyncCode(slot.valid_from, end, role._replace(this_below_cfa=slot.below_cfa)) if slot and role else None

    def _role(self, body: Body) -> AsyncFrame | None:
        method = body.method
        if method.qualified_name == _RUNS_TASK:
            if not (link_at := TASK_LINK.offset_in(self._clr)):
                raise FormatError("no task has been made yet")
            return AsyncFrame(FrameRole.AWAITED, link_at=link_at)
        if KESTREL_LOOP.fullmatch(method.owner):
            return AsyncFrame(FrameRole.KESTREL)
        for module in self._clr.loader.modules() or ():
            assembly = self._target.assemblies.of_module(module) if module.name == method.assembly else None
            if assembly and _defines(assembly, body):
                owner = Definition(assembly, assembly.definitions.owner(method.token))
                if _MACHINE_FIELDS.isdisjoint(field_names(owner)):
                    return None
                if base_name(owner) == "System.ValueType":
                    return AsyncFrame(FrameRole.MACHINE, recipe=recipe_number(method.owner))
                if method_table := self._clr.loader.method_table(module.address, owner.token & ROW_MASK):
                    loaded = self._clr.heap().type(method_table)
                    if PROMISE_FIELD in loaded.fields:
                        return AsyncFrame(FrameRole.AWAITED, link_at=loaded.offset(PROMISE_FIELD) + AWAITER_IN_SOURCE)
                    return AsyncFrame(FrameRole.CLASS_MACHINE, link_at=loaded.offset(BUILDER_FIELD))
        raise FormatError("a state machine's type cannot be read")


def _is_wanted(name: str) -> bool:
    if name.endswith("::MoveNext"):
        return bool(_MOVE_NEXT.search(name)) or fsharp.is_task_body(name)
    return name in (_RUNS_TASK, _RUNS_CONTINUATIONS)


def _defines(assembly: Assembly, body: Body) -> bool:
    row = body.method.token & ROW_MASK
    in_range = 0 < row <= assembly.metadata.count(Table.METHOD_DEF)
    return in_range and assembly.definitions.qualified_name(row) == body.method.qualified_name
