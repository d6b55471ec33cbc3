"""A live run of dotnet-requests."""

from __future__ import annotations

import argparse
import contextlib
import sys
from functools import partial

from dotnet_bpf.analysis.endings import death_summary
from dotnet_bpf.analysis.own_code import own_frames
from dotnet_bpf.cli import console
from dotnet_bpf.cli.common import attach_to, read_own_code, read_rundowns
from dotnet_bpf.cli.console import SlowStartNotice, StandingWarnings, say
from dotnet_bpf.pacing import Pace
from dotnet_bpf.process.capabilities import require_tracing
from dotnet_bpf.report.requests.json import report_json
from dotnet_bpf.report.requests.text import closing_line, live_lines, report_text
from dotnet_bpf.report.requests.waterfall import slow_request_text
from dotnet_bpf.requests.results import RequestsReport, SlowRequest
from dotnet_bpf.requests.service import ServiceOptions
from dotnet_bpf.run import loop, session
from dotnet_bpf.run.requests import RequestOptions, RequestsRun, open_requests
from dotnet_bpf.symbols.options import SymbolOptions

_VIEW_SECONDS = 1.0


def trace(process: str, duration: float | None, slower_than_ns: int, options: argparse.Namespace) -> None:
    require_tracing()
    service = ServiceOptions(own_frames, not options.no_outgoing, slower_than_ns, options.unmasked)
    names = SymbolOptions(rundowns=read_rundowns(options), own_code=read_own_code(options))
    request_options = RequestOptions(service, options.max_rate, names)
    with (
        console.printing_in_background(),
        contextlib.closing(SlowStartNotice()) as notice,
        open_requests(attach_to(process), request_options) as run,
    ):
        output = _Output(run, options)

        def on_armed() -> None:
            notice.close()
            output.armed(duration)

        schedule = loop.Schedule(duration, options.interval)
        session.trace(
            run, schedule, on_armed=on_armed, on_tick=output.tick, on_report=output.report, describe_death=death_summary
        )


class _Output:
    def __init__(self, run: RequestsRun, options: argparse.Namespace) -> None:
        self._run = run
        self._options = options
        self._is_live = sys.stdout.isatty() and not (options.json or options.interval or options.slower_than)
        self._view_pace = Pace(_VIEW_SECONDS)
        self._warnings = StandingWarnings()

    def armed(self, duration: float | None) -> None:
        target, traced = self._run.target, "requests" if self._run.service.incoming else "calls"
        self._warnings.update(self._run.service.diagnostics)
        console.announce(f"Tracing the {traced} of {target.name} (pid {target.pid}, {target.runtime})", duration)

    def tick(self) -> None:
        if not (self._options.json or console.is_behind()):
            self._print_slow_requests()
        if self._is_live:
            self._view_pace.run(lambda: console.show_live(partial(live_lines, self._run.preview())))

    def report(self, report: RequestsReport) -> None:
        options = self._options
        if not options.json:
            self._print_slow_requests()
        if options.timestamp:
            console.write_time(with_results=not options.json)
        if options.json:
            console.write(report_json(report, self._take_slow_requests() if options.slower_than else None))
        else:
            console.write(f"{report_text(report, options.top)}\n")
        self._warnings.update(report.recording.diagnostics)
        say(closing_line(report))

    def _take_slow_requests(self) -> list[SlowRequest]:
        waiting = self._run.service.slow_requests
        return [waiting.popleft() for _ in range(len(waiting))]

    def _print_slow_requests(self) -> None:
        if requests := self._take_slow_requests():
            console.write("".join(f"{slow_request_text(each)}\n" for each in requests), wait=False)
