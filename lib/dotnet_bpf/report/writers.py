"""The output formats. A new one is a file and a line here."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from dotnet_bpf.model import Profile
from dotnet_bpf.report import speedscope
from dotnet_bpf.report.flamegraph import page, svg
from dotnet_bpf.report.folded import writer as folded
from dotnet_bpf.report.pprof import writer as pprof
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal import difference, table


class Writer(NamedTuple):
    suffixes: tuple[str, ...]
    write: Callable[[Profile, Style], bytes] | None  # None if it holds addresses, which a Profile no longer has
    write_difference: Callable[[Profile, Profile, Style], bytes] | None = None
    binary: bool = False


WRITERS = {
    "table": Writer((".txt",), table.write, difference.write_table),
    "folded": Writer((".folded", ".collapsed"), folded.write, folded.write_difference),
    "html": Writer((".html", ".htm"), page.write, page.write_difference),
    "svg": Writer((".svg",), svg.write, svg.write_difference),
    "pprof": Writer((".pb.gz", ".pprof"), pprof.write, binary=True),
    "speedscope": Writer((".speedscope.json",), speedscope.write),
    "trace": Writer((".trace.json",), None),
}


def format_for(path: str) -> str | None:
    return next((name for name, writer in WRITERS.items() if path.lower().endswith(writer.suffixes)), None)
