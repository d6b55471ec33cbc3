"""The input formats, told apart by their content. A new one is a file and a line here."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.formats.mlpd import container as mlpd
from dotnet_bpf.formats.text import decode_text
from dotnet_bpf.model import Profile, Unit
from dotnet_bpf.report.choice import choose_events
from dotnet_bpf.report.folded import reader as folded_reader
from dotnet_bpf.report.pprof import reader as pprof_reader

if TYPE_CHECKING:
    from dotnet_bpf.symbols.symbolizer import NameOptions

_HEAD_BYTES = 4096
_GZIP_MARK = b"\x1f\x8b"


class Input(NamedTuple):
    """A file to read, and what the user told about it."""

    path: str
    unit: Unit | None = None
    names: NameOptions | None = None  # for a file that holds addresses
    events: Sequence[str] = ()  # those that -e asks for


class Reader(NamedTuple):
    recognizes: Callable[[bytes], object]  # given the first bytes, after gunzip
    read: Callable[[io.BufferedReader, Input], list[Profile]]  # one for each event that is shown


def _chosen(profiles: Sequence[Profile], source: Input) -> list[Profile]:
    """Of the events in a file, those that -e asks for, or else the first."""
    chosen, notes = choose_events(
        [[each.recording.event] for each in profiles], source.events, [0], range(len(profiles))
    )
    return [replace(profiles[index], recording=profiles[index].recording.noting(*notes)) for index in chosen]


def _refuse_view(stream: io.BufferedReader, source: Input) -> list[Profile]:
    raise FormatError("pages, pictures and speedscope files cannot be read back. Record to .pb.gz, which can.")


def _read_trace(stream: io.BufferedReader, source: Input) -> list[Profile]:
    from dotnet_bpf.report.trace.reader import read_trace
    from dotnet_bpf.symbols.symbolizer import NameOptions

    return _chosen([read_trace(stream, source.path, source.names or NameOptions())], source)


def _read_mono_log(stream: io.BufferedReader, source: Input) -> list[Profile]:
    from dotnet_bpf.formats.mlpd.samples import read_samples

    return _chosen([read_samples(stream)], source)


READERS = (
    Reader(lambda head: re.match(rb'<!doctype|<\?xml|\{\s*"\$schema"', head), _refuse_view),
    Reader(lambda head: re.match(r'\s*(\{\s*"|\[\s*\{)', decode_text(head).text), _read_trace),
    Reader(lambda head: head.startswith(mlpd.MAGIC), _read_mono_log),
    Reader(folded_reader.is_text, lambda stream, source: [folded_reader.read(stream, source.unit)]),
    Reader(lambda head: True, lambda stream, source: pprof_reader.read(stream, source.events)),  # it has no mark
)


def read_profiles(source: Input) -> list[Profile]:
    try:
        with open(source.path, "rb") as file:
            stream: io.BufferedReader = file
            if file.peek(2).startswith(_GZIP_MARK):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=file))
            head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            return next(reader for reader in READERS if reader.recognizes(head)).read(stream, source)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(
            f"cannot read {source.path}: its gzip data is cut short or damaged. Copy it again."
        ) from error
    except FormatError as error:
        raise FormatError(f"cannot read {source.path}: {error}") from error
    except MemoryError as error:
        raise Error(f"cannot read {source.path}: it does not fit in memory. Split it, or allow more.") from error
    except OSError as error:
        raise Error(f"cannot read {source.path}: {error.strerror}") from error
