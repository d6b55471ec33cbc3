"""The options of dotnet-profile that say what to count, and in which process."""

from __future__ import annotations

import argparse

from dotnet_bpf.cli.common import positive_number, whole_number
from dotnet_bpf.collect.base import Request
from dotnet_bpf.collect.events import EVENTS, find_event
from dotnet_bpf.errors import UsageError
from dotnet_bpf.model.defaults import DEFAULT_FREQUENCY, DEFAULT_MAX_RATE

_frequency = whole_number(1, 10**9)

# The fields of a Request that only some events take.
_FLAGS = {
    "frequency": "-F or /HZ",
    "period": "-c",
    "min_block_us": "-m",
    "include_idle": "-I",
    "unfreed": "--unfreed",
    "max_rate": "--max-rate",
}


def add_event_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("events")
    add = group.add_argument
    names = ", ".join(event.name for event in EVENTS)
    add("-e", "--event", default=EVENTS[0].name, metavar="EVENT[/HZ]", help=f"{names} (default: %(default)s)")
    add("--list-events", action="store_true", help="show which events work on this machine")
    add = group.add_mutually_exclusive_group().add_argument
    add("-F", "--frequency", type=_frequency, metavar="HZ", help=f"samples a second (default: {DEFAULT_FREQUENCY})")
    add("-c", "--count", dest="period", type=whole_number(1), metavar="PERIOD", help="sample one event in PERIOD")
    add = group.add_mutually_exclusive_group().add_argument
    add("-U", "--user-stacks-only", action="store_true", help="show user frames only")
    add("-K", "--kernel-stacks-only", action="store_true", help="show kernel frames only, and no sample without any")
    add = group.add_argument
    add("--threads", action="store_true", help="put each thread under its own root, NAME/TID")
    add(
        "-m",
        "--min-block-time",
        dest="min_block_us",
        type=whole_number(0, 1 << 40),
        metavar="MICROSECONDS",
        help="offcpu and wall: leave out shorter waits (default: 1)",
    )
    add("-I", "--include-idle", action="store_true", default=None, help="offcpu and wall: keep idle threads")
    add("--unfreed", action="store_true", default=None, help="malloc: keep only what was not freed")
    add(
        "--max-rate",
        type=whole_number(0, 10**9),
        metavar="HITS",
        help=f"malloc: above this many hits a second, estimate from bursts (default: {DEFAULT_MAX_RATE}; 0: never)",
    )


def read_request(options: argparse.Namespace) -> Request:
    name, slash, hertz = options.event.partition("/")
    event = find_event(name)
    given = {field: getattr(options, field) for field in _FLAGS if getattr(options, field) is not None}
    if slash:
        if given.keys() & {"frequency", "period"}:
            raise UsageError(f"-e {options.event} has its rate, so it cannot go with -F or -c")
        try:
            given["frequency"] = _frequency(hertz)
        except argparse.ArgumentTypeError as error:
            raise UsageError(f"the frequency in -e {options.event}: {error}") from None
    for field in given.keys() - event.takes:
        raise UsageError(f"{_FLAGS[field]} does not apply to -e {event.name}")
    return Request(
        event.name,
        user_frames=not options.kernel_stacks_only,
        kernel_frames=not options.user_stacks_only,
        threads=options.threads,
        storage_size=options.stack_storage_size,
        **given,
    )


def settle_subject(options: argparse.Namespace) -> None:
    """Leaves the process in `options.pid` and the seconds in `options.duration`, however they were given."""
    numbers = [word for word in (options.process, options.seconds) if word is not None]
    subjects = [options.pid is not None, options.all, options.command is not None]
    if sum(subjects) > 1 or (any(subjects) and len(numbers) > 1):
        raise UsageError("give only one of PID, --all and -- COMMAND")
    if options.command == []:
        raise UsageError("no command follows --")
    if not any(subjects):
        if not numbers:
            raise UsageError("give a PID, --all, or -- COMMAND")
        options.pid = numbers.pop(0)
    if numbers:
        if options.duration:
            raise UsageError("the duration is given twice")
        try:
            options.duration = positive_number(numbers[0])
        except argparse.ArgumentTypeError as error:
            raise UsageError(f"DURATION: {error}") from None
