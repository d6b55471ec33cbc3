"""What becomes of the recorder's moments: a line and files for each incident, and warnings."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from dotnet_bpf.analysis.incidents.contrast import Contrast, contrast
from dotnet_bpf.analysis.incidents.triggers import MANUAL, Incident, Triggers
from dotnet_bpf.cli import console
from dotnet_bpf.cli.recorder.folder import IncidentFolder, stem_of
from dotnet_bpf.cli.triage import UNSAID
from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.errors import Error
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.report.incident import incident_json, incident_line, incident_text
from dotnet_bpf.report.style import Style, Trigger
from dotnet_bpf.report.triage import finding_heading
from dotnet_bpf.report.writers import WRITERS
from dotnet_bpf.run.recording.buffer import REQUESTS, SLICE_MS, WAITS, Buffer
from dotnet_bpf.run.recording.moment import Moment, Review
from dotnet_bpf.run.triage.observation import Need, Observation
from dotnet_bpf.run.triage.observer import TOO_LATE

if TYPE_CHECKING:
    from dotnet_bpf.export.metrics.server import MetricsServer

_PAGE, _PPROF, _TEXT = ".html", ".pb.gz", ".txt"
_WAITING = ("deadlock", "finalizer", "starvation", "stuck", "contention")
_OF_REQUESTS = ("pool", "slow-call", "n-plus-one", "errors", "slow-route")
_UNSAID = (*UNSAID, WarningCode.ARMED_LATE)  # it does not promise to count every request
_UNCHECKED = {
    Need.FIGURES: "GC pauses, exceptions and growth",
    Need.LOCKS: "locks",
    Need.STATUSES: "the statuses of requests",
}


class RecorderOutput:
    def __init__(
        self, triggers: Triggers, folder: IncidentFolder | None, metrics: MetricsServer | None, *, is_json: bool
    ) -> None:
        self._metrics = metrics
        self.take_warnings: Callable[[], Iterable[Diagnostic]] = tuple  # those of the run as a whole
        self._triggers = triggers
        self._folder = folder
        self._is_json = is_json
        self._warnings: WeakKeyDictionary[Buffer, dict[WarningCode | Need, Diagnostic]] = WeakKeyDictionary()
        self._said: dict[tuple[WarningCode, str], float] = {}

    def on_moment(self, moment: Moment) -> None:
        if isinstance(moment.what, Review):
            self._note_warnings(moment.buffer, moment.what.seen)
        self._warn(self.take_warnings())
        incident = self._triggers.judge(moment)
        if self._metrics and isinstance(moment.what, Review):
            self._metrics.on_review(moment.buffer, moment.what.seen, self._triggers.findings_of(moment.buffer))
        if incident:
            incident = incident._replace(finding=incident.finding.with_patterns(moment.buffer.target.own_code.patterns))
            if self._metrics:
                self._metrics.on_incident(moment.buffer, incident.finding.kind)
            files = list(self._save(incident, self._folder)) if self._folder else []
            path = os.path.join(self._folder.path, files[-1]) if self._folder and files else ""
            console.write(
                incident_json(incident, files) if self._is_json else incident_line(incident, path), wait=False
            )

    def _note_warnings(self, buffer: Buffer, seen: Observation) -> None:
        """Silence must not read as health, so what cannot be watched is said."""
        # Threads that could not be read at one moment say nothing about the next.
        passing = {it.message for it in (seen.threads.diagnostics if seen.threads else ()) if it.count} | {TOO_LATE}
        unchecked = (need for need in _UNCHECKED if need in seen.lacking and seen.lacking[need] not in passing)
        found: dict[WarningCode | Need, Diagnostic] = {
            need: Diagnostic(WarningCode.NOT_CHECKED, f"{_UNCHECKED[need]} are not watched: {seen.lacking[need]}")
            for need in unchecked
        }
        warnings = (*buffer.target.diagnostics, *seen.diagnostics)
        found |= {it.code: it for it in warnings if it.code not in _UNSAID and it.message not in passing}
        said = self._warnings.setdefault(buffer, {})
        console.warn(replace(it, pid=seen.pid, process=seen.process) for key, it in found.items() if key not in said)
        said |= found

    def _warn(self, diagnostics: Iterable[Diagnostic]) -> None:
        """A run of months must not fill the log, so each kind is said once an hour for each name."""
        now = time.monotonic()
        self._said = {key: then for key, then in self._said.items() if now - then < 3600}
        for each in diagnostics:
            if self._said.setdefault((each.code, each.process), now) == now:
                console.warn([each])

    def _save(self, incident: Incident, folder: IncidentFolder) -> Iterator[str]:
        """Gives the names of the files that were written. The smallest comes first, in case room is short."""
        target = incident.moment.buffer.target
        stem = stem_of(incident.time_ns, target.name, target.pid, incident.finding.kind)
        for suffix, data in self._files(incident, os.path.join(folder.path, stem + _PPROF)):
            try:
                folder.write(stem, suffix, data)
                yield stem + suffix
            except (Error, OSError) as error:
                reason = getattr(error.__cause__ or error, "strerror", None) or str(error).removesuffix(".")
                console.warn(
                    [Diagnostic(WarningCode.FILE_LOST, f"{stem}{suffix} is lost: {reason}. The recording goes on.")]
                )

    def _files(self, incident: Incident, pprof_path: str) -> Iterator[tuple[str, bytes]]:
        (buffer, stretch, _), finding = incident.moment, incident.finding
        whole = buffer.span(stretch.end_ns if buffer.target.ended else max(stretch.end_ns, buffer.collected_ns))
        buffer.target.thread_names.read()
        profiles, warnings = buffer.profiles(whole), list(self._warnings.get(buffer, {}).values())
        start_ms, end_ms = (max(0, ns - whole.start_ns) // 10**6 for ns in stretch)
        start_ms, end_ms = start_ms // SLICE_MS * SLICE_MS, (end_ms // SLICE_MS + 1) * SLICE_MS
        note = Diagnostic(
            WarningCode.INCIDENT,
            f"{finding_heading(finding)}, at {start_ms / 1000:g} to {end_ms / 1000:g} s: {finding.summary}",
        )
        for profile in profiles:
            profile.recording.diagnostics[:0] = [note, *warnings]
        wanted = WAITS if finding.kind in _WAITING else REQUESTS if finding.kind in _OF_REQUESTS else CPU_CLOCK
        wanted = WAITS if finding.kind == "slow-route" else wanted
        have = (it for it in profiles if any(start_ms <= labels.time_ms < end_ms for labels in it.by_labels))
        event = next((wanted for it in have if it.recording.event == wanted), CPU_CLOCK)
        is_manual = finding.kind == MANUAL
        command = f"dotnet-profile --from {shlex.quote(pprof_path)} -e {event}"
        command += "" if is_manual else f" --time {start_ms / 1000:g}-{end_ms / 1000:g}"
        different = Contrast(0) if is_manual else contrast(buffer, whole, stretch, incident.troubled, profiles)
        yield _TEXT, incident_text(incident, different, warnings, command).encode(errors="backslashreplace")
        style = Style(trigger=None if is_manual else Trigger(finding.kind, event, start_ms, end_ms))
        for suffix, name in (_PPROF, "pprof"), (_PAGE, "html"):
            write = WRITERS[name].write
            assert write
            yield suffix, b"".join(write(profiles, style))
