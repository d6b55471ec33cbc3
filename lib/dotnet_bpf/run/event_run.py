"""One event of a profile's run: from its collector's samples to its report."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from dotnet_bpf.collect.collector import Context, Flush
from dotnet_bpf.collect.events import Event, RuntimeEvent
from dotnet_bpf.collect.registry import create_collector
from dotnet_bpf.model import Diagnostics, Ending, Labels, Profile, Recording, Sample
from dotnet_bpf.run.throttle import Throttle
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.symbols.profile_builder import ProfileBuilder
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Follow
from dotnet_bpf.unwind.counts import full_storage_warnings

if TYPE_CHECKING:
    from dotnet_bpf.formats.chrome_trace.recording import RawRecording
    from dotnet_bpf.run.raw_recording import RawRecorder
    from dotnet_bpf.run.standing_waits import StandingWaits


class SampleOptions(NamedTuple):
    """What is kept of the samples."""

    user_frames: bool
    timeline_bytes: int
    raw_with: SymbolOptions | None  # if it is given, their addresses too


class EventReport(NamedTuple):
    profile: Profile
    raw: RawRecording | None


class EventRun:
    """An event's collector, its throttle, and the report that is growing."""

    def __init__(self, event: Event, context: Context, options: SampleOptions) -> None:
        self.collector = create_collector(event, context)
        self.name = event.name
        self._context = context
        self._options = options
        self._throttle = Throttle(*self.collector.throttled) if self.collector.throttled else None
        self._diagnostics = Diagnostics()
        self._builder, self._recorder = self._new_sinks()
        self._standing: StandingWaits | None = None
        if event == RuntimeEvent("lock"):
            from dotnet_bpf.collect.runtime_events.collector import RuntimeEventCollector
            from dotnet_bpf.run.standing_waits import StandingWaits

            assert isinstance(self.collector, RuntimeEventCollector)
            self._standing = StandingWaits(self.collector, context, self._diagnostics)

    def prepare(self) -> None:
        self.collector.prepare()
        if self._standing:
            self._standing.prepare()

    def check(self) -> None:
        if self._throttle:
            self._throttle.check()

    def poll(self) -> None:
        self.collector.poll()
        if self._standing:
            self._standing.poll()

    def start(self, time_ns: int) -> None:
        self.collector.start(time_ns)
        if self._standing:
            self._standing.start(time_ns)
        if self._throttle:
            self._throttle.start()

    def stop(self, time_ns: int) -> None:
        if self._throttle:
            self._throttle.request_stop()
        self.collector.stop(time_ns)

    def detach(self) -> None:
        if self._throttle:
            self._throttle.stop()
        self.collector.detach()

    def take_samples(self, flush: Flush, start_ns: int) -> None:
        """`start_ns` is when the report that they belong to began."""
        samples = list(self._selected(self.collector.take_samples(flush), start_ns))
        stacks = [sample.stack for sample in samples]
        self._diagnostics.add(*full_storage_warnings(stacks, self._context.options.storage_size))
        self._builder.add(samples)
        if self._recorder:
            self._recorder.add(samples)

    def take_recording(self) -> Recording:
        recording = self.collector.take_recording().noting(*self._diagnostics.take())
        if self._throttle and (estimate := self._throttle.take_diagnostic()):
            return replace(recording, estimated=True, diagnostics=[estimate, *recording.diagnostics])
        return recording

    def so_far(self, duration_ns: int) -> Profile:
        """The samples that have been taken for the next report."""
        return self._builder.so_far(Recording(self.name, self.collector.unit, duration_ns=duration_ns))

    def finish(self, recording: Recording) -> EventReport:
        builder, recorder = self._builder, self._recorder
        self._builder, self._recorder = self._new_sinks()
        return EventReport(builder.finish(recording), recorder.finish(recording) if recorder else None)

    def _selected(self, samples: list[Sample], start_ns: int) -> Iterator[Sample]:
        """Those that were asked for, each with its process and its slice among its labels."""
        tracker, slice_ms = self._context.tracker, self._context.options.slice_ms

        @functools.cache
        def shared_labels(target: Target | None, pid: int, own: Labels, route: str, time_ms: int) -> Labels:
            of_process = target.labels if target else Labels(pid, "[unknown]")
            thread = target.thread_names.full_name(own.tid, own.thread) if target and own.tid else own.thread
            return of_process._replace(
                tid=own.tid, thread=thread, state=own.state, holder=own.holder, route=route, time_ms=time_ms
            )

        for event, stack, weight, time_ns, labels in samples:
            target = tracker.at(stack.pid, stack.time_ns)
            if target is None and tracker.follow is Follow.CHILDREN:
                continue  # our own code, in a child that had yet to exec
            if not self._options.user_frames and stack.ending is not Ending.LOST:
                if not stack.kernel:
                    continue
                stack = stack._replace(user=(), awaiters=(), ending=Ending.COMPLETE)
            # After the first report, the slices no longer begin with it, so each goes to the nearest.
            time_ms = max(0, round((time_ns - start_ns) / 1e6 / slice_ms)) * slice_ms if slice_ms else 0
            yield Sample(event, stack, weight, time_ns, shared_labels(target, stack.pid, labels, stack.route, time_ms))

    def _new_sinks(self) -> tuple[ProfileBuilder, RawRecorder | None]:
        tracker, kernel_name = self._context.tracker, self._context.kernel_symbols.name
        builder = ProfileBuilder(
            tracker.symbolizer_at, kernel_name, self._context.options.slice_ms, self._options.timeline_bytes
        )
        if self._options.raw_with is None:
            return builder, None
        from dotnet_bpf.run.raw_recording import RawRecorder

        return builder, RawRecorder(tracker.at, kernel_name, self._options.raw_with)
