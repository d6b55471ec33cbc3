"""Keeps the probe on every body of its methods, as the runtime compiles new ones and leaves old ones behind."""

from __future__ import annotations

import time

from dotnet_bpf.abi.probe import MAX_BODIES, NewCode, Role
from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.model import Body, Diagnostic, Tier, WarningCode
from dotnet_bpf.probe.accuracy import Reasons, list_names
from dotnet_bpf.probe.attach.bodies import FADING_SECONDS, Standing, TrackedBody, standings, wanted_sites
from dotnet_bpf.probe.attach.jit_watch import JitWatch
from dotnet_bpf.probe.attach.sites import Sites
from dotnet_bpf.probe.latency.return_sites import ReturnSites
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.probe.selection.selection import Selection
from dotnet_bpf.targets.pace import Pace
from dotnet_bpf.unwind.counts import StackCounts

_GAP = Diagnostic(WarningCode.ARMED_LATE, "new code of {} ran in the gap before it was armed, so calls may be missing")
_ENDED = Diagnostic(WarningCode.ARMED_LATE, "the process ended, and new code of {} may have run unseen")
_TOO_MANY = Diagnostic(
    WarningCode.TOO_MANY_BODIES,
    f"there are more than {MAX_BODIES:,} bodies, so some of {{}} are not probed",
    "Name fewer methods",
)
_SHARED = Diagnostic(
    WarningCode.SHARED_CODE, "{} shares its code with another method, and the calls of both count under one"
)
_FREED = Diagnostic(WarningCode.ADDRESS_REUSED, "code of {} was freed, and the count may include what took its place")
_UNWATCHED = "this runtime's JIT cannot be watched, so new code of {} is armed after a gap of about 0.2 s"
_SCAN_SECONDS = 1.0  # while the JIT is watched, a scan only checks that nothing slipped by


class Follower:
    """The probe engine: it hears of bodies, and decides which addresses are armed."""

    def __init__(self, selection: Selection, program: Program, counts: StackCounts, request: ProbeRequest) -> None:
        self._selection = selection
        self._target, self._code, self._accuracy = selection.target, selection.code, selection.accuracy
        self._counts = counts
        self._timed = request.latency
        self._methods = {method.number: method for method in selection.methods}
        self._watch = JitWatch(program, self._target, self._on_new_code)
        self._return_sites = ReturnSites(self._target, self._code)
        self._scans, self._peeks, self._assignments = Pace(), Pace(), Pace(_SCAN_SECONDS)
        self._tracked: dict[int, TrackedBody] = {}  # by address
        self._unarmed: set[int] = set()
        self._short_of_exits: set[TrackedBody] = set()
        self._partly_timed: set[ProbedMethod] = set()
        self._changed_at = 0.0
        self.sites = Sites(program, self._target.process, request.handler)
        self.bodies: list[TrackedBody] = []  # by number

    def arm(self) -> None:
        """Raises Error if no call could ever be seen."""
        if self._timed:
            instructions.decoder()  # now, and not while the target waits
        for method in self._methods.values():
            if self._selection.planner.is_needed(method) and not method.generic:
                self._selection.planner.plan(method, TrackedBody.instantiation)
        self._watch.start(self._methods.values())
        self._target.sync()  # what was compiled before the watch began
        self._scan(appeared=0)
        with self.sites.lock:
            self._accuracy.take()
            self._assign(spare=True)
            self._require_a_way_to_fire()
        if self._sees_all():
            self._scans = Pace(_SCAN_SECONDS)
        elif self._selection.code.is_coreclr and not self._watch.uprobes:
            message = _UNWATCHED.format(list_names(self._methods.values()))
            self._selection.notes.append(Diagnostic(WarningCode.JIT_NOT_WATCHED, message))
        self.sites.set_weight(1)

    def poll(self) -> None:
        self._watch.check()
        if self._target.ended:
            return
        self._confirm_new_bodies()
        self._scans.run(lambda: self._scan(time.monotonic()))
        chosen = self._return_sites.chosen
        if self._watch.uprobes and (self._short_of_exits or chosen):
            self._peeks.run(lambda: self._return_sites.choose(self._counts.peek(), self._short_of_exits))
        with self.sites.lock:
            if time.monotonic() < self._changed_at + 2 * FADING_SECONDS or chosen != self._return_sites.chosen:
                self._assign(spare=True)
            else:
                self._assignments.run(lambda: self._assign(spare=True))

    def disarm(self) -> None:
        self.sites.set_weight(0)
        self._watch.stop()
        try:
            self.sites.pause(*self._watch.uprobes)
            self._note_skipped_hits()
        finally:
            self.sites.registers.close()

    def take_reasons(self, *, running: bool, until: float) -> tuple[Reasons, set[ProbedMethod]]:
        """Why calls may have been missed, and the methods with exits that had no probe. Sync the target first."""
        self._confirm_new_bodies()
        if running:
            self._scan(time.monotonic())
            self._note_skipped_hits()
        else:
            self._note_missed_code(until)
        with self.sites.lock:
            taken = self._accuracy.take(), self._partly_timed
            self._partly_timed = set()
            if running:
                self._assign(spare=True)
        return taken

    def _on_new_code(self, code: NewCode) -> None:
        method, now = self._methods[code.method], time.monotonic()
        with self.sites.lock:
            body = TrackedBody(len(self.bodies), method, code.address, code.size, Tier.UNKNOWN, code.method_desc, now)
            body.confirmed = False
            if data := self._watch.read(code):
                body.tier = Tier.OSR if instructions.replaces_on_stack(data) else Tier.UNKNOWN
                body.exits = instructions.find_exits(data, code.address) if self._timed else None
            if self._selection.planner.is_needed(method):
                body.instantiation = self._code.instantiation(body)
            self._add(body)
            self._assign(spare=False)
            if body.tier is not Tier.OSR and not self._watch.is_held(code):
                self._note_gap(method)

    def _scan(self, appeared: float) -> None:
        """Takes in the bodies that the runtime has named."""
        named = list(self._selection.catalog.bodies())
        with self.sites.lock:
            new = []
            for method, body in named:
                if known := self._tracked.get(body.address):
                    self._update(known, method, body)
                else:
                    new.append(self._code.track(len(self.bodies), method, body, exits=self._timed))
                    new[-1].appeared = appeared
                    self._add(new[-1])
            self._drop_freed_code()
            self.sites.attach_uprobes(body for body in new if body.address in self._tracked)
            if new and appeared:
                self._assign(spare=True)
                for method in {body.method for body in new if body.tier is not Tier.OSR}:
                    self._note_gap(method)

    def _add(self, body: TrackedBody) -> None:
        if len(self.bodies) >= MAX_BODIES:
            self._accuracy.add(_TOO_MANY, [body.method], lasting=True)
            return
        if self._selection.planner.is_needed(body.method):
            body.plan = self._selection.planner.plan(body.method, body.instantiation)
        self.bodies.append(body)
        self._tracked[body.address] = body
        self._changed_at = time.monotonic()

    def _update(self, known: TrackedBody, method: ProbedMethod, named: Body) -> None:
        if known.method is not method:
            self._accuracy.add(_SHARED, [method, known.method], lasting=True)
        elif named.tier not in (known.tier, Tier.UNKNOWN) and known.tier not in (Tier.OSR, Tier.READY_TO_RUN):
            known.tier, self._changed_at = named.tier, time.monotonic()

    def _confirm_new_bodies(self) -> None:
        """Completes what could not be known of a body when it appeared."""
        jit, planner = self._target.jit, self._selection.planner
        for body in list(self._tracked.values()):
            named = jit.find(body.address) if jit and not body.confirmed else None
            if named and named.address == body.address:
                with self.sites.lock:
                    self._confirm(body, named)
                if body.plan and not body.plan.settled:
                    self._target.refresh()  # the types that it uses have been loaded by now
                    body.plan = planner.plan(body.method, body.instantiation)

    def _confirm(self, body: TrackedBody, named: Body) -> None:
        body.confirmed, self._changed_at = True, time.monotonic()
        if named.method.token not in (0, body.method.code.token):  # another method with the same IL
            body.foreign = True
            del self._tracked[body.address]
            return
        self._update(body, body.method, named)
        body.instantiation = self._code.instantiation(body, named.method)
        if self._timed and body.exits is None:
            body.exits = instructions.find_exits(self._code.read(body.address, body.size), body.address)

    def _drop_freed_code(self) -> None:
        jit = self._target.jit
        for body in list(self._tracked.values()):
            owner = jit.find(body.address) if jit and body.confirmed and not body.in_file else None
            if owner and owner.tier is not Tier.STUB and owner.method.name != body.method.code.name:
                del self._tracked[body.address]
                self._changed_at = time.monotonic()
                self._accuracy.add(_FREED, [body.method])

    def _assign(self, *, spare: bool) -> None:
        standing = standings(self._tracked.values(), time.monotonic())
        wanted = wanted_sites(standing, self.sites.registers.armed, self._return_sites.chosen)
        left_out = self.sites.assign(wanted, standing)
        if spare:  # taking a register costs time for each thread, which a new body cannot wait for
            self.sites.registers.reserve(len(wanted) + 1)

        entries = [site for site in left_out if site.roles & Role.ENTRY]
        reason = f"some JIT code of {{}} has no probe, so its calls are missing: {self.sites.registers.shortage}"
        self._accuracy.add(Diagnostic(WarningCode.NO_DEBUG_REGISTER, reason), (site.body.method for site in entries))
        if self._unarmed & self.sites.registers.armed:
            self.sites.distrust_running_calls()
        self._unarmed = {site.address for site in entries}

        if self._timed:
            current = [body for body in standing if standing[body] is not Standing.REPLACED]
            odd = {body for body in current if not body.exits or body.exits.tail_calls or not body.exits.complete}
            self._short_of_exits = odd | {site.body for site in left_out if site.roles & Role.EXIT}
            self._partly_timed |= {body.method for body in self._short_of_exits}

    def _require_a_way_to_fire(self) -> None:
        names, jit = list_names(self._methods.values()), self._target.jit
        if any(body.in_file for body in self.bodies) or self.sites.registers.armed:
            return
        if not self.sites.registers.reserve(1):
            raise Error(f"{names} needs a debug register, and {self.sites.registers.shortage}.")
        if not (jit and jit.source):
            why = " ".join(each.text for each in self._target.diagnostics)
            why = why or "The runtime does not tell what it has compiled."
            raise Error(f"cannot find any code of {names}. {why[0].upper()}{why[1:]}")

    def _note_gap(self, method: ProbedMethod) -> None:
        self._accuracy.add(_GAP, [method])
        self.sites.distrust_running_calls()

    def _note_skipped_hits(self) -> None:
        if skipped := self.sites.take_skipped_hits():
            reason = f"the kernel was busy with other BPF work and skipped {skipped:,} hits, which may be calls of {{}}"
            with self.sites.lock:
                on_breakpoints = (body.method for body in self.bodies if not body.in_file)
                self._accuracy.add(Diagnostic(WarningCode.HITS_SKIPPED, reason, count=skipped), on_breakpoints)

    def _note_missed_code(self, until: float) -> None:
        """After the run. Code that was compiled later than that is no loss."""
        jit = self._target.jit
        for method, body in self._selection.catalog.bodies():
            unseen = body.address not in self._tracked and body.tier is not Tier.OSR
            if unseen and (not self._sees_all() or (jit and jit.find(body.address, int(until * 1e9)))):
                self._accuracy.add(_GAP, [method])
        if self._target.ended and not self._sees_all():
            self._accuracy.add(_ENDED, self._methods.values())

    def _sees_all(self) -> bool:
        """Whether the JIT tells of each new body at once."""
        return bool(self._watch.uprobes) and all(method.assembly for method in self._methods.values())
