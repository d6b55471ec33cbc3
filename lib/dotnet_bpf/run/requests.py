"""A run of dotnet-requests."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.live import Process
from dotnet_bpf.requests.calls.follower import CallFollower
from dotnet_bpf.requests.results import RequestsReport
from dotnet_bpf.requests.running import RunningRequests
from dotnet_bpf.requests.service import ServiceOptions, ServiceTracer
from dotnet_bpf.run.duty_cycle import DutyCycle
from dotnet_bpf.run.session import Source, TraceSession
from dotnet_bpf.run.throttle import Clock, Throttle
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.target import Target
from dotnet_bpf.unwind.unwinder import StackOptions

HITS_A_CALL = 4  # a call's walk costs about as much as that many hits of a plain probe

_STACKS = StackOptions(storage_size=8192, kernel_frames=False, by_route=True, every_stack_counts=True)
_READ_SECONDS = 0.15


class RequestOptions(NamedTuple):
    service: ServiceOptions
    max_rate: int
    names: SymbolOptions


@contextlib.contextmanager
def open_requests(process: Process, options: RequestOptions) -> Iterator[RequestsRun]:
    """Opens a run on a process, which it closes at the end."""
    names = options.names._replace(lines=True, native_lines=False, prefetch=False)
    with process, TraceSession(names, _STACKS) as session:
        yield RequestsRun(session.attach(process), session, options)


class _SwitchableCalls:
    """The calls, for a duty cycle. They stay on until the requests that were chosen have ended."""

    def __init__(self, calls: CallFollower, clock: Clock) -> None:
        self.hits, self.switch_on = calls.hits, calls.switch_on
        self._calls, self._clock = calls, clock

    def switch_off(self) -> None:
        if self._clock.sleep(self._calls.choose_no_more()):
            self._calls.switch_off()

    def is_drained(self) -> bool:
        return True

    def rest(self) -> None:
        """The hooks on the sockets stay."""

    def resume(self) -> None:
        """They have stayed."""


class RequestsRun(Source[RequestsReport]):
    """The source of reports on one target's requests, calls and pools."""

    wakes_for_stacks = False  # a thread of the unwinder's does

    def __init__(self, target: Target, session: TraceSession, options: RequestOptions) -> None:
        self.target = target
        self.session = session
        self.service = ServiceTracer(target, session, options.service)
        self._max_rate = options.max_rate
        self._running = RunningRequests(target.process, self.service.clr)
        self._throttle: Throttle | None = None
        self._duty_cycle: DutyCycle | None = None
        self._reads = Pace(_READ_SECONDS, share=1)
        self._is_stopped = False

    @property
    def finished(self) -> bool:
        return self.target.ended

    def arm(self) -> None:
        self.session.wait_ready()
        self._running.look(at_all=True)
        self.service.arm()
        if self.service.incoming:
            self._throttle = Throttle(self.service.incoming, self._max_rate)
            self._throttle.start()
        if self.service.calls and self._max_rate:
            clock, rate = Clock(), max(1, self._max_rate // HITS_A_CALL)
            self._duty_cycle = DutyCycle(_SwitchableCalls(self.service.calls, clock), rate, clock)
            self._duty_cycle.start()

    def poll(self) -> None:
        for worker in self._workers():
            worker.check()
        if not self._is_stopped:
            self.service.poll()

    def due_flush(self) -> Callable[[], None] | None:
        return self.service.flush if 2 * self.session.need_unwinder().stacks.announced > _STACKS.storage_size else None

    def background_task(self) -> Callable[[], None] | None:
        return (lambda: self._reads.run(self.service.catch_up)) if self._reads.is_due else None

    def disarm(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            for worker in self._workers():
                worker.stop()
            self.service.disarm()

    def drain(self) -> RequestsReport:
        running = self._running.take() if self.service.incoming and self.target.process.alive else None
        throttling = self._throttle.take_diagnostic() if self._throttle else None
        share = self._duty_cycle.on_time.take_share() if self._duty_cycle else 1
        report = self.service.drain(running.running if running else (), throttling, share)
        if share < 1:
            message = (
                f"above {self._max_rate // HITS_A_CALL:,} calls a second, they are followed only for some requests, "
                "so their counts are estimates (--max-rate 0 follows all, and slows the target)"
            )
            report.recording.diagnostics.append(Diagnostic(WarningCode.THROTTLED, message))
        if self._duty_cycle and self._duty_cycle.failure:
            message = f"calls are no longer followed: {self._duty_cycle.failure}"
            report.recording.diagnostics.append(Diagnostic(WarningCode.OUTGOING_MISSED, message))
        if failure := self.session.failure:
            report = report._replace(recording=report.recording.noting(failure), exact=False)
        return report

    def preview(self) -> RequestsReport:
        """The requests so far. They stay for the next report."""
        share = self._duty_cycle.on_time.share if self._duty_cycle else 1
        return self.service.preview(estimated=bool(self._throttle and self._throttle.engaged), calls_share=share)

    def _workers(self) -> list[Throttle | DutyCycle]:
        return [each for each in (self._throttle, self._duty_cycle) if each]
