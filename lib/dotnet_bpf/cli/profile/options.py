"""The options of dotnet-profile that say what to count, and in which process."""

from __future__ import annotations

import argparse
from typing import NamedTuple

from dotnet_bpf.cli.common import positive_number, whole_number
from dotnet_bpf.collect.events import EVENTS, Event, find_event
from dotnet_bpf.errors import UsageError
from dotnet_bpf.model.defaults import DEFAULT_FREQUENCY, DEFAULT_MAX_RATE

_frequency = whole_number(1, 10**9)

# The flags for the events' own options.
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


def read_event(options: argparse.Namespace) -> Event:
    name, slash, hertz = options.event.partition("/")
    kind = find_event(name)
    given = {field: getattr(options, field) for field in _FLAGS if getattr(options, field) is not None}
    if slash:
        if given.keys() & {"frequency", "period"}:
            raise UsageError(f"-e {options.event} has its rate, so it cannot go with -F or -c")
        try:
            given["frequency"] = _frequency(hertz)
        except argparse.ArgumentTypeError as error:
            raise UsageError(f"the frequency in -e {options.event}: {error}") from None
    for field in given.keys() - kind.type.options():
        raise UsageError(f"{_FLAGS[field]} does not apply to -e {kind.name}")
    return kind.type(kind.name, **given)


class Scope(NamedTuple):
    """What to profile, and for how long. With neither a process nor a command, it is every .NET process."""

    process: str | None
    command: list[str] | None
    duration: float | None


def read_scope(options: argparse.Namespace, command: list[str] | None) -> Scope:
    words = [word for word in (options.process, options.seconds) if word is not None]
    subjects = [options.pid is not None, options.all, command is not None]
    if sum(subjects) > 1 or (any(subjects) and len(words) > 1):
        raise UsageError("give only one of PID, --all and -- COMMAND")
    if command == []:
        raise UsageError("no command follows --")
    if not (any(subjects) or words):
        raise UsageError("give a PID, --all, or -- COMMAND")
    process = options.pid if any(subjects) else words.pop(0)
    if words and options.duration:
        raise UsageError("the duration is given twice")
    try:
        return Scope(process, command, positive_number(words[0]) if words else options.duration)
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"DURATION: {error}") from None
