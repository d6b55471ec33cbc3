"""The output formats. A new one is a file and a line here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from dotnet_bpf.model import Profile
from dotnet_bpf.report.flamegraph import page, svg
from dotnet_bpf.report.folded import writer as folded
from dotnet_bpf.report.pprof import writer as pprof
from dotnet_bpf.report.speedscope import writer as speedscope
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal import difference, table

Write = Callable[[Sequence[Profile], Style], Iterable[bytes]]  # a profile for each event in, the file's pieces out


class Writer(NamedTuple):
    suffixes: tuple[str, ...]
    write: Write | None  # None if it holds addresses, which a Profile no longer has
    write_difference: Callable[[Profile, Profile, Style], bytes] | None = None
    binary: bool = False
    several_events: bool = False
    timeline: bool = False
    is_view: bool = False  # it is for people, and may leave out what a saved profile keeps


def _tables(profiles: Sequence[Profile], style: Style) -> list[bytes]:
    return [b"\n".join(table.write(profile, style) for profile in profiles)]


WRITERS = {
    "table": Writer((".txt",), _tables, difference.write_table, several_events=True, is_view=True),
    "folded": Writer(
        (".folded", ".collapsed"), lambda only, style: folded.write(only[0], style), folded.write_difference
    ),
    "html": Writer(
        (".html", ".htm"),
        lambda profiles, style: [page.write(profiles, style)],
        page.write_difference,
        several_events=True,
        timeline=True,
        is_view=True,
    ),
    "svg": Writer((".svg",), lambda only, style: [svg.write(only[0], style)], svg.write_difference, is_view=True),
    "pprof": Writer((".pb.gz", ".pprof"), pprof.write_all, binary=True, several_events=True, timeline=True),
    "speedscope": Writer(
        (".speedscope.json",), lambda each, style: [speedscope.write(each, style)], several_events=True
    ),
    "trace": Writer((".trace.json",), None),
}


def format_for(path: str) -> str | None:
    return next((name for name, writer in WRITERS.items() if path.lower().endswith(writer.suffixes)), None)
