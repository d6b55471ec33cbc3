"""HttpClient's events. They tell of the calls that share a socket, and of those that fail before they are sent."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable

from dotnet_bpf.abi.requests import CallRecord, RecordKind
from dotnet_bpf.requests.calls.call import Call

_MAX_PENDING, _MAX_SENT = 20_000, 1024
_FIRST_FAILURE = 400  # a call with no response has the status -1, which reads as more


class HttpEvents:
    """Pairs each start with its stop. Equal calls of one request that overlap may swap their times."""

    def __init__(self, on_call: Callable[[Call], None]) -> None:
        self._on_call = on_call
        self._pending: dict[bytes, list[Call]] = {}  # by URL
        self._count = 0
        self._unread_stops: list[tuple[int, bool]] = []  # the time of each, and whether it failed
        self._sent: deque[Call] = deque(maxlen=_MAX_SENT)

    def add(self, record: CallRecord, call: Call) -> None:
        if record.kind == RecordKind.HTTP_START:
            if self._count >= _MAX_PENDING:
                self.abandon(call.start_ns)
            self._pending.setdefault(call.url, []).append(call)
            self._count += 1
            self._on_call(call)
        elif record.kind == RecordKind.HTTP_STOP:
            self._stop(call, failed=record.status >= _FIRST_FAILURE)
        elif not (self._match(call) or record.has_response):
            self._note_failure(call)

    def note_sent(self, call: Call) -> None:
        """A call that has a socket to itself is counted there."""
        self._sent.append(call)
        if self._count and (started := self._match(call, is_sent=True)):
            started.is_void = True

    def settle(self) -> None:
        """By now most calls have had their own stops. Each stop with no URL gets the last call before it."""
        stops, self._unread_stops = self._unread_stops, []
        for stop_ns, failed in stops:
            if call := max(self._begun_before(stop_ns), key=lambda it: it.start_ns, default=None):
                self._remove(call)
                call.end(0, failed=failed)

    def abandon(self, before_ns: int) -> None:
        """Gives up on calls whose stop will not be seen."""
        for call in self._begun_before(before_ns):
            self._remove(call)
            call.end(0)

    def _begun_before(self, time_ns: int) -> list[Call]:
        return [each for calls in self._pending.values() for each in calls if each.start_ns < time_ns]

    def _stop(self, stop: Call, *, failed: bool) -> None:
        if not stop.url:
            if len(self._unread_stops) < _MAX_PENDING:
                self._unread_stops.append((stop.start_ns, failed))
        elif started := self._match(stop):
            self._remove(started)
            if started.subject != stop.subject or not stop.subject:
                self._postpone_unread_stop(started.start_ns, stop.start_ns)
            if not started.url:
                started.shape = stop.shape._replace(method=started.shape.method)
                started.until_headers = stop.until_headers
            started.end(stop.start_ns, failed=failed)

    def _postpone_unread_stop(self, after_ns: int, until_ns: int) -> None:
        """The call that was just ended may have been that stop's. Then the one that is left began later than it."""
        if self._unread_stops and self._unread_stops[-1][0] > after_ns:
            at = next(at for at, (stop_ns, _) in enumerate(self._unread_stops) if stop_ns > after_ns)
            self._unread_stops.append((until_ns, self._unread_stops.pop(at)[1]))

    def _match(self, later: Call, *, is_sent: bool = False) -> Call | None:
        if later.url:
            calls: Iterable[Call] = [*self._pending.get(later.url, ()), *self._pending.get(b"", ())]
        else:
            calls = [each for calls in self._pending.values() for each in calls]
        if is_sent:
            calls = [it for it in calls if not it.is_void and (_is_same(it, later) or not later.request_id)]
        return max(calls, key=lambda each: _likeness(each, later), default=None)

    def _remove(self, call: Call) -> None:
        self._pending[call.url].remove(call)
        self._count -= 1
        if not self._pending[call.url]:
            del self._pending[call.url]

    def _note_failure(self, failure: Call) -> None:
        unanswered = (it for it in self._sent if it.url == failure.url and (it.failed or not it.end_ns))
        if sent := max((it for it in unanswered if _is_same(it, failure)), key=lambda it: it.start_ns, default=None):
            self._sent.remove(sent)
            sent.failed = True
        else:
            failure.end(0, failed=True)
            self._on_call(failure)


def _is_same(call: Call, later: Call) -> bool:
    """A request may be known by one id at a call's start, and by the other later."""
    is_comparable = call.request_id and later.request_id and type(call.request_id) is type(later.request_id)
    return call.request_id == later.request_id or not is_comparable


def _likeness(call: Call, later: Call) -> tuple[bool, ...]:
    """The GC may move the subject. Of equals, the oldest is taken."""
    is_same = _is_same(call, later)
    return is_same, call.subject == later.subject, call.url == later.url, call.request_id == later.request_id
