"""dotnet-heapshot: what is on a process's heap, and what keeps it there."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dotnet_bpf.cli import console
from dotnet_bpf.cli.common import (
    add_own_code_options,
    add_pid_option,
    add_symbol_dir_option,
    attach_to,
    new_parser,
    run_command,
    use_one_blas_thread,
    whole_number,
)
from dotnet_bpf.cli.console import say, warn
from dotnet_bpf.errors import Error, UsageError
from dotnet_bpf.process.allocator import give_large_blocks_back
from dotnet_bpf.process.limits.own_memory import (
    has_room_for,
    require_room_beside,
    volunteer_for_oom_kill,
    within_own_limits,
)
from dotnet_bpf.report.style import Style

if TYPE_CHECKING:
    from dotnet_bpf.cli.heapshot.output import HeapOutput
    from dotnet_bpf.heap.inspection import Inspected
    from dotnet_bpf.process.live import Process
    from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime

_EXAMPLES = """\
  dotnet-heapshot 1234                       # the largest types, and their paths from a root
  dotnet-heapshot --type Order Shop          # who holds the Order objects of the Shop process
  dotnet-heapshot -o heap.html 1234          # retained memory as a flame graph
  dotnet-heapshot -o monday.heap 1234        # save the snapshot
  dotnet-heapshot --diff monday.heap friday.heap
  dotnet-heapshot --pause 1234               # have the runtime collect, and list its heap itself
  dotnet-heapshot core.1234                  # a core file
  dotnet-heapshot app.gcdump                 # a file of dotnet-gcdump
  dotnet-heapshot output.mlpd                # a log of Mono's profiler
"""
_USAGE = "%(prog)s [options] PID\n       %(prog)s [options] CORE|FILE\n       %(prog)s [options] --diff BEFORE AFTER"
_MAX_BUFFER_MB = 1 << 20
_START_MB = 48  # what numpy and a census take, with room to spare
_DISASSEMBLER_BYTES = 8 << 20  # it is loaded on first need, which would fail badly at the limit


def build_parser() -> argparse.ArgumentParser:
    description = "Show what is on a .NET process's heap, and what keeps it there. From .NET 6 on it is not paused."
    parser = new_parser("dotnet-heapshot", description, _EXAMPLES, _USAGE)
    add = parser.add_argument
    add("target", nargs="?", metavar="PID", help="a process's ID or name, or a FILE as for --from")
    add_pid_option(parser)
    add(
        "--from",
        dest="source",
        metavar="FILE",
        help="read a saved snapshot, a core file, a .gcdump, or a Mono .mlpd log",
    )
    add("--diff", nargs=2, metavar=("BEFORE", "AFTER"), help="show what grew between two such files")
    add("--shot", type=whole_number(1), metavar="NUMBER", help="the heapshot of a Mono log to read (default: the last)")
    add("--type", metavar="NAME", help="show who holds this type; the namespace may be left out, and * is a wildcard")
    add("--top", type=whole_number(1), default=Style().top, metavar="COUNT", help="table rows (default: %(default)s)")
    add("--json", action="store_true", help="print every type, as one JSON object")
    add(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help="also write retained memory (.html, .svg, .folded, .pb.gz, .speedscope.json), the report (.txt, .json), "
        "or under any other name the snapshot (repeatable)",
    )
    add_own_code_options(parser)
    add_symbol_dir_option(parser, "look for a core file's binaries here first (repeatable)")
    add("--pause", action="store_true", help="pause the process, and have its runtime collect and list the heap")
    add(
        "--buffer",
        type=whole_number(1, _MAX_BUFFER_MB),
        metavar="MIB",
        help="pause, and let CoreCLR take this much for its events (default: twice the process's memory)",
    )
    add("--force", action="store_true", help="go on even if that could push the process past its memory limit")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    use_one_blas_thread()
    return run_command(build_parser(), _run, argv)


def _run(options: argparse.Namespace) -> None:
    if sum(given is not None for given in (options.target, options.pid, options.source, options.diff)) != 1:
        raise UsageError("give one PID, one FILE, or --diff BEFORE AFTER")
    path = options.target if options.target and _names_file(options.target) else options.source
    if (path is not None or options.diff) and (options.pause or options.buffer or options.force):
        raise UsageError("--pause, --buffer and --force are for a live process")
    if options.shot and path is None:
        raise UsageError("--shot picks a heapshot in one Mono log. To compare two, save each with --shot and -o.")
    give_large_blocks_back()
    try:
        if path is None and not options.diff:
            _report_process(options)
        else:
            _report_files(options, path)
    except MemoryError:
        raise Error(
            "there is not enough memory to analyse this heap. Allow 200 bytes for each object, "
            "outside the cgroup of any process that matters."
        ) from None


def _open_output(options: argparse.Namespace) -> HeapOutput:
    """It brings numpy, which --help and a refusal can do without."""
    from dotnet_bpf.cli.heapshot.output import HeapOutput

    return HeapOutput(options, Style(top=options.top, width=console.terminal_width()))


def _report_files(options: argparse.Namespace, path: str | None) -> None:
    from dotnet_bpf.heap.sources import read_snapshot

    volunteer_for_oom_kill([os.getpid()])  # under memory.oom.group, all that run beside us would die too
    output = _open_output(options)
    with within_own_limits():
        if path is None:
            output.write_difference(*(read_snapshot(each, symbol_dirs=options.symbol_dir) for each in options.diff))
        else:
            output.write(read_snapshot(path, options.shot, options.symbol_dir))


def _report_process(options: argparse.Namespace) -> None:
    from dotnet_bpf.process.death import DeathWatch

    with attach_to(options.target or options.pid or "") as process:
        if not options.force:
            require_room_beside(process, _START_MB, ", or give --force, at the risk that the process is killed")
        from dotnet_bpf.heap.inspection import inspect_process
        from dotnet_bpf.runtime.coreclr.newer import lacks_table

        output, death = _open_output(options), DeathWatch(process)
        try:
            inspected = None if options.pause or options.buffer else inspect_process(process)
            if inspected and inspected.clr:
                _report_memory(inspected, inspected.clr, output, force=options.force)
            elif inspected and inspected.runtime and lacks_table(inspected.runtime):
                raise Error(
                    f"the heap of {inspected.runtime} cannot be read from memory. "
                    "--pause has its runtime list it, which pauses the process for a full collection."
                )
            else:
                _report_paused(process, options, output)
        except (Error, MemoryError):
            warn(death.diagnostics())
            raise
        if died := death.diagnostics():
            raise Error(f"{died[0].text}. The snapshot was complete by then.")


def _report_memory(inspected: Inspected, clr: ClrRuntime, output: HeapOutput, *, force: bool) -> None:
    from dotnet_bpf.heap.sources import read_from_memory

    if force or has_room_for(_DISASSEMBLER_BYTES):
        with contextlib.suppress(MemoryError), contextlib.nullcontext() if force else within_own_limits():
            return output.write(read_from_memory(inspected))
    from dotnet_bpf.heap.resident.accounts import take_accounts

    with within_own_limits():
        return output.write_census(inspected.origin, take_accounts(inspected.image, clr))


def _names_file(text: str) -> bool:
    """A program's own file has its name too, so the content decides."""
    from dotnet_bpf.process.pods import names_pod

    if ("/" in text and not names_pod(text)) or text.endswith((".heap", ".gcdump", ".mlpd", ".gz")):
        return True
    if text.isdigit() or not os.path.isfile(text):
        return False
    from dotnet_bpf.heap.sources import holds_snapshot

    return holds_snapshot(text)


def _report_paused(process: Process, options: argparse.Namespace, output: HeapOutput) -> None:
    from dotnet_bpf.heap.sources import take_snapshot

    snapshot, pause_ns, second_pause_ns = take_snapshot(process, say, options.buffer, options.force)
    again = f", and for at most {second_pause_ns / 1e6:,.0f} ms more, since runtimes before .NET 10 collect twice"
    say(f"The process was paused for {pause_ns / 1e6:,.1f} ms{again if second_pause_ns else ''}.")
    with contextlib.nullcontext() if options.force else within_own_limits():
        output.write(snapshot)
