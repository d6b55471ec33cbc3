"""A profile for people to read: source names, and no async or thread-pool infrastructure.

A weight never moves to another method's self: where the infrastructure itself was at work, its last frame stays.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from dotnet_bpf.analysis.activities import collapse_activities
from dotnet_bpf.analysis.categories import is_managed
from dotnet_bpf.analysis.source_names import is_state_machine, source_name
from dotnet_bpf.model import Frame, FrameKind, Profile, Recording, Stack, Unit

THREAD_POOL = Frame("[thread pool]", FrameKind.LABEL)
CONTINUATION = Frame("[continuation]", FrameKind.LABEL)
CONTINUATION_NOTE = (
    f"{CONTINUATION.name} marks where an async method resumes. "
    "What looks like its caller there is the work that it awaited."
)

_POOL = r"""System\.Threading\.(
    PortableThreadPool\+WorkerThread::(WorkerThreadStart|WorkerDoWork) | ThreadPoolWorkQueue::Dispatch
    | _ThreadPoolWaitCallback:: )"""
_RESUMPTION = r"""System\.(
    Runtime\.CompilerServices\.[^:]*(StateMachineBox|MoveNextRunner)[^:]*::(MoveNext|Execute|Execution|Run|Invoke|<)
    | Threading\.Tasks\.\w*AwaitTaskContinuation )"""
_GLUE = r"""System\.(
    Runtime\.CompilerServices\.( (Pooling)?Async\w*MethodBuilder | \w*TaskAwaiter\S*::<
        | YieldAwaitable\S*::(Run|<) )
    | Threading\.( ExecutionContext::Run | Thread::StartCallback | Thread\+StartHelper:: | ThreadHelper::ThreadStart
        | QueueUserWorkItemCallback | ThreadPool(Globals)?\+<>c:: )
    | Threading\.Tasks\.( Task(`1[^:]*)?(\+<>c)?::(Execute|InnerInvoke|Finish|RunContinuations|RunOrQueue
            |TrySet|<\.cctor>)
        | TaskCompletionSource[^:]*::(Try)?Set | \w*TaskContinuation | Continuation\w*Task | UnwrapPromise
        | TaskScheduler::TryRunInline | ThreadPoolTaskScheduler::TryExecute
        | Sources\.ManualResetValueTaskSourceCore[^:]*::(Set|Signal|Invoke) ) )"""
_FSHARP_GLUE = r"""Microsoft\.FSharp\.Control\.( Trampoline | AsyncActivation | AsyncPrimitives\+[^:]*@
        | AsyncPrimitives::(Call|Try|Bind|Invoke) )
    | <StartupCode\$FSharp-Core>\.\$Async\+-cc?tor@
    | System\.Runtime\.CompilerServices\.RuntimeHelpers::DispatchTailCalls | (\w+::)?IL_STUB_CallTailCallTarget """


class _Role(NamedTuple):
    shown: Frame
    pool: bool = False
    resumption: bool = False
    infrastructure: bool = False
    state_machine: bool = False


def readable(profile: Profile, as_is: bool = False) -> Profile:
    """The profile as the page, the picture and the table show it."""
    if as_is:
        return profile
    profile = collapse_activities(profile)
    roles = {frame: _role(frame) for frame in profile.frames}
    if not any(role.infrastructure or role.shown != frame for frame, role in roles.items()):
        return profile
    return profile.map_stacks(lambda stack: _fold(map(roles.__getitem__, reversed(stack))))


def readable_stacks(stacks: dict[Stack, int], as_is: bool = False) -> dict[Stack, int]:
    """`readable`, for weights by stack that belong to no profile."""
    return readable(Profile(Recording("", Unit.SAMPLES), stacks), as_is).stacks


def readable_stack(stack: Stack, as_is: bool = False) -> Stack:
    return next(iter(readable_stacks({stack: 1}, as_is)), ())


def _role(frame: Frame) -> _Role:
    if frame.kind is FrameKind.LABEL:  # it may be the name of one of the infrastructure's types
        return _Role(frame)
    pool, resumption, glue = (bool(re.match(rule, frame.name, re.VERBOSE)) for rule in (_POOL, _RESUMPTION, _GLUE))
    glue = glue or bool(re.match(_FSHARP_GLUE, frame.name, re.VERBOSE))
    shown = frame._replace(name=source_name(frame.name, frame.within))
    return _Role(shown, pool, resumption, pool or resumption or glue, is_state_machine(frame.name))


def _fold(root_first: Iterable[_Role]) -> Stack:
    kept: list[Frame] = []
    run: list[_Role] = []  # the infrastructure since the caller
    caller: _Role | None = None
    for role in root_first:
        if role.infrastructure or (run and role.shown.kind is FrameKind.STUB):
            run.append(role)
            continue
        resumed = bool(run) and _close_run(kept, run, role)
        if role.state_machine and not resumed and caller and _starts(caller, role) and kept[-1] is caller.shown:
            kept.pop()
        kept.append(role.shown)
        caller = role
    if run:
        _close_run(kept, run, None)
    return tuple(reversed(kept))


def _starts(caller: _Role, machine: _Role) -> bool:
    """Whether the caller is the shell that the compiler leaves of an async method, which only starts its body."""
    return not caller.state_machine and caller.shown.name == machine.shown.name


def _close_run(kept: list[Frame], run: list[_Role], callee: _Role | None) -> bool:
    """Puts marks in the place of a run of infrastructure. Returns whether the callee resumes there."""
    if any(role.pool for role in run):
        while kept and kept[-1].kind in (FrameKind.NATIVE, FrameKind.STUB):  # how the thread was started
            kept.pop()
        kept.append(THREAD_POOL)
    resumed = callee is not None and callee.state_machine and any(role.resumption for role in run)
    if resumed:
        kept.append(CONTINUATION)
    elif callee is None or not is_managed(callee.shown):
        kept.append(run[-1].shown)
    run.clear()
    return resumed
