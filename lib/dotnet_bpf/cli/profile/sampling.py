"""A live run of dotnet-profile."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator
from functools import partial

from dotnet_bpf.cli.common import StandingWarnings, require_root, say, warn
from dotnet_bpf.cli.output import ProfileOutput
from dotnet_bpf.collect.base import Request
from dotnet_bpf.collect.events import find_event
from dotnet_bpf.model import RawProfile
from dotnet_bpf.process.launch import Launch
from dotnet_bpf.report.terminal.closing import closing_line
from dotnet_bpf.run import loop
from dotnet_bpf.run.profiler import Profiler
from dotnet_bpf.runtime.eventpipe.session import start_keeper
from dotnet_bpf.runtime.mono.launch import MonoLaunch
from dotnet_bpf.symbols.symbolizer import NameOptions
from dotnet_bpf.targets.discovery import find_process
from dotnet_bpf.targets.tracker import Follow, Targets

_STDOUT, _STDERR = 1, 2
_RACING_NICENESS = -10
_RACING_SWITCH_SECONDS = 0.0003  # how long a thread that has its answer waits for the interpreter


def sample(request: Request, options: argparse.Namespace) -> int:
    require_root()
    output = ProfileOutput(options)
    names = NameOptions(options.signatures, options.lines, options.map_dir, options.symbol_dir)
    follow = Follow.CHILDREN if options.command else Follow.ALL if options.all else Follow.NONE
    with contextlib.ExitStack() as stack:
        # The child is forked first, while we have no threads and hold nothing that it could inherit.
        launch = stack.enter_context(_launched(options)) if options.command else None
        targets = stack.enter_context(contextlib.closing(Targets(names, follow)))
        if launch:
            targets.expect(launch.process)
        elif not options.all:
            targets.add(find_process(options.pid))
        profiler = stack.enter_context(contextlib.closing(Profiler(request, targets)))
        reporter = _Reporter(targets, output, options.timestamp)
        loop.run(
            profiler,
            targets,
            on_armed=partial(reporter.armed, _announcement(request, options, targets), launch),
            on_report=reporter.report,
            duration=options.duration,
            interval=options.interval,
        )
    output.close()
    return 0


class _Reporter:
    def __init__(self, targets: Targets, output: ProfileOutput, timestamps: bool) -> None:
        self._targets = targets
        self._output = output
        self._timestamps = timestamps
        self._warnings = StandingWarnings()

    def armed(self, announcement: str, launch: Launch | None) -> None:
        self._warnings.update(self._targets.warnings)
        say(announcement)
        if launch:
            launch.release()

    def report(self, raw: RawProfile) -> None:
        if self._timestamps:
            (print if self._output.shows_table else say)(time.strftime("[%H:%M:%S]"))
        profile = self._targets.name(raw)
        if self._output.wants_raw:
            from dotnet_bpf.run.raw_recording import record

            self._output.write_bytes(record(raw, self._targets), raw.recording, profile)
        else:
            self._output.write(profile)
        if not (self._output.shows_table and sys.stdout.isatty()):
            self._warnings.update(profile.recording.warnings)
        say(closing_line(profile))
        self._targets.forget_ended()


def _announcement(request: Request, options: argparse.Namespace, targets: Targets) -> str:
    if options.command:
        subject = options.command[0]
    elif options.all:
        subject = f"all .NET processes ({len(targets.running)} now)"
    else:
        target = targets.all[0]
        subject = f"{target.name} (pid {target.pid}, {target.runtime})"
    rate = ""
    if "frequency" in find_event(request.event).takes:
        rate = f" once in {request.period:,}" if request.period else f" at {request.frequency} Hz"
    until = f"for {options.duration:g} s" if options.duration else "until Ctrl-C"
    return f"Sampling {request.event}{rate} in {subject} {until}."


@contextlib.contextmanager
def _launched(options: argparse.Namespace) -> Iterator[Launch]:
    mono = MonoLaunch(options.command)
    warn(mono.warnings)
    launch = None
    try:
        results_are_piped = options.output in (None, "-") and not sys.stdout.isatty()
        with _stdout_as_stderr() if results_are_piped else contextlib.nullcontext():
            launch = Launch(mono.command, mono.environment)
        _get_ready_to_race()
        yield launch
        _tell_fate(options.command[0], launch.pid)
    finally:
        mono.close(launch.pid if launch else None)


def _get_ready_to_race() -> None:
    """A brief program's JIT code can be named only if we reach its runtime before it exits."""
    with contextlib.suppress(OSError):
        os.nice(_RACING_NICENESS)
    sys.setswitchinterval(_RACING_SWITCH_SECONDS)
    start_keeper()


@contextlib.contextmanager
def _stdout_as_stderr() -> Iterator[None]:
    """What the child prints must not end up among the stacks."""
    saved = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        yield
    finally:
        os.dup2(saved, _STDOUT)
        os.close(saved)


def _tell_fate(program: str, pid: int) -> None:
    """We send no signal, so a program that outlasts the run goes on."""
    ended, status = os.waitpid(pid, os.WNOHANG)
    code = os.waitstatus_to_exitcode(status)
    if not ended:
        say(f"{program} is still running, as pid {pid}.")
    elif code:
        say(f"{program} exited with status {code}." if code > 0 else f"{program} was ended by signal {-code}.")
