"""Source lines for managed frames, from the portable PDB beside an assembly, inside it, or loaded with its bytes."""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.portable_pdb import PortablePdb, embedded_pdb, pdb_references
from dotnet_bpf.formats.source import FileSource
from dotnet_bpf.formats.window import read_exactly
from dotnet_bpf.model import Diagnostic, Method, WarningCode
from dotnet_bpf.symbols.managed.assemblies import Assemblies, Assembly
from dotnet_bpf.symbols.space import AddressSpace

_RETRY_SECONDS = 1.0


class ManagedLines:
    def __init__(self, space: AddressSpace, assemblies: Assemblies) -> None:
        self._space = space
        self._assemblies = assemblies
        self._tables: dict[str, _LineTable | None] = {}
        self._retry_at: dict[str, float] = {}

    def line(self, method: Method, il_offset: int) -> tuple[str, int] | None:
        """The source file and line, if the method's assembly has a PDB that was built with it."""
        if method.assembly not in self._tables:
            if time.monotonic() < self._retry_at.get(method.assembly, 0):
                return None
            assembly = self._assemblies.named(method.assembly)
            if assembly is None:  # it may yet be loaded
                self._retry_at[method.assembly] = time.monotonic() + _RETRY_SECONDS
                return None
            self._tables[method.assembly] = self._open(assembly)
        table = self._tables[method.assembly]
        try:
            return table.line(method, il_offset) if table else None
        except FormatError as error:
            self._tables[method.assembly] = None
            self._warn(method.assembly, f"its PDB is damaged ({error}); deploy it again")
            return None

    def _open(self, assembly: Assembly) -> _LineTable | None:
        if len({other.mvid for other in self._assemblies.all() if other.name == assembly.name}) > 1:
            self._warn(assembly.name, "several builds of it are loaded")
            return None
        fault = ""
        try:
            identities = [reference.identity for reference in pdb_references(assembly.pe)]
            for path, data in self._candidates(assembly):
                if not data.startswith(b"BSJB"):
                    fault = f"{path} is not a portable PDB; build with <DebugType>portable</DebugType>"
                elif (pdb := PortablePdb(data)).identity in identities:
                    return _LineTable(assembly, pdb)
                else:
                    fault = f"{path} is stale: it belongs to another build; deploy the one built with the assembly"
        except FormatError as error:
            fault = f"its PDB is damaged ({error}); deploy it again"
        if fault:
            self._warn(assembly.name, fault)
        return None

    def _warn(self, assembly: str, fault: str) -> None:
        self._space.warn(Diagnostic(WarningCode.NO_LINES, f"no source lines for {assembly}: {fault}"))

    def _candidates(self, assembly: Assembly) -> Iterator[tuple[str, bytes]]:
        if embedded := embedded_pdb(assembly.pe):
            yield assembly.path, embedded
        folder, name = os.path.split(assembly.path)
        if not folder:  # it was loaded from bytes
            loaded = self._assemblies.memory_pdbs().items()
            yield from ((f"the PDB loaded with {name}", pdb) for each, pdb in loaded if each.mvid == assembly.mvid)
            return
        built_as = [re.split(r"[/\\]", reference.path)[-1] for reference in pdb_references(assembly.pe)]
        for candidate in dict.fromkeys([f"{os.path.splitext(name)[0]}.pdb", *built_as]):
            path = os.path.join(folder, candidate)
            if candidate.lower().endswith(".pdb") and (data := self._read(path)):
                yield path, data

    def _read(self, path: str) -> bytes | None:
        descriptor = self._space.open_file(path)
        if descriptor is None:
            return None
        try:
            source = FileSource(descriptor)
            return read_exactly(source, 0, len(source), path)
        finally:
            os.close(descriptor)


class _LineTable:
    def __init__(self, assembly: Assembly, pdb: PortablePdb) -> None:
        self._assembly = assembly
        self._pdb = pdb

    def line(self, method: Method, il_offset: int) -> tuple[str, int] | None:
        token = method.token or self._token_by_name(method)
        return self._pdb.line(token, il_offset) if token else None

    def _token_by_name(self, method: Method) -> int:
        """A perf map gives no token."""
        overloads = map(self._assembly.method, self._rows_by_name.get(method.qualified_name, ()))
        tokens = [overload.token for overload in overloads if overload and overload.parameters == method.parameters]
        return tokens[0] if len(tokens) == 1 else 0

    @cached_property
    def _rows_by_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, name in self._assembly.definitions.qualified_names():
            rows[name].append(row)
        return rows
