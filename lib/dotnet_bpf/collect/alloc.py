"""Managed allocations by stack and type. The runtime reports about one for each 100 KB, so these are estimates."""

from __future__ import annotations

import math
from collections.abc import Callable

from dotnet_bpf.collect.base import Request
from dotnet_bpf.collect.runtime_events import RuntimeEvents
from dotnet_bpf.collect.runtime_events_tally import VERBOSE, Tally
from dotnet_bpf.formats.activity_events import Activity, Keyword, read_allocation_sample, read_allocation_tick
from dotnet_bpf.formats.nettrace import Event
from dotnet_bpf.formats.type_name import readable_type
from dotnet_bpf.kernel.targets import Targets
from dotnet_bpf.model import Unit
from dotnet_bpf.runtime.detect import Runtime

_FIRST_WITH_SAMPLING = 10
_MEAN_SAMPLE_DISTANCE = 100 * 1024  # bytes


def create(request: Request, targets: Targets) -> RuntimeEvents:
    return RuntimeEvents(request, targets, Allocations)


class Allocations(Tally):
    unit = Unit.BYTES
    events = (Activity.ALLOCATION_TICK, Activity.ALLOCATION_SAMPLED)
    estimated = True
    level = VERBOSE

    def __init__(self, add: Callable[[Event, float, str], None], runtime: Runtime) -> None:
        super().__init__(add, runtime)
        # Random samples cannot fall into step with a loop, as the ticks at even distances can.
        self.keywords = Keyword.ALLOCATION_SAMPLING if runtime.major >= _FIRST_WITH_SAMPLING else Keyword.GC

    def take(self, event: Event) -> None:
        if event.id == Activity.ALLOCATION_TICK:
            name, since_last_tick = read_allocation_tick(event.payload)
            self.add(event, since_last_tick, readable_type(name))
        else:
            name, size = read_allocation_sample(event.payload)
            chance = -math.expm1(-max(size, 1) / _MEAN_SAMPLE_DISTANCE)  # that any of its bytes is sampled
            self.add(event, size / chance, readable_type(name))
