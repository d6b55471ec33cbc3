"""The armed addresses: the kernel's map of what each one is, and the uprobes and registers that watch them."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property, partial

from dotnet_bpf.abi.layout import U32, U64
from dotnet_bpf.abi.probe import COUNT_PLACE, READ_PLAN, SITE_VALUE, HitCounter, ReadPlan, SiteValue
from dotnet_bpf.arch import instructions, machine
from dotnet_bpf.kernel.bpf.maps import MapFull
from dotnet_bpf.kernel.bpf.program import Program, load_function
from dotnet_bpf.kernel.bpf.syscall import ProgramType
from dotnet_bpf.kernel.breakpoints import DebugRegister
from dotnet_bpf.kernel.uprobes import Uprobes, detach_all
from dotnet_bpf.probe.attach.bodies import Site, TaskSites, TrackedBody, entry_site, exit_sites, merged
from dotnet_bpf.probe.attach.registers import Registers
from dotnet_bpf.process.live import Process


class Sites:
    """The armed addresses. Hold `lock` around a change; only the methods that the throttle calls take it."""

    def __init__(self, program: Program, process: Process, handler: bytes) -> None:
        self.lock = threading.RLock()
        self._program = program
        self._process = process
        self._handler = handler
        self._sites = program.map("sites", U64, SITE_VALUE)
        self._plan_map = program.map("plans", U32, READ_PLAN)
        self._counted_types = program.map("counted_types", U64, COUNT_PLACE)
        self._hits, self._weight, self._since = (
            program.map(name, U32, U64) for name in ("hits", "hit_weight", "watched_since_ns")
        )
        self._plans: dict[ReadPlan, int] = {}
        self._in_registers: dict[int, Site] = {}
        self._uprobes: list[Uprobes] = []
        self._covered: dict[tuple[int, int], set[int]] = defaultdict(set)  # the offsets with uprobes, by inode
        self._paused = False
        self._skipped = 0
        self._turn_weight = 1
        self._armed_since_ns: dict[int, int] = {}  # for the sites that have a turn
        self.registers = Registers(partial(DebugRegister, process, self._load("breakpoint", ProgramType.PERF_EVENT)))
        if machine.STEPS_PAST_BREAKPOINTS:
            program.close_with(program.attach_raw_tracepoint("signal_deliver", "on_signal"))

    def attach_uprobes(self, bodies: Iterable[TrackedBody]) -> None:
        """Puts uprobes on those that lie in files. One that the kernel refuses is left to the debug registers."""
        by_file: dict[int, list[TrackedBody]] = defaultdict(list)
        for body in bodies:
            if body.in_file:
                by_file[body.in_file.descriptor].append(body)
        for descriptor, together in by_file.items():
            if not self._attach_in_file(descriptor, together):
                for body in together:
                    if not self._attach_in_file(descriptor, [body]):
                        body.in_file = None

    def describe(self, body: TrackedBody) -> None:
        """Tells the kernel of a change in a body."""
        for site in _own_sites(body) if body.in_file else [s for s in self._in_registers.values() if s.body is body]:
            self._write(site)

    def give_turn(self, sites: list[Site], weight: int) -> None:
        """Arms these and no others. An exit is paired with no entry from an earlier turn."""
        now = time.monotonic_ns()
        self._turn_weight = weight if sites else 1
        self._armed_since_ns = {site.address: self._armed_since_ns.get(site.address, now) for site in sites}
        self.assign(sites, {site.body for site in sites})
        self.registers.keep_only(self._armed_since_ns)
        self._forget_unarmed({site.body for site in sites})

    def assign(self, wanted: list[Site], tracked: Collection[TrackedBody]) -> list[Site]:
        """Gives registers to as many as can have one, in order, and returns the others."""
        count = self.registers.reserve(len(wanted))
        for site in wanted[:count]:
            self._write(site)
            self._in_registers[site.address] = site
        self.registers.assign([site.address for site in wanted[:count]])
        self._forget_unarmed(tracked)
        return wanted[count:]

    def distrust_running_calls(self) -> None:
        """Keeps exits from being paired with entries from before now, since an entry was missed."""
        self._since[0] = time.monotonic_ns()

    def take_skipped_hits(self) -> int:
        """How many new breakpoint hits ran no program, because their CPU was in the middle of other BPF work."""
        with self.lock:
            trapped = self.registers.hits()
        before, self._skipped = self._skipped, max(self._skipped, trapped - self._hits[HitCounter.BREAKPOINT])
        return self._skipped - before

    def may_have_doubled(self) -> bool:
        """Whether hits may count twice, as on a thread that inherited two events which cannot be told apart."""
        with self.lock:
            return self.registers.hits_of_newcomers() > self._hits[HitCounter.WITH_COOKIE]

    def hits(self) -> int:
        return self._hits[HitCounter.ALL]

    def set_weight(self, weight: int) -> None:
        if weight:
            self.distrust_running_calls()
        self._weight[0] = weight

    def pause(self, *others: Uprobes) -> None:
        with self.lock:
            self._paused = True
            self.registers.set_paused(True)
            uprobes = [*self._uprobes, *others]
        detach_all(uprobes)

    def resume(self) -> None:
        with self.lock:
            self._paused = False
            for uprobes in self._uprobes:
                uprobes.attach()
            self.registers.set_paused(False)

    @cached_property
    def _uprobe_function(self) -> int:
        return self._load("uprobe", ProgramType.KPROBE)

    def _forget_unarmed(self, tracked: Collection[TrackedBody]) -> None:
        for address, site in list(self._in_registers.items()):
            if address not in self.registers.armed or site.body not in tracked:
                self._sites.delete(address)
                del self._in_registers[address]

    def _load(self, trigger: str, kind: ProgramType) -> int:
        """The function for a hit, with its tail call to the stack walk, or to the API user's handler."""
        if self._handler:
            handler = load_function("handler", self._handler, kind, "your program")
            try:
                self._program.map(f"{trigger}_steps", U32, U32)[0] = handler
            finally:
                os.close(handler)
        else:
            self._program.link_tail_call(f"{trigger}_steps", f"walk_from_{trigger}")
            for index, kind_of_exit in enumerate(("exit", "task")):
                self._program.link_tail_call(f"{trigger}_exits", f"{kind_of_exit}_from_{trigger}", index)
        return self._program.function(f"on_{trigger}")

    def _attach_in_file(self, descriptor: int, bodies: list[TrackedBody]) -> bool:
        offsets: dict[int, int] = {}
        for body in bodies:
            assert body.in_file
            self.describe(body)
            offsets |= {body.in_file.offset + site.address - body.address: 0 for site in _own_sites(body)}
        # A uprobe is on an inode, so it serves every mapping of the file. A second one would count each call again.
        status = os.fstat(descriptor)
        covered = self._covered[status.st_dev, status.st_ino]
        offsets = {offset: cookie for offset, cookie in offsets.items() if offset not in covered}
        uprobes = Uprobes(self._uprobe_function, self._process.pid, descriptor, offsets)
        if not self._paused:
            try:
                if offsets:
                    uprobes.attach()
            except OSError:
                return False
            # On overlayfs, the path may lead to a copy that the process has not mapped.
            if not all(self._has_breakpoint(body.address) for body in bodies):
                uprobes.detach()
                return False
        if offsets:
            covered.update(offsets)
            self._uprobes.append(uprobes)
        return True

    def _has_breakpoint(self, address: int) -> bool:
        return self._process.read(address, len(instructions.BREAKPOINT)) in (instructions.BREAKPOINT, b"")

    def _write(self, site: Site) -> None:
        body, plan = site.body, 0
        if body.plan:
            with contextlib.suppress(MapFull):  # then such a count is unreadable
                for method_table, place in body.plan.counted_types.items():
                    self._counted_types[method_table] = place
            if body.plan.for_kernel not in self._plans:
                self._plan_map[len(self._plans) + 1] = body.plan.for_kernel
            plan = self._plans.setdefault(body.plan.for_kernel, len(self._plans) + 1)
        since_ns = self._armed_since_ns.get(site.address, 0)
        weight = self._turn_weight if since_ns else 1
        below_cfa, _, above_bp = body.task_sites or TaskSites()
        value = SiteValue(site.roles, body.method.number, body.number, plan, weight, since_ns, below_cfa, above_bp)
        if self._sites.get(site.address) != value:
            self._sites[site.address] = value


def _own_sites(body: TrackedBody) -> list[Site]:
    return merged([entry_site(body), *exit_sites(body)])
