"""Timing async methods until their tasks complete: which can be, and what each of their awaits is.

MoveNext gets four sites: its entry, its `ret`, and the two places that mark the machine as finished. Those come just
before the task completes. The last `ret` may be much later, since the awaiter's code runs in between.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable

from dotnet_bpf.abi.probe import MAX_AWAITS
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.probe.evidence.traits import callee, il_of, returns_nothing
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.results import AwaitSite
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.layouts.versions import known_releases
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.runtime.eventpipe.session import Provider, Session, Unreachable
from dotnet_bpf.runtime.libraries.tasks import BOX_IN_BUILDER
from dotnet_bpf.symbols.managed.lines import ManagedLines
from dotnet_bpf.targets.target import Target

# While this source is on at all, the runtime gives each suspended call's task an id. No event has this keyword.
_TASK_SOURCE = Provider("System.Threading.Tasks.TplEventSource", keywords=1 << 40, level=1)
_ADAPTERS = ("ConfigureAwait", "AsTask")  # what they are called on is what is awaited
_RETURNS_TASK = re.compile(
    r"^(?:instance )?(?:class |value ?(?:type|class) )?(?:\[[^]]*\])?"
    r"(?:System\.Threading\.Tasks\.(?:Value)?Task|System\.Collections\.Generic\.IAsyncEnumera(?:ble|tor)"
    r"|System\.Runtime\.CompilerServices\.\w+Awaitable|Microsoft\.FSharp\.Control\.FSharpAsync)(?:`1<.*>)?$"
)
_LATER_AWAITS = AwaitSite(f"[the awaits from number {MAX_AWAITS} on]")


def returns_task(method: ProbedMethod) -> bool:
    """Whether its result only stands for work that may not be done yet."""
    return bool(_RETURNS_TASK.search(method.source.returns))


def _is_fsharp(method: ProbedMethod) -> bool:
    return method.assembly is not None and b"<StartupCode$" in method.assembly.metadata.strings


class TaskTiming:
    def __init__(self, target: Target, request: ProbeRequest) -> None:
        self._target = target
        self._is_asked = request.times_tasks
        self._session: Session | None = None
        self._unreachable = ""
        self._lines = ManagedLines(target.space, target.assemblies)
        self._awaits = functools.cache(self._read_awaits)

    @property
    def has_begun(self) -> bool:
        return self._session is not None and not self._unreachable

    def covers(self, method: ProbedMethod) -> bool:
        """Whether its time is that of its task, if it gets one at all."""
        return self._is_asked and (method.state_machine is not None or returns_task(method))

    def refusal(self, method: ProbedMethod) -> str:
        """Why it cannot be timed, if it cannot."""
        if method.state_machine is None and _is_fsharp(method):
            return "the end of an F# task { } or async { } cannot be seen. Time a function that it calls"
        if method.state_machine is None:
            return (
                "it returns a task without being async, so its work goes on after it has returned. "
                "Time the async method that it calls, or the one that awaits it"
            )
        if not having(self._target.clr, Feature.OBJECTS):
            return f"following a task takes {known_releases(6)}"
        if method.builder not in BOX_IN_BUILDER:
            return f"its builder, {method.builder.rpartition('.')[2]}, makes no task that can be followed"
        return self._unreachable

    def prepare(self, methods: Iterable[ProbedMethod]) -> None:
        """Has the runtime number its tasks, as soon as a method needs that."""
        if self._unreachable or not self._is_asked:
            return
        try:
            if self._session:
                self._target.events.require_event_sources()  # which a program that is starting cannot tell at once
            elif first := next((each for each in methods if self.covers(each) and not self.refusal(each)), None):
                self._awaits(first)  # a container's files go when it ends
                self._session = self._target.events.enable(_TASK_SOURCE)
        except Unreachable as error:
            self._unreachable = f"following a task takes an event session, and {str(error).rstrip('.')}"

    def stop(self) -> None:
        if self._session:
            self._session.stop(timeout=1.0)

    def await_site(self, method: ProbedMethod, state: int) -> AwaitSite:
        sites = self._awaits(method)
        return _LATER_AWAITS if state == MAX_AWAITS - 1 < len(sites) - 1 else sites.get(state, AwaitSite(state=state))

    def _read_awaits(self, method: ProbedMethod) -> dict[int, AwaitSite]:
        sites, assembly = {}, method.assembly
        assert assembly, "it has a state machine"
        with contextlib.suppress(FormatError):
            code = il_of(assembly, method.code.token)
            calls = il.awaited_calls(code, lambda token: callee(assembly, token).name in _ADAPTERS)
            for state, offset in il.suspensions(code).items():
                token = calls.get(state)
                called = callee(assembly, token) if token and not returns_nothing(assembly, token) else None
                file, line = self._lines.line(method.code, offset) or (None, None)
                sites[state] = AwaitSite(f"{called.owner}::{called.name}" if called else None, file, line, state)
        return sites
