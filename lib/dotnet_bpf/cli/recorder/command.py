"""dotnet-recorder: keep the last minute, and save it when something goes wrong."""

from __future__ import annotations

import argparse
import contextlib
import signal
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dotnet_bpf.cli import common, console
from dotnet_bpf.errors import UsageError
from dotnet_bpf.model.defaults import FINDING_KINDS

if TYPE_CHECKING:
    from dotnet_bpf.export.metrics.server import MetricsServer
    from dotnet_bpf.targets.target import Target

_EXAMPLES = """\
  dotnet-recorder -o incidents Shop              # record Shop, across its restarts
  dotnet-recorder -o incidents --all             # every .NET process
  dotnet-recorder -o . --slower-than 500 181     # also any request or pause over 500 ms
  dotnet-recorder -o . --when died,gc 181 3600   # only those kinds, for an hour
  dotnet-recorder --metrics 9464 --all           # metrics for Prometheus
  pkill -USR1 -f dotnet-recorder                 # save the last minute now"""
_LEAST_KEPT, _MOST_KEPT = 5, 900


def build_parser() -> argparse.ArgumentParser:
    description = "Keep the last seconds of .NET processes, and save them when one stalls, fails or dies."
    usage = "%(prog)s [options] [-o FOLDER] PID|--all [DURATION]"
    parser = common.new_parser("dotnet-recorder", description, _EXAMPLES, usage)
    common.add_process_and_duration(parser)
    add = parser.add_argument
    add("--all", action="store_true", help="record every .NET process, and those that start later")
    add("-o", "--output", metavar="FOLDER", help="write each incident's files here; without it, there are only lines")
    text = "how much of the past an incident holds (default: %(default)s)"
    add("--keep", type=common.whole_number(_LEAST_KEPT, _MOST_KEPT), default=60, metavar="SECONDS", help=text)
    text = f"make incidents only of these kinds: {', '.join(FINDING_KINDS)}"
    add("--when", type=_kinds, action="extend", metavar="KIND,...", help=text)
    text = "also make an incident of any request or GC pause that takes longer"
    add("--slower-than", type=common.positive_number, metavar="MS", help=text)
    text = "delete the oldest incidents to stay within so many MiB (default: %(default)s)"
    add("--max-disk", type=common.positive_number, default=500, metavar="MIB", help=text)
    text = "serve Prometheus metrics there; with no HOST, on 127.0.0.1"
    add("--metrics", type=_address, metavar="[HOST:]PORT", help=text)
    add("--json", action="store_true", help="print each incident as one line of JSON")
    common.add_own_code_options(parser)
    add("-D", "--duration", type=common.positive_number, metavar="SECONDS", help="stop after this long")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    common.use_one_blas_thread()
    return common.run_command(build_parser(), _run, argv, intermixed=True)


def _kinds(text: str) -> list[str]:
    for kind in (kinds := [word.strip().lower() for word in text.split(",")]):
        if kind not in FINDING_KINDS:
            raise argparse.ArgumentTypeError(f"{kind!r} is no kind of finding. Choose among {', '.join(FINDING_KINDS)}")
    return kinds


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    return host.strip("[]") or "127.0.0.1", common.whole_number(0, 65535)(port)


def _serve_metrics(address: tuple[str, int], cleanup: contextlib.ExitStack) -> MetricsServer:
    from dotnet_bpf.export.metrics.server import MetricsServer  # its library takes long to import

    return cleanup.enter_context(contextlib.closing(MetricsServer(*address)))


def _read_subject(options: argparse.Namespace) -> tuple[str | None, float | None]:
    if not options.all:
        if options.process is None and options.pid is None:
            raise UsageError("give a PID, a name or --all")
        return common.read_process_and_duration(options)
    if options.pid is not None or options.seconds is not None:
        raise UsageError("give a PID or --all, not both")
    options.pid = ""  # so that the first word is the duration
    return None, common.read_process_and_duration(options)[1]


def _run(options: argparse.Namespace) -> None:
    word, duration = _read_subject(options)
    slower_than_ns, saving = common.read_slower_than_ns(options), threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: saving.set())

    from dotnet_bpf.analysis.incidents.triggers import Triggers
    from dotnet_bpf.analysis.own_code import own_frames
    from dotnet_bpf.cli.recorder.folder import IncidentFolder
    from dotnet_bpf.cli.recorder.output import RecorderOutput
    from dotnet_bpf.process.capabilities import require_tracing
    from dotnet_bpf.process.limits.own_memory import volunteer_for_oom_kill
    from dotnet_bpf.run import loop, session
    from dotnet_bpf.run.recording.pulses import PULSE_SECONDS
    from dotnet_bpf.run.recording.source import open_recording
    from dotnet_bpf.run.recording.watch import Settings
    from dotnet_bpf.targets.discovery import is_pid

    require_tracing()
    subject = common.attach_to(word) if word and is_pid(word) else word
    folder = IncidentFolder(options.output, int(options.max_disk * 2**20)) if options.output else None
    triggers = Triggers(options.when or FINDING_KINDS, with_clean_exits=not options.all)
    settings = Settings(own_frames, options.keep, slower_than_ns, is_measuring=bool(options.metrics))
    with contextlib.ExitStack() as cleanup:
        metrics = _serve_metrics(options.metrics, cleanup) if options.metrics else None
        output = RecorderOutput(triggers, folder, metrics, is_json=options.json)
        cleanup.enter_context(console.printing_in_background())
        notice = cleanup.enter_context(contextlib.closing(console.SlowStartNotice()))
        run = cleanup.enter_context(
            open_recording(subject, settings, common.read_own_code(options), output.on_moment, saving)
        )
        output.take_warnings = run.take_diagnostics
        if metrics:
            run.on_round = metrics.on_round
        volunteer_for_oom_kill([target.pid for target in run.session.tracker.running])

        def on_armed() -> None:
            notice.close()
            if metrics:
                console.say(f"Metrics are at {metrics.url}")
            console.announce(_activity(word, run.session.tracker.running, is_pid(word or "")), duration)
            if not (folder or metrics):
                console.say("With no -o FOLDER, an incident is only a line.")

        session.trace(run, loop.Schedule(duration, tick=PULSE_SECONDS), on_armed=on_armed, on_report=lambda _: None)


def _activity(word: str | None, targets: Sequence[Target], is_one: bool) -> str:
    if word is None:
        return f"Sampling all .NET processes ({len(targets):,} now)"
    if is_one and targets:
        return f"Sampling {targets[0].name} (pid {targets[0].pid}, {targets[0].runtime})"
    now = f"now pid {', '.join(str(it.pid) for it in targets)}" if targets else "none runs yet"
    return f"Sampling each .NET process {'in' if '/' in word else 'named'} {word} ({now})"
