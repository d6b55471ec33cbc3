"""A probe's run. The command and the API both start it with `open_probe`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from dotnet_bpf.probe.prober import Prober
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.results import ProbeReport
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.own_memory import TRACING_MB, require_room_beside
from dotnet_bpf.run.throttle import Throttle
from dotnet_bpf.run.tracking import tracking
from dotnet_bpf.symbols.symbolizer import NameOptions
from dotnet_bpf.targets.tracker import Tracker
from dotnet_bpf.unwind.unwinder import StackOptions, Unwinder


@contextlib.contextmanager
def open_probe(request: ProbeRequest, process: Process, names: NameOptions) -> Iterator[ProbeRun]:
    """It takes the process over."""
    with process, tracking(names) as tracker:
        process.require_access()
        require_room_beside(process, TRACING_MB)
        target = tracker.add(process)
        stacks = StackOptions(request.storage_size, async_stacks=request.async_stacks)
        with contextlib.closing(Unwinder(tracker, stacks)) as unwinder:
            yield ProbeRun(Prober(request, target, unwinder), tracker, unwinder, request.max_rate)


class ProbeRun:
    """The run loop's source of a probe's reports."""

    def __init__(self, prober: Prober, tracker: Tracker, unwinder: Unwinder, max_rate: int) -> None:
        self.prober = prober
        self._tracker = tracker
        self._unwinder = unwinder
        self._throttle = Throttle(prober.sites, max_rate)

    @property
    def finished(self) -> bool:
        """A probe ends with its program, even if the process goes on to run another."""
        return self.prober.target.ended

    def arm(self) -> None:
        self._tracker.poll()
        self._unwinder.wait_ready()
        self.prober.arm()
        self._unwinder.poll()
        self._throttle.start()

    def descriptors(self) -> list[int]:
        return [*self._tracker.descriptors(), *self._unwinder.descriptors()]

    def poll(self) -> None:
        self._tracker.poll()
        self._unwinder.poll()
        self.prober.poll()

    def chore(self) -> None:
        return None

    def disarm(self) -> None:
        self._throttle.stop()
        self.prober.disarm()

    def drain(self) -> ProbeReport:
        cut, saturated = self.prober.start_report(), self._throttle.saturated
        return self.prober.drain(cut, self._throttle.take_diagnostic(with_saturation=False), saturated=saturated)

    def glimpse(self) -> ProbeReport:
        return self.prober.glimpse(throttled=self._throttle.engaged)
