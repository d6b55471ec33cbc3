"""The frame of an async method that is suspended, with the line of its `await`."""

from __future__ import annotations

import contextlib
import functools

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats import fsharp
from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.model import Frame, FrameKind, Method
from dotnet_bpf.probe.evidence.traits import il_of
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.coreclr.types import ClrType
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.managed.lines import ManagedLines
from dotnet_bpf.targets.target import Target


class AwaitFrames:
    """`frame` takes a state machine's type and its state."""

    def __init__(self, target: Target, clr: ClrRuntime) -> None:
        self.frame = functools.cache(self._make_frame)
        self._target = target
        self._clr = clr
        self._lines = ManagedLines(target.space, target.assemblies)

    def _make_frame(self, machine: ClrType, state: int) -> Frame:
        module = self._clr.loader.module(machine.module)
        frame = Frame(f"{machine.name}::MoveNext", FrameKind.JIT, module.name if module else "")
        frame = self._target.symbolizer.with_origin(frame)
        assembly = self._target.assemblies.of_module(module) if module else None
        with contextlib.suppress(FormatError):
            if assembly and (place := self._await_line(assembly, machine.token, state)):
                return frame._replace(file=place[0], line=place[1])
        return frame

    def _await_line(self, assembly: Assembly, token: int, state: int) -> tuple[str, int] | None:
        for row in assembly.metadata.members(Table.TYPE_DEF, token & ROW_MASK, 5):
            method = assembly.definitions.method(row)
            if method.name == "MoveNext":
                offset = _suspensions(assembly, method).get(state)
                return None if offset is None else self._lines.line(method, offset)
        return None


def _suspensions(assembly: Assembly, move_next: Method) -> dict[int, int]:
    """The IL offset at which a state machine suspends in each state."""

    def is_state(token: int) -> bool:
        table = Table.FIELD if token >> 24 == Table.FIELD else Table.MEMBER_REF
        return assembly.metadata.string(assembly.metadata.row(table, token & ROW_MASK)[1]) == fsharp.STATE_FIELD

    code = il_of(assembly, move_next.token)
    return (
        il.constants_stored(code, is_state) if fsharp.is_task_body(move_next.qualified_name) else il.suspensions(code)
    )
