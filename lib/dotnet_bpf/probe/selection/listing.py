"""How each body of the matching methods would be probed. Nothing is attached."""

from __future__ import annotations

from dotnet_bpf.kernel.breakpoints import debug_registers
from dotnet_bpf.model import Tier
from dotnet_bpf.probe.attach.bodies import Standing, TrackedBody, exit_sites, sites_by_family, standings, wanted_sites
from dotnet_bpf.probe.results import ListedBody, ListedMethod
from dotnet_bpf.probe.selection.selection import Selection


def list_methods(selection: Selection, *, timed: bool) -> list[ListedMethod]:
    named = {body.address: (method, body) for method, body in selection.catalog.bodies()}
    bodies = [selection.code.track(number, *pair, exits=timed) for number, pair in enumerate(named.values())]
    selection.evidence.gather(bodies, None)
    standing = standings(bodies, 0)
    wanted = wanted_sites(standing, ())
    armed = {site.address for site in wanted[: debug_registers()]}
    if len(sites_by_family(wanted, standing)) > debug_registers():
        armed = set()
    listed = {
        method: ListedMethod(method.name, method.source.signature, method.source.assembly, [])
        for method in selection.methods
    }
    for body in bodies:
        code = named[body.address][1].method
        how = _how(body, standing[body], armed) + (_timing(body, standing[body], armed) if timed else "")
        listed[body.method].bodies.append(ListedBody(code.signature, body.tier.value, body.address, body.size, how))
    return list(listed.values())


def _how(body: TrackedBody, standing: Standing, armed: set[int]) -> str:
    if body.in_file:
        return f"uprobe at file offset {body.in_file.offset:#x}"
    if standing is Standing.REPLACED:
        return "none: a newer tier has replaced it"
    if body.tier is Tier.OSR:
        return "none at its start, which is no call"
    return "debug register" if body.address in armed else "debug register, multiplexed with the others"


def _timing(body: TrackedBody, standing: Standing, armed: set[int]) -> str:
    if standing is Standing.REPLACED or body.exits is None or not (armed or body.in_file):
        return ""
    exits = exit_sites(body)
    probed = sum(bool(body.in_file) or site.address in armed for site in exits)
    return f"; {probed} of {len(exits)} exits" + (", and it has tail calls" if body.exits.tail_calls else "")
