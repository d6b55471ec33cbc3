"""A probe's run. The command and the API both start it with `open_probe`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator
from functools import partial

from dotnet_bpf.background import Worker
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.hold import Hold
from dotnet_bpf.probe.prober import Prober
from dotnet_bpf.probe.program import preload_program
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.results import ProbeReport
from dotnet_bpf.process.launch import Launch
from dotnet_bpf.process.live import Process
from dotnet_bpf.run.session import Source, TraceSession
from dotnet_bpf.run.start import hold_for_assemblies, start_held
from dotnet_bpf.run.throttle import Throttle
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.unwind.unwinder import StackOptions


@contextlib.contextmanager
def open_probe(request: ProbeRequest, process: Process, names: SymbolOptions) -> Iterator[ProbeRun]:
    """Opens a run on a process, which it closes at the end."""
    with process, _open_session(request, names) as session:
        target = session.attach(process)
        yield ProbeRun(Prober(request, target, session.need_unwinder()), session, request.max_rate)


@contextlib.contextmanager
def open_probe_at_start(request: ProbeRequest, launch: Launch, names: SymbolOptions) -> Iterator[ProbeRun]:
    """Lets the program start, and holds it back from the loading of its entry assembly until all is armed."""
    with launch.process as process, _open_session(request, names) as session, contextlib.ExitStack() as cleanup:
        tracker = session.tracker
        tracker.expect(process)
        unwinder = session.need_unwinder()
        program = preload_program(unwinder, request)
        session.need_deaths(with_exit_calls=False)  # now, since later the program would be held meanwhile
        hold = cleanup.enter_context(contextlib.closing(Hold(process.pid)))
        try:
            prober = Prober(request, start_held(launch, hold, tracker), unwinder, program)
        except Error as error:
            if launch.poll() is None:
                raise Error(f"{error}\nThe program goes on without a probe, as pid {launch.pid}.") from None
            raise
        yield ProbeRun(prober, session, request.max_rate, hold)


def _open_session(request: ProbeRequest, names: SymbolOptions) -> TraceSession:
    """A prefetch would compete for the interpreter while a thread of the target waits for new code to be armed."""
    stacks = StackOptions(request.storage_size, async_stacks=request.async_stacks)
    return TraceSession(names._replace(prefetch=False), stacks)


class ProbeRun(Source[ProbeReport]):
    """The source of a probe's reports."""

    def __init__(self, prober: Prober, session: TraceSession, max_rate: int, hold: Hold | None = None) -> None:
        self.prober = prober
        self.session = session
        self._stopping = threading.Event()
        self._holder = Worker("hold", partial(hold_for_assemblies, prober, hold, self._stopping)) if hold else None
        self._throttle = Throttle(prober.sites, max_rate)

    @property
    def finished(self) -> bool:
        """A probe ends with its program, even if the process goes on to run another."""
        return self.prober.target.ended

    def arm(self) -> None:
        self.session.wait_ready()
        self.prober.arm()
        self.session.need_unwinder().poll()
        self._throttle.start()
        if self._holder:
            self._holder.start()

    def poll(self) -> None:
        self._throttle.check()
        if self._holder:
            self._holder.check()
        self.prober.poll()

    def disarm(self) -> None:
        self._stopping.set()
        if self._holder:
            self._holder.join()
        self._throttle.stop()
        self.prober.disarm()

    def drain(self) -> ProbeReport:
        end, saturated = self.prober.start_report(), self._throttle.saturated
        self.session.end_epoch()
        report = self.prober.drain(end, self._throttle.take_diagnostic(with_saturation=False), saturated=saturated)
        if failure := self.session.failure:
            report.recording.diagnostics.append(failure)
            for method in report.methods:
                method.exact = False
        return report

    def stacks_in_use(self) -> Iterable[int]:
        return self.prober.stacks_in_use()

    def preview(self) -> ProbeReport:
        return self.prober.preview(throttled=self._throttle.engaged)
