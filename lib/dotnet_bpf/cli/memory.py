"""dotnet-memory: where is the memory, and what grows?"""

from __future__ import annotations

import argparse
import contextlib
import select
import shlex
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dotnet_bpf.cli import common, console
from dotnet_bpf.cli.console import warn
from dotnet_bpf.errors import Error, UsageError
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.process.limits.headroom import all_limits
from dotnet_bpf.process.limits.own_memory import require_room_beside
from dotnet_bpf.report.style import Style

if TYPE_CHECKING:
    from dotnet_bpf.heap.resident.results import MemoryReport
    from dotnet_bpf.process.live import Process

_EXAMPLES = """\
  dotnet-memory 181         # all of its resident memory by part, and the types on its heap
  dotnet-memory Shop 60     # what grew in a minute
  dotnet-memory core.181    # the same accounts, of a core file"""
_START_MB = 48  # what numpy and a census take
_TOP, _PATHS = 10, 3


def build_parser() -> argparse.ArgumentParser:
    description = "Account for all of a .NET process's memory, and say what grows. The process is not paused."
    usage = "%(prog)s [options] PID [DURATION]\n       %(prog)s [options] CORE"
    parser = common.new_parser("dotnet-memory", description, _EXAMPLES, usage)
    common.add_process_and_duration(parser)
    add = parser.add_argument
    add("-D", "--duration", type=common.positive_number, metavar="SECONDS", help="say what grew in this time")
    add("--top", type=common.whole_number(1), default=_TOP, metavar="COUNT", help="types shown (default: %(default)s)")
    add("--json", action="store_true", help="print one line of JSON, with every type")
    common.add_symbol_dir_option(parser, "look for a core file's binaries here first (repeatable)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    common.use_one_blas_thread()
    return common.run_command(build_parser(), _run, argv, intermixed=True)


def _run(options: argparse.Namespace) -> None:
    word, duration = common.read_process_and_duration(options)
    from dotnet_bpf.process.core_file import is_core_file

    if "/" in word or (not word.isdigit() and is_core_file(word)):
        if duration:
            raise UsageError("a core file does not grow. Give a duration only with a process.")
        report = _read_core(word, options.symbol_dir)
    else:
        with common.attach_to(word) as process:
            report, word = _read_process(process, duration), str(process.pid)
    from dotnet_bpf.analysis.memory_advice import advice_on, advice_on_growth
    from dotnet_bpf.report.memory import memory_json, memory_text

    accounts, subject = report.accounts, shlex.quote(word)
    advice = advice_on_growth(report.growth, accounts, subject) if report.growth else advice_on(accounts, subject)
    style = Style(top=options.top, width=console.terminal_width())
    console.write(memory_json(report, advice) if options.json else memory_text(report, advice, style))
    warn(accounts.diagnostics)


def _read_core(path: str, symbol_dirs: Sequence[str]) -> MemoryReport:
    from dotnet_bpf.heap.inspection import inspect_core
    from dotnet_bpf.heap.resident.accounts import take_accounts
    from dotnet_bpf.heap.resident.results import MemoryReport

    with inspect_core(path, symbol_dirs) as (core, runtime, clr, origin):
        accounts = take_accounts(core, clr)
    message = "a core does not tell which pages were in RAM: mapped files count as none, and so do pages of zeros"
    if not accounts.malloc:
        message += ". Without --full, createdump also leaves out most of what is not the GC's"
    accounts.diagnostics.append(Diagnostic(WarningCode.MEMORY_UNKNOWN, message))
    return MemoryReport(origin.process, origin.pid, str(runtime), [], accounts, None)


def _read_process(process: Process, duration: float | None) -> MemoryReport:
    process.require_access()
    require_room_beside(process, _START_MB)
    from dotnet_bpf.heap.inspection import inspect_process
    from dotnet_bpf.heap.resident.accounts import take_accounts
    from dotnet_bpf.heap.resident.growth import growth_between, look
    from dotnet_bpf.heap.resident.results import MemoryReport
    from dotnet_bpf.process.death import DeathWatch

    death, growth = DeathWatch(process), None
    _, runtime, clr, origin = inspect_process(process)
    if duration:
        before = look(process, clr).accounts
        console.announce(f"Sampling the memory of {origin.process} (pid {process.pid}, {runtime})", duration)
        _wait(process, before.time + duration)
        after = look(process, clr, is_last=True) if process.alive else None
        if after and process.alive:
            accounts, growth = after.accounts, growth_between(before, after, _PATHS)
            accounts.diagnostics.extend(each for each in before.diagnostics if each not in accounts.diagnostics)
        else:
            accounts = before
            message = "this is its memory at the start, since it ended before the second look"
            accounts.diagnostics.extend([*death.diagnostics(), Diagnostic(WarningCode.ENDED_EARLY, message)])
    else:
        accounts = take_accounts(process, clr)
        if not process.alive:
            raise Error(f"process {process.pid} ended while its memory was being read.")
    return MemoryReport(origin.process, process.pid, str(runtime), all_limits(process), accounts, growth)


def _wait(process: Process, until: float) -> None:
    """Until then, Ctrl-C, or the process's end."""
    from dotnet_bpf.run.signals import StopRequests

    with contextlib.closing(StopRequests(embedded=False)) as stop:
        select.select(
            [stop.descriptor, process.fileno()], [], [], min(max(0, until - time.monotonic()), threading.TIMEOUT_MAX)
        )
