"""The table of events."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import NamedTuple

from dotnet_bpf.errors import UsageError


class Event(NamedTuple):
    name: str
    module: str  # it has `create`, and `source_text(request)` if it runs BPF, and `check(name)` if it may be missing
    description: str
    takes: tuple[str, ...] = ()  # the fields of a Request that only some events read
    aliases: tuple[str, ...] = ()

    def load(self) -> ModuleType:
        return importlib.import_module(f"dotnet_bpf.collect.{self.module}")


_RATE = ("frequency", "period")
_BLOCKING = ("min_block_us", "include_idle")

EVENTS = (
    Event("cpu-clock", "sampled", "time on a processor", _RATE, ("cpu",)),
    Event("cycles", "sampled", "processor cycles", _RATE, ("cpu-cycles",)),
    Event("instructions", "sampled", "instructions retired", _RATE, ("instr",)),
    Event("cache-misses", "sampled", "last-level cache misses", _RATE, ("cachemiss",)),
    Event("cache-references", "sampled", "last-level cache accesses", _RATE, ("cacherefs",)),
    Event("branches", "sampled", "branch instructions", _RATE, ("branch-instructions",)),
    Event("branch-misses", "sampled", "mispredicted branches", _RATE, ("branchmiss",)),
    Event("page-faults", "sampled", "page faults", _RATE),
    Event("context-switches", "sampled", "switches away from a thread", _RATE),
    Event("offcpu", "offcpu.collector", "time blocked, in microseconds", _BLOCKING),
    Event("wall", "wall", "time running or blocked, in microseconds", ("frequency", *_BLOCKING)),
    Event("malloc", "malloc.collector", "native allocations, in bytes", ("unfreed", "max_rate")),
    Event("alloc", "runtime_events.alloc", "managed allocations by type, in bytes"),
    Event("exception", "runtime_events.exception", "exceptions thrown, by type"),
    Event("lock", "runtime_events.lock", "time waited for locks, in microseconds"),
    Event("gc", "runtime_events.gc", "garbage collection pauses, in microseconds"),
)


def find_event(name: str) -> Event:
    for event in EVENTS:
        if name in (event.name, *event.aliases):
            return event
    raise UsageError(f"there is no event {name!r}. Choose from {', '.join(event.name for event in EVENTS)}.")
