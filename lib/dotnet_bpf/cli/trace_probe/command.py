"""dotnet-trace-probe: who calls this method, how long does it take, and with what?"""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from dotnet_bpf.cli import common
from dotnet_bpf.cli.output import add_output_options
from dotnet_bpf.errors import UsageError

if TYPE_CHECKING:
    from dotnet_bpf.probe.request import ProbeRequest

_USAGE = "%(prog)s [options] PID METHOD...\n       %(prog)s [options] METHOD... -- COMMAND..."
_EXAMPLES = """\
  dotnet-trace-probe 181 Cart::Add                # who calls it, until Ctrl-C
  dotnet-trace-probe --latency 181 Cart::Add      # how long it takes
  dotnet-trace-probe --slower-than 50 181 Cart::Add   # each call over 50 ms, with its stack
  dotnet-trace-probe --arg sku 181 Cart::Add      # what it is called with
  dotnet-trace-probe --latency --by order.TenantId 181 Cart::Add   # for whom it is slow
  dotnet-trace-probe --each --arg sku --arg return 181 Cart::Add   # a line for each call
  dotnet-trace-probe --where 'count > 100' 181 Cart::Add
  dotnet-trace-probe -i 5 --json Shop 'Cart::*'   # a line of JSON every 5 seconds
  dotnet-trace-probe Cart::Add -- dotnet app.dll  # a program from its start
  dotnet-trace-probe --list 181 'Cart::*'         # the matching methods and their code"""


def build_parser() -> argparse.ArgumentParser:
    description = "Count, time and inspect the calls of methods in a running .NET process, through every JIT tier."
    parser = common.new_parser("dotnet-trace-probe", description, _EXAMPLES, _USAGE)
    add = parser.add_argument
    add("process", nargs="?", metavar="PID", help=common.PID_HELP)
    add("methods", nargs="*", metavar="METHOD", help="[Assembly!][Namespace.]Type::Method[(Parameters)]; * is any text")
    common.add_pid_option(parser)
    common.add_regex_option(parser)
    add("--list", action="store_true", help="show the methods, their bodies and how each would be probed")
    add("--latency", action="store_true", help="time the calls; those of an async method until its task completes")
    add("--until-await", action="store_true", help="time the calls; those of an async method until it first waits")
    add("--slower-than", type=common.positive_number, metavar="MS", help="time the calls, and print each slower one")
    add(
        "--arg",
        action="append",
        default=[],
        type=_path,
        metavar="PATH",
        help="count the values of an argument, this or return, or of a field, as in order.Customer.Name (repeatable)",
    )
    add("--by", action="append", default=[], type=_path, metavar="PATH", help="give calls and times for each value")
    add("--each", action="store_true", help="print a line for each call, with its values, time and caller")
    add("--where", action="append", default=[], metavar="EXPR", help='keep only such calls: n > 100 && path == "/cart"')
    common.add_max_rate_option(parser, "hits")
    add("--json", action="store_true", help="print each report as one line of JSON")
    add("--exit-status", action="store_true", help="with -- COMMAND, end with the command's status")
    common.add_run_options(parser)
    common.add_stack_options(parser)
    common.add_map_dir_option(parser)
    common.add_rundown_option(parser)
    common.add_own_code_options(parser)
    add_output_options(parser, raw=False, push=False)
    return parser


def _path(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a path such as sku, 1, this.count or return.Id")
    return text


def main(argv: Sequence[str] | None = None) -> int:
    words, command = common.split_off_command(argv)
    return common.run_command(build_parser(), partial(_run, command=command), words, intermixed=True)


def _run(options: argparse.Namespace, command: list[str] | None) -> int:
    scope = _read_scope(options, command)
    request = _read_request(options, scope.methods)
    from dotnet_bpf.cli.trace_probe import tracing

    if options.ebpf:
        tracing.print_program(request)
    elif options.list:
        assert isinstance(scope.process, str)
        tracing.print_listing(request, scope.process, options)
    else:
        return tracing.trace(request, scope.process, scope.duration, options)
    return 0


class _Scope(NamedTuple):
    process: str | list[str]  # or the command that starts it
    methods: list[str]
    duration: float | None


def _read_scope(options: argparse.Namespace, command: list[str] | None) -> _Scope:
    """The process and the duration may each be a flag, or one of the words."""
    words = [word for word in (options.process, *options.methods) if word is not None]
    if command is not None and (options.pid or (words[:1] and words[0].isdecimal()) or not words):
        words, command = words + command, None  # as in `PID -- METHOD`, it only ends the options
    if command is not None and (options.list or not command):
        raise UsageError("--list needs a PID" if command else "give the program to start after --")
    if options.exit_status and command is None:
        raise UsageError("--exit-status goes with -- COMMAND")
    process = command or (words.pop(0) if options.pid is None and words else options.pid)
    duration = options.duration
    if words[1:] and not options.regexp and words[-1].replace(".", "", 1).isdecimal():
        if duration:
            raise UsageError("the duration is given twice")
        if not (duration := float(words.pop())):
            raise UsageError("the duration must be above zero")
    if not (words or options.ebpf):
        raise UsageError("give a PID and at least one METHOD, such as Cart::Add")
    return _Scope(process, words, duration)


def _read_request(options: argparse.Namespace, methods: Sequence[str]) -> ProbeRequest:
    from dotnet_bpf.abi.probe import MAX_SHOWN
    from dotnet_bpf.probe.request import ProbeRequest
    from dotnet_bpf.probe.values.where import parse_filter
    from dotnet_bpf.symbols.pattern.matching import MethodPattern

    arguments = list(dict.fromkeys(options.arg))
    if len(arguments) >= MAX_SHOWN:
        raise UsageError(f"--arg can be given at most {MAX_SHOWN - 1} times")
    if options.by[1:]:
        raise UsageError("give --by once. With --each, --arg shows several values of one call")
    if options.where[1:]:
        raise UsageError("give --where once, and join its comparisons with && or ||")
    slower_than_ns = common.read_slower_than_ns(options)
    return ProbeRequest(
        [MethodPattern(text, options.regexp) for text in methods],
        latency=options.latency or options.until_await or options.each or bool(options.slower_than),
        slower_than_ns=slower_than_ns,
        arguments=arguments,
        where=parse_filter(options.where[0]) if options.where else (),
        signatures=options.signatures,
        async_stacks=options.async_stacks,
        max_rate=options.max_rate,
        storage_size=options.stack_storage_size,
        by=next(iter(options.by), ""),
        each=options.each,
        until_await=options.until_await,
    )
