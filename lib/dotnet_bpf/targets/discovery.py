"""Finding .NET processes by PID or by name."""

from __future__ import annotations

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from dotnet_bpf.errors import Error
from dotnet_bpf.process.inspectable import Inspectable
from dotnet_bpf.process.live import NoSuchProcess, Process
from dotnet_bpf.runtime.detect import detect
from dotnet_bpf.runtime.eventpipe.startup import startup_pause

_START_UP_SECONDS = 2.0  # a process this young may not have loaded its runtime yet
_MAX_LISTED = 10
_HOSTS = ("dotnet", "mono", "mono-sgen", "mono-boehm", "corerun", "cli")


def find_process(text: str, *, allow_paused: bool = False) -> Process:
    """The .NET process with this PID, process name or entry assembly. It may be paused at start-up only if allowed."""
    with contextlib.ExitStack() as on_failure:
        if is_pid(text):
            process = on_failure.enter_context(Process(int(text)))
            _wait_for_runtime(process)
        else:
            process = on_failure.enter_context(_by_name(text))
        while not allow_paused and (pause := startup_pause(process, detect(process, process.maps()))):
            if process.age > _START_UP_SECONDS:
                raise Error(pause.text)
            time.sleep(0.02)  # its tool may be about to resume it
        on_failure.pop_all()
    return process


def find_processes(texts: Iterable[str]) -> list[Process]:
    """Each once, however often it is named, and even if it is paused at start-up. The caller closes them."""
    found: dict[int, Process] = {}
    with contextlib.ExitStack() as on_failure:
        for text in texts:
            process = on_failure.enter_context(find_process(text, allow_paused=True))
            if found.setdefault(process.pid, process) is not process:
                process.close()
        on_failure.pop_all()
    return list(found.values())


def is_pid(text: str) -> bool:
    return text.isascii() and text.isdigit()


def is_named(text: str, process: Process) -> bool:
    """Whether that is its name or its entry assembly's, in either case."""
    return text.lower() in map(str.lower, _names(process))


def dotnet_processes() -> list[Process]:
    """Every .NET process that we may inspect. The caller closes them."""
    import psutil

    found = []
    for process in _opened(psutil.pids()):
        with contextlib.suppress(Error):
            if detect(process, process.maps()):
                found.append(process)
                continue
        process.close()
    return found


def descendants(pids: Collection[int]) -> list[Process]:
    """The living processes that these have started, directly or not, and these themselves. The caller closes them."""
    import psutil

    parents = {row.pid: row.info["ppid"] for row in psutil.process_iter(["ppid"])}
    return list(_opened(with_descendants(pids, parents)))


def with_descendants(pids: Collection[int], parents: dict[int, int]) -> Iterator[int]:
    """These pids and all below them, each once. `parents` gives each process's parent."""
    children = defaultdict(set)
    for pid, parent in parents.items():
        children[parent].add(pid)
    pending, seen = list(pids), set(pids)
    while pending:
        pid = pending.pop()
        pending += children[pid] - seen
        seen |= children[pid]
        yield pid


def application_name(process: Inspectable) -> str:
    """The entry assembly's name where a shared host such as `dotnet` runs it, else the program's name."""
    program = os.path.basename(process.executable())
    if program in _HOSTS:
        for argument in process.command_line()[1:]:
            stem, suffix = os.path.splitext(os.path.basename(argument))
            if suffix.lower() in (".dll", ".exe") and not argument.startswith("-"):
                return stem
    return program or process.name


def _by_name(text: str) -> Process:
    candidates = dotnet_processes()
    matches = [process for process in candidates if text in _names(process)]
    matches = matches or [process for process in candidates if is_named(text, process)]
    try:
        if len(matches) > 1:
            raise Error(f"{text!r} is ambiguous: it matches {_listing(matches)}. Give one PID.")
        if not matches:
            running = f"These are running: {_listing(candidates)}." if candidates else "None is running."
            raise Error(f"no such process: no .NET process is named {text!r}. {running}")
        candidates.remove(matches[0])
        return matches[0]
    finally:
        for process in candidates:
            process.close()


def _wait_for_runtime(process: Process) -> None:
    while not detect(process, process.maps()):
        if not process.alive:
            raise NoSuchProcess(process.pid)
        if process.age > _START_UP_SECONDS:
            raise Error(
                f"process {process.pid} ({process.name!r}) is not a .NET process: "
                "it has loaded neither CoreCLR nor Mono, nor Native AOT code. "
                "If it is a script or a container's init, give the PID of its .NET child, or the app's name."
            )
        time.sleep(0.02)


def _opened(pids: Iterable[int]) -> Iterator[Process]:
    """The processes among these that still live and can be opened."""
    for pid in pids:
        with contextlib.suppress(Error):
            yield Process(pid)


def _names(process: Process) -> set[str]:
    application = application_name(process)
    program = os.path.basename(process.executable())
    return {process.name, program, application, f"{application}.dll", f"{application}.exe"}


def _listing(processes: list[Process]) -> str:
    shown = ", ".join(f"{process.pid} ({application_name(process)!r})" for process in processes[:_MAX_LISTED])
    return shown + (f" and {len(processes) - _MAX_LISTED} more" if len(processes) > _MAX_LISTED else "")
