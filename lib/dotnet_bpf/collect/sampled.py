"""Events that the kernel samples: the CPU clock, hardware counters, page faults and context switches."""

from __future__ import annotations

import contextlib
import errno
import os

from dotnet_bpf.collect.base import Request
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.program import ProgramType
from dotnet_bpf.kernel.perf_event import EventAttributes, EventFlag, EventType, online_cpus, open_event, run_on_event
from dotnet_bpf.model import RawProfile, Recording, Unit
from dotnet_bpf.targets.tracker import Targets
from dotnet_bpf.unwind.counts import StackCounts, full_table_warnings
from dotnet_bpf.unwind.unwinder import Walker, walker_text

_CLOCK = "cpu-clock"
_PERF_EVENTS = {
    _CLOCK: (EventType.SOFTWARE, 0),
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


def create(request: Request, targets: Targets) -> Sampled:
    check_request(request)
    return Sampled(request, targets)


def source_text(request: Request) -> str:
    return walker_text("programs/sample.c", request.storage_size, defines(request))


def defines(request: Request) -> dict[str, int]:
    return {"KERNEL_FRAMES": request.kernel_frames, "BY_THREAD": request.threads}


def check(name: str) -> None:
    check_request(Request(name))


def check_request(request: Request) -> None:
    """Fails before the compiler has been waited for."""
    os.close(_open(request, online_cpus()[0]))


def clock_period_ns(request: Request) -> int:
    return max(request.period or 10**9 // request.frequency, _SHORTEST_CLOCK_PERIOD_NS)


def start_sampling(request: Request, function: int, attached: contextlib.ExitStack) -> None:
    """One event a processor costs the same for any number of threads. The program drops other processes' samples."""
    for cpu in online_cpus():
        event = _open(request, cpu)
        attached.callback(os.close, event)
        run_on_event(event, function)


class Sampled:
    def __init__(self, request: Request, targets: Targets) -> None:
        self._request = request
        self._walker = Walker(targets, "programs/sample.c", request.storage_size, defines(request))
        self._counts = StackCounts(self._walker)
        self._attached = contextlib.ExitStack()
        self._running = False

    def arm(self) -> None:
        self._walker.link("steps", "walk_sample", ProgramType.PERF_EVENT)
        function = self._walker.program.function("on_sample", ProgramType.PERF_EVENT)
        self._walker.wait_ready()
        start_sampling(self._request, function, self._attached)
        self._running = True

    def descriptors(self) -> list[int]:
        return self._walker.descriptors()

    def poll(self) -> None:
        self._walker.poll()

    def disarm(self) -> None:
        self._attached.close()
        self._running = False

    def drain(self) -> RawProfile:
        stacks = {stack: weight for (_, stack), weight in self._counts.drain(running=self._running).items()}
        period_ns = clock_period_ns(self._request) if self._request.event == _CLOCK else 0
        warnings = full_table_warnings(stacks, self._request.storage_size)
        return RawProfile(Recording(self._request.event, Unit.SAMPLES, period_ns=period_ns, warnings=warnings), stacks)

    def close(self) -> None:
        self._walker.close()


def event_attributes(request: Request) -> EventAttributes:
    kind, config = _PERF_EVENTS[request.event]
    flags = EventFlag.DISABLED if request.period else EventFlag.DISABLED | EventFlag.FREQUENCY
    return EventAttributes(type=kind, config=config, sample_period=request.period or request.frequency, flags=flags)


def _open(request: Request, cpu: int) -> int:
    try:
        return open_event(event_attributes(request), cpu=cpu)
    except OSError as error:
        raise Error(_explain(request, error)) from None


def _explain(request: Request, error: OSError) -> str:
    if error.errno in _MISSING:
        return (
            f"this machine has no hardware counter for {request.event}; virtual machines often have none. "
            f"Use -e {_CLOCK}, which works everywhere."
        )
    if error.errno == errno.EINVAL and not request.period:
        with (
            contextlib.suppress(OSError),
            open("/proc/sys/kernel/perf_event_max_sample_rate", encoding="ascii") as file,
        ):
            if request.frequency > (limit := int(file.read())):
                return f"{request.frequency} Hz is more than the kernel allows. Give -F {limit} or less."
    return f"cannot open the event {request.event}: {error.strerror}."
