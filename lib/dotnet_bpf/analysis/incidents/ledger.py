"""Which findings of one process are news. A fault that lasts, and all that it brings about, is one incident."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from dotnet_bpf.analysis.findings.finding import Finding
from dotnet_bpf.run.recording.buffer import Span

QUIET_SECONDS = 60  # for which a fault must have been gone to be news again
FOLLOW_ON_SECONDS = 15  # for which the effects of an incident may last
DEATHS_IN_A_ROW = 3  # that are each an incident. After that, one is in every QUIET_SECONDS
_MOST_METHODS = 20

# Another method means another fault. With the other kinds, the heaviest method changes by chance.
_BY_METHOD = frozenset(
    {"deadlock", "pool", "slow-call", "n-plus-one", "stuck", "errors", "exceptions", "contention", "slow-route"}
)
_OUTAGES = frozenset({"deadlock", "memory", "starvation", "pool", "stuck"})
_EFFECTS = frozenset(
    {"starvation", "slow-call", "stuck", "errors", "gc", "exceptions", "contention", "cpu", "slow-route", "throttled"}
)
_Key = tuple[str, str]


@dataclass
class _Standing:
    seen_ns: int
    methods: set[str] = field(default_factory=set)


class Ledger:
    def __init__(self) -> None:
        self._standing: dict[_Key, _Standing] = {}
        self.stretches: deque[Span] = deque(maxlen=16)  # of the latest incidents, and of their spikes' repeats

    def news_of_review(self, findings: Sequence[Finding], span: Span) -> list[Finding]:
        follows = any(span.overlaps(it.start_ns, it.end_ns + FOLLOW_ON_SECONDS * 1e9) for it in self.stretches)
        news = []
        for finding in findings:
            is_standing = self._is_standing(finding, span)
            if not is_standing and not (follows and finding.kind in _EFFECTS):
                news.append(finding)
            follows |= is_standing and finding.kind in _OUTAGES
        return news

    def news_of_spike(self, findings: Sequence[Finding], span: Span) -> list[Finding]:
        if any(span.overlaps(*it) for it in self.stretches):
            return [it for it in findings if it.kind not in _EFFECTS and not self._is_standing(it, span)]
        return [it for it in findings if not self._is_standing(it, span)]

    def note(self, findings: Sequence[Finding], span: Span, *, has_effects: bool) -> None:
        """`has_effects` if what else is found at that time may be no fault of its own."""
        for finding in findings:
            key = finding.kind, finding.resource
            if not self._is_recent(key, span):
                self._standing[key] = _Standing(span.end_ns)
            standing = self._standing[key]
            standing.seen_ns = max(standing.seen_ns, span.end_ns)
            standing.methods.update(_methods(finding) if len(standing.methods) < _MOST_METHODS else ())
        if has_effects and findings:
            self.stretches.append(span)

    def _is_standing(self, finding: Finding, span: Span) -> bool:
        key, methods = (finding.kind, finding.resource), _methods(finding)
        if not self._is_recent(key, span):
            return False
        known = self._standing[key].methods
        is_other = finding.kind in _BY_METHOD and methods and known and known.isdisjoint(methods)
        return not is_other or len(known) >= _MOST_METHODS

    def _is_recent(self, key: _Key, span: Span) -> bool:
        return key in self._standing and span.start_ns - self._standing[key].seen_ns < QUIET_SECONDS * 1e9


def _methods(finding: Finding) -> set[str]:
    return set(filter(None, (finding.method, finding.cause)))


class CrashLoop:
    """The deaths of one service that are alike."""

    def __init__(self) -> None:
        self.last_ns = self._told_ns = -math.inf
        self._in_a_row = self._untold = 0

    def add(self, time_ns: int) -> int | None:
        """None if this one is no incident. Else how many before it were none."""
        self._in_a_row = self._in_a_row + 1 if time_ns - self.last_ns < QUIET_SECONDS * 1e9 else 1
        self.last_ns = time_ns
        if self._in_a_row > DEATHS_IN_A_ROW and time_ns - self._told_ns < QUIET_SECONDS * 1e9:
            self._untold += 1
            return None
        untold, self._untold, self._told_ns = self._untold, 0, time_ns
        return untold
