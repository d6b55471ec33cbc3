"""The assemblies that are mapped in an address space."""

from __future__ import annotations

import os
from collections.abc import Iterator
from mmap import PAGESIZE
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.bundle import BundledFile, bundled_files
from dotnet_bpf.formats.ecma335.pe import PE
from dotnet_bpf.formats.source import FileSource, file_identity
from dotnet_bpf.model import Body, Mapping
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature
from dotnet_bpf.runtime.coreclr.loading.loader import LoadedModule, Loader
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime, having
from dotnet_bpf.symbols.managed.assembly import Assembly, damage_warning
from dotnet_bpf.symbols.managed.map_folder import MapFolder
from dotnet_bpf.symbols.managed.memory_images import MemoryImage, MemoryImages
from dotnet_bpf.symbols.space import AddressSpace

__all__ = ["Assemblies", "Assembly"]

_SUFFIXES = (".dll", ".exe")


class _File(NamedTuple):
    """A dll, which is its own only part, or a single-file application with its many."""

    path: str
    source: FileSource
    identity: str
    parts: list[BundledFile]


class Assemblies:
    """The assemblies in an address space, as they appear. Each is read on first need."""

    def __init__(self, space: AddressSpace, map_dir: str | None = None) -> None:
        self.space = space
        self._maps = MapFolder(map_dir, space.warn) if map_dir else None
        self._files: dict[tuple[int, int, str], _File | None] = {}
        self._in_mapping: dict[Mapping, list[Assembly]] = {}
        self._loaded: dict[tuple[str, int, int], Assembly] = {}
        self._inflated: dict[str, Assembly | None] = {}
        self._unmapped: dict[str, Assembly] = {}
        self._in_memory: MemoryImages | None = None
        self.clr: ClrRuntime | None = None
        self.loader: Loader | None = None  # if the runtime's modules can be read
        self.unreadable: dict[str, str] = {}  # the reason, by path

    def use_runtime(self, process: Process, clr: ClrRuntime | None) -> None:
        """With a live runtime's loader, the assemblies that were loaded from bytes are found too."""
        loader = clr.loader if clr and having(clr, Feature.MODULES) else None
        self._in_memory = MemoryImages(loader, process, self.space.warn) if loader else None
        self.clr, self.loader = clr, loader

    def body_at(self, address: int) -> Body | None:
        """The ReadyToRun body that holds this address."""
        assembly = self.at(address)
        body = assembly.body_at(address - assembly.base) if assembly and assembly.code else None
        return body._replace(address=assembly.base + body.address) if assembly and body else None

    def at(self, address: int) -> Assembly | None:
        """The assembly whose code or data is mapped at this address."""
        mapping = self.space.mapping_at(address)
        file = self._file(mapping) if mapping and mapping.file_backed else None
        if not (mapping and file):
            return None
        if mapping.executable:
            return next(iter(self._mapped_by(mapping)), None)
        offset = mapping.file_offset(address)
        part = next((part for part in file.parts if 0 <= offset - part.offset < part.size), None)
        return self._load(file, part) if part and not part.compressed_size else None

    def all(self) -> list[Assembly]:
        """Every mapped assembly, once. Those that a bundle holds compressed are not mapped; `named` finds them."""
        found = list(dict.fromkeys(assembly for row in self._candidates() for assembly in self._mapped_by(row)))
        found += (assembly for assembly in self._known_to_loader() if assembly not in found)
        with_code = {(assembly.path, assembly.mvid) for assembly in found if assembly.code}
        return [assembly for assembly in found if assembly.code or (assembly.path, assembly.mvid) not in with_code]

    def named(self, name: str) -> Assembly | None:
        """The assembly of this simple name. The file is nearly always named after it, so that is tried first."""
        for mapping in self._candidates():
            if os.path.basename(mapping.path)[:-4] == name and (found := self._mapped_by(mapping)):
                return found[0]
        mapped = next((assembly for assembly in self.all() if assembly.name == name), None)
        return mapped or self._unmapped.get(name) or self._inflate(name)

    def find_file(self, name: str, folder: str) -> Assembly | None:
        """An assembly that a process loaded too late for us to see its mapping. `named` then knows it too."""
        path = os.path.join(folder, f"{name}.dll")
        if not folder or "/" in name or (descriptor := self.space.open_file(path)) is None:
            return None
        inode = os.fstat(descriptor).st_ino
        os.close(descriptor)
        if found := [it for it in self._mapped_by(Mapping(0, 0, "r--s", 0, 0, inode, path)) if it.name == name]:
            self._unmapped[name] = found[0]
        return self._unmapped.get(name)

    def of_module(self, module: LoadedModule) -> Assembly | None:
        """The image that a module was loaded from. None for one that the program emits."""
        if assembly := self.at(module.name_address):
            return assembly if assembly.name == module.name else None
        image = self.memory_images().get(module)
        return image.assembly if image else self._inflate(module.name)

    def memory_images(self) -> dict[LoadedModule, MemoryImage]:
        """The assemblies that were loaded from bytes."""
        return self._in_memory.by_module(self._is_bundled) if self._in_memory else {}

    def memory_pdbs(self) -> dict[Assembly, bytes]:
        """The PDBs that were loaded with them. Once they are read, they stay after the process has gone."""
        images, in_memory = self.memory_images().items(), self._in_memory
        return {image.assembly: pdb for module, image in images if in_memory and (pdb := in_memory.pdb(module, image))}

    def compressed(self) -> list[Assembly]:
        """The application's own assemblies in a compressed bundle. The framework's would take seconds to inflate."""
        paths = [part.path for _, part in self._bundled_parts() if part.compressed_size]
        names = [path.removesuffix(".dll") for path in paths if path.endswith(".dll")]
        own = (name for name in names if "/" not in name and not name.startswith(("System.", "Microsoft.")))
        return list(filter(None, map(self._inflate, own)))

    def unlisted(self) -> list[Mapping]:
        """Precompiled code that only a rundown names: a composite image's, or a compressed bundle's."""
        rows = (row for row in self.space.mappings() if row.permissions == "r-xp" and row.path[-4:] in ("", ".dll"))
        return [row for row in rows if not self.at(row.start)]

    def _candidates(self) -> list[Mapping]:
        """Rows that may hold an assembly, code first. A service may map thousands of data files, which stay shut."""
        rows = [mapping for mapping in self.space.mappings() if mapping.file_backed]
        code = [mapping for mapping in rows if mapping.executable]
        paths = {mapping.path for mapping in code}
        return code + [m for m in rows if not m.executable and (m.path in paths or m.path.lower().endswith(_SUFFIXES))]

    def _file(self, mapping: Mapping) -> _File | None:
        key = mapping.device, mapping.inode, mapping.path
        if key not in self._files:
            self._files[key] = self._open(mapping)
        return self._files[key]

    def _open(self, mapping: Mapping) -> _File | None:
        descriptor = self.space.open(mapping)
        if descriptor is None:
            if mapping.path.lower().endswith(_SUFFIXES):
                self.unreadable[mapping.path] = "the mapped file cannot be opened"
            return None
        source, identity = FileSource(descriptor), file_identity(descriptor)
        magic = source[:4]
        if magic[:2] == b"MZ" or (magic != b"\x7fELF" and mapping.path.lower().endswith(".dll")):
            return _File(mapping.path, source, identity, [BundledFile("", 0, len(source), 0)])
        try:
            parts = bundled_files(source)
        except FormatError as error:
            self._damaged(mapping.path, error)
            return None
        return _File(mapping.path, source, identity, parts) if parts else None

    def _mapped_by(self, mapping: Mapping) -> list[Assembly]:
        if mapping not in self._in_mapping:
            file = self._file(mapping)
            self._in_mapping[mapping] = list(self._find_in(file, mapping)) if file else []
        return self._in_mapping[mapping]

    def _find_in(self, file: _File, mapping: Mapping) -> Iterator[Assembly]:
        start, end = mapping.offset, mapping.file_offset(mapping.end)
        for part in file.parts:
            if part.path and (part.compressed_size or not part.path.lower().endswith(_SUFFIXES)):
                continue
            # In a bundle, the first and last page of a row also hold bytes of the neighbours.
            if mapping.executable:
                mapped = part.offset < end and start < part.offset + part.size
            else:
                mapped = not part.path or start <= part.offset <= end - part.size
            if mapped and (assembly := self._load(file, part, mapping if mapping.executable else None)):
                yield assembly

    def _load(self, file: _File, part: BundledFile, code: Mapping | None = None) -> Assembly | None:
        path = os.path.join(os.path.dirname(file.path), part.path) if part.path else file.path
        try:
            pe = PE(part.open(file.source))
            base = _base(pe, part, code) if code else 0
            if base is None or not pe.managed:  # a composite image has no metadata
                return None
            key = file.identity, part.offset, base
            if key not in self._loaded:
                identity, warn = f"{file.identity}:{part.offset}", self.space.warn
                assembly = Assembly(
                    pe, path, identity, warn, code=code, base=base, bundle_offset=part.offset, maps=self._maps
                )
                self._loaded.setdefault(key, assembly)  # another thread may have been first
            return self._loaded[key]
        except FormatError as error:
            self._damaged(path, error)
            return None

    def _bundled_parts(self) -> Iterator[tuple[_File, BundledFile]]:
        for file in list(self._files.values()):
            if file:
                yield from ((file, part) for part in file.parts if part.path)

    def _known_to_loader(self) -> Iterator[Assembly]:
        """Those that were loaded from bytes, or from a file that is not named as an assembly is."""
        yield from (image.assembly for image in self.memory_images().values())
        for module in (self.loader.modules() if self.loader else None) or ():
            mapping = self.space.mapping_at(module.name_address)
            if mapping and mapping.file_backed and not mapping.path.lower().endswith(_SUFFIXES):
                yield from self._mapped_by(mapping)

    def _is_bundled(self, name: str) -> bool:
        return any(part.path == f"{name}.dll" for _, part in self._bundled_parts())

    def _inflate(self, name: str) -> Assembly | None:
        if name not in self._inflated:
            parts = ((f, part) for f, part in self._bundled_parts() if part.path == f"{name}.dll")
            self._inflated[name] = next((self._load(file, part) for file, part in parts), None)
        return self._inflated[name]

    def _damaged(self, path: str, error: FormatError) -> None:
        if path not in self.unreadable:
            self.unreadable[path] = str(error)
            self.space.warn(damage_warning(path, error))


def _base(pe: PE, part: BundledFile, code: Mapping) -> int | None:
    """Where the image would start, going by the row that maps its code; None if the row maps another part's."""
    for section in pe.sections:
        start = part.offset + section.offset
        pages = range(start // PAGESIZE * PAGESIZE, -(-(start + section.size) // PAGESIZE) * PAGESIZE + 1)
        if section.executable and code.offset in pages and code.file_offset(code.end) in pages:
            return code.start - code.offset + start - section.rva
    return None
