"""Where snapshots come from: a live process of either runtime, a core, a saved snapshot, a .gcdump or a Mono log."""

from __future__ import annotations

import contextlib
import gzip
import io
from collections.abc import Callable, Sequence

from dotnet_bpf.errors import Error, FormatError, UsageError
from dotnet_bpf.formats import foreign
from dotnet_bpf.formats.gcdump import is_gcdump
from dotnet_bpf.formats.mlpd import container as mlpd
from dotnet_bpf.heap import gcdump, storage
from dotnet_bpf.heap.capture import mono
from dotnet_bpf.heap.capture.coreclr import recording as coreclr
from dotnet_bpf.heap.capture.mono_log import HeapLog
from dotnet_bpf.heap.inspection import Inspected, inspect_core
from dotnet_bpf.heap.memory.live_objects import read_live_objects
from dotnet_bpf.heap.memory.reader import HeapReader
from dotnet_bpf.heap.snapshot import IncompleteSnapshot, Snapshot, Taken
from dotnet_bpf.model.own_code import OwnPatterns
from dotnet_bpf.process.core_file import is_core_file
from dotnet_bpf.process.limits.headroom import all_limits, private_bytes
from dotnet_bpf.process.limits.own_memory import MARGIN_BYTES, OUTSIDE_HINT, within_own_limits
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.gc.collector import GcTooBusy
from dotnet_bpf.runtime.coreclr.runtime import open_clr
from dotnet_bpf.runtime.detect import Family, detect
from dotnet_bpf.runtime.eventpipe.shared import EventSessions
from dotnet_bpf.symbols.managed.application import OwnAssemblies
from dotnet_bpf.symbols.space import LiveSpace
from dotnet_bpf.targets.discovery import application_name

_TIMEOUT_SECONDS, _TIMEOUT_SECONDS_PER_MIB = 30, 0.2
_READER_MB = 40  # the relay process, our threads, and the names of types


def take_snapshot(process: Process, say: Callable[[str], None], buffer_mb: int | None, force: bool) -> Taken:
    """A snapshot of a live process. It says that the process will pause only once all checks have passed."""
    runtime, name = detect(process, process.maps()), application_name(process)
    if runtime is None or runtime.family is Family.NATIVE_AOT:
        raise Error(f"process {process.pid} runs neither CoreCLR nor Mono, and only they can describe their heap.")
    if process.stopped:
        raise Error(f"process {process.pid} is stopped. Let it continue, with `kill -CONT`.")
    heap_mb = (private_bytes(process) >> 20) + 1  # at most
    timeout = _TIMEOUT_SECONDS + _TIMEOUT_SECONDS_PER_MIB * heap_mb
    notice = f"Tracing the heap of {name} (pid {process.pid}). It will pause for a full collection and a heap walk."
    if runtime.family is Family.MONO:
        if buffer_mb:
            raise UsageError("--buffer is for CoreCLR. Mono's buffers grow as they need to.")
        with mono.open_profiler(process) as profiler:
            if not force:
                _check_room(process, mono.BUFFER_RATIO * heap_mb, "")
            say(f"warning: Mono's profiler obeys anyone who can reach TCP port {profiler.port}. Firewall that port.")
            say(notice)
            with contextlib.nullcontext() if force else within_own_limits(mono.BUFFER_RATIO * heap_mb << 20):
                return profiler.take(name, timeout)
    buffer_mb = buffer_mb or coreclr.BUFFER_RATIO * heap_mb
    if not force:
        _check_room(process, buffer_mb, "try a --buffer that fits, ")
    clr = open_clr(process, runtime) if process.memory.is_permitted else None
    EventSessions(process, clr).require_reachable()
    if not process.memory.is_permitted:
        say("warning: paths will lack their fields, since reading the process's memory needs root or CAP_SYS_PTRACE.")
    say(notice)
    finish = coreclr.record(process, runtime, clr, name, buffer_mb, timeout)
    with contextlib.nullcontext() if force else within_own_limits():
        return finish()


def read_from_memory(inspected: Inspected) -> Snapshot:
    """A snapshot that the process does not notice."""
    assert inspected.clr
    try:
        snapshot = read_live_objects(HeapReader(inspected.image, inspected.clr), inspected.origin)
    except GcTooBusy as error:
        raise IncompleteSnapshot(str(error), "Take it again, or give --pause.") from None
    if isinstance(inspected.image, Process):
        snapshot.own_assemblies = _own_assemblies(inspected.image, set(snapshot.assemblies.values()))
    return snapshot


def _own_assemblies(process: Process, names: set[str]) -> dict[str, bool]:
    with contextlib.closing(LiveSpace(process)) as space:
        application = OwnAssemblies(space, OwnPatterns())
        return {name: is_own for name in sorted(names) if (is_own := application.is_own(name)) is not None}


def read_snapshot(path: str, shot: int | None = None, symbol_dirs: Sequence[str] = ()) -> Snapshot:
    """`shot` picks among the heapshots of a Mono log, from 1."""
    if is_core_file(path):
        with inspect_core(path, symbol_dirs) as inspected:
            return read_from_memory(inspected)
    try:
        with open(path, "rb") as file:
            return _read(file, shot)
    except FormatError as error:
        raise FormatError(f"cannot read {path}: {error}.") from None


def holds_snapshot(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        magics = storage.MAGIC, mlpd.MAGIC, mlpd.GZIP_MAGIC
        return is_gcdump(file.peek()) or file.peek().startswith(magics) or is_core_file(path)
    return False


def _read(file: io.BufferedReader, shot: int | None) -> Snapshot:
    head = file.peek()
    if head.startswith((mlpd.MAGIC, mlpd.GZIP_MAGIC)):
        log = HeapLog(mlpd.Log(file if head.startswith(mlpd.MAGIC) else gzip.GzipFile(fileobj=file)), shot)
        log.read()
        return log.snapshot("Mono")
    if not (head.startswith(storage.MAGIC) or is_gcdump(head)):
        raise FormatError(
            foreign.explain(head)
            or "it is neither a snapshot (save one with -o NAME.heap), a core, a .gcdump nor a log of Mono's profiler"
        )
    if shot:
        raise UsageError("--shot is for Mono's logs. A saved snapshot holds only one.")
    if is_gcdump(head):
        return gcdump.load(file)
    return storage.load(file if file.seekable() else io.BytesIO(file.read()))


def _check_room(process: Process, buffer_mb: int, other_hint: str) -> None:
    for room in sorted(all_limits(process)):
        if not room.total:
            raise Error(
                f"a snapshot could push process {process.pid} past {room.limit}. Run this command on the host, "
                "or give --force, at the risk that the process is killed."
            )
        # At worst the events are in the runtime's buffer, in the relay and in our arrays all at once.
        own_mb = 2 * buffer_mb + _READER_MB if room.shared else 0
        if (buffer_mb + own_mb << 20) + MARGIN_BYTES > room.size:
            ours = f"this command, which shares that limit, {own_mb:,} MiB more, " if room.shared else ""
            raise Error(
                f"a snapshot could push process {process.pid} past {room.limit}: the runtime's buffer may take "
                f"{buffer_mb:,} MiB, {ours}and {room.left}, of which {MARGIN_BYTES >> 20} are "
                f"kept for the process. {OUTSIDE_HINT if room.shared else 'Make room'}, {other_hint}"
                "or give --force, at the risk that the process is killed."
            )
