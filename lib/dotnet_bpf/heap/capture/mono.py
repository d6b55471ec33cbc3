"""Asks a Mono process that runs the log profiler for a heapshot, and reads it from the log as that grows."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator
from io import BufferedIOBase

from dotnet_bpf.errors import Error
from dotnet_bpf.formats.mlpd.container import GZIP_MAGIC, MAGIC, Log
from dotnet_bpf.heap.capture.mono_log import HeapLog
from dotnet_bpf.heap.snapshot import IncompleteSnapshot, Taken
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.sockets import listeners, socket_beside

BUFFER_RATIO = 1  # the profiler's buffers for a heap, at most, to the heap's size
_START = "Start it with MONO_ENV_OPTIONS=--profile=log:heapshot=ondemand"
_TAKES_HEAPSHOTS = re.compile("[:,]heapshot")  # with no such option, it ignores the command
_POLL_SECONDS = 0.05
_CONNECT_SECONDS = 5


class MonoProfiler:
    """The log profiler of a live process. The caller keeps the log open."""

    def __init__(self, process: Process, file: BufferedIOBase) -> None:
        self._process = process
        log = Log(file)
        self.port = log.header.port
        self._heap = HeapLog(log)
        if not _TAKES_HEAPSHOTS.search(log.header.options):
            raise Error(f"the log profiler of process {process.pid} takes no heapshots. {_START}.")
        self._check_port()

    def take(self, name: str, timeout: float) -> Taken:
        heap = self._heap
        heap.read()
        heap.shot = None
        self._ask()
        deadline = time.monotonic() + timeout
        while not (heap.shot and heap.shot.pause_ns is not None):
            alive = self._process.alive
            if not heap.read():
                if not alive:
                    raise IncompleteSnapshot(f"process {self._process.pid} ended")
                time.sleep(_POLL_SECONDS)
            if time.monotonic() > deadline:
                raise Error(f"process {self._process.pid} wrote no heapshot in {timeout:.0f} s. Is it frozen?")
        return Taken(heap.snapshot(name, self._process.pid), heap.shot.pause_ns)

    def _check_port(self) -> None:
        """The port comes from a file of the target's, so it could name any other service."""
        own = {link for link in _open_files(self._process) if link.startswith("socket:")}
        there = {f"socket:[{inode}]" for port, inode in listeners(self._process.pid) if port == self.port}
        if not there or not there <= own or not self._process.alive:
            raise Error(
                f"the log of process {self._process.pid} names port {self.port}, "
                "but it is not that process alone that listens there. Nothing was sent. Restart the process."
            )

    def _ask(self) -> None:
        try:
            with socket_beside(self._process.pid) as connection:
                self._check_port()
                connection.settimeout(_CONNECT_SECONDS)
                connection.connect(("127.0.0.1", self.port))
                connection.sendall(b"heapshot\n")
        except OSError as error:
            raise Error(
                f"cannot reach the profiler of process {self._process.pid} on port {self.port}: "
                f"{error.strerror or error}. It takes root, and a loopback interface that is up in its namespace."
            ) from None


@contextlib.contextmanager
def open_profiler(process: Process) -> Iterator[MonoProfiler]:
    zipped = False
    for name in {os.path.basename(link) for link in _open_files(process) if link.startswith("/")}:
        descriptor = process.open_written(name)
        if descriptor is None:
            continue
        with open(descriptor, "rb") as file:
            start = os.pread(descriptor, len(MAGIC), 0)
            zipped |= name.endswith((".mlpd", ".mlpd.gz")) and start[:2] in (b"", GZIP_MAGIC)
            if start == MAGIC and Log(file).header.pid == process.ns_pid:  # a child inherits its parent's log
                file.seek(0)
                yield MonoProfiler(process, file)
                return
    if zipped:
        raise Error(f"process {process.pid} zips its log, which cannot be read until it exits. {_START}.")
    raise Error(
        f"process {process.pid} runs Mono without the log profiler, or logs to no file. {_START} "
        "(Debian has it in libmono-profiler). Beware that this opens a TCP port to anyone."
    )


def _open_files(process: Process) -> list[str]:
    return [link.removesuffix(" (deleted)") for link in process.descriptors().values()]
