"""The public API, for other people's bcc scripts. docs/api.md describes it."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dotnet_bpf.analysis.endings import death_summary
from dotnet_bpf.background import Worker
from dotnet_bpf.collect.events import CPU_CLOCK, find_event
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.bcc_loader import load_bcc
from dotnet_bpf.kernel.bpf.compiler import stand_in_headers
from dotnet_bpf.kernel.bpf.sources import source_text
from dotnet_bpf.model import UNKNOWN_FRAME, Body, Frame, Profile
from dotnet_bpf.model.defaults import DEFAULT_FREQUENCY
from dotnet_bpf.process.live import Process
from dotnet_bpf.run import loop
from dotnet_bpf.run.event_run import EventReport
from dotnet_bpf.run.profiler import ProfileRequest, Subject, open_profiler
from dotnet_bpf.run.session import Run, trace
from dotnet_bpf.runtime.eventpipe.rundown import Rundowns
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.stacks import code_addresses
from dotnet_bpf.targets.discovery import find_process
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Follow

if TYPE_CHECKING:
    from dotnet_bpf.probe.request import ProbeRequest

_REFRESH_SECONDS = 1.0  # an address with no name makes us look for new code, at most this often
_POLL_SECONDS = 0.1


def open_process(
    process: int | str, *, signatures: bool = False, map_dir: str | None = None, rundown: bool = False
) -> DotnetProcess:
    """A running .NET process, by its id, its name or the name of its entry assembly."""
    found = find_process(str(process), allow_paused=True)
    rundowns = Rundowns.ALWAYS if rundown else Rundowns.IF_BRIEF
    return DotnetProcess(found, SymbolOptions(signatures=signatures, map_dir=map_dir, rundowns=rundowns))


def compile_bpf(text: str) -> Any:
    """`bcc.BPF(text=text)`, with no need for kernel headers. `struct pt_regs` is declared for you."""
    with stand_in_headers():
        return load_bcc().BPF(text=f"{source_text('arch/cpu.h')}#line 1\n{text}".encode())


class DotnetProcess:
    """A running .NET process. Use it from one thread, and close it. Names stay usable after the process has exited."""

    def __init__(self, process: Process, options: SymbolOptions) -> None:
        self.pid = process.pid
        self._options = options
        self._refreshed = 0.0
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(process.close)
        self._target = self._cleanup.enter_context(contextlib.closing(Target(process, options)))
        self._target.wait_ready()

    @property
    def warnings(self) -> list[str]:
        """Why some code may have no name."""
        return [diagnostic.text for diagnostic in self._target.diagnostics]

    def name(self, address: int) -> Frame:
        """The managed method or native function that holds this address."""
        frame = self._target.symbolizer.frame(address)
        if frame == UNKNOWN_FRAME and time.monotonic() > self._refreshed + _REFRESH_SECONDS:
            self._refresh()
            frame = self._target.symbolizer.frame(address)
        return frame

    def name_stack(self, addresses: Iterable[int]) -> list[Frame]:
        """A user stack, leaf first, as bcc's `walk` gives it."""
        return [self.name(address) for address in code_addresses(tuple(addresses))]

    def find_code(self, method: str, *, regex: bool = False) -> list[Body]:
        """The bodies that METHOD has now. Those of an async method are its state machine's."""
        from dotnet_bpf.probe.selection.methods import Catalog
        from dotnet_bpf.symbols.pattern.matching import MethodPattern

        self._refresh()
        catalog = Catalog(self._target, [MethodPattern(method, regex)])
        return sorted({body.address: body for _, body in catalog.bodies()}.values(), key=lambda body: body.address)

    def attach(self, method: str, bpf: Any, function: str, *, regex: bool = False) -> Attachment:
        """Runs `int function(struct pt_regs *ctx)` of a `bcc.BPF` at each call of METHOD, in any tier."""
        from dotnet_bpf.probe.request import ProbeRequest
        from dotnet_bpf.symbols.pattern.matching import MethodPattern

        lib, symbol = load_bcc().lib, function.encode()
        start = lib.bpf_function_start(bpf.module, symbol)
        if not start:
            raise Error(f"the BPF program has no function {function}.")
        code = ctypes.string_at(start, lib.bpf_function_size(bpf.module, symbol))
        request = ProbeRequest([MethodPattern(method, regex)], max_rate=0, handler=code)
        return self._cleanup.enter_context(Attachment(request, self._open_again(), self._options))

    def profile(self, seconds: float, *, event: str = CPU_CLOCK, frequency: int = DEFAULT_FREQUENCY) -> Profile:
        """As dotnet-profile does. It returns early if the process exits, or on Ctrl-C."""
        if not (seconds > 0 and frequency > 0):
            raise Error("a profile needs a duration and a frequency above zero.")
        kind = find_event(event)
        options = {"frequency": frequency} if "frequency" in kind.type.options() else {}
        request = ProfileRequest([kind.type(kind.name, **options)], self._options)
        reports: list[EventReport] = []
        with open_profiler(request, Subject(Follow.NONE, self._open_again())) as profiler:
            trace(
                profiler, loop.Schedule(seconds, embedded=True), on_report=reports.extend, describe_death=death_summary
            )
        return reports[0].profile

    def close(self) -> None:
        """It also ends the attachments."""
        self._cleanup.close()

    def __enter__(self) -> DotnetProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _refresh(self) -> None:
        self._target.sync()
        self._refreshed = time.monotonic()

    def _open_again(self) -> Process:
        """A run owns its process."""
        if not self._target.process.alive:
            raise Error(f"process {self.pid} has exited.")
        return Process(self.pid)


class Attachment:
    """A function on a method. A thread keeps it on new code. `exact` and `warnings` are final once it is closed."""

    def __init__(self, request: ProbeRequest, process: Process, options: SymbolOptions) -> None:
        from dotnet_bpf.run.probing import open_probe

        self._stopping = threading.Event()
        with contextlib.ExitStack() as cleanup:
            source = cleanup.enter_context(open_probe(request, process, options))
            self._run = Run(source)
            try:
                self._run.arm()
            except BaseException:
                self._run.disarm()
                raise
            self._cleanup = cleanup.pop_all()
        self.exact = False  # whether the function saw every call
        self.warnings = [diagnostic.text for diagnostic in source.prober.diagnostics]
        self._thread = Worker("attachment", self._follow)
        self._thread.start()

    def close(self) -> None:
        if self._stopping.is_set():
            return
        self._stopping.set()
        self._thread.join()
        with self._cleanup:
            self._run.disarm()
            self._thread.check()
            report = self._run.drain()
        self.exact = all(method.exact for method in report.methods)
        self.warnings = report.recording.warnings

    def __enter__(self) -> Attachment:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            self._run.poll()
