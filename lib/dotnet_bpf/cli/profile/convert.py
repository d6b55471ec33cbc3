"""dotnet-profile --from and --diff: saved profiles in, any output out. Neither needs root."""

from __future__ import annotations

import argparse

from dotnet_bpf.cli.messages import say
from dotnet_bpf.cli.output import ProfileOutput
from dotnet_bpf.errors import Error, UsageError
from dotnet_bpf.model import Profile, Unit
from dotnet_bpf.report import summary
from dotnet_bpf.report.readers import Input, add_up, read_profile


def add_convert_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("saved profiles")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--from",
        dest="from_files",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="read a saved profile (folded, pprof, .trace.json or .mlpd; - is standard input), or add up several",
    )
    add("--diff", nargs=2, metavar=("BEFORE", "AFTER"), help="show what grew and shrank between two saved profiles")
    add = group.add_argument
    add("--normalize", action="store_true", help="with --diff, scale BEFORE to the total of AFTER")
    units = [unit.value for unit in Unit]
    add("--unit", choices=units, metavar="UNIT", help="what a folded file counts: %(choices)s (default: samples)")


def wants_convert(options: argparse.Namespace) -> bool:
    """Whether the command is to read files, and not to sample."""
    if options.normalize and not options.diff:
        raise UsageError("--normalize goes with --diff")
    if options.unit and not (options.from_files or options.diff):
        raise UsageError("--unit goes with --from or --diff")
    return bool(options.from_files or options.diff)


def convert(options: argparse.Namespace) -> None:
    output = ProfileOutput(options)
    if output.wants_raw:
        raise UsageError("a raw recording can only be made from a running process. Choose another format.")
    if options.diff:
        before, after = (_read(path, options) for path in options.diff)
        output.write_difference(before, after, options.normalize)
        return
    profile = add_up([_read(path, options) for path in options.from_files])
    if not output.shows_table:
        say("\n".join([f"Read {summary.facts(profile)}.", *summary.caveats(profile)]))
    output.write(profile)
    if not output.close():
        raise Error("the profile did not reach the server. Check the URL of --push, and try again.")


def _read(path: str, options: argparse.Namespace) -> Profile:
    from dotnet_bpf.symbols.symbolizer import NameOptions

    unit = Unit(options.unit) if options.unit else None
    names = NameOptions(options.signatures, options.lines, options.map_dir, options.symbol_dir)
    return read_profile(Input("/dev/stdin" if path == "-" else path, unit, names))
