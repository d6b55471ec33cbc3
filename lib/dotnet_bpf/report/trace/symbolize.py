"""Puts names in the place of a Chrome trace's `pc:` frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dotnet_bpf.formats.chrome_trace.additions import (
    KEY,
    damage_as_format_error,
    has_additions,
    read_additions,
    typed,
    write_additions,
)
from dotnet_bpf.formats.chrome_trace.container import TraceText
from dotnet_bpf.formats.chrome_trace.frames import find_frames, heap_strings, regions_by_dump
from dotnet_bpf.model import Frame
from dotnet_bpf.report.text import printable
from dotnet_bpf.report.trace.writer import trace_json
from dotnet_bpf.symbols.offline.names import Score, TraceSymbolizer


def symbolize(text: TraceText, namer: TraceSymbolizer) -> bytes | None:
    """The file's new content; None if there is nothing to change."""
    trace = text.parse_tagged()
    if has_additions(trace):
        del trace
        return _symbolize_recording(text, namer)
    frames = namer.name_sites(find_frames(trace))
    return text.with_names({tag: _title(frame) for tag, frame in frames.items()}) if frames else None


def score_table(scores: Mapping[str, Score]) -> str:
    lines = [f"{'NAMED':>8} {'FAILED':>8}  BINARY"]
    for binary, score in sorted(scores.items(), key=lambda item: (-len(item[1].named | item[1].failed), item[0])):
        note = f" ({note})" if (note := _note(binary, score)) else ""
        lines.append(f"{len(score.named):>8} {len(score.failed):>8}  {printable(binary + note)}")
    return "\n".join(lines)


def _symbolize_recording(text: TraceText, namer: TraceSymbolizer) -> bytes | None:
    """The addresses stay in our additions, so a later run with more symbols can do better."""
    trace = text.parse()
    additions = read_additions(trace)
    namer.name_places(additions, regions_by_dump(trace))
    titles = {number: _title(place.frame) for number, place in enumerate(additions.places) if place.frame}
    with damage_as_format_error():
        changed = _update(trace["metadata"][KEY], write_additions(additions))
        for node in trace["stackFrames"].values():
            changed |= _set(node, "name", titles.get(typed(node["place"], int)))
        for string in (string for event in trace["traceEvents"] for string in heap_strings(event)):
            changed |= _set(string, "string", titles.get(typed(string["id"], int) - 1))
    return text.encode(trace_json(trace)) if changed else None


def _update(stored: dict[str, Any], new: dict[str, Any]) -> bool:
    """Takes over only what naming changes, so that the keys of a later release survive."""
    changed = False
    for place, new_place in zip(stored["places"], new["places"], strict=True):
        changed |= _set(place, "frame", new_place.get("frame"))
    for key in ("signatures", "lines"):
        changed |= _set(stored, key, new[key])
    return changed


def _set(item: dict[str, Any], key: str, value: object) -> bool:
    if value is None or item.get(key) == value:
        return False
    item[key] = value
    return True


def _title(frame: Frame) -> str:
    return f"{frame.name} ({frame.file}:{frame.line})" if frame.line else frame.name


def _note(binary: str, score: Score) -> str:
    if score.problem:
        return score.problem
    notes = ["no symbols for those that failed"] if score.failed and binary.startswith("/") else []
    return "; ".join(notes if score.is_verified else [*notes, "unverified: the trace has no build id"])
