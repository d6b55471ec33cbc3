"""An incident: its line, its JSON, and the text that goes with its profile."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence

from dotnet_bpf.analysis.findings.finding import Finding
from dotnet_bpf.analysis.incidents.contrast import Contrast
from dotnet_bpf.analysis.incidents.triggers import Incident
from dotnet_bpf.model import Diagnostic
from dotnet_bpf.report.endings import ending_fields, ending_lines
from dotnet_bpf.report.text import printable, time_of_day, wrapped
from dotnet_bpf.report.triage import finding_fields, finding_heading
from dotnet_bpf.run.recording.moment import Ended

_WIDTH = 120


def incident_line(incident: Incident, path: str) -> str:
    """`path` is that of its page."""
    return f"{_headline(incident)}: {printable(incident.finding.summary)}{printable(f' See {path}') if path else ''}\n"


def incident_json(incident: Incident, files: Sequence[str]) -> str:
    target = incident.moment.buffer.target
    document = {"time_ns": incident.time_ns, "process": target.name, "pid": target.pid}
    what = incident.moment.what
    ending = {"ending": ending_fields(what.death)} if isinstance(what, Ended) else {}
    return json.dumps({**finding_fields(incident.finding), **document, "files": files, **ending}) + "\n"


def incident_text(incident: Incident, contrast: Contrast, warnings: Sequence[Diagnostic], command: str) -> str:
    """`command` shows the stretch in the saved profile."""
    lines = [_headline(incident), "", *wrapped(incident.finding.summary, _WIDTH)]
    if isinstance(incident.moment.what, Ended):
        lines += ending_lines(incident.moment.what.death)
    for finding in incident.others:
        lines += ["", *_also(finding)]
    lines += ["", *_contrast_lines(contrast, incident.moment.span.seconds), ""]
    lines += [f"That stretch: {printable(command)}"]
    lines += [f"If it goes on: {printable(incident.finding.next)}"] if incident.finding.next else []
    lines += (row for each in warnings for row in wrapped(f"warning: {each.text}", _WIDTH))
    return "\n".join([*lines, ""])


def _headline(incident: Incident) -> str:
    target, day = incident.moment.buffer.target, time.strftime("%Y-%m-%d", time.localtime(incident.time_ns // 10**9))
    return printable(
        f"{day} {time_of_day(incident.time_ns)} {target.name} (pid {target.pid}) {finding_heading(incident.finding)}"
    )


def _also(finding: Finding) -> list[str]:
    return wrapped(f"Also {finding_heading(finding)}: {finding.summary}", _WIDTH)


def _contrast_lines(contrast: Contrast, seconds: float) -> Iterator[str]:
    if not contrast.calm_seconds:
        yield "The recording holds no calm before it to compare with."
        return
    rows = [("What was different", f"{contrast.calm_seconds:,.0f} s before", f"those {seconds:,.1f} s")]
    rows += ((printable(it.name), it.before, it.then) for it in contrast.differences)
    width = max(len(name) for name, _, _ in rows)
    if rows[1:]:
        yield from (f"{name:<{width}}  {before:>14}  {then:>14}" for name, before, then in rows)
    if contrast.unchanged:
        yield from wrapped(f"Much as before: {'; '.join(contrast.unchanged)}.", _WIDTH)
