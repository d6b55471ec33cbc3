"""dotnet-symbolize: name the raw addresses in Chrome traces."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import stat
from collections.abc import Sequence
from typing import BinaryIO

from dotnet_bpf.cli import common, console
from dotnet_bpf.cli.console import say, warn
from dotnet_bpf.cli.files import OutputFile
from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats import foreign
from dotnet_bpf.formats.chrome_trace.container import TraceText
from dotnet_bpf.report.text import printable
from dotnet_bpf.report.trace.symbolize import score_table, symbolize
from dotnet_bpf.symbols.offline.names import TraceSymbolizer
from dotnet_bpf.symbols.options import SymbolOptions

_BACKUP_SUFFIX = ".BACKUP"
_EXAMPLES = """\
  dotnet-symbolize app.trace.json                         # name what dotnet-profile recorded
  dotnet-symbolize --symbol-dir ./publish app.trace.json  # on another machine
  dotnet-symbolize --no-backup --lines heap.json.gz       # a heap dump, with files and lines
"""


def build_parser() -> argparse.ArgumentParser:
    description = "Replace the pc: frames of Chrome traces with names, going by each process's recorded memory maps."
    parser = common.new_parser("dotnet-symbolize", description, _EXAMPLES)
    add = parser.add_argument
    add("traces", nargs="+", metavar="TRACE", help="a .json or .json.gz file, which is rewritten")
    add("--no-backup", action="store_true", help=f"do not keep the original as TRACE{_BACKUP_SUFFIX}")
    common.add_debug_file_options(parser)
    common.add_map_dir_option(parser)
    add("--signatures", action="store_true", help="keep overloads and generic instantiations apart")
    add("--lines", action="store_true", help="add the source file and line to each name")
    return parser


def run(options: argparse.Namespace) -> int:
    """A trace that fails does not stop the others."""
    status, names = 0, common.read_symbol_options(options)
    for path in options.traces:
        try:
            _symbolize_file(path, names, options)
        except MemoryError:
            say(f"dotnet-symbolize: cannot read {path}: it does not fit in memory. Record less, or allow more.")
            status = 1
        except (Error, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            is_reading = isinstance(error, OSError | FormatError)
            say(f"dotnet-symbolize: {f'cannot read {path}: {reason}' if is_reading else error}")
            status = 1
    return status


def _symbolize_file(path: str, names: SymbolOptions, options: argparse.Namespace) -> None:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise FormatError("it is not a regular file, so it cannot be rewritten. Save the trace to one.")
    namer = TraceSymbolizer(names, os.path.dirname(path))
    with open(path, "rb") as original:
        if other := foreign.explain(original.peek()):
            raise FormatError(f"{other}.")
        content = symbolize(TraceText(original), namer)
        if content is None:
            outcome = f"Left {path} as it was: {'no more could be named' if namer.scores else 'it has no pc: frames'}."
        else:
            outcome = _replace(path, original, content, keep_backup=not options.no_backup)
    if namer.scores:
        with contextlib.suppress(BrokenPipeError):  # the other traces are still to be done
            console.write(f"{printable(path)}:\n{score_table(namer.scores)}\n")
    warn(namer.diagnostics)
    say(outcome)


def _replace(path: str, original: BinaryIO, content: bytes, keep_backup: bool) -> str:
    """The trace is whole at every moment. A backup is never replaced, since the first holds the raw addresses."""
    backup = path + _BACKUP_SUFFIX
    is_first = keep_backup and not os.path.lexists(backup)
    with OutputFile(path, private=True).open() as file:
        file.write(content)
        _finish_like(file, original)
        if is_first:
            with OutputFile(backup, private=True).open() as copy:
                original.seek(0)
                shutil.copyfileobj(original, copy)
                _finish_like(copy, original)
    if not keep_backup:
        return f"Wrote {path}."
    return f"Wrote {path}; " + (f"the original is {backup}." if is_first else f"the earlier {backup} stays.")


def _finish_like(file: BinaryIO, original: BinaryIO) -> None:
    """Gives a new file the original's owner and mode, and gets it to the disk before it takes a name."""
    status = os.fstat(original.fileno())
    with contextlib.suppress(OSError):  # only root may give a file away
        os.fchown(file.fileno(), status.st_uid, status.st_gid)
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.fchmod(file.fileno(), status.st_mode & 0o777)
    file.flush()
    os.fsync(file.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    return common.run_command(build_parser(), run, argv, intermixed=True, takes_process=False)
