"""From an address to a frame, in a live address space or a recorded one."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, Protocol

from dotnet_bpf.model import RUNTIME_CODE_FILE, UNKNOWN_FRAME, Body, Frame, FrameKind, Mapping, Method, Stack, Tier
from dotnet_bpf.model.activity import Activity
from dotnet_bpf.model.code import WRITE_BARRIER_BYTES
from dotnet_bpf.runtime.mono.diagnosis import is_aot_code
from dotnet_bpf.symbols.activity.names import Activities, RuntimeFunction
from dotnet_bpf.symbols.inlined.calls import InlinedCalls
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.managed.mono_aot import MonoAot
from dotnet_bpf.symbols.native.symbols import NativeSymbols
from dotnet_bpf.symbols.native.vdso import VDSO_PATH
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.space import AddressSpace

if TYPE_CHECKING:
    from dotnet_bpf.symbols.managed.application import OwnAssemblies
    from dotnet_bpf.symbols.managed.lines import ManagedLines

_KINDS = {Tier.READY_TO_RUN: FrameKind.READY_TO_RUN, Tier.STUB: FrameKind.STUB}
_WRITE_BARRIER = Frame(Activity.WRITE_BARRIER.value, FrameKind.STUB)


def frame_kind(body: Body) -> FrameKind:
    return _KINDS.get(body.tier, FrameKind.JIT)


class RuntimeBodies(Protocol):
    """What the runtime itself has told of its code."""

    def find(self, address: int, time_ns: int = 0) -> Body | None: ...

    def il_offset(self, address: int) -> int | None: ...


class Symbolizer:
    def __init__(
        self,
        space: AddressSpace,
        assemblies: Assemblies,
        jit: RuntimeBodies | None,
        options: SymbolOptions,
        activities: Activities | None = None,
        inlined: InlinedCalls | None = None,
        own_code: OwnAssemblies | None = None,
    ) -> None:
        self._own_code = own_code
        self._inlined = inlined
        self._activities = activities
        self._space = space
        self._assemblies = assemblies
        self._jit = jit
        self._options = options
        self._native = NativeSymbols(
            space, options.symbol_dirs, options.lines and options.native_lines, options.downloads
        )
        self._mono_aot = MonoAot(space, assemblies)

    def frames(self, address: int, time_ns: int = 0) -> Stack:
        """What stands for the address in a stack. A subclass may put other frames there."""
        return (self.frame(address, time_ns),)

    def inlined_frames(self, address: int, callee: int, time_ns: int = 0) -> Stack:
        """The methods that were inlined at the address, leaf first. `callee` lies in the frame below, or is 0."""
        body = self._body(address, time_ns) if self._inlined else None
        if not (self._inlined and body):
            return ()
        called = (self._body(callee, time_ns) or self._entry(callee, time_ns)) if callee else ""
        methods = self._inlined.at(body, address, called, time_ns)
        kind = frame_kind(body)
        return tuple(self._method_frame(method, kind, offset)._replace(inlined=True) for method, offset in methods)

    def frame(self, address: int, time_ns: int = 0) -> Frame:
        """The function that held the address at that time, or its latest. Move a return address back by one first."""
        if body := self._body(address, time_ns):
            il_offset = self._jit.il_offset(address) if self._options.lines and self._jit else None
            return self._method_frame(body.method, frame_kind(body), il_offset)
        mapping = self._space.mapping_at(address, time_ns)
        if mapping and mapping.path == RUNTIME_CODE_FILE and mapping.file_offset(address) < WRITE_BARRIER_BYTES:
            return _WRITE_BARRIER
        return self._native.frame(address, mapping) if mapping else UNKNOWN_FRAME

    def with_origin(self, frame: Frame, qualified_name: str = "") -> Frame:
        """A managed frame with whose code it is, and with the function around it if it is an F# closure."""
        own = self._own_code.is_own(frame.module) if self._own_code else None
        is_closure = "@" in frame.name and own is not False
        within = self._function_around(frame.module, qualified_name or frame.name) if is_closure else ""
        return frame._replace(own=own, within=within)

    def runtime_function(self, address: int, time_ns: int = 0) -> RuntimeFunction | None:
        """What the runtime does there. None outside its native code."""
        mapping = self._space.mapping_at(address, time_ns)
        function = self._activities.function(address, mapping) if self._activities and mapping else None
        return function if function and self.is_native(address, time_ns) else None

    def is_native(self, address: int, time_ns: int = 0) -> bool:
        """Whether it is native code. A single-file program has that and its precompiled methods in one file."""
        mapping = self._space.mapping_at(address, time_ns)
        if mapping is None or not mapping.file_backed:
            return mapping is not None and mapping.path == VDSO_PATH
        return not mapping.path.endswith(".dll") and self._assemblies.at(address) is None

    def is_code(self, address: int) -> bool:
        mapping = self._space.mapping_at(address)
        return bool(mapping and mapping.executable) or bool(self._jit and self._jit.find(address))

    def _precompiled_body(self, address: int, mapping: Mapping) -> Body | None:
        return (self._mono_aot if is_aot_code(mapping) else self._assemblies).body_at(address)

    def _body(self, address: int, time_ns: int) -> Body | None:
        mapping = self._space.mapping_at(address, time_ns)
        body = self._precompiled_body(address, mapping) if mapping and mapping.file_backed else None
        return body or (self._jit.find(address, time_ns) if self._jit else None)

    def _entry(self, address: int, time_ns: int) -> str:
        function = self.runtime_function(address, time_ns)
        return function.entry if function else ""

    def _method_frame(self, method: Method, kind: FrameKind, il_offset: int | None) -> Frame:
        name = method.signature if self._options.signatures else method.qualified_name
        place = self._lines.line(method, il_offset) if self._options.lines and il_offset is not None else None
        return self.with_origin(Frame(name, kind, method.assembly, *(place or ("", 0))), method.qualified_name)

    @cached_property
    def _function_around(self) -> Callable[[str, str], str]:
        from dotnet_bpf.symbols.managed.closures import Closures

        return cache(Closures(self._assemblies).function_around)

    @cached_property
    def _lines(self) -> ManagedLines:
        from dotnet_bpf.symbols.managed.lines import ManagedLines

        return ManagedLines(self._space, self._assemblies)
