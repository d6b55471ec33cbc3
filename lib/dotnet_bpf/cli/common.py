"""What every command shares: its parser, the flags that mean one thing everywhere, and the way it fails."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import gc
import io
import math
import os
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from dotnet_bpf import __version__
from dotnet_bpf.cli import console
from dotnet_bpf.cli.console import say, start_logging
from dotnet_bpf.errors import Error, UsageError
from dotnet_bpf.model.defaults import DEFAULT_MAX_RATE, DEFAULT_STORAGE_SIZE
from dotnet_bpf.model.own_code import OwnPatterns
from dotnet_bpf.process.allocator import use_one_arena
from dotnet_bpf.process.capabilities import NotPrivileged
from dotnet_bpf.report.text import printable

if TYPE_CHECKING:
    from dotnet_bpf.process.live import Process
    from dotnet_bpf.runtime.eventpipe.rundown import Rundowns
    from dotnet_bpf.symbols.native.downloads import Downloads
    from dotnet_bpf.symbols.options import SymbolOptions

_Value = TypeVar("_Value")

PID_HELP = "a process id, the name of a process or of its entry assembly, or NAMESPACE/POD[/CONTAINER]"
_MAX_STACK_STORAGE_SIZE = 1 << 24
_MAX_MILLISECONDS = 10**9
_ALLOCATIONS_A_COLLECTION = 30_000
_STDERR = _USAGE_ERROR = 2
_INTERRUPTED = 128 + signal.SIGINT


def new_parser(name: str, description: str, examples: str = "", usage: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=name,
        usage=usage,
        description=description,
        epilog=f"examples:\n{examples}" if examples else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # so that a new option breaks no script
    )
    for default_action in (None, "store"):
        parser.register("action", default_action, StoreOnce)
    text = "log what the tool is doing, and the verifier's log if it refuses a program"
    parser.add_argument("-v", "--verbose", action="store_true", help=text)
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {__version__}", help="print the version and exit"
    )
    return parser


class StoreOnce(argparse.Action):
    """The action of every option that takes one value. argparse's own would drop the first of two in silence."""

    def __call__(self, parser: object, options: argparse.Namespace, value: object, flag: object = None) -> None:
        if self.option_strings:
            given = vars(options).setdefault("given", {})
            if given.setdefault(self.dest, value) != value:
                raise argparse.ArgumentError(self, "it is given twice, and this command takes only one")
        setattr(options, self.dest, value)


def add_pid_option(parser: argparse.ArgumentParser) -> None:
    text = "the process, in place of the positional PID"
    parser.add_argument("-p", "--pid", metavar="PID", help=text)


def attach_to(word: str) -> Process:
    """The process that a command is about. If the two run out of memory together, the kernel is to pick us."""
    from dotnet_bpf.process.limits.own_memory import volunteer_for_oom_kill
    from dotnet_bpf.targets.discovery import find_process

    process = find_process(word)
    volunteer_for_oom_kill([process.pid])
    return process


def use_one_blas_thread() -> None:
    """Else importing NumPy starts a thread for each CPU. A program that we start would inherit the variable."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def add_process_and_duration(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("process", nargs="?", metavar="PID", help=PID_HELP)
    add("seconds", nargs="?", type=positive_number, metavar="DURATION", help="stop after this many seconds")
    add_pid_option(parser)


def read_process_and_duration(options: argparse.Namespace) -> tuple[str, float | None]:
    """The process and the seconds to run for. With -p, the first word is the duration."""
    process, durations = options.process, [options.seconds, options.duration]
    if options.pid is not None:
        durations.append(process and parse_value("DURATION", positive_number, process))
        process = options.pid
    if process is None:
        raise UsageError("give a PID")
    given = list(filter(None, durations))
    if given[1:]:
        raise UsageError("the duration is given twice")
    return process, next(iter(given), None)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """The flags of the commands that trace with a BPF program of their own."""
    add_schedule_options(parser)
    parser.add_argument("--ebpf", action="store_true", help="print the BPF program and exit")


def add_schedule_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-D", "--duration", type=positive_number, metavar="SECONDS", help="stop after this long")
    add("-i", "--interval", type=positive_number, metavar="SECONDS", help="report and clear this often")
    add("-T", "--timestamp", action="store_true", help="print the time with each report")


def add_stack_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--async-stacks", action="store_true", help="put the methods that await a resumed method above it")
    add("--signatures", action="store_true", help="keep overloads and generic instantiations apart")
    add(
        "--stack-storage-size",
        type=whole_number(1, _MAX_STACK_STORAGE_SIZE),
        default=DEFAULT_STORAGE_SIZE,
        metavar="COUNT",
        help="how many distinct stacks fit in the kernel's table (default: %(default)s)",
    )


def add_own_code_options(parser: argparse.ArgumentParser) -> None:
    """The flags of every command that shows the application's own code."""
    for flag, is_own, whose in (("--app", True, "the application's own code"), ("--library", False, "libraries")):
        parser.add_argument(
            flag,
            dest="own_code",
            type=partial(_own_code_rule, is_own),
            action="append",
            default=[],
            metavar="PATTERN",
            help=f"count the assemblies of this name as {whose}; * is any text (repeatable; the last match wins)",
        )


def _own_code_rule(is_own: bool, pattern: str) -> tuple[str, bool]:
    if not pattern or any(mark in pattern for mark in ("/", "::", ",")):
        raise argparse.ArgumentTypeError(f"{pattern!r} is not the name of one assembly, such as Shop.Core or 'Shop.*'")
    return pattern, is_own


def read_own_code(options: argparse.Namespace) -> OwnPatterns:
    return OwnPatterns(tuple(getattr(options, "own_code", ())))


def add_max_rate_option(parser: argparse.ArgumentParser, counted: str) -> None:
    text = f"above this many {counted} a second, estimate from bursts (default: %(default)s; 0: never)"
    parser.add_argument("--max-rate", type=whole_number(0, 10**9), default=DEFAULT_MAX_RATE, metavar="HITS", help=text)


def read_slower_than_ns(options: argparse.Namespace) -> int:
    if (options.slower_than or 0) > _MAX_MILLISECONDS:
        raise UsageError(f"--slower-than must be at most {_MAX_MILLISECONDS}")
    return max(1, int(options.slower_than * 10**6)) if options.slower_than else 0


def add_map_dir_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--map-dir", type=folder, metavar="DIR", help="take ReadyToRun names from crossgen maps here")


def add_rundown_option(parser: argparse.ArgumentParser) -> None:
    text = "where only the runtime can list its code, ask it even if that stalls its JIT for over 100 ms"
    parser.add_argument("--rundown", action="store_true", help=text)


def read_rundowns(options: argparse.Namespace) -> Rundowns:
    from dotnet_bpf.runtime.eventpipe.rundown import Rundowns

    return Rundowns.ALWAYS if getattr(options, "rundown", False) else Rundowns.IF_BRIEF


def add_symbol_dir_option(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--symbol-dir", type=folder, action="append", default=[], metavar="DIR", help=text)


def add_debug_file_options(parser: argparse.ArgumentParser) -> None:
    add_symbol_dir_option(parser, "look for binaries and debug files here too (repeatable)")
    text = "fetch debug files: the runtime's from Microsoft, and others from the servers in DEBUGINFOD_URLS"
    parser.add_argument("--download-symbols", action="store_true", help=text)


def read_downloads(options: argparse.Namespace) -> Downloads | None:
    if not options.download_symbols:
        return None
    from dotnet_bpf.symbols.native.downloads import Downloads

    return Downloads(os.environ, say)


def read_symbol_options(options: argparse.Namespace) -> SymbolOptions:
    from dotnet_bpf.symbols.options import SymbolOptions

    given = options.signatures, options.lines, options.map_dir, options.symbol_dir
    return SymbolOptions(
        *given, rundowns=read_rundowns(options), downloads=read_downloads(options), own_code=read_own_code(options)
    )


def add_regex_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-r", "--regexp", action="store_true", help="METHOD is a regular expression")


def positive_number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (value := float(text)) < math.inf:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")


def whole_number(lowest: int, highest: int = (1 << 63) - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            value = int(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number") from None
        if not lowest <= value <= highest:
            bound = f"at least {lowest}" if value < lowest else f"at most {highest}"
            raise argparse.ArgumentTypeError(f"must be {bound}, not {value}")
        return value

    return parse


def folder(text: str) -> str:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return os.path.abspath(text)  # bcc changes the working folder while it compiles


def parse_value(what: str, parse: Callable[[str], _Value], text: str) -> _Value:
    """Applies one of the types above to a value that argparse left as text."""
    try:
        return parse(text)
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"{what}: {error}") from None


def split_off_command(argv: Sequence[str] | None) -> tuple[list[str], list[str] | None]:
    """Our own arguments, and the words after `--` if there is one."""
    words = list(sys.argv[1:] if argv is None else argv)
    if "--" not in words:
        return words, None
    dashes = words.index("--")
    return words[:dashes], words[dashes + 1 :]


def run_command(
    parser: argparse.ArgumentParser,
    run: Callable[[argparse.Namespace], int | None],
    argv: Sequence[str] | None,
    *,
    intermixed: bool = False,
    takes_process: bool = True,
) -> int:
    """Parses, runs, and turns every expected failure into one message and a status.

    With `intermixed`, options may stand between the positional arguments.
    If it `takes_process`, it lists them when it is given no argument at all.
    """
    # Python's collector would spend a tenth of a brief command on its imports, and again at its exit.
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    atexit.register(gc.freeze)
    use_one_arena()
    _fill_closed_streams()
    if sys.stdout is None:
        say(f"{parser.prog}: standard output is closed. If you do not want it, send it to /dev/null.")
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):  # for --help
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = 0
    try:
        if takes_process and not (sys.argv[1:] or argv):
            return _list_processes(parser)
        options = parser.parse_intermixed_args(argv) if intermixed else parser.parse_args(argv)
        if options.verbose:
            start_logging()
        status = run(options) or 0
        sys.stdout.flush()
        return status
    except UsageError as error:
        parser.error(printable(str(error)))
    except KeyboardInterrupt:
        if console.is_stalled():
            os._exit(_INTERRUPTED)  # Python's own exit would wait for the stream that the printer holds
        return _INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has what it wants
        _drop_pending_output()
        return status
    except (Error, OSError, MemoryError) as error:
        say(f"{parser.prog}: {_describe(error)}")
        _drop_pending_output()
        return 1


def _list_processes(parser: argparse.ArgumentParser) -> int:
    """It is a usage error still, so that a script whose PID came out empty does not go on."""
    from dotnet_bpf.cli.listing import process_listing

    console.write(process_listing())
    say(f"{parser.format_usage()}{parser.prog}: error: give a PID, a name or a pod. --help tells the rest.")
    return _USAGE_ERROR


def _fill_closed_streams() -> None:
    """A file that we open must not take a standard stream's number, and get what is meant for that stream."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if sys.stderr is None:  # `print` would use standard output instead
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "it ran out of memory. Allow more, or give it less at a time."
    if isinstance(error, NotPrivileged) and os.geteuid() != 0:
        # sudo has its own PATH, which holds no virtual environment.
        return f"{error} Run: sudo {shlex.join([os.path.abspath(sys.argv[0]), *sys.argv[1:]])}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _drop_pending_output() -> None:
    """Python flushes at exit, and would complain a second time about an output that has failed."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def was_given(options: argparse.Namespace, name: str) -> bool:
    """Whether the user gave this option, and did not leave it at its default."""
    return name in getattr(options, "given", ())
