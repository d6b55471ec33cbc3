"""The judge of the recorder's moments."""

from __future__ import annotations

import signal
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dotnet_bpf.analysis.endings import death_method
from dotnet_bpf.analysis.findings.errors import death_finding
from dotnet_bpf.analysis.findings.finding import Finding
from dotnet_bpf.analysis.findings.metrics import metrics_of
from dotnet_bpf.analysis.findings.rules import assess
from dotnet_bpf.analysis.incidents import spikes
from dotnet_bpf.analysis.incidents.last_growth import last_growth
from dotnet_bpf.analysis.incidents.ledger import QUIET_SECONDS, CrashLoop, Ledger
from dotnet_bpf.collect.events import CPU_CLOCK
from dotnet_bpf.endings.results import Cause
from dotnet_bpf.run.recording.buffer import Buffer, Span
from dotnet_bpf.run.recording.moment import Ended, Moment, Review, Spiked
from dotnet_bpf.run.triage.observation import Observation

MANUAL = "manual"
_STOPPED = 128 + signal.SIGTERM
_REVIEWS_OF_GROWTH = 2  # in a row. A cache that fills looks like a leak for a while


class Incident(NamedTuple):
    finding: Finding  # its method is the cause, where that is known
    moment: Moment
    others: Sequence[Finding] = ()  # that were found with it
    troubled: Sequence[Span] = ()  # the stretches of the incidents before it

    @property
    def time_ns(self) -> int:
        """Since the Unix epoch: when a stretch began, or when an instant was."""
        span, is_stretch = self.moment.span, isinstance(self.moment.what, Review | Spiked)
        return (span.start_ns if is_stretch else span.end_ns) + time.time_ns() - time.monotonic_ns()


@dataclass
class _Process:
    ledger: Ledger = field(default_factory=Ledger)
    growing: dict[str, tuple[int, Finding]] = field(default_factory=dict)  # by resource: for how many reviews, and how


class Triggers:
    def __init__(self, kinds: Collection[str], *, with_clean_exits: bool) -> None:
        self._kinds = kinds
        self._with_clean_exits = with_clean_exits
        self._processes: WeakKeyDictionary[Buffer, _Process] = WeakKeyDictionary()
        self._crash_loops: dict[object, CrashLoop] = {}

    def judge(self, moment: Moment) -> Incident | None:
        process, what = self._processes.setdefault(moment.buffer, _Process()), moment.what
        if isinstance(what, Review):
            news = self._of_review(process, moment.buffer, what.seen, moment.span)
        elif isinstance(what, Spiked):
            found = spikes.findings_of(what.seen, what.spike)
            found = [it for it in found if it.kind in self._kinds or what.spike.is_asked_for]
            news = process.ledger.news_of_spike(found, moment.span)
            process.ledger.note(found, moment.span, has_effects=True)
        elif isinstance(what, Ended):
            news = self._of_ending(process, moment, what)
        else:
            news = [Finding(MANUAL, None, f"The last {moment.span.seconds:,.0f} s, as SIGUSR1 asked.", "")]
        if not news:
            return None
        first, *others = news
        return Incident(
            first._replace(method=first.cause or first.method, cause=""), moment, others, list(process.ledger.stretches)
        )

    def _of_review(self, process: _Process, buffer: Buffer, seen: Observation, span: Span) -> list[Finding]:
        """Only what seems to be news is worth the whole profile."""
        rough = assess(seen, metrics_of(seen)).findings
        growing = (it for it in rough if it.kind == "growth")
        process.growing = {it.resource: (process.growing.get(it.resource, (0,))[0] + 1, it) for it in growing}
        found, news = self._wanted(process, rough), list[Finding]()
        if process.ledger.news_of_review(found, span):
            seen = seen._replace(profiles={**seen.profiles, CPU_CLOCK: buffer.cpu(span)})
            exact = self._wanted(process, assess(seen, metrics_of(seen)).findings)
            news = process.ledger.news_of_review(exact, span)
            found = [*exact, *(it for it in found if any(it.kind == other.kind for other in exact))]
        process.ledger.note(found, span, has_effects=bool(news))
        return news

    def _wanted(self, process: _Process, findings: Sequence[Finding]) -> list[Finding]:
        """A death has its own moment."""
        lasting = {resource for resource, (reviews, _) in process.growing.items() if reviews >= _REVIEWS_OF_GROWTH}
        kept = (it for it in findings if it.kind != "died" and (it.kind != "growth" or it.resource in lasting))
        return [it for it in kept if it.kind in self._kinds]

    def _of_ending(self, process: _Process, moment: Moment, ended: Ended) -> list[Finding]:
        death, target, now_ns = ended.death, moment.buffer.target, moment.span.end_ns
        is_done = death.cause is Cause.EXIT and death.status == 0 and not death_method(death)
        is_clean = death.status == 0 or (death.cause is Cause.SIGNAL and death.status == _STOPPED)
        if "died" not in self._kinds or is_done or (is_clean and not self._with_clean_exits):
            return []
        is_full, growing = (
            death.cause in (Cause.OOM_KILL, Cause.OUT_OF_MEMORY),
            [it for _, it in process.growing.values()],
        )
        finding = death_finding(death, last_growth(moment.buffer, growing, now_ns) if is_full else "")
        finding = finding._replace(
            method=finding.method or next((it.method for it in growing if is_full), None), next=""
        )
        recent = self._crash_loops.items()
        self._crash_loops = {key: it for key, it in recent if now_ns - it.last_ns < 10 * QUIET_SECONDS * 1e9}
        untold = self._crash_loops.setdefault((target.name, death.cause, finding.method), CrashLoop()).add(now_ns)
        if untold is None:
            return []
        more = f" It had died in the same way {untold:,} more times since the last incident." if untold else ""
        return [finding._replace(summary=finding.summary + more)]
