"""pprof's format: a gzipped protocol buffer."""

from __future__ import annotations

import functools
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import attrgetter

from dotnet_bpf.analysis.grouping import weights_by_root
from dotnet_bpf.analysis.ownership import own_assemblies
from dotnet_bpf.model import Frame, Labels, Profile, Recording, Stack, Unit
from dotnet_bpf.model.units import measure
from dotnet_bpf.report.pprof.schema import (
    CLOSURES_NOTE,
    EVENT_MARK,
    LABEL_KEYS,
    MAPPING_TAGS,
    OWN_ASSEMBLIES_NOTE,
    profile_class,
)
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.text import printable

_SAMPLES_A_PIECE = 2048
_is_inlined = attrgetter("inlined")


def write(profile: Profile, style: Style) -> bytes:
    return b"".join(write_all([profile], style))


def write_all(profiles: Sequence[Profile], style: Style) -> Iterator[bytes]:
    """A sample type for each event. Protocol buffers may be joined, so a long timeline is never whole in memory."""
    compressor = zlib.compressobj(wbits=zlib.MAX_WBITS | 16)
    yield from map(compressor.compress, _pieces(profiles))
    yield compressor.flush()


def _pieces(profiles: Sequence[Profile]) -> Iterator[bytes]:
    first = profiles[0].recording
    tables = Tables(first.process or "dotnet")
    message, string = tables.message, tables.string
    message.time_nanos, message.duration_nanos = first.start_ns, first.duration_ns
    # Of several, each is called by its event, since `samples` could be there twice.
    names = [each.recording.event for each in profiles] if profiles[1:] else [sample_type(first)]
    for name, profile in zip(names, profiles, strict=True):
        message.sample_type.add(type=string(name), unit=string(measure(profile.recording.unit).pprof))
        mark = name + EVENT_MARK if profiles[1:] else ""
        message.comment.extend(string(f"{mark}{key}: {value}") for key, value in _comments(profile) if value != "")
    message.default_sample_type = string(names[0])  # the weights of every other format
    message.period_type.CopyFrom(message.sample_type[0])
    message.period = 1
    scales = [[int(row == column) for column in range(len(profiles))] for row in range(len(profiles))]
    if timed := next((each for each in profiles if is_cpu_time(each.recording)), None):
        message.period_type.CopyFrom(message.sample_type.add(type=string("cpu"), unit=string("nanoseconds")))
        message.period = timed.recording.period_ns
        scales = [[*row, message.period * (each is timed)] for row, each in zip(scales, profiles, strict=True)]
    for profile, scale in zip(profiles, scales, strict=True):
        yield from _samples(profile, scale, tables)
    closures = dict(sorted((frame.name, frame.within) for frame in tables.frames if frame.within))
    notes = (OWN_ASSEMBLIES_NOTE, own_assemblies(tables.frames)), (CLOSURES_NOTE, closures)
    message.comment.extend(string(mark + json.dumps(note)) for mark, note in notes if note)
    yield message.SerializeToString()


def _samples(profile: Profile, scales: Sequence[int], tables: Tables) -> Iterator[bytes]:
    is_labelled = profile.recording.slice_ms or len(profile.by_labels) > 1 or weights_by_root(profile)
    piece = profile_class()()
    for labels, weights in profile.by_labels.items() if is_labelled else [(Labels(), profile.stacks)]:
        fields = list(tables.label_fields(labels, timeline=bool(profile.recording.slice_ms)))
        for stack, weight in weights.items():
            values = [weight * scale for scale in scales]
            piece.sample.add(location_id=tables.locations(stack), value=values, label=fields)
            if len(piece.sample) == _SAMPLES_A_PIECE:
                yield piece.SerializeToString()
                piece = profile_class()()
    yield piece.SerializeToString()


def is_cpu_time(recording: Recording) -> bool:
    return recording.unit is Unit.SAMPLES and recording.period_ns > 0


def sample_type(recording: Recording) -> str:
    if recording.unit is Unit.SAMPLES:
        return "samples"
    if recording.event == "alloc":
        return "alloc_space"  # the name that pprof's readers know
    return re.sub(r"[^A-Za-z0-9]+", "_", recording.event) or recording.unit.value


def _comments(profile: Profile) -> Iterator[tuple[str, object]]:
    """What the format has no field for. `pprof -comments` shows it, and we read it back."""
    recording = profile.recording
    yield from (("process", recording.process), ("pid", recording.pid or ""))
    yield from (("event", recording.event), ("unit", recording.unit.value))
    yield "estimated", "yes" if recording.estimated else ""
    yield "slice ms", recording.slice_ms or ""
    yield "lost events", recording.lost_events or ""
    yield "in whole stacks", "" if profile.complete is None else f"{profile.complete} of {profile.total}"
    yield from (("warning", warning) for warning in recording.warnings)


class Tables:
    """A message whose tables grow on demand. Each method adds its row once, and returns the row's number."""

    def __init__(self, program: str) -> None:
        self.message = profile_class()()
        self.frames: set[Frame] = set()  # those of the locations
        self.string = functools.cache(self._add_string)
        self._location = functools.cache(self._add_location)
        self._mapping = functools.cache(self._add_mapping)
        self._function = functools.cache(self._add_function)
        self.string("")
        self._mapping(program)  # readers take the first mapping for the program

    def locations(self, stack: Stack) -> list[int]:
        """Inlined frames share the location of the frame that holds them."""
        if not any(map(_is_inlined, stack)):
            return list(map(self._location, stack))
        ends = [depth for depth, frame in enumerate(stack, 1) if not frame.inlined or depth == len(stack)]
        return [self._location(*stack[start:end]) for start, end in pairwise([0, *ends])]

    def label_fields(self, labels: Labels, *, timeline: bool) -> Iterator[dict[str, int]]:
        for field, (key, unit) in LABEL_KEYS.items():
            if (value := getattr(labels, field)) or (timeline and field == "time_ms"):
                content = {"str": self.string(value)} if unit is None else {"num": value, "num_unit": self.string(unit)}
                yield {"key": self.string(key), **content}

    def _add_string(self, text: str) -> int:
        self.message.string_table.append(printable(text).encode())
        return len(self.message.string_table) - 1

    def _add_mapping(self, name: str) -> int:
        number = len(self.message.mapping) + 1
        # Without the flags, pprof would look for the binaries to name the frames again.
        self.message.mapping.add(
            id=number,
            filename=self.string(name),
            has_functions=True,
            has_filenames=True,
            has_line_numbers=True,
            has_inline_frames=True,
        )
        return number

    def _add_function(self, name: str, file: str, inlined_from: str) -> int:
        number = len(self.message.function) + 1
        # With a system_name that is the same, pprof would take the name for C++ and cut out its <...> and (...).
        system_name = self.string(f"[{inlined_from}]{name}" if inlined_from else "")
        self.message.function.add(
            id=number, name=self.string(name), system_name=system_name, filename=self.string(file)
        )
        return number

    def _add_location(self, *frames: Frame) -> int:
        """The mapping is that of the last frame, so each of the others has its module in its system_name, as in IL."""
        number, holder = len(self.message.location) + 1, frames[-1]
        mapping = self._mapping(f"{holder.module} {MAPPING_TAGS.get(holder.kind, '')}".strip())
        location = self.message.location.add(id=number, mapping_id=mapping)
        self.frames.update(frames)
        for frame in frames:
            function = self._function(frame.name, frame.file, frame.module if frame.inlined else "")
            location.line.add(function_id=function, line=frame.line)
        return number
