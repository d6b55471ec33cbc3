"""Uprobes in the runtime's own native libraries."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.elf.exits import LibraryCode, code_offset
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.source import FileSource
from dotnet_bpf.kernel.uprobes import Uprobes, require_breakpoint
from dotnet_bpf.runtime.eventpipe.writer import event_writer_offset
from dotnet_bpf.targets.target import Target

_TLS_LIBRARY, _DECRYPT = "libSystem.Security.Cryptography.Native.OpenSsl.so", "CryptoNative_SslRead"


class NativeProbe:
    """It and `attach` raise FormatError and OSError."""

    def __init__(self, target: Target, function: int, path: str, find: Callable[[int], Mapping[int, int]]) -> None:
        """`find` takes the open file, and gives the cookie for each offset in it."""
        row = next((each for each in target.space.mappings() if each.executable and each.path.endswith(path)), None)
        file = target.space.open(row) if row else None
        if row is None or file is None:
            raise FormatError(f"{path} cannot be opened")
        self._process, self._row, self._cookies = target.process, row, find(file)
        self._uprobes = Uprobes(function, target.pid, file, self._cookies)
        self.detach = self._uprobes.detach

    def attach(self) -> None:
        self._uprobes.attach()
        try:
            require_breakpoint(self._process, self._row, self._cookies)
        except FormatError:
            self.detach()
            raise


def probe_of_events(target: Target, function: int) -> NativeProbe:
    """It traps at each event that an EventSource writes."""

    def find(file: int) -> dict[int, int]:
        if offset := event_writer_offset(file):
            return {offset: 0}
        raise FormatError("the runtime's event writer was not found")

    assert target.runtime
    return NativeProbe(target, function, target.runtime.mapping.path, find)


def probe_of_decryption(target: Target, function: int) -> NativeProbe:
    """It traps at the start of SslStream's decryption with the cookie 0, and at its end with 1."""

    def find(file: int) -> dict[int, int]:
        elf = Elf(FileSource(file))
        if not (entry := elf.symbol(_DECRYPT)):
            raise FormatError(f"{_TLS_LIBRARY} has no {_DECRYPT}")
        # It decrypts and then tests the result. The kernel emulates a jump, but takes a second trap to step over `ret`.
        code = LibraryCode(elf)
        branch = code.first_branch(entry)
        ends = [branch] if branch else [at for at, returns in code.exits([entry]) if returns]
        return {code_offset(elf, at): 1 for at in ends} | {code_offset(elf, entry): 0}

    return NativeProbe(target, function, _TLS_LIBRARY, find)
