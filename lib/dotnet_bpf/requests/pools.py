"""The pools of connections, read from memory, and what each busy connection is doing."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from dotnet_bpf.errors import FormatError
from dotnet_bpf.model import Diagnostic, Frame, FrameKind, Method, Stack, WarningCode
from dotnet_bpf.process.descriptors import Descriptors
from dotnet_bpf.process.sockets import TcpSocket
from dotnet_bpf.process.threads import system_call
from dotnet_bpf.requests.calls.call import Call
from dotnet_bpf.requests.calls.sites import OwnFrames
from dotnet_bpf.requests.calls.texts import Texts
from dotnet_bpf.requests.results import BusyConnection, PoolReport
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.drivers import DRIVERS
from dotnet_bpf.runtime.libraries.drivers.driver import CONNECT, RESET, Driver, HeldConnection, PoolState
from dotnet_bpf.symbols.managed.lines import ManagedLines
from dotnet_bpf.symbols.managed.literals import methods_with_literal
from dotnet_bpf.targets.target import Target

_LEAST_SECONDS_FOR_SEARCH = 1.0  # a connection that is out for less is only busy
_MAX_SEARCHES = 8  # for one report


class PoolStates(NamedTuple):
    """The pools at one moment."""

    pools: list[tuple[Driver, PoolState]]
    sockets: Mapping[int, TcpSocket]  # of the connections that are out, by descriptor
    reading: set[int]  # the descriptors of those that wait for their server
    diagnostics: list[Diagnostic]


class PoolReader:
    def __init__(self, target: Target, clr: ClrRuntime, texts: Texts, own_frames: OwnFrames) -> None:
        self._target, self._clr, self._heap = target, clr, clr.heap()
        self._texts = texts
        self._own_frames = own_frames
        self._lines = ManagedLines(target.space, target.assemblies)
        self._method_with = functools.lru_cache(256)(self._search)

    def read(self) -> PoolStates:
        pools, diagnostics, process = [], [], self._target.process
        for driver in (each for each in DRIVERS if self._clr.module(each.assembly)):
            try:
                states = self._clr.gc.between_collections(functools.partial(self._states, driver))
                pools += [(driver, state) for state in states]
            except FormatError as error:
                if process.alive:
                    message = f"the pools of {driver.library} cannot be read: {error}"
                    diagnostics.append(Diagnostic(WarningCode.POOLS_UNREAD, message))
        held = [each for _, pool in pools for each in pool.held]
        if not held:
            return PoolStates(pools, {}, set(), diagnostics)
        descriptors = Descriptors(process)
        sockets = {it.descriptor: tcp for it in held if (tcp := descriptors.socket(it.descriptor))}
        blocked = {call[1] for tid in process.threads() if (call := system_call(process.pid, tid))}
        unanswered = {number for number, tcp in sockets.items() if tcp.unsent_seconds < tcp.quiet_seconds}
        reading = {it.descriptor for it in held if it.is_reading or it.descriptor in blocked | unanswered}
        return PoolStates(pools, sockets, reading, diagnostics)

    def reports(self, states: PoolStates, latest: Mapping[int, Call]) -> list[PoolReport]:
        """`latest` has the last call that was seen on each descriptor. The fullest pool comes first."""
        groups, searched = defaultdict[tuple[str, str, int], list[PoolReport]](list), set[str]()
        for driver, pool in states.pools:
            connections = [self._busy(driver, it, states, latest.get(it.descriptor), searched) for it in pool.held]
            connections.sort(key=lambda each: -(each.seconds or 0))
            report = PoolReport(
                driver.library, pool.peer, pool.busy, pool.idle, pool.limit, pool.waiting, 1, connections
            )
            # An application has a pool for each connection string, and it may have a handler for each call.
            groups[driver.library, pool.peer, len(groups) if driver.dialect else -1].append(report)
        merged = [_merged(its) for its in groups.values() if any(it.busy or it.idle or it.waiting for it in its)]
        return sorted(merged, key=lambda it: (-it.waiting, -it.busy / (it.limit or 1e9), it.library, it.peer))

    def _states(self, driver: Driver) -> list[PoolState]:
        return list(driver.pools(self._clr, self._heap))

    def _busy(
        self, driver: Driver, held: HeldConnection, states: PoolStates, call: Call | None, searched: set[str]
    ) -> BusyConnection:
        assert driver.dialect
        tcp, is_running = states.sockets.get(held.descriptor), held.descriptor in states.reading
        seconds = tcp and (tcp.unsent_seconds if is_running else tcp.quiet_seconds)
        text = self._texts.statements(driver.dialect, held.texts)
        if call and (call.shape.text in (CONNECT, RESET) or not held.is_unused) and text in ("", call.shape.text):
            return BusyConnection(call.shape.text, is_running, seconds, held.in_transaction, call.callers)
        callers: Stack = ()
        if (
            held.texts
            and (seconds or 0) >= _LEAST_SECONDS_FOR_SEARCH
            and len(searched | {held.texts[0]}) <= _MAX_SEARCHES
        ):
            searched.add(held.texts[0])
            callers = self._method_with(held.texts[0])
        # Where it has not been used, its silence is not that of whoever has it now.
        seconds = None if held.is_unused and not is_running else seconds
        return BusyConnection(text, is_running, seconds, held.in_transaction, callers, bool(callers))

    def _search(self, statement: str) -> Stack:
        """The application's only method that has this text."""
        found: list[tuple[Method, int]] = []
        for assembly in self._target.assemblies.all():
            with contextlib.suppress(FormatError):
                if self._target.own_code.is_own(assembly.name) is not False and not assembly.name.startswith("System."):
                    found += methods_with_literal(assembly, statement)
        frames = {
            Frame(it.qualified_name, FrameKind.JIT, it.assembly, *(self._lines.line(it, at) or ("", 0)))
            for it, at in found
        }
        return self._own_frames(tuple(map(self._target.symbolizer.with_origin, frames))) if len(frames) == 1 else ()


def _merged(pools: list[PoolReport]) -> PoolReport:
    limits = [each.limit for each in pools]
    return pools[0]._replace(
        busy=sum(each.busy for each in pools),
        idle=sum(each.idle for each in pools),
        limit=None if None in limits else sum(filter(None, limits)),
        waiting=sum(each.waiting for each in pools),
        pools=len(pools),
    )
