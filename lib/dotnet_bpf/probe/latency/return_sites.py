"""Timing a call where it comes back to its caller. That serves a body with tail calls, or with too many exits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable

from dotnet_bpf.abi.probe import Role
from dotnet_bpf.arch import instructions
from dotnet_bpf.kernel.breakpoints import debug_registers
from dotnet_bpf.probe.attach.bodies import Site, TrackedBody
from dotnet_bpf.probe.selection.code import CodeReader
from dotnet_bpf.targets.target import Target
from dotnet_bpf.unwind.counts import Counted


class ReturnSites:
    """The places in callers that get a debug register, in place of a body's own exits."""

    def __init__(self, target: Target, code: CodeReader) -> None:
        self._target = target
        self._code = code
        self._seen: Counter[tuple[int, int]] = Counter()
        self._suitable: dict[int, bool] = {}
        self.chosen: list[Site] = []

    def choose(self, counts: Iterable[Counted], bodies: Collection[TrackedBody]) -> None:
        """Chooses the sites that promise more calls than an exit does, judging by the calls since the last time."""
        by_number = {body.number: body for body in bodies}
        seen: Counter[tuple[int, int]] = Counter()
        for number, stack, weight, _, _ in counts:
            if number in by_number and len(stack.user) > 1:
                seen[number, stack.user[1]] += weight
        recent, self._seen = seen - self._seen, seen
        totals: Counter[int] = Counter()
        for (number, _), weight in recent.items():
            totals[number] += weight
        chosen = [site for site in self.chosen if site.body in bodies and not totals[site.body.number]]
        for (number, address), weight in recent.most_common(debug_registers()):
            body = by_number[number]
            exits = len(body.exits.returns) if body.exits else 0
            if (not exits or weight * (exits + 1) >= totals[number]) and self._is_suitable(address):
                chosen.append(Site(address, Role.RETURN_SITE, body))
        self.chosen = chosen

    def _is_suitable(self, address: int) -> bool:
        """Whether only a return leads there. Anything else would end the time of an earlier call that threw."""
        if address not in self._suitable:
            jit = self._target.jit
            caller = self._target.assemblies.body_at(address) or (jit.find(address) if jit else None)
            if caller is None:
                return False
            code = self._code.read(caller.address, caller.size)
            self._suitable[address] = instructions.only_reached_by_return(code, caller.address, address)
        return self._suitable[address]
