"""The code that a trace itself lists: in its rundown, and in the loads of methods."""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.method_name import method_from_event
from dotnet_bpf.formats.nettrace import clr_events
from dotnet_bpf.formats.nettrace.clr_events import RUNDOWN, RUNTIME
from dotnet_bpf.formats.nettrace.reader import TraceEvent
from dotnet_bpf.model import UNKNOWN_FRAME, Frame, FrameKind, Tier

MAX_ENTRIES = 1_000_000  # of methods, modules and assemblies together
_MAX_OWNERS = 256  # that are looked at for one address
_HELPER = 0x10  # a flag of a method's event


class _Code(NamedTuple):
    start: int
    end: int
    since_ns: int  # 0 if only a rundown tells of it
    payload: bytes


class TraceCode:
    """Give it all events first. Then it symbolizes addresses."""

    def __init__(self, signatures: bool) -> None:
        self.has_rundown = False
        self.reused: set[int] = set()  # addresses that have had several owners
        self.handlers: dict[tuple[str, int], Callable[[TraceEvent], None]] = {
            (RUNTIME, 143): self._on_load,
            **dict.fromkeys([(RUNTIME, 144), (RUNDOWN, 143), (RUNDOWN, 144)], self._on_listed),
            **dict.fromkeys([(RUNTIME, 152), (RUNDOWN, 153), (RUNDOWN, 154)], self._on_module),
            **dict.fromkeys([(RUNTIME, 154), (RUNDOWN, 155), (RUNDOWN, 156)], self._on_assembly),
        }
        self._signatures = signatures
        self._code: dict[tuple[int, int], _Code] = {}  # by start and method
        self._modules: dict[int, tuple[int, str]] = {}
        self._assemblies: dict[int, str] = {}
        self._owners = functools.cache(self._find_owners)
        self._frame_of = functools.cache(self._make_frame)

    def frame(self, address: int, time_ns: int) -> Frame:
        owners = self._owners(address)
        if len(owners) > 1:
            self.reused.add(address)
            owners = [each for each in owners if each.since_ns <= time_ns] or owners
        return self._frame_of(max(owners, key=lambda each: each.since_ns)) if owners else UNKNOWN_FRAME

    @functools.cached_property
    def _ordered(self) -> tuple[list[_Code], list[int], list[int]]:
        """The code by address, its starts, and the greatest end up to each."""
        code = sorted(self._code.values())
        return code, [each.start for each in code], list(accumulate((each.end for each in code), max))

    def _find_owners(self, address: int) -> list[_Code]:
        code, starts, reach = self._ordered
        last = bisect.bisect_right(starts, address)
        first = max(bisect.bisect_right(reach, address), last - _MAX_OWNERS)
        return [each for each in code[first:last] if address < each.end]

    def _make_frame(self, code: _Code) -> Frame:
        event = clr_events.parse_method(code.payload)
        try:
            owner, name, signature = clr_events.parse_method_names(code.payload)
        except FormatError:
            return UNKNOWN_FRAME
        assembly_id, file_name = self._modules.get(event.module_id, (0, ""))
        assembly = self._assemblies.get(assembly_id, file_name)
        if "pMT: " in signature:  # a dynamic method's types are given as addresses
            signature = ""
        method = method_from_event(assembly, owner, name, signature, event.token)
        kind = FrameKind.READY_TO_RUN if event.tier is Tier.READY_TO_RUN else FrameKind.JIT
        text = method.signature if self._signatures else method.qualified_name
        return Frame(text, FrameKind.STUB if event.flags & _HELPER else kind, assembly)

    def _on_load(self, event: TraceEvent) -> None:
        self._add(event, event.time_ns)

    def _on_listed(self, event: TraceEvent) -> None:
        self.has_rundown |= event.provider == RUNDOWN
        self._add(event, 0)

    def _add(self, event: TraceEvent, since_ns: int) -> None:
        method = clr_events.parse_method(event.payload)
        key = method.start, method.method_id
        if since_ns or key not in self._code:
            self._code[key] = _Code(method.start, method.start + method.size, since_ns, event.payload)

    def _on_module(self, event: TraceEvent) -> None:
        module_id, assembly_id, path = clr_events.parse_module(event.payload)
        self._modules[module_id] = assembly_id, file_stem(path)

    def _on_assembly(self, event: TraceEvent) -> None:
        assembly_id, name = clr_events.parse_assembly(event.payload)
        self._assemblies[assembly_id] = name

    def check_size(self) -> None:
        if len(self._code) + len(self._modules) + len(self._assemblies) > MAX_ENTRIES:
            raise FormatError(f"it lists more than {MAX_ENTRIES:,} methods. Record a shorter trace.")


def file_stem(path: str) -> str:
    """The trace may come from Windows."""
    return re.sub(r"(?i)\.(dll|exe)$", "", path.replace("\\", "/").rpartition("/")[2])
