"""Threads that sat in one wait through a whole run, in a loop that the application or a library wrote."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dotnet_bpf.analysis.async_frames import CONTINUATION, THREAD_POOL, readable_stack
from dotnet_bpf.analysis.categories import is_managed
from dotnet_bpf.analysis.hot_spots import WHOLE_RUN, awaits_shutdown
from dotnet_bpf.analysis.own_code import is_own, short_name
from dotnet_bpf.model import Diagnostic, Frame, FrameKind, Labels, Profile, Stack, WarningCode
from dotnet_bpf.model.activity import Activity
from dotnet_bpf.model.routes import NO_REQUEST
from dotnet_bpf.model.units import counted

_FRAMEWORK = r"System\.|Interop\b|(\w+::)?IL_STUB_"
_FOR_WORK = r"""(?x) \[?( (ManualResetEventSlim|WaitHandle|Monitor)(::|\.)(Obj)?Wait | Thread(::|\.)Join
    | BlockingCollection`1::(Take|TryTake|GetConsumingEnumerable) | Task::WaitAny | Console::Read
    | (Socket|TcpListener)::Accept | HttpListener::GetContext ) """
# A loop may wait for work in these, but so does a thread that is stuck or slow. A lock is in neither list.
_PERHAPS_FOR_WORK = r"""(?x) \[?( Thread(::|\.)Sleep | (Task|SemaphoreSlim)::Wait | Task`1::(get_Result|GetResult)
    | \w*TaskAwaiter | (Network|Ssl)Stream::Read | Socket::(Receive|Poll|Select) ) """
_IN_A_JOB = {THREAD_POOL, CONTINUATION, Frame(Activity.FINALIZER.value, FrameKind.ACTIVITY)}
_NAMED = 2


class _Wait(NamedTuple):
    """A place at which a thread waits. Its stacks differ in their tiers, lines and native frames."""

    method: str
    callers: tuple[str, ...]
    is_for_work: bool


class _ParkedThread(NamedTuple):
    wait: _Wait
    stacks: set[tuple[Labels, Stack]]


def without_idle_threads(profile: Profile) -> Profile:
    """Without the threads that only waited for work, and with a warning that counts them. It is never left empty."""
    idle = [thread for thread in _parked_threads(profile) if thread.wait.is_for_work]
    if not idle:
        return profile
    left_out = set().union(*(thread.stacks for thread in idle))
    kept, rest = {}, Counter[Stack]()
    for labels, stacks in profile.by_labels.items():
        if weights := {stack: weight for stack, weight in stacks.items() if (labels, stack) not in left_out}:
            kept[labels] = weights
            rest.update(weights)
    if all(awaits_shutdown(readable_stack(stack), for_the_whole_run=True) for stack in rest):
        return profile
    note = _note(Counter(thread.wait.method for thread in idle), profile.total - rest.total())
    complete = rest.total() if profile.complete == profile.total else None
    return replace(profile, recording=profile.recording.noting(note), stacks=rest, complete=complete, by_labels=kept)


def whole_run_waits(profile: Profile) -> Counter[Stack]:
    """The waits of the threads that never left one, which may be for work or may be what is wrong."""
    found: Counter[Stack] = Counter()
    for thread in _parked_threads(profile):
        for labels, stack in thread.stacks:
            found[stack] += profile.by_labels[labels][stack]
    return found


def _parked_threads(profile: Profile) -> Iterator[_ParkedThread]:
    """It takes each thread's own weights: ten that wait for half of the time add up to five that never wake."""
    recording = profile.recording
    whole_run = WHOLE_RUN * recording.duration_ns / 1000
    if recording.event not in ("offcpu", "wall") or not whole_run:
        return
    threads: defaultdict[tuple[int, int], dict[tuple[Labels, Stack], int]] = defaultdict(dict)
    for labels, stacks in profile.by_labels.items():
        if labels.tid and labels.state != "running" and labels.route in ("", NO_REQUEST):
            threads[labels.pid, labels.tid] |= {(labels, stack): weight for stack, weight in stacks.items()}
    cached = functools.cache(lambda is_main, stack: _wait(readable_stack(stack), is_main))
    for (pid, tid), weights in threads.items():
        wait_at = functools.partial(cached, tid == pid)
        if sum(weights.values()) < whole_run:
            continue
        # A place that has nearly all of the time is next to certain to have the heaviest stack.
        _, heaviest = max(weights, key=weights.__getitem__)
        if wait := wait_at(heaviest):
            there = {key for key in weights if wait_at(key[1]) == wait}
            if sum(map(weights.__getitem__, there)) >= whole_run:
                yield _ParkedThread(wait, there)


def _wait(stack: Stack, is_main: bool) -> _Wait | None:
    if not _IN_A_JOB.isdisjoint(stack) or awaits_shutdown(stack, for_the_whole_run=True):
        return None
    asker = next((at for at, it in enumerate(stack) if is_managed(it) and not re.match(_FRAMEWORK, it.name)), 0)
    called = [
        it for it in stack[:asker] if it.kind is FrameKind.ACTIVITY or (is_managed(it) and "IL_STUB" not in it.name)
    ]
    if not called:
        return None
    is_for_work = bool(re.match(_FOR_WORK, short_name(called[-1])))
    if not (is_for_work or re.match(_PERHAPS_FOR_WORK, short_name(called[-1]))):
        return None
    if not is_own(stack[asker]) and any(map(is_own, stack)):
        if not is_main:  # a client library waits for its server's reply. The main thread may be in a server's loop
            return None
        is_for_work = False
    callers = tuple(frame.name for frame in stack[asker:] if is_managed(frame))
    return _Wait(short_name(stack[asker]), callers, is_for_work)


def _note(methods: Counter[str], microseconds: int) -> Diagnostic:
    names = sorted(methods, key=lambda name: (-methods[name], name))
    places = ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if names[_NAMED:] else "")
    message = (
        f"{microseconds / 1e6:,.2f} s of {counted(methods.total(), 'thread')} that only waited for work is left out, "
        f"in {places}; -I keeps it"
    )
    return Diagnostic(WarningCode.IDLE_LEFT_OUT, message, count=microseconds)
