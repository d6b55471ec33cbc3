"""All of each thread's time: samples while it is on a processor, and measured waits while it is not."""

from __future__ import annotations

from dotnet_bpf.collect import sampled
from dotnet_bpf.collect.base import Request
from dotnet_bpf.collect.offcpu.collector import OffCpu, defines
from dotnet_bpf.kernel.bpf.program import ProgramType
from dotnet_bpf.targets.tracker import Targets
from dotnet_bpf.unwind.unwinder import walker_text


def create(request: Request, targets: Targets) -> Wall:
    return Wall(request, targets)


def source_text(request: Request) -> str:
    return walker_text("programs/wall.c", request.storage_size, defines(request, preemption=True))


class Wall(OffCpu):
    def __init__(self, request: Request, targets: Targets) -> None:
        self._clock = request._replace(event="cpu-clock")
        sampled.check_request(self._clock)
        super().__init__(request, targets, "programs/wall.c", sampled.clock_period_ns(self._clock))

    def arm(self) -> None:
        self._walker.link("steps", "walk_sample", ProgramType.PERF_EVENT)
        on_sample = self._walker.program.function("on_sample", ProgramType.PERF_EVENT)
        super().arm()
        sampled.start_sampling(self._clock, on_sample, self._attached)
