"""A death in words, and the application's method to blame for it."""

from __future__ import annotations

import posixpath
import signal
from collections.abc import Iterator
from itertools import takewhile

from dotnet_bpf.analysis.async_frames import readable_stack
from dotnet_bpf.analysis.categories import is_managed
from dotnet_bpf.analysis.own_code import is_own, nearest_own
from dotnet_bpf.endings.results import REQUESTS_TO_END, Cause, Death, SentSignal, ThrownException
from dotnet_bpf.model import UNKNOWN_FRAME, Frame, FrameKind, Stack
from dotnet_bpf.model.stack import has_symbol, source_line
from dotnet_bpf.model.units import byte_amount, span

_MAX_MESSAGE = 200
_AT_ONCE_SECONDS = 0.05
_MAX_IN_CYCLE = 4  # methods that are named
_FAULTS: dict[int, str] = {
    signal.SIGSEGV: "A segmentation fault",
    signal.SIGBUS: "A bus error",
    signal.SIGILL: "An illegal instruction",
    signal.SIGFPE: "An arithmetic fault",
}


def death_method(death: Death) -> str | None:
    """The application's method that is nearest to the cause. None if there is none, as for a signal from outside."""
    frame = _culprit(death)
    return frame.name if frame else None


def death_summary(death: Death) -> str:
    """Sentences on one line. They hold the target's own text, which the output must still escape."""
    return " ".join([*_sentences(death), *death.unknown])


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _sent(sent: SentSignal) -> str:
    if sent.is_own or not sent.process:
        return f"{signal_name(sent.signal)} from {'itself' if sent.is_own else 'the kernel'}"
    pid = f"pid {sent.pid}" if sent.pid else "in another PID namespace"
    return f"{signal_name(sent.signal)} from {sent.process} ({pid}, uid {sent.uid}, a child of {sent.parent})"


def _sentences(death: Death) -> Iterator[str]:
    culprit = _culprit(death)
    where, told = f" in {_place(culprit)}" if culprit else "", list(death.signals)
    if death.cause in (Cause.EXCEPTION, Cause.OUT_OF_MEMORY):
        yield from _unhandled(death, where)
    elif death.cause is Cause.STACK_OVERFLOW:
        yield _overflow(death, where)
    elif death.cause is Cause.FAIL_FAST:
        message = f", probably with the message {_quoted(death.message)}" if death.message else ""
        yield f"It called Environment.FailFast{where}{message}."
        yield from [f"The cause that it gave is {_described(death.exception)}."] if death.exception else []
    elif death.cause is Cause.NATIVE_FAULT:
        address = f" at address {death.fault_address:#x}" if death.fault_address else ""
        yield f"{_FAULTS.get(death.signal, 'A fault')}{address} ended it{_in_code(death.frames, culprit)}."
    elif death.cause is Cause.ABORT:
        yield f"It called abort{_in_code(death.frames[1:], culprit)}."
    elif death.cause is Cause.OOM_KILL:
        yield from _oom_kill(death, where)
    elif death.cause is Cause.SIGNAL and death.signal:
        fatal = next((each for each in told if each.signal == death.signal), None)
        told = [each for each in told if each is not fatal]
        yield f"{_sent(fatal) if fatal else signal_name(death.signal)} ended it{where}."
    elif death.cause is Cause.SIGNAL:
        asked = next(each for each in told if each.signal in REQUESTS_TO_END)
        told.remove(asked)
        later = f"{span(asked.seconds_before)} later" if asked.seconds_before >= _AT_ONCE_SECONDS else "at once"
        yield f"{_sent(asked)} reached it, and it exited {later} with status {death.status}{where}."
    else:
        yield from _exit(death, where)
    for sent in told:
        before = span(sent.seconds_before) if sent.seconds_before >= _AT_ONCE_SECONDS else "just"
        yield f"{_sent(sent)} had reached it {before} before."


def _unhandled(death: Death, where: str) -> Iterator[str]:
    if death.exception is None:
        yield f"An unhandled exception ended it{where}."
    elif death.cause is Cause.OUT_OF_MEMORY:
        yield f"It ran out of memory{where}: a {death.exception.type} was not handled."
    else:
        shown = death.exception.unwrapped
        yield f"An exception was not handled: {_described(shown, where)}."
        if shown is not death.exception:
            others = len(death.exception.inner) - 1
            yield f"It was inside a {death.exception.type}{f', with {others} more' if others else ''}."
        if (root := shown.chain[-1]) is not shown:
            yield f"Its first cause is {_described(root)}."


def _overflow(death: Death, where: str) -> str:
    if not (death.overflow and death.overflow.cycle):
        return f"The stack overflowed{where}, with no recursion."
    cycle = readable_stack(death.overflow.cycle)
    shown = list(filter(is_own, cycle)) or list(filter(is_managed, cycle)) or cycle
    names = list(dict.fromkeys(frame.name for frame in reversed(shown)))
    listed = " -> ".join(names[:_MAX_IN_CYCLE] + ["..."] * (len(names) > _MAX_IN_CYCLE))
    depth = f", about {float(f'{death.overflow.depth:.2g}'):,.0f} frames deep" if death.overflow.depth else ""
    entry = _own_frame(death.overflow.callers)
    return (
        f"The stack overflowed in a recursion of {listed}{depth}{f', entered from {_place(entry)}' if entry else ''}."
    )


def _oom_kill(death: Death, where: str) -> Iterator[str]:
    yield f"The kernel killed it for want of memory{f', as it was taking more{where}' if where else ''}."
    if held := death.oom_kill:
        others = f"{byte_amount(held.file_bytes)} of files and {byte_amount(held.shared_bytes)} of shared memory"
        yield f"It held {byte_amount(held.anonymous_bytes)} of its own, {others}."
        yield from [f"It was {held.allocator} that met the limit."] if held.allocator else []


def _exit(death: Death, where: str) -> Iterator[str]:
    if death.status is None:
        yield "It ended."
    elif death.frames and not any(map(is_managed, death.frames)) and not death.unknown:
        yield f"It exited with status {death.status}, from no managed method, as when Main returns."
    else:
        yield f"It exited with status {death.status}{where}."
    if death.exception:
        yield f"That thread was handling {_described(death.exception)}."


def _culprit(death: Death) -> Frame | None:
    stacks = [death.frames]
    if death.cause is Cause.EXCEPTION and death.exception:
        shown = death.exception.unwrapped
        stacks = [*(each.frames for each in shown.chain), death.exception.frames, *stacks]
    elif death.overflow and death.overflow.cycle:
        stacks = [death.overflow.cycle[::-1], death.overflow.callers]
    return next(filter(None, map(_own_frame, stacks)), None)


def _own_frame(frames: Stack) -> Frame | None:
    """None too if a nearer frame has no name, since that may be the application's."""
    stack = readable_stack(frames) if frames else ()
    index = nearest_own(stack)
    return None if index is None or UNKNOWN_FRAME in stack[:index] else stack[index]


def _described(exception: ThrownException, where: str = "") -> str:
    if thrower := _own_frame(exception.frames):
        where = f" in {_place(thrower)}"
    message = f" {_quoted(exception.message)}" if exception.message else ""
    return f"{exception.type}{message}{f', thrown{where}' if where else ''}"


def _in_code(frames: Stack, culprit: Frame | None) -> str:
    """Where the thread was, the native function through which it got there, and the application's call."""
    native = list(takewhile(lambda frame: frame.kind is FrameKind.NATIVE, frames))
    if not frames or (culprit and not native and is_own(frames[0])):
        return f" in {_place(culprit)}" if culprit else ""
    leaf, entry = frames[0], next(filter(has_symbol, reversed(native)), frames[0])
    library = f" ({posixpath.basename(leaf.module)})" if native and has_symbol(leaf) else ""
    under = f", under {entry.name}" if entry != leaf and any(map(is_managed, frames)) else ""
    return f" in {leaf.name}{library}{under}{f', called from {_place(culprit)}' if culprit else ''}"


def _place(frame: Frame) -> str:
    return f"{frame.name} ({source_line(frame)})" if frame.line else frame.name


def _quoted(message: str) -> str:
    text = " ".join(message.split())
    return f'"{text[:_MAX_MESSAGE]}{"..." if text[_MAX_MESSAGE:] else ""}"'
