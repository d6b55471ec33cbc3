"""Measuring the period of a method that is called more often than a trap can be taken.

During a burst such a method runs at the pace of its traps. So between bursts, its first two instructions get a
breakpoint each for a moment. From the first to the second is one trap, and on to the next call a trap and a period.
"""

from __future__ import annotations

import random
import threading
import time
from collections import defaultdict
from collections.abc import Hashable

from dotnet_bpf.abi.layout import U32, U64
from dotnet_bpf.abi.probe import GAP_SETTINGS, THREAD_GAPS, GapSettings, Role
from dotnet_bpf.arch import instructions
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.probe.attach.bodies import TrackedBody
from dotnet_bpf.probe.attach.sites import Sites
from dotnet_bpf.probe.estimates.periods import Loop, Unseen
from dotnet_bpf.process.live import Process

OVERHEAD = 1.35  # a measurement holds a thread back for about a third as long as a burst

_MEASURING_SECONDS = 0.003
_LONGEST_WAIT_SECONDS = 0.04
_HOT_HITS = 50  # in one burst. With fewer, the traps take too little of it to matter


class PacedSites:
    """A probe's sites as the throttle sees them. Each pause holds a measurement."""

    def __init__(self, sites: Sites, program: Program, process: Process) -> None:
        program.link_tail_call("gap_steps", "measure_gap")
        self._sites = sites
        self._process = process
        self._settings = program.map("gap_settings", U32, GAP_SETTINGS)
        self._gaps = program.map("thread_gaps", U64, THREAD_GAPS)
        self._lock = threading.Lock()  # for the loops
        self._loops: dict[Hashable, Loop] = defaultdict(Loop)
        self._hot: list[TrackedBody] = []
        self._hits: dict[int, int] = {}
        self._bursts = self._paused_at_ns = self._weight = 0
        self._threads: set[int] = set()  # those that were found in any loop
        self._cpu_ns: dict[int, int] = {}

    def hits(self) -> int:
        return self._sites.hits()

    def set_weight(self, weight: int) -> None:
        self._weight = weight or self._weight
        self._sites.set_weight(weight)

    def pause(self) -> None:
        sites = self._sites
        with sites.lock:
            sites.registers.set_paused(True)
            hits, before = sites.registers.hits_by_address(), self._hits
            steady = (site for site in sites.in_registers() if site.roles & Role.ENTRY and not sites.take_turns)
            hot = [site.body for site in steady if hits.get(site.address, 0) - before.get(site.address, 0) >= _HOT_HITS]
        with self._lock:
            self._hot = hot
            self._restart_pause()
        sites.pause()
        if hot:
            self._bursts += 1
            # The burst has held threads back in their loops. They get time to return to their own rhythm.
            time.sleep(random.uniform(0.5, 1) * min(_LONGEST_WAIT_SECONDS, self._weight * _MEASURING_SECONDS))
            self._measure(hot[self._bursts % len(hot)])
        with sites.lock:
            self._hits = sites.registers.hits_by_address()

    def resume(self) -> None:
        self._sites.resume()
        with self._lock:
            self._book_pause()
            self._hot = []

    def take_unseen(self) -> dict[Hashable, Unseen]:
        """By each body's `family`, for the time since the last call."""
        with self._lock:
            self._book_pause()
            loops, self._loops = self._loops, defaultdict(Loop)
        return {family: unseen for family, loop in loops.items() if (unseen := loop.unseen())}

    def _measure(self, body: TrackedBody) -> None:
        first = instructions.flow_at(self._process.read(body.address, instructions.LONGEST_INSTRUCTION), body.address)
        if first is None or not first.falls_through or first.calls or first.target is not None:
            return
        with self._lock:
            self._book_pause()
        with self._sites.lock:
            if not self._sites.registers.lend([body.address, first.end]):
                return
        self._settings[0] = GapSettings(body.address, first.end, time.monotonic_ns())
        time.sleep(_MEASURING_SECONDS)
        self._settings[0] = GapSettings()
        with self._sites.lock:
            self._sites.registers.set_paused(True)
        gaps = dict(self._gaps.items())
        self._gaps.delete_all(gaps)
        by_thread = {thread & 0xFFFFFFFF: each for thread, each in gaps.items()}
        with self._lock:
            self._loops[body.family].add_measurement(by_thread)
            self._threads = {*self._cpu_ns, *by_thread}
            self._restart_pause()

    def _restart_pause(self) -> None:
        threads = self._threads if self._hot else ()
        self._paused_at_ns = time.monotonic_ns()
        self._cpu_ns = {thread: spent for thread in threads if (spent := self._cpu_time_ns(thread))}

    def _book_pause(self) -> None:
        since_ns, before = self._paused_at_ns, self._cpu_ns
        self._restart_pause()
        spent = {thread: self._cpu_ns[thread] - before[thread] for thread in before.keys() & self._cpu_ns.keys()}
        for family in {body.family for body in self._hot} if spent else ():
            self._loops[family].add_pause(self._paused_at_ns - since_ns, spent)

    def _cpu_time_ns(self, thread: int) -> int:
        """0 if it has ended."""
        try:
            with open(f"/proc/{self._process.pid}/task/{thread}/schedstat", "rb") as file:
                return int(file.read().split()[0])
        except (OSError, IndexError):
            return 0
