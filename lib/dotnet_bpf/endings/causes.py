"""From the kernel's evidence to the cause of a death."""

from __future__ import annotations

import mmap
import os
import re
import signal
from dataclasses import replace
from itertools import dropwhile, takewhile
from typing import Protocol

from dotnet_bpf.abi.endings import LastEventKind, Sender
from dotnet_bpf.arch import machine
from dotnet_bpf.endings.cycles import overflow_of
from dotnet_bpf.endings.evidence import Capture, Evidence
from dotnet_bpf.endings.results import REQUESTS_TO_END, Cause, Death, OomKill, SentSignal, ThrownException
from dotnet_bpf.model import LOST_FRAME, UNKNOWN_FRAME, Ending, Frame, FrameKind, RawStack, Stack

GRACE_SECONDS = 120  # an exit so soon after a request to end is put down to that request

_SIGNAL_STATUS = 128
_MANAGED = (FrameKind.JIT, FrameKind.READY_TO_RUN)
_ABORT = re.compile(r"(__GI_)?abort\b")
_EXIT = re.compile(r"(__GI_)?(_?exit|_Exit|quick_exit)\b")
_FAIL_FAST = re.compile(r"\[Environment\.FailFast\]|System\.Environment::\W?FailFast")
_THROWING = re.compile(r"System\.Runtime\.EH::|System\.Runtime\.ExceptionServices\.InternalCalls")
_FATAL_ERROR, _OUT_OF_MEMORY = "System.ExecutionEngineException", "System.OutOfMemoryException"
_NO_STACK = "The stack is not known, since the kernel had no room for it."


class Reader(Protocol):
    """What endings/remains.py offers."""

    def frames(self, stack: RawStack) -> Stack: ...

    def perhaps_inlined(self, frame: Frame) -> list[str]: ...

    def exception(self, address: int) -> ThrownException | None: ...

    def string_below(self, return_address: int, stack_pointer: int) -> str: ...


def plain_death(wait_status: int | None, *, is_oom_kill: bool = False) -> Death:
    """What the status alone tells."""
    code = None if wait_status is None else os.waitstatus_to_exitcode(wait_status)
    if code is not None and code >= 0:
        return Death(Cause.EXIT, code)
    if is_oom_kill and code in (None, -signal.SIGKILL):
        return Death(Cause.OOM_KILL, _SIGNAL_STATUS + signal.SIGKILL, signal=signal.SIGKILL.value)
    return Death(Cause.EXIT, None) if code is None else Death(Cause.SIGNAL, _SIGNAL_STATUS - code, signal=-code)


class Inquest:
    """The reading of one process's evidence. `coreclr_file` is the path of the runtime's native code."""

    def __init__(self, evidence: Evidence, reader: Reader, coreclr_file: str | None) -> None:
        self._evidence = evidence
        self._reader = reader
        self._coreclr_file = coreclr_file

    def death(self, *, is_oom_kill: bool) -> Death:
        gone = self._evidence.gone
        assert gone
        death = plain_death(gone.wait_status, is_oom_kill=is_oom_kill)
        if death.cause is Cause.OOM_KILL:
            death = self._oom_kill(death)
        else:
            death = replace(death, signals=self._signals(death.signal, gone.time_ns))
            death = self._killed(death) if death.signal else self._exited(death)
        return self._with_inlining_noted(_with_gaps_noted(death))

    def _with_inlining_noted(self, death: Death) -> Death:
        thrown = death.exception if death.cause is Cause.EXCEPTION else None
        frames = thrown.unwrapped.frames if thrown else () if death.overflow else death.frames
        depth = next((depth for depth, frame in enumerate(frames) if frame.own), None)
        callees = [] if depth is None else self._reader.perhaps_inlined(frames[depth])
        if not callees or any(frame.name in callees for frame in frames[:depth]):
            return death
        others = " or another method" * (len(callees) > 1)
        return _noting(death, f"The cause may lie in {callees[0]}{others}, if that was inlined there.")

    def _signals(self, fatal: int, end_ns: int) -> tuple[SentSignal, ...]:
        sent = (_sent(number, sender, end_ns) for number, sender in self._evidence.senders.items())
        recent = (each for each in sent if each.seconds_before <= GRACE_SECONDS or each.signal == fatal)
        # That one is only how `abort` works.
        news = (each for each in recent if not (each.is_own and each.signal == signal.SIGABRT))
        return tuple(sorted(news, key=lambda each: -each.seconds_before))

    def _oom_kill(self, death: Death) -> Death:
        sender = self._evidence.senders.get(signal.SIGKILL)
        if sender and sender.is_kernel and sender.anonymous_pages:
            pages = sender.anonymous_pages, sender.file_pages, sender.shared_pages
            # A counter that CPUs share may be a little below zero.
            anonymous, files, shared = (0 if count >> 63 else count * mmap.PAGESIZE for count in pages)
            allocator = "" if sender.is_receiver else _text(sender.name)
            death = replace(death, oom_kill=OomKill(anonymous, files, shared, allocator))
        captures = self._evidence.of_kind(LastEventKind.OOM_KILL)
        return self._in_thread(death, captures[0]) if captures else death

    def _exited(self, death: Death) -> Death:
        if any(each.signal in REQUESTS_TO_END for each in death.signals):
            death = replace(death, cause=Cause.SIGNAL)
        for capture in self._evidence.of_kind(LastEventKind.EXIT_CALL):
            exiting = self._in_thread(death, capture)
            is_obeying = death.cause is Cause.SIGNAL and not any(map(_is_caller, exiting.frames))
            if any(map(_is_exit, exiting.frames)) and not is_obeying:  # another thread may have been ending just then
                return replace(exiting, exception=self._reader.exception(capture.event.exception))
        return _noting(death, "Who called for the exit is not known.") if death.cause is Cause.EXIT else death

    def _killed(self, death: Death) -> Death:
        fatal = [it for it in self._evidence.of_kind(LastEventKind.FATAL_SIGNAL) if it.event.signal == death.signal]
        if not fatal:
            return death
        capture, event = fatal[0], fatal[0].event
        if overflows := [it for it in self._evidence.of_kind(LastEventKind.OVERFLOW) if it.event.tid == event.tid]:
            return self._overflowed(self._in_thread(death, overflows[-1]), overflows[-1], capture)
        crashed = self._in_thread(death, capture)
        # A namespace's first process survives its own SIGABRT, and `abort` then faults. So the signal does not tell.
        abort = next((depth for depth, frame in enumerate(crashed.frames) if _is_abort(frame)), None)
        if abort is not None:
            return self._aborted(replace(crashed, frames=crashed.frames[abort:]), capture)
        if event.is_fault:
            return replace(crashed, cause=Cause.NATIVE_FAULT, fault_address=event.fault_address)
        sender = self._evidence.senders.get(death.signal)
        if sender and sender.is_receiver and not sender.is_kernel:
            return self._aborted(crashed, capture) if death.signal == signal.SIGABRT else crashed
        return death  # the thread that took another's signal has nothing to do with it

    def _aborted(self, death: Death, capture: Capture) -> Death:
        event, frames = capture.event, death.frames
        if not (frames[1:] and frames[1].module == self._coreclr_file):
            return replace(death, cause=Cause.ABORT)
        exception = self._reader.exception(event.exception)
        is_made_up = exception is None or exception.type == _FATAL_ERROR
        from_managed = replace(death, frames=_from_managed_code(frames))
        if any(_FAIL_FAST.match(frame.name) for frame in frames) and is_made_up:
            cause = exception.inner[0] if exception and exception.inner else None
            return replace(from_managed, cause=Cause.FAIL_FAST, exception=cause, message=self._message(capture))
        if is_made_up and (faulted := _from_handled_fault(capture)):
            death = replace(death, cause=Cause.NATIVE_FAULT, frames=self._reader.frames(faulted))
            return replace(death, signal=event.handled_signal, fault_address=event.handled_address)
        if exception and not is_made_up:
            kind = Cause.OUT_OF_MEMORY if exception.type == _OUT_OF_MEMORY else Cause.EXCEPTION
            return replace(from_managed, cause=kind, exception=exception)
        if exception is None and (event.exception or not event.has_thread):
            gap = "The exception could not be read, so that is likely and not certain. See its standard error."
            return _noting(replace(from_managed, cause=Cause.EXCEPTION), gap)
        gap = "The runtime itself gave up. It may have printed why on the process's standard error."
        return _noting(replace(death, cause=Cause.ABORT), gap)

    def _overflowed(self, death: Death, fault: Capture, fatal: Capture) -> Death:
        addresses = fatal.stack.user if fatal.event.follows_overflow else ()
        outer: Stack = ()
        turn: Stack = ()
        if addresses and addresses[0] in addresses[1:]:
            outer = self._reader.frames(fatal.stack)
            turn = self._reader.frames(fatal.stack._replace(user=addresses[: addresses.index(addresses[0], 1) + 1]))
        walked, used = (max(0, last - fault.event.first_sp) for last in (fault.event.last_sp, fatal.event.first_sp))
        depth = len(fault.stack.user) * used // walked if outer and walked else 0
        frames, overflow = overflow_of(death.frames, outer, turn, depth)
        death = replace(death, cause=Cause.STACK_OVERFLOW, frames=frames, overflow=overflow)
        return (
            _noting(death, "Who entered the cycle is not known.") if overflow.cycle and not overflow.callers else death
        )

    def _message(self, capture: Capture) -> str:
        """FailFast keeps it in no field, but its own frames refer to it."""
        for address in capture.stack.user[1:]:
            if _is_caller(self._reader.frames(capture.stack._replace(user=(address - 1,)))[0]):
                return self._reader.string_below(address, capture.event.first_sp)
        return ""

    def _in_thread(self, death: Death, capture: Capture) -> Death:
        frames = self._reader.frames(capture.stack) or (LOST_FRAME,)
        death = replace(death, frames=frames, thread=_text(capture.event.thread_name), tid=capture.event.tid)
        if capture.stack.ending is Ending.BROKEN and capture.stack.user and not any(map(_is_caller, frames)):
            return _noting(death, "The stack could not be followed as far as managed code.")
        return _noting(death, "Some native frames may be missing.") if capture.event.skips_frames else death


def _with_gaps_noted(death: Death) -> Death:
    thrown = death.exception.frames if death.exception and death.cause is Cause.EXCEPTION else ()
    if LOST_FRAME in death.frames:
        return _noting(replace(death, frames=()), _NO_STACK)
    if UNKNOWN_FRAME in takewhile(lambda frame: not frame.own, thrown or death.frames):
        return _noting(death, "The frames nearest to the cause have no names.")
    return death


def _noting(death: Death, gap: str) -> Death:
    return replace(death, unknown=(*death.unknown, gap))


def _sent(number: int, sender: Sender, end_ns: int) -> SentSignal:
    seconds = (end_ns - sender.time_ns) / 1e9
    if sender.is_kernel:
        return SentSignal(number, seconds, "")
    name, parent = _text(sender.name), _text(sender.parent_name)
    return SentSignal(number, seconds, name, sender.pid, sender.uid, parent, bool(sender.is_receiver))


def _from_handled_fault(capture: Capture) -> RawStack | None:
    """The stack at the thread's last fault, if it is still in the handler."""
    addresses, ip = capture.stack.user, capture.event.handled_ip
    for place in (ip + offset for offset in machine.FAULT_OFFSETS):
        if place in addresses:
            return capture.stack._replace(user=(ip, *addresses[addresses.index(place) + 1 :]))
    return None


def _from_managed_code(frames: Stack) -> Stack:
    """Without the runtime's frames that only report the crash."""
    return tuple(dropwhile(lambda frame: not _is_caller(frame), frames)) or frames


def _is_caller(frame: Frame) -> bool:
    """Whether it is managed code, and no part of throwing or of failing fast. Code with no name may be."""
    is_managed = frame.kind in _MANAGED or frame == UNKNOWN_FRAME
    return is_managed and not (_THROWING.match(frame.name) or _FAIL_FAST.match(frame.name) or "IL_STUB_" in frame.name)


def _is_abort(frame: Frame) -> bool:
    return frame.kind is FrameKind.NATIVE and bool(_ABORT.match(frame.name))


def _is_exit(frame: Frame) -> bool:
    return frame.kind is FrameKind.NATIVE and bool(_EXIT.match(frame.name))


def _text(name: bytes) -> str:
    return os.fsdecode(name.partition(b"\0")[0])
