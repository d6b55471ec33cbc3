"""A live run of dotnet-trace-probe."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterable
from functools import partial

from dotnet_bpf.cli.common import require_root, warn
from dotnet_bpf.cli.trace_probe.output import ProbeOutput
from dotnet_bpf.probe.accuracy import as_warnings
from dotnet_bpf.probe.prober import Prober
from dotnet_bpf.probe.program import FILE, defines
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.selection.listing import list_methods
from dotnet_bpf.probe.selection.selection import Selection
from dotnet_bpf.report.probe.json import listing_json
from dotnet_bpf.report.probe.text import listing_text
from dotnet_bpf.run import loop
from dotnet_bpf.symbols.symbolizer import NameOptions
from dotnet_bpf.targets.discovery import find_process
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Targets
from dotnet_bpf.unwind.unwinder import walker_text


def trace(request: ProbeRequest, options: argparse.Namespace) -> None:
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(contextlib.closing(ProbeOutput(options)))
        require_root()
        targets = stack.enter_context(contextlib.closing(Targets(_name_options(options))))
        target = targets.add(find_process(options.pid))
        prober = stack.enter_context(contextlib.closing(Prober(request, targets)))
        loop.run(
            prober,
            _OneProgram(targets, target),
            on_armed=partial(output.armed, prober),
            on_tick=partial(output.tick, prober),
            on_report=partial(output.report, prober),
            duration=options.duration,
            interval=options.interval,
        )


def print_listing(request: ProbeRequest, options: argparse.Namespace) -> None:
    with find_process(options.pid) as process, contextlib.closing(Target(process, _name_options(options))) as target:
        selection = Selection(target, request)
        methods = list_methods(selection, timed=request.latency)
        warnings = [*as_warnings(selection.doubts.current()), *selection.notes, *target.warnings]
    sys.stdout.write(listing_json(methods, warnings) if options.json else listing_text(methods))
    warn(warnings)


def print_program(request: ProbeRequest) -> None:
    sys.stdout.write(walker_text(FILE, request.storage_size, defines(request)))


def _name_options(options: argparse.Namespace) -> NameOptions:
    return NameOptions(signatures=options.signatures, map_dir=options.map_dir)


class _OneProgram:
    """A probe ends with its program, even if the process goes on to run another."""

    def __init__(self, targets: Targets, target: Target) -> None:
        self._targets = targets
        self._target = target

    @property
    def finished(self) -> bool:
        return self._target.ended

    def descriptors(self) -> Iterable[int]:
        return self._targets.descriptors()

    def poll(self) -> None:
        self._targets.poll()
