"""Keeps the maps of bpf/unwind/continuations.h in step with the targets, and explains what the kernel found."""

from __future__ import annotations

import contextlib
import select
import threading
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

from dotnet_bpf.abi import continuations as abi
from dotnet_bpf.abi.layout import U32, U64
from dotnet_bpf.abi.unwind import MAX_TARGETS, REGION_KEY
from dotnet_bpf.background import Worker, quick_thread_switches, set_urgent
from dotnet_bpf.errors import FormatError
from dotnet_bpf.kernel.bpf.maps import MapFlag, MapFull, MapSpec, MapType
from dotnet_bpf.kernel.bpf.program import MapSet
from dotnet_bpf.model import UNKNOWN_FRAME, Diagnostic, Frame, FrameKind, RawStack, Stack, WarningCode
from dotnet_bpf.model.routes import UNKNOWN_ROUTE, Route
from dotnet_bpf.pacing import Pace
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.layouts.versions import known_releases
from dotnet_bpf.runtime.coreclr.objects import decode_string
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime, having
from dotnet_bpf.symbols.stacks import code_addresses
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Tracker
from dotnet_bpf.unwind.maps import prefixes
from dotnet_bpf.unwind.store import StackStore

if TYPE_CHECKING:
    from dotnet_bpf.unwind.continuations.machines import AsyncCode

_LAYOUT_SECONDS = 0.1  # types are loaded as the program first needs them
_URGENT_SHARE, _URGENT_BURST_SECONDS = 0.05, 0.5  # of a core, beyond which the thread waits its turn like any other
_THRIFTY_SECONDS, _THRIFTY_SHARE, _THRIFTY_BURST_SECONDS = 2.0, 0.0005, 0.3
_MAX_WAITING_STACKS = 4096
_MAX_AWAITER_NAMES = 1 << 14


def continuation_maps(*, in_use: bool) -> dict[str, MapSpec]:
    """Every program refers to them, so a run that follows no continuation has them too, at their smallest."""
    layouts, links, routes = (MAX_TARGETS, abi.MAX_LINK_TYPES, abi.MAX_ROUTES) if in_use else (1, 1, 1)
    frames = REGION_KEY.size, abi.ASYNC_FRAME.size, abi.MAX_ASYNC_PREFIXES
    return {
        "async_frames": MapSpec(MapType.LPM_TRIE, *frames, MapFlag.NO_PREALLOC),
        "async_layouts": MapSpec(MapType.HASH, U32.size, abi.ASYNC_LAYOUT.size, layouts),
        "link_types": MapSpec(MapType.HASH, abi.LINK_KEY.size, U32.size, links),
        "routes": MapSpec(MapType.HASH, U64.size, abi.ROUTE.size, routes),
    }


class _Program:
    """What the kernel has been told of one target."""

    def __init__(self, target: Target, clr: ClrRuntime) -> None:
        from dotnet_bpf.unwind.continuations.machines import AsyncCodeFinder

        self.clr = clr
        self.finder = AsyncCodeFinder(target, clr)
        self.layout_reads = Pace(_LAYOUT_SECONDS)
        self.is_listed = False
        self.code: list[AsyncCode] = []  # in the order of addresses
        self.links: dict[int, int] = {}


class Continuations:
    """The kernel's knowledge of the targets' async code. A thread keeps it current, from `start` until `close`."""

    def __init__(self, maps: MapSet, tracker: Tracker, *, is_thrifty: bool = False) -> None:
        self._chosen: WeakSet[Target] | None = WeakSet() if is_thrifty else None
        self._tracker = tracker
        self._frames = maps.map("async_frames", REGION_KEY, abi.ASYNC_FRAME)
        self._layouts = maps.map("async_layouts", U32, abi.ASYNC_LAYOUT)
        self._links = maps.map("link_types", abi.LINK_KEY, U32)
        self._route_map = maps.map("routes", U64, abi.ROUTE)
        self._older_routes: dict[int, abi.Route] = {}  # those that were last taken out of the kernel
        self._forgetting = threading.Lock()
        self._programs: dict[Target, _Program] = {}
        self._awaiter_frames: WeakKeyDictionary[Target, Callable[[int], Frame]] = WeakKeyDictionary()
        self._updating = threading.Lock()
        self._stacks: deque[tuple[Target, RawStack]] = deque(maxlen=_MAX_WAITING_STACKS)
        self._has_work = threading.Event()
        self._closed = False
        self._urgent_stacks: StackStore | None = None
        self._is_idle = threading.Event()
        self._is_idle.set()
        self._worker = Worker("continuations", self._follow)
        self.check = self._worker.check

    def start(self, urgent_stacks: StackStore | None = None) -> None:
        """Returns once the kernel knows the code that the targets have now.

        With `urgent_stacks`, the thread reads those itself, and tells the kernel of new code as soon as it can.
        """
        self._urgent_stacks = urgent_stacks
        self._update()
        self._worker.start()

    def choose(self, target: Target) -> None:
        """Follows this target too, from the next `start` on, where not all are followed."""
        if self._chosen is not None:
            self._chosen.add(target)

    def remember(self, target: Target, stack: RawStack) -> None:
        """Call it with each new stack, which may be the first through new code. It never waits."""
        if self._chosen is None:
            self._stacks.append((target, stack))
            self._has_work.set()
        elif target in self._chosen:
            self._stacks.append((target, stack))

    def give_way(self) -> None:
        """Long work calls it often, so as not to take the interpreter from the urgent thread."""
        if not self._is_idle.is_set():
            self._is_idle.wait(_LAYOUT_SECONDS)

    def route(self, key: int) -> Route:
        from dotnet_bpf.runtime.libraries.kestrel import make_route

        with self._forgetting:
            found = self._older_routes.get(key) or self._route_map.get(key)
        if found is None:
            return UNKNOWN_ROUTE
        template = None if found.length == abi.NO_TEMPLATE else decode_string(found.template, found.length)
        return make_route(found.method, template, decode_string(found.name, abi.MAX_ROUTE_LENGTH).rstrip("\0"))

    def forget_routes(self) -> None:
        """Empties the kernel's map, which a long run would fill. A key stays valid until the next call."""
        with self._forgetting:
            self._older_routes = dict(self._route_map.items())
            self._route_map.delete_all(self._older_routes)

    def awaiters(self, target: Target | None, machine_types: Iterable[int]) -> Stack:
        """A frame for each state machine, named as one of its MoveNext is."""
        frame_of = self._awaiter_frames.get(target) if target else None
        return tuple(frame_of(each) if frame_of else UNKNOWN_FRAME for each in machine_types)

    def close(self) -> None:
        self._closed = True
        self._has_work.set()
        self._worker.join()

    def _follow_urgently(self, stacks: StackStore) -> None:
        budget, waiter = Pace(0, _URGENT_SHARE, _URGENT_BURST_SECONDS), select.poll()
        waiter.register(stacks.fileno(), select.POLLIN)
        with quick_thread_switches():
            while not self._closed:
                set_urgent(budget.is_due)
                waiter.poll(1000 * _LAYOUT_SECONDS)
                self._is_idle.clear()
                try:
                    with budget.working():
                        stacks.catch_up()
                        self._update()
                finally:
                    self._is_idle.set()

    def _follow(self) -> None:
        if self._urgent_stacks:
            self._follow_urgently(self._urgent_stacks)
        budget = Pace(_THRIFTY_SECONDS, _THRIFTY_SHARE, _THRIFTY_BURST_SECONDS)
        while self._chosen is not None and not self._closed:
            self._has_work.wait(budget.remaining)
            budget.run(self._update)
        while not self._closed:
            self._has_work.wait(_LAYOUT_SECONDS)
            self._has_work.clear()
            self._update()

    def _update(self) -> None:
        with self._updating:
            running = [it for it in self._tracker.running if self._chosen is None or it in self._chosen]
            for target in self._programs.keys() - running:
                self._clear(target.pid, self._programs.pop(target))
            addresses: defaultdict[Target, set[int]] = defaultdict(set)
            while self._stacks:
                target, stack = self._stacks.popleft()
                addresses[target].update(code_addresses(stack.user))
            for target in running:
                with target.space.borrowed() as is_open:
                    if is_open and target.jit and target.jit.wait_ready(0):
                        self._update_target(target, addresses[target])

    def _update_target(self, target: Target, addresses: set[int]) -> None:
        from dotnet_bpf.runtime.libraries.tasks import uses_runtime_async

        clr = having(target.clr, Feature.OBJECTS)
        if clr is None:
            self._give_up(target, f"that takes {known_releases(6)}")
            return
        if target not in self._programs:
            self._programs[target] = _Program(target, clr)
            self._awaiter_frames[target] = lru_cache(_MAX_AWAITER_NAMES)(partial(_frame_of, clr))
        program = self._programs[target]
        if uses_runtime_async(clr):
            message = "its methods that are compiled as runtime-async have no awaiters and no routes in its stacks"
            target.space.warn(Diagnostic(WarningCode.ASYNC_NOT_FOLLOWED, message))
        try:
            if not program.is_listed and clr.loader.modules():
                program.is_listed = True
                self._write_layout(target.pid, program)
                self._add_code(target.pid, program, program.finder.existing())
            elif program.is_listed:
                self._add_code(target.pid, program, program.finder.new_at(addresses))
                program.layout_reads.run(lambda: self._write_layout(target.pid, program))
        except (FormatError, MapFull) as error:
            if clr.loader.modules():  # else it is ending
                self._give_up(target, str(error).rstrip("."))

    def _write_layout(self, pid: int, program: _Program) -> None:
        from dotnet_bpf.unwind.continuations.kernel_layout import async_layout, link_types

        self._layouts[pid] = async_layout(program.clr)
        for method_table, offset in link_types(program.clr).items() - program.links.items():
            self._links[abi.LinkKey(method_table, pid)] = program.links[method_table] = offset

    def _add_code(self, pid: int, program: _Program, new: Iterable[AsyncCode]) -> None:
        for code in new:
            # What lay there before has been unloaded.
            first = bisect_right(program.code, code.start, key=attrgetter("end"))
            last = bisect_left(program.code, code.end, key=attrgetter("start"))
            self._remove_code(pid, program.code[first:last])
            program.code[first:last] = [code]
            for key in prefixes(pid, code.start, code.end):
                self._frames[key] = code.frame

    def _remove_code(self, pid: int, old: Iterable[AsyncCode]) -> None:
        for code in old:
            for key in prefixes(pid, code.start, code.end):
                self._frames.delete(key)

    def _clear(self, pid: int, program: _Program) -> None:
        self._layouts.delete(pid)
        self._remove_code(pid, program.code)
        self._links.delete_all(abi.LinkKey(method_table, pid) for method_table in program.links)

    def _give_up(self, target: Target, reason: str) -> None:
        message = f"its async calls cannot be followed, so its stacks have no routes and no awaiters: {reason}"
        target.space.warn(Diagnostic(WarningCode.ASYNC_NOT_FOLLOWED, message))


def _frame_of(clr: ClrRuntime, machine_type: int) -> Frame:
    name, module = clr.types.type_name(machine_type), None
    if not name:
        return UNKNOWN_FRAME
    with contextlib.suppress(FormatError):
        module = clr.loader.module(clr.types.module_of(machine_type))
    return Frame(f"{name.partition('[')[0]}::MoveNext", FrameKind.JIT, module.name if module else "")
