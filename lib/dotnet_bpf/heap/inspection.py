"""Opening a live process or a core file, to read its heap from memory."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.heap.snapshot import Origin
from dotnet_bpf.process.core_file import SYMBOL_DIR_HINT, CoreFile, other_build
from dotnet_bpf.process.inspectable import Inspectable
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.layouts.structures import WORD, Feature
from dotnet_bpf.runtime.coreclr.layouts.versions import known_releases
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime, having, open_clr
from dotnet_bpf.runtime.detect import Runtime, detect
from dotnet_bpf.targets.discovery import application_name


class Inspected(NamedTuple):
    image: Inspectable
    runtime: Runtime | None
    clr: ClrRuntime | None  # if its heap can be read
    origin: Origin


def inspect_process(process: Process) -> Inspected:
    runtime = detect(process, process.maps())
    clr = having(open_clr(process, runtime), Feature.OBJECTS) if runtime and process.memory.is_permitted else None
    origin = Origin(application_name(process), process.pid, time.time_ns())
    return Inspected(process, runtime, clr if clr and clr.gc.is_readable else None, origin)


@contextlib.contextmanager
def inspect_core(path: str, symbol_dirs: Sequence[str]) -> Iterator[Inspected]:
    """Raises Error unless its heap can be read, in the block too."""
    try:
        with contextlib.closing(CoreFile(path, symbol_dirs)) as core:
            try:
                yield _checked(core)
            finally:
                _require_files(core)
    except FormatError as error:
        raise Error(f"cannot read {path}: {error}.") from None


def _checked(core: CoreFile) -> Inspected:
    if not (runtime := detect(core, core.maps())):
        raise FormatError("its process ran no .NET runtime")
    if not (clr := having(open_clr(core, runtime), Feature.OBJECTS)):
        raise FormatError(f"its process ran {runtime}, and only the heaps of {known_releases(6)} can be read")
    if clr.gc.is_readable and clr.gc.token() is None:
        raise FormatError("it was taken while the GC was moving objects")
    with contextlib.suppress(FormatError):
        ends = [end for it in clr.gc.regions() if it.end > it.start for end in (it.start, it.end - 2 * WORD)]
        if all(core.read_some(address, 1) for address in ends):
            return Inspected(core, runtime, clr, Origin(_entry_assembly(core, clr), core.pid, core.time_ns))
    raise FormatError("the dump has no heap. Take one with `createdump --withheap`, `dotnet-dump collect` or gcore")


def _entry_assembly(core: CoreFile, clr: ClrRuntime) -> str:
    """It also checks each assembly's file, of which a core may hold nothing, by the number of its types."""
    modules = clr.loader.modules() or []
    for module in modules:
        row = next((row for row in core.maps() if row.start <= module.name_address < row.end and row.file_backed), None)
        definitions, loaded = clr.types.definitions(module.address, 0), len(clr.loader.method_tables(module))
        if row and not (definitions and definitions.type_count + 1 == loaded):
            raise other_build(row.path)
    if len(modules) != clr.loader.count():
        raise Error(f"an assembly's file is not the build that the core's process ran. {SYMBOL_DIR_HINT}")
    name = application_name(core)
    return modules[1].name if name == "dotnet" and modules[1:] else name


def _require_files(core: CoreFile) -> None:
    """A file that is missing is the true cause of whatever else went wrong."""
    if missing := sorted(core.missing):
        others = f" and {len(missing) - 1:,} more" if missing[1:] else ""
        raise Error(
            f"{core.path} needs the files that its process ran, and lacks {missing[0]}{others}. {SYMBOL_DIR_HINT}"
        )
