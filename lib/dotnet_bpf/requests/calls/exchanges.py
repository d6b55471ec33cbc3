"""The calls on each socket. One lasts from its first send to the last receive before the next call's."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass

from dotnet_bpf.abi.requests import CallRecord, Exchange, RecordKind
from dotnet_bpf.requests.calls.call import Call, Outside
from dotnet_bpf.requests.calls.decoder import TCP
from dotnet_bpf.requests.calls.texts import UNREAD
from dotnet_bpf.runtime.libraries.drivers.driver import CANCEL, CONNECT, GOODBYE

_QUIET_NS = 10**9  # after which an answer is taken to be whole
_FIRST_FINAL_STATUS, _FIRST_FAILURE = 200, 400


@dataclass(slots=True)
class _Socket:
    call: Call  # the latest
    exchange_ns: int  # when the kernel's latest exchange on it began
    descriptor: int
    wait: int  # the kernel's value for the last wait that ended on it
    is_listed: bool = True  # HttpClient connects in a task of its own, so only the first call tells for whom
    answers: int = 0  # that the call has had before its latest exchange

    @property
    def expects_answer(self) -> bool:
        kind, _, text, _ = self.call.shape
        if text == CONNECT:  # after those of TCP and of the server's hello, TLS 1.3 ends with a message of the client's
            return kind != "http" or self.answers < 2
        return kind != TCP and text != CANCEL


class Exchanges:
    """`on_call` gets each call once its shape and its request are known. It is ended later, in place."""

    def __init__(self, on_call: Callable[[Call], None]) -> None:
        self._on_call = on_call
        self._sockets: dict[int, _Socket] = {}

    def latest_calls(self) -> dict[int, Call]:
        """By descriptor."""
        return {each.descriptor: each.call for each in self._sockets.values()}

    def begin(self, record: CallRecord, call: Call, *, is_cut: bool) -> bool:
        """False if the send only goes on with the call before it. A stack that `is_cut` may lack the driver."""
        known = self._sockets.get(record.socket)
        if known and known.call.shape.kind != TCP == call.shape.kind and is_cut:
            text = CONNECT if known.call.shape.text == CONNECT else UNREAD
            call.shape = known.call.shape._replace(text=text, method=call.shape.method)
        if known and call.shape.text == UNREAD and known.call.shape.text != CONNECT:
            call.shape = call.shape._replace(peer=known.call.shape.peer)  # which may be a host's name
        if known and known.wait == record.wait:  # the waiter's frame may outlast several calls
            call.waited_since_ns = 0
        if known and known.exchange_ns == record.earlier_start_ns and _goes_on(known.call, record, call):
            known.exchange_ns, known.descriptor = record.time_ns, record.descriptor
            known.answers += record.earlier_received_ns != 0
            known.call.end_ns = record.time_ns if known.call.shape.text == CONNECT else record.earlier_received_ns
            return False
        if known and not known.is_listed and record.kind == RecordKind.SEND:
            _adopt(known.call, call)
            known.is_listed = True
            self._on_call(known.call)
        self.end(record)
        is_listed = call.shape.kind != "http" or call.shape.text != CONNECT
        wait = record.wait or (known.wait if known else 0)
        self._sockets[record.socket] = _Socket(call, record.time_ns, record.descriptor, wait, is_listed)
        if is_listed and call.shape.text != GOODBYE:
            self._on_call(call)
        return True

    def end(self, record: CallRecord) -> None:
        """Ends the call that was on the record's socket."""
        if not (known := self._sockets.pop(record.socket, None)):
            return
        call, is_closed = known.call, record.kind == RecordKind.CLOSE
        if not call.is_over and known.exchange_ns == record.earlier_start_ns:
            received_ns, before_lull_ns = record.earlier_received_ns, record.earlier_before_lull_ns
            _note_answer(call, received_ns, before_lull_ns, record.status, is_closed=is_closed)
            if is_closed and not received_ns and known.expects_answer:
                call.end(record.time_ns, failed=True)
        call.is_over = True
        self._list(known)

    def look(self, exchanges: Mapping[int, Exchange]) -> None:
        """Gives each call the end that it has if no more comes."""
        for known, exchange in self._current(exchanges):
            _note_answer(known.call, exchange.received_ns, exchange.before_lull_ns, exchange.status, is_closed=False)

    def settle(self, exchanges: Mapping[int, Exchange], reading: Container[int], now_ns: int, *, is_last: bool) -> None:
        """For a report, ends the calls that have been answered. `reading` has the descriptors that await more."""
        self.look(exchanges)
        for known, exchange in self._current(exchanges):
            call = known.call
            if is_last or now_ns - call.start_ns > _QUIET_NS:
                self._list(known)
            if not exchange.received_ns:
                call.is_over = not (known.expects_answer or call.is_of_running_request)
            elif known.descriptor in reading:
                continue
            elif call.request and not call.is_of_running_request:
                call.is_over = True
            elif is_last and call.is_of_running_request:  # more may be on its way
                call.end(0)
            elif not call.request:
                call.is_over = is_last or now_ns - exchange.received_ns > _QUIET_NS
        for socket in [socket for socket in self._sockets if socket not in exchanges]:
            if self._sockets[socket].exchange_ns < now_ns:  # the record of its end was lost
                known = self._sockets.pop(socket)
                known.call.is_over = True
                self._list(known)

    def _current(self, exchanges: Mapping[int, Exchange]) -> Iterator[tuple[_Socket, Exchange]]:
        for socket, exchange in exchanges.items():
            known = self._sockets.get(socket)
            if known and known.exchange_ns == exchange.start_ns and not known.call.is_over:
                yield known, exchange

    def _list(self, known: _Socket) -> None:
        if not known.is_listed:
            known.is_listed = True
            if not known.call.callers:
                known.call.owner, known.call.request_id = Outside.UNKNOWN, 0
            self._on_call(known.call)


def _goes_on(call: Call, record: CallRecord, later: Call) -> bool:
    if call.is_over or record.kind == RecordKind.CONNECT:
        return False
    if CONNECT in (call.shape.text, later.shape.text):
        return call.shape.text == later.shape.text
    if call.shape.kind == TCP or later.shape.text == GOODBYE:
        return not record.earlier_received_ns and call.shape == later.shape and call.request_id == later.request_id != 0
    # No driver sends a second call before the first is answered. An interim status asks for the body.
    return not record.earlier_received_ns or 0 < record.status < _FIRST_FINAL_STATUS


def _adopt(connect: Call, first: Call) -> None:
    """A connection may be made for one request and be taken by a later one."""
    connect.shape = first.shape._replace(text=CONNECT)
    connect.callers = first.callers
    started_ns = first.request_id[0] if isinstance(first.request_id, tuple) else 0
    if started_ns <= connect.start_ns:
        connect.owner, connect.request_id = first.owner, first.request_id
    else:
        connect.owner, connect.request_id = Outside.UNKNOWN, 0
    if first.waited_since_ns:
        connect.waited_since_ns, first.waited_since_ns = first.waited_since_ns, 0


def _note_answer(call: Call, received_ns: int, before_lull_ns: int, status: int, *, is_closed: bool) -> None:
    """What arrives long after a response, when its caller has moved on, is the server's goodbye."""
    is_goodbye = 0 < call.request.end_ns < received_ns if call.request else is_closed
    call.end_ns = (before_lull_ns if is_goodbye and before_lull_ns else received_ns) or call.end_ns
    call.failed |= status >= _FIRST_FAILURE
