"""The application's own code in a stack: the nearest method, and what it was doing there."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from dotnet_bpf.analysis.async_frames import CONTINUATION, readable_stack
from dotnet_bpf.analysis.categories import Category, category, is_library, is_managed
from dotnet_bpf.model import Frame, FrameKind, Stack

ITSELF = "itself"
HOST_WAITS = r"Microsoft\.Extensions\.Hosting\.\w+::WaitForShutdownAsync"

# Code that the runtime and the framework generate only to get from one method to another.
_GLUE = r"""(?x) (\w+::)?IL_STUB_ | System\.Dynamic\.UpdateDelegates:: | System\.Runtime\.CompilerServices\.CallSiteOps
    | dynamicClass::( InvokeStub_ | CallSite\.Target | Thunk\d | _stub_ ) """
# What the framework, a source generator or the compiler writes. The last two put it in the application's assembly.
_GENERATED = r"""(?x) dynamicClass::( Regex\d+_ | ResolveService\b | \.ctor | \w*(Getter|Setter)\b )
    | (System|Microsoft)\.[\w.]*\.(Generated|SourceGeneration)\b | <PrivateImplementationDetails | <>[fyz]__ """
_UNNAMED = r"dynamicClass::(lambda_method\d*|<ScriptBlock>)(\(|$)"
_TASK = r"System\.(Threading\.Tasks\.(Value)?Task|Runtime\.CompilerServices\.[\w`+]*TaskAwait\w+)\b"
_TASK_WAIT = r"System\.Threading\.Tasks\.Task::(InternalWait|SpinThenBlockingWait)"
_NO_JOB = "[pool threads with no job]"
_POOL_WAIT = "System.Threading.LowLevelLifoSemaphore::Wait"  # where a pool thread spins for a job, and then sleeps
_WAITING = r"System\.(Threading|Runtime\.CompilerServices)\.|Interop\b"


class _Role(Enum):
    OWN = auto()
    UNNAMED = auto()  # dynamic code that may be the application's, under a name that says nothing
    LIBRARY = auto()
    GLUE = auto()
    OTHER = auto()


class Blame(NamedTuple):
    """Whose work a stack is."""

    method: Frame | None  # the application's frame that is nearest to the leaf
    doing: str  # what that called, such as `Regex::IsMatch` or `[GC]`


class Doing(NamedTuple):
    """A call, and where the application makes it."""

    name: str
    file: str = ""
    line: int = 0


@dataclass
class OwnMethod:
    """The weight of the stacks whose nearest application method is this one."""

    name: str | None  # None for the stacks that have none
    doing: Counter[Doing] = field(default_factory=Counter)

    @property
    def weight(self) -> int:
        return self.doing.total()


def is_own(frame: Frame) -> bool:
    return _role(frame) is _Role.OWN


def nearest_own(stack: Stack) -> int | None:
    """The index of the nearest application method, in a stack that `readable` gave.

    What lies above `[continuation]` was awaited, and is no caller. Unnamed dynamic code is the last resort.
    """
    unnamed = None
    for index, frame in enumerate(stack):
        role = _role(frame)
        if role is _Role.OWN:
            return index
        if role is _Role.UNNAMED and unnamed is None:
            unnamed = index
        elif role is _Role.OTHER and frame == CONTINUATION:
            break
    return unnamed


def own_frames(stack: Stack) -> Stack:
    """The application's methods in a stack as it was walked, under their names in the source, the nearest first."""
    readable = readable_stack(stack)
    callers = readable[: readable.index(CONTINUATION)] if CONTINUATION in readable else readable
    own = (next(run) for _, run in groupby(filter(is_own, callers), attrgetter("name")))
    return tuple(Frame(frame.name, FrameKind.JIT, frame.module, frame.file, frame.line) for frame in own)


def blame(stack: Stack, *, waiting: bool = False) -> Blame:
    """`waiting` tells that the stack is that of a blocked thread."""
    index = nearest_own(stack)
    if index is None and _POOL_WAIT in (frame.name for frame in stack):
        return Blame(None, _NO_JOB)
    if index is None:
        return Blame(None, _waiter(stack) if waiting else _job(stack))
    return Blame(stack[index], _callee(stack[:index]))


def own_methods(stacks: Mapping[Stack, int], *, waiting: bool = False) -> list[OwnMethod]:
    """The heaviest first, and last the stacks that have no application method."""
    found: dict[str | None, OwnMethod] = {}
    for stack, weight in stacks.items():
        frame, doing = blame(stack, waiting=waiting)
        name, place = (frame.name, (frame.file, frame.line)) if frame else (None, ("", 0))
        if name not in found:
            found[name] = OwnMethod(name)
        found[name].doing[Doing(doing, *place)] += weight
    return sorted(found.values(), key=lambda each: (each.name is None, -each.weight, each.name))


def telling_frames(stack: Stack, *, of_each_class: bool = False) -> list[int]:
    """The indexes of the frames below the nearest application method that say what it waits for, the outermost first.

    Each is where the calls enter the innermost class of a namespace. Classes that only do the waiting are left out.
    """
    entries = {
        re.split(r"[+:]", frame.name)[0]: index
        for index, frame in enumerate(stack[: nearest_own(stack) or 0])
        if _role(frame) is _Role.LIBRARY and not re.match(_WAITING, frame.name)
    }
    innermost = {tuple(owner.split(".")[:-1][:3]): index for owner, index in reversed(entries.items())}
    return sorted((entries if of_each_class else innermost).values(), reverse=True)


def short_name(frame: Frame) -> str:
    """A managed method's name without its namespace."""
    owner, separator, method = frame.name.partition("::")
    if not (separator and is_managed(frame)):
        return frame.name
    return f"{owner.partition('[')[0].rpartition('.')[2]}::{method}"


def _callee(below: Stack) -> str:
    """What a method called, from the frames below it. Stubs and glue say nothing, so they are passed over."""
    if below and re.match(_TASK, below[-1].name) and any(re.match(_TASK_WAIT, frame.name) for frame in below):
        return "Task::Wait"  # .Result and GetResult() too, whichever of their layers were inlined
    for frame in reversed(below):
        if frame.kind is FrameKind.KERNEL:
            return "[kernel]"
        is_helper = category(frame) is Category.RUNTIME and frame.kind is not FrameKind.ACTIVITY
        if not is_helper and _role(frame) not in (_Role.GLUE, _Role.UNNAMED):
            return short_name(frame) if frame.kind is not FrameKind.NATIVE or "+0x" not in frame.name else _file(frame)
        if is_helper and frame.kind is FrameKind.NATIVE:
            return _activity(below) or "[runtime]"
    return ITSELF if not below or _role(below[0]) is not _Role.UNNAMED else short_name(below[0])


def _job(stack: Stack) -> str:
    """What a thread was given to do."""
    if CONTINUATION in stack:
        stack = stack[: stack.index(CONTINUATION)]
    outermost = next(filter(is_managed, reversed(stack)), None)
    return _activity(stack) or (short_name(outermost) if outermost else _in_user_mode(stack))


def _waiter(stack: Stack) -> str:
    """The method that asked to wait."""
    managed = [frame for frame in stack if _role(frame) is _Role.LIBRARY]
    asked = next((frame for frame in managed if not re.match(_WAITING, frame.name)), managed[0] if managed else None)
    return short_name(asked) if asked else _activity(stack) or _in_user_mode(stack)


def _activity(stack: Stack) -> str:
    return next((frame.name for frame in stack if frame.kind is FrameKind.ACTIVITY), "")


def _in_user_mode(stack: Stack) -> str:
    frame = next((frame for frame in stack if frame.kind is not FrameKind.KERNEL), None)
    return "[kernel]" if frame is None else _file(frame) if "+0x" in frame.name else frame.name


def _file(frame: Frame) -> str:
    return frame.name.partition("+0x")[0]


@functools.lru_cache(maxsize=1 << 16)
def _role(frame: Frame) -> _Role:
    if not is_managed(frame):
        return _Role.OTHER
    if re.match(_GLUE, frame.name):
        return _Role.GLUE
    is_guessed_library = frame.own is None and is_library(frame.name)
    if category(frame) is Category.FRAMEWORK or is_guessed_library or re.match(_GENERATED, frame.name):
        return _Role.LIBRARY
    return _Role.UNNAMED if re.match(_UNNAMED, frame.name) else _Role.OWN
