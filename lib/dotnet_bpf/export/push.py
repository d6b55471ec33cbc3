"""Sending profiles to a Pyroscope server, from a thread, so that the server can never hold up the sampling."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from dotnet_bpf.export.pyroscope import Failure, Retry, Server, Upload
from dotnet_bpf.model import Diagnostic, Profile, WarningCode
from dotnet_bpf.model.units import quantity

MAX_QUEUED_PROFILES = 4096
MAX_QUEUED_BYTES = 16 << 20
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 30.0
RATE_LIMIT_SECONDS = 0.5  # in which the server's default allowance fills up again
RATE_LIMIT_TRIES = 5
CLOSING_SECONDS, MAX_CLOSING_SECONDS = 5.0, 30.0  # without a delivery, and in all


class _Queued(NamedTuple):
    upload: Upload
    rate_limited: int = 0  # times so far


class Pusher:
    """A queue that keeps the newest profiles while the server is away. `warn` is told when a failure begins."""

    def __init__(self, server: Server, warn: Callable[[Diagnostic], None]) -> None:
        self._server = server
        self._warn = warn
        self._queue: deque[_Queued] = deque()
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="push", daemon=True)
        self._told_of_trimming: set[str] = set()  # by service
        self._failing: dict[str, int | str] = {}  # by service, or by "" for the whole server: the status or the cause
        self.offered = self.delivered = 0

    def push(self, profile: Profile) -> None:
        uploads = self._server.prepare(profile)
        self._tell_of_trimming(uploads, profile)
        with self._changed:
            if uploads and not self.offered:
                self._thread.start()
            self.offered += len(uploads)
            self._queue.extend(map(_Queued, uploads))
            self._drop_oldest()
            self._changed.notify()

    def close(self) -> None:
        """Sends what is queued, for as long as the server takes some of it."""
        with self._changed:
            self._closing.set()
            self._changed.notify()
        deadline, before = time.monotonic() + MAX_CLOSING_SECONDS, -1
        while self._thread.is_alive() and before < self.delivered and time.monotonic() < deadline:
            before = self.delivered
            self._thread.join(CLOSING_SECONDS)

    def _tell_of_trimming(self, uploads: list[Upload], profile: Profile) -> None:
        trimmed: Counter[str] = Counter()
        for upload in uploads:
            trimmed[upload.service] += upload.trimmed
        for service in sorted((+trimmed).keys() - self._told_of_trimming):
            self._told_of_trimming.add(service)
            weight = quantity(trimmed[service], profile.recording.unit)
            message = f"{service} has too many stacks to push, so the lightest ({weight}) keep only their leaves"
            self._warn(Diagnostic(WarningCode.PUSH_TRIMMED, message, "A shorter -i avoids that.", trimmed[service]))

    def _drop_oldest(self) -> None:
        size = sum(len(each.upload.body) for each in self._queue)
        while len(self._queue) > MAX_QUEUED_PROFILES or (len(self._queue) > 1 and size > MAX_QUEUED_BYTES):
            size -= len(self._queue.popleft().upload.body)

    def _next(self) -> _Queued | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing.is_set())
            return self._queue.popleft() if self._queue else None

    def _run(self) -> None:
        delay = FIRST_RETRY_SECONDS
        while queued := self._next():
            upload, rate_limited = queued
            failure = self._server.send(upload)
            if failure is None:
                self.delivered += 1
                delay = FIRST_RETRY_SECONDS
                for subject in ("", upload.service):
                    self._failing.pop(subject, None)
            elif failure.retry is Retry.RATE_LIMITED and rate_limited + 1 < RATE_LIMIT_TRIES:
                with self._changed:
                    self._queue.append(_Queued(upload, rate_limited + 1))  # behind the others, which may well pass
                time.sleep(RATE_LIMIT_SECONDS)
            else:
                self._tell_of_failure(upload, failure)
                if failure.retry is Retry.SERVER_AWAY and not self._closing.is_set():
                    with self._changed:
                        self._queue.appendleft(queued)
                        self._drop_oldest()
                    self._closing.wait(delay)
                    delay = min(2 * delay, LAST_RETRY_SECONDS)

    def _tell_of_failure(self, upload: Upload, failure: Failure) -> None:
        """The server's words hold sizes and times, so only its status tells whether a failure is new."""
        subject = "" if failure.retry is Retry.SERVER_AWAY else upload.service
        if self._failing.get(subject) != (kind := failure.status or failure.cause):
            self._failing[subject] = kind
            action = " ".join(filter(None, ("cannot push", subject, "to", self._server.address)))
            self._warn(Diagnostic(WarningCode.PUSH_FAILED, f"{action}: {failure.cause}"))
