"""A service's requests and calls at a bounded cost: all of a calm one's, and a busy one's on a duty cycle."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from dotnet_bpf.pacing import Pace
from dotnet_bpf.requests.calls.sites import OwnFrames
from dotnet_bpf.requests.results import RequestsReport
from dotnet_bpf.requests.service import ServiceOptions, ServiceTracer
from dotnet_bpf.run.duty_cycle import DutyCycle, OnTime
from dotnet_bpf.run.session import TraceSession
from dotnet_bpf.run.throttle import Clock
from dotnet_bpf.targets.target import Target

# New code is armed as it is compiled, so a poll only checks up on that.
_POLL_SECONDS, _FREE_POLL_SECONDS = 0.25, 0.03
_CALLS_A_REQUEST = 8  # that cost as much as timing it does, with its session
_FREE_READING_SECONDS = 0.1


class Sampling(NamedTuple):
    """What requests and calls may cost. The shares are of our own time."""

    own_frames: OwnFrames
    max_rate: int  # of requests
    poll_share: float
    reading_share: float  # calls are left out while reading them takes more
    least_rest: float = 0  # the seconds for which a busy service is left alone
    slower_than_ns: int = 0
    is_allowed: Callable[[], bool] = lambda: True  # just now


class SampledRequests:
    """A service on a duty cycle. A throttle would leave on the hosting layer's timing of every request."""

    def __init__(self, target: Target, session: TraceSession, sampling: Sampling) -> None:
        options = ServiceOptions(sampling.own_frames, slower_than_ns=sampling.slower_than_ns, is_sampled=True)
        self.service = ServiceTracer(target, session, options)
        self.armed_ns = 0
        self._clock = Clock()
        self._duty_cycle = DutyCycle(self, sampling.max_rate, self._clock, sampling.least_rest)
        self._latest: RequestsReport | None = None
        self._is_stopped = False
        self._polls = Pace(_POLL_SECONDS, sampling.poll_share, _FREE_POLL_SECONDS)
        self._readings = Pace(0, sampling.reading_share, _FREE_READING_SECONDS)
        self._switching = threading.Lock()  # for the calls
        self._calls_time = OnTime(self._clock)
        self._is_cycle_on = self._can_afford_calls = True

    @property
    def failure(self) -> str:
        return self._duty_cycle.failure

    @property
    def is_on(self) -> bool:
        return self._duty_cycle.on_time.is_on

    @property
    def seconds_off(self) -> float:
        """For how long requests have not been followed, since it was armed."""
        return self._duty_cycle.on_time.seconds_off

    def arm(self) -> None:
        self.service.arm()
        self._calls_time = OnTime(self._clock)
        self._duty_cycle.start()
        self.armed_ns = time.monotonic_ns()

    def poll(self) -> None:
        self._duty_cycle.check()
        if self.is_on and not self._is_stopped:
            self._polls.run(self.service.poll)

    def catch_up(self) -> None:
        """Reads the kernel's records."""
        with self._readings.working():
            self.service.catch_up()
        if self._can_afford_calls != self._readings.is_due:
            self._can_afford_calls = not self._can_afford_calls
            self._switch_calls()

    def disarm(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._calls_time.stop()
            self._duty_cycle.stop()
            self.service.disarm()

    def drain(self) -> RequestsReport | None:
        """All since the last call. If the probe was off all that time, the previous report again."""
        if share := self._duty_cycle.on_time.take_share():
            self._latest = self.service.drain(calls_share=self._calls_time.take_share())._replace(share=share)
        elif self._duty_cycle.failure:
            self._latest = None
        else:
            self.service.flush()
        return self._latest

    def close(self) -> None:
        self.disarm()
        if self.service.incoming:
            self.service.incoming.switch_off()
        self.service.close()

    def hits(self) -> int:
        incoming, calls = self.service.incoming, self.service.calls
        return (incoming.hits() if incoming else 0) + (calls.hits() // _CALLS_A_REQUEST if calls else 0)

    def switch_on(self) -> None:
        self._is_cycle_on = True
        self._switch_calls()
        if self.service.incoming:
            self.service.incoming.switch_on()

    def switch_off(self) -> None:
        if self.service.incoming:
            self.service.incoming.switch_off()
        self._is_cycle_on = False
        self._switch_calls()

    def is_drained(self) -> bool:
        return self.service.incoming is None or self.service.incoming.is_drained()

    def rest(self) -> None:
        if self.service.incoming:
            self.service.incoming.rest()
        if self.service.calls:
            self.service.calls.rest()

    def resume(self) -> None:
        if self.service.calls:
            self.service.calls.resume()
        if self.service.incoming:
            self.service.incoming.resume()

    def _switch_calls(self) -> None:
        """They stay on until the requests that were chosen have ended."""
        with self._switching:
            calls, is_wanted = self.service.calls, self._is_cycle_on and self._can_afford_calls
            if not calls or is_wanted == self._calls_time.is_on:
                return
            if is_wanted:
                calls.switch_on()
            elif self._clock.sleep(calls.choose_no_more()):
                calls.switch_off()
            self._calls_time.switch(is_on=is_wanted)
