"""A death's stacks and figures, as lines of text and as JSON. The summary is in analysis/endings.py."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from dotnet_bpf.analysis.async_frames import readable_stack
from dotnet_bpf.analysis.endings import signal_name
from dotnet_bpf.endings.results import Death, ThrownException
from dotnet_bpf.model import FrameKind, Stack
from dotnet_bpf.model.stack import source_line
from dotnet_bpf.report.labels import frame_label
from dotnet_bpf.report.terminal.stacks import stack_rows
from dotnet_bpf.report.text import printable

_INDENT = "    "


def ending_fields(death: Death) -> dict[str, object]:
    """Frames are leaf first. Each list of them has another beside it, of their places in the source."""
    overflow = death.overflow
    return {
        "cause": death.cause.value,
        "status": death.status,
        **_stack_fields(death.frames),
        "exception": death.exception and _exception_fields(death.exception),
        "signal": signal_name(death.signal) if death.signal else None,
        "thread": {"tid": death.tid, "name": death.thread} if death.tid else None,
        "fault_address": death.fault_address,
        "likely_message": death.message or None,
        "overflow": overflow
        and {
            "cycle": _stack_fields(overflow.cycle),
            "callers": _stack_fields(overflow.callers),
            "estimated_depth": overflow.depth or None,
        },
        "oom_kill": death.oom_kill and asdict(death.oom_kill),
        "signals": [asdict(sent) | {"signal": signal_name(sent.signal)} for sent in death.signals],
        "unknown": list(death.unknown),
    }


def ending_lines(death: Death) -> list[str]:
    """What follows the summary: each exception and each stack, after an empty line. It may be nothing."""
    lines = list(_exception_lines(death.exception, "")) if death.exception else []
    thread = f"Thread {death.tid} ({printable(death.thread)})"
    if death.overflow and death.overflow.cycle:
        lines += ["", f"{thread} went round this cycle:", *_rows(death.overflow.cycle)]
        lines += ["", "It entered the cycle from:", *_rows(death.overflow.callers)] if death.overflow.callers else []
    elif death.frames and _rows(death.frames) != _rows(death.exception.frames if death.exception else ()):
        lines += ["", f"{thread} was in:", *_rows(death.frames)]
    return lines


def _stack_fields(frames: Stack) -> dict[str, object]:
    return {"frames": [frame.name for frame in frames], "lines": [source_line(frame) or None for frame in frames]}


def _exception_fields(exception: ThrownException) -> dict[str, object]:
    return {
        "type": exception.type,
        "message": exception.message,
        **_stack_fields(exception.frames),
        "inner": list(map(_exception_fields, exception.inner)),
    }


def _exception_lines(exception: ThrownException, relation: str) -> Iterator[str]:
    yield ""
    yield printable(f"{relation}{exception.type}{f': {exception.message}' if exception.message else ''}")
    yield from _rows(exception.frames)
    for inner in exception.inner:
        yield from _exception_lines(inner, "Caused by ")


def _rows(frames: Stack) -> list[str]:
    """Without the native frames that start a thread."""
    stack = readable_stack(frames) if frames else ()
    ends = [depth + 1 for depth, frame in enumerate(stack) if frame.kind is not FrameKind.NATIVE]
    stack = stack[: max(ends, default=len(stack))]
    return [_INDENT + row for row in stack_rows(list(map(frame_label, stack)), stack)]
