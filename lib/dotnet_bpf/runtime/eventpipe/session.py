"""An EventPipe session in a running process."""

from __future__ import annotations

import contextlib
import logging
import select
import socket
import threading
import time
from collections.abc import Callable, Container, Sequence

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.nettrace.reader import NetTraceReader, TraceEvent
from dotnet_bpf.model.sync import Sync
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.eventpipe import ipc, relay
from dotnet_bpf.runtime.eventpipe.ipc import Provider, Unreachable
from dotnet_bpf.runtime.eventpipe.relay_client import RELAY

__all__ = ["FULL_RUNDOWN", "NO_EVENT", "Provider", "Session", "Unreachable"]

FULL_RUNDOWN = 0x80020139
NO_EVENT = (0xFFFF,)  # as a provider's `only_ids`: its source is on, and the runtime drops each event
ANSWER_SECONDS = 5.0  # of silence, after which a runtime counts as not answering
FLUSH_SECONDS = 0.1  # how long the runtime holds events back

_MIN_BACKLOG_MB = 256
_CHUNK_BYTES = 1 << 18
_POLL_SECONDS = 0.05
_ENDLESS = 60  # times the timeout: a stream that still flows then will never end


_log = logging.getLogger(__name__)


class UnknownRequest(Unreachable):
    """The runtime is too old for what was asked."""


class Session:
    """One EventPipe session. Events reach `on_event` on a thread of its own. It never outlives this process.

    `rundown` holds the keywords of the rundown that comes at the end; before .NET 9, any but 0 gives all of it.
    `stacks=False` is honoured from .NET 9 on. `wanted` holds the (provider, id) pairs to hand on.
    With `on_bytes` in place of `on_event`, the stream is handed on unparsed, for a `NetTraceReader` later.
    `EventSessions.session` makes one, and gives it the checks that come before its start and its end.
    """

    def __init__(
        self,
        process: Process,
        providers: Sequence[Provider],
        on_event: Callable[[TraceEvent], None] | None = None,
        *,
        on_bytes: Callable[[bytes], object] | None = None,
        wanted: Container[tuple[str, int]] | None = None,
        buffer_mb: int = 64,
        rundown: int = 0,
        stacks: bool = True,
        precondition: Callable[[], None] = lambda: None,
        is_stuck: Callable[[], object] = lambda: False,
    ) -> None:
        self._precondition = precondition
        self._is_stuck = is_stuck
        self.error: Exception | None = None  # what cut the reading short
        self._process = process
        self._on_event = on_event
        self._reader = NetTraceReader(self._deliver, wanted)
        self._consume = on_bytes or self._reader.feed
        self._max_backlog = max(buffer_mb, _MIN_BACKLOG_MB) << 20
        self._requests = [ipc.collect_request(providers, buffer_mb, bool(rundown))]
        if any(provider.only_ids for provider in providers):
            self._requests = [ipc.filtered_request(providers, buffer_mb, rundown, stacks)]
        elif not stacks or rundown not in (0, FULL_RUNDOWN):
            self._requests.insert(0, ipc.selective_request(providers, buffer_mb, rundown, stacks))
        self._stream: socket.socket | None = None
        self._thread = threading.Thread(target=self._read, name="eventpipe", daemon=True)
        self._asked_ns = 0
        self._clock_shift: int | None = None
        self._idle_since: float | None = None
        self._stop_asked: float | None = None
        self._latest_ns = 0
        self._providers = providers

    @property
    def lost(self) -> int:
        """How many events the runtime dropped because its buffer was full."""
        return self._reader.lost

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    @property
    def has_started(self) -> bool:
        return self._thread.ident is not None

    @property
    def complete(self) -> bool:
        """Whether the stream was parsed to its proper end."""
        return self._reader.finished

    def start(self, timeout: float = ANSWER_SECONDS) -> None:
        """Returns once the runtime records events. Raises `Unreachable` if it cannot, or must not, be asked."""
        self._precondition()
        for request in self._requests:
            refusal = self._ask(request, timeout)
            if refusal is None:
                _log.info("process %d: opened an EventPipe session for %s", self._process.pid, self._providers)
                self._thread.start()
                return
            if refusal != ipc.UNKNOWN_COMMAND:
                break
        raise (UnknownRequest if refusal == ipc.UNKNOWN_COMMAND else Unreachable)(
            f"process {self._process.pid} refused an event session (error {refusal:#x}). "
            "It needs .NET Core 3.1 or later, and takes at most 64 sessions at once."
        )

    def catch_up(self, sync: Sync, flush_seconds: float = 1.5 * FLUSH_SECONDS) -> bool:
        """Waits until the events up to that moment have been handed on. False if its timeout ran out first."""
        if self._stop_asked or not self._process.alive:
            self.request_stop()
            self._wait_for_end(ANSWER_SECONDS, sync)
            return not self.running
        flushed_ns = sync.until_ns + int(flush_seconds * 1e9)
        if self.running:
            self._thread.join(max(0, flush_seconds - sync.elapsed))
        while self.running and self._latest_ns < flushed_ns and (self._idle_since is None or self._has_input()):
            if not sync.remaining:
                return False
            self._thread.join(0.005)
        return True

    def request_stop(self) -> None:
        """Asks for the session's end, and does not wait. A silent runtime still gets the request when it wakes."""
        if self._stream is not None and not self._stop_asked:
            self._shut_down(socket.SHUT_WR)

    def stop(self, timeout: float = ANSWER_SECONDS) -> None:
        """Ends the session, and returns once its last event is handed on, or after `timeout` seconds of silence."""
        self.request_stop()
        self._wait_for_end(timeout, Sync.now())

    def abort(self) -> None:
        """Ends the session, and drops its last events."""
        self._shut_down(socket.SHUT_RDWR)

    def _shut_down(self, how: int) -> None:
        """A request to stop would wedge a stuck runtime's server, so then the relay only hangs up."""
        was_asked, self._stop_asked = self._stop_asked, self._stop_asked or time.monotonic()
        if self._stream is not None:
            with contextlib.suppress(OSError):
                if not was_asked and self.running and self._is_stuck():
                    self._stream.send(relay.HANG_UP)
                self._stream.shutdown(how)

    def _wait_for_end(self, timeout: float, sync: Sync) -> None:
        asked = self._stop_asked or 0
        while self.running and sync.remaining:
            self._thread.join(_POLL_SECONDS)
            idle_since = self._idle_since
            silence = time.monotonic() - max(asked, idle_since) if idle_since else 0
            silent = silence > (2 * _POLL_SECONDS if self._process.stopped else timeout) and not self._has_input()
            if silent or time.monotonic() - asked > _ENDLESS * timeout:
                self.abort()

    def __enter__(self) -> Session:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _ask(self, request: bytes, timeout: float) -> int | None:
        """The runtime's error code, or None if the session has begun."""
        self._asked_ns = time.monotonic_ns()
        order = relay.ORDER.pack(self._max_backlog, ipc.stop_request_header()) + request
        stream, relays_end = socket.socketpair()
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(stream)
            with relays_end, contextlib.closing(ipc.connect(self._process)) as connection:
                RELAY.send(order, [connection.stream.fileno(), connection.address, relays_end.fileno()])
            self._stream = stream
            *_, failed = ipc.HEADER.unpack(self._answer(stream, ipc.HEADER.size, timeout))
            value = int.from_bytes(self._answer(stream, 4 if failed else 8, timeout), "little")
            if failed:
                return value
            on_failure.pop_all()
        return None

    def _answer(self, stream: socket.socket, size: int, timeout: float) -> bytes:
        answer = b""
        for _ in range(size + int(timeout / _POLL_SECONDS)):  # no clock, which would run on while we are stopped
            if len(answer) == size:
                break
            if self._has_input(_POLL_SECONDS):
                if not (piece := _receive(stream, size - len(answer))):
                    break
                answer += piece
            elif self._process.stopped:
                raise Unreachable(f"process {self._process.pid} is stopped. Let it continue, with `kill -CONT`.")
        if len(answer) < size:
            raise Unreachable(f"process {self._process.pid} does not answer its diagnostics socket. Is it frozen?")
        return answer

    def _has_input(self, seconds: float = 0) -> bool:
        poller = select.poll()
        with contextlib.suppress(ValueError):  # it was closed
            if self._stream is not None:
                poller.register(self._stream, select.POLLIN)
        return bool(poller.poll(seconds * 1000))

    def _read(self) -> None:
        assert self._stream is not None
        with self._stream as stream:
            try:
                while True:
                    self._idle_since = time.monotonic()
                    data = _receive(stream, _CHUNK_BYTES)
                    self._idle_since = None
                    if not data:
                        break
                    self._consume(data)
            except (Error, OSError) as error:
                self.error = error

    def _deliver(self, event: TraceEvent) -> None:
        if self._clock_shift is None:
            if self._reader.start_ns is None:
                raise FormatError("the event stream has no header")
            # A target in another time namespace has another CLOCK_MONOTONIC.
            same_clock = self._asked_ns <= self._reader.start_ns <= time.monotonic_ns()
            self._clock_shift = 0 if same_clock else self._asked_ns - self._reader.start_ns
        self._latest_ns = event.time_ns + self._clock_shift
        if self._on_event:
            self._on_event(event._replace(time_ns=self._latest_ns) if self._clock_shift else event)


def _receive(stream: socket.socket, size: int) -> bytes:
    try:
        return stream.recv(size)
    except OSError:
        return b""
