"""A profile whose addresses are yet to be symbolized, as values."""

from __future__ import annotations

from typing import NamedTuple

from dotnet_bpf.formats.chrome_trace.additions import Location
from dotnet_bpf.formats.chrome_trace.maps import Region
from dotnet_bpf.model import Recording, Sample


class MemoryDump(NamedTuple):
    """One program's mappings."""

    pid: int
    name: str
    regions: list[Region]


class RawRecording(NamedTuple):
    recording: Recording
    samples: list[tuple[Sample, list[Location]]]  # the places are the sample's stack, leaf first
    dumps: dict[str, MemoryDump]  # by the id that places refer to
    signatures: bool
    lines: bool
    own_assemblies: dict[str, bool]
