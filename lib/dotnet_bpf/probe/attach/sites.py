"""The armed addresses: the kernel's table of what each one is, and the uprobes and registers that watch them."""

from __future__ import annotations

import os
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.program import DEFAULT_ATTACH_TYPE, ProgramType, load_code
from dotnet_bpf.kernel.uprobes import Uprobes, best_attach_type, detach_all
from dotnet_bpf.probe.attach.bodies import Role, Site, TrackedBody, exit_sites, merged
from dotnet_bpf.probe.attach.registers import Registers
from dotnet_bpf.probe.values.plans import PLAN_BYTES
from dotnet_bpf.process.live import Process
from dotnet_bpf.unwind.unwinder import Walker

_ALL_HITS, _BREAKPOINT_HITS = 0, 1


class Sites:
    """Several threads use it. Hold `lock` around a change; only the methods that the brake calls take it."""

    def __init__(self, walker: Walker, process: Process, handler: bytes) -> None:
        program = walker.program
        self.lock = threading.RLock()
        self._walker = walker
        self._pid = process.pid
        self._handler = handler
        self._table = program.table("sites", "Q", "IIII")
        self._plan_table = program.table("plans", value=f"{PLAN_BYTES}s")
        self._hits, self._weight, self._since = map(program.table, ("hits", "hit_weight", "watched_since_ns"))
        self._plans: dict[bytes, int] = {}
        self._in_registers: dict[int, Site] = {}
        self._uprobes: list[Uprobes] = []
        self._paused = False
        self._skipped = 0
        self.registers = Registers(process, self._load("breakpoint", ProgramType.PERF_EVENT, DEFAULT_ATTACH_TYPE))

    def plant(self, bodies: Iterable[TrackedBody]) -> None:
        """Puts uprobes on those that lie in files. One that the kernel refuses is left to the debug registers."""
        by_file: dict[int, list[TrackedBody]] = defaultdict(list)
        for body in bodies:
            if body.in_file:
                by_file[body.in_file.descriptor].append(body)
        for descriptor, together in by_file.items():
            if not self._plant(descriptor, together):
                for body in together:
                    if not self._plant(descriptor, [body]):
                        body.in_file = None

    def describe(self, body: TrackedBody) -> None:
        """Tells the kernel of a change in a body that has uprobes."""
        for site in _own_sites(body):
            self._write(site)

    def assign(self, wanted: list[Site], tracked: Collection[TrackedBody]) -> list[Site]:
        """Gives registers to as many as can have one, in order, and returns the others."""
        count = self.registers.reserve(len(wanted))
        for site in wanted[:count]:
            self._write(site)
            self._in_registers[site.address] = site
        self.registers.assign([site.address for site in wanted[:count]])
        for address, site in list(self._in_registers.items()):
            if address not in self.registers.armed or site.body not in tracked:
                self._table.delete((address,))
                del self._in_registers[address]
        return wanted[count:]

    def distrust_running_calls(self) -> None:
        """An entry was missed, so an exit might otherwise be paired with an older call's entry."""
        self._since.set((0,), (time.monotonic_ns(),))

    def take_skipped_hits(self) -> int:
        """The kernel runs no program on a breakpoint while its processor is in the middle of other BPF work."""
        with self.lock:
            trapped = self.registers.hits()
        before, self._skipped = self._skipped, max(self._skipped, trapped - self._hits.counter(_BREAKPOINT_HITS))
        return self._skipped - before

    def hits(self) -> int:
        return self._hits.counter(_ALL_HITS)

    def set_weight(self, weight: int) -> None:
        if weight:
            self.distrust_running_calls()
        self._weight.set((0,), (weight,))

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
        return self._load("uprobe", ProgramType.KPROBE, best_attach_type())

    def _load(self, trigger: str, kind: ProgramType, attach_type: int) -> int:
        """The function for a hit, joined to the one that takes a call over from it."""
        program = self._walker.program
        if self._handler:
            try:
                handler = load_code("handler", self._handler, kind, attach_type)
            except OSError as error:
                raise Error(f"the kernel refused the function for a {trigger}: {error.strerror}.") from None
            program.table(f"{trigger}_steps", value="I").set((0,), (handler,))
            os.close(handler)
        else:
            self._walker.link(f"{trigger}_steps", f"walk_from_{trigger}", kind, attach_type)
        return program.function(f"on_{trigger}", kind, attach_type)

    def _plant(self, descriptor: int, bodies: list[TrackedBody]) -> bool:
        offsets: dict[int, int] = {}
        for body in bodies:
            assert body.in_file
            self.describe(body)
            offsets |= {body.in_file.offset + site.address - body.address: 0 for site in _own_sites(body)}
        uprobes = Uprobes(self._uprobe_function, best_attach_type(), self._pid, descriptor, offsets)
        try:
            if not self._paused:
                uprobes.attach()
        except OSError:
            return False
        self._uprobes.append(uprobes)
        return True

    def _write(self, site: Site) -> None:
        body, plan = site.body, 0
        if body.plan:
            plan = self._plans.setdefault(body.plan.packed, len(self._plans) + 1)
            if self._plan_table.get((plan,)) is None:
                self._plan_table.set((plan,), (body.plan.packed,))
        value = site.roles, body.method.number, body.number, plan
        if self._table.get((site.address,)) != value:
            self._table.set((site.address,), value)


def _own_sites(body: TrackedBody) -> list[Site]:
    return merged([Site(body.address, Role.ENTRY, body), *exit_sites(body)])
