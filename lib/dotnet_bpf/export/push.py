"""Sending profiles to a Pyroscope server, from a thread, so that the server can never hold up the sampling."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

from dotnet_bpf.export.pyroscope import Server, Upload
from dotnet_bpf.model import Diagnostic, Profile, WarningCode

MAX_QUEUED_PROFILES = 64
MAX_QUEUED_BYTES = 16 << 20
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 30.0
CLOSING_SECONDS = 5.0


class Pusher:
    """Keeps the newest profiles while the server is away. `warn` is told when a failure begins or changes."""

    def __init__(self, server: Server, warn: Callable[[Diagnostic], None]) -> None:
        self._server = server
        self._warn = warn
        self._queue: deque[Upload] = deque()
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="push", daemon=True)
        self.offered = self.delivered = 0

    def push(self, profile: Profile) -> None:
        upload = self._server.prepare(profile)
        with self._changed:
            self.offered += 1
            self._queue.append(upload)
            self._trim()
            self._changed.notify()
        if self.offered == 1:
            self._thread.start()

    def close(self) -> None:
        """Gives what is queued one more try, for a few seconds at most."""
        with self._changed:
            self._closing.set()
            self._changed.notify()
        if self.offered:
            self._thread.join(CLOSING_SECONDS)

    def _trim(self) -> None:
        while len(self._queue) > MAX_QUEUED_PROFILES or (
            len(self._queue) > 1 and sum(len(upload.body) for upload in self._queue) > MAX_QUEUED_BYTES
        ):
            self._queue.popleft()

    def _next(self) -> Upload | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing.is_set())
            return self._queue.popleft() if self._queue else None

    def _run(self) -> None:
        delay, last_cause = FIRST_RETRY_SECONDS, ""
        while upload := self._next():
            failure = self._server.send(upload)
            if failure is None:
                self.delivered += 1
                delay, last_cause = FIRST_RETRY_SECONDS, ""
                continue
            if failure.cause != last_cause:
                self._warn(
                    Diagnostic(WarningCode.PUSH_FAILED, f"cannot push to {self._server.address}: {failure.cause}")
                )
                last_cause = failure.cause
            if failure.retry and not self._closing.is_set():
                with self._changed:
                    self._queue.appendleft(upload)
                    self._trim()
                self._closing.wait(delay)
                delay = min(2 * delay, LAST_RETRY_SECONDS)
