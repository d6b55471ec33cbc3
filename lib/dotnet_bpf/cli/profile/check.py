"""dotnet-profile --check and --list-events: what works here, and the cure for what does not. Each is tried for real."""

from __future__ import annotations

import contextlib
import os
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from dotnet_bpf import cache
from dotnet_bpf.cli.common import require_root
from dotnet_bpf.collect.events import EVENTS, Event
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel import features
from dotnet_bpf.kernel.bpf.bcc_loader import load_bcc, require_supported_machine
from dotnet_bpf.report.text import printable
from dotnet_bpf.runtime.coreclr.code_heaps import CodeHeaps
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.runtime.eventpipe import ipc
from dotnet_bpf.runtime.mono.diagnosis import diagnose
from dotnet_bpf.symbols.symbolizer import NameOptions
from dotnet_bpf.targets.discovery import find_process
from dotnet_bpf.targets.target import Target

_CURE_COLUMNS = 80


class _Check(NamedTuple):
    subject: str
    attempt: Callable[[], str | None]  # gives a detail, or raises an Error that holds the cure
    essential: bool = False  # without it there is no profile at all


def check(process: str | None) -> int:
    """The status is 1 only if nothing can be profiled."""
    rows = []
    status = 0
    with contextlib.ExitStack() as cleanup:
        for subject, attempt, essential in _all_checks(process, cleanup):
            try:
                rows.append((subject, "yes", attempt() or ""))
            except Error as error:
                rows.append((subject, "NO" if essential else "no", str(error)))
                status |= essential
    _print_table(("CHECK", "WORKS", "DETAIL OR CURE"), rows)
    return status


def list_events() -> int:
    require_root("trying the events needs root")
    _print_table(("EVENT", "WORKS", "COUNTS"), [_event_row(event) for event in EVENTS])
    return 0


def _event_row(event: Event) -> tuple[str, str, str]:
    description = event.description + (f" (also {', '.join(event.aliases)})" if event.aliases else "")
    try:
        _try_event(event)
    except Error:
        return event.name, "no", description
    return event.name, "yes", description


def _try_event(event: Event) -> None:
    if attempt := getattr(event.load(), "check", None):
        attempt(event.name)


def _all_checks(process: str | None, cleanup: contextlib.ExitStack) -> Iterator[_Check]:
    yield _Check("processor and kernel", _machine, essential=True)
    yield _Check("bcc", lambda: f"version {load_bcc().__version__}", essential=True)
    yield _Check("root", partial(require_root, "tracing, and the other checks, need root"), essential=True)
    if os.geteuid() != 0:
        return
    yield _Check("BPF programs", features.check_walker, essential=True)
    yield _Check("CPU sampling", partial(_try_event, EVENTS[0]), essential=True)
    yield _Check("hardware counters", partial(_try_event, EVENTS[1]))
    yield _Check("probes on ReadyToRun code", features.check_uprobes)
    yield _Check("probes on JIT code", partial(features.check_debug_registers, os.getpid()))
    yield _Check("kernel symbols", features.check_kernel_symbols)
    yield _Check("cache", _cache)
    found: list[Target] = []
    if process is not None:
        yield _Check("process", partial(_open_target, process, cleanup, found), essential=True)
    for target in found:
        yield from _target_checks(target)


def _target_checks(target: Target) -> Iterator[_Check]:
    family = target.runtime.family if target.runtime else None
    if family is not Family.NATIVE_AOT:
        yield _Check("names of JIT code", partial(_jit_names, target))
        yield _Check("whole stacks", partial(_mono_stacks if family is Family.MONO else _coreclr_stacks, target))
        yield _Check("its debug registers", partial(features.check_debug_registers, target.pid))
    if family is Family.CORECLR:
        yield _Check("names of ReadyToRun code", partial(_images, target))
        yield _Check("runtime events and heapshots", lambda: ipc.connect(target.process).close())


def _machine() -> str:
    require_supported_machine()
    return f"{os.uname().machine}, Linux {os.uname().release}"


def _cache() -> str:
    if not cache.is_usable():
        raise Error(f"{cache.location()} is not ours to write, so each run starts slowly. Set XDG_CACHE_HOME.")
    return cache.location()


def _open_target(text: str, cleanup: contextlib.ExitStack, found: list[Target]) -> str:
    target = Target(cleanup.enter_context(find_process(text)), NameOptions())
    cleanup.callback(target.close)
    found.append(target)
    target.wait_ready()
    return f"{target.name} (pid {target.pid}, {target.runtime})"


def _jit_names(target: Target) -> str:
    if not (target.jit and target.jit.source):
        raise Error(" ".join(target.warnings))
    return f"from {target.jit.source}"


def _mono_stacks(target: Target) -> None:
    if lacks := diagnose(target.process):
        raise Error(" ".join(lacks))


def _coreclr_stacks(target: Target) -> None:
    if not target.runtime or CodeHeaps(target.process, target.runtime).list() is None:
        raise Error("this runtime's structures are not known, so a JIT method with no frame hides its caller.")


def _images(target: Target) -> str:
    images = sum(assembly.code is not None for assembly in target.assemblies.all())
    if unreadable := target.assemblies.unreadable:
        raise Error(f"{', '.join(unreadable)} cannot be read. Give crossgen's maps with --map-dir.")
    return f"{images} images"


def _print_table(headers: tuple[str, ...], rows: list[tuple[str, str, str]]) -> None:
    from tabulate import tabulate

    wrap = partial(textwrap.fill, width=_CURE_COLUMNS, break_long_words=False, break_on_hyphens=False)
    print(tabulate([(*row[:-1], wrap(printable(row[-1]))) for row in rows], headers, tablefmt="plain"))
