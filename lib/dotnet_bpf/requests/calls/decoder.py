"""From the kernel's record of a send or an event to a `Call`."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable

from dotnet_bpf.abi.requests import MAX_BATCH_TEXTS, CallRecord, RecordKind
from dotnet_bpf.model.routes import UNKNOWN_ROUTE, Route
from dotnet_bpf.process.sockets import host_name
from dotnet_bpf.requests.calls.call import Call, Outside, Shape
from dotnet_bpf.requests.calls.sites import Site
from dotnet_bpf.requests.calls.texts import UNREAD, Texts
from dotnet_bpf.runtime.coreclr.objects import decode_string
from dotnet_bpf.runtime.libraries.drivers import RECIPES
from dotnet_bpf.runtime.libraries.drivers.driver import CONNECT, Driver

TCP = "tcp"
_LEAST_WAIT_NS = 500_000  # taking a connection that is ready takes less


class CallDecoder:
    def __init__(self, texts: Texts, route_of: Callable[[int], Route], clock_offset_ns: int) -> None:
        self.has_spans: bool | None = None  # whether the requests have Activities; None until one has been seen
        self._texts = texts
        self._route_of = route_of
        self._clock_offset_ns = clock_offset_ns
        self._earlier: dict[int, list[str]] = {}  # by thread, the texts that came ahead of its send

    def note_text(self, record: CallRecord, text: bytes) -> None:
        if record.kind == RecordKind.STATEMENT:
            self._earlier.pop(record.thread, None)
        self._earlier.setdefault(record.thread, []).append(decode_string(text, record.text_length))

    def call(self, record: CallRecord, text: bytes, site: Site) -> Call:
        earlier = self._earlier.pop(record.thread, []) if record.kind == RecordKind.SEND else []
        driver, recipe = RECIPES.get(record.recipe, (site.driver, None))
        if site.is_cut and (driver is not site.driver or not site.has_text):  # it may be the text of another call
            driver, recipe, text = site.driver, None, b""
        label = site.label or (CONNECT if record.kind == RecordKind.CONNECT else "")
        if label and earlier and record.batch_size == 0:  # a statement's event comes before its connection is mended
            self._earlier[record.thread] = earlier
        kind, peer, shown = TCP, _peer(record.peer, record.is_ipv6, record.peer_port), label
        if driver and (label or driver.dialect or recipe or site.has_text or not record.socket):
            kind = driver.kind
            if not label:
                shown, host = self._text(driver, record, text, earlier)
                shown, peer = shown or UNREAD, host or peer
        call = Call(Shape(kind, peer, shown, site.callers[:1]), site.callers, record.time_ns, Outside.UNKNOWN)
        call.subject, call.url = record.subject, text if kind == "http" and not label else b""
        call.until_headers = not record.socket and not (recipe and recipe.reads_body(record.detail))
        if not site.is_cut:
            self._attribute(call, record, site)
        if record.wait_recipe and record.wait and RECIPES[record.wait_recipe][0] is driver:
            self._note_wait(call, record)
        return call

    def _text(self, driver: Driver, record: CallRecord, text: bytes, earlier: list[str]) -> tuple[str, str]:
        if not driver.dialect:
            return self._texts.url(record.verb, text, record.text_length) if text else ("", "")
        if text:
            return self._texts.statement(driver.dialect, text, record.text_length), ""
        return self._texts.statements(driver.dialect, earlier, has_more=record.batch_size > MAX_BATCH_TEXTS), ""

    def _attribute(self, call: Call, record: CallRecord, site: Site) -> None:
        if record.route:
            route = self._route_of(record.route)
            call.owner = Outside.UNKNOWN if route == UNKNOWN_ROUTE else route
            call.request_id = (record.request_started_ns, record.request_port) if record.request_started_ns else 0
        elif record.span:
            call.request_id = record.span
        elif site.is_served or (site.label and not site.callers):  # a driver may connect or cancel in a task of its own
            return
        elif site.is_background or self.has_spans:
            call.owner = Outside.NO_REQUEST

    def _note_wait(self, call: Call, record: CallRecord) -> None:
        recipe = RECIPES[record.wait_recipe][1]
        ahead_ns = time.time_ns() - time.monotonic_ns() if recipe.is_wall_clock else self._clock_offset_ns
        since_ns = recipe.wait_start(record.wait, record.wait_detail) - ahead_ns
        if since_ns > 0 and call.start_ns - since_ns >= _LEAST_WAIT_NS:
            call.waited_since_ns = since_ns


@functools.lru_cache(1024)
def _peer(address: bytes, is_ipv6: int, port: int) -> str:
    return f"{host_name(address if is_ipv6 else address[:4])}:{port}" if port else ""
