"""The output formats. A new one is a file and a line here."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from dotnet_bpf.model import Profile
from dotnet_bpf.report.style import Style

Write = Callable[[Sequence[Profile], Style], Iterable[bytes]]  # a profile for each event in, the file's pieces out


class Writer(NamedTuple):
    suffixes: tuple[str, ...]
    write: Write | None  # None if it holds addresses, which a Profile no longer has
    write_difference: Callable[[Profile, Profile, Style], bytes] | None = None
    binary: bool = False
    several_events: bool = False
    timeline: bool = False
    is_view: bool = False  # it is for people, and may leave out what a saved profile keeps


def _function(module: str, name: str) -> Callable[..., Any]:
    """Its module is loaded at the call, since a run needs only one format."""
    return lambda *arguments: getattr(importlib.import_module(f"dotnet_bpf.report.{module}"), name)(*arguments)


_table, _folded = _function("terminal.table", "write"), _function("folded.writer", "write")
_page, _svg = _function("flamegraph.page", "write"), _function("flamegraph.svg", "write")
_speedscope = _function("speedscope.writer", "write")

JSON = Writer((".json",), _function("json", "write"), several_events=True, is_view=True)
WRITERS = {
    "table": Writer(
        (".txt",),
        lambda profiles, style: [b"\n".join(_table(profile, style) for profile in profiles)],
        _function("terminal.difference", "write_table"),
        several_events=True,
        is_view=True,
    ),
    "folded": Writer(
        (".folded", ".collapsed"),
        lambda only, style: _folded(only[0], style),
        _function("folded.writer", "write_difference"),
    ),
    "html": Writer(
        (".html", ".htm"),
        lambda profiles, style: [_page(profiles, style)],
        _function("flamegraph.page", "write_difference"),
        several_events=True,
        timeline=True,
        is_view=True,
    ),
    "svg": Writer(
        (".svg",),
        lambda only, style: [_svg(only[0], style)],
        _function("flamegraph.svg", "write_difference"),
        is_view=True,
    ),
    "pprof": Writer(
        (".pb.gz", ".pprof"), _function("pprof.writer", "write_all"), binary=True, several_events=True, timeline=True
    ),
    "speedscope": Writer((".speedscope.json",), lambda each, style: [_speedscope(each, style)], several_events=True),
    "trace": Writer((".trace.json",), None),
}


def format_for(path: str) -> str | None:
    return next((name for name, writer in WRITERS.items() if path.lower().endswith(writer.suffixes)), None)
