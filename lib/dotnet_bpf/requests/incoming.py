"""The probe at the end of each of Kestrel's requests, whose hits bpf/programs/requests.c sums by route."""

from __future__ import annotations

import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from dotnet_bpf.abi.layout import U32
from dotnet_bpf.abi.requests import RecordKind, RequestCounter, RequestSwitch
from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.probe.prober import Prober
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.requests.native_probes import probe_of_events
from dotnet_bpf.requests.program import RequestsProgram
from dotnet_bpf.runtime.eventpipe.session import NO_EVENT, Provider, Session
from dotnet_bpf.runtime.libraries import kestrel
from dotnet_bpf.runtime.libraries.kestrel import HOSTING, HOSTING_SOURCE
from dotnet_bpf.symbols.pattern.matching import MethodPattern

_FIRST_WITH_EVENT_FILTER = 10
_REQUEST_STOP, _STOP_EVENT = f"{HOSTING}!{HOSTING_SOURCE}::RequestStop", 4
_TRAP_SECONDS = 0.01  # from the count of a request's end to its trap

_log = logging.getLogger(__name__)


class IncomingRequests(ABC):
    """The probe, and the handle on it of a throttle or a duty cycle."""

    _provider: Provider

    def __init__(self, program: RequestsProgram) -> None:
        self._program = program
        self._session: Session | None = None

    @property
    @abstractmethod
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings that hold now."""

    def arm(self) -> None:
        self._program.switch(RequestSwitch.WEIGHT, 1)
        self.switch_on()

    def switch_on(self) -> None:
        """A request that begins while this is on is counted whenever it ends. Any other costs the service nothing."""
        self._session = self._program.target.events.enable(self._provider)

    def switch_off(self) -> None:
        if self._session:
            self._session.stop(timeout=1.0)

    def is_drained(self) -> bool:
        """After `switch_off`: whether the probe can be paused with no bias against slow requests."""
        with contextlib.suppress(FormatError):  # the GC may be moving it
            return not kestrel.has_requests_timed_for_none(self._program.clr)
        return False

    def poll(self) -> None:  # noqa: B027
        """Does the pending work without waiting."""

    def disarm(self) -> None:
        self._program.switch(RequestSwitch.WEIGHT, 0)
        if self._session:
            self._session.request_stop()

    def close(self) -> None:  # noqa: B027
        """Unloads the programs of its own."""

    def set_weight(self, weight: int) -> None:
        self._program.switch(RequestSwitch.WEIGHT, weight)

    @abstractmethod
    def hits(self) -> int: ...

    @abstractmethod
    def pause(self) -> None: ...

    def rest(self) -> None:
        self.pause()

    @abstractmethod
    def resume(self) -> None: ...

    @abstractmethod
    def drain(self, end_epoch: Callable[[], None], throttling: Diagnostic | None) -> tuple[list[Diagnostic], bool]:
        """Ends the epoch. It gives the warnings, and whether there is evidence that no hit was missed."""


class _AtMethod(IncomingRequests):
    """A probe on the method that would write the event. It takes a debug register for each compiled version."""

    # While its source is on at all, hosting times each request and calls RequestStop. At this level it writes no event.
    _provider = Provider(HOSTING, keywords=0, level=1)

    def __init__(self, program: RequestsProgram) -> None:
        super().__init__(program)
        program.search_for_kestrel(4)
        request = ProbeRequest([MethodPattern(_REQUEST_STOP)], handler=program.loaded.code("on_request"))
        self._prober = Prober(request, program.target, program.unwinder)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self._prober.diagnostics

    def arm(self) -> None:
        self._prober.arm()
        super().arm()

    def poll(self) -> None:
        self._prober.poll()

    def disarm(self) -> None:
        super().disarm()
        self._prober.disarm()

    def close(self) -> None:
        self._prober.close()

    def hits(self) -> int:
        return self._prober.sites.hits()

    def set_weight(self, weight: int) -> None:
        super().set_weight(weight)
        self._prober.sites.set_weight(weight)

    def pause(self) -> None:
        self._prober.sites.pause()

    def rest(self) -> None:
        self._prober.rest()

    def resume(self) -> None:
        self._prober.sites.resume()

    def drain(self, end_epoch: Callable[[], None], throttling: Diagnostic | None) -> tuple[list[Diagnostic], bool]:
        end = self._prober.start_report()
        end_epoch()
        probed = self._prober.drain(end, throttling)
        return probed.recording.diagnostics, all(method.exact for method in probed.methods)


class _AtEvent(IncomingRequests):
    """A uprobe on the runtime's event writer, which then drops the event. Raises FormatError and OSError."""

    _provider = Provider(HOSTING, keywords=0, level=4, only_ids=NO_EVENT)

    def __init__(self, program: RequestsProgram) -> None:
        super().__init__(program)
        program.search_for_kestrel(12)
        program.loaded.map("request_step", U32, U32)[0] = program.loaded.function("on_request")
        program.want_event(HOSTING, _STOP_EVENT, RecordKind.REQUEST)
        self._probe = probe_of_events(program.target, program.loaded.function("on_hosting_event"))
        self._probe.attach()
        self._allowed: int | None = None  # by how many the service's count of ends may be ahead of the hits
        self._missed: int | None = None
        self._is_armed = False

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self._program.unwinder.diagnostics, *self._program.target.diagnostics]

    def arm(self) -> None:
        super().arm()
        self._is_armed = True
        self._begin_count()

    def poll(self) -> None:
        """The service's count goes with it when it exits."""
        if self._missed is None:
            self._count_missed()

    def disarm(self) -> None:
        self._count_missed()
        self._is_armed = False
        super().disarm()
        self._probe.detach()

    def hits(self) -> int:
        return self._program.count(RequestCounter.HOSTING_HITS)

    def pause(self) -> None:
        self._probe.detach()

    def resume(self) -> None:
        self._probe.attach()

    def drain(self, end_epoch: Callable[[], None], throttling: Diagnostic | None) -> tuple[list[Diagnostic], bool]:
        self._count_missed()
        missed = self._missed
        if self._is_armed and (missed or throttling):
            self._begin_count()
        end_epoch()
        if throttling or not missed:
            return [*filter(None, [throttling]), *self.diagnostics], missed == 0 and not throttling
        message = f"by the service's own count, {missed:,} more requests ended than were seen"
        return [Diagnostic(WarningCode.REQUESTS_UNREAD, message, count=missed), *self.diagnostics], False

    def _begin_count(self) -> None:
        hits, self._missed = self.hits(), None
        with contextlib.suppress(FormatError):
            self._allowed = kestrel.timed_requests_ended(self._program.clr) - hits

    def _count_missed(self) -> None:
        if self._is_armed and self._allowed is not None:
            with contextlib.suppress(FormatError):
                ahead = kestrel.timed_requests_ended(self._program.clr) - self._allowed
                if ahead > self.hits():
                    time.sleep(_TRAP_SECONDS)
                self._missed = max(0, ahead - self.hits())


def probe_requests(program: RequestsProgram, *, may_write_events: bool) -> IncomingRequests:
    """Only the probe at the method sees the requests that outlast its session, as a duty cycle needs."""
    runtime = program.target.runtime
    if may_write_events and runtime and runtime.major >= _FIRST_WITH_EVENT_FILTER:
        try:
            return _AtEvent(program)
        except (FormatError, OSError) as error:
            _log.info("the requests take a debug register: %s", error)
    return _AtMethod(program)
