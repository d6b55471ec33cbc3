"""A report on requests as one line of JSON. It is ASCII, so no text of the target's can act on a terminal."""

from __future__ import annotations

import json
from collections.abc import Sequence

from dotnet_bpf.model import Stack
from dotnet_bpf.report.summary import warning_fields
from dotnet_bpf.requests.results import (
    POOL_WAIT,
    BusyConnection,
    CallReport,
    PoolReport,
    RequestsReport,
    RouteReport,
    SlowRequest,
    Step,
)

_Fields = dict[str, object]


def report_json(report: RequestsReport, slow_requests: Sequence[SlowRequest] | None) -> str:
    recording, calls = report.recording, report.calls
    content: _Fields = {
        "routes": list(map(_route, report.routes)),
        "calls": list(map(_call, calls.of_no_request)),
        "unattributed": list(map(_call, calls.unattributed)),
        "outgoing": [
            {"host": each.host, "count": each.calls, "failed": each.failed, "mean_ns": each.mean_ns}
            for each in calls.hosts
        ],
        "pools": list(map(_pool, report.pools)),
        **warning_fields(recording.diagnostics),
        "exact": report.exact,
        "estimated": recording.estimated,
        "calls_estimated": calls.share < 1,
        "pid": recording.pid,
        "start_ns": recording.start_ns,
        "duration_ns": recording.duration_ns,
    }
    if slow_requests is not None:
        content["slow_requests"] = list(map(_slow, slow_requests))
    return json.dumps(content) + "\n"


def _route(each: RouteReport) -> _Fields:
    return {
        "method": each.route.method,
        "route": each.route.template,
        "count": each.requests,
        "statuses": dict(sorted(each.statuses.items())),
        "grpc_statuses": each.grpc_statuses,
        "latency": each.latency._asdict(),
        "stream": each.is_stream,
        "running": each.running,
        "oldest_running_ns": each.oldest_running_ns,
        "calls": list(map(_call, each.calls)),
    }


def _call(each: CallReport) -> _Fields:
    return {
        "kind": each.kind,
        "peer": each.peer,
        "text": each.text,
        **_place(each.callers),
        "callers": [frame.name for frame in each.callers[1:]],
        "count": each.calls,
        "failed": each.failed,
        "per_request": each.per_request,
        "latency": each.latency._asdict(),
        "until_headers": each.until_headers,
        "running": each.running,
        "oldest_running_ns": each.oldest_running_ns,
    }


def _pool(each: PoolReport) -> _Fields:
    return {
        "library": each.library,
        "peer": each.peer,
        "busy": each.busy,
        "idle": each.idle,
        "max": each.limit,
        "waiting": each.waiting,
        "pools": each.pools,
        "connections": list(map(_connection, each.connections)),
    }


def _connection(each: BusyConnection) -> _Fields:
    return {
        "text": each.text,
        "running": each.is_running,
        "age_ns": None if each.seconds is None else round(each.seconds * 1e9),
        "in_transaction": each.in_transaction,
        **_place(each.callers),
        "by_literal": each.is_by_literal,
    }


def _slow(request: SlowRequest) -> _Fields:
    return {
        "method": request.route.method,
        "route": request.route.template,
        "path": request.path,
        "status": request.status,
        "duration_ns": request.duration_ns,
        "end_ns": request.end_ns,
        "trace_id": request.trace_id or None,
        "calls": [_step(each) for each in request.steps if each.kind != POOL_WAIT],
        "pool_waits": [_step(each) for each in request.steps if each.kind == POOL_WAIT],
        "all_calls": request.has_all_steps,
    }


def _step(each: Step) -> _Fields:
    times = {"start_ns": each.start_ns, "duration_ns": each.duration_ns}
    return {
        "kind": each.kind,
        "peer": each.peer,
        "text": each.text,
        **_place(each.callers),
        **times,
        "failed": each.failed,
    }


def _place(callers: Stack) -> _Fields:
    if not callers:
        return {"method": None, "file": None, "line": None}
    return {"method": callers[0].name, "file": callers[0].file or None, "line": callers[0].line or None}
