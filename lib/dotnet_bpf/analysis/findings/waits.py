"""What blocked threads and pending calls wait for, followed to its root where memory allows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from dotnet_bpf.analysis.async_frames import THREAD_POOL, readable_stack
from dotnet_bpf.analysis.findings.blame import Culprit, culprit_of
from dotnet_bpf.analysis.findings.finding import STUCK_SECONDS
from dotnet_bpf.analysis.own_code import HOST_WAITS, blame, is_own, nearest_own, short_name, telling_frames
from dotnet_bpf.analysis.source_names import source_stack
from dotnet_bpf.run.triage.observation import Observation
from dotnet_bpf.threads.dump import PendingCall, ThreadState

# What the application calls to wait for work, or for the time to pass.
_PARKING = r"""(?x) Thread::(Sleep|Join) | BlockingCollection.*::(Take|TryTake|GetConsumingEnumerable) | Console::Read
    | (SyncTextReader|StdInReader)::Read | HostExtensions::|WebApplication::Run | ::Accept | HttpListener::GetContext"""
_PARKING_AWAITS = ("Task.Delay", "PeriodicTimer", "channel read")
_NOTIFICATIONS = ("Task.WhenAny", "Task.WaitAsync", "channel read")
_LONG_POLLS = r"Microsoft\.AspNetCore\.(Http\.Connections|SignalR)\.|Grpc\..*Stream(Reader|Message)"
_IN_LOGGER, _LOGGERS_LOOP = "ConsoleLoggerProcessor::Enqueue", "ConsoleLoggerProcessor::ProcessLogQueue"
_MAX_STEPS = 4


def is_pool_thread(thread: ThreadState) -> bool:
    return THREAD_POOL in readable_stack(thread.stack)


def is_parked(thread: ThreadState) -> bool:
    """Whether it certainly waits for work, or for nothing but the program's end."""
    method, doing = blame(readable_stack(thread.stack), waiting=True)
    is_async_main = method is not None and method.name.endswith("::<Main>")
    return thread.idle or is_async_main or bool(re.search(_PARKING, doing)) or "standard input" in thread.doing


def is_parked_call(call: PendingCall) -> bool:
    """Whether it certainly waits for work, for the time to pass, or for the program's end."""
    leaf = source_stack(call.stack)[0].name
    return (
        call.awaited in _PARKING_AWAITS or bool(re.match(HOST_WAITS, leaf)) or ("Channels." in leaf and "Read" in leaf)
    )


def is_long_poll(call: PendingCall) -> bool:
    """Whether a request only waits to be told of something, for as long as its client likes."""
    names = [frame.name for frame in call.stack]
    return (call.awaited in _NOTIFICATIONS and is_own(call.stack[0])) or any(re.match(_LONG_POLLS, it) for it in names)


def calls_serving(seen: Observation, route: str) -> Counter[PendingCall]:
    """Of the last search that met any. A connection that only waits for its next request is none."""
    for search in [*([seen.threads.awaits] if seen.threads else []), seen.caught, *reversed(seen.pending)]:
        if found := Counter({it: n for it, n in search.items() if it.route == route and _is_in_application(it)}):
            return found
    return Counter()


def is_long_lived(seen: Observation, route: str) -> bool:
    """Whether its requests last because their clients want them to: streams and long polls."""
    calls = calls_serving(seen, route)
    is_stream = seen.running is not None and route in seen.running.streaming
    return is_stream or (bool(calls) and 2 * sum(n for call, n in calls.items() if is_long_poll(call)) > calls.total())


def _is_in_application(call: PendingCall) -> bool:
    return any("Microsoft.AspNetCore.Server.Kestrel" not in frame.name for frame in call.stack)


def describe_threads(waiters: Sequence[ThreadState], everyone: Sequence[ThreadState]) -> tuple[Culprit, str]:
    """Where most of them are, and sentences that lead from there to the root of the wait."""
    culprit = culprit_of([each.stack for each in waiters], waiting=True)
    alike = [it for it in waiters if culprit_of([it.stack], waiting=True).method == culprit.method]
    thread = max(alike, key=lambda each: each.seconds or 0)
    verb = "wait" if thread.state == "blocked" else "run"
    text, seen = f" {f'Most {verb}' if waiters[1:] else f'It {verb}s'} {_whereabouts(thread)}.", {thread.tid}
    for _ in range(_MAX_STEPS):
        relation, other = _awaited_thread(thread, everyone)
        if other is None or other.tid in seen:
            return culprit, text + _why_no_holder(thread)
        thread = other
        seen.add(thread.tid)
        text += f" {relation} (tid {thread.tid}) is {_whereabouts(thread)}."
    return culprit, text


def describe_calls(calls: Mapping[PendingCall, int], everyone: Iterable[PendingCall]) -> tuple[Culprit, str]:
    """Like `describe_threads`. Those who are past a semaphore in the same method are the ones that hold it."""
    call = max(calls, key=lambda each: (nearest_own(each.stack) is not None, calls[each]))
    culprit, text = _place_of(call)
    text = f" {'Most wait' if sum(calls.values()) > 1 else 'It waits'} {text}."
    if "SemaphoreSlim" in text:
        past = [
            it for it in everyone if (own := _place_of(it)[0]).method == culprit.method and own.line != culprit.line
        ]
        text += f" Other calls of that method wait {_place_of(past[0])[1]}." if past else ""
    return culprit, text


def _place_of(call: PendingCall) -> tuple[Culprit, str]:
    stack = source_stack(call.stack)
    culprit = culprit_of([stack], waiting=True)
    deepest = short_name(stack[0]) if not is_own(stack[0]) and short_name(stack[0]) != culprit.doing else ""
    place = culprit.place + (f" > {deepest}" if deepest else "") if culprit.method else deepest
    return culprit, f"in {place}, on {call.awaited or 'a task'}"


def _whereabouts(thread: ThreadState) -> str:
    stack = readable_stack(thread.stack)
    culprit = culprit_of([thread.stack], waiting=True)
    deeper = [name for index in telling_frames(stack) if (name := short_name(stack[index])) != culprit.doing]
    place = " > ".join([culprit.place, *deeper[-_MAX_STEPS:]]) if culprit.method else blame(stack, waiting=True).doing
    doing = f", {thread.doing}" if thread.doing else ""
    lock = f", for a lock{f' ({thread.wait.type})' if thread.wait.type else ''}" if thread.wait else ""
    return f"in {place}{doing}{lock}"


def _why_no_holder(thread: ThreadState) -> str:
    if thread.wait and thread.wait.abandoned:
        return " A thread has exited while it held that lock."
    if thread.wait and not thread.wait.holders and (thread.seconds or 0) >= STUCK_SECONDS:
        return " No living thread is known to hold it, so one that has exited may have kept it."
    return ""


def _awaited_thread(thread: ThreadState, everyone: Sequence[ThreadState]) -> tuple[str, ThreadState | None]:
    def has(each: ThreadState, method: str) -> bool:
        return any(method in frame.name for frame in each.stack)

    if thread.wait and thread.wait.is_steady:
        return "Its holder", next((each for each in everyone if each.tid in thread.wait.holders), None)
    if has(thread, _IN_LOGGER):
        return "The logger's thread", next((each for each in everyone if has(each, _LOGGERS_LOOP)), None)
    return "", None
