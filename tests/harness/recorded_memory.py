"""The pages of a runtime that its readers touch, so that tests can run those readers with no root and no process."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.layouts.contracts import FIRST_DESCRIBED, layout_for
from dotnet_bpf.runtime.coreclr.layouts.descriptor import DESCRIPTOR_SYMBOL
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.detect import Family, Runtime, detect, exported_address
from harness import arm64, dotnet
from harness.programs import Target

PAGE = 4096


class Pages(Memory):
    """A page that it lacks is copied from `source`. With no source, it cannot be read."""

    def __init__(self, pages, source=None):
        self.pages, self._source = pages, source

    def read_some(self, address, size):
        data = bytearray()
        for start in range(address - address % PAGE, address + size, PAGE):
            if self._source and start not in self.pages:
                self.pages[start] = self._source.read_some(start, PAGE)
            if not self.pages.get(start):
                break
            data += self.pages[start]
        return bytes(data[address % PAGE :][:size])

    def write(self, address, data):
        start = address - address % PAGE
        pages = bytearray(self.read(start, address + len(data) - start + -(address + len(data)) % PAGE))
        pages[address - start : address - start + len(data)] = data
        self.pages.update((start + at, bytes(pages[at : at + PAGE])) for at in range(0, len(pages), PAGE))


class Recording(NamedTuple):
    major: int
    pid: int
    descriptor: int | None
    dac_table: tuple[int, int]
    pages: dict[int, bytes]
    cpu: str = "x86_64"

    def open(self, source=None):
        """A runtime whose caches are empty."""
        memory = Pages(self.pages, source)
        return ClrRuntime(memory, layout_for(self.major, memory, self.descriptor, self.cpu).layout, *self.dac_table)


def record(version, readers):
    """Runs each reader on a live Recorded.cs, which is then killed. A parent needs no root to read its child."""
    command = dotnet.dotnet_command(dotnet.compile_csharp("Recorded.cs"), version)
    with Target(command) as target, Process(target.pid) as process:
        return _read(process, detect(process, process.maps()), readers, "x86_64")


def record_arm64(readers):
    """The same under qemu's emulation of one process, in which the program's addresses are qemu's own."""
    (program,) = arm64.dotnet_command(dotnet.compile_csharp("Recorded.cs"))
    with Target(["qemu-aarch64", "-L", arm64.ROOT, program]) as target, Process(target.pid) as process:
        # qemu maps none of it as executable.
        code = next(each.offset for each in Elf(Path(program).read_bytes()).segments if each.executable)
        row = min(row for row in process.maps() if row.path == program and row.offset == code - code % PAGE)
        return _read(process, Runtime(Family.CORECLR, 10, row), readers, "aarch64")


def _read(process, runtime, readers, cpu):
    descriptor = runtime.major >= FIRST_DESCRIBED and exported_address(process, runtime, DESCRIPTOR_SYMBOL)
    dac_table = exported_address(process, runtime, "g_dacTable")
    recording = Recording(runtime.major, process.pid, descriptor[0] if descriptor else None, dac_table, {}, cpu)
    for read in readers:
        with contextlib.suppress(Exception):  # the replay reports it
            read(recording.open(process.memory), recording)
    return recording
