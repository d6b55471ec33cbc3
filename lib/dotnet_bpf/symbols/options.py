"""What the user has asked of the naming of frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from dotnet_bpf.model.own_code import OwnPatterns
from dotnet_bpf.runtime.eventpipe.rundown import Rundowns

if TYPE_CHECKING:
    from dotnet_bpf.symbols.native.downloads import Downloads


class SymbolOptions(NamedTuple):
    signatures: bool = False
    lines: bool = False
    map_dir: str | None = None
    symbol_dirs: Sequence[str] = ()
    native_lines: bool = True  # whether `lines` is for native code too, whose DWARF is slow to read
    follow_jit: bool = True  # if not, the runtime is never asked to tell of its new code
    may_be_brief: bool = False  # it began during the run, and its code may be gone before its first stack arrives
    rundowns: Rundowns = Rundowns.IF_BRIEF
    prefetch: bool = True  # whether a thread works out inlined frames before a report needs them
    downloads: Downloads | None = None  # if debug files may be fetched
    own_code: OwnPatterns = OwnPatterns()
    after_exit: bool = True  # whether names are still wanted if the process ends, so some must be read ahead
