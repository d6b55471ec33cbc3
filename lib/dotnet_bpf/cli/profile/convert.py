"""dotnet-profile --from and --diff: saved profiles in, any output out. Neither needs root."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from dotnet_bpf.analysis.addition import add_up
from dotnet_bpf.analysis.ownership import own_assemblies, with_owners
from dotnet_bpf.analysis.timeline import ClockStretch, Stretch
from dotnet_bpf.cli.common import read_own_code, read_symbol_options
from dotnet_bpf.cli.console import say
from dotnet_bpf.cli.output import ProfileOutput
from dotnet_bpf.cli.profile.compare import compare
from dotnet_bpf.cli.profile.options import event_words, read_grouping
from dotnet_bpf.errors import Error, UsageError
from dotnet_bpf.model import Profile
from dotnet_bpf.report import summary
from dotnet_bpf.report.choice import other_events
from dotnet_bpf.report.readers import Input, read_profiles


def convert(options: argparse.Namespace) -> int:
    """Returns the exit status."""
    output = ProfileOutput(options)
    if output.wants_raw:
        raise UsageError("a raw recording can only be made from a running process. Choose another format.")
    events = event_words(options) if options.event_given else []
    if options.diff:
        if events[1:]:
            raise UsageError("--diff compares one event at a time")
        stretches = (options.time * 2)[:2] or [None, None]
        pair = _read_all(options.diff, events, options)
        sides = [
            _cut(_only_first(each), path, when) for each, path, when in zip(pair, options.diff, stretches, strict=True)
        ]
        return compare(sides[0], sides[1], output, options)
    output.require_room(events=len(events), timeline=False)
    files = _read_all(options.from_files, events, options)
    if len(set(map(len, files))) > 1:
        raise Error("the files hold different events, so they cannot be added. Choose one with -e.")
    profiles = [add_up(same_event) for same_event in zip(*files, strict=True)]
    if not output.holds_several_events:
        profiles = [_only_first(profiles)]
    profiles = [_cut(profile, options.from_files[0], next(iter(options.time), None)) for profile in profiles]
    for profile in profiles if not output.shows_table else ():
        event = f"{profile.recording.event}: " if profiles[1:] else ""
        say("\n".join([f"Read {event}{summary.facts(profile)}.", *summary.caveats(profile)]))
    output.write(*profiles)
    if not output.close():
        raise Error("the profile did not reach the server. The warning above tells why.")
    return 0


def _read_all(paths: Sequence[str], events: Sequence[str], options: argparse.Namespace) -> list[list[Profile]]:
    """The profiles of each file. What one file tells of the application's assemblies serves the others too."""
    files, patterns = [_read(path, events, options) for path in paths], read_own_code(options)
    known = own_assemblies(frame for each in chain(*files) for frame in each.frames) if files[1:] else {}
    if not (known or patterns.rules):
        return files
    return [[with_owners(profile, known, patterns) for profile in profiles] for profiles in files]


def _read(path: str, events: Sequence[str], options: argparse.Namespace) -> list[Profile]:
    names = read_symbol_options(options)
    profiles = read_profiles(Input("/dev/stdin" if path == "-" else path, options.unit, names, events))
    grouping = read_grouping(options)
    for profile in profiles:
        if options.by and profile.total and (missing := grouping.unrecorded(profile)):
            raise Error(f"{path} does not tell each stack's {missing[0]}. Record with --by, to a .pb.gz file.")
    return list(map(grouping.apply, profiles))


def _only_first(profiles: Sequence[Profile]) -> Profile:
    first, *others = profiles
    return replace(first, recording=first.recording.noting(*other_events([each.recording.event for each in others])))


def _cut(profile: Profile, path: str, stretch: Stretch | ClockStretch | None) -> Profile:
    try:
        return stretch.apply(profile) if stretch else profile
    except Error as error:
        raise Error(f"cannot cut {path} by --time: {error}") from None
