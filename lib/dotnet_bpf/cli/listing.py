"""The .NET processes that can be seen, for a command that was given no argument."""

from __future__ import annotations

import contextlib
import os

from dotnet_bpf.errors import Error
from dotnet_bpf.process.limits.container import find_container
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.pods import find_pod
from dotnet_bpf.report.text import printable
from dotnet_bpf.runtime.detect import detect
from dotnet_bpf.targets.discovery import application_name, dotnet_processes


def process_listing() -> str:
    rows = [("PID", "NAME", "RUNTIME", "POD OR CONTAINER")]
    for process in dotnet_processes():
        with process, contextlib.suppress(Error, OSError):
            rows.append(_row(process))
    whose = "" if os.geteuid() == 0 else " Those of other users take root."
    if not rows[1:]:
        return f"No .NET process can be seen.{whose}\n"
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "".join(f"{line}\n" for line in (*lines, *filter(None, [whose.strip()])))


def _row(process: Process) -> tuple[str, str, str, str]:
    container, runtime = find_container(process), detect(process, process.maps())
    place = str(find_pod(process, container)) or printable(container.id)
    return str(process.pid), printable(application_name(process)), printable(runtime.version if runtime else ""), place
