"""All the rules, in the order of their findings: a cause comes before what it brings about."""

from __future__ import annotations

from typing import NamedTuple

from dotnet_bpf.analysis.findings import calls, cpu, errors, gc, growth, locks, memory, pools, routes, stuck
from dotnet_bpf.analysis.findings.finding import Finding, NotChecked
from dotnet_bpf.analysis.findings.metrics import Metrics
from dotnet_bpf.run.triage.observation import Observation

_RULES = (
    errors.died,
    locks.deadlock,
    memory.finalizer,
    memory.full,
    stuck.starvation,
    pools.leaked,
    calls.slow,
    calls.repeated,
    pools.exhausted,
    stuck.stuck,
    errors.failing,
    pools.unused,
    cpu.throttled,
    growth.growth,
    gc.pauses,
    errors.flood,
    locks.contention,
    cpu.hot,
    cpu.jit,
    routes.slow,
    memory.wasted,
)


# A finding of the first kind says all that those of the others would say of the same method.
_EXPLAINS = {
    "throttled": ("cpu",),
    "gc": ("cpu",),
    "exceptions": ("cpu",),
    "memory": ("errors", "gc"),
}


class Assessment(NamedTuple):
    findings: list[Finding]
    not_checked: list[NotChecked]


def assess(seen: Observation, metrics: Metrics) -> Assessment:
    answers = [answer for rule in _RULES for answer in rule(seen, metrics)]
    found = [each for each in answers if isinstance(each, Finding)]
    explained = {(kind, each.method) for each in found for kind in _EXPLAINS.get(each.kind, ())}
    findings = [each for each in found if (each.kind, each.method) not in explained]
    kinds = {each.kind for each in findings}
    return Assessment(
        findings, list(dict.fromkeys(it for it in answers if isinstance(it, NotChecked) and it.kind not in kinds))
    )
