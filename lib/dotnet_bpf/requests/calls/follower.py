"""Follows a target's calls: it asks the kernel for what their drivers need, and makes calls of the records."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection, Container

from dotnet_bpf.abi import requests as abi
from dotnet_bpf.abi.layout import U64
from dotnet_bpf.abi.requests import CallRecord, RecordKind, RequestCounter
from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Diagnostic, Diagnostics, WarningCode
from dotnet_bpf.model.routes import Route
from dotnet_bpf.requests.calls.call import Call
from dotnet_bpf.requests.calls.decoder import CallDecoder
from dotnet_bpf.requests.calls.exchanges import Exchanges
from dotnet_bpf.requests.calls.hooks import CallHooks, Extra
from dotnet_bpf.requests.calls.http_events import HttpEvents
from dotnet_bpf.requests.calls.ledger import Ledger
from dotnet_bpf.requests.calls.sites import OwnFrames, Site, Sites
from dotnet_bpf.requests.calls.texts import Texts
from dotnet_bpf.requests.calls.windows import Windows
from dotnet_bpf.requests.program import RequestsProgram
from dotnet_bpf.runtime.libraries.drivers import http_client
from dotnet_bpf.runtime.libraries.drivers.driver import CONNECT
from dotnet_bpf.runtime.libraries.drivers.http_client import HTTP_CLIENT
from dotnet_bpf.runtime.libraries.drivers.sql_client import SQL_CLIENT

_MAX_LINGER_SECONDS = 1.0
_ENDS = (RecordKind.CLOSE, RecordKind.UNFOLLOWED)
_TEXTS = (RecordKind.TEXT, RecordKind.STATEMENT)


class CallFollower:
    """A duty cycle switches it from its own thread. The records are read on the report's."""

    def __init__(
        self,
        program: RequestsProgram,
        texts: Texts,
        own_frames: OwnFrames,
        route_of: Callable[[int], Route],
        extras: Collection[Extra],
    ) -> None:
        self.ledger, self.windows = Ledger(), Windows()
        self.decoder = CallDecoder(texts, route_of, program.clock_offset_ns)
        self.sites = Sites(program, own_frames)
        self.exchanges = Exchanges(self.ledger.add)
        self._events = HttpEvents(self.ledger.add)
        self._program = program
        self._allowed = extras
        self._hooks = CallHooks(program)
        self._kernels = program.loaded.map("exchanges", U64, abi.EXCHANGE)
        self._diagnostics = Diagnostics()
        self._once = Diagnostics()

    def arm(self) -> None:
        """Raises Error."""
        self._hooks.attach()
        self.look_for_drivers()
        with contextlib.suppress(FormatError):
            clr = self._program.clr
            uses = clr.gc.between_collections(lambda: http_client.protocols_in_use(clr))
            self._want(Extra.HTTP2, uses.http2)
            self._want(Extra.TLS_STATUSES, uses.http1_over_tls)
        self.switch_on()

    def look_for_drivers(self) -> None:
        self._want(Extra.HTTP_FAILURES, bool(self._program.clr.module(HTTP_CLIENT.assembly)))
        self._want(Extra.SQL_CLIENT, bool(self._program.clr.module(SQL_CLIENT.assembly)))

    def disarm(self) -> None:
        self._hooks.detach()

    def hits(self) -> int:
        return self._program.count(RequestCounter.CALL_HITS)

    def switch_on(self) -> None:
        self._hooks.switch_on()
        self.windows.open()

    def choose_no_more(self) -> float:
        """Gives the seconds in which the requests that have begun so far should end."""
        self.windows.choose_no_more()
        longest_ns = self.ledger.longest_ns
        return (
            min(_MAX_LINGER_SECONDS, 2 * longest_ns / 1e9)
            if longest_ns or not self.ledger.awaits_requests
            else _MAX_LINGER_SECONDS
        )

    def switch_off(self) -> None:
        self.windows.close()
        self._hooks.switch_off()

    def rest(self) -> None:
        self._hooks.rest(has_open_calls=any(not it.is_ignored for it in self.read_exchanges().values()))

    def resume(self) -> None:
        self._hooks.resume()

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self._hooks.diagnostics, *self._diagnostics]

    def take_diagnostics(self) -> list[Diagnostic]:
        return [*self.diagnostics, *self._once.take()]

    def read_exchanges(self) -> dict[int, abi.Exchange]:
        """Call it before the records are read, so that each has its record among them."""
        return dict(self._kernels.items())

    def add(self, record: CallRecord, text: bytes) -> None:
        if record.kind in _ENDS:
            self.exchanges.end(record)
        elif record.kind in _TEXTS:
            self.decoder.note_text(record, text)
        elif (site := self.sites.at(record.stack)).is_shared and record.socket:
            self._leave_alone(record, site)
        else:
            self._add_call(record, self.decoder.call(record, text, site), site)

    def settle(
        self, exchanges: dict[int, abi.Exchange], reading: Container[int], now_ns: int, *, is_last: bool
    ) -> None:
        """Ends all that is over, for a report."""
        self.exchanges.settle(exchanges, reading, now_ns, is_last=is_last)
        self._events.settle()
        self.ledger.tally(now_ns, for_report=True, is_last=is_last)

    def tally(self) -> None:
        if self.windows.closed_ns:
            self._events.abandon(self.windows.closed_ns)
        self.ledger.tally(time.monotonic_ns())

    def _add_call(self, record: CallRecord, call: Call, site: Site) -> None:
        if not record.socket:
            self._events.add(record, call)
        elif (
            self.exchanges.begin(record, call, is_cut=site.is_cut)
            and call.shape.kind == "http"
            and call.shape.text != CONNECT
        ):
            self._events.note_sent(call)
            if Extra.TLS_STATUSES not in self._hooks.extras and " https://" in call.shape.text:
                self._want_late(
                    Extra.TLS_STATUSES, "the first calls over HTTPS have no status, so none counts as failed"
                )

    def _leave_alone(self, record: CallRecord, site: Site) -> None:
        """Exchanges mean nothing on a socket that calls share."""
        self.exchanges.end(record)
        if self._kernels.get(record.socket):
            self._kernels[record.socket] = abi.Exchange(is_ignored=True)
        if site.driver is HTTP_CLIENT:
            self._want_late(Extra.HTTP2, "the first calls over HTTP/2 are left out, since none was expected")
        elif site.driver:
            message = f"the calls that {site.driver.library} multiplexes are left out, since they share a socket"
            self._diagnostics.add(Diagnostic(WarningCode.OUTGOING_MISSED, message))

    def _want(self, extra: Extra, is_of_use: bool) -> None:
        if is_of_use and extra in self._allowed:
            self._hooks.want(extra)

    def _want_late(self, extra: Extra, loss: str) -> None:
        if extra not in self._hooks.extras and extra in self._allowed:
            self._hooks.want(extra)
            self._once.add(Diagnostic(WarningCode.OUTGOING_MISSED, loss))
