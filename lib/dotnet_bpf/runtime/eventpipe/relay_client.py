"""Our connection to the one relay process, which relay.py implements."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
from typing import TYPE_CHECKING

from dotnet_bpf.runtime.eventpipe import relay
from dotnet_bpf.runtime.eventpipe.ipc import Unreachable

if TYPE_CHECKING:
    import subprocess


class _RelayProcess:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def control(self) -> socket.socket:
        import subprocess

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


RELAY = _RelayProcess()


def start_relay() -> None:
    """Starts the relay early. That saves the first session some 20 ms, which matters for a brief target."""
    with contextlib.suppress(OSError):
        RELAY.control()
