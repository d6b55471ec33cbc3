"""The table's figures as one line of JSON. Fields may be added, and frames are leaf first."""

from __future__ import annotations

import json
from collections.abc import Sequence

from dotnet_bpf.analysis.hot_spots import HotSpots, method_weights
from dotnet_bpf.analysis.own_code import OwnMethod, own_methods
from dotnet_bpf.analysis.ownership import own_assemblies
from dotnet_bpf.model import Profile
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.summary import warning_fields, weights_by_holder, weights_by_state
from dotnet_bpf.report.terminal.table import top_stacks


def write(profiles: Sequence[Profile], style: Style) -> list[bytes]:
    """A line for each event."""
    return [json.dumps(_document(profile, style)).encode() + b"\n" for profile in profiles]


def _document(profile: Profile, style: Style) -> dict[str, object]:
    recording, spots = profile.recording, HotSpots(profile, style.plumbing)
    own, total = method_weights(spots.profile.stacks)
    return {
        "event": recording.event,
        "unit": recording.unit.value,
        "process": recording.process,
        "pid": recording.pid or None,
        "start_ns": recording.start_ns or None,
        "duration_ns": recording.duration_ns or None,
        "period_ns": recording.period_ns or None,
        "total": profile.total,
        "estimated": recording.estimated,
        "complete": profile.complete,
        "lost": profile.lost,
        "truncated": profile.truncated,
        "lost_events": recording.lost_events,
        "states": weights_by_state(profile),
        "holders": weights_by_holder(profile),
        "application": list(map(_own, spots.own)),
        "assemblies": {
            name: "application" if own else "library" for name, own in own_assemblies(profile.frames).items()
        },
        "shutdown_waits": list(map(_own, own_methods(spots.shutdown_waits, waiting=True))),
        "groups": [{"roots": roots, "weight": weight, "method": top.name} for roots, weight, top in spots.groups],
        "categories": {each.name.lower(): weight for each, weight in spots.categories.most_common()},
        "methods": [
            {"name": name, "self": own[name], "total": total[name]}
            for name in sorted(total, key=lambda name: (-own[name], -total[name], name))
        ],
        "stacks": [
            {"weight": weight, "frames": labels} for labels, _, weight in top_stacks(spots.stacks, style.top, style)
        ],
        "histograms": [
            {"title": title, "unit": unit, "buckets": [{"low": a, "high": b, "count": n} for a, b, n in buckets]}
            for title, unit, buckets in recording.histograms
        ],
        **warning_fields(recording.diagnostics),
    }


def _own(method: OwnMethod) -> dict[str, object]:
    doing = [
        {"name": name, "file": file or None, "line": line or None, "weight": weight}
        for (name, file, line), weight in method.doing.most_common()
    ]
    return {"method": method.name, "weight": method.weight, "doing": doing}
