"""Reading what bpf/programs/probe.c counts beside the stacks: durations, argument values and slow calls."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from dotnet_bpf.kernel.bpf.maps import Fields, Table
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.values.plans import MAX_TEXT, Form, literal_text
from dotnet_bpf.runtime.coreclr.type_system import TypeSystem
from dotnet_bpf.targets.pace import Pace


class What(IntEnum):
    """As in bpf/programs/probe/counters.h."""

    LATENCY = 0
    UNLISTED = 1
    UNDECIDED = 2
    SLOW_LOST = 3


class Tally(NamedTuple):
    body: int
    what: int
    which: int  # a bucket, or an argument
    times: int
    total: int


class CountedValue(NamedTuple):
    body: int
    argument: int
    form: int
    number: int
    text: bytes
    times: int


class RawSlowCall(NamedTuple):
    end_ns: int
    duration_ns: int
    stack: int
    body: int
    thread: int


class Tallies:
    def __init__(self, program: Program, request: ProbeRequest, types: TypeSystem | None) -> None:
        self._request = request
        self._types = types
        self._epoch = program.table("count_epoch", value="I")
        self._tallies = program.table("tallies", "IIII", "QQ")
        self._values = program.table("argument_values", f"IIIIQ{2 * MAX_TEXT}s")
        self._running = program.table("running_calls", "QQQ", "QQQII")
        self._slow = program.ring("slow_calls") if request.slower_than_ns else None
        self._type_names: dict[int, str] = {}
        self._naming = Pace()
        program.table("slower_than_ns").set((0,), (request.slower_than_ns,))
        literals = program.table("literals", value=f"{2 * MAX_TEXT}s")
        for index, comparison in enumerate(request.where):
            literals.set((index,), (literal_text(comparison.literal),))

    def name_types(self) -> None:
        """A type can be named only while the process lives."""

        def name_all() -> None:
            for (_, _, _, form, number, _), _ in self._values.items():
                if form == Form.TYPE:
                    self.type_name(number)

        self._naming.run(name_all)

    def type_name(self, method_table: int) -> str:
        if method_table not in self._type_names and self._types and (name := self._types.type_name(method_table)):
            self._type_names[method_table] = name
        return self._type_names.get(method_table, f"[type {method_table:#x}]")

    def take_tallies(self) -> list[Tally]:
        """Call it after the stacks have been drained, which starts a new epoch."""
        return [Tally._make(fields) for fields in self._take(self._tallies)]

    def take_values(self) -> list[CountedValue]:
        return [CountedValue._make(fields) for fields in self._take(self._values)] if self._request.arguments else []

    def take_slow_calls(self) -> list[RawSlowCall]:
        records = self._slow.read() if self._slow else []
        return [RawSlowCall._make(struct.unpack("<QQQII", record)) for record in records]

    def stacks_in_use(self) -> list[int]:
        return [call[1] for _, call in self._running.items()] if self._slow else []

    def _take(self, table: Table) -> Iterator[Fields]:
        current = self._epoch.get((0,))
        finished = [(key, value) for key, value in table.items() if key[:1] != current]
        table.delete_all(key for key, _ in finished)
        return (key[1:] + value for key, value in finished)
