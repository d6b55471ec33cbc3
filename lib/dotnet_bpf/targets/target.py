"""One program that runs in a live process, with all that names its code. An exec starts another."""

from __future__ import annotations

from dotnet_bpf.model import Mapping, RawStack
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.detect import Family, Runtime, detect
from dotnet_bpf.runtime.mono.diagnosis import diagnose
from dotnet_bpf.symbols.jit.names import JitNames, open_jit_names
from dotnet_bpf.symbols.managed.assemblies import Assemblies
from dotnet_bpf.symbols.space import LiveSpace
from dotnet_bpf.symbols.symbolizer import NameOptions, Symbolizer
from dotnet_bpf.targets.discovery import application_name

_RECENT_NS = 10**8  # an address that was passed on this lately is not passed on again


class Target:
    """`runtime` and `jit` are None until the program has loaded a runtime. Names outlast the program."""

    def __init__(self, process: Process, options: NameOptions, started_ns: int = 0) -> None:
        self.process = process
        self.pid = process.pid
        self.name = application_name(process)
        self.started_ns = started_ns
        self.ended = False
        self.space = LiveSpace(process)
        self.assemblies = Assemblies(self.space, options.map_dir)
        self.runtime: Runtime | None = None
        self.jit: JitNames | None = None
        self.symbolizer = Symbolizer(self.space, self.assemblies, None, options)
        self._options = options
        self._recent: set[int] = set()
        self._recent_since_ns = 0
        self._look_for_runtime()

    @property
    def warnings(self) -> list[str]:
        return self.space.warnings + (self.jit.warnings if self.jit else [])

    def add_mapping(self, mapping: Mapping, time_ns: int) -> None:
        self.space.add(mapping, time_ns)
        if mapping.file_backed:
            self._look_for_runtime()

    def refresh(self) -> None:
        """Reads the maps again."""
        if not self.ended:
            self.space.refresh()
            self._look_for_runtime()

    def remember(self, stack: RawStack) -> None:
        """Call it with each new stack: some names can be had only while the process lives."""
        if abs(stack.time_ns - self._recent_since_ns) > _RECENT_NS:
            self._recent, self._recent_since_ns = set(), stack.time_ns
        if self.jit and (new := set(stack.user) - self._recent):
            self._recent |= new
            self.jit.remember(new, stack.time_ns)

    def wait_ready(self) -> None:
        """Returns once the code that was there at the start can be named."""
        if self.jit:
            self.jit.wait_ready()

    def sync(self) -> None:
        """Returns once all code up to now can be named."""
        self.refresh()
        if self.jit and not self.ended:
            self.jit.sync()

    def end(self) -> None:
        """Lets go of the process, which has exited, runs another program, or is traced no longer."""
        if self.jit and not self.ended:
            self.jit.close()
        self.ended = True

    def close(self) -> None:
        self.end()
        self.space.close()

    def _look_for_runtime(self) -> None:
        if self.runtime is None:
            self.runtime = detect(self.process, self.space.mappings())
            if self.runtime:
                self.jit = open_jit_names(self.process, self.runtime, self.assemblies, lines=self._options.lines)
                self.symbolizer = Symbolizer(self.space, self.assemblies, self.jit, self._options)
                if self.runtime.family is Family.MONO:
                    self.space.warnings += diagnose(self.process, starting=bool(self.started_ns))
