"""A live run of dotnet-trace-probe."""

from __future__ import annotations

import argparse
import contextlib
from functools import partial

from dotnet_bpf.analysis.endings import death_summary
from dotnet_bpf.cli import console
from dotnet_bpf.cli.common import attach_to, read_own_code, read_rundowns
from dotnet_bpf.cli.console import SlowStartNotice, warn
from dotnet_bpf.cli.launching import exit_status, launched
from dotnet_bpf.cli.output import output_paths
from dotnet_bpf.cli.trace_probe.output import ProbeOutput
from dotnet_bpf.probe.accuracy import as_diagnostics
from dotnet_bpf.probe.program import variant_for
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.selection.listing import list_methods
from dotnet_bpf.probe.selection.selection import Selection
from dotnet_bpf.process.capabilities import require_tracing
from dotnet_bpf.report.probe.json import listing_json
from dotnet_bpf.report.probe.text import listing_text
from dotnet_bpf.run import loop, session
from dotnet_bpf.run.probing import open_probe, open_probe_at_start
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.target import Target


def trace(request: ProbeRequest, process: str | list[str], duration: float | None, options: argparse.Namespace) -> int:
    """`process` names one, or is the command that starts it. Returns the exit status."""
    launch = None
    with contextlib.ExitStack() as stack:
        output = ProbeOutput(options, shares_terminal=not isinstance(process, str))
        require_tracing()
        if isinstance(process, str):
            opening = open_probe(request, attach_to(process), _symbol_options(options))
        else:
            launch = stack.enter_context(launched(process, results_to_stdout=None in output_paths(options)))
            opening = open_probe_at_start(request, launch, _symbol_options(options))
        stack.enter_context(console.printing_in_background())
        notice = stack.enter_context(contextlib.closing(SlowStartNotice()))
        run = stack.enter_context(opening)

        def on_armed() -> None:
            notice.close()
            output.armed(run.prober, duration)

        session.trace(
            run,
            loop.Schedule(duration, options.interval),
            on_armed=on_armed,
            on_tick=partial(output.tick, run),
            on_report=partial(output.report, run.prober),
            describe_death=death_summary,
        )
    return exit_status(launch) if launch and options.exit_status else 0


def print_listing(request: ProbeRequest, process: str, options: argparse.Namespace) -> None:
    with attach_to(process) as found, contextlib.closing(Target(found, _symbol_options(options))) as target:
        selection = Selection(target, request)
        methods = list_methods(selection, timed=request.follows_exits)
        diagnostics = [*as_diagnostics(selection.accuracy({}).reasons), *selection.notes, *selection.not_probed()]
        diagnostics += target.diagnostics
    console.write(listing_json(methods, diagnostics) if options.json else listing_text(methods))
    warn(diagnostics)


def print_program(request: ProbeRequest) -> None:
    console.write(variant_for(request).text())


def _symbol_options(options: argparse.Namespace) -> SymbolOptions:
    return SymbolOptions(
        signatures=options.signatures,
        map_dir=options.map_dir,
        rundowns=read_rundowns(options),
        own_code=read_own_code(options),
    )
