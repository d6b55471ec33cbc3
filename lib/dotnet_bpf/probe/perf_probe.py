"""Probe points for other tools: the `perf probe` commands for a method's ReadyToRun bodies."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dotnet_bpf.errors import Error
from dotnet_bpf.model import Body, Mapping, Method, Tier
from dotnet_bpf.process.live import Process
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.symbols.pattern.matching import Match

MAX_POINTS = 128  # perf's own limit for one run

_MAX_STEM = 48  # the kernel allows an event's name 63 characters
_TRACEFS = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")
_PERF_SECONDS = 60
_IN_CONTAINER = "--target-ns"


class ProbePoint(NamedTuple):
    body: Body
    assembly: Assembly
    code: Mapping
    name: str

    @property
    def rva(self) -> int:
        return self.body.address - self.assembly.base

    @property
    def offset(self) -> int:
        return self.assembly.file_offset(self.rva)

    @property
    def event(self) -> str:
        """perf names the group after the first word of the file's name."""
        word = re.split(r"[^0-9A-Za-z_]", os.path.basename(self.code.path))[0]
        return f"probe_{word}:{self.name}"

    @property
    def attach_point(self) -> str:
        """In bpftrace's spelling."""
        path = self.code.path
        return (
            f"uprobe:{path}:{self.offset:#x}"
            if re.fullmatch(r"[\w./-]+", path)
            else f'uprobe:"{path}":{self.offset:#x}'
        )


def probe_points(matches: Sequence[Match]) -> list[ProbePoint]:
    """A point for each ReadyToRun body that lies in a file. Overloads and instantiations are numbered."""
    points: dict[int, ProbePoint] = {}
    stems = Counter[str]()
    for match in matches:
        assembly = match.assembly
        for body in match.bodies:
            if assembly and assembly.code and _lies_in(body, assembly.code) and body.address not in points:
                stem = _event_stem(body.method)
                stems[stem] += 1
                name = stem if stems[stem] == 1 else f"{stem}__{stems[stem]}"
                points[body.address] = ProbePoint(body, assembly, assembly.code, name)
    if len(points) > MAX_POINTS:
        raise Error(f"that is {len(points):,} bodies, and at most {MAX_POINTS} are placed at once. Narrow METHOD.")
    return list(points.values())


def add_command(process: Process, point: ProbePoint) -> list[str]:
    """perf finds the file by its path, so that must still lead to the file that is mapped."""
    path = point.code.path
    definition = ["-x", path, "--add", f"{point.name}={point.offset:#x}"]
    if _is_mapped_file(process, point.code, path):
        return ["perf", "probe", *definition]
    if _is_mapped_file(process, point.code, f"/proc/{process.pid}/root{path}"):
        return ["perf", "probe", _IN_CONTAINER, str(process.pid), *definition]
    raise Error(f"{path} was deleted or replaced since it was loaded. dotnet-trace-probe can still probe it.")


def remove_command(points: Sequence[ProbePoint]) -> list[str]:
    return ["perf", "probe", *(word for point in points for word in ("--del", point.event))]


def record_command(process: Process, points: Sequence[ProbePoint]) -> list[str]:
    return ["perf", "record", "-e", ",".join(point.event for point in points), "-g", "-p", str(process.pid)]


def path_fault(point: ProbePoint) -> str:
    """Why the kernel will refuse the point's file, or nothing."""
    if not re.search(r"[\s#]", point.code.path):
        return ""
    return f"perf probe cannot take a path with a space or a #: {point.code.path}. dotnet-trace-probe can."


def place_points(process: Process, points: Sequence[ProbePoint]) -> None:
    """Places all or none. A point that is already there stays as it is."""
    if fault := next(filter(None, map(path_fault, points)), ""):
        raise Error(fault)
    if not shutil.which("perf"):
        raise Error("perf is not installed. Install linux-perf (Debian) or linux-tools-generic (Ubuntu).")
    existing = _existing_probes()
    placed: list[ProbePoint] = []
    try:
        for point in points:
            command = add_command(process, point)
            if point.event not in existing:
                _run(command)
                placed.append(point)
            # The same path in another container is another file.
            elif existing[point.event] != f"{point.code.path}:{point.offset:#018x}" or _IN_CONTAINER in command:
                removal = shlex.join(remove_command([point]))
                raise Error(f"the event {point.event} exists, and may probe another place. Remove it first: {removal}")
    except (Error, KeyboardInterrupt):
        if placed:
            _run(remove_command(placed))
        raise


def _lies_in(body: Body, code: Mapping) -> bool:
    return body.tier is Tier.READY_TO_RUN and code.start <= body.address < code.end


def _event_stem(method: Method) -> str:
    owner = re.sub(r"`\d+", "", method.owner).rpartition(".")[2]
    words = re.findall(r"[0-9A-Za-z]+", f"{owner} {method.name}")
    stem = "_".join(words)[-_MAX_STEM:]
    return stem if stem[:1].isalpha() else f"m_{stem}"


def _is_mapped_file(process: Process, code: Mapping, path: str) -> bool:
    descriptor = process.open_mapped(code)
    if descriptor is None:
        return False
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except OSError:
        return False
    finally:
        os.close(descriptor)


def _existing_probes() -> dict[str, str]:
    """PATH:OFFSET by event."""
    with open("/proc/self/mounts", encoding="utf-8", errors="replace") as mounts:
        folders = [fields[1] for fields in map(str.split, mounts) if fields[2] == "tracefs"]
    for folder in (*folders, *_TRACEFS):
        if os.path.exists(path := f"{folder}/uprobe_events"):
            with open(path, encoding="utf-8", errors="surrogateescape") as events:
                return {
                    f"{group}:{name}": place for group, name, place in re.findall(r"p:(\w+)/(\w+) (\S+)", events.read())
                }
    raise Error(f"perf probe needs tracefs. Run: sudo mount -t tracefs nodev {_TRACEFS[0]}")


def _run(command: list[str]) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_PERF_SECONDS)
    except subprocess.TimeoutExpired:
        raise Error(f"`{shlex.join(command)}` did not end within {_PERF_SECONDS} seconds.") from None
    if done.returncode:
        raise Error(f"`{shlex.join(command)}` failed:\n{done.stderr.strip()}")
