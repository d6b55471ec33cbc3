"""dotnet-requests: which route is slow, or failing?"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from dotnet_bpf.cli import common, console

_USAGE = "%(prog)s [options] PID [DURATION]"
_EXAMPLES = """\
  dotnet-requests 181                     # each route's latency, its SQL and HTTP calls, and the pools
  dotnet-requests --slower-than 200 181   # each request over 200 ms, with its calls in order
  dotnet-requests -i 10 --json Shop       # a line of JSON every 10 seconds"""
_DEFAULT_TOP = 20


def build_parser() -> argparse.ArgumentParser:
    description = "Count and time a .NET service's requests by route, with the SQL and HTTP calls that each waits for."
    parser = common.new_parser("dotnet-requests", description, _EXAMPLES, _USAGE)
    add = parser.add_argument
    common.add_process_and_duration(parser)
    add("--slower-than", type=common.positive_number, metavar="MS", help="print each slower request, with its calls")
    add("--no-outgoing", action="store_true", help="leave out calls and pools")
    add("--unmasked", action="store_true", help="show SQL literals and whole URLs, which may hold secrets")
    common.add_own_code_options(parser)
    add("--top", type=common.whole_number(1), default=_DEFAULT_TOP, metavar="N", help="rows (default: %(default)s)")
    common.add_max_rate_option(parser, "requests")
    add("--json", action="store_true", help="print each report as one line of JSON")
    common.add_run_options(parser)
    common.add_rundown_option(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return common.run_command(build_parser(), _run, argv, intermixed=True)


def _run(options: argparse.Namespace) -> None:
    if options.ebpf:
        from dotnet_bpf.requests.program import VARIANT

        console.write(VARIANT.text())
        return
    process, duration = common.read_process_and_duration(options)
    slower_than_ns = common.read_slower_than_ns(options)
    from dotnet_bpf.cli.requests.tracing import trace

    trace(process, duration, slower_than_ns, options)
