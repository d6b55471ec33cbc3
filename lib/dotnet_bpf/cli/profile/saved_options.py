"""The options of --from and --diff. A live run parses them too, so this loads none of what reads a file."""

from __future__ import annotations

import argparse
import contextlib
import math

from dotnet_bpf.cli.output import output_paths
from dotnet_bpf.errors import UsageError
from dotnet_bpf.model.units import UNIT_RATIOS


def add_convert_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("saved profiles")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--from",
        dest="from_files",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="read a profile (pprof, folded, .nettrace, speedscope, .trace.json, .mlpd; - is standard input), "
        "or add up several",
    )
    add("--diff", nargs=2, metavar=("BEFORE", "AFTER"), help="show what grew and shrank between two saved profiles")
    add = group.add_argument
    add(
        "--time",
        type=_stretch,
        action="append",
        default=[],
        metavar="START-END",
        help="keep only this stretch of a timeline: seconds, or times such as 03:12:10-03:12:20; END may be left out. "
        "With --diff, give it once for each side",
    )
    _add_compare_options(group)
    add(
        "--unit",
        choices=list(UNIT_RATIOS),
        metavar="UNIT",
        help="what a folded file counts: %(choices)s (default: samples)",
    )


def wants_convert(options: argparse.Namespace) -> bool:
    """Whether the command is to read files, and not to sample."""
    _check_compare_options(options)
    if options.unit and not (options.from_files or options.diff):
        raise UsageError("--unit goes with --from or --diff")
    if len(options.time) > (2 if options.diff else 1 if options.from_files else 0):
        raise UsageError("--time goes once with --from, and once or twice with --diff")
    if options.timeline and (options.from_files or options.diff):
        raise UsageError("--timeline is for recording. A file's timeline is always read")
    return bool(options.from_files or options.diff)


def _add_compare_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--normalize", action="store_true", help="with --diff, scale BEFORE to the total of AFTER")
    add(
        "--fail-above",
        type=_percentage,
        metavar="PERCENT",
        help="with --diff, give status 3 if what the filters keep grew by more than this, and than sampling noise",
    )


def _check_compare_options(options: argparse.Namespace) -> None:
    if not options.diff and (options.normalize or options.fail_above is not None):
        raise UsageError(f"{'--normalize' if options.normalize else '--fail-above'} goes with --diff")
    if options.fail_above is not None and options.normalize and not (options.focus or options.ignore or options.hide):
        raise UsageError("--normalize makes the totals equal, so --fail-above needs a filter, such as --focus")
    if options.json and None in output_paths(options) and (options.folded or options.format):
        raise UsageError("--json takes standard output, so another format needs -o FILE")


def _percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < math.inf:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage, such as 10")


def _stretch(text: str) -> object:
    from dotnet_bpf.cli.profile.stretches import parse_stretch

    return parse_stretch(text)
