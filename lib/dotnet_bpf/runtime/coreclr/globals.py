"""The variables that CoreCLR lists for debuggers."""

from __future__ import annotations

from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.layouts.structures import Layout


class Globals:
    """The variables in g_dacTable, which the runtime fills as it starts, or else those of its descriptor.

    `library` is the address of the runtime's file.
    """

    def __init__(self, memory: Memory, layout: Layout, table: int, library: int) -> None:
        self.library = library
        self._memory = memory
        self._layout = layout.dac_table
        self._table = table

    def addresses(self, count: int = 0) -> tuple[int, ...]:
        """Those of the first variables, or of all. Raises FormatError."""
        count = count or self._layout.length
        if not self._layout.is_relative:
            return self._memory.array(self._table, count)
        return tuple(offset and self.library + offset for offset in self._memory.array(self._table, count, "I"))

    def first_values(self) -> list[int]:
        """The words in the first variables, among which the runtime's main structures are. Raises FormatError."""
        return self._memory.pointers(self.addresses(self._layout.first_slots))
