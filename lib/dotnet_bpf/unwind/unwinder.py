"""The one unwinder of a run."""

from __future__ import annotations

import contextlib
import math
import mmap
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from dotnet_bpf.abi import unwind as abi
from dotnet_bpf.abi.continuations import AWAIT_STATE_SHIFT
from dotnet_bpf.abi.layout import U8, U32, U64
from dotnet_bpf.kernel.bpf.features import require_bpf
from dotnet_bpf.kernel.bpf.maps import MapFlag, MapSpec, MapType
from dotnet_bpf.kernel.bpf.program import MapSet, Program, Size
from dotnet_bpf.kernel.bpf.sources import Variant
from dotnet_bpf.kernel.rcu import wait_for_running_programs
from dotnet_bpf.model import Diagnostic, Diagnostics, Ending, RawStack, WarningCode
from dotnet_bpf.model.defaults import DEFAULT_STORAGE_SIZE
from dotnet_bpf.model.routes import NO_REQUEST
from dotnet_bpf.pacing import Pace
from dotnet_bpf.progress import waiting_for
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Follow, Tracker
from dotnet_bpf.unwind.continuations.follower import Continuations, continuation_maps
from dotnet_bpf.unwind.maps import UnwindMaps
from dotnet_bpf.unwind.regions import CodeRegions
from dotnet_bpf.unwind.store import StackStore
from dotnet_bpf.unwind.tables import TableBuilder
from dotnet_bpf.unwind.target_filter import TargetFilter, in_pid_namespace

_LATE_NS = 50 * 10**6  # about as long as a runtime takes to reach Main
_THRIFTY_STACK_READS = 0.0003, 0.03  # a share of our time, and the seconds that need no rest
_ROWS_FOR_ONE_PROCESS = 2 << 20
_ROWS_FOR_MANY = 8 << 20
_RING_BYTES_A_STACK = 64  # the ring holds only the stacks of one tick
_MIN_RING_BYTES, _MAX_RING_BYTES = 1 << 20, 256 << 20


class StackOptions(NamedTuple):
    """What is kept of the stacks of a run."""

    storage_size: int = DEFAULT_STORAGE_SIZE
    kernel_frames: bool = True
    by_thread: bool = False
    slice_ms: int = 0  # the length of a slice of the timeline, or 0 for none
    by_route: bool = False
    async_stacks: bool = False
    every_stack_counts: bool = False  # so the kernel must soon know each new version of an async method
    is_thrifty: bool = False  # new code is taken in more slowly, and continuations are followed in chosen targets alone

    @property
    def follows_continuations(self) -> bool:
        return self.by_route or self.async_stacks


class Unwinder:
    """The maps that all programs of a run share: the traced processes, their unwind tables, and the stacks.

    It keeps them in step with the tracker as long as `poll` is called, and it owns the programs that it loads.
    """

    def __init__(self, tracker: Tracker, options: StackOptions) -> None:
        require_bpf()
        self.options = options
        self.diagnostics = Diagnostics()
        self.epoch = 0  # counts of earlier epochs are final
        self._tracker = tracker
        self._following = threading.Lock()
        self._regions: dict[Target, CodeRegions] = {}
        self._wanted: deque[tuple[Target, int]] = deque()
        self._seen_changes = -1
        # A new stack costs several times more alone, with the CPU's caches cold, than in the batch of an epoch's end.
        self._stack_reads = Pace(0, *_THRIFTY_STACK_READS) if options.is_thrifty else Pace(0, math.inf)
        with contextlib.ExitStack() as cleanup:
            rows = _ROWS_FOR_MANY if tracker.follow is Follow.ALL else _ROWS_FOR_ONE_PROCESS
            self._shared = cleanup.enter_context(contextlib.closing(MapSet(_shared_maps(options, rows))))
            self._tables = cleanup.enter_context(contextlib.closing(TableBuilder()))
            self.start_timeline(0)
            self._filter = TargetFilter(self._shared, in_pid_namespace())
            self._maps = UnwindMaps(self._shared, self._tables.forget)
            self.continuations = cleanup.enter_context(
                contextlib.closing(Continuations(self._shared, tracker, is_thrifty=options.is_thrifty))
            )
            self.stacks = StackStore(self._shared, self._on_stack)
            self._programs: set[Program] = set()
            cleanup.callback(self._unload_all_but, ())
            self._follow_targets()  # the tables are built while bcc compiles
            self._cleanup = cleanup.pop_all()

    def load(self, variant: Variant, sizes: Mapping[str, Size] = {}) -> Program:
        """A program that includes bpf/unwind/counts.h."""
        program = Program(variant, {"counts": Size(self.options.storage_size), **sizes}, self._shared)
        self._programs.add(program)
        return program

    def unload(self, program: Program) -> None:
        self._programs.remove(program)
        program.close()

    @contextlib.contextmanager
    def temporary_programs(self, *, by_thread: bool = False) -> Iterator[None]:
        """The programs that are loaded in the block end with it. With `by_thread`, its counts tell threads apart."""
        options, programs = self.options, set(self._programs)
        self.options = options._replace(by_thread=by_thread or options.by_thread)
        self.start_timeline(self.origin_ns)
        try:
            yield
        finally:
            self.options = options
            self.start_timeline(self.origin_ns)
            self._unload_all_but(programs)

    def wait_ready(self) -> None:
        """Waits until the code that the targets have now can be unwound."""
        self.poll()
        with waiting_for("the unwind tables to be built"):
            self._tables.wait()
        if self.options.follows_continuations:
            with waiting_for("the async methods to be listed"):
                self.continuations.start(self.stacks if self.options.every_stack_counts else None)
        self.poll()

    def start_timeline(self, origin_ns: int) -> None:
        """Sets when the timeline begins. What is counted before that goes to the first slice."""
        options, self.origin_ns = self.options, origin_ns
        switches = options.kernel_frames, options.by_thread, options.by_route, options.async_stacks
        self._shared.map("run_settings", U32, abi.RUN_SETTINGS)[0] = abi.RunSettings(
            options.slice_ms * 10**6, origin_ns, in_pid_namespace(), *switches
        )

    def descriptors(self) -> list[int]:
        return [self.stacks.fileno(), self._tables.fileno()]

    def poll(self) -> None:
        self._tables.check()
        self.continuations.check()
        self._stack_reads.run(self.stacks.catch_up)
        self._follow_targets()

    def advance_epoch(self, *, running: bool) -> None:
        """Afterwards, all that was counted before has its stack here, and grows no more."""
        self.epoch += 1
        self._shared.map("count_epoch", U32, U32)[0] = self.epoch
        if running:
            wait_for_running_programs()
        self.stacks.catch_up()

    def forget(self, stacks_in_use: Iterable[int]) -> None:
        """Makes room for new stacks and routes. What is known stays valid until the next call."""
        self.stacks.forget(stacks_in_use)
        self.continuations.forget_routes()

    def close(self) -> None:
        self._cleanup.close()

    def _unload_all_but(self, kept: Iterable[Program]) -> None:
        for program in self._programs.difference(kept):
            self.unload(program)

    def _on_stack(self, stack: RawStack, header: abi.StackHeader, machine_types: list[int]) -> RawStack:
        if target := self._tracker.at(stack.pid, stack.time_ns):
            target.remember(stack)
            if self.options.follows_continuations:
                self.continuations.remember(target, stack)
            if header.wanted:
                self._wanted.append((target, header.wanted))
                if (regions := self._regions.get(target)) and not machine_types:
                    stack = regions.without_guesses(stack, header.wanted)
        if self.options.by_route:
            stack = stack._replace(route=str(self.continuations.route(header.route)) if header.route else NO_REQUEST)
        if machine_types:
            awaiters = self.continuations.awaiters(target, (word % (1 << AWAIT_STATE_SHIFT) for word in machine_types))
            stack = stack._replace(user=stack.user[: header.awaited_depth], ending=Ending.COMPLETE)
            stack = stack._replace(awaiters=awaiters, awaiter_words=tuple(machine_types))
        return stack

    def _follow_targets(self) -> None:
        with self._following:
            if self._tracker.changes != self._seen_changes:
                self._seen_changes = self._tracker.changes
                self._follow_processes()
            while self._wanted:
                target, address = self._wanted.popleft()
                if target in self._regions:
                    self._regions[target].want(address)
            built = self._tables.take_built()
            for key, rows in built.items():
                self._maps.add_table(key, rows)
            for target, regions in self._regions.items():
                changed = not target.ended and regions.update()
                if changed or (built and any(region.table in built for region in regions.current)):
                    self._maps.set_regions(target.pid, regions.current)
            if self._maps.overflowed:
                message = "the unwind tables are full, so some stacks may skip callers or end early"
                self.diagnostics.add(Diagnostic(WarningCode.UNWIND_INCOMPLETE, message))

    def _follow_processes(self) -> None:
        running = self._tracker.running
        for target in self._regions.keys() - running:
            self._maps.set_regions(target.pid, ())
            del self._regions[target]
        for target in running:
            if target not in self._regions:
                regions = self._regions[target] = CodeRegions(target, self._tables, is_thrifty=self.options.is_thrifty)
                regions.update()
                self._maps.set_regions(target.pid, regions.current)
        processes = self._tracker.processes
        newcomers = [target for target in running if target.started_ns and target.process not in self._filter]
        for process in self._filter.trace_only(processes):
            message = "it is left out, since too many processes are traced already"
            self._warn(WarningCode.PROCESS_LEFT_OUT, message, process.pid, process.name)
        for target in newcomers:
            if target.process in self._filter and (late_ns := time.monotonic_ns() - target.started_ns) > _LATE_NS:
                message = f"its first {late_ns / 1e6:,.0f} ms were over before it was traced."
                self._warn(WarningCode.FIRST_EVENTS_MISSED, message, target.pid, target.name)

    def _warn(self, code: WarningCode, message: str, pid: int, name: str) -> None:
        self.diagnostics.add(Diagnostic(code, message, pid=pid, process=name))


def _shared_maps(options: StackOptions, unwind_rows: int) -> dict[str, MapSpec]:
    ring_bytes = min(max(options.storage_size * _RING_BYTES_A_STACK, _MIN_RING_BYTES), _MAX_RING_BYTES)
    ring_pages = 1 << (ring_bytes // mmap.PAGESIZE - 1).bit_length()
    index = U32.size
    return {
        "run_settings": MapSpec(MapType.ARRAY, index, abi.RUN_SETTINGS.size, 1),
        "count_epoch": MapSpec(MapType.ARRAY, index, U32.size, 1),
        "targets": MapSpec(MapType.HASH, U64.size, U32.size, abi.MAX_TARGETS),
        "pid_namespaces": MapSpec(MapType.ARRAY, index, abi.PID_NAMESPACE.size, abi.MAX_PID_NAMESPACES),
        "regions": MapSpec(
            MapType.LPM_TRIE, abi.REGION_KEY.size, abi.REGION_VALUE.size, abi.MAX_REGION_PREFIXES, MapFlag.NO_PREALLOC
        ),
        "unwind_rows": MapSpec(MapType.ARRAY, index, abi.UNWIND_ROW.size, unwind_rows, MapFlag.MMAPABLE),
        "rule_cache": MapSpec(MapType.ARRAY, index, U64.size, abi.RULE_CACHE_SLOTS),
        "known_stacks": MapSpec(MapType.HASH, U64.size, U8.size, options.storage_size),
        "new_stacks": MapSpec(MapType.RING_BUFFER, 0, 0, ring_pages * mmap.PAGESIZE),
        **continuation_maps(in_use=options.follows_continuations),
    }
