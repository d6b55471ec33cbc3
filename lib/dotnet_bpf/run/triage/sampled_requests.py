"""A service's requests and calls at a bounded cost: all of a calm one's, and a busy one's on a duty cycle."""

from __future__ import annotations

from dotnet_bpf.pacing import Pace
from dotnet_bpf.requests.calls.sites import OwnFrames
from dotnet_bpf.requests.results import RequestsReport
from dotnet_bpf.requests.service import ServiceOptions, ServiceTracer
from dotnet_bpf.run.duty_cycle import DutyCycle
from dotnet_bpf.run.session import TraceSession
from dotnet_bpf.run.throttle import Clock
from dotnet_bpf.targets.target import Target

# New code is armed as it is compiled, so a poll only checks up on that.
_POLL_SECONDS, _POLL_SHARE, _FREE_POLL_SECONDS = 0.25, 0.002, 0.1
_CALLS_A_REQUEST = 8  # that cost as much as timing it does, with its session


class SampledRequests:
    """A service on a duty cycle. A throttle would leave on the hosting layer's timing of every request."""

    def __init__(self, target: Target, session: TraceSession, own_frames: OwnFrames, max_rate: int) -> None:
        self._service = ServiceTracer(target, session, ServiceOptions(own_frames, is_sampled=True))
        self.catch_up, self.flush = self._service.catch_up, self._service.flush
        self._clock = Clock()
        self._duty_cycle = DutyCycle(self, max_rate, self._clock)
        self._latest: RequestsReport | None = None
        self._is_stopped = False
        self._polls = Pace(_POLL_SECONDS, _POLL_SHARE, _FREE_POLL_SECONDS)

    @property
    def failure(self) -> str:
        return self._duty_cycle.failure

    def arm(self) -> None:
        self._service.arm()
        self._duty_cycle.start()

    def poll(self) -> None:
        self._duty_cycle.check()
        if self._duty_cycle.is_on and not self._is_stopped:
            self._polls.run(self._service.poll)

    def disarm(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._duty_cycle.stop()
            self._service.disarm()

    def drain(self) -> RequestsReport | None:
        """All since the last call. If the probe was off all that time, the previous report again."""
        if share := self._duty_cycle.take_share():
            self._latest = self._service.drain(calls_share=share)._replace(share=share)
        elif self._duty_cycle.failure:
            self._latest = None
        else:
            self.flush()
        return self._latest

    def close(self) -> None:
        self.disarm()
        if self._service.incoming:
            self._service.incoming.switch_off()

    def hits(self) -> int:
        incoming, calls = self._service.incoming, self._service.calls
        return (incoming.hits() if incoming else 0) + (calls.hits() // _CALLS_A_REQUEST if calls else 0)

    def switch_on(self) -> None:
        if self._service.calls:
            self._service.calls.switch_on()
        if self._service.incoming:
            self._service.incoming.switch_on()

    def switch_off(self) -> None:
        incoming, calls = self._service.incoming, self._service.calls
        if incoming:
            incoming.switch_off()
        if calls and self._clock.sleep(calls.choose_no_more()):
            calls.switch_off()

    def is_drained(self) -> bool:
        return self._service.incoming is None or self._service.incoming.is_drained()

    def rest(self) -> None:
        if self._service.incoming:
            self._service.incoming.rest()

    def resume(self) -> None:
        if self._service.incoming:
            self._service.incoming.resume()
