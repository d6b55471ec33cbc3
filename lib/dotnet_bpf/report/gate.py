"""A comparison's verdict as text, and the whole comparison as JSON."""

from __future__ import annotations

import json
import math

from dotnet_bpf.analysis.async_frames import readable
from dotnet_bpf.analysis.gate import Change, Verdict, total_change
from dotnet_bpf.analysis.hot_spots import method_weights
from dotnet_bpf.analysis.noise import Noise
from dotnet_bpf.model import Profile, Unit
from dotnet_bpf.model.units import amount, quantity
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.difference import ratio
from dotnet_bpf.report.text import printable


def verdict_text(verdict: Verdict, unit: Unit, style: Style) -> str:
    change, limit = verdict.change, f"the limit of {verdict.limit_percent:g}%"
    figures = f"{amount(change.before, unit)} to {quantity(change.after, unit)} ({ratio(change.before, change.after)})"
    noise = f"Sampling noise explains up to {quantity(round(change.margin), unit)}."
    if not verdict.failed:
        if change.percent > verdict.limit_percent:
            return f"PASSED: {figures} is over {limit}, but may be chance. {noise} Record for longer to tell."
        blind = change.margin > change.before * verdict.limit_percent / 100 > 0
        return f"PASSED: {figures} is within {limit}." + (f" {noise} That is more than the limit." if blind else "")
    lines = [f"FAILED: {figures} is over {limit}." + (f" {noise}" if change.margin else "")]
    for name, (before, after, _), callers in verdict.culprits[: style.top]:
        lines.append(f"  {printable(name)}: {amount(before, unit)} to {amount(after, unit)} ({ratio(before, after)})")
        lines += (f"      called by {printable(caller)}" for caller in callers)
    return "\n".join(lines if verdict.culprits else [*lines, "  No one method grew by more than the noise."])


def difference_json(before: Profile, after: Profile, verdict: Verdict | None, style: Style) -> bytes:
    noise = Noise.between(before, after)
    (old_self, old_total), (new_self, new_total) = (
        method_weights(readable(p, style.plumbing).stacks) for p in (before, after)
    )

    def fields(old: int, new: int) -> dict[str, object]:
        return _fields(Change(old, new, noise.margin(old, new)))

    names = sorted(old_total.keys() | new_total.keys(), key=lambda name: (old_total[name] - new_total[name], name))
    warnings = [
        {"side": side, "code": diagnostic.code.value, "message": diagnostic.text}
        for side, profile in (("before", before), ("after", after))
        for diagnostic in profile.recording.diagnostics
    ]
    document = {
        "event": after.recording.event,
        "unit": after.recording.unit.value,
        "total": _fields(total_change(before, after)),
        "gate": _gate(verdict) if verdict else None,
        "methods": [
            {"name": n, "self": fields(old_self[n], new_self[n]), "total": fields(old_total[n], new_total[n])}
            for n in names
        ],
        "warnings": warnings,
    }
    return json.dumps(document).encode() + b"\n"


def _gate(verdict: Verdict) -> dict[str, object]:
    culprits = [{"name": name, **_fields(change), "callers": callers} for name, change, callers in verdict.culprits]
    return {"limit_percent": verdict.limit_percent, "failed": verdict.failed, "methods": culprits}


def _fields(change: Change) -> dict[str, object]:
    return {
        "before": change.before,
        "after": change.after,
        "percent": round(change.percent, 2) if math.isfinite(change.percent) else None,
        "noise": round(change.margin),
        "within_noise": change.within_noise,
    }
