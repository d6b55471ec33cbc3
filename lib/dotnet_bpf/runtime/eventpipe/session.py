"""An EventPipe session in a running process."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Container, Sequence

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.nettrace.reader import Event, NetTraceReader
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.eventpipe import ipc, relay
from dotnet_bpf.runtime.eventpipe.ipc import Provider, Unreachable

__all__ = ["FULL_RUNDOWN", "Provider", "Session", "Unreachable", "start_keeper"]

FULL_RUNDOWN = 0x80020139
ANSWER_SECONDS = 5.0  # of silence, after which a runtime counts as not answering
FLUSH_SECONDS = 0.1  # how long the runtime holds events back

_MIN_BACKLOG_MB = 256
_CHUNK_BYTES = 1 << 18
_POLL_SECONDS = 0.05
_ENDLESS = 60  # times the patience: a stream that still flows then will never end


class Session:
    """Events reach `on_event` on a thread of the session's own. The session never outlives this process.

    `rundown` holds the keywords of the rundown that comes at the end; before .NET 9, any but 0 gives all of it.
    `stacks=False` is honoured from .NET 9 on. `wanted` holds the (provider, id) pairs to hand on.
    With `on_bytes` in place of `on_event`, the stream is handed on unparsed, for a `NetTraceReader` later.
    """

    def __init__(
        self,
        process: Process,
        providers: Sequence[Provider],
        on_event: Callable[[Event], None] | None = None,
        *,
        on_bytes: Callable[[bytes], object] | None = None,
        wanted: Container[tuple[str, int]] | None = None,
        buffer_mb: int = 64,
        rundown: int = 0,
        stacks: bool = True,
    ) -> None:
        self.error: Exception | None = None  # what cut the reading short
        self._process = process
        self._on_event = on_event
        self._reader = NetTraceReader(self._deliver, wanted)
        self._consume = on_bytes or self._reader.feed
        self._max_backlog = max(buffer_mb, _MIN_BACKLOG_MB) << 20
        self._requests = [ipc.collect_request(providers, buffer_mb, bool(rundown))]
        if not stacks or rundown not in (0, FULL_RUNDOWN):
            self._requests.insert(0, ipc.selective_request(providers, buffer_mb, rundown, stacks))
        self._stream: socket.socket | None = None
        self._thread = threading.Thread(target=self._read, name="eventpipe", daemon=True)
        self._asked_ns = 0
        self._clock_shift: int | None = None
        self._idle_since: float | None = None

    @property
    def lost(self) -> int:
        """How many events the runtime dropped because its buffer was full."""
        return self._reader.lost

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    @property
    def complete(self) -> bool:
        """Whether the stream was parsed to its proper end."""
        return self._reader.finished

    def start(self, patience: float = ANSWER_SECONDS) -> None:
        """Returns once the runtime records events. Raises `Unreachable` if it has no socket or does not answer."""
        for request in self._requests:
            refusal = self._ask(request, patience)
            if refusal is None:
                self._thread.start()
                return
            if refusal != ipc.UNKNOWN_COMMAND:
                break
        raise Unreachable(
            f"process {self._process.pid} refused an event session (error {refusal:#x}). "
            "It needs .NET Core 3.1 or later, and takes at most 64 sessions at once."
        )

    def catch_up(self, seconds: float = 1.5 * FLUSH_SECONDS) -> None:
        """Gives the runtime time to send what has happened so far, and waits until that is handed on."""
        self._thread.join(seconds if self._process.alive else ANSWER_SECONDS)
        deadline = time.monotonic() + ANSWER_SECONDS
        while self.running and time.monotonic() < deadline and (self._idle_since is None or self._has_input()):
            self._thread.join(0.005)

    def stop(self, patience: float = ANSWER_SECONDS) -> None:
        """Ends the session, and returns once its last event is handed on, or after `patience` seconds of silence.

        A runtime that is silent now still gets the request when it wakes.
        """
        stream, asked = self._stream, time.monotonic()
        if stream is None:
            return
        with contextlib.suppress(OSError):
            stream.shutdown(socket.SHUT_WR)
        while self.running:
            self._thread.join(_POLL_SECONDS)
            idle_since = self._idle_since
            silence = time.monotonic() - max(asked, idle_since) if idle_since else 0
            silent = silence > (2 * _POLL_SECONDS if self._process.stopped else patience) and not self._has_input()
            if silent or time.monotonic() - asked > _ENDLESS * patience:
                self.abort()

    def abort(self) -> None:
        """Ends the session without waiting for its last events."""
        if self._stream is not None:
            with contextlib.suppress(OSError):
                self._stream.shutdown(socket.SHUT_RDWR)
            if self.running and threading.current_thread() is not self._thread:
                self._thread.join()

    def __enter__(self) -> Session:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _ask(self, request: bytes, patience: float) -> int | None:
        """The runtime's error code, or None if the session has begun."""
        self._asked_ns = time.monotonic_ns()
        order = relay.ORDER.pack(self._max_backlog, ipc.stop_request_header()) + request
        stream, keepers_end = socket.socketpair()
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(stream)
            with keepers_end, contextlib.closing(ipc.connect(self._process)) as connection:
                _KEEPER.send(order, [connection.stream.fileno(), connection.address, keepers_end.fileno()])
            self._stream = relay
            *_, failed = ipc.HEADER.unpack(self._answer(stream, ipc.HEADER.size, patience))
            value = int.from_bytes(self._answer(stream, 4 if failed else 8, patience), "little")
            if failed:
                return value
            on_failure.pop_all()
        return None

    def _answer(self, stream: socket.socket, size: int, patience: float) -> bytes:
        answer = b""
        for _ in range(size + int(patience / _POLL_SECONDS)):  # no clock, which would run on while we are stopped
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

    def _deliver(self, event: Event) -> None:
        if self._clock_shift is None:
            if self._reader.start_ns is None:
                raise FormatError("the event stream has no header")
            # A target in another time namespace has another CLOCK_MONOTONIC.
            same_clock = self._asked_ns <= self._reader.start_ns <= time.monotonic_ns()
            self._clock_shift = 0 if same_clock else self._asked_ns - self._reader.start_ns
        if self._on_event:
            self._on_event(event._replace(time_ns=event.time_ns + self._clock_shift) if self._clock_shift else event)


def _receive(stream: socket.socket, size: int) -> bytes:
    try:
        return stream.recv(size)
    except OSError:
        return b""


class _Keeper:
    """Our line to the one process of relay.py."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def control(self) -> socket.socket:
        with self._lock:
            if self._running and self._running[0].poll() is not None:
                self._running[1].close()
                self._running = None
            if self._running is None:
                ours, its = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with its:
                    command = [sys.executable, "-I", "-S", os.path.abspath(relay.__file__)]
                    quiet = subprocess.DEVNULL
                    child = subprocess.Popen(
                        command, stdin=its.fileno(), stdout=quiet, stderr=quiet, cwd="/", start_new_session=True
                    )
                self._running = child, ours
            return self._running[1]

    def send(self, order: bytes, descriptors: list[int]) -> None:
        try:
            socket.send_fds(self.control(), [order], descriptors)
        except OSError as error:
            raise Unreachable(f"cannot start the process that holds event sessions: {error.strerror}.") from None


_KEEPER = _Keeper()


def start_keeper() -> None:
    """Saves the first session some 20 ms, which matters if the target is about to start and may be brief."""
    with contextlib.suppress(OSError):
        _KEEPER.control()
