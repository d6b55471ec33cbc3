"""Tasks, the boxes of suspended async calls, and the links that lead from each to its awaiter."""

from __future__ import annotations

from dotnet_bpf.runtime.coreclr.loading.loader import CORE_LIBRARY
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.fields import LibraryField

TASK = "System.Threading.Tasks.Task"
_SERVICES = "System.Runtime.CompilerServices"
BOX = f"{_SERVICES}.AsyncTaskMethodBuilder`1+AsyncStateMachineBox`1"
_POOLED_BASE = f"{_SERVICES}.PoolingAsyncValueTaskMethodBuilder`1+StateMachineBox"
POOLED_BOX = f"{_POOLED_BASE}`1"

MACHINE_IN_BOX = "StateMachine"
# The fields that the compiler gives a state machine.
STATE_FIELD, BUILDER_FIELD, THIS_FIELD = "<>1__state", "<>t__builder", "<>4__this"
PROMISE_FIELD = "<>v__promiseOfValueOrEnd"  # an async iterator's
AWAITER_IN_SOURCE = 8  # a ManualResetValueTaskSourceCore has its continuation, and then the awaiter's box

# Where each builder that makes a task keeps it.
BOX_IN_BUILDER = {
    f"{_SERVICES}.AsyncTaskMethodBuilder": 0,
    f"{_SERVICES}.AsyncValueTaskMethodBuilder": 0,
    f"{_SERVICES}.AsyncVoidMethodBuilder": 8,
}

TASK_ID = LibraryField(CORE_LIBRARY, TASK, "m_taskId")
STATE_FLAGS = LibraryField(CORE_LIBRARY, TASK, "m_stateFlags")
# In those flags: it is a promise that waits for activation, and has neither started nor ended.
PENDING_MASK, PENDING = 0x0FFF04FF, 0x02000400

TASK_LINK = LibraryField(CORE_LIBRARY, TASK, "m_continuationObject")
POOLED_LINK = LibraryField(CORE_LIBRARY, _POOLED_BASE, "_valueTaskSource", AWAITER_IN_SOURCE)
# Each serves its type and all that derive from it.
LINKS = (
    TASK_LINK,
    LibraryField(CORE_LIBRARY, "System.Delegate", "_target"),
    LibraryField(CORE_LIBRARY, f"{_SERVICES}.AsyncMethodBuilderCore+ContinuationWrapper", "_continuation"),
    LibraryField(CORE_LIBRARY, "System.Threading.Tasks.AwaitTaskContinuation", "m_action"),
    LibraryField(CORE_LIBRARY, "System.Threading.Tasks.ContinueWithTaskContinuation", "m_task"),
)
AWAITER_FIELDS = "<>u__"  # how a state machine's are named. Only that of the await that it is suspended at is set
# What a call may await that is no other call, by a part of its type's name, with the name under which people know it.
PRIMITIVES = {
    "SemaphoreSlim+": "SemaphoreSlim",
    "Task+DelayPromise": "Task.Delay",
    "WhenAny": "Task.WhenAny",
    "CompleteOnInvokePromise": "Task.WhenAny",
    "WhenAll": "Task.WhenAll",
    "Task+CancellationPromise": "Task.WaitAsync",
    "PeriodicTimer": "PeriodicTimer",
    "BlockedWriteAsyncOperation": "channel write",
    "WaitingWriteAsyncOperation": "channel write",
    "System.Threading.Channels.": "channel read",
    "System.Net.Sockets.": "socket",
    "Pipe+DefaultPipeReader": "pipe read",
    "Pipe+DefaultPipeWriter": "pipe write",
    "UnwrapPromise": "Task.Run",
}
SEVERAL_AWAITERS = LibraryField(CORE_LIBRARY, "System.Collections.Generic.List`1", "_items")


def uses_runtime_async(clr: ClrRuntime) -> bool:
    """Whether the runtime itself has suspended a method, or compiled one to that end. Such a call has no box."""
    return clr.find_type(CORE_LIBRARY, f"{_SERVICES}.Continuation") is not None
