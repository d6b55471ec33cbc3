"""Reading pprof's format, ours or another tool's."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Sized
from itertools import chain
from typing import Any

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import UNKNOWN_FRAME, Diagnostic, Frame, FrameKind, Profile, Recording, Stack, Unit, WarningCode
from dotnet_bpf.report.folded.reader import MAX_FRAMES, MAX_TOTAL
from dotnet_bpf.report.labels import guess_kind
from dotnet_bpf.report.pprof.schema import MAPPING_TAGS, profile_class

MAX_BYTES = 64 << 20  # after gunzip
MAX_ROWS = 4_000_000  # in all tables together
_KINDS = {tag: kind for kind, tag in MAPPING_TAGS.items()}
_MICROSECONDS = {"nanoseconds": (1, 1000), "microseconds": (1, 1), "milliseconds": (1000, 1), "seconds": (10**6, 1)}


def read(stream: io.BufferedReader) -> Profile:
    from google.protobuf.message import DecodeError

    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise FormatError(f"it holds more than {MAX_BYTES >> 20} MiB, the limit for a pprof file.")
    try:
        message = profile_class().FromString(data)
        if message.sample_type and message.string_table[:1] == [b""]:
            return _profile(message)
    except DecodeError:
        pass
    except LookupError as error:
        raise FormatError("it is a damaged pprof file: it refers to an entry that it lacks.") from error
    raise FormatError("it is neither text nor a whole pprof file. Give a profile that dotnet-profile wrote.")


def _check_size(message: Any) -> None:
    rows = sum(len(table) for _, table in message.ListFields() if isinstance(table, Sized))
    if rows > MAX_ROWS or rows + sum(len(location.line) for location in message.location) > MAX_ROWS:
        raise FormatError(f"it has more than {MAX_ROWS:,} samples, names and locations. Split it.")


def _profile(message: Any) -> Profile:
    _check_size(message)
    strings = dict(enumerate(text.decode(errors="backslashreplace") for text in message.string_table))
    comments = [strings[index].partition(": ")[::2] for index in message.comment]
    notes = dict(comments)
    column = _column(message, strings)
    name, unit_name = strings[message.sample_type[column].type], strings[message.sample_type[column].unit]
    period_name = strings[message.period_type.type]
    in_cpu_time = name == "samples" and (period_name, strings[message.period_type.unit]) == ("cpu", "nanoseconds")
    recording = Recording(
        event=notes.get("event", period_name if in_cpu_time else "" if "unit" in notes else name),
        unit=_unit(unit_name, notes.get("unit")),
        process=notes.get("process", ""),
        pid=_number(notes.get("pid")) or 0,
        start_ns=max(0, message.time_nanos),
        duration_ns=max(0, message.duration_nanos),
        period_ns=max(0, message.period) if in_cpu_time else 0,
        estimated="estimated" in notes,
        lost_events=_number(notes.get("lost events")) or 0,
        diagnostics=[Diagnostic(WarningCode.RECORDED, text) for key, text in comments if key == "warning"],
    )
    times, divisor = _MICROSECONDS.get(unit_name, (1, 1))
    weights = _weights(message, column, _locations(message, strings))
    stacks = +Counter({stack: (weight * times + divisor // 2) // divisor for stack, weight in weights.items()})
    if sum(stacks.values()) * max(1, recording.period_ns) > MAX_TOTAL:
        raise FormatError("it is a damaged pprof file: its weights overflow.")
    complete, _, total = notes.get("in whole stacks", "").partition(" of ")
    untouched = _number(total) == sum(stacks.values())  # pprof keeps the comments when it merges or filters
    return Profile(recording, stacks, _number(complete) if untouched else None)


def _column(message: Any, strings: dict[int, str]) -> int:
    """The type that the file prefers; else the samples, which are exact; else the last, as in pprof."""
    names = [strings[each.type] for each in message.sample_type]
    wanted = (name for name in (strings[message.default_sample_type], "samples") if name in names)
    return names.index(next(wanted, names[-1]))


def _unit(pprof_unit: str, our_unit: str | None) -> Unit:
    if pprof_unit in _MICROSECONDS:
        return Unit.MICROSECONDS
    known = {unit.value: unit for unit in Unit}
    return known.get(pprof_unit) or known.get(our_unit or "", Unit.SAMPLES)


def _number(text: str | None) -> int | None:
    return int(text) if text and len(text) < 20 and text.isdecimal() else None


def _locations(message: Any, strings: dict[int, str]) -> dict[int, Stack]:
    """A location is several frames if calls were inlined there."""
    mappings = {0: "", **{mapping.id: strings[mapping.filename] for mapping in message.mapping}}
    functions = {function.id: (strings[function.name], strings[function.filename]) for function in message.function}
    locations = {}
    for location in message.location:
        mapping = mappings[location.mapping_id]
        module, _, tag = mapping.rpartition(" ")
        frames = []
        for line in location.line:
            name, file = functions[line.function_id]
            kind = _KINDS.get(tag) or (FrameKind.NATIVE if mapping.startswith("/") else guess_kind(name))
            frames.append(Frame(name, kind, module if tag in _KINDS else mapping, file, max(0, line.line)))
        locations[location.id] = tuple(frames) or (Frame(f"{location.address:#x}", FrameKind.UNKNOWN, mapping),)
    return locations


def _weights(message: Any, column: int, locations: dict[int, Stack]) -> Counter[Stack]:
    weights: Counter[Stack] = Counter()
    frames = 0
    for sample in message.sample:
        parts = list(map(locations.__getitem__, sample.location_id))
        frames += sum(map(len, parts))
        if frames > MAX_FRAMES:
            raise FormatError(f"it has more than {MAX_FRAMES:,} frames. Split it.")
        if (weight := sample.value[column]) < 0:
            raise FormatError("it has negative weights, as a difference does. Give each profile to --diff.")
        weights[tuple(chain.from_iterable(parts)) or (UNKNOWN_FRAME,)] += weight
    return weights
