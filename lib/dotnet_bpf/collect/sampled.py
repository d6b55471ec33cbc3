"""Events that the kernel samples: the CPU clock, hardware counters, page faults and context switches."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterable

from dotnet_bpf.abi.layout import U32, U64
from dotnet_bpf.collect.collector import Collector, Context, Flush
from dotnet_bpf.collect.events import CPU_CLOCK, SampledEvent
from dotnet_bpf.collect.shortfall import Shortfall
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.perf_event import (
    EventAttributes,
    EventFlag,
    EventType,
    attach_function,
    online_cpus,
    open_event,
    set_enabled,
)
from dotnet_bpf.model import Recording, Sample, Unit
from dotnet_bpf.pacing import Pace
from dotnet_bpf.unwind.counts import StackCounts

_PERF_EVENTS = {
    CPU_CLOCK: (EventType.SOFTWARE, 0),
    "page-faults": (EventType.SOFTWARE, 2),
    "context-switches": (EventType.SOFTWARE, 3),
    "cycles": (EventType.HARDWARE, 0),
    "instructions": (EventType.HARDWARE, 1),
    "cache-references": (EventType.HARDWARE, 2),
    "cache-misses": (EventType.HARDWARE, 3),
    "branches": (EventType.HARDWARE, 4),
    "branch-misses": (EventType.HARDWARE, 5),
}
_SHORTEST_CLOCK_PERIOD_NS = 10_000  # the kernel rounds a shorter one up to this
_MISSING = (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP)


class SampledCollector(Collector):
    unit = Unit.SAMPLES

    def __init__(self, event: SampledEvent, context: Context, *, checks_shortfall: bool = True) -> None:
        self._event = event
        unwinder = context.need_unwinder()
        program = unwinder.load(event.programs()[0])
        program.link_tail_call("steps", "walk_sample")
        self._on_sample = program.function("on_sample")
        self._counts = StackCounts(unwinder, program)
        self._events: list[int] = []
        self._tracker = context.tracker
        self._shortfall = Shortfall(self.period_ns) if self.period_ns and checks_shortfall else None
        self._slow_walks_ns, self._slow_walks_reported_ns = program.map("slow_walks_ns", U32, U64), 0
        self._clock_readings, self._armed = Pace(), False

    @property
    def period_ns(self) -> int:
        """The CPU time that a sample stands for, or 0 if it counts something else."""
        if self._event.name != CPU_CLOCK:
            return 0
        return max(self._event.period or 10**9 // self._event.frequency, _SHORTEST_CLOCK_PERIOD_NS)

    def prepare(self) -> None:
        """One perf event a CPU costs the same for any number of threads. The program drops other processes' samples."""
        for cpu in online_cpus():
            self._events.append(_open(self._event, cpu))
            attach_function(self._events[-1], self._on_sample)

    def start(self, time_ns: int) -> None:
        for event in self._events:
            set_enabled(event, True)
        self._armed = True
        self._read_clocks()

    def poll(self) -> None:
        self._clock_readings.run(self._read_clocks)  # a process may be gone before the next report

    def stop(self, time_ns: int) -> None:
        self._read_clocks()
        self._armed = False
        for event in self._events:
            set_enabled(event, False)

    def detach(self) -> None:
        while self._events:
            os.close(self._events.pop())

    def flush(self) -> Iterable[int]:
        self._read_clocks()
        if self._shortfall:
            self._shortfall.flush()
        return ()

    def take_samples(self, flush: Flush) -> list[Sample]:
        samples = [Sample(self._event.name, *counted[1:]) for counted in self._counts.take()]
        if self._shortfall:
            self._shortfall.add_samples(sum(sample.weight for sample in samples))
        return samples

    def take_recording(self) -> Recording:
        before, self._slow_walks_reported_ns = self._slow_walks_reported_ns, self._slow_walks_ns[0]
        found = self._shortfall.take_diagnostics(self._slow_walks_reported_ns - before) if self._shortfall else []
        return Recording(self._event.name, self.unit, period_ns=self.period_ns, diagnostics=found)

    def _read_clocks(self) -> None:
        if self._shortfall and self._armed:
            self._shortfall.read_clocks(target.pid for target in self._tracker.running)


def check_sampling(event: SampledEvent) -> None:
    os.close(_open(event, online_cpus()[0]))


def event_attributes(event: SampledEvent) -> EventAttributes:
    kind, config = _PERF_EVENTS[event.name]
    flags = EventFlag.DISABLED if event.period else EventFlag.DISABLED | EventFlag.FREQUENCY
    return EventAttributes(type=kind, config=config, sample_period=event.period or event.frequency, flags=flags)


def _open(event: SampledEvent, cpu: int) -> int:
    try:
        return open_event(event_attributes(event), cpu=cpu)
    except OSError as error:
        raise Error(_explain(event, error)) from None


def _explain(event: SampledEvent, error: OSError) -> str:
    if error.errno in _MISSING:
        return (
            f"this machine has no hardware counter for {event.name}; virtual machines often have none. "
            f"Use -e {CPU_CLOCK}, which works everywhere."
        )
    if error.errno == errno.EINVAL and not event.period:
        with (
            contextlib.suppress(OSError),
            open("/proc/sys/kernel/perf_event_max_sample_rate", encoding="ascii") as file,
        ):
            if event.frequency > (limit := int(file.read())):
                return f"{event.frequency} Hz is more than the kernel allows. Give -F {limit} or less."
    return f"cannot open the event {event.name}: {error.strerror}."
