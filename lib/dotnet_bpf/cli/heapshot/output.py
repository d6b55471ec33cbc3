"""Where dotnet-heapshot's results go: the terminal, and a file for each -o."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from dotnet_bpf.cli import console
from dotnet_bpf.cli.common import read_own_code
from dotnet_bpf.cli.console import say, warn
from dotnet_bpf.cli.files import OutputFile
from dotnet_bpf.errors import Error, UsageError
from dotnet_bpf.heap import storage
from dotnet_bpf.heap.analysis import Analysis
from dotnet_bpf.heap.difference import changes, with_matching_names
from dotnet_bpf.heap.resident.results import Accounts
from dotnet_bpf.heap.snapshot import Origin, Snapshot
from dotnet_bpf.heap.type_search import find_types
from dotnet_bpf.heap.unloading import unloading_contexts
from dotnet_bpf.model import Diagnostic, Profile, WarningCode
from dotnet_bpf.process.limits.own_memory import OUTSIDE_HINT
from dotnet_bpf.report.heap.json import census_json, changes_json, types_json
from dotnet_bpf.report.heap.names import shown_type
from dotnet_bpf.report.heap.profile import retention_profile
from dotnet_bpf.report.heap.text import changes_text, counts_table, totals_line, types_text
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.writers import WRITERS, format_for

_SNAPSHOT, _TABLE, _JSON = "snapshot", "table", "json"


class HeapOutput:
    """A snapshot's destinations. It is made first, so that a mistake in the options costs the target no pause."""

    def __init__(self, options: argparse.Namespace, style: Style) -> None:
        self._style = style
        self._type: str | None = options.type
        self._own_code = read_own_code(options)
        self._printed = _JSON if options.json else _TABLE
        self._files = [(_format_of(path, bool(options.diff)), OutputFile(path)) for path in options.output]

    def write(self, snapshot: Snapshot) -> None:
        self._save(snapshot)  # first, so that no later failure costs it
        analysis, names = Analysis(snapshot), self._chosen(snapshot)
        rows = [row for row in analysis.types() if names is None or row.name in names]
        holders = analysis.holders(names) if names else None
        unloading = [each for each in unloading_contexts(analysis) if names is None or each.name in names]

        def render(kind: str, style: Style) -> bytes:
            if kind == _JSON:
                return types_json(snapshot, rows, holders, unloading)
            if kind == _TABLE:
                return types_text(snapshot, rows, holders, unloading, style)
            write = WRITERS[kind].write
            assert write, "the formats were checked"
            return b"".join(write([self._profile(analysis, names)], style))

        say(totals_line(snapshot))
        self._emit(render)
        warn(snapshot.diagnostics)

    def write_census(self, origin: Origin, accounts: Accounts) -> None:
        """For a heap that there was no room to analyse. Raises Error if files were asked for."""
        message = (
            "there was no room to follow the references, so this is only a census, which counts dead objects too. "
            f"{OUTSIDE_HINT}."
        )
        diagnostics = [Diagnostic(WarningCode.INCOMPLETE_INPUT, message), *accounts.diagnostics]
        names = self._type and find_types(self._type, {row.name for row in accounts.types}, shown_type)
        rows = [row for row in accounts.types if not names or row.name in names]
        table = f"{counts_table('Types on the heap, dead objects included', rows, self._style)}\n".encode()
        console.write([census_json(origin, rows, diagnostics) if self._printed == _JSON else table])
        warn(diagnostics)
        if self._files:
            raise Error("no file was written, since there is no snapshot.")

    def write_difference(self, before: Snapshot, after: Snapshot) -> None:
        before, after = with_matching_names(before, after)
        old, new, names = Analysis(before), Analysis(after), self._chosen(before, after)
        rows = [row for row in changes(old, new) if names is None or row.name in names]

        def render(kind: str, style: Style) -> bytes:
            if kind == _JSON:
                return changes_json(before, after, rows)
            if kind == _TABLE:
                return changes_text(before, after, rows, style)
            write = WRITERS[kind].write_difference
            assert write, "the formats were checked"
            return write(self._profile(old, names), self._profile(new, names), style)

        self._emit(render)
        warn([*before.diagnostics, *after.diagnostics])

    def _chosen(self, *snapshots: Snapshot) -> set[str] | None:
        names = {name for snapshot in snapshots for name in snapshot.type_names}
        return None if self._type is None else find_types(self._type, names, shown_type)

    def _profile(self, analysis: Analysis, names: set[str] | None) -> Profile:
        paths = [(path, size) for path, size in analysis.retention() if names is None or not names.isdisjoint(path)]
        return retention_profile(analysis.snapshot, paths, self._own_code)

    def _save(self, snapshot: Snapshot) -> None:
        for kind, output in self._files:
            if kind == _SNAPSHOT:
                with output.open() as file:
                    storage.save(snapshot, file)
                say(f"Wrote {output.path}")

    def _emit(self, render: Callable[[str, Style], bytes]) -> None:
        for kind, output in self._files:
            if kind != _SNAPSHOT:
                output.write(render(kind, self._style._replace(width=None)))
                say(f"Wrote {output.path}")
        console.write([render(self._printed, self._style)])


def _format_of(path: str, comparing: bool) -> str:
    kind = format_for(path) or (_JSON if path.lower().endswith(".json") else _SNAPSHOT)
    if path == "-":
        raise UsageError("-o takes a file's name. The report goes to standard output anyway.")
    if kind in WRITERS and not WRITERS[kind].write:
        raise UsageError(f"'{path}' names a format for addresses, and a heap has none. Try .html or .heap.")
    if comparing and kind != _JSON and not (kind in WRITERS and WRITERS[kind].write_difference):
        raise UsageError("a difference can only be written as .html, .svg, .folded, .txt or .json")
    return kind
