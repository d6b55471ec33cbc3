"""A program that includes bpf/unwind/stacks.h: its targets, their unwind tables, and the stacks that it announces."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterable, Mapping

from dotnet_bpf.kernel.bpf.compiler import program_text
from dotnet_bpf.kernel.bpf.program import DEFAULT_ATTACH_TYPE, Program, ProgramType
from dotnet_bpf.model import Ending, RawStack
from dotnet_bpf.model.defaults import DEFAULT_STORAGE_SIZE
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Follow, Targets
from dotnet_bpf.unwind.maps import UnwindMaps
from dotnet_bpf.unwind.regions import CodeRegions
from dotnet_bpf.unwind.tables import UnwindTables
from dotnet_bpf.unwind.target_filter import TargetFilter, in_pid_namespace

_STACK_HEADER = struct.Struct("<QQQIHBB")  # struct stack, before its frames
_ENDINGS = tuple(Ending)
_ROWS_FOR_ONE_PROCESS = 2 << 20
_ROWS_FOR_MANY = 8 << 20
_RING_BYTES_A_STACK = 64  # the ring holds only the stacks of one tick
_MIN_RING_BYTES, _MAX_RING_BYTES = 1 << 20, 256 << 20


def walker_text(file: str, storage_size: int, defines: Mapping[str, int]) -> str:
    """The program as a Walker compiles it for one process."""
    return program_text(file, _all_defines(storage_size, _ROWS_FOR_ONE_PROCESS, defines))


class Walker:
    """It keeps the kernel's tables in step with `targets`, as long as `poll` is called."""

    def __init__(
        self, targets: Targets, file: str, storage_size: int = DEFAULT_STORAGE_SIZE, defines: Mapping[str, int] = {}
    ) -> None:
        self._targets = targets
        self._tables = UnwindTables()
        self._regions: dict[Target, CodeRegions] = {}
        self._stacks: dict[int, RawStack] = {}
        self._older_stacks: dict[int, RawStack] = {}
        self._addresses: dict[int, int] = {}  # stacks share most of theirs, and each int is an object
        for target in targets.running:
            self._regions_of(target).update()  # the tables are built while bcc compiles
        rows = _ROWS_FOR_MANY if targets.follow is Follow.ALL else _ROWS_FOR_ONE_PROCESS
        try:
            self.program = Program(file, _all_defines(storage_size, rows, defines))
        except BaseException:
            self._tables.close()
            raise
        self._filter = TargetFilter(self.program)
        self._maps = UnwindMaps(self.program, self._tables, rows)
        self._known = self.program.table("known_stacks", "Q", "B")
        self._ring = self.program.ring("new_stacks")

    def link(self, steps: str, function: str, kind: ProgramType, attach_type: int = DEFAULT_ATTACH_TYPE) -> None:
        """Makes `function` the one that the program array `steps` calls to carry a walk on."""
        self.program.table(steps, value="I").set((0,), (self.program.function(function, kind, attach_type),))

    def wait_ready(self) -> None:
        """Call it just before attaching. Then the code that the targets have now can be unwound and named."""
        self._tables.wait()
        self._targets.wait_ready()
        self._follow_targets(everything=True)

    def descriptors(self) -> list[int]:
        return [self._ring.fileno(), self._tables.fileno()]

    def poll(self) -> None:
        self.catch_up()
        self._follow_targets()

    def stack(self, stack_id: int, pid: int) -> RawStack:
        """A lost stack if the table or the ring had no room for it."""
        found = self._stacks.get(stack_id) or self._older_stacks.get(stack_id)
        return found or RawStack(pid, ending=Ending.LOST)

    def forget_stacks(self, in_use: Iterable[int] = ()) -> None:
        """Empties the stack table after a report. An id that is in flight stays valid until the next call."""
        self._known.delete_all((stack_id,) for stack_id in self._stacks)
        kept = {stack_id: self._older_stacks[stack_id] for stack_id in self._older_stacks.keys() & in_use}
        self._older_stacks, self._stacks = kept | self._stacks, {}
        self._addresses = {}

    def close(self) -> None:
        self._tables.close()
        self.program.close()

    def catch_up(self) -> None:
        """Reads every stack that was announced before now."""
        for record in self._ring.read():
            stack_id, time_ns, wanted, pid, _, kernel_depth, ending = _STACK_HEADER.unpack_from(record)
            addresses = memoryview(record)[_STACK_HEADER.size :].cast("Q").tolist()
            frames = tuple(map(self._addresses.setdefault, addresses, addresses))
            stack = RawStack(pid, frames[kernel_depth:], frames[:kernel_depth], _ENDINGS[ending], time_ns)
            self._stacks[stack_id] = stack
            if target := self._targets.at(pid, time_ns):
                target.remember(stack)
                if wanted and target in self._regions:
                    self._regions[target].want(wanted)

    def _follow_targets(self, everything: bool = False) -> None:
        running = self._targets.running
        for target in self._regions.keys() - running:
            self._maps.set_regions(target.pid, ())
            del self._regions[target]
        everything |= self._tables.take_news()
        for target in running:
            regions = self._regions_of(target)
            if regions.update() or everything:
                self._maps.set_regions(target.pid, regions.current)
        if self._maps.overflowed:
            self._targets.warn("the unwind tables are full, so some stacks may skip callers or end early")
        for process in self._filter.trace_only(self._targets.processes):
            self._targets.warn(f"process {process.pid} is left out, since too many are traced already")

    def _regions_of(self, target: Target) -> CodeRegions:
        if target not in self._regions:
            self._regions[target] = CodeRegions(target, self._tables)
        return self._regions[target]


def _all_defines(storage_size: int, unwind_rows: int, defines: Mapping[str, int]) -> dict[str, int]:
    ring_bytes = min(max(storage_size * _RING_BYTES_A_STACK, _MIN_RING_BYTES), _MAX_RING_BYTES)
    return {
        "STACK_STORAGE_SIZE": storage_size,
        "STACK_RING_PAGES": 1 << (ring_bytes // mmap.PAGESIZE - 1).bit_length(),
        "UNWIND_ROWS": unwind_rows,
        "IN_PID_NAMESPACE": in_pid_namespace(),
        "BY_THREAD": False,
        **defines,
    }
