"""What a recording of ours adds to a Chrome trace, under `metadata["dotnet-bpf"]`.

Every later release must read what an earlier one wrote. So a key is never renamed or given another meaning, a new key
is optional, and VERSION rises only for a change that an older reader would get wrong.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Body, Diagnostic, Frame, FrameKind, Histogram, Method, Recording, Tier, Unit, WarningCode

KEY = "dotnet-bpf"
VERSION = 1

_T = TypeVar("_T")
_RECORDING_FIELDS = {
    "event": str,
    "process": str,
    "pid": int,
    "start_ns": int,
    "duration_ns": int,
    "period_ns": int,
    "estimated": bool,
    "lost_events": int,
}
_METHOD_FIELDS = {
    "assembly": str,
    "owner": str,
    "name": str,
    "type_arguments": str,
    "parameters": str,
    "returns": str,
    "token": int,
}
_FRAME_FIELDS = {"name": str, "module": str, "file": str, "line": int, "inlined": bool, "within": str}


class Location(NamedTuple):
    """What stack frames refer to: a label, or an address with all that is known of it."""

    address: int | None = None  # a return address is already moved back by one
    dump: str = ""  # the id of the memory dump with its maps; empty if no binary can name it
    body: Body | None = None  # what the runtime said was there
    il_offset: int | None = None
    frame: Frame | None = None  # None until it is named


@dataclass
class Additions:
    recording: Recording
    places: list[Location]
    signatures: bool = False  # whether the recording was made with --signatures
    lines: bool = False
    own_assemblies: dict[str, bool] = field(default_factory=dict)  # whether each is the application's


def has_additions(trace: dict[str, Any]) -> bool:
    return isinstance(trace.get("metadata"), dict) and KEY in trace["metadata"]


def write_additions(additions: Additions) -> dict[str, Any]:
    recording = additions.recording
    histograms = [{"title": title, "unit": unit, "buckets": buckets} for title, unit, buckets in recording.histograms]
    bodies = {body: number for number, body in enumerate(dict.fromkeys(p.body for p in additions.places if p.body))}
    return {
        "version": VERSION,
        "recording": _pick(recording, _RECORDING_FIELDS)
        | {"unit": recording.unit.value, "warnings": recording.warnings, "histograms": histograms},
        "signatures": additions.signatures,
        "lines": additions.lines,
        "own_assemblies": additions.own_assemblies,
        "bodies": [
            {"address": f"{body.address:x}", "size": body.size, "tier": body.tier.name}
            | _pick(body.method, _METHOD_FIELDS)
            for body in bodies
        ],
        "places": [_write_place(place, bodies) for place in additions.places],
    }


def read_additions(trace: dict[str, Any]) -> Additions:
    with damage_as_format_error():
        stored = trace["metadata"][KEY]
        if (version := typed(stored["version"], int)) > VERSION:
            raise FormatError(f"it was recorded by a newer dotnet-bpf (format {version}, not {VERSION}). Upgrade.")
        bodies = [_read_body(item) for item in typed(stored["bodies"], list)]
        places = [_read_place(item, bodies) for item in typed(stored["places"], list)]
        signatures, lines = (typed(stored[key], bool) for key in ("signatures", "lines"))
        own = {name: typed(is_own, bool) for name, is_own in stored.get("own_assemblies", {}).items()}
        return Additions(_read_recording(stored["recording"]), places, signatures, lines, own)


def typed(value: object, kind: type[_T]) -> _T:
    """No number of ours is negative, or wider than the formats that it goes on to."""
    if kind is int and isinstance(value, float) and value.is_integer():  # jq writes large numbers so
        value = int(value)
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 1 << 63):
        raise ValueError(f"{value!r:.40} stands where a value of type {kind.__name__} belongs")
    return value


@contextlib.contextmanager
def damage_as_format_error() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error!s:.80} is missing" if isinstance(error, KeyError) else f"{error!s:.120}"
        raise FormatError(f"the recording in it is damaged ({cause}). Use the file as it was recorded.") from error


def _write_place(place: Location, bodies: dict[Body, int]) -> dict[str, Any]:
    item = {
        "address": None if place.address is None else f"{place.address:x}",
        "dump": place.dump or None,
        "body": bodies[place.body] if place.body else None,
        "il_offset": place.il_offset,
        "frame": _pick(place.frame, _FRAME_FIELDS) | {"kind": place.frame.kind.value} if place.frame else None,
    }
    return {key: value for key, value in item.items() if value is not None}


def _read_place(item: dict[str, Any], bodies: list[Body]) -> Location:
    frame = None
    if "frame" in item:
        frame = Frame("", FrameKind(item["frame"]["kind"]))._replace(**_checked(item["frame"], _FRAME_FIELDS))
    return Location(
        None if frame and "address" not in item else int(item["address"], 16),
        typed(item.get("dump", ""), str),
        bodies[typed(item["body"], int)] if "body" in item else None,
        typed(item["il_offset"], int) if "il_offset" in item else None,
        frame,
    )


def _read_body(item: dict[str, Any]) -> Body:
    method = Method("", "", "")._replace(**_checked(item, _METHOD_FIELDS))
    tier = Tier.__members__.get(item["tier"], Tier.UNKNOWN)
    return Body(int(item["address"], 16), typed(item["size"], int), method, tier)


def _read_recording(item: dict[str, Any]) -> Recording:
    recording = replace(Recording("", Unit(item["unit"])), **_checked(item, _RECORDING_FIELDS))
    recording.diagnostics = [
        Diagnostic(WarningCode.RECORDED, typed(text, str)) for text in typed(item["warnings"], list)
    ]
    for each in item["histograms"]:
        buckets = tuple((typed(low, int), typed(high, int), typed(count, int)) for low, high, count in each["buckets"])
        recording.histograms.append(Histogram(typed(each["title"], str), typed(each["unit"], str), buckets))
    return recording


def _pick(value: object, fields: dict[str, Any]) -> dict[str, Any]:
    """What is empty or zero is left out."""
    return {name: getattr(value, name) for name in fields if getattr(value, name)}


def _checked(item: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    return {name: typed(item[name], kind) for name, kind in fields.items() if name in item}
