"""Findings about what fails: the process itself, its requests, and its work that throws."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import dropwhile
from typing import NamedTuple

from dotnet_bpf.analysis.endings import death_method, death_summary
from dotnet_bpf.analysis.findings.blame import Culprit, culprit_of, heaviest_leaf, hit_rate_limit, through
from dotnet_bpf.analysis.findings.finding import Answers, Finding, NotChecked, lacking, profile_command
from dotnet_bpf.analysis.findings.metrics import Metrics
from dotnet_bpf.collect.runtime_events.exception import Throws
from dotnet_bpf.endings.results import Cause, Death
from dotnet_bpf.model import Stack
from dotnet_bpf.model.units import byte_amount
from dotnet_bpf.requests.results import RequestsReport
from dotnet_bpf.run.triage.observation import Need, Observation

MIN_FAILURES, FAILING_SHARE = 3, 0.05
RECURRING_A_SECOND, MIN_RECURRING = 1, 5
FLOOD_A_SECOND = 50
_SHOWN = 3
# An exception that gets this far has ended its request.
_PIPELINE = r"^Microsoft\.AspNetCore\.(Server\.Kestrel\..*ProcessRequests|Diagnostics\.\w*Exception)"
_CANCELLED = r"^System\.(Operation|Threading\.Tasks\.Task)CanceledException(?!.*Timeout)"
_THROWING = Throws.runtime_frames


class _Kind(NamedTuple):
    """Exceptions of one type from one method."""

    label: str  # the commonest message among them, with their type
    culprit: Culprit
    times: int

    def __str__(self) -> str:
        culprit = self.culprit._replace(doing="") if "Awaiter" in self.culprit.doing else self.culprit
        return self.label.removesuffix(".") + (f", thrown in {culprit.place}" if culprit.method else "")


def died(seen: Observation, _metrics: Metrics) -> Answers:
    if seen.death:
        is_untold = seen.death.cause in (Cause.OOM_KILL, Cause.OUT_OF_MEMORY) and not seen.death.oom_kill
        held = f" It held {byte_amount(seen.vitals[-1].resident)} just before." if is_untold else ""
        yield death_finding(seen.death, held)


def death_finding(death: Death, more: str) -> Finding:
    return Finding("died", death_method(death), death_summary(death) + more, "journalctl --since '5 min ago'")


def failing(seen: Observation, metrics: Metrics) -> Answers:
    escaped, kinds = _kinds(through(seen.throws, _PIPELINE)), _kinds(seen.throws)
    command, rate = profile_command(seen, "-e exception --messages", 2), metrics.exceptions_per_second or 0
    routes = list(failing_routes(seen.requests)) if seen.requests else []
    top = (escaped or kinds)[:1]
    if routes:
        summary = (
            f"{'; '.join(routes[:_SHOWN])}{f'; and {len(routes) - _SHOWN} more routes' if routes[_SHOWN:] else ''}."
        )
        summary += "".join(f" Unhandled: {each}." for each in escaped[:_SHOWN])
        if not escaped:
            summary += f" Meanwhile it mostly catches {top[0]}." if top else " No exception was seen."
        yield Finding(
            "errors", top[0].culprit.method if top else None, summary, command if top else f"dotnet-requests {seen.pid}"
        )
    elif not (seen.requests and seen.requests.share == 1) and sum(each.times for each in escaped) >= MIN_FAILURES:
        summary = "Requests end in exceptions." + "".join(f" Unhandled: {each}." for each in escaped[:_SHOWN])
        yield Finding("errors", escaped[0].culprit.method, summary, command)
    elif kinds and rate < FLOOD_A_SECOND and kinds[0].times >= max(MIN_RECURRING, RECURRING_A_SECOND * seen.seconds):
        summary = (
            f"Its work fails again and again, {kinds[0].times / seen.seconds:,.1f} times a second, with {kinds[0]}."
        )
        yield Finding("errors", kinds[0].culprit.method, summary, command)
    elif kinds and kinds[0].times > 1 and rate < FLOOD_A_SECOND:
        yield NotChecked("errors", f"it may or may not recover from {kinds[0].times} times {kinds[0]}")
    elif seen.requests and seen.requests.share < 1:
        yield NotChecked(
            "errors", f"the requests were too many, so their statuses are of {seen.requests.share:.0%} of the time"
        )
    else:
        yield from lacking(seen, "errors", Need.STATUSES, Need.FIGURES)


def flood(seen: Observation, metrics: Metrics) -> Answers:
    events, rate = seen.profiles.get("exception"), metrics.exceptions_per_second
    if (rate or 0) >= FLOOD_A_SECOND or (events and hit_rate_limit(events)):
        top = _kinds(seen.throws, with_cancellations=True)[:1]
        summary = f"It throws {'over a thousand' if rate is None else f'{rate:,.0f}'} exceptions a second"
        summary += f", mostly {top[0]}." if top else "."
        command = profile_command(seen, "-e exception --messages", 2)
        yield Finding("exceptions", top[0].culprit.method if top else None, summary, command)
    elif rate is None:
        yield NotChecked("exceptions", seen.lacking.get(Need.FIGURES, "the runtime's count of them cannot be read"))


def failing_routes(requests: RequestsReport) -> Iterator[str]:
    is_widespread = sum(each.server_errors.total() for each in requests.routes) >= MIN_FAILURES
    for route in sorted(requests.routes, key=lambda each: -each.server_errors.total()):
        failed = route.server_errors
        if is_widespread and failed and failed.total() >= FAILING_SHARE * route.requests:
            status = failed.most_common(1)[0][0]
            yield f"{route.route} answers {failed.total():,} of {route.requests:,} requests with {status}"


def _kinds(throws: Mapping[Stack, int], *, with_cancellations: bool = False) -> list[_Kind]:
    """The commonest first."""
    groups: defaultdict[tuple[str, str | None], Counter[Stack]] = defaultdict(Counter)
    for (label, *frames), count in throws.items():
        if with_cancellations or not re.match(_CANCELLED, label.name):
            stack = (label, *dropwhile(lambda frame: re.match(_THROWING, frame.name, re.VERBOSE), frames))
            groups[label.name.partition(":")[0], culprit_of([stack[1:]]).method][stack] += count
    kinds = (_Kind(heaviest_leaf(it), culprit_of(_without_leaves(it)), it.total()) for it in groups.values())
    return sorted(kinds, key=lambda kind: -kind.times)


def _without_leaves(stacks: Counter[Stack]) -> Counter[Stack]:
    return sum((Counter({stack[1:]: count}) for stack, count in stacks.items()), Counter())
