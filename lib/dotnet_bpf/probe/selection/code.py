"""What the target's files and memory tell about a body: its bytes, its instantiation, and whether a uprobe fits."""

from __future__ import annotations

import bisect
import functools
import os

from dotnet_bpf.arch import instructions
from dotnet_bpf.arch.code import Exits
from dotnet_bpf.model import Body, Method, Tier
from dotnet_bpf.probe.attach.bodies import InFile, TaskSites, TrackedBody
from dotnet_bpf.probe.latency.tasks import TaskTiming
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.probe.values.paths.arguments import Instantiation
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.runtime import having
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.symbols.pattern.types import split_list
from dotnet_bpf.targets.target import Target

_FIRST_BYTES = 8
_FINISHED = -2  # the state of an async method's machine


class CodeReader:
    def __init__(self, target: Target, tasks: TaskTiming) -> None:
        assert target.runtime
        self._target = target
        self._tasks = tasks
        self.is_coreclr = target.runtime.family is Family.CORECLR
        self._function_starts = functools.cache(lambda assembly: list(assembly.function_starts()[0]))
        self.types = clr.types if (clr := having(target.clr, Feature.NAMES)) else None

    def track(self, number: int, method: ProbedMethod, body: Body, *, exits: bool) -> TrackedBody:
        """Describes a body whose code is already in place."""
        tracked = TrackedBody(number, method, body.address, body.size, body.tier)
        code = self.read(body.address, body.size if exits else _FIRST_BYTES)
        if body.tier is Tier.READY_TO_RUN:
            tracked.in_file = self._uprobe_place(body.address) if instructions.takes_uprobe(code) else None
        elif self.is_coreclr:
            tracked.method_desc = self._method_desc(body.address, method.code.token)
            tracked.tier = Tier.OSR if instructions.replaces_on_stack(code) else body.tier
        if exits:
            self.find_exits(tracked, code)
        tracked.instantiation = self.instantiation(tracked, body.method)
        return tracked

    def find_exits(self, body: TrackedBody, code: bytes) -> None:
        exits = instructions.find_exits(code, body.address)
        if self._tasks.covers(body.method):
            if self._tasks.refusal(body.method):
                exits = Exits()
            else:
                body.task_sites = _task_sites(body, code)
        body.exits = exits

    def read(self, address: int, size: int) -> bytes:
        """The code's bytes. Precompiled code comes from its file, since in memory it may hold anybody's uprobes."""
        size = min(size, instructions.MAX_CODE_BYTES)
        place = self.in_file(address)
        return os.pread(place.descriptor, size, place.offset) if place else self._target.process.read(address, size)

    def is_freed(self, body: TrackedBody) -> bool:
        """Whether a JIT body's header names its method no more, as when its assembly has been unloaded."""
        token = body.method.code.token
        if not (body.method_desc and token) or self._method_desc(body.address, token) == body.method_desc:
            return False
        runtime = self._target.runtime  # a process that is ending has no memory at all
        return bool(runtime and not self._target.ended and self._target.process.read(runtime.mapping.start, 1))

    def is_reused(self, body: TrackedBody) -> bool:
        """Whether anything lies where a freed body was."""
        return any(self._target.process.read(body.address, _FIRST_BYTES))

    def in_file(self, address: int) -> InFile | None:
        mapping = self._target.space.mapping_at(address)
        if not (mapping and mapping.file_backed and mapping.permissions == "r-xp"):
            return None
        descriptor = self._target.space.open(mapping)
        return None if descriptor is None else InFile(descriptor, mapping.file_offset(address))

    def instantiation(self, body: TrackedBody, named: Method | None = None) -> Instantiation:
        if not body.method.generic:
            return Instantiation()
        if self.types and body.method_desc:
            named = self.types.method(body.method_desc) or named
        of_type = tuple(split_list(named.type_arguments[1:-1])) if named else ()
        known = body.instantiation
        return Instantiation(of_type or known.of_type, self._method_arguments(body) or known.of_method)

    def _uprobe_place(self, address: int) -> InFile | None:
        """Where its uprobe goes. None unless the image says that a function starts there: a map may name anything."""
        assembly = self._target.assemblies.at(address)
        if assembly is None:
            return None
        starts, rva = self._function_starts(assembly), address - assembly.base
        at = bisect.bisect_left(starts, rva)
        return self.in_file(address) if starts[at : at + 1] == [rva] else None

    def _method_desc(self, address: int, token: int) -> int:
        return self._target.clr.code.method_desc_of(address, token) if self._target.clr else 0

    def _method_arguments(self, body: TrackedBody) -> tuple[str, ...]:
        """A generic method's own type arguments, which no event and no map tells."""
        if body.method.arity and self.types and body.method_desc:
            return self.types.method_arguments(body.method_desc, body.method.arity)
        return ()


def _task_sites(body: TrackedBody, code: bytes) -> TaskSites:
    """Where a MoveNext completes its task. An OSR version has only its `ret`: its own frame pointer finds no run."""
    slot = None if body.tier is Tier.OSR else instructions.first_argument_slot(code, body.address)
    if slot is None:
        return TaskSites()
    stores = instructions.stores_of(_FINISHED, code, body.address)
    usable = (each for each in stores if not body.in_file or instructions.takes_uprobe(code[each.end - body.address :]))
    return TaskSites(slot.below_cfa, tuple(usable), slot.entry_above_bp)
