"""One running CoreCLR, as its memory shows it."""

from __future__ import annotations

import contextlib

from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335.definitions import Definitions
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK
from dotnet_bpf.process.inspectable import Inspectable
from dotnet_bpf.process.memory import Memory
from dotnet_bpf.runtime.coreclr.code.heaps import CodeHeaps
from dotnet_bpf.runtime.coreclr.code.inlining import InlineMaps
from dotnet_bpf.runtime.coreclr.code.tiers import Tiers
from dotnet_bpf.runtime.coreclr.gc.collector import GarbageCollector
from dotnet_bpf.runtime.coreclr.gc.figures import GcFigures
from dotnet_bpf.runtime.coreclr.globals import Globals
from dotnet_bpf.runtime.coreclr.layouts.contracts import FIRST_DESCRIBED, layout_for
from dotnet_bpf.runtime.coreclr.layouts.descriptor import DESCRIPTOR_SYMBOL
from dotnet_bpf.runtime.coreclr.layouts.structures import Feature, Layout
from dotnet_bpf.runtime.coreclr.loading.instantiations import Instantiations
from dotnet_bpf.runtime.coreclr.loading.loader import LoadedModule, Loader
from dotnet_bpf.runtime.coreclr.names import TypeSystem
from dotnet_bpf.runtime.coreclr.objects import ClrHeap
from dotnet_bpf.runtime.coreclr.sync_blocks import SyncBlocks
from dotnet_bpf.runtime.coreclr.threads import ClrThreads
from dotnet_bpf.runtime.coreclr.types import ClrType
from dotnet_bpf.runtime.detect import Family, Runtime, exported_address


def open_clr(process: Inspectable, runtime: Runtime) -> ClrRuntime | None:
    """The reader of a process's runtime. None if it is no CoreCLR, or its structures are not known."""
    if runtime.family is not Family.CORECLR:
        return None
    descriptor = None if 0 < runtime.major < FIRST_DESCRIBED else exported_address(process, runtime, DESCRIPTOR_SYMBOL)
    chosen = layout_for(runtime.major, process.memory, descriptor[0] if descriptor else None)
    if chosen and chosen.variables and descriptor:
        return ClrRuntime(process.memory, chosen.layout, chosen.variables, descriptor[1])
    dac_table = exported_address(process, runtime, "g_dacTable") if chosen else None
    return ClrRuntime(process.memory, chosen.layout, *dac_table) if chosen and dac_table else None


def having(clr: ClrRuntime | None, feature: Feature) -> ClrRuntime | None:
    """The runtime, if there is one and this much of it can be read."""
    return clr if clr and feature in clr.layout.features else None


class ClrRuntime:
    """The readers of one runtime, and their caches. The layout's features say which may be used. Any thread may call.

    It answers only while its memory is there. A structure is checked before it is believed.
    """

    def __init__(self, memory: Memory, layout: Layout, dac_table: int, library: int) -> None:
        self.memory = memory
        self.layout = layout
        self.globals = Globals(memory, layout, dac_table, library)
        self.code = CodeHeaps(memory, layout, self.globals)
        self.types = TypeSystem(memory, layout)
        self.tiers = Tiers(memory, layout, self.globals)
        self.loader = Loader(memory, layout, self.globals)
        self.instantiations = Instantiations(self.loader, self.types)
        self.inlining = InlineMaps(self.loader, self.types)
        self.gc = GarbageCollector(memory, layout, self.globals)
        self.gc_figures = GcFigures(memory, layout, self.globals, self.gc)
        self.sync_blocks = SyncBlocks(memory, layout, self.globals)
        self._framework = self.heap()  # its types are never unloaded
        self.threads = ClrThreads(self._framework, self.globals)
        self._modules: dict[str, LoadedModule] = {}
        self._tokens: dict[tuple[str, str], int] = {}
        self._found: dict[tuple[str, str], ClrType] = {}

    def heap(self) -> ClrHeap:
        """A new view of the objects. It remembers each type, so it must not outlast the unloading of an assembly."""
        return ClrHeap(self.memory, self.layout, self.types.for_one_listing())

    def module(self, name: str) -> LoadedModule | None:
        """An assembly of the framework, once it is loaded."""
        if name not in self._modules:
            self._modules.update((name, each) for each in reversed(self.loader.modules() or ()) if each.name == name)
        return self._modules.get(name)

    def definitions(self, assembly: str) -> Definitions | None:
        module = self.module(assembly)
        return self._framework.names.definitions(module.address, 0) if module else None

    def type_token(self, assembly: str, name: str) -> int:
        """The TypeDef of a type of the framework, or 0. Raises FormatError."""
        if (assembly, name) not in self._tokens and (definitions := self.definitions(assembly)):
            self._tokens[assembly, name] = definitions.type_token(name)
        return self._tokens.get((assembly, name), 0)

    def find_type(self, assembly: str, name: str) -> ClrType | None:
        """A type of the framework, once it is loaded. A generic one is laid out as it is for reference types."""
        with contextlib.suppress(FormatError):
            token = (assembly, name) not in self._found and self.type_token(assembly, name)
            if token and (method_table := self.loader.method_table(self._modules[assembly].address, token & ROW_MASK)):
                self._found[assembly, name] = self._framework.type(method_table)
        return self._found.get((assembly, name))
