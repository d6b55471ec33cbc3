"""The stacks in the speedscope files of dotnet-trace and PerfView, whose first and last frames are no code."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from dotnet_bpf.formats.method_name import method_from_event, split_parameters
from dotnet_bpf.model import UNKNOWN_FRAME, Frame, FrameKind, Profile, Stack
from dotnet_bpf.report.nettrace.samples import SAMPLER_FRAMES, sampler_note

_RUNNING, _WAITING = "CPU_TIME", "UNMANAGED_CODE_TIME"
_FIRST_ROUND_MS = 20  # at most
_PROCESS = re.compile(r"Process(?:32|64)?\s(.*?)\s\((\d{1,9})\)(?:\sArgs:\s(\S+))?")
_GROUPS = re.compile(r"\(Non-Activities\)$|Threads$|Thread\s\(\d+\)")


def has_its_marks(frames: Iterable[Frame]) -> bool:
    return any(frame.name in (_RUNNING, _WAITING) for frame in frames)


def marks_running(threads: Iterable[dict[str, Any]], frames: Sequence[Frame]) -> bool:
    """.NET 9 and 10 may mark a thread's first sample as running, whatever it does, and never mark another."""
    running = {number for number, frame in enumerate(frames) if frame.name == _RUNNING}
    for thread in threads:
        if thread["type"] != "evented":
            return True
        times = [float(at) for _, at, frame in thread["events"] if frame in running]
        if len(times) % 2 or (times and times[-1] > float(thread["events"][0][1]) + _FIRST_ROUND_MS):
            return True
    return False


def split(profile: Profile, signatures: bool, has_cpu: bool) -> list[Profile]:
    """The events `cpu` and `wall`, with the frames that a .nettrace would give."""
    frame_of = functools.cache(functools.partial(_frame, signatures=signatures))

    def code(stack: Stack) -> Stack:
        frames = [frame for frame in map(frame_of, stack) if frame]
        while len(frames) > 1 and re.match(SAMPLER_FRAMES, frames[0].name):
            del frames[0]
        return tuple(frames) or (UNKNOWN_FRAME,)

    cpu = profile.map_stacks(lambda stack: code(stack) if has_cpu and stack[0].name == _RUNNING else ())
    processes = {found.groups("") for stack in profile.stacks if (found := _PROCESS.match(stack[-1].name))}
    program, pid, argument = processes.pop() if len(processes) == 1 else ("", 0, "")
    name = _application(program, argument)
    profiles = []
    for event, each in (("cpu", cpu), ("wall", profile.map_stacks(code))):
        recording = replace(each.recording, event=event, process=name, pid=int(pid))
        if each.stacks or event == "wall":
            profiles.append(replace(each, recording=recording.noting(sampler_note(event, bool(cpu.stacks)))))
    return profiles


def _application(program: str, first_argument: str) -> str:
    """The program's name keeps the closing quote of the path that it was cut from."""
    program, file = program.strip('"'), first_argument.strip('"').rpartition("/")[2]
    return file.removesuffix(".dll") if program == "dotnet" and file.endswith(".dll") else program


def _frame(frame: Frame, signatures: bool) -> Frame | None:
    """From `Assembly!Namespace.Type.Method(int32)`."""
    if frame.name in (_RUNNING, _WAITING) or _PROCESS.match(frame.name) or _GROUPS.match(frame.name):
        return None
    assembly, separator, rest = frame.name.partition("!")
    if not separator:
        return frame
    if rest == "?":
        return UNKNOWN_FRAME
    head, parameters = split_parameters(rest)
    if not parameters or not (parts := re.fullmatch(r"(.*?[^.])\.(\.?[^.]+)", head)):
        return Frame(rest, FrameKind.NATIVE, assembly)
    method = method_from_event(assembly, parts[1], parts[2], f"void  {parameters}", 0)
    return Frame(method.signature if signatures else method.qualified_name, FrameKind.JIT, assembly.removesuffix(".il"))
