"""Reads a recording of ours back, and names what is not yet named."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any, BinaryIO

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.chrome_trace.additions import KEY, damage_as_format_error, has_additions, read_additions, typed
from dotnet_bpf.formats.chrome_trace.container import TraceText, as_text
from dotnet_bpf.formats.chrome_trace.frames import regions_by_dump
from dotnet_bpf.model import Ending, Frame, Profile, Stack
from dotnet_bpf.symbols.offline.names import TraceSymbolizer
from dotnet_bpf.symbols.options import SymbolOptions

MAX_FRAMES = 50_000_000  # in all stacks together


def read_trace(file: BinaryIO, path: str, options: SymbolOptions) -> Profile:
    text = TraceText(file)
    trace = text.parse() if text.mentions(KEY) else {}
    del text
    if not has_additions(trace):
        raise FormatError(
            "it is JSON, but neither a whole recording of dotnet-profile nor a speedscope file. Give another Chrome "
            "trace to dotnet-symbolize, and have dotnet-trace write --format speedscope."
        )
    additions = read_additions(trace)
    namer = TraceSymbolizer(options, os.path.dirname(path))
    frames = namer.name_places(additions, regions_by_dump(trace))
    frames = [frame._replace(own=additions.own_assemblies.get(frame.module)) for frame in frames]
    additions.recording.diagnostics += namer.diagnostics
    with damage_as_format_error():
        return Profile(additions.recording, *_add_up(trace, frames))


def _add_up(trace: dict[str, Any], frames: list[Frame]) -> tuple[dict[Stack, int], int]:
    """The weights by stack, and that of the complete stacks."""
    nodes: dict[str | None, tuple[Frame, str | None, int]] = {}
    stored = trace["stackFrames"]
    for key in sorted(stored, key=int):  # a parent has a lower id, so there can be no cycle
        parent = as_text(stored[key]["parent"]) if "parent" in stored[key] else None
        nodes[key] = frames[typed(stored[key]["place"], int)], parent, 1 if parent is None else nodes[parent][2] + 1
    samples = typed(trace["samples"], list)
    if sum(nodes[as_text(sample["sf"])][2] for sample in samples) > MAX_FRAMES:
        raise FormatError(f"its stacks hold more than {MAX_FRAMES:,} frames. Record a shorter trace.")
    stacks: Counter[Stack] = Counter()
    complete = 0
    for sample in samples:
        stack, weight = [], typed(sample["weight"], int)
        node: str | None = as_text(sample["sf"])
        while node is not None:
            frame, node, _ = nodes[node]
            stack.append(frame)
        stacks[tuple(stack)] += weight
        complete += weight if Ending[sample["ending"].upper()] is Ending.COMPLETE else 0
    return dict(stacks), complete
