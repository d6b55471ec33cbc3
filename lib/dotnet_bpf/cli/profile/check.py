"""dotnet-profile --check and --list-events: what works here, and the fix for what does not. Each is tried for real."""

from __future__ import annotations

import contextlib
import os
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from dotnet_bpf import cache
from dotnet_bpf.cli import console
from dotnet_bpf.collect.events import EVENTS, EventKind
from dotnet_bpf.collect.registry import check_event
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel import checks
from dotnet_bpf.kernel.bpf.bcc_loader import load_bcc
from dotnet_bpf.kernel.bpf.features import require_bpf
from dotnet_bpf.process.capabilities import TO_INSPECT_OTHERS, TO_TRACE, lacking, require_tracing
from dotnet_bpf.report.terminal.layout import table
from dotnet_bpf.report.text import printable
from dotnet_bpf.runtime.detect import Family
from dotnet_bpf.runtime.mono.diagnosis import diagnose
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.discovery import find_process
from dotnet_bpf.targets.target import Target
from dotnet_bpf.unwind.gaps import why_stacks_may_skip_callers

_DETAIL_COLUMNS = 80


class _Check(NamedTuple):
    subject: str
    attempt: Callable[[], str | None]  # gives a detail, or raises an Error that says what to do
    essential: bool = False  # without it there is no profile at all


def check(process: str | None) -> int:
    """Prints what works here. The status is 1 only if nothing can be profiled."""
    rows = []
    status = 0
    with contextlib.ExitStack() as cleanup:
        for subject, attempt, essential in _all_checks(process, cleanup):
            try:
                rows.append((subject, "yes", attempt() or ""))
            except Error as error:
                rows.append((subject, "NO" if essential else "no", str(error)))
                status |= essential
    _print_table(("CHECK", "WORKS", "DETAIL OR FIX"), rows)
    return status


def list_events() -> int:
    require_tracing()
    _print_table(("EVENT", "WORKS", "COUNTS"), [_event_row(kind) for kind in EVENTS])
    return 0


def _event_row(kind: EventKind) -> tuple[str, str, str]:
    description = kind.description + (f" (also {', '.join(kind.aliases)})" if kind.aliases else "")
    try:
        check_event(kind.with_defaults())
    except Error:
        return kind.name, "no", description
    return kind.name, "yes", description


def _all_checks(process: str | None, cleanup: contextlib.ExitStack) -> Iterator[_Check]:
    yield _Check("privileges", require_tracing, essential=True)
    if lacking(TO_TRACE):
        return
    yield _Check("CPU and kernel", _machine, essential=True)
    cpu_clock, cycles = (kind.with_defaults() for kind in EVENTS[:2])
    for name in checks.program_names():
        is_default = name == cpu_clock.programs()[0].program
        yield _Check(f"BPF program {name}.c", partial(checks.check_program, name), essential=is_default)
    yield _Check("CPU sampling", partial(check_event, cpu_clock), essential=True)
    yield _Check("hardware counters", partial(check_event, cycles))
    yield _Check("probes on ReadyToRun code", checks.check_uprobes)
    yield _Check("probes on JIT code", partial(checks.check_debug_registers, os.getpid()))
    yield _Check("other users' processes", _other_users)
    yield _Check("cache", _cache)
    yield _Check("bcc, for the API alone", lambda: f"version {load_bcc().__version__}")
    found: list[Target] = []
    if process is not None:
        yield _Check("process", partial(_open_target, process, cleanup, found), essential=True)
    for target in found:
        yield from _target_checks(target)


def _target_checks(target: Target) -> Iterator[_Check]:
    family = target.runtime.family if target.runtime else None
    if family is not Family.NATIVE_AOT:
        yield _Check("names of JIT code", partial(_jit_names, target))
        yield _Check("whole stacks", partial(_whole_stacks, target))
        yield _Check("its debug registers", partial(checks.check_debug_registers, target.pid))
    if family is Family.CORECLR:
        yield _Check("names of ReadyToRun code", partial(_images, target))
        yield _Check("runtime events and heapshots", target.events.require_reachable)


def _machine() -> str:
    require_bpf()
    return f"{os.uname().machine}, Linux {os.uname().release}"


def _other_users() -> None:
    if missing := lacking(TO_INSPECT_OTHERS):
        raise Error(f"they need root, or else {missing}.")


def _cache() -> str:
    if not cache.is_usable():
        raise Error(f"{cache.location()} is not ours to write, so each run starts slowly. Set XDG_CACHE_HOME.")
    return cache.location()


def _open_target(text: str, cleanup: contextlib.ExitStack, found: list[Target]) -> str:
    process = cleanup.enter_context(find_process(text))
    process.require_access()
    target = cleanup.enter_context(contextlib.closing(Target(process, SymbolOptions())))
    found.append(target)
    target.wait_ready()
    return f"{target.name} (pid {target.pid}, {target.runtime})"


def _jit_names(target: Target) -> str:
    if not (target.jit and target.jit.source):
        raise Error(" ".join(each.text for each in target.diagnostics))
    return f"from {target.jit.source}"


def _whole_stacks(target: Target) -> None:
    is_mono = target.runtime and target.runtime.family is Family.MONO
    if lacks := [*(diagnose(target.process) if is_mono else ()), *why_stacks_may_skip_callers(target)]:
        raise Error(" ".join(each.text for each in lacks))


def _images(target: Target) -> str:
    images = sum(assembly.code is not None for assembly in target.assemblies.all())
    if unreadable := target.assemblies.unreadable:
        raise Error(f"{', '.join(unreadable)} cannot be read. Give crossgen's maps with --map-dir.")
    return f"{images} images"


def _print_table(headers: tuple[str, ...], rows: list[tuple[str, str, str]]) -> None:
    wrap = partial(textwrap.fill, width=_DETAIL_COLUMNS, break_long_words=False, break_on_hyphens=False)
    console.write(table(headers, [(*row[:-1], wrap(printable(row[-1]))) for row in rows]) + "\n")
