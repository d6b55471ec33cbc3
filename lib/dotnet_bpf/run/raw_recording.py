"""Keeps what can be learnt only while a process lives, so that its addresses can be symbolized later."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable

from dotnet_bpf.formats.chrome_trace.additions import Location
from dotnet_bpf.formats.chrome_trace.maps import Region
from dotnet_bpf.formats.chrome_trace.recording import MemoryDump, RawRecording
from dotnet_bpf.model import UNKNOWN_FRAME, Frame, FrameKind, Mapping, Recording, Sample, Stack
from dotnet_bpf.symbols.native.vdso import VDSO_PATH
from dotnet_bpf.symbols.offline.binaries import identify
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.stacks import KernelName, StackSymbolizer, reuse_warnings
from dotnet_bpf.symbols.symbolizer import Symbolizer
from dotnet_bpf.targets.target import Target

TargetAt = Callable[[int, int], Target | None]  # by pid and time, since a process may exec


class RawRecorder:
    """Turns samples into a raw recording. They may come in batches, as for a ProfileBuilder.

    A StackSymbolizer shapes each stack as it does in a live run, with a stand-in frame for each address.
    """

    def __init__(self, target_at: TargetAt, kernel_name: KernelName, options: SymbolOptions) -> None:
        self._target_at = target_at
        self._kernel_name = kernel_name
        self._options = options
        self._samples: list[tuple[Sample, list[Location]]] = []
        self._dumps: dict[str, MemoryDump] = {}
        self._dump_ids: weakref.WeakKeyDictionary[Target, str] = weakref.WeakKeyDictionary()
        self._own: dict[str, bool] = {}
        self._reused = 0

    def add(self, samples: Iterable[Sample]) -> None:
        places: dict[Frame, Location] = {}
        deferring: dict[Target, _Deferring] = {}

        def symbolizer_at(pid: int, time_ns: int) -> Symbolizer | None:
            target = self._target_at(pid, time_ns)
            if target and target not in deferring:
                dump = self._dump_ids.setdefault(target, f"{len(self._dumps) + 1:#x}")
                self._dumps[dump] = MemoryDump(target.pid, target.name, regions_of(target))
                deferring[target] = _Deferring(target, self._options, dump, places)
            return deferring[target] if target else None

        symbolizer = StackSymbolizer(symbolizer_at, "{:x}".format)
        for sample in sorted(samples, key=lambda sample: sample.stack.time_ns):
            frames = symbolizer.symbolize(sample.stack)
            self._samples.append((sample, [places.get(f) or places.setdefault(f, self._place(f)) for f in frames]))
        self._reused += len(symbolizer.reused)
        for target in deferring:
            answers = target.own_code.answers.copy().items()
            self._own |= {name: own or self._own.get(name, False) for name, own in answers if own is not None}

    def finish(self, recording: Recording) -> RawRecording:
        recording, options = recording.noting(*reuse_warnings(self._reused)), self._options
        return RawRecording(recording, self._samples, self._dumps, options.signatures, options.lines, self._own)

    def _place(self, frame: Frame) -> Location:
        """For a frame that is no stand-in: a label, or the kernel's, whose name is its address."""
        if frame.kind is not FrameKind.KERNEL:
            return Location(frame=frame)
        address = int(frame.name, 16)
        return Location(address, frame=frame._replace(name=self._kernel_name(address) or UNKNOWN_FRAME.name))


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
    """A symbolizer whose frames are stand-ins, each for one of `places`."""

    def __init__(self, target: Target, options: SymbolOptions, dump: str, places: dict[Frame, Location]) -> None:
        super().__init__(
            target.space, target.assemblies, target.jit, options, target.activities, target.inlined, target.own_code
        )
        self._dump = dump
        self._places = places
        self._stand_ins: dict[Location, Frame] = {}

    def frames(self, address: int, time_ns: int = 0) -> Stack:
        place = self._place(address, time_ns)
        if place not in self._stand_ins:
            self._stand_ins[place] = Frame(self._dump, FrameKind.UNKNOWN, line=len(self._stand_ins))
            self._places[self._stand_ins[place]] = place
        return (self._stand_ins[place],)

    def _place(self, address: int, time_ns: int) -> Location:
        mapping = self._space.mapping_at(address, time_ns)
        # The vDSO is in no file, and a library whose place another has taken is not in the maps.
        if mapping and (mapping.path == VDSO_PATH or mapping != self._space.mapping_at(address)):
            return Location(address, frame=self.frame(address, time_ns))
        if self._jit is None:
            return Location(address, self._dump)
        body = self._jit.find(address, time_ns)
        if body and mapping and mapping.file_backed and self._precompiled_body(address, mapping):
            body = None  # the image will symbolize it, as it does in a live run
        if self._own_code and (owner := body.method.assembly if body else self._assembly_name(address)):
            self._own_code.is_own(owner)  # the recording keeps each answer that was given
        return Location(address, self._dump, body, self._jit.il_offset(address) if self._options.lines else None)

    def _assembly_name(self, address: int) -> str:
        assembly = self._assemblies.at(address)
        return assembly.name if assembly else ""


def _file(mapping: Mapping) -> tuple[int, int, str]:
    return mapping.device, mapping.inode, mapping.path


def _may_hold_code(mapping: Mapping) -> bool:
    return mapping.executable or mapping.path.lower().endswith((".dll", ".exe"))
