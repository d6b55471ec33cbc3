"""A live run of dotnet-profile."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Callable, Sequence
from functools import partial

from dotnet_bpf.analysis.endings import death_summary
from dotnet_bpf.analysis.grouping import Grouping
from dotnet_bpf.cli import console
from dotnet_bpf.cli.common import read_symbol_options
from dotnet_bpf.cli.console import SlowStartNotice, StandingWarnings, say
from dotnet_bpf.cli.output import ProfileOutput, output_paths
from dotnet_bpf.cli.profile.options import Scope, read_grouping
from dotnet_bpf.collect.events import Event, OffCpuEvent, SampledEvent, WallEvent
from dotnet_bpf.model import Diagnostic, Profile
from dotnet_bpf.process.capabilities import require_tracing
from dotnet_bpf.process.limits.own_memory import volunteer_for_oom_kill
from dotnet_bpf.report.terminal.closing import closing_line
from dotnet_bpf.run import loop, session
from dotnet_bpf.run.event_run import EventReport
from dotnet_bpf.run.profiler import ProfileRequest, Subject, open_profiler
from dotnet_bpf.targets.discovery import find_processes
from dotnet_bpf.targets.tracker import Follow, Tracker
from dotnet_bpf.unwind.unwinder import StackOptions

SLICE_MS = 100


def sample(events: Sequence[Event], scope: Scope, options: argparse.Namespace) -> int:
    """Returns the exit status."""
    require_tracing()
    output = ProfileOutput(options)
    output.require_room(events=len(events), timeline=options.timeline)
    grouping = read_grouping(options, several_processes=options.all or len(scope.processes) > 1)
    # Only a thread's own waits tell whether it is idle. A server would keep a series for each thread's name.
    seeks_idle = any(isinstance(it, (OffCpuEvent, WallEvent)) and not it.include_idle for it in events)
    stacks = StackOptions(
        options.stack_storage_size,
        kernel_frames=not options.user_stacks_only,
        by_thread=grouping.thread or options.timeline or (seeks_idle and not options.push),
        by_route=grouping.route,
        async_stacks=options.async_stacks,
        slice_ms=SLICE_MS if options.timeline else 0,
    )
    request = ProfileRequest(
        events,
        read_symbol_options(options),
        stacks,
        user_frames=not options.kernel_stacks_only,
        keep_addresses=output.wants_raw,
    )
    reporter = _Reporter(output, grouping, options.timestamp)
    with contextlib.ExitStack() as stack:
        launch = None
        if scope.command:
            from dotnet_bpf.cli.launching import exit_status, launched
            from dotnet_bpf.targets.untraced import UntracedProcesses

            launch = stack.enter_context(launched(scope.command, results_to_stdout=None in output_paths(options)))
            subject = Subject(Follow.CHILDREN, launch.process)
        elif scope.processes:
            first, *others = find_processes(scope.processes)
            volunteer_for_oom_kill(process.pid for process in (first, *others))
            subject = Subject(Follow.NONE, first, others)
        else:
            subject = Subject(Follow.ALL)
        stack.enter_context(console.printing_in_background())
        notice = stack.enter_context(contextlib.closing(SlowStartNotice()))
        profiler = stack.enter_context(open_profiler(request, subject))
        # A command writes to the same terminal, and --unfreed has nothing to show until the end.
        if output.shows_table and sys.stdout.isatty() and not (options.interval or launch or options.unfreed):
            profiler.on_preview = reporter.preview

        def on_armed() -> None:
            notice.close()
            reporter.warnings.update(profiler.diagnostics)
            console.announce(_activity(events, scope, profiler.tracker), scope.duration)
            if launch:
                untraced = UntracedProcesses(launch.pid, lambda: profiler.tracker.processes)
                stack.callback(untraced.close)
                reporter.more_warnings = lambda: untraced.diagnostics([each.pid for each in profiler.tracker.running])
                launch.release()

        schedule = loop.Schedule(scope.duration, options.interval)
        with contextlib.suppress(BrokenPipeError):  # a reader such as `head` must not hide the command's status
            session.trace(
                profiler, schedule, on_armed=on_armed, on_report=reporter.report, describe_death=death_summary
            )
    output.close()
    return exit_status(launch) if launch and options.exit_status else 0


class _Reporter:
    def __init__(self, output: ProfileOutput, grouping: Grouping, timestamps: bool) -> None:
        self.warnings = StandingWarnings()
        self.more_warnings: Callable[[], list[Diagnostic]] = list
        self._output = output
        self._grouping = grouping
        self._timestamps = timestamps

    def preview(self, profiles: list[Profile]) -> None:
        console.show_live(partial(self._output.live_lines, list(map(self._grouping.apply, profiles))))

    def report(self, reports: list[EventReport]) -> None:
        if self._timestamps:
            console.write_time(with_results=self._output.shows_table)
        profiles = [report.profile for report in reports]
        more = self.more_warnings()
        for profile in profiles:
            profile.recording.diagnostics += more
        shown = list(map(self._grouping.apply, profiles))
        if raw := reports[0].raw:
            from dotnet_bpf.report.trace.writer import write_trace

            self._output.write(*shown, raw=write_trace(raw, self._grouping))
        else:
            self._output.write(*shown)
        if not (self._output.shows_table and sys.stdout.isatty()):
            self.warnings.update(list(dict.fromkeys(each for it in profiles for each in it.recording.diagnostics)))
        for profile in profiles:
            say((f"{profile.recording.event}: " if profiles[1:] else "") + closing_line(profile))


def _activity(events: Sequence[Event], scope: Scope, tracker: Tracker) -> str:
    if scope.command:
        subject = scope.command[0]
    elif not scope.processes:
        subject = f"all .NET processes ({len(tracker.running)} now)"
    else:
        subject = ", ".join(f"{target.name} (pid {target.pid}, {target.runtime})" for target in tracker.all)
    return f"Sampling {', '.join(map(_with_rate, events))} in {subject}"


def _with_rate(event: Event) -> str:
    sampled = event.on_cpu if isinstance(event, WallEvent) else event
    if not isinstance(sampled, SampledEvent):
        return event.name
    return f"{event.name} once in {sampled.period:,}" if sampled.period else f"{event.name} at {sampled.frequency} Hz"
