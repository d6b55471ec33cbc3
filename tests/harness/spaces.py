"""An address space made of files, as a recording gives one."""

import os

from dotnet_bpf.formats.ecma335.pe import PE
from dotnet_bpf.model import Mapping

BASE = 0x7F0000000000


class FileSpace:
    def __init__(self):
        self.pid = 1
        self.warnings = []
        self._rows = []
        self._descriptors = {}

    def load(self, path, layout=None):
        """Maps a dll as the runtime does, and returns its base. `layout` holds the bytes that tell its sections."""
        path, base = str(path), BASE + (len(self._rows) << 32)
        with open(path, "rb") as file:
            pe = PE(layout or file.read())
        start, end, offset, permissions = base, base + os.path.getsize(path), 0, "r--s"
        if pe.native_header():
            text = next(section for section in pe.sections if section.executable)
            start, end = base + text.rva & ~4095, base + text.rva + text.size + 4095 & ~4095
            offset, permissions = text.offset & ~4095, "r-xp"
        self._rows.append(Mapping(start, end, permissions, offset, 0, 0, path))
        return base

    @property
    def changes(self):
        return len(self._rows)

    def mappings(self):
        return self._rows

    def mapping_at(self, address, time_ns=0):
        return next((row for row in self._rows if row.start <= address < row.end), None)

    def open(self, mapping):
        if mapping.path not in self._descriptors:
            self._descriptors[mapping.path] = self.open_file(mapping.path)
        return self._descriptors[mapping.path]

    def open_file(self, path):
        return os.open(path, os.O_RDONLY) if os.path.isfile(path) else None

    def warn(self, diagnostic):
        self.warnings.append(diagnostic.text)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for descriptor in self._descriptors.values():
            os.close(descriptor)
