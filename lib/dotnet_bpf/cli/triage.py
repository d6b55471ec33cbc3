"""dotnet-triage: what is wrong with it?"""

from __future__ import annotations

import argparse
import contextlib
import shutil
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dotnet_bpf.cli import common, console
from dotnet_bpf.cli.console import SlowStartNotice, StandingWarnings
from dotnet_bpf.model import WarningCode

if TYPE_CHECKING:
    from dotnet_bpf.run.triage.observation import Observation

DEFAULT_SECONDS = 10

_EXAMPLES = """\
  dotnet-triage 181             # watch for 10 s, and say what is wrong
  dotnet-triage -i 5 Shop       # a dashboard, until Ctrl-C
  dotnet-triage --json 181 30   # watch for 30 s, and print a line of JSON"""
_MAX_WIDTH = 120
# These only repeat what the figures say, or are about options that this command sets itself.
UNSAID = (
    WarningCode.ASYNC_NOT_FOLLOWED,
    WarningCode.THROTTLED,
    WarningCode.NO_RUNTIME_EVENTS,
    WarningCode.FIRST_EVENTS_MISSED,
)


def build_parser() -> argparse.ArgumentParser:
    description = "Watch a .NET process for a moment, and say what is wrong with it and what to run next."
    parser = common.new_parser("dotnet-triage", description, _EXAMPLES, "%(prog)s [options] PID [DURATION]")
    common.add_process_and_duration(parser)
    parser.add_argument("--json", action="store_true", help="print each report as one line of JSON")
    common.add_own_code_options(parser)
    common.add_schedule_options(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    common.use_one_blas_thread()
    return common.run_command(build_parser(), _run, argv, intermixed=True)


def _run(options: argparse.Namespace) -> None:
    process, duration = common.read_process_and_duration(options)
    duration = duration or (None if options.interval else DEFAULT_SECONDS)
    from dotnet_bpf.analysis.endings import death_summary
    from dotnet_bpf.analysis.own_code import own_frames
    from dotnet_bpf.process.capabilities import require_tracing
    from dotnet_bpf.run import loop, session
    from dotnet_bpf.run.triage.source import open_triage

    require_tracing()
    with (
        console.printing_in_background(),
        contextlib.closing(SlowStartNotice()) as notice,
        open_triage(common.attach_to(process), min(filter(None, (duration, options.interval))), own_frames) as run,
        contextlib.closing(_Output(options)) as output,
    ):
        run.target.own_code.patterns = common.read_own_code(options)

        def on_armed() -> None:
            notice.close()
            console.announce(f"Sampling {run.target.name} (pid {run.target.pid}, {run.target.runtime})", duration)

        schedule = loop.Schedule(duration, options.interval)
        session.trace(run, schedule, on_armed=on_armed, on_report=output.report, describe_death=death_summary)


class _Output:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._is_dashboard = options.interval and sys.stdout.isatty() and not options.json
        self._shown: list[str] = []
        self._warnings = StandingWarnings()

    def report(self, seen: Observation) -> None:
        from dotnet_bpf.analysis.findings.metrics import metrics_of
        from dotnet_bpf.analysis.findings.rules import assess
        from dotnet_bpf.report.text import printable
        from dotnet_bpf.report.triage import triage_json, triage_lines

        metrics = metrics_of(seen)
        if self._shown and metrics.seconds < self._options.interval / 2 and not seen.death:
            return  # the rest of an interval that was cut short says less than the last whole one
        assessment, warnings = assess(seen, metrics), [each for each in seen.diagnostics if each.code not in UNSAID]
        patterns = common.read_own_code(self._options)
        assessment = assessment._replace(findings=[it.with_patterns(patterns) for it in assessment.findings])
        lines = triage_lines(
            seen, metrics, assessment, min(_MAX_WIDTH, shutil.get_terminal_size((_MAX_WIDTH, 0)).columns)
        )
        if self._is_dashboard:
            self._shown = [*lines, "", *(printable(f"warning: {each.text}") for each in warnings)]
            console.show_live(
                lambda _width, height: [*self._shown[: height - 1], time.strftime("%H:%M:%S. Ctrl-C ends it.")]
            )
            return
        if self._options.timestamp:
            console.write_time(with_results=not self._options.json)
        text = triage_json(seen, metrics, assessment, warnings) if self._options.json else "\n".join([*lines, "", ""])
        console.write(text)
        self._warnings.update(warnings)

    def close(self) -> None:
        """The dashboard's last state stays on the screen."""
        if self._shown:
            console.write("\n".join([*self._shown, ""]), wait=False)
