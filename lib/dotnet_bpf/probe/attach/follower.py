"""Keeps the probe on every body of its methods, as the runtime compiles new ones and leaves old ones behind."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterable

from dotnet_bpf.abi.probe import ANY_METHOD, MAX_BODIES, MAX_METHODS, NewCode, Role
from dotnet_bpf.arch import instructions
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.kernel.breakpoints import debug_registers
from dotnet_bpf.model import Body, Diagnostic, Tier, WarningCode
from dotnet_bpf.pacing import Pace
from dotnet_bpf.probe.accuracy import Reasons, list_names
from dotnet_bpf.probe.attach.bodies import (
    FADING_SECONDS,
    Standing,
    TrackedBody,
    short_of_task_sites,
    sites_by_family,
    standings,
    wanted_sites,
)
from dotnet_bpf.probe.attach.jit_watch import JitWatch
from dotnet_bpf.probe.attach.sites import Sites
from dotnet_bpf.probe.estimates.multiplexing import TIMED_TURN_SECONDS, TURN_SECONDS, Multiplexer
from dotnet_bpf.probe.latency.return_sites import ReturnSites
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.probe.selection.selection import Selection
from dotnet_bpf.runtime.coreclr.loading.loader import LoadedModule
from dotnet_bpf.unwind.counts import StackCounts

_GAP = Diagnostic(WarningCode.ARMED_LATE, "new code of {} ran in the gap before it was armed, so calls may be missing")
_EARLY = Diagnostic(
    WarningCode.ARMED_LATE, "{} may have run while the runtime started, before it was armed, so calls may be missing"
)
_ENDED = Diagnostic(WarningCode.ARMED_LATE, "the process ended, and new code of {} may have run unseen")
_TOO_MANY = Diagnostic(
    WarningCode.TOO_MANY_BODIES,
    f"there are more than {MAX_BODIES:,} bodies, so some of {{}} are not probed",
    "Name fewer methods",
)
_NO_ROOM = Diagnostic(
    WarningCode.TOO_MANY_BODIES,
    f"more than {MAX_METHODS:,} methods match by now, so some of those that are named {{}} are not probed",
    "Name fewer methods",
)
_OTHER_BUILD = Diagnostic(
    WarningCode.UNREADABLE_ARGUMENT, "several builds of {} are loaded, and its calls are all read as those of the first"
)
_SHARED = Diagnostic(
    WarningCode.SHARED_CODE, "{} shares its code with another method, and the calls of both count under one"
)
_FREED = Diagnostic(WarningCode.ADDRESS_REUSED, "code of {} was freed, and the count may include what took its place")
_DOUBLED = Diagnostic(
    WarningCode.HITS_DOUBLED,
    "threads kept starting while the probe was being armed, so some calls of {} may be counted twice",
    "Probe again",
)
_UNWATCHED = "this runtime's JIT cannot be watched, so new code of {} is armed after a gap of about 0.2 s"
_WRITING_SECONDS = 0.2  # after which a new body that has no header is gone, and not still being written
_SCAN_SECONDS = 1.0  # while the JIT is watched, a scan only checks that nothing slipped by


class Follower:
    """The probe engine: it hears of bodies, and decides which addresses are armed."""

    def __init__(self, selection: Selection, program: Program, counts: StackCounts, request: ProbeRequest) -> None:
        self._selection = selection
        self._target, self._code, self._missed_calls = selection.target, selection.code, selection.missed_calls
        self._counts = counts
        self._timed = request.follows_exits
        self._may_multiplex = not request.handler  # somebody else's function knows nothing of weights
        self._catalog = selection.catalog
        self._updating = threading.Lock()  # held while assemblies are taken in; take it before `sites.lock`
        self._watch = JitWatch(program, self._target, self._on_new_code)
        self._return_sites = ReturnSites(self._target, self._code)
        self._scans, self._peeks, self._assignments = Pace(), Pace(), Pace(_SCAN_SECONDS)
        self._updates = Pace() if self._target.assemblies.loader else Pace(_SCAN_SECONDS)
        self._gatherings, self._replans = Pace(_SCAN_SECONDS), Pace()
        self._gathered_after: int | None = None  # how many compilations
        self._is_armed = self._is_stopped = False
        self._tracked: dict[int, TrackedBody] = {}  # by address
        self._unloaded: set[int] = set()
        self._unarmed: set[int] = set()
        self._short_of_exits: set[TrackedBody] = set()
        self.partly_timed: set[ProbedMethod] = set()
        self._changed_at = 0.0
        self.sites = Sites(program, self._target.process, request.handler)
        self.multiplexer = Multiplexer(
            self.sites.lock, self.sites.give_turn, TIMED_TURN_SECONDS if self._timed else TURN_SECONDS
        )
        self.bodies: list[TrackedBody] = []  # by number

    def arm(self) -> None:
        """Raises Error if no call could ever be seen."""
        if self._timed:
            instructions.decoder()  # now, and not while the target waits
        self._prepare(self._catalog.methods)
        self._watch.start()
        self._target.sync()  # what was compiled before the watch began
        self.take_in_assemblies()
        self._scan(appeared=0)
        self._is_armed = True
        self._gather_evidence()
        with self.sites.lock:
            self._missed_calls.take()
            self._assign(spare=True)
            self._require_a_way_to_fire()
        if self._sees_all():
            self._scans, self._gatherings = Pace(_SCAN_SECONDS), Pace()
        elif self._selection.code.is_coreclr and not self._watch.uprobes:
            message = _UNWATCHED.format(list_names(self._catalog.methods))
            self._selection.notes.append(Diagnostic(WarningCode.JIT_NOT_WATCHED, message))
        self.multiplexer.shares(clear=True)
        self.sites.set_weight(1)
        if self._target.started_ns:
            self._note_early_calls()

    def poll(self) -> None:
        self._watch.check()
        self.multiplexer.check()
        if self._target.ended:
            return
        self._confirm_new_bodies()
        self._updates.run(self.take_in_assemblies)
        self._replans.run(self._settle_plans)
        self._scans.run(lambda: self._scan(time.monotonic()))
        # Evidence is gathered all along, since it cannot be had once the process has ended.
        if self._watch.compilations() != self._gathered_after or time.monotonic() < self._changed_at + _SCAN_SECONDS:
            self._gatherings.run(self._gather_evidence)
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
        self.multiplexer.stop()
        with self._updating:
            self._is_stopped = True
        self._watch.stop()
        try:
            self.sites.pause(*self._watch.uprobes)
            self._note_miscounted_hits()
        finally:
            self.sites.registers.close()

    def take_reasons(self, *, running: bool, until: float) -> tuple[Reasons, set[ProbedMethod]]:
        """Why calls may have been missed, and the methods with exits that had no probe. Sync the target first."""
        self._confirm_new_bodies()
        self.take_in_assemblies()
        if running:
            self._scan(time.monotonic())
            self._note_miscounted_hits()
        else:
            self._note_missed_code(until)
        self._gather_evidence()
        with self.sites.lock:
            self._missed_calls.add(
                _NO_ROOM, (each for each in self._catalog.methods if each.name in self._catalog.left_out)
            )
            taken = self._missed_calls.take(), self.partly_timed
            self.partly_timed = set()
            if running:
                self._assign(spare=True)
        return taken

    def _gather_evidence(self) -> None:
        compilations = self._gathered_after = self._watch.compilations()
        self.take_in_assemblies()
        self._confirm_new_bodies()
        self._selection.evidence.gather(list(self.bodies), compilations)

    def take_in_assemblies(self) -> None:
        """Follows the methods into the assemblies that were loaded since the last time."""
        with self._updating:
            before = self._catalog.modules
            changed = self._catalog.update()
            if self._is_stopped or not (changed or before.keys() != self._catalog.modules.keys()):
                return
            self._prepare(changed)
            with self.sites.lock:
                self._drop_unloaded_code(self._tracked.values())
                # Before the probe is armed, the first scan takes these too.
                new = self._track(self._catalog.image_bodies(changed), time.monotonic()) if self._is_armed else []
                if new:
                    self._assign(spare=True)
                for method in {body.method for body in new}:
                    if self._may_have_run(method, before):
                        self._note_gap(method)

    def _prepare(self, changed: list[ProbedMethod]) -> None:
        planner, methods = self._selection.planner, self._catalog.methods
        self._watch.watch_for(methods, self._catalog.modules)
        for method in changed:
            if planner.is_needed(method) and not method.generic:
                planner.plan(method, TrackedBody.instantiation)
        with self.sites.lock:
            several = (m for m in changed if len({each.mvid for each in (m.assembly, *m.copies) if each}) > 1)
            self._missed_calls.add(_OTHER_BUILD, filter(planner.is_needed, several), lasting=True)

    def _may_have_run(self, method: ProbedMethod, old_modules: Collection[LoadedModule]) -> bool:
        """Whether a new copy's precompiled code may have run by now. It has not if its type is yet to be loaded."""
        loader = self._target.assemblies.loader
        modules = loader.modules() if loader else None
        if not (loader and modules and method.assembly):
            return True
        owner = method.assembly.definitions.owner(method.code.token)
        new = (module for module in modules if module.name == method.code.assembly and module not in old_modules)
        other_builds = len({copy.mvid for copy in method.copies}) > 1  # in which the type may have another row
        return any(other_builds or loader.may_have_loaded(module, owner) for module in new)

    def _method_of(self, code: NewCode) -> ProbedMethod | None:
        """The probed method of this code, if any. All code of a new module is announced until it is searched."""
        if code.method != ANY_METHOD:
            return self._catalog.by_number[code.method]
        named = self._code.types.method(code.method_desc) if self._code.types else None
        if named and not self._catalog.exactly(named) and self._catalog.may_want(named):
            self.take_in_assemblies()
        return self._catalog.exactly(named) if named else None

    def _on_new_code(self, code: NewCode) -> None:
        method, now = self._method_of(code), time.monotonic()
        if method is None:
            return
        with self.sites.lock:
            armed = self.sites.registers.armed
            rivals = (b for b in self._tracked.values() if b.address in armed or b.method_desc == code.method_desc)
            self._drop_unloaded_code(rivals)
            body = TrackedBody(len(self.bodies), method, code.address, code.size, Tier.UNKNOWN, code.method_desc, now)
            body.confirmed = False
            if data := self._watch.read(code):
                body.tier = Tier.OSR if instructions.replaces_on_stack(data) else Tier.UNKNOWN
                if self._timed:
                    self._code.find_exits(body, data)
            if self._selection.planner.is_needed(method):
                body.instantiation = self._code.instantiation(body)
            self._add(body)
            self._assign(spare=False)
            if body.tier is not Tier.OSR and not self._watch.is_held(code):
                self._note_gap(method)

    def _scan(self, appeared: float) -> None:
        """Takes in the bodies that the runtime has named."""
        with self._updating:
            named = list(self._catalog.image_bodies(self._catalog.methods))
        named += self._catalog.compiled_bodies()
        with self.sites.lock:
            new = self._track(named, appeared)
            self._drop_freed_code()
            if new and appeared:
                self._assign(spare=True)
                for method in {body.method for body in new if body.tier is not Tier.OSR}:
                    self._note_gap(method)

    def _track(self, named: Iterable[tuple[ProbedMethod, Body]], appeared: float) -> list[TrackedBody]:
        """Tracks these bodies, and returns the new ones. Those that are precompiled get their uprobes."""
        new = []
        for method, body in named:
            if known := self._tracked.get(body.address):
                self._update(known, method, body)
            else:
                tracked = self._code.track(len(self.bodies), method, body, exits=self._timed)
                if tracked.method_desc or body.address not in self._unloaded:  # a name may outlast its code
                    tracked.appeared = appeared
                    self._add(tracked)
                    new.append(tracked)
        self.sites.attach_uprobes(body for body in new if body.address in self._tracked)
        return new

    def _add(self, body: TrackedBody) -> None:
        if len(self.bodies) >= MAX_BODIES:
            self._missed_calls.add(_TOO_MANY, [body.method], lasting=True)
            return
        if self._selection.planner.is_needed(body.method):
            body.plan = self._selection.planner.plan(body.method, body.instantiation)
        self.bodies.append(body)
        self._tracked[body.address] = body
        self._changed_at = time.monotonic()

    def _update(self, known: TrackedBody, method: ProbedMethod, named: Body) -> None:
        if known.method is not method and known.method.source.signature != method.source.signature:
            self._missed_calls.add(_SHARED, [method, known.method], lasting=True)
        elif named.tier not in (known.tier, Tier.UNKNOWN) and known.tier not in (Tier.OSR, Tier.READY_TO_RUN):
            known.tier, self._changed_at = named.tier, time.monotonic()

    def _confirm_new_bodies(self) -> None:
        """Completes what could not be known of a body when it appeared."""
        jit = self._target.jit
        for body in list(self._tracked.values()):
            named = jit.find(body.address) if jit and not body.confirmed else None
            if named and named.address == body.address:
                with self.sites.lock:
                    self._confirm(body, named)
                if body.plan and not body.plan.settled:
                    self._target.refresh()  # the types that it uses have been loaded by now
                    self._replan(body)

    def _settle_plans(self) -> None:
        """Plans again where a path leads through a type that the runtime had not loaded."""
        for body in list(self._tracked.values()):
            if body.plan and not body.plan.settled and body.confirmed:
                self._replan(body)

    def _replan(self, body: TrackedBody) -> None:
        plan = self._selection.planner.plan(body.method, body.instantiation)
        with self.sites.lock:  # earlier faults stay, since they explain values that were unreadable until now
            earlier = body.plan.faults if body.plan else ()
            body.plan = plan._replace(faults=tuple(dict.fromkeys((*plan.faults, *earlier))))
            self.sites.describe(body)

    def _confirm(self, body: TrackedBody, named: Body) -> None:
        body.confirmed, self._changed_at = True, time.monotonic()
        if named.method.token not in (0, body.method.code.token):  # another method with the same IL
            body.foreign = True
            del self._tracked[body.address]
            return
        self._update(body, body.method, named)
        body.instantiation = self._code.instantiation(body, named.method)
        if self._timed and body.exits is None:
            self._code.find_exits(body, self._code.read(body.address, body.size))

    def _drop_freed_code(self) -> None:
        jit = self._target.jit
        for body in list(self._tracked.values()):
            owner = jit.find(body.address) if jit and body.confirmed and not body.in_file else None
            if owner and owner.tier is not Tier.STUB and owner.method.name != body.method.code.name:
                del self._tracked[body.address]
                self._changed_at = time.monotonic()
                self._missed_calls.add(_FREED, [body.method])

    def _drop_unloaded_code(self, bodies: Iterable[TrackedBody]) -> None:
        """Forgets unloaded bodies. The next copy needs their debug registers, and may even have the same handles."""
        written = (body for body in bodies if body.confirmed or time.monotonic() > body.appeared + _WRITING_SECONDS)
        for body in list(filter(self._code.is_freed, written)):
            self._unloaded.add(body.address)
            del self._tracked[body.address]
            self._changed_at = time.monotonic()
            if self._code.is_reused(body) and body.address in self.sites.registers.armed:
                self._missed_calls.add(_FREED, [body.method])

    def _assign(self, *, spare: bool) -> None:
        standing = standings(self._tracked.values(), time.monotonic())
        wanted = wanted_sites(standing, self.sites.registers.armed, self._return_sites.chosen)
        families, registers = sites_by_family(wanted, standing), self.sites.registers.reserve(len(wanted))
        if 0 < registers < len(families) and self._may_multiplex:
            self.multiplexer.set_methods(families, registers)
            left_out = [site for sites in families.values() for site in sites[registers:]]
        else:
            self.multiplexer.set_methods({}, 0)
            left_out = self.sites.assign(wanted, standing)
        if spare:  # taking a register costs time for each thread, which a new body cannot wait for
            self.sites.registers.reserve(debug_registers() if self._selection.tasks.has_begun else len(wanted) + 1)

        entries = [site for site in left_out if site.roles & Role.ENTRY]
        reason = f"some JIT code of {{}} has no probe, so its calls are missing: {self.sites.registers.shortage}"
        self._missed_calls.add(
            Diagnostic(WarningCode.NO_DEBUG_REGISTER, reason), (site.body.method for site in entries)
        )
        if self._unarmed & self.sites.registers.armed:
            self.sites.distrust_running_calls()
        self._unarmed = {site.address for site in entries}

        if self._timed:
            covers = self._selection.tasks.covers  # the time of such a method does not end at its return
            current = [body for body in standing if standing[body] is not Standing.REPLACED and not covers(body.method)]
            odd = {body for body in current if not body.exits or body.exits.tail_calls or not body.exits.complete}
            self._short_of_exits = odd | {site.body for site in left_out if site.roles & Role.EXIT}
            self.partly_timed |= {body.method for body in self._short_of_exits}
            self.partly_timed |= short_of_task_sites(left_out, standing)

    def _require_a_way_to_fire(self) -> None:
        names, jit = list_names(self._catalog.methods), self._target.jit
        if any(body.in_file for body in self.bodies) or self.sites.registers.armed:
            return
        if not self.sites.registers.reserve(1):
            raise Error(f"{names} needs a debug register, and {self.sites.registers.shortage}.")
        if not (jit and jit.source):
            why = " ".join(each.text for each in self._target.diagnostics)
            why = why or "The runtime does not tell what it has compiled."
            raise Error(f"cannot find any code of {names}. {why[0].upper()}{why[1:]}")

    def _note_early_calls(self) -> None:
        """Notes the methods that may have run before arming. In a program that we started, all calls count."""
        with self.sites.lock:
            early = (body.method for body in self.bodies if not body.in_file or self._may_have_run(body.method, ()))
            self._missed_calls.add(_EARLY, early)

    def _note_gap(self, method: ProbedMethod) -> None:
        self._missed_calls.add(_GAP, [method])
        self.sites.distrust_running_calls()

    def _note_miscounted_hits(self) -> None:
        if self.sites.may_have_doubled():
            with self.sites.lock:
                self._missed_calls.add(_DOUBLED, (body.method for body in self.bodies if not body.in_file))
        if skipped := self.sites.take_skipped_hits():
            reason = f"the kernel was busy with other BPF work and skipped {skipped:,} hits, which may be calls of {{}}"
            with self.sites.lock:
                on_breakpoints = (body.method for body in self.bodies if not body.in_file)
                self._missed_calls.add(Diagnostic(WarningCode.HITS_SKIPPED, reason, count=skipped), on_breakpoints)

    def _note_missed_code(self, until: float) -> None:
        """After the run, notes the bodies that were never armed. Code compiled after `until` is no loss."""
        jit = self._target.jit
        for method, body in self._catalog.bodies():
            known = body.address in self._tracked or body.address in self._unloaded
            unseen = not known and body.tier is not Tier.OSR
            existed = body.tier is Tier.READY_TO_RUN or (unseen and jit and jit.find(body.address, int(until * 1e9)))
            if unseen and (existed or not self._sees_all()):
                self._missed_calls.add(_GAP, [method])
        if self._target.ended and not self._sees_all():
            self._missed_calls.add(_ENDED, self._catalog.methods)

    def _sees_all(self) -> bool:
        """Whether the JIT tells of each new body at once."""
        watched = bool(self._watch.uprobes) and not self._watch.overflowed
        return watched and all(method.assembly for method in self._catalog.methods)
