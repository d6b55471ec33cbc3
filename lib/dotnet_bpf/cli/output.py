"""Where a profile goes: the terminal, a pipe, a file in any format, or a server."""

from __future__ import annotations

import argparse
import contextlib
import functools
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from dotnet_bpf.analysis.filters import Filters
from dotnet_bpf.cli import console
from dotnet_bpf.cli.common import was_given, whole_number
from dotnet_bpf.cli.console import say
from dotnet_bpf.cli.files import OutputFile, is_stream
from dotnet_bpf.cli.push import add_push_options, make_pusher
from dotnet_bpf.errors import Error, UsageError
from dotnet_bpf.model import Profile, Recording
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.text import log2_histogram
from dotnet_bpf.report.writers import JSON, WRITERS, Writer, format_for

TIME_MARK = "%t"


def add_output_options(parser: argparse.ArgumentParser, *, raw: bool = True, push: bool = True) -> None:
    """`raw` offers the format that holds addresses, which the command has to write itself."""
    writers = {name: writer for name, writer in WRITERS.items() if raw or writer.write}
    suffixes = ", ".join(writer.suffixes[0] for writer in writers.values())
    add = parser.add_argument_group("output").add_argument
    text = f"write here, in the suffix's format ({suffixes}); %%t is the time (repeatable)"
    add("-o", "--output", action="append", metavar="FILE", help=text)
    add("--format", choices=list(writers), metavar="FORMAT", help="one of %(choices)s, whatever the suffix")
    add("-f", "--folded", action="store_true", help="print folded stacks, even on a terminal")
    add(
        "-a",
        "--annotations",
        action="store_true",
        help="mark frames: _[j] JIT, _[r] ReadyToRun, _[i] inlined, _[s] stub, _[k] kernel",
    )
    add("--focus", type=_pattern, metavar="REGEX", help="keep only the stacks with a frame that matches")
    add("--ignore", type=_pattern, metavar="REGEX", help="drop the stacks with a frame that matches")
    add("--hide", type=_pattern, metavar="REGEX", help="drop the frames that match")
    add("--plumbing", action="store_true", help="show async and thread-pool frames, and the compiler's names")
    add(
        "--top",
        type=whole_number(1),
        default=Style().top,
        metavar="COUNT",
        help="rows in each table (default: up to %(default)s, and a profile's tables share one screen)",
    )
    parser.set_defaults(formats=writers)
    if push:
        add_push_options(parser)


def output_paths(options: argparse.Namespace) -> list[str | None]:
    """The files of -o, each once. None stands for standard output."""
    return [None if path == "-" else path for path in dict.fromkeys(options.output or ["-"])]


class _Destination(NamedTuple):
    path: str | None  # None for standard output
    format: str

    @property
    def writer(self) -> Writer:
        return WRITERS.get(self.format, JSON)


class ProfileOutput:
    """A profile's destinations. It is made before the run, so that a bad option or path costs nothing."""

    def __init__(self, options: argparse.Namespace, *, private: bool = False) -> None:
        self._private = private
        self._comparing = bool(getattr(options, "diff", None))
        self._json = bool(getattr(options, "json", False)) and not self._comparing
        paths = output_paths(options)
        if paths[1:] and (options.folded or options.format):
            raise UsageError("with several -o, each file's suffix gives its format. Leave out -f and --format.")
        self._destinations = [_Destination(path, self._choose_format(path, options)) for path in paths]
        self._filters = Filters(options.focus, options.ignore, options.hide)
        self._keeps_idle = bool(getattr(options, "include_idle", False))
        height = None if was_given(options, "top") else Style().height
        self._style = Style(options.annotations, options.plumbing, options.top, console.terminal_width(), height)
        self._pusher = make_pusher(options)
        if self._pusher and not (options.output or options.format or options.folded or self._json):
            self._destinations = []
        self._last_time, self._repeats, self._printed = "", 0, False
        if self._comparing and self._pusher:
            raise _no_difference()
        for destination in self._destinations:
            self._check(destination, repeated=bool(getattr(options, "interval", None)))
        for path in filter(None, paths):
            OutputFile(path.replace(TIME_MARK, _time_text(time.time_ns())))

    @property
    def wants_raw(self) -> bool:
        """Whether a format holds addresses. The command then has to make those bytes."""
        return any(each.writer.write is None for each in self._destinations)

    @property
    def shows_table(self) -> bool:
        """Whether the table goes to standard output. It holds the totals, the warnings and the histograms."""
        return _Destination(None, "table") in self._destinations

    @property
    def holds_several_events(self) -> bool:
        return all(each.writer.several_events for each in self._destinations)

    def require_room(self, *, events: int, timeline: bool) -> None:
        """Raises UsageError if a part of what is about to be recorded would be lost."""
        for each in self._destinations:
            if events > 1 and not each.writer.several_events:
                able = ", ".join(name for name, writer in WRITERS.items() if writer.several_events)
                raise UsageError(f"{each.format} holds only one event. Give -o FILE or --format, for one of {able}.")
        if timeline and not any(each.writer.timeline for each in self._destinations):
            able = " or ".join(f"-o FILE{writer.suffixes[0]}" for writer in WRITERS.values() if writer.timeline)
            lacking = self._destinations[0].format if self._destinations else "--push"
            raise UsageError(f"{lacking} holds no timeline. Give {able}.")

    def write(self, *profiles: Profile, raw: bytes = b"") -> None:
        """Takes a profile for each event, and the raw recording if one is wanted."""
        shown = [self._filters.apply(profile) for profile in profiles]
        if self._pusher:
            for profile in shown:
                self._pusher.push(profile)
        viewed = functools.cache(lambda: self._viewed(shown))

        def render(writer: Writer, style: Style) -> Iterable[bytes]:
            return writer.write(viewed() if writer.is_view else shown, style) if writer.write else [raw]

        self._deliver(render, shown)
        if self._json and all(each.writer is not JSON for each in self._destinations):
            console.write(render(JSON, self._style))
        for profile, whole in zip(shown, profiles, strict=True) if not self.shows_table else ():
            for histogram in profile.recording.histograms:
                say(log2_histogram(histogram))
            for diagnostic in profile.recording.diagnostics:
                if diagnostic not in whole.recording.diagnostics:
                    say(diagnostic.text)

    def live_lines(self, profiles: Sequence[Profile], width: int, height: int) -> list[str]:
        from dotnet_bpf.report.terminal.live import profile_lines

        return profile_lines(self._viewed(map(self._filters.apply, profiles)), self._style, width, height)

    def write_difference(self, before: Profile, after: Profile, in_place_of_table: bytes | None = None) -> None:
        """Writes how two comparable, filtered profiles differ. If that goes to files, a table is printed too."""

        from dotnet_bpf.report.terminal.difference import write_table

        def render(writer: Writer, style: Style) -> list[bytes]:
            assert writer.write_difference, "the options were checked"
            return [writer.write_difference(before, after, style)]

        if in_place_of_table:
            self._destinations = [each for each in self._destinations if each.path]
        self._deliver(render, [after], falls_back=False)
        if in_place_of_table or all(each.path and each.format != "table" for each in self._destinations):
            console.write([in_place_of_table or write_table(before, after, self._style)])

    def close(self) -> bool:
        """Returns whether every profile that was to be pushed got there."""
        pusher, self._pusher = self._pusher, None
        if pusher is None or not pusher.offered:
            return True
        pusher.close()
        say(f"Pushed {pusher.delivered} of {pusher.offered} profiles.")
        return pusher.delivered == pusher.offered

    def _viewed(self, profiles: Iterable[Profile]) -> list[Profile]:
        from dotnet_bpf.analysis.idle_threads import without_idle_threads

        return list(profiles if self._keeps_idle else map(without_idle_threads, profiles))

    def _deliver(
        self,
        render: Callable[[Writer, Style], Iterable[bytes]],
        profiles: Sequence[Profile],
        *,
        falls_back: bool = True,
    ) -> None:
        """A file that cannot be written after all, as on a full disk, costs neither the others nor the stacks."""
        time_text, failures = self._unique_time(profiles[0].recording), []
        for destination in sorted(self._destinations, key=lambda each: each.path is None):  # a reader may stall
            if destination.path is None:
                gap = [b"\n"] if self._printed and destination.format == "table" and not self._json else []
                console.write(chain(gap, render(destination.writer, self._style)))
                self._printed = True
                continue
            path = destination.path.replace(TIME_MARK, time_text)
            try:
                with OutputFile(path, private=self._private or not destination.writer.write).open() as file:
                    file.writelines(render(destination.writer, self._style._replace(width=None)))
                say(f"Wrote {path}")
            except Error as error:
                failures.append(str(error))
        if failures and falls_back:
            from dotnet_bpf.report.folded import writer as folded

            with contextlib.suppress(OSError):
                for profile in profiles:
                    heading = [f"# {profile.recording.event}\n".encode()] if profiles[1:] else []
                    console.write(chain(heading, folded.write(profile, self._style)))
                failures.append("The folded stacks went to standard output instead; --from reads them.")
        if failures:
            raise Error(" ".join(failures))

    def _choose_format(self, path: str | None, options: argparse.Namespace) -> str:
        if options.folded and options.format not in (None, "folded"):
            raise UsageError(f"-f means --format folded, so it cannot go with --format {options.format}")
        if named := "folded" if options.folded else options.format:
            return str(named)
        if self._json and not format_for(path or ""):
            return "json"
        if path is None or (path.startswith("/dev/") and not format_for(path)):
            return "table" if self._comparing or (path is None and sys.stdout.isatty()) else "folded"
        if (by_suffix := format_for(path)) not in options.formats:
            suffixes = ", ".join(writer.suffixes[0] for writer in options.formats.values())
            raise UsageError(f"the name '{path}' tells no format. End it in one of {suffixes}, or give --format.")
        return str(by_suffix)

    def _check(self, destination: _Destination, repeated: bool) -> None:
        (path, name), writer = destination, destination.writer
        if self._comparing and not writer.write_difference:
            raise _no_difference()
        if not writer.write and (self._pusher or self._json or any(self._filters)):
            raise UsageError("a raw recording has no names to filter, rank or push. Do that later, with --from.")
        if path is None and writer.binary and sys.stdout.isatty():
            raise UsageError(f"{name} is binary. Give -o FILE, or a pipe.")
        if repeated and path is None and name not in ("table", "folded", "json"):
            raise UsageError(f"-i with {name} needs a file for each interval: -o NAME-%t{writer.suffixes[0]}")
        if repeated and path and TIME_MARK not in path and not is_stream(path):
            raise UsageError(f"each interval would replace '{path}'. Put %t in the name, for the time.")

    def _unique_time(self, recording: Recording) -> str:
        """Intervals that start in the same second are numbered."""
        text = _time_text(recording.start_ns or time.time_ns())
        self._repeats = self._repeats + 1 if text == self._last_time else 0
        self._last_time = text
        return f"{text}_{self._repeats:03}" if self._repeats else text


def _no_difference() -> UsageError:
    able = ", ".join(name for name, writer in WRITERS.items() if writer.write_difference)
    return UsageError(f"a difference can only be written as one of {able}")


def _time_text(time_ns: int) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time_ns // 10**9))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None
