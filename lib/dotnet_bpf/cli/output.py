"""Where a profile goes: the terminal, a pipe, a file in any format, or a server."""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from itertools import chain

from dotnet_bpf.analysis.filters import Filters
from dotnet_bpf.cli.common import whole_number
from dotnet_bpf.cli.files import OutputFile
from dotnet_bpf.cli.messages import say
from dotnet_bpf.cli.push import add_push_options, make_pusher
from dotnet_bpf.errors import Error, UsageError
from dotnet_bpf.model import Profile, Recording
from dotnet_bpf.report import json
from dotnet_bpf.report.folded import writer as folded
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.difference import write_table
from dotnet_bpf.report.terminal.live import profile_lines
from dotnet_bpf.report.text import log2_histogram
from dotnet_bpf.report.writers import WRITERS, Writer, format_for

TIME_MARK = "%t"

_JSON = Writer((".json",), json.write, several_events=True)


class _StoreTop(argparse.Action):
    def __call__(self, parser: object, options: argparse.Namespace, value: object, flag: object = None) -> None:
        options.top, options.height = value, None


def add_output_options(parser: argparse.ArgumentParser, *, raw: bool = True, push: bool = True) -> None:
    """`raw` offers the format that holds addresses, which the command has to write itself."""
    writers = {name: writer for name, writer in WRITERS.items() if raw or writer.write}
    suffixes = ", ".join(writer.suffixes[0] for writer in writers.values())
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help=f"write here, in the suffix's format ({suffixes}); %%t is the time")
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
        action=_StoreTop,
        type=whole_number(1),
        default=Style().top,
        metavar="COUNT",
        help="rows in each table (default: up to %(default)s, and a profile's tables share one screen)",
    )
    parser.set_defaults(formats=writers, height=Style().height)
    if push:
        add_push_options(parser)


class ProfileOutput:
    """A profile's destination. It is made before the run, so that a bad option or path costs nothing."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._path: str | None = None if options.output == "-" else options.output
        self._comparing = bool(getattr(options, "diff", None))
        self._json = bool(getattr(options, "json", False)) and not self._comparing
        self._format = self._choose_format(options)
        self._writer = WRITERS.get(self._format, _JSON)
        self._filters = Filters(options.focus, options.ignore, options.hide)
        self._style = Style(options.annotations, options.plumbing, options.top, _terminal_width(), options.height)
        self._pusher = make_pusher(options)
        self._only_pushed = self._pusher is not None and not (
            options.output or options.format or options.folded or self._json
        )
        self._last_time, self._repeats, self._printed = "", 0, False
        self._check(repeated=bool(getattr(options, "interval", None)))
        if self._path is not None:
            OutputFile(self._path.replace(TIME_MARK, _time_text(time.time_ns())))

    @property
    def wants_raw(self) -> bool:
        """Whether the format holds addresses. The command then makes the bytes, and calls `write_bytes`."""
        return self._writer.write is None

    @property
    def shows_table(self) -> bool:
        """Whether the table goes to standard output. It holds the totals, the warnings and the histograms."""
        return self._format == "table" and self._path is None and not self._only_pushed

    @property
    def holds_several_events(self) -> bool:
        return self._writer.several_events or self._only_pushed

    def require_room(self, *, events: int, timeline: bool) -> None:
        """Raises UsageError if the format would lose a part of what is about to be recorded."""
        if events > 1 and not self.holds_several_events:
            able = ", ".join(name for name, writer in WRITERS.items() if writer.several_events)
            raise UsageError(f"{self._format} holds only one event. Give -o FILE or --format, for one of {able}.")
        if timeline and not (self._writer.timeline and not self._only_pushed):
            able = " or ".join(f"-o FILE{writer.suffixes[0]}" for writer in WRITERS.values() if writer.timeline)
            raise UsageError(f"{'--push' if self._only_pushed else self._format} holds no timeline. Give {able}.")

    def write(self, *profiles: Profile) -> None:
        """A profile for each event."""
        assert self._writer.write, "a raw recording goes through write_bytes"
        shown = [self._filters.apply(profile) for profile in profiles]
        if self._pusher:
            for profile in shown:
                self._pusher.push(profile)
        if not self._only_pushed:
            style = self._style._replace(width=None) if self._path else self._style
            self.write_bytes(self._writer.write(shown, style), shown[0].recording, shown)
        if self._json and self._writer is not _JSON:
            self._print(json.write(shown, self._style))
        for profile, whole in zip(shown, profiles, strict=True) if not self.shows_table else ():
            for histogram in profile.recording.histograms:
                say(log2_histogram(histogram))
            for diagnostic in profile.recording.diagnostics:
                if diagnostic not in whole.recording.diagnostics:
                    say(diagnostic.text)

    def live_lines(self, profiles: Sequence[Profile], width: int, height: int) -> list[str]:
        return profile_lines(list(map(self._filters.apply, profiles)), self._style, width, height)

    def write_difference(self, before: Profile, after: Profile, in_place_of_table: bytes | None = None) -> None:
        """They are comparable and filtered already. A difference that goes to a file is printed as a table too."""
        assert self._writer.write_difference, "the options were checked"
        if self._path or not in_place_of_table:
            style = self._style._replace(width=None) if self._path else self._style
            self.write_bytes([self._writer.write_difference(before, after, style)], after.recording)
        if in_place_of_table or (self._path and self._format != "table"):
            self._print([in_place_of_table or write_table(before, after, self._style)])

    def write_bytes(self, pieces: Iterable[bytes], recording: Recording, fallback: Sequence[Profile] = ()) -> None:
        """If the file cannot be written after all, as on a full disk, `fallback` is printed so that it is not lost."""
        if self._path is None:
            self._print(pieces)
            return
        path = self._path.replace(TIME_MARK, self._unique_time(recording))
        try:
            with OutputFile(path).open() as file:
                file.writelines(pieces)
        except Error as error:
            if not fallback:
                raise
            try:
                for profile in fallback:
                    heading = [f"# {profile.recording.event}\n".encode()] if fallback[1:] else []
                    self._print(chain(heading, folded.write(profile, self._style)))
            except OSError:
                raise error from None
            raise Error(f"{error} The folded stacks went to standard output instead; --from reads them.") from error
        say(f"Wrote {path}")

    def close(self) -> bool:
        """Returns whether every profile that was to be pushed got there."""
        pusher, self._pusher = self._pusher, None
        if pusher is None or not pusher.offered:
            return True
        pusher.close()
        say(f"Pushed {pusher.delivered} of {pusher.offered} profiles.")
        return pusher.delivered == pusher.offered

    def _choose_format(self, options: argparse.Namespace) -> str:
        if options.folded and options.format not in (None, "folded"):
            raise UsageError(f"-f means --format folded, so it cannot go with --format {options.format}")
        if named := "folded" if options.folded else options.format:
            return str(named)
        if self._json and not format_for(self._path or ""):
            return "json"
        if self._path is None or self._path.startswith("/dev/"):
            return "table" if self._comparing or (self._path is None and sys.stdout.isatty()) else "folded"
        if (by_suffix := format_for(self._path)) not in options.formats:
            suffixes = ", ".join(writer.suffixes[0] for writer in options.formats.values())
            raise UsageError(f"the name '{self._path}' tells no format. End it in one of {suffixes}, or give --format.")
        return str(by_suffix)

    def _check(self, repeated: bool) -> None:
        if self._comparing and (self._pusher or not self._writer.write_difference):
            able = ", ".join(name for name, writer in WRITERS.items() if writer.write_difference)
            raise UsageError(f"a difference can only be written as one of {able}")
        if self.wants_raw and (self._pusher or self._json or any(self._filters)):
            raise UsageError("a raw recording has no names to filter, rank or push. Do that later, with --from.")
        if self._path is None and self._writer.binary and sys.stdout.isatty():
            raise UsageError(f"{self._format} is binary. Give -o FILE, or a pipe.")
        if repeated and self._path is None and self._format not in ("table", "folded", "json"):
            raise UsageError(
                f"-i with {self._format} needs a file for each interval: -o NAME-%t{self._writer.suffixes[0]}"
            )
        if repeated and self._path and TIME_MARK not in self._path and not self._path.startswith("/dev/"):
            raise UsageError(f"each interval would replace '{self._path}'. Put %t in the name, for the time.")

    def _unique_time(self, recording: Recording) -> str:
        """Intervals that start in the same second are numbered."""
        text = _time_text(recording.start_ns or time.time_ns())
        self._repeats = self._repeats + 1 if text == self._last_time else 0
        self._last_time = text
        return f"{text}_{self._repeats:03}" if self._repeats else text

    def _print(self, pieces: Iterable[bytes]) -> None:
        sys.stdout.flush()
        if self._printed and self._format == "table" and not self._json:
            sys.stdout.buffer.write(b"\n")
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
        self._printed = True


def _terminal_width() -> int | None:
    return (os.get_terminal_size(sys.stdout.fileno()).columns or None) if sys.stdout.isatty() else None


def _time_text(time_ns: int) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time_ns // 10**9))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None
