"""Reading speedscope's JSON: ours, that of dotnet-trace, or another tool's."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, BinaryIO

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.json_text import read_bounded
from dotnet_bpf.formats.text import decode_text
from dotnet_bpf.model import UNKNOWN_FRAME, Diagnostic, Frame, Profile, Recording, Stack, Unit, WarningCode
from dotnet_bpf.report.labels import guess_kind
from dotnet_bpf.report.speedscope import dotnet_trace
from dotnet_bpf.report.weights import UNITS, rounded

MAX_FRAMES = 32_000_000  # in all distinct stacks together
MAX_NODES = 2_000_000  # in the tree of an evented profile's calls

_Weights = dict[tuple[int, ...], float]  # by the frames' numbers, root first


def read(stream: BinaryIO, signatures: bool = False) -> list[Profile]:
    """The file's profiles are most often its threads, so those of one unit are added up."""
    document = _parse(stream)
    try:
        frames = list(map(_frame, document["shared"]["frames"]))
        profiles = list(_profiles(document, frames))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else "a value has the wrong type or size"
        raise _damaged(problem) from None
    if not profiles:
        raise FormatError("it is a speedscope file with no profile in it.")
    if dotnet_trace.has_its_marks(frames):
        has_cpu = dotnet_trace.marks_running(document["profiles"], frames)
        return [each for profile in profiles for each in dotnet_trace.split(profile, signatures, has_cpu)]
    return profiles


def _parse(stream: BinaryIO) -> Any:
    try:
        return json.loads(decode_text(read_bounded(stream)).text.rstrip("\x1a"), object_hook=_compact, strict=False)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise FormatError(f"it is not JSON, or is cut short ({error.msg}: {where}).") from error
    except (RecursionError, ValueError) as error:
        raise FormatError("its JSON is nested too deeply, or has an endless number.") from error


def _compact(item: dict[str, Any]) -> object:
    """An event as a tuple, which takes a third of the memory."""
    return (item["type"], item["at"], item["frame"]) if "at" in item and "frame" in item and "type" in item else item


def _frame(item: dict[str, Any]) -> Frame:
    name, file, line = item["name"], item.get("file") or "", item.get("line") or 0
    if not isinstance(name, str) or not isinstance(file, str):
        raise TypeError
    line = int(line) if isinstance(line, int | float) and 0 < line < 1 << 31 else 0
    return Frame(name, guess_kind(name), file=file, line=line)


def _profiles(document: dict[str, Any], frames: list[Frame]) -> Iterator[Profile]:
    ours = document.get("exporter") == "dotnet-bpf"
    groups: dict[tuple[str, Unit], dict[Stack, float]] = defaultdict(lambda: defaultdict(int))
    numbered, size = dict(enumerate(frames)), 0
    for profile in document["profiles"]:
        event = found[1] if ours and (found := re.match(r"(?:.*?: )?([\w-]+)[, ]", profile["name"])) else ""
        unit, scale = _unit(profile["unit"], event)
        weights = groups[event, unit]
        if profile["type"] not in ("sampled", "evented"):
            raise FormatError("it has a profile that is neither sampled nor evented.")
        for numbers, weight in (_sampled if profile["type"] == "sampled" else _evented)(profile).items():
            if (size := size + len(numbers)) > MAX_FRAMES:
                raise _too_large()
            if not numbered.keys() >= set(numbers):
                raise _damaged("a stack has a frame that the file does not list")
            stack = tuple(map(numbered.__getitem__, reversed(numbers))) or (UNKNOWN_FRAME,)
            weights[stack] += weight * (scale.numerator if scale.denominator == 1 else float(scale))
    for (event, unit), weights in groups.items():
        recording = Recording(event or (unit.value if len(groups) > 1 else ""), unit)
        if ours:
            message = "A speedscope file keeps the warnings only as text in its name, and the rate not at all"
            recording.diagnostics.append(Diagnostic(WarningCode.INCOMPLETE_INPUT, message, "A .pb.gz keeps both."))
        yield Profile(recording, rounded(weights))


def _unit(name: str, event: str) -> tuple[Unit, Fraction]:
    if name == "none":
        return UNITS["throws" if event == "exception" else "samples"]
    if name not in UNITS:
        raise _damaged("a profile has an unknown unit")
    return UNITS[name]


def _sampled(profile: dict[str, Any]) -> _Weights:
    if len(profile["samples"]) != len(profile["weights"]):
        raise _damaged("a profile has not as many weights as samples")
    weights: _Weights = defaultdict(int)
    for numbers, weight in zip(profile["samples"], profile["weights"], strict=True):
        if not weight >= 0:
            raise _damaged("a weight is negative")
        weights[tuple(numbers)] += weight
    return weights


def _evented(profile: dict[str, Any]) -> _Weights:
    """The time between two events goes to the frames that are open. Those left open count to the profile's end."""
    nodes: dict[tuple[int, int], int] = {}  # by the caller's node and the frame
    calls, own = [(0, -1)], [0.0]  # by node; the first stands for no frame
    node, last = 0, None
    for event in profile["events"]:
        if not isinstance(event, tuple):
            raise _damaged("an event lacks its type, time or frame")
        kind, at, frame = event[0], float(event[1]), event[2]  # an older dotnet-trace puts times in quotes
        if last is not None:
            if not at >= last:
                raise _damaged(f"its events are out of order at {at}")
            own[node] += at - last
        last = at
        if kind == "O":
            if (node := nodes.setdefault(call := (node, frame), len(calls))) == len(calls):
                if node > MAX_NODES:
                    raise _too_large()
                calls.append(call)
                own.append(0)
        elif kind == "C" and node and calls[node][1] == frame:
            node = calls[node][0]
        else:
            raise _damaged(f"the event at {at} closes a frame that is not the innermost open one")
    if node:
        own[node] += max(0, float(profile["endValue"]) - (last or 0))
    return _paths(calls, own)


def _paths(calls: list[tuple[int, int]], own: list[float]) -> _Weights:
    depths = [0]
    for caller, _ in calls[1:]:
        depths.append(depths[caller] + 1)
    if sum(depth for depth, weight in zip(depths, own, strict=True) if weight) > MAX_FRAMES:
        raise _too_large()
    weights: _Weights = {}
    for node, weight in enumerate(own):
        if weight and node:
            path = []
            while node:
                node, frame = calls[node]
                path.append(frame)
            weights[tuple(reversed(path))] = weight
    return weights


def _too_large() -> FormatError:
    return FormatError(f"its stacks hold more than {MAX_FRAMES:,} frames or {MAX_NODES:,} calls. Record less.")


def _damaged(problem: str) -> FormatError:
    return FormatError(f"it is a damaged speedscope file: {problem}.")
