"""A frame as one line of text, and back."""

from __future__ import annotations

import re

from dotnet_bpf.model import UNKNOWN_FRAME, Frame, FrameKind
from dotnet_bpf.model.activity import is_activity
from dotnet_bpf.model.stack import source_line
from dotnet_bpf.report.text import printable

_SUFFIXES = {FrameKind.JIT: "_[j]", FrameKind.READY_TO_RUN: "_[r]", FrameKind.STUB: "_[s]", FrameKind.KERNEL: "_[k]"}
_INLINED = "_[i]"  # as flamegraph.pl spells it
_KINDS = {suffix: kind for kind, suffix in _SUFFIXES.items()} | {_INLINED: FrameKind.JIT}


def source_place(frame: Frame) -> str:
    """`File.cs:12`, or nothing."""
    return printable(source_line(frame)) if frame.line else ""


def frame_label(frame: Frame, annotate: bool = False) -> str:
    """`Name`, `Name (File.cs:12)` or `Name (File.cs:12)_[j]`."""
    place = f" ({source_place(frame)})" if frame.line else ""
    suffix = _INLINED if frame.inlined else _SUFFIXES.get(frame.kind, "")
    return printable(frame.name) + place + (suffix if annotate else "")


def parse_label(label: str) -> Frame:
    kind, inlined = _KINDS.get(label[-4:]), label.endswith(_INLINED)
    name = label[:-4] if kind else label
    before, _, after = name.rpartition(" (")
    if before and (place := re.fullmatch(r"(.*):([1-9][0-9]{0,8})\)", after)):
        return Frame(before, kind or guess_kind(before), file=place[1], line=int(place[2]), inlined=inlined)
    return Frame(name, kind or guess_kind(name), inlined=inlined)


def guess_kind(name: str) -> FrameKind:
    """For files that do not tell. C++ in the style of `Type::Method` is taken for managed code."""
    if name == UNKNOWN_FRAME.name:
        return FrameKind.UNKNOWN
    if name.startswith("[") and name.endswith("]"):
        return FrameKind.ACTIVITY if is_activity(name) else FrameKind.LABEL
    owner, separator, method = name.partition("::")
    managed = separator and "::" not in method and (owner == "dynamicClass" or "." in owner or not owner.islower())
    return FrameKind.JIT if managed else FrameKind.NATIVE
