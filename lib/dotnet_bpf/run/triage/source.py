"""The source of triage's observations."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

from dotnet_bpf.collect.events import CPU_CLOCK, SampledEvent
from dotnet_bpf.process.limits.cpu_use import CpuMeter
from dotnet_bpf.process.live import Process
from dotnet_bpf.requests.calls.sites import OwnFrames
from dotnet_bpf.run.profiler import Profiler, ProfileRequest, Subject, open_profiler
from dotnet_bpf.run.session import Source
from dotnet_bpf.run.triage.observation import Observation
from dotnet_bpf.run.triage.observer import Effort, Observer
from dotnet_bpf.run.triage.sampled_requests import Sampling
from dotnet_bpf.runtime.eventpipe.rundown import Rundowns
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.tracker import Follow
from dotnet_bpf.threads.stacks import read_stacks
from dotnet_bpf.unwind.unwinder import StackOptions

# Each new stack costs us CPU time, which a saturated service misses. So a busier one is sampled less often.
_FREQUENCIES, _SAMPLES_A_SECOND, _GLANCE_SECONDS = (49, 31, 17, 7), 40, 0.1
# Inlined frames cost less when they are worked out all at once.
_NAMES = SymbolOptions(lines=True, native_lines=False, follow_jit=False, rundowns=Rundowns.NEVER, prefetch=False)
_STACKS = StackOptions(storage_size=16384, kernel_frames=False, by_route=True)
_LOOK_SECONDS, _LOOK_SHARE = 0.17, 0.005  # it falls on every second tick of the loop
_MOST_OBJECTS, _MEMORY_SHARE = 5_000_000, 0.01  # so many take two seconds and 400 MiB
_MAX_REQUEST_RATE, _POLL_SHARE = 250, 0.002
_FLUSH_SECONDS = 15  # so that a long run's stacks fit in the kernel's table


@contextlib.contextmanager
def open_triage(process: Process, seconds: float, own_frames: OwnFrames) -> Iterator[TriageRun]:
    """It takes the process over. `seconds` are those that each report is meant to cover."""
    meter = CpuMeter(process, with_waits=False)
    time.sleep(_GLANCE_SECONDS)
    cores = meter.take().cores
    cpu = SampledEvent(
        CPU_CLOCK, next((it for it in _FREQUENCIES if it * cores <= _SAMPLES_A_SECOND), _FREQUENCIES[-1])
    )
    with open_profiler(ProfileRequest([cpu], _NAMES, _STACKS), Subject(Follow.NONE, process)) as profiler:
        yield TriageRun(profiler, seconds, own_frames)


class TriageRun(Source[Observation]):
    """The loop only reads the vitals and the running requests. All that takes longer runs on the report's thread."""

    wakes_for_stacks = False  # waking for each would take time from a busy service

    def __init__(self, profiler: Profiler, seconds: float, own_frames: OwnFrames) -> None:
        self.target = profiler.tracker.all[0]
        self.session = profiler.session
        self._profiler = profiler
        sampling = Sampling(own_frames, _MAX_REQUEST_RATE, _POLL_SHARE, reading_share=1)
        stacks = partial(read_stacks, self.session)
        effort = Effort(seconds, _LOOK_SECONDS, _LOOK_SHARE, _MOST_OBJECTS, _MEMORY_SHARE, sampling, stacks)
        self._observer = Observer(self.session, self.target, effort, profiler)

    @property
    def finished(self) -> bool:
        return self.target.ended

    def arm(self) -> None:
        self._observer.prepare()
        self._profiler.arm()
        self._observer.start()

    def poll(self) -> None:
        self._profiler.poll()
        self._observer.questions.poll()
        if self.session.is_counting:
            self._observer.look_if_due()

    def due_flush(self) -> Callable[[], None] | None:
        if not (flush := self._profiler.flush_after(_FLUSH_SECONDS)):
            return None

        def flush_both() -> None:
            self._observer.questions.flush()
            flush()

        return flush_both

    def background_task(self) -> Callable[[], None] | None:
        return self._observer.background_task()

    def disarm(self) -> None:
        with contextlib.ExitStack() as each_even_if_another_fails:
            each_even_if_another_fails.callback(self._profiler.disarm)
            self._observer.stop()

    def drain(self) -> Observation:
        return self._observer.take(lambda: (report.profile for report in self._profiler.drain(keep_stacks=True)))

    def stacks_in_use(self) -> list[int]:
        return self._profiler.stacks_in_use()
