"""Keeps what can be learnt only while a process lives, so that its addresses can be named later."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from dotnet_bpf.formats.chrome_trace.additions import Place
from dotnet_bpf.formats.chrome_trace.maps import Region
from dotnet_bpf.model import UNKNOWN_FRAME, Frame, FrameKind, Mapping, RawStack
from dotnet_bpf.symbols.native.vdso import VDSO_PATH
from dotnet_bpf.symbols.offline.binaries import identify
from dotnet_bpf.symbols.stacks import KernelName, StackNamer
from dotnet_bpf.symbols.symbolizer import NameOptions, Symbolizer

if TYPE_CHECKING:
    from dotnet_bpf.targets.target import Target

TargetAt = Callable[[int, int], "Target | None"]  # by pid and time, since a process may exec


class Recorder:
    """Turns stacks into places. It serves one report; give it the oldest stacks first.

    The StackNamer of a live run shapes each stack, with a stand-in frame for each address.
    """

    def __init__(self, target_at: TargetAt, kernel_name: KernelName, options: NameOptions) -> None:
        self.dumps: dict[Target, str] = {}  # the id of each program's memory dump
        self._target_at = target_at
        self._kernel_name = kernel_name
        self._options = options
        self._symbolizers: dict[Target, _Deferring] = {}
        self._namer = StackNamer(self._symbolizer_at, "{:x}".format)
        self._places: dict[Frame, Place] = {}

    @property
    def warnings(self) -> list[str]:
        return self._namer.warnings

    def places(self, stack: RawStack) -> list[Place]:
        """Leaf first."""
        return [self._places.get(frame) or self._add(frame) for frame in self._namer.name(stack)]

    def _add(self, frame: Frame) -> Place:
        place = Place(frame=frame)
        if frame.kind is FrameKind.KERNEL:
            address = int(frame.name, 16)
            place = Place(address, frame=frame._replace(name=self._kernel_name(address) or UNKNOWN_FRAME.name))
        self._places[frame] = place
        return place

    def _symbolizer_at(self, pid: int, time_ns: int) -> Symbolizer | None:
        target = self._target_at(pid, time_ns)
        if target and target not in self._symbolizers:
            self.dumps[target] = f"{len(self.dumps) + 1:#x}"
            self._symbolizers[target] = _Deferring(target, self._options, self.dumps[target], self._places)
        return self._symbolizers[target] if target else None


def regions_of(target: Target) -> list[Region]:
    """Every mapping, with the identity of each file that may hold code or metadata."""
    mappings = target.space.mappings()
    binaries = {_file(row): row for row in mappings if row.file_backed and _may_hold_code(row)}
    identities = {file: identify(target.space.open(row)) for file, row in binaries.items()}
    return [
        Region(row.start, row.end, row.permissions, row.path, row.offset, build_id, content, row.deleted)
        for row in mappings
        for build_id, content in [identities.get(_file(row), ("", ""))]
    ]


class _Deferring(Symbolizer):
    def __init__(self, target: Target, options: NameOptions, dump: str, places: dict[Frame, Place]) -> None:
        super().__init__(target.space, target.assemblies, target.jit, options)
        self._dump = dump
        self._places = places
        self._stand_ins: dict[Place, Frame] = {}

    def frame(self, address: int, time_ns: int = 0) -> Frame:
        place = self._place(address, time_ns)
        if place not in self._stand_ins:
            self._stand_ins[place] = Frame(self._dump, FrameKind.UNKNOWN, line=len(self._stand_ins))
            self._places[self._stand_ins[place]] = place
        return self._stand_ins[place]

    def _place(self, address: int, time_ns: int) -> Place:
        mapping = self._space.mapping_at(address, time_ns)
        # The vDSO is in no file, and a library whose place another has taken is not in the maps.
        if mapping and (mapping.path == VDSO_PATH or mapping != self._space.mapping_at(address)):
            return Place(address, frame=super().frame(address, time_ns))
        if self._jit is None:
            return Place(address, self._dump)
        body = self._jit.find(address, time_ns)
        if body and mapping and mapping.file_backed and self._precompiled_body(address, mapping):
            body = None  # the image will name it, as it does in a live run
        return Place(address, self._dump, body, self._jit.il_offset(address) if self._options.lines else None)


def _file(mapping: Mapping) -> tuple[int, int, str]:
    return mapping.device, mapping.inode, mapping.path


def _may_hold_code(mapping: Mapping) -> bool:
    return mapping.executable or mapping.path.lower().endswith((".dll", ".exe"))
