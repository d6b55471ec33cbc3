"""A live run of dotnet-profile."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time

from dotnet_bpf.analysis.grouping import Grouping
from dotnet_bpf.cli.launching import launched
from dotnet_bpf.cli.messages import SlowStartNotice, StandingWarnings, say
from dotnet_bpf.cli.output import ProfileOutput
from dotnet_bpf.cli.profile.options import Scope
from dotnet_bpf.collect.events import Event, SampledEvent, WallEvent
from dotnet_bpf.process.capabilities import require_tracing
from dotnet_bpf.report.terminal.closing import closing_line
from dotnet_bpf.run import loop
from dotnet_bpf.run.event_run import EventReport
from dotnet_bpf.run.profiler import ProfileRequest, Subject, open_profiler
from dotnet_bpf.symbols.symbolizer import NameOptions
from dotnet_bpf.targets.discovery import find_process
from dotnet_bpf.targets.tracker import Follow, Tracker
from dotnet_bpf.unwind.unwinder import StackOptions


def sample(event: Event, scope: Scope, options: argparse.Namespace) -> None:
    require_tracing()
    output = ProfileOutput(options)
    request = ProfileRequest(
        [event],
        NameOptions(options.signatures, options.lines, options.map_dir, options.symbol_dir),
        StackOptions(options.stack_storage_size, kernel_frames=not options.user_stacks_only, by_thread=options.threads),
        user_frames=not options.kernel_stacks_only,
        keep_addresses=output.wants_raw,
    )
    reporter = _Reporter(output, Grouping(options.all, options.threads), options.timestamp)
    with contextlib.ExitStack() as stack:
        launch = None
        if scope.command:
            launch = stack.enter_context(launched(scope.command, results_to_stdout=options.output in (None, "-")))
            subject = Subject(Follow.CHILDREN, launch.process)
        elif scope.process is not None:
            subject = Subject(Follow.NONE, find_process(scope.process))
        else:
            subject = Subject(Follow.ALL)
        notice = stack.enter_context(contextlib.closing(SlowStartNotice()))
        profiler = stack.enter_context(open_profiler(request, subject))

        def on_armed() -> None:
            notice.close()
            reporter.warnings.update(profiler.diagnostics)
            say(_announcement(event, scope, profiler.tracker))
            if launch:
                launch.release()

        schedule = loop.Schedule(scope.duration, options.interval)
        loop.run(profiler, schedule, on_armed=on_armed, on_report=reporter.report)
    output.close()


class _Reporter:
    def __init__(self, output: ProfileOutput, grouping: Grouping, timestamps: bool) -> None:
        self.warnings = StandingWarnings()
        self._output = output
        self._grouping = grouping
        self._timestamps = timestamps

    def report(self, reports: list[EventReport]) -> None:
        if self._timestamps:
            (print if self._output.shows_table else say)(time.strftime("[%H:%M:%S]"))
        for profile, raw in reports:
            shown = self._grouping.apply(profile)
            if raw:
                from dotnet_bpf.report.trace.writer import write_trace

                self._output.write_bytes(write_trace(raw, self._grouping), raw.recording, shown)
            else:
                self._output.write(shown)
            if not (self._output.shows_table and sys.stdout.isatty()):
                self.warnings.update(profile.recording.diagnostics)
            say(closing_line(profile))


def _announcement(event: Event, scope: Scope, tracker: Tracker) -> str:
    if scope.command:
        subject = scope.command[0]
    elif scope.process is None:
        subject = f"all .NET processes ({len(tracker.running)} now)"
    else:
        target = tracker.all[0]
        subject = f"{target.name} (pid {target.pid}, {target.runtime})"
    sampled, rate = event.on_cpu if isinstance(event, WallEvent) else event, ""
    if isinstance(sampled, SampledEvent):
        rate = f" once in {sampled.period:,}" if sampled.period else f" at {sampled.frequency} Hz"
    until = f"for {scope.duration:g} s" if scope.duration else "until Ctrl-C"
    return f"Sampling {event.name}{rate} in {subject} {until}."
