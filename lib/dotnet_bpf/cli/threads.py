"""dotnet-threads: why is it hung?"""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Sequence

from dotnet_bpf.cli import common, console
from dotnet_bpf.cli.console import SlowStartNotice, warn
from dotnet_bpf.errors import UsageError

_EXAMPLES = """\
  dotnet-threads 181          # deadlocks, lock holders, stacks and pending async calls
  dotnet-threads -I Shop      # with the idle threads of the app named Shop
  dotnet-threads --json 181   # as one line of JSON"""


def build_parser() -> argparse.ArgumentParser:
    description = "Show what each thread and async call of a .NET process waits for. The process is not paused."
    parser = common.new_parser("dotnet-threads", description, _EXAMPLES, "%(prog)s [options] PID")
    add = parser.add_argument
    add("process", nargs="?", metavar="PID", help=common.PID_HELP)
    common.add_pid_option(parser)
    add("--json", action="store_true", help="print one line of JSON")
    add("-I", "--include-idle", action="store_true", help="list idle threads, and the framework's own pending calls")
    add("--no-async", action="store_true", help="leave out pending async calls, and so do not search the heap")
    add("--plumbing", action="store_true", help="show every frame, under the compiler's names")
    common.add_own_code_options(parser)
    common.add_map_dir_option(parser)
    common.add_debug_file_options(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return common.run_command(build_parser(), _run, argv)


def _run(options: argparse.Namespace) -> None:
    if (options.pid is None) == (options.process is None):
        raise UsageError("give one PID")
    common.use_one_blas_thread()
    from dotnet_bpf.process.capabilities import require_tracing
    from dotnet_bpf.report.threads import Detail, threads_json, threads_text
    from dotnet_bpf.run.thread_dump import dump_threads
    from dotnet_bpf.symbols.options import SymbolOptions

    require_tracing()
    names = SymbolOptions(
        map_dir=options.map_dir,
        symbol_dirs=options.symbol_dir,
        downloads=common.read_downloads(options),
        own_code=common.read_own_code(options),
    )
    with contextlib.closing(SlowStartNotice()):
        dump = dump_threads(common.attach_to(options.process or options.pid), names, with_awaits=not options.no_async)
    write = threads_json if options.json else threads_text
    console.write(write(dump, Detail(options.include_idle, options.plumbing)))
    warn(dump.diagnostics)
