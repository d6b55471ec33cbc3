"""Reading pprof's format, ours or another tool's."""

from __future__ import annotations

import functools
import io
import json
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeVar

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import (
    UNKNOWN_FRAME,
    Diagnostic,
    Frame,
    FrameKind,
    Labels,
    Profile,
    Recording,
    Stack,
    Unit,
    WarningCode,
)
from dotnet_bpf.report.choice import choose_events
from dotnet_bpf.report.labels import guess_kind
from dotnet_bpf.report.pprof.parser import MAX_FRAMES, MAX_SAMPLE_TYPES, Parsed, RawLabels, parse
from dotnet_bpf.report.pprof.schema import CLOSURES_NOTE, EVENT_MARK, LABEL_KEYS, MAPPING_TAGS, OWN_ASSEMBLIES_NOTE
from dotnet_bpf.report.weights import MAX_TOTAL, UNITS

_T = TypeVar("_T")
_KINDS = {tag: kind for kind, tag in MAPPING_TAGS.items()}
_FIELDS = {key: (field, unit is not None) for field, (key, unit) in LABEL_KEYS.items()}


def read(stream: io.BufferedReader, wanted: Sequence[str] = ()) -> list[Profile]:
    """The events or sample types that are `wanted`; else each event that we recorded, or another tool's default."""
    try:
        return _File(parse(stream)).profiles(wanted)
    except LookupError as error:
        raise FormatError("it is a damaged pprof file: it refers to an entry that it lacks.") from error


class _File:
    def __init__(self, parsed: Parsed) -> None:
        self._parsed = parsed
        self._message = message = parsed.tables
        if len(message.sample_type) > MAX_SAMPLE_TYPES:
            raise FormatError(f"it has more than {MAX_SAMPLE_TYPES} sample types.")
        texts = (text.decode(errors="backslashreplace") for text in message.string_table)
        self._strings = strings = dict(enumerate(texts))
        self._types = [(strings[each.type], strings[each.unit]) for each in message.sample_type]
        self._comments = [strings[index] for index in dict.fromkeys(message.comment)]
        self._period = strings[message.period_type.type], strings[message.period_type.unit]
        self._locations = _locations(message, strings, self._comments)
        self._stack = functools.cache(self._make_stack)
        self._frames = 0

    def profiles(self, wanted: Sequence[str]) -> list[Profile]:
        recordings = [self._recording(column) for column in range(len(self._types))]
        names = [[recording.event or name, name] for recording, (name, _) in zip(recordings, self._types, strict=True)]
        ours = [column for column in range(len(names)) if "unit" in dict(self._notes(column))]
        default = ours or [self._preferred_column()]
        # Our `cpu` only repeats the samples, for pprof's sake.
        shown = [column for column in range(len(names)) if column in (ours or self._parsed.columns)]
        chosen, notes = choose_events(names, wanted, default, shown)
        return [self._profile(column, recordings[column].noting(*notes)) for column in chosen]

    def _preferred_column(self) -> int:
        """The type that the file prefers; else the samples, which are exact; else the first that has any weight."""
        names = [name for name, _ in self._types]
        named = (self._strings[self._message.default_sample_type], "samples")
        order = [*(names.index(name) for name in named if name in names), *range(len(names))]
        return next((column for column in order if column in self._parsed.columns), order[0])

    def _notes(self, column: int) -> list[tuple[str, str]]:
        """Our own comments on a sample type. In a file of one event they are about the first."""
        mark = self._types[column][0] + EVENT_MARK
        marked = [text.removeprefix(mark) for text in self._comments if text.startswith(mark)]
        return [text.partition(": ")[::2] for text in marked or (self._comments if column == 0 else ())]

    def _recording(self, column: int) -> Recording:
        message, (name, unit_name), comments = self._message, self._types[column], self._notes(column)
        notes = dict(comments)
        in_cpu_time = name in ("samples", "cpu-clock") and self._period == ("cpu", "nanoseconds")
        return Recording(
            event=notes.get("event", self._period[0] if in_cpu_time else "" if "unit" in notes else name),
            unit=_unit(unit_name, notes.get("unit")),
            process=notes.get("process", ""),
            pid=_number(notes.get("pid")) or 0,
            start_ns=max(0, message.time_nanos),
            duration_ns=max(0, message.duration_nanos),
            period_ns=max(0, message.period) if in_cpu_time else 0,
            estimated="estimated" in notes,
            lost_events=_number(notes.get("lost events")) or 0,
            diagnostics=[Diagnostic(WarningCode.RECORDED, text) for key, text in comments if key == "warning"],
            slice_ms=_number(notes.get("slice ms")) or 0,
        )

    def _profile(self, column: int, recording: Recording) -> Profile:
        sums: dict[Labels, Counter[int]] = {}
        for raw, weights in self._parsed.columns.get(column, {}).items():
            if min(weights.values()) < 0:
                raise FormatError("it has negative weights, as a difference does. Give each profile to --diff.")
            sums.setdefault(self._labels(raw, recording), Counter()).update(weights)
        _, scale = UNITS.get(self._types[column][1], (None, 1))
        times, divisor = scale.as_integer_ratio()
        stacks: Counter[Stack] = Counter()
        by_labels: dict[Labels, dict[Stack, int]] = {}
        for labels, numbered in sums.items():
            exact: Counter[Stack] = Counter()
            for number, weight in numbered.items():
                exact[self._stack(number)] += weight
            rounded = ((stack, (weight * times + divisor // 2) // divisor) for stack, weight in exact.items())
            by_labels[labels] = {stack: weight for stack, weight in rounded if weight}
            stacks.update(by_labels[labels])
        if stacks.total() * max(1, recording.period_ns) > MAX_TOTAL:
            raise FormatError("it is a damaged pprof file: its weights overflow.")
        complete, _, total = dict(self._notes(column)).get("in whole stacks", "").partition(" of ")
        untouched = _number(total) == stacks.total()  # pprof keeps the comments when it merges or filters
        has_labels = recording.slice_ms or any(any(labels) for labels in by_labels)
        return Profile(recording, stacks, _number(complete) if untouched else None, by_labels if has_labels else {})

    def _labels(self, raw: RawLabels, recording: Recording) -> Labels:
        fields: dict[str, Any] = {}
        for key, text, number in raw:
            field, is_number = _FIELDS.get(self._strings[key], ("", False))
            if field and (field != "time_ms" or recording.slice_ms):
                fields[field] = max(0, number) if is_number else self._strings[text]
        return Labels(**fields)

    def _make_stack(self, number: int) -> Stack:
        parts = list(map(self._locations.__getitem__, memoryview(self._parsed.stacks[number]).cast("Q")))
        self._frames += sum(map(len, parts))
        if self._frames > MAX_FRAMES:
            raise FormatError(f"it has more than {MAX_FRAMES:,} frames. Split it.")
        return tuple(chain.from_iterable(parts)) or (UNKNOWN_FRAME,)


def _unit(pprof_unit: str, our_unit: str | None) -> Unit:
    if pprof_unit in UNITS:
        return UNITS[pprof_unit][0]
    return next((unit for unit in Unit if unit.value == our_unit), Unit.SAMPLES)


def _number(text: str | None) -> int | None:
    return int(text) if text and len(text) < 20 and text.isdecimal() else None


def _noted(comments: Sequence[str], mark: str, kind: type[_T]) -> dict[str, _T]:
    """The JSON objects in the comments with this mark. A file that pprof has merged has several."""
    found: dict[str, _T] = {}
    for text in (text.removeprefix(mark) for text in comments if text.startswith(mark)):
        try:
            found |= {name: value for name, value in json.loads(text).items() if isinstance(value, kind)}
        except (ValueError, AttributeError, RecursionError):
            raise FormatError(
                f"it is a damaged pprof file: its comment {mark.strip('#: ')!r} is no JSON object."
            ) from None
    return found


def _locations(message: Any, strings: dict[int, str], comments: Sequence[str]) -> dict[int, Stack]:
    """A location is several frames if calls were inlined there."""
    mappings = {0: "", **{mapping.id: strings[mapping.filename] for mapping in message.mapping}}
    functions = {
        each.id: (strings[each.name], strings[each.filename], strings[each.system_name]) for each in message.function
    }
    own, closures = _noted(comments, OWN_ASSEMBLIES_NOTE, bool), _noted(comments, CLOSURES_NOTE, str)
    locations = {}
    for location in message.location:
        mapping = mappings[location.mapping_id]
        module, _, tag = mapping.rpartition(" ")
        frames = []
        for depth, line in enumerate(location.line, 1):
            name, file, system_name = functions[line.function_id]
            kind = _KINDS.get(tag) or (FrameKind.NATIVE if mapping.startswith("/") else guess_kind(name))
            own_module = system_name.removesuffix(name)[1:-1] if system_name.startswith("[") else ""
            origin = (own_module or module) if tag in _KINDS else mapping
            frame = Frame(name, kind, origin, file, max(0, line.line), inlined=depth < len(location.line))
            frames.append(frame._replace(own=own.get(origin), within=closures.get(name, "")))
        locations[location.id] = tuple(frames) or (Frame(f"{location.address:#x}", FrameKind.UNKNOWN, mapping),)
    return locations
