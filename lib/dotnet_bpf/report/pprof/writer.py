"""pprof's format: a gzipped protocol buffer."""

from __future__ import annotations

import functools
import gzip
import re
from collections.abc import Iterator

from dotnet_bpf.model import Frame, Profile, Recording, Unit
from dotnet_bpf.model.units import measure
from dotnet_bpf.report.pprof.schema import MAPPING_TAGS, profile_class
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.text import printable


def write(profile: Profile, style: Style) -> bytes:
    recording = profile.recording
    tables = _Tables(recording.process or "dotnet")
    message, string = tables.message, tables.string
    name = sample_type(recording)
    message.sample_type.add(type=string(name), unit=string(measure(recording.unit).pprof))
    message.default_sample_type = string(name)  # the weights of every other format
    scales = [1]
    if is_cpu_time(recording):
        message.period_type.CopyFrom(message.sample_type.add(type=string("cpu"), unit=string("nanoseconds")))
        scales.append(recording.period_ns)
    else:
        message.period_type.CopyFrom(message.sample_type[0])
    message.period = scales[-1]
    message.time_nanos, message.duration_nanos = recording.start_ns, recording.duration_ns
    message.comment.extend(string(f"{key}: {value}") for key, value in _comments(profile) if value != "")
    for stack, weight in profile.stacks.items():
        message.sample.add(location_id=list(map(tables.location, stack)), value=[weight * scale for scale in scales])
    return gzip.compress(message.SerializeToString(), compresslevel=6, mtime=0)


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
    yield "lost events", recording.lost_events or ""
    yield "in whole stacks", "" if profile.complete is None else f"{profile.complete} of {profile.total}"
    yield from (("warning", warning) for warning in recording.warnings)


class _Tables:
    """A message whose tables grow on demand. Each method adds its row once, and returns the row's number."""

    def __init__(self, program: str) -> None:
        self.message = profile_class()()
        self.string = functools.cache(self._add_string)
        self.location = functools.cache(self._add_location)
        self._mapping = functools.cache(self._add_mapping)
        self._function = functools.cache(self._add_function)
        self.string("")
        self._mapping(program)  # readers take the first mapping for the program

    def _add_string(self, text: str) -> int:
        self.message.string_table.append(printable(text).encode())
        return len(self.message.string_table) - 1

    def _add_mapping(self, name: str) -> int:
        number = len(self.message.mapping) + 1
        # Without the flags, pprof would look for the binaries to name the frames again.
        self.message.mapping.add(
            id=number, filename=self.string(name), has_functions=True, has_filenames=True, has_line_numbers=True
        )
        return number

    def _add_function(self, name: str, file: str) -> int:
        number = len(self.message.function) + 1
        # With a system_name, pprof would take the name for C++ and cut out its <...> and (...).
        self.message.function.add(id=number, name=self.string(name), filename=self.string(file))
        return number

    def _add_location(self, frame: Frame) -> int:
        number = len(self.message.location) + 1
        mapping = self._mapping(f"{frame.module} {MAPPING_TAGS.get(frame.kind, '')}".strip())
        location = self.message.location.add(id=number, mapping_id=mapping)
        location.line.add(function_id=self._function(frame.name, frame.file), line=frame.line)
        return number
