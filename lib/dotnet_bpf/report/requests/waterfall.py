"""A slow request, with its calls in order and the time between them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from dotnet_bpf.report.probe.text import duration
from dotnet_bpf.report.requests.calls import call_text, place
from dotnet_bpf.report.text import printable, time_of_day
from dotnet_bpf.requests.results import POOL_WAIT, SlowRequest, Step

_BAR_WIDTH, _MAX_ROWS = 20, 30
_LEAST_GAP_SHARE, _LEAST_FOLDED = 0.05, 4


class _Row(NamedTuple):
    start_ns: int
    end_ns: int
    busy_ns: int | None
    text: str
    mark: str = "="


def slow_request_text(request: SlowRequest) -> str:
    what = printable(f"{request.route.method} {request.path} ({request.route.template})")
    trace = f" trace {printable(request.trace_id)}" if request.trace_id else ""
    lines = [f"{time_of_day(request.end_ns)} {duration(request.duration_ns):>10} {request.status} {what}{trace}"]
    rows = list(_with_gaps(sorted(_rows(request)), request)) if request.steps else []
    longest = set(sorted(rows, key=lambda row: row.start_ns - row.end_ns)[:_MAX_ROWS])
    lines += [_line(row, request.duration_ns) for row in rows if row in longest]
    if len(rows) > _MAX_ROWS:
        lines.append(f"    {len(rows) - _MAX_ROWS:,} shorter steps are left out. --json has them all.")
    if rows and not request.has_all_steps:
        lines.append("    Calls were followed for only a part of this request.")
    return "\n".join(lines)


def _rows(request: SlowRequest) -> Iterator[_Row]:
    """The calls of a loop are one row each, even where several take turns."""
    steps = sorted(request.steps, key=_likeness)
    for _, run in groupby(steps, _likeness):
        alike = list(run)
        for together in [alike] if len(alike) >= _LEAST_FOLDED else [[each] for each in alike]:
            yield _row(together)


def _likeness(step: Step) -> tuple[object, ...]:
    return step.kind, step.peer, step.text, place(step.callers, 1), step.failed


def _row(steps: list[Step]) -> _Row:
    first, timed = steps[0], [each.duration_ns for each in steps if each.duration_ns is not None]
    is_wait = first.kind == POOL_WAIT
    text = f"[wait for a connection] to {printable(first.peer)}" if is_wait else call_text(*first[:3])
    text = f"{len(steps):,} x {text}" if steps[1:] else text
    text += (", failed" if first.failed else "") + (f"  in {place(first.callers, 1)}" if first.callers else "")
    end_ns = max(each.start_ns + (each.duration_ns or 0) for each in steps)
    return _Row(first.start_ns, end_ns, sum(timed) if timed else None, text, "-" if is_wait else "=")


def _with_gaps(rows: list[_Row], request: SlowRequest) -> Iterator[_Row]:
    until_ns, gaps = 0, []
    spans = sorted(
        (
            it.start_ns,
            request.duration_ns if it.duration_ns is None and not it.failed else it.start_ns + (it.duration_ns or 0),
        )
        for it in request.steps
    )
    for start_ns, end_ns in [*spans, (request.duration_ns, 0)]:
        if request.has_all_steps and start_ns - until_ns >= _LEAST_GAP_SHARE * request.duration_ns:
            gaps.append(_Row(until_ns, start_ns, start_ns - until_ns, "[no call]", "."))
        until_ns = max(until_ns, end_ns)
    yield from sorted([*rows, *gaps], key=lambda row: row.start_ns)


def _line(row: _Row, whole_ns: int) -> str:
    first = min(_BAR_WIDTH - 1, row.start_ns * _BAR_WIDTH // whole_ns)
    last = min(_BAR_WIDTH, max(first + 1, round(row.end_ns * _BAR_WIDTH / whole_ns)))
    bar = (" " * first + row.mark * (last - first)).ljust(_BAR_WIDTH)
    busy = "-" if row.busy_ns is None else duration(row.busy_ns)
    return f"  {f'+{duration(row.start_ns)}':>10} {busy:>10} |{bar}| {row.text}"
